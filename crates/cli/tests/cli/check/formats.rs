//! Caffe and TensorFlow models, which reach TensorRT through parsers of their own.

use super::{Checked, rules};
use crate::onnx::{field, number};
use crate::sandbox::Sandbox;

fn caffe(layers: &str, target: &str) -> Checked {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", format!("input: 'x' input_shape {{ dim: [1, 3, 32, 32] }} {layers}"));
    Checked::new(&sandbox, &format!("m.prototxt --target {target}"))
}

#[test]
fn a_caffe_classifier_loses_only_its_softmax_on_xavier() {
    let layers = "
        layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'y'
                convolution_param { num_output: 8 kernel_size: 4 stride: 4 } }
        layer { name: 'relu' type: 'ReLU' bottom: 'y' top: 'y' }
        layer { name: 'norm' type: 'LRN' bottom: 'y' top: 'z' }
        layer { name: 'pool' type: 'Pooling' bottom: 'z' top: 'v' pooling_param { pool: AVE global_pooling: true } }
        layer { name: 'drop' type: 'Dropout' bottom: 'v' top: 'v' }
        layer { name: 'dense' type: 'InnerProduct' bottom: 'v' top: 'w' inner_product_param { num_output: 10 } }
        layer { name: 'prob' type: 'Softmax' bottom: 'w' top: 'prob' }";
    let old = caffe(layers, "xavier@5.0");
    assert_eq!(old.blockers(), ["prob fails softmax.chip"]);
    assert_eq!((old.on("dla"), old.on("folded")), (vec!["conv", "relu", "norm", "pool", "dense"], vec!["drop"]));
    caffe(layers, "orin@8.5").assert_is_one_loadable();
}

#[test]
fn a_padding_of_100_is_refused_on_every_release() {
    let layer = "layer { name: 'conv1' type: 'Convolution' bottom: 'x' top: 'y'
                         convolution_param { num_output: 96 kernel_size: 11 stride: 4 pad: 100 } }";
    let old = caffe(layer, "xavier@5.0");
    assert_eq!(old.blockers(), ["conv1 fails conv.padding"]);
    old.says(&["padding is 100x100; the limit is 15"]);
    assert_eq!(rules(caffe(layer, "orin").layer("conv1")), ["conv.padding", "conv.padding-span"]);
}

/// `conv2d(input / 255)`. The numbers are the field tags of a GraphDef.
fn dividing_graph() -> Vec<u8> {
    let shape = |extents: &[u64]| Vec::from_iter(extents.iter().flat_map(|&extent| field(2, number(1, extent))));
    let node = |name: &str, op: &str, inputs: &[&str], attributes: &[(&str, Vec<u8>)]| {
        let mut node = [field(1, name), field(2, op)].concat();
        node.extend(inputs.iter().flat_map(|&input| field(3, input)));
        node.extend(attributes.iter().flat_map(|(key, value)| field(5, [field(1, *key), field(2, &**value)].concat())));
        field(1, node)
    };
    let constant = |name, extents: &[u64]| {
        let data = 255f32.to_le_bytes().repeat(extents.iter().product::<u64>() as usize);
        node(
            name,
            "Const",
            &[],
            &[("value", field(8, [number(1, 1), field(2, shape(extents)), field(4, data)].concat()))],
        )
    };
    let window = [("strides", field(1, field(3, [1; 4]))), ("padding", field(2, "SAME"))];
    [
        node("input", "Placeholder", &[], &[("dtype", number(6, 1)), ("shape", field(7, shape(&[1, 32, 32, 3])))]),
        constant("truediv/y", &[]),
        node("truediv", "RealDiv", &["input", "truediv/y"], &[]),
        constant("conv2d/kernel", &[3, 3, 3, 8]),
        node("conv2d/Conv2D", "Conv2D", &["truediv", "conv2d/kernel"], &window),
    ]
    .concat()
}

#[test]
fn fit_cures_the_division() {
    let sandbox = Sandbox::new();
    sandbox.write("m.pb", dividing_graph());
    let fit = sandbox.json("fit m.pb --target xavier@5.0 -o m.onnx");
    let cure = &fit["rewrites"][0];
    assert!(cure["layers"][0] == "truediv" && cure["steps"][0] == "multiply by the reciprocal", "{fit}");
    assert_eq!(sandbox.json("check m.onnx --target xavier@5.0")["fits"], true);

    sandbox.write_npy("x.npy", &[1, 32, 32, 3], &Vec::from_iter((0..3072).map(|index| (index % 251) as f32)));
    let [before, after] = ["m.pb", "m.onnx"].map(|model| sandbox.output(&format!("run {model} --input x.npy")));
    assert_eq!(before.shape(), after.shape());
    assert!(before.to_f32().iter().zip(&*after.to_f32()).all(|(a, b)| (a - b).abs() <= 1e-5 * a.abs()));
}

/// DriveWorks names the two constants, which sends users to the convolution.
#[test]
fn a_division_is_blamed_and_not_the_kernel_that_the_board_names() {
    let sandbox = Sandbox::new();
    sandbox.write("m.pb", dividing_graph());
    let checked = Checked::new(&sandbox, "m.pb --target xavier@5.0");
    assert_eq!(checked.blockers(), ["truediv fails elementwise.kind"]);
    assert_eq!(
        (checked.on("dla"), &checked.finding("truediv", "elementwise.kind")["cure"]),
        (vec!["conv2d/Conv2D"], &"exact".into())
    );
    assert!(!checked.text.contains("conv2d/kernel"));

    let line = |name| format!("Default DLA is enabled but layer {name} is not running on DLA, falling back to GPU.\n");
    sandbox.write("board.log", ["conv2d/kernel", "truediv/y", "truediv"].map(line).concat());
    let explained = Checked::new(&sandbox, "m.pb --target xavier@5.0 --log board.log");
    let explanation = |line: usize| super::word(&explained.json["log"]["lines"][line]["explanation"]);
    assert!(explanation(0).contains("constant") && explanation(1).contains("constant"));
    assert!(explanation(2).contains("no Div") && explained.json["log"]["agrees"] == true);
}
