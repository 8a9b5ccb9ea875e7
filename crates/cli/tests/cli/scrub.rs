//! `tenon scrub`. The numbers in the models are the field tags of `onnx.proto`.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};
use tenon_formats::scrub::{Likeness, Scrubber};

use crate::onnx::{self, field, number};
use crate::sandbox::Sandbox;

const ROAD: &str = "examples/road/road.onnx";
const FLOAT: u64 = 1;
const PROTOTXT: &str = r#"
input: "x" input_shape { dim: 1 dim: 8 }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y" inner_product_param { num_output: 4 } }
layer { name: "norm" type: "BatchNorm" bottom: "y" top: "y" }
"#;

fn tensor(name: &str, data_type: u64, dims: &[u64], data: Vec<u8>) -> Vec<u8> {
    [dims.iter().flat_map(|&extent| number(1, extent)).collect(), number(2, data_type), field(8, name), data].concat()
}

fn bytes_of(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn floats(name: &str, dims: &[u64], values: &[f32]) -> Vec<u8> {
    tensor(name, FLOAT, dims, field(9, bytes_of(values)))
}

fn node(op: &str, inputs: &[&str], output: &str, rest: &[Vec<u8>]) -> Vec<u8> {
    let inputs = inputs.iter().flat_map(|&name| field(1, name)).collect();
    [inputs, field(2, output), field(3, format!("{output}_layer")), field(4, op), rest.concat()].concat()
}

fn attribute(name: &str, kind: u64, value: Vec<u8>) -> Vec<u8> {
    field(5, [field(1, name), value, number(20, kind)].concat())
}

fn constant(output: &str, value: Vec<u8>) -> Vec<u8> {
    node("Constant", &[], output, &[attribute("value", 4, field(5, value))])
}

/// Protobuf merges the second graph into the first, which has only the input.
fn model(input: (&str, &str), nodes: &[Vec<u8>], stored: &[Vec<u8>], output: &str) -> Vec<u8> {
    [onnx::model(&[input], &[]), field(7, graph(nodes, stored, output))].concat()
}

fn graph(nodes: &[Vec<u8>], stored: &[Vec<u8>], output: &str) -> Vec<u8> {
    let all = |tag, items: &[Vec<u8>]| items.iter().flat_map(|item| field(tag, item.clone())).collect();
    [all(1, nodes), all(5, stored), field(12, field(1, output))].concat()
}

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn constants(path: &Path) -> Vec<(String, Vec<f32>)> {
    let found = Scrubber::open(path, &[]).unwrap().constants;
    found.into_iter().map(|constant| (constant.name, constant.data.to_f32().into_owned())).collect()
}

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap()).collect()
}

