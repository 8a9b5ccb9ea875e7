//! NVIDIA's command lines, on small networks. `tests/trtexec_models.py` has the published ones.

mod dla;
mod driveworks;
mod files;
mod formats;
mod tables;
mod trtexec;
mod uff;

use serde_json::Value;

use crate::onnx;
use crate::sandbox::{Finished, Sandbox};

/// Keeps the modern style from timing for seconds.
const QUICK: &str = "--duration=0 --warmUp=0";

/// Only `prob` misses Xavier's DLA. The file's batch is not the one that runs.
const CLASSIFIER: &str = "input: 'data' input_shape { dim: [10, 3, 8, 8] }
layer { name: 'conv1' type: 'Convolution' bottom: 'data' top: 'conv1' convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
layer { name: 'relu1' type: 'ReLU' bottom: 'conv1' top: 'conv1' }
layer { name: 'ip' type: 'InnerProduct' bottom: 'conv1' top: 'ip' inner_product_param { num_output: 5 } }
layer { name: 'prob' type: 'Softmax' bottom: 'ip' top: 'prob' }";

/// Holds `net.prototxt`, and `relu.onnx` with an open batch of three numbers.
fn with_models() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("net.prototxt", CLASSIFIER);
    sandbox.write("relu.onnx", onnx::relu("Nx3"));
    sandbox
}

fn raw(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl Finished {
    fn log(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    fn says(&self, phrases: &[&str]) -> &Self {
        phrases.iter().for_each(|phrase| assert!(self.log().contains(phrase), "no `{phrase}` in:\n{}", self.log()));
        self
    }

    #[track_caller]
    fn never_says(&self, phrase: &str) -> &Self {
        assert!(!self.log().contains(phrase), "`{phrase}` is in:\n{}", self.log());
        self
    }

    /// The number that follows a phrase.
    #[track_caller]
    fn figure(&self, phrase: &str) -> f64 {
        self.says(&[phrase]).stdout.split_once(phrase).unwrap().1.split(' ').next().unwrap().parse().unwrap()
    }
}

impl Sandbox {
    #[track_caller]
    fn trtexec(&self, flags: &str) -> Finished {
        self.succeed(&format!("trtexec {flags} {QUICK}"))
    }

    #[track_caller]
    fn fails(&self, arguments: &str, status: i32, phrases: &[&str]) -> Finished {
        let finished = self.run(arguments);
        assert_eq!(finished.status, Some(status), "{arguments}: {}", finished.log());
        finished.says(phrases).never_says("PASSED");
        finished
    }

    #[track_caller]
    fn exported(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Puts the program in the folder under another name, and runs it so.
    #[cfg(unix)]
    fn linked(&self, name: &str) -> std::process::Command {
        if !self.path(name).exists() {
            std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_tenon"), self.path(name)).unwrap();
        }
        let mut command = std::process::Command::new(self.path(name));
        command.current_dir(self.path("")).env("CUDA_VISIBLE_DEVICES", "");
        command
    }
}
