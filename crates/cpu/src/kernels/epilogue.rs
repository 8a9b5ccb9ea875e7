//! Residuals and activations on the way out of a kernel.

use std::ops::Range;

use tenon_ir::{Epilogue, Unary};

use crate::simd::{Simd, math};

/// Vectors whose sigmoids are worked out side by side.
const TOGETHER: usize = 4;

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
    columns: Range<usize>,
) {
    // Rows that touch are one, which fills the vectors however few the columns are.
    let touch = outputs.windows(2).all(|pair| pair[0].wrapping_add(columns.len()) == pair[1]);
    let (rows, span) = match touch {
        true => (&outputs[..outputs.len().min(1)], columns.start..columns.start + outputs.len() * columns.len()),
        false => (outputs, columns.clone()),
    };
    s.enter(
        #[inline(always)]
        // SAFETY: only the elements that the caller vouched for are touched.
        || unsafe {
            for (activation, adds) in [(epilogue.before, epilogue.residual), (epilogue.after, false)] {
                match activation {
                    Some(op) if rows.len() > 1 && 2 * span.len() <= S::LANES => {
                        activate_narrow(s, op, rows, span.clone())
                    }
                    Some(op) => activate(s, op, rows, span.clone()),
                    None => {}
                }
                for (output, residual) in outputs.iter().zip(if adds { residuals } else { &[] }) {
                    for column in columns.clone().step_by(S::LANES) {
                        let (output, lanes) = (output.add(column), S::LANES.min(columns.end - column));
                        let sum = s.add(s.load_first(output, lanes), s.load_first(residual.add(column), lanes));
                        s.store_first(output, sum, lanes);
                    }
                }
            }
        },
    );
}

/// Lines up a column of many rows, since a row would leave most of a vector empty.
#[inline(never)]
unsafe fn activate_narrow<S: Simd>(s: S, op: Unary, rows: &[*mut f32], columns: Range<usize>) {
    let (mut line, epilogue) = ([0.0; 128], Epilogue { after: Some(op), ..Epilogue::default() });
    for rows in rows.chunks(line.len()) {
        for column in columns.clone() {
            // SAFETY: these are among the caller's elements, and `line` has one for each row.
            unsafe {
                line.iter_mut().zip(rows).for_each(|(x, row)| *x = *row.add(column));
                apply(s, epilogue, &[line.as_mut_ptr()], &[], 0..rows.len());
                line.iter().zip(rows).for_each(|(x, row)| *row.add(column) = *x);
            }
        }
    }
}

#[inline(always)]
unsafe fn activate<S: Simd>(s: S, op: Unary, rows: &[*mut f32], columns: Range<usize>) {
    // A sweep per operator lets the compiler keep that operator's constants in registers.
    macro_rules! sweep {
        ($together:expr, |$x:ident| $body:expr) => {
            sweep::<S, { $together }>(
                s,
                rows,
                columns,
                #[inline(always)]
                |$x| $body,
            )
        };
    }
    // SAFETY: passed on from `apply`.
    unsafe {
        match op {
            Unary::Silu => sweep!(TOGETHER, |x| math::gates(s, x, x)),
            Unary::Sigmoid => sweep!(TOGETHER, |x| math::gates(s, [s.splat(1.0); TOGETHER], x)),
            Unary::HardSwish => sweep!(1, |x| [math::unary(s, Unary::HardSwish, x[0])]),
            Unary::LeakyRelu { slope } => sweep!(1, |x| [math::unary(s, Unary::LeakyRelu { slope }, x[0])]),
            Unary::Gelu => sweep!(TOGETHER, |x| math::gelus(s, x)),
            op => sweep!(1, |x| [math::unary(s, op, x[0])]),
        }
    }
}

/// Maps `N` vectors at a time: along a row if it is long, and otherwise one from each of `N` rows.
#[inline(always)]
unsafe fn sweep<S: Simd, const N: usize>(
    s: S,
    rows: &[*mut f32],
    columns: Range<usize>,
    map: impl Fn([S::Vector; N]) -> [S::Vector; N],
) {
    macro_rules! map_at {
        (|$i:ident| $place:expr, $lanes:expr) => {{
            let mut x = [s.splat(0.0); N];
            // SAFETY: the places are among the caller's elements. One that repeats is read before it is written.
            unsafe {
                for $i in 0..N {
                    x[$i] = s.load_first($place, $lanes);
                }
                x = map(x);
                for $i in 0..N {
                    s.store_first($place, x[$i], $lanes);
                }
            }
        }};
    }
    let (blocks, block) = (columns.len() / (N * S::LANES), N * S::LANES);
    for some in rows.chunks(N) {
        for &row in some {
            for index in 0..blocks {
                map_at!(|i| row.add(columns.start + index * block + i * S::LANES), S::LANES);
            }
        }
        let some: [_; N] = std::array::from_fn(|i| some[i.min(some.len() - 1)]);
        let mut column = columns.start + blocks * block;
        while column < columns.end {
            map_at!(|i| some[i].add(column), S::LANES.min(columns.end - column));
            column += S::LANES;
        }
    }
}
