//! What a DLA core means here, and what is said of the layers that miss it.

use std::path::Path;

use tenon::dla::{Cure, DlaInfo, FitOptions, Grade, Hardware, PlacedLayer, Precision, Target};
use tenon::{Builder, Device, Error, ErrorKind, Network, Result};
use tenon_ir::{count, list_names};

use super::flags::{Given, bad_value};
use super::log::{Log, failed_build};
use crate::doctor::{self, Jetson};
use crate::{dla_options, fit, placement};

pub struct Dla {
    pub target: Hardware,
    core: usize,
    pub allows_fallback: bool,
    pub fits_first: bool,
    /// Layers, and whether each must be on the DLA or off it.
    pub pins: Vec<(String, bool)>,
    /// The target with the user's memory pools, if any were set.
    with_pools: Option<Target>,
}

/// A core as the user numbered it.
#[derive(Clone, Copy)]
pub struct Core {
    pub number: usize,
    pub counted_from: usize,
}

impl Core {
    pub const FIRST: Self = Self { number: 0, counted_from: 0 };

    /// Counted from 0. `owner` has the `cores`.
    pub fn index(self, cores: usize, owner: &str) -> Result<usize> {
        let Self { number, counted_from } = self;
        Some(number - counted_from).filter(|&index| index < cores).ok_or_else(|| {
            let cause =
                format!("Cannot create DLA engine, {number} not available: {owner} has {}", count(cores, "DLA core"));
            failed_build(Error::input("option.dla-core", cause).help(match cores {
                0 => "use the GPU, or simulate another board's DLA with `--target=orin`".into(),
                _ => format!("this flag counts them from {counted_from}"),
            }))
        })
    }
}

/// The target that `--target` names, or else this board's, or else `usual`; and the core, counted from 0.
fn find(named: Option<Hardware>, board: Option<Jetson>, usual: &str, core: Core) -> Result<(Hardware, usize)> {
    let board = board.filter(|_| named.is_none());
    let detected = board.as_ref().and_then(|board| board.target).map(Hardware::from);
    let target = named.or(detected).map_or_else(|| usual.parse(), Ok)?;
    let index = match board.and_then(|board| board.cores) {
        Some(cores) => core.index(cores, "this module"),
        None => core.index(target.cores(), &target.to_string()),
    };
    Ok((target, index?))
}

impl Dla {
    /// `None` if there is neither a core nor a `--target`. With no core, `has_core_flag` means that the DLA was declined.
    pub fn read(
        given: &Given,
        core: Option<Core>,
        has_core_flag: bool,
        usual: &str,
        log: &Log,
    ) -> Result<Option<Self>> {
        if has_core_flag && core.is_none() {
            given.ignore("target", "another flag asks for no DLA", log);
            return Ok(None);
        }
        let named = given.text("target");
        let Some(core) = core.or(named.as_ref().map(|_| Core::FIRST)) else { return Ok(None) };
        let named = named.map(|target| dla_options::hardware(&target, None)).transpose()?;
        let (target, core) = find(named, doctor::find_jetson(Path::new("/")), usual, core)?;
        let allows_fallback = given.is_on("allowGPUFallback")?;
        Ok(Some(Self { target, core, allows_fallback, fits_first: false, pins: Vec::new(), with_pools: None }))
    }

    /// `size` is in MiB, or ends in K, M or G.
    pub fn set_pool(&mut self, pool: &str, size: &str) -> Result<()> {
        let board = self.with_pools.or(self.target.board()).ok_or_else(|| {
            bad_value("memPoolSize", pool, &format!("{} has no such pools; leave it out", self.target))
        })?;
        let rounded = size
            .parse::<f64>()
            .ok()
            .filter(|&size| pool == "dlaSRAM" && size > 0.0)
            .map(|size| size.log2().floor().exp2());
        let size = rounded.map_or(size.into(), |size| size.to_string());
        self.with_pools = Some(board.with_pool(&format!("{pool}:{size}"))?);
        Ok(())
    }

    /// `host` runs what the GPU would.
    pub fn apply(&self, builder: Builder, host: Device) -> Builder {
        let builder = builder.device(Device::Dla).dla_target(self.target).dla_core(self.core);
        let builder = builder.fit(self.fits_first && self.target.board().is_some());
        let builder = if self.allows_fallback { builder.fallback(host) } else { builder };
        let pin = |builder: Builder, (layer, is_on): &(String, bool)| {
            builder.layer_device(layer, if *is_on { Device::Dla } else { host })
        };
        self.pins.iter().fold(builder, pin)
    }

