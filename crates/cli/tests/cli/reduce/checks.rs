//! Checks that are flaky, slow, broken or stopped, and the built-in one.

use std::path::Path;

use serde_json::{Value, json};

use super::board::{self, loses_channels_past_16};
use super::column;
use crate::sandbox::Sandbox;

const MODEL: &str = "input: 'x' input_shape { dim: [1, 3, 8, 8] }
layer { name: 'first' type: 'Convolution' bottom: 'x' top: 'a' convolution_param { num_output: 8 kernel_size: 3 pad: 1 } }
layer { name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' }
layer { name: 'second' type: 'Convolution' bottom: 'a' top: 'b' convolution_param { num_output: 8 kernel_size: 1 } }
layer { name: 'tanh' type: 'TanH' bottom: 'b' top: 'b' }
layer { name: 'up' type: 'Deconvolution' bottom: 'b' top: 'c' convolution_param { num_output: 24 kernel_size: 2 stride: 2 } }
layer { name: 'abs' type: 'AbsVal' bottom: 'c' top: 'c' }
layer { name: 'last' type: 'Convolution' bottom: 'c' top: 'y' convolution_param { num_output: 4 kernel_size: 1 } }";
const REDUCE: &str = "reduce m.prototxt --random-weights -o small.onnx";
const CHECK: &str = "sh board {} {input} {expected}";

fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", MODEL);
    sandbox
}

/// The exit status of a check on the faulty board.
fn status_of(files: &[&Path]) -> i32 {
    i32::from(!board::is_right(files[0], files[1], files[2], &loses_channels_past_16))
}

/// `answer` is given the number of the run and the board's status, and returns the check's.
fn reduce(sandbox: &Sandbox, options: &str, mut answer: impl FnMut(u64, i32) -> i32 + Send) -> (Option<i32>, Value) {
    let mut runs = 0;
    board::serving(sandbox, &format!("{REDUCE}{options}"), CHECK, |files| {
        runs += 1;
        answer(runs, status_of(files))
    })
}

#[track_caller]
fn assert_smallest((status, report): &(Option<i32>, Value)) {
    assert_eq!((status, &report["still_fails"]), (&Some(0), &json!(true)), "{report}");
    assert_eq!(report["layers"], json!([{"name": "up", "op": "Deconvolution", "shape": [1, 17, 2, 2]}]));
}

fn code(report: &Value) -> &Value {
    &report["error"]["diagnostics"][0]["code"]
}

#[test]
fn a_flaky_check_is_repeated() {
    let sandbox = with_model();
    let every_third = || {
        let mut wrong = 0;
        move |_, status| {
            wrong += status;
            status * i32::from(wrong % 3 == 0)
        }
    };
    let (status, report) = reduce(&sandbox, "", every_third());
    assert_eq!((status, code(&report)), (Some(2), &json!("check.passes")));
    assert!(!sandbox.path("small.onnx").exists() && !sandbox.path("small.checks").exists());
    assert_smallest(&reduce(&sandbox, " --repeat 3", every_third()));

    let (status, report) = reduce(&sandbox, "", |run, status| status * i32::from(run < 5));
    assert_eq!((status, &report["still_fails"]), (Some(1), &json!(false)));
}