/// Writes `m.onnx`, with trained values and private words in every place that can hold them. Returns the values.
fn write_every_hiding_place(sandbox: &Sandbox) -> Vec<f32> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(3), Vec::new());
    let mut trained = |count: usize| {
        all.extend((0..count).map(|_| random.f32() + 0.1));
        all[all.len() - count..].to_vec()
    };
    let prose =
        |doc, metadata| [field(doc, "diary"), field(metadata, [field(1, "k"), field(2, "diary")].concat())].concat();
    sandbox.write("diary.bin", bytes_of(&trained(4)));
    let external = [field(13, [field(1, "location"), field(2, "diary.bin")].concat()), number(14, 1)].concat();
    // The two branches use one name, for a weight and for an exponent.
    let branch = |name, op, stored| {
        let body = graph(&[node(op, &["secret_g", "secret_local"], "secret_out", &[])], &[stored], "secret_out");
        attribute(name, 5, field(6, [body, field(2, "secret"), prose(10, 16)].concat()))
    };
    let branches = [
        branch("then_branch", "Mul", floats("secret_local", &[4], &trained(4))),
        branch("else_branch", "Pow", floats("secret_local", &[], &[2.2])),
    ];
    let gain = attribute("secret_gain", 4, field(5, floats("secret", &[4], &trained(4))));
    let nodes = [
        node(
            "Gemm",
            &["secret_x", "secret_w", "secret_b"],
            "secret_a",
            &[prose(6, 9), attribute("transB", 2, number(3, 0))],
        ),
        node("BatchNormalization", &["secret_a", "secret_s", "secret_o", "secret_m", "secret_v"], "secret_c", &[]),
        constant("secret_slope", floats("secret", &[1], &trained(1))),
        node("PRelu", &["secret_c", "secret_slope"], "secret_d", &[]),
        node("Constant", &[], "secret_list", &[attribute("value_floats", 6, field(7, bytes_of(&trained(4))))]),
        node("Add", &["secret_d", "secret_list"], "secret_e", &[]),
        constant("secret_exponent", floats("secret", &[4], &trained(4))),
        node("Pow", &["secret_six", "secret_exponent"], "secret_power", &[]),
        node("Div", &["secret_e", "secret_power"], "secret_f", &[]),
        node("secret_fn", &["secret_f", "secret_shape"], "secret_g", &[field(7, "secret.corp"), gain]),
        node("If", &["secret_true"], "secret_y", &branches),
    ];
    let stored = [
        [floats("secret_w", &[4, 4], &trained(16)), prose(12, 16)].concat(),
        tensor("secret_b", FLOAT, &[4], external),
        tensor("secret_s", FLOAT, &[4], field(4, bytes_of(&trained(4)))),
        floats("secret_o", &[4], &trained(4)),
        floats("secret_m", &[4], &trained(4)),
        floats("secret_v", &[4], &trained(4)),
        floats("secret_unused", &[3], &trained(3)),
        floats("secret_six", &[], &[6.0]),
        tensor("secret_shape", 7, &[3], [1, 1, 4].into_iter().flat_map(|extent| number(7, extent)).collect()),
        tensor("secret_true", 9, &[], field(9, [1])),
    ];
    let body = [
        constant("secret_k", floats("", &[], &trained(1))),
        node("Constant", &[], "secret_r", &[attribute("value", 4, field(21, "secret_gain"))]),
        node("Sum", &["secret_p", "secret_k", "secret_r"], "secret_t", &[]),
        node("Reshape", &["secret_t", "secret_q"], "secret_z", &[]),
    ];
    let function = [
        [field(1, "secret_fn"), field(4, "secret_p"), field(4, "secret_q"), field(5, "secret_z")].concat(),
        [field(6, "secret_gain"), field(9, number(2, 17)), field(10, "secret.corp"), prose(8, 14)].concat(),
        body.into_iter().flat_map(|node| field(7, node)).collect(),
    ];
    let file = [
        model(("secret_x", "secretx4"), &nodes, &stored, "secret_y"),
        [field(2, "secret"), field(8, [field(1, "secret.corp"), number(2, 1)].concat()), prose(6, 14)].concat(),
        field(25, function.concat()),
        field(20, field(1, field(5, floats("diary", &[2], &trained(2))))),
    ];
    sandbox.write("m.onnx", file.concat());
    all
}

#[test]
fn no_trained_value_or_private_word_survives() {
    let sandbox = Sandbox::new();
    let trained = write_every_hiding_place(&sandbox);
    let report = sandbox.json("scrub m.onnx -o named.onnx --shape 1x4");
    assert_eq!(names(&report["kept"]), ["secret_six", "secret_shape", "secret_true", "secret_local"]);
    assert_eq!(report["attempts"][0]["finite"], true, "{report}");
    let renamed = sandbox.json("scrub m.onnx -o bare.onnx --shape 1x4 --rename")["renamed"].take();
    assert_eq!(renamed[0], json!({"kind": "input", "old": "secret_x", "new": "input_0"}));

    let (named, bare) = (sandbox.read("named.onnx"), sandbox.read("bare.onnx"));
    for file in [&named, &bare] {
        assert!(!contains(file, b"diary"));
        assert!(trained.iter().all(|value| !contains(file, &value.to_le_bytes())));
        assert!(contains(file, &attribute("transB", 2, number(3, 0))));
    }
    assert!(contains(&named, b"secret_w") && !contains(&bare, b"secret"));
    sandbox.write_npy("x.npy", &[1, 4], &[0.5f32, -1.0, 2.0, 0.25]);
    let [original, named, bare] =
        ["m", "named", "bare"].map(|name| sandbox.output(&format!("run {name}.onnx --input x.npy")));
    assert!(named == bare && named != original && named.shape() == original.shape());
}

