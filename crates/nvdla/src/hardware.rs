//! One configuration in one precision, and the limits that the widths of the registers set.

use half::f16;
use tenon_loadable::{Config, Precision};

/// Of a cube's channels, height and width.
pub(crate) const MAX_EXTENT: usize = 8192;
pub(crate) const MAX_KERNEL: usize = 32;
/// Of a convolution and of a pool.
pub(crate) const MAX_STRIDE: usize = 8;
pub(crate) const MAX_DILATION: usize = 32;
pub(crate) const MAX_PADDING: usize = 31;
pub(crate) const MAX_POOL: usize = 8;
pub(crate) const MAX_CONTRACT_STRIDE: usize = 32;

pub(crate) const LARGEST_HALF: f32 = f16::MAX.to_f32_const();
/// Below this, FP16 has fewer digits.
pub(crate) const LEAST_HALF: f32 = f16::MIN_POSITIVE.to_f32_const();

#[derive(Clone, Copy, Debug)]
pub(crate) struct Hardware {
    pub config: Config,
    pub precision: Precision,
    pub is_integer: bool,
    /// Channels in an atom. In every configuration, also the kernels that the multipliers take at once.
    pub lanes: usize,
}

impl Hardware {
    pub fn new(config: Config, is_integer: bool) -> Self {
        let precision = if is_integer { Precision::Int8 } else { Precision::Fp16 };
        Self { config, precision, is_integer, lanes: config.atom_channels(precision) }
    }

    /// Appends the element nearest to a number of steps.
    pub fn store(self, steps: f32, bytes: &mut Vec<u8>) {
        match self.is_integer {
            true => bytes.push(steps.round() as i8 as u8),
            false => bytes.extend(half_bits(steps).to_le_bytes()),
        }
    }
}

pub(crate) fn half_bits(number: f32) -> i16 {
    f16::from_f32(number).to_bits() as i16
}

/// The largest right shift, up to `limit`, with which a 16-bit multiplier can stand for this ratio.
pub(crate) fn shift_for(ratio: f64, limit: u8) -> u8 {
    (0..=limit).rev().find(|&shift| ratio.abs() * f64::from(shift).exp2() <= f64::from(i16::MAX)).unwrap_or(0)
}

pub(crate) fn multiplier(ratio: f64, shift: u8) -> i16 {
    (ratio * f64::from(shift).exp2()).round() as i16
}

/// The converter that multiplies by this ratio. Its shift has six bits, but the products have only 48.
pub(crate) fn converter(ratio: f64) -> tenon_loadable::Converter {
    let truncate = shift_for(ratio, 47);
    tenon_loadable::Converter { scale: multiplier(ratio, truncate), truncate, enable: true, offset: 0 }
}
