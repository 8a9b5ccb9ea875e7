//! A machine's files: this one's, or a copy of another's.

use std::fs;
use std::path::{Path, PathBuf};

/// A file that cannot be read counts as absent, since a container or a copy holds only some of them.
pub struct Tree {
    root: PathBuf,
    packages: String,
}

impl Tree {
    pub fn new(root: &Path) -> Self {
        let tree = Self { root: root.into(), packages: String::new() };
        Self { packages: tree.text("var/lib/dpkg/status").unwrap_or_default(), ..tree }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The device tree's strings, which end in NUL, become lines.
    pub fn text(&self, name: &str) -> Option<String> {
        let bytes = fs::read(Some(self.path(name)).filter(|path| path.is_file())?).ok()?;
        Some(encoding_rs::UTF_8.decode(&bytes).0.replace('\r', "").replace('\0', "\n").trim().into())
    }

    pub fn device_tree(&self, name: &str) -> Option<String> {
        let read = |folder| self.text(&format!("{folder}/{name}"));
        read("proc/device-tree").or_else(|| read("sys/firmware/devicetree/base"))
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }

    /// The version of an installed Debian package, whether or not it is held.
    pub fn package(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&str> {
        self.packages.split("\n\n").find_map(|entry| {
            let field = |key| entry.lines().find_map(|line| line.strip_prefix(key));
            (is_wanted(field("Package: ")?) && field("Status: ")?.ends_with(" installed"))
                .then(|| field("Version: "))?
        })
    }
}
