//! Operators that join tensors, or take parts of them.

use tenon_ir::{DType, Result, SliceRange, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{Count, resolve_axes, resolve_axis, to_sizes};
use crate::refusals::{invalid, misfit};

pub(super) fn concat(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let axis = required(node.attrs.take_int("axis")?, "axis")?;
    let parts = node.all_inputs()?;
    net.concat(&parts, resolve_axis(axis, net.rank(parts[0]))?)
}

pub(super) fn split(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let (axis, count) = (node.attrs.take_int("axis")?.unwrap_or(0), node.output_names().len());
    let stated_count = node.attrs.take_int("num_outputs")?;
    let lengths = node.moved_ints("split", 13, 1)?.filter(|lengths| !lengths.is_empty());
    let x = node.input(0)?;
    let axis = resolve_axis(axis, net.rank(x))?;
    let extent = net.shape(x)[axis];
    let lengths = match lengths {
        Some(lengths) => to_sizes(&lengths, "split")?,
        None if stated_count.is_none() && !extent.is_multiple_of(count) => {
            return Err(misfit(format!("an axis of {extent} does not split into {count} equal parts")));
        }
        // The last part takes what is left.
        None => {
            let usual = extent.div_ceil(count);
            (0..count).map(|part| extent.saturating_sub(part * usual).min(usual)).collect()
        }
    };
    if lengths.len() != count || stated_count.is_some_and(|stated| stated != count as i64) {
        return Err(invalid(format!("the number of parts is not the number of outputs, {count}")));
    }
    net.split(x, axis, &lengths)
}

/// As in Python: negative positions count from the end, and those outside the axis are clamped.
pub(super) fn range(start: i64, end: i64, step: i64, extent: usize) -> Result<SliceRange> {
    if step == 0 {
        return Err(invalid("a step is 0"));
    }
    if extent == 0 {
        return Ok(SliceRange::new(0, 0));
    }
    let extent = extent as i64;
    // Exporters write the largest integer for "to the end" even going backwards, and ONNX Runtime obliges.
    let end = if step < 0 && [i32::MAX.into(), i64::MAX].contains(&end) { i64::MIN } else { end };
    let [start, end] = [start, end].map(|position| if position < 0 { position + extent } else { position });
    let (start, distance) = match step > 0 {
        true => (start.clamp(0, extent), end.clamp(0, extent) - start.clamp(0, extent)),
        false => (start.clamp(0, extent - 1), start.clamp(0, extent - 1) - end.clamp(-1, extent - 1)),
    };
    let len = (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize;
    // A step that is never taken may be too large for a kernel's arithmetic.
    Ok(SliceRange { start: start as usize, step: if len > 1 { step as isize } else { 1 }, len })
}

pub(super) fn slice(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let starts = required(node.moved_ints("starts", 10, 1)?, "starts")?;
    if starts == [0]
        && let Some(first) = up_to_computed_end(node, net)?
    {
        return Ok(first);
    }
    let ends = required(node.moved_ints("ends", 10, 2)?, "ends")?;
    let axes = node.moved_ints("axes", 10, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.ints(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) {
        return Err(invalid("starts, ends, axes and steps differ in length"));
    }
    let x = node.input(0)?;
    let shape = net.shape(x);
    let cut = |(i, axis): (usize, usize)| Ok((axis, range(starts[i], ends[i], steps[i], shape[axis])?));
    let cuts = resolve_axes(&axes, shape.len())?.into_iter().enumerate().map(cut).collect::<Result<Vec<_>>>()?;
    // The first few of a selection, such as the best boxes, are a shorter selection.
    if let Some(count) = net.count(x)
        && let Some(i) = cuts.iter().position(|(axis, _)| *axis == count.axis)
        && (starts[i], steps[i]) == (0, 1)
        && ends[i] >= 0
    {
        let (whole, value) = (net.with_padding(x)?, net.min(count.value, cuts[i].1.len)?);
        let first = net.slice(whole, cuts)?;
        return net.counted(first, Count { value, ..count });
    }
    net.slice(x, cuts)
}

/// The start of one axis as a selection, if only the run knows where it ends.
fn up_to_computed_end(node: &mut Node, net: &mut Builder) -> Result<Option<ValueId>> {
    let Some(end) = node.optional(2)?.filter(|&end| node.opset >= 10 && net.data(end).is_none()) else {
        return Ok(None);
    };
    let (x, axes, steps) = (node.input(0)?, node.ints(3)?.unwrap_or(vec![0]), node.ints(4)?.unwrap_or(vec![1]));
    let is_plain = axes.len() == 1 && steps == [1] && net.shape(end) == [1] && !net.dtype(end).is_float();
    if !is_plain || net.count(x).is_some() || net.pin(end)?.is_some() {
        return Ok(None);
    }
    let axis = resolve_axis(axes[0], net.rank(x))?;
    let (extent, end) = (net.shape(x)[axis], net.cast(end, DType::I64)?);
    let end = net.reshape(end, Vec::new())?;
    let (is_negative, from_end) = (net.less(end, 0)?, net.add(end, extent)?);
    let end = net.select(is_negative, from_end, end)?;
    let value = net.max(end, 0).and_then(|raised| net.min(raised, extent))?;
    net.counted(x, Count { axis, value }).map(Some)
}
