//! Winograd's method on bytes, which gives the direct kernel's integers.
//!
//! The points are 0, ±1, ±2 and infinity, so inputs and weights stay within 16 bits there. The weights are scaled up
//! to be whole, and sums may wrap around: the division at the end is exact, provided that the true sum has room for
//! the scale's powers of two.
#![expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the vectors in registers")]

use std::ops::Range;

use tenon_runtime::{Convolution, Step};

use super::line::Line;
use super::tiles::{Spectrum, Tiles};
use crate::kernels::Memory;
use crate::kernels::bytes::{Exit, Rows};
use crate::kernels::tile::MAX_VECTORS;
use crate::simd::{Byte, MAX_LANES, Simd, load_all, store_all};

const MAX_OUTPUTS: usize = 4;

/// Evaluates `$body` with the points of both lines as constants.
macro_rules! with_both {
    ($lines:expr, |$down:ident, $across:ident| $body:expr) => {
        with_both!($lines, $down, $across, $body, (1, 4) (1, 6) (4, 1) (6, 1) (4, 4) (4, 6) (6, 4) (6, 6))
    };
    ($lines:expr, $down:ident, $across:ident, $body:expr, $(($d:literal, $a:literal))*) => {
        match $lines.map(Line::points) {
            $([$d, $a] => {
                const $down: usize = $d;
                const $across: usize = $a;
                $body
            })*
            _ => unreachable!("`suits` allows no other"),
        }
    };
}

