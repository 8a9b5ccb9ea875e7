//! `--report`: the file, and the data in it. `tests/reports.py` opens the pages in a browser.

use serde_json::{Value, json};
use tenon::Tensor;
use tenon_formats::tensors;

use crate::sandbox::Sandbox;

const NAME: &str = r#"</script><!--"{data}"#;
const COMMANDS: [&str; 4] = [
    "check m.onnx --target orin",
    "fit m.onnx --target orin -o fitted.onnx",
    "bench m.onnx --seconds 0 --warmup 0",
    "compare m.onnx",
];

/// A residual block that works in place, and a deconvolution that Xavier refuses.
fn with_model() -> Sandbox {
    let sandbox = Sandbox::new();
    let model = format!(
        "input: 'x' input_shape {{ dim: [1, 8, 6, 6] }}
layer {{ name: '{NAME}' type: 'Convolution' bottom: 'x' top: 'a' convolution_param {{ num_output: 8 kernel_size: 1 }} }}
layer {{ name: 'relu' type: 'ReLU' bottom: 'a' top: 'a' }}
layer {{ name: 'sum' type: 'Eltwise' bottom: 'a' bottom: 'x' top: 'b' }}
layer {{ name: 'up' type: 'Deconvolution' bottom: 'b' top: 'y' convolution_param {{ num_output: 8 kernel_size: 4 stride: 2 pad: 1 }} }}"
    );
    sandbox.write("m.prototxt", model);
    sandbox.succeed("convert m.prototxt --random-weights -o m.onnx");
    sandbox
}

