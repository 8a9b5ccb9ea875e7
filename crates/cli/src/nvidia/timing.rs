//! Runs an engine again and again on one or more streams, and keeps the times of every run.

use std::thread;
use std::time::{Duration, Instant};

use tenon::{Context, Engine, Result, Tensor};

use super::log::{Log, figure};
use crate::describe::milliseconds;
use crate::placement;

pub const MAX_ITERATIONS: usize = 10_000_000;
/// Once a stream has this many runs, `duration` asks for no more: each takes memory, and every tenth a line.
const ENOUGH_RUNS: usize = 100_000;

pub struct Pace {
    /// The fewest runs on each stream.
    pub iterations: usize,
    pub warm_up: Duration,
    pub duration: Duration,
    /// Before the first run.
    pub delay: Duration,
    /// Between runs.
    pub idle: Duration,
    pub streams: usize,
    pub counts_transfers: bool,
}

impl Pace {
    /// That many runs, after a warm one.
    pub fn counted(iterations: usize) -> Self {
        let (warm_up, zero) = (Duration::from_millis(1), Duration::ZERO);
        Self { iterations, warm_up, duration: zero, delay: zero, idle: zero, streams: 1, counts_transfers: true }
    }
}

/// In milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Run {
    pub start: f64,
    /// The whole call, which returns only when the outputs are on the host.
    pub call: f64,
    pub copy_in: f64,
    pub compute: f64,
    pub copy_out: f64,
}

impl Run {
    pub fn latency(&self) -> f64 {
        self.copy_in + self.compute + self.copy_out
    }
}

pub struct Trace {
    pub warm_up_runs: usize,
    /// By their starts. Never empty.
    pub runs: Vec<Run>,
    pub is_estimated: bool,
    /// It holds the outputs of its last run.
    pub context: Context,
}

impl Trace {
    /// A DLA is simulated once, for the outputs. Its runs are all the estimate for the hardware.
    pub fn measure(engine: &Engine, inputs: &[Tensor], pace: &Pace, log: &Log) -> Result<Self> {
        let prepare = || {
            let mut context = engine.context()?;
            let mut named = engine.info().inputs.iter().zip(inputs);
            named.try_for_each(|(port, tensor)| context.set_input(&port.name, tensor)).map(|()| context)
        };
        let mut context = prepare()?;
        if let Some(dla) = context.dla() {
            let compute = dla.estimated_ms;
            log.info(&format!(
                "All times below are estimates, and not measurements: {}",
                placement::estimate_text(dla)
            ));
            log.info("The simulator runs once, for the outputs, so warm-up, duration, streams and pauses do not apply");
            context.run()?;
            let run = |index| Run { start: index as f64 * compute, call: compute, compute, ..Run::default() };
            return Ok(Self {
                warm_up_runs: 0,
                runs: (0..pace.iterations).map(run).collect(),
                is_estimated: true,
                context,
            });
        }
        let mut others = (1..pace.streams).map(|_| prepare()).collect::<Result<Vec<_>>>()?;
        thread::sleep(pace.delay);
        let origin = Instant::now();
        let streams = thread::scope(|scope| {
            let started: Vec<_> =
                others.iter_mut().map(|other| scope.spawn(move || stream(other, pace, origin))).collect();
            let first = stream(&mut context, pace, origin);
            let joined =
                started.into_iter().map(|it| it.join().unwrap_or_else(|fault| std::panic::resume_unwind(fault)));
            [first].into_iter().chain(joined).collect::<Result<Vec<_>>>()
        })?;
        if pace.iterations < ENOUGH_RUNS && streams.iter().any(|(_, runs)| runs.len() == ENOUGH_RUNS) {
            log.note(&format!("timing stopped early, at {ENOUGH_RUNS} runs; `--iterations` can ask for more"));
        }
        let warm_up_runs = streams.iter().map(|(warm, _)| warm).sum();
        let mut runs: Vec<_> = streams.into_iter().flat_map(|(_, runs)| runs).collect();
        runs.sort_by(|a, b| a.start.total_cmp(&b.start));
        Ok(Self { warm_up_runs, runs, is_estimated: false, context })
    }

    /// From the start of the first run to the end of the last, in milliseconds.
    pub fn span(&self) -> f64 {
        self.runs.iter().map(|run| run.start + run.call).fold(0.0, f64::max) - self.runs[0].start
    }

    /// For the end of any line that gives a time.
    pub fn mark(&self) -> &'static str {
        if self.is_estimated { " [estimated]" } else { "" }
    }

    /// The timing line of trtexec before 6.0.
    pub fn average_line(&self, runs: &[Run], percent: f64) -> String {
        let (compute, host) =
            (Times::of(runs.iter().map(|run| run.compute)), Times::of(runs.iter().map(|run| run.call)));
        let [mean, host, tail] = [compute.mean(), host.mean(), compute.percentile(percent)].map(figure);
        let (count, mark) = (runs.len(), self.mark());
        format!(
            "Average over {count} runs is {mean} ms (host walltime is {host} ms, {percent}% percentile time is {tail}).{mark}"
        )
    }
}

/// Returns the count of the runs that warmed it up, and the others.
fn stream(context: &mut Context, pace: &Pace, origin: Instant) -> Result<(usize, Vec<Run>)> {
    let bytes = |ports: &[tenon::Port]| {
        ports.iter().map(|it| it.shape.iter().product::<usize>() * it.dtype.size()).sum::<usize>()
    };
    let (sent, returned) = (bytes(&context.shapes().inputs), bytes(&context.shapes().outputs));
    // A run gives one time for both of its transfers.
    let share_in = sent as f64 / (sent + returned).max(1) as f64;
    let (mut warm_up_runs, mut runs) = (0, Vec::new());
    while !pace.warm_up.is_zero() && (warm_up_runs == 0 || origin.elapsed() < pace.warm_up) {
        context.run()?;
        warm_up_runs += 1;
    }
    let begun = Instant::now();
    while runs.len() < pace.iterations || (begun.elapsed() < pace.duration && runs.len() < ENOUGH_RUNS) {
        if !runs.is_empty() && !pace.idle.is_zero() {
            thread::sleep(pace.idle);
        }
        let start = Instant::now();
        let compute = milliseconds(context.run()?);
        let call = milliseconds(start.elapsed());
        let copies = if pace.counts_transfers { (call - compute).max(0.0) } else { 0.0 };
        let (copy_in, copy_out) = (copies * share_in, copies * (1.0 - share_in));
        runs.push(Run { start: milliseconds(start - origin), call, copy_in, compute, copy_out });
    }
    Ok((warm_up_runs, runs))
}

/// In rising order, with trtexec's definitions of the statistics. There must be at least one.
pub struct Times(Vec<f64>);

impl Times {
    pub fn of(times: impl IntoIterator<Item = f64>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort_by(f64::total_cmp);
        Self(times)
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn mean(&self) -> f64 {
        self.total() / self.0.len() as f64
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    /// 0 gives the least, and 100 the greatest.
    pub fn percentile(&self, percent: f64) -> f64 {
        let above = ((100.0 - percent) * self.0.len() as f64 / 100.0) as usize;
        self.0[(self.0.len() - 1).saturating_sub(above)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_are_those_of_trtexec() {
        let times = Times::of((1..=10).rev().map(f64::from));
        assert_eq!(
            [0.0, 50.0, 90.0, 95.0, 100.0].map(|percent| times.percentile(percent)),
            [1.0, 5.0, 9.0, 10.0, 10.0]
        );
        assert_eq!((times.median(), times.mean(), Times::of([9.0, 1.0, 2.0]).median()), (5.5, 5.5, 2.0));
    }
}
