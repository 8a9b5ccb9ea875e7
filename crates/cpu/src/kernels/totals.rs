//! Each channel's sum or mean over a large picture, in one pass through memory.
//!
//! An early task sums a run of pixels, and a later one adds up a picture's runs in their order.

use tenon_ir::Reduction;
use tenon_runtime::{Plan, Step, Work};

use super::grid::Axis;
use super::softmax::VECTORS_PER_PART;
use super::{Kernel, Memory, Scratch};
use crate::simd::Simd;

/// A smaller picture stays in cache, where the general kernel's pass for each vector of channels costs little.
const MIN_PIXELS: usize = 4 * RUN_PIXELS;
/// Sums no longer than the general kernel's, which keeps their rounding as small.
const RUN_PIXELS: usize = VECTORS_PER_PART;
/// Vectors that are summed side by side.
const TOGETHER: usize = 4;

pub(super) struct Totals<S> {
    s: S,
    /// Of the output and the input, as are the axes' strides.
    addresses: [usize; 2],
    pictures: Vec<Axis>,
    pixels: Axis,
    channels: usize,
    divisor: f32,
}

impl<S: Simd> Totals<S> {
    /// For a step on floats.
    pub fn new(s: S, plan: &Plan, step: &Step) -> Option<Self> {
        let Work::Reduce(kind @ (Reduction::Sum | Reduction::Mean)) = step.work else { return None };
        let (input, output) = (&step.inputs[0], &step.output);
        let (reduced, kept): (Vec<_>, Vec<_>) = input.memory_order().into_iter().partition(|&axis| step.reduces(axis));
        let [reduced, mut pictures] =
            [reduced, kept].map(|axes| Axis::merge(&input.shape, &axes, &[&output.strides, &input.strides]));
        let ([pixels], channels) = (reduced.try_into().ok()?, pictures.pop()?);
        let Axis { extent, .. } = pixels;
        (extent >= MIN_PIXELS && channels.strides[..2] == [1, 1]).then(|| Self {
            s,
            addresses: [output, input].map(|view| plan.address(view)),
            pictures,
            pixels,
            channels: channels.extent,
            divisor: if kind == Reduction::Mean { extent as f32 } else { 1.0 },
        })
    }

    fn runs(&self) -> usize {
        self.pixels.extent.div_ceil(RUN_PIXELS)
    }

    /// Stores each channel's sum over some rows, divided by `divisor`.
    #[inline(never)]
    unsafe fn add_rows(&self, first: *const f32, rows: Axis, divisor: f32, to: *mut f32) {
        let s = self.s;
        s.enter(
            #[inline(always)]
            || {
                for start in (0..self.channels).step_by(TOGETHER * S::LANES) {
                    // Past the last vector, that one repeats.
                    let last = (self.channels - 1) / S::LANES * S::LANES;
                    let columns: [_; TOGETHER] = std::array::from_fn(|i| last.min(start + i * S::LANES));
                    let lanes = columns.map(|column| S::LANES.min(self.channels - column));
                    let mut sums = [s.splat(0.0); TOGETHER];
                    // SAFETY: the caller vouches for the channels of each row, and for those at `to`.
                    unsafe {
                        for row in (0..rows.extent as isize).map(|row| first.offset(row * rows.strides[1])) {
                            for i in 0..TOGETHER {
                                sums[i] = s.add(sums[i], s.load_first(row.add(columns[i]), lanes[i]));
                            }
                        }
                        for i in 0..TOGETHER {
                            s.store_first(to.add(columns[i]), s.div(sums[i], s.splat(divisor)), lanes[i]);
                        }
                    }
                }
            },
        );
    }
}

impl<S: Simd> Kernel for Totals<S> {
    fn early_tasks(&self) -> usize {
        self.tasks() * self.runs()
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        let (picture, first) = (task / self.runs(), task % self.runs() * RUN_PIXELS);
        let offset = Axis::offsets(&self.pictures, picture)[1] + first as isize * self.pixels.strides[1];
        let run = Axis { extent: RUN_PIXELS.min(self.pixels.extent - first), ..self.pixels };
        // SAFETY: the run lies inside the input, and `scratch` asked for a row for each early task.
        unsafe {
            let input = memory.floats(self.addresses[1]).offset(offset);
            self.add_rows(input, run, 1.0, memory.shared.add(task * self.channels));
        }
    }

    fn tasks(&self) -> usize {
        Axis::count(&self.pictures)
    }

    unsafe fn run(&self, picture: usize, memory: Memory) {
        let runs = Axis { extent: self.runs(), strides: [0, self.channels as isize, 0, 0] };
        // SAFETY: the early tasks have filled these rows, and the picture's channels lie inside the output.
        unsafe {
            let output = memory.floats(self.addresses[0]).offset(Axis::offsets(&self.pictures, picture)[0]);
            self.add_rows(memory.shared.add(picture * runs.extent * self.channels), runs, self.divisor, output);
        }
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: self.early_tasks() * self.channels, own: 0 }
    }
}
