//! Engines that take several shapes, or need custom layers.

use std::sync::Arc;

use image::RgbImage;
use serde_json::json;
use tenon::{Builder, CustomLayer, LayerBuffers, LayerCall, LayerError, LoadOptions, Network, TensorType};

use crate::onnx;
use crate::sandbox::Sandbox;

fn built(model: Vec<u8>, options: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", model);
    sandbox.succeed(&format!("build m.onnx -o m.engine {options}"));
    sandbox
}

#[test]
fn a_range_of_batches() {
    let sandbox = built(onnx::relu("Nx2"), "--batch 1:2:8");
    for batch in 1..=8 {
        let x: Vec<_> = (0..2 * batch).map(|index| index as f32 - 1.0).collect();
        sandbox.write_npy("x.npy", &[batch, 2], &x);
        let y = sandbox.output("run m.engine --input x.npy");
        assert_eq!((y.shape(), &y.to_f32()[1..], y.to_f32()[0]), (&[batch, 2][..], &x[1..], 0.0));
    }
    sandbox.write_npy("x.npy", &[9, 2], &[0f32; 18]);
    for file in ["m.engine", "m.onnx --batch 1:2:8"] {
        sandbox.refuse(&format!("run {file} --input x.npy"), 2, &["x.npy", "takes 1..8x2, but was given 9x2"]);
    }

    let bench = |options: &str| sandbox.json(&format!("bench {options} --seconds 0 --warmup 0"));
    assert_eq!(bench("m.engine")["batch"], 2);
    assert_eq!(bench("m.onnx --batch 3")["batch"], 3);
    let padded = bench("m.engine --shape 5x2");
    assert_eq!((&padded["outputs"][0]["shape"], &padded["padded_to"]), (&json!([5, 2]), &json!(8)));

    assert!(sandbox.succeed("inspect m.engine").stdout.contains("x: 1..8x2"));
    assert_eq!(sandbox.json("inspect m.engine")["shapes"].as_array().unwrap().len(), 8);
    sandbox.refuse("bench m.engine --shape 9x2", 2, &["was built for x=1..8x2"]);
    sandbox.refuse("bench m.engine --batch 2", 2, &["applies to a model", "--shape"]);
    sandbox.refuse("bench m.onnx --batch 1:8", 2, &["1:4:16"]);
    sandbox.refuse("bench m.onnx --batch 4:2:8", 2, &["out of order"]);
}

#[test]
fn the_shapes_of_several_inputs_go_together() {
    let product = onnx::model(&[("a", "MxK"), ("b", "KxN")], &[("MatMul", &["a", "b"], "y")]);
    let sandbox = built(product, "--shape a=1x2 --shape b=2x4 --shape a=5x3 --shape b=3x4");
    sandbox.write_npy("a.npy", &[5, 3], &[1f32; 15]);
    sandbox.write_npy("b.npy", &[3, 4], &[2f32; 12]);
    assert_eq!(*sandbox.output("run m.engine --input a=a.npy --input b=b.npy").to_f32(), [6.; 20]);

    for (choice, multiply_adds) in [("", 8), (" --shape b=3x4", 60), (" --input a=a.npy", 60)] {
        let profile = sandbox.json(&format!("bench m.engine --seconds 0 --warmup 0{choice}"))["profile"].take();
        let steps = profile.as_array().unwrap().iter();
        assert_eq!(steps.map(|step| step["multiply_adds"].as_u64().unwrap()).sum::<u64>(), multiply_adds);
    }
    sandbox.write_npy("b.npy", &[2, 4], &[2f32; 8]);
    sandbox.refuse("run m.engine --input a=a.npy --input b=b.npy", 2, &["takes 3x4 beside the other inputs"]);
    sandbox.refuse("bench m.engine --shape a=1x2 --shape b=3x4", 2, &["not in that combination"]);
}

#[test]
fn pictures_and_raw_files_choose_a_shape() {
    let sandbox = built(onnx::relu("Nx3xHxW"), "--shape 1x3x4x6 --shape 1x3x6x4 --shape 1x3x5x5 --batch 1:2:2");
    for (name, width, height) in [("tall.png", 4, 6), ("other.png", 9, 9)] {
        RgbImage::new(width, height).save(sandbox.path(name)).unwrap();
    }
    sandbox.write("square.bin", [0; 4 * 2 * 3 * 25]);
    sandbox.write("oblong.bin", [0; 4 * 3 * 24]);
    for (input, shape) in [
        ("tall.png", [1, 3, 6, 4]),
        ("other.png", [1, 3, 4, 6]),
        ("tall.png --shape 2x3x5x5", [2, 3, 5, 5]),
        ("square.bin", [2, 3, 5, 5]),
        ("oblong.bin --shape 1x3x6x4", [1, 3, 6, 4]),
    ] {
        assert_eq!(sandbox.output(&format!("run m.engine --input {input}")).shape(), shape, "{input}");
    }
    sandbox.refuse("run m.engine --input oblong.bin", 2, &["could be 1x3x4x6 or 1x3x6x4", "--shape"]);
}

struct Echo;

impl CustomLayer for Echo {
    fn outputs(&self, call: &LayerCall) -> Result<Vec<TensorType>, LayerError> {
        Ok(call.inputs().into())
    }

    fn run(&self, _: &LayerCall, buffers: &mut LayerBuffers<'_>) -> Result<(), LayerError> {
        buffers.output::<f32>(0)?.copy_from_slice(buffers.input(0)?);
        Ok(())
    }
}

#[test]
fn an_engine_names_the_custom_layers_that_it_needs() {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", "input: 'x' input_shape { dim: 2 } layer { type: 'Echo' bottom: 'x' top: 'y' }");
    let options = LoadOptions::new().custom_layer("Echo", Arc::new(Echo));
    let network = Network::load_with(sandbox.path("m.prototxt"), &options).unwrap();
    Builder::new().build(&network).unwrap().save(sandbox.path("m.engine")).unwrap();

    assert_eq!(sandbox.json("inspect m.engine")["custom_layers"], json!(["Echo"]));
    assert!(sandbox.succeed("inspect m.engine").stdout.contains("custom layers `Echo`"));
    sandbox.refuse("bench m.engine", 2, &["`Echo`"]);
}
