//! Reading and writing whole files, with errors that name them.

mod draft;

use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, BufWriter};
use std::iter::successors;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::{Error, Result, mapping};
use draft::Draft;

/// The code of the error for a Git LFS pointer or a web page.
pub const FAILED_DOWNLOAD: &str = "file.download";
/// More than the system follows.
const MAX_LINKS: usize = 64;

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
        false => Err(not_regular()),
    };
    let bytes = read().map_err(|cause| Error::input("file.read", format!("cannot be read: {cause}")).file(path))?;
    refuse_failed_download(&bytes).map(|()| bytes).map_err(|error| error.file(path))
}

/// These turn up under the name of any kind of file, and would pass for a list of labels or for raw numbers.
fn refuse_failed_download(bytes: &[u8]) -> Result<()> {
    let head = &bytes[..bytes.len().min(256)];
    let head = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
    let begins = |text: &str| head.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text.as_bytes()));
    if begins("version https://git-lfs.github.com/spec/") {
        Err(Error::input(FAILED_DOWNLOAD, "is only a Git LFS pointer to the real file")
            .help("run `git lfs install` and `git lfs pull` in its repository"))
    } else if ["<!doctype html", "<html>", "<html "].into_iter().any(begins) {
        Err(Error::input(FAILED_DOWNLOAD, "is a web page, and not the file that the page offers")
            .help("download it again by the page's Raw or Download link"))
    } else {
        Ok(())
    }
}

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

fn not_regular() -> io::Error {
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
