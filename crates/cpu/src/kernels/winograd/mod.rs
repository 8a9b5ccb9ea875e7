//! Convolution with fewer products: tiles are transformed to points, multiplied there, and transformed back.
//!
//! A task takes a chunk of tiles through all three, within its own cache. Where the tiles are too few or too deep for
//! that, they are all transformed first, and a task then takes one chunk and one panel of output channels.

mod exact;
mod line;
mod product;
mod tactics;
mod tiles;

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Convolution, Plan, Step, View};

use super::conv::packing::pack_bias_and_multipliers;
use super::conv::{Panel, even_parts, panels};
use super::lookahead::FAR_BYTES;
use super::{Kernel, Memory, Scratch};
use crate::simd::dot::{Floats, Words};
use crate::simd::{MAX_LANES, Simd};
use exact::Exact;
use line::MAX_POINTS;
use product::{Product, Wanted};
pub(super) use tactics::{Tactic, tactics};
use tiles::{Spectrum, Tiles};

/// The input channels of one product, whose weights stay near while all the tiles use them.
const BLOCK_DEPTH: usize = 128;
/// Tiles in a task that only transforms.
const SPREAD_TILES: usize = 4;
/// Floats between the points' matrices, so that they do not all fall into one set of the cache.
const SKEW: usize = 16;

/// Cache lines of the pictures that one task fetches ahead. More would push out what it works on.
const MAX_LINES_AHEAD: usize = 6144;

struct Chunk {
    group: usize,
    tiles: Range<usize>,
}

pub(super) struct Winograd<S> {
    s: S,
    conv: Convolution,
    tactic: Tactic,
    tiles: Tiles<S>,
    exact: Option<Exact>,
    /// The rows of weights at each point.
    depth: usize,
    panels: Vec<Panel>,
    chunks: Vec<Chunk>,
    /// Whether the pictures are too large to stay in cache.
    is_far: bool,
}

