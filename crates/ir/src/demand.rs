//! What a graph asks of the machine, held to the limits.

use crate::limits::Limit;
use crate::{Graph, Node, Op, Result, Value};

/// Counts a graph's nodes and work as it grows, so that one past a limit is refused before the rest is made.
#[derive(Default)]
pub struct Demand {
    nodes: usize,
    work: usize,
}

impl Demand {
    /// For a whole graph that has been verified.
    pub fn check(graph: &Graph) -> Result<()> {
        graph.inputs.iter().try_for_each(|&id| Self::check_tensor(&graph[id]))?;
        let mut demand = Self::default();
        graph.nodes.iter().try_for_each(|node| demand.add(graph, node).map_err(|it| it.layer(graph.layer_name(node))))
    }

    pub fn check_tensor(value: &Value) -> Result<()> {
        Limit::TENSOR.check(value.ty.bytes(), format_args!("the tensor {}", value.ty))
    }

    pub fn add(&mut self, graph: &Graph, node: &Node) -> Result<()> {
        let result = &graph[node.output];
        Self::check_tensor(result)?;
        self.nodes += 1;
        self.work = self.work.saturating_add(result.ty.elements().saturating_mul(graph.reads_per_element(node)));
        Limit::NODES.check(self.nodes, "the network")?;
        Limit::WORK.check(self.work, "one run")
    }
}

impl Graph {
    /// Roughly how much work the reference does for one element of a node's result.
    pub fn reads_per_element(&self, node: &Node) -> usize {
        let x = self.shape(node.inputs[0]);
        match node.op.inner() {
            Op::Reshape { .. } => 0,
            Op::Conv(_) | Op::Deconv(_) => self[node.inputs[1]].ty.elements() / self.shape(node.output)[1],
            Op::Pool(pool) => pool.window.kernel.iter().product(),
            Op::Lrn(lrn) => lrn.size,
            Op::MatMul { .. } => x[x.len() - 1],
            Op::ArgSort { axis, count, .. } => x[*axis] / (*count).max(1),
            Op::Suppress(_) => x[2],
            Op::Reduce { axes, .. } => axes.iter().map(|&axis| x[axis]).product(),
            Op::RoiAlign(align) => align.samples.max(1).pow(2),
            _ => 1,
        }
    }

    /// The most that inputs and computed tensors take at once, if each is whole and lives until its last reader.
    pub fn peak_bytes(&self) -> usize {
        let mut live: usize = self.inputs.iter().map(|&id| self[id].ty.bytes()).sum();
        let (mut peak, mut uses_left) = (live, self.use_counts());
        for node in &self.nodes {
            live += self[node.output].ty.bytes();
            peak = peak.max(live);
            for &id in node.inputs.iter().filter(|&&id| self.constant(id).is_none()) {
                uses_left[id.0] -= 1;
                live -= if uses_left[id.0] == 0 { self[id].ty.bytes() } else { 0 };
            }
        }
        peak
    }
}
