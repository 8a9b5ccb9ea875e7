//! Products of computed matrices, on the convolution's tiles. The right one is packed into panels of columns, once for
//! all tasks, and the rows of the left one are read where they lie.

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Plan, View};

use super::Memory;
use super::conv::{BLOCK_BYTES, even_parts};
use super::epilogue::Finish;
use super::grid::Axis;
use super::lookahead::Lookahead;
use super::tile::{self, Block, Ending, MAX_VECTORS, Pixels, Segment, TileShape};
use crate::simd::dot::Floats;
use crate::simd::{MAX_LANES, Simd};

/// The rows that one product takes. A multiple of every tile's pixels but 5.
pub(super) const MAX_ROWS: usize = 48;
const MAX_COLUMNS: usize = MAX_VECTORS * MAX_LANES;

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub start: *mut f32,
    /// Between rows, and between columns.
    pub strides: [isize; 2],
}

impl Matrix {
    #[inline(always)]
    pub fn with_pitch(start: *mut f32, pitch: usize) -> Self {
        Self { start, strides: [pitch as isize, 1] }
    }

    /// The part that starts at this row and column.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> Self {
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        Self { start: self.start.wrapping_offset(offset), ..self }
    }

    /// # Safety
    /// Both must have this many rows and columns.
    #[inline(always)]
    unsafe fn copy_from<S: Simd>(self, s: S, from: Self, [rows, columns]: [usize; 2]) {
        // SAFETY: passed on from the caller.
        unsafe {
            if self.strides[1] == 1 && from.strides[1] == 1 {
                for row in 0..rows {
                    for column in (0..columns).step_by(S::LANES) {
                        let lanes = S::LANES.min(columns - column);
                        let values = s.load_first(from.at(row, column).start, lanes);
                        s.store_first(self.at(row, column).start, values, lanes);
                    }
                }
                return;
            }
            // In strips, so that a transposition uses all of each line while that is in cache.
            for first in (0..columns).step_by(MAX_LANES) {
                for row in 0..rows {
                    for column in first..columns.min(first + MAX_LANES) {
                        *self.at(row, column).start = *from.at(row, column).start;
                    }
                }
            }
        }
    }
}

/// A view whose last two axes are matrices.
#[derive(Clone)]
pub(super) struct Matrices {
    address: usize,
    batch: Vec<Axis>,
    pub shape: [usize; 2],
    strides: [isize; 2],
}

impl Matrices {
    pub fn new(plan: &Plan, view: &View) -> Self {
        let [row, column] = [2, 1].map(|back| view.shape.len() - back);
        let stride = |axis: usize| if view.is_contiguous_along(axis) { 1 } else { view.strides[axis] };
        Self {
            address: plan.address(view),
            batch: Axis::merge(&view.shape, &(0..row).collect::<Vec<_>>(), &[&view.strides]),
            shape: [view.shape[row], view.shape[column]],
            strides: [stride(row), stride(column)],
        }
    }

    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    pub fn count(&self) -> usize {
        Axis::count(&self.batch)
    }

    pub fn has_contiguous_rows(&self) -> bool {
        self.strides[1] == 1
    }

    #[inline(always)]
    pub fn get(&self, memory: Memory, index: usize) -> Matrix {
        let start = memory.floats(self.address).wrapping_offset(Axis::offsets(&self.batch, index)[0]);
        Matrix { start, strides: self.strides }
    }

    /// The floats that `contiguous_rows` needs for so many rows.
    pub fn spare_floats(&self, rows: usize) -> usize {
        if self.has_contiguous_rows() { 0 } else { rows * self.shape[1] }
    }

    /// Some rows of one matrix, copied to `spare` if their elements are not neighbours.
    ///
    /// # Safety
    /// The arena must hold the view, and `spare` must have room for `spare_floats`.
    #[inline(always)]
    pub unsafe fn contiguous_rows<S: Simd>(
        &self,
        s: S,
        memory: Memory,
        index: usize,
        rows: &Range<usize>,
        spare: *mut f32,
    ) -> Matrix {
        let own = self.get(memory, index).at(rows.start, 0);
        if self.has_contiguous_rows() {
            return own;
        }
        let copy = Matrix::with_pitch(spare, self.shape[1]);
        // SAFETY: passed on from the caller.
        unsafe { copy.copy_from(s, own, [rows.len(), self.shape[1]]) };
        copy
    }
}

/// Right-hand matrices, and their packed copies in a step's shared scratch.
pub(super) struct Packed<S> {
    s: S,
    /// Without the axes along which they are only repeated.
    distinct: Matrices,
    /// From a place in the whole batch to one among those.
    places: Vec<Axis>,
    tile: TileShape,
    /// In vectors of columns. A panel's rows lie one after another.
    panels: Vec<Range<usize>>,
    /// Of rows that stay in the first-level cache.
    blocks: Vec<Range<usize>>,
    /// In floats, from the start of the scratch.
    start: usize,
}

