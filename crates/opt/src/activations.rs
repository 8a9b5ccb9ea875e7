//! Recognises activations that exporters write as a gate and a product.

use tenon_ir::{Binary, Node, Op, Result, Unary};

use crate::Rewriter;

pub(crate) fn fuse_gate(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let (Op::Binary(Binary::Mul), &[a, b], true) = (&node.op, &node.inputs[..], node.epilogue.is_empty()) else {
        return Ok(Some(node));
    };
    for (x, gate) in [(a, b), (b, a)] {
        let fused = match rewriter.private_producer(gate).filter(|gate| gate.inputs == [x]).map(|gate| &gate.op) {
            Some(Op::Unary(Unary::Sigmoid)) => Unary::Silu,
            // Exporters round a sixth differently.
            Some(Op::Unary(Unary::HardSigmoid { alpha, beta: 0.5 })) if (alpha - 1.0 / 6.0).abs() < 1e-7 => {
                Unary::HardSwish
            }
            _ => continue,
        };
        return Ok(Some(Node { op: Op::Unary(fused), ..rewriter.absorb(gate, &node) }));
    }
    Ok(Some(node))
}

/// Rounding and ReLU commute. In this order, both can join the layer before.
pub(crate) fn relu_before_rounding(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let rounding = rewriter.private_producer(node.inputs[0]).filter(|before| matches!(before.op, Op::Quantize(_)));
    let (Op::Unary(Unary::Relu), Some(rounding)) = (&node.op, rounding.cloned()) else { return Ok(Some(node)) };
    let value = &rewriter.graph[node.output];
    let activated = rewriter.graph.add_value(format!("{}.unrounded", value.name), value.ty.clone());
    let output = node.output;
    rewriter.push(Node { inputs: rounding.inputs.clone(), output: activated, ..node });
    Ok(Some(Node { inputs: vec![activated], output, ..rounding }))
}
