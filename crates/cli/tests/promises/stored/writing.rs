//! Makes the files that this release stores. One that exists is never written again.

use std::fs;
use std::path::{Path, PathBuf};

use tenon::dla::Hardware;
use tenon::int8::{Calibrator, Method, Scales};
use tenon::nvdla::Loadable;
use tenon::{
    Builder, DType, Device, Engine, InstructionSet, LoadOptions, Network, Op, Precision, TensorType, TimingCache,
};
use tenon_ir::{Attribute, OperandForm, SourceLayer, SourceOperand, text};
use tenon_runtime::Variant;
use tenon_runtime::engine_file::{self, Disposable, Durable};

use super::answers::Answers;
use super::networks::{custom, ramp, single, small};
use crate::sandbox::Sandbox;
use crate::{RECORD, in_checkout};

type Write = fn(&Path);

/// Later ones may read earlier ones.
const FILES: &[(&str, Write)] = &[
    ("small.onnx", |path| _ = small(1.0).finish().unwrap().save_onnx(path, None).unwrap()),
    ("scales.cache", |path| scales().save(path).unwrap()),
    ("scales.json", |path| scales().save(path).unwrap()),
    ("timings.json", |path| portable().tune(true).build(&model()).unwrap().timing_cache().save(path).unwrap()),
    ("fp32.engine", |path| store(path, Builder::new(), &model())),
    ("fp16.engine", |path| store(path, Builder::new().precision(Precision::Fp16), &small(4096.0).finish().unwrap())),
    ("bf16.engine", |path| store(path, Builder::new().precision(Precision::Bf16), &model())),
    ("int8.engine", |path| store(path, int8().scales(scales()), &model())),
    ("mixed.engine", |path| {
        store(path, int8().placeholder_scales(true).symmetric(true).layer_precision("head", Precision::Fp32), &model());
    }),
    ("reference.engine", |path| store(path, Builder::new().device(Device::Reference), &model())),
    ("shapes.engine", |path| {
        let options = LoadOptions::new().shape("x", &[1, 3, 4, 4]).shape("x", &[1, 3, 2, 6]);
        store(path, Builder::new(), &small(1.0).finish_with(&options).unwrap());
    }),
    ("batches.engine", |path| {
        let options = LoadOptions::new().shape("x", &[1, 3, 2, 2]).batch_range(2, 2, 4);
        store(path, Builder::new(), &small(1.0).finish_with(&options).unwrap());
    }),
    ("tuned.engine", |path| {
        store(path, portable().timing_cache(TimingCache::load(folder().join("timings.json")).unwrap()), &model());
    }),
    ("cuda.engine", |path| {
        let builder = Builder::new().device(Device::Cuda).precision(Precision::Fp16).gpu_arch("sm_87");
        store(path, builder, &single(|x| Op::new("Sigmoid", &[x])).finish().unwrap());
    }),
    ("dla.engine", |path| {
        let builder = dla("xavier@7.1").dla_core(1).fallback(Device::Cpu).layer_device("head", Device::Cpu);
        store(path, builder, &model());
    }),
    ("fitted.engine", |path| {
        let padded = single(|x| Op::deconv(x, ramp(&[2, 2, 4, 4]), None).stride(&[2, 2]).padding(&[1, 1]));
        store(path, dla("orin@8.6.12").fit(true), &padded.finish().unwrap());
    }),
    ("nvdla-fp16.engine", |path| store(path, dla("nvdla-full").exact(true), &model())),
    ("nvdla-int8.engine", |path| store(path, dla("nvdla-small").precision(Precision::Int8).scales(scales()), &model())),
    ("custom.engine", |path| store(path, Builder::new(), &custom().finish().unwrap())),
    ("operators.engine", store_text),
    ("integers.engine", store_text),
    ("trtexec.engine", |path| {
        let sandbox = Sandbox::new();
        fs::copy(folder().join("small.onnx"), sandbox.path("m.onnx")).unwrap();
        sandbox.succeed("trtexec --onnx=m.onnx --inputIOFormats=fp16:hwc8 --saveEngine=a.engine --skipInference");
        store_bytes(path, sandbox.read("a.engine"));
    }),
    ("bare.nvdla", |path| {
        dla("nvdla-full").build(&model()).unwrap().save_loadable(path).unwrap();
        Answers::of_loadable(&dla("nvdla-full"), &Loadable::load(path).unwrap()).save_beside(path);
    }),
];

fn folder() -> PathBuf {
    in_checkout(concat!("tests/promises/", env!("CARGO_PKG_VERSION")))
}

fn model() -> Network {
    Network::load(folder().join("small.onnx")).unwrap()
}

fn scales() -> Scales {
    let mut calibrator = Calibrator::new(&model()).unwrap();
    calibrator.add(&[ramp(&[1, 3, 8, 8])]).unwrap();
    calibrator.scales(Method::MinMax).unwrap()
}

fn int8() -> Builder {
    Builder::new().precision(Precision::Int8)
}

/// Every machine has these kernels.
fn portable() -> Builder {
    Builder::new().threads(1).max_instruction_set(InstructionSet::Portable)
}

fn dla(target: &str) -> Builder {
    Builder::new().device(Device::Dla).dla_target(target.parse::<Hardware>().unwrap())
}

fn store(path: &Path, builder: Builder, network: &Network) {
    store_bytes(path, builder.build(network).as_ref().map(Engine::to_bytes).unwrap().unwrap());
}

/// The answers are those of an engine that has passed its self-test.
fn store_bytes(path: &Path, file: Vec<u8>) {
    Answers::of_engine(&super::load(file.clone()).unwrap()).save_beside(path);
    fs::write(path, file).unwrap();
}

/// The text form has no source layers, so this adds one with what the other engines' lack.
fn store_text(path: &Path) {
    let source = in_checkout("tests/promises/networks").join(path.with_extension("txt").file_name().unwrap());
    let mut graph = text::parse(&fs::read_to_string(source).unwrap()).unwrap();
    let operand = |form| SourceOperand { name: "operand".into(), form, ty: None };
    graph.source.layers.push(SourceLayer {
        attributes: [("value".into(), Attribute::Tensor(TensorType::new(DType::F32, [1])))].into(),
        inputs: [OperandForm::Folded, OperandForm::Absent].map(operand).into(),
        ..SourceLayer::default()
    });
    let (durable, mut unplanned) = (Durable { variants: vec![Variant::new(graph)], ..Durable::default() }, Vec::new());
    engine_file::write(&mut unplanned, &durable, &Disposable::default()).unwrap();
    store_bytes(path, super::load(unplanned).unwrap().to_bytes().unwrap());
}

fn missing() -> impl Iterator<Item = &'static (&'static str, Write)> {
    FILES.iter().filter(|(name, _)| !folder().join(name).exists())
}

pub fn write_missing() {
    fs::create_dir_all(folder()).unwrap();
    missing().for_each(|(name, write)| write(&folder().join(name)));
}

#[test]
fn this_release_has_stored_every_kind_of_file() {
    super::releases();
    let missing = Vec::from_iter(missing().map(|(name, _)| name));
    assert!(missing.is_empty(), "to store {missing:?}, run `{RECORD}` where NVRTC can be found");
}
