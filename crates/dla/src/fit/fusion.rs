//! Ways to do the work of several layers in one convolution or pool.

use std::rc::Rc;

use tenon_dla_rules::{Kind, Layer};
use tenon_ir::{Binary, LayerId, Node, Op, Pool, PoolKind, SliceRange, ValueId, Window, infer};

use super::filter::{Axis, Filter};
use super::net::{Net, Shared, Way};
use super::original::Original;
use super::{half, pictures};
use crate::estimate::layer_seconds;

/// A convolution with its padding, a few constants and a concatenation.
const MAX_STEPS: usize = 6;

/// Nodes that together are one filter.
struct Fused {
    input: ValueId,
    filter: Filter,
    /// Those of the convolution.
    layers: Vec<LayerId>,
    /// The values that the nodes give.
    steps: Vec<ValueId>,
}

pub fn ways<'a>(original: &'a Original, net: &Net, node: &'a Node) -> Vec<Way<'a>> {
    let what = match node.op {
        Op::Pool(pool) => return Vec::from_iter(padded_pool(original, node, pool)),
        Op::Conv(_) => "take in the padding before it",
        Op::Binary(_) if original.graph.shape(node.output).len() == 2 => pictures::AS_CONVOLUTION,
        Op::Binary(_) => "fold the constant into the convolution before it",
        Op::Concat { .. } => "merge the convolutions that it joins",
        _ => return Vec::new(),
    };
    let whole = fused(original, node.output, MAX_STEPS).filter(|fused| fused.steps.len() > 1);
    let whole = whole.map(|Fused { input, filter, layers, steps }| {
        let build = move |net: &mut Net| {
            pictures::apply(original, net, input, &filter).and_then(|y| net.restore(y, node.output))
        };
        Way::new(what, move |net| net.on_behalf_of(&layers, &build)).saving(original.saving(node, &steps))
    });
    whole.into_iter().chain(merged_heads(original, net, node)).collect()
}

/// The picture that is padded to give `x`, and the amounts before and after it.
fn padding(original: &Original, x: ValueId, filler: f32) -> Option<(ValueId, [[usize; 2]; 2])> {
    let node = original.producer(x)?;
    match &node.op {
        Op::Pad { before, after, value } if *value == filler => match (&before[..], &after[..]) {
            (&[0, 0, top, left], &[0, 0, bottom, right]) => Some((node.inputs[0], [[top, left], [bottom, right]])),
            _ => None,
        },
        _ => None,
    }
}

fn padded_pool(original: &Original, node: &Node, pool: Pool) -> Option<Way<'static>> {
    let Window { pad_before, pad_after, .. } = pool.window;
    let (filler, kind) = match pool.kind {
        _ if pool.ceil => return None,
        PoolKind::Max => (f32::NEG_INFINITY, PoolKind::Max),
        PoolKind::Average if [pad_before, pad_after] != [[0; 2]; 2] => return None,
        _ => (0.0, PoolKind::AverageWithPadding),
    };
    let (x, [before, after]) = padding(original, node.inputs[0], filler)?;
    let [pad_before, pad_after] = [(pad_before, before), (pad_after, after)].map(|(a, b)| [a[0] + b[0], a[1] + b[1]]);
    let op = Op::Pool(Pool { kind, window: Window { pad_before, pad_after, ..pool.window }, ceil: false });
    infer(&op, &original.graph.types(&[x])).ok()?;
    let way = Way::new("take in the padding before it", move |net| net.op(op.clone(), &[x]));
    Some(way.saving(original.saving(node, &node.inputs)))
}

fn fused(original: &Original, y: ValueId, steps_left: usize) -> Option<Fused> {
    let (node, steps_left) = (original.producer(y)?, steps_left.checked_sub(1)?);
    let mut whole = match node.op {
        Op::Conv(_) | Op::Deconv(_) => {
            let filter = Filter::of(original.graph, &node.op, &node.inputs)?;
            let (input, layers) = (node.inputs[0], node.layers.clone());
            match padding(original, input, 0.0).filter(|_| !filter.is_transposed) {
                Some((unpadded, [top_left, _])) => {
                    let wider =
                        |it: usize| Axis { before: filter.axes[it].before + top_left[it] as isize, ..filter.axes[it] };
                    Fused { input: unpadded, filter: filter.with_axes([0, 1].map(wider)), layers, steps: vec![input] }
                }
                None => Fused { input, filter, layers, steps: Vec::new() },
            }
        }
        Op::MatMul { .. } => {
            let filter = pictures::dense(original, node)?;
            Fused { input: node.inputs[0], filter, layers: node.layers.clone(), steps: Vec::new() }
        }
        Op::Binary(op) => with_constant(original, node, op, steps_left)?,
        Op::Concat { axis: 1 } if node.inputs.len() > 1 => {
            merged(node.inputs.iter().map(|&part| fused(original, part, steps_left)).collect::<Option<_>>()?)?
        }
        _ => return None,
    };
    whole.steps.push(y);
    Some(whole)
}

