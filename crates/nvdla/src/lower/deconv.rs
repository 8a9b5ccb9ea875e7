//! A deconvolution of stride `s` is `s * s` convolutions, its phases, each of which gives every `s`th pixel.

use std::ops::Range;

use tenon_ir::Window;

use super::filter::{Filter, Tap};
use crate::axis::Axis;
use crate::cube::{Cube, Cut, Run};
use crate::hardware::{MAX_CONTRACT_STRIDE, MAX_EXTENT};
use crate::pass::Sink;
use crate::program::{Program, Work};

struct Phase {
    axis: Axis,
    /// The position in the kernel of each tap. With none, the phase has one tap of zero, which leaves the bias.
    taps: Vec<usize>,
}

impl Phase {
    fn new(window: &Window, axis: usize, first_output: usize) -> Self {
        let stride = window.stride[axis] as isize;
        let spread =
            |tap: usize| (first_output + window.pad_before[axis]) as isize - (tap * window.dilation[axis]) as isize;
        let taps: Vec<_> = (0..window.kernel[axis]).rev().filter(|&tap| spread(tap) % stride == 0).collect();
        let position = |index: usize| taps.get(index).map(|&tap| spread(tap) / stride);
        let start = position(0).unwrap_or(0);
        let dilation = position(1).map_or(1, |second| (second - start) as usize);
        Self { axis: Axis { taps: taps.len().max(1), stride: 1, dilation, start }, taps }
    }
}

impl Program {
    /// Returns the result, which is the sink's cube unless a larger picture had to be cropped.
    /// The sink's pass must have no operand that differs from pixel to pixel.
    pub fn deconvolve(
        &mut self,
        source: Cube,
        window: &Window,
        weight: &dyn Fn(Tap) -> f32,
        reads: &dyn Fn(usize) -> Range<usize>,
        sink: &Sink,
    ) -> Cube {
        let convolve_phase = |program: &mut Self, first: [usize; 2], cube: Cube| {
            let [rows, columns] = [0, 1].map(|axis| Phase::new(window, axis, first[axis]));
            let weight = |[k, c, y, x]: Tap| match (rows.taps.get(y), columns.taps.get(x)) {
                (Some(&y), Some(&x)) => weight([k, c, y, x]),
                _ => 0.0,
            };
            let filter = Filter { axes: [rows.axis, columns.axis], weight: &weight };
            program.convolve_sparse(source, filter, reads, &Sink { cube, pass: sink.pass.clone() });
        };
        let (result, [down, across]) = (sink.cube, window.stride);
        let (slot, height, width) =
            (result.surfaces() * result.lanes, result.height.div_ceil(down), result.width.div_ceil(across));
        let suits_rubik = down.max(across) <= MAX_CONTRACT_STRIDE
            && (down * across * slot).max(height * down).max(width * across) <= MAX_EXTENT;
        if self.hardware.config.has_rubik() && across > 1 && suits_rubik {
            let phases = self.scratch_like([down * across * slot, height, width], result);
            for phase in 0..down * across {
                let cube = phases.along(0, phase * slot..phase * slot + result.channels);
                convolve_phase(self, [phase / across, phase % across], cube);
            }
            let extents = [result.channels, height * down, width * across];
            let whole = if extents == result.extents() { result } else { self.scratch_like(extents, result) };
            self.push(Work::Contract {
                stride: window.stride,
                source: phases,
                result: Cube { channels: slot, ..whole },
            });
            return whole.along(1, 0..result.height).along(2, 0..result.width);
        }
        for x in 0..across.min(result.width) {
            let columns = Run::every(across, x, result.width);
            let extents = [result.channels, result.height, columns.len];
            let strip = if across == 1 { result } else { self.scratch_like(extents, result) };
            for y in 0..down.min(result.height) {
                convolve_phase(self, [y, x], strip.cut(&Cut::Rows(Run::every(down, y, result.height))));
            }
            if across > 1 {
                self.copy_columns(strip, (0..columns.len).into(), result, columns);
            }
        }
        result
    }
}
