//! Published models, from the folder that `TENON_DATA` names.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use super::output::assert_is_quick;
use super::{Checked, rules};
use crate::sandbox::Sandbox;

const GOOGLENET: &str = "caffe/architectures/googlenet_deploy.prototxt";
const FCN_ALEXNET: &str = "caffe/architectures/fcn_alexnet_deploy.prototxt";
const DECONV: &str = "onnx/deconv_stride4.onnx";

/// Holds the file as `m`. A relative folder starts from the repository's root.
fn with_model(name: &str) -> Option<Sandbox> {
    let Some(folder) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        writeln!(io::stderr(), "skipped: {name} needs TENON_DATA").unwrap();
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
fn each_takes_under_a_second() {
    let erfnet = "caffe/architectures/erfnet_deploy.prototxt";
    for name in [GOOGLENET, FCN_ALEXNET, DECONV, erfnet, "onnx/twinlitenet.onnx", "onnx/deeplabv3_portrait.onnx"] {
        let Some(sandbox) = with_model(name) else { continue };
        assert_is_quick(&sandbox, "m");
    }
}
