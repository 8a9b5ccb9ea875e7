//! `calibrate`, `eval`, and the INT8 options of the other commands.

use serde_json::json;

use crate::sandbox::Sandbox;

const NET: &str = "net.prototxt --random-weights";
const PROTOTXT: &str = r#"
input: "data" input_shape { dim: 1 dim: 3 dim: 6 dim: 6 }
layer { name: "conv1" type: "Convolution" bottom: "data" top: "conv1" convolution_param { num_output: 8 kernel_size: 3 } }
layer { name: "relu1" type: "ReLU" bottom: "conv1" top: "conv1" }
layer { name: "pool1" type: "Pooling" bottom: "conv1" top: "pool1" pooling_param { pool: AVE kernel_size: 2 stride: 2 } }
layer { name: "drop1" type: "Dropout" bottom: "pool1" top: "drop1" }
layer { name: "fc" type: "InnerProduct" bottom: "drop1" top: "fc" inner_product_param { num_output: 7 } }
"#;

fn values(samples: std::ops::Range<usize>) -> Vec<f32> {
    (samples.start * 108..samples.end * 108).map(|index| (index as f32 * index as f32).sin()).collect()
}

/// Six samples in `data`, and the same as one array.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("net.prototxt", PROTOTXT);
    std::fs::create_dir_all(sandbox.path("data/more")).unwrap();
    for (index, name) in ["a", "b", "c", "d", "e f", "more/g"].iter().enumerate() {
        sandbox.write_npy(&format!("data/{name}.npy"), &[1, 3, 6, 6][index % 2..], &values(index..index + 1));
    }
    sandbox.write("data/._a.npy", "what macOS leaves");
    sandbox.write_npy("all.npy", &[6, 3, 6, 6], &values(0..6));
    sandbox
}

#[test]
fn a_cache_names_the_source_tensors_however_the_samples_are_packed() {
    let sandbox = sandbox();
    assert_eq!(sandbox.json(&format!("calibrate {NET} --data data -o a.cache"))["samples"], 6);
    sandbox.succeed(&format!("calibrate {NET} --data all.npy -o b.json --threads 1"));
    let [cache, table] = ["a.cache", "b.json"].map(|name| sandbox.json(&format!("inspect {name}")));
    assert_eq!((&cache, &cache["kind"]), (&table, &json!("calibration")));
    assert_eq!(Vec::from_iter(cache["scales"].as_object().unwrap().keys()), ["conv1", "data", "drop1", "fc", "pool1"]);

    sandbox.succeed(&format!("calibrate {NET} --data data -o dla.cache --target orin --method minmax"));
    let shared = sandbox.json("inspect dla.cache")["scales"].take();
    assert!(shared["pool1"] == shared["conv1"] && cache["scales"]["pool1"] != cache["scales"]["conv1"]);
    assert!((shared["data"].as_f64().unwrap() * 127.0 - 1.0).abs() < 1e-3);
}

#[test]
fn int8_needs_scales_except_for_timing() {
    let sandbox = sandbox();
    sandbox.refuse(&format!("build {NET} --precision int8 -o net.engine"), 2, &["tenon calibrate"]);
    let timed = sandbox.json(&format!("bench {NET} --precision int8 --seconds 0"));
    assert!(timed["placeholder_scales"] == true && timed["notices"].to_string().contains("placeholders"));
    sandbox.write("other.cache", "TRT-8600-EntropyCalibration2\nimages: 3c010204\n");
    sandbox.refuse(&format!("build {NET} --calibration other.cache -o net.engine"), 2, &["`data`", "another model"]);
    sandbox.refuse(&format!("build {NET} --calibration other.cache --precision fp16 -o net.engine"), 2, &["fp16"]);
    sandbox.refuse(&format!("build {NET} --calibration other.cache -o other.cache"), 2, &["reads that file"]);
    sandbox.refuse(&format!("calibrate {NET} --data data -o data/a.npy"), 2, &["reads that file"]);
    sandbox.write_npy("wild.npy", &[1, 3, 6, 6], &[f32::INFINITY; 108]);
    sandbox.refuse(&format!("calibrate {NET} --data wild.npy -o a.cache"), 2, &["wild.npy", "infinity"]);
    sandbox.refuse(&format!("eval {NET} --data data --from prob"), 2, &["`prob`", "fc"]);
    sandbox.write_npy("data/odd.npy", &[1, 3, 6, 5], &[0f32; 90]);
    sandbox.refuse(&format!("calibrate {NET} --data data -o a.cache"), 2, &["odd.npy", "1x3x6x5"]);
}

#[test]
fn a_budget_keeps_layers_and_gives_the_flags_for_trtexec() {
    let sandbox = sandbox();
    let loose = sandbox.json(&format!("build {NET} --data data --error-budget 0.5 -o net.engine"));
    assert_eq!((&loose["precision"], &loose["budget"]["trtexec"]), (&json!("int8"), &json!(null)));
    let tight = sandbox.json(&format!("build {NET} --data data --error-budget 1e-5 -o net.engine"));
    assert_eq!(tight["layer_precisions"], json!({"conv1": "fp32", "fc": "fp32"}));
    assert!(tight["budget"]["trtexec"].as_str().unwrap().contains("conv1:fp16"));
    let command = format!("build {NET} --data data --error-budget 1e-5 -o net.engine --layer-precision");
    let pinned = sandbox.json(&format!("{command} fc=fp32"));
    assert!(pinned["budget"]["trtexec"].as_str().unwrap().contains("conv1:fp16,fc:fp32"));
    assert_eq!(sandbox.run(&format!("{command} fc=int8")).status, Some(1));
}

