//! What a node costs, counted from its shapes.

use tenon_dla_rules::{Context, Layer};
use tenon_ir::{Graph, Node, Op};

use crate::estimate::layer_seconds;

/// Of convolutions, deconvolutions and matrix products. Weights of 0 count like any others, as they do on the DLA.
pub fn multiply_adds(graph: &Graph, node: &Node) -> u64 {
    let elements = |value| graph[value].ty.elements() as u64;
    let taps = || graph.shape(node.inputs[1])[1..].iter().product::<usize>() as u64;
    match node.op {
        Op::Conv(_) => elements(node.output) * taps(),
        Op::Deconv(_) => elements(node.inputs[0]) * taps(),
        Op::MatMul { .. } => elements(node.output) * graph.shape(node.inputs[0]).last().map_or(0, |&it| it as u64),
        _ => 0,
    }
}

/// Two for a multiply-add, one for each tap of a pool or element of a function, and none for moving data.
pub fn operations(graph: &Graph, node: &Node) -> u64 {
    let elements = |value| graph[value].ty.elements() as u64;
    match &node.op {
        Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. } => 2 * multiply_adds(graph, node),
        Op::Pool(pool) => elements(node.output) * (pool.window.kernel[0] * pool.window.kernel[1]) as u64,
        Op::Reduce { .. } => elements(node.inputs[0]),
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Concat { .. } => 0,
        Op::Pad { .. } | Op::Expand { .. } | Op::Gather { .. } | Op::Unpack { .. } => 0,
        _ => elements(node.output),
    }
}

/// On the DLA, as if it took the node.
pub fn seconds(graph: &Graph, node: &Node, cx: &Context) -> f64 {
    layer_seconds(&Layer::of_node(graph, node), cx)
}
