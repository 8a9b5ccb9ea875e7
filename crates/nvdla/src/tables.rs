//! The lookup tables of SDP and CDP. Each has a table of 64 intervals, LE, and one of 256, LO.

use std::array::from_fn;

use tenon_ir::{Epilogue, Lrn, Node, Op, Tensor, Unary, ValueId};
use tenon_loadable::{Lut, LutMethod, LutTable, Slope};

use crate::hardware::{half_bits, multiplier, shift_for};

/// LO covers at least this much on either side of 0. Beyond it, a function is taken to be its asymptote.
const REACH: f64 = 8.0;
/// LE covers the middle this many octaves more finely, since small inputs need small errors.
const FINER: i32 = 3;

/// The real numbers that an integer of 1 stands for, going in and coming out. FP16 has none.
#[derive(Clone, Copy)]
pub(crate) struct Units {
    pub input: f64,
    pub output: f64,
}

pub(crate) fn can_tabulate(function: Unary) -> bool {
    match function {
        // A steeper one would have its corners cut by more than FP16 may be off.
        Unary::HardSigmoid { alpha, beta } => {
            alpha.abs() <= 0.5 && [-beta, 1.0 - beta].iter().all(|corner| f64::from(corner / alpha).abs() <= REACH)
        }
        Unary::Sigmoid | Unary::Tanh | Unary::Silu | Unary::HardSwish | Unary::Gelu | Unary::Erf | Unary::Softplus => {
            true
        }
        _ => false,
    }
}

fn evaluate(function: Unary, x: f64) -> f64 {
    let (op, epilogue) = (Op::Unary(function), Epilogue::default());
    let node = Node { op, inputs: vec![ValueId(0)], output: ValueId(1), epilogue, layers: Vec::new() };
    let result = Tensor::new(&[], vec![x as f32]).and_then(|x| tenon_reference::evaluate(&node, &[&x], x.ty()));
    result.expect("the reference defines every function on a real scalar").get(0).float()
}

fn entry(real: f64, units: Option<Units>) -> i16 {
    units.map_or(half_bits(real as f32), |units| (real / units.output).round() as i16)
}

/// A start or an end, given in the input's units. CDP wants even the bits of a float extended with their sign.
fn limit(position: f64, units: Option<Units>) -> u64 {
    units.map_or((position as f32).to_bits().cast_signed().into(), |_| position as i64).cast_unsigned()
}

/// For SDP.
pub(crate) fn activation(function: Unary, units: Option<Units>) -> Lut {
    let unit = units.map_or(1.0, |units| units.input);
    // An integer table has at most one entry for each integer, and ends inside 32 bits.
    let usable = |shift: i32| if units.is_some() { shift.clamp(0, 23) } else { shift };
    let coarse = usable((REACH / 128.0 / unit).log2().ceil() as i32);
    let fine = usable(coarse - FINER);
    let position = |index: i32, shift: i32| f64::from(index) * f64::from(shift).exp2();
    let far = |side: f64| evaluate(function, side * 64.0);
    let slope = |side: f64| (evaluate(function, side * 128.0) - far(side)) / (side * 64.0);
    let at = |index: i32, shift: i32| match position(index, shift) * unit {
        x if x.abs() >= REACH => entry(far(x.signum()) + slope(x.signum()) * (x - x.signum() * 64.0), units),
        x => entry(evaluate(function, x), units),
    };
    let [lo_underflow, lo_overflow] = [-1.0, 1.0].map(|side| match units {
        Some(units) => {
            let ratio = slope(side) * units.input / units.output;
            let shift = shift_for(ratio, 15);
            Slope { scale: multiplier(ratio, shift), shift: shift as i8 }
        }
        None => Slope { scale: half_bits(slope(side) as f32), shift: 0 },
    });
    Lut {
        le_table: from_fn(|index| at(index as i32 - 32, fine)),
        lo_table: from_fn(|index| at(index as i32 - 128, coarse)),
        le_offset: fine as i8,
        lo_shift: coarse as i8,
        le_start: limit(position(-32, fine), units),
        le_end: limit(position(32, fine), units),
        lo_start: limit(position(-128, coarse), units),
        lo_end: limit(position(128, coarse), units),
        lo_underflow,
        lo_overflow,
        method: LutMethod::Linear,
        ..preferring_lo()
    }
}

