//! Turns a picture's three planes into pixels, as nearly every network's first step does.

use std::slice;

use tenon_ir::DType;
use tenon_runtime::{Plan, Step};

use super::grid::{Axis, Grid};
use super::{Kernel, Memory};
use crate::simd::Simd;

const PIXELS_PER_TASK: usize = 4096;
/// Shorter rows gain nothing from vectors.
const MIN_PIXELS: usize = 16;

pub(super) struct Planes<S> {
    s: S,
    /// Over the pixels.
    grid: Grid,
    /// Of the output and the input.
    addresses: [usize; 2],
    plane_pitch: isize,
}

impl<S: Simd> Planes<S> {
    /// `None` for any other copy.
    pub fn new(s: S, plan: &Plan, step: &Step) -> Option<Self> {
        let (output, input) = (&step.output, &step.inputs[0]);
        let mut axes = Axis::merge(&output.shape, &output.memory_order(), &[&output.strides, &input.strides]);
        let (channels, pixels) = (axes.pop()?, *axes.last()?);
        let suits = [output.dtype, input.dtype] == [DType::F32; 2]
            && (channels.extent, channels.strides[0]) == (3, 1)
            && pixels.strides[..2] == [3, 1]
            && pixels.extent >= MIN_PIXELS;
        suits.then(|| Self {
            s,
            grid: Grid::new(axes, PIXELS_PER_TASK),
            addresses: [output, input].map(|view| plan.address(view)),
            plane_pitch: channels.strides[1],
        })
    }
}

#[inline(always)]
fn interleave(pixels: &mut [[f32; 3]], first: &[f32], second: &[f32], third: &[f32]) {
    for (((pixel, &a), &b), &c) in pixels.iter_mut().zip(first).zip(second).zip(third) {
        *pixel = [a, b, c];
    }
}

impl<S: Simd> Kernel for Planes<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        let count = patch.columns.extent;
        self.s.enter(
            #[inline(always)]
            || {
                for row in 0..patch.rows.extent {
                    // SAFETY: the row lies in both views, which do not overlap, and this task alone writes it.
                    unsafe {
                        let [to, from] =
                            [0, 1].map(|i| memory.floats(self.addresses[i]).offset(patch.offset(i, row, 0)));
                        let plane = |index: isize| slice::from_raw_parts(from.offset(index * self.plane_pitch), count);
                        interleave(slice::from_raw_parts_mut(to.cast(), count), plane(0), plane(1), plane(2));
                    }
                }
            },
        );
    }
}
