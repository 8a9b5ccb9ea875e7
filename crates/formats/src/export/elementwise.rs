//! The operators that look at one element of each input.

use std::f32::consts::SQRT_2;

use tenon_ir::{Binary, DType, Result, Scalar, Tensor, TensorType, Unary, ValueId};

use super::layout;
use super::proto::{float, int, text};
use super::writer::{Wire, Writer, inexpressible, widened};

pub fn unary(w: &Writer, op: Unary, x: Wire, dtype: DType) -> Result<Wire> {
    w.widely(x, dtype, |x, dtype| {
        let number = |value| w.scalar(dtype, value);
        let since = |opset, name| w.require(opset, name).map(|()| w.plain(name, &[x]));
        let hard_sigmoid = |alpha, beta| w.op("HardSigmoid", &[x], [float("alpha", alpha), float("beta", beta)]);
        Ok(match op {
            Unary::Relu if dtype.is_float() => w.plain("Relu", &[x]),
            Unary::Relu => arithmetic(w, Binary::Max, [x, number(0.0)], dtype)?,
            Unary::Clip { min, max } => clip(w, x, dtype, min, max)?,
            Unary::LeakyRelu { slope } => w.op("LeakyRelu", &[x], [float("alpha", slope)]),
            Unary::Sigmoid => w.plain("Sigmoid", &[x]),
            Unary::Silu => w.plain("Mul", &[x, w.plain("Sigmoid", &[x])]),
            Unary::HardSigmoid { alpha, beta } => hard_sigmoid(alpha, beta),
            Unary::HardSwish if w.opset >= 14 => w.plain("HardSwish", &[x]),
            Unary::HardSwish => w.plain("Mul", &[x, hard_sigmoid(1.0 / 6.0, 0.5)]),
            Unary::Gelu if w.opset >= 20 => w.plain("Gelu", &[x]),
            // PyTorch's spelling, which runtimes know and fuse.
            Unary::Gelu => {
                w.require(9, "Erf")?;
                let gate = w.plain("Add", &[w.plain("Erf", &[w.plain("Div", &[x, number(SQRT_2)])]), number(1.0)]);
                w.plain("Mul", &[w.plain("Mul", &[x, gate]), number(0.5)])
            }
            Unary::Neg if dtype == DType::U64 => w.plain("Sub", &[number(0.0), x]),
            Unary::Neg => w.plain("Neg", &[x]),
            Unary::Tanh => w.plain("Tanh", &[x]),
            Unary::Exp => w.plain("Exp", &[x]),
            Unary::Sqrt => w.plain("Sqrt", &[x]),
            Unary::Abs => w.plain("Abs", &[x]),
            Unary::Floor => w.plain("Floor", &[x]),
            Unary::Ceil => w.plain("Ceil", &[x]),
            Unary::Log => w.plain("Log", &[x]),
            Unary::Softplus => w.plain("Softplus", &[x]),
            Unary::Sin => w.plain("Sin", &[x]),
            Unary::Cos => w.plain("Cos", &[x]),
            Unary::Tan => w.plain("Tan", &[x]),
            Unary::Asin => w.plain("Asin", &[x]),
            Unary::Acos => w.plain("Acos", &[x]),
            Unary::Atan => w.plain("Atan", &[x]),
            Unary::Sign => since(9, "Sign")?,
            Unary::Erf => since(9, "Erf")?,
            Unary::Sinh => since(9, "Sinh")?,
            Unary::Cosh => since(9, "Cosh")?,
            Unary::Asinh => since(9, "Asinh")?,
            Unary::Acosh => since(9, "Acosh")?,
            Unary::Atanh => since(9, "Atanh")?,
            Unary::Round => since(11, "Round")?,
        })
    })
}

fn clip(w: &Writer, x: Wire, dtype: DType, min: f32, max: f32) -> Result<Wire> {
    let min = min.min(max);
    if !dtype.is_float() {
        w.require(12, "clipping integers")?;
    } else if w.opset < 11 {
        return Ok(w.op("Clip", &[x], [float("min", min), float("max", max)]));
    }
    // These conversions saturate, where a tensor's would wrap.
    let saturated = |limit: f32| match dtype {
        DType::I32 => Scalar::Int((limit as i32).into()),
        DType::I64 => Scalar::Int((limit as i64).into()),
        DType::U64 => Scalar::Int((limit as u64).into()),
        _ => Scalar::Float(limit.into()),
    };
    let limit = |role, limit| w.constant(role, Tensor::from_fn(TensorType::new(dtype, []), |_| saturated(limit)));
    Ok(w.plain("Clip", &[x, limit("min", min), limit("max", max)]))
}

