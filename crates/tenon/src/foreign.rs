//! Recognises the engines of TensorRT, which users will try to load.

use tenon_ir::{Error, Result};

/// For tenon's own crates; not part of the stable interface.
#[doc(hidden)]
pub fn refuse_tensorrt(contents: &[u8]) -> Result<()> {
    let has_magic = |bytes: &[u8]| bytes.starts_with(b"ptrt") || bytes.starts_with(b"ftrt");
    // Ultralytics puts a length and that much JSON first.
    let with_notes = contents.split_first_chunk().filter(|(_, rest)| rest.starts_with(b"{"));
    let after_notes = with_notes.and_then(|(length, rest)| rest.get(u32::from_le_bytes(*length) as usize..));
    if !has_magic(contents) && !after_notes.is_some_and(has_magic) {
        return Ok(());
    }
    let message = "this is a TensorRT engine, and not a model or an engine of tenon's: its format is closed, and \
                   only the release of TensorRT that built it can read it";
    Err(Error::input("engine.tensorrt", message)
        .help("build again from the ONNX, Caffe or UFF model that it was made of"))
}
