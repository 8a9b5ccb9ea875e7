//! Finds a model's layers in a log's words.
//!
//! Names may hold any of the marks with which TensorRT joins them, so text is never split: it is searched for the
//! longest known name at each place where one could start.

use std::collections::HashMap;

use tenon_dla_rules::Kind;
use tenon_ir::{Graph, OperandForm, SourceOperand};

use crate::{Placement, Report};

const UNNAMED: &str = "(Unnamed Layer* ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Named<'a> {
    /// A position among the model's layers.
    Layer(usize),
    /// Weights, which TensorRT lists as a layer and later folds away.
    Constant,
    /// A layer that the parser gave no name, with its place in TensorRT's network and its type.
    Unnamed(usize, &'a str),
}

pub(super) struct Names {
    known: HashMap<String, Named<'static>>,
    longest: usize,
}

fn separates(character: char) -> bool {
    character.is_whitespace() || character.is_control() || "(){}[],'\"".contains(character)
}

impl Names {
    pub fn new(graph: &Graph) -> Self {
        let layers = || graph.source.layers.iter().enumerate();
        let is_constant = |input: &&SourceOperand| matches!(input.form, OperandForm::Constant | OperandForm::Folded);
        let constants = layers().flat_map(|(_, layer)| &layer.inputs).filter(is_constant);
        // The ONNX parser calls a node that has no name after its first output.
        let by_output = layers().filter_map(|(position, layer)| {
            Some((format!("node_of_{}", layer.outputs.first()?.name), Named::Layer(position)))
        });
        let known: HashMap<_, _> = (constants.map(|constant| (constant.name.clone(), Named::Constant)))
            .chain(by_output)
            .chain(layers().map(|(position, layer)| (layer.name.clone(), Named::Layer(position))))
            .collect();
        Self { longest: known.keys().map(String::len).max().unwrap_or(0), known }
    }

    /// Everything that the text names, in order.
    pub fn within<'a>(&self, text: &'a str) -> Vec<Named<'a>> {
        self.find(text).into_iter().map(|(named, _)| named).collect()
    }

    /// What the text ends with, whatever comes before.
    pub fn ending<'a>(&self, text: &'a str) -> Option<Named<'a>> {
        self.find(text).pop().filter(|&(_, end)| end == text.len()).map(|(named, _)| named)
    }

    /// Each with the offset at which it ends.
    fn find<'a>(&self, text: &'a str) -> Vec<(Named<'a>, usize)> {
        let (mut found, mut resume, mut is_in_copy) = (Vec::new(), 0, false);
        for (start, _) in text.char_indices() {
            let (before, rest) = text.split_at(start);
            is_in_copy = (is_in_copy && !before.ends_with(", ")) || before.ends_with("Reformatting CopyNode");
            let may_start = start == 0 || before.ends_with(separates) || before.ends_with("...");
            // What is glued to a prefix, as in `squeeze_after_(Unnamed Layer* 20) [Scale]`, names nothing.
            if start >= resume
                && let Some((named, length)) =
                    may_start.then(|| self.starting(rest)).flatten().or_else(|| unnamed(rest))
            {
                resume = start + length;
                found.extend((may_start && !is_in_copy && !ends_copy(&text[resume..])).then_some((named, resume)));
            }
        }
        found
    }

    fn starting(&self, text: &str) -> Option<(Named<'static>, usize)> {
        (1..=self.longest.min(text.len())).rev().find_map(|length| {
            let (name, rest) = text.split_at_checked(length)?;
            let may_end = rest.is_empty() || rest == "." || rest.starts_with(separates) || rest.starts_with("...");
            Some((*may_end.then(|| self.known.get(name))??, length))
        })
    }
}

/// Whether the words after a name make it that of a step which only moves the layer's input or result.
fn ends_copy(after: &str) -> bool {
    let endings = [" copy", " input reformatter", " output reformatter", " to nvm", " from nvm"];
    endings.iter().any(|ending| after.starts_with(ending))
}

/// Reads `(Unnamed Layer* 74) [Convolution]`.
fn unnamed(text: &str) -> Option<(Named<'_>, usize)> {
    // Each search ends at the next bracket, so that a line of many such starts is read only once.
    let (index, rest) = text.strip_prefix(UNNAMED)?.split_once(['(', ')'])?;
    let (kind, rest) = rest.strip_prefix(" [")?.split_once(['[', ']'])?;
    Some((Named::Unnamed(index.parse().ok()?, kind), text.len() - rest.len()))
}

/// Early ONNX parsers name no layer, and add about one for each node. So the place is a guess, which the type checks.
pub(super) fn by_position(report: &Report, index: usize, kind: &str) -> Option<usize> {
    let mut unfolded = report.layers.iter().enumerate().filter(|(_, layer)| layer.device != Placement::Folded);
    let (position, layer) = unfolded.nth(index)?;
    let own = match layer.parts[0].kind {
        Kind::Conv(_) => "Convolution",
        Kind::Deconv(_) => "Deconvolution",
        Kind::Dense => "Fully Connected",
        Kind::Pool(_) => "Pooling",
        Kind::Unary(_) => "Activation",
        Kind::Elementwise(_) => "ElementWise",
        Kind::Scale { .. } => "Scale",
        Kind::Concat { .. } => "Concatenation",
        Kind::Softmax { .. } => "Softmax",
        Kind::Reduce { .. } => "Reduce",
        Kind::Resize { .. } => "Resize",
        Kind::Slice(_) => "Slice",
        Kind::Reshape { .. } | Kind::Transpose(_) => "Shuffle",
        _ => return None,
    };
    (own == kind).then_some(position)
}
