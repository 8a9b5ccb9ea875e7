//! Eight-bit tensors. In a graph they stay real numbers that lie on a grid; only a plan stores them as bytes.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{DType, Graph, Node, Op, Unary};

/// The whole multiples of `step` from `min` to `max`. There are at most 256, and 0 is among them.
///
/// A number is rounded to it by multiplying with `1 / step` in `f32`. Ties go to the even multiple, and NaN to `min`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub step: f32,
    pub min: i16,
    pub max: i16,
}

/// A valid grid has no NaN.
impl Eq for Grid {}

impl Hash for Grid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.step.to_bits(), self.min, self.max).hash(state);
    }
}

impl Grid {
    /// What a scale of a calibration cache stands for.
    pub fn symmetric(step: f32) -> Self {
        Self { step, min: -128, max: 127 }
    }

    pub fn is_valid(self) -> bool {
        let is_byte = self.min <= 0 && self.max >= 0 && i32::from(self.max) - i32::from(self.min) < 256;
        is_byte && self.step > 0.0 && [self.step, self.inverse(), 256.0 * self.step].iter().all(|x| x.is_normal())
    }

    pub fn inverse(self) -> f32 {
        1.0 / self.step
    }

    /// The byte that stands for 0 when the grid is stored as `i8` or `u8`. It is 0 wherever that fits.
    pub fn zero(self, stored: DType) -> i32 {
        let (lowest, highest) = if stored == DType::U8 { (0, 255) } else { (-128, 127) };
        (lowest - i32::from(self.min)).max(0) + (highest - i32::from(self.max)).min(0)
    }
}

/// An operator that sums in integers.
///
/// Its first input is rounded to `grid`, and `op` is applied to the whole numbers and to `i8` weights, exactly. The
/// result is converted to `f32` and multiplied by its channel's multiplier, and then the bias is added. That and each
/// part of an epilogue round to `f32` one by one, with no fused multiply-add.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Integer {
    /// A convolution, a deconvolution, a dense layer, a pool or a sum.
    pub op: Op,
    pub grid: Grid,
    /// One for each output channel if there are weights, and otherwise one.
    pub multipliers: Vec<f32>,
}

impl Integer {
    /// A sum of this many products fits `i32`.
    pub const MAX_PRODUCTS: usize = i32::MAX as usize / (255 * 128);
    /// A sum of this many inputs is exact in `f32`.
    pub const MAX_TERMS: usize = (1 << 24) / 255;
}

impl Node {
    /// Whether the result holds only elements of the first input, and zeros.
    pub fn rearranges(&self) -> bool {
        use Op::*;
        matches!(self.op, Reshape { .. } | Transpose { .. } | Slice { .. } | Expand { .. } | Pad { value: 0.0, .. })
    }

    /// Whether the node can round its own result, as the last part of its epilogue.
    pub fn takes_grid(&self) -> bool {
        matches!(self.op, Op::Integer(_) | Op::Binary(_) | Op::Unary(_) | Op::Resize(_))
    }

    /// Whether every device rounds the result to the same point of a grid. Curves and blends differ in the last bit.
    pub fn rounds_alike(&self) -> bool {
        use crate::Binary::{Add, Max, Min, Mul, Prelu, Sub};
        let is_straight = |op: &Unary| matches!(op, Unary::Relu | Unary::Clip { .. } | Unary::LeakyRelu { .. });
        let operator = match &self.op {
            Op::Integer(_) | Op::Quantize(_) | Op::Concat { .. } => true,
            Op::Binary(op) => matches!(op, Add | Sub | Mul | Max | Min | Prelu),
            Op::Unary(op) => is_straight(op),
            Op::Resize(resize) => resize.filter != crate::Filter::Linear,
            _ => self.rearranges(),
        };
        operator && self.epilogue.before.iter().chain(&self.epilogue.after).all(is_straight)
    }

    /// The grid on which the result lies, given those of the earlier values.
    pub fn grid(&self, grids: &[Option<Grid>]) -> Option<Grid> {
        let first = self.inputs.first().and_then(|id| grids[id.0]);
        match self.op {
            Op::Quantize(grid) => Some(grid),
            Op::Concat { .. } => first.filter(|_| self.inputs.iter().all(|id| grids[id.0] == first)),
            _ if self.rearranges() => first,
            _ => self.epilogue.grid,
        }
    }
}

impl Graph {
    /// For each value, the grid on which it lies, if any.
    pub fn grids(&self) -> Vec<Option<Grid>> {
        let mut grids = vec![None; self.values.len()];
        self.nodes.iter().for_each(|node| grids[node.output.0] = node.grid(&grids));
        grids
    }

    /// Whether the model brings its own scales.
    pub fn is_quantised(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Quantize(_)))
    }
}
