//! Which layers lie behind a tensor, and which of those could have spoilt it.

use std::collections::{BTreeSet, HashSet};

use tenon_ir::{Graph, Node, Op, ValueId};

use crate::Values;

/// Positions of nodes.
pub type Nodes = BTreeSet<usize>;

pub struct Ancestry<'a> {
    graph: &'a Graph,
    known: &'a Values,
    producers: Vec<Option<usize>>,
}

impl<'a> Ancestry<'a> {
    pub fn new(graph: &'a Graph, known: &'a Values) -> Self {
        Self { graph, known, producers: graph.producers() }
    }

    /// The nodes from the known tensors to `value`.
    pub fn step(&self, value: ValueId) -> Nodes {
        self.walk(value, |_| true)
    }

    /// The nodes of the step that can spoil some of its channels and leave the rest. An error before a layer that mixes
    /// channels reaches them all.
    pub fn after_last_mixing(&self, value: ValueId) -> Nodes {
        let mixes = |node: &Node| match node.op.inner() {
            Op::Conv(conv) => conv.groups == 1,
            Op::Deconv(deconv) => deconv.groups == 1,
            Op::MatMul { .. } => self.graph.shape(node.output).len() == 2,
            _ => false,
        };
        let mut nodes = self.walk(value, |node| !mixes(node));
        // After these, a few channels may be the whole of a branch, or a part of a picture.
        let regroups = |node: &&Node| node.rearranges() || matches!(node.op, Op::Concat { .. } | Op::Gather { .. });
        let regrouping: Vec<_> = nodes.iter().map(|&at| &self.graph.nodes[at]).filter(regroups).collect();
        nodes.extend(regrouping.iter().flat_map(|node| self.step(node.output)));
        nodes
    }

    /// The nodes of the step whose results reach `value` as they are, with those that only move them there.
    pub fn last_nodes(&self, value: ValueId) -> impl Iterator<Item = &Node> {
        let moves = |node: &Node| node.rearranges() || matches!(node.op, Op::Concat { .. });
        self.walk(value, moves).into_iter().map(|position| &self.graph.nodes[position])
    }

    fn walk(&self, value: ValueId, passes_through: impl Fn(&Node) -> bool) -> Nodes {
        let (mut nodes, mut pending) = (Nodes::new(), vec![value]);
        while let Some(value) = pending.pop() {
            if let Some(position) = self.producers[value.0].filter(|&position| nodes.insert(position)) {
                let node = &self.graph.nodes[position];
                pending.extend(node.inputs.iter().filter(|id| !self.known.contains_key(id) && passes_through(node)));
            }
        }
        nodes
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers[value.0].map(|position| &self.graph.nodes[position])
    }

    /// The known tensors that the nodes read.
    pub fn sources(&self, nodes: &Nodes) -> BTreeSet<ValueId> {
        let read = nodes.iter().flat_map(|&position| &self.graph.nodes[position].inputs);
        read.filter(|id| self.known.contains_key(id)).copied().collect()
    }

    /// Never empty, unless `nodes` is.
    pub fn layers(&self, nodes: &Nodes) -> Vec<String> {
        let (nodes, mut seen) = (nodes.iter().map(|&position| &self.graph.nodes[position]), HashSet::new());
        // A rounding that was added has no layer, and is named only if it stands alone.
        let has_layers = nodes.clone().any(|node| !node.layers.is_empty());
        let names =
            nodes.filter(|node| !has_layers || !node.layers.is_empty()).flat_map(|it| self.graph.layer_names(it));
        names.filter(|name| seen.insert(name.clone())).collect()
    }
}

/// Keeps the suspects that fit a piece of evidence, unless none does: then there is more than one fault.
pub fn keep(suspects: &mut Nodes, fits: impl Fn(&usize) -> bool) {
    if suspects.iter().any(&fits) {
        suspects.retain(fits);
    }
}
