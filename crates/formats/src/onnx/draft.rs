//! A model that a program puts together in memory. It is imported as a file's would be, so nothing is lowered twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use tenon_ir::{Attribute, CustomLayers, Error, Graph, OperandForm, Result, Tensor, TensorType, verify};

use super::{declared, import, inputs, proto, schema};
use crate::{DeclaredTensor, ImportOptions};

/// One layer, with its operands by name. An empty name is an optional input that is left out.
pub struct DraftLayer<'a> {
    pub name: &'a str,
    pub operator: &'a str,
    pub attributes: &'a BTreeMap<String, Attribute>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// The inputs that come with the layer.
    pub constants: Vec<(String, Tensor)>,
}

struct Known {
    ty: TensorType,
    /// Of a constant, and of what is computed from constants and shapes alone.
    data: Option<Tensor>,
}

/// A method that fails changes nothing.
#[derive(Default)]
pub struct Draft {
    graph: proto::Graph,
    tensors: HashMap<String, Known>,
}

impl Draft {
    /// Fixes what each operator means, so it can never change.
    pub const OPSET: i64 = 23;

    pub fn ty(&self, tensor: &str) -> &TensorType {
        &self.tensors[tensor].ty
    }

    pub fn inputs(&self) -> Vec<DeclaredTensor> {
        inputs(&self.graph).map(declared).collect()
    }

    pub fn add_input(&mut self, name: &str, ty: TensorType) -> Result<()> {
        self.check_new([name])?;
        ty.check_limits()?;
        self.graph.inputs.push(value_info(name, &ty)?);
        self.tensors.insert(name.into(), Known { ty, data: None });
        Ok(())
    }

    pub fn add_constant(&mut self, name: &str, data: Tensor) -> Result<()> {
        self.check_new([name])?;
        self.graph.initializers.push(initializer(name, &data)?);
        self.tensors.insert(name.into(), Known { ty: data.ty().clone(), data: Some(data) });
        Ok(())
    }

    /// Imports the layer by itself, which finds its faults and its outputs in a time that does not grow with the model.
    pub fn add_layer(&mut self, layer: DraftLayer<'_>, custom_layers: &CustomLayers) -> Result<()> {
        self.check_new(layer.outputs.iter().chain(layer.constants.iter().map(|(name, _)| name)).map(String::as_str))?;
        let node = proto::Node {
            inputs: layer.inputs,
            outputs: layer.outputs,
            name: layer.name.into(),
            op_type: layer.operator.into(),
            attributes: layer.attributes.iter().map(attribute).collect::<Result<_>>()?,
            ..Default::default()
        };
        let options = ImportOptions { custom_layers: custom_layers.clone(), ..ImportOptions::default() };
        let alone = import(&model(self.graph_of(&node, &layer.constants)?), Path::new(""), &options)?;
        let written = alone.source.layers.last().ok_or_else(|| Error::internal("the layer was not imported"))?;

        layer.constants.into_iter().try_for_each(|(name, data)| self.add_constant(&name, data))?;
        for (operand, (_, output)) in written.outputs.iter().zip(alone.results()) {
            let data = alone.constant(output.value).filter(|_| operand.form != OperandForm::Tensor).cloned();
            self.tensors.insert(output.name.clone(), Known { ty: alone[output.value].ty.clone(), data });
        }
        self.graph.nodes.push(node);
        Ok(())
    }

    pub fn add_output(&mut self, name: &str) {
        self.graph.outputs.push(proto::ValueInfo { name: name.into(), ..Default::default() });
    }

