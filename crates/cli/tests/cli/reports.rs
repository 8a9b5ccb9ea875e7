//! What the commands print. Scripts depend on the JSON fields.

use serde_json::{Value, json};

use crate::onnx;
use crate::sandbox::Sandbox;

#[track_caller]
fn assert_fields(object: &Value, fields: &str) {
    let found: Vec<_> = object.as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(found, fields.split_whitespace().collect::<Vec<_>>());
}

fn small() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::model(&[("x", "2x2")], &[("Neg", &["x"], "y")]));
    sandbox.write_npy("x.npy", &[2, 2], &[1f32, 3.0, f32::NAN, f32::INFINITY]);
    sandbox
}

#[test]
fn build_and_inspect_describe_an_engine_alike() {
    let sandbox = small();
    let built = sandbox.json("build m.onnx -o m.engine --isa portable");
    let plan = "inputs outputs shapes weight_bytes arena_bytes steps tuned_steps";
    assert_fields(
        &built,
        &format!(
            "device precision target layer_precisions placeholder_scales self_test notices {plan} file file_bytes build_ms"
        ),
    );
    assert_fields(&built["self_test"], "tensors elements worst_error");
    assert_fields(&built["steps"][0], "layers kernel tensor_cores multiply_adds");
    assert_eq!(built["inputs"], json!([{"name": "x", "dtype": "f32", "shape": [2, 2]}]));
    assert_eq!((&built["target"], &built["file_bytes"]), (&json!("portable"), &json!(sandbox.read("m.engine").len())));

    let inspected = sandbox.json("inspect m.engine");
    assert_fields(
        &inspected,
        &format!("kind release device precision target layer_precisions placeholder_scales {plan} custom_layers"),
    );
    assert_eq!(inspected["kind"], "engine");
    plan.split(' ').for_each(|field| assert_eq!(inspected[field], built[field]));
}

#[test]
fn the_self_test_runs_after_a_build_and_on_request_at_load() {
    let sandbox = small();
    sandbox.succeed("build m.onnx -o m.engine");
    for (options, runs) in
        [("m.onnx", true), ("m.onnx --no-self-test", false), ("m.engine", false), ("m.engine --self-test", true)]
    {
        assert_eq!(sandbox.json(&format!("run {options} --input x.npy"))["self_test"].is_object(), runs, "{options}");
    }
}

#[test]
fn run_gives_statistics_notices_and_warnings() {
    let run = small().succeed("run m.onnx --input x.npy --precision fp16 --json");
    let document: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_fields(
        &document,
        "device precision target layer_precisions placeholder_scales self_test notices compute_ms outputs",
    );
    let output = json!({
        "name": "y", "dtype": "f32", "shape": [2, 2], "min": -3.0, "max": -1.0, "mean": -2.0, "nan": 1, "infinite": 1,
    });
    assert_eq!(document["outputs"], json!([output]));
    assert!(run.stderr.contains(&format!("note: {}\n", document["notices"][0].as_str().unwrap())));
    assert!(run.stderr.contains("warning: the output `y` has 1 NaN and 1 infinite"));
}

#[test]
fn bench_gives_ordered_timings_and_a_profile() {
    let sandbox = small();
    let bench = sandbox.json("bench m.onnx --seconds 0.02 --warmup 0 --threads 1");
    assert_fields(
        &bench,
        "device precision target layer_precisions placeholder_scales self_test notices inputs outputs threads batch
         padded_to warmup_runs runs median_ms compute_ms min_ms p90_ms p99_ms max_ms runs_per_second
         images_per_second profile",
    );
    assert_fields(&bench["profile"][0], "layers kernel tensor_cores multiply_adds ms share gflops");
    let figure = |field: &str| bench[field].as_f64().unwrap();
    assert!(["min_ms", "median_ms", "p90_ms", "p99_ms", "max_ms"].map(figure).is_sorted());
    assert!(figure("compute_ms") <= figure("median_ms"));
    assert!((figure("images_per_second") / figure("runs_per_second") - 2.0).abs() < 1e-9);

    let reference = sandbox.json("bench m.onnx --seconds 0 --warmup 0 --device reference");
    assert_eq!((&reference["runs"], &reference["profile"]), (&json!(3), &json!([])));
}

