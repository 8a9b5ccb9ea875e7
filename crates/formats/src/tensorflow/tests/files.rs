//! Writes GraphDef and UFF files from a short notation, with one node to a line or between semicolons:
//!
//! ```text
//! x = input 1x4x4x3
//! w = floats 3x3x3x2                  with no numbers: seeded
//! y = Conv2D x w padding=SAME strides=[1,2,2,1]
//! z = Reshape y [2,-1]                a list or a number among the inputs is a constant of its own
//! ```

use std::collections::BTreeMap;

use prost::Message;
use tenon_ir::{Attribute, DType, Scalar, Tensor, TensorType};

use crate::tensorflow::graphdef::proto as tf;
use crate::tensorflow::uff::proto as uff;

enum Line {
    Input(Vec<i64>),
    Constant(Tensor),
    Node { op: String, inputs: Vec<String>, attributes: Vec<(String, Attribute)> },
}

fn numbers(text: &str, separator: char) -> Vec<i64> {
    text.trim_matches(['[', ']']).split_terminator(separator).map(|number| number.parse().unwrap()).collect()
}

fn attribute(text: &str) -> Attribute {
    match (text.parse(), text.parse()) {
        (Ok(number), _) => Attribute::Int(number),
        (_, Ok(number)) => Attribute::Float(number),
        _ if text.starts_with('[') => Attribute::Ints(numbers(text, ',')),
        _ => Attribute::Text(text.into()),
    }
}

fn literal(text: &str) -> Option<Tensor> {
    let tensor = match attribute(text) {
        Attribute::Int(number) => Tensor::new(&[], vec![number as i32]),
        Attribute::Float(number) => Tensor::new(&[], vec![number]),
        Attribute::Ints(list) => Tensor::new(&[list.len()], list).map(|wide| wide.cast(DType::I32)),
        _ => return None,
    };
    Some(tensor.unwrap())
}

fn floats(shape: &str, given: &[&str]) -> Tensor {
    let shape: Vec<_> = numbers(shape, 'x').into_iter().map(|extent| extent as usize).collect();
    let element = |index: usize| given.get(index).map_or(((index * index + 1) as f64).sin(), |n| n.parse().unwrap());
    Tensor::from_fn(TensorType::new(DType::F32, shape), |index| Scalar::Float(element(index)))
}

fn parse(text: &str) -> Vec<(String, Line)> {
    let mut lines = Vec::new();
    for line in text.split(['\n', ';']).filter(|line| !line.trim().is_empty()) {
        let words: Vec<_> = line.split_whitespace().collect();
        let parsed = match words[2..] {
            ["input", shape] => Line::Input(numbers(shape, 'x')),
            ["floats", shape, ref given @ ..] => Line::Constant(floats(shape, given)),
            _ => {
                let (mut inputs, mut attributes) = (Vec::new(), Vec::new());
                for &word in &words[3..] {
                    if let Some((name, value)) = word.split_once('=') {
                        attributes.push((name.into(), attribute(value)));
                    } else if let Some(constant) = literal(word) {
                        inputs.push(format!("{}/{}", words[0], inputs.len()));
                        lines.push((inputs[inputs.len() - 1].clone(), Line::Constant(constant)));
                    } else {
                        inputs.push(word.into());
                    }
                }
                Line::Node { op: words[2].into(), inputs, attributes }
            }
        };
        lines.push((words[0].into(), parsed));
    }
    lines
}

fn extents(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|&extent| extent as i64).collect()
}

pub fn graphdef(text: &str) -> Vec<u8> {
    graphdef_message(text).encode_to_vec()
}

