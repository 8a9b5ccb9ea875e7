//! Moves and merges roundings. Only refining a grid changes a result.

use std::collections::HashMap;

use tenon_ir::{Binary, Graph, Grid, Node, Op, Reduction, Unary, ValueId};

/// Drops a rounding of what lies on that grid already, or has been rounded to it for another reader.
pub(crate) fn drop_repeats(graph: &mut Graph) {
    let (mut grids, mut rounded) = (vec![None; graph.values.len()], HashMap::new());
    let mut same: Vec<_> = (0..graph.values.len()).map(ValueId).collect();
    for node in &mut graph.nodes {
        node.inputs.iter_mut().for_each(|id| *id = same[id.0]);
        grids[node.output.0] = node.grid(&grids);
        if let (Op::Quantize(grid), x) = (&node.op, node.inputs[0]) {
            same[node.output.0] =
                if grids[x.0] == Some(*grid) { x } else { *rounded.entry((x, *grid)).or_insert(node.output) };
        }
    }
    graph.outputs.iter_mut().for_each(|output| output.value = same[output.value.0]);
    graph.remove_dead_code();
}

/// Rounds the parts of a concatenation that is only read rounded, so that their producers can write bytes into it.
pub(crate) fn round_before_concatenating(graph: &mut Graph) {
    let (uses, mut wanted) = (graph.use_counts(), vec![None; graph.values.len()]);
    for node in graph.nodes.iter().rev() {
        let grid = match node.op {
            Op::Quantize(grid) => Some(grid),
            Op::Concat { .. } => wanted[node.output.0],
            _ => None,
        };
        node.inputs.iter().filter(|id| uses[id.0] == 1).for_each(|id| wanted[id.0] = grid);
    }
    for mut node in std::mem::take(&mut graph.nodes) {
        if let (Op::Concat { .. }, Some(grid)) = (&node.op, wanted[node.output.0]) {
            for part in &mut node.inputs {
                let output = graph.add_value(format!("{}/int8", graph[*part].name), graph[*part].ty.clone());
                let inputs = vec![std::mem::replace(part, output)];
                let layers = Vec::new();
                graph.nodes.push(Node { op: Op::Quantize(grid), inputs, output, epilogue: Default::default(), layers });
            }
        }
        graph.nodes.push(node);
    }
}

/// For each value, whether it can be negative.
pub(crate) fn signs(graph: &Graph) -> Vec<bool> {
    let mut is_signed = vec![true; graph.values.len()];
    let is_rectifier = |op: Unary| match op {
        Unary::Relu | Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Abs => true,
        Unary::Clip { min, max } => min >= 0.0 && max >= 0.0,
        _ => false,
    };
    for node in &graph.nodes {
        use Op::*;
        let keeps_sign = node.rearranges()
            || matches!(
                node.op,
                Quantize(_)
                    | Concat { .. }
                    | Pool(_)
                    | Resize(_)
                    | Reduce { kind: Reduction::Mean | Reduction::Max, .. }
            )
            || matches!(node.op, Binary(self::Binary::Add | self::Binary::Mul));
        is_signed[node.output.0] = match (&node.op, node.epilogue.after) {
            (_, Some(op)) | (&Unary(op), None) => !is_rectifier(op),
            _ => !keeps_sign || node.inputs.iter().any(|id| is_signed[id.0]),
        };
    }
    is_signed
}

/// Gives tensors that cannot be negative a grid that starts at 0. If `refines`, it spends the freed bit on halving
/// the step.
pub(crate) fn narrow(graph: &mut Graph, refines: bool) {
    let mut is_signed = signs(graph);
    // Tensors that share their bytes must keep one grid.
    let grids = graph.grids();
    let sharers: Vec<_> = graph
        .nodes
        .iter()
        .filter(|node| grids[node.output.0].is_some() && !matches!(node.op, Op::Quantize(_)))
        .collect();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for node in sharers.iter().rev().chain(&sharers) {
            let members = || node.inputs.iter().chain([&node.output]);
            if members().any(|id| is_signed[id.0]) {
                members().for_each(|id| has_changed |= !std::mem::replace(&mut is_signed[id.0], true));
            }
        }
    }
    for node in &mut graph.nodes {
        if let (Op::Quantize(grid), false) = (&mut node.op, is_signed[node.output.0]) {
            let finer = Grid { step: grid.step / 2.0, min: 0, max: 255 };
            *grid = if refines && finer.is_valid() { finer } else { Grid { min: 0, ..*grid } };
        }
    }
}
