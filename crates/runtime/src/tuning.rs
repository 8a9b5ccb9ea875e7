//! Chooses tactics by their times: those in a timing cache, or those measured here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::Serialize;
use tenon_ir::{Result, TensorType, format_shape};
use xxhash_rust::xxh3::xxh3_64;

use crate::self_test::seeded_tensor;
use crate::timing_cache::{Key, Timing};
use crate::{
    Backend, Chosen, CompiledKernel, Executor, PhaseAxis, Progress, Report, Step, Tactic, TimingCache, View, Work,
};

/// The cost models are trusted to put the winner among this many.
const MAX_TACTICS: usize = 10;
const PROFILES: usize = 5;
/// A tactic must take less than this share of the usual one's time to replace it.
const MARGIN: f64 = 0.98;
/// The most pairs of whole runs that check a choice, and the time allowed for them.
const PAIRS: usize = 100;
const PAIRS_TIME: Duration = Duration::from_millis(200);
/// Fewer could not tell a loss from noise.
const MIN_PAIRS: u32 = 8;

/// Steps of one plan that differ only in their weights and places, and that have the same choice of tactics.
struct Problem {
    key: Key,
    tactics: Vec<Tactic>,
    steps: Vec<usize>,
}

impl Problem {
    fn all(backend: &dyn Backend, steps: &[Step]) -> Result<Vec<Self>> {
        let mut alike = BTreeMap::new();
        for (index, step) in steps.iter().enumerate() {
            // Which tactics are exact can depend on the weights and on the input's range.
            let tactics = backend.tactics(step)?;
            let names = Vec::from_iter(tactics.iter().map(|tactic| tactic.name.clone()));
            alike.entry((describe(step), names)).or_insert((tactics, Vec::new())).1.push(index);
        }
        let mut problems = Vec::new();
        for ((problem, names), (tactics, positions)) in alike {
            let step = &steps[positions[0]];
            if tactics.len() > 1 {
                // As sets, and with no release: a time holds for as long as the kernels do, however they are ranked.
                let names = BTreeSet::from_iter(names);
                let kernels = hash(&json((names, BTreeSet::from_iter(backend.code_hashes(step)?))));
                problems.push(Self {
                    key: Key { device: backend.target(), problem, kernels },
                    tactics,
                    steps: positions,
                });
            }
        }
        Ok(problems)
    }

    fn cached_choice(&self, cache: &TimingCache) -> Option<usize> {
        let timing = cache.0.get(&self.key)?;
        self.tactics.iter().position(|tactic| tactic.name == timing.tactic)
    }

    fn choose(&self, chosen: &mut Chosen, choice: usize) {
        self.steps.iter().for_each(|&step| chosen.choices[step] = choice);
    }
}

/// Words for people, and a hash of all that can affect the step's time.
///
/// Timing caches hold it, so it is made only of numbers and of the names that engine files hold.
fn describe(step: &Step) -> String {
    let work = match &step.work {
        Work::Conv(conv) => {
            let axis = |it: &PhaseAxis| (it.origin, it.positions, it.taps, it.first_offset, it.offset_step);
            let phases = Vec::from_iter(conv.phases.iter().flatten().map(axis));
            json((conv.groups, conv.input_step, conv.output_step, phases, conv.precision))
        }
        Work::Pool(pool) => json(pool),
        Work::Resize(resize) => json(resize),
        Work::Lrn(lrn) => json(lrn),
        Work::RoiAlign(align) => json(align),
        Work::Reduce(reduction) => json(reduction),
        Work::Binary(binary) => json(binary),
        Work::Scatter(combine) => json(combine),
        Work::Suppress(suppress) => json(suppress),
        Work::Custom(custom) => json(custom.operator()),
        Work::Normalize { axis, centre, .. } => json((axis, centre)),
        Work::Softmax { axis } | Work::Gather { axis } | Work::CumulativeSum { axis } | Work::ArgSort { axis, .. } => {
            json(axis)
        }
        Work::MatMul | Work::Attention { .. } | Work::Copy | Work::Select => String::new(),
    };
    let layout = |view: &View| json((view.dtype, view.zero(), view.offset % 16, &view.shape, &view.strides));
    let (layouts, parts) = (Vec::from_iter(step.views().map(layout)), Vec::from_iter(step.parts.iter().map(describe)));
    let [input, output] = [&step.inputs[0], &step.output].map(|view| format_shape(&view.shape));
    format!("{} {input} to {output} {}", step.kind(), hash(&json((work, layouts, step.epilogue, parts))))
}

fn json(facts: impl Serialize) -> String {
    serde_json::to_string(&facts).expect("these hold only numbers, names and lists")
}

fn hash(text: &str) -> String {
    format!("{:016x}", xxh3_64(text.as_bytes()))
}

/// How the steps that have a choice of tactics fared in a timing cache.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub found: usize,
    /// Timed only with other kernels.
    pub stale: usize,
    pub missing: usize,
}

/// Gives each step the tactic that the cache has for it, if any.
pub fn apply(backend: &dyn Backend, plans: &mut [Chosen], cache: &TimingCache) -> Result<Coverage> {
    let mut coverage = Coverage::default();
    for chosen in plans {
        for problem in Problem::all(backend, &chosen.plan.steps)? {
            let choice = problem.cached_choice(cache);
            problem.choose(chosen, choice.unwrap_or(0));
            *match choice {
                Some(_) => &mut coverage.found,
                None if cache.has_met(&problem.key) => &mut coverage.stale,
                None => &mut coverage.missing,
            } += problem.steps.len();
        }
    }
    Ok(coverage)
}

