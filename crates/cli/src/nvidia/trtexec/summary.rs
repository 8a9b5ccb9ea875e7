//! The lines of times that scripts read, and the file of `--exportTimes`.

use std::path::Path;

use serde_json::json;
use tenon::Result;

use crate::nvidia::log::{Log, Style, figure};
use crate::nvidia::timing::{Run, Times, Trace};

pub struct Summary {
    pub runs_per_line: usize,
    /// Never empty.
    pub percents: Vec<f64>,
    pub shows_host_time: bool,
}

fn times(runs: &[Run], time: fn(&Run) -> f64) -> Times {
    Times::of(runs.iter().map(time))
}

impl Summary {
    /// Each run counts as `queries_per_run` queries.
    pub fn print(&self, trace: &Trace, queries_per_run: usize, log: &Log) {
        let lines = trace.runs.chunks_exact(self.runs_per_line);
        match log.style {
            Style::Modern => self.print_modern(trace, queries_per_run, log),
            Style::Plain => {
                lines.for_each(|runs| log.info(&trace.average_line(runs, self.percents[self.percents.len() - 1])))
            }
            Style::Giexec => lines.for_each(|runs| {
                let mean = times(runs, if self.shows_host_time { |run| run.call } else { |run| run.compute }).mean();
                log.info(&format!("Average over {} runs is {} ms.{}", runs.len(), figure(mean), trace.mark()));
            }),
        }
    }

    fn print_modern(&self, trace: &Trace, queries_per_run: usize, log: &Log) {
        let (runs, seconds) = (&trace.runs[..], trace.span() / 1e3);
        let timed = |line: String| log.info(&(line + trace.mark()));
        let queries = runs.len() * queries_per_run;
        let warm_up = if trace.warm_up_runs > 0 { runs[0].start.round() } else { 0.0 };
        log.info(&format!("Warmup completed {} queries over {warm_up} ms", trace.warm_up_runs * queries_per_run));
        timed(format!("Timing trace has {queries} queries over {} s", figure(seconds)));
        log.info("=== Trace details ===");
        log.info(&format!("Trace averages of {} runs:", self.runs_per_line));
        for runs in runs.chunks_exact(self.runs_per_line) {
            let mean = |time| figure(times(runs, time).mean());
            let (compute, latency, call) = (mean(|run| run.compute), mean(Run::latency), mean(|run| run.call));
            let count = runs.len();
            timed(format!(
                "Average on {count} runs - GPU latency: {compute} ms - Host latency: {latency} ms (enqueue {call} ms)"
            ));
        }
        log.info("=== Performance summary ===");
        timed(format!("Throughput: {} qps", figure(queries as f64 / seconds.max(1e-9))));
        let statistics = |label: &str, time| timed(format!("{label}: {}", self.statistics(&times(runs, time))));
        statistics("Latency", Run::latency);
        statistics("Enqueue Time", |run| run.call);
        statistics("H2D Latency", |run| run.copy_in);
        statistics("GPU Compute Time", |run| run.compute);
        statistics("D2H Latency", |run| run.copy_out);
        timed(format!("Total Host Walltime: {} s", figure(seconds)));
        timed(format!("Total GPU Compute Time: {} s", figure(times(runs, |run| run.compute).total() / 1e3)));
    }

    fn statistics(&self, times: &Times) -> String {
        let named = [
            ("min", times.percentile(0.0)),
            ("max", times.percentile(100.0)),
            ("mean", times.mean()),
            ("median", times.median()),
        ];
        let tails = self.percents.iter().map(|&percent| (format!("percentile({percent}%)"), times.percentile(percent)));
        let all = named.into_iter().map(|(name, time)| (name.to_owned(), time)).chain(tails);
        Vec::from_iter(all.map(|(name, time)| format!("{name} = {} ms", figure(time)))).join(", ")
    }
}

pub fn export_times(path: &Path, trace: &Trace) -> Result<()> {
    let entry = |run: &Run| {
        let &Run { start, call, copy_in, compute, copy_out } = run;
        let (copied, computed) = (start + copy_in, start + copy_in + compute);
        let mut entry = json!({
            "startEnqMs": start, "endEnqMs": start + call, "startH2dMs": start, "endH2dMs": copied,
            "startComputeMs": copied, "endComputeMs": computed, "startD2hMs": computed, "endD2hMs": computed + copy_out,
            "h2dMs": copy_in, "computeMs": compute, "d2hMs": copy_out, "latencyMs": run.latency(),
        });
        if trace.is_estimated {
            entry["estimated"] = true.into();
        }
        entry
    };
    super::export_array(path, trace.runs.iter().map(entry))
}
