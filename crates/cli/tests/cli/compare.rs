//! `tenon compare`: its verdicts, and the files of other tools.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tenon::{DType, Tensor};
use tenon_formats::tensors;

use crate::caffe::ssd;
use crate::onnx;
use crate::sandbox::Sandbox;

const MODEL: &str = "input: 'x' input_shape { dim: [1, 3, 6, 6] }
layer { name: 'first' type: 'Convolution' bottom: 'x' top: 'a' convolution_param { num_output: 8 kernel_size: 3 pad: 1 } }
layer { name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' }
layer { name: 'second' type: 'Convolution' bottom: 'a' top: 'b' convolution_param { num_output: 8 kernel_size: 1 } }
layer { name: 'last' type: 'Convolution' bottom: 'b' top: 'head/y' convolution_param { num_output: 20 kernel_size: 1 } }";

/// Holds `m.engine`, `m.onnx`, `x.npy` and `all.npz`. Returns the output too.
fn with_model() -> (Sandbox, Tensor) {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", MODEL);
    sandbox.write_npy("x.npy", &[1, 3, 6, 6], &Vec::from_iter((0..108).map(|at| (at as f32).sin())));
    sandbox.succeed("convert m.prototxt --random-weights -o m.onnx");
    sandbox.succeed("build m.prototxt --random-weights -o m.engine");
    let output = sandbox.output("run m.engine --input x.npy --save-tensors all.npz");
    (sandbox, output)
}

#[track_caller]
pub fn mismatch(sandbox: &Sandbox, arguments: &str) -> Value {
    let finished = sandbox.run(&format!("{arguments} --json"));
    assert_eq!(finished.status, Some(1), "{arguments}: {}", finished.stderr);
    let document: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert_eq!(document["match"], false);
    document
}

#[test]
fn sound_engines_match() {
    let (sandbox, _) = with_model();
    sandbox.succeed("build m.prototxt --random-weights --precision fp16 -o half.engine");
    let models =
        ["m.engine", "half.engine", "m.onnx --device reference", "m.onnx --target nvdla-full", "m.onnx --target orin"];
    for arguments in models.into_iter().chain(["m.engine --against half.engine", "m.engine --against all.npz"]) {
        let found = sandbox.json(&format!("compare {arguments} --input x.npy"));
        assert_eq!((&found["match"], &found["first_bad_layer"]), (&json!(true), &Value::Null), "{arguments}");
        assert!(found["outputs"][0]["error"].as_f64().unwrap() < 1e-2);
    }
    assert_eq!(sandbox.json("compare m.engine")["steps"][0]["layers"], json!(["first", "relu"]));
}

#[test]
fn saved_tensors_lead_to_the_layer() {
    let (sandbox, _) = with_model();
    let mut all = tensors::read_npz(&sandbox.path("all.npz")).unwrap();
    assert_eq!(Vec::from_iter(all.iter().map(|(name, _)| name.as_str())), ["x", "a", "b", "head/y"]);
    all[2].1 = Tensor::new(all[2].1.shape(), all[2].1.to_f32().iter().map(|x| x / 2.0).collect()).unwrap();
    all.push(("other".into(), all[0].1.clone()));
    let save = |all: &[(String, Tensor)]| {
        tensors::write_npz(&sandbox.path("bad.npz"), &Vec::from_iter(all.iter().map(|(name, it)| (name.as_str(), it))))
            .unwrap();
    };
    save(&all);
    let found = mismatch(&sandbox, "compare m.engine --against bad.npz --precision fp16");
    assert_eq!(
        (&found["first_bad_layer"], &found["fault"]["symptoms"][0]["kind"]),
        (&json!("second"), &json!("scale"))
    );
    let text = sandbox.run("compare m.engine --against bad.npz");
    assert!(text.stdout.contains("0.5000 times") && text.stderr.contains("`other`"), "{}{}", text.stdout, text.stderr);

    save(&all[2..3]);
    let found = mismatch(&sandbox, "compare m.engine --input x.npy --against bad.npz");
    assert_eq!(found["fault"]["suspects"], json!(["first", "relu", "second"]));
    sandbox.write_npy("other.npy", &[1, 3, 6, 6], &[1f32; 108]);
    let found = mismatch(&sandbox, "compare m.engine --input other.npy --against all.npz");
    assert_eq!(found["fault"]["symptoms"][0]["kind"], "input");
}

#[test]
fn the_files_of_other_tools_are_read() {
    let (sandbox, output) = with_model();
    let compare = "compare m.engine --input x.npy --precision fp16 --against";
    let values: Vec<_> = output.to_f32().iter().map(|value| format!("{value:.5e}")).collect();
    let export = |values: &[String]| {
        format!(
            "[\r\n  {{ \"name\" : \"head/y\"\r\n , \"dimensions\" : \"20x6x6\", \"values\" : [ {} ] }}\r\n]",
            values.join(", ")
        )
    };
    sandbox.write("trtexec.json", export(&values));
    sandbox.write(
        "wide.json",
        Vec::from_iter(format!("\u{feff}{}", export(&values)).encode_utf16().flat_map(u16::to_le_bytes)),
    );
    tensors::write_npy(&sandbox.path("y.npy"), &output).unwrap();
    let array = json!({"values": {"array": BASE64_STANDARD.encode(sandbox.read("y.npy"))}});
    sandbox.write("polygraphy.json", json!({"lst": [["trt", [{"outputs": {"head/y": array}}]]]}).to_string());
    std::fs::create_dir(sandbox.path("dump")).unwrap();
    sandbox.write("dump/head_y.output.1.20.6.6.FP32.raw", output.bytes());
    let (half, mut packed) = (output.cast(DType::F16), vec![0; 32 * 36 * 2]);
    for (at, element) in half.bytes().chunks(2).enumerate() {
        let (channel, pixel) = (at / 36, at % 36);
        packed[2 * ((channel / 16 * 36 + pixel) * 16 + channel % 16)..][..2].copy_from_slice(element);
    }
    sandbox.write("chw16.bin", packed);
    for against in [
        "trtexec.json",
        "wide.json",
        "y.npy",
        "polygraphy.json",
        "dump",
        "chw16.bin",
        "head/y=chw16.bin --layout chw16",
    ] {
        assert_eq!(sandbox.json(&format!("{compare} {against}"))["match"], true, "{against}");
    }
    for (against, is_unused) in [("y.npy", true), ("chw16.bin", false)] {
        let notices = sandbox.json(&format!("{compare} {against} --layout chw16"))["notices"].to_string();
        assert_eq!(notices.contains("chw16 is not used"), is_unused, "{notices}");
    }
    sandbox.write("nan.json", export(&[&["-nan".into()], &values[1..]].concat()));
    assert_eq!(mismatch(&sandbox, &format!("{compare} nan.json"))["fault"]["symptoms"][0]["kind"], "nan");

    sandbox.write("cut.json", &export(&values)[..300]);
    sandbox.write("short.json", export(&values[1..]));
    sandbox.write("named.json", export(&values).replace("head/y", "prob"));
    sandbox.write(
        "pickle.json",
        json!({"lst": [["trt", [{"outputs": {"head/y": {"values": {"tensor": "x"}}}}]]]}).to_string(),
    );
    for (against, words) in [
        ("cut.json", "cannot be read as tensors"),
        ("short.json", "719 values"),
        ("named.json", "`prob`"),
        ("pickle.json", "pickle"),
        ("x.npy", "1x20x6x6 in the network"),
        ("chw16.bin --layout dla_linear", "2304 bytes"),
        ("absent.npz", "cannot be read"),
    ] {
        sandbox.refuse(&format!("{compare} {against}"), 2, &[against.split(' ').next().unwrap(), words]);
    }
    sandbox.refuse("compare m.engine --against y.npy", 2, &["nothing is given for the input `x`"]);
}

#[test]
fn boxes_that_equal_the_variances_point_to_the_priors() {
    let sandbox = Sandbox::new();
    sandbox.write_npy("x.npy", &[1, 1, 2, 6], &Vec::from_iter((0..12).map(|prior| 0.95 - 0.06 * prior as f32)));
    for tops in ["'found'", "'found', 'keep_count'"] {
        let model = ssd(tops).replace("type: 'PriorBox'", "name: 'anchors' type: 'PriorBox'");
        let run = |offsets: &str| {
            sandbox.write("ssd.prototxt", model.replace("scale: 0 ", offsets));
            sandbox.output("run ssd.prototxt --input x.npy")
        };
        let (undecoded, right) = (run("scale: 0 "), run("scale: 3 "));
        let compare = "compare ssd.prototxt --input x.npy --against found=found.npy --precision fp16";
        let mut rows = right.to_f32().into_owned();
        // The order of the rows is no fault.
        rows[..14].rotate_left(7);
        sandbox.write_npy("found.npy", right.shape(), &rows);
        sandbox.succeed(compare);
        sandbox.succeed("compare ssd.prototxt --input x.npy --precision fp16");

        rows[7 * 8 + 3..7 * 9].copy_from_slice(&[0.1, 0.1, 0.2, 0.2]);
        for (rows, words) in [(&rows[..], "0.1 0.1 0.2 0.2"), (&undecoded.to_f32()[..], "undecoded prior")] {
            sandbox.write_npy("found.npy", &[1, 1, rows.len() / 7, 7], rows);
            let found = mismatch(&sandbox, compare);
            let symptom = &found["fault"]["symptoms"][0];
            assert_eq!((&found["first_bad_layer"], &symptom["kind"]), (&json!("anchors"), &json!("priors")));
            assert!(symptom["message"].as_str().unwrap().contains(words), "{symptom}");
        }
    }
}

#[test]
fn each_dla_layout_is_unpacked() {
    let sandbox = Sandbox::new();
    sandbox.write("unit.cache", "1\nx: 3f800000\ny: 3f800000\n");
    /// From a channel, a row and a column to an element's place, in a picture of 2 rows of 5.
    type Place = fn(usize, usize, usize) -> usize;
    let cases: [(&str, DType, usize, usize, Place); 5] = [
        ("chw32", DType::I8, 35, 64 * 10, |c, y, x| (c / 32 * 10 + y * 5 + x) * 32 + c % 32),
        ("dla_linear", DType::F16, 5, 5 * 2 * 32, |c, y, x| (c * 2 + y) * 32 + x),
        ("dla_linear", DType::I8, 5, 5 * 2 * 64, |c, y, x| (c * 2 + y) * 64 + x),
        // Xavier pads a row to 32 bytes, and Orin to 64.
        ("dla_hwc4", DType::I8, 3, 2 * 32, |c, y, x| y * 32 + x * 4 + c),
        ("dla_hwc4", DType::F16, 3, 2 * 32, |c, y, x| y * 32 + x * 4 + c),
    ];
    for (layout, dtype, channels, elements, place) in cases {
        let values = Vec::from_iter((0..channels * 10).map(|at| (at * 37 % 101) as f32));
        sandbox.write("m.onnx", onnx::relu(&format!("1x{channels}x2x5")));
        sandbox.write_npy("x.npy", &[1, channels, 2, 5], &values);
        let mut packed = vec![0f32; elements];
        values.iter().enumerate().for_each(|(at, value)| packed[place(at / 10, at / 5 % 2, at % 5)] = *value);
        let (name, scales) = if dtype == DType::I8 { ("INT8", " --calibration unit.cache") } else { ("FP16", "") };
        let file = format!("y.output.1.{channels}.2.5.{name}.raw");
        sandbox.write(&file, Tensor::new(&[elements], packed).unwrap().cast(dtype).bytes());
        for stated in [String::new(), format!(" --layout {layout}")] {
            let found = sandbox.json(&format!("compare m.onnx --input x.npy --against {file}{scales}{stated}"));
            assert_eq!(found["outputs"][0]["error"], 0.0, "{layout} in {dtype}");
        }
    }
}

#[test]
fn open_dimensions_come_from_the_other_sides_inputs() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("Nx2"));
    sandbox.write_npy("x.npy", &[3, 2], &[1f32, -2.0, 3.0, -4.0, 5.0, 6.0]);
    sandbox.succeed("run m.onnx --input x.npy --save-tensors all.npz --save y.npz");
    for against in ["all.npz", "x=x.npy --against y.npz"] {
        assert_eq!(sandbox.json(&format!("compare m.onnx --against {against}"))["match"], true);
    }
    sandbox.refuse("compare m.onnx --against y.npz", 2, &["is not fixed"]);
}

