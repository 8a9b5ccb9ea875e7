//! Frozen TensorFlow graphs, and the UFF files that were made from them.
//!
//! `graphdef` and `uff` decode to the one [`Model`], and spell their operators in terms of the same `steps`.

mod call;
mod graphdef;
mod import;
mod layout;
mod model;
mod node;
mod schedule;
mod signature;
mod steps;
#[cfg(test)]
mod tests;
mod uff;

use std::collections::BTreeMap;

use bytes::Bytes;
use tenon_ir::{Error, Result};

pub(crate) use import::import;
pub(crate) use model::Model;
use signature::Signature;

use crate::{DeclaredTensor, Outline};

pub(crate) fn recognises(bytes: &[u8]) -> bool {
    Signature::of(bytes).is_some()
}

pub(crate) fn decode(bytes: Bytes) -> Result<Model> {
    match Signature::of(&bytes) {
        Some(Signature::Uff) => uff::decode(bytes),
        Some(Signature::SavedModel) => Err(not_frozen("this is a SavedModel, whose weights are in other files")),
        Some(Signature::Checkpoint) => {
            Err(not_frozen("this is a checkpoint's graph, whose weights are in other files"))
        }
        Some(Signature::Text) => Err(Error::input("model.format", "this is a GraphDef in text form")
            .help("freeze the graph, and save it with `tf.io.write_graph(..., as_text=False)`")),
        Some(Signature::GraphDef) | None => graphdef::decode(bytes),
    }
}

pub(crate) fn outline(model: &Model) -> Outline {
    let mut operators = BTreeMap::new();
    model.nodes.iter().for_each(|node| *operators.entry(node.op.clone()).or_default() += 1);
    let output = |name: &str| DeclaredTensor { name: name.into(), dtype: None, shape: None };
    Outline {
        format: model.format.name.into(),
        producer: String::new(),
        opset: None,
        inputs: model.nodes.iter().filter_map(|node| node.declared.clone()).collect(),
        outputs: model.outputs().into_iter().map(output).collect(),
        operators,
    }
}

pub(crate) fn operators() -> Vec<(&'static str, Vec<&'static str>)> {
    [&graphdef::FORMAT, &uff::FORMAT].map(|format| (format.name, format.operator_names())).into()
}

fn damaged(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::input("tensorflow.damaged", format!("this {format} file is truncated or damaged: {cause}"))
        .help("copy or export the model again")
}

fn not_frozen(cause: impl Into<String>) -> Error {
    Error::input("tensorflow.variables", cause).help(
        "freeze it: call `convert_variables_to_constants_v2` (in `tensorflow.python.framework.convert_to_constants`) \
         on its concrete function, or run TensorFlow 1's `freeze_graph`, and save the GraphDef as a binary .pb file",
    )
}
