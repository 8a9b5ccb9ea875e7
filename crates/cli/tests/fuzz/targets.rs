//! One target for each parser. Whatever it accepts is built and run.

use std::fs;
use std::path::Path;

use tenon::compare::Recording;
use tenon::dla::{self, Hardware};
use tenon::int8::Scales;
use tenon::nvdla::Loadable;
use tenon::{
    Builder, Device, Engine, EngineInfo, LoadOptions, Network, Port, Precision, Result, Tensor, TensorType, TimingCache,
};
use tenon_runtime::Variant;
use tenon_runtime::engine_file::{self, Disposable, Durable};
use tenon_runtime::self_test::seeded_tensor;
use xxhash_rust::xxh3::xxh3_64;

use crate::campaign::fuzz;
use crate::forms::Form;
use crate::seeds::{self, NETWORK};
use crate::worker;

fn builder() -> Builder {
    Builder::new().threads(1).self_test(worker::may_run())
}

fn inputs(ports: &[Port]) -> Vec<Tensor> {
    ports.iter().map(|port| seeded_tensor(&TensorType::new(port.dtype, port.shape.clone()), 1)).collect()
}

fn run(engine: &Engine) -> Result<()> {
    let mut context = engine.context()?;
    let mut sets = engine.info().shapes.iter().filter(|_| worker::may_run()).take(4);
    sets.try_for_each(|set| context.infer(&inputs(&set.inputs)).map(|_| ()))
}

/// One of several ways on, chosen by the file so that a replay takes the same.
fn choice(path: &Path, ways: u64) -> u64 {
    xxh3_64(&fs::read(path).unwrap()) % ways
}

/// A sound model may be refused by a device or a precision, but not by the plain CPU.
fn unless_refused(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.kind() == tenon::ErrorKind::Internal { Err(error) } else { Ok(()) })
}

fn use_network(network: &Network, path: &Path) -> Result<()> {
    let build = |builder: Builder| run(&builder.build(network)?);
    let on_dla = |target| builder().device(Device::Dla).dla_target(target).fallback(Device::Cpu);
    unless_refused(match choice(path, 12) {
        0 | 1 => network.check("xavier@7.1".parse()?, dla::Precision::Fp16).map(|_| ()),
        2 => network.check("orin".parse()?, dla::Precision::Int8).map(|_| ()),
        _ if !worker::may_run() => Ok(()),
        3 => build(builder().precision(Precision::Fp16)),
        4 => build(builder().precision(Precision::Int8).placeholder_scales(true)),
        5 => build(builder().device(Device::Reference)),
        6 => build(on_dla(Hardware::NvdlaFull)),
        7 => tenon_formats::OnnxFile::preferring(network.graph(), 17).map(|_| ()),
        _ => Ok(()),
    })?;
    build(builder())
}

fn open_model(path: &Path) -> Result<()> {
    tenon_formats::outline(path)?;
    use_network(&Network::load_with(path, &LoadOptions::new().random_weights(true))?, path)
}

#[test]
fn onnx() {
    fuzz(Form::Protobuf, seeds::onnx, open_model);
}

#[test]
fn graphdef() {
    fuzz(Form::Protobuf, seeds::graphdef, open_model);
}

#[test]
fn uff() {
    fuzz(Form::Protobuf, seeds::uff, open_model);
}

#[test]
fn prototxt() {
    fuzz(Form::Text, seeds::prototxt, open_model);
}

#[test]
fn caffemodel() {
    fuzz(Form::Protobuf, seeds::caffemodel, |path| {
        use_network(&Network::from_bytes(seeds::prototxt().remove(0), &LoadOptions::new().weights(path))?, path)
    });
}

/// By way of an engine file, which can hold any graph that the text can.
pub fn open_graph_text(path: &Path) -> Result<()> {
    let graph = tenon_ir::text::parse(&String::from_utf8_lossy(&fs::read(path).unwrap()))?;
    let precision = if choice(path, 4) == 0 { Precision::Fp16 } else { Precision::Fp32 };
    let (durable, mut file) =
        (Durable { variants: vec![Variant::new(graph)], precision, ..Durable::default() }, Vec::new());
    engine_file::write(&mut file, &durable, &Disposable::default()).unwrap();
    run(&builder().load_bytes(file)?)
}

#[test]
fn graph_text() {
    fuzz(Form::Text, seeds::graph_text, open_graph_text);
}

#[test]
fn engine() {
    fuzz(Form::Engine, seeds::engines, |path| EngineInfo::read(path).and_then(|_| run(&builder().load(path)?)));
}

#[test]
fn loadable() {
    fuzz(Form::Binary, seeds::loadables, |path| {
        let loadable = Loadable::load(path)?;
        let simulate = |target: Hardware| builder().dla_target(target).exact(choice(path, 4) == 0).simulate(&loadable);
        let mut simulation = simulate(Hardware::NvdlaSmall).or_else(|_| simulate(Hardware::NvdlaFull))?;
        simulation.run();
        (0..loadable.listing().outputs.len()).try_for_each(|index| simulation.output(index).map(|_| ()))
    });
}

#[test]
fn calibration_cache() {
    fuzz(Form::Text, seeds::calibration_caches, |path| {
        let builder = builder().precision(Precision::Int8).scales(Scales::load(path)?);
        run(&builder.build(&NETWORK)?)?;
        run(&builder.device(Device::Dla).dla_target(Hardware::NvdlaSmall).fallback(Device::Cpu).build(&NETWORK)?)
    });
}

#[test]
fn timing_cache() {
    fuzz(Form::Text, seeds::timing_caches, |path| {
        run(&builder().timing_cache(TimingCache::load(path)?).build(&NETWORK)?)
    });
}

#[test]
fn log() {
    fuzz(Form::Text, seeds::logs, |path| {
        let report = NETWORK.check("orin".parse()?, dla::Precision::Fp16)?;
        NETWORK.compare_log(&report, &String::from_utf8_lossy(&fs::read(path).unwrap())).map(|_| ())
    });
}

#[test]
fn tensor_dump() {
    fuzz(Form::Text, seeds::dumps, |path| {
        NETWORK.compare_with(&inputs(&NETWORK.inputs()), &Recording::new().file(None, path)?).map(|_| ())
    });
}
