//! `tenon fit`. The `tenon` crate tests the rewrites themselves.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const ROAD: &str = "examples/road/road.onnx";

const CLASSIFIER: &str = r#"
    input: "data" input_shape { dim: 1 dim: 3 dim: 6 dim: 6 }
    layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 4 } }
    layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"#;

fn classifier() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", CLASSIFIER);
    sandbox
}

#[test]
fn the_example_is_refused_fitted_and_passed() {
    let sandbox = Sandbox::with_road();
    assert_eq!(sandbox.run(&format!("check {ROAD} --target xavier@7.1")).status, Some(1));
    let text = sandbox.succeed(&format!("fit {ROAD} --target xavier@7.1 -o a.onnx")).stdout;
    let command = "trtexec --onnx=a.onnx --fp16 --useDLACore=0 --inputIOFormats=fp16:chw16 \
                   --outputIOFormats=fp16:chw16 --saveEngine=a.engine";
    for words in ["rewrite[conv.buffer]: `dilated16.conv3_3x1`", "operations, an estimated", "not tried", command] {
        assert!(text.contains(words), "no `{words}` in: {text}");
    }
    sandbox.succeed("check a.onnx --target xavier@7.1");

    let [before, after] =
        [ROAD, "a.onnx"].map(|it| sandbox.output(&format!("run {it} --input examples/road/road.png")));
    assert_eq!(before.shape(), after.shape());
    assert!(before.to_f32().iter().zip(&*after.to_f32()).all(|(a, b)| (a - b).abs() < 1e-3));

    let again = sandbox.json(&format!("fit {ROAD} --target xavier@7.1 -o b.onnx"));
    assert!(sandbox.read("a.onnx") == sandbox.read("b.onnx"));
    assert_eq!([&again["fits"], &again["parts"][0]["opset"]], [&json!(true), &json!(11)]);
    assert!(again["operations"]["after"].as_u64() > again["operations"]["before"].as_u64());
}

#[test]
fn what_remains_is_named_and_nothing_is_written() {
    let sandbox = classifier();
    let command = "fit m.prototxt --random-weights --target xavier@7.1 -o m.onnx";
    let refused = sandbox.run(command);
    assert!(refused.stdout.contains("`prob`: Xavier's DLA has no softmax") && refused.stdout.contains("--split"));
    assert!(refused.status == Some(1) && !sandbox.path("m.onnx").exists());
    let document: Value = serde_json::from_str(&sandbox.run(&format!("{command} --json")).stdout).unwrap();
    assert_eq!([&document["remaining"][0]["name"], &document["parts"]], [&json!("prob"), &json!([])]);
}

#[test]
fn split_files_chain_by_name() {
    let sandbox = classifier();
    sandbox.write("m.onnx", "from an earlier run");
    let command = "fit m.prototxt --random-weights --target xavier@7.1 --split -o m.onnx";
    assert!(sandbox.succeed(command).stderr.contains("m.onnx was there before"));
    let parts = sandbox.json(command)["parts"].clone();
    assert_eq!([&parts[0]["file"], &parts[1]["file"]], ["m.1.dla.onnx", "m.2.gpu.onnx"]);
    assert_eq!(parts[0]["outputs"], parts[1]["inputs"]);
    sandbox.succeed("check m.1.dla.onnx --target xavier@7.1");

    sandbox.write_npy("x.npy", &[1, 3, 6, 6], &Vec::from_iter((0..108).map(|index| index as f32 / 50.0)));
    let logits = sandbox.output("run m.1.dla.onnx --input x.npy");
    sandbox.write_npy("logits.npy", logits.shape(), &logits.to_f32());
    let chained = sandbox.output("run m.2.gpu.onnx --input logits.npy");
    let whole = sandbox.output("run m.prototxt --random-weights --input x.npy");
    assert!(whole.to_f32().iter().zip(&*chained.to_f32()).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn the_command_for_the_board_follows_the_target() {
    let sandbox = classifier();
    let command = |options: &str| {
        let text = sandbox.succeed(&format!("fit m.prototxt --random-weights {options}")).stdout;
        text.split_once("build").unwrap().1.to_owned()
    };
    let orin = command("--target orin --precision int8 --memory-pool dlaSRAM:0.5 -o it's.onnx");
    for words in [r#"--onnx="it's.onnx""#, "--int8", "int8:dla_hwc4", "--memPoolSize=dlaSRAM:0.5", "the GPU reshapes"] {
        assert!(orin.contains(words), "no `{words}` in: {orin}");
    }
    let first = command("--target xavier@5.0 --output fc -o m.onnx");
    assert!(first.contains("--allowGPUFallback --engine=m.engine") && !first.contains("IOFormats"), "{first}");
}

#[test]
fn mistakes_are_refused_before_anything_is_written() {
    let sandbox = Sandbox::with_road();
    sandbox.write("m.prototxt", CLASSIFIER);
    sandbox.refuse(&format!("fit {ROAD} --target orin -o {ROAD}"), 2, &["reads that file"]);
    sandbox.refuse(&format!("fit {ROAD} --target orin -o a.engine"), 2, &[".onnx"]);
    sandbox.refuse(&format!("fit {ROAD} --target orin -o missing/a.onnx"), 2, &["missing"]);
    sandbox.refuse(&format!("fit {ROAD} --target orin --shape 1x3x64x64 --shape 1x3x32x32 -o a.onnx"), 2, &["shapes"]);
    sandbox.refuse("fit m.prototxt --target orin -o a.onnx", 2, &["--weights"]);
}

#[test]
fn a_strongly_typed_target_is_told_to_convert_the_file() {
    let sandbox = classifier();
    let run = |target| sandbox.succeed(&format!("fit m.prototxt --random-weights --target {target} -o m.onnx"));
    let (typed, untyped) = (run("orin@11.4.1"), run("orin@10.3"));
    assert!(typed.stderr.contains("convert each file for the DLA to FP16"), "{}", typed.stderr);
    assert!(typed.stdout.contains("once the file is converted to FP16"), "{}", typed.stdout);
    assert!(!untyped.stderr.contains("FP16") && !untyped.stdout.contains("converted"));
    assert!(sandbox.succeed("check m.onnx --target orin@11.4.1").stderr.contains("strongly typed"));
}

#[test]
fn a_model_that_gives_nan_is_compared_where_it_is_finite() {
    for (shift, words) in [(0, "only the other"), (-100, "it was not compared")] {
        let sandbox = Sandbox::new();
        let layers = format!(
            r#"input: "data" input_shape {{ dim: 1 dim: 3 dim: 6 dim: 6 }}
            layer {{ name: "a" type: "Convolution" bottom: "data" top: "a"
                     convolution_param {{ num_output: 16 kernel_size: 1 }} }}
            layer {{ name: "b" type: "Power" bottom: "a" top: "b" power_param {{ power: 0.5 shift: {shift} }} }}"#
        );
        sandbox.write("m.prototxt", layers);
        let command = "fit m.prototxt --random-weights --target xavier@7.1 --split -o m.onnx";
        let run = sandbox.succeed(command);
        assert!(run.stderr.contains(words) && run.stdout.contains("NOT compared"), "{}{}", run.stderr, run.stdout);
        assert_eq!(sandbox.json(command)["non_finite_tensors"], json!(["b"]));
    }
}
