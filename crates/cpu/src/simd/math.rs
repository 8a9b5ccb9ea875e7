//! The element-wise operators on vectors. All of them keep a NaN.

use tenon_ir::{Binary, Unary};

use super::{MAX_LANES, Simd};
use crate::kernels::typed::float_binary;

#[inline(always)]
pub(crate) fn clip<S: Simd>(s: S, x: S::Vector, min: f32, max: f32) -> S::Vector {
    s.at_most(s.splat(max), s.at_least(s.splat(min), x))
}

#[inline(always)]
pub(crate) fn max<S: Simd>(s: S, a: S::Vector, b: S::Vector) -> S::Vector {
    s.if_at_most(a, a, s.at_least(a, b), a)
}

#[inline(always)]
fn neg<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    s.mul(x, s.splat(-1.0))
}

/// `coefficients` run from the highest power down.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(s: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = s.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = s.mul_add(sum, x, s.splat(coefficient));
    }
    sum
}

/// `2^n * e^r` with `|r| <= ln(2) / 2`, where the series to the sixth power is off by 1.2e-7.
#[inline(always)]
pub(crate) fn exp<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // The high part has few enough bits that its product with `n` is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = clip(s, x, -105.0, 89.0);
    let n = s.floor(s.mul_add(x, s.splat(std::f32::consts::LOG2_E), s.splat(0.5)));
    let r = s.mul_add(n, s.splat(-LN_2_LOW), s.mul_add(n, s.splat(-LN_2_HIGH), x));
    s.scale(polynomial(s, r, [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]), n)
}

/// `e^-x` as a series and a power of two, for several vectors. Going stage by stage, they hide each other's latency.
///
/// It is quicker than `exp`, but up to 3e-7 off far from 0. Below -88.4 the power is infinite, and above 87.7 it is 0.
#[inline(always)]
fn decays<S: Simd, const N: usize>(s: S, x: [S::Vector; N], limit: f32) -> [[S::Vector; N]; 2] {
    use std::f32::consts::{LN_2, LOG2_E};
    // A sum with this keeps no fraction.
    const ROUNDER: f32 = (3 << 22) as f32;
    const EXPONENT_ONE: f32 = (1 << 23) as f32;
    let (mut r, mut powers, mut series) = (x, x, [s.splat(1.0 / 720.0); N]);
    for i in 0..N {
        let x = clip(s, x[i], -88.7, limit);
        let n = s.sub(polynomial(s, x, [-LOG2_E, ROUNDER]), s.splat(ROUNDER));
        r[i] = s.mul_add(n, s.splat(LN_2), x);
        powers[i] = s.round_to_integers(polynomial(s, n, [EXPONENT_ONE, 127.0 * EXPONENT_ONE]));
    }
    for coefficient in [-1.0 / 120.0, 1.0 / 24.0, -1.0 / 6.0, 0.5, -1.0, 1.0] {
        for i in 0..N {
            series[i] = s.mul_add(series[i], r[i], s.splat(coefficient));
        }
    }
    [series, powers]
}

/// `e^(x - peak)`. A masked score gives 0 without an underflow, which would take x86 a hundred times as long.
#[inline(always)]
pub(crate) fn exp_below<S: Simd>(s: S, x: S::Vector, peak: S::Vector) -> S::Vector {
    let [[series], [power]] = decays(s, [s.sub(peak, x)], 88.0);
    s.mul(series, power)
}

/// `numerator * sigmoid(x)`
#[inline(always)]
pub(crate) fn gates<S: Simd, const N: usize>(s: S, numerators: [S::Vector; N], x: [S::Vector; N]) -> [S::Vector; N] {
    let [mut results, powers] = decays(s, x, 40.0);
    for i in 0..N {
        results[i] = s.div(numerators[i], s.mul_add(results[i], powers[i], s.splat(1.0)));
    }
    results
}

