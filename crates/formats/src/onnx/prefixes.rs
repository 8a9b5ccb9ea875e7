//! Lays an ONNX model out so that each prefix of the network is a short head and a run of the model's own bytes.
//!
//! Protobuf takes a message's fields in any order. So the body has the nodes in running order, each after the weights
//! that it is the first to read, and a head has all else. The nodes stay as their author wrote them.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Error, Graph, OperandForm, Result, TensorType};

use super::schedule::Schedule;
use super::weights::Weights;
use super::{damaged, proto, schema};
use crate::export::check_size;

/// The whole model is `whole.head` and then `body`.
pub struct Prefixes {
    pub body: Vec<u8>,
    pub whole: Prefix,
    /// Shortest first. The outputs of each are the real tensors that the rest of the network needs.
    pub shorter: Vec<Prefix>,
    /// The new names of the tensors that trtexec could not take in an option, or write as JSON.
    pub renamed: HashMap<String, String>,
}

/// Names are those after renaming.
pub struct Prefix {
    pub head: Vec<u8>,
    /// How much of the body follows the head.
    pub body_bytes: usize,
    pub inputs: Vec<String>,
    pub last_layer: String,
    /// The output that the last layer makes.
    pub last_tensor: String,
}

/// A model without its graph.
#[derive(Message)]
struct Preamble {
    #[prost(int64, required, tag = "1")]
    ir_version: i64,
    #[prost(message, repeated, tag = "8")]
    opsets: Vec<schema::Opset>,
    #[prost(message, repeated, tag = "25")]
    functions: Vec<schema::Function>,
}

/// A node that the outputs need. Names are the source's.
struct Step<'a> {
    node: schema::Node,
    written: &'a proto::Node,
}

struct Layout<'a> {
    graph: &'a Graph,
    preamble: Vec<u8>,
    renamed: HashMap<String, String>,
    /// Those that no step has read yet, each with its entry among the inputs if the file's version wants one.
    weights: HashMap<String, (schema::Tensor, Option<schema::ValueInfo>)>,
    /// Of the tensors that are computed when the network runs.
    types: HashMap<&'a str, &'a TensorType>,
    read: HashSet<&'a str>,
    body: Vec<u8>,
}

impl Prefixes {
    /// `graph` is what importing the ONNX file gave, and sets the inputs' shapes and the outputs.
    pub fn new(path: &Path, graph: &Graph) -> Result<Self> {
        let bytes = crate::keep(path)?;
        let written = proto::Model::decode(bytes.clone()).map_err(damaged)?;
        let mut model = schema::Model::decode(bytes).map_err(damaged)?;
        let outputs: Vec<_> = graph.results().map(|(_, output)| output.name.clone()).collect();
        let order = Schedule::new(&written.graph, &outputs)?.nodes;

        let renamed = plain_names(&model.graph, graph);
        prepare(&mut model.graph, &renamed, &mut Weights::new(path))?;
        let nodes = written.graph.nodes.iter().map(|node| &node.outputs).zip(std::mem::take(&mut model.graph.nodes));
        let mut nodes: HashMap<_, _> = nodes.collect();
        let steps =
            order.into_iter().filter_map(|written| Some(Step { node: nodes.remove(&written.outputs)?, written }));
        Layout::new(model, graph, renamed).finish(steps.collect())
    }

    /// The whole model is the last.
    pub fn all(&self) -> impl Iterator<Item = &Prefix> {
        self.shorter.iter().chain([&self.whole])
    }
}

impl<'a> Layout<'a> {
    fn new(model: schema::Model, graph: &'a Graph, renamed: HashMap<String, String>) -> Self {
        let schema::Model { ir_version, opsets, functions, graph: stored, .. } = model;
        let listed = stored.inputs.into_iter().filter(|_| ir_version <= 3);
        let mut listed: HashMap<_, _> = listed.map(|input| (input.name.clone(), input)).collect();
        let weights = stored.initializers.into_iter().map(|tensor| {
            let input = listed.remove(&tensor.name);
            (tensor.name.clone(), (tensor, input))
        });
        let operands = graph.source.layers.iter().flat_map(|layer| layer.inputs.iter().chain(&layer.outputs));
        let computed = operands.filter(|operand| operand.form == OperandForm::Tensor);
        Self {
            graph,
            preamble: Preamble { ir_version, opsets, functions }.encode_to_vec(),
            renamed,
            weights: weights.collect(),
            types: computed.filter_map(|operand| Some((operand.name.as_str(), operand.ty.as_ref()?))).collect(),
            read: HashSet::new(),
            body: Vec::new(),
        }
    }

