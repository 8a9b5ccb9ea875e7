//! TensorRT takes a `uint8` input only if a cast reads it at once, so a later cast is brought forward.

use std::collections::HashSet;

use tenon_ir::{DType, Graph, Op, Result, ValueId};

pub fn cast_first(graph: &Graph) -> Result<Graph> {
    let mut result = graph.clone();
    for &input in graph.inputs.iter().filter(|&&input| graph[input].ty.dtype == DType::U8) {
        let Some(moved) = moved_before_cast(graph, input) else { continue };
        let real = result.add_node(format!("{}/cast", graph[input].name), Op::Cast(DType::F32), &[input], &[])?;
        result.nodes.rotate_right(1);
        let reads = result.nodes[1..].iter_mut().flat_map(|node| &mut node.inputs);
        reads.filter(|read| **read == input).for_each(|read| *read = real);
        moved.iter().for_each(|value| result.values[value.0].ty.dtype = DType::F32);
    }
    Ok(result)
}

/// The rearranged forms of the input, if there are any, and if they only end in casts that lose nothing.
fn moved_before_cast(graph: &Graph, input: ValueId) -> Option<HashSet<ValueId>> {
    let mut moved = HashSet::new();
    for node in &graph.nodes {
        match node.op {
            _ if !node.inputs.iter().any(|read| *read == input || moved.contains(read)) => {}
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } => _ = moved.insert(node.output),
            Op::Cast(to) if to.size() > 1 => {}
            _ => return None,
        }
    }
    (!moved.is_empty() && !graph.outputs.iter().any(|output| moved.contains(&output.value))).then_some(moved)
}
