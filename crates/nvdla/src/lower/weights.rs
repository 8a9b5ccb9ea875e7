//! Rounds a filter's weights, and lays them out as the multipliers take them.

use super::filter::Filter;
use super::sdp::Integers;
use crate::cube::{Cube, pieces};
use crate::hardware::Hardware;
use crate::pass::{Sink, of_channel};
use crate::steps::largest;

pub(super) struct Weights {
    pub bytes: Vec<u8>,
    /// What the sums stand for, in INT8.
    pub sums: Option<Integers>,
}

/// From outermost to innermost: group of kernels, block of channels, row, column, kernel, channel.
pub(super) fn pack(hardware: Hardware, source: Cube, filter: Filter, sink: &Sink) -> Weights {
    let (kernels, channels, [rows, columns]) = (sink.cube.channels, source.channels, filter.axes.map(|axis| axis.taps));
    let (area, mut reals) = (rows * columns, Vec::with_capacity(kernels * channels * rows * columns));
    for (k, c) in (0..kernels).flat_map(|k| (0..channels).map(move |c| (k, c))) {
        (0..rows).for_each(|y| reals.extend((0..columns).map(|x| (filter.weight)([k, c, y, x]))));
    }
    let sums = hardware.is_integer.then(|| round(&mut reals, channels * area, source, sink.pass.bias()));
    let mut bytes = Vec::with_capacity(reals.len() * hardware.precision.bytes() + hardware.config.entry_bytes());
    for group in pieces(kernels, hardware.lanes) {
        for block in pieces(channels, hardware.config.atomic_channels()) {
            for (tap, k) in (0..area).flat_map(|tap| group.clone().map(move |k| (tap, k))) {
                block.clone().for_each(|c| hardware.store(reals[(k * channels + c) * area + tap], &mut bytes));
            }
        }
    }
    // Only entries with weights in them are released, so one more would displace the next convolution's weights.
    bytes.resize(bytes.len().next_multiple_of(hardware.config.entry_bytes()), 0);
    Weights { bytes, sums }
}

/// Replaces the weights by integers. Each kernel fills the grid, unless its bias would then not fit: the biases are
/// 16 bits with one shift for all, and are added to the sums in 32 bits.
fn round(weights: &mut [f32], per_kernel: usize, source: Cube, bias: &[f32]) -> Integers {
    let (kernels, step) = (|| weights.chunks(per_kernel), f64::from(source.step));
    let own: Vec<_> = kernels().map(|kernel| f64::from(largest(kernel.iter().copied())) / 127.0 * step).collect();
    let coarsest = own.iter().copied().fold(f64::from(f32::MIN_POSITIVE), f64::max);
    let largest_bias = f64::from(largest(bias.iter().copied()).max(f32::MIN_POSITIVE));
    let per_bias = (coarsest / largest_bias / 16.0).max(2f64.powi(-29));
    let unit = |(k, own): (usize, &f64)| own.max(f64::from(of_channel(bias, k).abs()) * per_bias).max(coarsest * 1e-6);
    let units: Vec<_> = own.iter().enumerate().map(unit).collect();
    let worst = largest(kernels().map(|kernel| kernel.iter().map(|weight| weight.abs()).sum()));
    let round_kernel = |(kernel, unit): (&mut [f32], &f64)| {
        kernel.iter_mut().for_each(|weight| *weight = (f64::from(*weight) * step / unit).round() as f32);
        kernel.iter().map(|&weight| f64::from(weight)).sum::<f64>() * f64::from(source.zero)
    };
    let zeros = weights.chunks_mut(per_kernel).zip(&units).map(round_kernel).collect();
    Integers { units, zeros, bound: f64::from(worst) * f64::from(source.bound()) }
}
