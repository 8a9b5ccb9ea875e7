//! Turns a pool that covers the whole picture into a reduction, whose kernel shares one result among many threads.

use tenon_ir::{Node, Op, PoolKind, Reduction, Result, Window};

use crate::Rewriter;

pub(crate) fn to_reduction(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let (Op::Pool(pool), &[_, _, height, width]) = (&node.op, rewriter.graph.shape(node.inputs[0])) else {
        return Ok(Some(node));
    };
    if pool.window != (Window { stride: pool.window.stride, ..Window::new([height, width]) })
        || !node.epilogue.is_empty()
    {
        return Ok(Some(node));
    }
    let kind = if pool.kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean };
    Ok(Some(Node { op: Op::Reduce { kind, axes: vec![2, 3] }, ..node }))
}