/// Runs plans with any tactics on the device.
pub struct Tuner<'a> {
    backend: &'a dyn Backend,
    threads: usize,
    report: Report<'a>,
    /// All that have been compiled.
    pub kernels: Vec<CompiledKernel>,
}

impl<'a> Tuner<'a> {
    pub fn new(backend: &'a dyn Backend, threads: usize, report: Report<'a>) -> Self {
        Self { backend, threads, report, kernels: Vec::new() }
    }

    /// Times the plan's problems that the cache lacks, and adds them to it.
    pub fn tune(&mut self, usual: &Chosen, cache: &mut TimingCache) -> Result<()> {
        let (mut chosen, mut open) = (usual.clone(), Problem::all(self.backend, &usual.plan.steps)?);
        open.retain(|problem| problem.cached_choice(cache).map(|choice| problem.choose(&mut chosen, choice)).is_none());
        if open.is_empty() {
            return Ok(());
        }
        let times = self.time_tactics(&chosen, &open)?;
        let mut current = self.start(&chosen)?;
        for (done, (problem, times)) in open.iter().zip(times).enumerate() {
            let mut choice = (0..times.len()).min_by_key(|&choice| times[choice]).unwrap_or(0);
            let mut changed = chosen.clone();
            problem.choose(&mut changed, choice);
            let gains = times[choice] < times[0].mul_f64(MARGIN);
            if gains && !self.slows_whole_run(&changed, &mut current)? {
                chosen = changed;
            } else {
                choice = 0;
            }
            let (nanoseconds, tactic) = (times[choice].as_nanos() as u64, problem.tactics[choice].name.clone());
            cache.0.insert(problem.key.clone(), Timing { nanoseconds, tactic });
            (self.report)(Progress::new("timing whole runs", done + 1, open.len()));
        }
        Ok(())
    }

    /// An executor that has run once, on seeded inputs.
    pub fn start(&mut self, chosen: &Chosen) -> Result<Box<dyn Executor>> {
        let plans = std::slice::from_ref(chosen);
        self.compile(plans)?;
        let mut executor = self.backend.load(plans, &self.kernels)?.executor(self.threads)?;
        for (index, view) in chosen.plan.inputs.iter().enumerate() {
            let input = seeded_tensor(&TensorType::new(view.dtype, view.shape.clone()), index as u64);
            executor.input_mut(index).copy_from_slice(input.bytes());
        }
        executor.run().map(|_| executor)
    }

    /// The least time of each step.
    pub fn profile(&mut self, chosen: &Chosen) -> Result<Vec<Duration>> {
        let mut executor = self.start(chosen)?;
        let profiles = (0..PROFILES).map(|_| executor.profile()).collect::<Result<Vec<_>>>()?;
        let least = |step: usize| profiles.iter().map(|profile| profile[step]).min().unwrap_or_default();
        Ok((0..chosen.choices.len()).map(least).collect())
    }

    fn compile(&mut self, plans: &[Chosen]) -> Result<()> {
        self.kernels.extend(self.backend.compile(plans, &self.kernels, self.report)?);
        self.kernels.sort_by_key(|kernel| kernel.source_hash);
        self.kernels.dedup_by_key(|kernel| kernel.source_hash);
        Ok(())
    }

    /// For each problem, its steps' mean time with each of its first tactics. A round tries one for every problem.
    fn time_tactics(&mut self, chosen: &Chosen, problems: &[Problem]) -> Result<Vec<Vec<Duration>>> {
        let round = |rank: usize| {
            let mut round = chosen.clone();
            problems.iter().filter(|own| rank < own.tactics.len()).for_each(|own| own.choose(&mut round, rank));
            round
        };
        let most = problems.iter().map(|problem| problem.tactics.len()).max().unwrap_or(0);
        let rounds: Vec<_> = (0..most.min(MAX_TACTICS)).map(round).collect();
        self.compile(&rounds)?;
        let mut times = vec![Vec::new(); problems.len()];
        for (rank, round) in rounds.iter().enumerate() {
            let profile = self.profile(round)?;
            for (problem, times) in problems.iter().zip(&mut times).filter(|(own, _)| rank < own.tactics.len()) {
                times.push(
                    problem.steps.iter().map(|&step| profile[step]).sum::<Duration>() / problem.steps.len() as u32,
                );
            }
            (self.report)(Progress::new("timing kernels", rank + 1, rounds.len()));
        }
        Ok(times)
    }

    /// A short step can be faster alone and still slow the whole run, by crowding out the start of the next one or by
    /// finding its weights in no cache. If it does not, `current` becomes the executor of `changed`.
    fn slows_whole_run(&mut self, changed: &Chosen, current: &mut Box<dyn Executor>) -> Result<bool> {
        if current.run()? * 2 * MIN_PAIRS > PAIRS_TIME {
            return Ok(false);
        }
        let (mut challenger, start) = (self.start(changed)?, Instant::now());
        let (mut pairs, mut losses) = (0usize, 0);
        while pairs < PAIRS && start.elapsed() < PAIRS_TIME {
            losses += usize::from(challenger.run()? > current.run()?);
            pairs += 1;
        }
        // Two standard deviations more than chance would give.
        let slows = losses > pairs / 2 + pairs.isqrt();
        if !slows {
            *current = challenger;
        }
        Ok(slows)
    }
}
