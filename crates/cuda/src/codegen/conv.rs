//! Specialises the implicit-GEMM kernel, and packs its weights.

use rayon::prelude::*;
use tenon_ir::DType;
use tenon_runtime::{Convolution, Phase, Step};

use super::source::Source;
use super::tiling::{Core, Product, ROW_BYTES, Tiling};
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
    source
        .phases(&conv.phases, [conv.input_step, conv.output_step], |phase| product.steps(phase) * tiling.panels(conv));
    source.ints([
        ("GROUPS", conv.groups),
        ("DEPTH", conv.depth),
        ("PADDED_DEPTH", product.padded_depth),
        ("WIDTH", conv.width),
        ("COPY", product.copy),
        ("QUARTERS", longest_sum.div_ceil(ROW_BYTES / 4).min(4)),
        ("MAX_STEPS", product.max_steps(tiling.split)),
        ("BIAS_BYTES", bias_bytes(conv, tiling)),
        ("TILE_M", tiling.pixels),
        ("TILE_N", tiling.channels),
        ("SPLIT", tiling.split),
        ("STAGES", tiling.stages),
        ("THREADS", tiling.threads()),
        ("WARPS_N", if tiling.core == Core::Wgmma || tiling.channels < 64 { 1 } else { 2 }),
        ("RESIDENT_BLOCKS", tiling.resident_blocks(arch)),
        ("SUMS_START", tiling.sums_start()),
    ]);
    source.flag("READS_PADDING", conv.phases.iter().any(reads_padding));
    // With few channels, the taps of one step read the same lines, and the first-level cache can serve them.
    source.flag("PIXELS_REUSED", product.padded_depth * product.dtype.size() < ROW_BYTES && conv.phases[0][1].taps > 1);
    source.flag("PREFETCH", conv.weight_count() * product.dtype.size() <= MAX_PREFETCH_BYTES);
    source.flag("ASYNC_PRODUCTS", tiling.core == Core::Wgmma);
    source.define("CLUSTER", if tiling.split > 1 { "__cluster_dims__(SPLIT, 1, 1)" } else { "" });
    match tiling.core {
        Core::Fma => {}
        Core::QuadMma => source.define("QUAD_MMA", 1),
        Core::Mma => source.define("MMA", 1),
        Core::Wgmma => define_wgmma(&mut source, tiling.channels),
    }
    let text = source.finish(&[include_str!("../../kernels/tiles.cu"), include_str!("../../kernels/conv.cu")]);
    let mut launch = Launch::new(text, tiling.blocks(&product), tiling.threads());
    launch.size.shared_bytes = tiling.shared_bytes();
    launch.with_constants(move || pack(&product, tiling))
}

/// The instruction names each of its registers, so it is written out for the tile's width.
fn define_wgmma(source: &mut Source, channels: usize) {
    let count = channels / 2;
    let list = |item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (registers, operands) = (list(|i| format!("%{i}")), list(|i| format!("\"+f\"(sums[{i}])")));
    let instruction = format!(
        "wgmma.mma_async.sync.aligned.m64n{channels}k16.f32.f16.f16 {{{registers}}}, %{count}, %{}, 1, 1, 1, 0, 0;",
        count + 1
    );
    source.define("WGMMA", 1);
    source.line(format_args!("INLINE void wgmma(f32 (&sums)[{count}], u64 pixels, u64 weights) {{"));
    source.line(format_args!("    asm volatile(\"{instruction}\" : {operands} : \"l\"(pixels), \"l\"(weights));\n}}"));
}

fn bias_bytes(conv: &Convolution, tiling: Tiling) -> usize {
    (tiling.panels(conv) * tiling.channels * size_of::<f32>()).next_multiple_of(ROW_BYTES)
}

/// The bias by panel, and then the weights by phase, panel and step, each tile as it will lie in shared memory.
fn pack(product: &Product<'_>, tiling: Tiling) -> Vec<u8> {
    let (conv, dtype) = (product.conv, product.dtype);
    let (weights, panels_per_group) = (conv.stored_weights(), tiling.panels(conv) / conv.groups);
    let (per_row, per_chunk) = (ROW_BYTES / dtype.size(), 16 / dtype.size());
    let panel_bytes = |phase| product.steps(phase) * tiling.channels * ROW_BYTES;
    let mut bytes =
        vec![0; bias_bytes(conv, tiling) + conv.phases.iter().map(panel_bytes).sum::<usize>() * tiling.panels(conv)];
    for (channel, &bias) in conv.stored_bias().iter().enumerate() {
        let index = channel / conv.width * panels_per_group * tiling.channels + channel % conv.width;
        put_weight(&mut bytes, DType::F32, index, bias);
    }
    let mut rest = &mut bytes[bias_bytes(conv, tiling)..];
    for phase in conv.phases.iter().filter(|phase| product.steps(phase) > 0) {
        let of_phase =
            rest.split_off_mut(..panel_bytes(phase) * tiling.panels(conv)).expect("the sizes were just summed");
        of_phase.par_chunks_mut(panel_bytes(phase)).enumerate().for_each(|(panel, tiles)| {
            let (group, first) = (panel / panels_per_group, panel % panels_per_group * tiling.channels);
            for row in 0..tiling.channels.min(conv.width - first) {
                for tap in 0..phase[0].taps * phase[1].taps {
                    let start = conv.weight_start(group, phase, tap) + (first + row) * conv.width_stride;
                    for input in 0..conv.depth {
                        let k = tap * product.padded_depth + input;
                        let (step, swizzled) = (k >> per_row.ilog2(), (k & (per_row - 1)) ^ (row % 8 * per_chunk));
                        let index = (step * tiling.channels + row) * per_row + swizzled;
                        put_weight(tiles, dtype, index, weights[start + input * conv.depth_stride]);
                    }
                }
            }
        });
    }
    bytes
}
