//! Operators that sum, search or sort along axes.

use tenon_ir::{DType, Op, Reduction, Result, Unary, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{resolve_axes, resolve_axis, to_size};

/// A sum with a step before it, after it, or both.
#[derive(Clone, Copy)]
pub(in crate::onnx) enum Total {
    L1,
    L2,
    Squares,
    Log,
    LogOfExp,
}

/// The input, the axes, and whether they are kept. The axes became an input in opset `since`.
fn operands(node: &mut Node, net: &Builder, since: i64) -> Result<(ValueId, Vec<usize>, bool)> {
    let keep = node.attrs.take_flag("keepdims", true)?;
    let empty_means_none = node.attrs.take_flag("noop_with_empty_axes", false)?;
    let axes = node.moved_ints("axes", since, 1)?.unwrap_or_default();
    let x = node.input(0)?;
    let rank = net.rank(x);
    let axes = if axes.is_empty() && !empty_means_none { (0..rank).collect() } else { resolve_axes(&axes, rank)? };
    Ok((x, axes, keep))
}

pub(super) fn reduce(kind: Reduction, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (mut x, axes, keep) = operands(node, net, if kind == Reduction::Sum { 13 } else { 18 })?;
    if net.count(x).is_some_and(|count| axes.contains(&count.axis)) {
        x = match (kind, net.dtype(x).is_float()) {
            (Reduction::Sum, _) => net.fill_padding(x, 0.0)?,
            (Reduction::Max, true) => net.fill_padding(x, f32::NEG_INFINITY)?,
            (Reduction::Min, true) => net.fill_padding(x, f32::INFINITY)?,
            _ => x,
        };
    }
    net.reduce(kind, x, &axes, keep)
}

pub(super) fn total(kind: Total, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, axes, keep) = operands(node, net, 18)?;
    let result = kind.of(net, x, &axes)?;
    if keep { Ok(result) } else { net.squeeze(result, &axes) }
}

impl Total {
    /// The axes remain, with extent 1.
    pub(super) fn of(self, net: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let real = if matches!(self, Self::L1 | Self::Squares) { x } else { net.cast(x, DType::F32)? };
        let sum = |net: &mut Builder, terms| net.reduce(Reduction::Sum, terms, axes, true);
        let result = match self {
            Self::L1 => net.unary(Unary::Abs, x).and_then(|sizes| sum(net, sizes))?,
            Self::Squares => net.mul(x, x).and_then(|squares| sum(net, squares))?,
            Self::L2 => Self::Squares.of(net, real, axes).and_then(|squares| net.unary(Unary::Sqrt, squares))?,
            Self::Log => sum(net, real).and_then(|sum| net.unary(Unary::Log, sum))?,
            Self::LogOfExp => {
                let peak = net.reduce(Reduction::Max, real, axes, true)?;
                // An infinite peak, subtracted from itself, would give NaN.
                let size = net.unary(Unary::Abs, peak)?;
                let finite = net.less(size, f32::INFINITY)?;
                let peak = net.select(finite, peak, 0.0)?;
                let shifted = net.sub(real, peak)?;
                let rest = log_sum_exp(net, shifted, axes)?;
                net.add(rest, peak)?
            }
        };
        net.cast(result, net.dtype(x))
    }
}

fn log_sum_exp(net: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let powers = net.unary(Unary::Exp, x)?;
    Total::Log.of(net, powers, axes)
}

/// The input and the axes of Softmax and its kin. Before opset 13 these are all the axes from the stated one on.
fn line(node: &mut Node, net: &Builder) -> Result<(ValueId, Vec<usize>)> {
    let flattens = node.opset < 13;
    let axis = node.attrs.take_int("axis")?.unwrap_or(if flattens { 1 } else { -1 });
    let x = node.input(0)?;
    let axis = resolve_axis(axis, net.rank(x))?;
    Ok((x, (axis..if flattens { net.rank(x) } else { axis + 1 }).collect()))
}

pub(super) fn softmax(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, axes) = line(node, net)?;
    if let [axis] = axes[..] { net.emit(Op::Softmax { axis }, &[x]) } else { net.softmax_from(x, axes[0]) }
}

pub(super) fn log_softmax(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, axes) = line(node, net)?;
    log_probabilities(net, x, &axes)
}

pub(super) fn log_probabilities(net: &mut Builder, x: ValueId, axes: &[usize]) -> Result<ValueId> {
    let peak = net.reduce(Reduction::Max, x, axes, true)?;
    let shifted = net.sub(x, peak)?;
    let total = log_sum_exp(net, shifted, axes)?;
    net.sub(shifted, total)
}

pub(super) fn hardmax(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, axes) = line(node, net)?;
    if net.shape(x).contains(&0) {
        return Ok(x);
    }
    let (lines, axis) = if let [axis] = axes[..] { (x, axis) } else { (net.flatten(x, axes[0])?, 1) };
    let best = net.emit(Op::ArgSort { axis, count: 1, descending: true }, &[lines])?;
    let positions = net.positions_along(lines, axis)?;
    let is_best = net.equal(best, positions)?;
    let ones = net.cast(is_best, net.dtype(x))?;
    net.reshape(ones, net.shape(x))
}

pub(super) fn arg_extreme(descending: bool, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axis, keep) = (node.attrs.take_int("axis")?.unwrap_or(0), node.attrs.take_flag("keepdims", true)?);
    let (last, x) = (node.attrs.take_flag("select_last_index", false)?, node.input(0)?);
    let axis = resolve_axis(axis, net.rank(x))?;
    let searched = if last { net.flip(x, axis)? } else { x };
    let found = net.emit(Op::ArgSort { axis, count: 1, descending }, &[searched])?;
    let found = if last { net.mul_add(found, -1.0, net.shape(x)[axis] - 1)? } else { found };
    if keep { Ok(found) } else { net.squeeze(found, &[axis]) }
}

pub(super) fn top_k(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let (axis, descending) = (node.attrs.take_int("axis")?.unwrap_or(-1), node.attrs.take_flag("largest", true)?);
    // Any order will do if it is 0.
    node.attrs.discard(&["sorted"]);
    let count = if node.opset < 10 { node.attrs.take_int("k")? } else { node.int(1)? };
    let (count, x) = (to_size(required(count, "k")?, "k")?, node.input(0)?);
    let axis = resolve_axis(axis, net.rank(x))?;
    let indices = net.emit(Op::ArgSort { axis, count, descending }, &[x])?;
    Ok(vec![net.gather_elements(x, indices, axis)?, indices])
}

pub(super) fn cumulative(kind: Reduction, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (exclusive, reverse) = (node.attrs.take_flag("exclusive", false)?, node.attrs.take_flag("reverse", false)?);
    let x = node.input(0)?;
    let axis = resolve_axis(required(node.int(1)?, "axis")?, net.rank(x))?;
    let terms = if reverse { net.flip(x, axis)? } else { x };
    let (extent, neutral) = (net.shape(x)[axis] as i64, if kind == Reduction::Sum { 0.0 } else { 1.0 });
    let mut totals = if exclusive && extent > 0 { net.pad_axis(terms, axis, [1, -1], neutral)? } else { terms };
    if kind == Reduction::Sum {
        totals = net.emit(Op::CumulativeSum { axis }, &[totals])?;
    } else {
        // Each round doubles the number of terms that a position holds.
        for reach in (0..).map(|round| 1 << round).take_while(|&reach| reach < extent) {
            let earlier = net.pad_axis(totals, axis, [reach, -reach], neutral)?;
            totals = net.mul(totals, earlier)?;
        }
    }
    if reverse { net.flip(totals, axis) } else { Ok(totals) }
}
