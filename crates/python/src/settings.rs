//! The keywords of `build` and `load`, as a builder.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};
use tenon::dla::Hardware;
use tenon::int8::Scales;
use tenon::{Builder, Error, Result, TimingCache};

/// By the name that engine files hold, which is the command line's too.
pub fn named<T: DeserializeOwned>(text: &str, what: &str) -> Result<T> {
    T::deserialize(StrDeserializer::<de::value::Error>::new(text))
        .map_err(|choices| Error::input("option", format!("`{text}` is not {what}")).help(choices.to_string()))
}

pub type ScaleTable = BTreeMap<String, f32>;

pub fn scales(table: ScaleTable) -> Result<Scales> {
    Error::all(table.iter().filter(|(_, scale)| !(scale.is_finite() && **scale > 0.0)).map(|(name, scale)| {
        Error::input("int8.scales", format!("the scale of `{name}` is {scale}")).help("give a finite number above 0")
    }))?;
    Ok(table.into_iter().collect())
}

/// Those that building and loading share.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Machine {
    threads: Option<usize>,
    self_test: bool,
    dla_core: Option<usize>,
    exact: bool,
    nvrtc: Option<PathBuf>,
    kernel_cache: Option<PathBuf>,
}

impl Machine {
    pub fn builder(self) -> Builder {
        let builder = Builder::new().self_test(self.self_test).exact(self.exact);
        let builder = self.threads.into_iter().fold(builder, Builder::threads);
        let builder = self.dla_core.into_iter().fold(builder, Builder::dla_core);
        let builder = self.nvrtc.into_iter().fold(builder, Builder::nvrtc);
        self.kernel_cache.into_iter().fold(builder, Builder::kernel_cache)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Build {
    device: String,
    precision: Option<String>,
    layer_precisions: Vec<(String, String)>,
    calibration: Option<ScaleTable>,
    symmetric: bool,
    target: Option<String>,
    fallback: Option<String>,
    layer_devices: Vec<(String, String)>,
    fit: bool,
    gpu_arch: Option<String>,
    tune: bool,
    timing_cache: Option<PathBuf>,
}

impl Build {
    pub fn apply(self, builder: Builder) -> Result<Builder> {
        let mut builder = builder.device(named(&self.device, "a device")?).symmetric(self.symmetric);
        builder = builder.fit(self.fit).tune(self.tune);
        if let Some(precision) = &self.precision {
            builder = builder.precision(named(precision, "a precision")?);
        }
        for (layers, precision) in &self.layer_precisions {
            builder = builder.layer_precision(layers, named(precision, "a precision")?);
        }
        if let Some(table) = self.calibration {
            builder = builder.scales(scales(table)?);
        }
        if let Some(target) = &self.target {
            builder = builder.dla_target(target.parse::<Hardware>()?);
        }
        if let Some(device) = &self.fallback {
            builder = builder.fallback(named(device, "a device")?);
        }
        for (layers, device) in &self.layer_devices {
            builder = builder.layer_device(layers, named(device, "a device")?);
        }
        if let Some(arch) = &self.gpu_arch {
            builder = builder.gpu_arch(arch);
        }
        if let Some(path) = &self.timing_cache {
            builder = builder.timing_cache(TimingCache::load(path)?);
        }
        Ok(builder)
    }
}