/// For CDP: one entry for each byte.
pub(crate) fn byte_by_byte(function: Unary, units: Units) -> Lut {
    let at = |index: usize, first: f64| entry(evaluate(function, (first + index as f64) * units.input), Some(units));
    let [le_start, le_end, lo_start, lo_end] = [-32.0, 32.0, -128.0, 128.0].map(|end| limit(end, Some(units)));
    let (le_table, lo_table) = (from_fn(|index| at(index, -32.0)), from_fn(|index| at(index, -128.0)));
    Lut { le_table, lo_table, le_start, le_end, lo_start, lo_end, method: LutMethod::Linear, ..preferring_lo() }
}

/// For CDP in INT8: the factor for each sum of squares. LO ends where the squares outweigh the bias 16 to 32 times, and
/// LE goes on from there with one entry for each octave.
pub(crate) fn normalisation(lrn: &Lrn, units: Units) -> Lut {
    let weight = f64::from(lrn.alpha) / lrn.size as f64 * units.input;
    let factor = |sum: f64| (f64::from(lrn.bias) + weight * sum).powf(-f64::from(lrn.beta));
    // Nine squares of bytes end below 256 * 2^10.
    let shift = (f64::from(lrn.bias) / weight / 8.0).log2().floor().clamp(0.0, 10.0);
    let octave = |index: usize| (shift + 8.0 + index as f64).exp2();
    // A chord lies above the curve, so lowering its ends halves the worst error.
    let lowered = |sum: f64| factor(sum) * 2.0 / (1.0 + (factor(sum) + factor(2.0 * sum)) / 2.0 / factor(1.5 * sum));
    Lut {
        le_table: from_fn(|index| entry(lowered(octave(index)), Some(units))),
        lo_table: from_fn(|index| entry(factor(index as f64 * shift.exp2()), Some(units))),
        le_offset: shift as i8 + 8,
        lo_shift: shift as i8,
        // In INT8, CDP's limits have 22 bits.
        le_end: (1 << 21) - 1,
        lo_end: octave(0) as u64,
        overflow_priority: LutTable::Le,
        ..preferring_lo()
    }
}

/// For CDP in FP16, where one entry for each octave would be off by 3%. The first table turns a sum of squares into its
/// octave and the fraction of that, which interpolation gives exactly. The second has eight factors for each octave.
pub(crate) fn normalisation_by_octaves(lrn: &Lrn) -> [Lut; 2] {
    let weight = f64::from(lrn.alpha) / lrn.size as f64;
    let (start, real) = (f64::from(lrn.bias) / weight, |number: f64| limit(number, None));
    let first = start.log2().floor();
    let octaves = Lut {
        le_table: from_fn(|index| half_bits(index as f32)),
        le_offset: first as i8,
        le_start: real(-start),
        le_end: real((first + 64.0).exp2()),
        // No sum reaches LO.
        lo_start: real(2f64.powi(100)),
        lo_end: real(2f64.powi(101)),
        lo_shift: 92,
        ..Lut::default()
    };
    let factor = |place: f64| {
        let base = weight * (first + place.floor()).exp2() * (1.0 + place.fract());
        entry(base.powf(-f64::from(lrn.beta)), None)
    };
    let factors = Lut {
        le_table: from_fn(|index| factor(index as f64 / 32.0)),
        lo_table: from_fn(|index| factor(index as f64 / 8.0)),
        le_offset: -5,
        lo_shift: -3,
        le_end: real(2.0),
        lo_end: real(32.0),
        method: LutMethod::Linear,
        ..preferring_lo()
    };
    [octaves, factors]
}

/// LE serves where it hits, and LO decides what lies beyond both.
fn preferring_lo() -> Lut {
    Lut { underflow_priority: LutTable::Lo, overflow_priority: LutTable::Lo, ..Lut::default() }
}
