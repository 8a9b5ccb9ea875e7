//! A segmentation network runs on a board with no error and wrong output. Find it, shrink it, share it and cure it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::board::{self, loses_channels_past_16};
use super::column;
use super::networks::{Net, erfnet, picture};
use crate::sandbox::Sandbox;

#[test]
fn a_deconvolution_that_loses_channels_is_found_reduced_scrubbed_and_cured() {
    let (sandbox, (network, _folder)) = (Sandbox::new(), Net::new(erfnet, None).network());
    network.save_onnx(sandbox.path("erfnet.onnx"), None).unwrap();
    board::save(&sandbox.path("x.npz"), &[("image".into(), picture(1))]);
    let run_on_board = |files: &[&Path]| {
        board::save(&sandbox.path("board.npz"), &board::run(files[0], files[1], &loses_channels_past_16));
        0
    };
    let compare = |model: &str, input: &str| {
        run_on_board(&[&sandbox.path(model), &sandbox.path(input)]);
        let finished = sandbox.run(&format!("compare {model} --input {input} --against board.npz --json"));
        (finished.status, serde_json::from_str::<Value>(&finished.stdout).unwrap())
    };
    let check =
        |input: &str| format!(r#"sh board {{}} {input} && "$TENON" compare {{}} --input {input} --against board.npz"#);

    let deconvolution = network.layers().into_iter().find(|layer| layer.op == "ConvTranspose").unwrap().name;
    let (status, found) = compare("erfnet.onnx", "x.npz");
    assert_eq!((status, &found["fault"]["suspects"]), (Some(1), &json!([deconvolution])));
    let symptoms = &found["fault"]["symptoms"];
    assert_eq!([&symptoms[0]["kind"], &symptoms[1]["kind"]], ["channels", "past-16"]);
    assert_eq!(symptoms[0]["positions"], Value::from_iter(16..64));

    let mut runs = 0;
    let reduce = "reduce erfnet.onnx --input x.npz -o small.onnx";
    let (status, reduced) = board::serving(&sandbox, reduce, &check("{input}"), |files| {
        runs += 1;
        run_on_board(files)
    });
    println!("{} layers became {} in {runs} checks", reduced["original_layers"], reduced["layers"]);
    assert_eq!((status, &reduced["checks"], &reduced["still_fails"]), (Some(0), &json!(runs), &json!(true)));
    assert!(runs <= 40);
    assert_eq!(column(&reduced["layers"], "name"), json!([deconvolution]));
    assert_eq!(
        [&reduced["inputs"][0]["shape"], &reduced["outputs"][0]["shape"]],
        [&json!([1, 1, 1, 1]), &json!([1, 17, 2, 2])]
    );
    assert_eq!(compare("small.onnx", "small.input.npz").1["first_bad_layer"], deconvolution);
    sandbox.succeed("compare small.onnx --input small.input.npz --against small.expected.npz");

    for (model, input) in [("small.onnx", "small.input.npz"), ("erfnet.onnx", "x.npz")] {
        let scrub = format!("scrub {model} --input {input} -o shared.onnx --fails-with mismatch");
        let (status, scrubbed) = board::serving(&sandbox, &scrub, &check(input), run_on_board);
        assert_eq!((status, &scrubbed["still_fails"]), (Some(0), &json!(true)), "{scrubbed}");
        assert_ne!(sandbox.read("shared.onnx"), sandbox.read(model));
        assert_eq!(compare("shared.onnx", input).1["first_bad_layer"], deconvolution);
        fs::remove_file(sandbox.path("shared.onnx")).unwrap();
    }

    // The board's outputs for the fitted model are judged by the trained one.
    sandbox.succeed("fit erfnet.onnx --target xavier@7.1 -o fitted.onnx");
    assert_eq!(compare("fitted.onnx", "x.npz").0, Some(0));
    sandbox.succeed("run erfnet.onnx --input x.npz --save right.npz");
    let is_right = |model| {
        let [model, input, right] = [model, "x.npz", "right.npz"].map(|name| sandbox.path(name));
        board::is_right(&model, &input, &right, &loses_channels_past_16)
    };
    assert!(is_right("fitted.onnx") && !is_right("erfnet.onnx"));
}