#[test]
fn inspect_describes_a_model_even_if_it_cannot_be_built() {
    let sandbox = Sandbox::new();
    sandbox.write("open.onnx", onnx::relu("Nx2"));
    let fields = "kind format producer opset operators inputs outputs shapes blocked_by notices weight_bytes layers";
    let open = sandbox.json("inspect open.onnx");
    assert_fields(&open, fields);
    assert_fields(&open["blocked_by"][0], "code message file layer help");
    assert_eq!((&open["kind"], &open["inputs"][0]["shape"]), (&json!("model"), &json!(["N", 2])));

    let fixed = sandbox.json("inspect open.onnx --shape 4x2 --graph");
    assert_fields(&fixed, &format!("{fields} graph"));
    assert_eq!((&fixed["blocked_by"], &fixed["layers"][0]["op"]), (&json!([]), &json!("Relu")));
    sandbox.refuse("inspect open.onnx --shape z=4x2", 2, &["`z`, which is not an input"]);

    sandbox.write("odd.onnx", onnx::model(&[("x", "1x2")], &[("Frob", &["x"], "y")]));
    let text = sandbox.succeed("inspect odd.onnx").stdout;
    assert!(text.contains("1 Frob") && text.contains("cannot be built"), "{text}");
}

#[test]
fn control_characters_in_names_are_spelt_out() {
    let sandbox = small();
    let name = "a\x1b[2J\r\u{9b}\nb";
    sandbox.write("m.onnx", onnx::model(&[("x", "2x2")], &[("Neg", &["x"], name)]));
    sandbox.write("odd.onnx", onnx::model(&[("x", "2x2")], &[(name, &["x"], name)]));
    for command in [
        "inspect m.onnx --layers --graph",
        "inspect m.onnx --json",
        "inspect odd.onnx",
        "build odd.onnx -o e",
        "run m.onnx --input x.npy",
        "bench m.onnx --seconds 0 --warmup 0",
    ] {
        let finished = sandbox.run(command);
        let text = finished.stdout + &finished.stderr;
        assert!(text.contains("[2J") && !text.contains(['\x1b', '\r', '\u{9b}']), "{command}: {text:?}");
        assert!(!text.contains("\nb\n"), "{command}: {text:?}");
    }
    assert_eq!(sandbox.json("inspect m.onnx")["outputs"][0]["name"], name);
}

#[test]
fn closed_pipes_do_not_change_the_exit_status() {
    let sandbox = small();
    for (command, status) in [("run m.onnx --input x.npy", 0), ("--help", 0), ("inspect absent --json", 2)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let finished = sandbox.command(command).stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(finished.code(), Some(status), "{command}");
    }
}

#[test]
fn inspect_says_what_blocks_a_frozen_graph() {
    use onnx::{field, number};
    let float = field(5, [field(1, "dtype"), field(2, number(6, 1))].concat());
    let input = field(1, [field(1, "x"), field(2, "Placeholder"), float].concat());
    let node = |name: &str, op: &str, source: &str| field(1, [field(1, name), field(2, op), field(3, source)].concat());
    let sandbox = Sandbox::new();
    for (op, source, cause) in
        [("RandomUniform", "x", "dropout"), ("VariableV2", "x", "frozen"), ("Relu", "y", "loops")]
    {
        sandbox.write("m.pb", [input.clone(), node("y", op, source), node("z", "Neg", "y")].concat());
        let text = sandbox.succeed("inspect m.pb").stdout;
        assert!(
            text.contains(&format!("1 {op}")) && text.contains("cannot be built") && text.contains(cause),
            "{text}"
        );
    }
}