/// `max(x, 0)`, less `|x|` times the normal distribution's tail beyond it. That tail is the bell curve times a minimax
/// fit, whose error of 1.2e-7 is relative, so that tiny results are as right as large ones.
#[inline(always)]
pub(crate) fn gelus<S: Simd, const N: usize>(s: S, x: [S::Vector; N]) -> [S::Vector; N] {
    const FIT: [f32; 8] = [
        0.036_036_205,
        -0.158_713_22,
        0.208_963_96,
        -0.056_095_32,
        0.129_843_13,
        0.099_523_15,
        0.120_816_88,
        0.119_625_17,
    ];
    /// From here on the bell curve is 0.
    const FAR: f32 = 14.0;
    let (mut tails, mut exponents) = (x, x);
    for i in 0..N {
        let size = s.at_most(s.splat(FAR), s.at_least(neg(s, x[i]), x[i]));
        let t = s.div(s.splat(1.0), polynomial(s, size, [0.3, 1.0]));
        tails[i] = s.mul(s.mul(size, t), polynomial(s, t, FIT));
        exponents[i] = s.mul(s.mul(size, size), s.splat(0.5));
    }
    let [mut results, powers] = decays(s, exponents, 88.0);
    for i in 0..N {
        results[i] = s.sub(s.at_least(s.splat(0.0), x[i]), s.mul(s.mul(tails[i], results[i]), powers[i]));
    }
    results
}

#[inline(always)]
fn gate<S: Simd>(s: S, numerator: S::Vector, x: S::Vector) -> S::Vector {
    gates(s, [numerator], [x])[0]
}

#[inline(always)]
fn tanh<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    // Near zero the sigmoid form cancels, and the series is better.
    let square = s.mul(x, x);
    let series = s.mul(x, polynomial(s, square, [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]));
    s.if_at_most(square, s.splat(0.09), series, s.sub(gate(s, s.splat(2.0), s.add(x, x)), s.splat(1.0)))
}

/// The share of a normal distribution above `x`, for `x >= 0`: formula 26.2.17 of Abramowitz and Stegun, good to 8e-8.
#[inline(always)]
fn normal_tail<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    let t = s.div(s.splat(1.0), polynomial(s, x, [0.231_641_9, 1.0]));
    let density = s.mul(exp(s, s.mul(s.mul(x, x), s.splat(-0.5))), s.splat(0.398_942_3));
    s.mul(density, polynomial(s, t, [1.330_274_5, -1.821_255_9, 1.781_477_9, -0.356_563_78, 0.319_381_53, 0.0]))
}

#[inline(always)]
fn erf<S: Simd>(s: S, x: S::Vector) -> S::Vector {
    use std::f32::consts::{FRAC_2_SQRT_PI, SQRT_2};
    let (square, size) = (s.mul(x, x), s.at_least(neg(s, x), x));
    let far = polynomial(s, normal_tail(s, s.mul(size, s.splat(SQRT_2))), [-2.0, 1.0]);
    let series = s.mul(s.mul(x, s.splat(FRAC_2_SQRT_PI)), polynomial(s, square, [-1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]));
    s.if_at_most(square, s.splat(0.09), series, s.if_at_most(x, s.splat(0.0), neg(s, far), far))
}

/// The operators that networks spend little time in.
#[inline(never)]
fn by_lane(op: Unary, mut lanes: [f32; MAX_LANES], count: usize) -> [f32; MAX_LANES] {
    let function: fn(f32) -> f32 = match op {
        Unary::Round => f32::round_ties_even,
        Unary::Sign => |x| if x == 0.0 { x } else { x.signum() },
        Unary::Log => f32::ln,
        Unary::Softplus => |x| if x > 20.0 { x } else { x.exp().ln_1p() },
        Unary::Sin => f32::sin,
        Unary::Cos => f32::cos,
        Unary::Tan => f32::tan,
        Unary::Asin => f32::asin,
        Unary::Acos => f32::acos,
        Unary::Atan => f32::atan,
        Unary::Sinh => f32::sinh,
        Unary::Cosh => f32::cosh,
        // In `f32`, these two overflow on the way.
        Unary::Asinh => |x| f64::from(x).asinh() as f32,
        Unary::Acosh => |x| f64::from(x).acosh() as f32,
        Unary::Atanh => f32::atanh,
        _ => unreachable!("the others have a vector form"),
    };
    lanes[..count].iter_mut().for_each(|lane| *lane = function(*lane));
    lanes
}

#[inline(never)]
fn pairs_by_lane(op: Binary, mut a: [f32; MAX_LANES], b: [f32; MAX_LANES], count: usize) -> [f32; MAX_LANES] {
    a[..count].iter_mut().zip(b).for_each(|(a, b)| *a = float_binary(op, *a, b));
    a
}

