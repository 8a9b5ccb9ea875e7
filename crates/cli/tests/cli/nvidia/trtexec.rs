//! What trtexec builds, prints and writes, away from the DLA.

use serde_json::{Value, json};

use super::{QUICK, raw, with_models};
use crate::onnx;

fn keys(object: &Value) -> String {
    Vec::from_iter(object.as_object().unwrap().keys().map(String::as_str)).join(" ")
}

#[test]
fn an_engine_is_saved_loaded_and_exported() {
    let sandbox = with_models();
    sandbox.trtexec("--onnx=relu.onnx --shapes=x:2x3 --saveEngine=a.engine").says(&["no GPU can be used", "the CPU"]);
    sandbox.write("x.raw", raw(&[1.5, -2.0, 1e-7, -4.0, 0.1, 6.0]));
    let flags =
        "--loadEngine=a.engine --loadInputs=x:x.raw --iterations=25 --exportOutput=o --exportTimes=t --exportProfile=p";
    let finished = sandbox.trtexec(flags);
    assert_eq!(
        sandbox.exported("o"),
        json!([{"name": "y", "dimensions": "2x3", "values": [1.5, 0.0, 1e-7, 0.0, 0.1, 6.0]}])
    );

    let lines: Vec<_> = finished.stdout.lines().collect();
    let command = format!("TensorRT.trtexec # {} trtexec {flags} {QUICK}", env!("CARGO_BIN_EXE_tenon"));
    assert_eq!(
        [lines[0], lines[lines.len() - 1]],
        [format!("&&&& RUNNING {command}"), format!("&&&& PASSED {command}")]
    );
    for line in &lines[1..lines.len() - 1] {
        assert!(line.replace(|it: char| it.is_ascii_digit(), "0").starts_with("[00/00/0000-00:00:00] [I] "), "{line}");
    }
    assert_eq!(finished.stdout.matches("Average on 10 runs - GPU latency: ").count(), 2);
    finished.says(&["Timing trace has 25 queries", "] Latency: min = ", "percentile(95%) = "]).never_says("estimated");

    let times = sandbox.exported("t");
    let (times, near) =
        (times.as_array().unwrap(), |a: f64, b: f64| assert!((a / b - 1.0).abs() < 1e-4, "{a} and {b}"));
    assert_eq!(
        keys(&times[0]),
        "startEnqMs endEnqMs startH2dMs endH2dMs startComputeMs endComputeMs startD2hMs endD2hMs h2dMs computeMs d2hMs latencyMs"
    );
    let at = |run: usize, key: &str| times[run][key].as_f64().unwrap();
    near(finished.figure("Throughput: "), 25e3 / (at(24, "endEnqMs") - at(0, "startEnqMs")));
    near(finished.figure("Total GPU Compute Time: "), (0..25).map(|run| at(run, "computeMs")).sum::<f64>() / 1e3);
    near(at(3, "latencyMs"), at(3, "h2dMs") + at(3, "computeMs") + at(3, "d2hMs"));

    let profile = sandbox.exported("p");
    assert_eq!(keys(&profile[1]), "name timeMs averageMs medianMs percentage");
    near(
        profile[1]["timeMs"].as_f64().unwrap(),
        profile[0]["count"].as_f64().unwrap() * profile[1]["averageMs"].as_f64().unwrap(),
    );
    sandbox.succeed("compare a.engine --input x.raw --against o");
}

