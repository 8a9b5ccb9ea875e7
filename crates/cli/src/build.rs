//! `tenon build`: from a model to an engine file.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use serde_json::json;
use tenon::int8::{BudgetChoice, LayerCost, Method};
use tenon::{Builder, Device, Engine, EngineInfo, Error, Network, Precision, Result};

use crate::describe::{self, Report};
use crate::inputs::samples::{DataOptions, Samples};
use crate::options::EngineOptions;
use crate::tuning::TuningOptions;
use crate::{calibrate, console, destination, open, placement};

/// Each of the search's trials, about two for each layer, runs them all.
const BUDGET_SAMPLES: usize = 16;
const COSTLIEST_SHOWN: usize = 8;

#[derive(Args)]
pub struct Build {
    /// The model file
    model: PathBuf,

    /// The engine file to write
    #[arg(short = 'o', value_name = "ENGINE")]
    engine: PathBuf,

    /// Write a bare loadable for NVDLA's own runtime, and no engine; the whole network must be one loadable
    #[arg(long, help_heading = "DLA")]
    standalone: bool,

    /// Build for this GPU, such as sm_87, which need not be in this machine; implies --device cuda, or needs --fallback cuda
    #[arg(long, value_name = "ARCH", help_heading = "Engine")]
    gpu_arch: Option<String>,

    /// Keep the fewest layers out of INT8 that bring the relative error on --data down to this, such as 0.05
    #[arg(long, value_name = "ERROR", help_heading = "Engine", requires = "data")]
    error_budget: Option<f64>,

    #[command(flatten)]
    options: EngineOptions,

    #[command(flatten)]
    tuning: TuningOptions,

    #[command(flatten)]
    data: DataOptions,
}

impl Build {
    pub fn execute(&self) -> Result<Report> {
        let start = Instant::now();
        open::refuse_engine(&self.model, "build from the model that it was made of")?;
        if self.standalone {
            Engine::check_standalone(self.options.dla.target()?)?;
        }
        let (read, samples) = (open::files(&self.model, &self.options.model)?, self.data.find_any()?);
        let read =
            read.iter().chain(&self.options.calibration).chain(samples.iter().flat_map(|samples| &samples.files));
        destination::check(&self.engine, read.clone().chain(&self.tuning.caches).map(PathBuf::as_path))?;
        destination::spare_models(&self.engine)?;
        self.tuning.check_destination(&self.engine, read.map(PathBuf::as_path))?;
        let options = samples
            .iter()
            .try_fold(self.options.load_options(), |options, samples| samples.hint_shapes(options, &self.model))?;
        let network = Network::load_with(&self.model, &options)?;
        let mut builder = self.tuning.apply(self.options.builder()?)?;
        if let Some(arch) = &self.gpu_arch {
            builder = builder.gpu_arch(arch).device(self.options.device().unwrap_or(Device::Cuda));
        }
        let mut choice = None;
        if let Some(samples) = &samples {
            (builder, choice) = self.learn_from(samples, builder, &network)?;
        }
        let engine = open::with_progress(builder, |builder| builder.build(&network))?;
        if self.standalone { engine.save_loadable(&self.engine) } else { engine.save(&self.engine) }?;
        self.tuning.save(&engine)?;
        let time = start.elapsed();
        let file_bytes = self.engine.metadata().map_or(0, |file| file.len() as usize);

        let mut report = Report::about(&engine);
        report.plan(engine.info());
        if let Some(dla) = &engine.info().dla {
            placement::explain(&mut report, dla, false);
        }
        let test = engine.passed_self_test().map(|test| {
            format!(
                "passed: {} samples of {}, worst error {:.1e}",
                test.elements,
                tenon_ir::count(test.tensors, "tensor"),
                test.worst_error
            )
        });
        report.field("self-test", test.as_deref().unwrap_or("not run"));
        let (path, size) = (self.engine.to_string_lossy(), describe::bytes(file_bytes));
        report.field("saved", format!("{path} ({size}), built in {:.2} s", time.as_secs_f64()));
        report.extend(json!({"file": path, "file_bytes": file_bytes, "build_ms": describe::milliseconds(time)}));
        let loadables = engine.info().dla.iter().flat_map(|dla| &dla.loadables);
        loadables.filter(|_| self.standalone).for_each(|loadable| placement::bindings(&mut report, loadable));
        choice.iter().for_each(|choice| describe_choice(choice, engine.info(), &mut report));
        Ok(report)
    }

