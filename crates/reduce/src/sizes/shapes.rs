//! The shapes and operators of a network some of whose axes are shorter. No data is touched.

use std::collections::HashMap;

use tenon_ir::{Conv, Deconv, Graph, Node, Op, SliceRange, TensorType, ValueId, infer};

use super::Axis;
use super::links::reshaped_runs;

pub struct Resized {
    /// Of every input and result.
    pub types: HashMap<ValueId, TensorType>,
    /// For each node, its operator and the types that its inputs must have.
    pub nodes: Vec<(Op, Vec<TensorType>)>,
}

impl Resized {
    /// `None` if some layer cannot take its new inputs.
    pub fn new(graph: &Graph, extents: &HashMap<Axis, usize>) -> Option<Self> {
        let input = |&id: &ValueId| {
            let shape = graph.shape(id).iter().enumerate().map(|(axis, old)| *extents.get(&(id, axis)).unwrap_or(old));
            (id, TensorType::new(graph[id].ty.dtype, Vec::from_iter(shape)))
        };
        let (mut types, mut nodes) = (HashMap::from_iter(graph.inputs.iter().map(input)), Vec::new());
        for node in &graph.nodes {
            let given = Vec::from_iter(node.inputs.iter().map(|id| types.get(id).unwrap_or(&graph[*id].ty).clone()));
            let filters = filter_axis(graph, node).and_then(|axis| extents.get(&axis).copied());
            let (mut op, mut operands) = (node.op.clone(), given.clone());
            if filters.is_some() || given.iter().ne(graph.types(&node.inputs)) {
                adapt(graph, node, filters, &mut op, &mut operands)?;
            }
            let is_at_hand = |((&id, given), needed): ((&ValueId, &TensorType), &TensorType)| match graph.constant(id) {
                Some(_) => needed.shape.iter().zip(&given.shape).all(|(needed, given)| needed <= given),
                None => needed == given,
            };
            node.inputs.iter().zip(&given).zip(&operands).all(is_at_hand).then_some(())?;
            types.insert(node.output, infer(&op, &Vec::from_iter(&operands)).ok()?);
            nodes.push((op, operands));
        }
        Some(Self { types, nodes })
    }
}

/// The axis of a node's result whose extent is set by its weights alone.
pub fn filter_axis(graph: &Graph, node: &Node) -> Option<Axis> {
    let axis = match node.op {
        Op::Conv(Conv { groups: 1, .. }) | Op::Deconv(Deconv { groups: 1, .. }) => 1,
        Op::MatMul { .. } => graph.shape(node.output).len() - 1,
        _ => return None,
    };
    graph.constant(node.inputs[1]).map(|_| (node.output, axis))
}

