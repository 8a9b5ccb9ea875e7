//! Each channel's sum or mean over a large picture, in one pass through memory.
//!
//! An early task sums a run of pixels, and a later one adds up a picture's runs in their order.

use tenon_ir::{DType, Reduction};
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

/// The pictures, the pixels and the number of channels.
fn axes(step: &Step) -> Option<(Vec<Axis>, Axis, usize)> {
    let [reduced, mut pictures] = Axis::reduced_and_kept(step);
    let (&[pixels], channels) = (&reduced[..], pictures.pop()?) else { return None };
    (pixels.extent >= MIN_PIXELS && channels.strides[..2] == [1, 1]).then_some((pictures, pixels, channels.extent))
}

pub(super) fn suits(step: &Step) -> bool {
    let sums = matches!(step.work, Work::Reduce(Reduction::Sum | Reduction::Mean));
    sums && step.output.dtype == DType::F32 && axes(step).is_some()
}

impl<S: Simd> Totals<S> {
    const BLOCK: usize = TOGETHER * S::LANES;

    pub fn new(s: S, plan: &Plan, step: &Step) -> Self {
        let (pictures, pixels, channels) = axes(step).expect("`suits` found them");
        let divisor = if matches!(step.work, Work::Reduce(Reduction::Mean)) { pixels.extent as f32 } else { 1.0 };
        let addresses = [&step.output, &step.inputs[0]].map(|view| plan.address(view));
        Self { s, addresses, pictures, pixels, channels, divisor }
    }

    fn runs(&self) -> usize {
        self.pixels.extent.div_ceil(RUN_PIXELS)
    }

    fn blocks(&self) -> usize {
        self.channels.div_ceil(Self::BLOCK)
    }

    /// For one block of channels, stores the sums over some rows, divided by `divisor`.
    #[inline(never)]
    unsafe fn add_rows(&self, block: usize, first: *const f32, rows: Axis, divisor: f32, to: *mut f32) {
        // Past the last vector, that one repeats.
        let (s, last) = (self.s, (self.channels - 1) / S::LANES * S::LANES);
        let columns: [_; TOGETHER] = std::array::from_fn(|i| last.min(block * Self::BLOCK + i * S::LANES));
        let lanes = columns.map(|column| S::LANES.min(self.channels - column));
        s.enter(
            #[inline(always)]
            // SAFETY: the caller vouches for the channels of each row, and for those at `to`.
            || unsafe {
                // The next run is fetched meanwhile.
                let (mut sums, lead) = ([s.splat(0.0); TOGETHER], RUN_PIXELS as isize * rows.strides[1]);
                for row in (0..rows.extent as isize).map(|row| first.offset(row * rows.strides[1])) {
                    for i in 0..TOGETHER {
                        s.prefetch(row.wrapping_offset(lead).wrapping_add(columns[i]).cast());
                        sums[i] = s.add(sums[i], s.load_first(row.add(columns[i]), lanes[i]));
                    }
                }
                for i in 0..TOGETHER {
                    s.store_first(to.add(columns[i]), s.div(sums[i], s.splat(divisor)), lanes[i]);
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
        let (run, block) = (task / self.blocks(), task % self.blocks());
        let (picture, first) = (run / self.runs(), run % self.runs() * RUN_PIXELS);
        let offset = Axis::offsets(&self.pictures, picture)[1] + first as isize * self.pixels.strides[1];
        let pixels = Axis { extent: RUN_PIXELS.min(self.pixels.extent - first), ..self.pixels };
        // SAFETY: the run lies inside the input, and `scratch` asked for a row for each run.
        unsafe {
            let input = memory.floats(self.addresses[1]).offset(offset);
            self.add_rows(block, input, pixels, 1.0, memory.shared.add(run * self.channels));
        }
    }

    fn tasks(&self) -> usize {
        Axis::count(&self.pictures) * self.blocks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (picture, block) = (task / self.blocks(), task % self.blocks());
        let runs = Axis { extent: self.runs(), strides: [0, self.channels as isize, 0, 0] };
        // SAFETY: the early tasks have filled these rows, and the picture's channels lie inside the output.
        unsafe {
            let output = memory.floats(self.addresses[0]).offset(Axis::offsets(&self.pictures, picture)[0]);
            self.add_rows(block, memory.shared.add(picture * runs.extent * self.channels), runs, self.divisor, output);
        }
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: Axis::count(&self.pictures) * self.runs() * self.channels, own: 0 }
    }
}
