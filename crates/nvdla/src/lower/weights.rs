//! Rounds a filter's weights, and lays them out as the multipliers take them.

use super::conv::Filter;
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
    let sums = hardware.is_integer.then(|| sums(&reals, channels * area, source.step, sink.pass.bias()));
    let per_unit = |k: usize| sums.as_ref().map_or(1.0, |sums| f64::from(source.step) / sums.units[k]);
    let mut bytes = Vec::with_capacity(reals.len() * hardware.precision.bytes() + hardware.config.entry_bytes());
    for group in pieces(kernels, hardware.lanes) {
        for block in pieces(channels, hardware.config.atomic_channels()) {
            for (tap, k) in (0..area).flat_map(|tap| group.clone().map(move |k| (tap, k))) {
                let factor = per_unit(k);
                for c in block.clone() {
                    hardware.store((f64::from(reals[(k * channels + c) * area + tap]) * factor) as f32, &mut bytes);
                }
            }
        }
    }
    // Only entries with weights in them are released, so one more would displace the next convolution's weights.
    bytes.resize(bytes.len().next_multiple_of(hardware.config.entry_bytes()), 0);
    Weights { bytes, sums }
}

/// Each kernel fills the grid, unless its bias would then not fit: the biases are 16 bits with one shift for all, and
/// are added to the sums in 32 bits.
fn sums(reals: &[f32], per_kernel: usize, input_step: f32, bias: &[f32]) -> Integers {
    let (kernels, step) = (|| reals.chunks(per_kernel), f64::from(input_step));
    let own: Vec<_> = kernels().map(|kernel| f64::from(largest(kernel.iter().copied())) / 127.0 * step).collect();
    let coarsest = own.iter().copied().fold(f64::from(f32::MIN_POSITIVE), f64::max);
    let largest_bias = f64::from(largest(bias.iter().copied()).max(f32::MIN_POSITIVE));
    let per_bias = (coarsest / largest_bias / 16.0).max(2f64.powi(-29));
    let unit = |(k, own): (usize, &f64)| own.max(f64::from(of_channel(bias, k).abs()) * per_bias).max(coarsest * 1e-6);
    let worst = largest(kernels().map(|kernel| kernel.iter().map(|weight| weight.abs()).sum()));
    Integers { units: own.iter().enumerate().map(unit).collect(), bound: f64::from(worst) * 128.0 * step }
}
