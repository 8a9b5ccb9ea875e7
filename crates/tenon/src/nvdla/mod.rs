//! Bare loadables for the open NVDLA, from any compiler: what they hold, and running them in the simulator.
//!
//! ```no_run
//! use tenon::Builder;
//! use tenon::dla::Hardware;
//! use tenon::nvdla::Loadable;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let loadable = Loadable::load("lenet.nvdla")?;
//! let mut simulation = Builder::new().dla_target(Hardware::NvdlaSmall).simulate(&loadable)?;
//! simulation.set_raw_input(0, &std::fs::read("digit.bin")?)?;
//! for complaint in simulation.run().complaints {
//!     eprintln!("{complaint}");
//! }
//! println!("{:?}", simulation.output(0)?.to_f32());
//! # Ok(())
//! # }
//! ```

mod listing;
mod simulation;

use std::path::{Path, PathBuf};

use tenon_dla::engine::config;
use tenon_dla_rules::Hardware;
use tenon_ir::{Error, Result, file};
use tenon_loadable::{Config, pixel_format};
use tenon_nvdla_sim::Simulator;

#[doc(hidden)]
pub use listing::{Banks, MemoryEntry};
pub use listing::{Binding, Listing, Operation};
pub use simulation::{Estimate, Outcome, Simulation};

const TARGETS: [Hardware; 3] = [Hardware::NvdlaFull, Hardware::NvdlaLarge, Hardware::NvdlaSmall];

/// A loadable file whose tables and descriptors could be read.
pub struct Loadable {
    path: PathBuf,
    bytes: Vec<u8>,
    listing: Listing,
}

impl Loadable {
    /// Whether the file begins as a loadable does.
    #[doc(hidden)]
    pub fn is_in(path: impl AsRef<Path>) -> Result<bool> {
        Ok(tenon_loadable::Loadable::recognises(&file::read(path.as_ref())?))
    }

    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = file::read(path)?.to_vec();
        let listing = tenon_loadable::Loadable::read(&bytes).and_then(|tables| Listing::of(&tables));
        let listing = listing.map_err(|error| error.file(path).help("copy or compile the loadable again"))?;
        Ok(Self { path: path.into(), bytes, listing })
    }

    pub fn listing(&self) -> &Listing {
        &self.listing
    }

    /// For each configuration, whether the simulator's checks find nothing wrong. A loadable does not record its own.
    pub fn verdicts(&self) -> Vec<(Hardware, Result<()>)> {
        let check = |target| Error::all(self.open(target)?.complaints().iter().cloned());
        TARGETS.into_iter().map(|target| (target, check(target))).collect()
    }

    fn open(&self, target: Hardware) -> Result<Simulator> {
        // Wide atoms leave room for narrow ones, so no other check notices them. Old files do not tell the two apart.
        let mut bindings = self.listing.inputs.iter().chain(&self.listing.outputs);
        let wide = bindings.find(|binding| Some(binding.format) == pixel_format::name(pixel_format::FEATURE));
        match wide.filter(|_| config(target) == Config::Small && !self.listing.has_old_layout) {
            Some(Binding { port, .. }) => Err(Error::input(
                "nvdla.config",
                format!("tensor `{}` has 32-byte atoms, which {target} lacks", port.name),
            )),
            None => Simulator::new(&self.bytes, config(target)),
        }
    }

    /// A loadable that has faults on `target`, and none on another, was compiled for the other.
    fn simulator(&self, target: Option<Hardware>) -> Result<(Hardware, Simulator)> {
        let choices = || {
            let clean = self.verdicts().into_iter().filter(|(_, verdict)| verdict.is_ok());
            let flags: Vec<_> = clean.map(|(target, _)| format!("`--target {target}`")).collect();
            (!flags.is_empty()).then(|| format!("it passes every check with {}", flags.join(" or ")))
        };
        let refuse = |message: String| {
            let any = || "add `--target nvdla-full`, `nvdla-large` or `nvdla-small`".into();
            Err(Error::input("option.target", message).help(choices().unwrap_or_else(any)))
        };
        let target = match target {
            None => return refuse("a loadable does not record its configuration, and no target was given".into()),
            Some(Hardware::Board(board)) => return refuse(format!("loadables are for the open NVDLA, not {board}")),
            Some(target) => target,
        };
        let opened = self.open(target);
        let fault = opened.as_ref().map_or_else(Some, |simulator| simulator.complaints().first());
        if let Some(fault) = fault
            && let Some(choices) = choices()
        {
            let message = format!("the loadable is not for {target}: {}", fault.diagnostics()[0].message);
            return Err(Error::input("option.target", message).help(choices));
        }
        let help = "check the target; `tenon inspect` lists the operations, and what is wrong on each target";
        Ok((target, opened.map_err(|error| error.help(help))?))
    }
}
