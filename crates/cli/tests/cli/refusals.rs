//! Bad input ends with the right status, the cause and a way out, and writes nothing.

use crate::onnx;
use crate::sandbox::Sandbox;

fn built() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("1x3x2x2"));
    sandbox.write_npy("x.npy", &[1, 3, 2, 2], &[1f32; 12]);
    sandbox.succeed("build m.onnx -o m.engine");
    sandbox
}

#[test]
fn cuda_with_no_gpu_exits_3() {
    let sandbox = built();
    for command in ["build m.onnx -o new.engine", "run m.onnx --input x.npy --save y.npz", "bench m.onnx"] {
        sandbox.refuse(&format!("{command} --device cuda"), 3, &["error[cuda"]);
    }
}

#[test]
fn damaged_files() {
    let sandbox = built();
    for name in ["m.onnx", "m.engine", "x.npy"] {
        let whole = sandbox.read(name);
        sandbox.write(&format!("cut-{name}"), &whole[..whole.len() - 9]);
    }
    sandbox.refuse("build cut-m.onnx -o m.engine", 2, &["cut-m.onnx", "truncated"]);
    for file in ["cut-m.onnx", "cut-m.engine"] {
        sandbox.refuse(&format!("run {file} --input x.npy --save y.npz"), 2, &[file, "truncated"]);
        sandbox.refuse(&format!("bench {file}"), 2, &[file, "truncated"]);
        sandbox.refuse(&format!("inspect {file}"), 2, &[file, "truncated"]);
    }
    sandbox.refuse("run m.engine --input cut-x.npy --save y.npz", 2, &["cut-x.npy", "48 bytes"]);

    let mut flipped = sandbox.read("m.engine");
    flipped[60] ^= 1;
    sandbox.write("flipped.engine", flipped);
    sandbox.refuse("run flipped.engine --input x.npy", 2, &["checksum"]);
    sandbox.write("empty", "");
    sandbox.refuse("inspect empty", 2, &["the file is empty"]);
    sandbox.refuse("inspect absent", 2, &["absent", "cannot be read"]);
}

#[test]
fn inputs_of_the_wrong_shape_or_type() {
    let sandbox = built();
    sandbox.write_npy("wide.npy", &[1, 3, 2, 3], &[1f32; 18]);
    sandbox.write_npy("whole.npy", &[1, 3, 2, 2], &[1i64; 12]);
    sandbox.write("short.bin", [0; 47]);
    for file in ["m.onnx", "m.engine"] {
        let run = |input: &str| format!("run {file} --save y.npz --input {input}");
        sandbox.refuse(&run("wide.npy"), 2, &["wide.npy", "takes 1x3x2x2", "--shape x=1x3x2x3"]);
        sandbox.refuse(&run("whole.npy"), 2, &["takes f32", "given i64", "convert"]);
        sandbox.refuse(&run("short.bin"), 2, &["47 bytes", "48"]);
    }
}

#[test]
fn unknown_operators_are_all_listed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::model(&[("x", "1x2")], &[("Frob", &["x"], "first"), ("Twirl", &["x"], "second")]));
    sandbox.refuse("build m.onnx -o m.engine", 2, &["Frob", "`first`", "Twirl", "`second`", "--output"]);
}

#[test]
fn an_open_dimension_must_be_set() {
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", onnx::relu("batchx2"));
    sandbox.refuse("build m.onnx -o m.engine", 2, &["batch", "--shape x=1x2"]);
    sandbox.refuse("bench m.onnx", 2, &["batch", "--shape x=1x2"]);
}

