//! The ways to run a convolution by Winograd's method, and what each costs.

use std::cell::LazyCell;

use tenon_runtime::{Convolution, Step};

use super::exact;
use super::line::Line;
use super::tiles::spans;
use crate::kernels::tile::TileShape;
use crate::simd::Simd;

// Costs are in the time of one vector multiply-add.

/// To bring a byte from beyond the second-level cache.
const FAR_BYTE: f64 = 0.46;
/// To take a vector through one axis of a transform, for each point.
const TRANSFORM: f64 = 8.0;
/// To find a tile in the pictures, twice.
const TILE: f64 = 200.0;
/// To multiply and add two words in each lane.
const WORD_PRODUCT: f64 = 1.45;
/// For one input channel of bytes in a direct tile: added in pairs, and widened.
const BYTE_PRODUCTS: [f64; 2] = [0.5, 0.8];
/// What stays in the second-level cache. Of twice as much, nothing does.
const NEAR_BYTES: f64 = (768 << 10) as f64;
/// With fewer input channels, the transforms cost more than the products that they save.
const MIN_DEPTH: usize = 4;
const OFFERED_SIZES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tactic {
    pub(super) lines: [Line; 2],
    /// In the widest panel.
    pub(super) vectors: usize,
    /// Of each group.
    pub(super) chunks: usize,
    /// Whether all tiles are transformed before any is multiplied.
    pub(super) spreads_first: bool,
    pub(super) on_bytes: bool,
}

impl Tactic {
    pub(super) fn points(&self) -> usize {
        self.lines[0].points() * self.lines[1].points()
    }

    /// The rows of weights at each point.
    pub(super) fn depth(&self, conv: &Convolution) -> usize {
        if self.on_bytes { conv.depth.div_ceil(2) } else { conv.depth }
    }

    /// Tactics that agree in this pack the same weights.
    pub fn packing(&self) -> String {
        let prefix = if self.on_bytes { "int8." } else { "" };
        format!("{prefix}winograd.{}x{}", self.lines[0].outputs, self.lines[1].outputs)
    }

    pub fn name(&self) -> String {
        format!("{}.{}", self.packing(), if self.spreads_first { "staged" } else { "fused" })
    }

    fn cost<S: Simd>(&self, conv: &Convolution, tiles: usize) -> f64 {
        let vectors = conv.width.div_ceil(S::LANES);
        let panels = vectors.div_ceil(self.vectors);
        let tasks = conv.groups * self.chunks * if self.spreads_first { panels } else { 1 };
        let passes =
            self.lines.iter().filter(|line| line.taps > 1).count() * (self.depth(conv).div_ceil(S::LANES) + vectors);
        let [points, tiles, chunks, depth, vectors, panels, vector_bytes] =
            [self.points(), tiles, self.chunks, self.depth(conv), vectors, panels, size_of::<S::Vector>()]
                .map(|n| n as f64);

        let weights = points * depth * vectors * vector_bytes;
        let [inputs, sums] = [depth * 4.0, vectors / panels * vector_bytes].map(|row| points * tiles / chunks * row);
        let missed = |bytes: f64| (bytes / NEAR_BYTES - 1.0).clamp(0.0, 1.0);
        let inputs_missed = if self.spreads_first { 1.0 } else { missed(inputs + sums) };
        let far_bytes = weights * (1.0 + 0.7 * (chunks - 1.0) * missed(weights + inputs + sums))
            + chunks * (sums * panels * missed(inputs + sums) + inputs * (panels + 1.0) * inputs_missed);

        // Short chunks leave the registers part empty.
        let products =
            points * (tiles + chunks / 2.0) * vectors * (depth + 4.0) * if self.on_bytes { WORD_PRODUCT } else { 1.0 };
        let work = overlapped(products, far_bytes) + tiles * (points * passes as f64 * TRANSFORM + TILE);
        // Eight points on both axes round the most, so they must gain clearly.
        let caution = if self.points() > 48 && self.lines.iter().all(|line| line.taps == 3) { 1.1 } else { 1.0 };
        conv.groups as f64 * work * caution * (tasks.next_multiple_of(2) as f64 + 0.3) / tasks as f64
    }
}

