//! Makes one wider convolution of those that read a picture alike. Their results become slices of its channels.

use std::collections::HashMap;

use tenon_ir::{DType, Epilogue, Graph, Node, Op, SliceRange, Tensor, TensorType, ValueId};

use crate::Precision;

/// Each slice then starts where a wide load can.
const CHANNEL_MULTIPLE: usize = 8;
/// Of a merged result. Larger layers fill the device by themselves.
const MAX_ELEMENTS: usize = 1 << 26;

fn is_ungrouped(node: &Node) -> bool {
    matches!(node.op, Op::Conv(conv) if conv.groups == 1)
}

/// The positions of the nodes to merge, by that of the first.
fn families(graph: &Graph, shifts: &[u8], precisions: &[Precision]) -> HashMap<usize, Vec<usize>> {
    // Another kind of reader may want the result in a concatenation, or may join its step.
    let mut other_uses = graph.use_counts();
    graph.nodes.iter().filter(|node| is_ungrouped(node)).for_each(|node| other_uses[node.inputs[0].0] -= 1);
    let can_merge = |node: &Node| {
        is_ungrouped(node)
            && !node.epilogue.residual
            && node.epilogue.grid.is_none()
            && other_uses[node.output.0] == 0
            && graph.shape(node.output)[1].is_multiple_of(CHANNEL_MULTIPLE)
    };
    let traits = |at: usize| {
        let node = &graph.nodes[at];
        (&node.op, node.epilogue, shifts[node.output.0], precisions[at])
    };
    let mut by_input: HashMap<ValueId, Vec<(usize, Vec<usize>)>> = HashMap::new();
    for (at, node) in graph.nodes.iter().enumerate().filter(|(_, node)| can_merge(node)) {
        let (families, own) = (by_input.entry(node.inputs[0]).or_default(), graph[node.output].ty.elements());
        let takes = |(elements, members): &&mut (usize, Vec<usize>)| {
            traits(members[0]) == traits(at) && elements + own <= MAX_ELEMENTS
        };
        match families.iter_mut().find(takes) {
            Some((elements, members)) => {
                *elements += own;
                members.push(at);
            }
            None => families.push((own, vec![at])),
        }
    }
    let all = by_input.into_values().flatten().map(|(_, members)| members);
    all.filter(|members| members.len() > 1).map(|members| (members[0], members)).collect()
}

/// The graph with its shifts and precisions after merging, if anything merges. Every old value keeps its number.
pub(super) fn merge(
    graph: &Graph,
    shifts: &[u8],
    precisions: &[Precision],
) -> Option<(Graph, Vec<u8>, Vec<Precision>)> {
    let families = Some(families(graph, shifts, precisions)).filter(|families| !families.is_empty())?;
    let (mut merged, mut shifts, mut kept) = (graph.clone(), shifts.to_vec(), Vec::new());
    let mut nodes: Vec<_> = merged.nodes.drain(..).map(Some).collect();
    for (at, &precision) in precisions.iter().enumerate() {
        match families.get(&at) {
            Some(members) => {
                let members: Vec<_> = members.iter().filter_map(|&member| nodes[member].take()).collect();
                add_merged(&mut merged, &members);
                shifts.resize(merged.values.len(), shifts[members[0].output.0]);
            }
            None => merged.nodes.extend(nodes[at].take()),
        }
        kept.resize(merged.nodes.len(), precision);
    }
    Some((merged, shifts, kept))
}

fn add_merged(graph: &mut Graph, members: &[Node]) {
    let (first, channels) = (&members[0], members.iter().map(|node| graph.shape(node.output)[1]).sum());
    let (name, mut inputs) = (format!("{}.merged", graph[first.output].name), vec![first.inputs[0]]);
    for operand in [1, 2] {
        let constant = |node: &Node| graph.constant(node.inputs[operand]).expect("checked first").to_f32().to_vec();
        let shape = [&[channels], &graph.shape(first.inputs[operand])[1..]].concat();
        let joined = Tensor::new(&shape, members.iter().flat_map(constant).collect())
            .expect("they differ only in their channels");
        inputs.push(graph.add_constant(&name, joined));
    }
    let mut shape = graph.shape(first.output).to_vec();
    shape[1] = channels;
    let output = graph.add_value(name, TensorType::new(DType::F32, shape));
    let layers = members.iter().flat_map(|node| node.layers.clone()).collect();
    graph.nodes.push(Node { inputs, output, layers, ..first.clone() });
    let mut start = 0;
    for node in members {
        let mut ranges: Vec<_> = graph.shape(node.output).iter().map(|&extent| SliceRange::new(0, extent)).collect();
        ranges[1].start = start;
        start += ranges[1].len;
        let (op, inputs) = (Op::Slice { ranges }, vec![output]);
        graph.nodes.push(Node { op, inputs, epilogue: Epilogue::default(), ..node.clone() });
    }
}
