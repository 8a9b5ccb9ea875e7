//! Divides a network into bodies for the DLA and the parts between and around them, as graphs that chain by name.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use tenon_dla_rules::{Context, Layer};
use tenon_ir::{Graph, LayerId, Node, Op, Output, OutputRole, ValueId};

use super::cost::multiply_adds;
use super::net::accepts;
use super::pictures::is_unit_reshape;

pub struct Piece {
    pub graph: Graph,
    pub is_for_dla: bool,
}

/// For each node, the number of its piece. Even numbers are the DLA's, and some numbers may be unused.
///
/// `trained` holds the source layers that have weights. A stretch with none of them is not worth a trip to the DLA.
pub fn stages(graph: &Graph, trained: &HashSet<LayerId>, cx: &Context) -> Vec<usize> {
    let earlier = earlier(graph);
    let is_trained = |node: &Node| node.is_weighted() && node.layers.iter().any(|layer| trained.contains(layer));
    let refused: HashSet<_> =
        causes(graph, cx).filter_map(|node| node.layers.first()).filter(|it| !trained.contains(it)).collect();
    let mut on_dla = accepted(graph, cx);
    // A layer such as a box decoder, which is lowered to many nodes, stays in one piece.
    for (node, is_on_dla) in graph.nodes.iter().zip(&mut on_dla) {
        *is_on_dla &= node.layers.first().is_none_or(|layer| !refused.contains(layer));
    }
    loop {
        let mut stages: Vec<usize> = Vec::with_capacity(on_dla.len());
        for (position, &is_on_dla) in on_dla.iter().enumerate() {
            let ready = earlier[position].iter().map(|&producer| stages[producer]).max().unwrap_or(0);
            stages.push(ready + usize::from(ready.is_multiple_of(2) != is_on_dla));
        }
        let stretches = stretches(&earlier, &stages);
        let (mut worthwhile, mut work) = (HashSet::new(), HashMap::<_, u64>::new());
        for (position, node) in graph.nodes.iter().enumerate().filter(|&(it, node)| on_dla[it] && is_trained(node)) {
            worthwhile.insert(stretches[position]);
            *work.entry(stages[position]).or_default() += multiply_adds(graph, node);
        }
        // A core holds only so many loadables, and the largest get them.
        let mut bodies: Vec<_> = work.keys().copied().collect();
        bodies.sort_by_key(|stage| (Reverse(work[stage]), *stage));
        bodies.truncate(cx.limits.subgraphs);
        let stays = |position: usize| worthwhile.contains(&stretches[position]) && bodies.contains(&stages[position]);
        let kept: Vec<_> = (0..on_dla.len()).map(|position| on_dla[position] && stays(position)).collect();
        if kept == on_dla {
            return stages;
        }
        on_dla = kept;
    }
}

/// For each node, the positions of those that it reads.
fn earlier(graph: &Graph) -> Vec<Vec<usize>> {
    let producers = graph.producers();
    graph.nodes.iter().map(|node| node.inputs.iter().filter_map(|input| producers[input.0]).collect()).collect()
}

/// The nodes that the DLA refuses. A reshape by dimensions of 1 is left out, being there only for the sake of another.
pub fn causes<'a>(graph: &'a Graph, cx: &Context) -> impl Iterator<Item = &'a Node> + use<'a> {
    let is_cause =
        |&(node, is_accepted): &(&Node, bool)| !is_accepted && !Layer::of_node(graph, node).is_unit_reshape();
    graph.nodes.iter().zip(accepted(graph, cx)).filter(is_cause).map(|(node, _)| node)
}

/// For each node, whether it may be in a body for the DLA.
fn accepted(graph: &Graph, cx: &Context) -> Vec<bool> {
    let mut on_dla: Vec<_> = graph.nodes.iter().map(|node| accepts(graph, node, cx)).collect();
    join_edges(graph, &earlier(graph), &mut on_dla);
    on_dla
}

/// A conversion at the network's own edge stays with the body that it serves, rather than be a file by itself.
fn join_edges(graph: &Graph, earlier: &[Vec<usize>], on_dla: &mut [bool]) {
    let converts = |node: &Node, order_at_edge: [usize; 4]| match &node.op {
        Op::Reshape { shape } => is_unit_reshape(graph.shape(node.inputs[0]), shape),
        Op::Transpose { order } => *order == order_at_edge,
        Op::Cast(to) => to.is_float(),
        _ => false,
    };
    let mut readers = vec![Vec::new(); on_dla.len()];
    earlier.iter().enumerate().for_each(|(reader, read)| read.iter().for_each(|&it| readers[it].push(reader)));
    for (outward, inward, order) in [(earlier, &readers[..], [0, 3, 1, 2]), (&readers, earlier, [0, 2, 3, 1])] {
        let mut positions = Vec::from_iter(0..on_dla.len());
        if order == [0, 2, 3, 1] {
            positions.reverse();
        }
        let mut is_at_edge = vec![false; on_dla.len()];
        for &it in &positions {
            is_at_edge[it] = converts(&graph.nodes[it], order) && outward[it].iter().all(|&other| is_at_edge[other]);
        }
        for &it in positions.iter().rev().filter(|&&it| is_at_edge[it] && !inward[it].is_empty()) {
            on_dla[it] |= inward[it].iter().all(|&other| on_dla[other]);
        }
    }
}

