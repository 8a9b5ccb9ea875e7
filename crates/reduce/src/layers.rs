//! Smaller networks with fewer layers. A layer stands for all the nodes that one source layer became.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use tenon_compare::Compute;
use tenon_ir::{Node, Output, OutputRole, Result, ValueId};

use crate::Case;

impl Case {
    /// In running order.
    pub fn layers(&self) -> Vec<&[Node]> {
        self.graph.nodes.chunk_by(|a, b| !a.layers.is_empty() && a.layers == b.layers).collect()
    }

    /// What the other layers read from those that go becomes an input, with its real value.
    pub(crate) fn without(&self, layers: Range<usize>, compute: Compute<'_>) -> Result<Self> {
        let (mut case, gone) = self.split_off(layers);
        let (gone, graph): (HashSet<_>, _) = (gone.iter().map(|node| node.output).collect(), &mut case.graph);
        keep_outputs(&mut graph.outputs, |output| !gone.contains(&output.value));

        let ports = graph.inputs.iter().map(|&id| &graph[id].name).chain(graph.outputs.iter().map(|it| &it.name));
        let (mut names, uses) = (ports.cloned().collect(), graph.use_counts());
        let unread: Vec<_> = graph.nodes.iter().map(|node| node.output).filter(|id| uses[id.0] == 0).collect();
        for id in unread {
            graph.add_output(claim(&mut names, &graph[id].name), id);
        }
        let mut edges: Vec<_> = gone.into_iter().filter(|id| uses[id.0] > 0).collect();
        edges.sort_unstable();
        for id in &edges {
            graph.values[id.0].name = claim(&mut names, &graph[*id].name);
        }
        graph.inputs.extend(&edges);
        case.inputs.extend(self.values(&edges, compute)?);
        Ok(case.pruned())
    }

    /// The other layers read what these layers read. `None` unless their results have the types of such inputs.
    pub(crate) fn bypassing(&self, layers: Range<usize>) -> Option<Self> {
        let (mut case, gone) = self.split_off(layers);
        let made: HashSet<_> = gone.iter().map(|node| node.output).collect();
        let is_source = |id: &&ValueId| !made.contains(id) && self.graph.constant(**id).is_none();
        let sources = gone.iter().flat_map(|node| &node.inputs).filter(is_source);
        // Of several with one type, the first is entered last, and so it stays.
        let by_type: HashMap<_, _> = sources.rev().map(|&id| (&self.graph[id].ty, id)).collect();
        for input in case.graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).filter(|id| made.contains(id)) {
            *input = *by_type.get(&self.graph[*input].ty)?;
        }
        case.graph.outputs.iter().all(|output| !made.contains(&output.value)).then(|| case.pruned())
    }

    fn split_off(&self, layers: Range<usize>) -> (Self, Vec<Node>) {
        let nodes_before = |layer: usize| self.layers()[..layer].iter().map(|nodes| nodes.len()).sum::<usize>();
        let mut rest = self.clone();
        let gone = rest.graph.nodes.drain(nodes_before(layers.start)..nodes_before(layers.end)).collect();
        (rest, gone)
    }
}

/// A count goes with its result.
fn keep_outputs(outputs: &mut Vec<Output>, keeps: impl Fn(&Output) -> bool) {
    outputs.retain(keeps);
    let results = outputs.iter().filter(|output| output.role == OutputRole::Result);
    let names: HashSet<_> = results.map(|output| output.name.clone()).collect();
    outputs.retain(|output| names.contains(&output.name));
}

/// Caffe's layers that work in place give one name to several tensors, and ONNX's ports cannot share one.
fn claim(taken: &mut HashSet<String>, name: &str) -> String {
    let names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
    names.filter(|name| !name.is_empty()).find(|name| taken.insert(name.clone())).expect("the numbers do not end")
}
