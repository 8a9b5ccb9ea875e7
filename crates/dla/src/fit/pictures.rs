//! Ways to keep vectors and sequences in four dimensions, which is all that the DLA has.
//!
//! Each way reshapes its operands to pictures and its result back. Between two such layers the reshapes cancel.

use tenon_ir::{DType, Graph, Node, Op, SliceRange, ValueId};

use super::filter::{Axis, Filter, element};
use super::net::{Made, Net, Way};
use super::original::Original;

const AS_PICTURE: &str = "keep it in 4 dimensions";

pub fn ways<'a>(original: &'a Original, node: &'a Node) -> Vec<Way<'a>> {
    let (graph, x) = (original.graph, node.inputs[0]);
    let shape = graph.shape(node.output);
    if node.inputs.iter().any(|&x| graph[x].ty.dtype != DType::F32 || graph[x].ty.elements() == 0) {
        return Vec::new();
    }
    let restore = move |net: &mut Net, y| net.force(Op::Reshape { shape: shape.into() }, &[y]);
    let way = match &node.op {
        Op::MatMul { transpose_b } if shape.len() == 2 => Way::new("write it as a convolution", move |net| {
            dense(original, net, node, *transpose_b).and_then(|y| restore(net, y))
        }),
        Op::Reshape { .. } if shape.len() == 4 && graph.shape(x).len() != 4 => {
            Way::new(AS_PICTURE, move |net| view(original, net, x, shape.try_into().ok()?))
        }
        Op::Reshape { .. } if original.is_output(node.output) && !is_unit_reshape(graph.shape(x), shape) => {
            Way::new("flatten it in 4 dimensions", move |net| {
                view(original, net, x, as_picture(shape)?).and_then(|y| restore(net, y))
            })
        }
        _ if shape.len() != 4 => {
            Way::new(AS_PICTURE, move |net| lift(original, net, node).and_then(|y| restore(net, y)))
        }
        _ => return Vec::new(),
    };
    vec![way]
}

/// Whether a reshape only adds or drops dimensions of 1.
pub fn is_unit_reshape(from: &[usize], to: &[usize]) -> bool {
    from.iter().filter(|&&extent| extent != 1).eq(to.iter().filter(|&&extent| extent != 1))
}

/// A sequence lies along the width, as the importers have it for a convolution over one dimension.
fn as_picture(shape: &[usize]) -> Option<[usize; 4]> {
    match *shape {
        [batch, channels] => Some([batch, channels, 1, 1]),
        [batch, channels, width] => Some([batch, channels, 1, width]),
        _ => None,
    }
}

/// The value before any reshapes.
fn root(original: &Original, x: ValueId) -> ValueId {
    let earlier = |&x: &ValueId| Some(original.producer(x).filter(|it| matches!(it.op, Op::Reshape { .. }))?.inputs[0]);
    std::iter::successors(Some(x), earlier).last().unwrap_or(x)
}

fn view(original: &Original, net: &mut Net, x: ValueId, shape: [usize; 4]) -> Made {
    let (root, graph) = (root(original, x), original.graph);
    let picture = match graph.shape(root) {
        [_, _, _, _] => root,
        own => net.force(Op::Reshape { shape: as_picture(own)?.into() }, &[root])?,
    };
    if net.picture(picture) == shape { Some(picture) } else { net.op(Op::Reshape { shape: shape.into() }, &[picture]) }
}

/// A flattened picture is read as it is, by a kernel of its own size.
fn dense(original: &Original, net: &mut Net, node: &Node, is_transposed: bool) -> Made {
    let (graph, x) = (original.graph, node.inputs[0]);
    let (weights, &[batch, length]) = (graph.constant(node.inputs[1])?.clone(), graph.shape(x)) else { return None };
    let shape @ [_, _, height, width] = match *graph.shape(root(original, x)) {
        [pictures, channels, height, width] if pictures == batch => [batch, channels, height, width],
        [sequences, channels, width] if sequences == batch => [batch, channels, 1, width],
        _ => [batch, length, 1, 1],
    };
    let outputs = graph.shape(node.output)[1];
    let axes = [height, width].map(|kernel| Axis { kernel, ..Axis::point(1) });
    let mut filter = Filter::new(outputs, 1, axes, move |output, channel, [row, column]| {
        let input = (channel * height + row) * width + column;
        element(&weights, if is_transposed { output * length + input } else { input * outputs + output })
    });
    if let Some(&bias) = node.inputs.get(2) {
        let bias = graph.constant(bias)?.clone();
        filter = filter.with_bias(move |output| element(&bias, output));
    }
    let picture = view(original, net, x, shape)?;
    net.filter(picture, &filter)
}

fn lift(original: &Original, net: &mut Net, node: &Node) -> Made {
    let (graph, rank) = (original.graph, original.graph.shape(node.output).len());
    let moved = |axis: usize| if axis == 2 { 3 } else { axis };
    let op = match &node.op {
        Op::Unary(_) | Op::Binary(_) => node.op.clone(),
        Op::Softmax { axis } => Op::Softmax { axis: moved(*axis) },
        Op::Concat { axis } => Op::Concat { axis: moved(*axis) },
        Op::Reduce { kind, axes } => Op::Reduce { kind: *kind, axes: axes.iter().copied().map(moved).collect() },
        Op::Slice { ranges } => {
            let mut lifted = vec![SliceRange::new(0, 1); 4];
            ranges.iter().take(3).enumerate().for_each(|(axis, &range)| lifted[moved(axis)] = range);
            Op::Slice { ranges: lifted }
        }
        _ => return None,
    };
    let mut operand = |&x: &ValueId| {
        let shape = as_picture(&with_rank(graph, x, rank))?;
        match graph.constant(x) {
            Some(data) => net.constant(&shape, |index| element(data, index)),
            None => view(original, net, x, shape),
        }
    };
    let inputs: Vec<_> = node.inputs.iter().map(&mut operand).collect::<Option<_>>()?;
    net.op(op, &inputs)
}

fn with_rank(graph: &Graph, x: ValueId, rank: usize) -> Vec<usize> {
    [&vec![1; rank.saturating_sub(graph.shape(x).len())], graph.shape(x)].concat()
}
