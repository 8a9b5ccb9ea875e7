//! Neighbouring output pixels of a row as one wider pixel, so that a layer with few channels can fill a vector.

use std::ops::RangeInclusive;

use tenon_ir::Tensor;

use super::{Convolution, Phase, PhaseAxis};
use crate::{Precision, Step, View, Work};

impl Convolution {
    /// The phases of each row of output pixels.
    fn phases_by_row(&self) -> impl Iterator<Item = &[Phase]> {
        self.phases.chunks(self.output_step[1])
    }

    /// For each tap along the row of each of the first `count` output pixels: that pixel, the tap, and the input column.
    fn reads(&self, count: usize) -> impl Iterator<Item = (usize, usize, isize)> {
        let ([_, input_step], [_, output_step]) = (self.input_step, self.output_step);
        (0..count).flat_map(move |pixel| {
            let (axis, start) = (self.phases[pixel % output_step][1], pixel / output_step * input_step);
            (0..axis.taps).map(move |tap| (pixel, tap, start as isize + axis.offset(tap)))
        })
    }

    /// The input columns under a stack of `count` pixels.
    fn columns_under(&self, count: usize) -> Option<RangeInclusive<isize>> {
        let columns = || self.reads(count).map(|(.., column)| column);
        Some(columns().min()?..=columns().max()?)
    }

    /// A pixel has a weight of 0 at the columns that only its neighbours read.
    fn stacked(&self, count: usize, positions: usize) -> Option<Self> {
        let (columns, height, width) = (self.columns_under(count)?, self.kernel[0], count * self.width);
        let across = PhaseAxis::new(0, positions, columns.clone().zip(0..));
        let whole = self.phases_by_row().map(|phases| [phases[0][0], across]).collect::<Vec<_>>();
        let area = height * across.taps;
        let stacked = Self {
            width,
            input_step: [self.input_step[0], count / self.output_step[1] * self.input_step[1]],
            output_step: [self.output_step[0], 1],
            phases: whole.clone(),
            whole_phases: whole,
            bias: Tensor::new(&[width], self.bias.to_f32().repeat(count)).ok()?,
            width_stride: self.depth * area,
            depth_stride: area,
            kernel: [height, across.taps],
            ..self.clone()
        };
        let (old, mut weights) = (self.weights.to_f32(), vec![0.0; width * self.depth * area]);
        for (phases, joint) in self.phases_by_row().zip(&stacked.phases) {
            for (pixel, tap, column) in self.reads(count) {
                let own = &phases[pixel % phases.len()];
                for row in 0..joint[0].taps {
                    let from = self.weight_start(0, own, row * own[1].taps + tap);
                    let to = stacked.weight_start(0, joint, row * across.taps + column.abs_diff(*columns.start()));
                    for (output, input) in (0..self.width).flat_map(|o| (0..self.depth).map(move |i| (o, i))) {
                        weights[to + (pixel * self.width + output) * stacked.width_stride + input * area] =
                            old[from + output * self.width_stride + input * self.depth_stride];
                    }
                }
            }
        }
        Some(Self { weights: Tensor::new(&[width, self.depth, height, across.taps], weights).ok()?, ..stacked })
    }
}

/// The same memory, if the pixels touch and each row holds a whole number of stacks.
fn stacked_view(view: &View, count: usize) -> Option<View> {
    let [images, channels, height, width] = view.shape[..] else { return None };
    let shape = [images, height, width / count, channels * count];
    let stacked = width.is_multiple_of(count).then(|| view.transposed(&[0, 2, 3, 1]).reshaped(&shape))??;
    Some(stacked.transposed(&[0, 3, 1, 2])).filter(View::is_channels_last)
}

impl Step {
    /// The taps along a row that [`Self::stacked`] would have, if it can be made.
    pub fn stacked_taps(&self, count: usize) -> Option<usize> {
        let Work::Conv(conv) = &self.work else { return None };
        let is_plain = conv.groups == 1 && conv.precision == Precision::Fp32 && conv.multipliers.is_none();
        let mut written = [&self.output].into_iter().chain(&self.inputs[1..]);
        let fits = is_plain
            && count.is_multiple_of(conv.output_step[1])
            && written.all(|it| stacked_view(it, count).is_some());
        let columns = fits.then(|| conv.columns_under(count))??;
        Some(columns.end().abs_diff(*columns.start()) + 1)
    }

    /// A convolution that fills the same memory, with `count` pixels in each of its own.
    pub fn stacked(&self, count: usize) -> Option<Self> {
        let (Work::Conv(conv), Some(_)) = (&self.work, self.stacked_taps(count)) else { return None };
        let mut step = self.clone();
        for view in [&mut step.output].into_iter().chain(&mut step.inputs[1..]) {
            *view = stacked_view(view, count)?;
        }
        step.work = Work::Conv(conv.stacked(count, step.output.shape[3])?.into());
        Some(step)
    }
}
