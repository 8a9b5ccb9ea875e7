//! `tenon bundle`, its script on a stand-in board, and `compare` and `check --log` on what comes back.

mod board;

use std::fs;

use serde_json::{Value, json};

use crate::compare::mismatch;
use crate::onnx;
use crate::sandbox::Sandbox;
use board::{Board, Fault};

const RUN: &str = "sh kit/run.sh";

/// An encoder with a residual block, and a decoder. Holds it as `m.prototxt` and `m.onnx`, with `x.npy`.
fn with_model() -> Sandbox {
    let weighted = |name: &str, kind: &str, from: &str, parameters: &str| {
        format!(
            "layer {{ name: '{name}' type: '{kind}' bottom: '{from}' top: '{name}' convolution_param {{ {parameters} }} }}"
        )
    };
    let conv = |name, from| weighted(name, "Convolution", from, "num_output: 20 kernel_size: 3 pad: 1");
    let relu = |of: &str| format!("layer {{ name: '{of}_relu' type: 'ReLU' bottom: '{of}' top: '{of}' }}");
    let layers = [
        "input: 'x' input_shape { dim: [1, 3, 4, 4] }".into(),
        conv("stem", "x"),
        relu("stem"),
        conv("left", "stem"),
        relu("left"),
        conv("right", "left"),
        "layer { name: 'sum' type: 'Eltwise' bottom: 'stem' bottom: 'right' top: 'sum' }".into(),
        weighted("up", "Deconvolution", "sum", "num_output: 20 kernel_size: 2 stride: 2"),
        relu("up"),
        conv("refine", "up"),
        relu("refine"),
        weighted("scores", "Convolution", "refine", "num_output: 4 kernel_size: 1"),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", layers.join("\n"));
    sandbox.write_npy("x.npy", &[1, 3, 4, 4], &Vec::from_iter((0..48).map(|at| (at as f32).sin())));
    sandbox.succeed("convert m.prototxt --random-weights --opset 11 -o m.onnx");
    sandbox
}

/// Replaces `kit` by a bundle that the board has run whole.
#[track_caller]
fn send(sandbox: &Sandbox, board: &mut Board, arguments: &str) {
    _ = fs::remove_dir_all(sandbox.path("kit"));
    sandbox.succeed(&format!("bundle {arguments} -o kit"));
    let (status, printed) = board.shell(sandbox, RUN);
    let log = fs::read_to_string(sandbox.path("kit/results/whole/build.log"));
    assert_eq!(status, 0, "{arguments}: {printed}{log:?}");
}

/// Runs each prefix that `compare` asks for. Returns its last verdict, and how many that took.
fn bisect(sandbox: &Sandbox, board: &mut Board) -> (Value, usize) {
    for trips in 0.. {
        let found = mismatch(sandbox, "compare kit");
        let Some(prefix) = found["bundle"]["next_prefix"].as_u64() else { return (found, trips) };
        assert!(sandbox.run("compare kit").stdout.contains(&format!("`sh run.sh {prefix}`")));
        assert_eq!(board.shell(sandbox, &format!("{RUN} {prefix}")).0, 0);
    }
    unreachable!()
}

#[test]
fn a_sound_board_matches_in_every_setting() {
    let sandbox = with_model();
    sandbox.succeed("calibrate m.onnx --data x.npy --method minmax -o m.cache");
    for (release, arguments, flags) in [
        (100_300, "m.onnx", "noTF32"),
        (6001, "m.onnx --target xavier@6.0 --device cuda", ""),
        (7103, "m.prototxt --random-weights --target xavier --jetpack 4.4", "fp16 useDLACore"),
        (8502, "m.onnx --target xavier", "fp16 inputIOFormats outputIOFormats useDLACore"),
        (100_300, "m.onnx --target orin --fallback cuda --output sum", "allowGPUFallback fp16 useDLACore"),
        (
            8602,
            "m.onnx --target orin@8.6 --calibration m.cache",
            "calib fp16 inputIOFormats int8 outputIOFormats useDLACore",
        ),
    ] {
        let mut board = Board::new(release, None);
        send(&sandbox, &mut board, &format!("{arguments} --input x.npy"));
        let always = "onnx saveEngine loadInputs verbose iterations avgRuns warmUp duration";
        let mut given = Vec::from_iter(board.built.keys().map(String::as_str));
        given.retain(|flag| !always.split(' ').any(|usual| usual == *flag));
        given.sort_unstable();
        assert_eq!(given.join(" "), flags);
        assert_eq!(board.shell(&sandbox, &format!("{RUN} 1 4")).0, 0);

        let found = sandbox.json("compare kit");
        assert_eq!((&found["match"], &found["bundle"]["runs"]), (&json!(true), &json!(["1", "4", "whole"])));
        let versions = &found["bundle"]["versions"];
        assert_eq!(
            (&versions["tensorrt"], &versions["power"]),
            (&json!(release.to_string()), &json!("NV Power Mode: MAXN 0"))
        );
        assert!(versions["kernel"].is_string() && !sandbox.path("kit/work").exists());
    }
}

#[test]
fn prefixes_lead_to_the_faulty_layer() {
    let sandbox = with_model();
    for (layer, model) in [("stem", "m.onnx"), ("right", "m.onnx"), ("up", "m.prototxt --random-weights")] {
        let mut board = Board::new(8502, Fault::LosesChannels(layer));
        send(&sandbox, &mut board, &format!("{model} --target xavier"));
        let (found, trips) = bisect(&sandbox, &mut board);
        assert_eq!(found["fault"]["suspects"], json!([layer]));
        assert_eq!(found["fault"]["symptoms"][0]["positions"], json!([16, 17, 18, 19]));
        assert!((1..=4).contains(&trips), "{trips}");
        assert_eq!(mismatch(&sandbox, &format!("compare {model} --against kit"))["first_bad_layer"], layer);
    }
}

#[test]
fn every_prefix_runs_from_one_copy_of_the_weights() {
    let (sandbox, mut board) = (with_model(), Board::new(8502, Fault::LosesChannels("refine")));
    let made = sandbox.json("bundle m.onnx --target xavier --fallback cuda -o kit");
    assert_eq!(made["prefixes"], 10);
    assert!(made["folder_bytes"].as_u64().unwrap() < sandbox.read("m.onnx").len() as u64 + 12_000, "{made}");
    assert_eq!(board.shell(&sandbox, &format!("TRTEXEC=bin/trtexec TRTEXEC_FLAGS=--workspace=64 {RUN} all")).0, 0);
    assert_eq!(board.built["workspace"], "64");
    let found = mismatch(&sandbox, "compare kit --report kit.html");
    assert!(sandbox.path("kit.html").is_file());
    assert_eq!((&found["fault"]["suspects"], &found["bundle"]["next_prefix"]), (&json!(["refine"]), &Value::Null));
    assert_eq!(found["steps"].as_array().unwrap().len(), 11);
}

#[test]
fn a_model_an_engine_and_the_log_are_set_against_the_folder() {
    let sandbox = with_model();
    send(&sandbox, &mut Board::new(8502, None), "m.onnx --input x.npy --target xavier");
    sandbox.succeed("build m.onnx --precision fp16 -o m.engine");
    for own in ["m.onnx --input x.npy --precision fp16", "m.engine", "kit/model.onnx", "m.prototxt --random-weights"] {
        assert_eq!(sandbox.json(&format!("compare {own} --against kit"))["match"], true, "{own}");
    }
    for model in ["m.onnx", "kit/model.onnx"] {
        let checked = sandbox.run(&format!("check {model} --target xavier --log kit --json")).stdout;
        let log = &serde_json::from_str::<Value>(&checked).unwrap()["log"];
        assert_eq!((log["layers"].as_array().unwrap().len(), &log["build_failed"]), (11, &json!(false)));
    }

    sandbox.succeed("scrub m.onnx -o scrubbed.onnx");
    sandbox.write("relu.onnx", onnx::relu("1x3x4x4"));
    sandbox.write_npy("other.npy", &[1, 3, 4, 4], &[1f32; 48]);
    for (arguments, words) in [
        ("compare scrubbed.onnx --against kit", "another model, `m.onnx`"),
        ("compare relu.onnx --against kit", "another model"),
        ("compare m.onnx --shape 1x3x8x8 --against kit", "its `x` is"),
        ("check relu.onnx --target xavier --log kit", "another model"),
        ("compare m.onnx --input other.npy --against kit", "other data"),
        ("compare m.onnx --precision fp32 --against kit", "run in fp16"),
        ("compare kit --input x.npy", "holds its own"),
    ] {
        sandbox.refuse(arguments, 2, &[words]);
    }
}

#[test]
fn a_failed_build_is_kept_and_bisected() {
    let (sandbox, mut board) = (with_model(), Board::new(8502, Fault::Refuses("up")));
    sandbox.succeed("bundle m.onnx --target xavier -o kit");
    let (status, printed) = board.shell(&sandbox, RUN);
    assert!(status == 1 && printed.contains("FAILED"), "{printed}");
    sandbox.refuse("compare kit", 2, &["build of the whole network failed", "Layer 'up'", "run.sh 5`", "--log kit"]);
    let checked = sandbox.run("check kit/model.onnx --target xavier --log kit");
    assert!(checked.status == Some(1) && checked.stdout.contains("the build failed, with 1 layer refused"));

    sandbox.write("kit/results/whole/build.log", "&&&& RUNNING TensorRT.trtexec\nKilled\n");
    let checked = sandbox.run("check m.onnx --target xavier --log kit").stdout;
    assert!(checked.contains("the build failed") && checked.contains("Killed"), "{checked}");

    assert_eq!(board.shell(&sandbox, &format!("{RUN} 7 6")).0, 1);
    sandbox.refuse("compare kit", 2, &["build of prefix 7", "all before the layer `up` runs"]);
    fs::remove_dir_all(sandbox.path("kit/results")).unwrap();
    assert_eq!(board.shell(&sandbox, &format!("{RUN} 6")).0, 0);
    assert!(sandbox.succeed("compare kit").stderr.contains("only prefixes"));
    sandbox.refuse("check m.onnx --target xavier --log kit", 2, &["only prefixes"]);

    assert_eq!(Board::new(8502, Fault::Crashes).shell(&sandbox, RUN).0, 1);
    sandbox.refuse("compare kit", 2, &["run of the whole network failed", "deserialization"]);
    assert_eq!(Board::new(100_300, None).shell(&sandbox, &format!("TRTEXEC_FLAGS=--workspace=64 {RUN}")).0, 1);
    sandbox.refuse("compare kit", 2, &["Unknown option: --workspace"]);
}

#[test]
fn names_stay_text() {
    let (sandbox, mut board) = (Sandbox::new(), Board::new(7103, None));
    let [a, b, late] = ["in put:0", "in,put:0", "'$(echo >ran)' `echo >ran` *"];
    let [sum, tanh, last] = ["\"; echo >ran; \\", "two\nlines $(echo >ran)", "../-y:1, @ID@"];
    let nodes = [("Add", &[a, b][..], sum), ("Tanh", &[sum], tanh), ("Mul", &[tanh, late], last)];
    let inputs = [(late, "Nx4"), (a, "1x4"), ("ignored", "2"), (b, "1x4")];
    sandbox.write("m.onnx", onnx::model(&inputs, &nodes));
    let mut bundle = sandbox.command("bundle m.onnx --target xavier@7.1 --device cuda");
    assert!(bundle.args(["--shape", &format!("{late}=3x4"), "-o", "a $(kit)"]).output().unwrap().status.success());
    let (status, printed) = board.shell(&sandbox, "sh 'a $(kit)/run.sh' all");
    assert_eq!(status, 0, "{printed}");
    fs::rename(sandbox.path("a $(kit)"), sandbox.path("kit")).unwrap();
    assert!(!sandbox.path("ran").exists() && !sandbox.path("kit/ran").exists());
    assert!(!String::from_utf8(sandbox.read("kit/run.sh")).unwrap().contains("echo >ran"));
    for arguments in ["compare kit", "compare m.onnx --against kit"] {
        let found = sandbox.json(arguments);
        assert_eq!((found["outputs"].as_array().unwrap().len(), &found["outputs"][2]["name"]), (3, &json!(last)));
    }
}

#[test]
fn weights_from_other_files_travel_in_the_model() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::with_external_weights("w.bin"));
    sandbox.write("w.bin", [3f32, 5.0].map(f32::to_le_bytes).concat());
    sandbox.write_npy("x.npy", &[2], &[1f32, 2.0]);
    send(&sandbox, &mut Board::new(100_300, None), "m.onnx --input x.npy");
    assert_eq!(*sandbox.output("run kit/model.onnx --input kit/inputs.npz").to_f32(), [4.0, 7.0]);
    let expected = tenon_formats::tensors::read_npz(&sandbox.path("kit/expected.npz")).unwrap();
    assert_eq!(*expected[0].1.to_f32(), [4.0, 7.0]);
}

