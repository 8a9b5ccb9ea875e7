//! The ways to tile a convolution, ranked by an estimate of their time.

use std::fmt;

use tenon_ir::DType;
use tenon_runtime::{Convolution, Phase, Step};

use super::source::pixel_alignment;
use super::weight_dtype;
use crate::arch::Arch;

/// Of the sum, in each row of a tile.
pub(super) const ROW_BYTES: usize = 128;
/// In channels. Every tile's width divides it.
pub(super) const WIDEST_TILE: usize = 256;

/// The weights of integer sums are reordered within this many channels, which a tile must not split.
pub(super) const BYTE_CHANNEL_GROUP: usize = 32;

/// The instruction that multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Core {
    Fma,
    /// Volta's and Turing's tensor cores.
    QuadMma,
    Mma,
    Wgmma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tiling {
    pub core: Core,
    pub pixels: usize,
    pub channels: usize,
    /// The blocks that share one tile's sum.
    pub split: usize,
    pub stages: usize,
    pub on_bytes: bool,
}

/// A convolution as a matrix product.
pub(super) struct Product<'a> {
    pub conv: &'a Convolution,
    /// Of the weights. The input's is as wide.
    pub dtype: DType,
    /// Input elements per copy: as many as the alignment allows.
    pub copy: usize,
    /// A tap's channels, rounded up to whole copies.
    pub padded_depth: usize,
    /// Of the largest phase.
    pub pixels: usize,
}

impl<'a> Product<'a> {
    pub fn new(step: &Step, conv: &'a Convolution) -> Self {
        let input = &step.inputs[0];
        let copy = pixel_alignment(input, conv.depth)
            .min(16 / input.dtype.size())
            .min(conv.depth.next_power_of_two().max(2).max(4 / input.dtype.size()));
        let pixels = input.shape[0] * conv.phases[0][0].positions * conv.phases[0][1].positions;
        Self { conv, dtype: weight_dtype(step), copy, padded_depth: conv.depth.next_multiple_of(copy), pixels }
    }

    pub fn sum_bytes(&self, [rows, columns]: &Phase) -> usize {
        rows.taps * columns.taps * self.padded_depth * self.dtype.size()
    }

    /// Rows of a tile that a phase's sum fills.
    pub fn steps(&self, phase: &Phase) -> usize {
        self.sum_bytes(phase).div_ceil(ROW_BYTES)
    }

    pub fn max_steps(&self, split: usize) -> usize {
        self.conv.phases.iter().map(|phase| self.steps(phase).div_ceil(split)).fold(1, usize::max)
    }
}

impl Tiling {
    /// Never empty.
    pub(super) fn ranked(arch: Arch, step: &Step, conv: &Convolution) -> Vec<Self> {
        let product = Product::new(step, conv);
        let core = match product.dtype {
            DType::F16 | DType::I8 if arch.has_wgmma() => Core::Wgmma,
            DType::F16 | DType::I8 if arch.0 >= 80 => Core::Mma,
            DType::F16 => Core::QuadMma,
            _ => Core::Fma,
        };
        let (mut tilings, on_bytes) = (Vec::new(), product.dtype == DType::I8);
        let narrowest = if on_bytes { BYTE_CHANNEL_GROUP } else { 16 };
        for (pixels, channels) in
            [(64, 16), (64, 32), (64, 64), (64, 128), (128, 16), (128, 32), (128, 64), (128, 128), (128, 256)]
        {
            let widest = if core == Core::Wgmma {
                WIDEST_TILE
            } else if core == Core::Fma {
                64
            } else {
                128
            };
            let mostly_empty =
                (channels > narrowest && channels / 2 >= conv.width) || (pixels > 64 && product.pixels <= 64);
            if !(narrowest..=widest).contains(&channels) || mostly_empty || (channels == 16 && conv.width > 48) {
                continue;
            }
            for split in [1, 2, 4, 8] {
                let tiling = Self { core, pixels, channels, split, stages: 1, on_bytes };
                let can_split = arch.has_clusters() && product.max_steps(1) >= 2 * split && channels <= 128;
                if split == 1 || (can_split && tiling.blocks(&product) <= 3 * arch.multiprocessors()) {
                    // Either two blocks share a multiprocessor, or one has a deeper pipeline.
                    let budgets = [arch.shared_bytes() / 2 - 1024, arch.shared_bytes()];
                    tilings.extend(budgets.into_iter().filter_map(|budget| tiling.deepest_within(budget, &product)));
                }
            }
        }
        tilings.dedup();
        tilings.sort_by(|a, b| a.cycles(arch, &product).total_cmp(&b.cycles(arch, &product)));
        tilings
    }

