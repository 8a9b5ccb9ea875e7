//! Layers that boards have refused, or have computed wrongly.

use super::net::{Net, Tensor};
use super::networks::*;
use super::{Checked, list, rules, words};

#[test]
fn a_padded_upsampler_is_refused_for_its_padding() {
    let checked = Net::new("1x256x16x32", |n, x| [n.deconv(x, 256, 4, 2, 1)]).check("orin@8.6.13");
    assert_eq!(checked.blockers(), ["ConvTranspose_0 fails deconv.padding"]);
    checked.says(&["padding is 1x1", "with padding 0x0", "crop the result", "fit` can cure"]);
}

/// TensorRT issue 1700, and a forum report.
#[test]
fn a_strided_deconvolution_to_more_than_16_channels_is_a_hazard_on_xavier() {
    let net = |channels| Net::new("1x3x128x128", |n, x| [n.conv(n.relu(n.deconv(x, channels, 4, 4, 0)), 3, 1, 1)]);
    let wide = net(32).check("xavier --jetpack 4.4");
    assert_eq!(wide.blockers(), ["ConvTranspose_0 hazard deconv.wrong-values"]);
    assert_eq!((wide.on("gpu").len(), wide.subgraphs(), wide.fits()), (0, 1, false));
    net(16).check("xavier@7.1").assert_is_one_loadable();
    net(32).check("xavier@8.0").assert_is_one_loadable();
}

#[test]
fn a_bilinear_resize_from_tensorflow_is_explained_in_onnx_terms() {
    let net = |mapping: &str| {
        let modes = format!("mode=linear coordinate_transformation_mode={mapping}");
        Net::new("1x2048x16x16", |n, x| [n.resize(n.relu(x), &modes, 2.0)])
    };
    for target in ["xavier@8.2.1", "xavier@8.4"] {
        let checked = net("asymmetric").check(target);
        assert_eq!(checked.blockers(), ["Resize_1 fails resize.mode"]);
        checked.says(&["coordinate_transformation_mode=asymmetric", "another mode would change the values"]);
    }
    net("half_pixel").check("xavier@8.4").assert_is_one_loadable();
}

fn operators_refused_by(checked: &Checked, rule: &str) -> Vec<String> {
    let refused = checked.layers().iter().filter(|layer| rules(layer).contains(&rule));
    refused.map(|layer| super::word(&layer["op"]).into()).collect()
}

/// The YOLO11-DLA project.
#[test]
fn every_blocker_of_stock_yolo11_is_listed_in_one_pass() {
    let attend = |n: &Net, top: Tensor| {
        let [query, key, value] = [(); 3].map(|()| n.reshape(n.conv(top, 256, 1, 1), &[1, 4, 64, 400]));
        let scores = n.op("MatMul", &[n.op("Transpose perm=0,1,3,2", &[query]), key]);
        let mixed = n.op("MatMul", &[value, n.op("Softmax axis=3", &[scores])]);
        n.op("Add", &[top, n.reshape(mixed, &[1, 256, 20, 20])])
    };
    let checked =
        Net::new("1x3x640x640", |n, x| [yolo_decoder(n, yolo_nano(n, x, |top| attend(n, top)))]).check("orin");
    assert_eq!(operators_refused_by(&checked, "dense.operands"), ["MatMul"; 2]);
    let too_large = operators_refused_by(&checked, "tensor.size");
    assert!(["Concat", "Softmax", "Conv", "Sigmoid"].iter().all(|op| too_large.iter().any(|it| it == op)));
    checked.says(&["1x144x8400", "above 8192", "computed at run time", "several times slower"]);
    assert!(checked.cuts().iter().all(|cut| cut[0].starts_with("MatMul")) && checked.subgraphs() > 1);
}

/// Ultralytics pull request 16449.
#[test]
fn the_box_decoder_is_blamed_and_the_raw_maps_are_proposed_as_outputs() {
    let net = Net::new("1x3x640x640", |n, x| [yolo_decoder(n, yolo_nano(n, x, |top| top))]);
    let checked = net.check("orin --jetpack 6.0");
    assert_eq!(operators_refused_by(&checked, "elementwise.kind"), ["Div"]);
    assert_eq!(operators_refused_by(&checked, "slice.shape"), ["Slice"; 4]);
    assert_eq!(operators_refused_by(&checked, "shuffle.shape"), ["Reshape"; 5]);

    let ends = words(&checked.json["early_end"]["outputs"]);
    assert!(ends.len() == 3 && ends.iter().all(|end| end.starts_with("Conv")), "{ends:?}");
    let options = ends.iter().map(|end| format!("--output {end}")).collect::<Vec<_>>().join(" ");
    checked.says(&[&options]);
    let cut = net.check(&format!("orin --jetpack 6.0 {options}"));
    cut.assert_is_one_loadable();
    assert!(list(&cut.json["edges"])[1..].iter().all(|output| output["shape"][1] == 144));
}

