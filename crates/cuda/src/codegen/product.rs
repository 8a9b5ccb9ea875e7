//! A convolution as a matrix product: the constants that its kernels share, and its packed weights.

use rayon::prelude::*;
use tenon_ir::DType;
use tenon_runtime::{Convolution, Phase, Step};

use super::source::{Source, input_sign, pixel_alignment};
use super::{Launch, bytes_of, memory_cycles, put_weight, weight_dtype};
use crate::arch::Arch;

/// Of the sum, in each row of a tile.
pub(super) const ROW_BYTES: usize = 128;
/// In channels.
pub(super) const WIDEST_TILE: usize = 256;
/// Weights that are in runs are reordered within this many channels, which a tile must not split.
pub(super) const CHANNEL_GROUP: usize = 32;
/// Layers up to this wide gain more from tiles of 16 channels than from weights in runs.
pub(super) const THIN_WIDTH: usize = 48;
/// Ampere's instruction for FP16, as a string of C++.
pub(super) const HALF_MMA: &str = r#""m16n8k16.row.col.f32.f16.f16.f32""#;
/// Larger weights would push each other out of the second-level cache before they are used.
const MAX_PREFETCH_BYTES: usize = 12 << 20;

/// Where `wgmma` finds the pixels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PixelsIn {
    SharedMemory,
    Registers,
}

#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub arch: Arch,
    pub step: &'a Step,
    pub conv: &'a Convolution,
    /// Of the weights. The input's is as wide, once it is in shared memory.
    pub dtype: DType,
    /// Input elements per copy: as many as the alignment allows.
    pub copy: usize,
    /// A tap's channels, rounded up to whole copies.
    pub padded_depth: usize,
    /// Of the largest phase.
    pub pixels: usize,
    /// Whether the weights are ordered so that each thread's sums are runs of 8 channels.
    pub in_runs: bool,
}

impl<'a> Product<'a> {
    pub fn new(arch: Arch, step: &'a Step, conv: &'a Convolution) -> Self {
        let (input, dtype) = (&step.inputs[0], weight_dtype(step));
        let is_copied = input.dtype.size() == dtype.size();
        let copy = if is_copied { pixel_alignment(input, conv.depth) } else { usize::MAX }
            .min(16 / dtype.size())
            .min(conv.depth.next_power_of_two().max(2).max(4 / dtype.size()));
        let pixels = input.shape[0] * conv.phases[0][0].positions * conv.phases[0][1].positions;
        let in_runs = dtype == DType::I8 || (dtype == DType::F16 && arch.has_wgmma() && conv.width > THIN_WIDTH);
        Self { arch, step, conv, dtype, copy, padded_depth: conv.depth.next_multiple_of(copy), pixels, in_runs }
    }

    pub fn tap_bytes(&self) -> usize {
        self.padded_depth * self.dtype.size()
    }

    pub fn sum_bytes(&self, [rows, columns]: &Phase) -> usize {
        rows.taps * columns.taps * self.tap_bytes()
    }

    /// Rows of a tile that a phase's sum fills.
    pub fn steps(&self, phase: &Phase) -> usize {
        self.sum_bytes(phase).div_ceil(ROW_BYTES)
    }

    pub fn max_steps(&self, split: usize) -> usize {
        self.conv.phases.iter().map(|phase| self.steps(phase).div_ceil(split)).fold(1, usize::max)
    }

    /// The tiles across all the output channels.
    pub fn panels(&self, channels: usize) -> usize {
        self.conv.groups * self.conv.width.div_ceil(channels)
    }

    /// Whether the input is in FP32 and any layout, which the planner allows for a few channels.
    pub fn converts(&self) -> bool {
        self.dtype == DType::F16 && self.step.inputs[0].dtype == DType::F32
    }

    /// Whether the kernel stores only the maximum of each 2 by 2 pixels.
    pub fn pools(&self) -> bool {
        !self.step.parts.is_empty()
    }

    /// Whether a joined step is this convolution and such a pool, with no window cut short by an edge.
    pub fn can_pool(&self) -> bool {
        let [first, last] = &self.step.parts[..] else { return false };
        last.halves()
            && !first.epilogue.residual
            && (self.dtype, first.output.dtype, last.output.dtype) == (DType::F16, DType::F16, DType::F16)
            && self.in_runs
            && self.conv.output_step == [1; 2]
    }

    /// Whether the kernels built on `workers.cu` apply. They pad with zero bytes.
    pub fn suits_workers(&self) -> bool {
        self.arch.has_wgmma() && self.dtype != DType::F32 && self.conv.zero == 0
    }

