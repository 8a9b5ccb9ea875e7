//! Writes ONNX, GraphDef and UFF files from lines such as `Conv in(1,2,5,5) w(4,2,3,3) pads=[1,1,1,1]; Relu $`.
//!
//! `in`, `int` and `bool` are inputs of a shape, and `w`, `u8` and `i8` are weights. A number or a list is a constant,
//! `$` is the previous result and `_` is absent. `outputs=N` gives an ONNX node further results. The numbers in this
//! file are the formats' field tags and type codes.

use ciborium::Value;
use tenon_ir::{Attribute, DType, Scalar, Tensor, TensorType};

use crate::forms::{DOUBLE, Form};

pub fn message(fields: impl IntoIterator<Item = (u32, Value)>) -> Value {
    Value::Map(fields.into_iter().map(|(tag, value)| (tag.into(), value)).collect())
}

pub fn repeated<T: Into<Value>>(tag: u32, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (u32, Value)> {
    items.into_iter().map(move |item| (tag, item.into()))
}

#[derive(Default)]
struct Node {
    name: String,
    op: String,
    inputs: Vec<String>,
    attributes: Vec<(String, Attribute)>,
}

#[derive(Default)]
struct Model {
    inputs: Vec<(String, DType, Vec<i64>)>,
    constants: Vec<(String, Tensor)>,
    nodes: Vec<Node>,
}

fn list<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split_terminator(',').map(|number| number.parse().ok()).collect()
}

fn attribute(text: &str) -> Attribute {
    match text.strip_prefix('[').map(|rest| rest.trim_end_matches(']')) {
        Some(items) => list(items).map_or_else(|| Attribute::Floats(list(items).unwrap()), Attribute::Ints),
        None => (text.parse().map(Attribute::Int).ok())
            .or(text.parse().map(Attribute::Float).ok())
            .unwrap_or_else(|| Attribute::Text(text.into())),
    }
}

fn extents(tensor: &Tensor) -> Vec<i64> {
    tensor.shape().iter().map(|&extent| extent as i64).collect()
}

impl Model {
    fn parse(text: &str) -> Self {
        let mut model = Self::default();
        for line in text.split(';') {
            let mut words = line.split_whitespace();
            let mut node =
                Node { name: format!("n{}", model.nodes.len()), op: words.next().unwrap().into(), ..Node::default() };
            for word in words {
                match word.split_once('=') {
                    Some((name, value)) => node.attributes.push((name.into(), attribute(value))),
                    None => node.inputs.push(model.operand(word)),
                }
            }
            model.nodes.push(node);
        }
        model
    }

    fn operand(&mut self, word: &str) -> String {
        let name = format!("t{}", self.inputs.len() + self.constants.len());
        let weights = |dtype, shape| {
            let scale = if dtype == DType::F32 { 0.125 } else { 1.0 };
            let ty = TensorType::new(dtype, list::<usize>(shape).unwrap());
            Tensor::from_fn(ty, |index| Scalar::Float((1 + index % 5) as f64 * scale))
        };
        let constant = match (word.trim_end_matches(')').split_once('('), attribute(word)) {
            _ if word == "_" => return String::new(),
            _ if word == "$" => return self.nodes.last().unwrap().name.clone(),
            (Some(("w", shape)), _) => weights(DType::F32, shape),
            (Some(("u8", shape)), _) => weights(DType::U8, shape),
            (Some(("i8", shape)), _) => weights(DType::I8, shape),
            (Some((kind, shape)), _) => {
                let dtype = [("int", DType::I64), ("bool", DType::Bool)].into_iter().find(|it| it.0 == kind);
                self.inputs.push((name.clone(), dtype.map_or(DType::F32, |it| it.1), list(shape).unwrap()));
                return name;
            }
            (None, Attribute::Int(number)) => Tensor::new(&[], vec![number]).unwrap(),
            (None, Attribute::Float(number)) => Tensor::new(&[], vec![number]).unwrap(),
            (None, Attribute::Ints(numbers)) => Tensor::new(&[numbers.len()], numbers).unwrap(),
            (None, Attribute::Floats(numbers)) => Tensor::new(&[numbers.len()], numbers).unwrap(),
            _ => panic!("`{word}` is no operand"),
        };
        self.constants.push((name.clone(), constant));
        name
    }

