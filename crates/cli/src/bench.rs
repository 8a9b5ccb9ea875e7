//! `tenon bench`: latency, throughput, and the time of each step.

mod loadable;

use std::hint::black_box;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::json;
use tenon::{Context, Device, Engine, Port, Result, ShapeSet, StepInfo, Tensor};
use tenon_runtime::self_test::seeded_tensor;

use crate::describe::{self, Report, milliseconds};
use crate::html::{self, HtmlOptions};
use crate::inputs::{InputOptions, tensor_type};
use crate::open::{self, MissingWeights, Opened};
use crate::options::EngineOptions;
use crate::{console, placement};

/// The fewest timings that have a median worth the name.
const MIN_RUNS: usize = 3;
/// Enough for a steady 99th percentile, in 3 MB.
const MAX_SAMPLES: usize = 100_000;
const MAX_PROFILES: usize = 31;
const PROFILE_BUDGET: Duration = Duration::from_millis(300);
const STEPS_SHOWN: usize = 8;

#[derive(Args)]
pub struct Bench {
    /// An engine, an NVDLA loadable, or a model to build in memory
    engine: PathBuf,

    /// How long to measure
    #[arg(long, value_name = "S", default_value = "3", allow_negative_numbers = true, value_parser = parse_seconds)]
    seconds: Duration,

    /// How long to run before measuring
    #[arg(long, value_name = "S", default_value = "0.2", allow_negative_numbers = true, value_parser = parse_seconds)]
    warmup: Duration,

    /// Print every step in order, and not only the slowest
    #[arg(long)]
    profile: bool,

    #[command(flatten)]
    html: HtmlOptions,

    #[command(flatten)]
    inputs: InputOptions,

    #[command(flatten)]
    options: EngineOptions,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("write a finite number of seconds that is not negative")
}

#[derive(Clone, Copy)]
struct Sample {
    host: Duration,
    compute: Duration,
}

/// Exact counts and extremes, and a uniform sample of bounded size for the percentiles.
struct Timings {
    samples: Vec<Sample>,
    random: fastrand::Rng,
    runs: usize,
    total: Duration,
    min: Duration,
    max: Duration,
}

impl Timings {
    fn new() -> Self {
        let (random, zero) = (fastrand::Rng::with_seed(0), Duration::ZERO);
        Self { samples: Vec::new(), random, runs: 0, total: zero, min: Duration::MAX, max: zero }
    }

    fn add(&mut self, sample: Sample) {
        self.runs += 1;
        self.total += sample.host;
        (self.min, self.max) = (self.min.min(sample.host), self.max.max(sample.host));
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push(sample);
        } else if let Some(slot) = self.samples.get_mut(self.random.usize(..self.runs)) {
            *slot = sample;
        }
    }
}

/// In milliseconds, by nearest rank. There must be at least one time.
fn percentiles<const N: usize>(times: impl Iterator<Item = Duration>, percents: [usize; N]) -> [f64; N] {
    let mut times: Vec<_> = times.collect();
    times.sort_unstable();
    percents.map(|percent| milliseconds(times[(times.len() * percent).div_ceil(100) - 1]))
}

impl Bench {
    pub fn execute(&self) -> Result<Report> {
        self.html.check(
            &self.engine,
            &self.options.model,
            self.inputs.paths().chain(self.options.calibration.clone()),
        )?;
        if open::is_loadable(&self.engine)? {
            return self.simulate();
        }
        let (opened, inputs) = Opened::new(&self.engine, &self.options, &self.inputs, MissingWeights::Invent)?;
        let engine = opened.into_engine(self.options.builder()?.placeholder_scales(true))?;
        // Zeros would draw less power than real data, and so run at a higher clock.
        let fill = |(seed, (port, given)): (u64, (Port, Option<Tensor>))| {
            let tensor = given.unwrap_or_else(|| seeded_tensor(&tensor_type(&port), seed));
            (port.name, tensor)
        };
        let inputs: Vec<_> = (1..).zip(inputs.tensors).map(fill).collect();

        let mut context = engine.context()?;
        let mut infer = || {
            let start = Instant::now();
            inputs.iter().try_for_each(|(name, tensor)| context.set_input(name, tensor))?;
            let compute = context.run()?;
            engine.info().outputs.iter().try_for_each(|port| black_box(context.output_bytes(&port.name)).map(drop))?;
            Ok(Sample { host: start.elapsed(), compute })
        };
        let warmup = repeat("warming up", self.warmup, 1, &mut infer)?;
        let timings = repeat("measuring", self.seconds, MIN_RUNS, &mut infer)?;

        let mut report = Report::about(&engine);
        report.ports(&context.shapes().inputs, &context.shapes().outputs);
        report_timings(&engine, context.shapes(), &timings, warmup.runs, &mut report);
        let times_ms = profile(&mut context)?;
        let dla = context.dla();
        self.report_profile(context.steps(), &times_ms, dla.is_some(), &mut report);
        dla.iter().for_each(|dla| placement::estimates(&mut report, dla, self.profile));
        self.html
            .write(&self.engine, &report, || Ok(tenon_report::bench(&engine, &context, &html::timings(&report)?)))?;
        Ok(report)
    }

