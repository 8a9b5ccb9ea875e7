//! `run`, `bench` and `inspect` on bare loadables. The simulator's own tests cover its arithmetic and its checks.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};
use tenon::{DType, Tensor};
use tenon_formats::tensors;
use tenon_loadable::{DlaTask, Loadable, Work, sub_interface};

use crate::onnx;
use crate::sandbox::Sandbox;

const CONVOLUTION: &str = r#"
    input: "data" input_shape { dim: 1 dim: 3 dim: 4 dim: 4 }
    layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 10 kernel_size: 3 } }
"#;
const FULL: &str = "full.nvdla --target nvdla-full";
const SMALL: &str = "small.nvdla --target nvdla-small";

fn levels() -> Vec<i8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..48).map(|_| random.i8(0..)).collect()
}

/// The convolution in FP16 and in INT8, and the same input as floats and as bytes.
fn compiled() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.prototxt", CONVOLUTION);
    sandbox.write_npy("f32.npy", &[1, 3, 4, 4], &Vec::from_iter(levels().into_iter().map(f32::from)));
    sandbox.write_npy("i8.npy", &[1, 3, 4, 4], &levels());
    sandbox.succeed(&format!("build m.prototxt --random-weights --standalone -o {FULL}"));
    sandbox
        .succeed(&format!("build m.prototxt --random-weights --precision int8 --data f32.npy --standalone -o {SMALL}"));
    sandbox
}

/// Saves a loadable with its first task edited as `edited.nvdla`.
fn edit(sandbox: &Sandbox, name: &str, change: impl FnOnce(&mut DlaTask)) {
    let mut loadable = Loadable::read(&sandbox.read(name)).unwrap();
    let mut task = DlaTask::decode(&loadable, &loadable.tasks[0]).unwrap();
    change(&mut task);
    let lists = task.encode().unwrap();
    for (kind, data) in
        [(sub_interface::OPERATIONS, lists.operations), (sub_interface::DEPENDENCY_GRAPH, lists.dependency_graph)]
    {
        loadable.blobs.iter_mut().find(|blob| blob.sub_interface == kind).unwrap().data = data;
    }
    sandbox.write("edited.nvdla", loadable.write().unwrap());
}

#[test]
fn a_loadable_gives_its_engines_values_in_its_own_type() {
    let sandbox = compiled();
    let bare = sandbox.output(&format!("run {FULL} --input f32.npy --exact"));
    let engine = sandbox.output("run m.prototxt --random-weights --target nvdla-full --exact --input f32.npy");
    assert_eq!((bare.dtype(), bare.shape()), (DType::F16, &[1, 10, 2, 2][..]));
    assert_eq!(bare.to_f32(), engine.to_f32());

    let exactness = |arguments: String| {
        let (text, document) = (sandbox.succeed(&arguments).stdout, sandbox.json(&arguments));
        assert!(text.contains("simulated") && document["simulated"] == true, "{text}");
        assert_eq!(text.contains("bit for bit"), document["exact"]);
        document["exact"].clone()
    };
    assert_eq!(exactness(format!("run {FULL} --input f32.npy")), false);
    assert_eq!(exactness(format!("run {FULL} --input f32.npy --exact")), true);
    assert_eq!(exactness(format!("run {SMALL} --input i8.npy")), true);
}

#[test]
fn raw_buffers_tensors_and_pictures_agree() {
    let (sandbox, levels) = (compiled(), levels());
    let pixel = |pixel: usize| [0, 1, 2].map(|channel| levels[16 * channel + pixel] as u8);
    sandbox.write("atoms.bin", Vec::from_iter((0..16).flat_map(|index| pixel(index).into_iter().chain([0; 5]))));
    sandbox.write("x.ppm", [b"P6 4 4 255\n".to_vec(), (0..16).flat_map(pixel).collect()].concat());
    sandbox.write_npy("chw.npy", &[3, 4, 4], &levels);
    let expected = sandbox.output(&format!("run {SMALL} --input i8.npy"));
    assert!(expected.dtype() == DType::I8 && expected.bytes().iter().any(|&byte| byte != expected.bytes()[0]));
    for input in ["atoms.bin", "data=atoms.bin", "x.ppm", "chw.npy"] {
        assert_eq!(sandbox.output(&format!("run {SMALL} --input {input}")), expected, "{input}");
    }
    let [picture, array] = ["x.ppm", "f32.npy"].map(|input| sandbox.output(&format!("run {FULL} --input {input}")));
    assert_eq!(picture, array);
    assert!(sandbox.succeed(&format!("run {SMALL} --input x.ppm --scale 4")).stderr.contains("clipped"));
    assert!(sandbox.succeed(&format!("run {FULL} --input x.ppm --scale 1000")).stderr.contains("beyond f16"));
}