#[test]
fn a_run_that_is_killed_or_out_of_checks_is_resumed() {
    let sandbox = with_model();
    let whole = reduce(&sandbox, "", |_, status| status);
    assert_smallest(&whole);
    let (checks, model) = (whole.1["checks"].as_u64().unwrap(), sandbox.read("small.onnx"));
    assert!(!sandbox.path("small.checks").exists());

    // The shell that runs the check is a child of the program.
    let deadly = format!("{CHECK}; status=$?; [ $status != 9 ] || kill -s KILL $PPID; exit $status");
    let (resume, mut runs) = (format!("{REDUCE} --resume"), 0);
    let killed = board::serving(&sandbox, REDUCE, &deadly, |files| {
        runs += 1;
        if runs == 10 { 9 } else { status_of(files) }
    });
    assert_eq!(killed.0, None);
    sandbox.refuse(REDUCE, 2, &["small.checks", "--resume"]);
    let resumed = board::serving(&sandbox, &resume, &deadly, status_of);
    assert_smallest(&resumed);
    // Only the original and the control are run twice.
    assert_eq!([&resumed.1["resumed"], &resumed.1["checks"]], [7, checks - 7]);
    assert_eq!(sandbox.read("small.onnx"), model);

    let (status, report) = reduce(&sandbox, " --max-checks 6", |_, status| status);
    assert_eq!((status, &report["checks"], &report["finished"]), (Some(0), &json!(6), &json!(false)));
    let [model, input, expected] = ["onnx", "input.npz", "expected.npz"].map(|it| sandbox.path(&format!("small.{it}")));
    assert_eq!(status_of(&[&model, &input, &expected]), 1);
    let other_check = board::serving(&sandbox, &format!("{resume} --max-checks 4"), &deadly, status_of);
    assert_eq!(other_check.1["resumed"], 0);
    assert_eq!(reduce(&sandbox, " --resume", |_, status| status).1["resumed"], 4);
}

#[test]
fn a_board_that_goes_away_is_not_the_fault() {
    for outage in [255, 1] {
        let sandbox = with_model();
        let (status, report) = reduce(&sandbox, "", |run, status| if run > 4 { outage } else { status });
        assert_eq!((status, code(&report)), (Some(3), &json!("check.lost")));
        assert!(!sandbox.path("small.onnx").exists());
        assert_smallest(&reduce(&sandbox, " --resume", |_, status| status));
    }
}

#[test]
fn another_failure_is_not_followed() {
    // This board also refuses every model that starts with the deconvolution, and exits 1 for that too.
    let answer = |files: &[&Path]| match tenon::Network::load(files[0]).unwrap().layers()[0].op.as_str() {
        "ConvTranspose" => 2,
        _ => status_of(files),
    };
    let alike = format!("{CHECK}; case $? in 1) echo wrong values; exit 1;; 2) echo refused; exit 1;; esac");
    for (options, check) in [("", CHECK), (" --fails-with wrong", &alike)] {
        let (status, report) = board::serving(&with_model(), &format!("{REDUCE}{options}"), check, answer);
        assert_eq!((status, column(&report["layers"], "name")), (Some(0), json!(["tanh", "up"])));
    }
}

#[test]
fn a_check_that_hangs_is_stopped_with_its_children() {
    let sandbox = with_model();
    // The third run would never end. `cat` ends when the last process that holds the pipe does.
    let check = "echo >>runs; case $(($(wc -l <runs))) in 1) exit 1;; 3) sleep 600 >held;; esac; : {}";
    assert!(std::process::Command::new("mkfifo").arg(sandbox.path("held")).status().unwrap().success());
    let held = sandbox.path("held");
    let reader = std::thread::spawn(move || std::fs::read(held).unwrap());
    let (_, report) = board::serving(&sandbox, &format!("{REDUCE} --timeout 2 --max-checks 4"), check, |_| 0);
    assert_eq!(column(&report["attempts"], "check"), json!(["fails", "passes", "fails-otherwise", "passes"]));
    assert!(reader.join().unwrap().is_empty());
}

