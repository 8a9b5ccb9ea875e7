//! Pools of any size, from PDP's windows of up to 8 by 8.

use std::ops::Range;

use tenon_loadable::{PdpOp, PoolMode};

use super::conv::{Filter, tap_map};
use crate::axis::Axis;
use crate::cube::{Cube, Cut, pieces};
use crate::hardware::{MAX_EXTENT, MAX_KERNEL, MAX_POOL, MAX_STRIDE};
use crate::pass::{Operand, Pass, Sink};
use crate::program::{Program, Work};

/// Output columns that PDP's line buffer holds, if windows do not overlap vertically.
const LINE_BUFFER: usize = 128;
/// In INT8, PDP's rounded mean is corrected by at most this factor: that of the corner of a padded 3 by 3 window.
const MAX_CORRECTION: f32 = 2.25;

/// A first pool that leaves a smaller window for the rest: its axis, its outputs, and the rest's axis.
type Stage = (Axis, usize, Axis);

/// A window with one position is cut into blocks.
fn in_blocks(axis: Axis) -> Stage {
    let blocks = axis.taps.div_ceil(MAX_POOL);
    (Axis { taps: MAX_POOL, stride: MAX_POOL, ..axis }, blocks, Axis::covering(blocks))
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
    /// The greatest or least of each window. `result` has the step of `source`.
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
            (own, 1) => in_blocks(own),
            (own, outputs) => sliding(own, outputs, inputs[1 + axis]),
        });
        let between = self.pool_stage(source, stages, mode);
        self.extreme(between, stages.map(|(.., rest)| rest), mode, result);
    }

    fn pool_stage(&mut self, source: Cube, stages: [Stage; 2], mode: PoolMode) -> Cube {
        let between = self.scratch([source.channels, stages[0].1, stages[1].1], source.step);

        self.pool(source, stages.map(|(first, ..)| first), mode, between);
        between
    }

    /// The sum of each window over its row's and its column's divisor.
    ///
    /// PDP keeps its input's step, so it serves only if `result` has that too. A convolution can reach any step.
    pub fn average(&mut self, source: Cube, axes: [Axis; 2], divisors: &[Vec<usize>; 2], result: Cube) {
        let ((mut source, mut axes), outputs, mut pooled) = (narrowed(source, axes, result), result.extents(), 1);
        while let Some(long) =
            (0..2).find(|&axis| outputs[1 + axis] == 1 && axes[axis].taps > MAX_KERNEL && axes[axis].dilation == 1)
        {
            let mut stages = [0, 1].map(|axis| (Axis::POINT, source.extents()[1 + axis], axes[axis]));
            stages[long] = in_blocks(axes[long]);
            (source, axes) = (self.pool_stage(source, stages, PoolMode::Average), stages.map(|(.., rest)| rest));
            pooled *= MAX_POOL;
        }
        let mut regions = Vec::new();
        for (rows, down) in spans(&divisors[0]) {
            for (columns, across) in spans(&divisors[1]) {
                regions.push(([rows.clone(), columns], pooled as f32 / (down * across) as f32));
            }
        }
        let (is_integer, area) = (self.hardware.is_integer, (axes[0].taps * axes[1].taps) as f32);
        let is_padded_within = |axis: usize| {
            let reach = axes[axis].reach(outputs[1 + axis], source.extents()[1 + axis]);
            reach.before.max(reach.after) < axes[axis].taps
        };
        let uses_pdp = source.step == result.step
            && (0..2).all(|axis| suits_pdp(axes[axis]) && is_padded_within(axis))
            && regions.iter().all(|(_, weight)| !is_integer || weight * area <= MAX_CORRECTION);
        if uses_pdp {
            self.pool(source, axes, PoolMode::Average, result);
        }
        for ([rows, columns], weight) in regions {
            let axes = [axes[0].skip(rows.start), axes[1].skip(columns.start)];
            let cube = result.along(1, rows).along(2, columns);
            if !uses_pdp {
                let sink = Sink { cube, pass: Pass::with_bias(is_integer, vec![0.0]) };
                self.convolve_sparse(source, Filter { axes, weight: &|_| weight }, &|k| k..k + 1, &sink);
            } else if (weight * area - 1.0).abs() > 1e-6 {
                self.process(cube, &Sink { cube, pass: Pass::scaling(is_integer, Operand::number(weight * area)) });
            }
        }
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
