//! Replaces each call of a model's own function by the function's body.

use std::collections::HashMap;

use tenon_ir::{Error, Result};

use super::proto::{Attribute, Function, Graph, Model, Node};

/// Functions can call each other many times over, so a small file could otherwise grow without bound.
const MAX_INLINED_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 48;

struct Inliner<'a> {
    functions: HashMap<[&'a str; 3], &'a Function>,
    bytes: usize,
    calls: usize,
}

fn fault(call: &Node, message: &str) -> Error {
    Error::input("onnx.function", format!("{}: {message}", call.operator())).layer(call.layer_name())
}

pub(super) fn inline(model: &mut Model) -> Result<()> {
    let Model { graph, functions, opsets, .. } = model;
    // The model's own entries come last, and so decide.
    opsets.splice(..0, functions.iter().flat_map(|function| function.opsets.clone()));
    let functions = functions.iter().map(|f| ([&f.domain, &f.name, &f.overload].map(String::as_str), f)).collect();
    graph.nodes = Inliner { functions, bytes: 0, calls: 0 }.expand(std::mem::take(&mut graph.nodes), 0)?;
    Ok(())
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>> {
        let mut expanded = Vec::new();
        for mut node in nodes {
            if depth > MAX_DEPTH {
                return Err(fault(&node, &format!("functions are recursive, or nested more than {MAX_DEPTH} deep")));
            }
            let key = [&node.domain, &node.op_type, &node.overload].map(String::as_str);
            if let Some(function) = self.functions.get(&key).copied() {
                let body = self.body(&node, function)?;
                expanded.extend(self.expand(body, depth + 1)?);
                continue;
            }
            for graph in node.attributes.iter_mut().filter_map(|attribute| attribute.graph.as_mut()) {
                graph.nodes = self.expand(std::mem::take(&mut graph.nodes), depth + 1)?;
            }
            expanded.push(node);
        }
        Ok(expanded)
    }

    fn body(&mut self, node: &Node, function: &Function) -> Result<Vec<Node>> {
        if node.inputs.len() > function.inputs.len() || node.outputs.len() > function.outputs.len() {
            return Err(fault(node, "the call has more inputs or outputs than the function"));
        }
        // Any name or attribute in the body may be replaced by one of the call's.
        let size = |message: &dyn prost::Message| message.encoded_len() + size_of::<Node>();
        self.bytes = self.bytes.saturating_add(size(function) + size(node).saturating_mul(function.nodes.len()));
        if self.bytes > MAX_INLINED_BYTES {
            return Err(fault(node, &format!("functions expand to more than {} MiB", MAX_INLINED_BYTES >> 20)));
        }
        self.calls += 1;
        let call = Call { node, function, prefix: format!("{}#{}/", node.layer_name(), self.calls) };
        let mut body = function.nodes.clone();
        body.iter_mut().for_each(|inner| call.bind(inner));
        // An output that is also an input, or an earlier output, has no node to take the caller's name for it.
        for (formal, actual) in function.outputs.iter().zip(&node.outputs) {
            let source = call.actual(formal);
            if source != *actual && !actual.is_empty() {
                let (inputs, outputs) = (vec![source], vec![actual.clone()]);
                body.push(Node { op_type: "Identity".into(), inputs, outputs, ..Node::default() });
            }
        }
        Ok(body)
    }
}

struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    prefix: String,
}

impl Call<'_> {
    fn actual(&self, formal: &str) -> String {
        let position = |names: &[String]| names.iter().position(|name| name == formal);
        let output = position(&self.function.outputs).and_then(|index| self.node.outputs.get(index));
        match (position(&self.function.inputs), output) {
            _ if formal.is_empty() => String::new(),
            (Some(index), _) => self.node.inputs.get(index).cloned().unwrap_or_default(),
            (None, Some(output)) if !output.is_empty() => output.clone(),
            _ => format!("{}{formal}", self.prefix),
        }
    }

    fn bind(&self, node: &mut Node) {
        if !node.name.is_empty() {
            node.name.insert_str(0, &self.prefix);
        }
        node.inputs.iter_mut().chain(&mut node.outputs).for_each(|name| *name = self.actual(name));
        node.attributes.retain_mut(|attribute| {
            if attribute.reference.is_empty() {
                attribute.graph.iter_mut().for_each(|graph| self.bind_graph(graph));
                return true;
            }
            let mut given = self.node.attributes.iter().chain(&self.function.defaults);
            let Some(found) = given.find(|given| given.name == attribute.reference) else { return false };
            *attribute = Attribute { name: attribute.name.clone(), ..found.clone() };
            true
        });
    }

    fn bind_graph(&self, graph: &mut Graph) {
        let ports = graph.inputs.iter_mut().chain(&mut graph.outputs).map(|port| &mut port.name);
        ports
            .chain(graph.initializers.iter_mut().map(|data| &mut data.name))
            .for_each(|name| *name = self.actual(name));
        graph.nodes.iter_mut().for_each(|node| self.bind(node));
    }
}
