//! The types and layouts of the files that trtexec reads and writes.

use serde_json::json;
use tenon::{DType, Tensor};

use super::{raw, uff};
use crate::onnx;
use crate::sandbox::Sandbox;

fn halves(values: &[f32]) -> Vec<u8> {
    Tensor::new(&[values.len()], values.to_vec()).unwrap().cast(DType::F16).bytes().into()
}

/// Three channels of two pixels, which hold 1 to 6.
#[test]
fn each_layout_is_read_and_written() {
    let sandbox = Sandbox::new();
    sandbox.write("picture.onnx", onnx::relu("1x3x1x2"));
    sandbox.write("volume.onnx", onnx::relu("1x3x2x1x1"));
    let filled = |parts: &[&[f32]], length: usize| {
        Vec::from_iter(parts.iter().flat_map(|part| part.iter().copied().chain(std::iter::repeat(0.0)).take(length)))
    };
    let pixels = |lanes| filled(&[&[1.0, 3.0, 5.0], &[2.0, 4.0, 6.0]], lanes);
    for (model, layout, values) in [
        ("picture", "chw", vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        ("picture", "chw2+chw", vec![1.0, 3.0, 2.0, 4.0, 5.0, 0.0, 6.0, 0.0]),
        ("picture", "chw4", pixels(4)),
        ("picture", "chw16", pixels(16)),
        ("picture", "chw32", pixels(32)),
        ("picture", "hwc", pixels(3)),
        ("picture", "hwc8", pixels(8)),
        ("picture", "hwc16", pixels(16)),
        ("picture", "dla_linear", filled(&[&[1.0, 2.0], &[3.0, 4.0], &[5.0, 6.0]], 32)),
        ("picture", "dla_hwc4", filled(&[&pixels(4)], 16)),
        ("volume", "dhwc", pixels(3)),
        ("volume", "dhwc8", pixels(8)),
        ("volume", "cdhw32", pixels(32)),
    ] {
        sandbox.write("x.raw", halves(&values));
        let formats = format!("--inputIOFormats=fp16:{layout} --outputIOFormats=fp16:{layout}");
        sandbox.trtexec(&format!("--onnx={model}.onnx {formats} --saveEngine=a.engine"));
        sandbox.trtexec("--loadEngine=a.engine --loadInputs=x:x.raw --exportOutput=o --dumpRawBindingsToFile");
        assert_eq!(sandbox.exported("o")[0]["values"], json!([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), "{layout}");
        let extents = if model == "picture" { "1.3.1.2" } else { "1.3.2.1.1" };
        assert_eq!(sandbox.read(&format!("y.output.{extents}.fp16.raw")), halves(&values), "{layout}");
    }
}

#[test]
fn bytes_are_scaled_by_the_cache() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x3"));
    sandbox.write("m.cache", "\u{feff}TRT-8600-EntropyCalibration2\r\nx: 3f000000\r\ny: 3e800000\r\n");
    sandbox.write("x.raw", [3, -4i8 as u8, 100]);
    let formats = "--inputIOFormats=int8:chw --outputIOFormats=int8:chw";
    sandbox.trtexec(&format!("--onnx=m.onnx --int8 --calib=m.cache {formats} --saveEngine=a.engine"));
    sandbox.trtexec("--loadEngine=a.engine --loadInputs=x:x.raw --exportOutput=o");
    assert_eq!(sandbox.exported("o")[0]["values"], json!([6, 0, 127]));
    sandbox
        .succeed("bench a.engine --seconds 0.01")
        .says(&["only trtexec's files hold `x` as int8:chw, `y` as int8:chw"]);
    sandbox.trtexec("--onnx=m.onnx --int8 --calib=m.cache --saveEngine=b.engine").never_says("only trtexec's");
    sandbox.trtexec(&format!(
        "--loadEngine=b.engine --int8 --calib=m.cache {formats} --loadInputs=x:x.raw --exportOutput=p"
    ));
    assert_eq!(sandbox.exported("p"), sandbox.exported("o"));
    sandbox.fails(
        &format!("trtexec --onnx=m.onnx {formats}"),
        2,
        &["`x: f32 1x3` cannot be held as int8:chw", "no scale"],
    );
    sandbox.fails("trtexec --onnx=m.onnx --inputIOFormats=int32:chw", 2, &["one is real"]);
    sandbox.fails("trtexec --onnx=m.onnx --inputIOFormats=fp32:dla_linear", 2, &["the DLA has no such type"]);
    sandbox.fails("trtexec --onnx=m.onnx --outputIOFormats=chw,chw", 2, &["2 formats, for 1 output"]);
}

#[test]
fn a_uff_input_is_channels_first_unless_told() {
    let sandbox = Sandbox::new();
    sandbox.write("net.uff", uff::segmenter());
    let last = Vec::from_iter((0..288).map(|index| (index as f32 * 0.37).sin()));
    sandbox.write("last.raw", raw(&last));
    sandbox.write("first.raw", raw(&Vec::from_iter((0..288).map(|index| last[index % 96 * 3 + index / 96]))));
    sandbox.write("y.raw", sandbox.output("run net.uff --shape 1x8x12x3 --input last.raw").bytes());
    sandbox
        .succeed("trtexec --uff=net.uff --uffInput=image,3,8,12 --saveEngine=a.engine")
        .says(&["Input \"image\": 3x8x12"]);
    sandbox.trtexec("--loadEngine=a.engine --loadInputs=image:first.raw --loadRefOutputs=truediv:y.raw");
    let line =
        "tensorRT_optimization --modelType=uff --uffFile=net.uff --inputBlobs=image --inputDims=3x8x12 --out=a.engine";
    let expected = sandbox.output("run net.uff --shape 1x8x12x3 --input last.raw").to_f32().to_vec();
    sandbox.write_npy("last.npy", &[1, 8, 12, 3], &last);
    sandbox.succeed("calibrate net.uff --shape 1x8x12x3 --data last.npy -o a.cache");
    for (flags, bound) in
        [("--half2=0", 1e-5), ("--useDLA", 2e-3), ("--target=nvdla-full", 2e-3), ("--int8 --calib=a.cache", 1e-2)]
    {
        sandbox.succeed(&format!("{line} {flags}"));
        assert_eq!(sandbox.json("inspect a.engine")["inputs"][0]["shape"], json!([1, 3, 8, 12]));
        let found = sandbox.output("run a.engine --input first.raw");
        assert!(found.to_f32().iter().zip(&expected).all(|(a, b)| (a - b).abs() < bound), "{flags}");
    }
    sandbox.trtexec(
        "--uff=net.uff --uffInput=image,8,12,3 --uffNHWC --loadInputs=image:last.raw --loadRefOutputs=truediv:y.raw",
    );
}

#[test]
fn a_uff_input_is_turned_only_for_what_reads_it_channels_last() {
    let sandbox = Sandbox::new();
    sandbox.write("net.uff", uff::segmenter());
    // The DLA cannot transpose a picture of this size.
    sandbox.succeed("trtexec --uff=net.uff --uffInput=image,3,32,48 --output=relu --target=nvdla-full --buildOnly");
    sandbox.write("x.raw", raw(&Vec::from_iter((0..6u8).map(f32::from))));
    sandbox.trtexec("--uff=net.uff --uffInput=image,3,1,2 --output=image --loadInputs=image:x.raw --exportOutput=o");
    assert_eq!(sandbox.exported("o")[0]["values"], json!([0.0, 2.0, 4.0, 1.0, 3.0, 5.0]));
}

#[test]
fn names_stay_text() {
    let (sandbox, name) = (Sandbox::new(), "../a\"b\u{1b}");
    sandbox.write("m.onnx", onnx::model(&[("x,1", "2")], &[("Relu", &["x,1"], name)]));
    sandbox.write("x.raw", raw(&[f32::INFINITY, 2.0]));
    let flags = "--onnx=m.onnx --loadInputs='x,1':x.raw --dumpRawBindingsToFile --dumpOutput --exportOutput=o";
    sandbox.trtexec(flags).says(&["] inf 2.0\n"]).never_says("\u{1b}");
    assert_eq!(sandbox.read(".._a_b_.output.2.fp32.raw"), sandbox.read("x.raw"));
    let exported = String::from_utf8(sandbox.read("o")).unwrap().replace("inf", "null");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&exported).unwrap()[0]["name"], name);
}
