//! Direct convolution, deconvolution by phases, and dense layers: how they are cut into tasks, panels and blocks.
//!
//! A task is a chunk of pixels and some panels of output channels. It takes a panel's weights a block at a time, so
//! that the block stays in cache while every tile of the chunk uses it.

pub(super) mod checked;
pub(super) mod stacked;
pub(super) mod strips;
mod table;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use bytemuck::Pod;
use tenon_runtime::{Convolution, Phase, Plan, Step, View};

use super::bytes::Exit;
use super::epilogue::Finish;
use super::lookahead::{FAR_BYTES, Lookahead, Stretch};
use super::tile::{self, Block, Ending, MAX_VECTORS, Pixels, Segment, TileShape};
use super::{Kernel, Memory, Picture};
use crate::simd::dot::Dot;
use crate::simd::{MAX_LANES, Simd};
use table::{PixelTable, fill};

/// A multiple of every tile's pixels.
const MAX_CHUNK: usize = 120;
/// Of weights. They stay in the first-level cache.
pub(super) const BLOCK_BYTES: usize = 32 << 10;
/// Weights up to this size stay in the second-level cache beside a chunk's pixels.
pub(super) const CACHED_WEIGHT_BYTES: usize = 384 << 10;
/// Enough to balance a few threads.
pub(super) const WANTED_TASKS: usize = 16;

pub(super) struct Panel {
    pub group: usize,
    /// Within the group.
    pub channels: Range<usize>,
    pub vectors: usize,
    /// The vectors of all earlier panels.
    pub vectors_before: usize,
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
    /// Rows in each panel's weights. The first is what its sums start from.
    rows: usize,
    /// The rows of all earlier phases. For integers, the multipliers and the bias come before those.
    rows_before: usize,
}

struct Chunk {
    phase: usize,
    /// Over the phase's images, rows and columns.
    pixels: Range<usize>,
}

pub(super) struct Direct<D> {
    dot: D,
    conv: Convolution,
    /// Rows of weights for each tap.
    depth: usize,
    tile: TileShape,
    input: Picture,
    output: Picture,
    residual: Picture,
    finish: Finish,
    exit: Exit,
    panels: Vec<Panel>,
    /// Of all panels.
    vectors: usize,
    phases: Vec<PhaseLayout>,
    chunks: Vec<Chunk>,
    panels_per_task: usize,
    /// Whether neighbouring tasks share weights rather than pixels.
    panels_outermost: bool,
    /// If the weights stay in cache and the pictures do not: the bytes for each pixel to fetch ahead in the input, the
    /// residual and the output.
    fetched: Option<[usize; 3]>,
    zeros: Vec<f32>,
}

/// Cuts `0..total` into `parts` ranges of nearly equal length.
pub(super) fn even_parts(total: usize, parts: usize) -> impl Iterator<Item = Range<usize>> {
    (0..parts).map(move |part| (total * part).div_ceil(parts)..(total * (part + 1)).div_ceil(parts))
}

pub(super) fn panels<S: Simd>(conv: &Convolution, widest: usize) -> Vec<Panel> {
    let vectors = conv.width.div_ceil(S::LANES);
    let of_group = |group| {
        even_parts(vectors, vectors.div_ceil(widest)).map(move |part| Panel {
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
            offset: y * input.strides[2] + x * input.strides[3] + (part.start * size_of::<f32>()) as isize,
            len: part.len(),
            shift: [y as i32, x as i32],
        }));
    }
    let block = |part: Range<usize>| {
        let taps = segments[part].to_vec();
        let mut runs = taps.clone();
        runs.dedup_by(|next, run| {
            let continues = run.offset + (run.len * size_of::<f32>()) as isize == next.offset;
            run.len += if continues { next.len } else { 0 };
            continues
        });
        BlockLayout { rows: taps.iter().map(|tap| tap.len).sum(), taps, runs }
    };
    let per_block = (max_rows / depth).max(1);
    even_parts(segments.len(), segments.len().div_ceil(per_block).max(1)).map(block).collect()
}

impl<S: Simd, D: Dot<Simd = S>> Direct<D> {
    /// Pairs of 16-bit floats lie in the shared scratch, with each group padded to whole pairs.
    const READS_COPY: bool = D::CHANNELS_PER_ROW == 2;

    pub fn new(dot: D, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        Self::reading(Picture::new(plan, &step.inputs[0]), dot, plan, step, conv, tile)
    }