fn with_constant(original: &Original, node: &Node, op: Binary, steps_left: usize) -> Option<Fused> {
    let graph = original.graph;
    // TensorRT folds these by itself.
    let is_normalisation =
        |id: &LayerId| ["BatchNorm", "Scale"].iter().any(|it| graph.source.layers[id.0].op.contains(it));
    let is_first = graph.constant(node.inputs[0]).is_some() && matches!(op, Binary::Add | Binary::Mul);
    let (x, constant) = (node.inputs[usize::from(is_first)], graph.constant(node.inputs[usize::from(!is_first)])?);
    let channels_from_end = graph.shape(x).len().checked_sub(2)?;
    let is_per_channel =
        constant.shape().iter().rev().enumerate().all(|(back, &extent)| extent == 1 || back == channels_from_end);
    if node.layers.iter().any(is_normalisation) || !is_per_channel || graph.shape(x) != graph.shape(node.output) {
        return None;
    }
    let line = |number: f32| match op {
        Binary::Add => Some((1.0, number)),
        Binary::Sub => Some((1.0, -number)),
        Binary::Mul => Some((number, 0.0)),
        Binary::Div => Some((number.recip(), 0.0)),
        _ => None,
    };
    let is_finite = |&(factor, shift): &(f32, f32)| factor.is_finite() && shift.is_finite();
    let lines: Rc<[_]> = constant.to_f32().iter().map(|&it| line(it).filter(is_finite)).collect::<Option<_>>()?;
    let mut whole = fused(original, x, steps_left)?;
    let Filter { geometry, weight, bias } = whole.filter;
    let (factors, changes) = (Rc::clone(&lines), Rc::clone(&lines));
    let weight =
        Rc::new(move |output: usize, input, tap| weight(output, input, tap) * factors[output % factors.len()].0);
    whole.filter = Filter { geometry, weight, bias: Rc::clone(&bias) }.with_bias(move |output| {
        let (factor, shift) = lines[output % lines.len()];
        bias(output) * factor + shift
    });
    let filter = &whole.filter;
    let depth = pictures::input_of(graph, whole.input, filter)?[1] / filter.groups;
    let survives = |output: usize| {
        let keeps_size = changes[output % changes.len()].0.abs() == 1.0;
        half::keeps_term((filter.bias)(output)) && (keeps_size || half::keeps_kernel(filter, output, depth))
    };
    (0..filter.outputs).all(survives).then_some(whole)
}

fn are_siblings(a: &Fused, b: &Fused) -> bool {
    let form = |it: &Fused| (it.input, it.filter.is_transposed, it.filter.axes, it.filter.groups);
    form(a) == form(b) && a.filter.groups == 1
}

fn merged(parts: Vec<Fused>) -> Option<Fused> {
    let first = parts.first().filter(|first| parts.iter().all(|part| are_siblings(first, part)))?;
    let kernels = |part: &Fused| Vec::from_iter((0..part.filter.outputs).map(|output| (part.filter.clone(), output)));
    let kernels: Rc<[_]> = parts.iter().flat_map(kernels).collect();
    let biases = Rc::clone(&kernels);
    let mut filter = first.filter.clone().with_bias(move |output| (biases[output].0.bias)(biases[output].1));
    filter.geometry.outputs = kernels.len();
    filter.weight = Rc::new(move |output, input, tap| (kernels[output].0.weight)(kernels[output].1, input, tap));
    let steps = parts.iter().flat_map(|part| part.steps.clone()).collect();
    Some(Fused { input: first.input, filter, layers: first.layers.clone(), steps })
}

/// A detector's box and class convolutions each fill only part of the DLA's array, and read the same input. Earlier
/// siblings are left alone, since in INT8 a merged layer has one scale.
fn merged_heads(original: &Original, net: &Net, node: &Node) -> Option<Way<'static>> {
    let (graph, x) = (original.graph, node.inputs[0]);
    let head = |other: &Node| {
        let is_head = matches!(other.op, Op::Conv(_)) && other.op == node.op && !original.feeds_weights(other.output);
        fused(original, other.output, 1).filter(|it| is_head && it.input == x)
    };
    head(node)?;
    let (nodes, heads): (Vec<_>, Vec<_>) = original.readers(x).filter_map(|it| Some((it, head(it)?))).unzip();
    let own = nodes.iter().position(|other| other.output == node.output).filter(|_| nodes.len() > 1)?;
    let mut ranges: Vec<_> = graph.shape(node.output).iter().map(|&extent| SliceRange::new(0, extent)).collect();
    ranges[1].start = heads[..own].iter().map(|head| head.filter.outputs).sum();
    let (key, Fused { filter, .. }) = (Shared::Siblings(nodes[0].output), merged(heads)?);

    // The first of them pays for the merged layer, so it counts what the others will save.
    let saved = |other: &&Node| {
        let conv = Layer::of_node(graph, other);
        let slice = Layer { kind: Kind::Slice(Vec::new()), inputs: conv.inputs[..1].into(), ..conv.clone() };
        layer_seconds(&conv, &net.cx) - layer_seconds(&slice, &net.cx)
    };
    let saves = if own == 0 { nodes[1..].iter().map(saved).sum() } else { 0.0 };
    let way = Way::new("merge it with its sibling convolutions", move |net| {
        let all = net.share(key.clone(), |net| net.place_filter(x, &filter).filter(|_| own == 0))?;
        net.place(Op::Slice { ranges: ranges.clone() }, &[all])
    });
    Some(way.saving(saves))
}
