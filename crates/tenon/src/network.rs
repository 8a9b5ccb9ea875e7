//! A model as it was read, before any optimisation.

use std::path::{Path, PathBuf};

use tenon_formats::ImportOptions;
use tenon_ir::{DType, Graph, Result, Tensor, TensorType, text};

/// An input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Port {
    fn new(name: &str, ty: &TensorType) -> Self {
        Self { name: name.into(), dtype: ty.dtype, shape: ty.shape.clone() }
    }

    pub(crate) fn inputs(graph: &Graph) -> Vec<Self> {
        graph.inputs.iter().map(|&id| Self::new(&graph[id].name, &graph[id].ty)).collect()
    }

    pub(crate) fn outputs(graph: &Graph) -> Vec<Self> {
        graph.results().map(|(_, output)| Self::new(&output.name, &graph[output.value].ty)).collect()
    }

    pub(crate) fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.shape.clone())
    }
}

/// A layer as the model's author wrote it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layer {
    pub name: String,
    /// In the spelling of the model's format.
    pub op: String,
    pub outputs: Vec<Port>,
}

/// How to read a model. Where an input's name is asked for, `None` means the only input.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions(ImportOptions);

impl LoadOptions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an input's shape, whatever the model declares.
    pub fn shape<'a>(mut self, input: impl Into<Option<&'a str>>, shape: &[usize]) -> Self {
        self.0.shapes.push((input.into().map(String::from), shape.into()));
        self
    }

    /// Sets only the dimensions that both the model and [`Self::shape`] leave open.
    pub fn shape_hint<'a>(mut self, input: impl Into<Option<&'a str>>, shape: &[usize]) -> Self {
        self.0.shape_hints.push((input.into().map(String::from), shape.into()));
        self
    }

    /// Gives the data that an input will have. If the input decides a shape, as a Reshape's target does, the network
    /// is fixed to that data, and a run with other data is an error. Otherwise this has no effect.
    pub fn value_hint<'a>(mut self, input: impl Into<Option<&'a str>>, value: &Tensor) -> Self {
        self.0.value_hints.push((input.into().map(String::from), value.clone()));
        self
    }

    /// The weights of a Caffe model.
    pub fn weights(mut self, path: impl AsRef<Path>) -> Self {
        self.0.weights = Some(path.as_ref().into());
        self
    }

    /// Allows seeded random weights for a model that has none, which is enough to time it. A notice says so.
    pub fn random_weights(mut self, allow: bool) -> Self {
        self.0.random_weights = allow;
        self
    }

    /// Makes a tensor or layer an output. If any is named, the model's own outputs are dropped.
    pub fn output(mut self, name: &str) -> Self {
        self.0.outputs.push(name.into());
        self
    }
}

/// A model with fixed shapes. Its weights are mapped from its file, which must not be rewritten in place meanwhile.
#[derive(Clone, Debug)]
pub struct Network {
    pub(crate) graph: Graph,
    pub(crate) path: PathBuf,
}

impl Network {
    /// Reads a model, whose format is recognised by its content.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::new())
    }

    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Ok(Self { graph: tenon_formats::import(path.as_ref(), &options.0)?, path: path.as_ref().into() })
    }

    pub fn inputs(&self) -> Vec<Port> {
        Port::inputs(&self.graph)
    }

    pub fn outputs(&self) -> Vec<Port> {
        Port::outputs(&self.graph)
    }

    /// In the order in which they run.
    pub fn layers(&self) -> Vec<Layer> {
        let layer = |layer: &tenon_ir::SourceLayer| Layer {
            name: layer.name.clone(),
            op: layer.op.clone(),
            outputs: layer
                .outputs
                .iter()
                .filter_map(|output| Some(Port::new(&output.name, output.ty.as_ref()?)))
                .collect(),
        };
        self.graph.source.layers.iter().map(layer).collect()
    }

    /// What a user should be told about how the model was read.
    pub fn notices(&self) -> &[String] {
        &self.graph.source.notices
    }

    /// Writes the network as an ONNX model, with the names of its layers and tensors. Returns the opset used: the one
    /// given, or else the lowest from 13 up that the network needs.
    pub fn save_onnx(&self, path: impl AsRef<Path>, opset: Option<u32>) -> Result<u32> {
        tenon_formats::export_onnx(&self.graph, path.as_ref(), opset).map_err(|error| error.file(&self.path))
    }

    /// The size of the weights and other constants.
    pub fn weight_bytes(&self) -> usize {
        weight_bytes(&self.graph)
    }

    /// The graph in tenon's own operators, without its large constants. For people to read: the form may change.
    pub fn to_text(&self) -> String {
        text::print(&self.graph, 8)
    }
}

pub(crate) fn weight_bytes(graph: &Graph) -> usize {
    graph.values.iter().filter_map(|value| value.constant.as_ref()).map(|tensor| tensor.bytes().len()).sum()
}
