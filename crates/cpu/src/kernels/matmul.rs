//! The product of two computed matrices. Each task packs blocks of both on its stack, and uses the convolution's tiles.

use std::mem::MaybeUninit;

use tenon_runtime::{Plan, Step};

use super::grid::Axis;
use super::lookahead::Lookahead;
use super::tile::{self, Block, MAX_VECTORS, Pixels, Segment, TileShape};
use super::{Kernel, Memory};
use crate::simd::dot::Floats;
use crate::simd::{MAX_LANES, Simd};

const ROWS: usize = 96;
const DEPTH: usize = 128;
const COLUMNS: usize = MAX_VECTORS * MAX_LANES;

#[repr(align(64))]
struct Scratch {
    left: [f32; ROWS * DEPTH],
    right: [f32; DEPTH * COLUMNS],
    sums: [f32; ROWS * COLUMNS],
}

pub(super) struct MatMul<S> {
    s: S,
    tile: TileShape,
    batch: Vec<Axis>,
    /// Of the output, the left matrix and the right one: address, and strides between rows and between columns.
    matrices: [(usize, [isize; 2]); 3],
    rows: usize,
    columns: usize,
    depth: usize,
}

impl<S: Simd> MatMul<S> {
    pub fn new(s: S, plan: &Plan, step: &Step) -> Self {
        let (views, shape) = ([&step.output, &step.inputs[0], &step.inputs[1]], &step.output.shape);
        let (row, column) = (shape.len() - 2, shape.len() - 1);
        Self {
            s,
            tile: TileShape::ranked(shape[column].div_ceil(S::LANES), S::ACCUMULATORS)[0],
            batch: Axis::merge(shape, &(0..row).collect::<Vec<_>>(), &views.map(|view| &view.strides[..])),
            matrices: views.map(|view| (plan.address(view), [view.strides[row], view.strides[column]])),
            rows: shape[row],
            columns: shape[column],
            depth: step.inputs[0].shape[column],
        }
    }

    fn panels(&self) -> usize {
        self.columns.div_ceil(self.tile.vectors * S::LANES)
    }

    /// Copies `size` rows and columns between matrices, each given as a pointer and its two strides.
    #[inline(always)]
    unsafe fn copy(&self, to: (*mut f32, [isize; 2]), from: (*mut f32, [isize; 2]), size: [usize; 2]) {
        for row in 0..size[0] as isize {
            for column in (0..size[1]).step_by(S::LANES) {
                let (lanes, column) = (S::LANES.min(size[1] - column), column as isize);
                // SAFETY: the caller passes matrices of at least this size.
                unsafe {
                    let values =
                        self.s.load_strided(from.0.offset(row * from.1[0] + column * from.1[1]), from.1[1], lanes);
                    self.s.store_strided(to.0.offset(row * to.1[0] + column * to.1[1]), to.1[1], values, lanes);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn run_task(&self, task: usize, memory: Memory) {
        let (chunks, panels, panel_width) = (self.rows.div_ceil(ROWS), self.panels(), self.tile.vectors * S::LANES);
        let offsets = Axis::offsets(&self.batch, task / panels / chunks);
        let (first_row, first_column) = (task / panels % chunks * ROWS, task % panels * panel_width);
        let (rows, columns) = (ROWS.min(self.rows - first_row), panel_width.min(self.columns - first_column));
        let pitch = columns.next_multiple_of(S::LANES);
        let corner = |operand: usize, row: usize, column: usize| {
            let (address, strides) = self.matrices[operand];
            let offset = offsets[operand] + row as isize * strides[0] + column as isize * strides[1];
            (memory.floats(address).wrapping_offset(offset), strides)
        };
        let mut scratch = MaybeUninit::<Scratch>::uninit();
        let scratch = scratch.as_mut_ptr();
        // SAFETY: the blocks fit in `Scratch` and lie inside the views, and scratch is written before it is read.
        unsafe {
            let [left, right, sums]: [*mut f32; 3] = [
                (&raw mut (*scratch).left).cast(),
                (&raw mut (*scratch).right).cast(),
                (&raw mut (*scratch).sums).cast(),
            ];
            right.write_bytes(0, DEPTH.min(self.depth) * pitch);
            let inputs: [*const f32; ROWS] = std::array::from_fn(|row| left.wrapping_add(row * DEPTH).cast_const());
            let (at_edge, positions, zeros) = ([false; ROWS], [[0; 2]; ROWS], [0.0; COLUMNS]);
            let pixels = Pixels {
                inputs: &inputs[..rows],
                outputs: &[],
                residuals: &[],
                at_edge: &at_edge,
                positions: &positions,
                bounds: [0; 2],
            };
            for first in (0..self.depth).step_by(DEPTH) {
                let depth = DEPTH.min(self.depth - first);
                self.copy((left, [DEPTH as isize, 1]), corner(1, first_row, first), [rows, depth]);
                self.copy((right, [pitch as isize, 1]), corner(2, first, first_column), [depth, columns]);
                let segments = [Segment { offset: 0, len: depth, shift: [0; 2] }];

                let block = Block {
                    ahead: &Lookahead::of_one((right.cast_const().cast(), 0), depth),
                    taps: &segments,
                    runs: &segments,
                    zeros: zeros.as_ptr(),
                    skips_padding: true,
                    weights: right,
                    weight_rows: depth,
                    vectors: pitch / S::LANES,
                    bias: (first == 0).then_some(zeros.as_ptr()),
                    partial: sums,
                    finish: None,
                    first_channel: 0,
                    channels: columns,
                };
                tile::multiply(Floats(self.s), &block, &pixels, self.tile.pixels);
            }
            self.copy(corner(0, first_row, first_column), (sums, [pitch as isize, 1]), [rows, columns]);
        }
    }
}

impl<S: Simd> Kernel for MatMul<S> {
    fn tasks(&self) -> usize {
        Axis::count(&self.batch) * self.rows.div_ceil(ROWS) * self.panels()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe { self.run_task(task, memory) },
        );
    }
}
