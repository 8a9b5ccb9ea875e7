//! The names of classes.

use std::path::Path;

use tenon::{Error, Result};
use tenon_ir::file;

/// The file may be a list of one name a line, or an SSD label map.
pub fn read(path: &Path) -> Result<Vec<String>> {
    let bytes = file::read(path).map_err(|error| error.help("check the file's path and permissions"))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let lines = || text.trim_end().lines().flat_map(|line| line.trim().split('\r'));
    // UTF-16 with no byte order mark can be valid UTF-8, but is full of zeros.
    if is_malformed || text.contains('\0') {
        let line = 1 + lines().take_while(|line| !line.contains([char::REPLACEMENT_CHARACTER, '\0'])).count();
        return Err(Error::input("labels.encoding", format!("line {line} is not {} text", encoding.name()))
            .file(path)
            .help("save the file as UTF-8"));
    }
    match tenon_formats::label_map(&bytes) {
        Some(names) => names.map_err(|error| error.file(path)),
        None => Ok(lines().map(|line| line.trim().into()).collect()),
    }
}
