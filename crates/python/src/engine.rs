//! Engines, built and loaded.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{Outcome, detached, long_work};
use crate::network::{Network, Ports, Source, describe};
use crate::settings::{Build, Machine};

#[pyclass(frozen, module = "tenon._native")]
pub struct Engine(pub tenon::Engine);

#[pyfunction]
pub fn build(py: Python<'_>, network: &Network, machine: Machine, settings: Build) -> Outcome<Engine> {
    long_work(py, || settings.apply(machine.builder())?.build(&network.0)).map(Engine)
}

#[pyfunction]
pub fn load(py: Python<'_>, engine: Source, machine: Machine) -> Outcome<Engine> {
    let builder = machine.builder();
    let read = || match &engine {
        Source::Contents(contents) => builder.load_bytes(contents.to_vec()),
        Source::File(path) => builder.load(path),
    };
    long_work(py, read).map(Engine)
}

#[pymethods]
impl Engine {
    /// The device, the precision and the target.
    fn setting(&self) -> (String, String, String) {
        let info = self.0.info();
        (info.device.to_string(), info.precision.to_string(), info.target.clone())
    }

    fn shapes(&self) -> Vec<(Ports, Ports)> {
        self.0.info().shapes.iter().map(|set| (describe(&set.inputs), describe(&set.outputs))).collect()
    }

    fn notices(&self) -> Vec<String> {
        self.0.notices().into()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().into()
    }

    fn context(&self, py: Python<'_>) -> Outcome<Context> {
        long_work(py, || Context::new(&self.0))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        detached(py, || self.0.save(&path))
    }

    fn save_timing_cache(&self, py: Python<'_>, path: PathBuf) -> Outcome<()> {
        detached(py, || self.0.timing_cache().save(&path))
    }

    fn to_bytes(&self, py: Python<'_>) -> Outcome<Vec<u8>> {
        detached(py, || self.0.to_bytes())
    }
}
