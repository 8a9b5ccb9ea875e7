//! How long the hardware would take, by the method of NVIDIA's performance sheet (`perf/` in nvdla/hw).
//!
//! Operations that are linked directly take as long as the slowest of their engines and memories, and nothing else
//! overlaps. The sheet starts from a network's layers; this starts from the descriptors, and so counts the rounding to
//! the configuration's own atoms, the rows that a split fetches twice, and the engines after the convolution.

use std::time::Duration;

use tenon_loadable::{Config, Cube, Domain, Loadable, Precision, Work};

use crate::decode::{Decoded, Kind};

/// What an estimate takes for granted. These are the sheet's defaults, for no particular chip.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assumptions {
    pub clock_hz: f64,
    /// Reads and writes share it.
    pub dram_bytes_per_second: f64,
    /// Each way.
    pub sram_bytes_per_second: f64,
}

impl Assumptions {
    pub fn of(config: Config) -> Self {
        let clock_hz = 1e9;
        let bus = (config.dram_bus_bits() / 8) as f64 * clock_hz;
        Self { clock_hz, dram_bytes_per_second: bus.min(10e9), sram_bytes_per_second: 25e9 }
    }
}

/// The time of one chain of directly linked operations.
pub(crate) fn time<'a>(
    chain: impl Iterator<Item = (&'a Work, &'a Decoded)>,
    loadable: &Loadable,
    config: Config,
) -> Duration {
    let (mut engine_cycles, mut dram, mut sram_read, mut sram_written) = (0f64, 0.0, 0.0, 0.0);
    for (work, decoded) in chain {
        engine_cycles = engine_cycles.max(cycles(work, config));
        for access in decoded.accesses.iter().filter(|access| !matches!(access.kind, Kind::Reuse { .. })) {
            let traffic = match loadable.memory[access.span.at.entry].domain {
                Domain::Dram => &mut dram,
                Domain::Sram if access.kind.writes() => &mut sram_written,
                Domain::Sram => &mut sram_read,
            };
            *traffic += access.span.bytes() as f64;
        }
    }
    let Assumptions { clock_hz, dram_bytes_per_second, sram_bytes_per_second } = Assumptions::of(config);
    let seconds = (engine_cycles / clock_hz)
        .max(dram / dram_bytes_per_second)
        .max(f64::max(sram_read, sram_written) / sram_bytes_per_second);
    // The cast saturates, so the absurd sizes of a damaged file do no harm.
    Duration::from_nanos((seconds * 1e9).round() as u64)
}

fn cycles(work: &Work, config: Config) -> f64 {
    let blocks = |count: u16, size: usize| usize::from(count).div_ceil(size) as f64;
    let pixels = |cube: &Cube| f64::from(cube.width) * f64::from(cube.height);
    let streaming = |cube: &Cube, precision: Precision, rate: usize| {
        let atom = config.atom_channels(precision);
        pixels(cube) * blocks(cube.channel, atom) * atom as f64 / rate as f64
    };
    match work {
        // A cycle multiplies one block of one pixel's channels by one group of kernels, however little of them is used.
        Work::Conv(op, surfaces) => {
            let taps = f64::from(op.kernel_width_csc) * blocks(op.kernel_height_csc, 1 << op.post_extension.min(2));
            let channel_blocks = blocks(op.kernel_channel_csc, config.atomic_channels());
            let kernel_groups = blocks(surfaces.dst.channel, config.atomic_kernels(op.out_precision));
            pixels(&surfaces.dst) * taps * channel_blocks * kernel_groups
        }
        Work::Sdp(op, surfaces) => {
            let rate = config.y_rate().filter(|_| op.y.enable).unwrap_or(config.x_rate());
            streaming(&surfaces.src, op.src_precision, rate)
        }
        Work::Pdp(op, surfaces) => streaming(&surfaces.src, op.precision, config.pdp_rate()),
        Work::Cdp(op, surfaces) => streaming(&surfaces.src, op.in_precision, config.cdp_rate()),
        // These only move bytes.
        Work::Rubik(..) | Work::Bdma(..) => 0.0,
    }
}
