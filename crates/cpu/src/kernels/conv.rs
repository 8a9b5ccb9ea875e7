//! Direct convolution, deconvolution by phases, and dense layers: how they are cut into tasks, panels and blocks.
//!
//! A task is a chunk of pixels and some panels of output channels. It takes a panel's weights a block at a time, so
//! that the block stays in cache while every tile of the chunk uses it.

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Convolution, Phase, Plan, Step};

use super::epilogue::Finish;
use super::tile::{self, Block, MAX_VECTORS, Pixels, Segment, TileShape};
use super::{Kernel, Memory, Picture};
use crate::simd::{MAX_LANES, Simd};

/// A multiple of every tile's pixels.
const MAX_CHUNK: usize = 120;
const BLOCK_BYTES: usize = 64 << 10;
/// Weights up to this size stay in the second-level cache beside a chunk's pixels.
const CACHED_WEIGHT_BYTES: usize = 384 << 10;
/// Enough to balance a few threads.
const WANTED_TASKS: usize = 16;

struct Panel {
    group: usize,
    /// Within the group.
    channels: Range<usize>,
    vectors: usize,
    /// The vectors of all earlier panels.
    vectors_before: usize,
}

struct BlockLayout {
    taps: Vec<Segment>,
    runs: Vec<Segment>,
    rows: usize,
}

struct PhaseLayout {
    axes: Phase,
    interior: [Range<usize>; 2],
    blocks: Vec<BlockLayout>,
    /// Rows in each panel's weights.
    rows: usize,
    /// The rows of all earlier phases, and of the bias, which comes first.
    rows_before: usize,
}

struct Chunk {
    phase: usize,
    /// Over the phase's images, rows and columns.
    pixels: Range<usize>,
}

pub(super) struct Direct<S> {
    s: S,
    conv: Convolution,
    tile: TileShape,
    input: Picture,
    output: Picture,
    residual: Picture,
    finish: Finish,
    panels: Vec<Panel>,
    /// Of all panels.
    vectors: usize,
    phases: Vec<PhaseLayout>,
    chunks: Vec<Chunk>,
    panels_per_task: usize,
    /// Whether neighbouring tasks share weights rather than pixels.
    panels_outermost: bool,
    zeros: Vec<f32>,
}

/// Cuts `0..total` into `parts` ranges of nearly equal length.
fn even_parts(total: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    (0..parts).map(move |part| (total * part).div_ceil(parts)..(total * (part + 1)).div_ceil(parts))
}

fn panels<S: Simd>(conv: &Convolution, tile: TileShape) -> Vec<Panel> {
    let vectors = conv.width.div_ceil(S::LANES);
    let of_group = |group| {
        even_parts(vectors, vectors.div_ceil(tile.vectors)).map(move |part| Panel {
            group,
            channels: part.start * S::LANES..conv.width.min(part.end * S::LANES),
            vectors: part.len(),
            vectors_before: group * vectors + part.start,
        })
    };
    (0..conv.groups).flat_map(of_group).collect()
}

fn blocks([rows, columns]: &Phase, depth: usize, input: &Picture, max_rows: usize) -> Vec<BlockLayout> {
    let mut segments = Vec::new();
    for (y, x) in (0..rows.taps).flat_map(|y| (0..columns.taps).map(move |x| (rows.offset(y), columns.offset(x)))) {
        segments.extend(even_parts(depth, depth.div_ceil(max_rows)).map(|part| Segment {
            offset: y * input.strides[2] + x * input.strides[3] + part.start as isize,
            len: part.len(),
            shift: [y as i32, x as i32],
        }));
    }
    let block = |part: Range<usize>| {
        let taps = segments[part].to_vec();
        let mut runs = taps.clone();
        runs.dedup_by(|next, run| {
            let continues = run.offset + run.len as isize == next.offset;
            run.len += if continues { next.len } else { 0 };
            continues
        });
        BlockLayout { rows: taps.iter().map(|tap| tap.len).sum(), taps, runs }
    };
    let per_block = (max_rows / depth).max(1);
    even_parts(segments.len(), segments.len().div_ceil(per_block).max(1)).map(block).collect()
}

