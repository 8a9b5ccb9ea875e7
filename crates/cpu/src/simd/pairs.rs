//! Products of 16-bit floats. Each lane holds two neighbouring channels, the first in its low half.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tenon_runtime::Precision;

use super::Simd;
use super::dot::Dot;

pub(crate) trait Pairs: Dot {
    type Half: Half;

    /// An estimate of the rate of its products, as a multiple of FP32's; `None` where software stands in for them.
    fn speed(self) -> Option<f64>;
}

pub(crate) trait Half: bytemuck::Pod {
    const PRECISION: Precision;

    /// Rounds to the nearest, and ties to the even. The slices are equally long.
    fn round(to: &mut [Self], from: &[f32]);
}

impl Half for bf16 {
    const PRECISION: Precision = Precision::Bf16;

    #[inline(always)]
    fn round(to: &mut [Self], from: &[f32]) {
        // With no branch, so that it is vectorised. A NaN must not be rounded up into another number.
        for (to, from) in to.iter_mut().zip(from) {
            let bits = from.to_bits();
            let nearest = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
            *to = Self::from_bits(((if from.is_nan() { bits | 1 << 22 } else { nearest }) >> 16) as u16);
        }
    }
}

impl Half for f16 {
    const PRECISION: Precision = Precision::Fp16;

    #[inline(always)]
    fn round(to: &mut [Self], from: &[f32]) {
        to.convert_from_f32_slice(from);
    }
}

/// The error of a sum in FP16 grows with the root of its terms. With so many, it is three times that of the operands.
pub(super) const FP16_TERMS: usize = 32;

/// BF16 on any CPU: each half is the top of an FP32 number, and their products are exact.
#[derive(Clone, Copy)]
pub(crate) struct SoftBf16<S>(pub S);

impl<S: Simd> Dot for SoftBf16<S> {
    type Simd = S;
    const NAME: &'static str = "bf16.imitated";
    const ON_BYTES: bool = false;
    const CHANNELS_PER_ROW: usize = 2;
    const FINISHES_IN_REGISTERS: bool = false;
    // Each operand takes two registers.
    const ACCUMULATORS: usize = S::ACCUMULATORS * 2 / 3;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn add_products(self, x: S::Vector, w: S::Vector, sums: S::Vector) -> S::Vector {
        let s = self.0;
        s.mul_add(s.low_half(x), s.low_half(w), s.mul_add(s.high_half(x), s.high_half(w), sums))
    }
}

impl<S: Simd> Pairs for SoftBf16<S> {
    type Half = bf16;

    fn speed(self) -> Option<f64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_to_bf16_agrees_with_the_library_around_every_tie() {
        let near_ties = |high: u32| [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|low| f32::from_bits(high << 16 | low));
        let numbers: Vec<_> = (0..1 << 16).flat_map(near_ties).collect();
        let mut rounded = vec![bf16::ZERO; numbers.len()];
        bf16::round(&mut rounded, &numbers);
        for (number, rounded) in numbers.into_iter().zip(rounded) {
            assert_eq!(rounded.to_bits(), bf16::from_f32(number).to_bits(), "{:#x}", number.to_bits());
        }
    }
}
