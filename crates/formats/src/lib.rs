//! Model, tensor and picture files.
//!
//! An importer walks its own format and calls the helpers in `lower`, which know no format.

mod attributes;
mod caffe;
mod export;
mod foreign;
mod lower;
mod onnx;
mod options;
mod outline;
pub mod pictures;
mod refusals;
pub mod scrub;
mod shape_sets;
mod tensorflow;
pub mod tensors;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use tenon_ir::file::write_atomically as write;
use tenon_ir::{Error, Graph, Result, file, verify};

pub use caffe::label_map;
pub use export::{OnnxFile, export_onnx};
pub use onnx::{Draft, DraftLayer, Prefix, Prefixes};
pub use options::ImportOptions;
pub use outline::{DeclaredTensor, Outline};

/// Among the notices of a model that was given no weights.
pub const RANDOM_WEIGHTS_NOTICE: &str =
    "the weights are random, so the results mean nothing; give the trained ones with `--weights`";

/// Reads a model of any known format. The graph is verified and has no dead code.
pub fn import(path: &Path, options: &ImportOptions) -> Result<Graph> {
    let graph = keep(path).and_then(decode).and_then(|model| lower(model, path, options));
    graph.map_err(|error| error.file(path).help(EXPORT_AGAIN))
}

/// As [`import`], from a file's contents.
pub fn import_bytes(bytes: Bytes, options: &ImportOptions) -> Result<Graph> {
    let import = || match decode(bytes)? {
        Model::Onnx(model) if !onnx::external_locations(&model).is_empty() => {
            Err(Error::input("onnx.external", "the model has its weights in other files, but no folder")
                .help("load it by its path, or save it with the weights inside"))
        }
        model => lower(model, Path::new(""), options),
    };
    import().map_err(|error| error.help(EXPORT_AGAIN))
}

fn lower(model: Model, path: &Path, options: &ImportOptions) -> Result<Graph> {
    let mut graph = match model {
        Model::Caffe(model) => {
            options.weights.iter().try_for_each(|path| refuse_as_weights(path).map_err(|error| error.file(path)))?;
            caffe::import(&model, path, options)?
        }
        _ if options.weights.is_some() => {
            return Err(Error::input("option", "this model holds its own weights").help("leave out --weights"));
        }
        Model::Onnx(model) => onnx::import(&model, path, options)?,
        Model::Tensorflow(model) => tensorflow::import(&model, options)?,
    };
    graph.remove_dead_code();
    verify(&graph).map(|()| graph)
}

/// What a model declares. This works even if it has open dimensions or unsupported operators.
pub fn outline(path: &Path) -> Result<Outline> {
    read(path).and_then(outline_bytes).map_err(|error| error.file(path))
}

/// As [`outline`], from a file's contents.
pub fn outline_bytes(bytes: Bytes) -> Result<Outline> {
    match decode(bytes)? {
        Model::Onnx(model) => Ok(onnx::outline(&model)),
        Model::Caffe(model) => Ok(caffe::outline(&model)),
        Model::Tensorflow(model) => Ok(tensorflow::outline(&model)),
    }
}

/// The files that a model names as holding its weights.
pub fn external_files(path: &Path) -> Result<Vec<PathBuf>> {
    match read(path).and_then(decode).map_err(|error| error.file(path))? {
        Model::Onnx(model) => {
            Ok(onnx::external_locations(&model).into_iter().map(|name| path.with_file_name(name)).collect())
        }
        _ => Ok(Vec::new()),
    }
}

/// Each format's name, with the operators that can be imported from it.
pub fn operators() -> Vec<(&'static str, Vec<&'static str>)> {
    [vec![("onnx", onnx::operators()), ("caffe", caffe::operators())], tensorflow::operators()].concat()
}

const CHECK_PATH: &str = "check the file's path and permissions";
const EXPORT_AGAIN: &str = "the model is not well formed; export it again";

enum Model {
    Onnx(onnx::Model),
    Caffe(caffe::Model),
    Tensorflow(tensorflow::Model),
}

fn decode(bytes: Bytes) -> Result<Model> {
    foreign::refuse_as_model(&bytes)?;
    if caffe::recognises(&bytes) {
        return caffe::decode(bytes).map(Model::Caffe);
    }
    if tensorflow::recognises(&bytes) {
        return tensorflow::decode(bytes).map(Model::Tensorflow);
    }
    if onnx::recognises(&bytes) {
        return onnx::decode(bytes).map(Model::Onnx);
    }
    Err(match bytes.is_empty() {
        true => Error::input("model.format", "the file is empty").help("copy or export the model again"),
        false => Error::input("model.format", "this is not a model in a known format")
            .help("give an ONNX, Caffe prototxt, frozen GraphDef or UFF file"),
    })
}

fn refuse_as_weights(path: &Path) -> Result<()> {
    // The importer explains a file that cannot be read.
    let Ok(bytes) = file::read(path) else { return Ok(()) };
    if caffe::is_prototxt(&bytes) {
        return Err(Error::input(
            "caffe.weights",
            "this is a prototxt, which holds a model's structure, not its weights",
        )
        .help("give `--weights` the .caffemodel that training wrote"));
    }
    foreign::refuse_as_model(&bytes)
}

fn read(path: &Path) -> Result<Bytes> {
    file::read(path).map_err(|error| error.help(CHECK_PATH))
}

/// For contents that outlive the call.
fn keep(path: &Path) -> Result<Bytes> {
    file::keep(path).map_err(|error| error.help(CHECK_PATH))
}
