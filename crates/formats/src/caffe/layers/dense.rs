//! Layers that combine whole axes.

use tenon_ir::{Binary, DType, Op, Reduction, Result, SliceRange, Tensor, Unary, ValueId};

use crate::caffe::layer::Layer;
use crate::caffe::random::Fill;
use crate::lower::{Builder, resolve_axis};
use crate::refusals::unsupported;

pub(super) fn inner_product(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("inner_product_param")?;
    let (outputs, axis) = (params.count("num_output")?, params.int("axis")?.unwrap_or(1));
    let (has_bias, transpose) = (params.flag("bias_term", true)?, params.flag("transpose", false)?);

    let x = layer.bottom()?;
    let (shape, axis) = (net.shape(x), resolve_axis(axis, net.rank(x))?);
    let fan_in = shape[axis..].iter().product();
    let stored = if transpose { [fan_in, outputs] } else { [outputs, fan_in] };
    let mut operands = vec![net.flatten(x, axis)?, layer.blob(net, "weights", &stored, Fill::Weights { fan_in })?];
    if has_bias {
        operands.push(layer.blob(net, "bias", &[outputs], Fill::BIAS)?);
    }
    let product = net.emit(Op::MatMul { transpose_b: !transpose }, &operands)?;
    net.reshape(product, [&shape[..axis], &[outputs]].concat())
}

pub(super) fn softmax(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let axis = layer.params("softmax_param")?.int("axis")?.unwrap_or(1);
    let x = layer.bottom()?;
    net.emit(Op::Softmax { axis: resolve_axis(axis, net.rank(x))? }, &[x])
}

pub(super) fn reduction(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    #[derive(Clone, Copy, PartialEq)]
    enum Kind {
        Sum,
        AbsoluteSum,
        SquareSum,
        Mean,
    }
    let params = layer.params("reduction_param")?;
    let kinds = [("SUM", Kind::Sum), ("ASUM", Kind::AbsoluteSum), ("SUMSQ", Kind::SquareSum), ("MEAN", Kind::Mean)];
    let kind = params.choice("operation", 1, &kinds)?.unwrap_or(Kind::Sum);
    let (axis, factor) = (params.int("axis")?.unwrap_or(0), params.float("coeff")?.unwrap_or(1.0));

    let x = layer.bottom()?;
    let axes = Vec::from_iter(resolve_axis(axis, net.rank(x))?..net.rank(x));
    let terms = match kind {
        Kind::AbsoluteSum => net.unary(Unary::Abs, x)?,
        Kind::SquareSum => net.binary(Binary::Mul, x, x)?,
        Kind::Sum | Kind::Mean => x,
    };
    let reduced = net.reduce(if kind == Kind::Mean { Reduction::Mean } else { Reduction::Sum }, terms, &axes, false)?;
    net.scale(reduced, factor)
}

/// As in Caffe, the positions are floats, and the later of a tie comes first.
pub(super) fn arg_max(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("argmax_param")?;
    let (count, axis) = (params.size("top_k")?.unwrap_or(1), params.int("axis")?);
    if params.flag("out_max_val", false)? {
        return Err(unsupported("`out_max_val` is not supported"));
    }

    let x = layer.bottom()?;
    let (scores, along) = match axis {
        Some(axis) => (x, resolve_axis(axis, net.rank(x))?),
        None => (net.flatten(x, resolve_axis(1, net.rank(x))?)?, 1),
    };
    let len = net.shape(scores)[along];
    let start = len.saturating_sub(1);
    let reversed = net.slice(scores, [(along, SliceRange { start, step: -1, len })])?;
    let from_last = net.emit(Op::ArgSort { axis: along, count, descending: true }, &[reversed])?;
    let last = net.constant(&Tensor::new(&[], vec![start as i64])?);
    let best = net.binary(Binary::Sub, last, from_last)?;
    let best = net.cast(best, DType::F32)?;
    if axis.is_some() {
        return Ok(best);
    }
    let mut shape = vec![net.shape(x)[0], 1, count];
    shape.resize(net.rank(x).max(3), 1);
    net.reshape(best, shape)
}
