//! What a model file says of itself, before anything is lowered.

use std::collections::BTreeMap;

use tenon_ir::DType;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    /// Such as `onnx`.
    pub format: String,
    /// The program that wrote the file.
    pub producer: String,
    pub opset: Option<i64>,
    pub inputs: Vec<DeclaredTensor>,
    pub outputs: Vec<DeclaredTensor>,
    /// How many layers use each operator.
    pub operators: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredTensor {
    pub name: String,
    /// `None` if the file gives no type, or one that tenon does not have.
    pub dtype: Option<DType>,
    /// Each extent is a number, a symbol or `?`. `None` if even the rank is open.
    pub shape: Option<Vec<String>>,
}

impl DeclaredTensor {
    /// Whether the rank or any extent is left open.
    pub fn is_open(&self) -> bool {
        self.extents().is_none_or(|extents| extents.contains(&None))
    }

    /// The extents, where they are numbers.
    pub(crate) fn extents(&self) -> Option<Vec<Option<usize>>> {
        self.shape.as_ref().map(|shape| shape.iter().map(|extent| extent.parse().ok()).collect())
    }

    pub(crate) fn describe(&self) -> String {
        match &self.shape {
            Some(shape) => format!("`{}` [{}]", self.name, shape.join(", ")),
            None => format!("`{}` (no declared shape)", self.name),
        }
    }
}
