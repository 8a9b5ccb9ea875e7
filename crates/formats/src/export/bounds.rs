//! The range of each tensor of integers, as far as the graph shows it.

use tenon_ir::{Binary, Graph, Node, Op, Scalar};

/// The least and the greatest that any element can be.
pub type Bounds = [i128; 2];

pub fn bounds(graph: &Graph) -> Vec<Option<Bounds>> {
    let of_constant = |value: &tenon_ir::Value| {
        let data = value.constant.as_ref().filter(|data| !data.dtype().is_float())?;
        data.scalars().map(|number| [number.int(); 2]).reduce(union)
    };
    let mut known: Vec<_> = graph.values.iter().map(of_constant).collect();
    for node in graph.nodes.iter().filter(|node| node.epilogue.is_empty()) {
        let dtype = graph[node.output].ty.dtype;
        let fits = |limit: &i128| Scalar::Int(*limit).cast(dtype) == Scalar::Int(*limit);
        known[node.output.0] = bounds_of(graph, node, &known).filter(|bounds| bounds.iter().all(fits));
    }
    known
}

fn union(a: Bounds, b: Bounds) -> Bounds {
    [a[0].min(b[0]), a[1].max(b[1])]
}

fn bounds_of(graph: &Graph, node: &Node, known: &[Option<Bounds>]) -> Option<Bounds> {
    let input = |index: usize| known[node.inputs[index].0];
    let last = |axis: usize| graph.shape(node.inputs[0])[axis] as i128 - 1;
    match node.op {
        Op::ArgSort { axis, .. } => Some([0, last(axis)]),
        Op::Suppress(_) => Some([-1, last(2)]),
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Expand { .. } => input(0),
        Op::Gather { .. } | Op::Cast(_) => input(0),
        Op::Select => Some(union(input(1)?, input(2)?)),
        Op::Binary(Binary::Add) => input(0).zip(input(1)).map(|(a, b)| [a[0] + b[0], a[1] + b[1]]),
        Op::Binary(Binary::Mod) => input(1).filter(|divisor| divisor[0] > 0).map(|divisor| [0, divisor[1] - 1]),
        _ => None,
    }
}