#[repr(align(64))]
struct Sums(#[expect(dead_code, reason = "used through a pointer")] [f32; MAX_ROWS * MAX_COLUMNS]);

impl<S: Simd> Packed<S> {
    pub fn new(s: S, mut distinct: Matrices, start: usize) -> Self {
        let (mut places, mut count) = (distinct.batch.clone(), 1);
        for axis in places.iter_mut().rev().filter(|axis| axis.strides[0] != 0) {
            (axis.strides[0], count) = (count, count * axis.extent as isize);
        }
        distinct.batch.retain(|axis| axis.strides[0] != 0);
        let (depth, vectors) = (distinct.shape[0], distinct.shape[1].div_ceil(S::LANES));
        let tile = TileShape::ranked(vectors, S::ACCUMULATORS)[0];
        let panels = even_parts(vectors, vectors.div_ceil(tile.vectors)).collect();
        let blocks = (depth * tile.vectors * size_of::<S::Vector>()).div_ceil(BLOCK_BYTES).max(1);
        Self { s, distinct, places, tile, panels, blocks: even_parts(depth, blocks).collect(), start }
    }

    pub fn panels(&self) -> usize {
        self.panels.len()
    }

    pub fn distinct(&self) -> &Matrices {
        &self.distinct
    }

    /// Where the copies end in the scratch.
    pub fn end(&self) -> usize {
        self.position(self.distinct.count(), 0)
    }

    #[inline(always)]
    fn position(&self, place: usize, vectors_before: usize) -> usize {
        let [depth, columns] = self.distinct.shape;
        self.start + (place * columns.next_multiple_of(S::LANES) + vectors_before * S::LANES) * depth
    }

    #[inline(always)]
    fn columns(&self, panel: &Range<usize>) -> Range<usize> {
        panel.start * S::LANES..self.distinct.shape[1].min(panel.end * S::LANES)
    }

    /// The copy of one panel, and the columns that it holds.
    #[inline(always)]
    fn panel(&self, memory: Memory, place: usize, panel: &Range<usize>) -> (Matrix, Range<usize>) {
        let start = memory.shared.wrapping_add(self.position(place, panel.start));
        (Matrix::with_pitch(start, panel.len() * S::LANES), self.columns(panel))
    }

    /// Which distinct matrix is the `index`th of the whole batch.
    #[inline(always)]
    pub fn place(&self, index: usize) -> usize {
        Axis::offsets(&self.places, index)[0] as usize
    }

    /// The place of the matrix that a packing task copies from, its copy, and the columns that it holds.
    #[inline(always)]
    pub fn packed_by(&self, task: usize, memory: Memory) -> (usize, Matrix, Range<usize>) {
        let place = task / self.panels.len();
        let (copy, columns) = self.panel(memory, place, &self.panels[task % self.panels.len()]);
        (place, copy, columns)
    }

    pub fn packing_tasks(&self) -> usize {
        self.distinct.count() * self.panels.len()
    }

    /// # Safety
    /// The arena must hold the view, and the shared scratch must reach to `end`.
    pub unsafe fn pack(&self, task: usize, memory: Memory) {
        let (s, depth, (place, to, columns)) = (self.s, self.distinct.shape[0], self.packed_by(task, memory));
        let pitch = to.strides[0] as usize;
        s.enter(
            #[inline(always)]
            // SAFETY: the panel lies inside the view and the scratch, and no other task writes it.
            || unsafe {
                if columns.len() < pitch {
                    (0..depth).for_each(|row| s.store(to.at(row, pitch - S::LANES).start, s.splat(0.0)));
                }
                to.copy_from(s, self.distinct.get(memory, place).at(0, columns.start), [depth, columns.len()]);
            },
        );
    }

    /// Writes the columns of `panels` in the product of `left`, whose rows are contiguous, and the `index`th matrix.
    ///
    /// # Safety
    /// Every packing task must have ended. `left` and `output` must have so many rows, at most [`MAX_ROWS`].
    #[inline(always)]
    pub unsafe fn multiply(
        &self,
        memory: Memory,
        index: usize,
        [left, output]: [Matrix; 2],
        rows: usize,
        panels: Range<usize>,
    ) {
        let inputs: [_; MAX_ROWS] = std::array::from_fn(|row| left.at(row, 0).start.cast_const());
        let outputs: [_; MAX_ROWS] = std::array::from_fn(|row| output.at(row, 0).start);
        let pixels = Pixels {
            inputs: &inputs[..rows],
            outputs: &outputs,
            residuals: &inputs,
            at_edge: &[false; MAX_ROWS],
            positions: &[[0; 2]; MAX_ROWS],
            bounds: [0; 2],
        };
        let (place, tiles) = (self.place(index), rows.div_ceil(self.tile.pixels));
        let (mut sums, zeros) = (MaybeUninit::<Sums>::uninit(), &[0.0; MAX_COLUMNS]);
        let (sums, stores_in_place) = (sums.as_mut_ptr().cast(), output.strides[1] == 1);
        for panel in &self.panels[panels] {
            let ((packed, columns), pitch) = (self.panel(memory, place, panel), panel.len() * S::LANES);
            for (position, part) in self.blocks.iter().enumerate() {
                let offset = (part.start * size_of::<f32>()) as isize;
                let segments = [Segment { offset, len: part.len(), shift: [0; 2] }];
                let next = (packed.at(part.end, 0).start.cast_const().cast(), part.len() * pitch * size_of::<f32>());
                let finishes = stores_in_place && position + 1 == self.blocks.len();
                let block = Block {
                    ahead: &Lookahead::of_one(next, tiles * part.len()),
                    taps: &segments,
                    runs: &segments,
                    zeros: zeros.as_ptr(),
                    skips_padding: true,
                    weights: packed.at(part.start, 0).start,
                    weight_rows: part.len(),
                    vectors: panel.len(),
                    bias: (position == 0).then_some(zeros.as_ptr()),
                    partial: sums,
                    finish: finishes.then_some(Ending::Floats(Finish::NOTHING)),
                    first_channel: columns.start,
                    channels: columns.len(),
                };
                // SAFETY: the caller vouches for the matrices, and the first block fills `sums`.
                unsafe { tile::multiply(Floats(self.s), &block, &pixels, self.tile.pixels) };
            }
            if !stores_in_place {
                let (to, from) = (output.at(0, columns.start), Matrix::with_pitch(sums, pitch));
                // SAFETY: the last block left these sums.
                unsafe { to.copy_from(self.s, from, [rows, columns.len()]) };
            }
        }
    }
}
