//! A decoded graph, in the form that GraphDef and UFF share.

use std::collections::HashSet;

use super::call::Lowering;
use super::node::Node;

/// What differs between the formats once a file is decoded.
pub(super) struct Format {
    pub name: &'static str,
    /// Sorted by name.
    pub operators: &'static [(&'static str, Lowering)],
    /// Attributes that any node may have, and that cannot change its result.
    pub is_annotation: fn(&str) -> bool,
    /// Whether a node takes a picture with its channels last.
    pub takes_channels_last: fn(&Node) -> bool,
}

impl Format {
    pub fn operator_names(&self) -> Vec<&'static str> {
        self.operators.iter().map(|(name, _)| *name).collect()
    }

    pub fn find(&self, op: &str) -> Option<Lowering> {
        self.operators.iter().find(|(name, _)| *name == op).map(|(_, lowering)| *lowering)
    }
}

pub(crate) struct Model {
    pub(super) format: &'static Format,
    pub(super) nodes: Vec<Node>,
    /// The outputs, if the file names them.
    pub(super) marked: Vec<String>,
}

impl Model {
    /// The marked outputs, or else the nodes that nothing reads, apart from those that compute nothing.
    pub(super) fn outputs(&self) -> Vec<&str> {
        if !self.marked.is_empty() {
            return self.marked.iter().map(String::as_str).collect();
        }
        let read: HashSet<_> = self.nodes.iter().filter(|node| node.op != "NoOp").flat_map(Node::sources).collect();
        let computes = |node: &&Node| !["Assert", "Const", "NoOp", "Placeholder", "Switch"].contains(&node.op.as_str());
        self.nodes.iter().filter(computes).map(|node| node.name.as_str()).filter(|name| !read.contains(name)).collect()
    }
}
