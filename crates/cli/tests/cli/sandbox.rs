//! A folder in which to run the program.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tenon::{Element, Tensor};
use tenon_formats::tensors;

pub struct Sandbox(TempDir);

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Holds a copy of the road example, where the repository has it.
    pub fn with_road() -> Self {
        let sandbox = Self::new();
        fs::create_dir_all(sandbox.path("examples/road")).unwrap();
        for name in ["road.onnx", "road.png", "road_truth.png", "labels.txt"] {
            let name = format!("examples/road/{name}");
            fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(&name), sandbox.path(&name)).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write_npy<T: Element>(&self, name: &str, shape: &[usize], values: &[T]) {
        tensors::write_npy(&self.path(name), &Tensor::new(shape, values.to_vec()).unwrap()).unwrap();
    }

    /// The arguments are split at spaces. No GPU is visible, so the tests mean the same on every machine.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command.env("CUDA_VISIBLE_DEVICES", "").env_remove("TENON_ISA").env_remove("TENON_NVRTC");
        command.env("TENON_KERNEL_CACHE", "off");
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Finished { status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> Finished {
        let finished = self.run(arguments);
        assert_eq!(finished.status, Some(0), "{arguments}: {}", finished.stderr);
        finished
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.succeed(&format!("{arguments} --json")).stdout).unwrap()
    }

    /// The first output of a `run`.
    #[track_caller]
    pub fn output(&self, arguments: &str) -> Tensor {
        self.succeed(&format!("{arguments} --save out.npz"));
        tensors::read_npz(&self.path("out.npz")).unwrap().remove(0).1
    }

    /// Checks a refusal in both text and JSON: its status, its words, a way out, and that no file has changed.
    #[track_caller]
    pub fn refuse(&self, arguments: &str, status: i32, words: &[&str]) {
        let before = self.files();
        let text = self.run(arguments);
        assert_eq!((text.status, text.stdout.as_str()), (Some(status), ""), "{arguments}: {}", text.stderr);
        for word in words.iter().chain(&["help"]) {
            assert!(text.stderr.contains(word), "{arguments}: no `{word}` in: {}", text.stderr);
        }
        let json = self.run(&format!("{arguments} --json"));
        let document: Value = serde_json::from_str(&json.stdout).unwrap();
        assert_eq!(json.status, Some(status));
        assert_eq!(document["error"]["kind"], if status == 3 { "device" } else { "input" });
        assert!(document["error"]["diagnostics"][0]["message"].is_string());
        assert!(self.files() == before, "{arguments} changed a file");
    }

    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = fs::read_dir(self.0.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }
}
