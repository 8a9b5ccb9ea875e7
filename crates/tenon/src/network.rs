//! A model as it was read, before any optimisation.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_formats::{DeclaredTensor, ImportOptions};
use tenon_ir::{CustomLayer, Error, Graph, Node, Op, Result, Tensor, TensorType, text};
use tenon_runtime::Variant;

use crate::origin::{Origin, in_file};
use crate::shapes::{self, Batches};
use crate::{Port, ShapeSet};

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
pub struct LoadOptions(ImportOptions, Option<Batches>);

impl LoadOptions {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets an input's shape, whatever the model declares.
    ///
    /// Giving an input further shapes makes a network that takes any of them. The `n`th shapes of all the inputs go
    /// together, and an input with one shape keeps it.
    pub fn shape<'a>(mut self, input: impl Into<Option<&'a str>>, shape: &[usize]) -> Self {
        self.0.shapes.push((input.into().map(String::from), shape.into()));
        self
    }

    /// Makes the network take any batch from `min` to `max`, at each of its shapes. `opt` is the usual one.
    ///
    /// The batch is the first dimension of the inputs that leave theirs open, or of all the inputs if none does.
    pub fn batch_range(self, min: usize, opt: usize, max: usize) -> Self {
        Self(self.0, Some(Batches { min, opt, max }))
    }

    /// Supplies an operator, under its name in the model. It takes the place of any that tenon has by that name.
    pub fn custom_layer(mut self, operator: &str, layer: Arc<dyn CustomLayer>) -> Self {
        self.0.custom_layers.0.insert(operator.into(), layer);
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

/// A model at one or more sets of fixed shapes. All but [`Self::shapes`] describe it at the first.
#[derive(Clone, Debug)]
pub struct Network {
    pub(crate) variants: Vec<Variant>,
    /// Empty if it has no file.
    pub(crate) path: PathBuf,
    /// The model and its Caffe weights, by paths that hold in any working directory.
    pub(crate) files: Vec<PathBuf>,
    /// Kept only if there is no file to read them from again.
    pub(crate) declared_inputs: Vec<DeclaredTensor>,
}

impl Network {
    /// Reads a model, whose format is recognised by its content.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &LoadOptions::new())
    }

    pub fn load_with(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        Self::read(&Origin::File(path.as_ref()), options)
    }

    /// As [`Self::load_with`], from a file's contents. An ONNX model must hold its own weights.
    pub fn from_bytes(bytes: Vec<u8>, options: &LoadOptions) -> Result<Self> {
        Self::read(&Origin::Memory(bytes.into()), options)
    }

    pub(crate) fn read(origin: &Origin<'_>, options: &LoadOptions) -> Result<Self> {
        origin.refuse_tensorrt()?;
        let variants = shapes::import(origin, &options.0, options.1)?;
        let declared_inputs = if let Origin::File(_) = origin { Vec::new() } else { origin.declared_inputs()? };
        let files = [origin.path()].into_iter().chain(options.0.weights.as_deref());
        let files = files.filter_map(|path| std::path::absolute(path).ok()).collect();
        Ok(Self { variants, path: origin.path().into(), files, declared_inputs })
    }

    /// Other graphs, whose faults are laid to this network's file.
    pub(crate) fn with_variants(&self, variants: Vec<Variant>) -> Self {
        Self {
            variants,
            path: self.path.clone(),
            files: self.files.clone(),
            declared_inputs: self.declared_inputs.clone(),
        }
    }

    /// For tenon's own crates; not part of the stable interface.
    #[doc(hidden)]
    pub fn graph(&self) -> &Graph {
        &self.variants[0].graph
    }

    /// Makes an NHWC input take NCHW. For tenon's own crates; not part of the stable interface.
    #[doc(hidden)]
    pub fn take_channels_first(&mut self, input: &str) -> Result<()> {
        for Variant { graph, .. } in &mut self.variants {
            let position = graph.inputs.iter().position(|&id| graph[id].name == input);
            let found = position.map(|position| (position, graph.inputs[position]));
            let Some((position, last, &[batch, height, width, channels])) =
                found.map(|(position, id)| (position, id, graph.shape(id)))
            else {
                return Err(Error::internal(format!("`{input}` is not an input with four dimensions")));
            };
            let first = graph.add_value(input, TensorType::new(graph[last].ty.dtype, [batch, channels, height, width]));
            graph.inputs[position] = first;
            graph.values[last.0].name = format!("{input}/nhwc");
            // The importer has usually turned the input already, and no pass would cancel the two.
            let to_first = Op::Transpose { order: vec![0, 3, 1, 2] };
            let turns = graph.nodes.extract_if(.., |node| node.op == to_first && node.inputs == [last]);
            let turned: Vec<_> = turns.map(|node| node.output).collect();
            let outputs = graph.outputs.iter_mut().map(|output| &mut output.value);
            let uses = graph.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(outputs);
            uses.filter(|id| turned.contains(id)).for_each(|id| *id = first);
            if graph.use_counts()[last.0] > 0 {
                let (op, inputs) = (Op::Transpose { order: vec![0, 2, 3, 1] }, vec![first]);
                graph
                    .nodes
                    .insert(0, Node { op, inputs, output: last, epilogue: Default::default(), layers: Vec::new() });
            }
        }
        Ok(())
    }

    /// Its engines repeat this whenever they are loaded. For tenon's own crates; not part of the stable interface.
    #[doc(hidden)]
    pub fn add_notice(&mut self, notice: String) {
        self.variants[0].graph.source.notices.push(notice);
    }

    /// Never empty.
    pub fn shapes(&self) -> Vec<ShapeSet> {
        ShapeSet::all(&self.variants)
    }

    pub fn inputs(&self) -> Vec<Port> {
        Port::inputs(self.graph())
    }

    pub fn outputs(&self) -> Vec<Port> {
        Port::outputs(self.graph())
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
        self.graph().source.layers.iter().map(layer).collect()
    }

    /// What a user should be told about how the model was read.
    pub fn notices(&self) -> &[String] {
        &self.graph().source.notices
    }

    /// Writes the network as an ONNX model, with the names of its layers and tensors. Returns the opset used: the one
    /// given, or else the lowest from 13 up that the network needs.
    pub fn save_onnx(&self, path: impl AsRef<Path>, opset: Option<u32>) -> Result<u32> {
        let mut graph = self.graph().clone();
        tenon_quant::spell_out_weights(&mut graph, true)?;
        tenon_formats::export_onnx(&graph, path.as_ref(), opset).map_err(|error| in_file(error, &self.path))
    }

    /// The size of the weights and other constants.
    pub fn weight_bytes(&self) -> usize {
        weight_bytes(&self.variants)
    }

    /// The graph in tenon's own operators, without its large constants. For people to read: the form may change.
    pub fn to_text(&self) -> String {
        text::print(self.graph(), 8)
    }
}

/// Constants that share their data count once.
pub(crate) fn weight_bytes(variants: &[Variant]) -> usize {
    let constants =
        variants.iter().flat_map(|variant| &variant.graph.values).filter_map(|value| value.constant.as_ref());
    let distinct: HashSet<_> = constants.map(|tensor| (tensor.bytes().as_ptr(), tensor.bytes().len())).collect();
    distinct.iter().map(|(_, bytes)| bytes).sum()
}