#[test]
fn old_flags_give_the_old_lines() {
    let sandbox = with_models();
    let old = sandbox
        .succeed("trtexec --deploy=net.prototxt --output=prob --half2 --iterations=3 --avgRuns=4 --engine=a.engine");
    old.says(&["deploy: net.prototxt\n", "\nhalf2\n", "\nInput \"data\": 3x8x8\nOutput \"prob\": 5x1x1\n"])
        .never_says("&&&&");
    old.says(&[
        "\nname=prob, bindingIndex=1, buffers.size()=2\n",
        "ms, 99% percentile time is ",
        "random",
        "`--model`",
    ]);
    assert_eq!(old.stdout.matches("\nAverage over 4 runs is ").count(), 3);
    let engine = sandbox.json("inspect a.engine");
    assert_eq!((&engine["precision"], &engine["inputs"][0]["shape"]), (&json!("fp16"), &json!([1, 3, 8, 8])));
    assert_eq!(sandbox.succeed("trtexec --engine=a.engine").stdout.matches("\nAverage over 10 runs is ").count(), 10);
}

#[cfg(unix)]
#[test]
fn a_link_chooses_the_tool() {
    let sandbox = with_models();
    let last_line = |name: &str, flags: &str| {
        let output = sandbox.linked(name).args(flags.split(' ')).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().last().unwrap().to_owned()
    };
    assert!(last_line("trtexec", "--onnx=relu.onnx --buildOnly").starts_with("&&&& PASSED"));
    assert!(last_line("trtexec", "build").starts_with("&&&& FAILED"));
    let oldest = last_line("giexec", "--deploy=net.prototxt --output=prob");
    assert!(oldest.starts_with("Average over 10 runs is ") && oldest.ends_with(" ms."), "{oldest}");
    assert!(last_line("tensorRT_optimization", "--modelType=onnx --onnxFile=relu.onnx").contains("optimized.bin"));
}

#[test]
fn an_implicit_batch_counts_images() {
    let sandbox = with_models();
    sandbox.trtexec("--deploy=net.prototxt --batch=2 --maxBatch=4 --saveEngine=a.engine").says(&["has 20 queries"]);
    sandbox.trtexec("--loadEngine=a.engine --batch=3").says(&["has 30 queries", "dimensions 3x5 "]);
    sandbox.trtexec("--loadEngine=a.engine").says(&["dimensions 1x5 "]);
    sandbox.trtexec("--deploy=net.prototxt --explicitBatch").says(&["has 10 queries", "dimensions 10x5 "]);
    sandbox.trtexec("--onnx=relu.onnx --shapes=x:4x3 --streams=3").says(&["has 30 queries"]);
    sandbox.fails("trtexec --loadEngine=a.engine --batch=5", 2, &["data:1..4x3x8x8", "a batch of 5"]);
    sandbox.trtexec("--deploy=net.prototxt --batch=6 --saveEngine=a.engine").says(&["dimensions 6x5 "]);
    sandbox.trtexec("--loadEngine=a.engine --batch=3").says(&["dimensions 3x5 "]);
}

#[test]
fn ranges_of_shapes() {
    let sandbox = with_models();
    sandbox.write("m.onnx", onnx::model(&[("in:0", "NxC")], &[("Relu", &["in:0"], "y")]));
    sandbox.trtexec("--onnx=m.onnx").says(&["no shape is given for `in:0`, so it is taken as 1x1"]);
    let range = |max| {
        format!(
            "--onnx=m.onnx --minShapes=in:0:1x3 --optShapes='in:0':2x3 --maxShapes=in:0:{max} --saveEngine=a.engine"
        )
    };
    sandbox.trtexec(&range("8x3")).says(&["y with dimensions 2x3 "]);
    sandbox.trtexec("--loadEngine=a.engine --shapes=in:0:7x3").says(&["y with dimensions 7x3 "]);
    sandbox
        .trtexec(&format!("{} --shapes=in:0:3x4", range("8x5")))
        .says(&["none between them", "y with dimensions 3x4 "]);
    sandbox.trtexec("--loadEngine=a.engine --shapes=in:0:8x5");
    sandbox.fails("trtexec --loadEngine=a.engine --shapes=in:0:7x3", 2, &["in:0:1..2x3 or 3x4 or 8x5", "not in:0:7x3"]);
    sandbox.fails(&format!("trtexec {} --shapes=in:0:9x3", range("8x3")), 2, &["9x3 is not between 1x3 and 8x3"]);
    sandbox.fails("trtexec --onnx=m.onnx --minShapes=in:0:1x3", 2, &["only part of a range"]);
    sandbox.fails(
        "trtexec --onnx=m.onnx --shapes=x:1x3",
        2,
        &["`x`, which is not an input", "`--shapes=NAME:1x3x224x224`"],
    );
}

