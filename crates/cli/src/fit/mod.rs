//! `tenon fit`: from a model that the DLA refuses to ONNX files that it takes.

pub mod text;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::{Value, json};
use tenon::dla::{BASIS, FitOptions, Part, Precision};
use tenon::int8::Scales;
use tenon::{Error, Network, Result};

use crate::check::TargetOptions;
use crate::describe::{self, Report};
use crate::html::HtmlOptions;
use crate::options::ModelOptions;
use crate::{console, destination, open};

#[derive(Args)]
pub struct Fit {
    /// The model file
    model: PathBuf,

    /// The ONNX file to write; several parts go beside it, as OUT.1.dla.onnx, OUT.2.gpu.onnx and so on
    #[arg(short = 'o', value_name = "OUT.onnx")]
    onnx: PathBuf,

    /// If some layers cannot fit, write the DLA's bodies and the parts around them as files that chain
    #[arg(long)]
    split: bool,

    /// Allow rewrites that change the values, and report their measured error
    #[arg(long)]
    approximate: bool,

    /// Carry these INT8 scales through the rewrites, into OUT.cache; a Q/DQ model has its own
    #[arg(long, value_name = "CACHE")]
    calibration: Option<PathBuf>,

    /// List every rewrite and every layer that remains
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    html: HtmlOptions,

    #[command(flatten)]
    dla: TargetOptions,

    #[command(flatten)]
    options: ModelOptions,
}

impl Fit {
    pub fn execute(&self) -> Result<Report> {
        let hardware = self.dla.target()?;
        let target = hardware.board().ok_or_else(|| {
            Error::input("option.target", format!("a model needs no fitting for {hardware}: tenon's compiler makes those rewrites itself"))
                .help(format!("run `tenon build MODEL --target {hardware}` on the model as it is; `tenon check` lists any layers that cannot be compiled"))
        })?;
        open::refuse_engine(&self.model, "fit the model that it was made of")?;
        let sources = [open::files(&self.model, &self.options)?, Vec::from_iter(self.calibration.clone())].concat();
        destination::check(&self.onnx, sources.iter().map(PathBuf::as_path))?;
        destination::check_extension(&self.onnx, "fit", "onnx")?;
        self.html.check(&self.model, &self.options, self.calibration.clone())?;

        let network = Network::load_with(&self.model, &self.options.load_options())?;
        let scales = self.calibration.as_ref().map(Scales::load).transpose()?;
        let precision = self.dla.precision(if scales.is_some() || network.is_quantised() {
            Precision::Int8
        } else {
            Precision::Fp16
        })?;
        let options = FitOptions::new().split(self.split).approximate(self.approximate);
        let fit = network.fit(target, precision, scales.into_iter().fold(options, FitOptions::scales))?;
        let paths = fit.paths(&self.onnx);
        let caches = fit.parts.iter().zip(&paths).filter_map(|(part, path)| cache(part, path));
        destination::check_all(&Vec::from_iter(caches.chain(paths.clone()).chain(self.html.page.clone())), &sources)?;
        if !paths.is_empty() {
            fit.save(&self.onnx)?;
        }
        fit.notices.iter().for_each(|notice| console::note(notice));
        for path in left_over(&self.onnx, &paths) {
            console::warning(&format!("{} was there before, and is no part of this result", path.display()));
        }

        let mut report = Report::new();
        let parts: Vec<_> = fit.parts.iter().zip(&paths).map(|(part, path)| describe_part(part, path)).collect();
        report.extend(json!(fit));
        report.extend(json!({"basis": BASIS, "parts": parts}));
        report.is_negative = paths.is_empty();
        text::describe(&mut report, &fit, &paths, self.split, self.all);
        self.html.write(&self.model, &report, || tenon_report::fit(&network, &fit, &paths))?;
        Ok(report)
    }
}

/// Files from an earlier fit to the same name, which a script could take for parts of this one.
fn left_over(onnx: &Path, written: &[PathBuf]) -> Vec<PathBuf> {
    let numbered = |number| ["dla", "gpu"].map(|device| onnx.with_extension(format!("{number}.{device}.onnx")));
    let taken = |number| Vec::from_iter(numbered(number).into_iter().filter(|path| path.exists()));
    let parts = (1..).map(taken).take_while(|paths| !paths.is_empty()).flatten();
    parts.chain([onnx.to_owned()]).filter(|path| path.exists() && !written.contains(path)).collect()
}

fn cache(part: &Part, path: &Path) -> Option<PathBuf> {
    part.scales.as_ref().map(|_| path.with_extension("cache"))
}

fn describe_part(part: &Part, path: &Path) -> Value {
    let [inputs, outputs] =
        [&part.inputs, &part.outputs].map(|ports| ports.iter().map(describe::port).collect::<Value>());
    json!({
        "file": path.to_string_lossy(),
        "cache": cache(part, path).map(|path| path.to_string_lossy().into_owned()),
        "device": part.device,
        "opset": part.opset,
        "inputs": inputs,
        "outputs": outputs,
        "trtexec": part.trtexec(path),
        "fallback_reasons": part.fallback_reasons(),
    })
}
