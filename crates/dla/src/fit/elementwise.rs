//! Ways to build activations and arithmetic from those that the DLA has.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use tenon_ir::{Binary, Op, Unary, ValueId, broadcast_shapes};

use super::filter::element;
use super::half;
use super::net::{Made, Net, Way};

/// Models write the largest `f32` where they mean no bound.
const UNBOUNDED: f32 = 1e30;
/// A higher power overflows FP16 for all but the tamest inputs.
const MAX_EXPONENT: f32 = 64.0;

fn unary(net: &mut Net, op: Unary, x: ValueId) -> Made {
    net.quietly(|net| net.op(Op::Unary(op), &[x]))
}

pub fn unary_ways(x: ValueId, op: Unary) -> Vec<Way<'static>> {
    let leaky = move |slope: f32| {
        move |net: &mut Net| {
            let scaled = net.affine(x, slope, 0.0)?;
            net.binary(if slope <= 1.0 { Binary::Max } else { Binary::Min }, x, scaled)
        }
    };
    vec![match op {
        Unary::Neg => Way::new("multiply by -1", move |net| net.affine(x, -1.0, 0.0)),
        Unary::Abs => Way::new("take the larger of x and -x", leaky(-1.0)),
        Unary::LeakyRelu { slope } => Way::new("choose between x and its multiple", leaky(slope)),
        Unary::Clip { min, max } => {
            Way::new("clip with the layers that the DLA has", move |net| clip(net, x, min, max))
        }
        Unary::HardSigmoid { alpha, beta } => Way::new("scale, shift and clip", move |net| {
            let line = net.affine(x, alpha, beta)?;
            unary(net, Unary::Clip { min: 0.0, max: 1.0 }, line)
        }),
        Unary::HardSwish => Way::new("scale, shift, clip and multiply", move |net| {
            let gate = unary(net, Unary::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 }, x)?;
            net.binary(Binary::Mul, x, gate)
        }),
        _ => return Vec::new(),
    }]
}

fn clip(net: &mut Net, x: ValueId, min: f32, max: f32) -> Made {
    let min = min.min(max);
    let range = max - min;
    // Where the range is far wider than the values, shifting them by its end would round them away.
    if let Some(bounds) = net.cx.limits.clip_bound.clone()
        && range > 0.0
        && min.abs() <= *bounds.end()
        && range < UNBOUNDED
    {
        let bound = range.clamp(*bounds.start(), *bounds.end());
        let factor = bound / range;
        let shifted = net.affine(x, factor, -min * factor)?;
        let clipped = net.place(Op::Unary(Unary::Clip { min: 0.0, max: bound }), &[shifted])?;
        return net.affine(clipped, 1.0 / factor, min);
    }
    let raised = match min {
        0.0 => unary(net, Unary::Relu, x)?,
        _ if min <= -UNBOUNDED => x,
        _ => net.with_number(Binary::Max, x, min)?,
    };
    if max >= UNBOUNDED { Some(raised) } else { net.with_number(Binary::Min, raised, max) }
}

fn mapped(net: &mut Net, constant: ValueId, change: impl Fn(f32) -> f32) -> Made {
    let data = net.graph.constant(constant)?.clone();
    net.constant(data.shape(), |index| change(element(&data, index)))
}

