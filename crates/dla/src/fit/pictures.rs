//! Ways to keep vectors and sequences in four dimensions, which is all that the DLA has.
//!
//! Each way reshapes its operands to pictures and its result back. Between two such layers the reshapes cancel.

use tenon_ir::{DType, Graph, Node, Op, SliceRange, ValueId};

use super::channels_last;
use super::filter::{Axis, Filter, element};
use super::net::{Made, Net, Way};
use super::original::Original;

pub const AS_CONVOLUTION: &str = "write it as a convolution";
const AS_PICTURE: &str = "keep it in 4 dimensions";

pub fn ways<'a>(original: &'a Original, node: &'a Node) -> Vec<Way<'a>> {
    let (graph, x) = (original.graph, node.inputs[0]);
    let shape = graph.shape(node.output);
    if node.inputs.iter().any(|&x| graph[x].ty.dtype != DType::F32 || graph[x].ty.elements() == 0) {
        return Vec::new();
    }
    let way = match &node.op {
        Op::MatMul { .. } => Way::new(AS_CONVOLUTION, move |net| {
            apply(original, net, x, &dense(original, node)?).and_then(|y| net.restore(y, node.output))
        }),
        Op::Reshape { .. } if shape.len() == 4 && graph.shape(x).len() != 4 => {
            Way::new(AS_PICTURE, move |net| view(original, net, x, shape.try_into().ok()?))
        }
        Op::Reshape { .. } if original.is_output(node.output) && !is_unit_reshape(graph.shape(x), shape) => {
            Way::new("flatten it in 4 dimensions", move |net| {
                view(original, net, x, as_picture(shape)?).and_then(|y| net.restore(y, node.output))
            })
        }
        _ if shape.len() != 4 => {
            Way::new(AS_PICTURE, move |net| lift(original, net, node).and_then(|y| net.restore(y, node.output)))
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
pub fn as_picture(shape: &[usize]) -> Option<[usize; 4]> {
    match *shape {
        [batch, channels] => Some([batch, channels, 1, 1]),
        [batch, channels, width] => Some([batch, channels, 1, width]),
        _ => None,
    }
}

pub fn view(original: &Original, net: &mut Net, x: ValueId, shape: [usize; 4]) -> Made {
    let (root, graph) = (original.root(x), original.graph);
    let picture = match graph.shape(root) {
        &[batch, _, _, depth] if shape == [batch, depth, 1, 1] && channels_last::is_pixel(original, root) => {
            net.force(Op::Reshape { shape: shape.into() }, &[root])?
        }
        [_, _, _, _] => root,
        own => net.force(Op::Reshape { shape: as_picture(own)?.into() }, &[root])?,
    };
    if net.picture(picture) == shape { Some(picture) } else { net.op(Op::Reshape { shape: shape.into() }, &[picture]) }
}

/// A product with a constant matrix as a convolution. A flattened picture is read as it is, by a kernel of its size.
pub fn dense(original: &Original, node: &Node) -> Option<Filter> {
    let (graph, x, &Op::MatMul { transpose_b }) = (original.graph, node.inputs[0], &node.op) else { return None };
    let weights = graph.constant(node.inputs[1]).filter(|it| it.dtype() == DType::F32)?.clone();
    let (&[batch @ (1..), length], &[_, outputs @ (1..)]) = (graph.shape(x), graph.shape(node.output)) else {
        return None;
    };
    let [height, width] = match *graph.shape(original.root(x)) {
        [pictures, _, height, width] if pictures == batch => [height, width],
        [sequences, _, width] if sequences == batch => [1, width],
        _ => [1, 1],
    };
    let axes = [height, width].map(|kernel| Axis { kernel, ..Axis::point(1) });
    let filter = Filter::new(outputs, 1, axes, move |output, channel, [row, column]| {
        let input = (channel * height + row) * width + column;
        element(&weights, if transpose_b { output * length + input } else { input * outputs + output })
    });
    let Some(&bias) = node.inputs.get(2) else { return Some(filter) };
    let bias = graph.constant(bias)?.clone();
    Some(filter.with_bias(move |output| element(&bias, output)))
}

/// The shape of the picture that a filter reads: that of `x`, unless the filter is a dense layer's.
pub fn input_of(graph: &Graph, x: ValueId, filter: &Filter) -> Option<[usize; 4]> {
    let [height, width] = filter.axes.map(|axis| axis.kernel);
    match *graph.shape(x) {
        [batch, length] => Some([batch, length / height / width, height, width]),
        ref shape => shape.try_into().ok(),
    }
}

/// Applies a filter to one of the original's values, which is a matrix for a dense layer.
pub fn apply(original: &Original, net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let picture = match original.graph.shape(x).len() {
        4 => x,
        _ => view(original, net, x, input_of(original.graph, x, filter)?)?,
    };
    net.filter(picture, filter)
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
        let shape = as_picture(&original.shape_with_rank(x, rank))?;
        match graph.constant(x) {
            Some(data) => net.constant(&shape, |index| element(data, index)),
            None => view(original, net, x, shape),
        }
    };
    let inputs: Vec<_> = node.inputs.iter().map(&mut operand).collect::<Option<_>>()?;
    net.op(op, &inputs)
}
