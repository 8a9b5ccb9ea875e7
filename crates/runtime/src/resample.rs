//! Where a resize reads, worked out once at build time for every back end.

use tenon_ir::{Filter, Mapping, Resize};

/// One output position along an axis: `input[low] + (input[high] - input[low]) * fraction`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub low: usize,
    pub high: usize,
    pub fraction: f32,
}

/// The samples for the rows (`axis` 0) or columns (1) of an input with `extent` of them.
pub fn samples(resize: &Resize, axis: usize, extent: usize) -> Vec<Sample> {
    let (size, scale, last) = (resize.size[axis], resize.scale[axis], (extent - 1) as f32);
    let sample = |index: usize| {
        let centre = (index as f32 + 0.5) / scale;
        let position = match resize.mapping {
            Mapping::Asymmetric => index as f32 / scale,
            Mapping::TensorflowHalfPixel => centre,
            Mapping::AlignCorners => index as f32 * last / (size - 1).max(1) as f32,
            Mapping::PytorchHalfPixel if size == 1 => 0.0,
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => centre - 0.5,
        }
        .clamp(0.0, last);
        let (low, fraction) = ((position as usize).min(extent - 1), position.fract());
        let high = (low + usize::from(fraction > 0.0)).min(extent - 1);
        let nearest = match resize.filter {
            Filter::Linear => return Sample { low, high, fraction },
            Filter::Ceil => high,
            Filter::RoundHalfDown if fraction > 0.5 => high,
            Filter::RoundHalfUp if fraction >= 0.5 => high,
            Filter::Floor | Filter::RoundHalfDown | Filter::RoundHalfUp => low,
        };
        Sample { low: nearest, high: nearest, fraction: 0.0 }
    };
    (0..size).map(sample).collect()
}
