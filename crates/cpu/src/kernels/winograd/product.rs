//! The matrix product at one point: transformed tiles by transformed weights.
//!
//! The tiles lie as `[vector of channels][tile][lane]`, so one pointer reaches all that a register tile broadcasts.
//! The sums lie as `[tile][vector][lane]`.

use std::cell::Cell;

use crate::kernels::lookahead::LINE_BYTES;
use crate::kernels::tile::TileShape;
use crate::simd::Simd;
use crate::simd::dot::Dot;

/// One pointer serves them all, so there can be more than in a direct tile.
const MAX_ROWS: usize = 12;

/// What is fetched beside the weights, a little with each vector of input channels.
pub(super) enum Wanted<'a> {
    /// The next product's inputs.
    Inputs,
    /// Lines of the pictures, this many at a time.
    Lines(Cell<&'a [*const u8]>, usize),
}

pub(super) struct Product<'a> {
    pub inputs: *const f32,
    /// A row of `vectors` vectors for each input channel. The next product's follow them.
    pub weights: *const f32,
    pub sums: *mut f32,
    pub tiles: usize,
    pub depth: usize,
    pub vectors: usize,
    /// Whether `sums` already holds those of earlier channels.
    pub continues: bool,
    pub wanted: &'a Wanted<'a>,
}

pub(super) fn rows<S: Simd>(vectors: usize) -> usize {
    (S::ACCUMULATORS / vectors).min(MAX_ROWS)
}

impl Product<'_> {
    /// # Safety
    /// The pointers must be valid as the fields describe.
    #[inline(always)]
    pub unsafe fn run<S: Simd, D: Dot<Simd = S>>(&self, dot: D) {
        let groups = self.tiles.div_ceil(rows::<S>(self.vectors));
        let (size, larger) = (self.tiles / groups, self.tiles % groups);
        // The groups share the fetching of the next weights, so that it overlaps this product's arithmetic.
        let step = (self.vectors * size_of::<S::Vector>()).div_ceil(groups);
        for (size, first, groups) in [(size + 1, 0, 0..larger), (size, larger * (size + 1), larger..groups)] {
            macro_rules! dispatch {
                ($($rows:literal)*) => {
                    match (size, self.vectors) {
                        _ if groups.is_empty() => {}
                        $(($rows, 1) => self.sweep::<S, D, $rows, 1>(dot, first, groups, step),
                          ($rows, 2) => self.sweep::<S, D, $rows, 2>(dot, first, groups, step),
                          ($rows, 3) => self.sweep::<S, D, $rows, 3>(dot, first, groups, step),
                          ($rows, 4) => self.sweep::<S, D, $rows, 4>(dot, first, groups, step),)*
                        _ => unreachable!("no panel is wider, and `rows` gives no more"),
                    }
                };
            }
            // SAFETY: the sweeps cover each tile once, and the caller vouches for the pointers.
            unsafe { dispatch!(1 2 3 4 5 6 7 8 9 10 11 12) }
        }
    }

    #[inline(never)]
    unsafe fn sweep<S: Simd, D: Dot<Simd = S>, const R: usize, const V: usize>(
        &self,
        dot: D,
        first: usize,
        groups: std::ops::Range<usize>,
        step: usize,
    ) {
        if const { !TileShape::fits(R, V, S::ACCUMULATORS) } {
            unreachable!("`rows` gives only what fits in registers");
        } else {
            dot.enter(
                #[inline(always)]
                || {
                    let next = self.weights.wrapping_add(self.depth * V * S::LANES).cast::<u8>();
                    for (index, group) in groups.enumerate() {
                        let ahead = next.wrapping_add(group * step * self.depth);
                        // SAFETY: passed on from `run`.
                        unsafe { self.group::<S, D, R, V>(dot, first + index * R, ahead, step) };
                    }
                },
            );
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]
    unsafe fn group<S: Simd, D: Dot<Simd = S>, const R: usize, const V: usize>(
        &self,
        dot: D,
        first: usize,
        mut ahead: *const u8,
        step: usize,
    ) {
        let s = dot.simd();
        let (mut sums, mut weights, mut left) = ([[s.splat(0.0); V]; R], self.weights, self.depth);
        // SAFETY: tiles `first..first + R` exist, and only their real channels are read.
        unsafe {
            let (mut inputs, stored) = (self.inputs.add(first * S::LANES), self.sums.add(first * V * S::LANES));
            if self.continues {
                for r in 0..R {
                    for v in 0..V {
                        sums[r][v] = s.load(stored.add((r * V + v) * S::LANES));
                    }
                }
            }
            while left > 0 {
                match self.wanted {
                    Wanted::Inputs => {
                        let next = inputs.wrapping_add(self.depth * self.tiles).cast::<u8>();
                        (0..R * size_of::<S::Vector>())
                            .step_by(LINE_BYTES)
                            .for_each(|line| s.prefetch(next.wrapping_add(line)));
                    }
                    Wanted::Lines(lines, count) => {
                        let (now, later) = lines.get().split_at(lines.get().len().min(*count));
                        now.iter().for_each(|&line| s.prefetch(line));
                        lines.set(later);
                    }
                }
                for lane in 0..left.min(S::LANES) {
                    let mut row = [s.splat(0.0); V];
                    for v in 0..V {
                        row[v] = s.load(weights.add(v * S::LANES));
                    }
                    for r in 0..R {
                        let x = s.splat(*inputs.add(r * S::LANES + lane));
                        dot.add_row(x, row, &mut sums[r]);
                    }
                    weights = weights.add(V * S::LANES);
                    // A one-vector tile has no load slot to spare.
                    for half in 0..usize::from(V > 1) + usize::from(V * size_of::<S::Vector>() > 2 * LINE_BYTES) {
                        s.prefetch(ahead.wrapping_add(half * step / 2));
                    }
                    ahead = ahead.wrapping_add(step);
                }
                (inputs, left) = (inputs.wrapping_add(self.tiles * S::LANES), left.saturating_sub(S::LANES));
            }
            for r in 0..R {
                for v in 0..V {
                    s.store(stored.add((r * V + v) * S::LANES), sums[r][v]);
                }
            }
        }
    }
}
