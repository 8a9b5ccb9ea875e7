//! Moves zero padding into the convolution or average that reads it.

use tenon_ir::{Conv, Node, Op, Pool, PoolKind, Result, Window, infer};

use crate::Rewriter;

pub(crate) fn fold(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let Some(pad @ Node { op: Op::Pad { before, after, value: 0.0 }, .. }) = rewriter.private_producer(node.inputs[0])
    else {
        return Ok(Some(node));
    };
    let (&[0, 0, top, left], &[0, 0, bottom, right]) = (&before[..], &after[..]) else {
        return Ok(Some(node));
    };
    let widen = |window: Window| Window {
        pad_before: [window.pad_before[0] + top, window.pad_before[1] + left],
        pad_after: [window.pad_after[0] + bottom, window.pad_after[1] + right],
        ..window
    };
    let op = match node.op {
        Op::Conv(conv) => Op::Conv(Conv { window: widen(conv.window), ..conv }),
        Op::Pool(pool) if counts_every_tap(&pool) => {
            Op::Pool(Pool { kind: PoolKind::AverageWithPadding, window: widen(pool.window), ceil: false })
        }
        _ => return Ok(Some(node)),
    };
    let mut fused = Node { op, layers: [&pad.layers[..], &node.layers].concat(), ..node.clone() };
    fused.inputs[0] = pad.inputs[0];
    // Padding wider than a pooling window cannot be expressed.
    let expressible = infer(&fused.op, &rewriter.graph.types(fused.operands())).is_ok();
    Ok(Some(if expressible { fused } else { node }))
}

fn counts_every_tap(pool: &Pool) -> bool {
    let unpadded = pool.window.pad_before == [0; 2] && pool.window.pad_after == [0; 2];
    !pool.ceil && (pool.kind == PoolKind::AverageWithPadding || (pool.kind == PoolKind::Average && unpadded))
}
