//! The flags that run an engine, and say what to keep of the runs.

use std::path::PathBuf;
use std::time::Duration;

use tenon::{Engine, Error, Result, Tensor};

use super::profile::Profile;
use super::summary::{self, Summary};
use super::tensors;
use crate::nvidia::flags::{Given, number_in};
use crate::nvidia::interface::Bindings;
use crate::nvidia::log::{Log, Style};
use crate::nvidia::shapes::leading_extent;
use crate::nvidia::timing::{MAX_ITERATIONS, Pace, Trace};

const MAX_STREAMS: usize = 256;
const A_WEEK: f64 = 7.0 * 24.0 * 3600.0;
const USUAL_TOLERANCE: f64 = 1e-5;

pub struct Inference {
    pub pace: Pace,
    summary: Summary,
    input_files: Vec<(String, String)>,
    reference_files: Vec<(String, String)>,
    /// Absolute and relative.
    tolerances: [f64; 2],
    dumps_outputs: bool,
    dumps_profile: bool,
    dumps_raw: bool,
    outputs_file: Option<PathBuf>,
    times_file: Option<PathBuf>,
    profile_file: Option<PathBuf>,
}

pub struct Data {
    pub inputs: Vec<Tensor>,
    /// Each with its position among the outputs.
    references: Vec<(usize, Tensor)>,
}

impl Inference {
    pub fn read(given: &Given, log: &Log) -> Result<Self> {
        let summary = read_summary(given, log)?;
        let reference_files = given.pairs("loadRefOutputs")?;
        let tolerance = |flag| match reference_files.is_empty() {
            true => Ok(USUAL_TOLERANCE),
            false => given.number(flag, 0.0..=1e9).map(|number| number.unwrap_or(USUAL_TOLERANCE)),
        };
        Ok(Self {
            pace: read_pace(given, summary.runs_per_line, log)?,
            summary,
            input_files: given.pairs("loadInputs")?,
            tolerances: [tolerance("atol")?, tolerance("rtol")?],
            reference_files,
            dumps_outputs: given.is_on("dumpOutput")?,
            dumps_profile: given.is_on("dumpProfile")? | given.is_on("dumpLayerTime")?,
            dumps_raw: given.is_on("dumpRawBindingsToFile")?,
            outputs_file: given.destination("exportOutput"),
            times_file: given.destination("exportTimes"),
            profile_file: given.destination("exportProfile"),
        })
    }

    pub fn destinations(&self, bindings: &Bindings) -> Vec<PathBuf> {
        let sides = [("input", &bindings.inputs), ("output", &bindings.outputs)].into_iter().filter(|_| self.dumps_raw);
        let raw = sides.flat_map(|(role, side)| side.iter().map(move |it| tensors::raw_file(it, role, it.shape())));
        [&self.outputs_file, &self.times_file, &self.profile_file].into_iter().flatten().cloned().chain(raw).collect()
    }

    pub fn data(&self, bindings: &Bindings) -> Result<Data> {
        let mut inputs = bindings.random_inputs();
        for (position, tensor) in tensors::read_files("loadInputs", &self.input_files, &bindings.inputs)? {
            inputs[position] = tensor;
        }
        Ok(Data {
            inputs,
            references: tensors::read_files("loadRefOutputs", &self.reference_files, &bindings.outputs)?,
        })
    }

