//! Frozen GraphDef files.

mod elements;
mod operators;
mod pictures;
pub(super) mod proto;
mod tensors;
mod unpooling;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Attribute, DType, Result, Tensor, TensorType};

use super::damaged;
use super::model::{Format, Model};
use super::node::{Contents, Edge, Node, declare, dtype_named};
use crate::lower::to_sizes;
use crate::refusals::invalid;
use proto::Value;

pub(super) const FORMAT: Format =
    Format { name: "graphdef", operators: operators::OPERATORS, is_annotation, takes_channels_last };

/// The runtime's own notes, and the types and counts that only repeat what a node's inputs show.
fn is_annotation(name: &str) -> bool {
    const REPEATS: [&str; 18] = [
        "Index",
        "N",
        "SrcT",
        "T",
        "Taxis",
        "Tblock_shape",
        "Tcrops",
        "Tdim",
        "Tidx",
        "Tindices",
        "Tlen",
        "Tmultiples",
        "Tpaddings",
        "Tparams",
        "Tperm",
        "Tshape",
        "U",
        "index_type",
    ];
    name.starts_with('_') || REPEATS.contains(&name)
}

fn takes_channels_last(node: &Node) -> bool {
    const FAMILIES: [&str; 9] =
        ["AvgPool", "Conv2D", "Depth", "FusedBatchNorm", "LRN", "MaxPool", "Resize", "SpaceToBatch", "SpaceToDepth"];
    FAMILIES.iter().any(|family| node.op.starts_with(family))
        && !matches!(node.attributes.get("data_format"), Some(Attribute::Text(format)) if format != "NHWC")
}

pub(super) fn decode(bytes: Bytes) -> Result<Model> {
    let graph = proto::Graph::decode(bytes).map_err(|cause| damaged("GraphDef", cause))?;
    let nodes = graph.nodes.into_iter().map(|written| node(written, graph.versions.producer)).collect();
    Ok(Model { format: &FORMAT, nodes, marked: Vec::new() })
}

fn node(written: proto::Node, version: i32) -> Node {
    let mut node = Node { name: written.name, op: written.op, ..Node::default() };
    for input in &written.inputs {
        match input.strip_prefix('^') {
            Some(control) => node.controls.push(control.into()),
            None => node.inputs.push(Edge::parse(input)),
        }
    }
    if node.op == "Const" {
        node.contents = Some(match written.attributes.get("value").and_then(|stored| stored.value.as_ref()) {
            Some(Value::Tensor(tensor)) => contents(tensor),
            _ => Err(invalid("`value` is missing")),
        });
    }
    // Names with an underscore are the runtime's notes, which can be long.
    let stated = written.attributes.into_iter().filter(|(name, _)| !name.starts_with('_'));
    node.attributes = stated.map(|(name, stored)| (name, attribute(stored.value))).collect();
    if node.op == "Placeholder" {
        let mut declared = declare(&node.name, &node.attributes);
        // Up to version 21, an open shape was written as a scalar's. A boolean is a switch, and really is a scalar.
        declared.shape.take_if(|shape| shape.is_empty() && version <= 21 && declared.dtype != Some(DType::Bool));
        node.declared = Some(declared);
    }
    node
}

fn type_name(code: i32) -> String {
    let name = match code {
        1 => "float32",
        2 => "float64",
        3 => "int32",
        4 => "uint8",
        5 => "int16",
        6 => "int8",
        7 => "string",
        8 => "complex64",
        9 => "int64",
        10 => "bool",
        11 => "qint8",
        12 => "quint8",
        13 => "qint32",
        14 => "bfloat16",
        17 => "uint16",
        19 => "float16",
        20 => "resource",
        22 => "uint32",
        23 => "uint64",
        _ => return code.to_string(),
    };
    name.into()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

fn attribute(value: Option<Value>) -> Attribute {
    let unknown = || Attribute::Text("unknown".into());
    match value {
        Some(Value::Text(bytes)) => Attribute::Text(text(&bytes)),
        Some(Value::Int(number)) => Attribute::Int(number),
        Some(Value::Float(number)) => Attribute::Float(number),
        Some(Value::Bool(flag)) => Attribute::Int(flag.into()),
        Some(Value::Type(code)) => Attribute::Text(type_name(code)),
        Some(Value::Shape(shape)) if !shape.unknown_rank => Attribute::Ints(shape.extents()),
        Some(Value::Tensor(tensor)) => tensor_type(&tensor).map_or_else(|_| unknown(), Attribute::Tensor),
        Some(Value::List(list)) if !list.floats.is_empty() => Attribute::Floats(list.floats),
        Some(Value::List(list)) if list.texts.is_empty() && list.types.is_empty() => Attribute::Ints(list.ints),
        Some(Value::List(list)) => {
            let types = list.types.into_iter().map(type_name);
            Attribute::Texts(list.texts.iter().map(|bytes| text(bytes)).chain(types).collect())
        }
        Some(Value::Shape(_)) | None => unknown(),
    }
}

fn tensor_type(stored: &proto::Tensor) -> Result<TensorType> {
    let ty = TensorType::new(dtype_named(&type_name(stored.dtype))?, to_sizes(&stored.shape.extents(), "shape")?);
    ty.check_limits().map(|()| ty)
}

fn contents(stored: &proto::Tensor) -> Result<Contents> {
    if type_name(stored.dtype) == "string" {
        return Ok(Contents::Text(text(&stored.texts.join(&b' '))));
    }
    let ty = tensor_type(stored)?;
    if !stored.content.is_empty() || ty.elements() == 0 {
        return Tensor::from_bytes(ty.dtype, &ty.shape, stored.content.clone()).map(Contents::Whole);
    }
    let narrowed =
        |numbers: &[i32]| numbers.iter().flat_map(|n| n.to_le_bytes().into_iter().take(ty.dtype.size())).collect();
    let mut bytes: Vec<u8> = match ty.dtype {
        DType::F32 => stored.floats.iter().flat_map(|n| n.to_le_bytes()).collect(),
        DType::F64 => stored.doubles.iter().flat_map(|n| n.to_le_bytes()).collect(),
        DType::I64 => stored.int64s.iter().flat_map(|n| n.to_le_bytes()).collect(),
        DType::U32 => stored.uint32s.iter().flat_map(|n| n.to_le_bytes()).collect(),
        DType::U64 => stored.uint64s.iter().flat_map(|n| n.to_le_bytes()).collect(),
        DType::Bool => stored.bools.iter().map(|&flag| flag.into()).collect(),
        DType::F16 | DType::BF16 => narrowed(&stored.halves),
        _ => narrowed(&stored.int32s),
    };
    // No elements at all means zeros.
    bytes.resize(bytes.len().max(ty.dtype.size()), 0);
    let given = bytes.len() / ty.dtype.size();
    match given < ty.elements() {
        true => Ok(Contents::Abridged { head: Tensor::from_bytes(ty.dtype, &[given], bytes)?, shape: ty.shape }),
        false => Tensor::from_bytes(ty.dtype, &ty.shape, bytes).map(Contents::Whole),
    }
}
