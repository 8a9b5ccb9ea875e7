//! `tenon compare`: the first layer at which an engine, or a run made elsewhere, goes wrong.

mod board;
mod html;
mod text;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tenon::compare::{Comparison, RawLayout, Recording};
use tenon::int8::Scales;
use tenon::{Device, Engine, Error, Port, Precision, Result, Tensor};
use tenon_runtime::self_test::seeded_tensor;

use crate::console;
use crate::describe::Report;
use crate::html::HtmlOptions;
use crate::inputs::{InputOptions, Inputs, split_argument, tensor_type};
use crate::open::{self, MissingWeights, Opened};
use crate::options::{EngineOptions, one_of};

const LAYOUTS: [RawLayout; 5] =
    [RawLayout::Chw, RawLayout::Chw16, RawLayout::Chw32, RawLayout::DlaLinear, RawLayout::DlaHwc4];

#[derive(Args)]
pub struct Compare {
    /// An engine, a model to build in memory, or a folder of `tenon bundle` that a board has run
    engine: PathBuf,

    /// Another engine, or the tensors of a run made in --precision: .npz, .npy, trtexec's or Polygraphy's JSON, raw
    /// files, a folder of them, or a bundle (repeatable) [default: the reference]
    #[arg(long, value_name = "[NAME=]FILE")]
    against: Vec<String>,

    /// How raw files are laid out [default: as their sizes say]
    #[arg(long, requires = "against", value_parser = one_of(&LAYOUTS))]
    layout: Option<RawLayout>,

    /// Print every step, not only those that fail or come nearest to it
    #[arg(long)]
    layers: bool,

    #[command(flatten)]
    html: HtmlOptions,

    #[command(flatten)]
    inputs: InputOptions,

    #[command(flatten)]
    options: EngineOptions,
}

/// Whose steps a comparison has judged.
#[derive(Clone, Copy, PartialEq)]
enum Side {
    Engine,
    Against,
}

impl Compare {
    pub fn execute(&self) -> Result<Report> {
        if !self.engine.is_dir() && open::is_loadable(&self.engine)? {
            return Err(Error::input("model.format", "this is an NVDLA loadable, which names no layers")
                .file(&self.engine)
                .help("give the model, and the loadable's outputs with --against"));
        }
        self.check_page()?;
        let (mut report, side, comparison) = match (self.bundle(), &self.against[..]) {
            (Some(folder), _) => self.with_bundle(folder)?,
            (_, []) => self.with_engine(None)?,
            (_, [other]) if Path::new(other).is_file() && open::is_engine(Path::new(other))? => {
                self.with_engine(Some(Path::new(other)))?
            }
            _ => self.with_files()?,
        };
        comparison.notices.iter().for_each(|notice| console::note(notice));
        text::add(&mut report, &comparison, side, self.layers);
        self.write_page(&report, &comparison, side)?;
        Ok(report)
    }

    /// A self-test that failed would stop the build of the very engine that is to be looked into.
    fn build(&self, opened: Opened, options: &EngineOptions) -> Result<Engine> {
        opened.into_engine(options.builder()?.self_test(false))
    }

    fn with_engine(&self, other: Option<&Path>) -> Result<(Report, Side, Comparison)> {
        let (opened, inputs) = Opened::new(&self.engine, &self.options, &self.inputs, MissingWeights::Refuse)?;
        let (engine, inputs) = (self.build(opened, &self.options)?, given_or_seeded(&inputs));
        let (mut report, own) = (Report::about(&engine), engine.compare(&inputs)?);
        let Some(path) = other else {
            report.field("against", "the reference");
            return Ok((report, Side::Engine, own));
        };
        let other = open::with_progress(self.options.cpu_builder(), |builder| builder.load(path))?;
        let recording = other.record(&inputs).map_err(|error| error.file(path))?;
        report.field("against", format!("{} ({}, {})", path.display(), other.info().device, other.info().precision));
        let theirs = engine.compare_with(&inputs, &recording).map_err(|error| error.file(path))?;
        Ok(if own.matches() { (report, Side::Against, theirs) } else { (report, Side::Engine, own) })
    }

