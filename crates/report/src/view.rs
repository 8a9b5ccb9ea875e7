//! A network as its author wrote it: which layer reads which, and what is known of each.

use std::collections::HashMap;

use serde::Serialize;
use tenon_ir::{Attribute, OperandForm, SourceLayer, SourceOperand, format_shape};

use crate::parts::{Bar, Basis, Cell, Chart, Issue, Remark};
use crate::words;

/// A longer list is data, and no setting.
const LONGEST_ATTRIBUTE: usize = 12;

/// What a node is coloured by: its device, or in a comparison its result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Dla,
    Gpu,
    Cpu,
    #[default]
    Folded,
    Right,
    Wrong,
    Unseen,
    /// An input or an output of the network.
    Port,
}

#[derive(Debug, Default, Serialize)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub shape: String,
    pub class: Class,
    /// Positions of earlier nodes.
    pub reads: Vec<usize>,
    /// One that no data flows through is listed, but not drawn.
    pub is_drawn: bool,
    /// A word or two that stand out in the graph.
    pub flag: Option<&'static str>,
    /// The figure in its box.
    pub figure: Option<String>,
    pub facts: Vec<(&'static str, String)>,
    pub attributes: Vec<(String, String)>,
    pub remarks: Vec<Remark>,
}

#[derive(Debug, Default, Serialize)]
pub struct View {
    pub title: &'static str,
    pub nodes: Vec<Node>,
    /// The node of each layer, in the model's order.
    #[serde(skip)]
    pub layers: Vec<usize>,
    #[serde(skip)]
    by_name: HashMap<String, usize>,
}

impl View {
    pub fn new<'a>(
        layers: impl IntoIterator<Item = &'a SourceLayer>,
        outputs: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let mut view = Self::default();
        // Caffe's layers may overwrite a name, so it means the latest tensor to bear it.
        let mut makers: HashMap<&str, (usize, &SourceOperand)> = HashMap::new();
        let is_computed = |operand: &&SourceOperand| operand.form == OperandForm::Tensor;
        for layer in layers {
            let is_drawn = layer.outputs.iter().any(|output| is_computed(&output));
            let mut reads = Vec::new();
            for input in layer.inputs.iter().filter(is_computed).filter(|_| is_drawn) {
                let add_input = || (view.add_port(&input.name, "input", shape(input), Vec::new()), input);
                reads.push(makers.entry(&input.name).or_insert_with(add_input).0);
            }
            reads.sort_unstable();
            reads.dedup();
            let position = view.add_layer(Node { reads, is_drawn, ..describe(layer) });
            makers.extend(layer.outputs.iter().filter(is_computed).map(|output| (&*output.name, (position, output))));
        }
        for name in outputs {
            // `--output` may name a layer, or spell out TensorFlow's first port.
            let layer = || view.find(name.trim_end_matches(":0")).map(|at| (at, view.nodes[at].shape.clone()));
            let maker = makers.get(&**name).map(|&(at, output)| (at, shape(output))).or_else(layer);
            if let Some((maker, shape)) = maker.filter(|&(at, _)| view.nodes[at].is_drawn) {
                let port = view.add_port(name, "output", shape, vec![maker]);
                view.by_name.entry(name.clone()).or_insert(port);
            }
        }
        view
    }

    pub fn add_layer(&mut self, node: Node) -> usize {
        let position = self.nodes.len();
        self.by_name.entry(node.name.clone()).or_insert(position);
        self.layers.push(position);
        self.nodes.push(node);
        position
    }

    fn add_port(&mut self, name: &str, role: &str, shape: String, reads: Vec<usize>) -> usize {
        let (name, op) = (name.into(), role.into());
        self.nodes.push(Node { name, op, shape, reads, class: Class::Port, is_drawn: true, ..Node::default() });
        self.nodes.len() - 1
    }

    /// The node of a layer, or else of an output: a step that only copies one bears its name.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn find_all(&self, names: &[String]) -> Vec<usize> {
        names.iter().filter_map(|name| self.find(name)).collect()
    }

    pub fn cell(&self, names: &[String]) -> Cell {
        Cell::Nodes(self.find_all(names))
    }

    pub fn issues(&self) -> impl Iterator<Item = Issue> {
        let nodes = self.nodes.iter().enumerate();
        nodes.flat_map(|(at, node)| node.remarks.iter().map(move |it| Issue { node: Some(at), remark: it.clone() }))
    }

    /// Writes each time on the node of its layer, and charts them all.
    pub fn time<'a>(&mut self, times: impl Iterator<Item = (&'a str, f64)>, basis: Basis, caption: &str) -> Chart {
        let bar =
            |(name, value): (&str, f64)| Bar { node: self.find(name), label: name.into(), value, ..Bar::default() };
        let bars: Vec<_> = times.map(bar).collect();
        let (total, mut sums) = (bars.iter().map(|bar| bar.value).sum(), vec![None; self.nodes.len()]);
        for (node, time) in bars.iter().filter_map(|bar| Some((bar.node?, bar.value))) {
            *sums[node].get_or_insert(0.0) += time;
        }
        let (title, label, sign) = match basis {
            Basis::Measured => ("Time per layer", "Measured time", ""),
            Basis::Estimated => ("Time per layer", "Estimated time", "≈ "),
            Basis::Simulated => ("Time to simulate", "Time to simulate", ""),
        };
        for (node, time) in self.nodes.iter_mut().zip(sums).filter_map(|(node, sum)| Some((node, sum?))) {
            let text = words::milliseconds(time, basis);
            node.facts.push((label, format!("{text}, {} of the sum", words::share(time, total))));
            // In a box, the simulator's time would be taken for the hardware's.
            if basis != Basis::Simulated {
                node.figure = Some(format!("{sign}{text}"));
            }
        }
        Chart { title: title.into(), caption: caption.into(), basis: Some(basis), view: 0, bars }
    }
}

fn shape(operand: &SourceOperand) -> String {
    operand.ty.as_ref().map(|ty| format_shape(&ty.shape)).unwrap_or_default()
}

fn describe(layer: &SourceLayer) -> Node {
    let attribute = |(name, value): (&String, &Attribute)| {
        let text = match value {
            Attribute::Int(number) => number.to_string(),
            Attribute::Float(number) => number.to_string(),
            Attribute::Text(text) => text.clone(),
            Attribute::Ints(list) => short_list(list),
            Attribute::Floats(list) => short_list(list),
            Attribute::Texts(list) => short_list(list),
            Attribute::Tensor(ty) => format!("{} {}", ty.dtype, format_shape(&ty.shape)),
        };
        (name.clone(), text)
    };
    Node {
        name: layer.name.clone(),
        op: layer.op.clone(),
        shape: layer.outputs.first().map(shape).unwrap_or_default(),
        attributes: layer.attributes.iter().map(attribute).collect(),
        ..Node::default()
    }
}

fn short_list<T: ToString>(list: &[T]) -> String {
    let shown: Vec<_> = list.iter().take(LONGEST_ATTRIBUTE).map(T::to_string).collect();
    shown.join(", ") + if list.len() > shown.len() { ", …" } else { "" }
}