#[test]
fn the_built_in_check_reduces_an_overflow() {
    let sandbox = with_model();
    let gain = "layer { name: 'gain' type: 'Power' bottom: 'a' top: 'a' power_param { power: 2 } }";
    sandbox.write("m.prototxt", MODEL.replace("layer { name: 'second'", &format!("{gain} layer {{ name: 'second'")));
    let mut picture = vec![0.5f32; 3 * 8 * 8];
    picture[8 * 5 + 6] = 20000.0;
    sandbox.write_npy("x.npy", &[1, 3, 8, 8], &picture);
    sandbox.refuse(&format!("{REDUCE} --input x.npy"), 2, &["matches the reference"]);

    let report = sandbox.json(&format!("{REDUCE} --input x.npy --precision fp16"));
    // The square is stored in FP16 only if a layer follows it. Cut off before it, `second` overflows in its place.
    assert_eq!(column(&report["layers"], "name"), json!(["first", "gain", "second"]));
    assert!(column(&report["attempts"], "check").as_array().unwrap().contains(&json!("fails-otherwise")));
    assert_eq!(report["inputs"][0]["shape"], json!([1, 1, 1, 1]));
    assert_eq!(sandbox.run("compare small.onnx --input small.input.npz --precision fp16").status, Some(1));
    sandbox.succeed("compare small.onnx --input small.input.npz");
}

#[test]
fn an_output_whose_size_depends_on_the_data_keeps_its_count() {
    let sandbox = Sandbox::new();
    sandbox.write("ssd.prototxt", crate::caffe::ssd("'found'"));
    sandbox.write_npy("x.npy", &[1, 1, 2, 6], &Vec::from_iter((0..12).map(|prior| 0.9 - 0.15 * prior as f32)));
    let reduce = "reduce ssd.prototxt --input x.npy -o small.onnx";
    let (status, report) = board::serving(&sandbox, reduce, "! grep -q NonMaxSupp", |_| 0);
    assert_eq!((status, column(&report["layers"], "op")), (Some(0), json!(["DetectionOutput"])));
    let expected = tenon_formats::tensors::read_npz(&sandbox.path("small.expected.npz")).unwrap();
    assert!(tenon_reference::relative_error(&expected[0].1, &sandbox.output("run ssd.prototxt --input x.npy")) < 1e-5);
    assert!(expected[0].1.shape()[2] < report["outputs"][0]["shape"][2].as_u64().unwrap() as usize, "{report}");
}

#[test]
fn mistakes_are_refused_before_anything_is_written() {
    let sandbox = with_model();
    sandbox.succeed("convert m.prototxt --random-weights -o m.onnx");
    sandbox.succeed("build m.onnx -o m.engine");
    sandbox.write("offline", "echo no route; exit 255");
    sandbox.write("slow", "sleep 600");
    sandbox.write("picky", "[ \"$1\" != \"$(pwd -P)/m.onnx\" ]");
    for script in ["offline", "slow", "picky"] {
        std::fs::set_permissions(sandbox.path(script), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    }
    for (options, words) in [
        ("--check true", "no fault to keep"),
        ("--check ./picky", "as tenon writes it"),
        ("--check false", "trivial layer"),
        ("--check ./missing", "cannot be run"),
        ("--check ./offline", "no route"),
        ("--check ./slow --timeout 0.1", "timed out"),
        ("--check false --fails-with wrong", "without the text"),
        ("--check false --precision fp16", "`--precision` has no effect"),
        ("--shape 1x3x8x8 --shape 1x3x4x4", "several shapes"),
    ] {
        sandbox.refuse(&format!("reduce m.onnx -o small.onnx {options}"), 2, &[words]);
    }
    sandbox.refuse("scrub m.onnx -o shared.onnx --check ./slow --timeout 0.1", 2, &["timed out"]);
    sandbox.refuse("reduce m.onnx -o m.onnx", 2, &["reads that file"]);
    sandbox.refuse("reduce m.onnx -o small.npz", 2, &[".onnx"]);
    sandbox.refuse("reduce m.engine -o small.onnx", 2, &["engine"]);
    sandbox.refuse("reduce m.onnx -o small.onnx --device cuda", 3, &[]);
    sandbox.write("small.checks", "my notes");
    sandbox.refuse("reduce m.onnx -o small.onnx --resume", 2, &["not a journal"]);
}
