//! An optional binary operator followed by an optional activation, over any strides.

use tenon_ir::{Binary, Unary};
use tenon_runtime::{Plan, Step};

use super::grid::{Axis, Grid};
use super::{Kernel, Memory};
use crate::simd::{Simd, math};

const ELEMENTS_PER_TASK: usize = 4096;

pub(super) struct Elementwise<S> {
    s: S,
    grid: Grid,
    /// Of the output and the two inputs. With no operator, the inputs are the same.
    addresses: [usize; 3],
    op: Option<Binary>,
    activation: Option<Unary>,
}

impl<S: Simd> Elementwise<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, op: Option<Binary>) -> Self {
        let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
        let axes = Axis::merge(&step.output.shape, &step.output.memory_order(), &views.map(|view| &view.strides[..]));
        let addresses = views.map(|view| plan.address(view));
        Self { s, grid: Grid::new(axes, ELEMENTS_PER_TASK), addresses, op, activation: step.epilogue.after }
    }
}

impl<S: Simd> Kernel for Elementwise<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (s, patch, op, activation) = (self.s, self.grid.patch(task), self.op, self.activation);
        let ([output, a, b], steps) = (self.addresses.map(|address| memory.floats(address)), patch.columns.strides);
        s.enter(
            #[inline(always)]
            || {
                for row in 0..patch.rows.extent {
                    for column in (0..patch.columns.extent).step_by(S::LANES) {
                        let lanes = S::LANES.min(patch.columns.extent - column);
                        // SAFETY: the patch lies inside the three views.
                        unsafe {
                            let mut x = s.load_strided(a.offset(patch.offset(1, row, column)), steps[1], lanes);
                            if let Some(op) = op {
                                x = math::binary(
                                    s,
                                    op,
                                    x,
                                    s.load_strided(b.offset(patch.offset(2, row, column)), steps[2], lanes),
                                );
                            }
                            let output = output.offset(patch.offset(0, row, column));
                            s.store_strided(output, steps[0], math::maybe_unary(s, activation, x), lanes);
                        }
                    }
                }
            },
        );
    }
}
