//! An optional binary operator followed by an optional activation, over any strides.

use tenon_ir::{Binary, Unary};
use tenon_runtime::{Plan, Step};

use super::bytes::Format;
use super::grid::{Axis, Grid, Patch};
use super::{Kernel, Memory};
use crate::simd::{Simd, math};

const ELEMENTS_PER_TASK: usize = 4096;

pub(super) struct Elementwise<S> {
    s: S,
    grid: Grid,
    /// Of the output and the two inputs. With no operator, the inputs are the same.
    addresses: [usize; 3],
    formats: [Format; 3],
    op: Option<Binary>,
    activation: Option<Unary>,
}

impl<S: Simd> Elementwise<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, op: Option<Binary>) -> Self {
        let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
        let axes = Axis::merge(&step.output.shape, &step.output.memory_order(), &views.map(|view| &view.strides[..]));
        let addresses = views.map(|view| plan.address(view));
        Self {
            s,
            grid: Grid::new(axes, ELEMENTS_PER_TASK),
            addresses,
            formats: views.map(Format::of),
            op,
            activation: step.epilogue.after,
        }
    }

    #[inline(always)]
    unsafe fn patch(&self, patch: &Patch, [to, first, second]: [Format; 3], memory: Memory) {
        let (s, op, activation, steps) = (self.s, self.op, self.activation, patch.columns.strides);
        let [output, a, b] = self.addresses.map(|address| memory.floats(address));
        for row in 0..patch.rows.extent {
            for column in (0..patch.columns.extent).step_by(S::LANES) {
                let lanes = S::LANES.min(patch.columns.extent - column);
                // SAFETY: the patch lies inside the three views.
                unsafe {
                    let mut x = first.load(s, first.advance(a, patch.offset(1, row, column)), steps[1], lanes);
                    if let Some(op) = op {
                        let y = second.load(s, second.advance(b, patch.offset(2, row, column)), steps[2], lanes);
                        x = math::binary(s, op, x, y);
                    }
                    let output = to.advance(output, patch.offset(0, row, column));
                    to.store(s, output, steps[0], math::maybe_unary(s, activation, x), lanes);
                }
            }
        }
    }
}

impl<S: Simd> Kernel for Elementwise<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                match self.formats {
                    // A copy of the loop that tests no formats.
                    [Format(None), Format(None), Format(None)] => self.patch(&patch, [Format(None); 3], memory),
                    formats => self.patch(&patch, formats, memory),
                }
            },
        );
    }
}
