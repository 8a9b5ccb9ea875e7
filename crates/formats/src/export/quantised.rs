//! QuantizeLinear and DequantizeLinear.

use tenon_ir::{DType, Grid, Result, Tensor, Unary};

use super::elementwise;
use super::proto::int;
use super::writer::{Wire, Writer};

/// Signed with a zero point of 0 if the grid allows, since TensorRT takes nothing else.
pub fn round(w: &Writer, grid: Grid, mut x: Wire) -> Result<Wire> {
    w.require(10, "quantisation")?;
    let dtype = if grid.zero(DType::I8) == 0 { DType::I8 } else { DType::U8 };
    if grid.max - grid.min < 255 {
        let [min, max] = [grid.min, grid.max].map(|multiple| f32::from(multiple) * grid.step);
        x = elementwise::unary(w, Unary::Clip { min, max }, x, DType::F32)?;
    }
    let (scale, zero) =
        (w.filled("scale", DType::F32, &[], grid.step), w.filled("zero", dtype, &[], grid.zero(dtype) as f32));
    Ok(w.plain("DequantizeLinear", &[w.plain("QuantizeLinear", &[x, scale, zero]), scale, zero]))
}

/// Signed bytes times a step for each position along an axis.
pub fn dequantise(w: &Writer, bytes: Wire, steps: &Tensor, axis: usize) -> Result<Wire> {
    w.require(13, "a scale for each channel")?;
    let line = [steps.ty().elements()];
    let inputs = [bytes, w.constant("scale", steps.reshaped(&line)?), w.filled("zero", DType::I8, &line, 0.0)];
    Ok(w.op("DequantizeLinear", &inputs, [int("axis", axis)]))
}
