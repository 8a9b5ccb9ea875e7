//! `tenon convert`.

use serde_json::json;

use crate::onnx;
use crate::sandbox::Sandbox;

const PROTOTXT: &str = r#"
input: "data" input_shape { dim: 1 dim: 2 dim: 6 dim: 6 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "features" convolution_param { num_output: 3 kernel_size: 3 } }
layer { name: "relu1" type: "ReLU" bottom: "features" top: "features" }
layer { name: "pool1" type: "Pooling" bottom: "features" top: "pooled" pooling_param { kernel_size: 3 stride: 2 } }
"#;

#[test]
fn a_caffe_model_keeps_its_names_and_answers() {
    let sandbox = Sandbox::new();
    sandbox.write("net.prototxt", PROTOTXT);
    sandbox.write_npy("x.npy", &[1, 2, 6, 6], &(0..72).map(|index| (index as f32).sin()).collect::<Vec<_>>());
    sandbox.refuse("convert net.prototxt -o net.onnx", 2, &["--weights"]);

    let report = sandbox.json("convert net.prototxt --random-weights -o net.onnx");
    assert_eq!((&report["opset"], &report["file_bytes"]), (&json!(13), &json!(sandbox.read("net.onnx").len())));
    assert!(report["notices"][0].as_str().unwrap().contains("random"));
    let layers = sandbox.json("inspect net.onnx")["layers"].take();
    let names: Vec<_> = layers.as_array().unwrap().iter().map(|layer| layer["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["conv1", "relu1", "pool1"]);
    for tensor in ["features", "pooled"] {
        let run = |model: &str| sandbox.output(&format!("run {model} --input x.npy --output {tensor}"));
        assert_eq!(run("net.onnx"), run("net.prototxt --random-weights"));
    }
}

#[test]
fn the_opset_and_the_shape_can_be_chosen_and_the_bytes_repeat() {
    let sandbox = Sandbox::new();
    sandbox.write("open.onnx", onnx::relu("Nx3"));
    for name in ["a", "b"] {
        sandbox.succeed(&format!("convert open.onnx --shape 4x3 --opset 9 -o {name}.onnx"));
    }
    assert_eq!(sandbox.read("a.onnx"), sandbox.read("b.onnx"));
    let written = sandbox.json("inspect a.onnx");
    assert_eq!((&written["opset"], &written["outputs"][0]["shape"]), (&json!(9), &json!([4, 3])));
}

#[test]
fn bad_requests_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("relu.onnx", onnx::relu("1x3"));
    sandbox.write("open.onnx", onnx::relu("Nx3"));
    sandbox.succeed("build relu.onnx -o relu.engine");
    sandbox.refuse("convert relu.onnx -o relu.onnx", 2, &["relu.onnx"]);
    sandbox.refuse("convert relu.onnx -o out.onnx --opset 6", 2, &["opset 6", "from 7"]);
    sandbox.refuse("convert relu.engine -o out.onnx", 2, &["an engine"]);
    sandbox.refuse("convert open.onnx -o out.onnx", 2, &["--shape"]);
    sandbox.refuse("convert open.onnx -o out.onnx --shape 1x3 --shape 2x3", 2, &["several shapes"]);
}
