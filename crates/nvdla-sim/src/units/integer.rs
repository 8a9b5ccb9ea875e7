//! Integer shifts and converters. Every shift rounds to nearest, with ties away from zero.

#[inline(always)]
pub fn shift_right(value: i64, shift: u32) -> i64 {
    let (mask, half) = if shift > 63 { (0, 0) } else { (u64::MAX, (1u64 << shift) >> 1) };
    let magnitude = (value.unsigned_abs().wrapping_add(half).wrapping_shr(shift) & mask) as i64;
    if value < 0 { magnitude.wrapping_neg() } else { magnitude }
}

#[inline(always)]
pub fn saturate(value: i64, bits: u32) -> i32 {
    let largest = (1i64 << (bits - 1)) - 1;
    value.max(-largest - 1).min(largest) as i32
}

/// The low `bits` of `value`, as a signed number.
pub fn sign_extend(value: i64, bits: u32) -> i64 {
    value << (64 - bits) >> (64 - bits)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Converter {
    pub offset: i32,
    pub scale: i16,
    pub shift: u32,
}

impl Converter {
    pub const IDENTITY: Self = Self { offset: 0, scale: 1, shift: 0 };

    #[inline(always)]
    pub fn apply(self, value: i64, bits: u32) -> i32 {
        saturate(shift_right(value.wrapping_sub(self.offset.into()).wrapping_mul(self.scale.into()), self.shift), bits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_round_away_from_zero() {
        assert_eq!([5, -5, 6, -6, 7, -7].map(|value| shift_right(value, 2)), [1, -1, 2, -2, 2, -2]);
        assert_eq!([0, 63, 64, 1023].map(|shift| shift_right(-1 << 62, shift)), [-1 << 62, -1, 0, 0]);
    }
}