#[test]
fn options_that_contradict_an_engine() {
    let sandbox = built();
    let run = "run m.engine --input x.npy";
    sandbox.succeed(&format!("{run} --device cpu --precision fp32 --shape 1x3x2x2 --output y"));
    for option in ["--device cuda", "--precision fp16", "--shape 2x3x2x2", "--shape z=1x3x2x2", "--output x"] {
        sandbox.refuse(&format!("{run} {option}"), 2, &[option, "was built for"]);
    }
    sandbox.refuse("inspect m.engine --shape 2x3x2x2", 2, &["was built for x=1x3x2x2"]);
    sandbox.refuse("build m.engine -o other.engine", 2, &["an engine, not a model"]);
}

#[test]
fn options_that_make_no_sense() {
    let sandbox = built();
    for seconds in ["-1", "nan", "inf", "1e99"] {
        sandbox.refuse(&format!("bench m.engine --seconds {seconds}"), 2, &["finite number of seconds"]);
    }
    let none = sandbox.run("bench m.engine --threads 0");
    assert!(none.status == Some(2) && none.stderr.contains("threads must be from 1"), "{}", none.stderr);
    sandbox.refuse("build m.onnx -o e --shape 1x0", 2, &["positive whole numbers"]);
    sandbox.refuse("build m.onnx -o e --device cpu --gpu-arch sm_87", 2, &["--device cuda"]);
    sandbox.refuse("run m.engine --input x.npy --scale 1/255", 2, &["`--scale`", "no input is a picture"]);
    sandbox.refuse("run m.engine --input x.npy --scale 1/0", 2, &["finite"]);
    sandbox.refuse("run m.engine --input x.npy --top 3", 2, &["1x3x2x2", "--mask"]);
    sandbox.refuse("run m.engine --input x.npy --from y", 2, &["--labels"]);
}

#[test]
fn one_bad_destination_stops_all_writing() {
    let sandbox = built();
    let run = "run m.engine --input x.npy";
    sandbox.refuse(&format!("{run} --mask m.png --save absent/y.npz"), 2, &["absent", "folder exists"]);
    sandbox.refuse(&format!("{run} --mask m.png --save y.npy"), 2, &["end the name with .npz"]);
    sandbox.refuse(&format!("{run} --mask m.txt --save y.npz"), 2, &["end the name with .png"]);
    sandbox.refuse("build m.onnx -o .", 2, &["not a regular file"]);
    sandbox.write_npy("nan.npy", &[1, 3, 2, 2], &[f32::NAN; 12]);
    sandbox.write("neg.onnx", onnx::model(&[("x", "1x3x2x2")], &[("Neg", &["x"], "y")]));
    sandbox.refuse("run neg.onnx --input nan.npy --mask m.png --save y.npz", 2, &["NaN"]);
}

#[test]
fn a_file_that_is_read_is_not_overwritten() {
    let sandbox = built();
    sandbox.refuse("build m.onnx -o ./m.onnx", 2, &["reads that file"]);
    sandbox.succeed("run m.engine --input x.npy --save y.npz --mask m.png");
    sandbox.refuse("run m.engine --input y.npz --save y.npz", 2, &["reads that file"]);
    sandbox.refuse("run m.engine --input m.png --mask m.png", 2, &["reads that file"]);
}

#[test]
fn external_weights_are_not_overwritten() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("models/data")).unwrap();
    sandbox.write("models/m.onnx", onnx::with_external_weights("data/w.bin"));
    sandbox.write("models/data/w.bin", [0; 8]);
    sandbox.refuse("build models/m.onnx -o models/data/w.bin", 2, &["reads that file"]);
    assert_eq!(sandbox.read("models/data/w.bin"), [0; 8]);
    sandbox.succeed("build models/m.onnx -o w.bin");

    sandbox.write_npy("x.npy", &[2], &[0f32; 2]);
    for (location, command) in [("w.onnx", "convert m.onnx -o"), ("w.npz", "run m.onnx --input x.npy --save")] {
        sandbox.write("m.onnx", onnx::with_external_weights(location));
        sandbox.write(location, [0; 8]);
        sandbox.refuse(&format!("{command} {location}"), 2, &["reads that file"]);
    }
}
