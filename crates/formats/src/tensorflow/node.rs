//! One node of a decoded graph, in the form that GraphDef and UFF share.

use std::collections::BTreeMap;
use std::fmt;

use tenon_ir::{Attribute, DType, Result, Tensor};

use crate::DeclaredTensor;

#[derive(Default)]
pub(super) struct Node {
    pub name: String,
    pub op: String,
    pub inputs: Vec<Edge>,
    /// Nodes that must run first, but whose results are not read.
    pub controls: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
    /// Set for the graph's inputs.
    pub declared: Option<DeclaredTensor>,
    /// Set for constants. A fault in one matters only if it is used.
    pub contents: Option<Result<Contents>>,
}

#[derive(Clone)]
pub(super) enum Contents {
    Whole(Tensor),
    /// The first elements of a tensor. The last of them fills the rest.
    Abridged {
        head: Tensor,
        shape: Vec<usize>,
    },
    Text(String),
}

/// One result of a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Edge {
    pub node: String,
    pub port: usize,
}

impl Edge {
    pub fn first(node: &str) -> Self {
        Self { node: node.into(), port: 0 }
    }

    /// Reads `node` or `node:port`.
    pub fn parse(text: &str) -> Self {
        let numbered = text.rsplit_once(':').and_then(|(node, port)| Some((node, port.parse().ok()?)));
        numbered.map_or_else(|| Self::first(text), |(node, port)| Self { node: node.into(), port })
    }
}

impl fmt::Display for Edge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.port == 0 { f.write_str(&self.node) } else { write!(f, "{}:{}", self.node, self.port) }
    }
}

impl Node {
    /// The names of the nodes that must run before this one.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.inputs.iter().map(|edge| edge.node.as_str()).chain(self.controls.iter().map(String::as_str))
    }
}

/// TensorFlow's names for the element types, which is how attributes record them.
const TYPE_NAMES: [(&str, DType); 13] = [
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
    ("float32", DType::F32),
    ("float64", DType::F64),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("uint8", DType::U8),
    ("uint16", DType::U16),
    ("uint32", DType::U32),
    ("uint64", DType::U64),
    ("bool", DType::Bool),
];

pub(super) fn dtype_named(name: &str) -> Result<DType> {
    let found = TYPE_NAMES.iter().find(|known| known.0 == name).map(|known| known.1);
    found.ok_or_else(|| crate::refusals::unsupported(format!("elements of type {name} are not supported")))
}

/// An input as its `dtype` and `shape` attributes declare it.
pub(super) fn declare(name: &str, attributes: &BTreeMap<String, Attribute>) -> DeclaredTensor {
    let extent = |&extent: &i64| if extent < 0 { "?".into() } else { extent.to_string() };
    DeclaredTensor {
        name: name.into(),
        dtype: match attributes.get("dtype") {
            Some(Attribute::Text(name)) => dtype_named(name).ok(),
            _ => None,
        },
        shape: match attributes.get("shape") {
            Some(Attribute::Ints(extents)) => Some(extents.iter().map(extent).collect()),
            _ => None,
        },
    }
}
