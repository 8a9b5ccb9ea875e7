//! The resizes that have no kernel of their own, one axis at a time, from tables of pixels and weights.

use tenon_ir::{DType, Filter, Mapping, Reduction, Result, Tensor, Unary, ValueId};

use super::Builder;
use crate::refusals::{misfit, unsupported};

const MAX_TABLE_ENTRIES: usize = 1 << 22;

/// What becomes of one axis.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stretch {
    pub size: usize,
    pub scale: f32,
    /// The part that a crop takes, as fractions of the axis.
    pub region: [f32; 2],
}

impl Stretch {
    pub fn new(size: usize, scale: f32) -> Self {
        Self { size, scale, region: [0.0, 1.0] }
    }

    pub fn none(extent: usize) -> Self {
        Self::new(extent, 1.0)
    }

    pub fn by(scale: f32, extent: usize) -> Self {
        Self::new((extent as f32 * scale) as usize, scale)
    }
}

/// Where the output's pixels lie in the input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Placement {
    Plain(Mapping),
    /// As `HalfPixel`, but with the rounding of the size shared between the two ends.
    Symmetric,
    /// Corner to corner of the stretch's region.
    Crop,
}

#[derive(Clone, Copy)]
pub(super) struct Method {
    pub placement: Placement,
    pub filter: Filter,
    /// Makes a linear filter cubic, with this slope at a distance of one pixel.
    pub cubic: Option<f32>,
    /// Widens the filter on an axis that shrinks.
    pub antialias: bool,
    /// Pixels beyond the edge weigh nothing, instead of repeating the edge.
    pub exclude_outside: bool,
    /// What a crop gives beyond the picture.
    pub outside: f32,
}

impl Method {
    pub fn plain(mapping: Mapping, filter: Filter) -> Self {
        let placement = Placement::Plain(mapping);
        Self { placement, filter, cubic: None, antialias: false, exclude_outside: false, outside: 0.0 }
    }

    /// In `f32`, like the kernels, because models depend on its ties.
    fn position(&self, pixel: usize, extent: usize, Stretch { size, scale, region }: Stretch) -> f32 {
        let (x, last, steps) = (pixel as f32, extent as f32 - 1.0, size as f32 - 1.0);
        match self.placement {
            Placement::Plain(Mapping::PytorchHalfPixel | Mapping::AlignCorners) if size == 1 => 0.0,
            Placement::Plain(Mapping::HalfPixel | Mapping::PytorchHalfPixel) => (x + 0.5) / scale - 0.5,
            Placement::Plain(Mapping::TensorflowHalfPixel) => (x + 0.5) / scale,
            Placement::Plain(Mapping::AlignCorners) => x * last / steps,
            Placement::Plain(Mapping::Asymmetric) => x / scale,
            Placement::Symmetric => (extent as f32 - size as f32 / scale) / 2.0 + (x + 0.5) / scale - 0.5,
            Placement::Crop if size == 1 => (region[0] + region[1]) * last / 2.0,
            Placement::Crop => region[0] * last + x * (region[1] - region[0]) * last / steps,
        }
    }

    fn weight(&self, distance: f32) -> f32 {
        match (self.cubic, distance.abs()) {
            (None, d) => (1.0 - d).max(0.0),
            (Some(a), d @ ..=1.0) => ((a + 2.0) * d - (a + 3.0)) * d * d + 1.0,
            (Some(a), d @ ..2.0) => a * (((d - 5.0) * d + 8.0) * d - 4.0),
            _ => 0.0,
        }
    }

