//! One element of any operator's result.

use tenon_ir::{Binary, DType, Node, Op, Reduction, Scalar, TensorType};

use crate::arithmetic::{binary, unary};
use crate::operands::{Operands, coordinates, with};
use crate::{integer, line, window};

/// The element at row-major position `index` of the node's result, whose type is `ty`, before it is rounded to that type.
pub fn element(node: &Node, inputs: &impl Operands, ty: &TensorType, index: usize) -> Scalar {
    // On the way to a grid the last bit can decide, so each part rounds as a kernel's does.
    let is_single = node.epilogue.grid.is_some() || matches!(node.op, Op::Integer(_));
    let settle = |x: Scalar| if is_single { x.cast(DType::F32) } else { x };
    let activate = |op: Option<_>, x| op.map_or(settle(x), |op| settle(unary(op, settle(x))));
    let mut result = activate(node.epilogue.before, operator(&node.op, node.is_weighted(), inputs, &ty.shape, index));
    if node.epilogue.residual {
        result = binary(Binary::Add, result, inputs.get(node.inputs.len() - 1, index));
    }
    result = activate(node.epilogue.after, result);
    node.epilogue.grid.map_or(result, |grid| integer::round(grid, result))
}

pub(crate) fn operator(op: &Op, has_bias: bool, inputs: &impl Operands, shape: &[usize], index: usize) -> Scalar {
    let at = coordinates(shape, index);
    let pixel = || [at[0], at[1], at[2], at[3]];
    match op {
        Op::Quantize(grid) => integer::round(*grid, inputs.get(0, index)),
        Op::Integer(own) => integer::sum(own, inputs, shape, index),
        Op::Conv(conv) => Scalar::Float(window::conv(conv, inputs, pixel())),
        Op::Deconv(deconv) => Scalar::Float(window::deconv(deconv, inputs, pixel())),
        Op::Pool(pool) => Scalar::Float(window::pool(pool, inputs, pixel())),
        Op::Resize(resize) => Scalar::Float(window::resize(resize, inputs, pixel())),
        Op::Lrn(lrn) => Scalar::Float(window::lrn(lrn, inputs, pixel())),
        Op::MatMul { transpose_b } => {
            let bias = if has_bias { inputs.at(2, &at).float() } else { 0.0 };
            Scalar::Float(matmul(*transpose_b, inputs, &at) + bias)
        }
        Op::RoiAlign(align) => Scalar::Float(window::roi_align(align, inputs, pixel())),
        Op::Softmax { .. }
        | Op::Normalize { .. }
        | Op::CumulativeSum { .. }
        | Op::ArgSort { .. }
        | Op::Suppress(_)
        | Op::Scatter { .. } => {
            let axis = line::axis(op).expect("these operators work on lines");
            line::evaluate(op, inputs, &at)[at[axis]]
        }
        Op::Custom(_) => unreachable!("a custom layer is only evaluated whole"),
        Op::Unpack { start, ty } => {
            let bytes = (0..ty.dtype.size()).map(|i| inputs.get(0, start + index * ty.dtype.size() + i).int() as u8);
            Scalar::read(ty.dtype, &bytes.collect::<Vec<_>>(), 0)
        }
        Op::Select => inputs.at(if inputs.at(0, &at).int() != 0 { 1 } else { 2 }, &at),
        Op::Reduce { kind, axes } => reduce(*kind, axes, inputs, &at),
        Op::Unary(op) => unary(*op, inputs.get(0, index)),
        Op::Binary(op) => binary(*op, inputs.at(0, &at), inputs.at(1, &at)),
        Op::Cast(to) => inputs.get(0, index).cast(*to),
        Op::Reshape { .. } => inputs.get(0, index),
        Op::Transpose { order } => {
            let mut source = at.clone();
            order.iter().zip(&at).for_each(|(&axis, &position)| source[axis] = position);
            inputs.at(0, &source)
        }
        Op::Slice { ranges } => {
            let source =
                ranges.iter().zip(&at).map(|(range, &i)| range.start.wrapping_add_signed(i as isize * range.step));
            inputs.at(0, &source.collect::<Vec<_>>())
        }
        Op::Expand { .. } => inputs.at(0, &at),
        Op::Concat { axis } => {
            let (mut part, mut position) = (0, at[*axis]);
            while position >= inputs.shape(part)[*axis] {
                position -= inputs.shape(part)[*axis];
                part += 1;
            }
            inputs.at(part, &with(&at, *axis, position))
        }
        Op::Pad { before, value, .. } => {
            let inside = |axis: usize| at[axis].checked_sub(before[axis]).filter(|&i| i < inputs.shape(0)[axis]);
            let source: Option<Vec<_>> = (0..at.len()).map(inside).collect();
            source.map_or(Scalar::Float((*value).into()), |source| inputs.at(0, &source))
        }
        Op::Gather { axis } => {
            let end = axis + inputs.shape(1).len();
            let position = inputs.at(1, &at[*axis..end]).int().rem_euclid(inputs.shape(0)[*axis] as i128);
            inputs.at(0, &[&at[..*axis], &[position as usize], &at[end..]].concat())
        }
    }
}

fn matmul(transpose_b: bool, inputs: &impl Operands, at: &[usize]) -> f64 {
    let (row, column) = (at.len() - 2, at.len() - 1);
    let (mut in_a, mut in_b) = (at.to_vec(), at.to_vec());
    let depth = inputs.shape(0)[inputs.shape(0).len() - 1];
    let product = |k| {
        in_a[column] = k;
        (in_b[row], in_b[column]) = if transpose_b { (at[column], k) } else { (k, at[column]) };
        inputs.at(0, &in_a).float() * inputs.at(1, &in_b).float()
    };
    (0..depth).map(product).sum()
}

fn reduce(kind: Reduction, axes: &[usize], inputs: &impl Operands, at: &[usize]) -> Scalar {
    let reduced: Vec<_> = axes.iter().map(|&axis| inputs.shape(0)[axis]).collect();
    let count: usize = reduced.iter().product();
    let term = |index| {
        let mut source = at.to_vec();
        axes.iter().zip(coordinates(&reduced, index)).for_each(|(&axis, position)| source[axis] = position);
        inputs.at(0, &source)
    };
    let fold = |op| (1..count).map(term).fold(term(0), |a, b| binary(op, a, b));
    match kind {
        Reduction::Sum => fold(Binary::Add),
        Reduction::Mean => binary(Binary::Div, fold(Binary::Add), Scalar::Int(count as i128)),
        Reduction::Max => fold(Binary::Max),
        Reduction::Min => fold(Binary::Min),
        Reduction::Product => fold(Binary::Mul),
    }
}
