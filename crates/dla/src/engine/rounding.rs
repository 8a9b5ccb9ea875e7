//! A network that rounds where the DLA does, for the CPU to run.

use std::collections::HashMap;

use tenon_ir::{Binary, DType, Epilogue, Graph, Grid, LayerId, Node, Op, Result, Tensor, TensorType, Unary, ValueId};
use tenon_runtime::Precision;

use super::Compiler;

/// A table's error does not shrink with the result. It ends at -8, where the sigmoid is still 3e-4 and SiLU -3e-3.
const TABLE_ERROR: f32 = 1e-3;

impl Compiler {
    /// Rounds the inputs of a part, its weights, and the result of every node.
    pub fn with_roundings(&self, part: &Graph) -> Result<Graph> {
        let mut graph = Graph { nodes: Vec::new(), ..part.clone() };
        let mut rounded = HashMap::new();
        for mut node in part.nodes.iter().cloned() {
            for input in
                node.inputs.iter_mut().filter(|input| part.inputs.contains(input) && self.rounds(part, **input))
            {
                *input = *rounded.entry(*input).or_insert_with(|| {
                    let result = twin(&mut graph, *input, DType::F32);
                    self.round(&mut graph, *input, [*input, result], &node.layers);
                    result
                });
            }
            if self.precision == Precision::Fp16
                && node.is_weighted()
                && let Some(weights) = part.constant(node.inputs[1])
            {
                node.inputs[1] = graph.add_constant("", weights.cast(DType::F16).cast(weights.dtype()));
            }
            let (result, layers) = (node.output, node.layers.clone());
            if self.rounds(part, result) {
                let raw = twin(&mut graph, result, DType::F32);
                graph.nodes.push(Node { output: raw, ..node });
                self.round(&mut graph, result, [raw, result], &layers);
            } else {
                graph.nodes.push(node);
            }
        }
        tenon_quant::round_weights(&mut graph)?;
        graph.remove_dead_code();
        Ok(graph)
    }

    fn rounds(&self, graph: &Graph, value: ValueId) -> bool {
        graph[value].ty.dtype == DType::F32 && (self.precision == Precision::Fp16 || self.grid(value).is_some())
    }

    fn grid(&self, value: ValueId) -> Option<Grid> {
        let is_known = value.0 < self.inner.graph().values.len();
        is_known.then(|| self.inner.step(value))?.map(Grid::symmetric).filter(|grid| grid.is_valid())
    }

    /// Computes `to` by rounding `from` as `value` is rounded.
    fn round(&self, graph: &mut Graph, value: ValueId, [from, to]: [ValueId; 2], layers: &[LayerId]) {
        let node = |op, input, output| Node {
            op,
            inputs: vec![input],
            output,
            epilogue: Epilogue::default(),
            layers: layers.into(),
        };
        match self.grid(value) {
            Some(grid) => graph.nodes.push(node(Op::Quantize(grid), from, to)),
            None => {
                let half = twin(graph, value, DType::F16);
                graph.nodes.extend([node(Op::Cast(DType::F16), from, half), node(Op::Cast(DType::F32), half, to)]);
            }
        }
    }
}

/// Adds what the DLA's tables can be off by to the result of each curved function.
pub(super) fn with_table_errors(part: &Graph) -> Result<Graph> {
    let mut graph = Graph { nodes: Vec::new(), ..part.clone() };
    let error = graph.add_constant("table error", Tensor::new(&[], vec![TABLE_ERROR])?);
    for node in part.nodes.iter().cloned() {
        use Unary::{Abs, Clip, LeakyRelu, Neg, Relu};
        if matches!(node.op, Op::Unary(function) if !matches!(function, Relu | Clip { .. } | LeakyRelu { .. } | Abs | Neg))
        {
            let exact = twin(&mut graph, node.output, DType::F32);
            let sum = Node { op: Op::Binary(Binary::Add), inputs: vec![exact, error], ..node.clone() };
            graph.nodes.extend([Node { output: exact, ..node }, sum]);
        } else {
            graph.nodes.push(node);
        }
    }
    Ok(graph)
}

fn twin(graph: &mut Graph, value: ValueId, dtype: DType) -> ValueId {
    graph.add_value(graph[value].name.clone(), TensorType::new(dtype, graph.shape(value)))
}