    pub fn apply(&self, net: &mut Builder, x: ValueId, stretches: &[Stretch]) -> Result<ValueId> {
        let dtype = net.dtype(x);
        let mixes_integers = self.filter == Filter::Linear && !dtype.is_float();
        let mut result = if mixes_integers { net.cast(x, DType::F32)? } else { x };
        let mut masks = Vec::new();
        for (axis, (&stretch, extent)) in stretches.iter().zip(net.shape(x)).enumerate() {
            if stretch == Stretch::none(extent) {
                continue;
            }
            if extent == 0 {
                return Err(misfit("an empty axis cannot be resized"));
            }
            let (resized, inside) = self.along(net, result, axis, stretch)?;
            result = resized;
            masks.extend(inside);
        }
        for inside in masks {
            result = net.select(inside, result, self.outside)?;
        }
        let (min, max) = match dtype {
            _ if !mixes_integers => return Ok(result),
            DType::U8 => (0.0, 255.0),
            DType::I8 => (-128.0, 127.0),
            _ => return Err(unsupported(format!("{dtype} elements can be resized only with mode `nearest`"))),
        };
        let rounded = net.unary(Unary::Round, result)?;
        let clipped = net.unary(Unary::Clip { min, max }, rounded)?;
        net.cast(clipped, dtype)
    }

    /// Also returns which of the new pixels lie inside the picture, if that matters.
    fn along(
        &self,
        net: &mut Builder,
        x: ValueId,
        axis: usize,
        stretch: Stretch,
    ) -> Result<(ValueId, Option<ValueId>)> {
        let (extent, ones) = (net.shape(x)[axis], vec![1; net.rank(x) - 1 - axis]);
        let squeeze = if self.antialias { stretch.scale.min(1.0) } else { 1.0 };
        let reach = (if self.cubic.is_some() { 2.0 } else { 1.0 } / squeeze).ceil() as usize;
        if stretch.size.max(1).saturating_mul(reach).saturating_mul(2) > MAX_TABLE_ENTRIES {
            return Err(unsupported(format!("resizing {extent} pixels to {} takes too large a table", stretch.size)));
        }
        let positions: Vec<_> = (0..stretch.size).map(|pixel| self.position(pixel, extent, stretch)).collect();
        let last = extent as f32 - 1.0;
        let (mut pixels, mut weights) = (Vec::new(), Vec::new());
        for &position in &positions {
            match self.filter {
                Filter::Floor => pixels.push(position.floor()),
                Filter::Ceil => pixels.push(position.ceil()),
                Filter::RoundHalfDown => pixels.push((position - 0.5).ceil()),
                Filter::RoundHalfUp => pixels.push((position + 0.5).floor()),
                Filter::Linear => {
                    let taps = (1..=2 * reach).map(|tap| position.floor() + tap as f32 - reach as f32);
                    let own = taps.clone().map(|pixel| match self.exclude_outside && !(0.0..=last).contains(&pixel) {
                        true => 0.0,
                        false => self.weight((pixel - position) * squeeze),
                    });
                    let total: f32 = own.clone().sum();
                    weights.extend(own.map(|weight| if total == 0.0 { 0.0 } else { weight / total }));
                    pixels.extend(taps);
                }
            }
        }
        let table = if self.filter == Filter::Linear { vec![stretch.size, 2 * reach] } else { vec![stretch.size] };
        let pixels = pixels.into_iter().map(|pixel| (pixel as i64).clamp(0, extent as i64 - 1)).collect();
        let pixels = net.constant(&Tensor::new(&table, pixels)?);
        let mut result = net.gather(x, pixels, axis)?;
        if self.filter == Filter::Linear {
            let weights = net.constant(&Tensor::new(&[table, ones.clone()].concat(), weights)?);
            let terms = net.mul(result, weights)?;
            result = net.reduce(Reduction::Sum, terms, &[axis + 1], false)?;
        }
        let inside: Vec<u8> = positions.iter().map(|position| (0.0..=last).contains(position).into()).collect();
        if self.placement != Placement::Crop || !inside.contains(&0) {
            return Ok((result, None));
        }
        let inside = Tensor::from_bytes(DType::Bool, &[vec![stretch.size], ones].concat(), inside)?;
        Ok((result, Some(net.constant(&inside))))
    }
}
