//! Q/DQ, and the operators on quantised tensors, each as the real operator between a DQ and a Q.

use tenon_ir::{Binary, DType, Op, PoolKind, Reduction, Result, Unary, ValueId, format_shape};

use super::{Builder, Node, dense, window};
use crate::attributes::required;
use crate::lower::{Encoding, resolve_axis};
use crate::onnx::weights;
use crate::refusals::{invalid, unsupported};

/// Shapes a scale or zero point for `x`: it is one number, one for each position along `axis`, or one for each block.
fn spread(net: &mut Builder, parameter: ValueId, x: ValueId, axis: i64, block: usize) -> Result<ValueId> {
    let (parameter, shape) = (net.cast(parameter, DType::F32)?, net.shape(x));
    if net.shape(parameter).iter().product::<usize>() == 1 {
        return net.reshape(parameter, Vec::new());
    }
    let (axis, given) = (resolve_axis(axis, shape.len())?, net.shape(parameter));
    let mut wanted = if block > 0 { shape.clone() } else { vec![1; shape.len()] };
    wanted[axis] = shape[axis].div_ceil(block.max(1));
    if block > 0 && given == wanted {
        let positions = net.positions(shape[axis], 0)?;
        let blocks = net.div(positions, block)?;
        return net.gather(parameter, blocks, axis);
    }
    match block == 0 && (given == [shape[axis]] || given == wanted) {
        true => net.reshape(parameter, wanted),
        false => Err(invalid(format!(
            "scales of {} do not suit axis {axis} of {}",
            format_shape(&given),
            format_shape(&shape)
        ))),
    }
}

/// The scale at input `first`, and the zero point after it.
fn encoding(node: &mut Node, net: &mut Builder, first: usize, x: ValueId, axis: i64, block: usize) -> Result<Encoding> {
    let scale = spread(net, node.input(first)?, x, axis, block)?;
    let zero = node.optional(first + 1)?.unwrap_or_else(|| net.scalar(0.0, scale));
    Ok(Encoding { scale, zero: spread(net, zero, x, axis, block)? })
}

fn layout(node: &mut Node) -> Result<(i64, usize)> {
    let block = crate::lower::to_size(node.attrs.take_int("block_size")?.unwrap_or(0), "block_size")?;
    Ok((node.attrs.take_int("axis")?.unwrap_or(1), block))
}

fn output_dtype(node: &mut Node) -> Result<Option<DType>> {
    node.attrs.take_int("output_dtype")?.filter(|&code| code != 0).map(weights::dtype).transpose()
}

/// Quantises with the scale at input `first`, to the type of the zero point after it.
fn write(
    node: &mut Node,
    net: &mut Builder,
    first: usize,
    x: ValueId,
    (axis, block): (i64, usize),
    default: DType,
) -> Result<ValueId> {
    let dtype = node.optional(first + 1)?.map_or(default, |zero| net.dtype(zero));
    if !matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::U16) {
        return Err(unsupported(format!("quantising to {dtype} is not supported")));
    }
    let encoding = encoding(node, net, first, x, axis, block)?;
    net.quantise(x, encoding, dtype)
}

/// Dequantises input `first` with the two after it.
fn read(node: &mut Node, net: &mut Builder, first: usize, (axis, block): (i64, usize)) -> Result<ValueId> {
    let whole = node.input(first)?;
    if net.dtype(whole).is_float() {
        return Err(invalid(format!("input {} must be of integers", first + 1)));
    }
    let encoding = encoding(node, net, first + 1, whole, axis, block)?;
    net.dequantise(whole, encoding)
}

pub(super) fn quantize(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    // The first concerns only 8-bit floats, and the second allows less precision than tenon uses.
    node.attrs.discard(&["saturate", "precision"]);
    let (layout, dtype) = (layout(node)?, output_dtype(node)?);
    let x = net.cast(node.input(0)?, DType::F32)?;
    write(node, net, 1, x, layout, dtype.unwrap_or(DType::U8))
}

pub(super) fn dequantize(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let layout = layout(node)?;
    node.result_dtype = output_dtype(node)?;
    read(node, net, 0, layout)
}

pub(super) fn dynamic_quantize(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let x = node.input(0)?;
    let axes: Vec<_> = (0..net.rank(x)).collect();
    let (low, high) = (net.reduce(Reduction::Min, x, &axes, false)?, net.reduce(Reduction::Max, x, &axes, false)?);
    let below = net.unary(Unary::Neg, low)?;
    let (below, above) = (net.unary(Unary::Relu, below)?, net.unary(Unary::Relu, high)?);
    let range = net.add(below, above)?;
    let (is_spread, scale) = (net.greater(range, 0.0)?, net.div(range, 255.0)?);
    let scale = net.select(is_spread, scale, 1.0)?;
    let none = net.scalar(0.0, x);
    let zero_point = net.quantise(below, Encoding { scale, zero: none }, DType::U8)?;
    let zero = net.cast(zero_point, DType::F32)?;
    Ok(vec![net.quantise(x, Encoding { scale, zero }, DType::U8)?, scale, zero_point])
}