#[test]
fn a_fixed_input_keeps_the_range_of_the_others() {
    let sandbox = with_models();
    for (first, second, most) in [("Nx3", "1x3", 100), ("Nx3", "Mx3", 8), ("1x3", "1x3", 8)] {
        sandbox.write("m.onnx", onnx::model(&[("a", first), ("b", second)], &[("Add", &["a", "b"], "y")]));
        let range = format!("--minShapes=a:1x3,b:1x3 --optShapes=a:4x3,b:1x3 --maxShapes=a:{most}x3,b:1x3");
        sandbox
            .trtexec(&format!("--onnx=m.onnx {range} --saveEngine=e"))
            .says(&["y with dimensions 4x3 "])
            .never_says("none between");
        sandbox.trtexec("--loadEngine=e --shapes=a:3x3").says(&["b with dimensions 1x3 ", "y with dimensions 3x3 "]);
    }
}

#[test]
fn a_folded_layer_may_be_named() {
    let sandbox = with_models();
    sandbox.write("m.onnx", onnx::model(&[("x", "1x3")], &[("Shape", &["x"], "size"), ("Relu", &["x"], "y")]));
    let flags = "--onnx=m.onnx --precisionConstraints=prefer --layerPrecisions";
    sandbox
        .trtexec(&format!("{flags}=size:fp32,si*:fp32,y:fp16"))
        .says(&["`size` has no effect", "`si*` has no effect"]);
    sandbox.fails(&format!("trtexec {flags}=absent:fp32"), 1, &["matches `absent`"]);
}