/// `shape` is that of the result.
pub fn binary(w: &Writer, op: Binary, a: ValueId, b: ValueId, shape: &[usize]) -> Result<Wire> {
    let dtype = w.dtype(a);
    let is_always = |truth: bool| {
        let known = w.graph.constant(b).filter(|_| dtype == DType::Bool && w.shape(a) == shape);
        known.is_some_and(|data| data.scalars().all(|flag| flag.int() == truth.into()))
    };
    let whole = |x| layout::expand(w, x, shape);
    match op {
        Binary::Equal if is_always(false) => Ok(w.plain("Not", &[a.into()])),
        Binary::Xor if is_always(true) => Ok(w.plain("Not", &[a.into()])),
        // Only the slope broadcasts.
        Binary::Prelu => arithmetic(w, op, [whole(a), b.into()], dtype),
        Binary::Max | Binary::Min if w.opset < 8 => arithmetic(w, op, [whole(a), whole(b)], dtype),
        _ => arithmetic(w, op, [a.into(), b.into()], dtype),
    }
}

pub fn arithmetic(w: &Writer, op: Binary, operands: [Wire; 2], dtype: DType) -> Result<Wire> {
    if op.is_bitwise() {
        return bitwise(w, op, operands, dtype);
    }
    let wide = widened(dtype);
    let operands @ [a, b] = [w.cast(operands[0], dtype, wide)?, w.cast(operands[1], dtype, wide)?];
    // Each operator came to reals and to integers in an opset of its own.
    let since = |reals, integers, name| {
        w.require(if wide.is_float() { reals } else { integers }, &format!("{name} of {dtype}")).map(|()| name)
    };
    let equal = || since(11, if wide == DType::U64 { 11 } else { 7 }, "Equal").map(|name| w.plain(name, &operands));
    let result = match op {
        Binary::Add => w.plain("Add", &operands),
        Binary::Sub => w.plain("Sub", &operands),
        Binary::Mul => w.plain("Mul", &operands),
        Binary::Div => w.plain("Div", &operands),
        Binary::Max => w.plain(since(7, 12, "Max")?, &operands),
        Binary::Min => w.plain(since(7, 12, "Min")?, &operands),
        Binary::Prelu => w.plain(since(7, 9, "PRelu")?, &operands),
        Binary::Pow if wide == DType::U64 => return Err(inexpressible("a power of u64")),
        Binary::Pow => w.plain(since(7, 12, "Pow")?, &operands),
        // For reals, ONNX has only the remainder with the sign of the dividend.
        Binary::Mod if wide.is_float() => {
            let rest = arithmetic(w, Binary::Rem, operands, wide)?;
            let opposes = w.plain("Less", &[w.plain("Mul", &[rest, w.plain("Sign", &[b])]), w.scalar(wide, 0.0)]);
            w.plain("Where", &[opposes, w.plain("Add", &[rest, b]), rest])
        }
        Binary::Mod => w.plain(since(10, 10, "Mod")?, &operands),
        Binary::Rem => w.op(since(10, 10, "Mod")?, &operands, [int("fmod", true)]),
        Binary::Equal => equal()?,
        Binary::Less => w.plain(since(7, 9, "Less")?, &operands),
        Binary::LessOrEqual if w.opset >= 12 => w.plain("LessOrEqual", &operands),
        // Negating `Greater` would turn a NaN into true.
        Binary::LessOrEqual if wide.is_float() => w.plain("Or", &[w.plain("Less", &operands), equal()?]),
        _ => w.plain("Not", &[w.plain(since(7, 9, "Less")?, &[b, a])]),
    };
    if op.compares() { Ok(result) } else { w.cast(result, wide, dtype) }
}

fn bitwise(w: &Writer, op: Binary, operands: [Wire; 2], dtype: DType) -> Result<Wire> {
    let logic = |on_flags, on_bits| match dtype {
        DType::Bool => Ok(w.plain(on_flags, &operands)),
        _ => w.require(18, on_bits).map(|()| w.plain(on_bits, &operands)),
    };
    match op {
        Binary::And => logic("And", "BitwiseAnd"),
        Binary::Or => logic("Or", "BitwiseOr"),
        Binary::Xor => logic("Xor", "BitwiseXor"),
        _ if matches!(dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64) => {
            w.require(11, "BitShift")?;
            let direction = if op == Binary::ShiftLeft { "LEFT" } else { "RIGHT" };
            Ok(w.op("BitShift", &operands, [text("direction", direction)]))
        }
        _ => Err(inexpressible(format!("a shift of {dtype}"))),
    }
}

pub fn select(w: &Writer, inputs: &[ValueId]) -> Result<Wire> {
    w.require(9, "Where")?;
    let dtype = w.dtype(inputs[1]);
    w.widely(inputs[1].into(), dtype, |chosen, wide| {
        Ok(w.plain("Where", &[inputs[0].into(), chosen, w.cast(inputs[2].into(), dtype, wide)?]))
    })
}