/// What a line's outputs come out multiplied by, and for each point the share of each tap in the weight there.
const fn factors(points: usize) -> (i32, &'static [[i16; 3]]) {
    match points {
        1 => (1, &[[1, 0, 0]]),
        4 => (2, &[[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]),
        // The last would be 24, which is too large on both axes. `collect` makes up for it.
        _ => (24, &[[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]]),
    }
}

/// The scale of a tile's outputs: its power of two, and the inverse of the rest among 32-bit integers.
const fn divisor(points: [usize; 2]) -> (u32, i32) {
    let scale = factors(points[0]).0 * factors(points[1]).0;
    let (odd, mut inverse) = (scale >> scale.trailing_zeros(), 1i32);
    // Newton's iteration doubles the bits that are right.
    while odd.wrapping_mul(inverse) != 1 {
        inverse = inverse.wrapping_mul(2i32.wrapping_sub(odd.wrapping_mul(inverse)));
    }
    (scale.trailing_zeros(), inverse)
}

/// The most that any input can make of an output's sum, either way.
pub(super) fn largest_sum(conv: &Convolution) -> i64 {
    let of_output = |weights: &[i8]| {
        let [above, below] =
            [1, -1].map(|sign| weights.iter().map(|&weight| (sign * i32::from(weight)).max(0)).sum::<i32>());
        above.max(below)
    };
    let outputs = conv.integer_weights().chunks(conv.weight_count() / (conv.groups * conv.width));
    i64::from(u8::MAX) * i64::from(outputs.map(of_output).max().unwrap_or(0))
}

/// Finding the largest sum reads every weight, so it is asked for last.
pub(super) fn suits(lines: [Line; 2], largest_sum: impl FnOnce() -> i64) -> bool {
    lines.iter().all(|line| line.taps <= 3 && line.outputs <= MAX_OUTPUTS)
        && largest_sum() <= i64::from(i32::MAX >> divisor(lines.map(Line::points)).0)
}

/// From neighbouring inputs to the values at the points, in 16 bits.
#[inline(always)]
fn spread<S: Simd, const POINTS: usize>(s: S, x: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let mut values = x;
    if POINTS == 4 {
        (values[0], values[3]) = (s.sub_words(x[0], x[2]), s.sub_words(x[3], x[1]));
        (values[1], values[2]) = (s.add_words(x[2], x[1]), s.sub_words(x[2], x[1]));
    } else if POINTS == 6 {
        let (even, odd) = (s.sub_words(x[4], s.shift_words::<2>(x[2])), s.sub_words(x[3], s.shift_words::<2>(x[1])));
        (values[1], values[2]) = (s.add_words(even, odd), s.sub_words(even, odd));
        let (even, odd) = (s.sub_words(x[4], x[2]), s.shift_words::<1>(s.sub_words(x[3], x[1])));
        (values[3], values[4]) = (s.add_words(even, odd), s.sub_words(even, odd));
        values[0] = s.add_words(s.shift_words::<2>(s.sub_words(x[0], x[2])), even);
        values[5] = s.sub_words(s.sub_words(x[5], x[3]), s.shift_words::<1>(odd));
    }
    values
}

/// From the sums at the points to neighbouring outputs, which come first in the result.
#[inline(always)]
fn collect<S: Simd, const POINTS: usize>(s: S, sums: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let mut outputs = sums;
    if POINTS > 1 {
        let (even, odd) = (s.add_integers(sums[1], sums[2]), s.sub_integers(sums[1], sums[2]));
        (outputs[0], outputs[1]) = (s.add_integers(sums[0], even), s.add_integers(odd, sums[3]));
        if POINTS == 6 {
            let (far_even, far_odd) = (s.add_integers(sums[3], sums[4]), s.sub_integers(sums[3], sums[4]));
            let far_odd = s.add_integers(far_odd, far_odd);
            (outputs[0], outputs[1]) = (s.add_integers(outputs[0], far_even), s.add_integers(odd, far_odd));
            outputs[2] = s.add_integers(even, s.mul_integers(far_even, s.splat_integer(4)));
            outputs[3] = s.add_integers(odd, s.mul_integers(s.add_integers(far_odd, sums[5]), s.splat_integer(4)));
        }
    }
    outputs
}

/// What a layer of integers needs beside its [`Tiles`].
pub(super) struct Exact {
    /// The stored number that stands for an input of 0, in both halves.
    zeros: f32,
    exit: Exit,
}

impl Exact {
    pub fn new(step: &Step, conv: &Convolution) -> Self {
        Self { zeros: bytemuck::cast([conv.zero as i16; 2]), exit: Exit::new(step) }
    }

    /// As [`Tiles::spread`], with two channels in each lane.
    #[inline(never)]
    pub unsafe fn spread<S: Simd>(
        &self,
        all: &Tiles<S>,
        tiles: Range<usize>,
        channels: Range<usize>,
        to: Spectrum,
        memory: Memory,
    ) {
        all.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                with_both!(all.lines, |DOWN, ACROSS| self
                    .spread_with::<S, DOWN, ACROSS>(all, tiles, channels, to, memory))
            },
        );
    }

    #[inline(always)]
    unsafe fn spread_with<S: Simd, const DOWN: usize, const ACROSS: usize>(
        &self,
        all: &Tiles<S>,
        tiles: Range<usize>,
        channels: Range<usize>,
        to: Spectrum,
        memory: Memory,
    ) {
        let (s, next_row, next_column) = (all.s, all.pitch(&all.input, 0), all.pitch(&all.input, 1));
        for (tile, (image, [rows, columns])) in all.walk(tiles).enumerate() {
            let corner = all.input.pixel(memory, image, rows.first_input, columns.first_input).cast::<Byte>();
            for (vector, channel) in channels.clone().step_by(2 * S::LANES).enumerate() {
                let (count, mut halfway) = ((2 * S::LANES).min(channels.end - channel), [[s.splat(0.0); ACROSS]; DOWN]);
                // SAFETY: only real channels of pixels inside the picture are read, and `to` has room for the tile.
                unsafe {
                    for y in rows.inside.clone() {
                        let (from, mut inputs) =
                            (corner.wrapping_offset(channel as isize + y as isize * next_row), [s.splat(0.0); ACROSS]);
                        if columns.inside.len() == ACROSS && count == 2 * S::LANES {
                            for x in 0..ACROSS {
                                inputs[x] = s.sub_words(
                                    s.load_words(from.offset(x as isize * next_column)),
                                    s.splat(self.zeros),
                                );
                            }
                        } else {
                            for x in 0..ACROSS {
                                if columns.inside.contains(&x) {
                                    let words =
                                        s.load_first_words(from.wrapping_offset(x as isize * next_column), count);
                                    inputs[x] = s.sub_words(words, s.splat(self.zeros));
                                }
                            }
                        }
                        halfway[y] = spread(s, inputs);
                    }
                    let points = to.start.add(tile * to.next_tile + vector * to.next_vector);
                    for x in 0..ACROSS {
                        let mut column = [s.splat(0.0); DOWN];
                        for y in 0..DOWN {
                            column[y] = halfway[y][x];
                        }
                        store_all(s, points.add(x * to.next_point), ACROSS * to.next_point, spread(s, column));
                    }
                }
            }
        }
    }

    /// As [`Tiles::collect`], with the panel's multipliers and bias.
    #[inline(never)]
    pub unsafe fn collect<S: Simd>(
        &self,
        all: &Tiles<S>,
        tiles: Range<usize>,
        channels: Range<usize>,
        from: Spectrum,
        [multipliers, bias]: [*const f32; 2],
        memory: Memory,
    ) {
        const PIXELS: usize = MAX_OUTPUTS * MAX_OUTPUTS;
        let (s, vectors, mut values) =
            (all.s, channels.len().div_ceil(S::LANES), [0.0; PIXELS * MAX_VECTORS * MAX_LANES]);
        let (mut outputs, mut residuals) = ([std::ptr::null_mut(); PIXELS], [std::ptr::null(); PIXELS]);
        let (values, pitch) = (values.as_mut_ptr(), vectors * S::LANES);
        let [to_output, to_residual] =
            [&all.output, &all.residual].map(|picture| [0, 1].map(|axis| all.pitch(picture, axis)));
        for (tile, (image, [rows, columns])) in all.walk(tiles).enumerate() {
            let (size, points) = ([rows.outputs, columns.outputs], from.start.wrapping_add(tile * from.next_tile));
            s.enter(
                #[inline(always)]
                // SAFETY: the caller vouches for the points, and `values` has a row for each pixel of any tile.
                || unsafe {
                    with_both!(all.lines, |DOWN, ACROSS| for vector in 0..vectors {
                        let from = Spectrum { start: points.add(vector * from.next_vector), ..from };
                        collect_vector::<S, DOWN, ACROSS>(s, from, size, values.add(vector * S::LANES), pitch);
                    })
                },
            );
            let [output, residual] = [&all.output, &all.residual]
                .map(|picture| picture.pixel(memory, image, rows.first_output, columns.first_output));
            for y in 0..size[0] {
                for x in 0..size[1] {
                    let offset = |[down, across]: [isize; 2]| y as isize * down + x as isize * across;
                    outputs[y * size[1] + x] = output.wrapping_byte_offset(offset(to_output));
                    residuals[y * size[1] + x] = residual.wrapping_byte_offset(offset(to_residual)).cast_const();
                }
            }
            let (outputs, residuals) = (&outputs[..size[0] * size[1]], &residuals[..size[0] * size[1]]);
            let rows = Rows { values, pitch, outputs, residuals, channels: channels.clone() };
            // SAFETY: those rows were just filled, and their pixels lie inside the pictures.
            unsafe { self.exit.finish_sums(s, &rows, multipliers, bias) };
        }
    }
}

