//! The time of each step, over several runs.

use std::time::Duration;

use tenon_ir::{Error, Result};
use tenon_runtime::StepInfo;

use super::Context;

/// How long one step took, over the runs of [`Context::profile_steps`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepTime {
    pub step: StepInfo,
    pub least: Duration,
    pub median: Duration,
    pub mean: Duration,
}

impl Context {
    /// Times each step by itself, `runs` times, on the inputs that are set. The steps come in running order, and name
    /// the model's layers. For a DLA the times are those of the simulation; [`Self::dla`] has estimates for hardware.
    ///
    /// ```
    /// use tenon::{Builder, LoadOptions, Network};
    ///
    /// # fn main() -> tenon::Result<()> {
    /// # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
    /// let network = Network::load_with(model, &LoadOptions::new().shape("image", &[1, 3, 32, 64]))?;
    /// let mut context = Builder::new().build(&network)?.context()?;
    /// context.input_bytes_mut("image")?.fill(0);
    /// let times = context.profile_steps(5)?;
    /// assert_eq!(times.len(), context.steps().len());
    /// if let Some(slowest) = times.iter().max_by_key(|time| time.median) {
    ///     println!("{}: {:?}", slowest.step.layers.join(", "), slowest.median);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub fn profile_steps(&mut self, runs: u32) -> Result<Vec<StepTime>> {
        if runs == 0 {
            return Err(Error::input("option", "a profile needs at least one run").help("10 is usual"));
        }
        let mut times = vec![Vec::new(); self.steps().len()];
        for _ in 0..runs {
            times.iter_mut().zip(self.profile()?).for_each(|(own, time)| own.push(time));
        }
        Ok(self.steps().iter().cloned().zip(times).map(|(step, times)| StepTime::new(step, times)).collect())
    }
}

impl StepTime {
    fn new(step: StepInfo, mut times: Vec<Duration>) -> Self {
        times.sort();
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        Self { step, least: times[0], median, mean: times.iter().sum::<Duration>() / times.len() as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_figures_summarise_the_runs() {
        for (runs, expected) in [(&[7][..], [7, 7, 7]), (&[30, 1, 2], [1, 2, 11]), (&[9, 1, 3, 51], [1, 6, 16])] {
            let times = runs.iter().copied().map(Duration::from_millis).collect();
            let StepTime { least, median, mean, .. } = StepTime::new(StepInfo::new(vec![], "".into(), 0), times);
            assert_eq!([least, median, mean], expected.map(Duration::from_millis));
        }
    }
}
