//! The networks that are stored, besides those in `tests/promises/networks`.

use std::sync::Arc;

use tenon::{CustomLayer, DType, Definition, LayerBuffers, LayerCall, LayerError, Op, Tensor, TensorType};

pub const CUSTOM: &str = "test.ScaleAndSum";

/// From -1 to 1, and exact in every real type. Stored answers are for these values, so they never change.
pub fn ramp(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|index: usize| ((index * 7 + 3) % 17) as f32 / 8.0 - 1.0);
    Tensor::new(shape, values.collect()).unwrap()
}

fn scaled(tensor: &Tensor, factor: f32) -> Tensor {
    Tensor::new(tensor.shape(), tensor.to_f32().iter().map(|value| value * factor).collect()).unwrap()
}

/// Every DLA takes it. Its inner tensors are `gain` times as large as they need be.
pub fn small(gain: f32) -> Definition {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &[1, 3, 8, 8]).unwrap();
    let body = Op::conv(x, scaled(&ramp(&[8, 3, 3, 3]), gain), Some(ramp(&[8]))).padding(&[1, 1]);
    let body = net.add("body", body).unwrap();
    let relu = net.add("relu", Op::new("Relu", &[body])).unwrap();
    let pool = net.add("pool", Op::max_pool(relu, &[2, 2]).stride(&[2, 2])).unwrap();
    let head = net.add("head", Op::conv(pool, scaled(&ramp(&[4, 8, 1, 1]), 1.0 / gain), None)).unwrap();
    net.output(head).unwrap();
    net
}

/// One layer on the input `x`.
pub fn single(layer: impl FnOnce(tenon::Value) -> Op) -> Definition {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &[1, 2, 3, 3]).unwrap();
    let y = net.add("y", layer(x)).unwrap();
    net.output(y).unwrap();
    net
}

/// Its second output starts after the padding of the first.
pub fn custom() -> Definition {
    let mut net = Definition::new();
    net.custom_layer(CUSTOM, Arc::new(ScaleAndSum)).unwrap();
    let x = net.input("x", DType::F32, &[5]).unwrap();
    let layer = Op::new(CUSTOM, &[x]).float("factor", 2.5).floats("shifts", &[0.5, 1.0]).int("count", 3);
    let layer = layer.ints("sizes", &[1, 2]).text("mode", "plain").texts("labels", &["a", "b"]);
    net.add_with_outputs("y", layer, 2).unwrap().into_iter().for_each(|output| net.output(output).unwrap());
    net
}

pub struct ScaleAndSum;

impl CustomLayer for ScaleAndSum {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        Ok(vec![call.inputs()[0].clone(), TensorType::new(DType::F32, [1])])
    }

    fn run(&self, call: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        let (x, factor) = (buffers.input::<f32>(0)?, call.float("factor").ok_or("it has no factor")?);
        buffers.output::<f32>(0)?.iter_mut().zip(x).for_each(|(y, x)| *y = factor * x);
        buffers.output::<f32>(1)?[0] = x.iter().sum();
        Ok(())
    }
}
