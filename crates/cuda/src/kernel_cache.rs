//! Compiled kernels on disk, one to a file. It only saves time, so whatever goes wrong means compiling again.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tenon_ir::{Result, file};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::nvrtc::Code;

/// Some thousands of kernels.
const MAX_BYTES: u64 = 512 << 20;
const EXTENSION: &str = "tenon-kernel";

pub(crate) struct KernelCache<'a> {
    folder: &'a Path,
    /// A hash of the compiler's build and options.
    compiler: u128,
}

impl<'a> KernelCache<'a> {
    pub fn new(folder: &'a Path, compiler: &str) -> Self {
        Self { folder, compiler: xxh3_128(compiler.as_bytes()) }
    }

    /// The code for a source, which is compiled and kept if the cache lacks it.
    pub fn get_or(&self, source: &str, compile: impl FnOnce() -> Result<Code>) -> Result<Code> {
        self.get(source).map_or_else(|| compile().inspect(|code| self.put(source, code)), Ok)
    }

    fn get(&self, source: &str) -> Option<Code> {
        let (path, seed) = self.place(source);
        let bytes = file::read(&path).ok()?;
        let (checksum, body) = bytes.split_first_chunk()?;
        let (length, code) =
            body.split_first_chunk().filter(|_| xxh3_128_with_seed(body, seed).to_le_bytes() == *checksum)?;
        let (binary, portable) = code.split_at_checked(u64::from_le_bytes(*length) as usize)?;
        _ = File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some((binary.into(), String::from_utf8(portable.into()).ok()?))
    }

    fn put(&self, source: &str, (binary, portable): &Code) {
        let (path, seed) = self.place(source);
        let body = [&(binary.len() as u64).to_le_bytes(), &binary[..], portable.as_bytes()].concat();
        let checksum = xxh3_128_with_seed(&body, seed).to_le_bytes();
        _ = fs::create_dir_all(self.folder);
        _ = file::write_atomically(&path, |out| out.write_all(&checksum).and_then(|()| out.write_all(&body)));
    }

    /// Removes the kernels that were used longest ago, beyond the cache's size.
    pub fn trim(&self) {
        self.trim_to(MAX_BYTES);
    }

    fn trim_to(&self, max_bytes: u64) {
        let describe = |entry: fs::DirEntry| {
            let (found, path) = (entry.metadata().ok()?, entry.path());
            (path.extension()? == EXTENSION).then_some((found.modified().ok()?, found.len(), path))
        };
        let mut kernels: Vec<_> =
            fs::read_dir(self.folder).into_iter().flatten().flatten().filter_map(describe).collect();
        kernels.sort();
        let mut kept = 0;
        for (_, bytes, path) in kernels.into_iter().rev() {
            kept += bytes;
            if kept > max_bytes {
                _ = fs::remove_file(path);
            }
        }
    }

    /// The file, and a seed that ties its checksum to its name.
    fn place(&self, source: &str) -> (PathBuf, u64) {
        let key = xxh3_128(source.as_bytes()) ^ self.compiler;
        (self.folder.join(format!("{key:032x}.{EXTENSION}")), key as u64)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn code() -> Code {
        (vec![1, 2, 3], "ptx".into())
    }

    #[test]
    fn only_a_whole_file_for_the_same_source_and_compiler_is_taken() {
        let folder = tempfile::tempdir().unwrap();
        let cache = KernelCache::new(folder.path(), "12.9");
        cache.put("a", &code());
        assert_eq!(cache.get("a"), Some(code()));
        assert_eq!(KernelCache::new(folder.path(), "13.0").get("a"), None);

        let (path, whole) = (cache.place("a").0, fs::read(cache.place("a").0).unwrap());
        fs::write(cache.place("b").0, &whole).unwrap();
        assert_eq!(cache.get("b"), None);
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped[..], &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.get("a"), None);
            }
        }
    }

    #[test]
    fn trimming_removes_the_kernel_that_was_used_longest_ago_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, notes) = (KernelCache::new(folder.path(), ""), folder.path().join("notes.txt"));
        fs::write(&notes, [0; 1000]).unwrap();
        for (age, source) in [(3, "a"), (2, "b"), (1, "c")] {
            cache.put(source, &code());
            File::open(cache.place(source).0)
                .unwrap()
                .set_modified(SystemTime::now() - Duration::from_hours(age))
                .unwrap();
        }
        cache.get("a");
        cache.trim_to(2 * fs::metadata(cache.place("a").0).unwrap().len());
        assert_eq!(["a", "b", "c"].map(|source| cache.get(source).is_some()), [true, false, true]);
        assert!(notes.exists());
    }
}
