//! Writes tiny ONNX models. The numbers are the field tags of `onnx.proto`.

use prost::encoding::{bytes, uint64};

pub fn field(tag: u32, content: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(tag, &content.into(), &mut encoded);
    encoded
}

pub fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    uint64::encode(tag, &value, &mut encoded);
    encoded
}

/// An operator, its inputs, and its output, after which the layer is named.
pub type Node<'a> = (&'a str, &'a [&'a str], &'a str);

/// Each input is a name and an `f32` shape such as `Nx3`. The result of every node is an output.
pub fn model(inputs: &[(&str, &str)], nodes: &[Node<'_>]) -> Vec<u8> {
    const FLOAT: u64 = 1;
    typed_model(FLOAT, inputs, nodes)
}

/// `element` is ONNX's number for the inputs' type.
pub fn typed_model(element: u64, inputs: &[(&str, &str)], nodes: &[Node<'_>]) -> Vec<u8> {
    let mut graph = Vec::new();
    for &(op, operands, output) in nodes {
        let operands: Vec<_> = operands.iter().flat_map(|&name| field(1, name)).collect();
        graph.extend(field(1, [operands, field(2, output), field(4, op)].concat()));
        graph.extend(field(12, field(1, output)));
    }
    for &(name, shape) in inputs {
        let extent = |extent: &str| field(1, extent.parse().map_or_else(|_| field(2, extent), |size| number(1, size)));
        let extents: Vec<_> = shape.split('x').flat_map(extent).collect();
        let ty = field(1, [number(1, element), field(2, extents)].concat());
        graph.extend(field(11, [field(1, name), field(2, ty)].concat()));
    }
    [number(1, 8), field(7, graph), field(8, number(2, 17))].concat()
}

/// `y = relu(x)`.
pub fn relu(shape: &str) -> Vec<u8> {
    model(&[("x", shape)], &[("Relu", &["x"], "y")])
}

/// `y = x + w`, whose two weights are in the file `location`.
pub fn with_external_weights(location: &str) -> Vec<u8> {
    let entry = field(13, [field(1, "location"), field(2, location)].concat());
    let weights = [number(1, 2), number(2, 1), field(8, "w"), entry, number(14, 1)].concat();
    // Protobuf merges a second graph into the first.
    [model(&[("x", "2")], &[("Add", &["x", "w"], "y")]), field(7, field(5, weights))].concat()
}
