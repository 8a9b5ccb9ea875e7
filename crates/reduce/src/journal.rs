//! The verdicts so far, in a file that outlives a run that is killed.

use std::io::Write;
use std::path::{Path, PathBuf};

use tenon_ir::{Error, Result, file};
use xxhash_rust::xxh3::Xxh3;

use crate::{Files, Verdict};

const HEADING: &str = "tenon reduce: the verdicts of an unfinished run";

/// Stands for a test, a model and its input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key(u128);

impl Key {
    pub fn new(test: &str, files: &Files) -> Result<Self> {
        let mut hash = Xxh3::new();
        hash.update(test.as_bytes());
        hash.update(&file::read(&files.model)?);
        hash.update(&file::read(&files.input)?);
        Ok(Self(hash.digest128()))
    }
}

/// It has a line for each run that passed or failed. One that failed otherwise is worth another try, so it has none.
pub struct Journal {
    path: PathBuf,
    entries: Vec<(Key, Verdict)>,
}

impl Journal {
    /// Reads the file if there is one. Otherwise it is made with the first verdict.
    pub fn open(path: &Path) -> Result<Self> {
        let mut journal = Self { path: path.into(), entries: Vec::new() };
        if path.exists() {
            journal.entries = parse(&file::read(path)?).ok_or_else(|| {
                Error::input("reduce.journal", "this is not a journal that `reduce` wrote")
                    .file(path)
                    .help("move the file away, or give `-o` another name")
            })?;
        }
        Ok(journal)
    }

    pub(crate) fn verdicts(&self, key: Key) -> Vec<Verdict> {
        self.entries.iter().filter(|entry| entry.0 == key).map(|entry| entry.1).collect()
    }

    pub(crate) fn add(&mut self, key: Key, verdict: Verdict) -> Result<()> {
        self.entries.push((key, verdict));
        self.save()
    }

    /// Forgets the failures since a model last passed, for which a broken test may be to blame.
    pub(crate) fn retract(&mut self) -> Result<()> {
        while self.entries.pop_if(|entry| entry.1 == Verdict::Fails).is_some() {}
        self.save()
    }

    pub(crate) fn remove(self) {
        // If there was nothing to try, there is no file.
        _ = std::fs::remove_file(self.path);
    }

    fn save(&self) -> Result<()> {
        file::write_atomically(&self.path, |file| {
            writeln!(file, "{HEADING}")?;
            self.entries.iter().try_for_each(|(Key(key), verdict)| writeln!(file, "{key:032x} {}", verdict.name()))
        })
    }
}

fn parse(bytes: &[u8]) -> Option<Vec<(Key, Verdict)>> {
    let entry = |line: &str| {
        let (key, name) = line.split_once(' ')?;
        let verdict = [Verdict::Passes, Verdict::Fails].into_iter().find(|verdict| verdict.name() == name)?;
        Some((Key(u128::from_str_radix(key, 16).ok()?), verdict))
    };
    str::from_utf8(bytes).ok()?.strip_prefix(HEADING)?.trim().lines().map(entry).collect()
}
