//! `--device dla`. The `tenon` crate tests the placement and the values themselves.

use serde_json::{Value, json};
use tenon_loadable::Config;
use tenon_nvdla_sim::{Settings, Simulator};

use crate::sandbox::Sandbox;

const CLASSIFIER: &str = r#"
    input: "data" input_shape { dim: 1 dim: 3 dim: 8 dim: 8 }
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 6 kernel_size: 3 } }
    layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
    layer { name: "drop" type: "Dropout" bottom: "conv" top: "conv" }
    layer { name: "fc" type: "InnerProduct" bottom: "conv" top: "fc" inner_product_param { num_output: 4 } }
    layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }
"#;
const MODEL: &str = "m.prototxt --random-weights";

fn pixels() -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..3 * 8 * 8).map(|_| random.f32()).collect()
}

fn classifier() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", CLASSIFIER);
    sandbox.write_npy("x.npy", &[1, 3, 8, 8], &pixels());
    sandbox
}

fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap_or("")).collect()
}

#[track_caller]
fn has_words(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "no `{word}` in: {text}"));
}

#[test]
fn a_blocker_is_a_negative_verdict() {
    let (sandbox, command) = (classifier(), format!("build {MODEL} --device dla --target nvdla-full -o m.engine"));
    let refused = sandbox.run(&command);
    has_words(&refused.stderr, &["layer `prob`", "--fallback cpu", "--output fc"]);
    assert!(refused.status == Some(1) && !sandbox.path("m.engine").exists());
    let document: Value = serde_json::from_str(&sandbox.run(&format!("{command} --json")).stdout).unwrap();
    assert_eq!([&document["error"]["kind"], &document["error"]["diagnostics"][0]["layer"]], ["unfit", "prob"]);
    sandbox.succeed(&format!("{command} --output fc"));
}

#[test]
fn an_engine_says_where_each_layer_runs() {
    let (sandbox, command) = (classifier(), format!("build {MODEL} --target nvdla-full --fallback cpu -o m.engine"));
    has_words(
        &sandbox.succeed(&command).stdout,
        &["dla (nvdla-full), fp16", "3 on the DLA in 1 loadable, 1 on cpu", "`prob`: "],
    );
    let (built, inspected) = (sandbox.json(&command), sandbox.json("inspect m.engine"));
    assert_eq!([&built["dla"], &built["estimate"]], [&inspected["dla"], &inspected["estimate"]]);
    let layers = built["dla"]["layers"].as_array().unwrap();
    let device = |name: &str| layers.iter().find(|layer| layer["name"] == name).unwrap()["device"].clone();
    assert_eq!(["conv", "relu", "drop", "fc", "prob"].map(device), ["dla", "dla", "folded", "dla", "cpu"]);
    assert_eq!(column(&layers[layers.len() - 1]["findings"], "grade"), ["fails"]);
    has_words(&sandbox.succeed("inspect m.engine --layers").stdout, &["Dropout", "dla.fp16"]);

    let [simulated, exact] = ["m.engine", MODEL].map(|it| sandbox.output(&format!("run {it} --input x.npy")));
    assert!((1e-6..1e-2).contains(&tenon_reference::relative_error(&simulated, &exact)));
    assert_eq!(sandbox.json("run m.engine --input x.npy --exact --target nvdla-full")["dla"]["exact"], true);
}

#[test]
fn bench_keeps_the_estimate_apart_from_the_simulation() {
    let sandbox = classifier();
    for (options, timed) in
        [("--target nvdla-small --precision int8", &["conv", "fc"][..]), ("--target xavier", &["conv", "fc", "prob"])]
    {
        let command = format!("bench m.prototxt {options} --fallback cpu --seconds 0 --warmup 0");
        has_words(&sandbox.succeed(&command).stdout, &["ms to simulate", "simulation ms", "hardware ms", "not tried"]);
        let report = sandbox.json(&command);
        assert_eq!(column(&report["estimate"]["layers"], "name"), timed);
        assert!(report["estimate"]["latency_ms"].as_f64() > Some(0.0) && report["median_ms"].as_f64() > Some(0.0));
    }
}

#[test]
fn eval_sets_the_dla_beside_the_cpu() {
    let sandbox = classifier();
    sandbox.succeed(&format!("calibrate {MODEL} --target nvdla-small --data x.npy -o m.json"));
    let report =
        sandbox.json(&format!("eval {MODEL} --target nvdla-small --fallback cpu --calibration m.json --data x.npy"));
    assert_eq!(
        [column(&report["results"], "device"), column(&report["results"], "precision")],
        [["cpu", "dla"], ["fp32", "int8"]]
    );
    assert!((1e-5..5e-2).contains(&report["results"][1]["outputs"][0]["error"].as_f64().unwrap()), "{report}");
}

#[test]
fn a_table_may_name_layers_that_work_in_place() {
    let sandbox = classifier();
    let steps = [("data", 0.01), ("conv", 0.5), ("relu", 0.03125), ("fc", 0.1)];
    sandbox.write("m.json", Value::from_iter(steps.map(|(name, scale)| (name, json!({"scale": scale})))).to_string());
    let report =
        sandbox.json(&format!("build {MODEL} --output drop --target nvdla-small --calibration m.json -o m.engine"));
    assert_eq!(report["dla"]["loadables"][0]["outputs"][0]["step"], 0.03125);
}