impl<S: Simd> Direct<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        let panels = panels::<S>(conv, tile);
        let vectors = conv.groups * conv.width.div_ceil(S::LANES);
        let block_rows = BLOCK_BYTES / (tile.vectors * S::LANES * size_of::<f32>());
        let (mut phases, mut rows_before) = (Vec::new(), 1);
        for axes in &conv.phases {
            let interior = [0, 1].map(|i| axes[i].interior(conv.input_step[i], input.shape[2 + i]));
            let rows = axes[0].taps * axes[1].taps * conv.depth;
            phases.push(PhaseLayout {
                axes: *axes,
                interior,
                blocks: blocks(axes, conv.depth, &input, block_rows),
                rows,
                rows_before,
            });
            rows_before += rows;
        }
        let weight_count = rows_before * vectors * S::LANES;
        let weights_stay = weight_count * size_of::<f32>() <= CACHED_WEIGHT_BYTES;

        let mut chunks = Vec::new();
        for (phase, [rows, columns]) in conv.phases.iter().enumerate() {
            let pixels = output.shape[0] * rows.positions * columns.positions;
            let tiles = pixels.div_ceil(tile.pixels);
            // Smaller chunks only where there are too few panels to share out, and never so small that they starve.
            let for_balance = (WANTED_TASKS / (panels.len() * conv.phases.len())).min(tiles / 4);
            let count = pixels.div_ceil(MAX_CHUNK).max(for_balance);
            let count = if count > 1 { count.next_multiple_of(2) } else { 1 };
            chunks.extend(
                even_parts(tiles, count)
                    .map(|part| Chunk { phase, pixels: part.start * pixels / tiles..part.end * pixels / tiles }),
            );
        }
        // The phases of a deconvolution read the same pixels and write neighbouring ones.
        chunks.sort_by_key(|chunk| chunk.pixels.start);
        Self {
            s,
            conv: conv.clone(),
            tile,
            input,
            output,
            residual: step.inputs.get(1).map_or(output, |view| Picture::new(plan, view)),
            finish: Finish::new(step.epilogue),
            panels_per_task: if weights_stay && chunks.len() >= WANTED_TASKS { panels.len() } else { 1 },
            panels_outermost: !weights_stay && weight_count > step.inputs[0].elements() / 2,
            panels,
            vectors,
            phases,
            chunks,
            zeros: vec![0.0; conv.depth.min(block_rows)],
        }
    }

    fn weight_start(&self, phase: &PhaseLayout, panel: &Panel) -> usize {
        (phase.rows_before * self.vectors + phase.rows * panel.vectors_before) * S::LANES
    }

    /// Works out, a row at a time, where each pixel of a chunk reads and writes.
    #[inline(always)]
    fn locate(&self, chunk: &Chunk, group: usize, memory: Memory, table: &mut PixelTable) {
        let PhaseLayout { axes: [rows, columns], interior, .. } = &self.phases[chunk.phase];
        let ([in_y, in_x], [out_y, out_x]) = (self.conv.input_step, self.conv.output_step);
        let (line, mut column) = (chunk.pixels.start / columns.positions, chunk.pixels.start % columns.positions);
        let (mut image, mut row, mut filled) = (line / rows.positions, line % rows.positions, 0);
        while filled < chunk.pixels.len() {
            let count = (columns.positions - column).min(chunk.pixels.len() - filled);
            let (y, x) = ((rows.origin + row * out_y) as isize, (columns.origin + column * out_x) as isize);
            let input = self.input.pixel(memory, image, (row * in_y) as isize, (column * in_x) as isize);
            let (output, residual) = (self.output.pixel(memory, image, y, x), self.residual.pixel(memory, image, y, x));
            let (input, row_at_edge) = (input.wrapping_add(group * self.conv.depth), !interior[0].contains(&row));
            for (i, slot) in (filled..MAX_CHUNK.min(filled + count)).enumerate() {
                table.inputs[slot] = input.wrapping_offset((i * in_x) as isize * self.input.strides[3]);
                table.outputs[slot] = output.wrapping_offset((i * out_x) as isize * self.output.strides[3]);
                table.residuals[slot] = residual.wrapping_offset((i * out_x) as isize * self.residual.strides[3]);
                table.at_edge[slot] = row_at_edge | (column + i < interior[1].start) | (column + i >= interior[1].end);
                table.positions[slot] = [(row * in_y) as i32, ((column + i) * in_x) as i32];
            }
            (filled, column, row) = (filled + count, 0, row + 1);
            if row == rows.positions {
                (image, row) = (image + 1, 0);
            }
        }
    }

    #[inline(always)]
    unsafe fn run_task(&self, chunk: &Chunk, panels: &[Panel], memory: Memory) {
        let (phase, count) = (&self.phases[chunk.phase], chunk.pixels.len());
        let (mut table, mut located_group) = (PixelTable::EMPTY, None);
        let mut partial = MaybeUninit::<Partial>::uninit();
        for panel in panels {
            if located_group.replace(panel.group) != Some(panel.group) {
                self.locate(chunk, panel.group, memory, &mut table);
            }
            let pixels = Pixels {
                inputs: &table.inputs[..count],
                outputs: &table.outputs[..count],
                residuals: &table.residuals[..count],
                at_edge: &table.at_edge[..count],
                positions: &table.positions[..count],
                bounds: [self.input.shape[2] as u32, self.input.shape[3] as u32],
            };
            let mut weights = memory.weights.wrapping_add(self.weight_start(phase, panel));
            for (index, layout) in phase.blocks.iter().enumerate() {
                let block = Block {
                    taps: &layout.taps,
                    runs: &layout.runs,
                    zeros: self.zeros.as_ptr(),
                    weights,
                    weight_rows: layout.rows,
                    vectors: panel.vectors,
                    bias: (index == 0).then(|| memory.weights.wrapping_add(panel.vectors_before * S::LANES)),
                    partial: partial.as_mut_ptr().cast(),
                    finish: (index + 1 == phase.blocks.len()).then_some(self.finish),
                    first_channel: panel.group * self.conv.width + panel.channels.start,
                    channels: panel.channels.len(),
                };
                // SAFETY: the table and the weights follow the step's views and `pack`; the first block fills `partial`.
                unsafe { tile::multiply(self.s, &block, &pixels, self.tile.pixels) };
                weights = weights.wrapping_add(layout.rows * panel.vectors * S::LANES);
            }
        }
    }
}

