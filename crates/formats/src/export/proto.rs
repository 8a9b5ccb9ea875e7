//! What the exporter adds to ONNX's messages: attributes, a description, and the file's version.

use prost::Message;

pub(super) use crate::onnx::schema::{Attribute, Dimension, Graph, Model, Node, Opset, Tensor, ValueInfo, type_code};

/// One more field of a model, written after it. [`Model`] must not have it, or it would survive a scrub.
#[derive(Message)]
pub struct Description {
    #[prost(string, tag = "6")]
    pub text: String,
}

pub fn float(name: &str, value: f32) -> Attribute {
    Attribute { name: name.into(), kind: 1, float: Some(value), ..Attribute::default() }
}

pub fn int(name: &str, value: impl Into<usize>) -> Attribute {
    Attribute { name: name.into(), kind: 2, int: Some(value.into() as i64), ..Attribute::default() }
}

pub fn text(name: &str, value: &str) -> Attribute {
    Attribute { name: name.into(), kind: 3, text: Some(value.as_bytes().into()), ..Attribute::default() }
}

pub fn floats(name: &str, values: &[f32]) -> Attribute {
    Attribute { name: name.into(), kind: 6, floats: values.into(), ..Attribute::default() }
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { name: name.into(), kind: 7, ints: values.iter().map(|&n| n as i64).collect(), ..Attribute::default() }
}

/// The oldest version of the file format that has this opset, since readers refuse versions newer than themselves.
pub fn ir_version(opset: u32) -> i64 {
    match opset {
        ..=8 => 3,
        9 => 4,
        10 => 5,
        11 => 6,
        12..=14 => 7,
        15..=18 => 8,
        19 | 20 => 9,
        21 | 22 => 10,
        _ => 11,
    }
}
