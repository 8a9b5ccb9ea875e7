//! Reading and writing whole files, with errors that name them.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::{Error, Result, mapping};

static MAPS_WEIGHTS: AtomicBool = AtomicBool::new(false);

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
        false => Err(io::Error::other("it is not a regular file")),
    };
    read().map_err(|cause| Error::input("file.read", format!("cannot be read: {cause}")).file(path))
}

/// Writes beside `path` and renames, so that a failure leaves what was there before.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let write = || -> io::Result<()> {
        // Renaming onto a link, a device or a pipe would replace it rather than write to it.
        let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        if fs::metadata(&target).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let folder = target.parent().unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new().prefix(".tenon").make_in(folder, |name| File::create_new(name))?;
        let mut writer = BufWriter::new(draft.as_file());
        fill(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        draft.persist(&target)?;
        Ok(())
    };
    write().map_err(|cause| Error::input("file.write", format!("cannot be written: {cause}")).file(path))
}
