//! Loaded plans, and one arena and pool that run them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use tenon_ir::{Error, Result};
use tenon_runtime::{Chosen, Executor, Plan, Program, Step, WeightsKey, Work};

use crate::kernels::{self, Prepared};
use crate::memory::Pages;
use crate::pool::Pool;
use crate::simd::Simd;

struct LoadedStep {
    /// `None` for a custom layer.
    kernel: Option<Prepared>,
    weights: Range<usize>,
}

pub(crate) struct CpuProgram {
    plans: Vec<(Arc<Plan>, Vec<LoadedStep>)>,
    /// Every step's packed weights, in the order in which a run reads them.
    weights: Pages,
}

fn weights_keys(step: &Step) -> Vec<WeightsKey> {
    let key = |part: &Step| if let Work::Conv(conv) = &part.work { Some(conv.weights_key()) } else { None };
    step.parts.iter().chain([step]).filter_map(key).collect()
}

impl CpuProgram {
    pub fn new<S: Simd>(simd: S, chosen: &[Chosen]) -> Result<Self> {
        let (mut plans, mut places, mut owners, mut end) = (Vec::new(), HashMap::new(), Vec::new(), 0);
        for chosen in chosen {
            let mut steps = Vec::new();
            for (step, choice) in chosen.steps() {
                let choice = kernels::choices(simd, step)[choice];
                let is_custom = matches!(step.work, Work::Custom(_));
                let kernel = (!is_custom).then(|| Prepared::new(simd, &chosen.plan, step, choice));
                let bytes = kernel.as_ref().map_or(0, Prepared::weight_count) * size_of::<f32>();
                let start = match &step.work {
                    Work::Conv(_) => *places.entry((weights_keys(step), choice.packing::<S>(step))).or_insert(end),
                    _ => end,
                };
                if start == end && bytes > 0 {
                    owners.push((plans.len(), steps.len()));
                    end += bytes.next_multiple_of(64);
                }
                steps.push(LoadedStep { kernel, weights: start..start + bytes });
            }
            plans.push((Arc::clone(&chosen.plan), steps));
        }
        let mut weights = Pages::new(end)?;
        let mut rest = weights.bytes_mut();
        let take = |(plan, step): (usize, usize)| {
            let LoadedStep { kernel, weights } = &plans[plan].1[step];
            let padded = rest.split_off_mut(..weights.len().next_multiple_of(64)).expect("the sizes were just summed");
            Some((kernel.as_ref()?, &mut padded[..weights.len()]))
        };
        let shares: Vec<_> = owners.into_iter().filter_map(take).collect();
        shares.into_par_iter().with_max_len(1).for_each(|(kernel, share)| kernel.pack(bytemuck::cast_slice_mut(share)));
        Ok(Self { plans, weights })
    }
}

impl Program for CpuProgram {
    fn executor(self: Arc<Self>, threads: usize) -> Result<Box<dyn Executor>> {
        let pool = Pool::new(threads)
            .map_err(|cause| Error::device("cpu.threads", format!("{threads} threads cannot be started: {cause}")))?;
        let arena = Pages::new(self.plans.iter().map(|(plan, _)| plan.arena_bytes).max().unwrap_or(0))?;
        let kernels = self.plans.iter().flat_map(|(_, steps)| steps).filter_map(|step| step.kernel.as_ref());
        let scratch = Pages::new(kernels.map(|kernel| kernel.scratch().bytes(pool.threads())).max().unwrap_or(0))?;
        let mut executor = CpuExecutor { program: self, selected: 0, arena, scratch, pool };
        executor.select(0).map(|()| Box::new(executor) as _)
    }

    fn weight_bytes(&self) -> usize {
        self.weights.bytes().len()
    }
}

struct CpuExecutor {
    program: Arc<CpuProgram>,
    selected: usize,
    arena: Pages,
    scratch: Pages,
    pool: Pool,
}

impl CpuExecutor {
    fn plan(&self) -> &Arc<Plan> {
        &self.program.plans[self.selected].0
    }

    fn step(&mut self, index: usize, is_watched: bool) -> Result<()> {
        let (plan, loaded) = &self.program.plans[self.selected];
        let (step, LoadedStep { kernel, weights }) = (&plan.steps[index], &loaded[index]);
        if let Some(kernel) = kernel {
            let weights = bytemuck::cast_slice(&self.program.weights.bytes()[weights.clone()]);
            kernel.run(
                &mut self.pool,
                self.arena.bytes_mut(),
                bytemuck::cast_slice_mut(self.scratch.bytes_mut()),
                weights,
                is_watched,
            );
        } else if let Work::Custom(custom) = &step.work {
            let ranges = [&step.inputs[0], &step.output].map(|view| plan.byte_range(view));
            let [inputs, outputs] = self.arena.bytes_mut().get_disjoint_mut(ranges).expect("they are two buffers");
            custom.run(inputs, outputs).map_err(|error| error.layer(&step.layers[0]))?;
        }
        Ok(())
    }
}

impl Executor for CpuExecutor {
    fn select(&mut self, plan: usize) -> Result<()> {
        self.selected = plan;
        Arc::clone(self.plan()).constants().try_for_each(|(start, bytes)| self.write_arena(start, bytes))
    }

    fn input_mut(&mut self, index: usize) -> &mut [u8] {
        let range = self.plan().byte_range(&self.plan().inputs[index]);
        &mut self.arena.bytes_mut()[range]
    }

    fn write_input(&mut self, index: usize, bytes: &[u8]) {
        let range = self.plan().byte_range(&self.plan().inputs[index]);
        self.pool.copy(&mut self.arena.bytes_mut()[range][..bytes.len()], bytes);
    }

    fn output(&self, index: usize) -> &[u8] {
        &self.arena.bytes()[self.plan().byte_range(&self.plan().outputs[index])]
    }

    fn run(&mut self) -> Result<Duration> {
        let start = Instant::now();
        (0..self.plan().steps.len()).try_for_each(|index| self.step(index, false))?;
        Ok(start.elapsed())
    }

    fn profile(&mut self) -> Result<Vec<Duration>> {
        let steps = 0..self.plan().steps.len();
        let time = |index| {
            let start = Instant::now();
            self.step(index, false).map(|()| start.elapsed())
        };
        steps.map(time).collect()
    }

    fn run_step(&mut self, index: usize) -> Result<()> {
        self.step(index, true)
    }

    fn read_arena(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        Ok(self.arena.bytes()[range].to_vec())
    }

    fn write_arena(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self.arena.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
