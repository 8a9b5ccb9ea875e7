//! INT8: rounding to a grid, and sums of whole numbers.

use tenon_ir::{Grid, Integer, Op, Scalar};

use crate::Operands;
use crate::element::operator;
use crate::operands::coordinates;

/// Which multiple of the step is nearest.
fn multiple(grid: Grid, x: Scalar) -> f32 {
    (x.float() as f32 * grid.inverse()).round_ties_even().max(grid.min.into()).min(grid.max.into()) + 0.0
}

pub(crate) fn round(grid: Grid, x: Scalar) -> Scalar {
    Scalar::Float((multiple(grid, x) * grid.step).into())
}

/// The operands as whole numbers, without the bias. `f64` sums them exactly.
struct Whole<'a> {
    inputs: &'a dyn Operands,
    grid: Grid,
}

impl Operands for Whole<'_> {
    fn shape(&self, operand: usize) -> &[usize] {
        self.inputs.shape(operand)
    }

    fn get(&self, operand: usize, index: usize) -> Scalar {
        match operand {
            0 => Scalar::Float(multiple(self.grid, self.inputs.get(0, index)).into()),
            1 => self.inputs.get(1, index),
            _ => Scalar::Float(0.0),
        }
    }
}

pub(crate) fn sum(
    Integer { op, grid, multipliers }: &Integer,
    inputs: &dyn Operands,
    shape: &[usize],
    index: usize,
) -> Scalar {
    let whole = operator(op, false, &Whole { inputs, grid: *grid }, shape, index).float() as f32;
    let channel = match op {
        Op::Conv(_) | Op::Deconv(_) => coordinates(shape, index)[1],
        Op::MatMul { .. } => index % multipliers.len(),
        _ => return Scalar::Float((whole * multipliers[0]).into()),
    };
    Scalar::Float((whole * multipliers[channel] + inputs.get(2, channel).float() as f32).into())
}
