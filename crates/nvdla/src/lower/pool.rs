//! Pools of any size, from PDP's windows of up to 8 by 8.

use std::ops::Range;

use tenon_loadable::{PdpOp, PoolMode};

use super::conv::{digits, tap_map};
use super::filter::{Filter, Tap};
use crate::axis::Axis;
use crate::cube::{Cube, Cut, pieces};
use crate::hardware::{LARGEST_HALF, MAX_EXTENT, MAX_KERNEL, MAX_POOL, MAX_STRIDE};
use crate::pass::{Operand, Pass, Sink};
use crate::program::{Program, Work};

/// Output columns that PDP's line buffer holds, if windows do not overlap vertically.
const LINE_BUFFER: usize = 128;
/// In INT8, PDP's rounded mean is corrected by at most this factor: that of the corner of a padded 3 by 3 window.
const MAX_CORRECTION: f32 = 2.25;
/// The mean of an odd number of integers is never a tie, which PDP would round away from zero.
const ODD_BLOCK: usize = 7;

/// A first pool that leaves a smaller window for the rest: its axis, its outputs, and the rest's axis.
type Stage = (Axis, usize, Axis);

/// A window with one position is cut into blocks.
fn in_blocks(axis: Axis, size: usize) -> Stage {
    let blocks = axis.taps.div_ceil(size);
    (Axis { taps: size, stride: size, ..axis }, blocks, Axis::covering(blocks))
}

/// A pool with a stride of 1, at every position where the rest's taps meet the picture.
fn sliding(axis: Axis, outputs: usize, extent: usize) -> Stage {
    let taps = axis.taps.min(MAX_POOL);
    let rest = Axis { taps: axis.taps - taps + 1, ..axis };
    let start = axis.start.max(1 - taps as isize);
    let end = (axis.start + rest.length(outputs) as isize).min(extent as isize);
    (Axis { start, ..Axis::covering(taps) }, (end - start) as usize, Axis { start: axis.start - start, ..rest })
}

/// The runs of equal divisors.
fn spans(divisors: &[usize]) -> Vec<(Range<usize>, usize)> {
    let span = |start: &mut usize, run: &[usize]| Some((std::mem::replace(start, *start + run.len())..*start, run[0]));
    divisors.chunk_by(|a, b| a == b).scan(0, span).collect()
}

/// Without what no window reads, since the last of a window's blocks would reach into that.
fn narrowed(source: Cube, axes: [Axis; 2], result: Cube) -> (Cube, [Axis; 2]) {
    let axes = [0, 1].map(|axis| axes[axis].trimmed(result.extents()[1 + axis], source.extents()[1 + axis]).0);
    (source.read_by(&axes, result), axes.map(|axis| Axis { start: axis.start.min(0), ..axis }))
}

fn suits_pdp(axis: Axis) -> bool {
    axis.taps <= MAX_POOL && axis.stride <= MAX_STRIDE && axis.dilation == 1
}

impl Program {
    /// The greatest or least of each window. `result` has the grid of `source`.
    pub fn extreme(&mut self, source: Cube, axes: [Axis; 2], mode: PoolMode, result: Cube) {
        let (source, axes) = narrowed(source, axes, result);
        let (inputs, outputs) = (source.extents(), result.extents());
        if axes.iter().all(|axis| axis.taps == 1) {
            let maps = [0, 1].map(|axis| tap_map(axes[axis], 0, outputs[1 + axis], inputs[1 + axis]));
            return self.gather(source, &maps, 0.0, result);
        } else if axes.into_iter().all(suits_pdp) {
            return self.pool(source, axes, mode, result);
        }
        let stages = [0, 1].map(|axis| match (axes[axis], outputs[1 + axis]) {
            (own, outputs) if suits_pdp(own) => (own, outputs, Axis::POINT),
            (own, 1) => in_blocks(own, MAX_POOL),
            (own, outputs) => sliding(own, outputs, inputs[1 + axis]),
        });
        let between = self.pool_stage(source, stages, mode);
        self.extreme(between, stages.map(|(.., rest)| rest), mode, result);
    }

    fn pool_stage(&mut self, source: Cube, stages: [Stage; 2], mode: PoolMode) -> Cube {
        let between = self.scratch_like([source.channels, stages[0].1, stages[1].1], source);

        self.pool(source, stages.map(|(first, ..)| first), mode, between);
        between
    }

