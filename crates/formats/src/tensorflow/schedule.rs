//! Which nodes the outputs need, and an order in which they can run.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Error, Result};

use super::model::Model;
use super::node::{Contents, Edge, Node};
use super::not_frozen;
use crate::options::unknown_output;
use crate::refusals::unsupported;

pub(super) struct Schedule<'a> {
    /// Each output's name, and what it is.
    pub outputs: Vec<(String, Edge)>,
    /// In the file's order, as far as that can run.
    pub nodes: Vec<&'a Node>,
}

type Positions<'a> = HashMap<&'a str, usize>;

fn fault(message: impl Into<String>) -> Error {
    Error::input("tensorflow.graph", message)
}

impl<'a> Schedule<'a> {
    /// `cuts` names the tensors to stop at; if there are none, the model's outputs stand.
    pub fn new(model: &'a Model, cuts: &[String]) -> Result<Self> {
        let mut positions = Positions::new();
        for (position, node) in model.nodes.iter().enumerate() {
            if positions.insert(&node.name, position).is_some() {
                return Err(fault("two nodes have this name").layer(&node.name));
            }
        }
        let mut names = if cuts.is_empty() { model.outputs() } else { cuts.iter().map(String::as_str).collect() };
        let mut seen = HashSet::new();
        names.retain(|name| seen.insert(*name));
        if names.is_empty() {
            return Err(fault("no node is plainly an output").help("name the outputs with `--output NAME`"));
        }
        let find = |name: &str| {
            let edge = if positions.contains_key(name) { Edge::first(name) } else { Edge::parse(name) };
            match positions.contains_key(edge.node.as_str()) {
                true => Ok((name.to_owned(), edge)),
                false => Err(unknown_output(name, positions.keys().copied())),
            }
        };
        let outputs = names.into_iter().map(find).collect::<Result<Vec<_>>>()?;
        let roots = outputs.iter().map(|(_, edge)| positions[edge.node.as_str()]).collect();
        let needed = ancestors(&model.nodes, &positions, roots)?;
        check_frozen(needed.iter().map(|&position| &model.nodes[position]))?;
        Ok(Self { outputs, nodes: sort(&model.nodes, &positions, &needed)? })
    }

    /// The inputs that are pictures with their channels last, judging by the layers that they reach.
    pub fn channels_last_inputs(&self, model: &Model) -> HashSet<&'a str> {
        const ENDS_LAYOUT: [&str; 5] = ["Flatten", "Reshape", "Shape", "Size", "Transpose"];
        let mut pictures = HashSet::new();
        for node in self.nodes.iter().rev().filter(|node| !ENDS_LAYOUT.contains(&node.op.as_str())) {
            if (model.format.takes_channels_last)(node) || pictures.contains(node.name.as_str()) {
                pictures.extend(node.inputs.iter().map(|edge| edge.node.as_str()));
            }
        }
        pictures
    }

    /// The channels that a convolution's weights expect of `input`, if only preprocessing lies between the two.
    pub fn filtered_channels(&self, input: &str) -> Option<usize> {
        const FILTERS: [&str; 3] = ["Conv", "Conv2D", "DepthwiseConv2dNative"];
        const KEEPS_CHANNELS: [&str; 12] = [
            "Add",
            "AddV2",
            "BiasAdd",
            "Binary",
            "Cast",
            "Identity",
            "MirrorPad",
            "Mul",
            "Pad",
            "RealDiv",
            "ResizeBilinear",
            "Sub",
        ];
        let (mut reached, mut depths) = (HashSet::from([input]), HashMap::new());
        for node in &self.nodes {
            let source = |index: usize| node.inputs.get(index).map(|edge| edge.node.as_str());
            let reads = |index| source(index).is_some_and(|name| reached.contains(name));
            if FILTERS.contains(&node.op.as_str()) && reads(0) {
                return *depths.get(source(1)?)?;
            }
            if KEEPS_CHANNELS.contains(&node.op.as_str()) && (reads(0) || reads(1)) {
                reached.insert(&node.name);
            }
            let depth = match &node.contents {
                Some(Ok(Contents::Whole(weights))) => weights.shape().get(2).copied(),
                Some(Ok(Contents::Abridged { shape, .. })) => shape.get(2).copied(),
                _ => source(0).filter(|_| node.op == "Identity").and_then(|name| *depths.get(name)?),
            };
            depths.insert(node.name.as_str(), depth);
        }
        None
    }
}

/// The positions of `pending` and of all that they depend on, in rising order.
fn ancestors(nodes: &[Node], positions: &Positions, mut pending: Vec<usize>) -> Result<Vec<usize>> {
    let mut needed = vec![false; nodes.len()];
    while let Some(at) = pending.pop() {
        if !std::mem::replace(&mut needed[at], true) {
            for name in nodes[at].sources() {
                let undefined = || fault(format!("no node is named `{name}`")).layer(&nodes[at].name);
                pending.push(*positions.get(name).ok_or_else(undefined)?);
            }
        }
    }
    Ok((0..nodes.len()).filter(|&at| needed[at]).collect())
}

fn check_frozen<'a>(nodes: impl Iterator<Item = &'a Node>) -> Result<()> {
    let is_variable = |node: &&Node| ["Variable", "VariableV2", "VarHandleOp"].contains(&node.op.as_str());
    let variables: Vec<_> = nodes.filter(is_variable).collect();
    variables.first().map_or(Ok(()), |first| {
        let cause = format!("the graph is not frozen: the file has no values for its variables ({})", variables.len());
        Err(not_frozen(cause).layer(&first.name))
    })
}

/// Depth first, with a stack of its own, because a network can be deeper than the call stack.
fn sort<'a>(nodes: &'a [Node], positions: &Positions, needed: &[usize]) -> Result<Vec<&'a Node>> {
    let (mut opened, mut placed) = (vec![false; nodes.len()], vec![false; nodes.len()]);
    let mut order = Vec::new();
    let mut stack: Vec<_> = needed.iter().rev().map(|&at| (at, false)).collect();
    while let Some((at, sources_placed)) = stack.pop() {
        if sources_placed {
            placed[at] = true;
            order.push(&nodes[at]);
        } else if !std::mem::replace(&mut opened[at], true) {
            stack.push((at, true));
            let sources: Vec<_> = nodes[at].sources().map(|name| (positions[name], false)).collect();
            stack.extend(sources.into_iter().rev());
        } else if !placed[at] {
            return Err(unsupported("it depends on its own result, and loops are not supported")
                .layer(&nodes[at].name)
                .help("export the model with its loops unrolled, or cut it before them with `--output NAME`"));
        }
    }
    Ok(order)
}
