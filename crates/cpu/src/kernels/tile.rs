//! The inner loop of convolution and matrix products: a few pixels by a few vectors of output channels, summed in
//! registers. Each input value is broadcast from where it lies, so nothing is unfolded into a buffer.
//!
//! An element here is four bytes: a float, two 16-bit numbers or four INT8 channels, which need not be aligned.

mod narrow;

use std::cmp::Reverse;

use super::bytes::{Exit, Rows};
use super::epilogue::{self, Finish};
use super::lookahead::Lookahead;
use crate::simd::dot::Dot;
use crate::simd::{Byte, Simd, load_all, math, store_all};

pub(super) const MAX_VECTORS: usize = 4;
/// With a pointer per pixel, more would spill general registers.
const MAX_PIXELS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct TileShape {
    pub pixels: usize,
    pub vectors: usize,
}

impl TileShape {
    /// In vectors. Weights and one broadcast need registers beside the sums.
    pub const fn widest(accumulators: usize) -> usize {
        match accumulators {
            20.. => MAX_VECTORS,
            10.. => 3,
            _ => 2,
        }
    }

    pub const fn fits(pixels: usize, vectors: usize, accumulators: usize) -> bool {
        pixels * vectors <= accumulators && vectors <= Self::widest(accumulators)
    }

    /// The tiles for this many vectors of output channels, those with the fewest loads per product first.
    pub fn ranked(vectors: usize, accumulators: usize) -> Vec<Self> {
        let shape = |vectors: usize| Self { pixels: (accumulators / vectors).min(MAX_PIXELS), vectors };
        let mut shapes: Vec<_> = (1..=Self::widest(accumulators).min(vectors)).map(shape).collect();
        shapes.sort_by_key(|tile| {
            let panels = vectors.div_ceil(tile.vectors);
            // Panels that do not divide evenly leave registers idle.
            (Reverse(tile.pixels * vectors / panels), panels)
        });
        shapes
    }
}

/// A run of neighbouring input elements, which meets as many rows of the weights.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    /// In bytes, from a pixel's input pointer.
    pub offset: isize,
    pub len: usize,
    /// From a pixel's position, in rows and columns.
    pub shift: [i32; 2],
}

/// One entry per pixel in each slice.
pub(super) struct Pixels<'a> {
    pub inputs: &'a [*const f32],
    pub outputs: &'a [*mut f32],
    pub residuals: &'a [*const f32],
    /// Whether some segment falls in the padding.
    pub at_edge: &'a [bool],
    /// Row and column in the input; read only at an edge.
    pub positions: &'a [[i32; 2]],
    /// The input's height and width.
    pub bounds: [u32; 2],
}

impl Pixels<'_> {
    /// Whether a segment lies in the picture for a pixel at an edge, and not in the padding.
    #[inline(always)]
    pub fn is_inside(&self, pixel: usize, segment: &Segment) -> bool {
        (0..2).all(|axis| (self.positions[pixel][axis].wrapping_add(segment.shift[axis]) as u32) < self.bounds[axis])
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ending<'a> {
    Floats(Finish),
    /// With the panel's multipliers and bias.
    Integers(&'a Exit, [*const f32; 2]),
}

/// Part of the sums for one panel of output channels.
pub(super) struct Block<'a> {
    /// For tiles at an edge: none spans two taps.
    pub taps: &'a [Segment],
    /// The same elements in the same order, joined where they are neighbours in memory.
    pub runs: &'a [Segment],
    /// Stands in for padding; as long as any tap.
    pub zeros: *const f32,
    /// Whether `zeros` adds nothing to a sum, which it does if bytes are stored with an offset.
    pub skips_padding: bool,
    /// A row of `vectors` whole vectors per input element.
    pub weights: *const f32,
    pub weight_rows: usize,
    pub vectors: usize,
    pub ahead: &'a Lookahead,
    /// What the first block starts from. Later ones start from `partial`.
    pub bias: Option<*const f32>,
    /// A row of `vectors` vectors per pixel.
    pub partial: *mut f32,
    /// The last block finishes and stores to the outputs. Earlier ones store to `partial`.
    pub finish: Option<Ending<'a>>,
    /// The panel's place in an output or residual pixel, and its real channels.
    pub first_channel: usize,
    pub channels: usize,
}