/// Fits the operator, and the types of its constants, to its other operands.
fn adapt(graph: &Graph, node: &Node, filters: Option<usize>, op: &mut Op, operands: &mut [TensorType]) -> Option<()> {
    let (old, new) = (graph.shape(node.inputs[0]), operands[0].shape.clone());
    let exactly = |above: usize, below: usize| above.is_multiple_of(below).then(|| above / below);
    match op {
        // Whole groups go, so that a depthwise layer stays one.
        Op::Conv(Conv { groups, .. }) | Op::Deconv(Deconv { groups, .. }) if *groups > 1 => {
            let kept = exactly(*groups * new[1], old[1])?;
            operands[1..].iter_mut().for_each(|ty| ty.shape[0] = ty.shape[0] / *groups * kept);
            *groups = kept;
        }
        Op::Conv(_) => fit_weights(operands, [1, 0], new[1], filters),
        Op::Deconv(_) => fit_weights(operands, [0, 1], new[1], filters),
        Op::MatMul { transpose_b } => {
            let last = operands[1].shape.len() - 1;
            let axes = if *transpose_b { [last, last - 1] } else { [last - 1, last] };
            match graph.constant(node.inputs[0]) {
                Some(_) => operands[0].shape[old.len() - 1] = operands[1].shape[axes[0]],
                None => fit_weights(operands, axes, new[new.len() - 1], filters),
            }
        }
        Op::Binary(_) | Op::Select => fit_constants(graph, node, None, operands),
        Op::Concat { axis } => fit_constants(graph, node, Some(*axis), operands),
        Op::Resize(resize) => {
            for axis in 0..2 {
                resize.size[axis] = exactly(resize.size[axis] * new[2 + axis], old[2 + axis])?;
            }
        }
        Op::Reshape { shape } => {
            for [from, to] in reshaped_runs(old, shape) {
                shape[to.start] = exactly(new[from].iter().product(), shape[to.start + 1..to.end].iter().product())?;
            }
        }
        Op::Expand { shape } => {
            let axes = shape.iter_mut().rev().zip(old.iter().zip(&new).rev());
            axes.filter(|(_, (old, new))| old != new).for_each(|(extent, (_, new))| *extent = *new);
        }
        Op::Slice { ranges } => {
            for (axis, range) in ranges.iter_mut().enumerate().filter(|&(axis, _)| old[axis] != new[axis]) {
                *range = clipped(*range, new[axis])?;
            }
        }
        Op::ArgSort { axis, count, .. } => *count = new[*axis].min(*count),
        // Indices could leave their axis.
        Op::Gather { axis } if old[*axis] != new[*axis] => return None,
        Op::Scatter { .. } | Op::Suppress(_) | Op::RoiAlign(_) => return None,
        _ => {}
    }
    Some(())
}

/// `axes` are those of the weights that run over the layer's input and output channels.
fn fit_weights(operands: &mut [TensorType], axes: [usize; 2], depth: usize, filters: Option<usize>) {
    operands[1].shape[axes[0]] = depth;
    if let Some(filters) = filters {
        operands[1].shape[axes[1]] = filters;
        operands[2..].iter_mut().for_each(|bias| bias.shape[0] = filters);
    }
}

/// Each axis of a constant, except the one set `apart`, follows a computed operand that had its extent.
fn fit_constants(graph: &Graph, node: &Node, apart: Option<usize>, operands: &mut [TensorType]) {
    let (constants, computed): (Vec<_>, Vec<_>) =
        (0..operands.len()).partition(|&slot| graph.constant(node.inputs[slot]).is_some());
    let old = |slot: usize| graph.shape(node.inputs[slot]);
    for slot in constants {
        for &other in &computed {
            for (axis, same) in (0..old(slot).len()).rev().zip((0..old(other).len()).rev()) {
                if Some(axis) != apart && old(slot)[axis] == old(other)[same] {
                    operands[slot].shape[axis] = operands[other].shape[same];
                }
            }
        }
    }
}

/// The part of a range that lies in an axis of this extent, if any does.
fn clipped(range: SliceRange, extent: usize) -> Option<SliceRange> {
    let stride = range.step.unsigned_abs().max(1);
    let (skipped, room) = match range.step < 0 {
        true => ((range.start + 1).saturating_sub(extent).div_ceil(stride), range.len),
        false => (0, extent.saturating_sub(range.start).div_ceil(stride)),
    };
    let len = range.len.min(room).saturating_sub(skipped);
    (len > 0).then(|| SliceRange { start: range.start - skipped * stride, len, ..range })
}

#[test]
fn a_clipped_range_has_the_positions_that_are_left() {
    let positions = |range: SliceRange| (0..range.len as isize).map(move |at| range.start as isize + at * range.step);
    for (start, step, len) in [(0, 1, 9), (2, 3, 3), (8, -1, 9), (7, -3, 2)] {
        for extent in 1..10 {
            let range = SliceRange { start, step, len };
            let left = positions(range).filter(|&position| position < extent as isize);
            assert!(left.eq(clipped(range, extent).into_iter().flat_map(positions)), "{range:?} in {extent}");
        }
    }
}