    /// The registers in which a worker's thread holds its sums and their residuals.
    pub fn held_registers(&self, squares: usize, channels: usize) -> usize {
        let residual_bytes = if self.step.epilogue.residual { self.step.inputs[1].dtype.size() } else { 0 };
        squares * channels / 2 * (4 + residual_bytes) / 4
    }

    /// A kernel's own estimate in cycles, raised smoothly to the time that memory needs. Blocks that stay for many
    /// tiles share the bandwidth less evenly. The estimates were fitted to an H100's times for
    /// single tactics, and their fixed costs to its times for whole networks.
    pub fn with_memory(&self, cycles: f64, blocks_stay: bool) -> f64 {
        let ([rows, columns], [down, across]) = (self.conv.phases[0], self.conv.input_step);
        let share_read = (rows.taps.min(down) * columns.taps.min(across)) as f64 / (down * across) as f64;
        let bytes = self.step.views().map(bytes_of).sum::<f64>() - (1.0 - share_read) * bytes_of(&self.step.inputs[0]);
        let memory = memory_cycles(bytes) * if blocks_stay { 1.1 } else { 1.0 };
        // Unlike `powf`, these round alike on every machine, so builds repeat.
        let fourth = |x: f64| x * x * x * x;
        (fourth(cycles) + fourth(memory)).sqrt().sqrt()
    }

    /// Starts the source of a kernel whose tiles have this many channels.
    pub fn source(&self, channels: usize) -> Source {
        let (conv, mut source) = (self.conv, Source::new(self.arch, self.step));
        source.pictures(self.step, conv.depth, conv.width);
        source.phases(&conv.phases, [conv.input_step, conv.output_step], |phase| self.steps(phase) * conv.groups);
        source.ints([
            ("GROUPS", conv.groups),
            ("DEPTH", conv.depth),
            ("PADDED_DEPTH", self.padded_depth),
            ("WIDTH", conv.width),
            ("PADDED_WIDTH", self.padded_width()),
            ("COPY", self.copy),
            ("BIAS_BYTES", self.bias_bytes()),
            ("NUMBERS_PER_ROW", self.numbers_per_row()),
            ("TILE_N", channels),
        ]);
        source.line(if self.converts() { "typedef f16 Term;" } else { "typedef A Term;" });
        source.flag("CONVERTS", self.converts());
        source.flag("POOLS", self.pools());
        source.flag("IN_RUNS", self.in_runs);
        source.flag("PREFETCH", conv.weight_count() * self.dtype.size() <= MAX_PREFETCH_BYTES);
        source
    }

