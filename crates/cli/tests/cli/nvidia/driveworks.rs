//! DriveWorks' optimiser.

use std::fs;

use super::{raw, uff, with_models};
use crate::sandbox::Sandbox;

const SEGMENTER: &str = "--modelType=uff --inputBlobs=image --inputDims=3x8x12 --outputBlobs=truediv";

/// Holds `net.uff`, and returns two tests of it.
fn with_segmenter() -> (Sandbox, Vec<f32>) {
    let (sandbox, mut tests) = (Sandbox::new(), Vec::new());
    sandbox.write("net.uff", uff::segmenter());
    for step in [0.37, 0.91] {
        let pixels = Vec::from_iter((0..288).map(|index| (index as f32 * step).sin()));
        sandbox.write("x.raw", raw(&pixels));
        tests.extend((0..288).map(|index| pixels[index % 96 * 3 + index / 96]));
        tests.extend(sandbox.output("run net.uff --shape 1x8x12x3 --input x.raw --device reference").to_f32().iter());
    }
    (sandbox, tests)
}

#[test]
fn a_segmenter_is_fitted_from_a_folder_that_cannot_be_written() {
    let (sandbox, tests) = with_segmenter();
    sandbox.write("tests.bin", raw(&tests));
    let folder = sandbox.path("read-only");
    fs::create_dir(&folder).unwrap();
    let mut permissions = fs::metadata(&folder).unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&folder, permissions).unwrap();

    let files = "--uffFile=../net.uff --testFile=../tests.bin --out=../net.bin";
    let mut command =
        sandbox.command(&format!("tensorRT_optimization {SEGMENTER} {files} --winograd 0 --half2=1 --useDLA"));
    let output = command.current_dir(&folder).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success() && fs::read_dir(&folder).unwrap().next().is_none(), "{text}");
    for phrase in ["Fitted to xavier@", "\nrewrite[", "`truediv`", "Test 1, output \"truediv\": passed", "[estimated]"]
    {
        assert!(text.contains(phrase), "no `{phrase}` in:\n{text}");
    }
    let dla = &sandbox.json("inspect net.bin")["dla"];
    assert!(dla["fitted"] == true && dla["layers"].as_array().unwrap().iter().all(|layer| layer["device"] != "cpu"));
}

#[test]
fn a_failed_test_saves_nothing() {
    let (sandbox, mut tests) = with_segmenter();
    let line = format!("tensorRT_optimization {SEGMENTER} --uffFile=net.uff --testFile=tests.bin");
    sandbox.write("tests.bin", raw(&tests[1..]));
    sandbox.fails(&line, 2, &["tests.bin", "each test takes 1920", "`image` 1x3x8x12"]);
    for wrong in [1.0, f32::NAN] {
        *tests.last_mut().unwrap() = wrong;
        sandbox.write("tests.bin", raw(&tests));
        sandbox.fails(
            &line,
            1,
            &["Test 0, output \"truediv\": passed", "Test 1, output \"truediv\": FAILED", "1 of 2 tests"],
        );
    }
    assert!(!sandbox.path("optimized.bin").exists());
}

#[test]
fn fallback_and_scales_must_be_asked_for() {
    let sandbox = with_models();
    let line = |flags: &str| format!("tensorRT_optimization --modelType=caffe --prototxt=net.prototxt {flags}");
    sandbox
        .fails(&line("--useDLA"), 1, &["layer `prob`", "`--allowGPUFallback`", "`--outputBlobs=ip`"])
        .never_says("layer `ip`");
    sandbox
        .succeed(&line("--useDLA --allowGPUFallback"))
        .says(&["`prob` is not running on DLA"])
        .never_says("`ip` is not running");
    sandbox.succeed(&line("--useDLA --outputBlobs=ip --batchSize=2"));
    assert_eq!(sandbox.json("inspect optimized.bin")["outputs"][0]["shape"], serde_json::json!([2, 5]));
    sandbox.succeed(&line("--half2=0 --useDLA=0")).says(&["fp32"]).never_says("xavier");
    sandbox.fails(&line("--int8"), 1, &["INT8 needs a scale", "--calib=CACHE"]);
    sandbox.fails(&line("--useSafeDLA --allowGPUFallback"), 2, &["cannot be given with"]);
    sandbox.fails(&line("--out=net.prototxt"), 2, &["reads that file"]);
    sandbox.fails("tensorRT_optimization --modelType=uff", 2, &["`--uffFile` is missing"]);
}
