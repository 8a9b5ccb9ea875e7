//! Ways to do without a transpose to NHWC, by computing the layers after it in NCHW.
//!
//! Such a stretch ends in a transpose back, in a reduction to one pixel, or in a dense layer, as Keras writes a head.

use tenon_ir::{DType, Node, Op, ValueId};

use super::filter::{Axis, Filter, element};
use super::net::{Made, Net, Shared, Way, accepts};
use super::original::Original;

/// For each axis of NHWC, its place in NCHW.
const TO_NHWC: [usize; 4] = [0, 2, 3, 1];
const TO_NCHW: [usize; 4] = [0, 3, 1, 2];
const MAX_NODES: usize = 32;
/// Lets the way win where a refused layer has other readers too, so that no saving is certain.
const PREFERENCE_SECONDS: f64 = 1.0;

pub fn ways<'a>(original: &'a Original, net: &Net, node: &'a Node) -> Option<Way<'a>> {
    let (graph, x, y) = (original.graph, node.inputs[0], node.output);
    let what = "keep the channels first";
    let (last, way) = match &node.op {
        Op::Transpose { order } if *order == TO_NCHW => (x, Way::new(what, move |net| planar(original, net, x))),
        Op::Reduce { .. } if is_pixel(original, y) => {
            (x, Way::new(what, move |net| planar(original, net, y).and_then(|pixel| net.restore(pixel, y))))
        }
        Op::MatMul { .. } if graph.shape(x).len() == 2 => {
            let last = original.root(x);
            let &[batch, height, width, _] = graph.shape(last) else { return None };
            let filter = product(original, node, [height, width], [1, 1]).filter(|_| batch == graph.shape(x)[0])?;
            let way = Way::new("write it as a convolution with reordered weights", move |net| {
                let picture = planar(original, net, last)?;
                net.filter(picture, &filter).and_then(|vector| net.restore(vector, y))
            });
            (last, way)
        }
        _ => return None,
    };
    let steps = stretch(original, last)?;
    // A dense layer does without the reshapes before it in any case.
    let earlier = |&value: &ValueId| Some(original.producer(value)?.inputs[0]);
    let reshapes = Vec::from_iter(std::iter::successors(Some(x), earlier).take_while(|&value| value != last));
    let saves = original.saving(node, &[&steps[..], &reshapes].concat()) - original.saving(node, &reshapes);
    let is_refused = steps.iter().filter_map(|&step| original.producer(step)).any(|it| !accepts(graph, it, &net.cx));
    Some(way.saving(saves.max(0.0) + if is_refused { PREFERENCE_SECONDS } else { 0.0 }))
}

/// Whether a value is the one pixel to which a picture in NHWC was reduced.
pub fn is_pixel(original: &Original, x: ValueId) -> bool {
    matches!(original.graph.shape(x), [_, 1, 1, _])
        && original.producer(x).is_some_and(|node| matches!(node.op, Op::Reduce { .. }))
        && stretch(original, x).is_some()
}

/// The values from the transposes to NHWC up to `last`, if all that it reads comes from those.
fn stretch(original: &Original, last: ValueId) -> Option<Vec<ValueId>> {
    let (graph, mut steps, mut next) = (original.graph, vec![last], 0);
    while let Some(&value) = steps.get(next) {
        let ty = &graph[value].ty;
        if ty.shape.len() != 4 || ty.dtype != DType::F32 || ty.elements() == 0 || steps.len() > MAX_NODES {
            return None;
        }
        let node = original.producer(value)?;
        next += 1;
        match &node.op {
            Op::Transpose { order } if *order == TO_NHWC && graph.constant(node.inputs[0]).is_none() => continue,
            Op::MatMul { .. } if graph.constant(node.inputs[0]).is_none() => {}
            op => _ = planar_op(op)?,
        }
        for &input in node.inputs.iter().filter(|&&input| graph.constant(input).is_none()) {
            if !steps.contains(&input) {
                steps.push(input);
            }
        }
    }
    Some(steps)
}

fn planar_op(op: &Op) -> Option<Op> {
    Some(match op {
        Op::Unary(_) | Op::Binary(_) => op.clone(),
        Op::Concat { axis } => Op::Concat { axis: TO_NHWC[*axis] },
        Op::Reduce { kind, axes } => {
            let mut axes = Vec::from_iter(axes.iter().map(|&axis| TO_NHWC[axis]));
            axes.sort_unstable();
            Op::Reduce { kind: *kind, axes }
        }
        _ => return None,
    })
}

/// A value of a stretch, or a constant that one reads, in NCHW.
fn planar(original: &Original, net: &mut Net, x: ValueId) -> Made {
    let graph = original.graph;
    let [batch, height, width, depth] = original.shape_with_rank(x, 4)[..] else { return None };
    if let Some(data) = graph.constant(x) {
        let (data, pixels) = (Some(data).filter(|data| data.dtype() == DType::F32)?, height * width);
        let source = |i: usize| (i / pixels / depth * pixels + i % pixels) * depth + i / pixels % depth;
        return net.constant(&[batch, depth, height, width], |index| element(data, source(index)));
    }
    let node = original.producer(x)?;
    let build = |net: &mut Net| match node.op {
        Op::Transpose { .. } => Some(node.inputs[0]),
        Op::MatMul { .. } => {
            let filter = product(original, node, [1, 1], [height, width])?;
            planar(original, net, node.inputs[0]).and_then(|picture| net.filter(picture, &filter))
        }
        _ => {
            let inputs: Vec<_> = node.inputs.iter().map(|&it| planar(original, net, it)).collect::<Option<_>>()?;
            net.op(planar_op(&node.op)?, &inputs)
        }
    };
    net.share(Shared::Planar(x), |net| net.on_behalf_of(&node.layers, build))
}

/// A product with a constant matrix as a convolution, where each row holds the pixels of a kernel in NHWC.
fn product(original: &Original, node: &Node, kernel: [usize; 2], sizes: [usize; 2]) -> Option<Filter> {
    let (graph, &Op::MatMul { transpose_b }) = (original.graph, &node.op) else { return None };
    let is_matrix = graph.shape(node.inputs[1]).len() == 2 && graph[node.output].ty.elements() > 0;
    let weights = graph.constant(node.inputs[1]).filter(|it| is_matrix && it.dtype() == DType::F32)?.clone();
    let (length, outputs) = (*graph.shape(node.inputs[0]).last()?, *graph.shape(node.output).last()?);
    let axes = [0, 1].map(|axis| Axis { kernel: kernel[axis], ..Axis::point(sizes[axis]) });
    let depth = length.checked_div(kernel[0] * kernel[1])?;
    let filter = Filter::new(outputs, 1, axes, move |output, channel, [row, column]| {
        let input = (row * kernel[1] + column) * depth + channel;
        element(&weights, if transpose_b { output * length + input } else { input * outputs + output })
    });
    let Some(&bias) = node.inputs.get(2) else { return Some(filter) };
    let bias = graph.constant(bias)?.clone();
    Some(filter.with_bias(move |output| element(&bias, output)))
}
