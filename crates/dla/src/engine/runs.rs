//! Groups nodes into runs that each take one device, and cuts a graph down to one of them.

use std::collections::{BTreeSet, HashSet};

use tenon_ir::{Graph, ValueId, verify};

use super::Site;

/// Nodes that run together, with no other device between them.
pub struct Run {
    pub site: Site,
    /// Positions, in rising order.
    pub nodes: Vec<usize>,
}

impl Run {
    /// The run as a network by itself. Values keep their numbers.
    pub fn graph(&self, whole: &Graph) -> Graph {
        cut(whole, &self.nodes)
    }
}

/// For each node, the positions of those that it reads.
pub(super) fn producers(graph: &Graph) -> Vec<Vec<usize>> {
    let producers = graph.producers();
    graph.nodes.iter().map(|node| node.inputs.iter().filter_map(|input| producers[input.0]).collect()).collect()
}

pub(super) fn readers(graph: &Graph) -> Vec<Vec<usize>> {
    let mut readers = vec![Vec::new(); graph.nodes.len()];
    for (reader, producers) in producers(graph).into_iter().enumerate() {
        producers.into_iter().for_each(|producer| readers[producer].push(reader));
    }
    readers
}

/// The DLA starts only when nothing else can, and then takes all that it can reach, which gives the fewest loadables.
pub(super) fn group(graph: &Graph, sites: &[Site]) -> Vec<Run> {
    let (producers, mut is_done) = (producers(graph), vec![false; sites.len()]);
    let is_ready =
        |position: usize, is_done: &[bool]| !is_done[position] && producers[position].iter().all(|&it| is_done[it]);
    let mut runs = Vec::new();
    loop {
        let ready = (0..sites.len()).filter(|&position| is_ready(position, &is_done));
        let Some(first) = ready.min_by_key(|&position| matches!(sites[position], Site::Dla(_))) else { return runs };
        let mut run = Run { site: sites[first], nodes: Vec::new() };
        for position in first..sites.len() {
            if sites[position] == run.site && is_ready(position, &is_done) {
                is_done[position] = true;
                run.nodes.push(position);
            }
        }
        runs.push(run);
    }
}

/// The outputs are the whole's own, under their names and in their order, and then what other nodes read.
pub(super) fn cut(whole: &Graph, positions: &[usize]) -> Graph {
    let nodes: Vec<_> = positions.iter().map(|&position| whole.nodes[position].clone()).collect();
    let made: HashSet<_> = nodes.iter().map(|node| node.output).collect();
    let read = nodes.iter().flat_map(|node| &node.inputs);
    let inputs: BTreeSet<_> = read.filter(|&id| !made.contains(id) && whole.constant(*id).is_none()).copied().collect();
    let others = whole.nodes.iter().filter(|node| !made.contains(&node.output));
    let read_outside: BTreeSet<_> = others.flat_map(|node| &node.inputs).copied().collect();

    let (values, source) = (whole.values.clone(), whole.source.clone());
    let mut part = Graph { values, nodes, inputs: Vec::from_iter(inputs), outputs: Vec::new(), source };
    let mut taken = HashSet::new();
    for id in &part.inputs {
        part.values[id.0].name = unique(&whole[*id].name, &mut taken);
    }
    let (mut taken, mut given) = (HashSet::new(), HashSet::new());
    let results = whole.outputs.iter().map(|output| (&output.name, output.value));
    for (name, id) in results.chain(read_outside.into_iter().map(|id| (&whole[id].name, id))) {
        if made.contains(&id) && given.insert(id) {
            part.add_output(unique(name, &mut taken), id);
        }
    }
    part.remove_dead_code();
    part
}

fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut choices = [name.to_owned()].into_iter().chain((1..).map(|suffix| format!("{name}_{suffix}")));
    choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default()
}

/// The layers of `original` that `part` stands for, unless a pass made up one of its inputs or outputs.
pub(super) fn before_passes(original: &Graph, part: &Graph) -> Option<Graph> {
    let outputs = part.outputs.iter().map(|output| &output.value);
    if part.inputs.iter().chain(outputs).any(|&ValueId(id)| id >= original.values.len()) {
        return None;
    }
    let mut graph = Graph { inputs: part.inputs.clone(), outputs: part.outputs.clone(), ..original.clone() };
    part.inputs.iter().for_each(|&id| graph.values[id.0].name.clone_from(&part[id].name));
    graph.nodes.retain(|node| !part.inputs.contains(&node.output));
    graph.remove_dead_code();
    verify(&graph).is_ok().then_some(graph)
}