#[test]
fn advice_names_its_own_flags() {
    let sandbox = with_models();
    sandbox.write("pool.prototxt", "input: 'x' input_shape { dim: [1, 1, 8, 8] }
        layer { name: 'y' type: 'Convolution' bottom: 'x' top: 'y' convolution_param { num_output: 1 kernel_size: 3 } }");
    sandbox.fails("trtexec --deploy=pool.prototxt --shapes=x:1x1x1x1", 1, &["`--shapes`"]).never_says("tenon build");
}

#[test]
fn precisions_and_scales() {
    let sandbox = with_models();
    let build = |flags: &str| {
        let finished =
            sandbox.succeed(&format!("trtexec --deploy=net.prototxt --saveEngine=a.engine --buildOnly {flags}"));
        (finished, sandbox.json("inspect a.engine"))
    };
    let (invented, engine) = build("--best");
    invented.says(&["the outputs mean nothing"]);
    assert_eq!((&engine["precision"], &engine["placeholder_scales"]), (&json!("int8"), &json!(true)));
    build("--int8 --calibOut=CalibrationTable").0.says(&["this run's one input"]);
    assert_eq!(build("--int8 --calib=CalibrationTable").1["placeholder_scales"], false);
    assert_eq!(build("--int8").1["placeholder_scales"], true);
    sandbox
        .succeed("trtexec --deploy=net.prototxt --int8")
        .says(&["those of CalibrationTable"])
        .never_says("placeholders");

    let mixed = build(
        "--fp16 --precisionConstraints=prefer --layerPrecisions=ip:int8,ip:fp16,*:fp32 --layerOutputTypes=prob:fp16",
    )
    .1;
    assert_eq!(mixed["layer_precisions"], json!({"conv1": "fp32", "ip": "fp16", "prob": "fp16", "relu1": "fp32"}));
    assert_eq!(build("--stronglyTyped").1["precision"], "fp32");
    assert_eq!(build("--bf16").1["precision"], "bf16");
    build("--bf16 --output=ip --useDLACore=0").0.says(&["`--bf16` has no effect"]);
}

#[test]
fn layers_are_described() {
    let sandbox = with_models();
    sandbox
        .trtexec("--deploy=net.prototxt --exportLayerInfo=l --dumpProfile")
        .says(&["Time(%)   Layer\n", "100.0   Total\n"]);
    let names = sandbox.exported("l");
    assert_eq!(names["Bindings"], json!(["data", "prob"]));
    assert!(names["Layers"].as_array().unwrap().contains(&json!("conv1 + relu1")), "{names}");
    sandbox.trtexec("--deploy=net.prototxt --exportLayerInfo=l --profilingVerbosity=detailed");
    let detailed = sandbox.exported("l");
    let conv = detailed["Layers"].as_array().unwrap().iter().find(|layer| layer["Name"] == "conv1 + relu1").unwrap();
    let found = json!(["LayerType", "Kernel", "PrePadding", "OutMaps", "Activation"].map(|key| &conv[key]));
    assert_eq!(found, json!(["Convolution", [3, 3], [1, 1], 4, "RELU"]));
    assert_eq!((&conv["Weights"]["Count"], &conv["Outputs"][0]["Dimensions"]), (&json!(108), &json!([1, 4, 8, 8])));
}

#[test]
fn outputs_are_judged_against_references() {
    let sandbox = with_models();
    sandbox.write_npy("x.npy", &[1, 3], &[1f32, -2.0, 100.0]);
    sandbox.write("y.raw", raw(&[1.0, 0.0, 101.0]));
    let flags = "--onnx=relu.onnx --loadInputs=x:x.npy --loadRefOutputs=y:y.raw";
    sandbox.fails(
        &format!("trtexec {flags} {QUICK}"),
        1,
        &["in 1 of 3 elements; element 2 is 100, and not 101", "&&&& FAILED"],
    );
    sandbox.trtexec(&format!("{flags} --rtol=0.01")).says(&["matches its reference"]);
    sandbox.trtexec(&format!("{flags} --atol=1"));
    sandbox.write("y.raw", raw(&[f32::NAN, 0.0, 100.0]));
    sandbox.fails(&format!("trtexec {flags} --atol=1000 {QUICK}"), 1, &["element 0"]);
}

#[test]
fn lost_detections_do_not_match_their_reference() {
    let (sandbox, flags) = (with_models(), "--deploy=ssd.prototxt --loadInputs=data:x.npy --loadRefOutputs=found:");
    sandbox.write("ssd.prototxt", crate::caffe::ssd("'found'").replace("nms_threshold: 0.9", "nms_threshold: 1"));
    let find = |count: usize| {
        sandbox.write_npy("x.npy", &[1, 1, 2, 6], &Vec::from_iter((0..12).map(|at| f32::from(at < count) * 0.5)));
        raw(&sandbox.output("run ssd.prototxt --input x.npy").to_f32())
    };
    let (dump, three) = ("found.output.1.1.2.7.fp32.raw", find(3));
    let bound = sandbox.json("inspect ssd.prototxt")["outputs"][0]["shape"][2].as_u64().unwrap() as usize;
    sandbox.write("three.raw", &three);
    sandbox.write("filled.raw", [&three[..], &vec![0; 28 * (bound - 3)]].concat());
    for reference in ["three.raw", "filled.raw"] {
        sandbox.trtexec(&format!("{flags}{reference}")).says(&["matches its reference"]);
    }

    sandbox.write(dump, find(2));
    sandbox.fails(&format!("trtexec {flags}three.raw {QUICK}"), 1, &["is 1x1x2x7, and its reference 1x1x3x7"]);
    sandbox.fails(&format!("trtexec {flags}filled.raw {QUICK}"), 1, &["is beyond `--atol`"]);
    sandbox.fails(&format!("trtexec {flags}{dump} --dumpRawBindingsToFile {QUICK}"), 2, &["reads that file"]);
    assert_eq!(sandbox.json(&format!("compare ssd.prototxt --input x.npy --against {dump}"))["match"], true);
    sandbox.write("half.raw", vec![0; 14 * bound]);
    sandbox.refuse("compare ssd.prototxt --input x.npy --against half.raw", 2, &["could be `found` as"]);
}

#[test]
fn a_damaged_model_or_a_wrong_name_is_bad_usage() {
    let sandbox = with_models();
    sandbox.write("cut.onnx", &sandbox.read("relu.onnx")[..20]);
    for flags in ["--onnx=cut.onnx", "--onnx=relu.onnx --shapes=nope:1x3", "--deploy=net.prototxt --output=nope"] {
        sandbox.fails(&format!("trtexec {flags}"), 2, &[]).never_says("could not build");
    }
}

#[test]
fn an_engine_of_tensorrt_is_explained() {
    let sandbox = with_models();
    for start in [&b"ptrt"[..], b"ftrt", b"\x0e\0\0\0{\"stride\": 32}ftrt"] {
        sandbox.write("a.trt", [start, &[0; 64]].concat());
        for command in ["trtexec --loadEngine=a.trt", "trtexec --onnx=a.trt", "inspect a.trt", "bench a.trt"] {
            sandbox.fails(command, 2, &["a.trt", "this is a TensorRT engine", "build again"]);
        }
    }
}

#[test]
fn mistakes_are_named_and_lose_nothing() {
    let sandbox = with_models();
    sandbox.write("short.raw", raw(&[1.0]));
    sandbox.write("odd.onnx", onnx::model(&[("x", "3")], &[("Unheard", &["x"], "y")]));
    sandbox.fails(
        "trtexec --onnx=odd.onnx",
        1,
        &["Unheard", "[E] could not build engine", "Engine could not be created"],
    );
    for (flags, phrase) in [
        ("--saveEngine=./relu.onnx", "this command reads that file"),
        ("--saveEngine=a --exportTimes=./a", "two results would go to this one file"),
        ("--saveEngine=a --exportOutput=absent/o", "no file can be made"),
        ("--saveEngine=a --loadInputs=x:short.raw", "has 4 bytes, but `x` is 1x3 in fp32:chw, which takes 12"),
        ("--loadInputs=z:short.raw", "names `z`"),
        ("--loadInputs=short.raw", "a name, a colon and a value"),
        ("--iterations=many", "`--iterations` cannot take `many`"),
        ("--duration=nan", "`--duration` cannot take `nan`"),
        ("--percentile=101", "from 0 to 100"),
        ("--shapes=x:0x3", "`--shapes` cannot take `0x3`"),
        ("--batch=2 --shapes=x:2x3", "`--batch` cannot be given with `--shapes`"),
        ("--deploy=net.prototxt --buildOnly", "`--onnx` cannot be given with `--deploy`"),
        ("--stronglyTyped --fp16", "`--stronglyTyped` cannot be given with `--fp16`"),
        ("--sparsity=force", "`--sparsity=force` is refused"),
        ("--precisionConstraints=obey --layerPrecisions=y:fp16 --layerOutputTypes=y:fp32", "stored in its precision"),
    ] {
        sandbox.fails(&format!("trtexec --onnx=relu.onnx {flags}"), 2, &[phrase, "&&&& FAILED"]);
    }
    sandbox.fails("trtexec --onnx=absent.onnx", 2, &["absent.onnx", "cannot be read"]);
    sandbox.fails("trtexec --loadEngine=relu.onnx", 2, &["relu.onnx", "not an engine"]);
    sandbox.fails("trtexec --fp16", 2, &["no model and no engine"]);
    assert!(sandbox.read("relu.onnx") == onnx::relu("Nx3") && !sandbox.path("a").exists());
}
