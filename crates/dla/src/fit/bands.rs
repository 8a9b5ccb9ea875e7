//! Ways to read a tensor that has too many channels to exist on the DLA, or to be read by any convolution there.
//!
//! The layers that make it are run for one band of channels at a time, back to a convolution or a concatenation.

use std::ops::Range;

use tenon_dla_rules::buffer::Banks;
use tenon_ir::{Node, Op, SliceRange, ValueId};

use super::conv::{demand, in_bands};
use super::filter::{Axis, Filter, element};
use super::frame::{channels, lanes};
use super::net::{Made, Net, Shared, Way, ranges};
use super::original::Original;
use super::pictures;

/// Layers between the convolution that makes the channels and the one that reads them.
const MAX_STEPS: usize = 32;

pub fn ways<'a>(original: &'a Original, net: &Net, node: &'a Node) -> Vec<Way<'a>> {
    let (x, limits) = (node.inputs[0], &net.cx.limits);
    let Some(filter) = filter_of(original, node) else { return Vec::new() };
    let Some(shape @ [_, depth, height, width]) = pictures::input_of(original.graph, x, &filter) else {
        return Vec::new();
    };
    let most = |filter: &Filter| match filter.is_transposed {
        true => Some(depth),
        false => demand(net, shape, filter).most_channels(Banks::strict),
    };
    let one_row = most(&Filter::new(1, 1, [height, width].map(Axis::point), |_, _, _| 0.0)).unwrap_or(0);
    if depth <= limits.extent && (limits.has_slice || one_row == depth) {
        return Vec::new();
    }
    let most = most(&filter).unwrap_or(one_row).clamp(1, limits.extent);
    // A dense layer with a kernel reads the picture that was flattened.
    let x = if original.graph.shape(x)[1] == depth { x } else { original.root(x) };
    vec![Way::new("compute its input in bands of channels", move |net| {
        let band = |net: &mut Net, range| band(original, net, x, range, MAX_STEPS);
        in_bands(net, &filter, [depth, most], &band, Net::filter).and_then(|y| net.restore(y, node.output))
    })]
}

/// Where the network's own input or output is too wide, only its slicing or joining need be off the DLA.
pub fn partial_way<'a>(original: &'a Original, net: &Net, node: &'a Node) -> Option<Way<'a>> {
    let (x, extent) = (node.inputs[0], net.cx.limits.extent);
    let filter = filter_of(original, node).filter(|filter| filter.groups == 1)?;
    let shape = pictures::input_of(original.graph, x, &filter)?;
    let most = match filter.is_transposed {
        true => extent,
        false => demand(net, shape, &filter).most_channels(Banks::strict)?.min(extent),
    };
    let slice = move |net: &mut Net, range: Range<usize>| {
        let mut ranges = Vec::from_iter(shape.map(|extent| SliceRange::new(0, extent)));
        ranges[1] = SliceRange::new(range.start, range.len());
        let picture = if original.graph.shape(x).len() == 4 { x } else { pictures::view(original, net, x, shape)? };
        net.force(Op::Slice { ranges }, &[picture])
    };
    Some(Way::new("split by channels, which are sliced or joined outside the DLA", move |net| {
        let mut parts = Vec::new();
        for part in ranges(filter.outputs, extent, lanes(net)).into_iter().map(|outputs| filter.outputs(outputs)) {
            let whole = pictures::apply(original, net, x, &part);
            parts.push(whole.or_else(|| in_bands(net, &part, [shape[1], most], &slice, Net::filter))?);
        }
        let y = if let [only] = parts[..] { only } else { net.force(Op::Concat { axis: 1 }, &parts)? };
        net.restore(y, node.output)
    }))
}

fn filter_of(original: &Original, node: &Node) -> Option<Filter> {
    Filter::of(original.graph, &node.op, &node.inputs).or_else(|| pictures::dense(original, node))
}

/// The shape of a picture, or of a matrix as one, among tensors of this rank.
fn lifted(original: &Original, x: ValueId, rank: usize) -> Option<[usize; 4]> {
    let shape = original.shape_with_rank(x, rank);
    if rank == 2 { pictures::as_picture(&shape) } else { shape.try_into().ok() }
}

fn band(original: &Original, net: &mut Net, x: ValueId, range: Range<usize>, steps_left: usize) -> Made {
    let rank = original.graph.shape(x).len();
    let shape = lifted(original, x, rank)?;
    if range.len() == shape[1] {
        return if rank == 4 { Some(x) } else { pictures::view(original, net, x, shape) };
    }
    net.share(Shared::Band(x, range.clone()), |net| {
        (rank == 4).then(|| channels(net, x, range.clone())).flatten().or_else(|| {
            let (node, steps_left) = (original.producer(x)?, steps_left.checked_sub(1)?);
            net.on_behalf_of(&node.layers, |net| recompute(original, net, node, range, steps_left))
        })
    })
}

fn recompute(original: &Original, net: &mut Net, node: &Node, range: Range<usize>, steps_left: usize) -> Made {
    let (graph, shape) = (original.graph, original.graph.shape(node.output));
    let band = |net: &mut Net, x, range| band(original, net, x, range, steps_left);
    match &node.op {
        Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. } => {
            let (filter, x) = (filter_of(original, node)?, node.inputs[0]);
            if filter.groups == 1 {
                return pictures::apply(original, net, x, &filter.outputs(range));
            }
            let [inputs, outputs] = [graph.shape(x)[1], filter.outputs].map(|channels| channels / filter.groups);
            if !(range.start.is_multiple_of(outputs) && range.end.is_multiple_of(outputs)) {
                return None;
            }
            let x = band(net, x, range.start / outputs * inputs..range.end / outputs * inputs)?;
            net.filter(x, &filter.outputs(range))
        }
        Op::Concat { axis: 1 } if node.inputs.iter().all(|&x| graph.constant(x).is_none()) => {
            let (mut first, mut parts) = (0, Vec::new());
            for &part in &node.inputs {
                let depth = graph.shape(part)[1];
                let [start, end] = [range.start, range.end].map(|edge| edge.saturating_sub(first).min(depth));
                if start < end {
                    parts.push(band(net, part, start..end)?);
                }
                first += depth;
            }
            net.concat(parts)
        }
        Op::Reshape { .. } => {
            let x = node.inputs[0];
            let is_same = lifted(original, x, graph.shape(x).len())? == lifted(original, node.output, shape.len())?;
            is_same.then(|| band(net, x, range))?
        }
        Op::Reduce { axes, .. } if axes.contains(&1) => None,
        Op::Unary(_) | Op::Binary(_) | Op::Pool(_) | Op::Resize(_) | Op::Reduce { .. } => {
            let mut operand = |&x: &ValueId| {
                let [batch, depth, height, width] = lifted(original, x, shape.len())?;
                let range = if depth == 1 { 0..1 } else { range.clone() };
                let Some(data) = graph.constant(x) else {
                    return (graph.shape(x).len() == shape.len()).then(|| band(net, x, range))?;
                };
                let (plane, count) = (height * width, range.len());
                let channel = |i: usize| i / plane / count * depth + range.start + i / plane % count;
                net.constant(&[batch, count, height, width], |i| element(data, channel(i) * plane + i % plane))
            };
            let inputs: Vec<_> = node.inputs.iter().map(&mut operand).collect::<Option<_>>()?;
            net.op(node.op.clone(), &inputs)
        }
        _ => None,
    }
}
