//! Published models, from the folder that `TENON_DATA` names.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use super::net::Net;
use super::output::assert_is_quick;
use super::{Checked, rules, words};
use crate::sandbox::Sandbox;

const GOOGLENET: &str = "caffe/architectures/googlenet_deploy.prototxt";
const FCN_ALEXNET: &str = "caffe/architectures/fcn_alexnet_deploy.prototxt";
const DECONV: &str = "onnx/deconv_stride4.onnx";

/// Holds the file as `m`. A relative folder starts from the repository's root.
fn with_model(name: &str) -> Option<Sandbox> {
    let Some(folder) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: {name} needs TENON_DATA");
        return None;
    };
    let sandbox = Sandbox::new();
    fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder).join(name), sandbox.path("m")).unwrap();
    Some(sandbox)
}

#[test]
fn googlenet_loses_only_prob() {
    let Some(sandbox) = with_model(GOOGLENET) else { return };
    let checked = Checked::new(&sandbox, "m --target xavier@5.0");
    assert_eq!((checked.blockers(), checked.subgraphs()), (vec!["prob fails softmax.chip".into()], 1));
}

#[test]
fn the_first_layer_of_fcn_alexnet_is_refused_for_its_padding() {
    let Some(sandbox) = with_model(FCN_ALEXNET) else { return };
    let checked = Checked::new(&sandbox, "m --target xavier@5.0");
    assert_eq!(rules(checked.layer("conv1")), ["conv.padding"]);
    checked.says(&["`conv1`: padding is 100x100"]);
}

#[test]
fn the_darkened_deconvolution_is_a_hazard() {
    let Some(sandbox) = with_model(DECONV) else { return };
    let blockers = Checked::new(&sandbox, "m --target xavier@7.1").blockers();
    assert!(matches!(&blockers[..], [only] if only.ends_with("hazard deconv.wrong-values")), "{blockers:?}");
}

#[test]
fn the_heads_of_ssd_are_proposed_as_outputs_and_the_maps_that_size_its_priors_are_not() {
    let Some(sandbox) = with_model("caffe/architectures/mobilenet_ssd_deploy.prototxt") else { return };
    let checked = Checked::new(&sandbox, "m --target xavier@7.1");
    let ends = words(&checked.json["early_end"]["outputs"]);
    assert!(ends.len() == 12 && ends.iter().all(|end| end.ends_with("_loc") || end.ends_with("_conf")), "{ends:?}");
}

/// The file holds the placements of two builds, of which the second is of this network.
#[test]
fn the_tutorials_own_log_agrees_with_the_prediction() {
    let Some(excerpts) = with_model("calibration/orin_dla_trtexec_excerpts.log") else { return };
    let net = Net::new("32x3x32x32", |n, x| {
        let features = [64, 128, 256, 512].into_iter().fold(x, |x, channels| n.relu(n.conv(x, channels, 3, 2)));
        let pooled = n.op("GlobalAveragePool", &[features]);
        // The log's numbers leave room for five layers that compute the flattened shape.
        let shape = (0..5).fold(n.ints(&[32, -1]), |shape, _| n.op("Identity", &[shape]));
        [n.dense(n.op("Reshape", &[pooled, shape]), 10)]
    });
    let sandbox = net.sandbox();
    sandbox.write("board.log", excerpts.read("m"));
    let checked = Checked::new(&sandbox, "m.onnx --target orin@8.4 --precision int8 --log board.log");
    checked.says(&["number 2 suits", "9 on the DLA in 2 subgraphs, 1 on the GPU"]);
    assert_eq!(checked.json["log"]["agrees"], true);
}

#[test]
fn each_takes_under_a_second() {
    let erfnet = "caffe/architectures/erfnet_deploy.prototxt";
    for name in [GOOGLENET, FCN_ALEXNET, DECONV, erfnet, "onnx/twinlitenet.onnx", "onnx/deeplabv3_portrait.onnx"] {
        let Some(sandbox) = with_model(name) else { continue };
        assert_is_quick(&sandbox, "m");
    }
}