    /// Calibrates unless there is a cache, and then meets any budget.
    fn learn_from(
        &self,
        samples: &Samples,
        mut builder: Builder,
        network: &Network,
    ) -> Result<(Builder, Option<BudgetChoice>)> {
        let has_cache = self.options.calibration.is_some();
        if self.options.precision.iter().any(|precision| *precision != Precision::Int8)
            || (has_cache && self.error_budget.is_none())
        {
            return Err(Error::input(
                "option",
                "`--data` serves only to calibrate for INT8, or to meet `--error-budget`",
            )
            .help(if has_cache {
                "leave it out, since --calibration has the scales"
            } else {
                "leave it out"
            }));
        }
        if !has_cache {
            let (scales, _) = calibrate::find_scales(&builder, network, samples, Method::default())?;
            builder = builder.precision(Precision::Int8).scales(scales);
        }
        let Some(budget) = self.error_budget else { return Ok((builder, None)) };
        let few = samples.few(BUDGET_SAMPLES, &network.inputs())?;
        if !self.options.symmetric && self.options.device() != Some(Device::Dla) {
            console::note(
                "TensorRT rounds more coarsely than this engine; add `--symmetric` to choose layers for a board",
            );
        }
        let (builder, choice) = open::showing_progress(builder).meet_budget(network, budget, &few)?;
        Ok((builder, Some(choice)))
    }
}

fn describe_choice(
    BudgetChoice { layers, precision, plain_error, error, .. }: &BudgetChoice,
    info: &EngineInfo,
    report: &mut Report,
) {
    let kept: Vec<_> = layers.iter().filter(|cost| cost.is_kept).map(|cost| &cost.layer).collect();
    // A board is best served by FP16, whatever the kept layers run in here.
    let wishes = info
        .layer_precisions
        .iter()
        .map(|(layer, own)| format!("{layer}:{}", if kept.contains(&layer) { Precision::Fp16 } else { *own }));
    report.line("");
    report.field(
        "error",
        format!(
            "{error:.2e}, with {} of {} layers in {precision}; {plain_error:.2e} with none",
            kept.len(),
            layers.len()
        ),
    );
    let flag = format!("--layerPrecisions={}", wishes.collect::<Vec<_>>().join(","));
    let flags = shlex::try_quote(&flag)
        .ok()
        .filter(|_| !info.layer_precisions.is_empty())
        .map(|flag| format!("--int8 --fp16 --precisionConstraints=obey {flag}"));
    flags.iter().for_each(|flags| report.field("trtexec", flags));
    let shown = layers.iter().enumerate().filter(|(rank, cost)| cost.is_kept || *rank < COSTLIEST_SHOWN);
    let row = |(_, cost): (_, &LayerCost)| {
        [
            format!("{:.2e}", cost.error),
            (if cost.is_kept { *precision } else { Precision::Int8 }).to_string(),
            cost.layer.clone(),
        ]
    };
    report.table([">error alone", "runs in", "layer"], shown.map(row));
    let layers: Vec<_> =
        layers.iter().map(|cost| json!({"name": cost.layer, "error": cost.error, "kept": cost.is_kept})).collect();
    report.extend(json!({"budget": {"error": error, "plain_error": plain_error, "precision": precision, "layers": layers, "trtexec": flags}}));
}