#[test]
fn a_real_network_keeps_its_layers_and_statistics_and_the_bytes_repeat() {
    let sandbox = Sandbox::with_road();
    for (name, seed) in [("a", 0), ("b", 0), ("c", 1)] {
        sandbox.succeed(&format!("scrub {ROAD} -o {name}.onnx --seed {seed} --input examples/road/road.png"));
    }
    assert!(sandbox.read("a.onnx") == sandbox.read("b.onnx") && sandbox.read("a.onnx") != sandbox.read("c.onnx"));
    let layers = |model| sandbox.json(&format!("inspect {model}"))["layers"].take();
    assert_eq!(layers(ROAD), layers("a.onnx"));

    let [trained, scrubbed] = [ROAD, "a.onnx"].map(|name| constants(&sandbox.path(name)));
    let pairs = |all: &[(String, Vec<f32>)]| -> HashSet<_> {
        let pairs = all.iter().flat_map(|(_, values)| values.windows(2));
        pairs.filter(|pair| pair.iter().all(|value| value.fract() != 0.0)).map(bytes_of).collect()
    };
    assert!(pairs(&trained).len() > 1000 && pairs(&trained).is_disjoint(&pairs(&scrubbed)));

    // Balancing then scales whole layers, so the statistics are those of the draw before it.
    let scrubber = Scrubber::open(&sandbox.path(ROAD), &[]).unwrap();
    scrubber.draw(0, Likeness::Tensor).save(&sandbox.path("drawn.onnx"), false).unwrap();
    let drawn = constants(&sandbox.path("drawn.onnx"));
    let size = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
    for ((name, old), (_, new)) in trained.iter().zip(&drawn).filter(|((_, old), _)| old.len() > 100) {
        assert!((0.9..1.1).contains(&(size(new) / size(old))), "{name}: {} became {}", size(old), size(new));
    }
}

#[test]
fn a_network_that_random_weights_would_overflow_stays_finite() {
    // Each layer has one large weight, from a channel that stays small to one that feeds nothing else.
    let (mut random, mut nodes, mut stored) = (fastrand::Rng::with_seed(5), Vec::new(), Vec::new());
    for layer in 0..60 {
        let weights = [1.0, 5000.0, 1e-9, 1.0].map(|size: f32| size * (0.99 + 0.02 * random.f32()));
        let [input, name, output] = [format!("t{layer}"), format!("w{layer}"), format!("t{}", layer + 1)];
        nodes.push(node("MatMul", &[&input, &name], &output, &[]));
        stored.push(floats(&name, &[2, 2], &weights));
    }
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", model(("t0", "Nx2"), &nodes, &stored, "t60"));
    sandbox.write_npy("x.npy", &[1, 2], &[0.5f32, 0.25]);
    let is_finite =
        || sandbox.output("run out.onnx --input x.npy --output t60").to_f32().iter().all(|value| value.is_finite());
    let report = sandbox.json("scrub m.onnx -o out.onnx");
    assert!(report["attempts"][0]["drift"].as_f64().unwrap() <= 3.0 && is_finite(), "{report}");

    // A model that cannot be run cannot be balanced, which shows that this one needs it.
    nodes.push(node("Unheard", &["t60"], "y", &[]));
    sandbox.write("m.onnx", model(("t0", "1x2"), &nodes, &stored, "y"));
    assert!(sandbox.succeed("scrub m.onnx -o out.onnx").stderr.contains("was not run") && !is_finite());
}

