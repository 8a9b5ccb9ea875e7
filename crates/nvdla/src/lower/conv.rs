//! Turns any convolution into ones that the registers and the buffer can hold.

use std::ops::Range;

use super::filter::{Filter, Tap};
use super::tiles;
use crate::axis::Axis;
use crate::cube::{Cube, Cut, Run, pieces};
use crate::form::Map;
use crate::hardware::{MAX_DILATION, MAX_EXTENT, MAX_KERNEL, MAX_PADDING, MAX_STRIDE};
use crate::pass::{Alu, Operand, Pass, Sink, Step};
use crate::program::Program;
use crate::steps::{largest, step_of};

impl Program {
    /// The hardware has no groups, so kernels that read few channels are gathered into small dense blocks.
    /// `reads` gives the input channels of each kernel, and the filter is asked only for those.
    pub fn convolve_sparse(
        &mut self,
        source: Cube,
        filter: Filter,
        reads: &dyn Fn(usize) -> Range<usize>,
        sink: &Sink,
    ) {
        let join = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
        let mut blocks: Vec<[Range<usize>; 2]> = Vec::new();
        for kernels in pieces(sink.cube.channels, source.lanes) {
            let read = kernels.clone().map(reads).filter(|read| !read.is_empty()).reduce(join).unwrap_or(0..1);
            let read = read.start / source.lanes * source.lanes..read.end;
            // The multipliers take a whole block of channels in each cycle, used or not.
            let is_free = |own: &Range<usize>| {
                join(own.clone(), read.clone()).len() <= own.len().max(self.hardware.config.atomic_channels())
            };
            match blocks.last_mut().filter(|[_, own]| is_free(own)) {
                Some([own_kernels, own]) => (own_kernels.end, *own) = (kernels.end, join(own.clone(), read)),
                None => blocks.push([kernels, read]),
            }
        }
        for [kernels, channels] in blocks {
            let ranges: Vec<_> = kernels.clone().map(reads).collect();
            let weight = |[k, c, y, x]: Tap| match ranges[k].contains(&(channels.start + c)) {
                true => (filter.weight)([kernels.start + k, channels.start + c, y, x]),
                false => 0.0,
            };
            let sink = sink.cut(&Cut::Channels(kernels.clone()));
            self.convolve(source.along(0, channels.clone()), Filter { weight: &weight, ..filter }, &sink);
        }
    }

    pub fn convolve(&mut self, source: Cube, filter: Filter, sink: &Sink) {
        let (inputs, outputs) = (source.extents(), sink.cube.extents());
        let trimmed = [0, 1].map(|axis| filter.axes[axis].trimmed(outputs[1 + axis], inputs[1 + axis]));
        let axes = trimmed.map(|(axis, _)| axis);
        if axes != filter.axes {
            let weight = |[k, c, y, x]: Tap| (filter.weight)([k, c, y + trimmed[0].1, x + trimmed[1].1]);
            return self.convolve(source, Filter { axes, weight: &weight }, sink);
        }
        let hardware = self.hardware;
        let fits = |channels: usize| tiles::can_tile(hardware, [channels, inputs[1], inputs[2]], axes, outputs);
        let is_beyond_registers =
            |own: Axis| own.taps > MAX_KERNEL || own.stride > MAX_STRIDE || own.dilation > MAX_DILATION;
        let is_overpadded = |axis: usize| {
            let reach = axes[axis].reach(outputs[1 + axis], inputs[1 + axis]);
            reach.before.max(reach.after) > MAX_PADDING.min(axes[axis].span() - 1)
        };
        let rows = axes[0];
        if sink.has_scattered_pixel() || outputs[0] > MAX_EXTENT {
            let size = if sink.has_scattered_pixel() { source.lanes } else { MAX_EXTENT };
            for kernels in pieces(outputs[0], size) {
                let weight = |[k, c, y, x]: Tap| (filter.weight)([kernels.start + k, c, y, x]);
                self.convolve(source, Filter { axes, weight: &weight }, &sink.cut(&Cut::Channels(kernels.clone())));
            }
        } else if rows.stride == 1
            && (2..=inputs[1]).contains(&rows.dilation)
            && (rows.dilation > MAX_DILATION || tiles::crowds_buffer(hardware, inputs, rows.span()))
        {
            self.convolve_rows_apart(source, filter, sink);
        } else if let Some(axis) = (0..2).find(|&axis| is_beyond_registers(axes[axis])) {
            self.convolve_unfolded(source, filter, axis, sink);
        } else if !fits(inputs[0].min(source.lanes)) {
            self.convolve_unfolded(source, filter, usize::from(axes[1].span() > rows.span()), sink);
        } else if (0..2).any(is_overpadded) {
            let every_position = |axis: usize| {
                let own = Axis { start: axes[axis].start, ..Axis::POINT };
                tap_map(own, 0, axes[axis].length(outputs[1 + axis]), inputs[1 + axis])
            };
            let maps = [0, 1].map(every_position);
            let padded = self.scratch_like([inputs[0], maps[0].len(), maps[1].len()], source);
            self.gather(source, &maps, 0.0, padded);
            self.convolve(padded, Filter { axes: axes.map(|axis| Axis { start: 0, ..axis }), ..filter }, sink);
        } else if !fits(inputs[0]) {
            let mut sizes = (1..source.surfaces()).rev().map(|surfaces| surfaces * source.lanes);
            self.convolve_in_parts(source, filter, sizes.find(|&size| fits(size)).unwrap_or(source.lanes), sink);
        } else {
            self.convolve_tiles(source, filter, sink);
        }
    }

