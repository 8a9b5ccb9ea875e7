//! Model, tensor and picture files.
//!
//! An importer walks its own format and calls the helpers in `lower`, which know no format.

mod attributes;
mod lower;
mod onnx;
mod options;
mod outline;
pub mod pictures;
mod refusals;
pub mod tensors;

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use tenon_ir::{Error, Graph, Result, file, verify};

pub use onnx::operators as onnx_operators;
pub use options::ImportOptions;
pub use outline::{DeclaredTensor, Outline};

/// Reads a model of any known format. The graph is verified and has no dead code.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Graph> {
    let import = || {
        let mut graph = match open(path)? {
            Model::Onnx(model) => onnx::import(&model, path, options)?,
        };
        graph.remove_dead_code();
        verify(&graph).map(|()| graph)
    };
    import().map_err(|error| error.file(path).help(EXPORT_AGAIN))
}

/// What a model declares. This works even if it has open dimensions or unsupported operators.
pub fn outline(path: &Path) -> Result<Outline> {
    match open(path).map_err(|error| error.file(path))? {
        Model::Onnx(model) => Ok(onnx::outline(&model)),
    }
}

const EXPORT_AGAIN: &str = "the model is not well formed; export it again";

enum Model {
    Onnx(onnx::Model),
}

fn open(path: &Path) -> Result<Model> {
    let bytes = read(path)?;
    if onnx::recognises(&bytes) {
        return onnx::decode(bytes).map(Model::Onnx);
    }
    Err(match bytes.is_empty() {
        true => Error::input("model.format", "the file is empty").help("copy or export the model again"),
        false => Error::input("model.format", "this is not a model in a known format").help("give an ONNX file"),
    })
}

fn read(path: &Path) -> Result<bytes::Bytes> {
    file::read(path).map_err(|error| error.help("check the file's path and permissions"))
}

fn write(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    file::write_atomically(path, fill).map_err(|error| error.help("check that the folder exists, and can be written"))
}
