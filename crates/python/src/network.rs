//! Models, and their INT8 scales.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use tenon::dla::Hardware;
use tenon::int8::{self, Method, Scales};
use tenon::{Builder, Error, LoadOptions, Port, Result};

use crate::arrays::type_name;
use crate::error::{Outcome, detached, long_work};
use crate::settings::{self, ScaleTable};
use crate::tensors;

/// A file, or its contents.
#[derive(FromPyObject)]
pub enum Source {
    Contents(PyBackedBytes),
    File(PathBuf),
}

pub type Ports = Vec<(String, &'static str, Vec<usize>)>;

pub fn describe(ports: &[Port]) -> Ports {
    ports.iter().map(|port| (port.name.clone(), type_name(port.dtype), port.shape.clone())).collect()
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Network(pub tenon::Network);

#[pymethods]
impl Network {
    #[new]
    fn new(
        py: Python<'_>,
        model: Source,
        weights: Option<PathBuf>,
        shapes: Vec<(Option<String>, Vec<usize>)>,
        batch_range: Option<[usize; 3]>,
        outputs: Vec<String>,
        random_weights: bool,
    ) -> Outcome<Self> {
        let options = weights.into_iter().fold(LoadOptions::new().random_weights(random_weights), LoadOptions::weights);
        let options = shapes.iter().fold(options, |options, (input, shape)| options.shape(input.as_deref(), shape));
        let options = batch_range.iter().fold(options, |options, &[min, opt, max]| options.batch_range(min, opt, max));
        let options = outputs.iter().fold(options, |options, name| options.output(name));
        let read = || match &model {
            Source::Contents(contents) => tenon::Network::from_bytes(contents.to_vec(), &options),
            Source::File(path) => tenon::Network::load_with(path, &options),
        };
        long_work(py, read).map(Self)
    }

    fn ports(&self) -> (Ports, Ports) {
        (describe(&self.0.inputs()), describe(&self.0.outputs()))
    }

    fn layers(&self) -> Vec<(String, String, Ports)> {
        self.0.layers().into_iter().map(|layer| (layer.name, layer.op, describe(&layer.outputs))).collect()
    }

    fn notices(&self) -> Vec<String> {
        self.0.notices().into()
    }

    fn save_onnx(&self, py: Python<'_>, path: PathBuf, opset: Option<u32>) -> Outcome<u32> {
        long_work(py, || self.0.save_onnx(&path, opset))
    }
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Calibrator {
    network: tenon::Network,
    method: Method,
    is_for_dla: bool,
    inner: Mutex<int8::Calibrator>,
}

impl Calibrator {
    fn inner(&self) -> MutexGuard<'_, int8::Calibrator> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Calibrator {
    #[new]
    fn new(
        py: Python<'_>,
        network: &Network,
        method: &str,
        percentile: Option<f64>,
        target: Option<&str>,
        threads: Option<usize>,
    ) -> Outcome<Self> {
        let (network, method) = (network.0.clone(), parse_method(method, percentile)?);
        let is_for_dla = target.map(str::parse::<Hardware>).transpose()?.is_some();
        let builder = threads.into_iter().fold(Builder::new(), Builder::threads);
        let inner = Mutex::new(long_work(py, || builder.calibrator(&network))?);
        Ok(Self { network, method, is_for_dla, inner })
    }

    fn add(&self, sample: &Bound<'_, PyAny>) -> Outcome<()> {
        let tensors = tensors::copy_inputs(sample, &self.network.inputs())?;
        long_work(sample.py(), || self.inner().add(&tensors))
    }

    /// With the tensors that the samples left at zero.
    fn finish(&self, py: Python<'_>) -> Outcome<(ScaleTable, Vec<String>)> {
        long_work(py, || {
            let calibrator = self.inner();
            let own = calibrator.scales(self.method)?;
            let scales = if self.is_for_dla { self.network.share_scales_for_dla(&own) } else { own };
            Ok((table(&scales), calibrator.silent_tensors()))
        })
    }
}

fn parse_method(name: &str, percentile: Option<f64>) -> Result<Method> {
    let refuse = |message: String, help| Err(Error::input("option", message).help(help));
    match (name, percentile) {
        ("percentile", None) => Ok(Method::Percentile(99.99)),
        ("percentile", Some(percent)) if percent > 50.0 && percent <= 100.0 => Ok(Method::Percentile(percent)),
        ("percentile", Some(percent)) => {
            refuse(format!("the percentile is {percent}"), "give a percentage above 50, such as 99.99")
        }
        (_, Some(_)) => refuse(format!("a percentile was given for `{name}`"), "add `method=\"percentile\"`"),
        ("minmax", _) => Ok(Method::MinMax),
        ("entropy", _) => Ok(Method::Entropy),
        ("mse", _) => Ok(Method::Mse),
        _ => refuse(format!("`{name}` is not a method"), "there are: mse, entropy, percentile, minmax"),
    }
}

pub fn table(scales: &Scales) -> ScaleTable {
    scales.iter().map(|(name, scale)| (name.into(), scale)).collect()
}

#[pyfunction]
pub fn load_scales(py: Python<'_>, path: PathBuf) -> Outcome<ScaleTable> {
    detached(py, || Ok(table(&Scales::load(&path)?)))
}

#[pyfunction]
pub fn save_scales(py: Python<'_>, scales: ScaleTable, path: PathBuf) -> Outcome<()> {
    detached(py, || settings::scales(scales)?.save(&path))
}
