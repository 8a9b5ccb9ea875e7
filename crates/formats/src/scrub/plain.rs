//! Tells the numbers that people write from those that training finds.

use std::f64::consts::{FRAC_2_PI, LN_2, LOG2_E, PI, TAU};

use tenon_ir::{DType, Scalar};

/// Whether a number is one that people write. A 16-bit float has so few values that the test must be stricter.
pub fn is_plain(number: f64, dtype: DType) -> bool {
    let (size, is_short) = (number.abs(), dtype.size() == 2);
    let precision = if is_short { dtype } else { DType::F32 };
    let round = |number: f64| Scalar::Float(number).cast(precision).float();
    let is = |candidate: f64| round(candidate) == round(size);
    let (decimals, largest) = if is_short { (0, 8.0) } else { (2, 1024.0) };
    let is_small_whole = |whole: f64, back: fn(f64) -> f64| whole.round() <= largest && is(back(whole.round()));
    let named = [255.0, 1.0 / 255.0, 127.5, 1.0 / 127.5, 0.044715, 1.702, FRAC_2_PI.sqrt(), PI, TAU, LN_2, LOG2_E];
    !size.is_finite()
        || is(f32::MAX.into())
        || is(65504.0)
        || format!("{size:.decimals$e}").parse().is_ok_and(is)
        || size.log2().fract() == 0.0
        || named.into_iter().any(is)
        || is_small_whole(size, |whole| whole)
        || is_small_whole(size.recip(), f64::recip)
        || is_small_whole(size * size, f64::sqrt)
        || is_small_whole((size * size).recip(), |whole| whole.sqrt().recip())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn written_numbers_are_plain_and_trained_ones_hardly_ever() {
        for dtype in [DType::F32, DType::F16] {
            let held = |number: f64| Scalar::Float(number).cast(dtype).float();
            for number in [0.0, -0.5, 3.0, 1.0 / 6.0, 1e-5, 2f64.sqrt(), 0.125, 0.044715, 1.0 / 255.0] {
                assert!(is_plain(held(number), dtype), "{number} as {dtype}");
            }
            let mut random = fastrand::Rng::with_seed(1);
            let plain = (0..10_000).filter(|_| is_plain(held(random.f64() * 2.0), dtype)).count();
            assert!(plain <= if dtype == DType::F32 { 10 } else { 200 }, "{plain} of 10000 as {dtype}");
        }
    }
}
