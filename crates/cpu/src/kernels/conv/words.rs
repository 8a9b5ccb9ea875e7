//! Convolution of bytes that are too large to be added in pairs, such as signed ones and a picture's. The input is first
//! widened into scratch memory, so that the products need not widen it again for every panel.

use std::ops::Range;
use std::slice;

use tenon_runtime::{Convolution, Plan, Step};

use super::packing::pack_bias_and_multipliers;
use super::{Direct, WEIGHT_BOUND_PIXELS, tiles_on_bytes};
use crate::kernels::tile::TileShape;
use crate::kernels::{Kernel, Memory, Picture, Scratch};
use crate::simd::dot::{Dot, Words};
use crate::simd::{Byte, Simd};

const WORDS_PER_TASK: usize = 16384;
/// With fewer for each input, the copy costs more than it saves.
const MIN_PRODUCTS: usize = 24;
/// Shorter sums are better finished within their tiles.
const MIN_TERMS: usize = 48;

/// The tiles that can run a layer, the best first.
pub(in crate::kernels) fn tiles<S: Simd>(conv: &Convolution) -> impl Iterator<Item = TileShape> {
    tiles_on_bytes::<S>(conv, Words::<S>::ACCUMULATORS).filter(|_| S::HAS_WORDS)
}

/// Whether they should beat widening within the products, whose weights are half as large.
pub(in crate::kernels) fn wins<S: Simd>(step: &Step, conv: &Convolution) -> bool {
    let products = conv.multiply_adds().saturating_mul(step.output.shape[0]);
    S::HAS_SMALL_DOT
        && step.output.elements() > WEIGHT_BOUND_PIXELS * conv.width
        && products / MIN_PRODUCTS >= step.inputs[0].elements()
        && products / MIN_TERMS >= step.output.elements()
}

/// Whether a row of taps is read as one deep tap, so that an odd depth leaves only one word of it unused.
pub(in crate::kernels) fn joins_taps(conv: &Convolution) -> bool {
    matches!(conv.phases[..], [[_, columns]] if columns.taps > 1 && columns.offset_step == 1) && conv.depth % 2 == 1
}

pub(in crate::kernels) struct OnWords<S> {
    direct: Direct<Words<S>>,
    conv: Convolution,
    input: Picture,
    /// The input's columns that each row of the copy holds. Joined taps find their padding there.
    columns: Range<isize>,
    rows_per_task: usize,
}

impl<S: Simd> OnWords<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let (input, mut on_copy) = (Picture::new(plan, &step.inputs[0]), conv.clone());
        let [images, depth, height, width] = input.shape;
        let mut columns = 0..width as isize;
        on_copy.zero = 0;
        if joins_taps(conv) {
            let axis = &mut on_copy.phases[0][1];
            columns = axis.first_offset..axis.offset(axis.taps) + ((axis.positions - 1) * conv.input_step[1]) as isize;
            (on_copy.depth, axis.taps, axis.first_offset) = (depth * axis.taps, 1, 0);
        }
        let row = columns.len() * depth;
        let strides = [height * row, 1, row, depth].map(|words| (words * size_of::<i16>()) as isize);
        let copy = Picture { address: 0, shape: [images, depth, height, columns.len()], strides };
        let direct = Direct::reading(copy, Words(s), plan, step, &on_copy, tile);
        Self { direct, conv: conv.clone(), input, columns, rows_per_task: WORDS_PER_TASK.div_ceil(row) }
    }

    /// Of all images.
    fn rows(&self) -> usize {
        self.input.shape[0] * self.input.shape[2]
    }

    #[inline(always)]
    unsafe fn widen_row(&self, row: usize, memory: Memory) {
        let ([_, depth, height, width], Range { start, end }) = (self.input.shape, self.columns.clone());
        let (words, zero) = (self.columns.len() * depth, self.conv.zero as i16);
        // SAFETY: the scratch has room for every row, and this one is the task's alone.
        let to = unsafe { slice::from_raw_parts_mut(memory.shared.cast::<i16>().add(row * words), words) };
        let [first, last] = [0, width as isize].map(|x| x.clamp(start, end));
        let inside = (first - start) as usize * depth..(last - start) as usize * depth;
        to[..inside.start].fill(0);
        to[inside.end..].fill(0);
        let (from, pitch) =
            (self.input.pixel(memory, row / height, (row % height) as isize, first), self.input.strides[3]);
        macro_rules! widen {
            ($runs:expr) => {
                for (index, run) in $runs.enumerate() {
                    let from = from.cast::<Byte>().wrapping_offset(index as isize * pitch);
                    // SAFETY: the run lies in the input, which no early task writes.
                    let bytes = unsafe { slice::from_raw_parts(from, run.len()) };
                    run.iter_mut().zip(bytes).for_each(|(word, &byte)| *word = i16::from(byte) - zero);
                }
            };
        }
        match depth {
            _ if pitch == depth as isize => widen!(to[inside].chunks_mut(words)),
            // A picture's colours are too few for a loop of their own.
            3 => widen!(to[inside].as_chunks_mut::<3>().0.iter_mut()),
            _ => widen!(to[inside].chunks_mut(depth)),
        }
    }
}

impl<S: Simd> Kernel for OnWords<S> {
    fn early_tasks(&self) -> usize {
        self.rows().div_ceil(self.rows_per_task)
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        self.direct.dot.0.enter(
            #[inline(always)]
            || {
                for row in task * self.rows_per_task..self.rows().min((task + 1) * self.rows_per_task) {
                    // SAFETY: passed on from the caller.
                    unsafe { self.widen_row(row, memory) };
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

    /// An odd depth reads one word more, whose weight is 0.
    fn scratch(&self) -> Scratch {
        Scratch { shared: (self.rows() * self.columns.len() * self.conv.depth + 1).div_ceil(2), own: 0 }
    }

    fn weight_count(&self) -> usize {
        self.direct.weight_count()
    }

    fn pack(&self, packed: &mut [f32]) {
        let weights = Vec::from_iter(self.conv.integer_weights().iter().map(|&weight| i16::from(weight)));
        pack_bias_and_multipliers::<S>(&self.conv, packed);
        self.direct.pack_phases(packed, &self.conv, &weights, |_| vec![0.0; self.conv.width]);
    }
}
