//! The tactics that were measured to be fastest, and their file. `docs/formats.md` describes it.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};
use tenon_ir::{Error, Result, file};

const FORMAT: &str = "tenon-timing-cache";
const VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key {
    /// The instruction set or GPU architecture.
    pub device: String,
    pub problem: String,
    /// A hash of the tactics that there are for the problem.
    pub kernels: String,
}

/// The lesser of two is the faster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub nanoseconds: u64,
    pub tactic: String,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    #[serde(flatten)]
    timing: Timing,
}

/// Every version keeps these fields.
#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: String,
    version: u64,
    timings: T,
}

/// The kernel that tuning chose for each problem that it met, on any number of devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimingCache(pub(crate) BTreeMap<Key, Timing>);

impl TimingCache {
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::parse(&file::read(path.as_ref())?).map_err(|error| error.file(path.as_ref()))
    }

    /// Adds these timings to those in the file, so builds may share it. It fails on a file that is not a timing cache.
    ///
    /// The file is replaced in one step. Equal caches give equal files.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        file::in_turn(path, || {
            let has_timings = path.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
            let mut all = if has_timings { Self::load(path)? } else { Self::default() };
            all.merge(self);
            all.write(path)
        })
    }

    fn write(self, path: &Path) -> Result<()> {
        let timings: Vec<_> = self.0.into_iter().map(|(key, timing)| Entry { key, timing }).collect();
        let document = Document { format: FORMAT.into(), version: VERSION, timings };
        file::write_atomically(path, |out| {
            serde_json::to_writer_pretty(&mut *out, &document)?;
            writeln!(out)
        })
    }

    /// Where both have timed a problem, the faster choice stays, so the order of merging does not matter.
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, timing)| self.add(key.clone(), timing.clone()));
    }

    fn add(&mut self, key: Key, timing: Timing) {
        let known = self.0.entry(key).or_insert_with(|| timing.clone());
        *known = timing.min(known.clone());
    }

    /// Whether the problem was timed on the device, with any kernels.
    pub(crate) fn has_met(&self, key: &Key) -> bool {
        let next = self.0.range(Key { kernels: String::new(), ..key.clone() }..).next();
        next.is_some_and(|(found, _)| (&found.device, &found.problem) == (&key.device, &key.problem))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |cause: &dyn std::fmt::Display| {
            Error::input("timing-cache.damaged", format!("this is not a whole timing cache of tenon's: {cause}"))
                .help("give another file, or make a new one with `tenon build --tune --timing-cache FILE`")
        };
        let Document::<serde_json::Value> { format, version, timings } =
            serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0).map_err(|cause| damaged(&cause))?;
        if format != FORMAT {
            return Err(damaged(&format_args!("its format is not `{FORMAT}`")));
        }
        if version != VERSION {
            let message = format!("the timing cache has version {version}, and this release reads {VERSION}");
            return Err(Error::input("timing-cache.version", message).help("upgrade tenon, or tune into a new file"));
        }
        let (entries, mut cache) =
            (Vec::<Entry>::deserialize(timings).map_err(|cause| damaged(&cause))?, Self::default());
        entries.into_iter().for_each(|Entry { key, timing }| cache.add(key, timing));
        Ok(cache)
    }
}
