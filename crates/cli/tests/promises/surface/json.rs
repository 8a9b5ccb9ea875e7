//! The fields and types of every command's JSON, and its exit status, from command lines that show them.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;
use tenon::{DType, Definition, Op, Tensor};

use super::{Facts, hold_to_record};
use crate::in_checkout;
use crate::sandbox::Sandbox;
use crate::stored::networks::{ramp, small};

/// Objects whose keys are the user's names.
const BY_NAME: [&str; 4] = ["operators", "layer_precisions", "scales", "complaints"];
/// Texts that scripts compare.
const IDENTIFIERS: [&str; 8] = ["kind", "code", "grade", "device", "dtype", "precision", "direction", "judged"];
/// What `doctor` finds on this machine.
const VARYING: [&str; 5] = ["gpu", "driver", "nvrtc", "findings", "jetson"];

/// Each with its exit status. Later ones read what earlier ones wrote.
const LINES: &[(i32, &str)] = &[
    (0, "calibrate small.onnx --data samples -o small.cache --target orin"),
    (0, "build small.onnx -o a.engine --shape 1x3x8x8 --shape 1x3x4x4 --batch 1:1:4 --layer-precision head=fp32"),
    (0, "build small.onnx -o b.engine --data samples --error-budget 0.5 --no-self-test"),
    (0, "build small.onnx -o c.engine --precision int8 --calibration small.cache"),
    (0, "build mixed.onnx -o dla.engine --target xavier@7.1 --fallback cpu"),
    (0, "build small.onnx -o small.nvdla --target nvdla-full --standalone"),
    (0, "run a.engine --input x.npy --save out.npz --save-tensors all.npz --self-test"),
    (0, "run small.onnx --input road.png --scale 1/255 --mask mask.png --mask-channels first --labels labels.txt"),
    (0, "run scores.onnx --input x.npy --top 2 --labels labels.txt"),
    (0, "run boxes.onnx --input road.png --scale 1/255 --threshold 0.1 --draw boxes.png --labels labels.txt"),
    (0, "run dla.engine --input x.npy"),
    (0, "run small.nvdla --target nvdla-full --input half.npy --save raw.npz"),
    (0, "bench a.engine --seconds 0.01 --warmup 0 --shape 3x3x8x8"),
    (0, "bench small.onnx --seconds 0.01 --warmup 0 --precision int8 --layer-precision head=fp32"),
    (0, "bench dla.engine --seconds 0.01 --warmup 0"),
    (0, "bench small.nvdla --target nvdla-full --seconds 0.01 --warmup 0"),
    (0, "inspect small.onnx --graph"),
    (0, "inspect unknown.prototxt"),
    (0, "inspect a.engine"),
    (0, "inspect dla.engine"),
    (0, "inspect small.nvdla"),
    (0, "inspect small.cache"),
    (0, "check small.onnx --target orin --precision int8"),
    (1, "check mixed.onnx --target xavier@7.1 --log board.log"),
    (1, "check wide.onnx --target xavier@7.1"),
    (1, "check tail.onnx --target xavier@7.1"),
    (1, "check mixed.onnx --target nvdla-full"),
    (0, "eval small.onnx --data samples --precision int8 --calibration small.cache"),
    (0, "eval scores.onnx --data samples --truth truth.txt --precision int8 --calibration scores.cache"),
    (0, "eval pixels.onnx --data samples --target orin --fallback cpu"),
    (0, "eval boxes.onnx --data samples --target orin --fallback cpu"),
    (0, "fit deconv.onnx --target xavier@7.1 -o fitted.onnx"),
    (0, "fit small.onnx --target orin --precision int8 --calibration small.cache -o int8.onnx"),
    (0, "fit mixed.onnx --target xavier@7.1 --split -o parts.onnx"),
    (1, "fit mixed.onnx --target xavier@7.1 -o none.onnx"),
    (0, "compare a.engine --input x.npy --against all.npz"),
    (1, "compare small.onnx --input x.npy --against zeros.npy"),
    (0, "reduce small.onnx -o reduced.onnx --check ./check.sh"),
    (0, "convert small.onnx -o converted.onnx"),
    (0, "scrub scores.onnx -o scrubbed.onnx --rename --check ./check.sh"),
    (0, "scrub small.onnx -o kept.onnx --keep body/input2"),
    (0, "bundle small.onnx -o kit --target orin"),
    (0, "doctor"),
    (1, "doctor --root board"),
    (0, "completions bash"),
    (1, "build mixed.onnx -o no.engine --target xavier@7.1"),
    (2, "build unknown.prototxt -o no.engine"),
    (2, "build"),
    (3, "run small.onnx --input x.npy --device cuda"),
];