    /// An engine does not model the pools, so the check answers for them.
    pub fn check_pools(&self, network: &Network, precision: Precision, log: &Log) -> Result<()> {
        let Some(target) = self.with_pools else { return Ok(()) };
        let (report, mut faults) = (network.check(target, precision)?, Vec::new());
        for finding in report.all_findings().filter(|finding| finding.rule.starts_with("memory.")) {
            if finding.grade != Grade::Fails {
                log.warning(&finding.message);
            } else if !faults.contains(&finding) {
                faults.push(finding);
            }
        }
        Error::all(faults.into_iter().map(|it| Error::new(ErrorKind::Unfit, it.rule, &it.message).help(it.fix)))
    }

    /// An engine keeps no record of its rewrites, so they are found here once more.
    pub fn list_rewrites(&self, network: &Network, precision: Precision, log: &Log) -> Result<()> {
        let Some(board) = self.target.board() else {
            log.info(&format!("Nothing is fitted first: the compiler for {} rewrites layers by itself", self.target));
            return Ok(());
        };
        let fit = network.fit(board, precision, FitOptions::new().split(true))?;
        if !fit.parts.is_empty() {
            log.info(&format!("Fitted to {board} with {}", count(fit.rewrites.len(), "rewrite")));
            log.report(|report| fit::text::list_rewrites(report, &fit, log.is_verbose()));
        }
        Ok(())
    }

    /// Adds to a refusal the layers that a rewrite would bring onto the DLA.
    pub fn suggest_fit(&self, refusal: Error, network: &Network, precision: Precision) -> Error {
        let board = self.target.board().filter(|_| refusal.kind() == ErrorKind::Unfit && !self.fits_first);
        let Some(report) = board.and_then(|board| network.check(board, precision).ok()) else { return refusal };
        let is_blamed = |name: &String| refusal.diagnostics().iter().any(|it| it.layer.as_ref() == Some(name));
        let cure = |(cure, verb): (Cure, &str)| {
            let cured = report.layers.iter().filter(|layer| layer.cure() == Some(cure) && is_blamed(&layer.name));
            let names: Vec<_> = cured.map(|layer| layer.name.clone()).collect();
            (!names.is_empty()).then(|| {
                let message = format!("`fit` {verb} {}, keeping the weights and the answers", list_names(&names, "layer"));
                Error::new(ErrorKind::Unfit, "dla.cure", message).help(format!(
                    "add `--adjustForDLA`; for the board's own TensorRT, write the file with `tenon fit MODEL --target {} -o OUT.onnx`",
                    self.target
                ))
            })
        };
        let cures: Vec<_> =
            [(Cure::Exact, "cures"), (Cure::Possible, "may cure")].into_iter().filter_map(cure).collect();
        Error::all([refusal].into_iter().chain(cures)).expect_err("there is a refusal")
    }
}

/// Says which layers fell back and why, and `in_full` where every other runs.
pub fn explain(dla: &DlaInfo, in_full: bool, log: &Log) {
    let site = |layer: &PlacedLayer| layer.device.map_or("folded".into(), |device| device.to_string());
    if in_full {
        log.report(|report| placement::table(report, dla, site));
    }
    for layer in dla.layers.iter().filter(|layer| layer.device.is_some_and(|device| device != Device::Dla)) {
        let host = if layer.device == Some(Device::Cuda) { "GPU" } else { "CPU" };
        let is_cause = |it: &&tenon::dla::Reason| it.grade == Grade::Fails || it.rule.starts_with("layer.");
        let causes = layer.reasons.iter().filter(is_cause).map(|it| format!("{} [{}]", it.message, it.rule));
        let causes = Vec::from_iter(causes).join("; ");
        log.info(&format!("Layer `{}` is not running on DLA, and fell back to the {host}: {causes}", layer.name));
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn on(module: &str, named: Option<&str>, number: usize) -> Result<String> {
        let root = tempfile::tempdir().unwrap();
        for folder in ["proc/device-tree", "usr/lib/aarch64-linux-gnu"] {
            fs::create_dir_all(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join("proc/device-tree/compatible"), format!("nvidia,{module}\0nvidia,tegra234"))
            .unwrap();
        fs::write(root.path().join("usr/lib/aarch64-linux-gnu/libnvinfer.so.8.6.2"), "").unwrap();
        let (named, core) = (named.map(|name| name.parse().unwrap()), Core { number, counted_from: 0 });
        find(named, doctor::find_jetson(root.path()), "xavier", core).map(|(target, _)| target.to_string())
    }

    #[test]
    fn a_board_gives_its_own_rules_and_cores_unless_a_target_is_named() {
        assert_eq!(on("p3701", None, 1).unwrap(), "orin@8.6.2");
        assert!(on("p3767-0001", None, 1).unwrap_err().to_string().contains("this module has 1 DLA core"));
        assert!(on("p3767-0003", None, 0).unwrap_err().to_string().contains("this module has 0 DLA cores"));
        assert_eq!(on("p3767-0003", Some("xavier@7.1"), 1).unwrap(), "xavier@7.1");
    }
}