#[inline(always)]
pub(crate) fn unary<S: Simd>(s: S, op: Unary, x: S::Vector) -> S::Vector {
    match op {
        Unary::Relu => s.at_least(s.splat(0.0), x),
        Unary::Clip { min, max } => clip(s, x, min, max),
        Unary::LeakyRelu { slope } => binary(s, Binary::Prelu, x, s.splat(slope)),
        Unary::Sigmoid => gate(s, s.splat(1.0), x),
        Unary::Silu => gate(s, x, x),
        Unary::HardSigmoid { alpha, beta } => clip(s, polynomial(s, x, [alpha, beta]), 0.0, 1.0),
        Unary::HardSwish => s.mul(x, clip(s, polynomial(s, x, [1.0 / 6.0, 0.5]), 0.0, 1.0)),
        Unary::Tanh => tanh(s, x),
        Unary::Exp => exp(s, x),
        Unary::Sqrt => s.sqrt(x),
        Unary::Abs => s.at_least(neg(s, x), x),
        Unary::Neg => neg(s, x),
        Unary::Floor => s.floor(x),

        Unary::Ceil => neg(s, s.floor(neg(s, x))),
        Unary::Gelu => gelus(s, [x])[0],
        Unary::Erf => erf(s, x),
        _ => s.vector(by_lane(op, s.lanes(x), S::LANES)),
    }
}

#[inline(always)]
pub(crate) fn maybe_unary<S: Simd>(s: S, op: Option<Unary>, x: S::Vector) -> S::Vector {
    if let Some(op) = op { unary(s, op, x) } else { x }
}

#[inline(always)]
pub(crate) fn binary<S: Simd>(s: S, op: Binary, a: S::Vector, b: S::Vector) -> S::Vector {
    match op {
        Binary::Add => s.add(a, b),
        Binary::Sub => s.sub(a, b),
        Binary::Mul => s.mul(a, b),
        Binary::Div => s.div(a, b),
        Binary::Max => max(s, a, b),
        Binary::Min => s.if_at_most(a, a, s.at_most(a, b), a),
        Binary::Prelu => s.if_at_most(s.splat(0.0), a, a, s.mul(a, b)),
        _ => s.vector(pairs_by_lane(op, s.lanes(a), s.lanes(b), S::LANES)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::isa::{InstructionSet, with_simd};

    fn check<S: Simd>(s: S) {
        let near = (-12_000..12_000).map(|step| step as f32 / 128.0);
        for x in near.chain([1e-20, -1e3, 1e3, -3e38, 3e38]) {
            let (exact, vector) = (f64::from(x), s.splat(x));
            let sigmoid = 1.0 / (1.0 + (-exact).exp());
            let normal = libm::erfc(-exact / std::f64::consts::SQRT_2) / 2.0;
            let (gelu, share) = (f64::from(s.lanes(unary(s, Unary::Gelu, vector))[0]), 1e-6 + 6e-8 * exact * exact);
            assert!((gelu - exact * normal).abs() <= share * (exact * normal).abs() + 1e-36, "gelu({x}): {gelu:e}");
            for (name, found, expected, floor) in [
                ("sigmoid", unary(s, Unary::Sigmoid, vector), sigmoid, 1e-38),
                ("silu", unary(s, Unary::Silu, vector), exact * sigmoid, 1e-36),
                ("gelu", unary(s, Unary::Gelu, vector), exact * normal, 4e-7),
                ("exp", exp_below(s, s.splat(-x.abs()), s.splat(0.0)), (-exact.abs()).exp(), 2e-38),
            ] {
                // Without a fused multiply-add, the reduction by multiples of ln 2 rounds.
                let (found, share) = (f64::from(s.lanes(found)[0]), 6e-7 + 6e-8 * exact.abs().min(90.0));
                assert!(
                    (found - expected).abs() <= share * expected.abs() + floor,
                    "{name}({x}): {found}, not {expected}"
                );
            }
        }
        for op in [Unary::Asinh, Unary::Acosh] {
            assert!((s.lanes(unary(s, op, s.splat(3e38)))[0] - 89.29).abs() < 0.01, "{op:?}");
        }
        for op in [Unary::Sigmoid, Unary::Silu, Unary::Gelu] {
            assert!(s.lanes(unary(s, op, s.splat(f32::NAN)))[0].is_nan());
        }
        assert!(s.lanes(exp_below(s, s.splat(f32::NAN), s.splat(0.0)))[0].is_nan());
        assert_eq!(s.lanes(exp_below(s, s.splat(f32::NEG_INFINITY), s.splat(0.0)))[0], 0.0);
    }

    #[test]
    fn quick_exponentials_hold_over_the_whole_range() {
        InstructionSet::available().into_iter().for_each(|set| with_simd!(set, |s| check(s)).unwrap());
    }
}
