//! Gathering and scattering. The graph's indices wrap around their axis, but ONNX's must lie inside it.

use tenon_ir::{Binary, DType, Result, ValueId};

use super::proto::text;
use super::writer::{Wire, Writer, inexpressible};

/// `indices` as `i64` inside an axis of `extent`. With `from_end`, they may also count from its end.
pub fn positions(w: &Writer, indices: ValueId, extent: usize, from_end: bool) -> Result<Wire> {
    let extent = extent.max(1) as i128;
    let is_inside = |lowest| w.bounds[indices.0].is_some_and(|[least, greatest]| least >= lowest && greatest < extent);
    let known = w.graph.constant(indices).filter(|_| !is_inside(0) || w.dtype(indices) != DType::I64);
    if let Some(data) = known {
        return Ok(w.integers("indices", data.shape(), |i| data.get(i).int().rem_euclid(extent) as i64));
    }
    let wide = w.cast(indices.into(), w.dtype(indices), DType::I64)?;
    if is_inside(if from_end { -extent } else { 0 }) {
        return Ok(wide);
    }
    w.require(10, "an index that may be negative")?;
    Ok(w.plain("Mod", &[wide, w.integers("extent", &[], |_| extent as i64)]))
}

/// `source_operator` is the one that the model's author wrote.
pub fn gather(w: &Writer, axis: usize, x: ValueId, indices: ValueId, source_operator: &str) -> Result<Wire> {
    let from_end = w.opset >= 11;
    // The author's own gather forbids what ONNX's does, so there is nothing to wrap.
    let is_valid = matches!(source_operator, "Gather" | "GatherV2")
        && (from_end || w.graph.source.opset.map_or(w.graph.source.format != "onnx", |opset| opset < 11))
        && matches!(w.dtype(indices), DType::I32 | DType::I64)
        && w.graph.constant(indices).is_none();
    let indices = if is_valid { indices.into() } else { positions(w, indices, w.shape(x)[axis], from_end)? };
    Ok(w.gather(x.into(), indices, axis))
}

pub fn scatter(w: &Writer, combine: Option<Binary>, inputs: &[ValueId]) -> Result<Wire> {
    let (data, indices, updates) = (inputs[0], inputs[1], inputs[2]);
    let (opset, reduction) = match combine {
        None => (11, None),
        Some(Binary::Add) => (16, Some("add")),
        Some(Binary::Mul) => (16, Some("mul")),
        Some(Binary::Max) => (18, Some("max")),
        Some(Binary::Min) => (18, Some("min")),
        Some(other) => return Err(inexpressible(format!("a scatter that combines with {other:?}"))),
    };
    w.require(opset, "this ScatterND")?;
    let rows = w.reshape(positions(w, indices, w.shape(data)[0], false)?, &[w.shape(indices)[0], 1]);
    Ok(w.op("ScatterND", &[data.into(), rows, updates.into()], reduction.map(|name| text("reduction", name))))
}
