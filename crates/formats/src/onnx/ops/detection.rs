//! Operators that select boxes or elements, so that the length of their result depends on the data, and RoiAlign.

use tenon_ir::{DType, Op, Result, RoiAlign, Suppress, ValueId};

use super::{Builder, Node};
use crate::lower::{resolve_axis, to_size};

/// The coordinates in `shape` of row-major positions, each with a new axis of 1 at `axis`.
fn coordinates(net: &mut Builder, positions: ValueId, shape: &[usize], axis: usize) -> Result<Vec<ValueId>> {
    let positions = net.unsqueeze(positions, &[axis])?;
    let coordinate = |own: usize| {
        let outer = net.div(positions, shape[own + 1..].iter().product::<usize>())?;
        net.modulo(outer, shape[own])
    };
    (0..shape.len()).map(coordinate).collect()
}

pub(super) fn non_zero(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let flags = net.cast(node.input(0)?, DType::Bool)?;
    let flags = net.fill_padding(flags, 0.0)?;
    let positions = net.positions_where(flags)?;
    // As in ONNX Runtime, a scalar counts as a list of one.
    let shape = if net.rank(flags) == 0 { vec![1] } else { net.shape(flags) };
    let rows = coordinates(net, positions, &shape, 0)?;
    net.concat(&rows, 0)
}

pub(super) fn compress(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axis, x) = (node.attrs.take_int("axis")?, node.input(0)?);
    let (x, axis) = match axis {
        Some(axis) => (x, resolve_axis(axis, net.rank(x))?),
        None => (net.flat(x)?, 0),
    };
    let condition = net.cast(node.input(1)?, DType::Bool)?;
    let positions = net.positions_where(condition)?;
    let positions = net.checked_indices(positions, net.shape(x)[axis])?;
    net.gather(x, positions, axis)
}

pub(super) fn non_max_suppression(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let is_centred = node.attrs.take_flag("center_point_box", false)?;
    let (boxes, scores) = (node.input(0)?, node.input(1)?);
    let [images, classes, candidates] = net.extents(scores)?;
    let count = node.int(2)?.unwrap_or(0).clamp(0, candidates as i64) as usize;
    let max_overlap = node.number(3)?.map_or(0.0, |overlap| overlap.float() as f32);
    let (min_score, scores) = match node.number(4)? {
        Some(score) => (score.float() as f32, scores),
        // With no threshold, even a score of minus infinity is admitted.
        None => (f32::NEG_INFINITY, net.max(scores, f32::MIN)?),
    };

    // Boxes that an earlier selection left as padding get a score that no threshold admits.
    let is_selection = |x, axis| net.count(x).map(|count| (count.axis == axis).then_some(count.value));
    let (mut boxes, scores) = match (is_selection(boxes, 1), is_selection(scores, 2)) {
        (Some(Some(a)), Some(Some(b))) if a == b => {
            (net.with_padding(boxes)?, net.fill_padding(scores, f32::NEG_INFINITY)?)
        }
        _ => (boxes, scores),
    };
    net.extents::<3>(boxes)?;
    if is_centred {
        let halves = net.split(boxes, 2, &[2, 2])?;
        let reach = net.mul(halves[1], 0.5)?;
        let corners = [net.sub(halves[0], reach)?, net.add(halves[0], reach)?];
        boxes = net.concat(&corners, 2)?;
    }
    let boxes = net.unsqueeze(boxes, &[1])?;
    let kept = net.emit(Op::Suppress(Suppress { min_score, candidates, max_overlap, count }), &[boxes, scores])?;
    let kept = net.flat(kept)?;
    let is_used = net.at_least(kept, 0)?;
    let slots = net.positions_where(is_used)?;
    let mut columns = coordinates(net, slots, &[images, classes, count], 1)?;
    let chosen = net.gather(kept, slots, 0)?;
    columns[2] = net.unsqueeze(chosen, &[1])?;
    net.concat(&columns, 1)
}

pub(super) fn roi_align(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let mut size = |name, default| to_size(node.attrs.take_int(name)?.unwrap_or(default), name);
    let (size, samples) = ([size("output_height", 1)?, size("output_width", 1)?], size("sampling_ratio", 0)?);
    let mappings = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        size,
        samples,
        scale: node.attrs.take_float("spatial_scale")?.unwrap_or(1.0),
        half_pixel: node.opset >= 16 && node.attrs.take_choice("coordinate_transformation_mode", &mappings)?,
        max: node.attrs.take_choice("mode", &[("avg", false), ("max", true)])?,
    };
    let x = node.input(0)?;
    let images = net.checked_indices(node.input(2)?, net.extents::<4>(x)?[0])?;
    net.emit(Op::RoiAlign(align), &[x, node.input(1)?, images])
}
