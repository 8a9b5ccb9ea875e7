//! Operators that look at one element of each input.

use tenon_ir::{Binary, DType, Result, Tensor, Unary, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::onnx::weights;
use crate::refusals::{invalid, unsupported};

pub(super) fn chain(op: Binary, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |result, &next| net.binary(op, result, next))
}

pub(super) fn mean(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let sum = chain(Binary::Add, node, net)?;
    net.div(sum, node.all_inputs()?.len())
}

pub(super) fn pow(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    let is_small = net.rank(exponent) <= net.rank(base);
    match net.data(exponent).and_then(exact_f32).filter(|_| is_small) {
        Some(2.0) => net.mul(base, base),
        Some(3.0) => net.mul(base, base).and_then(|square| net.mul(square, base)),
        Some(0.5) if net.dtype(base).is_float() => net.unary(Unary::Sqrt, base),
        _ => {
            let (dtype, own) = (net.dtype(base), net.cast(exponent, net.dtype(base))?);
            let power = net.pow(base, own)?;
            if dtype.is_float() || !net.dtype(exponent).is_float() {
                return Ok(power);
            }
            // An integer's whole powers stay exact, which they would not be as reals.
            let (real, whole) = (net.cast(base, DType::F32)?, net.cast(own, DType::F32)?);
            let (is_whole, rough) = (net.equal(whole, exponent)?, net.pow(real, exponent)?);
            let rough = net.cast(rough, dtype)?;
            net.select(is_whole, power, rough)
        }
    }
}

pub(super) fn modulo(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let op = if node.attrs.take_flag("fmod", false)? { Binary::Rem } else { Binary::Mod };
    net.binary(op, node.input(0)?, node.input(1)?)
}

pub(super) fn bit_shift(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let op = match required(node.attrs.take_text("direction")?, "direction")?.as_str() {
        "LEFT" => Binary::ShiftLeft,
        "RIGHT" => Binary::ShiftRight,
        other => return Err(invalid(format!("the direction is `{other}`, not LEFT or RIGHT"))),
    };
    net.binary(op, node.input(0)?, node.input(1)?)
}

pub(super) fn is_nan(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let x = node.input(0)?;
    net.equal(x, x).and_then(|is_number| net.not(is_number))
}

pub(super) fn is_infinite(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    // Nothing equals NaN, so it stands for a side that is not wanted.
    let mut side = |name, infinity| node.attrs.take_flag(name, true).map(|on| if on { infinity } else { f32::NAN });
    let (low, high) = (side("detect_negative", f32::NEG_INFINITY)?, side("detect_positive", f32::INFINITY)?);
    let x = node.input(0)?;
    let (is_low, is_high) = (net.equal(x, low)?, net.equal(x, high)?);
    net.or(is_low, is_high)
}

/// The tensor's only element, if `f32` holds it without loss.
pub(super) fn exact_f32(tensor: &Tensor) -> Option<f32> {
    let value = (tensor.ty().elements() == 1).then(|| tensor.get(0))?;
    let narrow = value.float() as f32;
    (tensor.dtype().is_float() || narrow as i128 == value.int()).then_some(narrow)
}

pub(super) fn clip(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    if node.opset < 11 {
        let min = node.attrs.take_float("min")?.unwrap_or(f32::MIN);
        let max = node.attrs.take_float("max")?.unwrap_or(f32::MAX);
        return net.unary(Unary::Clip { min, max }, node.input(0)?);
    }
    let (x, low, high) = (node.input(0)?, node.optional(1)?, node.optional(2)?);
    let known = |bound: Option<ValueId>, open| bound.map_or(Some(open), |bound| net.data(bound).and_then(exact_f32));
    if let (Some(min), Some(max)) = (known(low, f32::MIN), known(high, f32::MAX)) {
        return net.unary(Unary::Clip { min, max }, x);
    }
    let raised = low.map_or(Ok(x), |low| net.binary_onto(Binary::Max, x, low))?;
    high.map_or(Ok(raised), |high| net.binary_onto(Binary::Min, raised, high))
}

pub(super) fn cast(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let to = weights::dtype(required(node.attrs.take_int("to")?, "to")?)?;
    cast_to(to, node, net)
}

pub(super) fn cast_like(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    cast_to(node.declared_dtype(1)?, node, net)
}

fn cast_to(to: DType, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    // These apply only to 8-bit floats.
    node.attrs.discard(&["saturate", "round_mode"]);
    node.result_dtype = Some(to);
    net.cast(node.input(0)?, to)
}

pub(super) fn dropout(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    node.attrs.discard(&["ratio", "seed"]);
    node.discard_input(1);
    let is_training = node.number(2)?.is_some_and(|flag| flag.int() != 0);
    if is_training && node.number(1)?.is_none_or(|ratio| ratio.float() != 0.0) {
        return Err(unsupported("training mode is not supported").help("export the model in evaluation mode"));
    }
    let x = node.input(0)?;
    if !node.has_output(1) {
        return Ok(vec![x]);
    }
    Ok(vec![x, net.filled(1.0, if node.opset < 10 { net.dtype(x) } else { DType::Bool }, net.shape(x))?])
}