pub(super) fn conv(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (sliding, groups) = (window::sliding(node)?, window::groups(node)?);
    let (x, weights) = (read(node, net, 0, (1, 0))?, read(node, net, 3, (0, 0))?);
    let bias = node.optional(8)?.map(|bias| real_bias(node, net, bias)).transpose()?;
    let y = net.conv([x, weights], bias, sliding, groups)?;
    write(node, net, 6, y, (1, 0), DType::U8)
}

pub(super) fn matmul(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (a, b) = (read(node, net, 0, (-2, 0))?, read(node, net, 3, (-1, 0))?);
    let y = dense::product(net, a, b)?;
    write(node, net, 6, y, (-2, 0), DType::U8)
}

/// ONNX Runtime's QLinearAdd and QLinearMul.
pub(super) fn binary(op: Binary, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (a, b, dtype) = (read(node, net, 0, (1, 0))?, read(node, net, 3, (1, 0))?, node.declared_dtype(0)?);
    let y = net.binary(op, a, b)?;
    write(node, net, 6, y, (1, 0), dtype)
}

/// ONNX Runtime's operators on one quantised tensor. `compute` must take its attributes beforehand.
fn through(
    node: &mut Node,
    net: &mut Builder,
    compute: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>,
) -> Result<ValueId> {
    let (x, dtype) = (read(node, net, 0, (1, 0))?, node.declared_dtype(0)?);
    let y = compute(net, x)?;
    write(node, net, 3, y, (1, 0), dtype)
}

pub(super) fn sigmoid(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    through(node, net, |net, x| net.unary(Unary::Sigmoid, x))
}

pub(super) fn leaky_relu(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let slope = node.attrs.take_float("alpha")?.unwrap_or(0.01);
    through(node, net, |net, x| net.unary(Unary::LeakyRelu { slope }, x))
}

pub(super) fn global_average_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let first = if node.attrs.take_flag("channels_last", false)? { 1 } else { 2 };
    through(node, net, |net, x| {
        net.reduce(Reduction::Mean, x, &(first..(net.rank(x) + first).saturating_sub(2)).collect::<Vec<_>>(), true)
    })
}

pub(super) fn concat(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let axis = required(node.attrs.take_int("axis")?, "axis")?;
    let firsts = (2..node.all_inputs()?.len().max(3)).step_by(3);
    let parts = firsts.map(|first| read(node, net, first, (1, 0))).collect::<Result<Vec<_>>>()?;
    let y = net.concat(&parts, resolve_axis(axis, net.rank(parts[0]))?)?;
    write(node, net, 0, y, (1, 0), DType::U8)
}

pub(super) fn average_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    if node.attrs.take_flag("channels_last", false)? {
        return Err(unsupported("`channels_last` is not supported"));
    }
    let ((sliding, ceil), counts_padding) = (window::pooling(node)?, node.attrs.take_flag("count_include_pad", false)?);
    let kind = if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average };
    through(node, net, |net, x| net.pool(kind, x, &sliding, ceil))
}

pub(super) fn softmax(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axis, opset) = (node.attrs.take_int("axis")?.unwrap_or(-1), required(node.attrs.take_int("opset")?, "opset")?);
    through(node, net, |net, x| match resolve_axis(axis, net.rank(x))? {
        axis if opset >= 13 => net.emit(Op::Softmax { axis }, &[x]),
        first => net.softmax_from(x, first),
    })
}

/// ONNX Runtime's QGemm, whose result stays real if it has no scale.
pub(super) fn gemm(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let alpha = node.attrs.take_float("alpha")?.unwrap_or(1.0);
    let (transpose_a, transpose_b) = (node.attrs.take_flag("transA", false)?, node.attrs.take_flag("transB", false)?);
    let (a, b) = (read(node, net, 0, (0, 0))?, read(node, net, 3, (i64::from(!transpose_b), 0))?);
    let a = if transpose_a { net.transpose(a, vec![1, 0])? } else { a };
    let mut y = net.emit(Op::MatMul { transpose_b }, &[a, b])?;
    if let Some(bias) = node.optional(6)? {
        let bias = real_bias(node, net, bias)?;
        y = net.add(y, bias)?;
    }
    let y = net.scale(y, alpha)?;
    if node.optional(7)?.is_some() { write(node, net, 7, y, (1, 0), DType::U8) } else { Ok(y) }
}

/// An integer bias counts in the product of the two operands' scales.
fn real_bias(node: &mut Node, net: &mut Builder, bias: ValueId) -> Result<ValueId> {
    let (real, step) = (net.cast(bias, DType::F32)?, net.mul(node.input(1)?, node.input(4)?)?);
    net.mul(real, step)
}
