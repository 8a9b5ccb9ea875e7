//! Operators that give a tensor's elements another shape or order.

use tenon_ir::{Result, ValueId, broadcast_shapes, format_shape};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{depends_on_data, resolve_axes, resolve_axis, to_size, to_sizes};
use crate::refusals::{invalid, misfit};

pub(super) fn reshape(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let zero_copies = !node.attrs.take_flag("allowzero", false)?;
    let (x, target) = (node.input(0)?, required(node.ints(1)?, "shape")?);
    let shape = net.shape(x);
    let extent = |(axis, &extent): (usize, &i64)| match extent {
        -1 => Ok(None),
        0 if zero_copies => resolve_axis(axis as i64, shape.len()).map(|axis| Some(shape[axis])),
        _ => to_size(extent, "shape").map(Some),
    };
    let result = net.reshape_open(x, &target.iter().enumerate().map(extent).collect::<Result<Vec<_>>>()?)?;
    match net.count(result) {
        Some(count) if target[count.axis] > 0 => Err(depends_on_data()),
        _ => Ok(result),
    }
}

pub(super) fn flatten(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axis, x) = (node.attrs.take_int("axis")?.unwrap_or(1), node.input(0)?);
    let rank = net.rank(x);
    net.flatten(x, if axis == rank as i64 { rank } else { resolve_axis(axis, rank)? })
}

pub(super) fn squeeze(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axes, x) = (node.moved_ints("axes", 13, 1)?.unwrap_or_default(), node.input(0)?);
    let shape = net.shape(x);
    match axes.is_empty() {
        // The rank would depend on whether the count is 1.
        true if net.count(x).is_some() => Err(depends_on_data()),
        true => net.reshape(x, shape.into_iter().filter(|&extent| extent != 1).collect()),
        false => net.squeeze(x, &resolve_axes(&axes, shape.len())?),
    }
}

pub(super) fn unsqueeze(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axes, x) = (required(node.moved_ints("axes", 13, 1)?, "axes")?, node.input(0)?);
    net.unsqueeze(x, &resolve_axes(&axes, net.rank(x) + axes.len())?)
}

pub(super) fn transpose(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (order, x) = (node.attrs.take_ints("perm")?, node.input(0)?);
    let order = order.map_or_else(|| Ok((0..net.rank(x)).rev().collect()), |order| to_sizes(&order, "perm"))?;
    net.transpose(x, order)
}

pub(super) fn expand(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (x, target) = (node.input(0)?, to_sizes(&required(node.ints(1)?, "shape")?, "shape")?);
    net.expand(x, broadcast_shapes(&net.shape(x), &target)?)
}

/// What DepthToSpace and SpaceToDepth share.
struct Blocks {
    x: ValueId,
    shape: [usize; 4],
    side: usize,
    /// Whether the pixels of one block are neighbouring channels.
    adjacent: bool,
}

fn blocks(node: &mut Node, net: &Builder) -> Result<Blocks> {
    let side = to_size(required(node.attrs.take_int("blocksize")?, "blocksize")?, "blocksize")?;
    let adjacent = node.attrs.take_choice("mode", &[("DCR", false), ("CRD", true)])?;
    if side == 0 {
        return Err(invalid("`blocksize` is 0"));
    }
    let x = node.input(0)?;
    let not_a_picture = |shape: Vec<usize>| misfit(format!("expected 4 dimensions, found {}", format_shape(&shape)));
    Ok(Blocks { x, shape: net.shape(x).try_into().map_err(not_a_picture)?, side, adjacent })
}

pub(super) fn depth_to_space(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let Blocks { x, shape: [n, channels, h, w], side, adjacent } = blocks(node, net)?;
    if channels % (side * side) != 0 {
        return Err(misfit(format!("{channels} channels do not split into blocks of {side}x{side}")));
    }
    let c = channels / (side * side);
    match adjacent {
        true => net.shuffle(x, &[n, c, side, side, h, w], &[0, 1, 4, 2, 5, 3], &[n, c, h * side, w * side]),
        false => net.shuffle(x, &[n, side, side, c, h, w], &[0, 3, 4, 1, 5, 2], &[n, c, h * side, w * side]),
    }
}

pub(super) fn space_to_depth(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let Blocks { x, shape: [n, c, height, width], side, adjacent } = blocks(node, net)?;
    if height % side != 0 || width % side != 0 {
        return Err(misfit(format!("{height}x{width} pixels do not split into blocks of {side}x{side}")));
    }
    let (h, w) = (height / side, width / side);
    let order = if adjacent { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    net.shuffle(x, &[n, c, h, side, w, side], &order, &[n, c.saturating_mul(side * side), h, w])
}