#[test]
fn a_caffe_model_keeps_its_prototxt() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(9));
    sandbox.write("net.prototxt", PROTOTXT);
    let trained: Vec<_> = (0..48).map(|_| random.f32() + 0.1).collect();
    let blob = |dims: &[u64], values: &[f32]| {
        let shape: Vec<_> = dims.iter().flat_map(|&extent| number(1, extent)).collect();
        field(7, [field(7, shape), field(5, bytes_of(values))].concat())
    };
    let layers = [
        [field(1, "fc"), blob(&[4, 8], &trained[..32]), blob(&[4], &trained[32..36])].concat(),
        [field(1, "norm"), blob(&[4], &trained[36..40]), blob(&[4], &trained[40..44]), blob(&[1], &[1.0])].concat(),
        [field(1, "secret_head"), blob(&[4], &trained[44..])].concat(),
    ];
    sandbox.write("net.caffemodel", [field(1, "secret"), layers.map(|layer| field(100, layer)).concat()].concat());

    let scrub = "scrub net.prototxt --weights net.caffemodel -o out.caffemodel";
    let report = sandbox.json(scrub);
    assert_eq!(names(&report["replaced"]), ["fc.1", "fc.2", "norm.1", "norm.2"]);
    assert_eq!((&report["attempts"][0]["finite"], &report["notices"]), (&json!(true), &json!([])));
    let file = sandbox.read("out.caffemodel");
    assert!(!contains(&file, b"secret") && trained.iter().all(|value| !contains(&file, &value.to_le_bytes())));
    sandbox.write_npy("x.npy", &[1, 8], &[0.5f32; 8]);
    let run = |weights| sandbox.output(&format!("run net.prototxt --weights {weights}.caffemodel --input x.npy"));
    assert_ne!(run("net"), run("out"));
    sandbox.refuse(&format!("{scrub} --rename"), 2, &["--rename", ".onnx"]);
    sandbox.refuse("scrub net.prototxt -o out.caffemodel", 2, &["--weights"]);
    sandbox.refuse("scrub net.prototxt --weights net.caffemodel -o net.caffemodel", 2, &["reads that file"]);
}

#[test]
fn quantised_weights_are_replaced_and_still_run_in_int8() {
    let sandbox = Sandbox::with_road();
    sandbox.succeed(&format!("calibrate {ROAD} --data examples/road/road.png -o road.cache"));
    sandbox.succeed(&format!("convert {ROAD} --calibration road.cache -o q.onnx"));
    let report = sandbox.json("scrub q.onnx -o out.onnx");
    assert!(report["attempts"][0]["drift"].as_f64().unwrap() <= 3.0, "{report}");
    let [trained, scrubbed] = ["q.onnx", "out.onnx"].map(|name| constants(&sandbox.path(name)));
    let kept = trained.iter().filter(|constant| scrubbed.contains(constant));
    kept.for_each(|(name, values)| {
        assert!(values.len() <= 8 || values.iter().all(|&value| value == values[0]), "{name}")
    });
    assert!(report["replaced"].as_array().unwrap().iter().any(|constant| constant["dtype"] == "i8"));
    let steps = |model| sandbox.json(&format!("build {model} --precision int8 -o out.engine"))["steps"].take();
    assert_eq!(steps("out.onnx"), steps("q.onnx"));
}

