//! UFF files, which NVIDIA's converter made from frozen graphs for TensorRT's older releases.

mod operators;
pub(super) mod proto;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Attribute, Error, Result, Tensor};

use super::damaged;
use super::model::{Format, Model};
use super::node::{Contents, Edge, Node, declare, dtype_named};
use crate::lower::to_sizes;
use crate::refusals::invalid;
use proto::Value;

pub(super) const FORMAT: Format = Format {
    name: "uff",
    operators: operators::OPERATORS,
    is_annotation: |name| ["indices_dtype", "params_dtype"].contains(&name),
    takes_channels_last,
};

fn takes_channels_last(node: &Node) -> bool {
    let orders = node.attributes.get("inputs_orders").filter(|_| node.op != "Softmax");
    matches!(orders, Some(Attribute::Texts(orders)) if orders.first().is_some_and(|order| order == "N+C"))
}

pub(super) fn decode(bytes: Bytes) -> Result<Model> {
    let file = proto::MetaGraph::decode(bytes).map_err(|cause| damaged("UFF", cause))?;
    if file.version != 1 {
        return Err(Error::input("uff.version", format!("UFF version {} is not supported, only 1", file.version))
            .help("give the frozen graph that the file was made from"));
    }
    let [graph] = &file.graphs[..] else {
        return Err(damaged("UFF", format!("it has {} graphs instead of 1", file.graphs.len())));
    };
    let marks = graph.nodes.iter().filter(|node| node.operation == "MarkOutput");
    let marked = marks.flat_map(|mark| mark.inputs.clone()).collect();
    let nodes = graph.nodes.iter().map(|written| node(written, &file.referenced)).collect::<Result<_>>()?;
    Ok(Model { format: &FORMAT, nodes, marked })
}

fn node(written: &proto::Node, referenced: &BTreeMap<String, proto::Data>) -> Result<Node> {
    let inputs = written.inputs.iter().map(|name| Edge::first(name)).collect();
    let mut node = Node { name: written.id.clone(), op: written.operation.clone(), inputs, ..Node::default() };
    let mut blob = None;
    for (name, data) in &written.fields {
        let data = match &data.value {
            Some(Value::Reference(key)) => {
                referenced.get(key).ok_or_else(|| damaged("UFF", format!("`{key}` is missing")).layer(&node.name))?
            }
            _ => data,
        };
        if let (Some(Value::Blob(bytes)), "values") = (&data.value, name.as_str()) {
            blob = Some(bytes.clone());
        }
        node.attributes.insert(name.clone(), attribute(data.value.as_ref()));
    }
    match node.op.as_str() {
        "Input" => node.declared = Some(declare(&node.name, &node.attributes)),
        "Const" => node.contents = Some(constant(&node.attributes, blob).map(Contents::Whole)),
        _ => {}
    }
    if let Some(Ok(Contents::Whole(tensor))) = &node.contents {
        node.attributes.insert("values".into(), Attribute::Tensor(tensor.ty().clone()));
    }
    Ok(node)
}

fn constant(attributes: &BTreeMap<String, Attribute>, blob: Option<Bytes>) -> Result<Tensor> {
    let shape = match attributes.get("shape") {
        Some(Attribute::Ints(extents)) => to_sizes(extents, "shape")?,
        _ => Vec::new(),
    };
    match (attributes.get("dtype"), blob) {
        (Some(Attribute::Text(dtype)), Some(blob)) => Tensor::from_bytes(dtype_named(dtype)?, &shape, blob),
        _ => Err(invalid("`dtype` or `values` is missing")),
    }
}

fn attribute(value: Option<&Value>) -> Attribute {
    match value {
        Some(Value::Text(text)) => Attribute::Text(text.clone()),
        Some(Value::Float(number)) => Attribute::Float(*number as f32),
        Some(Value::Floats(list)) => Attribute::Floats(list.values.iter().map(|&number| number as f32).collect()),
        Some(Value::Bool(flag)) => Attribute::Int((*flag).into()),
        Some(Value::Int(number)) => Attribute::Int(*number),
        Some(Value::Ints(list)) => Attribute::Ints(list.values.clone()),
        // The kind is in the upper half of the code, and the width in the lower.
        Some(Value::Type(code)) => Attribute::Text(match code >> 16 {
            1 => format!("int{}", code & 0xffff),
            2 => format!("float{}", code & 0xffff),
            _ => code.to_string(),
        }),
        Some(Value::Orders(list)) => Attribute::Texts(list.values.iter().take(8).map(order_name).collect()),
        Some(Value::Blob(_) | Value::Reference(_)) | None => Attribute::Text("unknown".into()),
    }
}

/// N is the batch, C the input channels, K the output channels and + the spatial axes. `NC` is also `KC`.
fn order_name(order: &proto::Order) -> String {
    const ONWARDS: i64 = i32::MAX as i64;
    let name = match order.places.get(&-1).map(|list| list.values.as_slice()) {
        Some([0, 2, ONWARDS, 1]) => "N+C",
        Some([0, 1, 2, ONWARDS]) => "NC+",
        Some([2, ONWARDS, 1, 0]) => "+CK",
        Some([2, ONWARDS, 0, 1]) => "+KC",
        Some([0, 1]) => "NC",
        Some([1, 0]) => "CK",
        _ => "unknown",
    };
    name.into()
}
