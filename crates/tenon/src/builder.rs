//! From a network, or an engine file, to an engine.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tenon_cpu::InstructionSet;
use tenon_ir::{CustomLayer, CustomLayers, Error, ErrorKind, Graph, Result, file, limits};
use tenon_runtime::engine_file::{self, Disposable, Durable};
use tenon_runtime::range::{self, Peak};
use tenon_runtime::{
    Backend, Chosen, ConstantPool, Device, Executor, LayerPrecisions, Layouts, Plan, Precision, Progress, TimingCache,
    Variant, align_taps, describe_steps, lower,
};

use crate::Network;
use crate::engine::{Engine, Planned};
use crate::int8::{self, Scales};
use crate::origin::in_file;
use crate::parts::{DlaOptions, check_core};

/// More threads than this are a mistake rather than a wish.
const MAX_THREADS: usize = 1024;

/// The settings for building and loading engines. Unless it is told to tune, the same network and settings always give
/// the same engine file.
#[derive(Clone, Default)]
pub struct Builder {
    pub(crate) device: Device,
    pub(crate) precision: Option<Precision>,
    pub(crate) layer_precisions: Vec<(String, Precision)>,
    pub(crate) scales: Option<Scales>,
    pub(crate) symmetric: bool,
    pub(crate) placeholder_scales: bool,
    pub(crate) dla: DlaOptions,
    pub(crate) gpu_arch: Option<String>,
    pub(crate) instruction_set: Option<InstructionSet>,
    pub(crate) compiler: tenon_cuda::Compiler,
    pub(crate) tune: bool,
    pub(crate) timing_cache: Option<TimingCache>,
    pub(crate) threads: Option<usize>,
    pub(crate) self_test: Option<bool>,
    pub(crate) annotations: std::collections::BTreeMap<String, String>,
    pub(crate) custom_layers: CustomLayers,
    pub(crate) progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Builder {
    /// The CPU, in FP32.
    pub fn new() -> Self {
        Self::default()
    }

    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// By default FP32; on the DLA, FP16, or INT8 for a quantised model.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Gives layers a precision of their own. `layers` is a name or, if no layer has it, a pattern with `*`, `?` and
    /// `[..]`. Later calls win, and fused layers take the highest that was asked for any of them.
    pub fn layer_precision(mut self, layers: &str, precision: Precision) -> Self {
        self.layer_precisions.push((layers.into(), precision));
        self
    }

    /// The scales for [`Precision::Int8`].
    pub fn scales(self, scales: Scales) -> Self {
        Self { scales: Some(scales), ..self }
    }

    /// Rounds every tensor to the signed grid of its scale, as TensorRT does. By default, a tensor that cannot be
    /// negative gets all 256 values for its range, which is more exact.
    pub fn symmetric(self, symmetric: bool) -> Self {
        Self { symmetric, ..self }
    }

    /// Allows INT8 with no scales, which serves only for timing. Such an engine says so in every notice list.
    pub fn placeholder_scales(self, allow: bool) -> Self {
        Self { placeholder_scales: allow, ..self }
    }

    /// Builds for a GPU such as `sm_87` rather than the one in this machine, which then need not have any.
    pub fn gpu_arch(self, arch: &str) -> Self {
        Self { gpu_arch: Some(arch.into()), ..self }
    }

    /// The engine uses no CPU instructions above this set. The reference of a comparison is not capped.
    pub fn max_instruction_set(self, set: InstructionSet) -> Self {
        Self { instruction_set: Some(set), ..self }
    }

    /// The NVRTC library, or its folder, if it is not in a usual place.
    pub fn nvrtc(mut self, path: impl AsRef<Path>) -> Self {
        self.compiler.nvrtc = Some(path.as_ref().into());
        self
    }

    /// Keeps compiled GPU kernels in this folder for later builds, up to 512 MiB. It never changes an engine, builds may
    /// share it, and a folder that cannot be written is no error. By default nothing is kept.
    pub fn kernel_cache(mut self, folder: impl AsRef<Path>) -> Self {
        self.compiler.cache = Some(folder.as_ref().into());
        self
    }

    /// The threads of each CPU context; by default, as many as the process may use. Results do not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Whether to run [`Engine::self_test`]. By default, building does and loading does not.
    pub fn self_test(self, run: bool) -> Self {
        Self { self_test: Some(run), ..self }
    }

    /// Keeps text in the engine, for [`crate::EngineInfo::annotations`].
    #[doc(hidden)]
    pub fn annotate(mut self, subject: &str, text: String) -> Self {
        self.annotations.insert(subject.into(), text);
        self
    }

    /// Supplies an operator to the engines that are loaded. A network keeps those that it was loaded with.
    pub fn custom_layer(mut self, operator: &str, layer: Arc<dyn CustomLayer>) -> Self {
        self.custom_layers.0.insert(operator.into(), layer);
        self
    }

    /// Calls `report`, perhaps from several threads, as long work goes on.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    pub fn build(&self, network: &Network) -> Result<Engine> {
        self.check()?;
        self.check_tuning()?;
        let build = || {
            let scales = self.scales_for(network);
            let durable = match self.check_dla_options()? {
                Some(target) => self.durable_for_dla(network, target, scales)?,
                None => self.durable(network, scales)?,
            };
            let durable = Durable { annotations: self.annotations.clone(), ..durable };
            let (planned, disposable) = self.plan(&durable, self.gpu_arch.as_deref(), &Disposable::default())?;
            let foreign = self.gpu_arch.as_deref().and_then(|arch| tenon_cuda::can_run(arch).err());
            let tests = self.self_test.unwrap_or(true);
            let untested = foreign.iter().filter(|_| tests).map(|cause| {
                format!(
                    "the self-test was not run, because {}; run it when loading on the target",
                    cause.diagnostics()[0].message
                )
            });
            self.finish(durable, disposable, planned, untested.collect(), tests && foreign.is_none())
        };
        build().map_err(|error| about(error, &network.path))
    }

