//! A convolution's weights and bias with the values that its kernel should use.

use std::borrow::Cow;

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{Convolution, Phase, Precision};

/// Balancing visits each weight several times, so it is kept to the small layers, where it also matters most.
const MAX_BALANCED_WEIGHTS: usize = 1 << 18;

impl Convolution {
    /// In the graph's order. In FP16, each is a number that FP16 holds exactly.
    pub fn stored_weights(&self) -> Cow<'_, [f32]> {
        let exact = scaled(self.weights.to_f32(), self.shifts[0] - self.shifts[1]);
        if self.precision != Precision::Fp16 || self.multipliers.is_some() {
            return exact;
        }
        let mut halves = vec![f16::ZERO; exact.len()];
        halves.convert_from_f32_slice(&exact);
        if exact.len() <= MAX_BALANCED_WEIGHTS {
            for channel in 0..self.groups * self.width {
                for phase in &self.phases {
                    let taps = (0..phase[0].taps * phase[1].taps)
                        .map(|tap| self.weight_start(channel / self.width, phase, tap));
                    let starts = taps.map(|start| start + channel % self.width * self.width_stride);
                    let sum =
                        starts.flat_map(|start| (0..self.depth).map(move |input| start + input * self.depth_stride));
                    balance(&exact, &mut halves, &sum.collect::<Vec<_>>());
                }
            }
        }
        halves.to_f32_vec().into()
    }

    /// In the graph's order, if the sums are of integers.
    pub fn integer_weights(&self) -> &[i8] {
        bytemuck::cast_slice(self.weights.bytes())
    }

    /// What each output channel's sum starts from in a phase, to cancel the offset of the stored inputs.
    /// Padding must then be read as [`Self::zero`].
    pub fn offsets(&self, phase: &Phase) -> Vec<i32> {
        let weights = self.integer_weights();
        let offset = |channel: usize| {
            let taps = (0..phase[0].taps * phase[1].taps).filter(|_| self.zero != 0);
            let starts = taps.map(|tap| {
                self.weight_start(channel / self.width, phase, tap) + channel % self.width * self.width_stride
            });
            let terms = starts.flat_map(|start| weights[start..].iter().step_by(self.depth_stride).take(self.depth));
            -self.zero * terms.map(|&weight| i32::from(weight)).sum::<i32>()
        };
        (0..self.groups * self.width).map(offset).collect()
    }

    /// Stays in FP32, like the sum that it starts.
    pub fn stored_bias(&self) -> Cow<'_, [f32]> {
        scaled(self.bias.to_f32(), -self.shifts[1])
    }
}

fn scaled(values: Cow<'_, [f32]>, exponent: i32) -> Cow<'_, [f32]> {
    if exponent == 0 { values } else { values.iter().map(|value| value * 2f32.powi(exponent)).collect() }
}

/// Rounds some weights of one sum the other way, those nearest to a tie first, so that their errors cancel.
/// Pixels and activations are mostly positive, so whatever the errors add up to would otherwise shift every result.
fn balance(exact: &[f32], rounded: &mut [f16], sum: &[usize]) {
    let error = |index: usize, half: f16| half.to_f64() - f64::from(exact[index]);
    let mut total: f64 = sum.iter().map(|&index| error(index, rounded[index])).sum();
    for worst_ratio in [1.2, 2.0, 4.0] {
        for &index in sum {
            let now = error(index, rounded[index]);
            let away_from_zero = rounded[index].to_f32().abs() < exact[index].abs();
            let other =
                f16::from_bits(rounded[index].to_bits().wrapping_add_signed(if away_from_zero { 1 } else { -1 }));
            let then = error(index, other);
            if then.abs() < worst_ratio * now.abs()
                && (total - now + then).powi(2) + then * then < total * total + now * now
            {
                (rounded[index], total) = (other, total - now + then);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn balancing_cancels_a_bias_and_keeps_each_weight_a_neighbour() {
        let step = 2f32.powi(-10);
        let exact = [1.0 + 0.4 * step; 10].into_iter().chain([0.0, -0.0, 0.5]).collect::<Vec<_>>();
        let mut rounded: Vec<_> = exact.iter().copied().map(f16::from_f32).collect();
        balance(&exact, &mut rounded, &(0..exact.len()).collect::<Vec<_>>());
        let errors: Vec<_> = rounded.iter().zip(&exact).map(|(half, exact)| half.to_f32() - exact).collect();
        assert!(errors.iter().sum::<f32>().abs() < 0.5 * step, "{errors:?}");
        assert!(errors.iter().all(|error| error.abs() < step) && errors[10..] == [0.0; 3], "{errors:?}");
    }
}
