//! A network: values, and the nodes that compute them in order.
//!
//! A [`ValueId`] denotes the same tensor for a graph's whole life. Passes add values and stop computing others, but
//! never renumber or redefine one, so an optimised graph can be checked against its original value by value.

use std::collections::HashMap;
use std::ops::{Index, Range};

use serde::{Deserialize, Serialize};

use crate::{Custom, Epilogue, Op, Result, Source, Tensor, TensorType, infer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ValueId(pub usize);

/// A position in [`Source::layers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LayerId(pub usize);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// The source's name for the tensor, where it has one. Need not be unique.
    pub name: String,
    pub ty: TensorType,
    /// Engine files store the data apart from the graph.
    #[serde(skip)]
    pub constant: Option<Tensor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub output: ValueId,
    #[serde(default, skip_serializing_if = "Epilogue::is_empty")]
    pub epilogue: Epilogue,
    /// The source layers whose work this node does, first to last.
    pub layers: Vec<LayerId>,
}

impl Node {
    /// The inputs of the operator itself, without the residual.
    pub fn operands(&self) -> &[ValueId] {
        &self.inputs[..self.inputs.len().saturating_sub(usize::from(self.epilogue.residual))]
    }

    /// Whether the operands are a tensor, weights and a bias: a convolution, a deconvolution or a dense layer.
    pub fn is_weighted(&self) -> bool {
        matches!(self.op.inner(), Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. }) && self.operands().len() == 3
    }

    pub fn takes_epilogue(&self) -> bool {
        self.is_weighted() || matches!(self.op.inner(), Op::Pool(_) | Op::Binary(_))
    }

    pub fn residual(&self) -> Option<ValueId> {
        self.inputs.last().copied().filter(|_| self.epilogue.residual)
    }
}

/// An output has a name of its own, because two outputs, or an input and an output, may be one value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub name: String,
    pub value: ValueId,
    #[serde(default)]
    pub role: OutputRole,
}

/// Only results are shown to the user. The others are scalars that the runtime reads after each run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputRole {
    #[default]
    Result,
    /// An integer: how much of this axis is in use in the result of the same name, whose shape is only a bound.
    Count { axis: usize },
    /// A boolean. If it is false, the run fails with this message about the layer whose name the output has.
    Check { message: String },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    pub values: Vec<Value>,
    pub nodes: Vec<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<Output>,
    pub source: Source,
}

impl Index<ValueId> for Graph {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.values[id.0]
    }
}

impl Graph {
    /// Adds a value that nothing computes yet.
    pub fn add_value(&mut self, name: impl Into<String>, ty: TensorType) -> ValueId {
        self.values.push(Value { name: name.into(), ty, constant: None });
        ValueId(self.values.len() - 1)
    }

    pub fn add_input(&mut self, name: impl Into<String>, ty: TensorType) -> Result<ValueId> {
        ty.check_limits()?;
        let id = self.add_value(name, ty);
        self.inputs.push(id);
        Ok(id)
    }

    pub fn add_constant(&mut self, name: impl Into<String>, tensor: Tensor) -> ValueId {
        let id = self.add_value(name, tensor.ty().clone());
        self.values[id.0].constant = Some(tensor);
        id
    }

    /// Appends a node and returns its output, or says why the inputs do not suit the operator.
    pub fn add_node(
        &mut self,
        name: impl Into<String>,
        op: Op,
        inputs: &[ValueId],
        layers: &[LayerId],
    ) -> Result<ValueId> {
        let ty = infer(&op, &self.types(inputs))?;
        let output = self.add_value(name, ty);
        self.nodes.push(Node {
            op,
            inputs: inputs.into(),
            output,
            epilogue: Epilogue::default(),
            layers: layers.into(),
        });
        Ok(output)
    }

    /// Appends a custom layer, and returns its outputs.
    pub fn add_custom(
        &mut self,
        name: &str,
        custom: Custom,
        inputs: &[ValueId],
        layers: &[LayerId],
    ) -> Result<Vec<ValueId>> {
        let types = custom.outputs().to_vec();
        let packed = self.add_node(name, Op::Custom(custom.into()), inputs, layers)?;
        let unpack = |(place, ty): (Range<usize>, &TensorType)| {
            self.add_node(name, Op::Unpack { start: place.start, ty: ty.clone() }, &[packed], layers)
        };
        Custom::places(&types).zip(&types).map(unpack).collect()
    }

    pub fn add_output(&mut self, name: impl Into<String>, value: ValueId) {
        self.outputs.push(Output { name: name.into(), value, role: OutputRole::Result });
    }

    /// The outputs that the user sees, with their positions among all the outputs.
    pub fn results(&self) -> impl Iterator<Item = (usize, &Output)> {
        self.outputs.iter().enumerate().filter(|(_, output)| output.role == OutputRole::Result)
    }

    /// Every axis whose size depends on the data: its result's name, the axis, and the value that counts it.
    pub fn counts(&self) -> impl DoubleEndedIterator<Item = (&str, usize, ValueId)> {
        self.outputs.iter().filter_map(|output| match output.role {
            OutputRole::Count { axis } => Some((output.name.as_str(), axis, output.value)),
            _ => None,
        })
    }

    /// The first such axis of each result that has one.
    pub fn counted_axes(&self) -> HashMap<&str, usize> {
        self.counts().rev().map(|(result, axis, _)| (result, axis)).collect()
    }

    pub fn shape(&self, id: ValueId) -> &[usize] {
        &self[id].ty.shape
    }

    pub fn constant(&self, id: ValueId) -> Option<&Tensor> {
        self[id].constant.as_ref()
    }

    pub fn types(&self, ids: &[ValueId]) -> Vec<&TensorType> {
        ids.iter().map(|&id| &self[id].ty).collect()
    }

    /// How often each value is read, by nodes or as an output.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.values.len()];
        let outputs = self.outputs.iter().map(|output| &output.value);
        self.nodes.iter().flat_map(|node| &node.inputs).chain(outputs).for_each(|id| counts[id.0] += 1);
        counts
    }

    /// For each value, the position of the node that computes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        self.nodes.iter().enumerate().for_each(|(position, node)| producers[node.output.0] = Some(position));
        producers
    }

    /// What the user calls a node: its source layers, or its output if it has none.
    pub fn layer_names(&self, node: &Node) -> Vec<String> {
        match node.layers.is_empty() {
            true => vec![self[node.output].name.clone()],
            false => node.layers.iter().map(|id| self.source.layers[id.0].name.clone()).collect(),
        }
    }

    /// The name by which a diagnostic refers to a node.
    pub fn layer_name(&self, node: &Node) -> String {
        self.layer_names(node).swap_remove(0)
    }

    /// Drops the nodes, and the data of the constants, on which no output depends.
    pub fn remove_dead_code(&mut self) {
        let mut live = vec![false; self.values.len()];
        self.outputs.iter().for_each(|output| live[output.value.0] = true);
        for node in self.nodes.iter().rev() {
            if live[node.output.0] {
                node.inputs.iter().for_each(|id| live[id.0] = true);
            }
        }
        self.nodes.retain(|node| live[node.output.0]);
        self.values.iter_mut().zip(live).filter(|(_, live)| !live).for_each(|(value, _)| value.constant = None);
    }
}
