//! ONNX models.

mod draft;
mod functions;
mod import;
mod node;
mod ops;
mod prefixes;
mod proto;
mod schedule;
pub(crate) mod schema;
pub(crate) mod scrub;
#[cfg(test)]
mod tests;
mod weights;

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Error, Result};

pub use draft::{Draft, DraftLayer};
pub(crate) use import::import;
pub use ops::operators;
pub use prefixes::{Prefix, Prefixes};
pub(crate) use proto::Model;
pub(crate) use weights::external_locations;

use crate::{DeclaredTensor, Outline};

const FORMAT: &str = "onnx";

/// Protobuf has no signature, but fields are written in order, and only in ONNX is the first one an integer.
pub(crate) fn recognises(bytes: &[u8]) -> bool {
    const IR_VERSION_KEY: u8 = 1 << 3;
    bytes.first() == Some(&IR_VERSION_KEY)
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input("onnx.damaged", format!("this ONNX file is truncated or damaged: {cause}"))
        .help("copy or export the model again")
}

pub(crate) fn decode(bytes: Bytes) -> Result<Model> {
    let mut model = Model::decode(bytes).map_err(damaged)?;
    // A file that is cut between two fields still decodes.
    if model.graph.outputs.is_empty() {
        Err(damaged("it has no graph with outputs"))
    } else if model.opsets.is_empty() && model.ir_version >= 3 {
        Err(damaged("it names no opset"))
    } else {
        functions::inline(&mut model)?;
        Ok(model)
    }
}

pub(crate) fn outline(model: &Model) -> Outline {
    let mut operators = BTreeMap::new();
    model.graph.nodes.iter().for_each(|node| *operators.entry(node.operator()).or_default() += 1);
    Outline {
        format: FORMAT.into(),
        producer: model.producer(),
        opset: model.opset(),
        inputs: inputs(&model.graph).map(declared).collect(),
        outputs: model.graph.outputs.iter().map(declared).collect(),
        operators,
    }
}

/// Older files list their weights among the inputs.
fn inputs(graph: &proto::Graph) -> impl Iterator<Item = &proto::ValueInfo> {
    let stored: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.iter().filter(move |input| !stored.contains(&input.name))
}

fn declared(info: &proto::ValueInfo) -> DeclaredTensor {
    let extent = |dimension: &proto::Dimension| match (dimension.value, &dimension.symbol) {
        (Some(value @ 0..), _) => value.to_string(),
        // A symbol that looks like a number is still open.
        (_, Some(symbol)) if !symbol.is_empty() && symbol.parse::<i128>().is_err() => symbol.clone(),
        _ => "?".into(),
    };
    let tensor = info.ty.tensor.as_ref();
    DeclaredTensor {
        name: info.name.clone(),
        dtype: tensor.and_then(|tensor| weights::dtype(tensor.data_type.into()).ok()),
        shape: tensor.and_then(|tensor| tensor.shape.as_ref()).map(|shape| shape.dims.iter().map(extent).collect()),
    }
}
