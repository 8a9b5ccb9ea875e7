//! `tenon calibrate`: from a model and samples to INT8 scales.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use serde_json::json;
use tenon::dla::Hardware;
use tenon::int8::{Method, Scales};
use tenon::{Builder, Error, Network, Result};
use tenon_ir::list_names;

use crate::describe::Report;
use crate::inputs::samples::{DataOptions, Samples};
use crate::options::ModelOptions;
use crate::{console, destination, open};

const USUAL_PERCENTILE: f64 = 99.99;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum MethodName {
    /// The largest magnitude
    Minmax,
    /// Clip the rarest values
    Percentile,
    /// Keep the distribution, as TensorRT's default does
    Entropy,
    /// The least squared error
    Mse,
}

#[derive(Args)]
#[command(mut_arg("data", |data| data.required(true)))]
pub struct Calibrate {
    /// The model file
    model: PathBuf,

    /// The TensorRT calibration cache to write; a name that ends in .json gets NVDLA's table
    #[arg(short = 'o', value_name = "CACHE")]
    cache: PathBuf,

    /// How each tensor's range is chosen [default: mse]
    #[arg(long)]
    method: Option<MethodName>,

    /// The share of values, in percent, that are not clipped; implies --method percentile [default: 99.99]
    #[arg(long, value_name = "P", value_parser = parse_percentile)]
    percentile: Option<f64>,

    /// Share scales as this DLA requires: xavier or orin with an optional release, or nvdla-full, -large or -small
    #[arg(long)]
    target: Option<String>,

    /// CPU threads; results do not depend on it [default: all that the process may use]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,

    #[command(flatten)]
    data: DataOptions,

    #[command(flatten)]
    options: ModelOptions,
}

fn parse_percentile(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&percent| percent > 50.0 && percent <= 100.0)
        .ok_or("write a percentage above 50, such as 99.99")
}

/// Returns the number of samples too.
pub fn find_scales(builder: &Builder, network: &Network, samples: &Samples, method: Method) -> Result<(Scales, usize)> {
    let mut calibrator = builder.calibrator(network)?;
    let (inputs, outputs) = (network.inputs(), network.outputs());
    let count = samples.for_each("calibrating", [&inputs, &outputs], |_, batch, _| calibrator.add(batch))?;
    let silent = calibrator.silent_tensors();
    if !silent.is_empty() {
        console::warning(&format!(
            "the samples left {} at zero, so a range of 1 was assumed",
            list_names(&silent, "tensor")
        ));
    }
    Ok((calibrator.scales(method)?, count))
}

impl Calibrate {
    fn method(&self) -> Result<(MethodName, Method)> {
        let name =
            self.method.unwrap_or(if self.percentile.is_some() { MethodName::Percentile } else { MethodName::Mse });
        let method = match (name, self.percentile) {
            (MethodName::Percentile, percent) => Method::Percentile(percent.unwrap_or(USUAL_PERCENTILE)),
            (_, Some(_)) => return Err(Error::input("option", "`--percentile` applies only to `--method percentile`")),
            (MethodName::Minmax, _) => Method::MinMax,
            (MethodName::Entropy, _) => Method::Entropy,
            (MethodName::Mse, _) => Method::Mse,
        };
        Ok((name, method))
    }

    pub fn execute(&self) -> Result<Report> {
        open::refuse_engine(&self.model, "calibrate the model that it was made of")?;
        let ((name, method), samples) = (self.method()?, self.data.find()?);
        self.target.as_deref().map(str::parse::<Hardware>).transpose()?;
        let read = open::files(&self.model, &self.options)?;
        destination::check(&self.cache, read.iter().chain(&samples.files).map(PathBuf::as_path))?;
        destination::spare_models(&self.cache)?;
        let network = Network::load_with(&self.model, &samples.hint_shapes(self.options.load_options(), &self.model)?)?;
        network.notices().iter().for_each(|notice| console::note(notice));
        let builder = self.threads.into_iter().fold(Builder::new(), Builder::threads);
        let (own, count) = find_scales(&builder, &network, &samples, method)?;
        let scales = if self.target.is_some() { network.share_scales_for_dla(&own) } else { own.clone() };
        scales.save(&self.cache)?;

        let (mut report, name, path) =
            (Report::new(), format!("{name:?}").to_lowercase(), self.cache.to_string_lossy());
        let raised = scales.iter().filter(|(name, scale)| own.get(name) != Some(*scale)).count();
        report.field("samples", count.to_string());
        report.field("method", &name);
        // The inputs' ranges show at a glance whether the pictures were prepared as the model expects.
        for (input, scale) in network.inputs().iter().filter_map(|port| Some((&port.name, own.get(&port.name)?))) {
            report.field(
                "input",
                format!("{input}: up to {} either way", crate::describe::number((127.0 * scale).into())),
            );
        }
        self.target
            .iter()
            .for_each(|target| report.field("target", format!("{target}: {raised} scales were raised to share one")));
        report.field("saved", format!("{path}, with {} scales", scales.iter().len()));
        report.extend(json!({"file": path, "samples": count, "method": name, "tensors": scales.iter().len(), "raised": raised, "notices": network.notices()}));
        Ok(report)
    }
}