pub fn graphdef_message(text: &str) -> tf::Graph {
    const FLOAT: i32 = 1;
    const INT: i32 = 3;
    let shape = |extents: Vec<i64>| tf::Shape {
        dims: extents.into_iter().map(|size| tf::Dimension { size }).collect(),
        unknown_rank: false,
    };
    let value = |attribute| match attribute {
        Attribute::Int(number) => tf::Value::Int(number),
        Attribute::Float(number) => tf::Value::Float(number),
        Attribute::Ints(ints) => tf::Value::List(tf::List { ints, ..tf::List::default() }),
        Attribute::Text(text) => tf::Value::Text(text.into()),
        _ => unreachable!("the notation has no other kind"),
    };
    let node = |(name, line)| {
        let (op, inputs, attributes): (String, _, Vec<(String, _)>) = match line {
            Line::Input(extents) => {
                let declared =
                    [("dtype".into(), tf::Value::Type(FLOAT)), ("shape".into(), tf::Value::Shape(shape(extents)))];
                ("Placeholder".into(), Vec::new(), declared.into())
            }
            Line::Constant(tensor) => {
                let stored = tf::Tensor {
                    dtype: if tensor.dtype().is_float() { FLOAT } else { INT },
                    shape: shape(extents(&tensor)),
                    content: tensor.bytes().to_vec().into(),
                    ..tf::Tensor::default()
                };
                ("Const".into(), Vec::new(), vec![("value".into(), tf::Value::Tensor(stored.into()))])
            }
            Line::Node { op, inputs, attributes } => {
                (op, inputs, attributes.into_iter().map(|(name, attribute)| (name, value(attribute))).collect())
            }
        };
        let attributes = attributes.into_iter().map(|(name, value)| (name, tf::Attribute { value: Some(value) }));
        tf::Node { name, op, inputs, attributes: attributes.collect() }
    };
    tf::Graph { nodes: parse(text).into_iter().map(node).collect(), versions: tf::Versions { producer: 27 } }
}

/// `orders=N+C,+CK` sets `inputs_orders`. The last node is the output, and the nodes are written backwards, as the
/// converter does.
pub fn uff(text: &str) -> Vec<u8> {
    const FLOAT: i32 = 0x20020;
    const INT: i32 = 0x10020;
    let data = |value| uff::Data { value: Some(value) };
    let ints = |values| uff::Value::Ints(uff::Ints { values });
    let (mut lines, mut nodes, mut referenced) = (parse(text), Vec::new(), BTreeMap::new());
    let inputs = vec![lines[lines.len() - 1].0.clone()];
    lines.push(("MarkOutput_0".into(), Line::Node { op: "MarkOutput".into(), inputs, attributes: Vec::new() }));
    for (id, line) in lines.into_iter().rev() {
        let (operation, inputs, fields): (String, _, Vec<(String, _)>) = match line {
            Line::Input(extents) => (
                "Input".into(),
                Vec::new(),
                vec![("dtype".into(), uff::Value::Type(FLOAT)), ("shape".into(), ints(extents))],
            ),
            Line::Constant(tensor) => {
                let key = format!("weights_{id}");
                referenced.insert(key.clone(), data(uff::Value::Blob(tensor.bytes().to_vec().into())));
                let fields = [
                    ("dtype".into(), uff::Value::Type(if tensor.dtype().is_float() { FLOAT } else { INT })),
                    ("shape".into(), ints(extents(&tensor))),
                    ("values".into(), uff::Value::Reference(key)),
                ];
                ("Const".into(), Vec::new(), fields.into())
            }
            Line::Node { op, inputs, attributes } => {
                let field = |(name, attribute): (String, _)| match attribute {
                    Attribute::Text(names) if name == "orders" => ("inputs_orders".into(), orders(&names)),
                    Attribute::Text(text) => (name, uff::Value::Text(text)),
                    Attribute::Int(number) => (name, uff::Value::Int(number)),
                    Attribute::Float(number) => (name, uff::Value::Float(number.into())),
                    Attribute::Ints(list) => (name, ints(list)),
                    _ => unreachable!("the notation has no other kind"),
                };
                (op, inputs, attributes.into_iter().map(field).collect())
            }
        };
        let fields = fields.into_iter().map(|(name, value)| (name, data(value))).collect();
        nodes.push(uff::Node { id, inputs, operation, fields });
    }
    uff::MetaGraph { version: 1, descriptor_version: 1, graphs: vec![uff::Graph { nodes }], referenced }.encode_to_vec()
}

fn orders(names: &str) -> uff::Value {
    const ONWARDS: i64 = i32::MAX as i64;
    let order = |name| {
        let values = match name {
            "N+C" => vec![0, 2, ONWARDS, 1],
            "NC+" => vec![0, 1, 2, ONWARDS],
            "+CK" => vec![2, ONWARDS, 1, 0],
            "+KC" => vec![2, ONWARDS, 0, 1],
            "CK" => vec![1, 0],
            _ => vec![0, 1],
        };
        uff::Order { places: [(-1, uff::Ints { values })].into() }
    };
    uff::Value::Orders(uff::OrderList { values: names.split(',').map(order).collect() })
}