#[test]
fn several_inputs_and_outputs_go_by_name() {
    let sandbox = Sandbox::new();
    let nodes = [("Sub", &["a", "b"][..], "difference"), ("Relu", &["b"], "positive")];
    sandbox.write("m.onnx", onnx::model(&[("a", "1x2x1x1"), ("b", "1x2x1x1")], &nodes));
    sandbox.write_npy("a.npy", &[2], &[5f32, 7.0]);
    sandbox.write_npy("b.npy", &[2], &[1f32, -2.0]);
    sandbox.succeed(&format!("build m.onnx --standalone -o {FULL}"));
    sandbox.succeed(&format!("run {FULL} --input b=b.npy --input a=a.npy --save out.npz"));
    let arrays = tensors::read_npz(&sandbox.path("out.npz")).unwrap();
    let arrays: Vec<_> = arrays.iter().map(|(name, array)| (name.as_str(), array.to_f32().to_vec())).collect();
    assert_eq!(arrays, [("difference", vec![4.0, 9.0]), ("positive", vec![1.0, 0.0])]);
    let top = sandbox.json(&format!("run {FULL} --input a=a.npy --input b=b.npy --top 1 --from difference"));
    assert_eq!(top["top"]["items"][0][0]["class"], 1);
    sandbox.refuse(&format!("run {FULL} --input a=a.npy"), 2, &["nothing is given", "`b`"]);
    sandbox.refuse(&format!("run {FULL} --input a=a.npy --input a=b.npy"), 2, &["given twice"]);
}

#[test]
fn mistakes_are_explained() {
    let sandbox = compiled();
    sandbox.write("short.bin", [0; 48]);
    sandbox.write("cut.nvdla", &sandbox.read("full.nvdla")[..200]);
    sandbox.write_npy("hwc.npy", &[4, 4, 3], &levels());
    for (arguments, words) in [
        ("run small.nvdla --input i8.npy", &["no target", "`--target nvdla-small`"][..]),
        ("bench full.nvdla", &["no target", "`--target nvdla-full`"]),
        ("run small.nvdla --target nvdla-large --input i8.npy", &["not for nvdla-large", "`--target nvdla-small`"]),
        ("run full.nvdla --target nvdla-small --input f32.npy", &["32-byte atoms", "`--target nvdla-full`"]),
        ("run full.nvdla --target orin --input f32.npy", &["open NVDLA", "orin"]),
        (&format!("run {SMALL} --input short.bin --save out.npz"), &["short.bin", "48 bytes", "takes 128"]),
        (&format!("run {SMALL} --input f32.npy"), &["takes i8", "step"]),
        (&format!("run {SMALL} --input hwc.npy"), &["takes 1x3x4x4", "4x4x3"]),
        (&format!("run {SMALL} --input i8.npy --save small.nvdla"), &["reads that file"]),
        (&format!("run {SMALL} --input i8.npy --precision fp16 --fallback cpu"), &["`--precision`", "`--fallback`"]),
        ("inspect small.nvdla --graph", &["`--graph`"]),
        ("inspect cut.nvdla", &["cut.nvdla", "damaged"]),
        ("build full.nvdla -o m.engine", &["NVDLA loadable, not a model"]),
    ] {
        sandbox.refuse(arguments, 2, words);
    }
}

#[test]
fn a_complaint_is_a_negative_verdict_with_outputs() {
    let sandbox = compiled();
    edit(&sandbox, "small.nvdla", |task| match &mut task.operations[0].work {
        Work::Conv(conv, _) => conv.entry_per_slice += 1,
        other => panic!("{other:?}"),
    });
    let finished = sandbox.run("run edited.nvdla --target nvdla-small --input i8.npy --save out.npz --json");
    let document: Value = serde_json::from_str(&finished.stdout).unwrap();
    assert!(finished.status == Some(1) && finished.stderr.contains("operation 0 (CONV)"), "{}", finished.stderr);
    assert!(document["complaints"][0]["code"] == "nvdla.entries" && sandbox.path("out.npz").exists());
    assert_eq!(sandbox.run("bench edited.nvdla --target nvdla-small --seconds 0 --warmup 0").status, Some(1));
    let listed = sandbox.json("inspect edited.nvdla");
    assert_eq!(listed["targets"], json!([]));
    assert_eq!(listed["complaints"]["nvdla-small"][0]["code"], "nvdla.entries");

    edit(&sandbox, "small.nvdla", |task| task.operations[0].node.dependency_count += 1);
    sandbox.refuse("run edited.nvdla --target nvdla-small --input i8.npy", 2, &["edited.nvdla", "nvdla.deadlock"]);
}

#[test]
fn inspect_lists_what_a_driver_needs() {
    let sandbox = compiled();
    let document = sandbox.json("inspect small.nvdla");
    assert_eq!([&document["kind"], &document["targets"]], [&json!("loadable"), &json!(["nvdla-small"])]);
    let (output, conv, sdp) = (&document["outputs"][0], &document["operations"][0], &document["operations"][1]);
    assert_eq!(
        json!(["name", "dtype", "shape", "bytes", "line_stride", "surface_stride"].map(|field| &output[field])),
        json!(["conv", "i8", [1, 10, 2, 2], 64, 16, 32])
    );
    assert_eq!([&conv["engine"], &sdp["engine"]], ["CONV", "SDP"]);
    assert_eq!([&conv["input"], &conv["banks"]["entries_per_row"]], [&json!([3, 4, 4]), &json!(4)]);
    assert_eq!([&conv["reads"][0], &sdp["writes"][0]], [&document["inputs"][0]["memory"], &output["memory"]]);
    assert_eq!(document["memory"][conv["reads"][1].as_u64().unwrap() as usize]["role"], "constants");
    let text = sandbox.succeed("inspect small.nvdla").stdout;
    ["1x10x2x2", "16, 32", "int8 kernel 3x3", "dep_graph"]
        .iter()
        .for_each(|word| assert!(text.contains(word), "{text}"));
}

