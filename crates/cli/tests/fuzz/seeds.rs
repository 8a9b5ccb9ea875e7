//! Sound files of every kind, written here or by tenon itself.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use base64::Engine as _;
use ciborium::Value;
use serde_json::json;
use tenon::dla::Hardware;
use tenon::int8::Scales;
use tenon::{Builder, Device, LoadOptions, Network, Precision, Tensor};
use tenon_formats::tensors;
use tenon_ir::{OperandForm, text};

use crate::forms::Form;
use crate::notation::{self, message, repeated};

pub type Seeds = Vec<Vec<u8>>;

/// The model that the caches, logs and dumps are about: `t0`, and then the layers `n0`, `n1` and `n2`.
pub static NETWORK: LazyLock<Network> = LazyLock::new(|| load(onnx_lines().next().unwrap()));

fn written(format: &str) -> &'static str {
    fs::read_to_string(format!("{}/tests/fuzz/seeds/{format}.txt", env!("CARGO_MANIFEST_DIR"))).unwrap().leak()
}

fn onnx_lines() -> impl Iterator<Item = &'static str> {
    written("onnx").lines()
}

fn load(line: &str) -> Network {
    Network::from_bytes(notation::onnx(line), &LoadOptions::new()).unwrap_or_else(|error| panic!("{line}\n{error}"))
}

fn saved(name: &str, save: impl FnOnce(&Path) -> tenon::Result<()>) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    save(&folder.path().join(name)).unwrap();
    fs::read(folder.path().join(name)).unwrap()
}

fn paragraphs(text: &str) -> Seeds {
    text.split("\n\n").map(Vec::from).collect()
}

pub fn onnx_node(op: &str, inputs: &[&str], output: &str, attributes: impl IntoIterator<Item = Value>) -> Value {
    let head = [(2, output.into()), (4, op.into())];
    message(repeated(1, inputs.iter().copied()).chain(head).chain(repeated(5, attributes)))
}

/// From `x` to `y`.
pub fn onnx_function(name: &str, nodes: impl IntoIterator<Item = Value>) -> Value {
    message([(1, name.into()), (4, "x".into()), (5, "y".into())].into_iter().chain(repeated(7, nodes)))
}

pub fn onnx() -> Seeds {
    let alpha = message([(1, "alpha".into()), (20, 1.into()), (21, "slope".into())]);
    let inner = onnx_function("Inner", [onnx_node("LeakyRelu", &["x"], "y", [alpha])]);
    let slope = message([(1, "slope".into()), (20, 1.into()), (2, 0.5.into())]);
    let branch = |name: &str, op| {
        let graph = message([(1, onnx_node(op, &["t"], "r", [])), (12, message([(1, "r".into())]))]);
        message([(1, name.into()), (20, 5.into()), (6, graph)])
    };
    let one = message([(1, "value_int".into()), (20, 2.into()), (3, 1.into())]);
    let choice = onnx_node("If", &["c"], "y", [branch("then_branch", "Neg"), branch("else_branch", "Abs")]);
    let outer = [onnx_node("Inner", &["x"], "t", [slope]), onnx_node("Constant", &[], "c", [one]), choice];
    let nested =
        notation::onnx_file(notation::onnx_graph("Outer in(2,3)"), 23, vec![inner, onnx_function("Outer", outer)]);
    onnx_lines().map(notation::onnx).chain([nested]).collect()
}

pub fn graphdef() -> Seeds {
    written("graphdef").lines().map(notation::graphdef).collect()
}

pub fn uff() -> Seeds {
    written("uff").lines().map(notation::uff).collect()
}

pub fn prototxt() -> Seeds {
    paragraphs(written("prototxt"))
}

/// For the first prototxt, in today's form and in the first.
pub fn caffemodel() -> Seeds {
    let network = Network::from_bytes(prototxt().remove(0), &LoadOptions::new().random_weights(true)).unwrap();
    let file = |[layer_tag, name_tag, blob_tag]: [u32; 3], is_old: bool| {
        let blob = |shape: &[usize]| {
            let (count, extents) = (shape.iter().product(), shape.iter().map(|&extent| extent as u64));
            message(match is_old {
                true => Vec::from_iter((1..).zip(extents.map(Value::from)).chain(repeated(5, vec![0.5f32; count]))),
                false => vec![(7, message(repeated(1, extents))), (5, 0.5f32.to_le_bytes().repeat(count).into())],
            })
        };
        let layers = network.graph().source.layers.iter().map(|layer| {
            let stored = layer.inputs.iter().filter(|input| input.form == OperandForm::Constant);
            let blobs = stored.map(|input| blob(&input.ty.as_ref().unwrap().shape));
            message(repeated(name_tag, [layer.name.as_str()]).chain(repeated(blob_tag, blobs)))
        });
        Form::Protobuf.write(&message(repeated(layer_tag, layers)))
    };
    vec![file([100, 1, 7], false), file([2, 4, 6], true)]
}

