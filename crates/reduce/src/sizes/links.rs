//! Which axes of a network shrink together.

use std::collections::HashMap;
use std::ops::Range;

use tenon_ir::{Conv, Deconv, Graph, Node, Op};

use super::Axis;

/// Sorts `axes` into groups that the layers tie together, in the order of their first members.
pub fn group(graph: &Graph, axes: impl Iterator<Item = Axis>) -> Vec<Vec<Axis>> {
    let mut neighbours: HashMap<Axis, Vec<Axis>> = HashMap::new();
    for (a, b) in graph.nodes.iter().flat_map(|node| links(graph, node)) {
        let is_open = |(id, axis): Axis| graph.constant(id).is_none() && graph.shape(id)[axis] > 1;
        if is_open(a) && is_open(b) {
            neighbours.entry(a).or_default().push(b);
            neighbours.entry(b).or_default().push(a);
        }
    }
    let (mut groups, mut group_of) = (Vec::<Vec<Axis>>::new(), HashMap::new());
    for axis in axes {
        if !group_of.contains_key(&axis) {
            let mut reached = vec![axis];
            while let Some(next) = reached.pop() {
                group_of.insert(next, groups.len());
                reached.extend(neighbours.remove(&next).unwrap_or_default());
            }
            groups.push(Vec::new());
        }
        groups[group_of[&axis]].push(axis);
    }
    groups
}

fn links(graph: &Graph, node: &Node) -> Vec<(Axis, Axis)> {
    let (x, y) = (node.inputs[0], node.output);
    let rank = |id| graph.shape(id).len();
    // As in broadcasting, axes are matched from the last.
    let all_but = |id, apart: Option<usize>| {
        let pairs = (0..rank(id)).rev().zip((0..rank(y)).rev());
        pairs.filter(move |pair| Some(pair.1) != apart).map(move |(own, result)| ((id, own), (y, result)))
    };
    match &node.op {
        Op::Conv(Conv { groups, .. }) | Op::Deconv(Deconv { groups, .. }) => {
            all_but(x, (*groups == 1).then_some(1)).collect()
        }
        Op::MatMul { transpose_b } => {
            let (b, last) = (node.inputs[1], rank(y) - 1);
            let [depth, columns] = if *transpose_b { [1, 2] } else { [2, 1] }.map(|back| (b, rank(b) - back));
            let matrices = [((x, rank(x) - 1), depth), (columns, (y, last))];
            all_but(x, Some(last)).chain(all_but(b, None).skip(2)).chain(matrices).collect()
        }
        Op::Transpose { order } => order.iter().enumerate().map(|(to, &from)| ((x, from), (y, to))).collect(),
        Op::Reshape { shape } => {
            let runs = reshaped_runs(graph.shape(x), shape).into_iter();
            runs.map(|[from, to]| ((x, from.start), (y, to.start))).collect()
        }
        Op::Concat { axis } => node.inputs.iter().flat_map(|&part| all_but(part, Some(*axis))).collect(),
        Op::Gather { .. } | Op::Scatter { .. } | Op::Suppress(_) | Op::RoiAlign(_) => Vec::new(),
        _ => node.inputs.iter().flat_map(|&id| all_but(id, None)).collect(),
    }
}

/// The shortest runs of axes that hold the same elements before and after a reshape. None starts with an extent of 1.
pub fn reshaped_runs(before: &[usize], after: &[usize]) -> Vec<[Range<usize>; 2]> {
    let (mut runs, mut ends) = (Vec::new(), [0, 0]);
    let next = |shape: &[usize], from: usize| (from..shape.len()).find(|&axis| shape[axis] > 1);
    while let (Some(from), Some(to), false) = (next(before, ends[0]), next(after, ends[1]), before.contains(&0)) {
        ends = [from + 1, to + 1];
        let mut elements = [before[from], after[to]];
        while elements[0] != elements[1] {
            let side = usize::from(elements[1] < elements[0]);
            elements[side] *= [before, after][side][ends[side]];
            ends[side] += 1;
        }
        runs.push([from..ends[0], to..ends[1]]);
    }
    runs
}
