//! Plans on the GPU, and one arena with the CUDA graphs that run them.

mod streams;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use tenon_ir::{Error, Result};
use tenon_runtime::{Chosen, CompiledKernel, Executor, Plan, Program, Role, Step, StreamExecutor, View, Work};
use xxhash_rust::xxh3::xxh3_128;

use crate::arch::Arch;
use crate::codegen::{self, Launch};
use crate::driver::{
    self, Arguments, DeviceMemory, Dimensions, Event, Gather, Gpu, Graph, Kernel, Node, Pinned, Stream, Template,
};
use streams::BoundGraph;

/// One launch is too short for events to time, so a profile times this many in a row.
const PROFILE_REPEATS: u32 = 10;
const IS_RECORDED: &str = "a plan is recorded when it is selected";

struct LoadedStep {
    kernel: Arc<Kernel>,
    size: Dimensions,
    /// Where its constants start.
    constants: usize,
    backwards: bool,
    gather: Option<Gather>,
}

/// Whether each step goes through its tensors backwards. It starts at the end of its first input that was touched
/// last, which is the part that the cache still holds.
fn directions(plan: &Plan) -> Vec<bool> {
    let mut ended_at_front = vec![true; plan.buffers.len()];
    let direction = |step: &Step| {
        let can_turn = matches!(step.work, Work::Conv(_) | Work::Pool(_) | Work::Resize(_) | Work::Lrn(_));
        let backwards = can_turn && !ended_at_front[step.inputs[0].buffer];
        step.views().for_each(|view| ended_at_front[view.buffer] = backwards);
        backwards
    };
    plan.steps.iter().map(direction).collect()
}

pub(crate) struct CudaProgram {
    gpu: &'static Gpu,
    plans: Vec<(Arc<Plan>, Vec<LoadedStep>)>,
    constants: DeviceMemory,
    constant_bytes: usize,
    overlaps_steps: bool,
}

