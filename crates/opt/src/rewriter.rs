//! Walks a graph once, letting a rule replace each node and absorb the nodes that feed it.

use std::collections::HashMap;

use tenon_ir::{Graph, Node, Result, ValueId};

use crate::Rule;

/// The self-test evaluates a fused node's layers recursively, so their number must be bounded.
const MAX_FUSED_NODES: usize = 32;

pub(crate) struct Rewriter<'a> {
    pub graph: &'a mut Graph,
    /// For each value, the position of its node and how many nodes were fused to make that.
    producers: HashMap<ValueId, (usize, usize)>,
    /// Counted before the pass. A rule that adds a reader of a value must retire one too.
    uses: Vec<usize>,
    absorbed: usize,
}

impl<'a> Rewriter<'a> {
    pub fn apply(graph: &'a mut Graph, rule: Rule) -> Result<()> {
        let uses = graph.use_counts();
        let nodes = std::mem::take(&mut graph.nodes);
        let mut rewriter = Self { graph, producers: HashMap::new(), uses, absorbed: 0 };
        for node in nodes {
            let name = rewriter.graph.layer_name(&node);
            if let Some(node) = rule(&mut rewriter, node).map_err(|error| error.layer(name))? {
                rewriter.push(node);
            }
        }
        Ok(())
    }

    pub fn push(&mut self, node: Node) {
        self.producers.insert(node.output, (self.graph.nodes.len(), std::mem::take(&mut self.absorbed) + 1));
        self.graph.nodes.push(node);
    }

    /// For a node that is gone. Frees the constants that nothing else reads, so that a long chain holds only its end.
    pub fn release_inputs(&mut self, node: &Node) {
        for input in &node.inputs {
            self.uses[input.0] -= 1;
            if self.uses[input.0] == 0 {
                self.graph.values[input.0].constant = None;
            }
        }
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers.get(&value).map(|&(position, _)| &self.graph.nodes[position])
    }

    /// The node that computes `value`, if only one reader wants its result.
    pub fn private_producer(&self, value: ValueId) -> Option<&Node> {
        let &(position, fused) = self.producers.get(&value)?;
        (self.uses.get(value.0) == Some(&1) && fused < MAX_FUSED_NODES).then(|| &self.graph.nodes[position])
    }

    /// A copy of `value`'s producer that stands for `consumer` too. The original is left for dead-code removal.
    pub fn absorb(&mut self, value: ValueId, consumer: &Node) -> Node {
        let (position, fused) = self.producers[&value];
        self.absorbed += fused;
        let mut node = self.graph.nodes[position].clone();
        node.output = consumer.output;
        node.layers.extend(&consumer.layers);
        node.layers.dedup();
        node
    }
}
