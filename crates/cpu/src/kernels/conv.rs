//! Direct convolution, deconvolution by phases, and dense layers: how they are cut into tasks, panels and blocks.
//!
//! A task is a chunk of pixels and some panels of output channels. It takes a panel's weights a block at a time, so
//! that the block stays in cache while every tile of the chunk uses it.

pub(super) mod checked;
mod large;
mod limits;
pub(super) mod packing;
pub(super) mod stacked;
pub(super) mod strips;
mod table;
pub(super) mod words;

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Convolution, Phase, Plan, Step, View};

use super::bytes::{Exit, Rows};
use super::epilogue::Finish;
use super::lookahead::{FAR_BYTES, Lookahead, Stretch};
use super::tile::{self, Block, Ending, MAX_VECTORS, Pixels, Segment, TileShape};
use super::{Kernel, Memory, Picture};
use crate::simd::dot::{Dot, RUN_ROWS, Widened};
use crate::simd::{MAX_LANES, Simd};
use table::{PixelTable, fill};

/// A multiple of every tile's pixels.
const MAX_CHUNK: usize = 120;
/// Of weights. They stay in the first-level cache.
pub(super) const BLOCK_BYTES: usize = 32 << 10;
/// Weights up to this size stay in the second-level cache beside a chunk's pixels.
pub(super) const CACHED_WEIGHT_BYTES: usize = 384 << 10;
/// With no more pixels, a layer waits for its weights, so that their bytes count for more than the rate of products.
pub(super) const WEIGHT_BOUND_PIXELS: usize = 32;
/// Enough to balance a few threads.
pub(super) const WANTED_TASKS: usize = 16;

const NO_MENDING: Option<fn(&Panel, *const f32, *mut f32)> = None;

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
    /// The rows of all earlier phases. For integers, the bias and the multipliers come before those.
    rows_before: usize,
}

struct Chunk {
    phase: usize,
    /// Over the phase's images, rows and columns.
    pixels: Range<usize>,
}

/// What a task does in one group of channels.
struct Part<'a> {
    phase: &'a PhaseLayout,
    pixels: &'a Pixels<'a>,
    panels: &'a [Panel],
    pictures: &'a Lookahead,
    memory: Memory,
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

/// The tiles for a kernel on bytes whose products need registers too, the best first. The widest are left out.
fn tiles_on_bytes<S: Simd>(conv: &Convolution, accumulators: usize) -> impl Iterator<Item = TileShape> {
    let suits = conv.multipliers.is_some() && conv.groups == 1;
    let shapes = TileShape::ranked(conv.width.div_ceil(S::LANES), accumulators);
    shapes.into_iter().filter(move |tile| suits && tile.vectors <= TileShape::widest(Widened::<S>::ACCUMULATORS))
}

