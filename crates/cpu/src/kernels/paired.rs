//! Convolutions and dense layers on 16-bit floats. Tensors lie in FP32 between steps, so the input is first rounded into
//! scratch memory, where the direct kernel reads two channels at a time.

use std::slice;

use bytemuck::Zeroable;
use tenon_runtime::{Convolution, Plan, Precision, Step};

use super::conv::{CACHED_WEIGHT_BYTES, Direct, WEIGHT_BOUND_PIXELS};
use super::grid::Axis;
use super::tile::TileShape;
use super::{Kernel, Memory, Picture, Products, Scratch};
use crate::simd::Simd;
use crate::simd::pairs::{Half, Pairs};

const ELEMENTS_PER_TASK: usize = 8192;
/// Rounding one input takes about as long as this many products.
const ROUNDING_COST: f64 = 16.0;
/// Shorter runs of channels are rounded one by one.
const MIN_DEPTH: usize = 8;
/// With fewer outputs to a group, rounding the input costs more than it saves. Such layers are also often a network's
/// last, where a few sums that cancel decide the error.
const MIN_WIDTH: usize = 8;
/// From here on, Winograd's larger tiles save more than half of the products.
const WINOGRAD_PIXELS: usize = 190;

/// Where the tactics on pairs stand among those in FP32.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rank {
    /// They imitate a precision, so speed is no reason to avoid them.
    Alone,
    First,
    AfterWinograd,
    Last,
}

/// The instruction set's own products in a precision, if it has any.
fn own_pairs<S: Simd>(s: S, precision: Precision) -> Option<S::Pairs> {
    s.pairs().filter(|_| <S::Pairs as Pairs>::Half::PRECISION == precision)
}

pub(crate) fn has_arithmetic<S: Simd>(s: S, precision: Precision) -> bool {
    own_pairs(s, precision).and_then(Pairs::speed).is_some()
}

pub(super) fn offer<S: Simd>(s: S, step: &Step, conv: &Convolution) -> Option<(Products, Rank)> {
    if conv.multipliers.is_some() || conv.width < MIN_WIDTH {
        return None;
    }
    let Some(pairs) = own_pairs(s, conv.precision) else {
        return (conv.precision == Precision::Bf16).then_some((Products::SoftBf16, Rank::Alone));
    };
    let (pixels, [rows, columns]) = (step.output.elements() / step.output.shape[1], &conv.phases[0]);
    let waits = pixels <= WEIGHT_BOUND_PIXELS && conv.weight_count() * size_of::<f32>() > CACHED_WEIGHT_BYTES;
    let products_per_input = step.multiply_adds() as f64 / step.inputs[0].elements() as f64;
    let gains = |speed: f64| conv.depth >= MIN_DEPTH && products_per_input * (1.0 - 1.0 / speed) >= ROUNDING_COST;
    let suits_winograd = pixels >= WINOGRAD_PIXELS && rows.taps.min(columns.taps) > 1;
    let rank = match pairs.speed() {
        Some(_) if waits => Rank::First,
        Some(speed) if gains(speed) && speed >= 2.0 && !suits_winograd => Rank::First,
        Some(speed) if gains(speed) => Rank::AfterWinograd,
        _ => Rank::Last,
    };
    Some((Products::Pairs, rank))
}

pub(super) struct Paired<D> {
    dot: D,
    direct: Direct<D>,
    address: usize,
    /// The input is runs of `run` neighbouring elements, one at each place of this nest. In the copy they follow one
    /// another, each padded to whole pairs.
    runs: Vec<Axis>,
    run: usize,
    runs_per_task: usize,
}

impl<S: Simd, D: Pairs<Simd = S>> Paired<D> {
    pub fn new(dot: D, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let (Picture { address, shape, .. }, from) = (Picture::new(plan, &step.inputs[0]), &step.inputs[0].strides);
        let [images, _, height, width] = shape;
        let pixel = conv.groups * conv.depth.next_multiple_of(2);
        let strides = [height * width * pixel, 1, width * pixel, pixel].map(|n| (n * size_of::<D::Half>()) as isize);
        let direct = Direct::reading(Picture { address: 0, shape, strides }, dot, plan, step, conv, tile);

        let (extents, from) = ([images, height, width, conv.groups], [from[0], from[2], from[3], conv.depth as isize]);
        let (mut runs, mut run) = (Axis::merge(&extents, &[0, 1, 2, 3], &[&from]), conv.depth);
        // Where neither side has gaps, longer runs fill more vectors.
        if let Some(inner) = runs.last_mut().filter(|inner| inner.strides[0] == run as isize && run % 2 == 0) {
            let joined = (2..=ELEMENTS_PER_TASK / run).rfind(|count| inner.extent % count == 0).unwrap_or(1);
            run *= joined;
            (inner.extent, inner.strides[0]) = (inner.extent / joined, run as isize);
        }
        Self { dot, direct, address, runs, run, runs_per_task: ELEMENTS_PER_TASK.div_ceil(run.max(1)) }
    }
}

impl<S: Simd, D: Pairs<Simd = S>> Kernel for Paired<D> {
    fn early_tasks(&self) -> usize {
        Axis::count(&self.runs).div_ceil(self.runs_per_task)
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        let (first, pitch) = (task * self.runs_per_task, self.run.next_multiple_of(2));
        self.dot.enter(
            #[inline(always)]
            || {
                for index in first..Axis::count(&self.runs).min(first + self.runs_per_task) {
                    // SAFETY: the run lies in the input, which no early task writes, and its copy is this task's alone.
                    let (from, to) = unsafe {
                        let from = memory.floats(self.address).offset(Axis::offsets(&self.runs, index)[0]);
                        let to = memory.shared.cast::<D::Half>().add(index * pitch);
                        (slice::from_raw_parts(from, self.run), slice::from_raw_parts_mut(to, pitch))
                    };
                    let (to, padding) = to.split_at_mut(self.run);
                    D::Half::round(to, from);
                    padding.iter_mut().take(1).for_each(|half| *half = Zeroable::zeroed());
                }
            },
        );
    }

    fn tasks(&self) -> usize {
        self.direct.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        // SAFETY: passed on from the caller; the early tasks have filled the picture that it reads.
        unsafe { self.direct.run(task, memory) }
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: Axis::count(&self.runs) * self.run.div_ceil(2), own: 0 }
    }

    fn weight_count(&self) -> usize {
        self.direct.weight_count()
    }

    fn pack(&self, packed: &mut [f32]) {
        self.direct.pack_floats(packed, |weights| {
            let mut halves = vec![D::Half::zeroed(); weights.len()];
            D::Half::round(&mut halves, &weights);
            halves.into()
        });
    }
}
