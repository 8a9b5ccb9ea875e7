//! Reading and writing whole files, with errors that name them.

mod download;
mod draft;
mod replace;

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::{Error, Result, mapping};
pub use download::FAILED_DOWNLOAD;
use download::refuse_failed_download;
use replace::not_regular;
pub use replace::{in_turn, place, replaceable, write_atomically};

static MAPS_WEIGHTS: AtomicBool = AtomicBool::new(false);

/// In either case, as Windows takes it.
pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// A file's contents, to look at and let go. Only the pages that are touched are read.
pub fn read(path: &Path) -> Result<Bytes> {
    read_with(path, mapping::map)
}

/// The contents of a file of weights, which stay as they are if an exporter later writes over the file.
pub fn keep(path: &Path) -> Result<Bytes> {
    read_with(path, if MAPS_WEIGHTS.load(Relaxed) { mapping::map } else { mapping::copy })
}

/// Spares [`keep`] its copy, for a process that does one job and ends.
pub fn map_weights() {
    MAPS_WEIGHTS.store(true, Relaxed);
}

fn read_with(path: &Path, contents: fn(&File) -> io::Result<Bytes>) -> Result<Bytes> {
    let read = || match fs::metadata(path)?.is_file() {
        true => contents(&File::open(path)?),
        false => Err(not_regular()),
    };
    let bytes = read().map_err(|cause| Error::input("file.read", format!("cannot be read: {cause}")).file(path))?;
    refuse_failed_download(&bytes).map(|()| bytes).map_err(|error| error.file(path))
}
