//! Matrix products.

use tenon_ir::{Binary, Op, Reduction, Result, ValueId, format_shape};

use super::{Builder, Node};
use crate::refusals::{misfit, unsupported};

pub(super) fn gemm(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (alpha, beta) = (node.attrs.take_float("alpha")?.unwrap_or(1.0), node.attrs.take_float("beta")?.unwrap_or(1.0));
    let (transpose_a, transpose_b) = (node.attrs.take_flag("transA", false)?, node.attrs.take_flag("transB", false)?);
    let (a, b, bias) = (node.input(0)?, node.input(1)?, node.optional(2)?);
    let rank = net.rank(a);
    // From opset 29, the rows may lie along any number of axes.
    let matrices = if node.opset < 29 || rank == 0 { &[a, b][..] } else { &[b] };
    if let Some(shape) = matrices.iter().map(|&x| net.shape(x)).find(|shape| shape.len() != 2) {
        return Err(misfit(format!("expected a matrix, found {}", format_shape(&shape))));
    }
    let a = match transpose_a && rank > 1 {
        true => net.transpose(a, (0..rank - 2).chain([rank - 1, rank - 2]).collect())?,
        false => a,
    };
    let result = if net.dtype(a).is_float() && rank > 1 && net.shape(a)[rank - 1] > 0 {
        net.emit(Op::MatMul { transpose_b }, &[a, b])?
    } else if net.dtype(a).is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0) {
        let b = if transpose_b { net.transpose(b, vec![1, 0])? } else { b };
        product(net, a, b)?
    } else {
        return Err(unsupported("integers can be scaled only by a whole `alpha` and `beta`"));
    };
    let product = net.scale(result, alpha)?;
    let Some(bias) = bias.filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = net.scale(bias, beta)?;
    net.binary_onto(Binary::Add, product, bias)
}

/// NumPy's `matmul`. The matrix kernels take only floats, so integers are multiplied and summed in two steps.
pub(super) fn product(net: &mut Builder, a: ValueId, b: ValueId) -> Result<ValueId> {
    let (left, right) = (net.shape(a), net.shape(b));
    let depth = right.get(right.len().saturating_sub(2));
    if depth.is_none() || left.last() != depth || (net.dtype(a).is_float() && depth != Some(&0)) {
        return net.matmul(a, b);
    }
    let a = if right.len() > 1 { net.unsqueeze(a, &[left.len()])? } else { a };
    let b = if left.len() > 1 && right.len() > 1 { net.unsqueeze(b, &[right.len() - 2])? } else { b };
    let terms = net.mul(a, b)?;
    net.reduce(Reduction::Sum, terms, &[net.rank(terms) - right.len().min(2)], false)
}