/// Runs a block over all the pixels, in tiles of nearly equal size and at most `tile_pixels`.
///
/// # Safety
/// The pointers must be valid as the fields of `block` and `pixels` describe.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, D: Dot<Simd = S>>(
    dot: D,
    block: &Block<'_>,
    pixels: &Pixels<'_>,
    tile_pixels: usize,
) {
    let count = pixels.inputs.len();
    let tiles = count.div_ceil(tile_pixels);
    let (size, larger) = (count / tiles, count % tiles);
    for (size, first, count) in [(size + 1, 0, larger), (size, larger * (size + 1), tiles - larger)] {
        let sweep = Sweep { first, tiles: count };
        macro_rules! dispatch {
            ($($pixels:literal)*) => {
                match (size, block.vectors) {
                    _ if count == 0 => {}
                    $(($pixels, 1) => sweep.run::<S, D, $pixels, 1>(dot, block, pixels),
                      ($pixels, 2) => sweep.run::<S, D, $pixels, 2>(dot, block, pixels),
                      ($pixels, 3) => sweep.run::<S, D, $pixels, 3>(dot, block, pixels),
                      ($pixels, 4) => sweep.run::<S, D, $pixels, 4>(dot, block, pixels),)*
                    _ => unreachable!("`TileShape::ranked` gives no larger tile"),
                }
            };
        }
        // SAFETY: the sweeps cover each pixel once, and the caller vouches for the pointers.
        unsafe { dispatch!(1 2 3 4 5 6 7 8) }
    }
    if let Some(Ending::Floats(Finish { afterwards: Some(rest), .. })) = block.finish {
        let channels = block.first_channel..block.first_channel + block.channels;
        // SAFETY: these are the elements that were just stored.
        unsafe { epilogue::apply(dot.simd(), rest, pixels.outputs, pixels.residuals, channels) };
    }
}

struct Sweep {
    first: usize,
    tiles: usize,
}

