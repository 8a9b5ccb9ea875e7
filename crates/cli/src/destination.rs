//! Checks on the files that a command will write, made before it writes any.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use tenon::{Error, Result};
use tenon_ir::file::{self, has_extension};

/// Refuses a path that cannot be written, or that leads to one of the files in `read`.
pub fn check<'a>(path: &Path, read: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let refuse = |cause: String, help: &str| {
        Err(Error::input("file.write", format!("cannot be written: {cause}")).file(path).help(help))
    };
    if identity(path).is_some_and(|target| read.into_iter().any(|source| identity(source).as_ref() == Some(&target))) {
        return refuse("this command reads that file".into(), "choose another name");
    }
    if is_stream(path) {
        let cause = "it is one of this command's open streams, and a result replaces its whole file";
        return refuse(cause.into(), "give the name of a file that nothing is redirected to");
    }
    if let Err(cause) = file::replaceable(path) {
        return refuse(cause.to_string(), "give the name of a file that is new, or can be written");
    }
    // A link into a folder that is missing has no place.
    let target =
        file::place(path).ok().or_else(|| Some(path.with_file_name(path.read_link().ok()?))).unwrap_or(path.into());
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    match tempfile::tempfile_in(folder) {
        Ok(_) => Ok(()),
        Err(cause) => refuse(
            format!("no file can be made in `{}`: {}", folder.display(), cause.kind()),
            "check that the folder exists, and can be written",
        ),
    }
}

/// Paths cannot tell two spellings on a disk that ignores case, or one folder that is mounted twice.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    fs::metadata(path).ok().map(|found| (found.dev(), found.ino()))
}

#[cfg(not(unix))]
fn identity(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok()
}

/// Whether a path names a descriptor, or leads to the file that the standard output or error goes to.
fn is_stream(path: &Path) -> bool {
    let same = |first: &Path, second: &str| {
        fs::canonicalize(first).is_ok_and(|first| fs::canonicalize(second).is_ok_and(|second| first == second))
    };
    path.parent().is_some_and(|folder| same(folder, "/dev/fd"))
        || ["/dev/stdout", "/dev/stderr"].into_iter().any(|stream| path == stream || same(path, stream))
}

/// Whether what is written there is thrown away.
pub fn is_null(path: &Path) -> bool {
    fs::canonicalize(path).is_ok_and(|path| path == Path::new("/dev/null"))
}

/// The files need not exist.
pub fn is_same_place(first: &Path, second: &Path) -> bool {
    file::place(first).ok() == file::place(second).ok()
}

/// As [`check`] for each of `written`, which must also be different files.
pub fn check_all(written: &[PathBuf], read: &[PathBuf]) -> Result<()> {
    let mut places = HashSet::new();
    written.iter().try_for_each(|path| {
        check(path, read.iter().map(PathBuf::as_path))?;
        let clash = || Error::input("file.write", "two results would go to this one file").file(path);
        Error::all((!places.insert(file::place(path).ok())).then(|| clash().help("choose another name for one")))
    })
}

pub fn check_extension(path: &Path, flag: &str, extension: &str) -> Result<()> {
    match has_extension(path, extension) {
        true => Ok(()),
        false => Err(Error::input("option", format!("`{flag}` writes only .{extension} files"))
            .file(path)
            .help(format!("end the name with .{extension}"))),
    }
}

/// For a result that may have any name. A slip of the shell's completion must not cost a model.
pub fn spare_models(path: &Path) -> Result<()> {
    // A link is written through.
    let target = fs::canonicalize(path).unwrap_or(path.into());
    let is_model = |extension: &&str| has_extension(path, extension) || has_extension(&target, extension);
    if ["onnx", "prototxt", "caffemodel", "pb", "uff"].iter().any(is_model) {
        let refusal = Error::input("file.write", "it has a model's name, or leads to a file that has one");
        return Err(refusal.file(path).help("choose another name"));
    }
    Ok(())
}

/// A temporary folder. It may hold trained weights, so only the user may look inside.
pub fn private_folder() -> Result<tempfile::TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("tenon").tempdir().map_err(|cause| {
        Error::input("file.write", format!("no temporary folder can be made: {cause}"))
            .help("set TMPDIR to a folder that can be written")
    })
}