/// The data of a command's page, as a browser would cut it out.
#[track_caller]
fn page(sandbox: &Sandbox, arguments: &str, status: i32) -> Value {
    let finished = sandbox.run(&format!("{arguments} --report out.html"));
    assert_eq!(finished.status, Some(status), "{arguments}: {}", finished.stderr);
    let html = String::from_utf8(sandbox.read("out.html")).unwrap();
    assert!(html.contains("default-src 'none'") && !html.contains("<!--"));
    assert_eq!(html.matches("</script").count(), 2);
    serde_json::from_str(html.split_once(r#"id="data">"#).unwrap().1.split_once("</script").unwrap().0).unwrap()
}

fn column(page: &Value, view: usize, key: &str) -> Value {
    page["views"][view]["nodes"].as_array().unwrap().iter().map(|node| node[key].clone()).collect()
}

#[test]
fn a_negative_check_has_the_graph_and_its_reasons() {
    let (sandbox, arguments) = (with_model(), "check m.prototxt --target xavier@7.1");
    let page = page(&sandbox, arguments, 1);
    assert_eq!(column(&page, 0, "name"), json!(["x", NAME, "relu", "sum", "up", "y"]));
    assert_eq!(column(&page, 0, "reads"), json!([[], [0], [1], [0, 2], [3], [4]]));
    assert_eq!(column(&page, 0, "class"), json!(["port", "dla", "dla", "dla", "gpu", "port"]));
    assert_eq!(column(&page, 0, "remarks")[4][0]["rule"], "deconv.padding");
    assert_eq!((&page["verdict"]["tone"], &page["charts"][0]["basis"]), (&json!("bad"), &json!("estimated")));
    assert_eq!(sandbox.run(arguments).stdout, sandbox.run(&format!("{arguments} --report out.html")).stdout);
}

#[test]
fn a_log_that_shows_trouble_decides_the_verdict() {
    let (sandbox, arguments) = (with_model(), "check m.onnx --target xavier@7.1 --output b");
    assert_eq!(page(&sandbox, arguments, 0)["verdict"]["tone"], "good");
    sandbox.write(
        "board.log",
        "[W] [TRT] Default DLA is enabled but layer sum is not supported on DLA, falling back to GPU.",
    );
    let page = page(&sandbox, &format!("{arguments} --log board.log"), 1);
    assert_eq!((&page["verdict"]["tone"], &column(&page, 0, "flag")[3]), (&json!("bad"), &json!("log disagrees")));
}

#[test]
fn a_log_that_cannot_show_this_model_on_the_dla_is_no_pass() {
    let sandbox = with_model();
    let for_the_gpu = "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=m.onnx --fp16\n&&&& PASSED TensorRT.trtexec";
    let subgraphs = "[I] [TRT] [DlaLayer] {ForeignNode[other]}\n".repeat(2);
    let of_another = format!("[I] [TRT] ---------- Layers Running on DLA ----------\n{subgraphs}");
    for (log, title) in [(for_the_gpu, "Does not fit on the board"), (&of_another, "The log does not match this model")]
    {
        sandbox.write("board.log", log);
        let page = page(&sandbox, "check m.onnx --target xavier@7.1 --output b --log board.log", 1);
        assert_eq!(page["verdict"]["title"], title);
    }
}

#[test]
fn the_log_of_our_own_trtexec_is_no_evidence() {
    let sandbox = with_model();
    sandbox.write("own.log", sandbox.run("trtexec --onnx=m.onnx --buildOnly").stdout);
    sandbox.refuse("check m.onnx --target orin --log own.log", 2, &["log.format", "own trtexec"]);
}

#[test]
fn a_fit_has_the_network_before_and_after() {
    let page = page(&with_model(), "fit m.onnx --target xavier@7.1 -o fitted.onnx", 0);
    let has = |view, key, value: &str| column(&page, view, key).as_array().unwrap().contains(&json!(value));
    assert!(has(0, "class", "gpu") && has(0, "flag", "rewritten") && !has(1, "class", "gpu") && has(1, "flag", "new"));
    assert_eq!(page["leading_tables"][0]["rows"][0][0]["nodes"], json!([4]));
}

#[test]
fn a_benchmark_says_whether_its_times_are_measured() {
    let sandbox = with_model();
    for (options, bases) in [("--device cpu", &["measured"][..]), ("--target nvdla-full", &["estimated", "simulated"])]
    {
        let page = page(&sandbox, &format!("{} {options}", COMMANDS[2]), 0);
        assert_eq!(Vec::from_iter(page["charts"].as_array().unwrap().iter().map(|it| it["basis"].clone())), bases);
    }
}

#[test]
fn a_mismatch_marks_the_layer_and_its_channels() {
    let sandbox = with_model();
    sandbox.write_npy("x.npy", &[1, 8, 6, 6], &Vec::from_iter((0..288).map(|at| (at as f32).sin())));
    sandbox.succeed("run m.onnx --input x.npy --save-tensors all.npz");
    let mut all = tensors::read_npz(&sandbox.path("all.npz")).unwrap();
    let (_, output) = all.last_mut().unwrap();
    let mut values = output.to_f32().into_owned();
    values[6 * 144..].fill(0.0);
    *output = Tensor::new(output.shape(), values).unwrap();
    tensors::write_npz(&sandbox.path("bad.npz"), &Vec::from_iter(all.iter().map(|(name, it)| (&**name, it)))).unwrap();

    let page = page(&sandbox, "compare m.onnx --against bad.npz", 1);
    assert_eq!(column(&page, 0, "class"), json!(["port", "right", "right", "right", "wrong", "port"]));
    assert_eq!((&column(&page, 0, "flag")[4], &page["tensors"][0]["wrong"]), (&json!("first bad"), &json!([6, 7])));
}

#[test]
fn a_bad_path_is_refused_before_anything_is_written() {
    let sandbox = with_model();
    for command in COMMANDS {
        sandbox.refuse(&format!("{command} --report missing/out.html"), 2, &["missing", "folder"]);
        sandbox.refuse(&format!("{command} --report m.onnx"), 2, &["reads that file"]);
        sandbox.refuse(&format!("{command} --report out.txt"), 2, &[".html"]);
    }
    sandbox.write("in.html", [0; 1152]);
    let [check, fit, bench, compare] = COMMANDS;
    for (command, read) in [(check, "log "), (fit, "calibration "), (bench, "input x="), (compare, "against y=")] {
        sandbox.refuse(&format!("{command} --{read}in.html --report in.html"), 2, &["reads that file"]);
    }
}