/// Stores the true sums of a tile's first `size` rows and columns, `pitch` floats apart.
#[inline(always)]
unsafe fn collect_vector<S: Simd, const DOWN: usize, const ACROSS: usize>(
    s: S,
    from: Spectrum,
    size: [usize; 2],
    to: *mut f32,
    pitch: usize,
) {
    let ((shift, inverse), mut halfway) = (const { divisor([DOWN, ACROSS]) }, [[s.splat(0.0); ACROSS]; DOWN]);
    // SAFETY: passed on from the caller.
    unsafe {
        for x in 0..ACROSS {
            let column =
                collect::<S, DOWN>(s, load_all(s, from.start.add(x * from.next_point), ACROSS * from.next_point));
            for y in 0..DOWN.saturating_sub(2).max(1) {
                halfway[y][x] = column[y];
            }
        }
        for y in 0..DOWN.saturating_sub(2).max(1) {
            let scaled = collect(s, halfway[y]);
            for x in 0..ACROSS.saturating_sub(2).max(1) {
                if y < size[0] && x < size[1] {
                    let sum = s.shift_integers_down(s.mul_integers(scaled[x], s.splat_integer(inverse)), shift);
                    s.store(to.add((y * size[1] + x) * pitch), sum);
                }
            }
        }
    }
}

/// Transforms the weights of a vector of output channels. At each point, every pair of input channels has a row, and
/// those lie `row` floats apart.
#[inline(always)]
pub(super) fn pack_vector(
    conv: &Convolution,
    lines: [Line; 2],
    group: usize,
    channels: Range<usize>,
    packed: &mut [f32],
    row: usize,
) {
    type Lanes = [i16; 2 * MAX_LANES];
    let weighted_sum = |terms: &[Lanes; 3], factors: &[i16; 3]| -> Lanes {
        std::array::from_fn(|lane| (0..3).map(|tap| terms[tap][lane] * factors[tap]).sum())
    };
    let ([down, across], weights, pairs) =
        (lines.map(|line| factors(line.points()).1), conv.integer_weights(), conv.depth.div_ceil(2));
    let starts =
        Vec::from_iter((0..lines[0].taps * lines[1].taps).map(|tap| conv.weight_start(group, &conv.phases[0], tap)));
    let packed: &mut [i16] = bytemuck::cast_slice_mut(packed);
    for pair in 0..pairs {
        let mut taps = [[[0; 2 * MAX_LANES]; 3]; 3];
        for (tap, start) in starts.iter().enumerate() {
            let lanes = &mut taps[tap / lines[1].taps][tap % lines[1].taps];
            for input in 2 * pair..conv.depth.min(2 * pair + 2) {
                for (lane, channel) in channels.clone().enumerate() {
                    lanes[2 * lane + input % 2] =
                        weights[start + input * conv.depth_stride + channel * conv.width_stride].into();
                }
            }
        }
        for (x, factors) in across.iter().enumerate() {
            let column = taps.each_ref().map(|taps| weighted_sum(taps, factors));
            for (y, factors) in down.iter().enumerate() {
                let place = 2 * ((y * across.len() + x) * pairs + pair) * row;
                packed[place..][..2 * channels.len()]
                    .copy_from_slice(&weighted_sum(&column, factors)[..2 * channels.len()]);
            }
        }
    }
}
