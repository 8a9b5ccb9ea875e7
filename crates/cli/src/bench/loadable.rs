//! `tenon bench` for a bare loadable: the hardware's estimated time, apart from what simulating takes.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon::Result;
use tenon::nvdla::{Estimate, Listing, Operation};
use tenon_runtime::self_test::seeded_tensor;

use super::{Bench, MAX_PROFILES, MIN_RUNS, STEPS_SHOWN, Sample, percentiles, repeat};
use crate::describe::{Report, milliseconds, two_digits};
use crate::inputs::tensor_type;
use crate::{html, loadable};

const BASIS: &str = "a best case estimated from the descriptors, not tried on hardware";

impl Bench {
    pub(super) fn simulate(&self) -> Result<Report> {
        let (file, mut simulation) = loadable::open(&self.engine, &self.options)?;
        let listing = file.listing();
        let (_, given) = self.inputs.fill(listing, &mut simulation)?;
        let [inputs, outputs] = loadable::ports(listing);
        for (index, port) in inputs.iter().enumerate().filter(|&(index, _)| !given[index]) {
            simulation.set_input(index, &seeded_tensor(&tensor_type(port), index as u64 + 1))?;
        }

        let (mut rounds, mut complaints) = (Vec::new(), Vec::new());
        let mut infer = || {
            let start = Instant::now();
            let outcome = simulation.run();
            let sample = Sample { host: start.elapsed(), compute: outcome.times.iter().sum() };
            // The latest are kept, so that the warm-up drops out.
            rounds.drain(..rounds.len().saturating_sub(MAX_PROFILES - 1));
            rounds.push(outcome.times);
            complaints = outcome.complaints;
            Ok(sample)
        };
        let warmup = repeat("warming up", self.warmup, 1, &mut infer)?;
        let timings = repeat("measuring", self.seconds, MIN_RUNS, &mut infer)?;

        let mut report = loadable::report(listing, &simulation, self.options.dla.exact, &complaints);
        report.ports(&inputs, &outputs);
        let [median, p90, p99] = percentiles(timings.samples.iter().map(|sample| sample.host), [50, 90, 99]);
        let [compute] = percentiles(timings.samples.iter().map(|sample| sample.compute), [50]);
        report.extend(json!({
            "warmup_runs": warmup.runs, "runs": timings.runs, "median_ms": median, "compute_ms": compute,
            "min_ms": milliseconds(timings.min), "p90_ms": p90, "p99_ms": p99, "max_ms": milliseconds(timings.max),
        }));
        report.field("simulation", format!("{median:.3} ms on this machine, the median of {} runs", timings.runs));
        let median_of = |index: usize| percentiles(rounds.iter().map(|round| round[index]), [50])[0];
        let simulated: Vec<_> = (0..listing.operations.len()).map(median_of).collect();
        self.report_operations(listing, &simulation.estimate(), &simulated, &mut report);
        let page = || Ok(tenon_report::bench_loadable(listing, &simulation.estimate(), &html::timings(&report)?));
        self.html.write(&self.engine, &report, page)?;
        Ok(report)
    }

    fn report_operations(&self, listing: &Listing, estimate: &Estimate, simulated_ms: &[f64], report: &mut Report) {
        let total = milliseconds(estimate.times.iter().fold(Duration::ZERO, |sum, &time| sum.saturating_add(time)));
        let (clock, dram, sram) =
            (estimate.clock_hz / 1e6, estimate.dram_bytes_per_second / 1e9, estimate.sram_bytes_per_second / 1e9);
        report.field("estimate", format!("{} ms on the hardware; {BASIS}", two_digits(total)));
        let has_sram = listing.memory.iter().any(|entry| entry.domain == "sram");
        let sram_text = if has_sram { format!(", SRAM at {sram} GB/s each way") } else { String::new() };
        report.field("assuming", format!("{clock} MHz, DRAM at {dram} GB/s{sram_text}"));

        let hardware_ms: Vec<_> = estimate.times.iter().copied().map(milliseconds).collect();
        let entries = |key: &str, times: &[f64]| {
            let entry = |(Operation { task, index, engine, .. }, ms): (&Operation, &f64)| json!({"task": task, "index": index, "engine": engine, key: ms});
            listing.operations.iter().zip(times).map(entry).collect::<Value>()
        };
        report.extend(json!({
            "profile": entries("ms", simulated_ms),
            "estimate": {
                "basis": BASIS, "latency_ms": total, "clock_mhz": clock, "dram_gb_per_second": dram,
                "sram_gb_per_second": sram, "operations": entries("latency_ms", &hardware_ms),
            },
        }));

        let mut shown: Vec<_> = (0..listing.operations.len()).collect();
        let is_cut = !self.profile && shown.len() > STEPS_SHOWN;
        if is_cut {
            shown.sort_by(|&a, &b| hardware_ms[b].total_cmp(&hardware_ms[a]));
            shown.truncate(STEPS_SHOWN);
        }
        let row = |&index: &usize| {
            let (operation, ms) = (&listing.operations[index], hardware_ms[index]);
            let unless_zero = |ms: f64, text: String| if ms > 0.0 { text } else { "-".into() };
            [
                loadable::label(listing, operation),
                operation.engine.into(),
                unless_zero(ms, two_digits(ms)),
                unless_zero(ms, format!("{:.1}%", 100.0 * ms / total)),
                unless_zero(simulated_ms[index], format!("{:.4}", simulated_ms[index])),
                operation.summary.clone(),
            ]
        };
        report.table([">op", "engine", ">hardware ms", ">share", ">simulation ms", "settings"], shown.iter().map(row));
        report.line("An operation that is fed directly counts with the one that feeds it.");
        if is_cut {
            let all = listing.operations.len();
            report.line(&format!("These are the slowest {STEPS_SHOWN} of {all} operations; --profile lists all."));
        }
    }
}