    pub(crate) fn scales_for(&self, network: &Network) -> Option<Scales> {
        self.scales.as_ref().map(|scales| tenon_quant::by_tensor_name(network.graph(), scales))
    }

    fn durable(&self, network: &Network, scales: Option<Scales>) -> Result<Durable> {
        let (device, precision, symmetric) = (self.device, self.precision.unwrap_or_default(), self.symmetric);
        let layer_precisions = self.resolve_precisions(network.graph())?;
        let (scales, placeholder_scales) =
            self.resolve_scales(network.graph(), scales, precision, &layer_precisions)?;
        let variants = network.variants.clone();
        let mut durable = Durable {
            variants,
            device,
            precision,
            layer_precisions,
            scales,
            symmetric,
            placeholder_scales,
            ..Durable::default()
        };
        // Scaling a tensor would move it off its grid.
        if durable.layer_precisions.uses(Precision::Fp16, precision) && !int8::is_used(&durable) {
            for variant in &mut durable.variants {
                variant.peaks = self.find_peaks(&variant.graph)?;
            }
        }
        Ok(durable)
    }

    /// Loads an engine, which keeps the device and precision that it was built with.
    ///
    /// If its plan does not suit this machine or release, a new one is made, and [`Engine::notices`] says so.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.check()?;
        self.load_contents(&file::keep(path.as_ref())?, path.as_ref())
    }

    /// As [`Self::load`], from a file's contents or [`Engine::to_bytes`].
    pub fn load_bytes(&self, bytes: Vec<u8>) -> Result<Engine> {
        self.check()?;
        self.load_contents(&bytes.into(), Path::new(""))
    }

    fn load_contents(&self, contents: &Bytes, path: &Path) -> Result<Engine> {
        let untimed = self.untimed();
        let load = || {
            crate::refuse_tensorrt(contents)?;
            let (mut durable, stored) = engine_file::read(contents)?;
            durable.variants.iter_mut().try_for_each(|variant| self.custom_layers.bind(&mut variant.graph))?;
            if let Some(dla) = &mut durable.dla {
                (dla.core, dla.exact) = (self.dla.core.unwrap_or(dla.core), self.dla.exact || dla.exact);
                check_core(dla.target, dla.core)?;
            }
            let stored = stored.unwrap_or_default();
            let (mut notices, older_gpu) = (Vec::new(), stored.kernel_target());
            let (planned, disposable) = match untimed.plan(&durable, None, &stored) {
                Err(error) if error.kind() == ErrorKind::Device && tenon_cuda::can_run(older_gpu).is_ok() => {
                    let older = untimed.plan(&durable, Some(older_gpu), &stored).map_err(|_| error)?;
                    notices.push(format!(
                        "the kernels were made for {older_gpu}; with NVRTC, faster ones could be made for this GPU"
                    ));
                    older
                }
                planned => planned?,
            };
            if !stored.has_same_plan(&disposable) {
                let origin = match stored.release.as_str() {
                    "" => "by another release".into(),
                    release => format!("for {} by tenon {release}", stored.describe_targets()),
                };
                notices.push(format!(
                    "the engine's plan was made {origin}, and has been rebuilt for {}",
                    disposable.describe_targets()
                ));
            }
            self.finish(durable, disposable, planned, notices, self.self_test.unwrap_or(false))
        };
        load().map_err(|error| about(error, path))
    }

    fn find_peaks(&self, graph: &Graph) -> Result<Vec<Peak>> {
        self.report(Progress::new("measuring ranges", 0, 1));
        let (plan, mut executor) = self.fp32_executor(&tenon_opt::optimise(graph)?)?;
        range::find_peaks(graph, &plan, &mut *executor)
    }

    /// Runs `graph` as it is on the CPU, for work that looks at the tensors between steps.
    pub(crate) fn fp32_executor(&self, graph: &Graph) -> Result<(Arc<Plan>, Box<dyn Executor>)> {
        let (backend, shifts) = (tenon_cpu::backend(self.instruction_set), vec![0; graph.values.len()]);
        // A fused step would hide the tensors within it, and a skipped tap the reference's NaNs.
        let layouts = Layouts {
            fuses_arithmetic: false,
            attends: |_, _| false,
            joins: |_| false,
            skips_zero_taps: false,
            ..backend.layouts(Precision::Fp32)
        };
        let plan = Arc::new(lower(graph, layouts, &shifts, &LayerPrecisions::default())?);
        let executor = backend.load(&[Chosen::best(Arc::clone(&plan))], &[])?.executor(self.thread_count())?;
        Ok((plan, executor))
    }

    pub(crate) fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.threads.is_some_and(|threads| !(1..=MAX_THREADS).contains(&threads)) {
            Err(Error::input("option", format!("the number of threads must be from 1 to {MAX_THREADS}"))
                .help("leave it out to use as many as the process may"))
        } else if self.gpu_arch.is_some() && self.device != Device::Cuda && !self.dla.uses_gpu() {
            Err(Error::input("option", format!("a GPU architecture was given for the {} device", self.device))
                .help(if self.device == Device::Dla { "add --fallback cuda" } else { "add --device cuda" }))
        } else {
            self.check_precisions()
        }
    }

    fn backend(&self, device: Device, gpu_arch: Option<&str>) -> Result<Option<Box<dyn Backend>>> {
        Ok(match device {
            Device::Cpu => Some(tenon_cpu::backend(self.instruction_set)),
            Device::Cuda => {
                let arch = gpu_arch.map_or_else(tenon_cuda::device_arch, |arch| Ok(arch.into()))?;
                Some(tenon_cuda::backend(&arch, self.compiler.clone())?)
            }
            _ => None,
        })
    }

    /// The plan is always derived from the verified graph, so no offset or shape from a file ever reaches a kernel.
    pub(crate) fn plan(
        &self,
        durable: &Durable,
        gpu_arch: Option<&str>,
        stored: &Disposable,
    ) -> Result<(Planned, Disposable)> {
        // These devices have no arena, and keep a second copy of what they pass on.
        for variant in durable.variants.iter().filter(|_| !durable.device.can_host()) {
            limits::check_memory(2 * variant.graph.peak_bytes(), "a run")?;
        }
        if let Some(settings) = &durable.dla {
            return self.plan_parts(durable, settings, gpu_arch, stored);
        }
        let backend = self.backend(durable.device, gpu_arch)?;
        let (mut plans, mut planned, mut pool) = (Vec::new(), Planned::default(), ConstantPool::default());
        let is_quantised = int8::is_used(durable);
        for Variant { graph: original, peaks, .. } in
            durable.variants.iter().filter(|_| backend.is_some() || is_quantised)
        {
            let mut graph = tenon_opt::optimise(original)?;
            let mut notice = if is_quantised { int8::apply(&mut graph, original, durable)? } else { None };
            if durable.variants.len() > 1 {
                pool.share(&mut graph);
            }
            if let Some(backend) = &backend {
                let shifts = range::shifts(&graph, peaks);
                plans.push(lower(&graph, backend.layouts(durable.precision), &shifts, &durable.layer_precisions)?);
                notice = notice.or(range::first_at_risk(peaks, &shifts).map(|peak| {
                    format!(
                        "`{}` exceeded 2^{} on a test input, and FP16 ends at 2^16; if outputs are not finite, use fp32",
                        graph[peak.value].name,
                        peak.exponent - 1
                    )
                }));
            }
            planned.notices.extend(notice.filter(|_| planned.notices.is_empty()));
            planned.quantised.extend(is_quantised.then_some(graph));
        }
        let Some(backend) = backend else {
            return Ok((planned, Disposable { target: durable.device.to_string(), ..Disposable::of_this_release() }));
        };
        align_taps(&mut plans);
        self.compile(backend, plans.into_iter().map(Chosen::best).collect(), planned, stored)
    }

    fn compile(
        &self,
        backend: Box<dyn Backend>,
        mut plans: Vec<Chosen>,
        mut planned: Planned,
        stored: &Disposable,
    ) -> Result<(Planned, Disposable)> {
        let describe =
            |plans: &[Chosen]| plans.iter().map(|plan| describe_steps(&*backend, plan)).collect::<Result<_>>();
        // Every refusal comes before anything is timed.
        let usual = describe(&plans)?;
        let tuned = self.choose_by_timing(&*backend, &mut plans, stored)?;
        let steps = if tuned.steps > 0 { describe(&plans)? } else { usual };
        let known = if tuned.kernels.is_empty() { &stored.kernels } else { &tuned.kernels };
        let kernels = backend.compile(&plans, known, &|progress| self.report(progress))?;
        planned.notices.extend(tuned.notices);
        let arena_bytes = plans.iter().map(|chosen| chosen.plan.arena_bytes).max().unwrap_or(0);
        let disposable = Disposable {
            target: backend.target(),
            steps,
            tuned_steps: tuned.steps,
            arena_bytes,
            kernels,
            ..Disposable::of_this_release()
        };
        Ok((Planned { backend: Some(backend), plans, timing_cache: tuned.cache, ..planned }, disposable))
    }

    fn finish(
        &self,
        durable: Durable,
        disposable: Disposable,
        planned: Planned,
        mut notices: Vec<String>,
        test: bool,
    ) -> Result<Engine> {
        notices.extend_from_slice(&durable.variants[0].graph.source.notices);
        notices.extend(self.imitation_notices(&durable));
        if durable.placeholder_scales {
            notices.push("the INT8 scales are placeholders: the times hold, but the outputs mean nothing".into());
        }
        notices.extend(planned.notices.clone());
        let is_dla_in_fp16 = durable.device == Device::Dla && !int8::is_used(&durable);
        let mut engine = Engine::new(durable, disposable, planned, notices, self.thread_count());
        if test {
            let error = engine.run_self_test(&|progress| self.report(progress))?.worst_error;
            if is_dla_in_fp16 && error > tenon_dla::engine::TOLERANCE {
                engine.warn(format!("on the self-test's input, the DLA's rounding alone puts an output off by {error:.1e}: values cancel, or are too small for FP16 or the tables; check real inputs with `tenon eval`"));
            }
        }
        Ok(engine)
    }

    pub(crate) fn report(&self, progress: Progress) {
        self.progress.iter().for_each(|report| report(progress));
    }
}

/// A missing device is not the file's fault.
fn about(error: Error, path: &Path) -> Error {
    if error.kind() == ErrorKind::Device { error } else { in_file(error, path) }
}
