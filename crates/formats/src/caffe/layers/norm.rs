//! Layers that scale, shift and normalise.

use tenon_ir::{Binary, Lrn, Op, PoolKind, Reduction, Result, Unary, ValueId, format_shape};

use super::{affine, channels};
use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::caffe::random::Fill;
use crate::lower::{Builder, Padding, Sliding, resolve_axis};
use crate::refusals::misfit;

pub(super) fn batch_norm(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("batch_norm_param")?;
    params.discard(&["moving_average_fraction"]);
    let (epsilon, uses_stored) = (params.float("eps")?.unwrap_or(1e-5), params.flag("use_global_stats", true)?);
    if params.all("use_global_stats").next().is_none() {
        layer.refuse_training()?;
    }

    let x = layer.bottom()?;
    if !uses_stored {
        let axes = Vec::from_iter((0..net.rank(x)).filter(|&axis| axis != 1));
        let centred = centre(net, x, &axes)?;
        let deviation = deviation(net, centred, &axes, epsilon)?;
        return net.binary(Binary::Div, centred, deviation);
    }
    let shape = [channels(net, x)?];
    let mean = layer.blob(net, "mean", &shape, Fill::BIAS)?;
    let variance = layer.blob(net, "variance", &shape, Fill::FACTOR)?;
    // The first two blobs are running sums, and the third is the weight that they have gathered.
    let total = layer.blob(net, "total", &[1], Fill::Between(1.0, 1.0))?;
    let total = net.data(total).map_or(1.0, |total| total.to_f32()[0]);
    let factor = if total == 0.0 { 0.0 } else { 1.0 / total };
    let (mean, variance) = (net.scale(mean, factor)?, net.scale(variance, factor)?);
    let (one, zero) = (net.scalar(1.0, x), net.scalar(0.0, x));
    let (ones, zeros) = (net.expand(one, shape.into())?, net.expand(zero, shape.into())?);
    net.batch_norm(x, [ones, zeros, mean, variance], epsilon)
}

fn centre(net: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let mean = net.reduce(Reduction::Mean, x, axes, true)?;
    net.binary(Binary::Sub, x, mean)
}

fn deviation(net: &mut Builder, centred: ValueId, axes: &[usize], epsilon: f32) -> Result<ValueId> {
    let squares = net.binary(Binary::Mul, centred, centred)?;
    let variance = net.reduce(Reduction::Mean, squares, axes, true)?;
    let variance = affine(net, variance, 1.0, epsilon)?;
    net.unary(Unary::Sqrt, variance)
}

pub(super) fn mvn(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("mvn_param")?;
    let (epsilon, divides) = (params.float("eps")?.unwrap_or(1e-9), params.flag("normalize_variance", true)?);
    let first_axis = if params.flag("across_channels", false)? { 1 } else { 2 };

    let x = layer.bottom()?;
    let axes = Vec::from_iter(first_axis..net.rank(x));
    let centred = centre(net, x, &axes)?;
    if !divides {
        return Ok(centred);
    }
    // Unlike every other normalisation, this one adds its epsilon outside the root.
    let deviation = deviation(net, centred, &axes, 0.0)?;
    let divisor = affine(net, deviation, 1.0, epsilon)?;
    net.binary(Binary::Div, centred, divisor)
}

pub(super) fn lrn(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("lrn_param")?;
    let (size, bias) = (params.size("local_size")?.unwrap_or(5), params.float("k")?.unwrap_or(1.0));
    let (alpha, beta) = (params.float("alpha")?.unwrap_or(1.0), params.float("beta")?.unwrap_or(0.75));
    let is_spatial = params.choice("norm_region", 0, &[("ACROSS_CHANNELS", false), ("WITHIN_CHANNEL", true)])?;
    if size % 2 == 0 {
        return Err(malformed(format!("`local_size` must be odd, not {size}")));
    }

    let x = layer.bottom()?;
    if is_spatial != Some(true) {
        return net.emit(Op::Lrn(Lrn { size, alpha, beta, bias }), &[x]);
    }
    // Alpha is usually tiny, so applying it before the square keeps that inside FP16's range.
    let scaled = net.scale(x, alpha)?;
    let squares = net.binary(Binary::Mul, scaled, x)?;
    let padding = Padding::Explicit(vec![size / 2; 4]);
    let window = Sliding { kernel: vec![size; 2], stride: Vec::new(), dilation: Vec::new(), padding };
    let mean = net.pool(PoolKind::AverageWithPadding, squares, &window, false)?;
    // Caffe ignores `k` here.
    let (base, exponent) = (affine(net, mean, 1.0, 1.0)?, net.scalar(-beta, x));
    let factor = net.binary(Binary::Pow, base, exponent)?;
    net.binary(Binary::Mul, x, factor)
}