    /// The graph is verified and has no dead code.
    pub fn import(&self, options: &ImportOptions) -> Result<Graph> {
        if self.graph.outputs.is_empty() && options.outputs.is_empty() {
            return Err(Error::input("definition.output", "the network has no output")
                .help("mark at least one with `Definition::output`"));
        }
        if options.weights.is_some() {
            return Err(Error::input("option", "a defined network holds its own weights").help("give no file of them"));
        }
        let mut graph = import(&model(self.graph.clone()), Path::new(""), options)?;
        // No board's parser will meet this opset: a file that is written from the graph chooses its own.
        graph.source.opset = None;
        graph.remove_dead_code();
        verify(&graph).map(|()| graph)
    }

    fn check_new<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let fault = |name: &str| match name {
            "" => Some("a name cannot be empty".into()),
            _ => self.tensors.contains_key(name).then(|| format!("the name `{name}` is taken")),
        };
        Error::all(names.into_iter().find_map(fault).map(|message| {
            Error::input("definition.name", message).help("give each input, constant and layer a name of its own")
        }))
    }

    /// A graph of one node, which reads the tensors that are known as constants, and the others as inputs.
    fn graph_of(&self, node: &proto::Node, constants: &[(String, Tensor)]) -> Result<proto::Graph> {
        let outputs = node.outputs.iter().map(|name| proto::ValueInfo { name: name.clone(), ..Default::default() });
        let mut graph = proto::Graph { nodes: vec![node.clone()], outputs: outputs.collect(), ..Default::default() };
        graph.initializers = constants.iter().map(|(name, data)| initializer(name, data)).collect::<Result<_>>()?;
        let mut seen = HashSet::new();
        for name in node.reads().filter(|name| seen.insert(*name)) {
            match self.tensors.get(name) {
                Some(Known { data: Some(data), .. }) => graph.initializers.push(initializer(name, data)?),
                Some(Known { ty, .. }) => graph.inputs.push(value_info(name, ty)?),
                None => {}
            }
        }
        Ok(graph)
    }
}

fn model(graph: proto::Graph) -> proto::Model {
    let opsets = vec![proto::Opset { domain: String::new(), version: Draft::OPSET }];
    proto::Model { graph, opsets, producer_name: "tenon".into(), ..Default::default() }
}

fn value_info(name: &str, ty: &TensorType) -> Result<proto::ValueInfo> {
    let shape = Some(proto::Shape { dims: ty.shape.iter().map(|&extent| proto::Dimension::fixed(extent)).collect() });
    let tensor = Some(proto::TensorType { data_type: schema::type_code(ty.dtype)?.into(), shape });
    Ok(proto::ValueInfo { name: name.into(), ty: proto::Type { tensor } })
}

/// Shares the tensor's data.
fn initializer(name: &str, data: &Tensor) -> Result<proto::Tensor> {
    struct Elements(Tensor);
    impl AsRef<[u8]> for Elements {
        fn as_ref(&self) -> &[u8] {
            self.0.bytes()
        }
    }
    Ok(proto::Tensor {
        name: name.into(),
        dims: data.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: schema::type_code(data.dtype())?.into(),
        raw_data: Bytes::from_owner(Elements(data.clone())),
        ..Default::default()
    })
}

fn attribute((name, value): (&String, &Attribute)) -> Result<proto::Attribute> {
    use proto::Attribute as Written;
    let mut written = Written { name: name.clone(), ..Default::default() };
    match value.clone() {
        Attribute::Int(int) => (written.kind, written.int) = (Written::INT, int),
        Attribute::Float(float) => (written.kind, written.float) = (Written::FLOAT, float),
        Attribute::Text(text) => (written.kind, written.text) = (Written::TEXT, text.into()),
        Attribute::Ints(ints) => (written.kind, written.ints) = (Written::INTS, ints),
        Attribute::Floats(floats) => (written.kind, written.floats) = (Written::FLOATS, floats),
        Attribute::Texts(texts) => {
            (written.kind, written.texts) = (Written::TEXTS, texts.into_iter().map(Vec::from).collect());
        }
        Attribute::Tensor(_) => return Err(Error::internal(format!("the attribute `{name}` has no data"))),
    }
    Ok(written)
}
