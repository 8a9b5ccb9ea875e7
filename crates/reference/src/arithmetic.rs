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
        (Unary::Sign, Scalar::Int(x)) => Scalar::Int(x.signum()),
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
        Unary::Round => x.round_ties_even(),
        Unary::Sign => {
            if x == 0.0 {
                x
            } else {
                x.signum()
            }
        }
        Unary::Log => x.ln(),
        Unary::Erf => libm::erf(x),
        Unary::Gelu => 0.5 * x * libm::erfc(-x / std::f64::consts::SQRT_2),
        Unary::Softplus => max(x, 0.0) + (-x.abs()).exp().ln_1p(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Asin => x.asin(),
        Unary::Acos => x.acos(),
        Unary::Atan => x.atan(),
        Unary::Sinh => x.sinh(),
        Unary::Cosh => x.cosh(),
        Unary::Asinh => x.asinh(),
        Unary::Acosh => x.acosh(),
        Unary::Atanh => x.atanh(),
    }
}

pub(crate) fn binary(op: Binary, a: Scalar, b: Scalar) -> Scalar {
    match (a, b) {
        (Scalar::Int(a), Scalar::Int(b)) => Scalar::Int(int_binary(op, a, b)),
        _ => float_binary(op, a.float(), b.float()),
    }
}

/// Right in the low 64 bits, which is all that a tensor keeps. As in NumPy, dividing by zero gives zero.
fn int_binary(op: Binary, a: i128, b: i128) -> i128 {
    match op {
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Prelu => a.wrapping_mul(if a < 0 { b } else { 1 }),
        Binary::Pow if b < 0 && a.abs() != 1 => 0,
        Binary::Pow => a
            .wrapping_pow(b.unsigned_abs() as u32)
            .wrapping_mul(a.wrapping_pow(1 << 16).wrapping_pow(1 << 16).wrapping_pow((b.unsigned_abs() >> 32) as u32)),
        Binary::Mod => a.checked_rem(b).map_or(0, |rest| (rest + b) % b),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << b.unsigned_abs().min(64),
        Binary::ShiftRight => a >> b.unsigned_abs().min(64),
        Binary::Equal => (a == b).into(),
        Binary::Less => (a < b).into(),
        Binary::LessOrEqual => (a <= b).into(),
    }
}

fn float_binary(op: Binary, a: f64, b: f64) -> Scalar {
    Scalar::Float(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Max => max(a, b),
        Binary::Min => min(a, b),
        Binary::Prelu => a * if a < 0.0 { b } else { 1.0 },
        Binary::Pow => a.powf(b),
        Binary::Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
        Binary::Mod | Binary::Rem => a % b,
        Binary::Equal => return Scalar::Int((a == b).into()),
        Binary::Less => return Scalar::Int((a < b).into()),
        Binary::LessOrEqual => return Scalar::Int((a <= b).into()),
        Binary::And | Binary::Or | Binary::Xor | Binary::ShiftLeft | Binary::ShiftRight => {
            unreachable!("`infer` allows these only on integers")
        }
    })
}