const TRTEXEC: &str = "trtexec --onnx=small.onnx --duration=0 --warmUp=0 --exportOutput=output.json \
    --exportTimes=times.json --exportProfile=profile.json --exportLayerInfo=layers.json --profilingVerbosity=detailed";
const FILES: [&str; 5] = ["output.json", "times.json", "profile.json", "layers.json", "kit/bundle.json"];

fn describe(path: &str, key: &str, value: &Value, facts: &mut Facts) {
    let kind = match value {
        Value::Null => "null".into(),
        Value::Bool(_) => "boolean".into(),
        Value::Number(number) => if number.is_f64() { "number" } else { "integer" }.into(),
        Value::String(text) if IDENTIFIERS.contains(&key) => format!("\"{text}\""),
        Value::String(_) => "string".into(),
        Value::Array(items) => {
            items.iter().for_each(|item| describe(&format!("{path}[]"), "", item, facts));
            "array".into()
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                let name = if BY_NAME.contains(&key) { "*" } else { name };
                describe(&format!("{path}.{name}"), name, field, facts);
            }
            "object".into()
        }
    };
    facts.insert(format!("{path}: {kind}"));
}

/// A convolution of the input `x`, and then these layers.
fn save_model(sandbox: &Sandbox, name: &str, layers: &[&dyn Fn(tenon::Value) -> Op]) {
    let mut net = Definition::new();
    let x = net.input("x", DType::F32, &[1, 3, 8, 8]).unwrap();
    let mut last = net.add("first", Op::conv(x, ramp(&[4, 3, 1, 1]), None)).unwrap();
    for (index, layer) in layers.iter().enumerate() {
        last = net.add(&format!("layer{index}"), layer(last)).unwrap();
    }
    net.output(last).unwrap();
    net.finish().unwrap().save_onnx(sandbox.path(name), Some(11)).unwrap();
}

fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    small(1.0).finish().unwrap().save_onnx(sandbox.path("small.onnx"), Some(11)).unwrap();
    let (conv, refused) = (|x| Op::conv(x, ramp(&[4, 4, 3, 3]), None), |x| Op::new("Atan", &[x]));
    save_model(&sandbox, "mixed.onnx", &[&refused, &conv]);
    save_model(&sandbox, "wide.onnx", &[&|x| conv(x).padding(&[40, 40])]);
    save_model(&sandbox, "pixels.onnx", &[]);
    save_model(&sandbox, "tail.onnx", &[&conv, &refused]);
    save_model(
        &sandbox,
        "deconv.onnx",
        &[&|x| Op::deconv(x, ramp(&[4, 4, 4, 4]), None).stride(&[2, 2]).padding(&[1, 1])],
    );
    save_model(&sandbox, "scores.onnx", &[&|x| Op::max_pool(x, &[8, 8]), &|x| Op::reshape(x, &[1, 4])]);
    let row = Tensor::new(&[7], vec![0f32, 1.0, 0.9, 0.1, 0.1, 0.6, 0.6]).unwrap();
    let to_row = |x| Op::conv(x, Tensor::new(&[7, 4, 8, 8], vec![0f32; 7 * 256]).unwrap(), Some(row.clone()));
    save_model(&sandbox, "boxes.onnx", &[&to_row, &|x| Op::reshape(x, &[1, 1, 1, 7])]);
    let unknown = "input: 'x' input_shape { dim: [1, 2] } layer { name: 'odd' type: 'Odd' bottom: 'x' top: 'y' }";
    sandbox.write("unknown.prototxt", unknown);
    sandbox
}

