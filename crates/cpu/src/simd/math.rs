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

/// `numerator * sigmoid(x)` for several vectors, stage by stage, so that they hide each other's latency.
///
/// As in `exp`, but the sum with 1 forgives a rougher `r`, and makes tiny powers needless.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the vectors in registers")]
pub(crate) fn gates<S: Simd, const N: usize>(s: S, numerators: [S::Vector; N], x: [S::Vector; N]) -> [S::Vector; N] {
    use std::f32::consts::{LN_2, LOG2_E};
    // A sum with this keeps no fraction.
    const ROUNDER: f32 = (3 << 22) as f32;
    const EXPONENT_ONE: f32 = (1 << 23) as f32;
    let (mut r, mut powers, mut sums) = (x, x, [s.splat(1.0 / 720.0); N]);
    for i in 0..N {
        // At the lower bound the power is infinite, and the gate shut.
        let x = clip(s, x[i], -88.7, 40.0);
        let n = s.sub(polynomial(s, x, [-LOG2_E, ROUNDER]), s.splat(ROUNDER));
        r[i] = s.mul_add(n, s.splat(LN_2), x);
        powers[i] = s.round_to_integers(polynomial(s, n, [EXPONENT_ONE, 127.0 * EXPONENT_ONE]));
    }
    for coefficient in [-1.0 / 120.0, 1.0 / 24.0, -1.0 / 6.0, 0.5, -1.0, 1.0] {
        for i in 0..N {
            sums[i] = s.mul_add(sums[i], r[i], s.splat(coefficient));
        }
    }
    for i in 0..N {
        sums[i] = s.div(numerators[i], s.mul_add(sums[i], powers[i], s.splat(1.0)));
    }
    sums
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
        Unary::Asinh => f32::asinh,
        Unary::Acosh => f32::acosh,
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
        Unary::Gelu => {
            let tail = s.mul(x, normal_tail(s, s.at_least(neg(s, x), x)));
            s.if_at_most(x, s.splat(0.0), tail, s.sub(x, tail))
        }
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
