//! A builder's settings for choosing kernels by their times.

use tenon_ir::{Error, Result, count};
use tenon_runtime::engine_file::Disposable;
use tenon_runtime::tuning::{self, Coverage, Tuner};
use tenon_runtime::{Backend, Chosen, CompiledKernel, Device, StepInfo, TimingCache};

use crate::Builder;

/// What timing did for an engine.
#[derive(Default)]
pub(crate) struct Tuned {
    /// The steps whose kernels it chose.
    pub steps: usize,
    pub cache: TimingCache,
    /// Those that were compiled to be timed.
    pub kernels: Vec<CompiledKernel>,
    pub notices: Vec<String>,
}

impl Builder {
    /// Times the kernels that could run each step on this machine's CPU or GPU, and takes the fastest. Steps that
    /// [`Self::timing_cache`] knows are not timed again. [`crate::Engine::timing_cache`] has the results.
    pub fn tune(self, tune: bool) -> Self {
        Self { tune, ..self }
    }

    /// Takes the kernels that an earlier build found fastest, which needs no device. The same cache always gives the
    /// same engine. [`crate::Engine::notices`] tells of steps that it does not cover.
    pub fn timing_cache(self, cache: TimingCache) -> Self {
        Self { timing_cache: Some(cache), ..self }
    }

    /// For work to which the settings for timing do not apply.
    pub(crate) fn untimed(&self) -> Self {
        Self { tune: false, timing_cache: None, ..self.clone() }
    }

    pub(crate) fn check_tuning(&self) -> Result<()> {
        if (self.tune || self.timing_cache.is_some()) && !self.device.can_host() {
            let message = format!("the {} device has no choice of kernels to tune", self.device);
            return Err(Error::input("option", message).help("leave out --tune and --timing-cache"));
        }
        if !self.tune || self.device != Device::Cuda {
            return Ok(());
        }
        let help = "tune on that GPU with --tune --timing-cache FILE, and give only --timing-cache FILE here";
        let refuse = |cause: &str| Error::device("tune.device", format!("kernels cannot be timed, because {cause}"));
        match (tenon_cuda::device_arch(), self.gpu_arch.as_deref()) {
            (Ok(own), Some(asked)) if own != asked.trim_end_matches('a') => {
                Err(refuse(&format!("this GPU is {own} and not {asked}")).help(help))
            }
            (Err(error), Some(_)) => Err(refuse(&error.diagnostics()[0].message).help(help)),
            (found, _) => found.map(|_| ()),
        }
    }

    /// Replaces the usual tactics with those that were timed: for the `stored` plan if one is being loaded, or else
    /// as the settings ask.
    pub(crate) fn choose_by_timing(
        &self,
        backend: &dyn Backend,
        plans: &mut [Chosen],
        stored: &Disposable,
    ) -> Result<Tuned> {
        if stored.tuned_steps > 0 {
            return Ok(restore(backend, plans, stored));
        }
        let mut tuned = Tuned::default();
        if !self.tune && self.timing_cache.is_none() {
            return Ok(tuned);
        }
        tuned.cache = self.timing_cache.clone().unwrap_or_default();
        if self.tune {
            let report = |progress| self.report(progress);
            let mut tuner = Tuner::new(backend, self.thread_count(), &report);
            plans.iter().try_for_each(|usual| tuner.tune(usual, &mut tuned.cache))?;
            tuned.kernels = tuner.kernels;
        }
        let Coverage { found, stale, missing } = tuning::apply(backend, plans, &tuned.cache)?;
        let causes =
            [(stale, "was made with other kernels".into()), (missing, format!("has no {} times", backend.target()))];
        let notice = |(steps, cause): (usize, String)| {
            format!(
                "for {}, the timing cache {cause}, so the usual kernels were taken; tune again to add them",
                count(steps, "step")
            )
        };
        Ok(Tuned {
            steps: found,
            notices: causes.into_iter().filter(|cause| cause.0 > 0).map(notice).collect(),
            ..tuned
        })
    }
}

/// Takes the stored plan's tactics, if all of them still exist.
fn restore(backend: &dyn Backend, plans: &mut [Chosen], stored: &Disposable) -> Tuned {
    let choices = |(chosen, steps): (&Chosen, &Vec<StepInfo>)| {
        let choice = |(step, info): (_, &StepInfo)| {
            backend.tactics(step).ok()?.iter().position(|tactic| tactic.name == info.kernel)
        };
        let choices: Option<Vec<_>> = chosen.plan.steps.iter().zip(steps).map(choice).collect();
        choices.filter(|_| steps.len() == chosen.choices.len())
    };
    let all: Option<Vec<_>> = plans.iter().zip(&stored.steps).map(choices).collect();
    let Some(all) = all.filter(|all| all.len() == plans.len() && stored.target == backend.target()) else {
        let notice = "the engine's tuning does not apply here; build it again with --tune to regain it";
        return Tuned { notices: vec![notice.into()], ..Tuned::default() };
    };
    plans.iter_mut().zip(all).for_each(|(chosen, choices)| chosen.choices = choices);
    Tuned { steps: stored.tuned_steps, ..Tuned::default() }
}
