//! The three published configurations of the hardware, from their `spec/defs/*.spec` in nvdla/hw.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenon_ir::{Error, Result};

use crate::Precision;

/// Which NVDLA. A loadable suits one of them, and does not record which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Config {
    #[serde(rename = "nvdla-full")]
    Full,
    #[serde(rename = "nvdla-large")]
    Large,
    #[serde(rename = "nvdla-small")]
    Small,
}

impl Config {
    pub const ALL: [Self; 3] = [Self::Full, Self::Large, Self::Small];

    fn pick<T>(self, full: T, large: T, small: T) -> T {
        match self {
            Self::Full => full,
            Self::Large => large,
            Self::Small => small,
        }
    }

    pub fn name(self) -> &'static str {
        self.pick("nvdla-full", "nvdla-large", "nvdla-small")
    }

    pub fn supports(self, precision: Precision) -> bool {
        self == Self::Full || precision == Precision::Int8
    }

    /// The input channels that the multiplier array takes in one cycle.
    pub fn atomic_channels(self) -> usize {
        self.pick(64, 64, 8)
    }

    /// The kernels that the multiplier array takes in one cycle.
    pub fn atomic_kernels(self, precision: Precision) -> usize {
        self.pick(32, 32, 8) / precision.bytes()
    }

    /// The unit of the feature layout: one pixel's share of one surface.
    pub fn atom_bytes(self) -> usize {
        self.pick(32, 32, 8)
    }

    pub fn atom_channels(self, precision: Precision) -> usize {
        self.atom_bytes() / precision.bytes()
    }

    /// The convolution buffer's banks, which data and weights share.
    pub fn banks(self) -> usize {
        self.pick(16, 16, 32)
    }

    pub fn entries_per_bank(self) -> usize {
        self.pick(256, 512, 512)
    }

    pub fn entry_bytes(self) -> usize {
        self.pick(128, 64, 8)
    }

    /// Whether SDP has its third stage, and with it the lookup tables. CDP's tables are always there.
    pub fn has_y_stage(self) -> bool {
        self != Self::Small
    }

    /// Elements a cycle through SDP's X1 and X2 stages.
    pub fn x_rate(self) -> usize {
        self.pick(16, 16, 1)
    }

    /// Elements a cycle through SDP's Y stage.
    pub fn y_rate(self) -> Option<usize> {
        self.has_y_stage().then_some(4)
    }

    /// Elements a cycle through PDP.
    pub fn pdp_rate(self) -> usize {
        self.pick(8, 8, 1)
    }

    /// Elements a cycle through CDP.
    pub fn cdp_rate(self) -> usize {
        self.pick(8, 8, 1)
    }

    pub fn has_winograd(self) -> bool {
        self == Self::Full
    }

    pub fn has_weight_compression(self) -> bool {
        self == Self::Full
    }

    pub fn has_batches(self) -> bool {
        self == Self::Full
    }

    pub fn has_rubik(self) -> bool {
        self == Self::Full
    }

    pub fn has_bdma(self) -> bool {
        self == Self::Full
    }

    pub fn has_sram(self) -> bool {
        self != Self::Small
    }

    pub fn dram_bus_bits(self) -> usize {
        self.pick(512, 256, 64)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Config {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|config| config.name() == text).ok_or_else(|| {
            Error::input("option.target", format!("`{text}` is not a configuration of the open NVDLA"))
                .help("use `nvdla-full`, `nvdla-large` or `nvdla-small`")
        })
    }
}
