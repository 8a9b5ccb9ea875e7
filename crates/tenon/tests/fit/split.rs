//! Networks with layers that the DLA cannot have.

use tenon::dla::{Fit, FitOptions, Placement};

use crate::harness::{Model, operators, square};

fn split() -> FitOptions {
    FitOptions::new().split(true)
}

fn devices(fit: &Fit) -> String {
    fit.parts.iter().map(|part| part.device.to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn softmax_on_xavier_is_named_and_left_for_the_gpu() {
    let mut model = Model::new(&[1, 8, 4, 4]);
    let flat = model.op("reshape(shape:[1,128])", &[model.x]);
    let logits = model.dense(flat, 10);
    let y = model.op("softmax(axis:1)", &[logits]);
    let case = model.finish(&[y]);

    let refused = case.fit("xavier@7.1", FitOptions::new());
    let remaining: Vec<_> = refused.remaining.iter().map(|layer| (&*layer.name, &*layer.op)).collect();
    assert!(refused.parts.is_empty() && remaining == [("softmax_2", "Softmax")], "{remaining:?}");
    let fit = case.fit("xavier@7.1", split());
    assert_eq!((devices(&fit).as_str(), operators(&fit).as_str()), ("dla gpu", "Conv"));
    assert_eq!(fit.paths("a/b.onnx"), ["a/b.1.dla.onnx", "a/b.2.gpu.onnx"].map(std::path::PathBuf::from));
    assert!(case.fit("orin", split()).fits);
}

#[test]
fn tensors_skip_over_parts_and_results_leave_early() {
    let mut model = Model::new(&[1, 4, 6, 6]);
    let first = model.op("unary(softplus)", &[model.x]);
    let skip = model.pointwise(first, 4);
    let middle = model.op("unary(softplus)", &[skip]);
    let late = model.pointwise(middle, 4);
    let sum = model.op("binary(add)", &[late, skip]);
    let y = model.op("binary(sub)", &[sum, model.x]);
    let fit = model.finish(&[y, skip]).fit("xavier@7.1", split());
    assert_eq!(devices(&fit), "gpu dla gpu dla");
    assert_eq!(fit.parts[3].inputs.len(), 3);
    assert_eq!(fit.convolution_share, 1.0);
}

#[test]
fn a_last_resize_runs_outside_with_the_argmax() {
    let mut model = Model::new(&[1, 4, 6, 6]);
    let scores = model.conv(model.x, 3, square(3, 1, 1, 1), 1).unwrap();
    let scores = model.op("resize(size:(48,48),scale:(8,8),mapping:half_pixel,filter:linear)", &[scores]);
    let y = model.op("arg_sort(axis:1,count:1,descending:true)", &[scores]);
    let fit = model.finish(&[y]).fit("orin", split());
    assert_eq!((devices(&fit).as_str(), operators(&fit).as_str()), ("dla gpu", "Conv"));
    assert!(fit.rewrites.is_empty());
}

#[test]
fn only_the_largest_bodies_get_a_cores_loadables() {
    let mut model = Model::new(&[1, 4, 6, 6]);
    let y = (0..10).fold(model.x, |x, block| {
        let side = if block < 2 { 1 } else { 3 };
        let x = model.conv(x, 4, square(side, 1, 1, side / 2), 1).unwrap();
        model.op("unary(softplus)", &[x])
    });
    let fit = model.finish(&[y]).fit("xavier@7.1", split());
    assert_eq!(fit.parts.iter().filter(|part| part.device == Placement::Dla).count(), 8);
    assert_eq!(fit.convolution_share, 72.0 / 74.0);
}

#[test]
fn a_split_with_nothing_for_the_dla_is_no_fit() {
    let mut model = Model::new(&[1, 4, 6, 6]);
    let y = model.op("unary(exp)", &[model.x]);
    assert!(model.finish(&[y]).fit("orin", split()).parts.is_empty());
}

#[test]
fn only_the_slicing_or_joining_of_a_wide_edge_is_left_outside() {
    for (inputs, outputs, expected) in [(4, 9000, "dla gpu"), (9000, 4, "gpu dla")] {
        let mut model = Model::new(&[1, inputs, 2, 2]);
        let y = model.pointwise(model.x, outputs);
        let fit = model.finish(&[y]).fit("orin", split());
        assert_eq!((devices(&fit).as_str(), fit.convolution_share), (expected, 1.0));
    }
}