impl CudaProgram {
    pub fn new(
        gpu: &'static Gpu,
        arch: Arch,
        chosen: &[Chosen],
        launches: &[Vec<Launch<'_>>],
        compiled: &[CompiledKernel],
    ) -> Result<Self> {
        let _bound = gpu.bind()?;
        let compiled: HashMap<_, _> = compiled.iter().map(|kernel| (kernel.source_hash, kernel)).collect();
        let (mut kernels, mut places, mut plans, mut end) = (HashMap::new(), HashMap::new(), Vec::new(), 0);
        for (chosen, launches) in chosen.iter().zip(launches) {
            let pack = |launch: &Launch<'_>| (launch.constants)();
            let packed: Vec<_> = launches.par_iter().map(pack).map(|bytes| (xxh3_128(&bytes), bytes)).collect();
            let mut steps = Vec::new();
            for ((launch, (hash, bytes)), backwards) in launches.iter().zip(packed).zip(directions(&chosen.plan)) {
                let kernel = match kernels.entry(launch.source_hash()) {
                    Entry::Occupied(loaded) => loaded.into_mut(),
                    Entry::Vacant(slot) => {
                        let code =
                            compiled.get(slot.key()).ok_or_else(|| Error::internal("a kernel was not compiled"))?;
                        let image = if arch == gpu.arch { &code.binary } else { code.portable.as_bytes() };
                        slot.insert(Arc::new(gpu.kernel(image, launch.size.shared_bytes)?))
                    }
                };
                let (start, _) = places.entry(hash).or_insert_with(|| {
                    let start = end;
                    end += bytes.len().next_multiple_of(Plan::ALIGNMENT);
                    (start, bytes)
                });
                let enough = launch.staying_in_teams_of.map(|team| (gpu.multiprocessors / team).max(1) * team);
                let size = Dimensions { blocks: launch.size.blocks.min(enough.unwrap_or(usize::MAX)), ..launch.size };
                steps.push(LoadedStep {
                    kernel: Arc::clone(kernel),
                    size,
                    constants: *start,
                    backwards,
                    gather: launch.gather,
                });
            }
            plans.push((Arc::clone(&chosen.plan), steps));
        }
        let constants = gpu.allocate(end)?;
        let uploads = places.values().map(|(start, bytes)| (constants.address(*start), &bytes[..]));
        gpu.stream()?.transfer(uploads, || Ok(()), [])?;
        Ok(Self { gpu, plans, constants, constant_bytes: end, overlaps_steps: arch.has_clusters() })
    }

    /// `place` gives a buffer's address. With `is_watched`, a joined step also stores what lies between its parts.
    fn call(
        &self,
        plan: usize,
        step: usize,
        place: impl Fn(usize) -> u64,
        is_watched: bool,
    ) -> (&LoadedStep, Arguments) {
        let (plan, loaded) = &self.plans[plan];
        let (step, loaded) = (&plan.steps[step], &loaded[step]);
        let address = |view: &View| place(view.buffer) + (view.offset * view.dtype.size()) as u64;
        let [a, b, c, out] = codegen::arguments(step).map(address);
        let c = if step.parts.is_empty() || is_watched { c } else { 0 };
        let addresses = [a, b, c, out, self.constants.address(loaded.constants)];
        let fourth_input = matches!(step.work, Work::Attention { .. }).then(|| step.inputs.get(3).map_or(a, address));
        (loaded, Arguments { addresses, backwards: loaded.backwards, gather: loaded.gather, fourth_input })
    }

    /// For each of a plan's `ports`, host memory that holds it at any shape.
    fn mirrors(&self, ports: fn(&Plan) -> &[View]) -> Result<Vec<Pinned>> {
        let largest = |index| {
            self.plans.iter().filter_map(|(plan, _)| Some(plan.byte_range(ports(plan).get(index)?).len())).max()
        };
        let count = self.plans.iter().map(|(plan, _)| ports(plan).len()).max().unwrap_or(0);
        (0..count).map(|index: usize| self.gpu.pin(largest(index).unwrap_or(0))).collect()
    }
}

impl Program for CudaProgram {
    fn executor(self: Arc<Self>, _threads: usize) -> Result<Box<dyn Executor>> {
        let gpu = self.gpu;
        let _bound = gpu.bind()?;
        let mut executor = CudaExecutor {
            graphs: self.plans.iter().map(|_| None).collect(),
            step_graphs: Vec::new(),
            selected: 0,
            inputs: self.mirrors(|plan| &plan.inputs)?,
            outputs: self.mirrors(|plan| &plan.outputs)?,
            events: [gpu.event()?, gpu.event()?],
            handover: gpu.event()?,
            stream: gpu.stream()?,
            arena: gpu.allocate(self.plans.iter().map(|(plan, _)| plan.arena_bytes).max().unwrap_or(0))?,
            program: self,
        };
        executor.select(0).map(|()| Box::new(executor) as _)
    }

    fn weight_bytes(&self) -> usize {
        self.constant_bytes
    }
}

/// Where a launch stands among others.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    First,
    Following,
    /// Alone, for a check.
    Watched,
}

/// The launches of a plan.
struct Recorded {
    /// On the arena.
    graph: Graph,
    /// On an application's memory, once that has been given.
    bound: Option<BoundGraph>,
    template: Template,
    /// The steps that use an input or an output.
    port_nodes: Vec<(usize, Node)>,
}

/// The graphs come first, so that they are dropped before what they refer to.
struct CudaExecutor {
    /// For each plan that has been selected.
    graphs: Vec<Option<Recorded>>,
    /// Made for the selected plan's first profile.
    step_graphs: Vec<Graph>,
    selected: usize,
    /// Each port's copy on the host.
    inputs: Vec<Pinned>,
    outputs: Vec<Pinned>,
    events: [Event; 2],
    /// The end of the last run on an application's stream.
    handover: Event,
    stream: Stream,
    arena: DeviceMemory,
    program: Arc<CudaProgram>,
}

impl CudaExecutor {
    fn plan(&self) -> &Plan {
        &self.program.plans[self.selected].0
    }