#[test]
fn bench_keeps_the_two_times_apart() {
    let (sandbox, command) = (compiled(), format!("bench {SMALL} --seconds 0 --warmup 0"));
    let document = sandbox.json(&command);
    let estimate = &document["estimate"];
    // 4 pixels, 9 taps and 2 groups of kernels, at 1 GHz.
    assert_eq!([&estimate["latency_ms"], &estimate["operations"][0]["latency_ms"]], [72e-6, 72e-6]);
    assert_eq!([&estimate["clock_mhz"], &estimate["dram_gb_per_second"]], [1000.0, 8.0]);
    assert!(document["median_ms"].as_f64() > Some(0.0) && document["profile"][0]["ms"].as_f64() > Some(0.0));
    let text = sandbox.succeed(&command).stdout;
    ["hardware ms", "simulation ms", "1000 MHz"].iter().for_each(|word| assert!(text.contains(word), "{text}"));
    let engine = "bench m.prototxt --target nvdla-small --precision int8 --seconds 0 --warmup 0";
    assert_eq!(sandbox.json(engine)["estimate"]["latency_ms"], 72e-6);
}

/// A folder of NVIDIA's files, in the data that `TENON_DATA` names.
fn published(folder: &str) -> Option<PathBuf> {
    let Some(data) = env::var_os("TENON_DATA") else {
        // Unlike `eprintln!`, this is not captured.
        _ = writeln!(io::stderr(), "skipped: nvdla/{folder} needs TENON_DATA");
        return None;
    };
    Some(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(data).join("nvdla").join(folder))
}

#[test]
fn nvidias_buffers_give_the_c_models_bits() {
    let Some(folder) = published("compiled") else { return };
    let sandbox = Sandbox::new();
    for (variant, target, atom) in [
        ("lenet/nv_small-int8-fast-math", "nvdla-small", 8),
        ("resblock/nv_full-fp16-fast-math", "nvdla-full", 32),
        ("image_conv7x7_s2/nv_full-int8-fast-math", "nvdla-full", 32),
    ] {
        let read = |ending: &str| fs::read(folder.join(format!("{variant}.{ending}"))).unwrap();
        ["nvdla", "in.bin"].iter().for_each(|ending| sandbox.write(&format!("v.{ending}"), read(ending)));
        let output = sandbox.output(&format!("run v.nvdla --target {target} --input v.in.bin --exact"));
        let (golden, size) = (read("out.bin"), output.dtype().size());
        let (pixels, per_atom) = (output.shape()[2] * output.shape()[3], atom / size);
        let element = |index: usize| {
            let (channel, pixel) = (index / pixels, index % pixels);
            &golden[(channel / per_atom * pixels + pixel) * atom + channel % per_atom * size..][..size]
        };
        let expected: Vec<u8> = (0..output.ty().elements()).flat_map(element).copied().collect();
        assert_eq!(output, Tensor::from_bytes(output.dtype(), output.shape(), expected).unwrap(), "{variant}");
    }
}

#[test]
fn a_picture_fills_three_channels_of_an_image_input() {
    let Some(folder) = published("compiled/image_conv3x3") else { return };
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(1));
    sandbox.write("small.nvdla", fs::read(folder.join("nv_small-int8-fast-math.nvdla")).unwrap());
    let pixels: Vec<u8> = (0..300).map(|_| random.u8(..128)).collect();
    let line = |line: &[u8]| Vec::from_iter(line.chunks(3).flat_map(|rgb| [rgb[0], rgb[1], rgb[2], 0]).chain([0; 24]));
    sandbox.write("x.bin", Vec::from_iter(pixels.chunks(30).flat_map(line)));
    sandbox.write("x.ppm", [b"P6 10 10 255\n", &pixels[..]].concat());
    let [picture, raw] = ["x.ppm", "x.bin"].map(|input| sandbox.output(&format!("run {SMALL} --input {input}")));
    assert_eq!(picture, raw);
}

#[test]
fn an_old_test_loadable_brings_its_own_input() {
    let Some(folder) = published("regression/PDP_L0_0") else { return };
    let sandbox = Sandbox::new();
    sandbox.write("fbuf", fs::read(folder.join("PDP_L0_0_fbuf")).unwrap());
    assert_eq!(sandbox.json("inspect fbuf")["old_layout"], true);
    const HEADER: usize = 36;
    let golden = fs::read(folder.join("o_000000.dimg")).unwrap();
    assert_eq!(sandbox.output("run fbuf --target nvdla-full").bytes(), &golden[HEADER..]);
}
