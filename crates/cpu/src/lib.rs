//! The CPU back end: kernels for each step of a plan, and the threads that run them.

mod executor;
mod isa;
mod kernels;
mod memory;
mod pool;
mod simd;

use std::sync::Arc;

use tenon_ir::{DType, Element, Result};
use tenon_runtime::{Backend, Chosen, CompiledKernel, Layouts, Precision, Program, Report, Step, Tactic};

use executor::CpuProgram;
pub use isa::InstructionSet;
use isa::with_simd;
use simd::Simd;

/// The back end for the fastest instruction set that this CPU has and that is not above `cap`.
pub fn backend(cap: Option<InstructionSet>) -> Box<dyn Backend> {
    let set = InstructionSet::best(cap);
    with_simd!(set, |simd| Box::new(Cpu { set, simd }) as Box<dyn Backend>).expect("`best` gives an available set")
}

/// Whether that back end has instructions for a 16-bit precision, rather than imitating it.
pub fn has_arithmetic(cap: Option<InstructionSet>, precision: Precision) -> bool {
    with_simd!(InstructionSet::best(cap), |simd| kernels::has_arithmetic(simd, precision)) == Some(true)
}

struct Cpu<S> {
    set: InstructionSet,
    simd: S,
}

impl<S: Simd> Backend for Cpu<S> {
    fn target(&self) -> String {
        self.set.to_string()
    }

    fn layouts(&self, precision: Precision) -> Layouts {
        Layouts {
            precision,
            half: DType::F32,
            byte: |_| <simd::Byte as Element>::DTYPE,
            // Integer kernels take channels in fours, and then a row of a window is one run.
            pitch: |channels, dtype| if dtype.size() == 1 { channels.next_multiple_of(4) } else { channels },
            pictures_write_anywhere: false,
            converted_channels: 0,
            fuses_arithmetic: true,
            merges_siblings: false,
            attends: |_, head_size| head_size > 0,
            joins: if precision == Precision::Fp32 { kernels::chain::suits::<S> } else { |_| false },
            overlaps: None,
            kept_bytes: 24 << 20,
            skips_zero_taps: true,
        }
    }

    fn tactics(&self, step: &Step) -> Result<Vec<Tactic>> {
        let tactic = |choice: kernels::Choice| Tactic { name: choice.name::<S>(step), tensor_cores: false };
        Ok(kernels::choices(self.simd, step).into_iter().map(tactic).collect())
    }

    fn compile(&self, _: &[Chosen], _: &[CompiledKernel], _: Report<'_>) -> Result<Vec<CompiledKernel>> {
        Ok(Vec::new())
    }

    fn load(&self, plans: &[Chosen], _: &[CompiledKernel]) -> Result<Arc<dyn Program>> {
        Ok(Arc::new(CpuProgram::new(self.simd, plans)?))
    }
}
