//! Replaces each call of a model's own function by the function's body.

use std::collections::HashMap;

use prost::Message;
use tenon_ir::limits::Limit;
use tenon_ir::{Error, Result};

use super::proto::{Attribute, Function, Graph, Model, Node, Tensor};

struct Inliner<'a> {
    functions: HashMap<[&'a str; 3], &'a Function>,
    /// Functions can call each other many times over, so a small file could otherwise grow without bound.
    bytes: usize,
    nodes: usize,
    calls: usize,
}

/// What a bound copy of `nodes` takes beyond their encoding, if each name and each reference may grow by so much.
fn copy_bytes(nodes: &[Node], name: usize, reference: usize) -> usize {
    let names = |count: usize| count.saturating_mul(size_of::<String>() + name);
    let of_graph = |graph: &Graph| {
        let ports = graph.inputs.len() + graph.outputs.len() + graph.initializers.len();
        let own = names(ports).saturating_add(ports * size_of::<Tensor>());
        own.saturating_add(copy_bytes(&graph.nodes, name, reference))
    };
    let of_attribute = |attribute: &Attribute| match attribute.reference.is_empty() {
        true => attribute.graph.as_deref().map_or(0, of_graph).saturating_add(size_of::<Attribute>()),
        false => reference.saturating_add(size_of::<Attribute>()),
    };
    let of_node = |node: &Node| {
        let own = names(node.inputs.len() + node.outputs.len() + 1).saturating_add(size_of::<Node>());
        node.attributes.iter().map(of_attribute).fold(own, usize::saturating_add)
    };
    nodes.iter().map(of_node).fold(0, usize::saturating_add)
}

pub(super) fn inline(model: &mut Model) -> Result<()> {
    let Model { graph, functions, opsets, .. } = model;
    // The model's own entries come last, and so decide.
    opsets.splice(..0, functions.iter().flat_map(|function| function.opsets.clone()));
    let functions = functions.iter().map(|f| ([&f.domain, &f.name, &f.overload].map(String::as_str), f)).collect();
    graph.nodes = Inliner { functions, bytes: 0, nodes: 0, calls: 0 }.expand(std::mem::take(&mut graph.nodes), 0)?;
    Ok(())
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: Vec<Node>, depth: usize) -> Result<Vec<Node>> {
        let mut expanded = Vec::new();
        for mut node in nodes {
            let blame = |error: Error| error.layer(node.layer_name());
            Limit::NESTING.check(depth, "nested graphs, or nested or recursive functions,").map_err(blame)?;
            let key = [&node.domain, &node.op_type, &node.overload].map(String::as_str);
            if let Some(function) = self.functions.get(&key).copied() {
                let body = self.body(&node, function).map_err(blame)?;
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
            let message = format!("{}: the call has more inputs or outputs than the function", node.operator());
            return Err(Error::input("onnx.function", message));
        }
        self.calls += 1;
        let call = Call { node, function, prefix: format!("{}#{}/", node.layer_name(), self.calls) };
        self.nodes += function.nodes.len();
        self.bytes = self.bytes.saturating_add(call.body_bytes());
        Limit::NODES.check(self.nodes, "the inlined functions")?;
        Limit::EXPANSION.check(self.bytes, "the inlined functions")?;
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
    /// Any name or attribute in the body may be replaced by the largest of the call's.
    fn body_bytes(&self) -> usize {
        let Self { node, function, prefix } = self;
        let name = node.inputs.iter().chain(&node.outputs).chain([prefix]).map(String::len).max().unwrap_or(0);
        let size = |given: &Attribute| {
            given.encoded_len() + given.graph.as_ref().map_or(0, |graph| copy_bytes(&graph.nodes, 0, 0))
        };
        let reference = node.attributes.iter().chain(&function.defaults).map(size).max().unwrap_or(0);
        let renamings = function.outputs.len() * (size_of::<Node>() + 2 * name);
        copy_bytes(&function.nodes, name, reference).saturating_add(function.encoded_len() + renamings)
    }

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
