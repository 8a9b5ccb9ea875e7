//! Computes at build time whatever does not depend on an input.

use tenon_ir::{Graph, Node, Op, Result};

use crate::Rewriter;

/// A result may exceed its inputs by this much. A larger one is cheaper to compute in each run than to keep.
const MAX_GROWTH_BYTES: usize = 1 << 20;

pub(crate) fn fold(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    if !compute(rewriter.graph, &node)? {
        return Ok(Some(node));
    }
    rewriter.release_inputs(&node);
    Ok(None)
}

/// Makes the node's result a constant where that is possible and worthwhile, and says whether it did.
pub(crate) fn compute(graph: &mut Graph, node: &Node) -> Result<bool> {
    let Some(inputs) = node.inputs.iter().map(|&id| graph.constant(id)).collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    let grows = graph[node.output].ty.bytes()
        > MAX_GROWTH_BYTES + inputs.iter().map(|input| input.bytes().len()).sum::<usize>();
    // The self-test needs a custom layer's step, since it cannot work out single elements of one.
    if grows || matches!(node.op, Op::Custom(_)) {
        return Ok(false);
    }
    let result = tenon_reference::evaluate(node, &inputs, &graph[node.output].ty)?;
    graph.values[node.output.0].constant = Some(result);
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_only_the_constants_that_are_still_read() {
        let model = "%x = input : f32[1]\n%a = const 2 : f32[1]\n%b = binary(mul) %a %a\n%c = binary(mul) %b %b\n\
                     %d = binary(add) %c %b\n%e = binary(add) %d %d\n%y = binary(add) %x %c\n\
                     output \"y\" %y\noutput \"e\" %e";
        let mut graph = tenon_ir::text::parse(model).unwrap();
        Rewriter::apply(&mut graph, fold).unwrap();
        let kept = graph.values.iter().filter_map(|value| Some((&*value.name, value.constant.as_ref()?.to_f32()[0])));
        assert_eq!(Vec::from_iter(kept), [("c", 16.0), ("e", 40.0)]);
    }
}