impl<S: Simd> Winograd<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tactic: Tactic) -> Self {
        let tiles = Tiles::new(s, plan, step, &conv.phases[0], tactic.lines);
        let of_group = |group| even_parts(tiles.count(), tactic.chunks).map(move |tiles| Chunk { group, tiles });
        let chunks = (0..conv.groups).flat_map(of_group).collect();
        assert!(S::HAS_WORDS || !tactic.on_bytes, "`tactics` offers bytes only where there are words");
        let (exact, depth) = (tactic.on_bytes.then(|| Exact::new(step, conv)), tactic.depth(conv));
        let is_far = conv.groups == 1
            && !tactic.on_bytes
            && step.views().map(View::elements).sum::<usize>() * size_of::<f32>() > FAR_BYTES;
        Self {
            s,
            conv: conv.clone(),
            tactic,
            tiles,
            exact,
            depth,
            panels: panels::<S>(conv, tactic.vectors),
            chunks,
            is_far,
        }
    }

    fn longest_chunk(&self) -> usize {
        self.chunks[0].tiles.len()
    }

    fn panels_per_group(&self) -> usize {
        self.panels.len() / self.conv.groups
    }

    /// The floats of a chunk's transformed inputs at one point.
    fn input_pitch(&self) -> usize {
        self.longest_chunk() * self.depth.next_multiple_of(S::LANES) + SKEW
    }

    fn sum_pitch(&self) -> usize {
        self.longest_chunk() * self.tactic.vectors * S::LANES + SKEW
    }

    /// The floats in a row that has a place for each output channel of every panel.
    fn row_of_all(&self) -> usize {
        self.conv.groups * self.conv.width.next_multiple_of(S::LANES)
    }

    /// Such a row with the bias comes first, and for integers one with the multipliers.
    fn weight_start(&self, vectors_before: usize) -> usize {
        let header = (1 + usize::from(self.tactic.on_bytes)) * self.row_of_all();
        header + vectors_before * self.tactic.points() * self.depth * S::LANES
    }

    fn inputs(&self, chunk: usize, memory: Memory) -> Spectrum {
        let start = match self.tactic.spreads_first {
            true => memory.shared.wrapping_add(chunk * self.tactic.points() * self.input_pitch()),
            false => memory.own.wrapping_add(self.tactic.points() * self.sum_pitch()),
        };
        let next_vector = self.chunks[chunk].tiles.len() * S::LANES;
        Spectrum { start, next_point: self.input_pitch(), next_tile: S::LANES, next_vector }
    }

    /// Transforms part of a chunk, counted from its first tile.
    unsafe fn spread(&self, chunk: usize, part: Range<usize>, memory: Memory) {
        let (Chunk { group, tiles }, all) = (&self.chunks[chunk], self.inputs(chunk, memory));
        let to = Spectrum { start: all.start.wrapping_add(part.start * all.next_tile), ..all };
        let (tiles, depth) = (tiles.start + part.start..tiles.end.min(tiles.start + part.end), self.conv.depth);
        let channels = group * depth..(group + 1) * depth;
        // SAFETY: `scratch` asked for room for the chunk.
        unsafe {
            match &self.exact {
                Some(exact) if S::HAS_WORDS => exact.spread(&self.tiles, tiles, channels, to, memory),
                _ => self.tiles.spread(tiles, channels, to, memory),
            }
        }
    }

    unsafe fn multiply<'a>(&self, chunk: usize, panel: &Panel, wanted: &'a Wanted<'a>, memory: Memory) {
        let (inputs, tiles, row) = (self.inputs(chunk, memory), &self.chunks[chunk].tiles, panel.vectors * S::LANES);
        let sums = Spectrum { start: memory.own, next_point: self.sum_pitch(), next_tile: row, next_vector: S::LANES };
        let mut weights = memory.weights.wrapping_add(self.weight_start(panel.vectors_before));

        for point in 0..self.tactic.points() {
            for first in (0..self.depth).step_by(BLOCK_DEPTH) {
                let depth = BLOCK_DEPTH.min(self.depth - first);
                let product = Product {
                    inputs: inputs.start.wrapping_add(point * inputs.next_point + first * tiles.len()),
                    weights,
                    sums: sums.start.wrapping_add(point * sums.next_point),
                    tiles: tiles.len(),
                    depth,
                    vectors: panel.vectors,
                    continues: first > 0,
                    wanted,
                };
                // SAFETY: the inputs are as `spread` left them, and the weights as `pack` did.
                unsafe {
                    match self.exact {
                        Some(_) if S::HAS_WORDS => product.run(Words(self.s)),
                        _ => product.run(Floats(self.s)),
                    }
                }
                weights = weights.wrapping_add(depth * row);
            }
        }
        let first = panel.group * self.conv.width + panel.channels.start;
        let bias = memory.weights.wrapping_add(panel.vectors_before * S::LANES);
        let (channels, multipliers) = (first..first + panel.channels.len(), bias.wrapping_add(self.row_of_all()));
        // SAFETY: every point's sums were just stored.
        unsafe {
            match &self.exact {
                Some(exact) if S::HAS_WORDS => {
                    exact.collect(&self.tiles, tiles.clone(), channels, sums, [multipliers, bias], memory)
                }
                _ => self.tiles.collect(tiles.clone(), channels, sums, bias, memory),
            }
        }
    }

    unsafe fn run_fused(&self, chunk: usize, panels: &[Panel], memory: Memory) {
        let (tiles, mut lines, mut count) = (&self.chunks[chunk].tiles, [MaybeUninit::uninit(); MAX_LINES_AHEAD], 0);
        if self.is_far {
            self.tiles.lines_ahead(tiles.clone(), memory, |line| {
                if let Some(slot) = lines.get_mut(count) {
                    slot.write(line);
                    count += 1;
                }
            });
        }
        let groups = tiles.len().div_ceil(product::rows::<S>(self.tactic.vectors));
        let chances = panels.len() * self.tactic.points() * groups * self.depth.div_ceil(S::LANES);
        // SAFETY: `count` lines were written, and the caller vouches for the memory.
        unsafe {
            let wanted = Wanted::Lines(Cell::new(lines[..count].assume_init_ref()), count.div_ceil(chances));
            self.spread(chunk, 0..tiles.len(), memory);
            panels.iter().for_each(|panel| self.multiply(chunk, panel, &wanted, memory));
        }
    }

    /// Transforms the weights of a vector of output channels, and stores them `row` floats apart.
    #[inline(always)]
    fn pack_vector(&self, weights: &[f32], group: usize, channels: Range<usize>, packed: &mut [f32], row: usize) {
        let (s, conv, [down, across]) = (self.s, &self.conv, self.tactic.lines);
        let (row_factors, column_factors) = (down.weight_factors(), across.weight_factors());
        let starts: Vec<_> =
            (0..down.taps * across.taps).map(|tap| conv.weight_start(group, &conv.phases[0], tap)).collect();
        let mut halfway = [[s.splat(0.0); MAX_POINTS]; MAX_POINTS];
        for input in 0..conv.depth {
            for (y, starts) in starts.chunks(across.taps).enumerate() {
                let mut taps = [s.splat(0.0); MAX_POINTS];
                for (tap, start) in taps.iter_mut().zip(starts) {
                    let (mut lanes, start) = ([0.0; MAX_LANES], start + input * conv.depth_stride);
                    for (lane, channel) in lanes.iter_mut().zip(channels.clone()) {
                        *lane = weights[start + channel * conv.width_stride];
                    }
                    *tap = s.vector(lanes);
                }
                for (x, factors) in column_factors.iter().enumerate() {
                    halfway[x][y] = weighted_sum(s, &taps, factors);
                }
            }
            for (y, factors) in row_factors.iter().enumerate() {
                for (x, column) in halfway[..across.points()].iter().enumerate() {
                    let place = ((y * across.points() + x) * conv.depth + input) * row;
                    packed[place..][..S::LANES].copy_from_slice(&s.lanes(weighted_sum(s, column, factors))[..S::LANES]);
                }
            }
        }
    }
}