impl Sweep {
    #[inline(never)]
    unsafe fn run<S: Simd, D: Dot<Simd = S>, const P: usize, const V: usize>(
        &self,
        dot: D,
        block: &Block<'_>,
        pixels: &Pixels<'_>,
    ) {
        if const { !TileShape::fits(P, V, D::ACCUMULATORS) } {
            unreachable!("`TileShape::ranked` gives only tiles that fit in registers");
        } else {
            dot.enter(
                #[inline(always)]
                || {
                    let own = self.first..self.first + self.tiles * P;
                    if let (true, [segment]) = (D::IS_NARROW, block.runs)
                        && !pixels.at_edge[own.clone()].contains(&true)
                    {
                        // SAFETY: passed on from `multiply`.
                        return unsafe {
                            narrow::sweep::<S, D, P, V>(dot, block, segment, &pixels.inputs[own], self.first)
                        };
                    }
                    for tile in 0..self.tiles {
                        // SAFETY: passed on from `multiply`.
                        unsafe { self.tile::<S, D, P, V>(dot, block, pixels, self.first + tile * P) };
                    }
                },
            );
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]
    unsafe fn tile<S: Simd, D: Dot<Simd = S>, const P: usize, const V: usize>(
        &self,
        mut dot: D,
        block: &Block<'_>,
        pixels: &Pixels<'_>,
        first: usize,
    ) {
        // A tile that starts and ends in one block reuses the first rows, which stay in cache.
        let is_whole = block.bias.is_some() && block.finish.is_some();
        let (s, partial) = (dot.simd(), block.partial.wrapping_add(if is_whole { 0 } else { first * V * S::LANES }));
        let (inputs, positions) = (&pixels.inputs[first..first + P], &pixels.positions[first..first + P]);
        let at_edge = pixels.at_edge[first..first + P].iter().fold(false, |any, &edge| any | edge);
        let (start, start_step) = block.bias.map_or((partial.cast_const(), V * S::LANES), |bias| (bias, 0));
        let mut sums = [[s.splat(0.0); V]; P];
        let mut earlier = if block.bias.is_some() { narrow::NO_SUMS.as_ptr() } else { partial.cast_const() };
        let (mut weights, mut ahead, step) = (block.weights, block.ahead.take(block.weight_rows), block.ahead.step);
        // SAFETY: every access is to memory that `Block` and `Pixels` describe; taps in the padding read `zeros`.
        unsafe {
            for p in 0..P {
                sums[p] = load_all(s, start.add(p * start_step), S::LANES);
            }
            for segment in if at_edge { block.taps } else { block.runs } {
                let mut rows = [block.zeros; P];
                for p in 0..P {
                    rows[p] = inputs[p].wrapping_byte_offset(segment.offset);
                }
                if at_edge {
                    let mut any_inside = false;
                    for p in 0..P {
                        // A plain read would be vectorised, in registers that the sums need.
                        let along = |axis: usize| {
                            let position = std::ptr::read_volatile(&positions[p][axis]);
                            (position.wrapping_add(segment.shift[axis]) as u32) < pixels.bounds[axis]
                        };
                        let inside = along(0) & along(1);
                        rows[p] = if inside { rows[p] } else { block.zeros };
                        any_inside |= inside;
                    }
                    if !any_inside && block.skips_padding {
                        weights = weights.add(segment.len * V * S::LANES);
                        dot.pass(segment.len);
                        continue;
                    }
                }
                if D::IS_NARROW {
                    narrow::add_runs::<S, P, V>(
                        s,
                        dot.pass(segment.len),
                        rows,
                        weights,
                        (&mut earlier, partial),
                        (ahead, step),
                    );
                    (weights, ahead) =
                        (weights.add(segment.len * V * S::LANES), ahead.wrapping_add(segment.len * step));
                    continue;
                }
                for k in 0..segment.len {
                    let mut row = [s.splat(0.0); V];
                    for v in 0..V {
                        row[v] = s.load(weights.add(v * S::LANES));
                    }
                    for p in 0..P {
                        let x = s.splat(rows[p].add(k).read_unaligned());
                        dot.add_row(x, row, &mut sums[p]);
                    }
                    weights = weights.add(V * S::LANES);
                    // A one-vector tile has no load slot to spare.
                    if V > 1 {
                        s.prefetch(ahead);
                        ahead = ahead.wrapping_add(step);
                    }
                }
            }
            if D::IS_NARROW {
                // Unless every tap fell in the padding, the sums are stored.
                if earlier != partial {
                    partial.write_bytes(0, P * V * S::LANES);
                }
                return;
            }
            // Only a block that finishes has these.
            let ends =
                || (pixels.outputs.get_unchecked(first..first + P), pixels.residuals.get_unchecked(first..first + P));
            if let (true, Some(Ending::Integers(exit, [multipliers, bias]))) = (D::FINISHES_IN_REGISTERS, block.finish)
                && let Some(coding) = exit.plain
            {
                let ((outputs, residuals), other) = (ends(), exit.residual());
                let (first_channel, last_lanes) = (block.first_channel, block.channels - (V - 1) * S::LANES);
                macro_rules! for_each_sum {
                    (|$p:ident, $v:ident, $lanes:ident| $body:expr) => { for_each_sum!($p, $v, $lanes, $body, 0 1 2 3 4 5 6 7) };
                    ($p:ident, $v:ident, $lanes:pat, $body:expr, $($pixel:literal)*) => {$(
                        if $pixel < P {
                            for $v in 0..V {
                                let ($p, $lanes) = ($pixel % P, if $v == V - 1 { last_lanes } else { S::LANES });
                                $body;
                            }
                        }
                    )*};
                }
                for v in 0..V {
                    let (multiplier, bias) = (s.load(multipliers.add(v * S::LANES)), s.load(bias.add(v * S::LANES)));
                    for p in 0..P {
                        sums[p][v] = s.add(s.mul(s.integers_to_floats(sums[p][v]), multiplier), bias);
                    }
                }
                if let Some(other) = other {
                    for_each_sum!(|p, v, lanes| {
                        let bytes =
                            s.load_first_bytes(residuals[p].cast::<Byte>().add(first_channel + v * S::LANES), lanes);
                        sums[p][v] = s.add(sums[p][v], other.decode(s, bytes));
                    });
                }
                let mut starts = [std::ptr::null_mut(); P];
                for p in 0..P {
                    starts[p] = outputs[p].cast::<Byte>().add(first_channel);
                }
                for_each_sum!(|p, v, lanes| s.store_first_bytes(
                    starts[p].add(v * S::LANES),
                    coding.encode(s, sums[p][v]),
                    lanes
                ));
                return;
            }
            let (false, Some(Ending::Floats(finish))) = (D::ON_BYTES, &block.finish) else {
                for p in 0..P {
                    store_all(s, partial.add(p * V * S::LANES), S::LANES, sums[p]);
                }
                if let (true, Some(Ending::Integers(exit, [multipliers, bias]))) = (D::ON_BYTES, block.finish) {
                    let (outputs, residuals) = ends();
                    let channels = block.first_channel..block.first_channel + block.channels;
                    exit.finish_sums(
                        s,
                        &Rows { values: partial, pitch: V * S::LANES, outputs, residuals, channels },
                        multipliers,
                        bias,
                    );
                }
                return;
            };
            let (outputs, residuals) = ends();
            let (first_channel, last_lanes) = (block.first_channel, block.channels - (V - 1) * S::LANES);
            let (add_residual, min, max) = (finish.add_residual, finish.min, finish.max);
            macro_rules! store_pixels {
                ($($p:literal)*) => {$(
                    if $p < P {
                        let (output, residual) = (outputs[$p % P], residuals[$p % P]);
                        for v in 0..V {
                            let (channel, lanes) = (first_channel + v * S::LANES, if v == V - 1 { last_lanes } else { S::LANES });
                            let mut sum = sums[$p % P][v];
                            if add_residual {
                                sum = s.add(sum, s.load_first(residual.add(channel), lanes));
                            }
                            s.store_first(output.add(channel), math::clip(s, sum, min, max), lanes);
                        }
                    }
                )*};
            }
            // Unrolled by hand: a loop this large is left rolled, which would move the sums to memory.
            store_pixels!(0 1 2 3 4 5 6 7);
        }
    }
}