/// Large constants have no data, so their shapes can change.
pub fn graph_text() -> Seeds {
    let texts = onnx_lines().map(|line| text::print(load(line).graph(), 8)).filter(|text| text.lines().count() < 24);
    let fused = "%x = input : f32[1,4,5,6]\n%w = const : f32[4,4,1,1]\n%b = const : f32[4]\n%q = const : i8[4,4,1,1]\n\
        %y = conv(window:(kernel:(1,1),stride:(1,1),pad_before:(0,0))) %x %w %b then relu plus %x then sigmoid\n\
        %z = integer(op:conv(window:(kernel:(1,1))),grid:(step:0.1,min:-128,max:127),multipliers:[0.1,0.1,0.1,0.1]) %y %q %b \
        on (step:0.5,min:0,max:255)\noutput \"z\" %z\n";
    texts.chain([fused.into()]).map(Vec::from).collect()
}

fn for_dla(target: Hardware, precision: Precision) -> Builder {
    let builder = Builder::new().device(Device::Dla).dla_target(target).fallback(Device::Cpu);
    builder.threads(1).precision(precision).placeholder_scales(precision == Precision::Int8)
}

const FOR_DLA: [&str; 4] = [
    "Conv in(1,4,6,7) w(8,4,3,3) w(8) pads=[1,1,1,1]; Relu $; MaxPool $ kernel_shape=[2,2] strides=[2,2]",
    "ConvTranspose in(1,4,3,5) w(4,2,2,2) strides=[2,2]; Add $ in(1,2,6,10)",
    "AveragePool in(2,3,6,7) kernel_shape=[3,3]; Concat $ $ axis=1; Mul $ w(6,1,1)",
    "LRN in(1,5,3,4) size=3; Sigmoid $",
];

pub fn engines() -> Seeds {
    let cpu = || Builder::new().threads(1);
    let batches = Network::from_bytes(notation::onnx(FOR_DLA[0]), &LoadOptions::new().batch_range(1, 4, 4)).unwrap();
    let mut cases = vec![
        (cpu(), NETWORK.clone()),
        (cpu().precision(Precision::Fp16), batches),
        (cpu().precision(Precision::Int8).placeholder_scales(true), NETWORK.clone()),
        (cpu().device(Device::Reference), NETWORK.clone()),
        (cpu().layer_precision("n0", Precision::Bf16), NETWORK.clone()),
        (for_dla(Hardware::NvdlaSmall, Precision::Int8), NETWORK.clone()),
    ];
    cases.extend(onnx_lines().map(load).filter(|network| network.graph().nodes.len() < 6).map(|it| (cpu(), it)));
    for target in [Hardware::NvdlaFull, "orin".parse().unwrap()] {
        cases.extend(FOR_DLA.map(|line| (for_dla(target, Precision::Fp16), load(line))));
    }
    cases.iter().map(|(builder, network)| builder.build(network).unwrap().to_bytes().unwrap()).collect()
}

pub fn loadables() -> Seeds {
    let full = FOR_DLA.map(|line| (for_dla(Hardware::NvdlaFull, Precision::Fp16), line));
    let small = FOR_DLA[..2].iter().map(|&line| (for_dla(Hardware::NvdlaSmall, Precision::Int8), line));
    let save =
        |(builder, line): (Builder, _)| saved("loadable", |path| builder.build(&load(line))?.save_loadable(path));
    full.into_iter().chain(small).map(save).collect()
}

pub fn calibration_caches() -> Seeds {
    let scales = Scales::from_iter([("t0", 0.0078125), ("n0", 0.125), ("n1", 0.125), ("n2", 0.125)]);
    ["cache", "table.json"].map(|name| saved(name, |path| scales.save(path))).into()
}

pub fn timing_caches() -> Seeds {
    vec![saved("cache", |path| Builder::new().threads(1).tune(true).build(&NETWORK)?.timing_cache().save(path))]
}

pub fn logs() -> Seeds {
    paragraphs(written("logs"))
}

/// Of the last layer: `.npy`, `.npz`, trtexec's JSON, Polygraphy's, and raw.
pub fn dumps() -> Seeds {
    let result = Tensor::new(&[1, 8, 3, 3], vec![0.5f32; 72]).unwrap();
    let array = saved("npy", |path| tensors::write_npy(path, &result));
    let archive = saved("npz", |path| tensors::write_npz(path, &[("n2", &result)]));
    let trtexec = json!([{"name": "n2", "dimensions": "1x8x3x3", "values": result.to_f32()}]);
    let encoded = json!({"values": {"array": base64::prelude::BASE64_STANDARD.encode(&array)}});
    let polygraphy = json!({"lst": [["trt-runner", [{"outputs": {"n2": encoded}}]]]});
    vec![array, archive, trtexec.to_string().into(), polygraphy.to_string().into(), result.bytes().into()]
}
