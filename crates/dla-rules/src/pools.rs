//! The memory that one subgraph may use.

use tenon_ir::{Error, Result};

const SMALLEST_BYTES: usize = 4 << 10;

/// Sizes in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pools {
    /// Fast scratch. What does not fit spills to DRAM, so it never stops a build.
    pub sram: usize,
    /// Tensors between layers.
    pub local_dram: usize,
    /// Weights.
    pub global_dram: usize,
}

impl Default for Pools {
    fn default() -> Self {
        Self { sram: 1 << 20, local_dram: 1 << 30, global_dram: 512 << 20 }
    }
}

impl Pools {
    pub(crate) fn set(&mut self, setting: &str) -> Result<()> {
        let refuse = |cause: &str| {
            Error::input("option.pool", format!("`{setting}`: {cause}"))
                .help("write a pool and its size in MiB, or with K, M or G, as in `dlaGlobalDRAM:256`")
        };
        let (pool, size) = match setting.split_once(':') {
            Some(("dlaSRAM", size)) => (&mut self.sram, size),
            Some(("dlaLocalDRAM", size)) => (&mut self.local_dram, size),
            Some(("dlaGlobalDRAM", size)) => (&mut self.global_dram, size),
            _ => return Err(refuse("the pools are dlaSRAM, dlaLocalDRAM and dlaGlobalDRAM")),
        };
        let suffixed = [('K', 10), ('M', 20), ('G', 30)].map(|(unit, shift)| Some((size.strip_suffix(unit)?, shift)));
        let (number, shift) = suffixed.into_iter().flatten().next().unwrap_or((size, 20));
        let bytes = number.parse::<f64>().map_err(|_| refuse("the size is not a number"))? * f64::from(1 << shift);
        if bytes.fract() != 0.0 || !(bytes as usize).is_power_of_two() || (bytes as usize) < SMALLEST_BYTES {
            return Err(refuse("a pool must be a power of two, and at least 4 KiB"));
        }
        *pool = bytes as usize;
        Ok(())
    }
}
