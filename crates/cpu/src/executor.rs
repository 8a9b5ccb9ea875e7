//! A loaded plan, and one arena and pool that run it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use tenon_ir::{Error, Result};
use tenon_runtime::{Executor, Plan, Program};

use crate::kernels::{self, Prepared};
use crate::memory::Pages;
use crate::pool::Pool;
use crate::simd::Simd;

pub(crate) struct CpuProgram {
    plan: Arc<Plan>,
    steps: Vec<Prepared>,
    /// Every step's packed weights, in the order in which a run reads them.
    weights: Pages,
    weight_ranges: Vec<Range<usize>>,
}

impl CpuProgram {
    pub fn new<S: Simd>(simd: S, plan: &Arc<Plan>, choices: &[usize]) -> Result<Self> {
        let prepare = |(step, &choice)| Prepared::new(simd, plan, step, kernels::choices::<S>(step)[choice]);
        let steps: Vec<_> = plan.steps.iter().zip(choices).map(prepare).collect();
        let (mut weight_ranges, mut end) = (Vec::new(), 0);
        for step in &steps {
            weight_ranges.push(end..end + step.weight_count() * size_of::<f32>());
            end += (step.weight_count() * size_of::<f32>()).next_multiple_of(64);
        }
        let mut weights = Pages::new(end)?;
        let mut rest = weights.bytes_mut();
        let mut take = |range: &Range<usize>| {
            let padded = rest.split_off_mut(..range.len().next_multiple_of(64)).expect("the sizes were just summed");
            &mut padded[..range.len()]
        };
        let shares: Vec<_> = weight_ranges.iter().map(&mut take).collect();
        steps
            .par_iter()
            .zip(shares)
            .with_max_len(1)
            .for_each(|(step, share)| step.pack(bytemuck::cast_slice_mut(share)));
        Ok(Self { plan: Arc::clone(plan), steps, weights, weight_ranges })
    }
}

impl Program for CpuProgram {
    fn executor(self: Arc<Self>, threads: usize) -> Result<Box<dyn Executor>> {
        let pool = Pool::new(threads)
            .map_err(|cause| Error::device("cpu.threads", format!("{threads} threads cannot be started: {cause}")))?;
        let mut executor = CpuExecutor { arena: Pages::new(self.plan.arena_bytes)?, pool, program: Arc::clone(&self) };
        self.plan.constants().try_for_each(|(start, bytes)| executor.write_arena(start, bytes))?;
        Ok(Box::new(executor))
    }
}

struct CpuExecutor {
    program: Arc<CpuProgram>,
    arena: Pages,
    pool: Pool,
}

impl Executor for CpuExecutor {
    fn input_mut(&mut self, index: usize) -> &mut [u8] {
        let plan = &self.program.plan;
        &mut self.arena.bytes_mut()[plan.byte_range(&plan.inputs[index])]
    }

    fn output(&self, index: usize) -> &[u8] {
        let plan = &self.program.plan;
        &self.arena.bytes()[plan.byte_range(&plan.outputs[index])]
    }

    fn run(&mut self) -> Result<Duration> {
        let start = Instant::now();
        (0..self.program.steps.len()).try_for_each(|index| self.run_step(index))?;
        Ok(start.elapsed())
    }

    fn profile(&mut self) -> Result<Vec<Duration>> {
        let steps = 0..self.program.steps.len();
        let time = |index| {
            let start = Instant::now();
            self.run_step(index).map(|()| start.elapsed())
        };
        steps.map(time).collect()
    }

    fn run_step(&mut self, index: usize) -> Result<()> {
        let program = &*self.program;
        let weights = bytemuck::cast_slice(&program.weights.bytes()[program.weight_ranges[index].clone()]);
        program.steps[index].run(&mut self.pool, self.arena.bytes_mut(), weights);
        Ok(())
    }

    fn read_arena(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        Ok(self.arena.bytes()[range].to_vec())
    }

    fn write_arena(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self.arena.bytes_mut()[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
