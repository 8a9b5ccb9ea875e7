//! Small prototxts, with answers worked out from the layers' definitions.

mod detection;
mod layers;
mod regions;
mod syntax;
mod weights;

use prost::Message;
use tenon_ir::{Graph, Result, Tensor};

use super::proto;
use crate::ImportOptions;

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values.to_vec()).unwrap()
}

/// Holds 0, 1, 2 and so on.
fn ramp(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|index: usize| index as f32).collect()).unwrap()
}

/// An Input layer, on a line of its own.
fn input(name: &str, shape: &[usize]) -> String {
    format!("layer {{ type: 'Input' top: '{name}' input_param {{ shape {{ dim: {shape:?} }} }} }}\n")
}

/// A layer on a line of its own, named after its first top. `wiring` is such as `y z = Slice x`.
fn layer(wiring: &str, fields: &str) -> String {
    let (tops, call) = wiring.split_once(" = ").unwrap();
    let (tops, call): (Vec<_>, Vec<_>) = (tops.split(' ').collect(), call.split(' ').collect());
    format!("layer {{ name: {:?} type: {:?} bottom: {:?} top: {tops:?} {fields} }}\n", tops[0], call[0], &call[1..])
}

fn blob(tensor: &Tensor) -> Vec<u8> {
    let shape = Some(proto::Shape { dims: tensor.shape().iter().map(|&extent| extent as i64).collect() });
    let numbers = proto::Numbers { floats: tensor.to_f32().into(), doubles: Vec::new() };
    [proto::BlobHeader { shape, ..Default::default() }.encode_to_vec(), numbers.encode_to_vec()].concat()
}

/// Weights for the layer `y`.
fn caffemodel(blobs: &[Tensor]) -> Vec<u8> {
    let layer = proto::Layer { name: "y".into(), blobs: blobs.iter().map(|tensor| blob(tensor).into()).collect() };
    proto::Net { layers: vec![layer], v1_layers: Vec::new() }.encode_to_vec()
}

fn import(prototxt: impl AsRef<[u8]>, caffemodel: Option<&[u8]>, mut options: ImportOptions) -> Result<Graph> {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, bytes: &[u8]| {
        std::fs::write(folder.path().join(name), bytes).unwrap();
        folder.path().join(name)
    };
    options.weights = caffemodel.map(|bytes| write("net.caffemodel", bytes));
    crate::import(&write("net.prototxt", prototxt.as_ref()), &options)
}

fn import_alone(prototxt: impl AsRef<[u8]>) -> Result<Graph> {
    import(prototxt, None, ImportOptions::default())
}

/// Runs `layers` on inputs named `a`, `b` and so on, with `blobs` as the weights of the layer `y`.
fn run(layers: &str, inputs: &[Tensor], blobs: &[Tensor]) -> Vec<Tensor> {
    let declared: String = ('a'..).zip(inputs).map(|(name, tensor)| input(&name.to_string(), tensor.shape())).collect();
    let graph = import(declared + layers, Some(&caffemodel(blobs)), ImportOptions::default()).unwrap();
    tenon_reference::run(&graph, inputs).unwrap()
}

#[track_caller]
fn assert_holds(actual: &Tensor, shape: &[usize], values: &[f32]) {
    assert_eq!(actual.shape(), shape, "{:?}", actual.to_f32());
    assert!(tenon_reference::relative_error(actual, &floats(shape, values)) < 1e-5, "{:?}", actual.to_f32());
}

/// Also checks that each finding names a file and a way out.
#[track_caller]
fn assert_refused(result: Result<Graph>, parts: &[&str]) {
    let error = result.expect_err("the model was accepted");
    assert!(error.diagnostics().iter().all(|found| found.file.is_some() && found.help.is_some()), "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "expected {parts:?} in:\n{error}");
}

#[test]
fn every_layer_that_tensorrt_parsed_is_listed() {
    let (_, listed) = crate::operators().into_iter().find(|(format, _)| *format == "caffe").unwrap();
    assert!(listed.is_sorted_by(|a, b| a < b));
    let parsed = "Input Convolution Deconvolution InnerProduct Pooling ReLU PReLU ELU Sigmoid TanH BNLL AbsVal Clip \
        Softmax SoftmaxWithLoss LRN Power Eltwise Concat BatchNorm Scale Crop Reduction Reshape Permute Dropout RPROI \
        Normalize PriorBox DetectionOutput";
    parsed.split(' ').for_each(|op| assert!(listed.contains(&op), "{op}"));
}
