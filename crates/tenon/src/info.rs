//! What an engine is, without loading it onto a device.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tenon_dla_rules::Hardware;
use tenon_ir::{Op, Result, file};
use tenon_runtime::dla::{LoadableInfo, PlacedLayer, Settings, Summary};
use tenon_runtime::engine_file::{self, Disposable, Durable};
use tenon_runtime::{Device, Precision, StepInfo};

use crate::network::weight_bytes;
use crate::{Port, ShapeSet};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EngineInfo {
    pub device: Device,
    pub precision: Precision,
    /// The layers that were given a precision of their own, by name.
    pub layer_precisions: Vec<(String, Precision)>,
    /// Whether its INT8 scales were made up, so that it serves only for timing.
    pub placeholder_scales: bool,
    /// These, the outputs and the steps are for the first of `shapes`.
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Every set of shapes that the engine takes. Never empty.
    pub shapes: Vec<ShapeSet>,
    /// The operators that must be given to [`crate::Builder::custom_layer`] before the engine can be loaded.
    pub custom_layers: Vec<String>,
    /// The weights as stored, before packing.
    pub weight_bytes: usize,
    /// The version of tenon that made the plan. This and the fields below are empty if the plan cannot be read,
    /// in which case loading makes a new one.
    pub release: String,
    /// The instruction set, GPU architecture or DLA of the plan, such as `avx2`, `sm_87` or `nvdla-full`.
    pub target: String,
    /// Empty for the reference device, which has no plan.
    pub steps: Vec<StepInfo>,
    /// How many steps, at all the shapes together, have kernels that were chosen by timing.
    pub tuned_steps: usize,
    /// The memory that each context needs on the device.
    pub arena_bytes: usize,
    /// If the device is the DLA. It is for the first of `shapes`; [`crate::Context::dla`] serves the others.
    pub dla: Option<DlaInfo>,
    #[doc(hidden)]
    pub annotations: BTreeMap<String, String>,
}

/// How an engine uses a DLA.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DlaInfo {
    /// If it is a board, the values come from the open NVDLA's arithmetic and only approximate the board's.
    pub target: Hardware,
    pub core: usize,
    pub fallback: Option<Device>,
    /// Whether FP16 convolutions are simulated bit for bit.
    pub exact: bool,
    /// Whether the layers are those that [`crate::Network::fit`] made of the model's.
    pub fitted: bool,
    /// In the model's order. This and the fields below are empty if the plan cannot be read.
    pub layers: Vec<PlacedLayer>,
    /// In running order.
    pub loadables: Vec<LoadableInfo>,
    /// For one run on the hardware, where it was never measured. For a board, it counts the layers that miss the DLA
    /// on the board's GPU; for the open NVDLA, it leaves them out.
    pub estimated_ms: f64,
}

impl DlaInfo {
    pub(crate) fn new(settings: &Settings, Summary { layers, loadables, estimated_ms }: Summary) -> Self {
        let &Settings { target, core, fallback, exact, fitted, .. } = settings;
        Self { target, core, fallback, exact, fitted, layers, loadables, estimated_ms }
    }
}

impl EngineInfo {
    /// Checks and describes an engine file. Needs no device.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let contents = file::read(path)?;
        let read = crate::refuse_tensorrt(&contents).and_then(|()| engine_file::read(&contents));
        let (durable, disposable) = read.map_err(|error| error.file(path))?;
        Ok(Self::new(&durable, &disposable.unwrap_or_default()))
    }

    /// Whether a file begins as an engine does, and so is not a model.
    #[doc(hidden)]
    pub fn is_engine(path: impl AsRef<Path>) -> Result<bool> {
        Ok(engine_file::is_engine(&file::read(path.as_ref())?))
    }

    /// The shapes that an input can have, for people to read: `1..8x3x64x64 or 1x3x96x96`.
    #[doc(hidden)]
    pub fn describe_shapes(&self, input: usize) -> String {
        ShapeSet::describe(&self.shapes, input)
    }

    pub(crate) fn new(durable: &Durable, disposable: &Disposable) -> Self {
        let shapes = ShapeSet::all(&durable.variants);
        let nodes = durable.variants.iter().flat_map(|variant| &variant.graph.nodes);
        let custom =
            nodes.filter_map(|node| if let Op::Custom(custom) = &node.op { Some(custom.operator()) } else { None });
        Self {
            device: durable.device,
            precision: durable.precision,
            layer_precisions: durable.layer_precisions.0.clone().into_iter().collect(),
            placeholder_scales: durable.placeholder_scales,
            inputs: shapes[0].inputs.clone(),
            outputs: shapes[0].outputs.clone(),
            shapes,
            custom_layers: custom.collect::<BTreeSet<_>>().into_iter().map(String::from).collect(),
            weight_bytes: weight_bytes(&durable.variants),
            release: disposable.release.clone(),
            target: disposable.target.clone(),
            steps: disposable.steps.first().cloned().unwrap_or_default(),
            tuned_steps: disposable.tuned_steps,
            arena_bytes: disposable.arena_bytes,
            annotations: durable.annotations.clone(),
            dla: durable.dla.as_ref().map(|settings| {
                DlaInfo::new(settings, disposable.dla.as_ref().map(|layout| layout.summary.clone()).unwrap_or_default())
            }),
        }
    }
}
