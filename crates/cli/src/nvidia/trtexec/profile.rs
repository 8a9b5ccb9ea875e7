//! The time of each of an engine's layers.

use std::path::Path;

use serde_json::json;
use tenon::Result;

use super::layers::Fused;
use crate::bench;
use crate::describe::milliseconds;
use crate::nvidia::log::Log;
use crate::nvidia::timing::{Times, Trace};

/// What a DLA's estimate has beyond the sum of its layers.
const BETWEEN_LAYERS: &str = "reformats and launches";

pub struct Profile {
    rounds: usize,
    layers: Vec<(String, Times)>,
}

impl Profile {
    pub fn measure(trace: &mut Trace) -> Result<Self> {
        let context = &mut trace.context;
        let fused = Fused::all(context.steps(), context.dla());
        if let Some(dla) = context.dla() {
            let rest = dla.estimated_ms - fused.iter().map(|layer| layer.estimated_ms).sum::<f64>();
            let rest = (rest > 1e-9).then(|| (BETWEEN_LAYERS.to_owned(), rest));
            let layers = fused.into_iter().map(|layer| (layer.name, layer.estimated_ms)).chain(rest);
            return Ok(Self { rounds: 1, layers: layers.map(|(name, time)| (name, Times::of([time]))).collect() });
        }
        let rounds = bench::profile_rounds(context)?;
        let times = |step: usize| Times::of(rounds.iter().map(|round| milliseconds(round[step])));
        let layers = fused.into_iter().enumerate().map(|(step, layer)| (layer.name, times(step))).collect();
        Ok(Self { rounds: rounds.len(), layers })
    }

    fn sum(&self, figure: fn(&Times) -> f64) -> f64 {
        self.layers.iter().map(|(_, times)| figure(times)).sum()
    }

    fn percentage(&self, total: f64) -> f64 {
        100.0 * total / self.sum(Times::total).max(f64::MIN_POSITIVE)
    }

    pub fn print(&self, mark: &str, log: &Log) {
        let row = |name: &str, [total, mean, median]: [f64; 3]| {
            log.info(&format!("{total:>11.2}{mean:>13.4}{median:>13.4}{:>10.1}   {name}", self.percentage(total)));
        };
        log.info(&format!("=== Profile ({} iterations ) ==={mark}", self.rounds));
        log.info("   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
        self.layers.iter().for_each(|(name, times)| row(name, [times.total(), times.mean(), times.median()]));
        row("Total", [Times::total, Times::mean, Times::median].map(|figure| self.sum(figure)));
    }

    pub fn export(&self, path: &Path, is_estimated: bool) -> Result<()> {
        let entry = |(name, times): &(String, Times)| {
            let mut entry = json!({
                "name": name, "timeMs": times.total(), "averageMs": times.mean(), "medianMs": times.median(),
                "percentage": self.percentage(times.total()),
            });
            if is_estimated {
                entry["estimated"] = true.into();
            }
            entry
        };
        super::export_array(path, [json!({"count": self.rounds})].into_iter().chain(self.layers.iter().map(entry)))
    }
}
