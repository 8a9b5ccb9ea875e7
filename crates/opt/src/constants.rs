//! Computes at build time whatever does not depend on an input.

use tenon_ir::{Node, Op, Result};

use crate::Rewriter;

/// A result may exceed its inputs by this much. A larger one is cheaper to compute in each run than to keep.
const MAX_GROWTH_BYTES: usize = 1 << 20;

pub(crate) fn fold(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let graph = &mut *rewriter.graph;
    let Some(inputs) = node.inputs.iter().map(|&id| graph.constant(id)).collect::<Option<Vec<_>>>() else {
        return Ok(Some(node));
    };
    let grows = graph[node.output].ty.bytes()
        > MAX_GROWTH_BYTES + inputs.iter().map(|input| input.bytes().len()).sum::<usize>();
    // The self-test needs a custom layer's step, since it cannot work out single elements of one.
    if grows || matches!(node.op, Op::Custom(_)) {
        return Ok(Some(node));
    }
    let result = tenon_reference::evaluate(&node, &inputs, &graph[node.output].ty)?;
    graph.values[node.output.0].constant = Some(result);
    Ok(None)
}