/// The time of arithmetic and of traffic that mostly hide each other.
fn overlapped(products: f64, far_bytes: f64) -> f64 {
    let traffic = far_bytes * FAR_BYTE;
    // Square roots alone give the same bits on every machine, and so the same engine.
    (products * products * products * products + traffic * traffic * traffic * traffic).sqrt().sqrt()
}

/// The same estimate for the direct kernel, which skips most taps that fall in the padding.
fn direct_cost<S: Simd>(step: &Step, conv: &Convolution) -> f64 {
    let (phase, vectors) = (&conv.phases[0], conv.width.div_ceil(S::LANES));
    let taps = [0, 1].map(|axis| {
        let inside = |position| phase[axis].taps_inside(position, 1, step.inputs[0].shape[2 + axis]).len();
        (0..phase[axis].positions).map(inside).sum::<usize>() as f64
    });
    let row = (conv.groups * conv.depth * vectors) as f64;
    let products = step.output.shape[0] as f64 * taps[0] * taps[1] * row * if vectors == 1 { 1.4 } else { 1.15 };
    let weights = row * (phase[0].taps * phase[1].taps * size_of::<S::Vector>()) as f64;
    match conv.multipliers {
        None => overlapped(products, weights),
        Some(_) => {
            overlapped(products * BYTE_PRODUCTS[usize::from(!S::HAS_SMALL_DOT || conv.zero != 0)], weights / 4.0)
        }
    }
}

/// A few tactics, the best first: those that should beat the direct kernel, and then others.
pub(crate) fn tactics<S: Simd>(step: &Step, conv: &Convolution) -> [Vec<Tactic>; 2] {
    let is_dense_filter = conv.input_step == [1; 2] && conv.output_step == [1; 2];
    let (phase, on_bytes) = (&conv.phases[0], conv.multipliers.is_some());
    let has_arithmetic = !on_bytes || S::HAS_WORDS && conv.kind == "conv";
    if !is_dense_filter || !has_arithmetic || phase[0].taps * phase[1].taps == 1 || conv.depth < MIN_DEPTH {
        return Default::default();
    }
    let vectors = TileShape::ranked(conv.width.div_ceil(S::LANES), S::ACCUMULATORS)[0].vectors;
    // A product of words passes through a register of its own.
    let vectors = if on_bytes { vectors.min(2) } else { vectors };
    let by_cost = |a: &(f64, Tactic), b: &(f64, Tactic)| a.0.total_cmp(&b.0);
    let schedules = |lines: [Line; 2]| {
        let count = |axis: usize| spans(&phase[axis], lines[axis], step.inputs[0].shape[2 + axis]).len();
        let tiles = step.output.shape[0] * count(0) * count(1);
        let mut both = [(false, [12, 24, 48]), (true, [18, 36, 66])].map(|(spreads_first, lengths)| {
            let tactic = |length: usize| {
                let chunks = tiles.div_ceil(length).next_multiple_of(if spreads_first { 1 } else { 2 }).min(tiles);
                let tactic = Tactic { lines, vectors, chunks, spreads_first, on_bytes };
                (tactic.cost::<S>(conv, tiles), tactic)
            };
            lengths.map(tactic).into_iter().min_by(by_cost).expect("there are three")
        });
        both.sort_by(by_cost);
        both
    };
    let pairs = Line::all(phase[0].taps).flat_map(|down| Line::all(phase[1].taps).map(move |across| [down, across]));
    let largest_sum = LazyCell::new(|| exact::largest_sum(conv));
    let pairs = pairs.filter(|&lines| !on_bytes || exact::suits(lines, || *largest_sum));
    let mut sizes: Vec<_> = pairs.map(schedules).collect();
    sizes.sort_by(|a, b| by_cost(&a[0], &b[0]));
    let mut offered: Vec<_> =
        sizes.iter().take(OFFERED_SIZES).map(|both| both[0]).chain(sizes.first().map(|both| both[1])).collect();
    offered.sort_by(by_cost);
    let direct = direct_cost::<S>(step, conv);
    let (better, others) = offered.split_at(offered.partition_point(|(cost, _)| *cost < direct));
    [better, others].map(|part| part.iter().map(|&(_, tactic)| tactic).collect())
}
