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