    fn result(&self) -> &str {
        &self.nodes.last().unwrap().name
    }
}

fn code(dtype: DType, codes: [i64; 5]) -> Value {
    codes[[DType::F32, DType::I64, DType::U8, DType::I8, DType::Bool].iter().position(|it| *it == dtype).unwrap()]
        .into()
}

/// The fields of a graph.
pub fn onnx_graph(text: &str) -> Vec<(u32, Value)> {
    let (model, mut graph) = (Model::parse(text), Vec::new());
    let code = |dtype| code(dtype, [1, 7, 2, 3, 9]);
    for Node { name, op, inputs, attributes } in &model.nodes {
        let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
        let mut node = Vec::from_iter(repeated(1, inputs.clone()));
        node.extend([(2, name.as_str()), (4, op), (7, domain)].map(|(tag, text)| (tag, text.into())));
        for (key, value) in attributes.clone() {
            let (kind, value): (i64, Vec<_>) = match value {
                Attribute::Int(count) if key == "outputs" => {
                    let others = || (1..count).map(|port| format!("{name}:{port}"));
                    node.extend(repeated(2, others()));
                    graph.extend(repeated(12, others().map(|other| message([(1, other.into())]))));
                    continue;
                }
                Attribute::Float(number) => (1, repeated(2, [number]).collect()),
                Attribute::Int(number) => (2, repeated(3, [number]).collect()),
                Attribute::Text(text) => (3, repeated(4, [text]).collect()),
                Attribute::Floats(numbers) => (6, repeated(7, numbers).collect()),
                Attribute::Ints(numbers) => (7, repeated(8, numbers).collect()),
                _ => unreachable!("the notation has no other kind"),
            };
            node.push((5, message([(1, key.into()), (20, kind.into())].into_iter().chain(value))));
        }
        graph.push((1, message(node)));
    }
    for (name, tensor) in &model.constants {
        let data: Vec<_> = match tensor.values::<i64>() {
            Some(numbers) => repeated(7, numbers.to_vec()).collect(),
            None => repeated(9, [tensor.bytes()]).collect(),
        };
        let head = [(2, code(tensor.dtype())), (8, name.as_str().into())];
        graph.push((5, message(repeated(1, extents(tensor)).chain(head).chain(data))));
    }
    for (name, dtype, shape) in &model.inputs {
        let shape = message(repeated(1, shape.iter().map(|&extent| message([(1, extent.into())]))));
        let ty = message([(1, message([(1, code(*dtype)), (2, shape)]))]);
        graph.push((11, message([(1, name.as_str().into()), (2, ty)])));
    }
    graph.push((12, message([(1, model.result().into())])));
    graph
}

pub fn onnx_file(graph: Vec<(u32, Value)>, opset: i64, functions: Vec<Value>) -> Vec<u8> {
    let model = [(1, 10.into()), (7, message(graph)), (8, message([(2, opset.into())]))];
    Form::Protobuf.write(&message(model.into_iter().chain(repeated(25, functions))))
}

/// A line may start with its opset, as in `9: Upsample ...`.
pub fn onnx(text: &str) -> Vec<u8> {
    let (opset, text) = text.split_once(": ").map_or((23, text), |(opset, rest)| (opset.parse().unwrap(), rest));
    onnx_file(onnx_graph(text), opset, Vec::new())
}

fn entries(tag: u32, all: Vec<(String, (u32, Value))>) -> impl Iterator<Item = (u32, Value)> {
    repeated(tag, all.into_iter().map(|(key, value)| message([(1, key.into()), (2, message([value]))])))
}

