//! The CUDA back end. Each step gets a kernel that is specialised for its shapes, compiled by NVRTC when the engine
//! is built. Running needs only the driver, which is loaded at run time.

mod arch;
mod codegen;
mod driver;
mod executor;
mod kernel_cache;
mod nvrtc;
pub mod versions;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use tenon_ir::{DType, Error, Result};
use tenon_runtime::{
    Backend, Chosen, CompiledKernel, Layouts, Precision, Program, Progress, Report, Step, Tactic, Work,
};

use arch::Arch;
use codegen::Launch;
use driver::Gpu;
use kernel_cache::KernelCache;
use nvrtc::Nvrtc;

/// The architecture of this machine's GPU, such as `sm_87`.
pub fn device_arch() -> Result<String> {
    Ok(Gpu::get()?.arch.to_string())
}

/// Whether this machine's GPU can run kernels that were made for `arch`.
pub fn can_run(arch: &str) -> Result<()> {
    Arch::parse(arch)?.check_runs_on(Gpu::get()?.arch)
}

/// How kernels are compiled.
#[derive(Clone, Default)]
pub struct Compiler {
    /// The library or its folder, if it is not in a usual place.
    pub nvrtc: Option<PathBuf>,
    /// A folder in which kernels are kept for later builds.
    pub cache: Option<PathBuf>,
}

/// Needs neither a GPU nor NVRTC until it is asked to load or to compile.
pub fn backend(arch: &str, compiler: Compiler) -> Result<Box<dyn Backend>> {
    Ok(Box::new(Cuda { arch: Arch::parse(arch)?, compiler }))
}

struct Cuda {
    arch: Arch,
    compiler: Compiler,
}

impl Cuda {
    /// For each plan, those of its steps.
    fn launches<'a>(&self, plans: &'a [Chosen]) -> Result<Vec<Vec<Launch<'a>>>> {
        let launch = |(step, choice)| codegen::launch(self.arch, step, codegen::choices(self.arch, step)[choice]);
        plans.iter().map(|chosen| chosen.steps().map(launch).collect()).collect()
    }
}

impl Backend for Cuda {
    fn target(&self) -> String {
        self.arch.to_string()
    }

    fn layouts(&self, precision: Precision) -> Layouts {
        Layouts {
            precision,
            half: DType::F16,
            byte: |grid| if grid.min == 0 { DType::U8 } else { DType::I8 },
            // Every pixel then starts where a wide load can.
            pitch: |channels, dtype| {
                let (narrowest, widest) = if dtype.size() == 1 { (4, 16) } else { (1, 8) };
                channels.next_multiple_of(channels.next_power_of_two().clamp(narrowest, widest))
            },
            pictures_write_anywhere: true,
            converted_channels: if self.arch.has_wgmma() { 4 } else { 0 },
            fuses_arithmetic: true,
            attends: if self.arch.has_mma() { codegen::attention::has_kernel } else { |_, _| false },
            // Only on Hopper were these three measured to gain.
            merges_siblings: self.arch.has_wgmma(),
            joins: if self.arch.has_wgmma() { |step| codegen::gains_by_joining(Arch::HOPPER, step) } else { |_| false },
            overlaps: self.arch.has_wgmma().then_some(codegen::gains_by_overlapping),
            kept_bytes: 0,
            skips_zero_taps: true,
        }
    }

    fn tactics(&self, step: &Step) -> Result<Vec<Tactic>> {
        let too_large = |cause| Err(Error::input("limit.size", cause).help("use a smaller batch or picture"));
        if step.views().any(|view| view.span().end > i32::MAX as usize) {
            return too_large("with its channels padded, a tensor is too large for 32-bit offsets");
        }
        if let Work::Custom(custom) = &step.work {
            codegen::custom::kernel(custom)?;
        }
        let choices = codegen::choices(self.arch, step);
        if !choices.iter().all(|choice| choice.can_number_threads(step)) {
            return too_large("it needs more threads than 32 bits can number");
        }
        Ok(choices.into_iter().map(|choice| choice.tactic(step)).collect())
    }

    fn code_hashes(&self, step: &Step) -> Result<Vec<u64>> {
        let hash = |choice| Ok(codegen::launch(self.arch, step, choice)?.source_hash());
        codegen::choices(self.arch, step).into_iter().map(hash).collect()
    }

