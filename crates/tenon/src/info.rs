//! What an engine is, without loading it onto a device.

use std::path::Path;

use tenon_ir::{Result, file};
use tenon_runtime::engine_file::{self, Disposable, Durable};
use tenon_runtime::{Device, Precision, StepInfo};

use crate::Port;
use crate::network::weight_bytes;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EngineInfo {
    pub device: Device,
    pub precision: Precision,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The weights as stored, before packing.
    pub weight_bytes: usize,
    /// The version of tenon that made the plan. This and the fields below are empty if the plan cannot be read,
    /// in which case loading makes a new one.
    pub release: String,
    /// The instruction set or GPU architecture of the plan, such as `avx2` or `sm_87`.
    pub target: String,
    /// Empty for the reference device, which has no plan.
    pub steps: Vec<StepInfo>,
    /// The memory that each context needs on the device.
    pub arena_bytes: usize,
}

impl EngineInfo {
    /// Checks and describes an engine file. Needs no device.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (durable, disposable) = engine_file::read(&file::read(path)?).map_err(|error| error.file(path))?;
        Ok(Self::new(&durable, &disposable.unwrap_or_default()))
    }

    /// Whether a file begins as an engine does, and so is not a model.
    pub fn is_engine(path: impl AsRef<Path>) -> Result<bool> {
        Ok(engine_file::is_engine(&file::read(path.as_ref())?))
    }

    pub(crate) fn new(durable: &Durable, disposable: &Disposable) -> Self {
        Self {
            device: durable.device,
            precision: durable.precision,
            inputs: Port::inputs(&durable.graph),
            outputs: Port::outputs(&durable.graph),
            weight_bytes: weight_bytes(&durable.graph),
            release: disposable.release.clone(),
            target: disposable.target.clone(),
            steps: disposable.steps.clone(),
            arena_bytes: disposable.arena_bytes,
        }
    }
}