    /// Rows that are a dilation apart form a picture of their own, which a longer line stride selects for nothing.
    fn convolve_rows_apart(&mut self, source: Cube, filter: Filter, sink: &Sink) {
        let [rows, columns] = filter.axes;
        let gap = rows.dilation;
        for first in 0..gap.min(sink.cube.height) {
            let start = rows.position(first, 0);
            let read = Run::every(gap, start.rem_euclid(gap as isize) as usize, source.height);
            let axes = [Axis { dilation: 1, start: start.div_euclid(gap as isize), ..rows }, columns];
            let sink = sink.cut(&Cut::Rows(Run::every(gap, first, sink.cube.height)));
            self.convolve(source.cut(&Cut::Rows(read)), Filter { axes, ..filter }, &sink);
        }
    }

    /// Copies what each tap along one axis reads into channels of its own, which leaves a kernel of 1 there.
    fn convolve_unfolded(&mut self, source: Cube, filter: Filter, axis: usize, sink: &Sink) {
        let (own, slot) = (filter.axes[axis], source.surfaces() * source.lanes);
        let (inputs, outputs) = (source.extents(), sink.cube.extents()[1 + axis]);
        let mut extents = [(own.taps - 1) * slot + inputs[0], inputs[1], inputs[2]];
        extents[1 + axis] = outputs;
        let unfolded = self.scratch_like(extents, source);
        for tap in 0..own.taps {
            let mut maps = [1, 2].map(|other| tap_map(Axis::POINT, 0, inputs[other], inputs[other]));
            maps[axis] = tap_map(own, tap, outputs, inputs[1 + axis]);
            self.gather(source, &maps, 0.0, unfolded.along(0, tap * slot..tap * slot + inputs[0]));
        }
        let weight = |mut at: Tap| {
            (at[2 + axis], at[1]) = (at[1] / slot, at[1] % slot);
            if at[1] < inputs[0] { (filter.weight)(at) } else { 0.0 }
        };
        let mut axes = filter.axes;
        axes[axis] = Axis::POINT;
        self.convolve(unfolded, Filter { axes, weight: &weight }, sink);
    }

    /// Sums `size` input channels at a time, and adds the parts with one more convolution.
    ///
    /// In INT8 each part is stored as two digits: a coarse one that no sum can overflow, and what that is off by.
    fn convolve_in_parts(&mut self, source: Cube, filter: Filter, size: usize, sink: &Sink) {
        let (is_integer, lanes) = (self.hardware.is_integer, source.lanes);
        let ([kernels, height, width], [rows, columns]) = (sink.cube.extents(), filter.axes.map(|axis| axis.taps));
        let parts = pieces(source.channels, size);
        let worst_sum = |k: usize, part: Range<usize>| {
            let taps = part.flat_map(|c| (0..rows * columns).map(move |tap| [k, c, tap / columns, tap % columns]));
            taps.map(|tap| (filter.weight)(tap).abs()).sum::<f32>() * source.bound()
        };
        let digits = match is_integer {
            true => {
                digits(largest(parts.clone().flat_map(|part| (0..kernels).map(move |k| worst_sum(k, part.clone())))))
                    .into()
            }
            false => vec![1.0],
        };
        let (terms, slot) = (parts.clone().count() * digits.len(), sink.cube.surfaces() * lanes);
        let stored = self.scratch([terms * slot, height, width], 1.0);
        for (index, part) in parts.enumerate() {
            let weight = |[k, c, y, x]: Tap| (filter.weight)([k, part.start + c, y, x]);
            let term = |digit: usize| {
                let start = (index * digits.len() + digit) * slot;
                stored.along(0, start..start + kernels)
            };
            let reads = |_| 0..part.len();
            self.convolve_digits(
                source.along(0, part.clone()),
                Filter { weight: &weight, ..filter },
                &reads,
                &digits,
                &term,
            );
        }
        let weight = |[k, c, ..]: Tap| if c % lanes == k { digits[c / lanes % digits.len()] } else { 0.0 };
        for atom in pieces(kernels, lanes) {
            let surface = stored.surface * sink.cube.surfaces();
            let stack = Cube { channels: terms * lanes, surface, ..stored.along(0, atom.clone()) };
            self.convolve(stack, Filter { axes: [Axis::POINT; 2], weight: &weight }, &sink.cut(&Cut::Channels(atom)));
        }
    }

    /// Stores each sum as numbers that add up to it when multiplied by `digits`. Each after the first is what the one
    /// before is off by.
    pub(super) fn convolve_digits(
        &mut self,
        source: Cube,
        filter: Filter,
        reads: &dyn Fn(usize) -> Range<usize>,
        digits: &[f32],
        place: &dyn Fn(usize) -> Cube,
    ) {
        let mut pass = Pass::with_bias(self.hardware.is_integer, vec![0.0]);
        for (digit, step) in digits.iter().enumerate() {
            let cube = Cube { step: step.abs(), ..place(digit) };
            let weight = |tap: Tap| step.signum() * (filter.weight)(tap);
            self.convolve_sparse(
                source,
                Filter { weight: &weight, ..filter },
                reads,
                &Sink { cube, pass: pass.clone() },
            );
            pass = pass.then(&[Step::Alu(Alu::Sum, Operand::Elements(cube))]).unwrap_or(pass);
        }
    }
}

/// What two bytes stand for that together hold numbers up to this bound.
pub(super) fn digits(bound: f32) -> [f32; 2] {
    let coarse = step_of([bound]);
    [coarse, -coarse / 127.0]
}

/// Where one tap of each output reads.
pub(super) fn tap_map(axis: Axis, tap: usize, outputs: usize, extent: usize) -> Map {
    (0..outputs).map(|output| usize::try_from(axis.position(output, tap)).ok().filter(|&at| at < extent)).collect()
}