#[cfg(unix)]
#[test]
fn the_check_decides_which_model_is_saved() {
    let sandbox = Sandbox::with_road();
    let scrub = |check: &str| {
        _ = std::fs::remove_file(sandbox.path("out.onnx"));
        let mut command = sandbox.command(&format!("scrub {ROAD} -o out.onnx --attempts 4 --json --check"));
        let output = command.arg(check).env("TENON", env!("CARGO_BIN_EXE_tenon")).output().unwrap();
        assert_eq!(sandbox.path("out.onnx").exists(), output.status.success());
        (output.status.code().unwrap(), serde_json::from_slice::<Value>(&output.stdout).unwrap())
    };
    let column = |report: &Value, key| {
        Value::from_iter(report["attempts"].as_array().unwrap().iter().map(|row| row[key].clone()))
    };

    let (status, report) = scrub("\"$TENON\" check --target xavier@7.1");
    assert_eq!((status, &report["still_fails"], column(&report, "check")), (0, &json!(true), json!(["fails"])));

    // The original and the third attempt fail alike, a trivial model passes, and the second fails in another way.
    let (status, report) =
        scrub("cp {} seen.onnx; echo >>calls; case $(($(wc -l <calls))) in 1|5) exit 7;; 4) exit 2;; esac");
    assert_eq!((status, column(&report, "check")), (0, json!(["passes", "fails-otherwise", "fails"])));
    assert_eq!(column(&report, "likeness"), json!(["tensor", "tensor", "channel"]));
    assert_eq!(sandbox.read("out.onnx"), sandbox.read("seen.onnx"));

    let (status, report) = scrub(&format!("! cmp {ROAD}"));
    assert_eq!((status, &report["still_fails"], &report["file"]), (1, &json!(false), &Value::Null));
    assert_eq!(column(&report, "status"), json!([0, 0, 0, 0]));

    sandbox.refuse(&format!("scrub {ROAD} -o out.onnx --check true"), 2, &["no fault to keep"]);
    sandbox.refuse(&format!("scrub {ROAD} -o out.onnx --check ./missing.sh"), 2, &["cannot be run", "missing.sh"]);
    sandbox.refuse(&format!("scrub {ROAD} -o broken.onnx --check false"), 2, &["trivial", "--fails-with"]);
    sandbox.refuse(&format!("scrub {ROAD} -o broken.onnx --check ./test{{input}}"), 2, &["only `reduce`"]);
}

#[test]
fn other_formats_are_converted_and_unknown_operators_are_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("net.prototxt", PROTOTXT);
    let report = sandbox.json("scrub net.prototxt --random-weights -o net.onnx");
    assert!(report["notices"][0].as_str().unwrap().contains("converted") && !names(&report["replaced"]).is_empty());

    let trained = [0.123_456_7f32, -0.765_432_1];
    let custom = [field(7, "acme"), attribute("gains", 6, field(7, bytes_of(&trained)))];
    sandbox.write("custom.onnx", model(("x", "2"), &[node("Plugin", &["x"], "y", &custom)], &[], "y"));
    assert!(sandbox.succeed("scrub custom.onnx -o out.onnx --rename").stderr.contains("acme.Plugin"));
    assert!(
        contains(&sandbox.read("out.onnx"), b"Plugin")
            && !contains(&sandbox.read("out.onnx"), &bytes_of(&trained[..1]))
    );
    sandbox.succeed("scrub custom.onnx -o out.onnx --keep y_layer.gains");
    assert_eq!(constants(&sandbox.path("out.onnx"))[0].1, trained);
}

#[test]
fn what_cannot_be_scrubbed_is_refused() {
    let sandbox = Sandbox::new();
    let blob = [field(7, "acme"), attribute("engine", 3, field(4, [0xff, 0x01]))];
    sandbox.write("blob.onnx", model(("x", "2"), &[node("Plugin", &["x"], "y", &blob)], &[], "y"));
    sandbox.write("sparse.onnx", [onnx::relu("2"), field(7, field(15, field(1, floats("w", &[1], &[0.3]))))].concat());
    sandbox.write("lost.onnx", onnx::with_external_weights("lost.bin"));
    sandbox.write("relu.onnx", onnx::relu("2"));
    sandbox.succeed("build relu.onnx -o relu.engine");
    sandbox.refuse("scrub blob.onnx -o out.onnx", 2, &["y_layer", "`engine`"]);
    sandbox.refuse("scrub sparse.onnx -o out.onnx", 2, &["sparse"]);
    sandbox.refuse("scrub lost.onnx -o out.onnx", 2, &["lost.bin"]);
    sandbox.refuse("scrub relu.onnx -o relu.onnx", 2, &["reads that file"]);
    sandbox.refuse("scrub relu.engine -o out.onnx", 2, &["an engine"]);
    sandbox.refuse("scrub relu.onnx -o out.onnx --keep w", 2, &["`w`"]);
    sandbox.refuse("scrub relu.onnx -o out.onnx --output y", 2, &["convert"]);
    sandbox.refuse("scrub relu.onnx -o out.onnx --shape z=2", 2, &["`z`"]);
}
