//! `tenon eval`: accuracy on many samples, for several precisions side by side.

mod tally;
mod truth;

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use tenon::{Context, Device, Engine, EngineInfo, Error, Network, Port, Precision, Result};

use crate::describe::Report;
use crate::inputs::samples::{DataOptions, Samples, batch_size};
use crate::open;
use crate::options::EngineOptions;
use tally::Tally;

#[derive(Args)]
#[command(mut_arg("data", |data| data.required(true)))]
#[command(mut_arg("precision", |precision| {
    precision.value_delimiter(',').value_name("P[,P]").help("What to set beside fp32 [default: fp16, or int8 with --calibration]")
}))]
pub struct Eval {
    /// A model; or an engine, if the samples have classes
    model: PathBuf,

    /// Lines of a sample's file name and its class number [default: labels.txt beside the samples, if there is one]
    #[arg(long, value_name = "FILE")]
    truth: Option<PathBuf>,

    /// The output that holds the classes' scores; needed if several could
    #[arg(long, value_name = "OUTPUT")]
    from: Option<String>,

    #[command(flatten)]
    data: DataOptions,

    #[command(flatten)]
    options: EngineOptions,
}

struct Candidate {
    precision: Precision,
    context: Context,
    /// How often the right class came first, and among the first five.
    right: [usize; 2],
    /// For each output, against the first candidate.
    tallies: Vec<Tally>,
}

impl Eval {
    /// FP32 comes first, unless the file is an engine. The DLA has none, so the CPU stands in.
    fn engines(&self, samples: &Samples) -> Result<Vec<Engine>> {
        let Self { model, options, .. } = self;
        if open::is_engine(model)? {
            options.check_against(&EngineInfo::read(model)?).map_err(|error| error.file(model))?;
            return Ok(vec![open::with_progress(options.builder()?, |builder| builder.load(model))?]);
        }
        let network = Network::load_with(model, &samples.hint_shapes(options.load_options(), model)?)?;
        if network.is_quantised() && options.device() != Some(Device::Dla) {
            crate::console::note(
                "the model is quantised, so every row sums in integers, and its precision concerns only the layers between; to see what quantising cost, evaluate the float model too",
            );
        }
        let is_for_dla = options.device() == Some(Device::Dla);
        let mut lower: Vec<_> = options.precision.iter().copied().filter(|&own| own != Precision::Fp32).collect();
        let has_scales = options.calibration.is_some() || (is_for_dla && network.is_quantised());
        lower.extend(options.precision.is_empty().then_some(if has_scales {
            Precision::Int8
        } else {
            Precision::Fp16
        }));
        // Scales and the layers' own precisions belong to INT8, or else to the last that was asked for.
        let mixed = lower.iter().position(|&own| own == Precision::Int8).or(lower.len().checked_sub(1));
        let mut builders = vec![if is_for_dla { options.cpu_builder() } else { options.plain_builder()? }];
        for (position, &precision) in lower.iter().enumerate() {
            builders.push(
                if mixed == Some(position) { options.builder()? } else { options.plain_builder()? }
                    .precision(precision),
            );
        }
        if mixed.is_none() && options.mixes_precisions() {
            builders.push(options.builder()?);
        }
        builders.into_iter().map(|builder| open::with_progress(builder, |builder| builder.build(&network))).collect()
    }

    /// The position of the output with the scores, and its number of classes.
    fn scores(&self, outputs: &[Port], batch: usize) -> Result<(usize, usize)> {
        let named =
            outputs.iter().enumerate().filter(|(_, port)| self.from.as_ref().is_none_or(|name| *name == port.name));
        match named
            .filter_map(|(position, port)| Some((position, tally::class_count(port, batch)?)))
            .collect::<Vec<_>>()[..]
        {
            [only] => Ok(only),
            _ => Err(Error::input("eval.output", "the samples have classes, but no single output is a row of scores")
                .help(format!(
                    "choose one with `--from`; the outputs are {}",
                    crate::describe::names(outputs.iter().map(|port| &port.name))
                ))),
        }
    }

