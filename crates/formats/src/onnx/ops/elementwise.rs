//! Operators that look at one element of each input.

use tenon_ir::{Binary, Result, Tensor, Unary, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::onnx::weights;
use crate::refusals::unsupported;

pub(super) fn chain(op: Binary, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |result, &next| net.binary(op, result, next))
}

pub(super) fn leaky_relu(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let slope = node.attrs.take_float("alpha")?.unwrap_or(0.01);
    net.unary(Unary::LeakyRelu { slope }, node.input(0)?)
}

pub(super) fn hard_sigmoid(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (alpha, beta) = (node.attrs.take_float("alpha")?.unwrap_or(0.2), node.attrs.take_float("beta")?.unwrap_or(0.5));
    net.unary(Unary::HardSigmoid { alpha, beta }, node.input(0)?)
}

pub(super) fn swish(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (alpha, x) = (node.attrs.take_float("alpha")?.unwrap_or(1.0), node.input(0)?);
    if alpha == 1.0 {
        return net.unary(Unary::Silu, x);
    }
    let scaled = net.scale(x, alpha)?;
    let gate = net.unary(Unary::Sigmoid, scaled)?;
    net.binary(Binary::Mul, x, gate)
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
    // These apply only to 8-bit floats.
    node.attrs.discard(&["saturate", "round_mode"]);
    node.result_dtype = Some(to);
    net.cast(node.input(0)?, to)
}

pub(super) fn dropout(node: &mut Node, _: &mut Builder) -> Result<ValueId> {
    node.attrs.discard(&["ratio", "seed"]);
    node.discard_input(1);
    if node.constant(2)?.is_some_and(|training| training.scalars().any(|flag| flag.int() != 0)) {
        return Err(unsupported("training mode is not supported").help("export the model in evaluation mode"));
    }
    node.input(0)
}
