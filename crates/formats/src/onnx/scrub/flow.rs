//! One walk over a model, which finds every stored number and joins the graph, its subgraphs and its functions into
//! one flow of numbered values. Names alone would not do, since each of those has a scope of its own.

use std::collections::{BTreeSet, HashMap};

use tenon_ir::{Error, Result};

use crate::onnx::proto::is_standard;
use crate::onnx::schema::{Attribute, Callee, Graph, Model, Node, Tensor};

/// Longer text in an attribute is more likely serialised weights than a setting.
const MAX_TEXT_BYTES: usize = 256;
/// The operator of a step that passes a value into or out of a function or subgraph.
pub const LINK: &str = "";

/// Where a constant lies in the model.
pub(super) enum Slot<'a> {
    Tensor(&'a mut Tensor),
    Float(&'a mut f32),
    Floats(&'a mut Vec<f32>),
    Ints(&'a mut Vec<i64>),
}

pub struct Step {
    pub op: String,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// In the model's own graph, where its outputs can be asked for by name.
    pub is_outermost: bool,
}

#[derive(Default)]
pub struct Flow {
    /// For each value.
    pub names: Vec<String>,
    pub steps: Vec<Step>,
    /// The values that are given when the model runs.
    pub fed: Vec<usize>,
    /// The value of each slot.
    pub constants: Vec<usize>,
    /// The operators that are neither ONNX's nor the model's own functions.
    pub foreign: BTreeSet<String>,
}

#[derive(Default)]
struct Walk<'a> {
    flow: Flow,
    slots: Vec<Slot<'a>>,
    scopes: Vec<HashMap<String, usize>>,
    /// Each function's inputs and outputs.
    functions: HashMap<Callee, [Vec<usize>; 2]>,
}

pub(super) fn walk(model: &mut Model) -> Result<(Flow, Vec<Slot<'_>>)> {
    let mut walk = Walk::default();
    for function in &model.functions {
        let ports =
            [&function.inputs, &function.outputs].map(|names| names.iter().map(|name| walk.fresh(name)).collect());
        walk.functions.insert(function.key(), ports);
    }
    walk.graph(&mut model.graph)?;
    for function in &mut model.functions {
        let [inputs, outputs] = walk.functions[&function.key()].clone();
        // The empty scope keeps a function's nodes from counting as outermost.
        walk.scopes = vec![HashMap::new(), function.inputs.iter().cloned().zip(inputs).collect()];
        for default in &mut function.defaults {
            let value = walk.fresh(&format!("{}.{}", function.name, default.name));
            walk.attribute(default, Some(value)).map_err(|error| error.layer(&function.name))?;
        }
        function.nodes.iter_mut().try_for_each(|node| walk.node(node))?;
        let results: Vec<_> = function.outputs.iter().map(|name| walk.find(name)).collect();
        walk.link(&results, &outputs);
    }
    Ok((walk.flow, walk.slots))
}

fn cannot_scrub(what: &str) -> Error {
    Error::input("scrub.unsupported", format!("{what} may hold trained values, and cannot be scrubbed"))
        .help("export the model without it, or cut it off with `tenon convert --output NAME`")
}

impl<'a> Walk<'a> {
    fn fresh(&mut self, name: &str) -> usize {
        self.flow.names.push(name.into());
        self.flow.names.len() - 1
    }

    fn define(&mut self, name: &str) -> usize {
        let value = self.fresh(name);
        if let Some(scope) = self.scopes.last_mut().filter(|_| !name.is_empty()) {
            scope.insert(name.into(), value);
        }
        value
    }

    /// An operand that was left out gets a value that nothing computes.
    fn find(&mut self, name: &str) -> usize {
        let found = self.scopes.iter().rev().find_map(|scope| scope.get(name).copied());
        found.unwrap_or_else(|| self.define(name))
    }

    /// As `define`, but a file's nodes may be out of order, so the name may have been read already.
    fn produce(&mut self, name: &str) -> usize {
        let found = self.scopes.last().and_then(|scope| scope.get(name).copied());
        found.unwrap_or_else(|| self.define(name))
    }

    fn link(&mut self, from: &[usize], to: &[usize]) {
        let step = |(&from, &to)| Step { op: LINK.into(), inputs: vec![from], outputs: vec![to], is_outermost: false };
        self.flow.steps.extend(from.iter().zip(to).map(step));
    }

    fn store(&mut self, value: usize, slot: Slot<'a>) {
        self.flow.constants.push(value);
        self.slots.push(slot);
    }

    /// Returns its outputs.
    fn graph(&mut self, graph: &'a mut Graph) -> Result<Vec<usize>> {
        if !graph.sparse_initializers.is_empty() {
            return Err(cannot_scrub("a sparse initializer"));
        }
        self.scopes.push(HashMap::new());
        for tensor in &mut graph.initializers {
            let value = self.define(&tensor.name);
            self.store(value, Slot::Tensor(tensor));
        }
        for input in &graph.inputs {
            // Older files list their weights among the inputs.
            if self.scopes.last().is_some_and(|scope| !scope.contains_key(&input.name)) {
                let value = self.define(&input.name);
                self.flow.fed.push(value);
            }
        }
        graph.nodes.iter_mut().try_for_each(|node| self.node(node))?;
        let outputs = graph.outputs.iter().map(|output| self.find(&output.name)).collect();
        self.scopes.pop();
        Ok(outputs)
    }

    fn node(&mut self, node: &'a mut Node) -> Result<()> {
        let names = [&node.name].into_iter().chain(&node.outputs);
        let layer = names.into_iter().find(|name| !name.is_empty()).unwrap_or(&node.op_type).clone();
        if node.domain == "ai.onnx.ml" {
            return Err(cannot_scrub(&format!("the operator ai.onnx.ml.{}", node.op_type)).layer(layer));
        }
        let inputs: Vec<_> = node.inputs.iter().map(|name| self.find(name)).collect();
        let outputs: Vec<_> = node.outputs.iter().map(|name| self.produce(name)).collect();
        let function = self.functions.get(&node.callee()).cloned();
        let is_onnx = is_standard(&node.domain) && function.is_none();
        let makes_constant = is_onnx && matches!(node.op_type.as_str(), "Constant" | "ConstantOfShape");
        for attribute in &mut node.attributes {
            let holds_numbers = attribute.tensor.is_some() || !attribute.tensors.is_empty();
            // The float attributes of ONNX's own operators are settings. Exporters put plugins in its domain too.
            let is_setting = is_onnx && !holds_numbers && !may_be_weights(attribute);
            let value = match outputs.first() {
                Some(&output) if makes_constant => Some(output),
                _ => (!is_setting).then(|| self.fresh(&format!("{layer}.{}", attribute.name))),
            };
            if let (true, Some(value), "value_ints") = (makes_constant, value, attribute.name.as_str()) {
                self.store(value, Slot::Ints(&mut attribute.ints));
                continue;
            }
            if makes_constant && (attribute.text.is_some() || !attribute.texts.is_empty()) {
                return Err(cannot_scrub("a constant string").layer(layer));
            }
            for results in self.attribute(attribute, value).map_err(|error| error.layer(&layer))? {
                match node.op_type.as_str() {
                    "If" => self.link(&results, &outputs),
                    _ => self.flow.fed.extend(&outputs),
                }
            }
        }
        if let Some([formal_inputs, formal_outputs]) = function {
            self.link(&inputs, &formal_inputs);
            self.link(&formal_outputs, &outputs);
            return Ok(());
        }
        if !is_onnx {
            self.flow.foreign.insert(format!("{}.{}", node.domain, node.op_type));
        }
        self.flow.steps.push(Step { op: node.op_type.clone(), inputs, outputs, is_outermost: self.scopes.len() == 1 });
        Ok(())
    }

    /// Its numbers are constants if they are given a `value`. Returns the outputs of each graph in it.
    fn attribute(&mut self, attribute: &'a mut Attribute, value: Option<usize>) -> Result<Vec<Vec<usize>>> {
        let Attribute { name, float, text, tensor, graph, floats, texts, tensors, graphs, kind, .. } = attribute;
        let is_opaque = |text: &Vec<u8>| text.len() > MAX_TEXT_BYTES || str::from_utf8(text).is_err();
        if Attribute::SPARSE_KINDS.contains(kind) || text.iter().chain(texts.iter()).any(is_opaque) {
            return Err(cannot_scrub(&format!("the attribute `{name}`, which is sparse, binary or long text,")));
        }
        if let Some(value) = value {
            tensor.iter_mut().chain(tensors).for_each(|tensor| self.store(value, Slot::Tensor(tensor)));
            float.iter_mut().for_each(|float| self.store(value, Slot::Float(float)));
            if !floats.is_empty() {
                self.store(value, Slot::Floats(floats));
            }
        }
        graph.iter_mut().chain(graphs).map(|graph| self.graph(graph)).collect()
    }
}

fn may_be_weights(attribute: &Attribute) -> bool {
    let settings = ["scales", "activation_alpha", "activation_beta"];
    !attribute.floats.is_empty() && !settings.contains(&attribute.name.as_str())
}