#[repr(align(64))]
struct Partial(#[expect(dead_code, reason = "used through a pointer")] [f32; MAX_CHUNK * MAX_VECTORS * MAX_LANES]);

struct PixelTable {
    inputs: [*const f32; MAX_CHUNK],
    outputs: [*mut f32; MAX_CHUNK],
    residuals: [*const f32; MAX_CHUNK],
    at_edge: [bool; MAX_CHUNK],
    positions: [[i32; 2]; MAX_CHUNK],
}

impl PixelTable {
    const EMPTY: Self = Self {
        inputs: [std::ptr::null(); MAX_CHUNK],
        outputs: [std::ptr::null_mut(); MAX_CHUNK],
        residuals: [std::ptr::null(); MAX_CHUNK],
        at_edge: [false; MAX_CHUNK],
        positions: [[0; 2]; MAX_CHUNK],
    };
}

impl<S: Simd> Kernel for Direct<S> {
    fn tasks(&self) -> usize {
        self.chunks.len() * (self.panels.len() / self.panels_per_task)
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (chunks, batches) = (self.chunks.len(), self.panels.len() / self.panels_per_task);
        let (chunk, batch) =
            if self.panels_outermost { (task % chunks, task / chunks) } else { (task / batches, task % batches) };
        let panels = &self.panels[batch * self.panels_per_task..][..self.panels_per_task];
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe { self.run_task(&self.chunks[chunk], panels, memory) },
        );
    }

    fn weight_count(&self) -> usize {
        self.phases.last().map_or(0, |last| last.rows_before + last.rows) * self.vectors * S::LANES
    }

    fn pack(&self, packed: &mut [f32]) {
        let conv = &self.conv;
        let (weights, bias) = (conv.stored_weights(), conv.stored_bias());
        for panel in &self.panels {
            let (channels, pitch) = (panel.channels.len(), panel.vectors * S::LANES);
            let first_channel = panel.group * conv.width + panel.channels.start;
            packed[panel.vectors_before * S::LANES..][..channels].copy_from_slice(&bias[first_channel..][..channels]);
            for phase in &self.phases {
                let packed = &mut packed[self.weight_start(phase, panel)..][..phase.rows * pitch];
                for (tap, rows) in packed.chunks_mut(conv.depth * pitch).enumerate() {
                    let start =
                        conv.weight_start(panel.group, &phase.axes, tap) + panel.channels.start * conv.width_stride;
                    for (input, row) in rows.chunks_mut(pitch).enumerate() {
                        let source = weights[start + input * conv.depth_stride..].iter().step_by(conv.width_stride);
                        row[..channels].iter_mut().zip(source).for_each(|(slot, weight)| *slot = *weight);
                    }
                }
            }
        }
    }
}
