//! Replaces a file whole or not at all, and one writer at a time.

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufWriter};
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::draft::Draft;
use crate::{Error, Result};

/// More than the system follows.
const MAX_LINKS: usize = 64;

/// Where a file is or would be, through any links. Its folder must exist.
pub fn place(path: &Path) -> io::Result<PathBuf> {
    // `canonicalize` cannot follow a link to a file that is yet to be written.
    let follow = |link: &PathBuf| Some(link.with_file_name(link.read_link().ok()?));
    let path = successors(Some(std::path::absolute(path)?), follow).take(MAX_LINKS).last().unwrap_or_default();
    let (folder, name) = path.parent().zip(path.file_name()).ok_or_else(not_regular)?;
    Ok(folder.canonicalize()?.join(name))
}

/// The file that a write would replace, if there is one. A rename would not ask whether it may be replaced.
pub fn replaceable(path: &Path) -> io::Result<Option<Metadata>> {
    match fs::metadata(path) {
        _ if path.to_string_lossy().ends_with(std::path::is_separator) => Err(not_regular()),
        Ok(old) if !old.is_file() => Err(not_regular()),
        Ok(old) if old.permissions().readonly() => Err(io::Error::other("it is read-only")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

pub(super) fn not_regular() -> io::Error {
    io::Error::other("it is not a regular file")
}

/// Writes beside `path` and renames, so that a failure or a kill leaves what was there before.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> Result<()> {
    let write = || -> io::Result<()> {
        let (old, target) = (replaceable(path)?, place(path)?);
        let folder = target.parent().ok_or_else(not_regular)?;
        let draft = Draft::new(folder)?;
        old.iter().for_each(|old| draft.imitate(old));
        let mut writer = BufWriter::new(&draft.file);
        fill(&mut writer)?;
        writer.into_inner()?;
        draft.finish(folder, &target)
    };
    write().map_err(|cause| {
        Error::input("file.write", format!("cannot be written: {cause}"))
            .file(path)
            .help("check that the folder exists, can be written, and has room")
    })
}

/// Runs `update`, which reads a file and replaces it, while no other process or thread does so through this function.
pub fn in_turn<T>(path: &Path, update: impl FnOnce() -> T) -> T {
    // A lock on the file would go with it when it is replaced, and a lock file would be litter.
    let folder = place(path).ok().and_then(|path| File::open(path.parent()?).ok());
    // An update takes milliseconds. A lock that lasts is someone else's, such as that of a script around this process.
    let deadline = Instant::now() + Duration::from_secs(30);
    let is_taken = |folder: &File| matches!(folder.try_lock(), Err(TryLockError::WouldBlock));
    while folder.as_ref().is_some_and(is_taken) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    let outcome = update();
    // A child that another thread is starting shares the lock, so closing alone may not release it.
    _ = folder.map(|folder| folder.unlock());
    outcome
}
