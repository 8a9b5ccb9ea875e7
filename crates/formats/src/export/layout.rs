//! The operators that move elements without changing them.

use tenon_ir::{DType, Result, SliceRange, ValueId};

use super::proto::{float, int, ints};
use super::writer::{Wire, Writer};

pub fn reshape(w: &Writer, x: ValueId, shape: &[usize]) -> Result<Wire> {
    let from = w.shape(x);
    if shape.len() == 2 && from.len() > 2 && shape[0] == from[0] && shape[0] > 0 {
        return Ok(w.op("Flatten", &[x.into()], [int("axis", 1u8)]));
    }
    // Unless it is told otherwise, Reshape takes 0 to mean the input's extent.
    if shape.iter().enumerate().any(|(axis, &extent)| extent == 0 && from.get(axis) != Some(&0)) {
        w.require(14, "reshaping an empty tensor")?;
        return Ok(w.op("Reshape", &[x.into(), w.list("shape", shape)], [int("allowzero", true)]));
    }
    Ok(w.plain("Reshape", &[x.into(), w.list("shape", shape)]))
}

pub fn slice(w: &Writer, x: ValueId, ranges: &[SliceRange]) -> Wire {
    let (shape, mut result) = (w.shape(x), x.into());
    let (mut axes, mut cuts) = (Vec::new(), Vec::new());
    for (axis, &range) in ranges.iter().enumerate() {
        let range = match range.len {
            0 => SliceRange::new(0, 0),
            1 => SliceRange::new(range.start, 1),
            _ => range,
        };
        if range.step == 0 || (range.step != 1 && w.opset < 10) {
            let positions = w.integers("indices", &[range.len], |i| range.start as i64 + i as i64 * range.step as i64);
            result = w.gather(result, positions, axis);
        } else if range != SliceRange::new(0, shape[axis]) {
            axes.push(axis);
            cuts.push(range);
        }
    }
    if axes.is_empty() {
        return result;
    }
    let starts: Vec<_> = cuts.iter().map(|cut| cut.start).collect();
    if w.opset < 10 {
        let ends: Vec<_> = cuts.iter().map(|cut| cut.start + cut.len).collect();
        return w.op("Slice", &[result], [ints("starts", &starts), ints("ends", &ends), ints("axes", &axes)]);
    }
    let end = |i: usize| {
        let (start, step, len) = (cuts[i].start as i64, cuts[i].step as i64, cuts[i].len as i64);
        let beyond = start + (len - 1) * step + step.signum();
        // An end of -1 would mean the last element.
        if beyond < 0 { -1 - shape[axes[i]] as i64 } else { beyond }
    };
    let count = [axes.len()];
    let mut inputs = vec![result, w.list("starts", &starts), w.integers("ends", &count, end), w.list("axes", &axes)];
    if cuts.iter().any(|cut| cut.step != 1) {
        inputs.push(w.integers("steps", &count, |i| cuts[i].step as i64));
    }
    w.plain("Slice", &inputs)
}

pub fn expand(w: &Writer, x: ValueId, shape: &[usize]) -> Wire {
    let from = w.shape(x);
    if from == shape {
        return x.into();
    }
    if w.opset >= 8 {
        return w.plain("Expand", &[x.into(), w.list("shape", shape)]);
    }
    let full_rank = [&vec![1; shape.len() - from.len()], from].concat();
    let repeats: Vec<_> = full_rank.iter().zip(shape).map(|(&from, &to)| if from == to { 1 } else { to }).collect();
    let x = if full_rank == from { x.into() } else { w.reshape(x.into(), &full_rank) };
    w.plain("Tile", &[x, w.list("repeats", &repeats)])
}

/// `amounts` are those before each axis, and those after.
pub fn pad(w: &Writer, x: Wire, dtype: DType, amounts: [&[usize]; 2], value: f32) -> Result<Wire> {
    let amounts = amounts.concat();
    if amounts.iter().all(|&amount| amount == 0) {
        return Ok(x);
    }
    if dtype.is_float() && w.opset < 11 {
        return Ok(w.op("Pad", &[x], [ints("pads", &amounts), float("value", value)]));
    }
    w.require(11, "padding integers")?;
    w.widely(x, dtype, |x, dtype| {
        let mut inputs = vec![x, w.list("pads", &amounts)];
        inputs.extend((value != 0.0).then(|| w.scalar(dtype, value)));
        Ok(w.plain("Pad", &inputs))
    })
}