    /// The sum of each window over its row's and its column's divisor.
    ///
    /// PDP keeps its input's grid, so it serves only if `result` has that too. A convolution can reach any grid.
    pub fn average(&mut self, source: Cube, axes: [Axis; 2], divisors: &[Vec<usize>; 2], result: Cube) {
        let ((mut source, mut axes), outputs, mut pooled) = (narrowed(source, axes, result), result.extents(), 1);
        let is_integer = self.hardware.is_integer;
        let in_blocks_beyond = |limit: usize, size: usize, source: Cube, axes: [Axis; 2]| {
            let is_long = |axis: usize| outputs[1 + axis] == 1 && axes[axis].taps > limit && axes[axis].dilation == 1;
            let whole = |axis: usize| (Axis::POINT, source.extents()[1 + axis], axes[axis]);
            (0..2)
                .any(is_long)
                .then(|| [0, 1].map(|axis| if is_long(axis) { in_blocks(axes[axis], size) } else { whole(axis) }))
        };
        let limit = if is_integer { MAX_KERNEL * MAX_POOL } else { MAX_KERNEL };
        while let Some(stages) = in_blocks_beyond(limit, ODD_BLOCK, source, axes) {
            (source, axes) = (self.pool_stage(source, stages, PoolMode::Average), stages.map(|(.., rest)| rest));
            pooled *= stages[0].0.taps * stages[1].0.taps;
        }
        // The weight of each atom of `source` that holds the same channels.
        let mut shares = vec![1.0];
        if let Some(stages) = in_blocks_beyond(MAX_KERNEL, MAX_POOL, source, axes) {
            ((source, shares), axes) = (self.sum_blocks(source, stages), stages.map(|(.., rest)| rest));
        }
        let mut regions = Vec::new();
        for (rows, down) in spans(&divisors[0]) {
            for (columns, across) in spans(&divisors[1]) {
                regions.push(([rows.clone(), columns], pooled as f32 / (down * across) as f32));
            }
        }
        let (area, lanes) = ((axes[0].taps * axes[1].taps) as f32, source.lanes);
        let is_padded_within = |axis: usize| {
            let reach = axes[axis].reach(outputs[1 + axis], source.extents()[1 + axis]);
            reach.before.max(reach.after) < axes[axis].taps
        };
        let uses_pdp = shares.len() == 1
            && source.shares_grid(result)
            && (0..2).all(|axis| suits_pdp(axes[axis]) && is_padded_within(axis))
            && regions
                .iter()
                .all(|(_, weight)| weight * area <= if is_integer { MAX_CORRECTION } else { LARGEST_HALF });
        if uses_pdp {
            self.pool(source, axes, PoolMode::Average, result);
        }
        for ([rows, columns], weight) in regions {
            let axes = [axes[0].skip(rows.start), axes[1].skip(columns.start)];
            let cube = result.along(1, rows).along(2, columns);
            if !uses_pdp {
                let sink = Sink { cube, pass: Pass::with_bias(is_integer, vec![0.0]) };
                let first = |k: usize| k / lanes * shares.len() * lanes + k % lanes;
                let share = |[k, c, ..]: Tap| {
                    if c % lanes == k % lanes { weight * shares[c / lanes % shares.len()] } else { 0.0 }
                };
                let reads = |k: usize| first(k)..first(k) + (shares.len() - 1) * lanes + 1;
                self.convolve_sparse(source, Filter { axes, weight: &share }, &reads, &sink);
            } else if (weight * area - 1.0).abs() > 1e-6 {
                self.process(cube, &Sink { cube, pass: Pass::scaling(is_integer, Operand::number(weight * area)) });
            }
        }
    }

    /// The sums of blocks in INT8. A mean can be far below its input's step, so each is kept in two digits, whose atoms
    /// take turns. Also returns what the digits stand for.
    fn sum_blocks(&mut self, source: Cube, [(down, rows, _), (across, columns, _)]: [Stage; 2]) -> (Cube, Vec<f32>) {
        let digits = digits(source.bound() * (down.taps * across.taps) as f32);
        let (both, places) = self.interleaved([source.channels, rows, columns]);
        let place = |digit: usize| places[digit];
        self.convolve_digits(source, Filter { axes: [down, across], weight: &|_| 1.0 }, &|k| k..k + 1, &digits, &place);
        (both, digits.into())
    }

    /// One window that PDP has, in as many pieces as its registers and its line buffer need.
    fn pool(&mut self, source: Cube, axes @ [down, across]: [Axis; 2], pool_mode: PoolMode, result: Cube) {
        let lines = down.taps.div_ceil(down.stride).next_power_of_two();
        let is_scattered = result.is_scattered_pixel() || source.read_by(&axes, result).is_scattered_pixel();
        let most = [if is_scattered { source.lanes } else { MAX_EXTENT }, MAX_EXTENT / MAX_STRIDE, LINE_BUFFER / lines];
        if let Some(axis) = (0..3).find(|&axis| result.extents()[axis] > most[axis]) {
            let extent = result.extents()[axis];
            let even = if axis == 0 { most[0] } else { extent.div_ceil(extent.div_ceil(most[axis])) };
            for piece in pieces(extent, even) {
                let (source, axes) = match axis {
                    0 => (source.along(0, piece.clone()), axes),
                    1 => (source, [down.skip(piece.start), across]),
                    _ => (source, [down, across.skip(piece.start)]),
                };
                self.pool(source, axes, pool_mode, result.cut(&Cut::along(axis, piece)));
            }
            return;
        }
        let (rows, columns) = (down.reach(result.height, source.height), across.reach(result.width, source.width));
        let op = PdpOp {
            pool_mode,
            pool_width: across.taps as u8 - 1,
            pool_height: down.taps as u8 - 1,
            stride_x: across.stride as u8,
            stride_y: down.stride as u8,
            pad_left: columns.before as u8,
            pad_right: columns.after as u8,
            pad_top: rows.before as u8,
            pad_bottom: rows.after as u8,
            precision: self.hardware.precision,
            padding_value: std::array::from_fn(|cells| (cells as i32 + 1) * i32::from(source.zero)),
            ..PdpOp::default()
        };
        self.push(Work::Pool { op, source: source.read_by(&axes, result), result });
    }
}

impl Cube {
    /// The part that the windows of `result` read.
    fn read_by(self, [down, across]: &[Axis; 2], result: Self) -> Self {
        self.along(1, down.reach(result.height, self.height).inside)
            .along(2, across.reach(result.width, self.width).inside)
    }
}
