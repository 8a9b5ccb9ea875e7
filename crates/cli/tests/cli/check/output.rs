//! What a user waits for and reads.

use std::time::{Duration, Instant};

use super::Checked;
use super::net::Net;
use super::networks::*;
use crate::sandbox::Sandbox;

/// Any of several runs will do, since other tests share the machine.
#[track_caller]
pub fn assert_is_quick(sandbox: &Sandbox, model: &str) {
    let is_quick = |_| {
        let start = Instant::now();
        assert!(matches!(sandbox.run(&format!("check {model} --target orin")).status, Some(0 | 1)));
        start.elapsed() < Duration::from_secs(1)
    };
    assert!((0..10).any(is_quick), "the check takes over a second");
}

fn detector() -> Net {
    Net::new("1x3x640x640", |n, x| [yolo_decoder(n, yolo_nano(n, x, |top| top))])
}

#[test]
fn large_networks_take_under_a_second() {
    let mobilenet = Net::new("1x3x300x300", ssd_mobilenet);
    for net in [resnet50_classifier(), mobilenet, detector(), Net::new("1x3x800x800", retinanet)] {
        assert_is_quick(&net.sandbox(), "m.onnx");
    }
}

#[test]
fn a_large_network_with_many_faults_reads_in_one_screen() {
    let block = |n: &Net, x: super::net::Tensor| {
        let y = n.op("HardSwish", &[n.conv(x, x.channels + 1, 3, 1)]);
        n.op("Mul", &[y, n.op("HardSigmoid", &[n.conv(n.op("GlobalAveragePool", &[y]), y.channels, 1, 1)])])
    };
    let repetitive = Net::new("1x8x32x32", |n, x| [(0..50).fold(x, |x, _| block(n, x))]);
    for net in [repetitive, detector()] {
        for target in ["xavier@7.1", "orin"] {
            let Checked { text, .. } = net.check(target);
            assert!(text.lines().count() <= 50 && text.lines().all(|line| line.chars().count() <= 120), "{text}");
        }
        let all = net.check("orin --all");
        assert!(all.layers().iter().all(|layer| all.text.contains(super::word(&layer["name"]))));
    }
}

#[test]
fn the_example_network_is_refused_with_reasons() {
    let checked = Checked::new(&Sandbox::with_road(), "examples/road/road.onnx --target xavier --jetpack 4.4");
    assert_eq!((checked.fits(), &checked.json["target"]), (false, &"xavier@7.1".into()));
    checked.says(&["not tried on a board", "does not fit"]);
}

#[test]
fn an_unlisted_release_and_a_high_opset_are_notes() {
    let mut net = Net::new("1x8x8x8", |n, x| [n.relu(x)]);
    net.opset = 14;
    let checked = net.check("xavier@8.1");
    checked.assert_is_one_loadable();
    assert_eq!(super::rules(&checked.json), ["network.opset", "network.release"]);
    checked.says(&["opset 14", "up to 13", "those of 8.0"]);
}

#[test]
fn bad_options_and_files_are_refused() {
    let sandbox = Net::new("Nx8x8x8", |n, x| [n.relu(x)]).sandbox();
    let refuse = |arguments: &str, words: &[&str]| sandbox.refuse(&format!("check {arguments}"), 2, words);
    refuse("m.onnx --target nano", &["`nano`", "xavier"]);
    refuse("m.onnx --target orin --precision fp32", &["`fp32`", "int8"]);
    refuse("m.onnx --target orin --jetpack 4.4", &["does not run on orin"]);
    refuse("m.onnx --target orin --memory-pool dlaSRAM:3", &["power of two"]);
    refuse("m.onnx --target orin --shape 1x8x8x8 --shape 2x8x8x8", &["only one"]);
    refuse("absent.onnx --target orin", &["absent.onnx", "cannot be read"]);
    sandbox.succeed("build m.onnx --shape 1x8x8x8 -o m.engine");
    refuse("m.engine --target orin", &["an engine, not a model"]);
    // Ultralytics puts a length and its own notes in front of TensorRT's engine.
    sandbox.write("foreign.engine", b"\x0e\0\0\0{\"stride\": 32}ftrt\0\0\0\0");
    refuse("foreign.engine --target orin", &["foreign.engine", "not a model"]);
}