    pub fn execute(&self) -> Result<Report> {
        let samples = self.data.find()?;
        let truth = truth::read(self.truth.as_deref(), &samples.files)?;
        let engines = self.engines(&samples)?;
        let info = engines[0].info();
        if let Some(name) = self.from.as_ref().filter(|name| info.outputs.iter().all(|port| port.name != **name)) {
            let names = crate::describe::names(info.outputs.iter().map(|port| &port.name));
            return Err(Error::input("eval.output", format!("there is no output named `{name}`"))
                .help(format!("the outputs are {names}")));
        }
        let batch = batch_size(&info.inputs, &info.outputs);
        let scores = match &truth {
            None if engines.len() == 1 => {
                return Err(Error::input(
                    "eval.truth",
                    "the samples have no classes, and there is no second precision to compare",
                )
                .help("give `--truth FILE`, or the model with `--precision fp16` or `--calibration CACHE`"));
            }
            Some(_) if self.truth.is_some() || self.from.is_some() || engines.len() == 1 => {
                Some(self.scores(&info.outputs, batch)?)
            }
            // A folder's own list does not stop a detector or a segmenter from using its pictures.
            Some(_) if info.outputs.iter().any(|port| tally::class_count(port, batch).is_some()) => {
                Some(self.scores(&info.outputs, batch)?)
            }
            _ => None,
        };
        let start = |engine: &Engine| {
            let tallies = info.outputs.iter().map(|port| Tally::new(port, &info.inputs, batch)).collect();
            Ok(Candidate { precision: engine.info().precision, context: engine.context()?, right: [0; 2], tallies })
        };
        let mut candidates = engines.iter().map(start).collect::<Result<Vec<_>>>()?;

        let count = samples.for_each("evaluating", [&info.inputs, &info.outputs], |path, inputs, items| {
            let mut exact = None;
            for candidate in &mut candidates {
                let outputs = candidate.context.infer(inputs)?;
                if let (Some(truth), Some((position, classes))) = (&truth, scores) {
                    let (class, scores) = (truth[path], outputs[position].to_f32());
                    if class >= classes.min(scores.len()) {
                        return Err(Error::input(
                            "eval.truth",
                            format!("its class is {class}, but the network has {classes}"),
                        )
                        .help("classes count from 0"));
                    }
                    for rank in scores.chunks_exact(classes).take(items).map(|row| tally::rank(row, class)) {
                        candidate.right =
                            [candidate.right[0] + usize::from(rank < 1), candidate.right[1] + usize::from(rank < 5)];
                    }
                }
                match &exact {
                    None => exact = Some(outputs),
                    Some(exact) => candidate
                        .tallies
                        .iter_mut()
                        .zip(outputs.iter().zip(exact))
                        .try_for_each(|(tally, (own, exact))| tally.add(own, exact, items))?,
                }
            }
            Ok(())
        })?;
        Ok(describe(&engines, &candidates, count, scores.is_some()))
    }
}

fn describe(engines: &[Engine], candidates: &[Candidate], count: usize, has_classes: bool) -> Report {
    let (mut report, mut results, mut agreement) = (Report::new(), Vec::new(), Vec::new());
    let info = engines[engines.len() - 1].info();
    let simulated = info.dla.as_ref().map(|dla| {
        let how = if dla.target.board().is_some() { "approximated" } else { "simulated" };
        format!(" ({}), {how}{}", dla.target, if engines.len() > 1 { "; fp32 is on the CPU" } else { "" })
    });
    report.field("device", format!("{}{}", info.device, simulated.unwrap_or_default()));
    report.field("samples", count.to_string());
    if has_classes {
        let share = |right: usize| format!("{right} ({:.1}%)", 100.0 * right as f64 / count as f64);
        let row = |own: &Candidate| [own.precision.to_string(), share(own.right[0]), share(own.right[1])];
        report.table(["precision", ">top-1", ">top-5"], candidates.iter().map(row));
    }
    for (position, Candidate { precision, right, tallies, .. }) in candidates.iter().enumerate() {
        let (rows, outputs): (Vec<_>, Vec<Value>) = tallies.iter().filter(|_| position > 0).map(Tally::summary).unzip();
        agreement.extend(rows.into_iter().map(|[output, error, text]| [precision.to_string(), output, error, text]));
        let [top1, top5] = right.map(|right| has_classes.then_some(right));
        results.push(json!({"device": engines[position].info().device, "precision": precision, "top1": top1, "top5": top5, "outputs": outputs}));
    }
    if !agreement.is_empty() {
        report.table(["precision", "output", ">error", "against fp32"], agreement);
    }
    let approximate = info.dla.as_ref().is_some_and(|dla| dla.target.board().is_some());
    report.extend(json!({"device": info.device, "target": info.target, "approximate": approximate, "samples": count, "results": results}));
    report
}