    fn deepest_within(self, budget: usize, product: &Product<'_>) -> Option<Self> {
        let (shallowest, deepest) = if self.core == Core::QuadMma { (2, 2) } else { (3, 6) };
        let steps = product.max_steps(self.split);
        let depths = (shallowest.min(steps)..=deepest.min(steps)).rev();
        depths.map(|stages| Self { stages, ..self }).find(|tiling| tiling.shared_bytes() <= budget)
    }

    pub(super) fn threads(self) -> usize {
        2 * self.pixels
    }

    pub(super) fn panels(self, conv: &Convolution) -> usize {
        conv.groups * conv.width.div_ceil(self.channels)
    }

    pub(super) fn blocks(self, product: &Product<'_>) -> usize {
        product.pixels.div_ceil(self.pixels) * product.conv.phases.len() * self.panels(product.conv) * self.split
    }

    fn pipeline_bytes(self) -> usize {
        self.stages * (self.pixels + self.channels) * ROW_BYTES
    }

    /// The sums reuse the pipeline's memory, unless other blocks may send theirs while it is still in use.
    pub(super) fn sums_start(self) -> usize {
        if self.split > 1 { self.pipeline_bytes() } else { 0 }
    }

    /// Whether threads finish their sums from their own registers.
    fn is_direct(self) -> bool {
        self.on_bytes && self.split == 1
    }

    /// Where an integer tile keeps its bias and multipliers.
    pub(super) fn scales_start(self) -> usize {
        let sums = if self.is_direct() { 0 } else { self.pixels * (self.channels + 8) * size_of::<f32>() };
        self.pipeline_bytes().max(self.sums_start() + sums)
    }

    pub(super) fn shared_bytes(self) -> usize {
        self.scales_start() + if self.on_bytes { 2 * self.channels * size_of::<f32>() } else { 0 }
    }

    /// The blocks that fit on a multiprocessor together, by shared memory and by registers.
    pub(super) fn resident_blocks(self, arch: Arch) -> usize {
        let registers = self.pixels * self.channels + 64 * self.threads();
        ((arch.shared_bytes() + 1024) / (self.shared_bytes() + 1024))
            .min(65_536 / registers)
            .min(1024 / self.threads())
            .max(1)
    }

    /// Blocks on one multiprocessor add up the first part, and overlap the second. The constants were fitted to
    /// timings of `wgmma` from the `tactics` example; the other instructions' rates are estimates.
    fn cycles(self, arch: Arch, product: &Product<'_>) -> f64 {
        let (area, steps, splits) =
            ((self.pixels * self.channels) as f64, product.max_steps(self.split) as f64, f64::from(self.split > 1));
        // A cluster must lie within one group of multiprocessors, so large ones leave some idle.
        let usable = arch.multiprocessors() * if self.split > 2 { 10 } else { 11 } / 11;
        let per_multiprocessor = self.blocks(product).div_ceil(usable);
        let waves = per_multiprocessor.div_ceil(self.resident_blocks(arch)) as f64;
        let products_per_cycle = match self.core {
            Core::Fma => 70.0,
            Core::QuadMma => 300.0,
            Core::Mma => 700.0,
            Core::Wgmma => 1770.0,
        };
        // A row of bytes takes as long as a row of FP16 numbers.
        let multiply = area * (ROW_BYTES / product.dtype.size().max(2)) as f64 / products_per_cycle;
        let fetch = ((self.pixels.min(product.pixels) + self.channels) * ROW_BYTES) as f64 / 66.0;
        let throughput = steps * multiply.max(fetch) + area * (0.134 + 0.23 * splits);
        let latency = 1750.0 + steps * (100.0 + 915.0 / self.stages.max(3) as f64) + 720.0 * splits + 0.075 * area;
        per_multiprocessor as f64 * throughput + waves * latency
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let core = match (self.on_bytes, self.core) {
            (true, Core::Fma) => "int8.dp4a".into(),
            (true, core) => format!("int8.{core:?}").to_lowercase(),
            (false, core) => format!("{core:?}").to_lowercase(),
        };
        write!(f, "{core}.{}x{}.stages{}", self.pixels, self.channels, self.stages)?;
        if self.split > 1 { write!(f, ".split{}", self.split) } else { Ok(()) }
    }
}
