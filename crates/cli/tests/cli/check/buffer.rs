//! Convolutions that keep every listed range, and overflow the convolution buffer or nearly do.

use serde_json::json;

use super::net::Net;

#[test]
fn erfnet_passes_at_dilation_11_and_fails_from_12_to_16() {
    let check = |dilation: usize| {
        let call = format!("Conv dilations={dilation},1 pads={dilation},0,{dilation},0");
        Net::new("1x128x45x80", |n, x| [n.op(&call, &[x, n.weights(&[128, 128, 3, 1])])]).check("xavier@6.0")
    };
    let full = check(11);
    full.assert_is_one_loadable();
    assert_eq!(full.finding("Conv_0", "conv.buffer-full")["grade"], "note");
    full.says(&["15 data + 1 weight = 16"]);
    for (dilation, data) in [(12, 16), (13, 17), (14, 19), (15, 20), (16, 21)] {
        let over = check(dilation);
        assert_eq!(over.finding("Conv_0", "conv.buffer")["grade"], "fails");
        assert_eq!(over.blockers().len(), if dilation == 16 { 2 } else { 1 }, "16 is also too much padding");
        over.says(&[&format!("{data} data + 1 weight = {} of the buffer's 16 banks", data + 1), "with dilation 11"]);
    }
}

/// TensorRT issue 3499.
#[test]
fn a_wide_3x3_that_passes_the_published_count_is_at_risk() {
    let net = Net::new("1x512x80x160", |n, x| [n.relu(n.conv(x, 256, 3, 1))]);
    let half = net.check("orin@8.5.2.2");
    assert_eq!(half.blockers(), ["Conv_0 at-risk conv.buffer-group"]);
    half.says(&["15 data + 5 weight = 20 of the buffer's 16 banks", "split it by input channels", "fit` can cure"]);
    let bytes = net.check("orin@8.5.2.2 --precision int8");
    bytes.assert_is_one_loadable();
    assert_eq!(bytes.layer("Conv_0")["banks"], json!({"data": 8, "weights": 1, "kernel_group": 5}));
}

#[test]
fn a_1x1_head_at_full_width_takes_128_channels_and_not_256() {
    let head = |channels: usize| Net::new(&format!("1x{channels}x512x1024"), |n, x| [n.conv(x, 2, 1, 1)]);
    let narrow = head(128).check("orin@8.6.13");
    narrow.assert_is_one_loadable();
    assert_eq!(narrow.layer("Conv_0")["banks"], json!({"data": 8, "weights": 1, "kernel_group": 1}));
    let wide = head(256).check("orin@8.6.13");
    assert_eq!(wide.blockers(), ["Conv_0 fails conv.buffer"]);
    wide.says(&["16 data + 1 weight = 17", "split it by input channels", "fit` can cure"]);

    let halves = Net::new("1x256x512x1024", |n, x| [n.op("Add", &n.halves(x).map(|half| n.conv(half, 2, 1, 1)))]);
    halves.check("orin@8.6.13").assert_is_one_loadable();
}
