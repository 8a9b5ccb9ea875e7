//! Writes a small UFF model. The numbers are the field tags of its messages.

use crate::onnx::{field, number};

const FLOAT: u64 = 0x20020;
const INT: u64 = 0x10020;
const SPATIAL: i64 = i32::MAX as i64;
const NHWC: [i64; 4] = [0, 2, SPATIAL, 1];

fn list(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|&value| number(1, value as u64)).collect()
}

fn ints(values: &[i64]) -> Vec<u8> {
    field(8, list(values))
}

fn orders(weights: [i64; 4]) -> Vec<u8> {
    let order = |places: [i64; 4]| field(1, field(1, [number(1, u64::MAX), field(2, list(&places))].concat()));
    field(104, [order(NHWC), order(weights)].concat())
}

fn node(name: &str, operation: &str, inputs: &[&str], fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|&input| field(2, input)).collect();
    let fields = fields.iter().flat_map(|(key, data)| field(4, [field(1, *key), field(2, &**data)].concat())).collect();
    field(2, [field(1, name), inputs, field(3, operation), fields].concat())
}

fn constant(name: &str, dtype: u64, shape: &[i64], bytes: Vec<u8>) -> Vec<u8> {
    node(name, "Const", &[], &[("dtype", number(101, dtype)), ("shape", ints(shape)), ("values", field(9, bytes))])
}

fn weights(name: &str, shape: &[i64]) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(name.len() as u64);
    let values = (0..shape.iter().product()).flat_map(|_| (0.6 * random.f32() - 0.3).to_le_bytes());
    constant(name, FLOAT, shape, values.collect())
}

/// From `image`, Nx8x12x3, by way of two convolutions and two deconvolutions to `truediv`, 1x8x12x2.
pub fn segmenter() -> Vec<u8> {
    let strided = |weights| {
        [("strides", ints(&[2, 2])), ("implicit_padding", field(1, "same")), ("inputs_orders", orders(weights))]
    };
    let conv = |name: &str, input, from, to| {
        let kernel = format!("{name}/kernel");
        [weights(&kernel, &[3, 3, from, to]), node(name, "Conv", &[input, &kernel], &strided([2, SPATIAL, 1, 0]))]
            .concat()
    };
    let deconv = |name: &str, input, from, output: [i32; 4]| {
        let (kernel, shape) = (format!("{name}/kernel"), format!("{name}/shape"));
        [
            weights(&kernel, &[2, 2, output[3].into(), from]),
            constant(&shape, INT, &[4], output.map(i32::to_le_bytes).concat()),
            node(name, "ConvTranspose", &[input, &kernel, &shape], &strided([2, SPATIAL, 0, 1])),
        ]
        .concat()
    };
    let nodes = [
        node("image", "Input", &[], &[("dtype", number(101, FLOAT)), ("shape", ints(&[-1, 8, 12, 3]))]),
        conv("conv2d", "image", 3, 8),
        node("relu", "Activation", &["conv2d"], &[("func", field(1, "relu"))]),
        conv("conv2d_1", "relu", 8, 8),
        deconv("conv2d_transpose", "conv2d_1", 8, [1, 4, 6, 4]),
        deconv("conv2d_transpose_1", "conv2d_transpose", 4, [1, 8, 12, 2]),
        constant("truediv/y", FLOAT, &[], 3f32.to_le_bytes().into()),
        node("truediv", "Binary", &["conv2d_transpose_1", "truediv/y"], &[("func", field(1, "div"))]),
        node("MarkOutput_0", "MarkOutput", &["truediv"], &[]),
    ];
    [number(1, 1), number(2, 1), field(4, [field(1, "main"), nodes.concat()].concat())].concat()
}
