//! Networks that ran wholly on a DLA, where any refusal is a false alarm.

use super::net::Net;
use super::networks::*;

/// NVIDIA's cuDLA sample.
#[test]
fn yolov5s_is_one_loadable_in_both_precisions() {
    let net = Net::new("1x3x672x672", yolov5s);
    net.check("orin@8.6").assert_is_one_loadable();
    let mixed = net.check("orin@8.6 --precision int8");
    mixed.assert_is_one_loadable();
    assert_eq!(mixed.finding("Sigmoid_1", "int8.as-fp16")["grade"], "note");
    mixed.says(&["int8:dla_hwc4", "not judged without scales"]);
}

#[test]
fn nvidias_reference_networks_are_one_loadable_each() {
    let resnet = Net::new("2x3x224x224", |n, x| {
        [n.conv(n.op("AveragePool kernel_shape=7,7", &[resnet50(n, x, 1)[2]]), 1000, 1, 1)]
    });
    let (small, large) = (Net::new("2x3x300x300", ssd_mobilenet), Net::new("1x3x1200x1200", ssd_resnet34));
    for net in [resnet, small, large, Net::new("1x3x800x800", retinanet)] {
        let checked = net.check("orin@8.5 --precision int8");
        checked.assert_is_one_loadable();
        checked.says(&["int8:dla_hwc4", "int8:chw32"]);
    }
}

/// The YOLO11-DLA project.
#[test]
fn yolo11_with_a_channel_softmax_for_attention_is_one_loadable() {
    let net = Net::new("1x3x640x640", |n, x| {
        yolo_nano(n, x, |top| {
            let gated = n.op("Mul", &[top, n.op("Softmax axis=1", &[n.conv(top, 256, 1, 1)])]);
            n.grouped(gated, 256, 3, 1, 256)
        })
    });
    let (half, bytes) = (net.check("orin@10.3.0.30"), net.check("orin@10.3.0.30 --precision int8"));
    half.assert_is_one_loadable();
    half.says(&["several times slower in FP16 than in INT8", "approximates a softmax"]);
    bytes.assert_is_one_loadable();
    let softmax = bytes.layers().iter().find(|layer| layer["op"] == "Softmax").unwrap();
    assert_eq!(super::rules(softmax), ["softmax.approximate", "int8.as-fp16"]);
}

#[test]
fn an_unpadded_upsampler_runs_at_every_size() {
    for height in [16, 32, 64, 128, 256] {
        let net = Net::new(&format!("1x128x{height}x{}", 2 * height), |n, x| [n.deconv(x, 128, 2, 2, 0)]);
        net.check("orin@8.6.13").assert_is_one_loadable();
    }
}