    /// `input` stands in for the step's own.
    pub fn reading(input: Picture, dot: D, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let output = Picture::new(plan, &step.output);
        let panels = panels::<S>(conv, tile.vectors);
        let vectors = conv.groups * conv.width.div_ceil(S::LANES);
        let depth = conv.depth.div_ceil(D::CHANNELS_PER_ROW);
        let block_rows = BLOCK_BYTES / (tile.vectors * S::LANES * size_of::<f32>());
        // A little more costs less than a second block, whose sums pass through memory.
        let is_nearly_one = conv.phases.iter().all(|[y, x]| y.taps * x.taps * depth <= block_rows * 3 / 2);
        let block_rows = D::MAX_TERMS.unwrap_or(if is_nearly_one { block_rows * 3 / 2 } else { block_rows });
        let (mut phases, mut rows_before) = (Vec::new(), if D::ON_BYTES { 2 } else { 0 });
        for axes in &conv.phases {
            let interior = [0, 1].map(|i| axes[i].interior(conv.input_step[i], input.shape[2 + i]));
            let rows = 1 + axes[0].taps * axes[1].taps * depth;
            phases.push(PhaseLayout {
                axes: *axes,
                interior,
                blocks: blocks(axes, depth, &input, block_rows),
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
        let takes_all_panels = weights_stay && chunks.len() >= WANTED_TASKS;
        let is_far = step.views().map(|view| view.elements() * view.dtype.size()).sum::<usize>() > FAR_BYTES;
        // A slice of a wider picture would bring its neighbours along, and rows that share one place are near already.
        let pitch = |view: &View| {
            let moves_on = view.shape[2] == 1 || view.strides[2] != 0;
            (view.strides[3] == view.shape[1] as isize && moves_on).then(|| view.shape[1] * view.dtype.size())
        };
        let input_pitch = if Self::READS_COPY { Some(input.strides[3] as usize) } else { pitch(&step.inputs[0]) };
        let input_pitch = input_pitch.map(|pitch| pitch * conv.input_step[1]);
        let fetched =
            [input_pitch, step.inputs.get(1).and_then(pitch), pitch(&step.output)].map(Option::unwrap_or_default);
        Self {
            dot,
            conv: conv.clone(),
            depth,
            tile,
            input,
            output,
            residual: step.inputs.get(1).map_or(output, |view| Picture::new(plan, view)),
            finish: Finish::new(step.epilogue),
            exit: Exit::new(step),
            panels_per_task: if takes_all_panels { panels.len() } else { 1 },
            fetched: (takes_all_panels && is_far && conv.groups == 1 && conv.output_step[1] == 1).then_some(fetched),
            panels_outermost: !weights_stay && weight_count * D::CHANNELS_PER_ROW > step.inputs[0].elements() / 2,
            panels,
            vectors,
            phases,
            chunks,
            zeros: vec![f32::from_ne_bytes([conv.zero as u8; 4]); depth.min(block_rows)],
        }
    }

    fn weight_start(&self, phase: &PhaseLayout, panel: &Panel) -> usize {
        (phase.rows_before * self.vectors + phase.rows * panel.vectors_before) * S::LANES
    }

    fn task(&self, task: usize) -> (&Chunk, &[Panel]) {
        let (chunks, batches) = (self.chunks.len(), self.panels.len() / self.panels_per_task);
        let (chunk, batch) =
            if self.panels_outermost { (task % chunks, task / chunks) } else { (task / batches, task % batches) };
        (&self.chunks[chunk], &self.panels[batch * self.panels_per_task..][..self.panels_per_task])
    }

    /// Works out, a row at a time, where each pixel of a chunk reads and writes.
    #[inline(always)]
    fn locate(&self, chunk: &Chunk, group: usize, memory: Memory, table: &mut PixelTable) {
        let PhaseLayout { axes: [rows, columns], interior, .. } = &self.phases[chunk.phase];
        let ([in_y, in_x], [out_y, out_x]) = (self.conv.input_step, self.conv.output_step);
        let (line, mut column) = (chunk.pixels.start / columns.positions, chunk.pixels.start % columns.positions);
        let (mut image, mut row, mut filled) = (line / rows.positions, line % rows.positions, 0);
        let source = if Self::READS_COPY { Memory { arena: memory.shared.cast(), ..memory } } else { memory };
        let group_bytes = if D::ON_BYTES { self.conv.depth } else { self.depth * size_of::<f32>() };
        while filled < chunk.pixels.len() {
            let count = (columns.positions - column).min(chunk.pixels.len() - filled);
            let (y, x) = ((rows.origin + row * out_y) as isize, (columns.origin + column * out_x) as isize);
            let input = self.input.pixel(source, image, (row * in_y) as isize, (column * in_x) as isize);
            let (output, residual) = (self.output.pixel(memory, image, y, x), self.residual.pixel(memory, image, y, x));
            let input = input.wrapping_byte_add(group * group_bytes);
            let (part, row_at_edge) = (filled..filled + count, !interior[0].contains(&row));
            let [to_input, to_output, to_residual] =
                [(&self.input, in_x), (&self.output, out_x), (&self.residual, out_x)]
                    .map(|(it, step)| it.strides[3] * step as isize);
            let (inside, top) = (interior[1].clone(), (row * in_y) as i32);
            fill(&mut table.inputs[part.clone()], |i| input.wrapping_byte_offset(i as isize * to_input));
            fill(&mut table.outputs[part.clone()], |i| output.wrapping_byte_offset(i as isize * to_output));
            fill(&mut table.residuals[part.clone()], |i| residual.wrapping_byte_offset(i as isize * to_residual));
            fill(&mut table.at_edge[part.clone()], |i| {
                row_at_edge | (column + i < inside.start) | (column + i >= inside.end)
            });
            fill(&mut table.positions[part], |i| [top, ((column + i) * in_x) as i32]);
            (filled, column, row) = (filled + count, 0, row + 1);
            if row == rows.positions {
                (image, row) = (image + 1, 0);
            }
        }
    }

    /// What the chunk after this one will read and write. Of its input, only the last row of taps is new.
    #[inline(always)]
    fn next_chunk(&self, pixels: &Pixels<'_>) -> [Stretch; 3] {
        let count = pixels.inputs.len();
        let [rows, _] = &self.phases[0].axes;
        let last_row = rows.offset(rows.taps.saturating_sub(1)) * self.input.strides[2];
        let ends = [
            pixels.inputs[count - 1].wrapping_byte_offset(last_row),
            pixels.residuals[count - 1],
            pixels.outputs[count - 1],
        ];
        let pitches = self.fetched.unwrap_or_default();
        std::array::from_fn(|i| (ends[i].cast::<u8>().wrapping_add(pitches[i]), count * pitches[i]))
    }

    /// `begin` is given a panel, its starting row and a row of sums for each pixel. It says whether it has filled those.
    #[inline(always)]
    unsafe fn run_task(
        &self,
        chunk: &Chunk,
        panels: &[Panel],
        memory: Memory,
        begin: impl Fn(&Panel, *const f32, *mut f32) -> bool,
    ) {
        let (phase, count) = (&self.phases[chunk.phase], chunk.pixels.len());
        let (mut table, mut located_group, tiles) =
            (PixelTable::empty(), panels[0].group, count.div_ceil(self.tile.pixels));
        let mut partial = MaybeUninit::<Partial>::uninit();
        self.locate(chunk, located_group, memory, &mut table);
        let bounds = [self.input.shape[2] as u32, self.input.shape[3] as u32];
        // SAFETY: `locate` has filled so many entries.
        let next_chunk = self.next_chunk(&unsafe { table.pixels(count, bounds) });
        let pictures = Lookahead::of_several(next_chunk, panels.len() * tiles * (phase.rows - 1));
        for panel in panels {
            if std::mem::replace(&mut located_group, panel.group) != panel.group {
                self.locate(chunk, panel.group, memory, &mut table);
            }
            // SAFETY: as above.
            let pixels = unsafe { table.pixels(count, bounds) };
            let start = memory.weights.wrapping_add(self.weight_start(phase, panel));
            let mut weights = start.wrapping_add(panel.vectors * S::LANES);
            let scales =
                [0, self.vectors].map(|row| memory.weights.wrapping_add((row + panel.vectors_before) * S::LANES));
            let ending = if D::ON_BYTES { Ending::Integers(&self.exit, scales) } else { Ending::Floats(self.finish) };
            let has_begun = begin(panel, start, partial.as_mut_ptr().cast());
            for (index, layout) in phase.blocks.iter().enumerate() {
                let floats = layout.rows * panel.vectors * S::LANES;
                let next_block = (weights.wrapping_add(floats).cast(), floats * size_of::<f32>());
                let next_weights = Lookahead::of_one(next_block, tiles * layout.rows);
                let block = Block {
                    ahead: if self.fetched.is_some() { &pictures } else { &next_weights },
                    taps: &layout.taps,
                    runs: &layout.runs,
                    zeros: self.zeros.as_ptr(),
                    skips_padding: self.conv.zero == 0,
                    weights,
                    weight_rows: layout.rows,
                    vectors: panel.vectors,
                    bias: (index == 0 && !has_begun).then_some(start),
                    partial: partial.as_mut_ptr().cast(),
                    finish: (index + 1 == phase.blocks.len()).then_some(ending),
                    first_channel: panel.group * self.conv.width + panel.channels.start,
                    channels: panel.channels.len(),
                };
                // SAFETY: the table and the weights follow the step's views and `pack`; the first block fills `partial`.
                unsafe {
                    match D::MAX_TERMS {
                        None => tile::multiply(self.dot, &block, &pixels, self.tile.pixels),
                        Some(_) => self.multiply_in_short_sums(&block, &pixels),
                    }
                }
                weights = weights.wrapping_add(floats);
            }
        }
    }

    /// As [`tile::multiply`], but the block's own sums start from 0, and are then added to the others in FP32.
    #[inline(always)]
    unsafe fn multiply_in_short_sums(&self, block: &Block<'_>, pixels: &Pixels<'_>) {
        let (dot, s, pitch) = (self.dot, self.dot.simd(), block.vectors * S::LANES);
        let (mut short, zeros) = (MaybeUninit::<Partial>::uninit(), &[0.0; MAX_VECTORS * MAX_LANES]);
        let short: *mut f32 = short.as_mut_ptr().cast();
        // SAFETY: passed on from the caller. The first product fills a row of `short` for each pixel.
        unsafe {
            let part = Block { bias: Some(zeros.as_ptr()), partial: short, finish: None, ..*block };
            tile::multiply(dot, &part, pixels, self.tile.pixels);
            dot.enter(
                #[inline(always)]
                || {
                    for row in (0..pixels.inputs.len()).map(|pixel| pixel * pitch) {
                        let earlier = block.bias.unwrap_or(block.partial.add(row));
                        for column in (0..block.vectors).map(|vector| vector * S::LANES) {
                            let sum = s.add(s.load(earlier.add(column)), dot.widen(s.load(short.add(row + column))));
                            s.store(block.partial.add(row + column), sum);
                        }
                    }
                },
            );
            if block.finish.is_some() {
                let ending = Block { taps: &[], runs: &[], weight_rows: 0, bias: None, ..*block };
                tile::multiply(dot, &ending, pixels, self.tile.pixels);
            }
        }
    }

    /// Packs a layer of real numbers, whose weights `convert` gives the type that is multiplied.
    pub fn pack_floats<T: Pod>(&self, packed: &mut [f32], convert: impl Fn(Cow<'_, [f32]>) -> Cow<'_, [T]>) {
        self.pack_phases(packed, &convert(self.conv.stored_weights()), |_| self.conv.stored_bias().to_vec());
    }

    /// Packs each phase's starting row, and then `weights` in rows of elements.
    fn pack_phases<T: Pod>(&self, packed: &mut [f32], weights: &[T], starts: impl Fn(&Phase) -> Vec<f32>) {
        let (conv, per_row) = (&self.conv, D::CHANNELS_PER_ROW);
        for phase in &self.phases {
            let starts = starts(&phase.axes);
            for panel in &self.panels {
                let (channels, pitch) = (panel.channels.len(), panel.vectors * S::LANES);
                let (first, rest) = packed[self.weight_start(phase, panel)..][..phase.rows * pitch].split_at_mut(pitch);
                first[..channels]
                    .copy_from_slice(&starts[panel.group * conv.width + panel.channels.start..][..channels]);
                for (tap, rows) in rest.chunks_mut(self.depth * pitch).enumerate() {
                    let rows: &mut [T] = bytemuck::cast_slice_mut(rows);
                    let start =
                        conv.weight_start(panel.group, &phase.axes, tap) + panel.channels.start * conv.width_stride;
                    for input in 0..conv.depth {
                        let slots =
                            rows[input / per_row * pitch * per_row + input % per_row..].iter_mut().step_by(per_row);
                        let source = weights[start + input * conv.depth_stride..].iter().step_by(conv.width_stride);
                        slots.zip(source).take(channels).for_each(|(slot, weight)| *slot = *weight);
                    }
                }
            }
        }
    }
}

#[repr(align(64))]
struct Partial(#[expect(dead_code, reason = "used through a pointer")] [f32; MAX_CHUNK * MAX_VECTORS * MAX_LANES]);

impl<S: Simd, D: Dot<Simd = S>> Kernel for Direct<D> {
    fn tasks(&self) -> usize {
        self.chunks.len() * (self.panels.len() / self.panels_per_task)
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (chunk, panels) = self.task(task);
        self.dot.simd().enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe { self.run_task(chunk, panels, memory, |_, _, _| false) },
        );
    }

    fn weight_count(&self) -> usize {
        self.phases.last().map_or(0, |last| last.rows_before + last.rows) * self.vectors * S::LANES
    }

    fn pack(&self, packed: &mut [f32]) {
        let (conv, bias) = (&self.conv, self.conv.stored_bias());
        let Some(multipliers) = &conv.multipliers else {
            return self.pack_floats(packed, |weights| weights);
        };
        let groups = multipliers.chunks(conv.width).chain(bias.chunks(conv.width));
        let rows = packed.chunks_mut(conv.width.next_multiple_of(S::LANES));
        rows.zip(groups).for_each(|(row, group)| row[..conv.width].copy_from_slice(group));
        self.pack_phases(packed, conv.integer_weights(), |phase| bytemuck::cast_vec(conv.offsets(phase)));
    }
}
