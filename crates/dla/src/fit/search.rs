//! Walks the network once, and finds for each node the cheapest way to compute its result on the DLA.

use std::ops::Range;

use tenon_dla_rules::Context;
use tenon_ir::{DType, Graph, Node, Op, ValueId};

use super::net::{Net, Way, accepts};
use super::original::Original;
use super::{bands, channels_last, cost, elementwise, fusion, pictures, resize, shuffle};

/// The price of a node that stays off the DLA, which is above that of any rewrite.
const REFUSED_SECONDS: f64 = 1e3;
/// A layer that the DLA takes is left as its author wrote it, unless a rewrite saves this share of its time.
const WORTHWHILE: f64 = 0.02;

/// New nodes that give the same result as one of the original nodes.
pub struct Patch {
    pub old: ValueId,
    pub new: ValueId,
    /// Positions among the nodes of the search's graph.
    pub nodes: Range<usize>,
    pub steps: Vec<&'static str>,
    pub is_exact: bool,
}

/// The original graph with the patches' nodes after its own, and for each of its own nodes, the patch.
pub fn search(graph: &Graph, cx: &Context) -> (Graph, Vec<Option<Patch>>) {
    let (mut original, mut net) = (Original::new(graph), Net::new(graph.clone(), cx.clone()));
    let mut patches = Vec::new();
    for node in &graph.nodes {
        let is_accepted = accepts(graph, node, cx);
        let own = if is_accepted { cost::seconds(graph, node, cx) } else { REFUSED_SECONDS };
        net.layers.clone_from(&node.layers);
        let mut found = {
            let mut ways = if is_accepted { Vec::new() } else { cures(&original, &net, node) };
            ways.extend(fusion::ways(&original, &net, node));
            ways.extend(shuffle::ways(&original, node));
            ways.extend(channels_last::ways(&original, &net, node));
            best(&mut net, node, &ways, own * (1.0 - WORTHWHILE))
        };
        if found.is_none() && !is_accepted {
            let ways = Vec::from_iter(approximation(&net, node));
            found =
                best(&mut net, node, &ways, own).map(|(patch, seconds)| (Patch { is_exact: false, ..patch }, seconds));
        }
        original.seconds[node.output.0] = found.as_ref().map_or(own, |(_, seconds)| *seconds);
        patches.push(found.map(|(patch, _)| patch));
    }
    (net.graph, patches)
}

fn cures<'a>(original: &'a Original, net: &Net, node: &'a Node) -> Vec<Way<'a>> {
    let mut ways: Vec<Way> = net.ways(&node.op, &node.inputs);
    ways.extend(pictures::ways(original, node));
    ways.extend(bands::ways(original, net, node));
    ways.extend(bands::partial_way(original, net, node).map(|way| way.saving(-REFUSED_SECONDS / 2.0)));
    ways
}

fn approximation(net: &Net, node: &Node) -> Option<Way<'static>> {
    let x = Some(node.inputs[0]).filter(|&x| net.graph.shape(x).len() == 4 && net.graph[x].ty.dtype == DType::F32)?;
    match node.op {
        Op::Unary(op) => elementwise::approximation(x, op),
        Op::Resize(resize) => resize::approximation(net, x, resize),
        _ => None,
    }
}

/// With the time that it adds to the network's, which must be below `limit`.
fn best(net: &mut Net, node: &Node, ways: &[Way], limit: f64) -> Option<(Patch, f64)> {
    let (choice, first) = (net.cheapest(ways)?, net.graph.nodes.len());
    let seconds = Some(choice.seconds - ways[choice.way].saves).filter(|&seconds| seconds < limit)?;
    net.steps.clear();
    let new = net.take(ways, choice)?;
    let (nodes, steps) = (first..net.graph.nodes.len(), std::mem::take(&mut net.steps));
    Some((Patch { old: node.output, new, nodes, steps, is_exact: true }, seconds))
}