    /// The options for this side of a run made elsewhere, and whether they ask for an engine to be built.
    fn own_options(&self) -> Result<(EngineOptions, bool)> {
        // These two describe the other side, so they contradict no engine, and INT8 needs no scales.
        let mut options = self.options.clone();
        let builds = !open::is_engine(&self.engine)? && options.device().is_some();
        if !builds {
            (options.precision, options.calibration) = (Vec::new(), None);
        }
        Ok((options, builds))
    }

    fn with_files(&self) -> Result<(Report, Side, Comparison)> {
        let ((options, builds), hints) = (self.own_options()?, self.recorded_inputs()?);
        let (opened, inputs) =
            Opened::with_hints(&self.engine, &options, &self.inputs, MissingWeights::Refuse, &hints)?;
        let stated = self.options.precision.first().copied();
        let precision =
            stated.or(self.options.calibration.as_ref().map(|_| Precision::Int8)).unwrap_or(match &opened {
                Opened::Engine(engine) => engine.info().precision,
                Opened::Model(_) if options.device() == Some(Device::Dla) => Precision::Fp16,
                Opened::Model(_) => Precision::Fp32,
            });
        let ports = inputs.tensors.iter().map(|(port, _)| port).chain(&inputs.outputs);
        let recording = self.read(&Vec::from_iter(ports.map(|port| port.name.as_str())))?.precision(precision);
        let take = |(port, given): &(Port, Option<Tensor>)| {
            given.clone().map_or_else(|| recording.input(&port.name, &tensor_type(port)), Ok)
        };
        let inputs = inputs.tensors.iter().map(take).collect::<Result<Vec<_>>>()?;

        let (mut report, side, mut comparison) = match opened {
            Opened::Model(network) if !builds => {
                network.notices().iter().for_each(|notice| console::note(notice));
                let mut report = Report::new();
                report.extend(json!({"notices": network.notices()}));
                (report, Side::Against, network.compare_with(&inputs, &recording)?)
            }
            opened => {
                let engine = self.build(opened, &options)?;
                let (theirs, own) = (engine.compare_with(&inputs, &recording)?, engine.compare(&inputs)?);
                let report = Report::about(&engine);
                if own.matches() { (report, Side::Against, theirs) } else { (report, Side::Engine, own) }
            }
        };
        report.field("against", format!("{}, as {precision}", self.against.join(", ")));
        let first_bad = comparison.steps.iter().find(|step| !step.passes);
        if side == Side::Against && precision == Precision::Fp32 && first_bad.is_some_and(|step| step.error < 0.05) {
            comparison
                .notices
                .push("the error is small: if that run was in FP16 or INT8, say so with --precision".into());
        }
        Ok((report, side, comparison))
    }

    /// The other side's copies of the inputs whose dimensions the model leaves open.
    fn recorded_inputs(&self) -> Result<Vec<(String, Tensor)>> {
        if open::is_engine(&self.engine)? {
            return Ok(Vec::new());
        }
        let outline = tenon_formats::outline(&self.engine)?;
        let open: Vec<_> = outline.inputs.iter().filter(|input| input.is_open()).map(|input| &input.name).collect();
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let ports = outline.inputs.iter().chain(&outline.outputs);
        let recording = self.read(&Vec::from_iter(ports.map(|port| port.name.as_str())))?;
        let copies = recording.tensors().map(|(name, tensor)| (name.to_owned(), tensor.clone()));
        Ok(copies.filter(|(name, _)| open.contains(&name)).collect())
    }

    fn read(&self, names: &[&str]) -> Result<Recording> {
        let mut recording = self.layout.into_iter().fold(Recording::new(), Recording::layout);
        if let Some(path) = &self.options.calibration {
            recording = recording.scales(Scales::load(path)?);
        }
        let mut files = self.against.iter().map(|argument| split_argument(argument, names));
        files.try_fold(recording, |recording, (name, path)| recording.file(name, path))
    }
}

pub fn given_or_seeded(inputs: &Inputs) -> Vec<Tensor> {
    let tensor = |(seed, (port, given)): (u64, &(Port, Option<Tensor>))| {
        given.clone().unwrap_or_else(|| {
            console::note(&format!("nothing is given for the input `{}`, so it has seeded random values", port.name));
            seeded_tensor(&tensor_type(port), seed)
        })
    };
    (1..).zip(&inputs.tensors).map(tensor).collect()
}
