//! A plan on the GPU, and one arena with the CUDA graph that runs it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use tenon_ir::{Error, Result};
use tenon_runtime::{CompiledKernel, Executor, Plan, Program, View};

use crate::arch::Arch;
use crate::codegen::{self, Launch};
use crate::driver::{self, DeviceMemory, Dimensions, Event, Gpu, Graph, Kernel, Pinned, Stream};

/// One launch is too short for events to time, so a profile times this many in a row.
const PROFILE_REPEATS: u32 = 10;

struct LoadedStep {
    kernel: Arc<Kernel>,
    size: Dimensions,
    /// Where its constants start.
    constants: usize,
}

pub(crate) struct CudaProgram {
    gpu: &'static Gpu,
    plan: Arc<Plan>,
    steps: Vec<LoadedStep>,
    constants: DeviceMemory,
    overlaps_steps: bool,
}

impl CudaProgram {
    pub fn new(
        gpu: &'static Gpu,
        arch: Arch,
        plan: &Arc<Plan>,
        launches: &[Launch<'_>],
        compiled: &[CompiledKernel],
    ) -> Result<Self> {
        gpu.bind()?;
        let packed: Vec<_> = launches.par_iter().map(|launch| (launch.constants)()).collect();
        let compiled: HashMap<_, _> = compiled.iter().map(|kernel| (kernel.source_hash, kernel)).collect();
        let (mut kernels, mut steps, mut end) = (HashMap::new(), Vec::new(), 0);
        for (launch, packed) in launches.iter().zip(&packed) {
            let kernel = match kernels.entry(launch.source_hash()) {
                Entry::Occupied(loaded) => loaded.into_mut(),
                Entry::Vacant(slot) => {
                    let code = compiled.get(slot.key()).ok_or_else(|| Error::internal("a kernel was not compiled"))?;
                    let image = if arch == gpu.arch { &code.binary } else { code.portable.as_bytes() };
                    slot.insert(Arc::new(gpu.kernel(image, launch.size.shared_bytes)?))
                }
            };
            steps.push(LoadedStep { kernel: Arc::clone(kernel), size: launch.size, constants: end });
            end += packed.len().next_multiple_of(Plan::ALIGNMENT);
        }
        let constants = gpu.allocate(end)?;
        let uploads = steps.iter().zip(&packed).map(|(step, bytes)| (constants.address(step.constants), &bytes[..]));
        gpu.stream()?.transfer(uploads, || Ok(()), [])?;
        Ok(Self { gpu, plan: Arc::clone(plan), steps, constants, overlaps_steps: arch.has_clusters() })
    }

    /// Launches the steps one after the other.
    fn launch(&self, stream: &Stream, arena: &DeviceMemory, steps: impl Iterator<Item = usize>) -> Result<()> {
        for (position, index) in steps.enumerate() {
            let (step, loaded) = (&self.plan.steps[index], &self.steps[index]);
            let [a, b, c, out] = codegen::arguments(step).map(|view| arena.address(self.plan.address(view)));
            let arguments = [a, b, c, out, self.constants.address(loaded.constants)];
            stream.launch(&loaded.kernel, loaded.size, arguments, self.overlaps_steps && position > 0)?;
        }
        Ok(())
    }
}

impl Program for CudaProgram {
    fn executor(self: Arc<Self>, _threads: usize) -> Result<Box<dyn Executor>> {
        let (gpu, plan) = (self.gpu, &self.plan);
        gpu.bind()?;
        let (arena, stream) = (gpu.allocate(plan.arena_bytes)?, gpu.stream()?);
        stream.transfer(plan.constants().map(|(start, bytes)| (arena.address(start), bytes)), || Ok(()), [])?;
        let mirror = |view: &View| Ok((arena.address(plan.address(view)), gpu.pin(plan.byte_range(view).len())?));
        Ok(Box::new(CudaExecutor {
            graph: stream.capture(|| self.launch(&stream, &arena, 0..self.steps.len()))?,
            step_graphs: Vec::new(),
            inputs: plan.inputs.iter().map(mirror).collect::<Result<_>>()?,
            outputs: plan.outputs.iter().map(mirror).collect::<Result<_>>()?,
            events: [gpu.event()?, gpu.event()?],
            stream,
            arena,
            program: self,
        }))
    }
}

/// The graphs come first, so that they are dropped before what they refer to.
struct CudaExecutor {
    graph: Graph,
    /// Made for the first profile.
    step_graphs: Vec<Graph>,
    /// Each port's address on the device, and its copy on the host.
    inputs: Vec<(u64, Pinned)>,
    outputs: Vec<(u64, Pinned)>,
    events: [Event; 2],
    stream: Stream,
    arena: DeviceMemory,
    program: Arc<CudaProgram>,
}

impl Executor for CudaExecutor {
    fn input_mut(&mut self, index: usize) -> &mut [u8] {
        self.inputs[index].1.bytes_mut()
    }

    fn output(&self, index: usize) -> &[u8] {
        self.outputs[index].1.bytes()
    }

    fn run(&mut self) -> Result<Duration> {
        let uploads = self.inputs.iter().map(|(address, host)| (*address, host.bytes()));
        let downloads = self.outputs.iter_mut().map(|(address, host)| (*address, host.bytes_mut()));
        self.stream.transfer(uploads, || self.stream.replay(&self.graph, &self.events), downloads)?;
        driver::elapsed(&self.events)
    }

    fn profile(&mut self) -> Result<Vec<Duration>> {
        for index in self.step_graphs.len()..self.program.steps.len() {
            let repeats = std::iter::repeat_n(index, PROFILE_REPEATS as usize);
            self.step_graphs.push(self.stream.capture(|| self.program.launch(&self.stream, &self.arena, repeats))?);
        }
        let time = |graph| {
            // The first replay keeps the GPU busy while the second, which is timed, is being enqueued.
            self.stream.transfer([], || (0..2).try_for_each(|_| self.stream.replay(graph, &self.events)), [])?;
            Ok(driver::elapsed(&self.events)? / PROFILE_REPEATS)
        };
        self.step_graphs.iter().map(time).collect()
    }

    fn run_step(&mut self, index: usize) -> Result<()> {
        self.stream.transfer([], || self.program.launch(&self.stream, &self.arena, index..index + 1), [])
    }

    fn read_arena(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.stream.transfer([], || Ok(()), [(self.arena.address(range.start), &mut bytes[..])])?;
        Ok(bytes)
    }

    fn write_arena(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self.stream.transfer([(self.arena.address(start), bytes)], || Ok(()), [])
    }
}
