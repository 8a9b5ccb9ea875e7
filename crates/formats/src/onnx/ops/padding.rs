//! Operators that extend, crop or blank the edges of a tensor.

use tenon_ir::{DType, Result, Scalar, ValueId};

use super::elementwise::exact_f32;
use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{Edge, resolve_axes, to_size, to_sizes};
use crate::refusals::{invalid, misfit};

const MODES: &[(&str, Option<Edge>)] =
    &[("constant", None), ("reflect", Some(Edge::Reflect)), ("edge", Some(Edge::Clamp)), ("wrap", Some(Edge::Wrap))];

fn axes_or_all(axes: Option<Vec<i64>>, rank: usize) -> Result<Vec<usize>> {
    axes.map_or_else(|| Ok((0..rank).collect()), |axes| resolve_axes(&axes, rank))
}

pub(super) fn pad(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let edge = node.attrs.take_choice("mode", MODES)?;
    let stated = if node.opset < 11 { node.attrs.take_float("value")? } else { None };
    let pads = required(node.moved_ints("pads", 11, 1)?, "pads")?;
    let (x, filler) = (node.input(0)?, node.optional(2)?.filter(|&filler| net.shape(filler) != [0]));
    let axes = axes_or_all(node.ints(3)?, net.rank(x))?;
    if pads.len() != 2 * axes.len() {
        return Err(invalid(format!("{} pads do not suit {} axes", pads.len(), axes.len())));
    }
    let mut amounts = vec![[0; 2]; net.rank(x)];
    axes.iter().enumerate().for_each(|(i, &axis)| amounts[axis] = [pads[i], pads[axes.len() + i]]);
    let known = filler.map_or(Some(stated.unwrap_or(0.0)), |filler| net.data(filler).and_then(exact_f32));
    if let (None, Some(value)) = (edge, known) {
        return net.pad(x, &amounts, value);
    }
    let crops: Vec<_> = amounts.iter().map(|pair| pair.map(|amount| amount.min(0))).collect();
    let mut x = net.pad(x, &crops, 0.0)?;
    for (axis, pair) in amounts.iter().enumerate().filter(|(_, pair)| pair[0] > 0 || pair[1] > 0) {
        let (before, after, shape) = (to_size(pair[0].max(0), "pads")?, to_size(pair[1].max(0), "pads")?, net.shape(x));
        x = if let Some(edge) = edge {
            let positions = net.positions(before + shape[axis] + after, 0)?;
            let shifted = net.sub(positions, before)?;
            let sources = net.fold_position(shifted, shape[axis], edge)?;
            net.gather(x, sources, axis)?
        } else {
            let filler = net.reshape(node.input(2)?, Vec::new())?;
            let mut margin = |len| net.expand(filler, [&shape[..axis], &[len], &shape[axis + 1..]].concat());
            let parts = [margin(before)?, x, margin(after)?];
            net.concat(&parts, axis)?
        };
    }
    Ok(x)
}

pub(super) fn center_crop_pad(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axes, x) = (node.attrs.take_ints("axes")?, node.input(0)?);
    let (axes, sizes) = (axes_or_all(axes, net.rank(x))?, to_sizes(&required(node.ints(1)?, "shape")?, "shape")?);
    if sizes.len() != axes.len() {
        return Err(invalid(format!("{} sizes do not suit {} axes", sizes.len(), axes.len())));
    }
    let mut amounts = vec![[0; 2]; net.rank(x)];
    for (axis, size) in axes.into_iter().zip(sizes) {
        let change = size as i64 - net.shape(x)[axis] as i64;
        amounts[axis] = [change / 2, change - change / 2];
    }
    net.pad(x, &amounts, 0.0)
}

pub(super) fn tile(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (mut x, repeats) = (node.input(0)?, to_sizes(&required(node.ints(1)?, "repeats")?, "repeats")?);
    if repeats.len() != net.rank(x) {
        return Err(invalid(format!("{} repeats do not suit {} axes", repeats.len(), net.rank(x))));
    }
    for (axis, times) in repeats.into_iter().enumerate().filter(|&(_, times)| times != 1) {
        let mut shape = net.shape(x);
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis..].iter().product());
        let blocks = net.reshape(x, vec![outer, 1, inner])?;
        let copies = net.expand(blocks, vec![outer, times, inner])?;
        shape[axis] *= times;
        x = net.reshape(copies, shape)?;
    }
    Ok(x)
}

/// For each element of a matrix, how far it lies above the main diagonal.
pub(super) fn diagonals(net: &mut Builder, [rows, columns]: [usize; 2]) -> Result<ValueId> {
    let (rows, columns) = (net.positions(rows, 1)?, net.positions(columns, 0)?);
    net.sub(columns, rows)
}

pub(super) fn trilu(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (upper, x) = (node.attrs.take_flag("upper", true)?, node.input(0)?);
    let size = net.shape(x).last_chunk().copied().ok_or_else(|| misfit("matrices need at least 2 dimensions"))?;
    let boundary = match node.optional(1)? {
        Some(boundary) => net.reshape(boundary, Vec::new())?,
        None => net.number(Scalar::Int(0), DType::I64),
    };
    let diagonals = diagonals(net, size)?;
    let is_kept = if upper { net.at_least(diagonals, boundary)? } else { net.at_most(diagonals, boundary)? };
    net.select(is_kept, x, 0.0)
}
