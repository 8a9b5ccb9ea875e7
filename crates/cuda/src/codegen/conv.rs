//! Specialises the implicit-GEMM kernel, and packs its weights.

use rayon::prelude::*;
use tenon_ir::DType;
use tenon_runtime::{Convolution, Phase, Step};

use super::source::Source;
use super::tiling::{BYTE_CHANNEL_GROUP, Core, Product, ROW_BYTES, Tiling, WIDEST_TILE};
use super::{Launch, put_weight};
use crate::arch::Arch;

/// Larger weights would push each other out of the second-level cache before they are used.
const MAX_PREFETCH_BYTES: usize = 12 << 20;

pub(super) fn launch<'a>(
    mut source: Source,
    arch: Arch,
    step: &Step,
    conv: &'a Convolution,
    tiling: Tiling,
) -> Launch<'a> {
    let product = Product::new(step, conv);
    let input = &step.inputs[0].shape;
    let reads_padding =
        |phase: &Phase| (0..2).any(|i| phase[i].interior(conv.input_step[i], input[2 + i]).len() < phase[i].positions);
    let longest_sum = conv.phases.iter().map(|phase| product.sum_bytes(phase)).fold(1, usize::max);
    source.pictures(step, conv.depth, conv.width);
    source.phases(&conv.phases, [conv.input_step, conv.output_step], |phase| product.steps(phase) * conv.groups);
    source.ints([
        ("GROUPS", conv.groups),
        ("DEPTH", conv.depth),
        ("PADDED_DEPTH", product.padded_depth),
        ("WIDTH", conv.width),
        ("COPY", product.copy),
        ("QUARTERS", longest_sum.div_ceil(ROW_BYTES / 4).min(4)),
        ("MAX_STEPS", product.max_steps(tiling.split)),
        ("PADDED_WIDTH", padded_width(conv)),
        ("BIAS_BYTES", bias_bytes(conv)),
        ("TILE_M", tiling.pixels),
        ("TILE_N", tiling.channels),
        ("SPLIT", tiling.split),
        ("STAGES", tiling.stages),
        ("THREADS", tiling.threads()),
        ("WARPS_N", if tiling.core == Core::Wgmma || tiling.channels < 64 { 1 } else { 2 }),
        ("RESIDENT_BLOCKS", tiling.resident_blocks(arch)),
        ("SUMS_START", tiling.sums_start()),
        ("SCALES_START", tiling.scales_start()),
        ("NUMBERS_PER_ROW", numbers_per_row(conv)),
    ]);
    source.flag("HAS_OFFSET", conv.zero != 0);
    source.flag("READS_PADDING", conv.phases.iter().any(reads_padding));
    // With few channels, the taps of one step read the same lines, and the first-level cache can serve them.
    source.flag("PIXELS_REUSED", product.padded_depth * product.dtype.size() < ROW_BYTES && conv.phases[0][1].taps > 1);
    source.flag("PREFETCH", conv.weight_count() * product.dtype.size() <= MAX_PREFETCH_BYTES);
    source.flag("ASYNC_PRODUCTS", tiling.core == Core::Wgmma);
    source.define("CLUSTER", if tiling.split > 1 { "__cluster_dims__(SPLIT, 1, 1)" } else { "" });
    let sign = if step.inputs[0].dtype == DType::U8 { 'u' } else { 's' };
    source.define("INPUT_SIGN", format_args!(r#""{sign}""#));
    match tiling.core {
        Core::Fma => {}
        Core::QuadMma => source.define("QUAD_MMA", 1),
        Core::Mma if tiling.on_bytes => source.define("MMA", format_args!(r#""m16n8k32.row.col.s32.{sign}8.s8.s32""#)),
        Core::Mma => source.define("MMA", r#""m16n8k16.row.col.f32.f16.f16.f32""#),
        Core::Wgmma => define_wgmma(&mut source, tiling, sign),
    }
    let text = source.finish(&[include_str!("../../kernels/tiles.cu"), include_str!("../../kernels/conv.cu")]);
    let mut launch = Launch::new(text, tiling.blocks(&product), tiling.threads());
    launch.size.shared_bytes = tiling.shared_bytes();
    launch.with_constants(move || pack(&product))
}

/// The instruction names each of its registers, so it is written out for the tile's width.
fn define_wgmma(source: &mut Source, Tiling { channels, on_bytes, .. }: Tiling, sign: char) {
    let of_bytes = format!("k32.s32.{sign}8.s8");
    let (types, constraint, flags) =
        if on_bytes { (&*of_bytes, 'r', "1") } else { ("k16.f32.f16.f16", 'f', "1, 1, 1, 0, 0") };
    let count = channels / 2;
    let list = |item: &dyn Fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, operands) = (list(&|i| format!("%{i}")), list(&|i| format!("\"+{constraint}\"(sums[{i}])")));
    let instruction = format!(
        "wgmma.mma_async.sync.aligned.m64n{channels}{types} {{{registers}}}, %{count}, %{}, {flags};",
        count + 1
    );
    source.define("WGMMA", 1);
    source.line(format_args!("INLINE void wgmma(Sum (&sums)[{count}], u64 pixels, u64 weights) {{"));
    source.line(format_args!("    asm volatile(\"{instruction}\" : {operands} : \"l\"(pixels), \"l\"(weights));\n}}"));
}

/// The swizzle repeats every 8 rows.
fn padded_width(conv: &Convolution) -> usize {
    conv.width.next_multiple_of(if conv.multipliers.is_some() { BYTE_CHANNEL_GROUP } else { 8 })
}

/// How far the last tile of any width may read past a group's channels. What it finds there is never stored.
fn overhang(conv: &Convolution) -> usize {
    padded_width(conv).next_multiple_of(WIDEST_TILE) - padded_width(conv)
}

fn numbers_per_row(conv: &Convolution) -> usize {
    conv.groups * padded_width(conv) + overhang(conv)
}

/// The rows of numbers for each channel, and 16 bytes of padding for the input.
fn bias_bytes(conv: &Convolution) -> usize {
    let rows = 1 + usize::from(conv.multipliers.is_some()) + if conv.zero != 0 { conv.phases.len() } else { 0 };
    (rows * numbers_per_row(conv) * size_of::<f32>() + 16).next_multiple_of(ROW_BYTES)
}

/// The row of a tile that holds a channel's weights: the inverse of the kernel's `channel_of`, which is the same map.
fn row_of(conv: &Convolution, channel: usize) -> usize {
    if conv.multipliers.is_some() { (channel & !30) | (channel & 6) << 2 | (channel & 24) >> 2 } else { channel }
}

/// The rows of numbers by group, and then the weights by phase, group, step and output channel, each row as it will lie
/// in shared memory. This does not depend on the tiling, so the plans for all of an engine's shapes share it.
fn pack(product: &Product<'_>) -> Vec<u8> {
    let (conv, dtype, rows) = (product.conv, product.dtype, padded_width(product.conv));
    let (weights, per_row, per_chunk) = (conv.stored_weights(), ROW_BYTES / dtype.size(), 16 / dtype.size());
    let phase_bytes = |phase| conv.groups * product.steps(phase) * rows * ROW_BYTES;
    let weight_bytes = conv.phases.iter().map(phase_bytes).sum::<usize>() + overhang(conv) * ROW_BYTES;
    let mut bytes = vec![0; bias_bytes(conv) + weight_bytes];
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
                row * numbers_per_row(conv) + channel / conv.width * rows + channel % conv.width,
                number,
            );
        }
    }
    bytes[bias_bytes(conv) - 16..][..16].fill(conv.zero as u8);
    let mut rest = &mut bytes[bias_bytes(conv)..];
    for phase in &conv.phases {
        let of_phase = rest.split_off_mut(..phase_bytes(phase)).expect("the sizes were just summed");
        of_phase.par_chunks_mut(rows * ROW_BYTES).enumerate().for_each(|(index, tile)| {
            let (group, step) = (index / product.steps(phase), index % product.steps(phase));
            let source = |column: usize| {
                let k = step * per_row + column;
                let (tap, input) = (k / product.padded_depth, k % product.padded_depth);
                (tap < phase[0].taps * phase[1].taps && input < conv.depth)
                    .then(|| (column, conv.weight_start(group, phase, tap) + input * conv.depth_stride))
            };
            let columns: Vec<_> = (0..per_row).filter_map(source).collect();
            for (channel, row) in (0..conv.width).map(|channel| (channel, row_of(conv, channel))) {
                for &(column, start) in &columns {
                    let index = row * per_row + (column ^ (row % 8 * per_chunk));
                    put_weight(tile, dtype, index, weights[start + channel * conv.width_stride]);
                }
            }
        });
    }
    bytes
}