/// SSD's division by the L2 norm.
pub(super) fn normalize(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("norm_param")?;
    let (is_whole, is_shared) = (params.flag("across_spatial", true)?, params.flag("channel_shared", true)?);
    let epsilon = params.float("eps")?.unwrap_or(1e-10);

    let x = layer.bottom()?;
    let channels = channels(net, x)?;
    let scales = layer.blob(net, "scales", &[if is_shared { 1 } else { channels }], Fill::FACTOR)?;
    let lines = if is_whole { net.flatten(x, 1)? } else { x };
    // The operator divides by the root of the mean square, and the layer by the root of the sum.
    let terms = net.shape(lines)[1] as f32;
    let unit = net.emit(Op::Normalize { axis: 1, epsilon: epsilon / terms, centre: false }, &[lines])?;
    let (unit, scales) = (net.reshape(unit, net.shape(x))?, net.scale(scales, terms.sqrt().recip())?);
    net.per_channel(Binary::Mul, unit, scales)
}

/// The axes of the first bottom that a Scale or a Bias layer's numbers span.
struct Span {
    axis: i64,
    /// -1 means all the rest. A second bottom's own rank overrides it.
    axes: i64,
}

impl Span {
    fn read(params: Block) -> Result<Self> {
        Ok(Self { axis: params.int("axis")?.unwrap_or(1), axes: params.int("num_axes")?.unwrap_or(1) })
    }

    /// The first bottom, and the numbers: the second bottom, or else the next blob.
    fn operands(&self, layer: &mut Layer, net: &mut Builder, role: &str, fill: Fill) -> Result<[ValueId; 2]> {
        if layer.bottoms.len() > 1 {
            return layer.bottoms();
        }
        let x = layer.bottom()?;
        let shape = net.shape(x);
        let rest = if self.axes == 0 { &[] } else { &shape[resolve_axis(self.axis, shape.len())?..] };
        let spanned = if self.axes == -1 { Some(rest) } else { rest.get(..self.axes as usize) };
        let spanned = spanned.ok_or_else(|| misfit(format!("`num_axes` does not suit {}", format_shape(&shape))))?;
        Ok([x, layer.blob(net, role, spanned, fill)?])
    }

    fn apply(&self, net: &mut Builder, op: Binary, x: ValueId, numbers: ValueId) -> Result<ValueId> {
        let axis = if net.rank(numbers) == 0 { 0 } else { resolve_axis(self.axis, net.rank(x))? };
        let mut shape = [vec![1; axis], net.shape(numbers)].concat();
        shape.resize(shape.len().max(net.rank(x)), 1);
        let numbers = net.reshape(numbers, shape)?;
        net.binary_onto(op, x, numbers)
    }
}

pub(super) fn scale(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("scale_param")?;
    let (span, has_bias) = (Span::read(params)?, params.flag("bias_term", false)?);
    let [x, factors] = span.operands(layer, net, "scales", Fill::FACTOR)?;
    let scaled = span.apply(net, Binary::Mul, x, factors)?;
    if !has_bias {
        return Ok(scaled);
    }
    let shape = net.shape(factors);
    let bias = layer.blob(net, "bias", &shape, Fill::BIAS)?;
    span.apply(net, Binary::Add, scaled, bias)
}

pub(super) fn bias(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let span = Span::read(layer.params("bias_param")?)?;
    let [x, bias] = span.operands(layer, net, "bias", Fill::BIAS)?;
    span.apply(net, Binary::Add, x, bias)
}
