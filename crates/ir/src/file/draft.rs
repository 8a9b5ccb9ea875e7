//! A file that is filled out of sight, and then takes another's place in one step.

use std::fs::{File, Metadata};
use std::io;
use std::path::Path;

use tempfile::{Builder, NamedTempFile, TempPath};

pub(super) struct Draft {
    pub file: File,
    /// With no name, a draft leaves nothing behind even if the process is killed.
    name: Option<TempPath>,
}

impl Draft {
    pub fn new(folder: &Path) -> io::Result<Self> {
        nameless::create(folder).map_or_else(|| Self::named(folder), |file| Ok(Self { file, name: None }))
    }

    fn named(folder: &Path) -> io::Result<Self> {
        let (file, name) = with_new_name(folder, |name| File::create_new(name))?.into_parts();
        Ok(Self { file, name: Some(name) })
    }

    /// Takes the owner and permissions of the file to be replaced, as far as the user and the file system allow.
    pub fn imitate(&self, old: &Metadata) {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            _ = fchown(&self.file, None, Some(old.gid()));
            _ = fchown(&self.file, Some(old.uid()), None);
        }
        _ = self.file.set_permissions(old.permissions());
    }

    pub fn finish(self, folder: &Path, target: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let name = match self.name {
            Some(name) => name,
            // A link cannot replace a file, but a rename can.
            None => with_new_name(folder, |name| nameless::link(&self.file, name))?.into_temp_path(),
        };
        Ok(name.persist(target)?)
    }
}

fn with_new_name<T>(folder: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    Builder::new().prefix(".tenon").make_in(folder, make)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    use super::{File, Path, io};

    /// `None` where the file system has no such files, as over NFS, or where they could not be named later.
    pub fn create(folder: &Path) -> Option<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(0o666)).ok()?.into();
        Path::new(&descriptor(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, descriptor(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn either_kind_replaces_the_file_only_when_finished() {
        for start in [Draft::new, Draft::named] {
            let folder = tempfile::tempdir().unwrap();
            let (folder, target) = (folder.path(), folder.path().join("file"));
            fs::write(&target, "old").unwrap();
            for (is_finished, left) in [(false, "old"), (true, "new")] {
                let mut draft = start(folder).unwrap();
                draft.file.write_all(b"new").unwrap();
                if is_finished {
                    draft.finish(folder, &target).unwrap()
                } else {
                    drop(draft)
                }
                assert_eq!(fs::read_to_string(&target).unwrap(), left);
                assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
            }
        }
    }
}
