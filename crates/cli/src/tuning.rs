//! The options of `tenon build` that choose kernels by their times.

use std::path::{Path, PathBuf};

use clap::Args;
use tenon::{Builder, Engine, Error, Result, TimingCache};

use crate::destination;

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub struct TuningOptions {
    /// Time the kernels that could run each step on this machine, and take the fastest
    #[arg(long)]
    tune: bool,

    /// Take the kernels that an earlier --tune chose; repeatable, and with --tune the first file receives them all
    #[arg(long = "timing-cache", value_name = "FILE")]
    pub caches: Vec<PathBuf>,
}

impl TuningOptions {
    fn written(&self) -> Option<&Path> {
        self.caches.first().filter(|_| self.tune).map(PathBuf::as_path)
    }

    /// Refuses to write the cache over the engine, or over a file in `read`.
    pub fn check_destination<'a>(&self, engine: &Path, read: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let Some(path) = self.written() else { return Ok(()) };
        destination::check(path, read)?;
        let clash = Error::input("file.write", "cannot be both the engine and the timing cache").file(path);
        Error::all((destination::is_same_place(path, engine)).then(|| clash.help("choose another name")))
    }

    /// The caches, merged. Only the one that is to be written may be absent.
    fn read(&self) -> Result<Option<TimingCache>> {
        let mut merged = TimingCache::default();
        for path in self.caches.iter().filter(|path| self.written() != Some(path) || path.exists()) {
            if !path.exists() {
                let help = "check its path, or make it with `--tune --timing-cache FILE`";
                return Err(Error::input("file.read", "there is no such timing cache").file(path).help(help));
            }
            merged.merge(&TimingCache::load(path)?);
        }
        Ok((!self.caches.is_empty()).then_some(merged))
    }

    pub fn apply(&self, builder: Builder) -> Result<Builder> {
        Ok(self.read()?.into_iter().fold(builder.tune(self.tune), Builder::timing_cache))
    }

    pub fn save(&self, engine: &Engine) -> Result<()> {
        self.written().map_or(Ok(()), |path| engine.timing_cache().save(path))
    }
}
