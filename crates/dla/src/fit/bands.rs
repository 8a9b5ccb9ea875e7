//! Ways to read a tensor that has too many channels to exist on the DLA, or to be read by any convolution there.
//!
//! The layers that make it are run for one band of channels at a time, back to a convolution or a concatenation.

use std::ops::Range;

use tenon_dla_rules::buffer::Banks;
use tenon_ir::{Node, Op, ValueId};

use super::conv::{demand, in_bands};
use super::filter::{Axis, Filter, element};
use super::frame::channels;
use super::net::{Made, Net, Shared, Way};
use super::original::Original;

/// Layers between the convolution that makes the channels and the one that reads them.
const MAX_STEPS: usize = 32;

pub fn ways<'a>(original: &'a Original, net: &Net, node: &Node) -> Vec<Way<'a>> {
    let x = node.inputs[0];
    let Some(filter) = Filter::of(original.graph, &node.op, &node.inputs) else { return Vec::new() };
    let (depth, limits) = (net.picture(x)[1], &net.cx.limits);
    let most = |filter: &Filter| match filter.is_transposed {
        true => Some(depth),
        false => demand(net, x, filter).most_channels(Banks::strict),
    };
    let one_row = most(&Filter::new(1, 1, net.extents(x).map(Axis::point), |_, _, _| 0.0)).unwrap_or(0);
    if depth <= limits.extent && (limits.has_slice || one_row == depth) {
        return Vec::new();
    }
    let most = most(&filter).unwrap_or(one_row).clamp(1, limits.extent);
    vec![Way::new("compute its input in bands of channels", move |net| {
        in_bands(net, &filter, [depth, most], &|net, range| band(original, net, x, range, MAX_STEPS), Net::filter)
    })]
}

fn band(original: &Original, net: &mut Net, x: ValueId, range: Range<usize>, steps_left: usize) -> Made {
    if range.len() == net.picture(x)[1] {
        return Some(x);
    }
    net.share(Shared::Band(x, range.clone()), |net| {
        channels(net, x, range.clone()).or_else(|| {
            let (node, steps_left) = (original.producer(x)?, steps_left.checked_sub(1)?);
            net.on_behalf_of(&node.layers, |net| recompute(original, net, node, range, steps_left))
        })
    })
}

fn recompute(original: &Original, net: &mut Net, node: &Node, range: Range<usize>, steps_left: usize) -> Made {
    let graph = original.graph;
    let band = |net: &mut Net, x, range| band(original, net, x, range, steps_left);
    let is_picture = |&x: &ValueId| graph.shape(x).len() == 4;
    match &node.op {
        Op::Conv(_) | Op::Deconv(_) => {
            let (filter, x) = (Filter::of(graph, &node.op, &node.inputs)?, node.inputs[0]);
            if filter.groups == 1 {
                return net.filter(x, &filter.outputs(range));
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
        Op::Reduce { axes, .. } if axes.contains(&1) => None,
        Op::Unary(_) | Op::Binary(_) | Op::Pool(_) | Op::Resize(_) | Op::Reduce { .. } => {
            let mut operand = |x: &ValueId| match (graph.shape(*x).iter().nth_back(2), graph.constant(*x)) {
                (None | Some(1), _) => Some(*x),
                (Some(&depth), Some(data)) => {
                    let (mut shape, axis) = (data.shape().to_vec(), data.shape().len() - 3);
                    let (plane, count) = (shape[axis + 1] * shape[axis + 2], range.len());
                    shape[axis] = count;
                    let channel = |i: usize| i / plane / count * depth + range.start + i / plane % count;
                    net.constant(&shape, |i| element(data, channel(i) * plane + i % plane))
                }
                _ => band(net, Some(*x).filter(is_picture)?, range.clone()),
            };
            let inputs: Vec<_> = node.inputs.iter().map(&mut operand).collect::<Option<_>>()?;
            net.op(node.op.clone(), &inputs)
        }
        _ => None,
    }
}
