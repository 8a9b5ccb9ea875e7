//! Turns layers that read rounded tensors into integer sums, and gives each the rounding of its own result.

use tenon_ir::{Graph, Grid, Integer, Node, Op, Pool, PoolKind, Reduction, Result, Window};

use crate::Allowed;
use crate::weights::{self, can_sum, has_real_weights};

/// A mean of more pixels than this is shared among threads, as a reduction.
const MAX_POOLED_PIXELS: usize = 256;

pub(crate) fn can_pool(graph: &Graph, node: &Node) -> bool {
    pooling(graph, node, Grid::symmetric(1.0)).is_some()
}

fn pooling(graph: &Graph, node: &Node, grid: Grid) -> Option<Integer> {
    let integer = |op, multiplier| Integer { op, grid, multipliers: vec![multiplier] };
    match (&node.op, graph.shape(node.inputs[0])) {
        (Op::Pool(pool), _) => (pool.window.kernel[0] * pool.window.kernel[1] <= Integer::MAX_TERMS)
            .then(|| integer(node.op.clone(), grid.step)),
        (Op::Reduce { kind: Reduction::Mean, axes }, &[_, _, height, width]) if axes[..] == [2, 3] => {
            match height * width {
                ..=MAX_POOLED_PIXELS => {
                    let pool = Pool { kind: PoolKind::Average, window: Window::new([height, width]), ceil: false };
                    Some(integer(Op::Pool(pool), grid.step))
                }
                count if count <= Integer::MAX_TERMS => {
                    Some(integer(Op::Reduce { kind: Reduction::Sum, axes: axes.clone() }, grid.step / count as f32))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// Returns the allowed layers with weights that have no integer form.
pub(crate) fn convert(graph: &mut Graph, allowed: Allowed<'_>, keeps_weights: bool) -> Result<Vec<String>> {
    let (grids, mut left) = (graph.grids(), Vec::new());
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        if !allowed(graph, node) {
            continue;
        }
        let grid = grids[node.inputs[0].0];
        if let Some(integer) = grid.and_then(|grid| pooling(graph, node, grid)) {
            graph.nodes[position].op = Op::Integer(integer.into());
        } else if let Some(grid) = grid.filter(|_| can_sum(graph, node))
            && let Some((whole, steps)) = weights::to_integers(graph, node, grid, keeps_weights)
        {
            let multipliers = steps.iter().map(|step| step * grid.step).collect();
            let op = Op::Integer(Integer { op: node.op.clone(), grid, multipliers }.into());
            let whole = graph.add_constant(graph[node.inputs[1]].name.clone(), whole);
            (graph.nodes[position].op, graph.nodes[position].inputs[1]) = (op, whole);
        } else if has_real_weights(graph, node) {
            left.push(graph.layer_name(node));
        }
    }
    Ok(left)
}

pub(crate) fn fuse_roundings(graph: &mut Graph) {
    let (uses, producers) = (graph.use_counts(), graph.producers());
    let mut is_kept = vec![true; graph.nodes.len()];
    for (position, is_kept) in is_kept.iter_mut().enumerate() {
        let (earlier, [node, ..]) = graph.nodes.split_at_mut(position) else { continue };
        let (Op::Quantize(grid), x) = (&node.op, node.inputs[0]) else { continue };
        if let Some(producer) =
            producers[x.0].map(|at| &mut earlier[at]).filter(|producer| uses[x.0] == 1 && producer.takes_grid())
        {
            (producer.output, producer.epilogue.grid, *is_kept) = (node.output, Some(*grid), false);
            producer.layers.append(&mut node.layers);
            producer.layers.dedup();
        }
    }
    let mut is_kept = is_kept.into_iter();
    graph.nodes.retain(|_| is_kept.next() == Some(true));
}
