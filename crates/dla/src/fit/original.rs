//! The network before any rewrite, for the rewrites that look at more than one layer.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Graph, Node, Op, ValueId};

pub struct Original<'a> {
    pub graph: &'a Graph,
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
    /// The positions of the nodes that read each value.
    readers: Vec<Vec<usize>>,
    /// Whether a layer with weights depends on each value.
    feeds_weights: Vec<bool>,
    /// For each value that has been dealt with, the time that it added to the network's.
    pub seconds: Vec<f64>,
}

impl<'a> Original<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let count = graph.values.len();
        let (mut readers, mut feeds_weights) = (vec![Vec::new(); count], vec![false; count]);
        for (position, node) in graph.nodes.iter().enumerate().rev() {
            for input in &node.inputs {
                readers[input.0].push(position);
                feeds_weights[input.0] |= node.is_weighted() || feeds_weights[node.output.0];
            }
        }
        let (producers, uses) = (graph.producers(), graph.use_counts());
        Self { graph, producers, uses, readers, feeds_weights, seconds: vec![0.0; count] }
    }

    pub fn producer(&self, value: ValueId) -> Option<&'a Node> {
        Some(&self.graph.nodes[self.producers[value.0]?])
    }

    /// The value before any reshapes.
    pub fn root(&self, x: ValueId) -> ValueId {
        let earlier = |&x: &ValueId| Some(self.producer(x).filter(|it| matches!(it.op, Op::Reshape { .. }))?.inputs[0]);
        std::iter::successors(Some(x), earlier).last().unwrap_or(x)
    }

    /// The shape as it is broadcast, with leading extents of 1.
    pub fn shape_with_rank(&self, x: ValueId, rank: usize) -> Vec<usize> {
        let shape = self.graph.shape(x);
        [&vec![1; rank.saturating_sub(shape.len())], shape].concat()
    }

    /// In running order.
    pub fn readers(&self, value: ValueId) -> impl Iterator<Item = &'a Node> {
        self.readers[value.0].iter().rev().map(|&position| &self.graph.nodes[position])
    }

    pub fn feeds_weights(&self, value: ValueId) -> bool {
        self.feeds_weights[value.0]
    }

    pub fn is_output(&self, value: ValueId) -> bool {
        self.uses[value.0] > self.readers[value.0].len()
    }

    /// The time saved if `node` does the work of the nodes that give these values: none, if anything else reads one.
    pub fn saving(&self, node: &Node, absorbed: &[ValueId]) -> f64 {
        let mut seen = HashSet::new();
        let absorbed: Vec<_> = absorbed.iter().copied().filter(|&it| it != node.output && seen.insert(it)).collect();
        let mut reads = HashMap::<_, usize>::new();
        let nodes = absorbed.iter().filter_map(|&value| self.producer(value)).chain([node]);
        nodes.flat_map(|node| &node.inputs).for_each(|&input| *reads.entry(input).or_default() += 1);
        match absorbed.iter().all(|value| reads.get(value) == Some(&self.uses[value.0])) {
            true => absorbed.iter().map(|value| self.seconds[value.0]).sum(),
            false => 0.0,
        }
    }
}