#[test]
fn eval_counts_right_classes_and_agreement() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("calibrate {NET} --data data -o a.cache"));
    let command = format!("eval {NET} --data data --calibration a.cache --precision fp16,int8");
    let results = sandbox.json(&command)["results"].take();
    assert_eq!(
        (&results[1]["precision"], &results[1]["top1"], &results[1]["outputs"][0]["same_top"]),
        (&json!("fp16"), &json!(null), &json!(6))
    );
    assert!((1e-3..0.05).contains(&results[2]["outputs"][0]["error"].as_f64().unwrap()));

    // The first sample is given its best class, the second its third best, and the others their worst.
    let mut lines = Vec::new();
    for (index, (name, rank)) in [("a", 0), ("b", 2), ("c", 6), ("d", 6), ("e f", 6), ("more/g", 6)].iter().enumerate()
    {
        sandbox.write_npy("x.npy", &[1, 3, 6, 6], &values(index..index + 1));
        let class = sandbox.json(&format!("run {NET} --input x.npy --top 7"))["top"]["items"][0][rank]["class"].take();
        lines.push(format!("{name}.npy {class}"));
    }
    sandbox.write("truth.txt", format!("\u{feff}{}\r\n", lines.join("\r\n")));
    let exact = sandbox.json(&format!("{command} --truth truth.txt"))["results"][0].take();
    assert_eq!((&exact["top1"], &exact["top5"]), (&json!(1), &json!(2)));
    sandbox.write("truth.txt", lines[1..].join("\n"));
    sandbox.refuse(&format!("{command} --truth truth.txt"), 2, &["no class", "a.npy"]);
}

#[test]
fn fit_carries_a_cache_and_turns_q_dq_into_one() {
    let sandbox = Sandbox::with_road();
    sandbox.succeed("calibrate examples/road/road.onnx --data examples/road/road.png -o road.cache");
    sandbox.succeed("convert examples/road/road.onnx --calibration road.cache -o qdq.onnx");
    sandbox.refuse(
        "fit examples/road/road.onnx --target xavier@7.1 --calibration road.cache -o road.onnx",
        2,
        &["reads that file"],
    );
    assert!(sandbox.run("check qdq.onnx --target xavier@7.1").stdout.contains("layer.quantized"));
    let agreement = |arguments: &str| {
        let results =
            sandbox.json(&format!("eval {arguments} --data examples/road/road.png --symmetric"))["results"].take();
        results[1]["outputs"][0]["error"].as_f64().unwrap()
    };
    let before = agreement("examples/road/road.onnx --calibration road.cache");
    for (model, is_whole) in [("examples/road/road.onnx --calibration road.cache", true), ("qdq.onnx", false)] {
        let report = sandbox.json(&format!("fit {model} --target xavier@7.1 -o dla.onnx"));
        assert_eq!((&report["precision"], &report["parts"][0]["cache"]), (&json!("int8"), &json!("dla.cache")));
        assert_eq!(report["unscaled_tensors"] == json!([]), is_whole, "{report}");
        assert_ne!(report["estimated_scales"], json!([]));
        assert_eq!(sandbox.json("check dla.onnx --target xavier@7.1 --precision int8")["fits"], true);
        let after = agreement("dla.onnx --calibration dla.cache");
        assert!(after < 1.5 * before, "{model}: {after} against {before}");
    }
}

#[test]
fn eval_counts_each_sample_once_at_any_batch() {
    let sandbox = Sandbox::with_road();
    sandbox.write("relu.onnx", crate::onnx::relu("Nx2"));
    sandbox.write_npy("five.npy", &[5, 2], &[0f32, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0, 1.0]);
    sandbox.write("truth.txt", "five.npy 1");
    for batch in [1, 2, 5, 8] {
        let report = sandbox.json(&format!("eval relu.onnx --shape {batch}x2 --data five.npy --truth truth.txt"));
        let half = &report["results"][1];
        assert_eq!([&report["samples"], &half["top1"], &half["outputs"][0]["items"]], [5, 2, 5], "{batch}");
    }
    // Neither the first input's first axis, nor one that the output lacks, is the batch.
    sandbox.write("second.onnx", crate::onnx::model(&[("k", "1x2"), ("x", "5x2")], &[("Add", &["k", "x"], "y")]));
    let arrays = [("k", [1, 2]), ("x", [5, 2])]
        .map(|(name, shape)| (name, tenon::Tensor::new(&shape, vec![1f32; shape[0] * 2]).unwrap()));
    tenon_formats::tensors::write_npz(&sandbox.path("both.npz"), &arrays.each_ref().map(|(name, it)| (*name, it)))
        .unwrap();
    assert_eq!(sandbox.json("eval second.onnx --data both.npz")["samples"], 5);
    sandbox.write("pooled.onnx", crate::onnx::model(&[("x", "5x2")], &[("ReduceMax", &["x"], "y")]));
    assert_eq!(sandbox.json("eval pooled.onnx --data five.npy")["samples"], 1);

    let road = "eval examples/road/road.onnx --data examples/road/road.png --shape";
    let [one, three] = [1, 3].map(|batch| sandbox.json(&format!("{road} {batch}x3x32x64")));
    let iou = |report: &serde_json::Value| report["results"][1]["outputs"][0]["mean_iou"].as_f64().unwrap();
    assert!(three["samples"] == 1 && (iou(&one) - iou(&three)).abs() < 0.01, "{one} {three}");
}
