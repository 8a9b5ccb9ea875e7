//! Which nodes the outputs need, and an order in which they can run.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Error, Result};

use super::proto::{Graph, Node};
use crate::options::unknown_output;

pub(super) struct Schedule<'a> {
    pub outputs: Vec<&'a str>,
    /// In the file's order, as far as that can run.
    pub nodes: Vec<&'a Node>,
    /// The outputs, and the tensors that `nodes` read.
    pub used: HashSet<&'a str>,
}

/// The position of the node that computes each tensor; `None` for inputs and weights.
type Producers<'a> = HashMap<&'a str, Option<usize>>;

fn present(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

fn fault(message: String) -> Error {
    Error::input("onnx.graph", message)
}

impl<'a> Schedule<'a> {
    /// `cuts` names the tensors or layers to stop at; if there are none, the graph's outputs stand.
    pub fn new(graph: &'a Graph, cuts: &[String]) -> Result<Self> {
        let producers = producers(graph)?;
        let mut outputs = Vec::new();
        for cut in cuts {
            outputs.extend(find(graph, &producers, cut)?);
        }
        if cuts.is_empty() {
            outputs.extend(graph.outputs.iter().map(|output| output.name.as_str()));
        }
        let mut used = HashSet::new();
        outputs.retain(|name| used.insert(*name));

        let mut needed = vec![false; graph.nodes.len()];
        let mut pending: Vec<(&str, Option<&Node>)> = outputs.iter().map(|&name| (name, None)).collect();
        while let Some((name, reader)) = pending.pop() {
            used.insert(name);
            let producer = producers.get(name).ok_or_else(|| undefined(graph, name, reader))?;
            if let Some(position) = producer.filter(|&position| !needed[position]) {
                needed[position] = true;
                let node = &graph.nodes[position];
                pending.extend(node.reads().map(|name| (name, Some(node))));
            }
        }
        Ok(Self { outputs, nodes: sort(&graph.nodes, &producers, &needed)?, used })
    }
}

fn producers(graph: &Graph) -> Result<Producers<'_>> {
    let given = graph.inputs.iter().map(|input| &input.name).chain(graph.initializers.iter().map(|data| &data.name));
    let mut producers: Producers = given.map(|name| (name.as_str(), None)).collect();
    for (position, node) in graph.nodes.iter().enumerate() {
        if let Some(name) = present(&node.outputs).find(|name| producers.insert(name, Some(position)).is_some()) {
            return Err(fault(format!("the tensor `{name}` is defined twice")).layer(node.layer_name()));
        }
    }
    Ok(producers)
}

fn undefined(graph: &Graph, name: &str, reader: Option<&Node>) -> Error {
    let error = match graph.sparse_initializers.is_empty() {
        true => fault(format!("nothing defines the tensor `{name}`")),
        false => fault(format!("`{name}` is undefined or sparse")).help("store the model's weights as dense tensors"),
    };
    match reader {
        Some(node) => error.layer(node.layer_name()),
        None => error,
    }
}

/// The tensor of this name, or else the results of the layer of this name.
fn find<'a>(graph: &'a Graph, producers: &Producers<'a>, cut: &str) -> Result<Vec<&'a str>> {
    if let Some((name, _)) = producers.get_key_value(cut) {
        return Ok(vec![name]);
    }
    let Some(layer) = graph.nodes.iter().find(|node| node.layer_name() == cut) else {
        return Err(unknown_output(cut, producers.keys().copied().chain(graph.nodes.iter().map(Node::layer_name))));
    };
    // Exporters list side results that nothing reads, such as a dropout's mask.
    let outputs = graph.outputs.iter().map(|output| output.name.as_str());
    let read: HashSet<_> = graph.nodes.iter().flat_map(Node::reads).chain(outputs).collect();
    let results = present(&layer.outputs).enumerate().filter(|(index, name)| *index == 0 || read.contains(name));
    Ok(results.map(|(_, name)| name).collect())
}

/// Depth first, with a stack of its own, because a network can be deeper than the call stack.
fn sort<'a>(nodes: &'a [Node], producers: &Producers, needed: &[bool]) -> Result<Vec<&'a Node>> {
    #[derive(Clone, Copy, PartialEq)]
    enum State {
        Waiting,
        Open,
        Placed,
    }
    let mut states = vec![State::Waiting; nodes.len()];
    let mut order = Vec::new();
    let mut stack: Vec<_> = (0..nodes.len()).rev().filter(|&at| needed[at]).map(|at| (at, false)).collect();
    while let Some((at, inputs_placed)) = stack.pop() {
        match (states[at], inputs_placed) {
            (State::Placed, _) => {}
            (_, true) => {
                states[at] = State::Placed;
                order.push(&nodes[at]);
            }
            (State::Open, false) => {
                return Err(fault("it depends on its own result".into()).layer(nodes[at].layer_name()));
            }
            (State::Waiting, false) => {
                states[at] = State::Open;
                stack.push((at, true));
                stack.extend(nodes[at].reads().filter_map(|name| producers[name]).map(|at| (at, false)));
            }
        }
    }
    Ok(order)
}