    /// Each step of a wave follows every step of the wave before it.
    fn record(&self, index: usize) -> Result<Recorded> {
        let (plan, mut port_nodes) = (&self.program.plans[index].0, Vec::new());
        let template = self.stream.record(|| {
            let (mut before, mut wave) = (Vec::new(), Vec::new());
            for (position, step) in plan.steps.iter().enumerate() {
                if !step.is_beside_previous {
                    before = std::mem::take(&mut wave);
                }
                self.stream.follow(&before)?;
                self.launch(index, position, if before.is_empty() { Turn::First } else { Turn::Following })?;
                let node = self.stream.last_node()?;
                wave.push(node);
                if step.views().any(|view| plan.buffers[view.buffer].role == Role::Port) {
                    port_nodes.push((position, node));
                }
            }
            self.stream.follow(&wave)
        })?;
        Ok(Recorded { graph: template.instantiate()?, bound: None, template, port_nodes })
    }

    fn launch(&self, plan: usize, step: usize, turn: Turn) -> Result<()> {
        let place = |buffer: usize| self.arena.address(self.program.plans[plan].0.buffers[buffer].start);
        let (loaded, arguments) = self.program.call(plan, step, place, turn == Turn::Watched);
        let early = self.program.overlaps_steps && turn == Turn::Following;
        self.stream.launch(&loaded.kernel, loaded.size, arguments, early)
    }
}

impl Executor for CudaExecutor {
    fn select(&mut self, index: usize) -> Result<()> {
        let plan = &self.program.plans[index].0;
        if self.graphs[index].is_none() {
            self.graphs[index] = Some(self.record(index)?);
        }
        self.stream.transfer(
            plan.constants().map(|(start, bytes)| (self.arena.address(start), bytes)),
            || Ok(()),
            [],
        )?;
        self.step_graphs.clear();
        self.selected = index;
        Ok(())
    }

    fn input_mut(&mut self, index: usize) -> &mut [u8] {
        let bytes = self.plan().byte_range(&self.plan().inputs[index]).len();
        &mut self.inputs[index].bytes_mut()[..bytes]
    }

    fn output(&self, index: usize) -> &[u8] {
        &self.outputs[index].bytes()[..self.plan().byte_range(&self.plan().outputs[index]).len()]
    }

    fn run(&mut self) -> Result<Duration> {
        let _bound = self.program.gpu.bind()?;
        let plan = &self.program.plans[self.selected].0;
        let graph = &self.graphs[self.selected].as_ref().expect(IS_RECORDED).graph;
        let place = |view: &View| (self.arena.address(plan.address(view)), plan.byte_range(view).len());
        let uploads =
            plan.inputs.iter().map(place).zip(&self.inputs).map(|((at, len), host)| (at, &host.bytes()[..len]));
        let downloads = plan.outputs.iter().map(place).zip(&mut self.outputs);
        let downloads = downloads.map(|((at, len), host)| (at, &mut host.bytes_mut()[..len]));
        self.stream.transfer(uploads, || self.stream.replay(graph, &self.events), downloads)?;
        driver::elapsed(&self.events)
    }

    fn profile(&mut self) -> Result<Vec<Duration>> {
        let _bound = self.program.gpu.bind()?;
        for index in self.step_graphs.len()..self.plan().steps.len() {
            let mut turns = (0..PROFILE_REPEATS).map(|repeat| if repeat > 0 { Turn::Following } else { Turn::First });
            let template = self.stream.record(|| turns.try_for_each(|turn| self.launch(self.selected, index, turn)))?;
            self.step_graphs.push(template.instantiate()?);
        }
        let time = |graph| {
            // The first replay keeps the GPU busy while the second, which is timed, is being enqueued.
            self.stream.transfer([], || (0..2).try_for_each(|_| self.stream.replay(graph, &self.events)), [])?;
            Ok(driver::elapsed(&self.events)? / PROFILE_REPEATS)
        };
        self.step_graphs.iter().map(time).collect()
    }

    fn run_step(&mut self, index: usize) -> Result<()> {
        self.stream.transfer([], || self.launch(self.selected, index, Turn::Watched), [])
    }

    fn read_arena(&mut self, range: Range<usize>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; range.len()];
        self.stream.transfer([], || Ok(()), [(self.arena.address(range.start), &mut bytes[..])])?;
        Ok(bytes)
    }

    fn write_arena(&mut self, start: usize, bytes: &[u8]) -> Result<()> {
        self.stream.transfer([(self.arena.address(start), bytes)], || Ok(()), [])
    }

    fn streams(&mut self) -> Option<&mut dyn StreamExecutor> {
        Some(self)
    }
}
