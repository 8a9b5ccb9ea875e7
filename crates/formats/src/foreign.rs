//! Files that users mistake for a model, its weights or an array.

use tenon_ir::{Error, Result};

/// What `torch.save` wrote first before it took to archives: a pickle of one fixed number.
const OLD_TORCH_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
pub(crate) const NPY_MAGIC: &[u8] = b"\x93NUMPY";
pub(crate) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// Whether `torch.save` or `torch.jit.save` wrote it. Nothing is unpickled.
pub(crate) fn is_pytorch(bytes: &[u8]) -> bool {
    let is_old = bytes.starts_with(b"\x80") && bytes.get(2..).is_some_and(|rest| rest.starts_with(OLD_TORCH_MAGIC));
    is_old || archive_has(bytes, "/data.pkl")
}

/// Whether it is a zip archive, with a member whose name ends so.
fn archive_has(bytes: &[u8], ending: &str) -> bool {
    let has_member = |archive: zip::ZipArchive<_>| archive.file_names().flatten().any(|name| name.ends_with(ending));
    bytes.starts_with(ZIP_MAGIC) && zip::ZipArchive::new(std::io::Cursor::new(bytes)).is_ok_and(has_member)
}

fn is_timing_cache(bytes: &[u8]) -> bool {
    let head = String::from_utf8_lossy(&bytes[..bytes.len().min(64)]);
    head.contains('{') && head.contains("\"tenon-timing-cache\"")
}

/// Explains a file of another framework, or one that is still packed.
pub(crate) fn refuse_as_model(bytes: &[u8]) -> Result<()> {
    let (what, help) = match bytes {
        _ if is_pytorch(bytes) => {
            ("a PyTorch checkpoint, which only PyTorch can run", "load it there, and write it with `torch.onnx.export`")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', b'"', ..] => (
            "a safetensors file, which holds weights but no network",
            "load it into its model, and write that with `torch.onnx.export`",
        ),
        [_, _, 0, 0, b'T', b'F', b'L', b'3', ..] => ("a TensorFlow Lite model", "convert it to ONNX with tf2onnx"),
        _ if bytes.starts_with(b"\x89HDF") => (
            "an HDF5 file, as Keras saves",
            "convert a Keras model to ONNX with tf2onnx; save Caffe's weights as a binary caffemodel",
        ),
        _ if bytes.starts_with(NPY_MAGIC) || archive_has(bytes, ".npy") => {
            ("a NumPy file, which holds only arrays", "tenon takes those as `--input`, not as a model or its weights")
        }
        _ if bytes.starts_with(ZIP_MAGIC) || bytes.starts_with(b"\x1f\x8b\x08") => {
            ("a zip or gzip archive, not a model", "unpack it, and give the model that is inside")
        }
        _ if is_timing_cache(bytes) => ("a timing cache", "give it to `tenon build` with `--timing-cache`"),
        _ => return Ok(()),
    };
    Err(Error::input("model.format", format!("this is {what}")).help(help))
}
