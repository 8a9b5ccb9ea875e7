//! The hardware's floats, held in `f32`.
//!
//! They differ from IEEE's: overflow gives the largest finite value, FP32 and FP17 have no denormals, a sum of zero takes
//! the first operand's sign, and a NaN keeps the low bits of its payload. Nothing here branches, so that loops vectorise.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;
const FP16_INFINITY: u32 = 0x7c00;
const FP16_FRACTION: u32 = 0x3ff;
/// The difference between the two exponent biases, in place.
const REBIAS: u32 = (127 - 15) << 23;
const FP16_SMALLEST_NORMAL: u32 = REBIAS + (1 << 23);
const FP17_SMALLEST: f64 = 1.0 / (1u64 << 30) as f64;
const FP17_LARGEST: f64 = (2047u64 << 21) as f64;

/// FP16 to FP32, with `infinity` standing for infinity.
#[inline(always)]
pub fn widen_to(half: u16, infinity: f32) -> f32 {
    let magnitude = u32::from(half & 0x7fff);
    let denormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let finite = if magnitude <= FP16_FRACTION { denormal } else { (magnitude << 13).wrapping_add(REBIAS) };
    let special = if magnitude == FP16_INFINITY { infinity.to_bits() } else { INFINITY | magnitude & FP16_FRACTION };
    f32::from_bits(u32::from(half & 0x8000) << 16 | if magnitude < FP16_INFINITY { finite } else { special })
}

#[inline(always)]
pub fn widen(half: u16) -> f32 {
    widen_to(half, f32::MAX)
}

#[inline(always)]
pub fn widen17(half: u16) -> f32 {
    widen_to(half, FP17_LARGEST as f32)
}

/// FP32 or FP17 to FP16.
#[inline(always)]
pub fn narrow(value: f32) -> u16 {
    let magnitude = value.to_bits() & !SIGN;
    // Next to a half, the last place of an `f32` is worth one FP16 denormal step.
    let denormal = (f32::from_bits(magnitude) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = magnitude.wrapping_sub(REBIAS).wrapping_add(0xfff).wrapping_add(magnitude >> 13 & 1) >> 13;
    let finite = if magnitude < FP16_SMALLEST_NORMAL { denormal } else { normal.min(FP16_INFINITY - 1) };
    let bits = if magnitude > INFINITY { FP16_INFINITY | magnitude & FP16_FRACTION } else { finite };
    (bits | (value.to_bits() & SIGN) >> 16) as u16
}

#[inline(always)]
pub fn is_nan16(half: u16) -> bool {
    u32::from(half & 0x7fff) > FP16_INFINITY
}

#[inline(always)]
fn unless_nan(a: f32, b: f32, result: f32) -> f32 {
    let second = if b.is_nan() { b } else { result };
    if a.is_nan() { a } else { second }
}

#[inline(always)]
fn limit(value: f32) -> f32 {
    let magnitude = (value.to_bits() & !SIGN).min(f32::MAX.to_bits());
    f32::from_bits(value.to_bits() & SIGN | if magnitude < f32::MIN_POSITIVE.to_bits() { 0 } else { magnitude })
}

#[inline(always)]
fn signed_sum(a: f32, b: f32) -> f32 {
    if a + b == 0.0 { 0f32.copysign(a) } else { a + b }
}

#[inline(always)]
pub fn add(a: f32, b: f32) -> f32 {
    unless_nan(a, b, limit(signed_sum(a, b)))
}

#[inline(always)]
pub fn multiply(a: f32, b: f32) -> f32 {
    unless_nan(a, b, limit(a * b))
}

/// Orders floats of any width by their sign-extended bits, with -0 below +0.
#[inline(always)]
pub fn rank(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    unless_nan(a, b, if rank(a.to_bits() as i32) > rank(b.to_bits() as i32) { a } else { b })
}

#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    unless_nan(a, b, if rank(a.to_bits() as i32) > rank(b.to_bits() as i32) { b } else { a })
}

#[inline(always)]
pub fn relu(value: f32) -> f32 {
    if value.is_sign_negative() && !value.is_nan() { 0.0 } else { value }
}

/// To FP17's 11 bits, with ties to even.
#[inline(always)]
pub fn round17(value: f64) -> f32 {
    const DROPPED: u32 = 52 - 10;
    let bits = value.abs().to_bits();
    let rounded = bits.wrapping_add((1 << (DROPPED - 1)) - 1).wrapping_add(bits >> DROPPED & 1) >> DROPPED << DROPPED;
    let rounded = rounded.min(FP17_LARGEST.to_bits());
    f64::from_bits(if rounded < FP17_SMALLEST.to_bits() { 0 } else { rounded }).copysign(value) as f32
}

/// FP32 to FP17. Just below the smallest value, this rounds with one bit fewer than `round17`.
#[inline(always)]
pub fn narrow17(value: f32) -> f32 {
    const SMALLEST: f32 = FP17_SMALLEST as f32;
    let rounds_up = (value.abs() >= SMALLEST * (2047.0 / 2048.0)) & (value.abs() < SMALLEST);
    let rounded = round17(value.into());
    unless_nan(value, value, if rounds_up { SMALLEST.copysign(value) } else { rounded })
}

/// Rounding twice is harmless, as FP32 has more than twice FP17's bits.
#[inline(always)]
pub fn add17(a: f32, b: f32) -> f32 {
    unless_nan(a, b, round17(signed_sum(a, b).into()))
}

#[inline(always)]
pub fn multiply17(a: f32, b: f32) -> f32 {
    unless_nan(a, b, round17((a * b).into()))
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn finite_values_convert_as_ieee_says() {
        for half in (0..=u16::MAX).filter(|&half| f16::from_bits(half).is_finite()) {
            let value = f16::from_bits(half).to_f32();
            assert_eq!(widen(half).to_bits(), value.to_bits());
            let tie = if half & 0x7fff < 0x7bff { f32::midpoint(value, widen(half + 1)) } else { value };
            for probe in [value, tie, tie.next_up(), tie.next_down()] {
                assert_eq!(narrow(probe), f16::from_f32(probe).to_bits(), "{probe:e}");
            }
        }
    }

    #[test]
    fn overflow_stays_finite_and_nans_keep_their_payload() {
        assert_eq!(narrow(widen(0xfc00)), 0xfbff);
        assert_eq!(add(f32::MAX, f32::MAX), f32::MAX);
        assert_eq!(narrow(multiply(widen(0xfc01), widen(0x7e00))), 0xfc01);
        assert_eq!(add(-1.0, 1.0).to_bits(), SIGN);
    }
}
