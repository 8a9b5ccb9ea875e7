//! Caffe models: a prototxt for the structure, and a caffemodel for the weights.

mod fields;
mod import;
mod inputs;
mod labels;
mod layer;
mod layers;
mod model;
mod proto;
mod random;
mod schedule;
pub(crate) mod scrub;
#[cfg(test)]
mod tests;
mod text;
mod weights;

use std::collections::BTreeMap;

use bytes::Bytes;
use tenon_ir::{DType, Error, Result};

pub(crate) use import::import;
pub use labels::label_map;
pub(crate) use layers::operators;
pub(crate) use model::Model;

use crate::{DeclaredTensor, Outline};

const FORMAT: &str = "caffe";

const NETWORK_FIELDS: [&str; 9] =
    ["name", "layer", "layers", "input", "input_dim", "input_shape", "state", "force_backward", "debug_info"];

pub(crate) fn recognises(bytes: &[u8]) -> bool {
    is_prototxt(bytes) || proto::recognises(bytes)
}

pub(crate) fn is_prototxt(bytes: &[u8]) -> bool {
    // Room for any licence in the opening comments, without decoding all of a large binary file.
    const HEAD_BYTES: usize = 1 << 16;
    let head = text::decode(&bytes[..bytes.len().min(HEAD_BYTES)]);
    text::first_field(&head).is_some_and(|name| NETWORK_FIELDS.contains(&name))
}

pub(crate) fn decode(bytes: Bytes) -> Result<Model> {
    if !is_prototxt(&bytes) {
        return Err(Error::input("model.format", "this file holds a Caffe model's weights, not its structure")
            .help("give the prototxt as the model, and this file with `--weights`"));
    }
    Model::new(text::parse(&text::decode(&bytes))?)
}

pub(crate) fn outline(model: &Model) -> Outline {
    let mut operators = BTreeMap::new();
    model.layers.iter().for_each(|layer| *operators.entry(layer.op.clone()).or_default() += 1);
    let output = |(name, _)| DeclaredTensor { name, dtype: Some(DType::F32), shape: None };
    let schedule = schedule::Schedule::new(model, &[]);
    Outline {
        format: FORMAT.into(),
        producer: String::new(),
        opset: None,
        inputs: schedule.inputs().map(|(_, input)| input.declared.clone()).collect(),
        outputs: schedule.outputs.into_iter().map(output).collect(),
        operators,
    }
}

/// The prototxt breaks Caffe's rules.
fn malformed(message: impl Into<String>) -> Error {
    Error::input("caffe.invalid", message).help("correct the prototxt")
}

fn malformed_at(line: usize, message: impl std::fmt::Display) -> Error {
    malformed(format!("line {line}: {message}"))
}
