//! What a device must provide. A back end first names the kernels that can run each step, and then compiles that choice.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_ir::{Error, Result};

use crate::{Layouts, Plan, Precision, Step, StreamExecutor};

/// How far some long work has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress {
    /// Such as `compiling kernels`.
    pub stage: &'static str,
    pub done: usize,
    pub total: usize,
}

impl Progress {
    #[doc(hidden)]
    pub fn new(stage: &'static str, done: usize, total: usize) -> Self {
        Self { stage, done, total }
    }
}

pub type Report<'a> = &'a (dyn Fn(Progress) + Sync);

/// One way to run a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tactic {
    pub name: String,
    pub tensor_cores: bool,
}

/// Device code that an engine file stores, so that running needs no compiler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompiledKernel {
    /// Of the source text. A release that generates other text does not find the kernel, and compiles again.
    pub source_hash: u64,
    #[serde(with = "serde_bytes")]
    pub binary: Vec<u8>,
    /// Assembly that a driver can compile for a newer device.
    pub portable: String,
}

/// A plan, and for each of its steps a position in the list that [`Backend::tactics`] gives.
#[derive(Clone)]
pub struct Chosen {
    pub plan: Arc<Plan>,
    pub choices: Vec<usize>,
}

impl Chosen {
    pub fn best(plan: impl Into<Arc<Plan>>) -> Self {
        let plan = plan.into();
        Self { choices: vec![0; plan.steps.len()], plan }
    }

    pub fn steps(&self) -> impl Iterator<Item = (&Step, usize)> {
        self.plan.steps.iter().zip(self.choices.iter().copied())
    }
}

/// `plans` holds one network at one or more shapes.
pub trait Backend: Send + Sync {
    /// The instruction set or GPU architecture, such as `avx2` or `sm_87`.
    fn target(&self) -> String;

    fn layouts(&self, precision: Precision) -> Layouts;

    /// Every way to run the step, the best first; or why there is none. The answer never depends on timing.
    fn tactics(&self, step: &Step) -> Result<Vec<Tactic>>;

    /// Of the code of each tactic, where the back end can tell. Times that were taken with other code are stale.
    fn code_hashes(&self, _step: &Step) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    /// Returns the kernels that the plans need, compiling only those that are not in `stored`.
    fn compile(&self, plans: &[Chosen], stored: &[CompiledKernel], report: Report<'_>) -> Result<Vec<CompiledKernel>>;

    /// Packs the weights, once for all the plans, and puts them and the kernels on the device.
    fn load(&self, plans: &[Chosen], kernels: &[CompiledKernel]) -> Result<Arc<dyn Program>>;
}

/// One kernel launch of an engine, or a DLA's operations for one layer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepInfo {
    /// The source layers that it computes or serves, first to last.
    pub layers: Vec<String>,
    /// Such as `conv.direct.6x64`. For people to read: the names change between releases.
    pub kernel: String,
    pub tensor_cores: bool,
    pub multiply_adds: usize,
}

impl StepInfo {
    #[doc(hidden)]
    pub fn new(layers: Vec<String>, kernel: String, multiply_adds: usize) -> Self {
        Self { layers, kernel, tensor_cores: false, multiply_adds }
    }
}

/// Describes each step with its chosen tactic, or gives the reasons for all the steps that have none.
pub fn describe_steps(backend: &dyn Backend, plan: &Chosen) -> Result<Vec<StepInfo>> {
    let (mut chosen, mut refusals) = (Vec::new(), Vec::new());
    for (step, choice) in plan.steps() {
        match backend.tactics(step).map(|mut tactics| tactics.swap_remove(choice)) {
            Ok(Tactic { name: kernel, tensor_cores }) => {
                chosen.push(StepInfo {
                    layers: step.layers.clone(),
                    kernel,
                    tensor_cores,
                    multiply_adds: step.multiply_adds(),
                });
            }
            Err(refusal) => refusals.push(refusal.layer(&step.layers[0])),
        }
    }
    Error::all(refusals).map(|()| chosen)
}

/// Plans that are ready to run. Its executors share its weights.
pub trait Program: Send + Sync {
    fn executor(self: Arc<Self>, threads: usize) -> Result<Box<dyn Executor>>;

    /// The size of the packed weights.
    fn weight_bytes(&self) -> usize;
}

/// One arena, and the means to run any of the plans in it.
pub trait Executor: Send {
    /// Chooses the plan that the other methods work on, which is the first until then. Inputs and outputs are lost.
    fn select(&mut self, plan: usize) -> Result<()>;

    /// Host memory, which keeps its contents from run to run.
    fn input_mut(&mut self, index: usize) -> &mut [u8];

    /// Fills the start of an input.
    fn write_input(&mut self, index: usize, bytes: &[u8]) {
        self.input_mut(index)[..bytes.len()].copy_from_slice(bytes);
    }

    fn output(&self, index: usize) -> &[u8];

    /// From the inputs to the outputs, allocating nothing. Returns the time on the device, without transfers.
    fn run(&mut self) -> Result<Duration>;

    /// Runs once on the inputs of the last run, and returns the time of each step.
    fn profile(&mut self) -> Result<Vec<Duration>>;

    /// Runs one step on whatever the arena holds, for checks that look between steps.
    fn run_step(&mut self, index: usize) -> Result<()>;

    fn read_arena(&mut self, range: Range<usize>) -> Result<Vec<u8>>;

    fn write_arena(&mut self, start: usize, bytes: &[u8]) -> Result<()>;

    /// If the device has streams.
    fn streams(&mut self) -> Option<&mut dyn StreamExecutor> {
        None
    }
}