fn add_data(sandbox: &Sandbox) {
    fs::create_dir(sandbox.path("samples")).unwrap();
    let x = ramp(&[1, 3, 8, 8]);
    ["x.npy", "samples/a.npy"].iter().for_each(|name| sandbox.write_npy(name, x.shape(), &x.to_f32()));
    tenon_formats::tensors::write_npy(&sandbox.path("half.npy"), &x.cast(DType::F16)).unwrap();
    sandbox.write_npy("zeros.npy", &[1, 4, 4, 4], &[0f32; 64]);
    fs::copy(in_checkout("examples/road/road.png"), sandbox.path("road.png")).unwrap();
    for (name, text) in [
        ("labels.txt", "a\nb\nc\nd\n"),
        ("check.sh", "#!/bin/sh\n! grep -q MaxPool \"$1\"\n"),
        ("truth.txt", "a.npy 1\n"),
        (
            "board.log",
            "[W] [TRT] Default DLA is enabled but layer first is not supported on DLA, falling back to GPU.\n",
        ),
        ("board/proc/device-tree/model", "NVIDIA Jetson Developer Kit\0"),
        ("board/proc/device-tree/compatible", "nvidia,p3509-0000+p3668-0000\0nvidia,tegra194\0"),
        ("board/etc/nv_tegra_release", "# R32 (release), REVISION: 4.3, GCID: 1, EABI: aarch64\n"),
        ("board/etc/nvpmodel.conf", "< POWER_MODEL ID=0 NAME=MAXN >\n"),
        ("board/proc/sys/kernel/osrelease", "4.9.140-tegra\n"),
        ("board/dev/nvhost-ctrl-nvdla0", ""),
        ("board/var/lib/dpkg/status", "Package: libnvinfer7\nStatus: hold ok installed\nVersion: 7.1.3-1+cuda\n\n"),
        ("board/var/lib/nvpmodel/status", "pmode:0000 fmode:quiet"),
    ] {
        fs::create_dir_all(sandbox.path(name).parent().unwrap()).unwrap();
        sandbox.write(name, text);
    }
    fs::set_permissions(sandbox.path("check.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.succeed("calibrate scores.onnx --data samples -o scores.cache");
}

#[test]
fn every_command_keeps_its_fields() {
    let (sandbox, mut facts, mut faults) = (with_models(), Facts::new(), Vec::new());
    add_data(&sandbox);
    for &(status, line) in LINES {
        let finished = sandbox.run(&format!("{line} --json"));
        if finished.status != Some(status) {
            faults.push(format!("`{line}` exits {:?}, not {status}: {}", finished.status, finished.stderr));
        }
        let mut document: Value = serde_json::from_str(&finished.stdout).unwrap();
        if line == "doctor" {
            VARYING.iter().for_each(|&field| *document.get_mut(field).unwrap() = Value::Null);
        }
        if status == 3 {
            // Whether the driver or the GPU is missing.
            document["error"]["diagnostics"] = Value::Array(Vec::new());
        }
        let command = if document["error"].is_object() { "failure" } else { line.split(' ').next().unwrap() };
        describe(command, "", &document, &mut facts);
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    sandbox.succeed(TRTEXEC);
    FILES.iter().for_each(|name| describe(name, "", &serde_json::from_slice(&sandbox.read(name)).unwrap(), &mut facts));
    hold_to_record("json", &facts);
}
