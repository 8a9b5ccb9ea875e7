//! The model as its author wrote it, kept beside the graph that it was lowered to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::TensorType;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Such as `onnx`.
    pub format: String,
    /// The program that wrote the file.
    pub producer: String,
    /// The version of the format's operator set, if it has one.
    pub opset: Option<i64>,
    /// In the order in which they run, including those folded into constants.
    pub layers: Vec<SourceLayer>,
    /// What the user must be told whenever the network is built or loaded, such as that its weights are random.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceLayer {
    pub name: String,
    /// The operator, in the format's own spelling.
    pub op: String,
    pub attributes: BTreeMap<String, Attribute>,
    pub inputs: Vec<SourceOperand>,
    pub outputs: Vec<SourceOperand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceOperand {
    pub name: String,
    pub form: OperandForm,
    /// `None` if the operand is absent.
    pub ty: Option<TensorType>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperandForm {
    /// Computed when the network runs.
    Tensor,
    /// Stored in the file.
    Constant,
    /// Computed at build time from constants and shapes.
    Folded,
    /// An optional operand that was left out.
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    /// The data becomes a constant of the graph.
    Tensor(TensorType),
}
