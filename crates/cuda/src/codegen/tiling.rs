//! The ways to tile a convolution for `conv.cu`, which suits every GPU, type and shape.

use std::fmt;

use tenon_ir::DType;
use tenon_runtime::Phase;

use super::Launch;
use super::product::{CHANNEL_GROUP, HALF_MMA, PixelsIn, Product, ROW_BYTES, THIN_WIDTH, WIDEST_TILE};
use super::source::input_sign;
use crate::arch::Arch;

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
    pub in_runs: bool,
}

impl Tiling {
    /// Never empty.
    pub(super) fn all(product: &Product<'_>) -> Vec<Self> {
        let Product { arch, conv, in_runs, .. } = *product;
        let core = match product.dtype {
            DType::F16 | DType::I8 if arch.has_wgmma() => Core::Wgmma,
            DType::F16 | DType::I8 if arch.has_mma() => Core::Mma,
            DType::F16 => Core::QuadMma,
            _ => Core::Fma,
        };
        let (mut tilings, on_bytes) = (Vec::new(), product.dtype == DType::I8);
        let narrowest = if in_runs { CHANNEL_GROUP } else { 16 };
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
            if !(narrowest..=widest).contains(&channels) || mostly_empty || (channels == 16 && conv.width > THIN_WIDTH)
            {
                continue;
            }
            for split in [1, 2, 4, 8] {
                let tiling = Self { core, pixels, channels, split, stages: 1, on_bytes, in_runs };
                let can_split = arch.has_clusters() && product.max_steps(1) >= 2 * split && channels <= 128;
                if split == 1 || (can_split && tiling.blocks(product) <= 3 * arch.multiprocessors()) {
                    // Either two blocks share a multiprocessor, or one has a deeper pipeline.
                    let budgets = [arch.shared_bytes() / 2 - 1024, arch.shared_bytes()];
                    tilings.extend(budgets.into_iter().filter_map(|budget| tiling.deepest_within(budget, product)));
                }
            }
        }
        tilings.dedup();
        tilings
    }

    pub(super) fn launch(self, product: Product<'_>) -> Launch<'_> {
        let (conv, input, mut source) = (product.conv, &product.step.inputs[0].shape, product.source(self.channels));
        let reads_padding = |phase: &Phase| {
            (0..2).any(|i| phase[i].interior(conv.input_step[i], input[2 + i]).len() < phase[i].positions)
        };
        let longest_sum = conv.phases.iter().map(|phase| product.sum_bytes(phase)).fold(1, usize::max);
        source.ints([
            ("QUARTERS", longest_sum.div_ceil(ROW_BYTES / 4).min(4)),
            ("MAX_STEPS", product.max_steps(self.split)),
            ("TILE_M", self.pixels),
            ("SPLIT", self.split),
            ("STAGES", self.stages),
            ("THREADS", self.threads()),
            ("WARPS_N", if self.core == Core::Wgmma || self.channels < 64 { 1 } else { 2 }),
            ("RESIDENT_BLOCKS", self.resident_blocks(product.arch)),
            ("SUMS_START", self.sums_start()),
            ("SCALES_START", self.scales_start()),
        ]);
        source.flag("HAS_OFFSET", conv.zero != 0);
        source.flag("READS_PADDING", conv.phases.iter().any(reads_padding));
        // With few channels, the taps of one step read the same lines, and the first-level cache can serve them.
        source.flag("PIXELS_REUSED", product.tap_bytes() < ROW_BYTES && conv.phases[0][1].taps > 1);
        source.flag("ASYNC_PRODUCTS", self.core == Core::Wgmma);
        source.define("CLUSTER", if self.split > 1 { "__cluster_dims__(SPLIT, 1, 1)" } else { "" });
        let sign = input_sign(product.step);
        match self.core {
            Core::Fma => {}
            Core::QuadMma => source.define("QUAD_MMA", 1),
            Core::Mma if self.on_bytes => {
                source.define("MMA", format_args!(r#""m16n8k32.row.col.s32.{sign}8.s8.s32""#))
            }
            Core::Mma => source.define("MMA", HALF_MMA),
            Core::Wgmma => product.define_wgmma(&mut source, self.channels, PixelsIn::SharedMemory),
        }
        let files = [include_str!("../../kernels/tiles.cu"), include_str!("../../kernels/conv.cu")];
        product.launch(source, files, [self.blocks(&product), self.threads(), self.shared_bytes()])
    }

    fn deepest_within(self, budget: usize, product: &Product<'_>) -> Option<Self> {
        let (shallowest, deepest) = if self.core == Core::QuadMma { (2, 2) } else { (3, 6) };
        let steps = product.max_steps(self.split);
        let depths = (shallowest.min(steps)..=deepest.min(steps)).rev();
        depths.map(|stages| Self { stages, ..self }).find(|tiling| tiling.shared_bytes() <= budget)
    }

    fn threads(self) -> usize {
        2 * self.pixels
    }

    fn blocks(self, product: &Product<'_>) -> usize {
        product.pixels.div_ceil(self.pixels) * product.conv.phases.len() * product.panels(self.channels) * self.split
    }

    fn pipeline_bytes(self) -> usize {
        self.stages * (self.pixels + self.channels) * ROW_BYTES
    }

    /// The sums reuse the pipeline's memory, unless other blocks may send theirs while it is still in use.
    fn sums_start(self) -> usize {
        if self.split > 1 { self.pipeline_bytes() } else { 0 }
    }

    /// Whether threads finish their sums from their own registers.
    fn is_direct(self) -> bool {
        self.in_runs && self.split == 1
    }

    /// Where a tile whose weights are in runs keeps its bias and any multipliers.
    fn scales_start(self) -> usize {
        let sums = if self.is_direct() { 0 } else { self.pixels * (self.channels + 8) * size_of::<f32>() };
        self.pipeline_bytes().max(self.sums_start() + sums)
    }

    fn shared_bytes(self) -> usize {
        self.scales_start()
            + (usize::from(self.in_runs) + usize::from(self.on_bytes)) * self.channels * size_of::<f32>()
    }

    /// The blocks that fit on a multiprocessor together, by shared memory and by registers.
    fn resident_blocks(self, arch: Arch) -> usize {
        let registers = self.pixels * self.channels + 64 * self.threads();
        ((arch.shared_bytes() + 1024) / (self.shared_bytes() + 1024))
            .min(65_536 / registers)
            .min(1024 / self.threads())
            .max(1)
    }

    /// Blocks on one multiprocessor add up the first part, and overlap the second. The constants were fitted to
    /// timings of `wgmma` from the `tactics` example; the other instructions' rates are estimates.
    pub(super) fn cycles(self, product: &Product<'_>) -> f64 {
        let arch = product.arch;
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
        let converting = if product.converts() { 1.36 } else { 1.0 };
        let saved = if self.is_direct() { 0.046 * area } else { 0.0 };
        let all = per_multiprocessor as f64 * (throughput - saved) + waves * latency;
        product.with_memory(160.0 + 0.89 * converting * all, false)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let core = match (self.on_bytes, self.core) {
            (true, Core::Fma) => "dp4a".into(),
            (_, core) => format!("{core:?}").to_lowercase(),
        };
        write!(f, "{core}.{}x{}.stages{}", self.pixels, self.channels, self.stages)?;
        if self.split > 1 { write!(f, ".split{}", self.split) } else { Ok(()) }
    }
}
