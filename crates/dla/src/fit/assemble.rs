//! Makes one graph of the original nodes and the patches that are used.

use std::collections::HashMap;

use tenon_dla_rules::Context;
use tenon_ir::{Binary, Graph, LayerId, Node, Op, Output, Result, Tensor, ValueId};

use super::search::Patch;

pub struct Assembly {
    /// Each value that the original has too keeps its number.
    pub graph: Graph,
    /// For each value that a patch computes, the position of the original node whose patch that is.
    pub owners: HashMap<ValueId, usize>,
}

/// `arena` and `patches` are the outcome of the search. The patches at the positions in `undone` are not used.
pub fn assemble(arena: &Graph, patches: &[Option<Patch>], undone: &[bool], cx: &Context) -> Result<Assembly> {
    let mut graph = Graph { nodes: Vec::new(), ..arena.clone() };
    let (mut stand_ins, mut owners) = (HashMap::<ValueId, ValueId>::new(), HashMap::new());
    // For each result of a reshape, its input: a later reshape back to an earlier shape cancels.
    let mut unreshaped = HashMap::<ValueId, ValueId>::new();
    for (position, patch) in patches.iter().enumerate() {
        let used = patch.as_ref().filter(|_| !undone[position]);
        // Even a patch that is undone may compute something that others share.
        let of_patch = patch.iter().flat_map(|patch| &arena.nodes[patch.nodes.clone()]).map(|node| (node, true));
        for (node, is_new) in of_patch.chain(used.is_none().then(|| (&arena.nodes[position], false))) {
            let mut node = node.clone();
            node.inputs.iter_mut().for_each(|input| *input = *stand_ins.get(input).unwrap_or(input));
            if let Some(patch) = used.filter(|patch| patch.new == node.output) {
                stand_ins.insert(patch.new, patch.old);
                node.output = patch.old;
            }
            if let Op::Reshape { shape } = &node.op {
                let mut earlier = std::iter::successors(Some(node.inputs[0]), |x| unreshaped.get(x).copied());
                if let Some(same) = earlier.find(|&x| graph.shape(x) == shape) {
                    stand_ins.insert(node.output, same);
                    continue;
                }
                unreshaped.insert(node.output, node.inputs[0]);
            }
            owners.extend(is_new.then_some((node.output, position)));
            graph.nodes.push(node);
        }
        if let Some(&Patch { old, new, .. }) = used {
            let result = *stand_ins.get(&new).unwrap_or(&new);
            if result != old {
                stand_ins.insert(old, result);
            }
        }
    }
    graph.outputs.iter_mut().for_each(|output| output.value = *stand_ins.get(&output.value).unwrap_or(&output.value));
    graph.remove_dead_code();
    separate_outputs(&mut graph)?;
    if cx.limits.has_shuffle {
        separate_reshapes(&mut graph)?;
    }
    Ok(Assembly { graph, owners })
}

/// A layer that changes nothing, which the DLA has in place of Identity.
fn copy(graph: &mut Graph, x: ValueId, layers: &[LayerId]) -> Result<ValueId> {
    let name = format!("{}/copy", graph[x].name);
    let one =
        graph.add_constant(format!("{name}/one"), Tensor::new(&[1, 1, 1, 1], vec![1f32])?.cast(graph[x].ty.dtype));
    graph.add_node(name, Op::Binary(Binary::Mul), &[x, one], layers)
}

/// In ONNX a tensor has one name, so an output needs a layer of its own if it is an input or another output too.
fn separate_outputs(graph: &mut Graph) -> Result<()> {
    let mut names: HashMap<_, _> = graph.inputs.iter().map(|&id| (id, graph[id].name.clone())).collect();
    for position in 0..graph.outputs.len() {
        let Output { name, value, .. } = graph.outputs[position].clone();
        let is_picture = graph.shape(value).len() == 4 && graph[value].ty.dtype.is_float();
        if *names.entry(value).or_insert_with(|| name.clone()) != name && is_picture {
            graph.outputs[position].value = copy(graph, value, &[])?;
        }
    }
    Ok(())
}

/// TensorRT refuses a reshape directly next to a slice or a concatenation, so a product with 1 goes between them.
fn separate_reshapes(graph: &mut Graph) -> Result<()> {
    let (producers, nodes) = (graph.producers(), std::mem::take(&mut graph.nodes));
    let is_reshape = |graph: &Graph, node: &Node| {
        let are_pictures = [node.inputs[0], node.output].iter().all(|&x| graph.shape(x).len() == 4);
        matches!(node.op, Op::Reshape { .. }) && are_pictures && graph[node.output].ty.dtype.is_float()
    };
    let cuts_or_joins = |node: &Node| matches!(node.op, Op::Slice { .. } | Op::Concat { .. });
    for node in &nodes {
        let mut separated = node.clone();
        for input in &mut separated.inputs {
            let Some(producer) = producers[input.0].map(|position| &nodes[position]) else { continue };
            let reshape = match (is_reshape(graph, node), is_reshape(graph, producer)) {
                (true, _) if cuts_or_joins(producer) => node,
                (_, true) if cuts_or_joins(node) => producer,
                _ => continue,
            };
            *input = copy(graph, *input, &reshape.layers)?;
        }
        graph.nodes.push(separated);
    }
    Ok(())
}
