//! A built network, shared by the contexts that run it.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tenon_ir::{Error, Graph, Result, file};
use tenon_runtime::engine_file::{self, Disposable, Durable};

use tenon_runtime::self_test::{self, SelfTest};
use tenon_runtime::{Backend, Chosen, CompiledKernel, Executor, Plan, Program, Report, StepInfo, TimingCache};

use crate::parts::Chain;
use crate::{Builder, Context, EngineInfo};

#[derive(Default)]
pub(crate) struct Planned {
    /// `None` for the reference device and the DLA, which have no plans.
    pub backend: Option<Box<dyn Backend>>,
    /// One for each variant.
    pub plans: Vec<Chosen>,
    /// For the DLA, one for each variant.
    pub chains: Vec<Chain>,
    /// If the engine uses INT8, each variant's graph with its roundings.
    pub quantised: Vec<Graph>,
    /// What the user should know of the plans.
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
    pub timing_cache: TimingCache,
    /// Loaded for the first context, since an engine may be built for another machine.
    pub program: Mutex<Option<Arc<dyn Program>>>,
}

impl Planned {
    fn executor(&self, kernels: &[CompiledKernel], threads: usize) -> Result<Option<Box<dyn Executor>>> {
        let Some(backend) = &self.backend else { return Ok(None) };
        let mut loaded = self.program.lock().unwrap_or_else(PoisonError::into_inner);
        let program = match &*loaded {
            Some(program) => program,
            None => loaded.insert(backend.load(&self.plans, kernels)?),
        };
        Arc::clone(program).executor(threads).map(Some)
    }
}

struct Shared {
    durable: Durable,
    disposable: Disposable,
    planned: Planned,
    info: EngineInfo,
    notices: Vec<String>,
    threads: usize,
    tested: OnceLock<SelfTest>,
}

/// A network that is ready to run on one device. Clones are cheap, and share the weights.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

impl Engine {
    pub(crate) fn new(
        durable: Durable,
        disposable: Disposable,
        planned: Planned,
        notices: Vec<String>,
        threads: usize,
    ) -> Self {
        let info = EngineInfo::new(&durable, &disposable);
        Self(Arc::new(Shared { durable, disposable, planned, info, notices, threads, tested: OnceLock::new() }))
    }

    /// [`Builder::load`] with the default settings.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Builder::new().load(path)
    }

    /// Replaces the file in one step, so a failure leaves what was there.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        file::write_atomically(path.as_ref(), |out| engine_file::write(out, &self.0.durable, &self.0.disposable))
    }

    /// What [`Self::save`] would write, for [`Builder::load_bytes`].
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        engine_file::write(&mut bytes, &self.0.durable, &self.0.disposable)
            .map_err(|cause| Error::internal(format!("the engine cannot be encoded: {cause}")))?;
        Ok(bytes)
    }

    pub fn info(&self) -> &EngineInfo {
        &self.0.info
    }

    /// What a user should be told, such as that the plan was rebuilt. The library itself prints nothing.
    pub fn notices(&self) -> &[String] {
        &self.0.notices
    }

    /// Doubts about the engine, such as layers that a board is reported to compute wrongly.
    pub fn warnings(&self) -> &[String] {
        &self.0.planned.warnings
    }

    /// The cache that [`Builder::timing_cache`] was given, and what [`Builder::tune`] added. Empty for a loaded engine.
    pub fn timing_cache(&self) -> &TimingCache {
        &self.0.planned.timing_cache
    }

    /// Only for an engine that has not been handed out yet.
    pub(crate) fn warn(&mut self, warning: String) {
        Arc::get_mut(&mut self.0).expect("a new engine has no clones").planned.warnings.push(warning);
    }

    /// The threads that each context uses on the CPU.
    pub fn threads(&self) -> usize {
        self.0.threads
    }

    /// Makes the memory, and the threads or CUDA graph, for one run at a time.
    pub fn context(&self) -> Result<Context> {
        Context::new(self.clone(), self.executor()?)
    }

    /// Runs a seeded input through each plan, and checks samples of every tensor against the reference interpreter.
    /// Of a loadable for a DLA, it checks the whole outputs.
    ///
    /// A difference is an error of kind [`crate::ErrorKind::Mismatch`] that names the layer. An engine for the
    /// reference device has nothing to check, and reports no tensors.
    pub fn self_test(&self) -> Result<SelfTest> {
        self.run_self_test(&|_| {})
    }

    /// The first self-test that this engine passed since it was built or loaded, if any.
    pub fn passed_self_test(&self) -> Option<SelfTest> {
        self.0.tested.get().copied()
    }

    pub(crate) fn run_self_test(&self, report: Report<'_>) -> Result<SelfTest> {
        let mut passed = SelfTest::default();
        match self.executor()? {
            Some(mut executor) => {
                for (variant, Chosen { plan, .. }) in self.0.planned.plans.iter().enumerate() {
                    executor.select(variant)?;
                    passed.add(self_test::run(
                        self.graph(variant),
                        plan,
                        &mut *executor,
                        self.0.durable.self_test,
                        report,
                    )?);
                }
            }
            None if self.chains().is_empty() => return Ok(passed),
            None => {
                for (variant, chain) in self.chains().iter().enumerate() {
                    passed.add(chain.self_test(&self.0.durable, variant, self.0.threads, report)?);
                }
            }
        }
        _ = self.0.tested.set(passed);
        Ok(passed)
    }

    /// What the engine must compute.
    pub(crate) fn graph(&self, variant: usize) -> &Graph {
        self.0.planned.quantised.get(variant).unwrap_or(self.original(variant))
    }

    /// Before any pass.
    pub(crate) fn original(&self, variant: usize) -> &Graph {
        &self.0.durable.variants[variant].graph
    }

    pub(crate) fn steps(&self, variant: usize) -> &[StepInfo] {
        self.0.disposable.steps.get(variant).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn durable(&self) -> &Durable {
        &self.0.durable
    }

    /// A variant's plan, and a new executor that is set to it. `None` for the reference device and the DLA.
    pub(crate) fn stepper(&self, variant: usize) -> Result<Option<(&Plan, Box<dyn Executor>)>> {
        let Some(mut executor) = self.executor()? else { return Ok(None) };
        executor.select(variant)?;
        Ok(Some((&self.0.planned.plans[variant].plan, executor)))
    }

    pub(crate) fn chains(&self) -> &[Chain] {
        &self.0.planned.chains
    }

    pub(crate) fn kernels(&self) -> &[CompiledKernel] {
        &self.0.disposable.kernels
    }

    fn executor(&self) -> Result<Option<Box<dyn Executor>>> {
        self.0.planned.executor(self.kernels(), self.0.threads)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let EngineInfo { device, precision, inputs, outputs, .. } = self.info();
        let mut fields = f.debug_struct("Engine");
        fields.field("device", device).field("precision", precision).field("inputs", inputs).field("outputs", outputs);
        fields.finish_non_exhaustive()
    }
}
