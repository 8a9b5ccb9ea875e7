//! Activations, and other layers that look at one element of each bottom.

use tenon_ir::{Binary, DType, Result, Unary, ValueId, format_shape};

use super::{affine, channels};
use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::caffe::random::Fill;
use crate::lower::Builder;
use crate::refusals::misfit;

pub(super) fn relu(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let slope = layer.params("relu_param")?.float("negative_slope")?.unwrap_or(0.0);
    net.unary(if slope == 0.0 { Unary::Relu } else { Unary::LeakyRelu { slope } }, layer.bottom()?)
}

pub(super) fn prelu(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let is_shared = layer.params("prelu_param")?.flag("channel_shared", false)?;
    let x = layer.bottom()?;
    let count = if is_shared { 1 } else { channels(net, x)? };
    let slopes = layer.blob(net, "slopes", &[count], Fill::Between(0.1, 0.3))?;
    net.per_channel(Binary::Prelu, x, slopes)
}

pub(super) fn elu(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let alpha = layer.params("elu_param")?.float("alpha")?.unwrap_or(1.0);
    let x = layer.bottom()?;
    let zero = net.scalar(0.0, x);
    let (above, below) = (net.unary(Unary::Relu, x)?, net.binary(Binary::Min, x, zero)?);
    let curve = net.unary(Unary::Exp, below)?;
    let curve = affine(net, curve, alpha, -alpha)?;
    net.binary(Binary::Add, above, curve)
}

pub(super) fn swish(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let beta = layer.params("swish_param")?.float("beta")?.unwrap_or(1.0);
    let x = layer.bottom()?;
    let scaled = net.scale(x, beta)?;
    let gate = net.unary(Unary::Sigmoid, scaled)?;
    net.binary(Binary::Mul, x, gate)
}

pub(super) fn clip(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("clip_param")?;
    let (Some(min), Some(max)) = (params.float("min")?, params.float("max")?) else {
        return Err(malformed("`clip_param` needs `min` and `max`"));
    };
    net.unary(Unary::Clip { min, max }, layer.bottom()?)
}

pub(super) fn threshold(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let threshold = layer.params("threshold_param")?.float("threshold")?.unwrap_or(0.0);
    let x = layer.bottom()?;
    let threshold = net.scalar(threshold, x);
    let is_above = net.binary(Binary::Less, threshold, x)?;
    net.cast(is_above, DType::F32)
}

/// Caffe scales while it trains, so nothing is left to do, unless Faster R-CNN's fork was told not to.
pub(super) fn dropout(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("dropout_param")?;
    let (ratio, is_scaled) = (params.float("dropout_ratio")?.unwrap_or(0.5), params.flag("scale_train", true)?);
    layer.refuse_training()?;
    net.scale(layer.bottom()?, if is_scaled { 1.0 } else { 1.0 - ratio })
}

fn scale_and_shift(params: Block) -> Result<(f32, f32)> {
    Ok((params.float("scale")?.unwrap_or(1.0), params.float("shift")?.unwrap_or(0.0)))
}

/// The natural logarithm of `base`, where -1 stands for e.
fn log_of_base(params: Block) -> Result<f32> {
    match params.float("base")?.unwrap_or(-1.0) {
        -1.0 => Ok(1.0),
        base if base > 0.0 && base != 1.0 => Ok(base.ln()),
        base => Err(malformed(format!("{base} cannot be a `base`"))),
    }
}

pub(super) fn power(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("power_param")?;
    let ((scale, shift), power) = (scale_and_shift(params)?, params.float("power")?.unwrap_or(1.0));
    let base = affine(net, layer.bottom()?, scale, shift)?;
    match power {
        1.0 => Ok(base),
        2.0 => net.binary(Binary::Mul, base, base),
        _ => {
            let power = net.scalar(power, base);
            net.binary(Binary::Pow, base, power)
        }
    }
}

pub(super) fn exp(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("exp_param")?;
    let ((scale, shift), factor) = (scale_and_shift(params)?, log_of_base(params)?);
    let exponent = affine(net, layer.bottom()?, scale * factor, shift * factor)?;
    net.unary(Unary::Exp, exponent)
}

pub(super) fn log(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("log_param")?;
    let ((scale, shift), divisor) = (scale_and_shift(params)?, log_of_base(params)?);
    let argument = affine(net, layer.bottom()?, scale, shift)?;
    let natural = net.unary(Unary::Log, argument)?;
    net.scale(natural, 1.0 / divisor)
}

pub(super) fn eltwise(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("eltwise_param")?;
    params.discard(&["stable_prod_grad"]);
    let operations = [("PROD", Binary::Mul), ("SUM", Binary::Add), ("MAX", Binary::Max)];
    let op = params.choice("operation", 0, &operations)?.unwrap_or(Binary::Add);
    let factors = params.floats("coeff")?;
    if !factors.is_empty() && (op != Binary::Add || factors.len() != layer.bottoms.len()) {
        return Err(malformed("`coeff` needs the operation SUM, and one number for each bottom"));
    }

    let bottoms = layer.all_bottoms()?;
    let factor = |index: usize| factors.get(index).copied().unwrap_or(1.0);
    let mut result = net.scale(bottoms[0], factor(0))?;
    for (index, &x) in bottoms.iter().enumerate().skip(1) {
        if net.shape(x) != net.shape(result) {
            let [first, other] = [result, x].map(|x| format_shape(&net.shape(x)));
            return Err(misfit(format!("the bottoms must have one shape, but are {first} and {other}")));
        }
        let term = net.scale(x, factor(index))?;
        result = net.binary(op, result, term)?;
    }
    Ok(result)
}
