//! Element-wise steps, reductions and matrix products.

use tenon_ir::{Binary, Op, Reduction, Result, Unary, ValueId};

use super::drop_axes;
use crate::lower::resolve_axes;
use crate::refusals::misfit;
use crate::tensorflow::layout::{Laid, Layout, Net, Origin};

/// A function of one element that takes several operators.
pub type Formula = fn(&mut Net, ValueId) -> Result<ValueId>;

pub const RELU6: Unary = Unary::Clip { min: 0.0, max: 6.0 };

pub fn map(net: &mut Net, op: Unary, x: Laid) -> Result<Laid> {
    Ok(x.with(net.unary(op, x.value)?))
}

pub fn pair(net: &mut Net, op: Binary, a: Laid, b: Laid) -> Result<Laid> {
    let (values, layout) = net.align(&[a, b])?;
    Ok(Laid { value: net.binary(op, values[0], values[1])?, layout })
}

pub fn with_number(net: &mut Net, op: Binary, x: ValueId, number: f32) -> Result<ValueId> {
    let number = net.scalar(number, x);
    net.binary(op, x, number)
}

pub fn square(net: &mut Net, x: ValueId) -> Result<ValueId> {
    net.binary(Binary::Mul, x, x)
}

pub fn reciprocal(net: &mut Net, x: ValueId) -> Result<ValueId> {
    let one = net.scalar(1.0, x);
    net.binary(Binary::Div, one, x)
}

pub fn rsqrt(net: &mut Net, x: ValueId) -> Result<ValueId> {
    let root = net.unary(Unary::Sqrt, x)?;
    reciprocal(net, root)
}

pub fn erfc(net: &mut Net, x: ValueId) -> Result<ValueId> {
    let (one, erf) = (net.scalar(1.0, x), net.unary(Unary::Erf, x)?);
    net.binary(Binary::Sub, one, erf)
}

pub fn not(net: &mut Net, x: ValueId) -> Result<ValueId> {
    with_number(net, Binary::Equal, x, 0.0)
}

pub fn softsign(net: &mut Net, x: ValueId) -> Result<ValueId> {
    let size = net.unary(Unary::Abs, x)?;
    let divisor = with_number(net, Binary::Add, size, 1.0)?;
    net.binary(Binary::Div, x, divisor)
}

pub fn elu(net: &mut Net, x: ValueId) -> Result<ValueId> {
    exponential_linear(net, x, 1.0)
}

pub fn selu(net: &mut Net, x: ValueId) -> Result<ValueId> {
    let unscaled = exponential_linear(net, x, 1.673_263_2)?;
    net.scale(unscaled, 1.050_701)
}

fn exponential_linear(net: &mut Net, x: ValueId, alpha: f32) -> Result<ValueId> {
    let negative = with_number(net, Binary::Min, x, 0.0)?;
    let grown = net.unary(Unary::Exp, negative)?;
    let below = with_number(net, Binary::Sub, grown, 1.0)?;
    let below = net.scale(below, alpha)?;
    let above = net.unary(Unary::Relu, x)?;
    net.binary(Binary::Add, above, below)
}

pub fn softmax(net: &mut Net, x: Laid, axis: i64) -> Result<Laid> {
    Ok(x.with(net.emit(Op::Softmax { axis: x.place(axis)? }, &[x.value])?))
}

/// `parameters` are the scale, offset, mean and variance.
pub fn batch_norm(net: &mut Net, x: Laid, layout: Layout, parameters: &[Laid], epsilon: f32) -> Result<Laid> {
    let x = net.arrange(x, layout)?;
    let mut lines = [x.value; 4];
    for (line, &parameter) in lines.iter_mut().zip(parameters) {
        let value = net.plain(parameter)?;
        *line = net.reshape_open(value, &[None])?;
    }
    Ok(x.with(net.batch_norm(x.value, lines, epsilon)?))
}

pub fn reduce(net: &mut Net, kind: Reduction, x: Laid, axes: &[i64], keep: bool) -> Result<Laid> {
    let axes = resolve_axes(axes, x.rank())?;
    let places: Vec<_> = axes.iter().map(|&axis| x.layout[axis]).collect();
    let reduced = x.with(net.reduce(kind, x.value, &places, true)?);
    if keep { Ok(reduced) } else { drop_axes(net, reduced, &axes) }
}

/// Each flag says that its operand is stored transposed.
pub fn matmul(net: &mut Net, [a, b]: [Laid; 2], [transpose_a, transpose_b]: [bool; 2]) -> Result<Laid> {
    if a.rank() < 2 || b.rank() < 2 {
        return Err(misfit("matrices need at least 2 dimensions"));
    }
    let rank = a.rank();
    let swapped = (0..rank - 2).chain([rank - 1, rank - 2]).map(|axis| a.layout[axis]).collect();
    let mut rows = net.plain(if transpose_a { Laid { layout: swapped, ..a } } else { a })?;
    let mut weights = net.plain(b)?;
    if let Some(&Origin::Flattened(picture)) = net.origins.get(&rows)
        && b.rank() == 2
        && net.data(weights).is_some()
        && net.shape(weights)[usize::from(transpose_b)] == net.shape(rows)[1]
    {
        // Reordering the weights once spares reordering the picture in every run.
        let (shape, extents) = (net.shape(weights), net.extents(picture));
        let mut order = picture.layout.reorder(&(0..picture.rank()).collect::<Vec<_>>());
        let parts = [&[shape[usize::from(!transpose_b)]], &extents[1..]].concat();
        weights = match transpose_b {
            true => net.shuffle(weights, &parts, &order, &shape)?,
            false => {
                order = order[1..].iter().map(|axis| axis - 1).chain([order.len() - 1]).collect();
                net.shuffle(weights, &[&parts[1..], &parts[..1]].concat(), &order, &shape)?
            }
        };
        rows = net.flatten(picture.value, 1)?;
    }
    let product = net.emit(Op::MatMul { transpose_b }, &[rows, weights])?;
    Ok(net.laid(product))
}
