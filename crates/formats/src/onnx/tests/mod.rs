//! Small models built in memory, with answers worked out from the operators' definitions.

mod counts;
mod files;
mod graphs;
mod indices;
mod layout;
mod numbers;
mod sequences;
mod structure;
mod windows;

use prost::Message;
use tenon_ir::{Attribute, DType, Error, Graph, Result, Tensor};

use super::{proto, weights};
use crate::ImportOptions;
use Attribute::{Float, Int};

fn ints(values: &[i64]) -> Attribute {
    Attribute::Ints(values.into())
}

fn text(value: &str) -> Attribute {
    Attribute::Text(value.into())
}

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

fn list(values: &[i64]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).unwrap()
}

/// Holds 0, 1, 2 and so on.
fn ramp(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|index: usize| index as f32).collect()).unwrap()
}

fn code(dtype: DType) -> i32 {
    (1..=16).find(|&code| weights::dtype(code.into()).ok() == Some(dtype)).unwrap()
}

fn stored(name: &str, tensor: &Tensor) -> proto::Tensor {
    proto::Tensor {
        name: name.into(),
        dims: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        data_type: code(tensor.dtype()),
        raw_data: tensor.bytes().to_vec().into(),
        ..Default::default()
    }
}

fn attribute((name, value): &(&str, Attribute)) -> proto::Attribute {
    let blank = proto::Attribute { name: name.to_string(), ..Default::default() };
    match value.clone() {
        Int(int) => proto::Attribute { int, kind: proto::Attribute::INT, ..blank },
        Float(float) => proto::Attribute { float, kind: proto::Attribute::FLOAT, ..blank },
        Attribute::Text(text) => proto::Attribute { text: text.into(), kind: proto::Attribute::TEXT, ..blank },
        Attribute::Ints(ints) => proto::Attribute { ints, kind: proto::Attribute::INTS, ..blank },
        Attribute::Floats(floats) => proto::Attribute { floats, kind: proto::Attribute::FLOATS, ..blank },
        Attribute::Texts(texts) => {
            let texts = texts.into_iter().map(String::into_bytes).collect();
            proto::Attribute { texts, kind: proto::Attribute::TEXTS, ..blank }
        }
        other => panic!("no test needs {other:?}"),
    }
}

#[derive(Clone)]
struct Net(proto::Model);

impl Net {
    /// A model whose output is `y`.
    fn new(version: i64) -> Self {
        let opsets = vec![proto::Opset { domain: String::new(), version }];
        Self(proto::Model { ir_version: 8, producer_name: "test".into(), opsets, ..Default::default() }).output("y")
    }

    /// `shape` is such as `batch,3,8,8`.
    fn input(mut self, name: &str, dtype: DType, shape: &str) -> Self {
        let dimension = |word: &str| match word.parse() {
            Ok(value) => proto::Dimension { value: Some(value), symbol: None },
            Err(_) => proto::Dimension { value: None, symbol: Some(word.into()) },
        };
        let shape = Some(proto::Shape { dims: shape.split_terminator(',').map(dimension).collect() });
        let ty = proto::Type { tensor: Some(proto::TensorType { data_type: code(dtype), shape }) };
        self.0.graph.inputs.push(proto::ValueInfo { name: name.into(), ty });
        self
    }

    fn output(mut self, name: &str) -> Self {
        self.0.graph.outputs.push(proto::ValueInfo { name: name.into(), ..Default::default() });
        self
    }

    fn weight(mut self, name: &str, tensor: &Tensor) -> Self {
        self.0.graph.initializers.push(stored(name, tensor));
        self
    }

    /// `line` is such as `y mask = Dropout x`, where `_` is an absent input.
    fn node(mut self, line: &str, attributes: &[(&str, Attribute)]) -> Self {
        let words = |text: &str| text.split_whitespace().map(|word| word.replace('_', "")).collect::<Vec<_>>();
        let (outputs, call) = line.split_once('=').unwrap();
        let (mut inputs, attributes) = (words(call), attributes.iter().map(attribute).collect());
        let op_type = inputs.remove(0);
        self.0.graph.nodes.push(proto::Node {
            op_type,
            inputs,
            outputs: words(outputs),
            attributes,
            ..Default::default()
        });
        self
    }

    fn last(mut self, change: impl FnOnce(&mut proto::Node)) -> Self {
        change(self.0.graph.nodes.last_mut().unwrap());
        self
    }

    fn value(self, tensor: &Tensor) -> Self {
        let (tensor, kind) = (Some(stored("", tensor).into()), proto::Attribute::TENSOR);
        self.last(|node| {
            node.attributes.push(proto::Attribute { name: "value".into(), tensor, kind, ..Default::default() })
        })
    }

    fn import_with(&self, options: &ImportOptions) -> Result<Graph> {
        import_bytes(&self.0.encode_to_vec(), options)
    }

    fn import(&self) -> Graph {
        self.import_with(&ImportOptions::default()).unwrap()
    }

    fn refusal(&self) -> String {
        explained(self.import_with(&ImportOptions::default()).unwrap_err())
    }

    fn run(&self, inputs: &[Tensor]) -> Vec<Tensor> {
        tenon_reference::run(&self.import(), inputs).unwrap()
    }
}

fn import_bytes(bytes: &[u8], options: &ImportOptions) -> Result<Graph> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    crate::import(file.path(), options)
}

/// The error's text, having checked that each finding names the file and a way out.
fn explained(error: Error) -> String {
    assert!(error.diagnostics().iter().all(|found| found.file.is_some() && found.help.is_some()), "{error}");
    error.to_string()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in:\n{text}");
}

fn steps(graph: &Graph) -> Vec<&'static str> {
    graph.nodes.iter().map(|node| node.op.name()).collect()
}

/// One node whose first input is given at run time.
struct Case {
    net: Net,
    x: Tensor,
}

fn case(opset: i64, op: &str, x: Tensor, attributes: &[(&str, Attribute)]) -> Case {
    let shape: String = x.shape().iter().map(|extent| format!("{extent},")).collect();
    Case { net: Net::new(opset).input("x", x.dtype(), &shape).node(&format!("y = {op} x"), attributes), x }
}

impl Case {
    /// Adds a constant input.
    fn with(self, tensor: Tensor) -> Self {
        let name = format!("w{}", self.net.0.graph.initializers.len());
        Self { net: self.net.weight(&name, &tensor).last(|node| node.inputs.push(name)), ..self }
    }

    fn absent(self) -> Self {
        Self { net: self.net.last(|node| node.inputs.push(String::new())), ..self }
    }

    #[track_caller]
    fn gives(self, shape: &[usize], values: &[impl Into<f64> + Copy]) -> Self {
        let expected = Tensor::new(shape, values.iter().map(|&value| value.into()).collect()).unwrap();
        let actual = self.net.run(std::slice::from_ref(&self.x)).remove(0);
        assert!(tenon_reference::relative_error(&actual, &expected) < 1e-6, "{} {:?}", actual.ty(), actual.to_f32());
        self
    }

    #[track_caller]
    fn becomes(self, expected: &[&str]) {
        assert_eq!(steps(&self.net.import()), expected);
    }

    #[track_caller]
    fn fails(self, cause: &str) {
        assert_says(&self.net.refusal(), &["layer `y`", cause]);
    }
}

#[test]
fn the_operator_table_is_sorted_and_has_no_repeats() {
    assert!(super::operators().is_sorted_by(|a, b| a < b));
}
