//! Modules and their power modes, from NVIDIA's ratings and mode tables. The manual says which figures are unconfirmed.

use serde::Serialize;
use tenon_dla_rules::Chip;
use tenon_ir::{Error, Result};

/// A module in one power mode.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Board {
    pub module: &'static str,
    pub power_mode: &'static str,
    pub dla_cores: usize,
    pub dla_mhz: f64,
    /// Whether the estimate is for weights pruned to 2:4 sparsity.
    pub sparse_weights: bool,
    #[serde(skip)]
    pub(super) chip: Chip,
    #[serde(skip)]
    pub(super) dram_hertz: f64,
    #[serde(skip)]
    pub(super) dram_bytes_per_second: f64,
    /// Dense INT8, with a multiply-add counted as two operations.
    #[serde(skip)]
    pub(super) gpu_tops: f64,
}

struct Module {
    name: &'static str,
    chip: Chip,
    dla_cores: usize,
    dram_bus_bytes: f64,
    /// Name, DLA MHz, memory MHz and GPU TOPS. The usual one comes first.
    modes: &'static [(&'static str, f64, f64, f64)],
}

/// The usual one of each chip comes first.
const MODULES: &[Module] = &[
    Module {
        name: "agx-xavier",
        chip: Chip::Xavier,
        dla_cores: 2,
        dram_bus_bytes: 32.0,
        modes: &[
            ("MAXN", 1395.0, 2133.0, 22.6),
            ("30W", 1050.0, 1600.0, 14.7),
            ("15W", 750.0, 1333.0, 11.0),
            ("10W", 550.0, 1066.0, 4.3),
        ],
    },
    Module {
        name: "xavier-nx",
        chip: Chip::Xavier,
        dla_cores: 2,
        dram_bus_bytes: 16.0,
        modes: &[("15W", 1100.0, 1600.0, 13.6)],
    },
    Module {
        name: "agx-orin",
        chip: Chip::Orin,
        dla_cores: 2,
        dram_bus_bytes: 32.0,
        modes: &[
            ("MAXN", 1600.0, 3199.0, 85.5),
            ("50W", 1369.0, 3199.0, 54.5),
            ("30W", 1369.0, 3199.0, 20.5),
            ("15W", 614.0, 2133.0, 7.0),
        ],
    },
    Module {
        name: "orin-nx",
        chip: Chip::Orin,
        dla_cores: 2,
        dram_bus_bytes: 16.0,
        modes: &[("MAXN", 614.0, 3199.0, 30.0), ("MAXN_SUPER", 1230.0, 3199.0, 38.5)],
    },
    Module {
        name: "orin-nx-8gb",
        chip: Chip::Orin,
        dla_cores: 1,
        dram_bus_bytes: 16.0,
        modes: &[("MAXN", 614.0, 3199.0, 25.0), ("MAXN_SUPER", 1230.0, 3199.0, 38.5)],
    },
    Module {
        name: "drive-orin",
        chip: Chip::Orin,
        dla_cores: 2,
        dram_bus_bytes: 32.0,
        modes: &[("default", 1331.0, 3200.0, 83.6)],
    },
];

impl Module {
    fn of(chip: Chip) -> impl Iterator<Item = &'static Self> {
        MODULES.iter().filter(move |module| module.chip == chip)
    }

    fn boards(&'static self) -> impl Iterator<Item = Board> {
        self.modes.iter().map(|&(power_mode, dla_mhz, memory_mhz, gpu_tops)| Board {
            module: self.name,
            power_mode,
            dla_cores: self.dla_cores,
            dla_mhz,
            sparse_weights: false,
            chip: self.chip,
            dram_hertz: memory_mhz * 1e6,
            // Two transfers in each cycle.
            dram_bytes_per_second: memory_mhz * 2e6 * self.dram_bus_bytes,
            gpu_tops,
        })
    }
}

impl Board {
    /// The chip's AGX module at full power.
    pub fn usual(chip: Chip) -> Self {
        Self::all(chip).next().expect("every chip has a module")
    }

    /// Every module with this chip, in each of its power modes.
    pub fn all(chip: Chip) -> impl Iterator<Item = Self> {
        Module::of(chip).flat_map(Module::boards)
    }

    /// A name that is left out means the usual one. Case, spaces, hyphens and underscores do not matter.
    pub fn find(chip: Chip, module: Option<&str>, power_mode: Option<&str>) -> Result<Self> {
        let name = module.unwrap_or(Self::usual(chip).module);
        let module = Module::of(chip).find(|module| is_same_name(module.name, name)).ok_or_else(|| {
            let message = match MODULES.iter().find(|module| is_same_name(module.name, name)) {
                Some(other) => format!("`{name}` has the {} chip, but the target is {chip}", other.chip),
                None => format!("`{name}` is not a known module with a DLA"),
            };
            Error::input("option.module", message).help(choices(Module::of(chip).map(|module| module.name)))
        })?;
        let is_asked = |board: &Self| power_mode.is_none_or(|asked| is_same_name(board.power_mode, asked));
        module.boards().find(is_asked).ok_or_else(|| {
            let asked = power_mode.unwrap_or_default();
            Error::input("option.power-mode", format!("`{asked}` is not a known power mode of {}", module.name))
                .help(choices(module.boards().map(|board| board.power_mode)))
        })
    }

    /// Only Orin's DLA gains by them, in INT8, and in layers with more than 64 input channels.
    pub fn with_sparse_weights(self, sparse_weights: bool) -> Self {
        Self { sparse_weights, ..self }
    }
}

/// nvpmodel prints a mode as `MODE_15W`.
fn is_same_name(known: &str, asked: &str) -> bool {
    let plain = |name: &str| name.to_ascii_lowercase().replace([' ', '-', '_'], "");
    plain(known) == plain(asked).trim_start_matches("mode")
}

fn choices<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("choose from {}", names.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", "))
}