    fn finish(mut self, steps: Vec<Step<'a>>) -> Result<Prefixes> {
        let graph = self.graph;
        let outputs: Vec<_> = graph.results().map(|(_, it)| (it.name.as_str(), &graph[it.value].ty)).collect();
        let reads = steps.iter().enumerate().flat_map(|(at, step)| step.written.reads().map(move |name| (name, at)));
        let last_reads: HashMap<_, _> = reads.chain(outputs.iter().map(|(name, _)| (*name, usize::MAX))).collect();

        let (mut shorter, mut needed, mut last_layer, count) = (Vec::new(), Vec::new(), "", steps.len());
        for (at, Step { node, written }) in steps.into_iter().enumerate() {
            self.append(written.reads(), Some(node));
            last_layer = written.layer_name();
            let made = written.outputs.iter().filter_map(|name| Some((name.as_str(), *self.types.get(name.as_str())?)));
            needed.extend(made.filter(|(_, ty)| ty.dtype.is_float()));
            needed.retain(|(name, _)| last_reads.get(name).is_some_and(|&last| last > at));
            if at + 1 < count && needed.last().is_some_and(|(name, _)| written.outputs.iter().any(|own| own == name)) {
                shorter.push(self.prefix(last_layer, &needed)?);
            }
        }
        self.append(outputs.iter().map(|(name, _)| *name), None);
        let whole = self.prefix(last_layer, &outputs)?;
        check_size(whole.head.len() + self.body.len())?;
        Ok(Prefixes { body: self.body, whole, shorter, renamed: self.renamed })
    }

    fn append(&mut self, reads: impl Iterator<Item = &'a str>, node: Option<schema::Node>) {
        let mut piece = schema::Graph { nodes: Vec::from_iter(node), ..schema::Graph::default() };
        for name in reads {
            self.read.insert(name);
            if let Some((tensor, input)) = self.weights.remove(name) {
                piece.initializers.push(tensor);
                piece.inputs.extend(input);
            }
        }
        self.body.extend(piece.encode_to_vec());
    }

    fn name(&self, source: &str) -> String {
        self.renamed.get(source).map_or(source, String::as_str).into()
    }

    /// Of the body as it stands.
    fn prefix(&self, last_layer: &str, outputs: &[(&str, &TensorType)]) -> Result<Prefix> {
        const GRAPH_KEY: u8 = 7 << 3 | 2;
        let inputs = self.graph.inputs.iter().map(|&id| &self.graph[id]);
        let inputs = inputs.filter(|input| self.read.contains(input.name.as_str()));
        // An output's extents are left open, since those of the graph may be only bounds.
        let output = |&(name, ty): &(&str, &TensorType)| {
            schema::ValueInfo::new(self.name(name), ty.dtype, vec![proto::Dimension::default(); ty.shape.len()])
        };
        let ports = schema::Graph {
            name: "network".into(),
            inputs: inputs.map(|it| schema::ValueInfo::fixed(self.name(&it.name), &it.ty)).collect::<Result<_>>()?,
            outputs: outputs.iter().map(output).collect::<Result<_>>()?,
            ..schema::Graph::default()
        };
        let mut head = [&self.preamble[..], &[GRAPH_KEY]].concat();
        prost::encode_length_delimiter(ports.encoded_len() + self.body.len(), &mut head)
            .map_err(|cause| Error::internal(cause.to_string()))?;
        head.extend(ports.encode_to_vec());
        Ok(Prefix {
            head,
            body_bytes: self.body.len(),
            last_layer: last_layer.into(),
            last_tensor: ports.outputs.last().map(|output| output.name.clone()).unwrap_or_default(),
            inputs: ports.inputs.into_iter().map(|input| input.name).collect(),
        })
    }
}

/// trtexec splits its list of inputs at commas and colons, and writes an output's name into JSON as it is.
fn plain_names(stored: &schema::Graph, graph: &Graph) -> HashMap<String, String> {
    let suits_option: fn(char) -> bool = |it| it.is_ascii_alphanumeric() || "_-./".contains(it);
    let suits_json: fn(char) -> bool = |it| !it.is_control() && !"\"\\".contains(it);
    let inputs = graph.inputs.iter().map(|&id| (&graph[id].name, suits_option));
    let names = inputs.chain(stored.nodes.iter().flat_map(|node| &node.outputs).map(|name| (name, suits_json)));
    let weights = stored.initializers.iter().map(|tensor| &tensor.name);
    let mut taken: HashSet<_> = names.clone().map(|(name, _)| name).chain(weights).cloned().collect();
    let mut renamed = HashMap::new();
    for (name, suits) in names.filter(|(name, suits)| !name.chars().all(suits)) {
        let mut plain = name.replace(|it| !suits(it), "_");
        while !taken.insert(plain.clone()) {
            plain.push('_');
        }
        renamed.insert(name.clone(), plain);
    }
    renamed
}

/// Renames tensors, and brings weights in from other files, in nested graphs too.
fn prepare(graph: &mut schema::Graph, renamed: &HashMap<String, String>, weights: &mut Weights) -> Result<()> {
    let ports = graph.inputs.iter_mut().chain(&mut graph.outputs).chain(&mut graph.inner).map(|port| &mut port.name);
    let wires = graph.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
    for name in ports.chain(wires).chain(graph.initializers.iter_mut().map(|tensor| &mut tensor.name)) {
        renamed.get(name).into_iter().for_each(|plain| name.clone_from(plain));
    }
    let mut tensors: Vec<_> = graph.initializers.iter_mut().collect();
    for attribute in graph.nodes.iter_mut().flat_map(|node| &mut node.attributes) {
        tensors.extend(&mut attribute.tensor);
        attribute.graph.iter_mut().try_for_each(|nested| prepare(nested, renamed, weights))?;
    }
    for tensor in tensors.into_iter().filter(|tensor| tensor.is_external) {
        tensor.raw_data = Bytes::copy_from_slice(weights.load(tensor)?.bytes());
        (tensor.is_external, tensor.external_data) = (false, Vec::new());
    }
    Ok(())
}
