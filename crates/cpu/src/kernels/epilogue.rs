//! Residuals and activations on the way out of a kernel.

use tenon_ir::{Epilogue, Unary};

use crate::simd::{Simd, math};

/// An epilogue as the part done in registers before the store, and the part done afterwards, while the values are
/// still in the first-level cache. Keeping the second out of line keeps the hot loops small.
#[derive(Clone, Copy)]
pub(super) struct Finish {
    pub add_residual: bool,
    pub min: f32,
    pub max: f32,
    pub afterwards: Option<Epilogue>,
}

impl Finish {
    pub const NOTHING: Self =
        Self { add_residual: false, min: f32::NEG_INFINITY, max: f32::INFINITY, afterwards: None };

    pub fn new(epilogue: Epilogue) -> Self {
        let in_registers = Self { add_residual: epilogue.residual, ..Self::NOTHING };
        match (epilogue.before, epilogue.after) {
            (None, None) => in_registers,
            (None, Some(Unary::Relu)) => Self { min: 0.0, ..in_registers },
            (None, Some(Unary::Clip { min, max })) => Self { min, max, ..in_registers },
            _ => Self { afterwards: Some(epilogue), ..Self::NOTHING },
        }
    }
}

/// Applies `epilogue` in place to the elements `columns` of each row.
///
/// # Safety
/// Those elements must be valid in each output row, and in each residual row if the epilogue has one.
#[inline(never)]
pub(super) unsafe fn apply<S: Simd>(
    s: S,
    epilogue: Epilogue,
    outputs: &[*mut f32],
    residuals: &[*const f32],
    columns: std::ops::Range<usize>,
) {
    // A sweep per operator lets the compiler keep that operator's constants in registers.
    macro_rules! sweep {
        (|$x:ident, $residual:pat_param, $count:pat_param| $body:expr) => {
            for (&output, &residual) in outputs.iter().zip(residuals) {
                let mut column = columns.start;
                while column < columns.end {
                    let count = S::LANES.min(columns.end - column);
                    // SAFETY: these are among the elements that the caller vouched for.
                    unsafe {
                        let ($x, $residual, $count) =
                            (s.load_first(output.add(column), count), residual.wrapping_add(column), count);
                        s.store_first(output.add(column), $body, count);
                    }
                    column += S::LANES;
                }
            }
        };
    }
    s.enter(
        #[inline(always)]
        || {
            for (activation, adds) in [(epilogue.before, epilogue.residual), (epilogue.after, false)] {
                match activation {
                    Some(Unary::Silu) => sweep!(|x, _, _| math::unary(s, Unary::Silu, x)),
                    Some(Unary::HardSwish) => sweep!(|x, _, _| math::unary(s, Unary::HardSwish, x)),
                    Some(Unary::Gelu) => sweep!(|x, _, _| math::unary(s, Unary::Gelu, x)),
                    Some(op) => sweep!(|x, _, _| math::unary(s, op, x)),
                    None => {}
                }
                if adds {
                    sweep!(|x, residual, count| s.add(x, s.load_first(residual, count)));
                }
            }
        },
    );
}