pub fn graphdef(text: &str) -> Vec<u8> {
    let (model, mut nodes) = (Model::parse(text), Vec::new());
    let code = |dtype| code(dtype, [1, 9, 4, 6, 10]);
    let shape = |extents: Vec<i64>| message(repeated(2, extents.into_iter().map(|size| message([(1, size.into())]))));
    let mut add = |name: String, op: &str, inputs: Vec<String>, attributes| {
        let head = [(1, name.into()), (2, op.into())];
        nodes.push(message(head.into_iter().chain(repeated(3, inputs)).chain(entries(5, attributes))));
    };
    for (name, dtype, extents) in model.inputs {
        let declared = vec![("dtype".into(), (6, code(dtype))), ("shape".into(), (7, shape(extents)))];
        add(name, "Placeholder", Vec::new(), declared);
    }
    for (name, tensor) in model.constants {
        let data: Vec<_> = match tensor.values::<i64>() {
            Some(numbers) => repeated(10, numbers.to_vec()).collect(),
            // The last element fills the rest, so a mutated shape still has its data.
            None => repeated(5, tensor.to_f32().iter().take(4).copied()).collect(),
        };
        let stored = message([(1, code(tensor.dtype())), (2, shape(extents(&tensor)))].into_iter().chain(data));
        add(name, "Const", Vec::new(), vec![("value".into(), (8, stored))]);
    }
    let value = |attribute| match attribute {
        Attribute::Ints(numbers) => (1, message(repeated(3, numbers))),
        Attribute::Text(text) => (2, Value::from(text)),
        Attribute::Int(number) => (3, number.into()),
        Attribute::Float(number) => (4, number.into()),
        _ => unreachable!("GraphDef's seeds have no other kind"),
    };
    for Node { name, op, inputs, attributes } in model.nodes {
        add(name, &op, inputs, attributes.into_iter().map(|(key, attribute)| (key, value(attribute))).collect());
    }
    Form::Protobuf.write(&message(repeated(1, nodes).chain([(4, message([(1, 27.into())]))])))
}

/// `orders=N+C,+CK` sets `inputs_orders`.
pub fn uff(text: &str) -> Vec<u8> {
    const ONWARDS: i64 = i32::MAX as i64;
    let (model, mut nodes, mut referenced) = (Model::parse(text), Vec::new(), Vec::new());
    let code = |dtype| code(dtype, [0x20020, 0x10040, 0, 0x10008, 0]);
    let ints = |numbers: Vec<i64>| message(repeated(1, numbers));
    let declare = |dtype, shape| vec![("dtype".to_owned(), (101, code(dtype))), ("shape".into(), (8, ints(shape)))];
    let mut add = |name: String, op: &str, inputs: Vec<String>, fields| {
        let head = repeated(1, [name]).chain(repeated(2, inputs)).chain([(3, op.into())]);
        nodes.push(message(head.chain(entries(4, fields))));
    };
    add("mark".into(), "MarkOutput", vec![model.result().into()], Vec::new());
    model.inputs.into_iter().for_each(|(name, dtype, shape)| add(name, "Input", Vec::new(), declare(dtype, shape)));
    for (name, tensor) in model.constants {
        let reference = vec![("values".into(), (100, name.as_str().into()))];
        referenced.push((name.clone(), (9, tensor.bytes().into())));
        add(name, "Const", Vec::new(), [declare(tensor.dtype(), extents(&tensor)), reference].concat());
    }
    let order = |name: &str| {
        let places = match name {
            "N+C" => vec![0, 2, ONWARDS, 1],
            "NC+" => vec![0, 1, 2, ONWARDS],
            "+CK" => vec![2, ONWARDS, 1, 0],
            "+KC" => vec![2, ONWARDS, 0, 1],
            "CK" => vec![1, 0],
            _ => vec![0, 1],
        };
        message([(1, message([(1, (-1).into()), (2, ints(places))]))])
    };
    let field = |(key, attribute): (String, _)| match attribute {
        Attribute::Text(names) if key == "orders" => {
            ("inputs_orders".into(), (104, message(repeated(1, names.split(',').map(order)))))
        }
        Attribute::Text(text) => (key, (1, text.into())),
        Attribute::Float(number) => (key, (3, Value::Tag(DOUBLE, Box::new(number.into())))),
        Attribute::Int(number) => (key, (7, number.into())),
        Attribute::Ints(numbers) => (key, (8, ints(numbers))),
        _ => unreachable!("UFF's seeds have no other kind"),
    };
    model
        .nodes
        .into_iter()
        .for_each(|it| add(it.name, &it.op, it.inputs, it.attributes.into_iter().map(field).collect()));
    let file = [(1, 1.into()), (2, 1.into()), (4, message(repeated(2, nodes)))];
    Form::Protobuf.write(&message(file.into_iter().chain(entries(5, referenced))))
}