    pub fn run(
        &self,
        engine: &Engine,
        bindings: &Bindings,
        data: &Data,
        read: &[PathBuf],
        counts_images: bool,
        log: &Log,
    ) -> Result<()> {
        for name in bindings.inputs.iter().map(|binding| binding.name()) {
            log.info(&match self.input_files.iter().rfind(|(loaded, _)| loaded == name) {
                Some((_, path)) => format!("Using values loaded from {path} for input {name}"),
                None => format!("Using random values for input {name}"),
            });
        }
        let mut trace = Trace::measure(engine, &data.inputs, &self.pace, log)?;
        self.summary.print(&trace, if counts_images { leading_extent(trace.context.shapes()) } else { 1 }, log);
        self.times_file.iter().try_for_each(|path| summary::export_times(path, &trace))?;

        let outputs = bindings.outputs.iter().map(|it| trace.context.output(it.name())).collect::<Result<Vec<_>>>()?;
        let held: Vec<_> =
            bindings.outputs.iter().zip(&outputs).map(|(it, tensor)| (it.name(), it.to_user(tensor))).collect();
        if self.dumps_outputs {
            tensors::dump_outputs(&held, log);
        }
        self.outputs_file.iter().try_for_each(|path| tensors::export_outputs(path, &held))?;
        if self.dumps_raw {
            tensors::dump_raw(&bindings.inputs, "input", &data.inputs, read)?;
            tensors::dump_raw(&bindings.outputs, "output", &outputs, read)?;
        }
        if self.dumps_profile || self.profile_file.is_some() {
            let profile = Profile::measure(&mut trace)?;
            if self.dumps_profile {
                profile.print(trace.mark(), log);
            }
            self.profile_file.iter().try_for_each(|path| profile.export(path, trace.is_estimated))?;
        }
        Error::all(data.references.iter().filter_map(|(position, expected)| {
            let (name, found) = &held[*position];
            let checked = tensors::check_output(&bindings.outputs[*position], found, expected, self.tolerances);
            checked.map(|()| log.info(&format!("The output {name} matches its reference"))).err()
        }))
    }
}

fn read_summary(given: &Given, log: &Log) -> Result<Summary> {
    let percents = given.list("percentile").into_iter().map(|text| number_in("percentile", &text, &(0.0..=100.0)));
    let mut percents = percents.collect::<Result<Vec<_>>>()?;
    match log.style {
        Style::Giexec => given.ignore("percentile", "giexec's line of times has none", log),
        Style::Plain if percents.len() > 1 => {
            log.note("the old line of times has room for only the last of `--percentile`")
        }
        _ => {}
    }
    if percents.is_empty() {
        percents = vec![90.0, 95.0, 99.0];
    }
    let runs_per_line = given.number("avgRuns", 1..=MAX_ITERATIONS)?.unwrap_or(10);
    Ok(Summary { runs_per_line, percents, shows_host_time: given.is_on("hostTime")? })
}

fn read_pace(given: &Given, runs_per_line: usize, log: &Log) -> Result<Pace> {
    let time = |flag, per_second: f64| -> Result<Option<Duration>> {
        Ok(given.number(flag, 0.0..=A_WEEK * per_second)?.map(|time| Duration::from_secs_f64(time / per_second)))
    };
    let runs_per_iteration = if log.style == Style::Modern { 1 } else { runs_per_line };
    let iterations = given.number("iterations", 0..=MAX_ITERATIONS / runs_per_iteration)?;
    let mut usual = Pace::counted((iterations.unwrap_or(10).max(1) * runs_per_iteration).min(MAX_ITERATIONS));
    if log.style == Style::Modern {
        (usual.warm_up, usual.duration) = (Duration::from_millis(200), Duration::from_secs(3));
    }
    let (streams, older) = (given.number("infStreams", 1..=MAX_STREAMS)?, given.number("streams", 1..=MAX_STREAMS)?);
    if streams.is_some() && streams != older {
        given.ignore("streams", "`--infStreams` takes its place", log);
    }
    Ok(Pace {
        warm_up: time("warmUp", 1e3)?.unwrap_or(usual.warm_up),
        duration: time("duration", 1.0)?.unwrap_or(usual.duration),
        delay: time("sleepTime", 1e3)?.unwrap_or_default(),
        idle: time("idleTime", 1e3)?.unwrap_or_default(),
        streams: streams.or(older).unwrap_or(1),
        counts_transfers: !given.is_on("noDataTransfers")?,
        ..usual
    })
}
