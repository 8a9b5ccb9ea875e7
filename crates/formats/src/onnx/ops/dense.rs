//! Matrix products, normalisations and reductions.

use tenon_ir::{Binary, Op, Reduction, Result, ValueId, format_shape};

use super::{Builder, Node};
use crate::lower::{resolve_axes, resolve_axis};
use crate::refusals::{misfit, unsupported};

pub(super) fn gemm(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (alpha, beta) = (node.attrs.take_float("alpha")?.unwrap_or(1.0), node.attrs.take_float("beta")?.unwrap_or(1.0));
    let (transpose_a, transpose_b) = (node.attrs.take_flag("transA", false)?, node.attrs.take_flag("transB", false)?);
    let (a, b, bias) = (node.input(0)?, node.input(1)?, node.optional(2)?);
    if let Some(shape) = [a, b].map(|x| net.shape(x)).iter().find(|shape| shape.len() != 2) {
        return Err(misfit(format!("expected a matrix, found {}", format_shape(shape))));
    }
    let a = if transpose_a { net.transpose(a, vec![1, 0])? } else { a };
    let product = net.emit(Op::MatMul { transpose_b }, &[a, b])?;
    let product = net.scale(product, alpha)?;
    let Some(bias) = bias.filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = net.scale(bias, beta)?;
    net.binary_onto(Binary::Add, product, bias)
}

pub(super) fn batch_normalization(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let epsilon = node.attrs.take_float("epsilon")?.unwrap_or(1e-5);
    // The shape of the statistics already says what `spatial` does.
    node.attrs.discard(&["momentum", "spatial"]);
    // Before opset 14, asking for the running statistics is what selects training.
    let has_statistics = node.opset < 14 && node.output_names().iter().skip(1).any(|name| !name.is_empty());
    if node.attrs.take_flag("training_mode", false)? || has_statistics {
        return Err(unsupported("training mode is not supported").help("export the model in evaluation mode"));
    }
    net.batch_norm(node.input(0)?, [node.input(1)?, node.input(2)?, node.input(3)?, node.input(4)?], epsilon)
}

pub(super) fn softmax(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let flattens = node.opset < 13;
    let axis = node.attrs.take_int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    let x = node.input(0)?;
    let axis = resolve_axis(axis, net.rank(x))?;
    if flattens { net.softmax_from(x, axis) } else { net.emit(Op::Softmax { axis }, &[x]) }
}

pub(super) fn reduce(kind: Reduction, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let keep = node.attrs.take_flag("keepdims", true)?;
    let empty_means_none = node.attrs.take_flag("noop_with_empty_axes", false)?;
    let axes = node.moved_ints("axes", if kind == Reduction::Sum { 13 } else { 18 }, 1)?.unwrap_or_default();
    let x = node.input(0)?;
    let rank = net.rank(x);
    let axes = if axes.is_empty() && !empty_means_none { (0..rank).collect() } else { resolve_axes(&axes, rank)? };
    net.reduce(kind, x, &axes, keep)
}
