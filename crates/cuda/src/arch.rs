//! What tenon knows of each GPU architecture. Builds use this table rather than ask the device, so that an engine is
//! the same whether or not it is built where it will run.

use std::fmt;

use tenon_ir::{Error, Result};

/// The compute capability times ten.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Arch(pub u32);

impl Arch {
    pub const HOPPER: Self = Self(90);

    pub fn parse(name: &str) -> Result<Self> {
        match name.strip_prefix("sm_").and_then(|digits| digits.trim_end_matches('a').parse().ok()) {
            Some(number @ 70..=199) => Ok(Self(number)),
            _ => Err(Error::input("cuda.arch", format!("`{name}` is not a supported GPU architecture"))
                .help("write it as sm_70 or later: sm_72 is Xavier, sm_87 is Orin, and sm_90 is H100")),
        }
    }

    /// Ampere's tensor-core instructions, and copies in the background.
    pub fn has_mma(self) -> bool {
        self.0 >= 80
    }

    /// Hopper's warpgroup instructions, which no other architecture has.
    pub fn has_wgmma(self) -> bool {
        self == Self::HOPPER
    }

    /// Clusters of blocks, and kernels that start before their predecessor ends.
    pub fn has_clusters(self) -> bool {
        self.0 >= 90
    }

    /// Of the architecture's usual device. It only guides the choice of tiles.
    pub fn multiprocessors(self) -> usize {
        match self.0 {
            72 => 8,
            87 => 16,
            75 => 40,
            80 => 108,
            90 => 132,
            _ => 80,
        }
    }

    /// The most that one block may have.
    pub fn shared_bytes(self) -> usize {
        match self.0 {
            70..=74 => 96 << 10,
            75..=79 => 64 << 10,
            80 | 87 => 163 << 10,
            90 => 227 << 10,
            _ => 99 << 10,
        }
    }

    /// As NVRTC spells it.
    pub fn compiler_target(self) -> String {
        format!("{self}{}", if self.has_wgmma() { "a" } else { "" })
    }

    /// A newer device can have its driver compile the stored PTX.
    pub fn check_runs_on(self, device: Self) -> Result<()> {
        if self == device || (self < device && !self.has_wgmma() && self.shared_bytes() <= device.shared_bytes()) {
            return Ok(());
        }
        Err(Error::device("cuda.arch", format!("the kernels are for {self}, and this GPU is {device}")))
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.0)
    }
}
