//! The INT8 step of every tensor: from the scales where they name it, and otherwise from the tensors around it.

use std::collections::BTreeMap;

use tenon_ir::{Binary, Graph, Grid, Node, Op, Pool, PoolKind, Reduction, Unary, ValueId};
use tenon_quant::source_tensors;

/// Past this, the sigmoid and its relatives no longer change in eight bits.
const SATURATED: f32 = 8.0;

#[derive(Clone, Debug)]
pub(crate) struct Steps {
    steps: Vec<Option<f32>>,
    /// Taken from a reader whose range may be smaller.
    is_borrowed: Vec<bool>,
}

/// The step on which these numbers fill the signed grid.
pub(crate) fn step_of(numbers: impl IntoIterator<Item = f32>) -> f32 {
    Some(largest(numbers) / 127.0).filter(|step| step.is_normal()).unwrap_or(1.0)
}

pub(crate) fn largest(numbers: impl IntoIterator<Item = f32>) -> f32 {
    numbers.into_iter().fold(0.0, |largest, number| largest.max(number.abs()))
}

impl Steps {
    /// `graph` is the prepared form of `original`.
    pub fn new(graph: &Graph, original: &Graph, scales: &BTreeMap<String, f32>) -> Self {
        let count = graph.values.len();
        let mut all = Self { steps: vec![None; count], is_borrowed: vec![false; count] };
        for (name, id) in source_tensors(original).into_iter().rev() {
            all.steps[id.0] =
                scales.get(&name).copied().filter(|&step| Grid::symmetric(step).is_valid()).or(all.get(id));
        }
        all.spread_forward(graph);
        for node in graph.nodes.iter().rev() {
            let Some((step, is_borrowed)) = all.input_step(node) else { continue };
            for id in node.inputs.iter().filter(|id| graph.constant(**id).is_none()) {
                if all.get(*id).is_none() {
                    (all.steps[id.0], all.is_borrowed[id.0]) = (Some(step), is_borrowed);
                }
            }
        }
        all.spread_forward(graph);
        all
    }

    pub fn get(&self, id: ValueId) -> Option<f32> {
        self.steps[id.0]
    }

    pub fn is_borrowed(&self, id: ValueId) -> bool {
        self.is_borrowed[id.0]
    }

    fn spread_forward(&mut self, graph: &Graph) {
        for node in &graph.nodes {
            let (own, derived) = (self.get(node.output), self.bound(graph, node).map(|bound| step_of([bound])));
            // A step of its own would only round the same values again.
            let same = self.get(node.inputs[0]).filter(|_| only_selects(node));
            self.steps[node.output.0] = same.or(own).or(derived);
        }
    }

    /// What no result of a node can exceed.
    fn bound(&self, graph: &Graph, node: &Node) -> Option<f32> {
        let input = |position: usize| match graph.constant(node.inputs[position]) {
            Some(constant) => Some(largest(constant.to_f32().iter().copied())),
            None => self.get(node.inputs[position]).map(|step| step * 127.0),
        };
        Some(match &node.op {
            Op::Unary(Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Tanh | Unary::Erf) => 1.0,
            Op::Unary(Unary::Clip { min, max }) => input(0)?.max(*min).max(-max).min(largest([*min, *max])),
            Op::Unary(Unary::LeakyRelu { slope }) => input(0)? * slope.abs().max(1.0),
            Op::Unary(Unary::Softplus) => input(0)? + std::f32::consts::LN_2,
            Op::Binary(Binary::Add | Binary::Sub) => input(0)? + input(1)?,
            Op::Binary(Binary::Mul) => input(0)? * input(1)?,
            Op::Binary(Binary::Div) => {
                input(0)? * largest(graph.constant(node.inputs[1])?.to_f32().iter().map(|n| n.recip()))
            }
            Op::Binary(Binary::Prelu) => input(0)? * input(1)?.max(1.0),
            Op::Binary(Binary::Max | Binary::Min) | Op::Concat { .. } => {
                largest((0..node.inputs.len()).map(input).collect::<Option<Vec<_>>>()?)
            }
            Op::Pad { value, .. } => input(0)?.max(value.abs()),
            Op::Lrn(lrn) => input(0)? * lrn.bias.powf(-lrn.beta),
            Op::Unary(_) | Op::Pool(_) | Op::Reduce { kind: Reduction::Mean, .. } => input(0)?,
            _ => return None,
        })
    }

    /// A step for inputs that have none, as those of Caffe's layers that work in place, and whether it may be too fine.
    fn input_step(&self, node: &Node) -> Option<(f32, bool)> {
        match node.op {
            Op::Unary(Unary::Sigmoid | Unary::HardSigmoid { .. } | Unary::Tanh | Unary::Erf) => {
                Some((step_of([SATURATED]), false))
            }
            Op::Unary(Unary::Relu | Unary::Clip { .. }) | Op::Concat { .. } => Some((self.get(node.output)?, false)),
            _ if only_selects(node) => Some((self.get(node.output)?, false)),
            Op::Unary(_) | Op::Binary(_) => Some((self.get(node.output)?, true)),
            _ => None,
        }
    }
}

/// Whether every result is one of the first input's elements.
fn only_selects(node: &Node) -> bool {
    matches!(
        node.op,
        Op::Reshape { .. }
            | Op::Transpose { .. }
            | Op::Slice { .. }
            | Op::Expand { .. }
            | Op::Gather { .. }
            | Op::Resize(_)
            | Op::Cast(_)
            | Op::Pool(Pool { kind: PoolKind::Max, .. })
            | Op::Reduce { kind: Reduction::Max | Reduction::Min, .. }
    )
}