/// Cuts taps only between units of so many rows.
fn blocks([rows, columns]: &Phase, depth: usize, unit: usize, input: &Picture, max_rows: usize) -> Vec<BlockLayout> {
    let (mut segments, units) = (Vec::new(), depth / unit);
    for (y, x) in (0..rows.taps).flat_map(|y| (0..columns.taps).map(move |x| (rows.offset(y), columns.offset(x)))) {
        segments.extend(even_parts(units, units.div_ceil(max_rows / unit)).map(|part| Segment {
            offset: y * input.strides[2] + x * input.strides[3] + (part.start * unit * size_of::<f32>()) as isize,
            len: part.len() * unit,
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
    /// Pairs of 16-bit numbers lie in the shared scratch, with each group padded to whole pairs.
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
        let unit = if D::CHANNELS_PER_ROW == 4 && checked::narrows::<S>(conv) { RUN_ROWS } else { 1 };
        let (mut phases, mut rows_before) = (Vec::new(), if D::ON_BYTES { 2 } else { 0 });
        for axes in &conv.phases {
            let interior = [0, 1].map(|i| axes[i].interior(conv.input_step[i], input.shape[2 + i]));
            let rows = 1 + axes[0].taps * axes[1].taps * depth;
            phases.push(PhaseLayout {
                axes: *axes,
                interior,
                blocks: blocks(axes, depth, unit, &input, block_rows),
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

    /// In a panel's weights, of all phases.
    fn rows(&self) -> usize {
        self.phases.last().map_or(0, |last| last.rows_before + last.rows)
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

    /// As `locate`, and gives the table's entries.
    #[inline(always)]
    fn pixels<'a>(&self, chunk: &Chunk, group: usize, memory: Memory, table: &'a mut PixelTable) -> Pixels<'a> {
        self.locate(chunk, group, memory, table);
        // SAFETY: `locate` has filled so many entries.
        unsafe { table.pixels(chunk.pixels.len(), [self.input.shape[2] as u32, self.input.shape[3] as u32]) }
    }

    /// What to fetch of the next chunk's pictures while a task runs on so many panels.
    #[inline(always)]
    fn pictures_ahead(&self, phase: &PhaseLayout, pixels: &Pixels<'_>, panels: usize) -> Lookahead {
        let tiles = pixels.inputs.len().div_ceil(self.tile.pixels);
        Lookahead::of_several(self.next_chunk(pixels), panels * tiles * (phase.rows - 1))
    }

    /// Runs panels of one group, with any `dot` that reads the same packed weights.
    ///
    /// `mend` is given a panel, its rows of weights and a row of integer sums for each pixel, before those are finished.
    #[inline(always)]
    unsafe fn run_panels<E: Dot<Simd = S>>(
        &self,
        dot: E,
        part: &Part<'_>,
        mend: Option<impl Fn(&Panel, *const f32, *mut f32)>,
    ) {
        let Part { phase, pixels, panels, pictures, memory } = *part;
        let tile_pixels = self.tile.pixels.min(E::ACCUMULATORS / self.tile.vectors);
        let (tiles, mut partial) = (pixels.inputs.len().div_ceil(tile_pixels), MaybeUninit::<Partial>::uninit());
        let finishes_apart = E::ON_BYTES && (mend.is_some() || !E::FINISHES_IN_REGISTERS);
        for panel in panels {
            let start = memory.weights.wrapping_add(self.weight_start(phase, panel));
            let mut weights = start.wrapping_add(panel.vectors * S::LANES);
            let scales =
                [self.vectors, 0].map(|row| memory.weights.wrapping_add((row + panel.vectors_before) * S::LANES));
            let ending = if D::ON_BYTES { Ending::Integers(&self.exit, scales) } else { Ending::Floats(self.finish) };
            let (mut dot, first_channel) = (dot, panel.group * self.conv.width + panel.channels.start);
            for (index, layout) in phase.blocks.iter().enumerate() {
                let floats = layout.rows * panel.vectors * S::LANES;
                let next_block = (weights.wrapping_add(floats).cast(), floats * size_of::<f32>());
                let next_weights = Lookahead::of_one(next_block, tiles * layout.rows);
                let block = Block {
                    ahead: if self.fetched.is_some() { pictures } else { &next_weights },
                    taps: &layout.taps,
                    runs: &layout.runs,
                    zeros: self.zeros.as_ptr(),
                    skips_padding: self.conv.zero == 0,
                    weights,
                    weight_rows: layout.rows,
                    vectors: panel.vectors,
                    bias: (index == 0).then_some(start),
                    partial: partial.as_mut_ptr().cast(),
                    finish: (index + 1 == phase.blocks.len() && !finishes_apart).then_some(ending),
                    first_channel,
                    channels: panel.channels.len(),
                };
                // SAFETY: the table and the weights follow the step's views and `pack`; the first block fills `partial`.
                unsafe {
                    match D::MAX_TERMS {
                        None => tile::multiply(dot, &block, pixels, tile_pixels),
                        Some(_) => self.multiply_in_short_sums(&block, pixels),
                    }
                }
                weights = weights.wrapping_add(floats);
                dot.pass(layout.rows);
            }
            if finishes_apart {
                let (values, pitch) = (partial.as_mut_ptr().cast(), panel.vectors * S::LANES);
                if let Some(mend) = &mend {
                    mend(panel, start.wrapping_add(pitch), values);
                }
                let (Pixels { outputs, residuals, .. }, channels) =
                    (pixels, first_channel..first_channel + panel.channels.len());
                // SAFETY: the blocks have filled a row for each pixel.
                unsafe {
                    self.exit.finish_sums(
                        dot.simd(),
                        &Rows { values, pitch, outputs, residuals, channels },
                        scales[0],
                        scales[1],
                    )
                };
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
            || {
                let (phase, mut table, mut ahead) = (&self.phases[chunk.phase], PixelTable::empty(), None);
                for of_group in panels.chunk_by(|a, b| a.group == b.group) {
                    let pixels = &self.pixels(chunk, of_group[0].group, memory, &mut table);
                    let pictures = ahead.get_or_insert_with(|| self.pictures_ahead(phase, pixels, panels.len()));
                    let part = Part { phase, pixels, panels: of_group, pictures, memory };
                    // SAFETY: passed on from the caller.
                    unsafe { self.run_panels(self.dot, &part, NO_MENDING) };
                }
            },
        );
    }

    fn weight_count(&self) -> usize {
        self.rows() * self.vectors * S::LANES
    }

    fn pack(&self, packed: &mut [f32]) {
        let conv = &self.conv;
        if conv.multipliers.is_none() {
            return self.pack_floats(packed, |weights| weights);
        }
        packing::pack_bias_and_multipliers::<S>(conv, packed);
        self.pack_phases(packed, conv, conv.integer_weights(), |phase| bytemuck::cast_vec(conv.offsets(phase)));
    }
}