    fn compile(&self, plans: &[Chosen], stored: &[CompiledKernel], report: Report<'_>) -> Result<Vec<CompiledKernel>> {
        let (launches, steps) = (self.launches(plans)?, plans.iter().flat_map(|chosen| &chosen.plan.steps));
        let mut missing: BTreeMap<_, _> =
            launches.iter().flatten().zip(steps).map(|pair| (pair.0.source_hash(), pair)).collect();
        let mut kernels: Vec<_> =
            stored.iter().filter(|kernel| missing.remove(&kernel.source_hash).is_some()).cloned().collect();
        if !missing.is_empty() {
            let (nvrtc, done) = (Nvrtc::find(self.compiler.nvrtc.as_deref(), self.arch)?, AtomicUsize::new(0));
            let open = |folder| nvrtc.identity().map(|identity| KernelCache::new(folder, &identity));
            let cache = self.compiler.cache.as_deref().map(open).transpose()?;
            let count = |done| report(Progress::new("compiling kernels", done, missing.len()));
            count(0);
            let compile = |(source_hash, (launch, step)): (&u64, &(&Launch<'_>, &Step))| {
                let compile = || nvrtc.compile(&launch.source).map_err(|error| error.layer(&step.layers[0]));
                let (binary, portable) =
                    cache.as_ref().map_or_else(compile, |cache| cache.get_or(&launch.source, compile))?;
                count(done.fetch_add(1, Ordering::Relaxed) + 1);
                Ok(CompiledKernel { source_hash: *source_hash, binary, portable })
            };
            kernels.extend(missing.par_iter().map(compile).collect::<Result<Vec<_>>>()?);
            cache.iter().for_each(KernelCache::trim);
        }
        kernels.sort_by_key(|kernel| kernel.source_hash);
        Ok(kernels)
    }

    fn load(&self, plans: &[Chosen], kernels: &[CompiledKernel]) -> Result<Arc<dyn Program>> {
        let gpu = Gpu::get()?;
        self.arch.check_runs_on(gpu.arch)?;
        Ok(Arc::new(executor::CudaProgram::new(gpu, self.arch, plans, &self.launches(plans)?, kernels)?))
    }
}

#[cfg(test)]
mod tests {
    use tenon_ir::text;
    use tenon_runtime::lower;

    use super::*;

    /// Of the last step, on Hopper.
    fn tactics(source: &str, precision: Precision) -> Result<Vec<Tactic>> {
        let (graph, backend) = (text::parse(source).unwrap(), backend("sm_90", Compiler::default()).unwrap());
        let plan = lower(&graph, backend.layouts(precision), &vec![0; graph.values.len()], &Default::default());
        backend.tactics(plan.unwrap().steps.last().unwrap())
    }

    /// Each of the 64 phases gets four threads for a picture, though most have one result.
    #[test]
    fn a_deconvolution_with_more_threads_than_32_bits_is_refused() {
        let tactics = |images: usize| {
            let source = format!(
                "%x = input : f32[{images},1,1,1]\n%w = const : f32[1,1,9,9]\n%b = const : f32[1]
                 %y = deconv(window:(kernel:(9,9),stride:(8,8))) %x %w %b\noutput \"y\" %y"
            );
            tactics(&source, Precision::Fp32)
        };
        assert!(tactics((1 << 24) - 1).is_ok());
        assert!(tactics(20 << 20).unwrap_err().to_string().contains("more threads"));
    }

    /// The picture fits, but the offsets of the rows of padding around it do not.
    #[test]
    fn a_patch_is_not_offered_beyond_32_bit_offsets() {
        let has_patch = |width: usize| {
            let source = format!(
                "%x = input : f32[1,16,2,{width}]\n%w = const : f32[16,16,3,3]\n%b = const : f32[16]
                 %y = conv(window:(kernel:(3,3),stride:(1,2),pad_before:(1,1),pad_after:(1,1)),groups:1) %x %w %b
                 output \"y\" %y"
            );
            tactics(&source, Precision::Fp16).unwrap().iter().any(|tactic| tactic.name.contains("patch"))
        };
        assert!(has_patch(1 << 16) && !has_patch(1 << 25));
    }
}