#[inline(always)]
fn weighted_sum<S: Simd>(s: S, terms: &[S::Vector], factors: &[f32]) -> S::Vector {
    let mut sum = s.splat(0.0);
    for (&term, &factor) in terms.iter().zip(factors) {
        sum = s.mul_add(term, s.splat(factor), sum);
    }
    sum
}

impl<S: Simd> Kernel for Winograd<S> {
    fn early_tasks(&self) -> usize {
        if self.tactic.spreads_first { self.chunks.len() * self.longest_chunk().div_ceil(SPREAD_TILES) } else { 0 }
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        let parts = self.longest_chunk().div_ceil(SPREAD_TILES);
        let first = task % parts * SPREAD_TILES;
        // SAFETY: passed on from the caller.
        unsafe { self.spread(task / parts, first..first + SPREAD_TILES, memory) };
    }

    fn tasks(&self) -> usize {
        self.chunks.len() * if self.tactic.spreads_first { self.panels_per_group() } else { 1 }
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let per_group = self.panels_per_group();
        let panels = |chunk: usize| &self.panels[self.chunks[chunk].group * per_group..][..per_group];
        // SAFETY: passed on from the caller. Either the early tasks or this one transformed the chunk.
        unsafe {
            if self.tactic.spreads_first {
                self.multiply(task / per_group, &panels(task / per_group)[task % per_group], &Wanted::Inputs, memory);
            } else {
                self.run_fused(task, panels(task), memory);
            }
        }
    }

    fn scratch(&self) -> Scratch {
        let [inputs, sums] = [self.input_pitch(), self.sum_pitch()].map(|pitch| pitch * self.tactic.points());
        match self.tactic.spreads_first {
            true => Scratch { shared: self.chunks.len() * inputs, own: sums },
            false => Scratch { shared: 0, own: sums + inputs },
        }
    }

    fn weight_count(&self) -> usize {
        self.weight_start(self.conv.groups * self.conv.width.div_ceil(S::LANES))
    }

    fn pack(&self, packed: &mut [f32]) {
        let (conv, weights) = (&self.conv, self.conv.multipliers.is_none().then(|| self.conv.stored_weights()));
        pack_bias_and_multipliers::<S>(conv, packed);
        self.s.enter(
            #[inline(always)]
            || {
                for panel in &self.panels {
                    for (vector, first) in panel.channels.clone().step_by(S::LANES).enumerate() {
                        let packed = &mut packed[self.weight_start(panel.vectors_before) + vector * S::LANES..];
                        let channels = first..panel.channels.end.min(first + S::LANES);
                        let row = panel.vectors * S::LANES;
                        match &weights {
                            Some(weights) => self.pack_vector(weights, panel.group, channels, packed, row),
                            None => exact::pack_vector(conv, self.tactic.lines, panel.group, channels, packed, row),
                        }
                    }
                }
            },
        );
    }
}
