//! Small networks, and ways to run them.

use std::path::PathBuf;

use tempfile::TempDir;
use tenon::dla::{DlaInfo, Hardware, PlacedLayer};
use tenon::int8::{Calibrator, Method, Scales};
use tenon::{Builder, Device, Engine, Error, Network, Tensor};
use tenon_ir::text;
use tenon_reference::relative_error;

pub const CONV: &str = "conv(window:(kernel:(3,3),pad_before:(1,1),pad_after:(1,1)))";

/// A model on disk.
pub struct Model {
    pub folder: TempDir,
    pub network: Network,
}

impl Model {
    /// The body is in the text form. It can use `%x`, the weights `%w` and `%b` for `CONV`, and `%half`. Its last
    /// value is the output.
    pub fn new(body: &str) -> Self {
        let last = body.lines().rev().find_map(|line| line.trim().split_once(" = ")).unwrap().0;
        let mut random = fastrand::Rng::with_seed(5);
        let weights: String = (0..5 * 5 * 9).map(|_| format!("{} ", 0.5 * (random.f32() - 0.5))).collect();
        let graph = text::parse(&format!(
            "%x = input : f32[1,5,9,7]\n%w = const {weights}: f32[5,5,3,3]\n%b = const 0.1 0 -0.1 0.2 0.3 : f32[5]\n\
             %half = const 0.5 : f32[1]\n{}\noutput \"{}\" {last}",
            body.replace("CONV", CONV),
            &last[1..]
        ));
        let folder = tempfile::tempdir().unwrap();
        tenon_formats::export_onnx(&graph.unwrap(), &folder.path().join("m.onnx"), None).unwrap();
        Self { network: Network::load(folder.path().join("m.onnx")).unwrap(), folder }
    }

    /// What every configuration can run.
    pub fn plain() -> Self {
        Self::new(
            "%first = CONV %x %w %b
             %relu = unary(relu) %first
             %second = CONV %relu %w %b
             %sum = binary(add) %second %x
             %pool = pool(kind:max,window:(kernel:(2,2))) %sum
             %last = CONV %pool %w %b",
        )
    }

    /// Two branches, each with a layer that no DLA has.
    pub fn interrupted() -> Self {
        Self::new(
            "%stem = CONV %x %w %b
             %left = softmax(axis:3) %stem
             %deeper = CONV %stem %w %b
             %right = cumulative_sum(axis:2) %deeper
             %mixed = CONV %left %w %b
             %sum = binary(add) %mixed %right",
        )
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    pub fn build(&self, builder: Builder) -> Engine {
        builder.build(&self.network).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    pub fn refusal(&self, builder: Builder) -> Error {
        builder.build(&self.network).unwrap_err()
    }

    pub fn scales(&self) -> Scales {
        let mut calibrator = Calibrator::new(&self.network).unwrap();
        (0..8).for_each(|seed| calibrator.add(&[input(&self.network.inputs()[0].shape, seed)]).unwrap());
        calibrator.scales(Method::MinMax).unwrap()
    }

    /// Against the reference.
    pub fn error(&self, engine: &Engine) -> f64 {
        relative_error(&answer(engine), &answer(&self.build(Builder::new().device(Device::Reference))))
    }
}

pub fn dla(target: &str) -> Builder {
    Builder::new().device(Device::Dla).dla_target(target.parse::<Hardware>().unwrap())
}

pub fn input(shape: &[usize], seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 2.0 * random.f32() - 1.0).collect()).unwrap()
}

pub fn answer(engine: &Engine) -> Tensor {
    engine.context().unwrap().infer(&[input(&engine.info().inputs[0].shape, 0)]).unwrap().remove(0)
}

pub fn info(engine: &Engine) -> &DlaInfo {
    engine.info().dla.as_ref().unwrap()
}

#[track_caller]
pub fn layer<'a>(engine: &'a Engine, name: &str) -> &'a PlacedLayer {
    info(engine).layers.iter().find(|layer| layer.name == name).unwrap()
}

pub fn layers_on(engine: &Engine, device: Device) -> Vec<&str> {
    info(engine).layers.iter().filter(|layer| layer.device == Some(device)).map(|layer| &*layer.name).collect()
}

pub fn blamed(error: &Error) -> Vec<&str> {
    let mut layers: Vec<_> = error.diagnostics().iter().filter_map(|found| found.layer.as_deref()).collect();
    layers.dedup();
    layers
}