    fn report_profile(&self, steps: &[StepInfo], times_ms: &[f64], is_simulated: bool, report: &mut Report) {
        let total: f64 = times_ms.iter().sum();
        let ratio = |above: f64, below: f64| if below > 0.0 { above / below } else { 0.0 };
        let rate = |step: &StepInfo, ms: f64| ratio(2.0 * step.multiply_adds as f64, ms * 1e6);
        let mut timed: Vec<_> = steps.iter().zip(times_ms.iter().copied()).collect();
        let entry = |&(step, ms): &(&StepInfo, f64)| {
            let mut entry = describe::step(step);
            (entry["ms"], entry["share"]) = (ms.into(), ratio(ms, total).into());
            entry["gflops"] = rate(step, ms).into();
            entry
        };
        report.json["profile"] = timed.iter().map(entry).collect();

        if !self.profile {
            timed.sort_by(|a, b| b.1.total_cmp(&a.1));
            timed.truncate(STEPS_SHOWN);
        }
        let row = |&(step, ms): &(&StepInfo, f64)| {
            let share = format!("{:.1}%", 100.0 * ratio(ms, total));
            let rate = if step.multiply_adds > 0 { format!("{:.1}", rate(step, ms)) } else { "-".into() };
            [format!("{ms:.4}"), share, rate, describe::kernel_text(step), step.layers.join(", ")]
        };
        if !timed.is_empty() {
            report.table(
                [if is_simulated { ">simulation ms" } else { ">ms" }, ">share", ">GFLOP/s", "kernel", "layers"],
                timed.iter().map(row),
            );
        }
        if timed.len() < steps.len() {
            report.line(&format!(
                "These are the slowest {} of {} steps; --profile lists all.",
                timed.len(),
                steps.len()
            ));
        }
    }
}

fn repeat(
    stage: &'static str,
    duration: Duration,
    min_runs: usize,
    infer: &mut impl FnMut() -> Result<Sample>,
) -> Result<Timings> {
    let bar = console::progress_bar(stage, 100);
    let (mut timings, start) = (Timings::new(), Instant::now());
    while timings.runs < min_runs || start.elapsed() < duration {
        timings.add(infer()?);
        bar.set_position((100.0 * start.elapsed().div_duration_f64(duration).min(1.0)) as u64);
    }
    Ok(timings)
}

fn report_timings(engine: &Engine, shapes: &ShapeSet, timings: &Timings, warmup_runs: usize, report: &mut Report) {
    let [median, p90, p99] = percentiles(timings.samples.iter().map(|sample| sample.host), [50, 90, 99]);
    let [compute] = percentiles(timings.samples.iter().map(|sample| sample.compute), [50]);
    let (min, max, runs) = (milliseconds(timings.min), milliseconds(timings.max), timings.runs);
    let (rate, batch) = (runs as f64 / timings.total.as_secs_f64(), batch(shapes));
    let threads = matches!(engine.info().device, Device::Cpu | Device::Dla).then(|| engine.threads());
    report.extend(json!({
        "threads": threads, "batch": batch, "padded_to": shapes.padded_to,
        "warmup_runs": warmup_runs, "runs": runs,
        "median_ms": median, "compute_ms": compute, "min_ms": min, "p90_ms": p90, "p99_ms": p99, "max_ms": max,
        "runs_per_second": rate, "images_per_second": rate * batch as f64,
    }));
    shapes.padded_to.iter().for_each(|size| report.field("batch", format!("{batch}, padded to {size}")));
    threads.iter().for_each(|threads| report.field("threads", threads.to_string()));
    report.field("runs", format!("{runs}, after {warmup_runs} to warm up"));
    report.field(
        "median",
        match engine.info().dla {
            Some(_) => format!("{median:.3} ms to simulate; the hardware's time is under `estimate`"),
            None => format!("{median:.3} ms host to host, {compute:.3} ms on the device"),
        },
    );
    report.field("spread", format!("min {min:.3}, p90 {p90:.3}, p99 {p99:.3}, max {max:.3} ms"));
    report.field(
        "throughput",
        format!(
            "{rate:.1} runs/s, {:.1} images/s{}",
            rate * batch as f64,
            if engine.info().dla.is_some() { " in the simulator" } else { "" }
        ),
    );
}

/// A leading extent is a batch only if the first output has it too.
fn batch(ShapeSet { inputs, outputs, .. }: &ShapeSet) -> usize {
    match (inputs.first().map(|port| &port.shape[..]), outputs.first().map(|port| &port.shape[..])) {
        (Some([input, _, ..]), Some([output, ..])) if input == output => *input,
        _ => 1,
    }
}

/// The time of each step, in each of a few runs.
pub fn profile_rounds(context: &mut Context) -> Result<Vec<Vec<Duration>>> {
    let (steps, mut rounds, start) = (context.steps().len(), Vec::new(), Instant::now());
    while steps > 0 && (rounds.len() < MIN_RUNS || rounds.len() < MAX_PROFILES && start.elapsed() < PROFILE_BUDGET) {
        rounds.push(context.profile()?);
    }
    Ok(rounds)
}

/// The median time of each step, in milliseconds.
fn profile(context: &mut Context) -> Result<Vec<f64>> {
    let (steps, rounds) = (context.steps().len(), profile_rounds(context)?);
    Ok((0..steps).map(|step| percentiles(rounds.iter().map(|round| round[step]), [50])[0]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_measurement_keeps_a_bounded_and_even_sample() {
        let mut timings = Timings::new();
        let times = (1..=4 * MAX_SAMPLES as u64).map(Duration::from_millis);
        times.for_each(|time| timings.add(Sample { host: time, compute: time }));
        assert_eq!((timings.samples.len(), timings.runs), (MAX_SAMPLES, 4 * MAX_SAMPLES));
        let [median] = percentiles(timings.samples.iter().map(|sample| sample.host), [50]);
        assert!((median / milliseconds(timings.max) - 0.5).abs() < 0.01);
    }
}