pub fn binary_ways(net: &Net, op: Binary, a: ValueId, b: ValueId) -> Vec<Way<'static>> {
    let second = net.graph.constant(b).map(|data| data.to_f32());
    let way = match (op, second.as_deref()) {
        (Binary::Sub, Some(_)) => Way::new("add the negated constant", move |net| {
            mapped(net, b, |term| -term).and_then(|negated| net.binary(Binary::Add, a, negated))
        }),
        (Binary::Sub, None) => Way::new("negate and add", move |net| {
            net.affine(b, -1.0, 0.0).and_then(|negated| net.binary(Binary::Add, negated, a))
        }),
        (Binary::Div, Some(divisors)) if divisors.iter().all(|divisor| divisor.recip().is_normal()) => {
            let (shape, factors) = (net.graph.shape(b).to_vec(), Vec::from_iter(divisors.iter().map(|it| it.recip())));
            Way::new("multiply by the reciprocal", move |net| half::multiply(net, a, &shape, &factors))
        }
        (Binary::Pow, Some(&[exponent, ref others @ ..]))
            if (1.0..=MAX_EXPONENT).contains(&exponent)
                && exponent.fract() == 0.0
                && others.iter().all(|&other| other == exponent)
                && broadcast_shapes(net.graph.shape(a), net.graph.shape(b))
                    .is_ok_and(|it| it == net.graph.shape(a)) =>
        {
            Way::new("multiply the tensor by itself", move |net| power(net, a, exponent as u32))
        }
        (Binary::Prelu, Some(_)) => Way::new("add the two halves, each through a ReLU", move |net| {
            let (above, negated) = (unary(net, Unary::Relu, a)?, net.affine(a, -1.0, 0.0)?);
            let (below, slopes) = (unary(net, Unary::Relu, negated)?, mapped(net, b, |slope| -slope)?);
            let below = net.binary(Binary::Mul, below, slopes)?;
            net.binary(Binary::Add, above, below)
        }),
        (Binary::Add | Binary::Mul | Binary::Max | Binary::Min | Binary::Div, _) => {
            Way::new("enlarge an operand to the whole shape", move |net| broadcast(net, op, [a, b]))
        }
        _ => return Vec::new(),
    };
    vec![way]
}

fn power(net: &mut Net, x: ValueId, exponent: u32) -> Made {
    if exponent == 1 {
        return Some(x);
    }
    let root = power(net, x, exponent / 2)?;
    let square = net.binary(Binary::Mul, root, root)?;
    if exponent.is_multiple_of(2) { Some(square) } else { net.binary(Binary::Mul, square, x) }
}

fn broadcast(net: &mut Net, op: Binary, operands: [ValueId; 2]) -> Made {
    let shape = broadcast_shapes(net.graph.shape(operands[0]), net.graph.shape(operands[1])).ok()?;
    let whole: [usize; 4] = shape[..].try_into().ok()?;
    let [a, b] = operands.map(|x| match net.graph.constant(x).cloned() {
        Some(data) => {
            let own = [&[1; 4][data.shape().len()..], data.shape()].concat();
            let shape = [own[0], whole[1], whole[2], whole[3]];
            net.constant(&shape, |index| element(&data, broadcast_index(index, &shape, &own)))
        }
        None if net.picture(x) == whole => Some(x),
        None => net.quietly(|net| net.op(Op::Expand { shape: shape.clone() }, &[x])),
    });
    net.place(Op::Binary(op), &[a?, b?])
}

/// From a position in a tensor to that in one of the same rank which broadcasts to it.
fn broadcast_index(mut index: usize, shape: &[usize], own: &[usize]) -> usize {
    let (mut position, mut stride) = (0, 1);
    for (&extent, &own) in shape.iter().zip(own).rev() {
        position += index % extent % own * stride;
        (index, stride) = (index / extent, stride * own);
    }
    position
}

/// A way that changes the values.
pub fn approximation(x: ValueId, op: Unary) -> Option<Way<'static>> {
    match op {
        Unary::Erf => Some(Way::new("approximate Erf by Tanh", move |net| erf(net, x, 1.0))),
        Unary::Gelu => Some(Way::new("approximate GELU by Tanh", move |net| {
            let gate = erf(net, x, FRAC_1_SQRT_2).and_then(|erf| net.affine(erf, 0.5, 0.5))?;
            net.binary(Binary::Mul, x, gate)
        })),
        _ => None,
    }
}

/// `erf(x * factor)`, by the cubic of GELU's usual approximation (Hendrycks and Gimpel, 2016).
fn erf(net: &mut Net, x: ValueId, factor: f32) -> Made {
    const CUBIC: f32 = 2.0 * 0.044715;
    let (square, slope) = (power(net, x, 2)?, FRAC_2_SQRT_PI * factor);
    let gain = net.affine(square, slope * CUBIC * factor * factor, slope)?;
    let argument = net.binary(Binary::Mul, x, gain)?;
    unary(net, Unary::Tanh, argument)
}