#[test]
fn inputs_are_written_in_the_types_that_the_release_binds() {
    let sandbox = Sandbox::new();
    for (code, target, format, bytes) in
        [(7, "orin@8.5", "int32", 8), (7, "orin", "int64", 16), (10, "orin", "fp16", 4)]
    {
        let input = |code| [onnx::number(1, code), onnx::field(2, onnx::field(1, onnx::number(1, 2)))].concat();
        let input = [onnx::field(1, "x"), onnx::field(2, onnx::field(1, input(code)))].concat();
        let model = onnx::model(&[], &[("Add", &["x", "x"], "y")]);
        sandbox.write("m.onnx", [model, onnx::field(7, onnx::field(11, input))].concat());
        let made = sandbox.json(&format!("bundle m.onnx --target {target} --device cuda -o {format}"));
        assert_eq!(made["precision"], if format == "fp16" { "fp16" } else { "fp32" });
        assert_eq!(sandbox.read(&format!("{format}/inputs/1.bin")).len(), bytes);
        let table = String::from_utf8(sandbox.read(&format!("{format}/prefixes.txt"))).unwrap();
        assert!(table.contains(&format!(" x:inputs/1.bin {format}:chw ")), "{table}");
    }
}

#[test]
fn bad_options_and_folders_are_refused() {
    let (sandbox, mut board) = (with_model(), Board::new(8502, None));
    sandbox.write("other.cache", "1\nelse: 3c010204\n");
    for (arguments, words) in [
        ("--target nvdla-full", "no trtexec"),
        ("--target xavier@5.1", "6.0 or later"),
        ("--target orin --precision fp32", "cannot compute"),
        ("--precision int8", "needs scales"),
        ("--calibration other.cache", "no scale for any layer"),
        ("--calibration other.cache --target orin@11.4.1", "reads no calibration cache"),
        ("--shape 1x3x4x4 --shape 1x3x8x8", "several shapes"),
    ] {
        sandbox.refuse(&format!("bundle m.onnx -o kit {arguments}"), 2, &[words]);
    }
    sandbox.refuse("bundle m.onnx -o x.npy", 2, &["exists already"]);
    sandbox.refuse("bundle m.onnx -o absent/kit", 2, &["cannot be written"]);
    fs::create_dir(sandbox.path("kit")).unwrap();
    sandbox.refuse("compare kit", 2, &["not a bundle"]);
    sandbox.succeed("bundle m.onnx -o kit/");
    sandbox.refuse("bundle m.onnx -o kit", 2, &["exists already"]);
    for arguments in ["compare kit", "compare m.onnx --against kit", "check m.onnx --target orin --log kit"] {
        sandbox.refuse(arguments, 2, &["not been run"]);
    }
    assert_eq!(board.shell(&sandbox, &format!("{RUN} 1 ../99")).0, 2);
    assert_eq!(board.shell(&sandbox, &format!("TRTEXEC=absent {RUN}")).0, 3);
    assert!(!sandbox.path("kit/results").exists());

    assert_eq!(board.shell(&sandbox, RUN).0, 0);
    sandbox.succeed("bundle m.onnx --input x.npy -o second");
    fs::rename(sandbox.path("kit/results"), sandbox.path("second/results")).unwrap();
    sandbox.refuse("compare second", 2, &["result of another bundle"]);
    fs::rename(sandbox.path("second/results"), sandbox.path("kit/results")).unwrap();
    sandbox.write("kit/model.onnx", &sandbox.read("kit/model.onnx")[..500]);
    sandbox.refuse("compare kit", 2, &["checksum"]);
    assert_eq!(board.shell(&sandbox, RUN).0, 2);
    sandbox.write("kit/bundle.json", r#"{"version": 2}"#);
    sandbox.refuse("compare kit", 2, &["version 2"]);
}