    /// Ends the source with a kernel's files.
    pub fn launch(self, source: Source, files: [&str; 2], [blocks, threads, shared_bytes]: [usize; 3]) -> Launch<'a> {
        let shared = [
            include_str!("../../kernels/background.cu"),
            include_str!("../../kernels/convert.cu"),
            include_str!("../../kernels/pooled.cu"),
            include_str!("../../kernels/residual.cu"),
        ];
        let text = source.finish(&[&shared[..], &files].concat());
        let mut launch = Launch::new(text, blocks, threads);
        launch.size.shared_bytes = shared_bytes;
        launch.with_constants(move || self.pack())
    }

    /// The instruction names each of its registers, so it is written out for the tile's width.
    pub fn define_wgmma(&self, source: &mut Source, channels: usize, pixels_in: PixelsIn) {
        let count = channels / 2;
        let of_bytes = format!("k32.s32.{}8.s8", input_sign(self.step));
        let (types, constraint, flags) = match (self.dtype, pixels_in) {
            (DType::I8, _) => (&*of_bytes, 'r', "1"),
            (_, PixelsIn::SharedMemory) => ("k16.f32.f16.f16", 'f', "1, 1, 1, 0, 0"),
            (_, PixelsIn::Registers) => ("k16.f32.f16.f16", 'f', "1, 1, 1, 0"),
        };
        let list = |count, item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
        let (parameter, pixels, inputs) = match pixels_in {
            PixelsIn::SharedMemory => ("u64 pixels", format!("%{}", count + 1), r#""l"(pixels)"#.into()),
            PixelsIn::Registers => (
                "const u32 (&pixels)[4]",
                format!("{{{}}}", list(4, &|i| format!("%{}", count + 1 + i))),
                list(4, &|i| format!(r#""r"(pixels[{i}])"#)),
            ),
        };
        let (sums, outputs) =
            (list(count, &|i| format!("%{i}")), list(count, &|i| format!(r#""+{constraint}"(sums[{i}])"#)));
        let instruction =
            format!("wgmma.mma_async.sync.aligned.m64n{channels}{types} {{{sums}}}, {pixels}, %{count}, {flags};");
        source.define("WGMMA", 1);
        source.line(format_args!("INLINE void wgmma(Sum (&sums)[{count}], {parameter}, u64 weights) {{"));
        source.line(format_args!("    asm volatile(\"{instruction}\" : {outputs} : \"l\"(weights), {inputs});\n}}"));
    }

    /// The swizzle repeats every 8 rows.
    fn padded_width(&self) -> usize {
        self.conv.width.next_multiple_of(if self.in_runs { CHANNEL_GROUP } else { 8 })
    }

    /// How far the last tile may read past a group's channels. What it finds there is never stored.
    fn overhang(&self) -> usize {
        self.padded_width().next_multiple_of(WIDEST_TILE) - self.padded_width()
    }

    fn numbers_per_row(&self) -> usize {
        self.conv.groups * self.padded_width() + self.overhang()
    }

    /// The rows of numbers for each channel, and 16 bytes of padding for the input.
    fn bias_bytes(&self) -> usize {
        let conv = self.conv;
        let rows = 1 + usize::from(conv.multipliers.is_some()) + if conv.zero != 0 { conv.phases.len() } else { 0 };
        (rows * self.numbers_per_row() * size_of::<f32>() + 16).next_multiple_of(ROW_BYTES)
    }

    /// The row of a tile that holds a channel's weights, as the kernels' `channel_in_runs<8>`.
    fn row_of(&self, channel: usize) -> usize {
        if self.in_runs { (channel & !30) | (channel & 6) << 2 | (channel & 24) >> 2 } else { channel }
    }

    /// The rows of numbers by group, and then the weights by phase, group, step and output channel, each row as it will
    /// lie in shared memory. This does not depend on the tactic, so an engine's plans for all its shapes share it.
    fn pack(&self) -> Vec<u8> {
        let (conv, dtype, rows) = (self.conv, self.dtype, self.padded_width());
        let (weights, per_row, per_chunk) = (conv.stored_weights(), ROW_BYTES / dtype.size(), 16 / dtype.size());
        let phase_bytes = |phase| conv.groups * self.steps(phase) * rows * ROW_BYTES;
        let weight_bytes = conv.phases.iter().map(phase_bytes).sum::<usize>() + self.overhang() * ROW_BYTES;
        let mut bytes = vec![0; self.bias_bytes() + weight_bytes];
        let offsets = conv
            .phases
            .iter()
            .filter(|_| conv.zero != 0)
            .map(|phase| conv.offsets(phase).into_iter().map(|offset| f32::from_bits(offset as u32)).collect());
        let numbers = [conv.stored_bias().into_owned()].into_iter().chain(conv.multipliers.clone()).chain(offsets);
        for (row, numbers) in numbers.enumerate() {
            for (channel, number) in numbers.into_iter().enumerate() {
                put_weight(
                    &mut bytes,
                    DType::F32,
                    row * self.numbers_per_row() + channel / conv.width * rows + channel % conv.width,
                    number,
                );
            }
        }
        bytes[self.bias_bytes() - 16..][..16].fill(conv.zero as u8);
        let mut rest = &mut bytes[self.bias_bytes()..];
        for phase in &conv.phases {
            let of_phase = rest.split_off_mut(..phase_bytes(phase)).expect("the sizes were just summed");
            of_phase.par_chunks_mut(rows * ROW_BYTES).enumerate().for_each(|(index, tile)| {
                let (group, step) = (index / self.steps(phase), index % self.steps(phase));
                let source = |column: usize| {
                    let k = step * per_row + column;
                    let (tap, input) = (k / self.padded_depth, k % self.padded_depth);
                    (tap < phase[0].taps * phase[1].taps && input < conv.depth)
                        .then(|| (column, conv.weight_start(group, phase, tap) + input * conv.depth_stride))
                };
                let columns: Vec<_> = (0..per_row).filter_map(source).collect();
                for (channel, row) in (0..conv.width).map(|channel| (channel, self.row_of(channel))) {
                    for &(column, start) in &columns {
                        let index = row * per_row + (column ^ (row % 8 * per_chunk));
                        put_weight(tile, dtype, index, weights[start + channel * conv.width_stride]);
                    }
                }
            });
        }
        bytes
    }
}