/// TensorRT issue 4413.
#[test]
fn shape_arithmetic_folds_once_the_shape_is_fixed() {
    let fixed = Net::new("4x3x64x64", |n, x| [n.relu(n.reshape(n.conv(x, 16, 3, 1), &[4, 64, 32, 32]))]);
    let open = Net::new("Nx3xHxW", |n, x| {
        let y = n.conv(x, 16, 3, 1);
        let batch = n.op("Gather", &[n.op("Shape", &[y]), n.ints(&[0])]);
        [n.relu(n.op("Reshape", &[y, n.op("Concat axis=0", &[batch, n.ints(&[64, 32, 32])])]))]
    });
    let (fixed, given) = (fixed.check("orin@8.5.2"), open.check("orin@8.5.2 --shape 4x3x64x64"));
    fixed.assert_is_one_loadable();
    given.assert_is_one_loadable();
    assert_eq!(given.on("folded"), ["Shape_1", "Gather_2", "Concat_3"]);
    assert_eq!(given.on("dla").len(), fixed.on("dla").len());
    assert!(rules(&given.json).contains(&"network.wildcard") && !rules(&fixed.json).contains(&"network.wildcard"));
    open.sandbox().refuse("check m.onnx --target orin", 2, &["--shape"]);
}

#[test]
fn mobilenet_v3_loses_its_division_hard_sigmoids_and_global_pool() {
    let net = Net::new("1x3x64x64", |n, x| {
        let y = n.conv(n.op("Div", &[x, n.scalar(255.0)]), 16, 3, 2);
        let y = n.op("Mul", &[y, n.op("HardSigmoid", &[y])]);
        [n.op("Mul", &[y, n.op("HardSigmoid", &[n.conv(n.op("GlobalAveragePool", &[y]), 16, 1, 1)])])]
    });
    for target in ["xavier@8.5", "orin@8.5"] {
        let checked = net.check(target);
        assert_eq!(checked.on("gpu"), ["Div_0", "HardSigmoid_2", "GlobalAveragePool_4", "HardSigmoid_6"]);
        checked.says(&["reciprocal", "ReLU and Clip", "pooling windows", "which `tenon fit` can cure"]);
    }
}

/// TensorRT issue 2318.
#[test]
fn leading_dimensions_count_as_batch_and_an_empty_dla_is_announced() {
    let net = Net::new("8x16x4x8x8", |n, x| [n.op("Mul", &[x, x])]);
    let old = net.check("xavier@7.1");
    assert_eq!(old.blockers(), ["Mul_0 fails tensor.batch"]);
    assert!(rules(&old.json).contains(&"network.empty"));
    old.says(&["a batch of 128; the limit is 32", "NO layer runs on the DLA"]);
    net.check("orin").assert_is_one_loadable();
}

/// TensorRT issue 828, where the builder stopped at an assertion.
#[test]
fn the_channel_split_of_yolov4_tiny_is_refused_by_name() {
    let net = Net::new("1x3x416x416", |n, x| {
        let whole = n.conv(x, 64, 3, 2);
        [n.concat(&[whole, n.conv(n.halves(whole)[1], 32, 3, 1)])]
    });
    let [first, again] = [(); 2].map(|()| net.check("xavier@7.1.3.4 --precision int8"));
    assert_eq!(first.blockers(), ["Split_1 fails slice.release"]);
    assert_eq!((first.json, first.text), (again.json, again.text));
}

#[test]
fn a_cure_is_promised_only_where_the_layers_around_allow_it() {
    let cure = |checked: &Checked, layer, rule| super::word(&checked.finding(layer, rule)["cure"]).to_string();
    let shuffle = |order: &str| {
        let transpose = format!("Transpose perm={order}");
        Net::new("1x8x4x4", |n, x| [n.reshape(n.op(&transpose, &[n.reshape(x, &[1, 2, 4, 4, 4])]), &[1, 8, 4, 4])])
    };
    assert_eq!(cure(&shuffle("0,2,1,3,4").check("orin"), "Reshape_0", "shuffle.shape"), "exact");
    let scrambled = shuffle("0,4,2,3,1").check("orin");
    assert_eq!(cure(&scrambled, "Reshape_0", "shuffle.shape"), "possible");
    scrambled.says(&["3 layers in the way, which `tenon fit` may cure"]);

    let dense = Net::new("1x256x6x6", |n, x| [n.dense(n.op("Flatten", &[x]).with_channels(9216), 10)]);
    assert_eq!(cure(&dense.check("orin"), "Flatten_0", "tensor.size"), "exact");
    let bare = Net::new("1x256x6x6", |n, x| [n.op("Flatten", &[x])]);
    assert_eq!(cure(&bare.check("orin"), "Flatten_0", "tensor.size"), "none");
}

#[test]
fn operators_are_judged_as_written_and_not_as_tenon_computes_them() {
    let check = |call: &str| Net::new("1x16x7x7", |n, x| [n.relu(n.op(call, &[x]))]).check("orin").blockers();
    assert!(check("AveragePool kernel_shape=7,7").is_empty() && check("GlobalMaxPool").is_empty());
    assert_eq!(check("GlobalAveragePool"), ["GlobalAveragePool_0 fails reduce.kind"]);
    assert_eq!(check("HardSwish"), ["HardSwish_0 fails activation.kind"]);
    for exponent in [0.5, 2.0, 3.0] {
        let power = Net::new("1x16x7x7", |n, x| [n.op("Pow", &[x, n.scalar(exponent)])]);
        assert_eq!(power.check("orin@8.5").blockers(), ["Pow_0 fails elementwise.kind"]);
        power.check("orin --precision int8").assert_is_one_loadable();
    }
    for call in ["DepthToSpace blocksize=2", "Elu", "Identity"] {
        assert!(check(call)[0].ends_with("fails layer.operator"), "{call}");
    }
}