#[test]
fn a_standalone_loadable_runs_from_what_is_printed() {
    let sandbox = classifier();
    let options = format!("{MODEL} --output fc --target nvdla-small --calibration m.cache");
    sandbox.succeed(&format!("calibrate {MODEL} --data x.npy -o m.cache"));
    let command = format!("build {options} --standalone -o m.nvdla");
    has_words(&sandbox.succeed(&command).stdout, &["input 0", "output 0", "step"]);
    let report = sandbox.json(&command);
    let [input, output] = ["inputs", "outputs"].map(|role| &report["dla"]["loadables"][0][role][0]);
    let number = |value: &Value| value.as_u64().unwrap() as usize;
    let offset = |port: &Value, channel: usize, row: usize, column: usize| {
        let [block, line, pixel] = [1, 2, 3].map(|axis| number(&port["strides"][axis]));
        channel / pixel * block + row * line + column * pixel + channel % pixel
    };
    let [input_step, output_step] = [input, output].map(|port| port["step"].as_f64().unwrap() as f32);

    let simulator = Simulator::new(&sandbox.read("m.nvdla"), Config::Small).unwrap();
    let mut machine = simulator.machine(Settings { exact: true, threads: 1 });
    assert_eq!(machine.input_mut(0).len(), number(&input["bytes"]));
    for (index, pixel) in pixels().into_iter().enumerate() {
        machine.input_mut(0)[offset(input, index / 64, index / 8 % 8, index % 8)] =
            (pixel / input_step).round() as i8 as u8;
    }
    machine.run().unwrap();
    let scores = (0..4).map(|class| f32::from(machine.output(0)[offset(output, class, 0, 0)] as i8) * output_step);
    assert_eq!(Vec::from_iter(scores), *sandbox.output(&format!("run {options} --input x.npy")).to_f32());

    let mixed = sandbox.run(&format!("build {MODEL} --target nvdla-full --fallback cpu --standalone -o mixed.nvdla"));
    assert!(mixed.status == Some(1) && mixed.stderr.contains("`prob`") && !sandbox.path("mixed.nvdla").exists());
}

#[test]
fn check_asks_the_compiler() {
    let sandbox = classifier();
    for (target, precision) in [("nvdla-full", "fp16"), ("nvdla-small", "int8")] {
        let refused = sandbox.run(&format!("check m.prototxt --target {target} --json"));
        let report: Value = serde_json::from_str(&refused.stdout).unwrap();
        assert_eq!((refused.status, &report["precision"]), (Some(1), &json!(precision)));
        assert_eq!([&report["fits"], &report["dla_subgraphs"]], [&json!(false), &json!(1)]);
        assert!(column(&report["layers"], "device").ends_with(&["dla", "dla", "folded", "dla", "gpu"]));
        let finding = &report["layers"].as_array().unwrap().last().unwrap()["findings"][0];
        assert!(["rule", "grade", "message", "fix"].iter().all(|field| finding[field].is_string()), "{finding}");
        assert!(report["estimate"]["latency_ms"].as_f64() > Some(0.0));
        has_words(&sandbox.succeed(&format!("check m.prototxt --target {target} --output fc --all")).stdout, &["fits"]);
    }
}

#[test]
fn a_board_is_marked_as_approximated() {
    let sandbox = classifier();
    let finished = sandbox.succeed(&format!("build {MODEL} --target orin --jetpack 6.1 --dla-core 1 -o m.engine"));
    has_words(&finished.stderr, &["approximation of orin@10.3", "`prob`"]);
    has_words(&finished.stdout, &["core 1", "(1 emulated)"]);
    assert_eq!(sandbox.json("inspect m.engine")["dla"]["approximate"], true);
}

#[test]
fn mistakes_are_refused() {
    let sandbox = classifier();
    sandbox.succeed(&format!("build {MODEL} --target nvdla-full --fallback cpu -o dla.engine"));
    sandbox.succeed(&format!("build {MODEL} -o cpu.engine"));
    let build = format!("build {MODEL} -o new");
    for (command, words) in [
        (format!("{build} --device dla"), "--target"),
        (format!("{build} --device cpu --target orin"), "cpu device"),
        (format!("{build} --target nvdla-tiny"), "nvdla-small"),
        (format!("{build} --target nvdla-large"), "only in INT8"),
        (format!("{build} --target nvdla-full --dla-core 1"), "1 core"),
        (format!("{build} --target nvdla-full --layer-device conv=gpu"), "dla, cpu or cuda"),
        (format!("{build} --target orin --standalone"), "open NVDLA"),
        (format!("{build} --standalone"), "open NVDLA"),
        ("run dla.engine --input x.npy --target nvdla-small".into(), "built for nvdla-full"),
        ("run dla.engine --input x.npy --fallback none".into(), "`--fallback cpu`"),
        ("run dla.engine --input x.npy --layer-device fc=cpu".into(), "this is an engine"),
        ("run dla.engine --input x.npy --dla-core 1".into(), "1 core"),
        ("run cpu.engine --input x.npy --exact".into(), "built for cpu"),
        ("check m.prototxt --target nvdla-full --module orin-nx".into(), "xavier and orin"),
        (format!("fit {MODEL} --target nvdla-full -o m.onnx"), "rewrites itself"),
        (format!("calibrate {MODEL} --target nvdla-tiny --data x.npy -o m.cache"), "nvdla-small"),
    ] {
        sandbox.refuse(&command, 2, &[words]);
    }
    sandbox.refuse(&format!("{build} --target nvdla-full --fallback cuda"), 3, &[]);
}
