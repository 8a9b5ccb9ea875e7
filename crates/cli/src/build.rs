//! `tenon build`: from a model to an engine file.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::json;
use tenon::{Device, Error, Network, Result};

use crate::describe::{self, Report};
use crate::options::EngineOptions;
use crate::{destination, open};

#[derive(Args)]
pub struct Build {
    /// The model file
    model: PathBuf,

    /// The engine file to write
    #[arg(short = 'o', value_name = "ENGINE")]
    engine: PathBuf,

    /// Build for this GPU, such as sm_87, which need not be in this machine; implies --device cuda
    #[arg(long, value_name = "ARCH", help_heading = "Engine")]
    gpu_arch: Option<String>,

    #[command(flatten)]
    options: EngineOptions,
}

impl Build {
    pub fn execute(&self) -> Result<Report> {
        let start = Instant::now();
        if open::is_engine(&self.model)? {
            return Err(Error::input("model.format", "this is an engine, not a model")
                .file(&self.model)
                .help("build from the model that it was made of"));
        }
        destination::check(&self.engine, open::files(&self.model, &self.options.model)?.iter().map(PathBuf::as_path))?;
        let network = Network::load_with(&self.model, &self.options.load_options())?;
        let mut builder = self.options.builder();
        if let Some(arch) = &self.gpu_arch {
            builder = builder.gpu_arch(arch).device(self.options.device.unwrap_or(Device::Cuda));
        }
        let engine = open::with_progress(builder, |builder| builder.build(&network))?;
        engine.save(&self.engine)?;
        let time = start.elapsed();
        let file_bytes = self.engine.metadata().map_or(0, |file| file.len() as usize);

        let mut report = Report::about(&engine);
        report.plan(engine.info());
        let test = engine.passed_self_test().map(|test| {
            format!(
                "passed: {} samples of {} tensors, worst error {:.1e}",
                test.elements, test.tensors, test.worst_error
            )
        });
        report.field("self-test", test.as_deref().unwrap_or("not run"));
        let (path, size) = (self.engine.to_string_lossy(), describe::bytes(file_bytes));
        report.field("saved", format!("{path} ({size}), built in {:.2} s", time.as_secs_f64()));
        report.extend(json!({"file": path, "file_bytes": file_bytes, "build_ms": describe::milliseconds(time)}));
        Ok(report)
    }
}
