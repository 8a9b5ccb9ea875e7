//! The operators that look at one element of each input.

use tenon_ir::{Binary, Scalar, Unary};

/// Unlike `f64::max`, this keeps a NaN, so that a fault upstream stays visible.
pub(crate) fn max(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

fn min(a: f64, b: f64) -> f64 {
    -max(-a, -b)
}

pub(crate) fn unary(op: Unary, x: Scalar) -> Scalar {
    match (op, x) {
        (Unary::Relu, Scalar::Int(x)) => Scalar::Int(x.max(0)),
        (Unary::Clip { min, max }, Scalar::Int(x)) => Scalar::Int(x.max(min as i128).min(max as i128)),
        (Unary::Abs, Scalar::Int(x)) => Scalar::Int(x.abs()),
        (Unary::Neg, Scalar::Int(x)) => Scalar::Int(-x),
        _ => Scalar::Float(float_unary(op, x.float())),
    }
}

fn float_unary(op: Unary, x: f64) -> f64 {
    let clip = |x, low, high| min(max(x, low), high);
    let sigmoid = || 1.0 / (1.0 + (-x).exp());
    match op {
        Unary::Relu => max(x, 0.0),
        Unary::Clip { min, max } => clip(x, min.into(), max.into()),
        Unary::LeakyRelu { slope } => x * if x < 0.0 { slope.into() } else { 1.0 },
        Unary::Sigmoid => sigmoid(),
        Unary::Silu => x * sigmoid(),
        Unary::HardSigmoid { alpha, beta } => clip(f64::from(alpha) * x + f64::from(beta), 0.0, 1.0),
        Unary::HardSwish => x * clip(x / 6.0 + 0.5, 0.0, 1.0),
        Unary::Tanh => x.tanh(),
        Unary::Exp => x.exp(),
        Unary::Sqrt => x.sqrt(),
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
    }
}

pub(crate) fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    if let (Scalar::Int(a), Scalar::Int(b)) = (a, b) {
        return Scalar::Int(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            // As in NumPy, dividing an integer by zero gives zero.
            Binary::Div => a.checked_div(b).unwrap_or(0),
            Binary::Max => a.max(b),
            Binary::Min => a.min(b),
            Binary::Prelu => a.wrapping_mul(if a < 0 { b } else { 1 }),
        });
    }
    let (a, b) = (a.float(), b.float());
    Scalar::Float(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Max => max(a, b),
        Binary::Min => min(a, b),
        Binary::Prelu => a * if a < 0.0 { b } else { 1.0 },
    })
}
