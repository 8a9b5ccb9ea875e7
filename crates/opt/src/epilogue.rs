//! Fuses activations and residual sums into the node that computes their input.

use tenon_ir::{Binary, Epilogue, Node, Op, Result};

use crate::Rewriter;

pub(crate) fn fuse(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let ty = &rewriter.graph[node.output].ty;
    let fusable = |value, has_room: fn(&Node) -> bool| {
        ty.dtype.is_float() && rewriter.private_producer(value).is_some_and(has_room)
    };
    match (&node.op, &node.inputs[..]) {
        (Op::Unary(activation), &[x]) if fusable(x, |x| x.takes_epilogue() && x.epilogue.after.is_none()) => {
            let mut fused = rewriter.absorb(x, &node);
            fused.epilogue.after = Some(*activation);
            Ok(Some(fused))
        }
        (Op::Binary(Binary::Add), &[a, b]) if rewriter.graph[a].ty == rewriter.graph[b].ty => {
            let Some((x, residual)) =
                [(a, b), (b, a)].into_iter().find(|&(x, _)| fusable(x, |x| x.is_weighted() && !x.epilogue.residual))
            else {
                return Ok(Some(node));
            };
            let mut fused = rewriter.absorb(x, &node);
            fused.inputs.push(residual);
            fused.epilogue = Epilogue { before: fused.epilogue.after, residual: true, ..node.epilogue };
            Ok(Some(fused))
        }
        _ => Ok(Some(node)),
    }
}
