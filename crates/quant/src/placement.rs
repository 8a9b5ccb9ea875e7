//! Decides which tensors are rounded, given a scale for each.
//!
//! A layer with weights reads bytes. A layer that merely carries values, such as a pool, does so only between two of
//! those. Every other reader gets the unrounded tensor.

use std::collections::HashMap;

use tenon_ir::{Binary, DType, Error, Graph, Grid, Node, Op, Result, Unary, ValueId, list_names};

use crate::{Allowed, Scales, integers, source_tensors, weights};

#[derive(Clone)]
enum Scale {
    Known(f32),
    /// The source tensor whose scale would serve.
    Missing(String),
    /// The tensor arises inside a layer, so no cache names it.
    Nameless,
}

impl Scale {
    fn step(&self) -> Option<f32> {
        if let Self::Known(step) = self { Some(*step) } else { None }
    }
}

/// Whether no result exceeds the largest input, so that the inputs' scale serves for it too.
pub(crate) fn keeps_range(node: &Node) -> bool {
    let operator =
        matches!(node.op, Op::Pool(_) | Op::Resize(_) | Op::Concat { .. } | Op::Cast(_) | Op::Unary(Unary::Relu));
    (operator || node.rearranges()) && matches!(node.epilogue.after, None | Some(Unary::Relu))
}

fn carries(graph: &Graph, node: &Node) -> bool {
    let operator = matches!(node.op, Op::Resize(_) | Op::Concat { .. } | Op::Binary(Binary::Add));
    (operator || node.rearranges() || integers::can_pool(graph, node))
        && node.inputs.iter().all(|&id| graph.constant(id).is_none() && graph[id].ty.dtype == DType::F32)
}

fn scales_of_values(graph: &Graph, original: &Graph, scales: &Scales) -> Vec<Scale> {
    let mut found = vec![Scale::Nameless; graph.values.len()];
    for (name, id) in source_tensors(original).into_iter().rev() {
        match scales.get(&name).filter(|&step| Grid::symmetric(step).is_valid()) {
            Some(step) => found[id.0] = Scale::Known(step),
            None if found[id.0].step().is_none() => found[id.0] = Scale::Missing(name),
            None => {}
        }
    }
    for node in graph.nodes.iter().filter(|node| keeps_range(node)) {
        let inputs = node.inputs.iter().map(|id| &found[id.0]);
        let largest = inputs.clone().try_fold(0f32, |largest, scale| Some(largest.max(scale.step()?)));
        found[node.output.0] = match (&found[node.output.0], largest) {
            (Scale::Known(_), _) | (Scale::Missing(_), None) => continue,
            (_, Some(step)) => Scale::Known(step),
            (Scale::Nameless, None) => {
                inputs.into_iter().find(|scale| scale.step().is_none()).map_or(Scale::Nameless, Scale::clone)
            }
        };
    }
    found
}

/// For each node, which of its inputs it reads as bytes.
fn byte_readers(graph: &Graph, scales: &[Scale], allowed: Allowed<'_>) -> Result<Vec<Vec<bool>>> {
    let wants_bytes = |node: &Node| weights::can_sum(graph, node) && allowed(graph, node);
    let mut missing = Vec::new();
    let mut follows_integers = vec![false; graph.values.len()];
    for node in &graph.nodes {
        follows_integers[node.output.0] = match &scales[node.inputs[0].0] {
            Scale::Known(_) if wants_bytes(node) => true,
            Scale::Missing(name) if wants_bytes(node) => {
                missing.extend((!missing.contains(name)).then(|| name.clone()));
                false
            }
            _ => carries(graph, node) && node.inputs.iter().any(|id| follows_integers[id.0]),
        };
    }
    if !missing.is_empty() {
        return Err(Error::input("int8.scales", format!("there is no scale for {}", list_names(&missing, "tensor"))));
    }

    let (uses, mut is_read_unrounded) = (graph.use_counts(), vec![false; graph.values.len()]);
    graph.outputs.iter().for_each(|output| is_read_unrounded[output.value.0] = true);
    let mut readers = Vec::new();
    for node in graph.nodes.iter().rev() {
        let has_scale = |id: &ValueId| scales[id.0].step().is_some();
        let mut reads = vec![false; node.inputs.len()];
        if wants_bytes(node) {
            reads[0] = has_scale(&node.inputs[0]);
            if let Some(residual) = node.residual() {
                reads[3] = reads[0] && has_scale(&residual) && follows_integers[residual.0];
            }
        } else if follows_integers[node.output.0] && !is_read_unrounded[node.output.0] && allowed(graph, node) {
            reads.fill(node.inputs.iter().all(|id| has_scale(id) || is_private_part(node, uses[id.0])));
        }
        node.inputs.iter().zip(&reads).for_each(|(id, as_bytes)| is_read_unrounded[id.0] |= !as_bytes);
        readers.push(reads);
    }
    readers.reverse();
    Ok(readers)
}

/// Such a tensor is rounded only once, to the grid of the whole.
fn is_private_part(reader: &Node, uses: usize) -> bool {
    matches!(reader.op, Op::Concat { .. }) && uses == 1
}

pub(crate) fn insert(graph: &mut Graph, original: &Graph, scales: &Scales, allowed: Allowed<'_>) -> Result<()> {
    let scales = scales_of_values(graph, original, scales);
    let (readers, uses) = (byte_readers(graph, &scales, allowed)?, graph.use_counts());
    let mut rounded = HashMap::new();
    for (mut node, reads) in std::mem::take(&mut graph.nodes).into_iter().zip(readers) {
        for position in (0..reads.len()).filter(|&position| reads[position]) {
            let x = node.inputs[position];
            let Some(step) = scales[x.0].step().filter(|_| !is_private_part(&node, uses[x.0])) else { continue };
            node.inputs[position] = match rounded.get(&x) {
                Some(&known) => known,
                None => {
                    graph.add_node(format!("{}/int8", graph[x].name), Op::Quantize(Grid::symmetric(step)), &[x], &[])?
                }
            };
            rounded.insert(x, node.inputs[position]);
        }
        if node.rearranges() && reads[0] {
            rounded.insert(node.output, node.output);
        }
        graph.nodes.push(node);
    }
    Ok(())
}
