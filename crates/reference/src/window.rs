//! The operators that look at a neighbourhood of a picture. Coordinates are `[batch, channel, y, x]`.

use tenon_ir::{Conv, Deconv, Filter, Lrn, Mapping, Pool, PoolKind, Resize, RoiAlign, Window};

use crate::Operands;
use crate::arithmetic::max;

/// Each tap along one axis that falls inside the picture, with the position that it reads.
fn taps(window: &Window, axis: usize, output: usize, extent: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..window.kernel[axis]).filter_map(move |tap| {
        let padded = output * window.stride[axis] + tap * window.dilation[axis];
        padded
            .checked_sub(window.pad_before[axis])
            .filter(|&position| position < extent)
            .map(|position| (tap, position))
    })
}

/// Each tap along one axis through which some input position reaches `output`, with that position.
fn spreading_taps(window: &Window, axis: usize, output: usize, extent: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..window.kernel[axis]).filter_map(move |tap| {
        let strided = (output + window.pad_before[axis]).checked_sub(tap * window.dilation[axis])?;
        let position = strided / window.stride[axis];
        (strided.is_multiple_of(window.stride[axis]) && position < extent).then_some((tap, position))
    })
}

pub(crate) fn conv(Conv { window, groups }: &Conv, inputs: &impl Operands, [n, out, y, x]: [usize; 4]) -> f64 {
    let (picture, weights) = (inputs.shape(0), inputs.shape(1));
    let first_channel = out / (weights[0] / groups) * weights[1];
    let mut sum = inputs.get(2, out).float();
    for (ky, iy) in taps(window, 0, y, picture[2]) {
        for (kx, ix) in taps(window, 1, x, picture[3]) {
            for c in 0..weights[1] {
                sum += inputs.at(0, &[n, first_channel + c, iy, ix]).float() * inputs.at(1, &[out, c, ky, kx]).float();
            }
        }
    }
    sum
}

pub(crate) fn deconv(
    Deconv { window, groups, .. }: &Deconv,
    inputs: &impl Operands,
    [n, out, y, x]: [usize; 4],
) -> f64 {
    let (picture, outs_per_group) = (inputs.shape(0), inputs.shape(1)[1]);
    let (group, depth) = (out / outs_per_group, picture[1] / groups);
    let mut sum = inputs.get(2, out).float();
    for (ky, iy) in spreading_taps(window, 0, y, picture[2]) {
        for (kx, ix) in spreading_taps(window, 1, x, picture[3]) {
            for c in group * depth..(group + 1) * depth {
                sum += inputs.at(0, &[n, c, iy, ix]).float() * inputs.at(1, &[c, out % outs_per_group, ky, kx]).float();
            }
        }
    }
    sum
}

pub(crate) fn pool(Pool { kind, window, .. }: &Pool, inputs: &impl Operands, [n, c, y, x]: [usize; 4]) -> f64 {
    let picture = inputs.shape(0);
    let values = || {
        taps(window, 0, y, picture[2]).flat_map(|(_, iy)| {
            taps(window, 1, x, picture[3]).map(move |(_, ix)| inputs.at(0, &[n, c, iy, ix]).float())
        })
    };
    let padded_taps = |axis: usize, output: usize| {
        let padded = picture[2 + axis] + window.pad_before[axis] + window.pad_after[axis];
        taps(&Window { pad_before: [0; 2], ..*window }, axis, output, padded).count()
    };
    match kind {
        PoolKind::Max => values().fold(f64::NEG_INFINITY, max),
        PoolKind::Average => values().sum::<f64>() / values().count() as f64,
        PoolKind::AverageWithPadding => values().sum::<f64>() / (padded_taps(0, y) * padded_taps(1, x)) as f64,
    }
}

