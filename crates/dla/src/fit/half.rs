//! Keeps the constants of rewrites within the range in which FP16 has all its digits.

use tenon_ir::{Binary, Graph, Node, Op, ValueId};

use super::filter::Filter;
use super::net::{Made, Net};

const LEAST: f32 = 1.0 / 16384.0;
const MOST: f32 = 65504.0;
/// A factor that needs more would take every FP16 number out of range.
const MAX_PRODUCTS: usize = 3;

pub fn is_normal(number: f32) -> bool {
    number == 0.0 || (LEAST..=MOST).contains(&number.abs())
}

/// Trained weights always include some that are tiny, so it is their typical size that must be normal.
fn keeps_weights(weights: impl Iterator<Item = f32>) -> bool {
    let (mut largest, mut squares, mut count) = (0f32, 0.0, 0.0);
    for weight in weights.filter(|&weight| weight != 0.0) {
        (largest, squares, count) = (largest.max(weight.abs()), squares + f64::from(weight).powi(2), count + 1.0);
    }
    largest <= MOST && squares >= f64::from(LEAST).powi(2) * count
}

/// Whether the kernel of one output channel, over `depth` input channels, survives in FP16.
pub fn keeps_kernel(filter: &Filter, output: usize, depth: usize) -> bool {
    let [rows, columns] = filter.axes.map(|axis| axis.kernel);
    let weight = |i: usize| (filter.weight)(output, i / columns / rows, [i / columns % rows, i % columns]);
    keeps_weights((0..depth * rows * columns).map(weight))
}

/// A tiny term is lost in the sum anyway.
pub fn keeps_term(term: f32) -> bool {
    term.abs() <= MOST
}

/// Whether FP16 spoils one of a node's constants, of those from the value `first` on.
pub fn spoils(graph: &Graph, node: &Node, first: usize) -> bool {
    node.inputs.iter().enumerate().filter(|(_, x)| x.0 >= first).any(|(operand, &x)| {
        let Some(numbers) = graph.constant(x).map(|data| data.to_f32()) else { return false };
        let mut numbers = numbers.iter().copied();
        !match node.op {
            Op::Conv(_) | Op::Deconv(_) if operand == 1 => keeps_weights(numbers),
            Op::Conv(_) | Op::Deconv(_) | Op::Binary(Binary::Add | Binary::Sub) => numbers.all(keeps_term),
            Op::Binary(Binary::Mul | Binary::Div) => numbers.all(is_normal),
            _ => true,
        }
    })
}

/// Multiplies by constants, in several products if they are out of range. The added ones are by powers of 2, which
/// round nothing, and each result lies between `x` and the last.
pub fn multiply(net: &mut Net, x: ValueId, shape: &[usize], factors: &[f32]) -> Made {
    let power = |&factor: &f32| match factor.abs() {
        size if is_normal(size) => 1.0,
        size if size > MOST => 32768.0,
        _ => LEAST,
    };
    let (mut products, mut rest) = (Vec::new(), factors.to_vec());
    let is_in_range = |factors: &[f32]| factors.iter().copied().all(is_normal);
    while !is_in_range(&rest) && products.len() + 1 < MAX_PRODUCTS {
        let powers = Vec::from_iter(rest.iter().map(power));
        rest.iter_mut().zip(&powers).for_each(|(factor, power)| *factor /= power);
        products.push(powers);
    }
    products.push(rest);
    products.iter().try_fold(x, |x, factors| {
        let constant = net.constant(shape, |index| factors[index])?;
        net.binary(Binary::Mul, x, constant)
    })
}
