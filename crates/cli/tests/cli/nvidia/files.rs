//! No flag destroys a file, or misreads one.

use std::fs::File;

use tenon::{DType, Tensor};

use super::{QUICK, raw, with_models};
use crate::onnx;

#[test]
fn a_file_is_kept_even_if_its_flag_has_no_effect() {
    let sandbox = with_models();
    sandbox.trtexec("--onnx=relu.onnx --saveEngine=e");
    sandbox.write("kept", "precious");
    sandbox.write("outer.onnx", onnx::with_external_weights("kept"));
    for line in [
        "trtexec --onnx=kept --loadEngine=e --exportOutput=kept",
        "trtexec --onnx=outer.onnx --loadEngine=e --exportTimes=kept",
        "trtexec --onnx=relu.onnx --calib=kept --saveEngine=kept",
        "trtexec --onnx=relu.onnx --model=kept --exportLayerInfo=kept",
        "trtexec --onnx=relu.onnx --loadInputs=x:kept --buildOnly --saveEngine=kept",
        "tensorRT_optimization --modelType=onnx --onnxFile=relu.onnx --calib=kept --out=kept",
    ] {
        sandbox.fails(line, 2, &["this command reads that file"]);
        assert_eq!(sandbox.read("kept"), b"precious", "{line}");
    }
}

#[test]
fn an_engine_or_a_cache_never_replaces_another_model() {
    let sandbox = with_models();
    sandbox.write("other.ONNX", "precious");
    sandbox.write("sample.npy", "unread");
    std::os::unix::fs::symlink("other.ONNX", sandbox.path("link.engine")).unwrap();
    for line in [
        "build relu.onnx --shape 1x3 -o link.engine",
        "build relu.onnx --shape 1x3 -o other.ONNX",
        "calibrate relu.onnx --shape 1x3 --data sample.npy -o other.ONNX",
        "trtexec --onnx=relu.onnx --saveEngine=other.ONNX",
        "tensorRT_optimization --modelType=onnx --onnxFile=relu.onnx --out=other.ONNX",
    ] {
        sandbox.fails(line, 2, &["a model's name"]);
        assert_eq!(sandbox.read("other.ONNX"), b"precious", "{line}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_log_is_not_replaced() {
    let sandbox = with_models();
    let export = |path| format!("trtexec --onnx=relu.onnx --exportOutput={path} {QUICK}");
    for line in [export("/dev/stdout"), export("/dev/fd/1"), export("log"), "build relu.onnx --shape 1x3 -o log".into()]
    {
        sandbox.write("log", "before\n");
        let log = File::options().append(true).open(sandbox.path("log")).unwrap();
        let output = sandbox.command(&line).stdout(log).output().unwrap();
        assert!(String::from_utf8(output.stderr).unwrap().contains("open streams"), "{line}");
        assert!(output.status.code() == Some(2) && sandbox.read("log").starts_with(b"before\n"), "{line}");
    }
}

#[cfg(unix)]
#[test]
fn results_can_be_thrown_away() {
    let sandbox = with_models();
    let flags = ["saveEngine", "exportOutput", "exportTimes", "exportProfile", "exportLayerInfo"];
    sandbox.trtexec(&format!("--onnx=relu.onnx {}", flags.map(|flag| format!("--{flag}=/dev/null")).join(" ")));
    sandbox.succeed("tensorRT_optimization --modelType=onnx --onnxFile=relu.onnx --out=/dev/null");
    assert!(!sandbox.path("optimized.bin").exists());
}

#[test]
fn a_cache_that_is_read_is_not_written_again() {
    let (sandbox, line) = (with_models(), "trtexec --deploy=net.prototxt --int8 --calibOut=CalibrationTable");
    sandbox.succeed(line).never_says("has no effect");
    let marked = [sandbox.read("CalibrationTable"), b"other: 3f000000\n".into()].concat();
    sandbox.write("CalibrationTable", &marked);
    sandbox.succeed(line).says(&["those of CalibrationTable", "`--calibOut` has no effect"]);
    assert_eq!(sandbox.read("CalibrationTable"), marked);
}

#[test]
fn a_header_is_never_taken_for_values() {
    let sandbox = with_models();
    let halves = Tensor::new(&[1, 64], vec![1f32; 64]).unwrap().cast(DType::F16);
    tenon_formats::tensors::write_npy(&sandbox.path("x.bin"), &halves).unwrap();
    let length = sandbox.read("x.bin").len() / 4;
    sandbox.write("m.onnx", onnx::relu(&format!("1x{length}")));
    sandbox.fails("trtexec --onnx=m.onnx --loadInputs=x:x.bin", 2, &["holds f16"]);
    sandbox.write("raw.npy", raw(&vec![1.0; length]));
    sandbox.trtexec("--onnx=m.onnx --loadInputs=x:raw.npy --loadRefOutputs=y:raw.npy");
}