#[test]
fn the_tail_of_a_sigmoid_may_be_as_coarse_as_other_runtimes_make_it() {
    let sandbox = Sandbox::new();
    let model = "input: 'x' input_shape { dim: [1, 1, 4, 4] } layer { name: 's' type: 'Sigmoid' bottom: 'x' top: 's' }
layer { name: 'flat' type: 'Flatten' bottom: 's' top: 'y' }";
    sandbox.write("m.prototxt", model);
    sandbox.write_npy("x.npy", &[1, 1, 4, 4], &[-17.4f32; 16]);
    sandbox.write_npy("coarse.npy", &[1, 16], &[1.2e-7f32; 16]);
    sandbox.write_npy("wrong.npy", &[1, 16], &[1e-5f32; 16]);
    sandbox.succeed("compare m.prototxt --input x.npy --against coarse.npy");
    assert_eq!(mismatch(&sandbox, "compare m.prototxt --input x.npy --against wrong.npy")["first_bad_layer"], "s");
}

#[test]
fn scores_are_judged_apart_from_the_boxes_beside_them() {
    let sandbox = Sandbox::new();
    let model = "input: 'x' input_shape { dim: [1, 2, 8, 8] }
layer { name: 'boxes' type: 'Power' bottom: 'x' top: 'b' power_param { scale: 640 } }
layer { name: 'scores' type: 'Sigmoid' bottom: 'x' top: 's' }
layer { name: 'head' type: 'Concat' bottom: 'b' bottom: 's' top: 'y' }";
    sandbox.write("m.prototxt", model);
    sandbox.write_npy("x.npy", &[1, 2, 8, 8], &Vec::from_iter((0..128).map(|at| (at as f32).sin())));
    let mut outputs = sandbox.output("run m.prototxt --input x.npy --precision fp16").to_f32().into_owned();
    sandbox.write_npy("right.npy", &[1, 4, 8, 8], &outputs);
    outputs[128..].fill(0.0);
    sandbox.write_npy("blind.npy", &[1, 4, 8, 8], &outputs);

    let compare = "compare m.prototxt --input x.npy --precision fp16 --against";
    sandbox.succeed(&format!("{compare} right.npy"));
    assert_eq!(mismatch(&sandbox, &format!("{compare} blind.npy"))["fault"]["symptoms"][0]["positions"], json!([2, 3]));
    let text = sandbox.run(&format!("{compare} blind.npy")).stdout;
    assert!(text.contains("one of 3") && text.contains("save the result of `scores`"), "{text}");
}

#[test]
fn nan_on_both_sides_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::model(&[("x", "1x2")], &[("Neg", &["x"], "y")]));
    for first in [f32::NAN, 1.0] {
        sandbox.write_npy("x.npy", &[1, 2], &[first, 2.0]);
        let notices = sandbox.json("compare m.onnx --input x.npy")["notices"].to_string();
        assert_eq!(notices.contains("both sides have NaN"), first.is_nan(), "{notices}");
    }
}