/// For each node, a label that it shares with the nodes to which it is connected within its stage.
fn stretches(earlier: &[Vec<usize>], stages: &[usize]) -> Vec<usize> {
    let mut parents = Vec::from_iter(0..stages.len());
    let root = |parents: &mut [usize], mut node: usize| {
        while parents[node] != node {
            parents[node] = parents[parents[node]];
            node = parents[node];
        }
        node
    };
    for (position, producers) in earlier.iter().enumerate() {
        for &producer in producers.iter().filter(|&&producer| stages[producer] == stages[position]) {
            let [a, b] = [producer, position].map(|node| root(&mut parents, node));
            parents[a] = b;
        }
    }
    (0..stages.len()).map(|node| root(&mut parents, node)).collect()
}

pub fn pieces(graph: &Graph, stages: &[usize]) -> Vec<Piece> {
    let mut made_in = HashMap::new();
    graph.nodes.iter().zip(stages).for_each(|(node, &stage)| _ = made_in.insert(node.output, stage));
    let homes = homes(graph, &made_in);

    let mut reads = BTreeSet::new();
    graph.nodes.iter().zip(stages).for_each(|(node, &stage)| reads.extend(node.inputs.iter().map(|&it| (it, stage))));
    reads.extend(graph.outputs.iter().zip(&homes).map(|(output, &home)| (output.value, home)));
    reads.retain(|(value, stage)| graph.constant(*value).is_none() && made_in.get(value) != Some(stage));

    let mut shared = Graph { nodes: Vec::new(), inputs: Vec::new(), outputs: Vec::new(), ..graph.clone() };
    let mut outputs: Vec<_> = graph.outputs.iter().cloned().zip(homes).collect();
    let mut names: HashSet<_> = graph.inputs.iter().map(|&id| graph[id].name.clone()).collect();
    names.extend(graph.outputs.iter().map(|output| output.name.clone()));
    for value in BTreeSet::from_iter(reads.iter().map(|&(value, _)| value)) {
        let Some(&stage) = made_in.get(&value) else { continue };
        let is_it = |(it, home): &&(Output, usize)| (it.value, &it.role, *home) == (value, &OutputRole::Result, stage);
        if let Some((result, _)) = outputs.iter().find(is_it).filter(|(it, _)| !is_counted(graph, it)) {
            shared.values[value.0].name.clone_from(&result.name);
            continue;
        }
        let own = Some(graph[value].name.as_str()).filter(|name| !name.is_empty()).unwrap_or("tensor");
        let mut choices = [own.to_owned()].into_iter().chain((1..).map(|suffix| format!("{own}_{suffix}")));
        let name = choices.find(|name| names.insert(name.clone())).unwrap_or_default();
        shared.values[value.0].name.clone_from(&name);
        outputs.push((Output { name, value, role: OutputRole::Result }, stage));
    }

    let piece = |stage: usize| {
        let mut piece = shared.clone();
        piece.nodes = graph.nodes.iter().zip(stages).filter(|(_, it)| **it == stage).map(|it| it.0.clone()).collect();
        piece.inputs = reads.iter().filter(|read| read.1 == stage).map(|read| read.0).collect();
        piece.outputs = outputs.iter().filter(|output| output.1 == stage).map(|output| output.0.clone()).collect();
        piece.remove_dead_code();
        Piece { graph: piece, is_for_dla: stage.is_multiple_of(2) }
    };
    BTreeSet::from_iter(outputs.iter().map(|output| output.1)).into_iter().map(piece).collect()
}

fn is_counted(graph: &Graph, output: &Output) -> bool {
    graph.outputs.iter().any(|other| other.name == output.name && other.role != OutputRole::Result)
}

/// For each output, the stage that gives it. A result whose size depends on the data stays with its count.
fn homes(graph: &Graph, made_in: &HashMap<ValueId, usize>) -> Vec<usize> {
    let last = made_in.values().max().unwrap_or(&0) | 1;
    let home = |output: &Output| {
        let together = graph.outputs.iter().filter(|other| other.name == output.name);
        let stage = together.map(|other| *made_in.get(&other.value).unwrap_or(&last)).max().unwrap_or(last);
        stage | usize::from(is_counted(graph, output))
    };
    graph.outputs.iter().map(home).collect()
}
