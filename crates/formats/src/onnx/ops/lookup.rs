//! Operators that read or write at positions that another tensor gives. An index out of range fails the run.

use tenon_ir::{Binary, DType, Result, Scalar, Unary, ValueId, format_shape};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{depends_on_data, resolve_axis, to_size};
use crate::refusals::{invalid, misfit};

const COMBINATIONS: &[(&str, Option<Binary>)] = &[
    ("none", None),
    ("add", Some(Binary::Add)),
    ("mul", Some(Binary::Mul)),
    ("max", Some(Binary::Max)),
    ("min", Some(Binary::Min)),
];

/// The data of an operator that takes a selection only as its indices or updates.
fn fixed_data(node: &mut Node, net: &Builder) -> Result<ValueId> {
    Some(node.input(0)?).filter(|&x| net.count(x).is_none()).ok_or_else(depends_on_data)
}

/// The data, the checked indices and the axis.
fn along_axis(node: &mut Node, net: &mut Builder) -> Result<(ValueId, ValueId, usize)> {
    let (axis, x, indices) = (node.attrs.take_int("axis")?.unwrap_or(0), node.input(0)?, node.input(1)?);
    let axis = resolve_axis(axis, net.rank(x))?;
    let indices = net.checked_indices(indices, net.shape(x)[axis])?;
    let Some(count) = net.count(x).filter(|count| count.axis == axis) else { return Ok((x, indices, axis)) };
    let lowest = net.unary(Unary::Neg, count.value)?;
    let (above, below) = (net.at_least(indices, lowest)?, net.less(indices, count.value)?);
    let inside = net.and(above, below)?;
    net.require(inside, "an index is outside an axis whose length depends on the data".into())?;
    Ok((net.with_padding(x)?, net.modulo(indices, count.value)?, axis))
}

pub(super) fn gather(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, indices, axis) = along_axis(node, net)?;
    // The padding is not checked, and in an exported model another runtime would refuse what lies outside.
    let indices = if net.count(indices).is_some() { net.modulo(indices, net.shape(x)[axis])? } else { indices };
    net.gather(x, indices, axis)
}

pub(super) fn gather_elements(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, indices, axis) = along_axis(node, net)?;
    net.gather_elements(x, indices, axis)
}

pub(super) fn scatter_elements(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let combine = node.attrs.take_choice("reduction", COMBINATIONS)?;
    fixed_data(node, net)?;
    let (x, indices, axis) = along_axis(node, net)?;
    net.scatter_elements([x, indices, node.input(2)?], axis, combine)
}

/// Turns tuples of coordinates, on the last axis of `indices`, into row-major positions among the leading axes of
/// `shape`. The first `batch` axes are shared. Also returns the number of leading axes.
fn tuple_offsets(net: &mut Builder, shape: &[usize], indices: ValueId, batch: usize) -> Result<(ValueId, usize)> {
    let own = net.shape(indices);
    let fits = |&(&len, outer): &(&usize, &[usize])| {
        len > 0 && batch + len <= shape.len() && outer.starts_with(&shape[..batch])
    };
    let Some((&len, outer)) = own.split_last().filter(fits) else {
        return Err(misfit(format!("indices of {} do not suit {}", format_shape(&own), format_shape(shape))));
    };
    let batches = net.positions(shape[..batch].iter().product(), 0)?;
    let mut offsets = net.reshape(batches, [&shape[..batch], &vec![1; outer.len() - batch]].concat())?;
    for (position, &extent) in shape[batch..][..len].iter().enumerate() {
        let coordinates = net.pick(indices, outer.len(), position)?;
        let coordinates = net.checked_indices(coordinates, extent)?;
        let wrapped = net.modulo(coordinates, extent)?;
        offsets = net.mul_add(offsets, extent, wrapped)?;
    }
    Ok((offsets, batch + len))
}

pub(super) fn gather_nd(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let batch = to_size(node.attrs.take_int("batch_dims")?.unwrap_or(0), "batch_dims")?;
    let x = fixed_data(node, net)?;
    let shape = net.shape(x);
    let (offsets, axes) = tuple_offsets(net, &shape, node.input(1)?, batch)?;
    let rows = net.reshape(x, [&[shape[..axes].iter().product()], &shape[axes..]].concat())?;
    net.gather(rows, offsets, 0)
}

pub(super) fn scatter_nd(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (combine, x) = (node.attrs.take_choice("reduction", COMBINATIONS)?, fixed_data(node, net)?);
    let (offsets, axes) = tuple_offsets(net, &net.shape(x), node.input(1)?, 0)?;
    net.scatter_rows([x, offsets, node.input(2)?], axes, combine)
}

pub(super) fn one_hot(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axis, indices) = (node.attrs.take_int("axis")?.unwrap_or(-1), node.input(0)?);
    let (depth, values) = (to_size(required(node.int(1)?, "depth")?, "depth")?, node.input(2)?);
    node.result_dtype = Some(node.declared_dtype(2)?);
    if net.shape(values) != [2] {
        return Err(invalid("`values` must hold two numbers"));
    }
    let axis = resolve_axis(axis, net.rank(indices) + 1)?;
    let indices = net.cast(indices, DType::I64)?;
    let indices = net.unsqueeze(indices, &[axis])?;
    let classes = net.positions(depth, net.rank(indices) - 1 - axis)?;
    let from_end = net.sub(classes, depth)?;
    let (forward, backward) = (net.equal(indices, classes)?, net.equal(indices, from_end)?);
    let (is_hot, off, on) = (net.or(forward, backward)?, net.pick(values, 0, 0)?, net.pick(values, 0, 1)?);
    net.select(is_hot, on, off)
}

pub(super) fn reverse_sequence(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (time, batch) = match (node.attrs.take_int("time_axis")?, node.attrs.take_int("batch_axis")?) {
        (None | Some(0), None | Some(1)) => (0, 1),
        (Some(1), Some(0)) => (1, 0),
        _ => return Err(invalid("`time_axis` and `batch_axis` must be 0 and 1, in either order")),
    };
    let x = node.input(0)?;
    let shape = net.shape(x);
    resolve_axis(1, shape.len())?;
    let along_batch = (0..shape.len()).map(|axis| if axis == batch { shape[axis] } else { 1 }).collect();
    let (lengths, steps) = (net.reshape(node.input(1)?, along_batch)?, net.positions_along(x, time)?);
    let last = net.add(lengths, Scalar::Int(-1))?;
    let (is_inside, mirrored) = (net.less(steps, lengths)?, net.sub(last, steps)?);
    let sources = net.select(is_inside, mirrored, steps)?;
    let sources = net.checked_indices(sources, shape[time])?;
    let sources = net.expand(sources, shape)?;
    net.gather_elements(x, sources, time)
}