/// The input positions that make one output position along an axis, with their weights.
fn samples(resize: &Resize, axis: usize, output: usize, extent: usize) -> Vec<(usize, f64)> {
    let (x, scale, size) = (output as f32, resize.scale[axis], resize.size[axis]);
    let position = match resize.mapping {
        Mapping::PytorchHalfPixel | Mapping::AlignCorners if size == 1 => 0.0,
        Mapping::HalfPixel | Mapping::PytorchHalfPixel => (x + 0.5) / scale - 0.5,
        Mapping::TensorflowHalfPixel => (x + 0.5) / scale,
        Mapping::AlignCorners => x * (extent - 1) as f32 / (size - 1) as f32,
        Mapping::Asymmetric => x / scale,
    };
    let position = f64::from(position).clamp(0.0, (extent - 1) as f64);
    let (below, above, fraction) = (position.floor() as usize, position.ceil() as usize, position.fract());
    match resize.filter {
        Filter::Linear if below != above => vec![(below, 1.0 - fraction), (above, fraction)],
        Filter::Linear | Filter::Floor => vec![(below, 1.0)],
        Filter::Ceil => vec![(above, 1.0)],
        Filter::RoundHalfDown => vec![(if fraction <= 0.5 { below } else { above }, 1.0)],
        Filter::RoundHalfUp => vec![(if fraction < 0.5 { below } else { above }, 1.0)],
    }
}

pub(crate) fn resize(resize: &Resize, inputs: &impl Operands, [n, c, y, x]: [usize; 4]) -> f64 {
    let picture = inputs.shape(0);
    let mut sum = 0.0;
    for (iy, row_weight) in samples(resize, 0, y, picture[2]) {
        for (ix, column_weight) in samples(resize, 1, x, picture[3]) {
            sum += row_weight * column_weight * inputs.at(0, &[n, c, iy, ix]).float();
        }
    }
    sum
}

pub(crate) fn lrn(lrn: &Lrn, inputs: &impl Operands, [n, c, y, x]: [usize; 4]) -> f64 {
    let channel = |c| inputs.at(0, &[n, c, y, x]).float();
    let neighbours = c.saturating_sub((lrn.size - 1) / 2)..=(c + lrn.size / 2).min(inputs.shape(0)[1] - 1);
    let squares: f64 = neighbours.map(|c| channel(c).powi(2)).sum();
    channel(c) / (f64::from(lrn.bias) + f64::from(lrn.alpha) / lrn.size as f64 * squares).powf(lrn.beta.into())
}

pub(crate) fn roi_align(align: &RoiAlign, inputs: &impl Operands, [region, c, y, x]: [usize; 4]) -> f64 {
    let picture = inputs.shape(0);
    let image = inputs.get(2, region).int().rem_euclid(picture[0] as i128) as usize;
    // Each sample along an axis as two positions with their weights, which are 0 well outside the picture.
    // Positions are in `f32`, because the number of samples depends on their rounding.
    let samples = |axis: usize, bin: usize| -> Vec<[(usize, f64); 2]> {
        let corner =
            |k| inputs.at(1, &[region, k]).float() as f32 * align.scale - if align.half_pixel { 0.5 } else { 0.0 };
        let (start, last) = (corner(1 - axis), (picture[2 + axis] - 1) as f64);
        let extent = if align.half_pixel { corner(3 - axis) - start } else { (corner(3 - axis) - start).max(1.0) };
        let bin_size = extent / align.size[axis] as f32;
        let count =
            if align.samples > 0 { align.samples } else { (bin_size.ceil() as usize).min(RoiAlign::MAX_SAMPLES) };
        let sample = |i: usize| {
            let position = f64::from(start + bin as f32 * bin_size + (i as f32 + 0.5) * bin_size / count as f32);
            let (weight, position) =
                if (-1.0..=last + 1.0).contains(&position) { (1.0, position.clamp(0.0, last)) } else { (0.0, 0.0) };
            [
                (position as usize, weight * (1.0 - position.fract())),
                (position.ceil() as usize, weight * position.fract()),
            ]
        };
        (0..count).map(sample).collect()
    };
    let (rows, columns) = (samples(0, y), samples(1, x));
    let terms = rows.iter().flatten().flat_map(|&(iy, row_weight)| {
        columns
            .iter()
            .flatten()
            .map(move |&(ix, column_weight)| row_weight * column_weight * inputs.at(0, &[image, c, iy, ix]).float())
    });
    if align.max {
        terms.reduce(max).unwrap_or(0.0)
    } else {
        terms.sum::<f64>() / (rows.len() * columns.len()).max(1) as f64
    }
}
