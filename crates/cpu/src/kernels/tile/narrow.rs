//! The inner loop of [`Narrow`](crate::simd::dot::Narrow). Its words take the registers, so the sums stay in memory.

use super::{Block, MAX_PIXELS, MAX_VECTORS, Segment};
use crate::simd::dot::{Dot, RUN_ROWS};
use crate::simd::{MAX_LANES, Simd, load_all};

/// What a tile's first block starts from.
pub(super) static NO_SUMS: [f32; MAX_PIXELS * MAX_VECTORS * MAX_LANES] = [0.0; _];

/// Runs a block of one segment on tiles that meet no padding, from pixel `first` on. Short sums cannot hide the work
/// that a tile does to find its segments.
///
/// # Safety
/// As for [`super::multiply`].
#[inline(always)]
pub(super) unsafe fn sweep<S: Simd, D: Dot<Simd = S>, const P: usize, const V: usize>(
    mut dot: D,
    block: &Block<'_>,
    &Segment { offset, len, .. }: &Segment,
    inputs: &[*const f32],
    first: usize,
) {
    let (s, halved, weights, is_first) = (dot.simd(), dot.pass(len), block.weights, block.bias.is_some());
    let (mut sums, ahead) = (block.partial.wrapping_add(first * V * S::LANES), block.ahead.clone());
    for tile in inputs.as_chunks::<P>().0 {
        let (mut rows, mut earlier) = (*tile, if is_first { NO_SUMS.as_ptr() } else { sums.cast_const() });
        rows.iter_mut().for_each(|row| *row = row.wrapping_byte_offset(offset));
        // SAFETY: passed on from the caller.
        unsafe { add_runs::<S, P, V>(s, halved, rows, weights, (&mut earlier, sums), (ahead.take(len), ahead.step)) };
        sums = sums.wrapping_add(P * V * S::LANES);
    }
    block.ahead.catch_up(&ahead);
}

/// Adds a run of products for each entry of `halved` to the `earlier` sums, and stores them in `sums`, to which
/// `earlier` then points. Fetches ahead as a tile does.
///
/// # Safety
/// The inputs and the weights must have so many rows.
#[inline(always)]
pub(super) unsafe fn add_runs<S: Simd, const P: usize, const V: usize>(
    s: S,
    halved: &[bool],
    inputs: [*const f32; P],
    mut weights: *const f32,
    (earlier, sums): (&mut *const f32, *mut f32),
    (mut ahead, step): (*const u8, usize),
) {
    let (mut words, mut row) = ([[s.splat(0.0); V]; P], 0);
    macro_rules! add_row {
        ($is_first:literal) => {
            let w: [_; V] = load_all(s, weights, S::LANES);
            for p in 0..P {
                let (x, mut products) = (s.splat(inputs[p].add(row).read_unaligned()), w);
                for v in 0..V {
                    products[v] = s.settled(s.byte_pairs(x, w[v]));
                }
                for v in 0..V {
                    words[p][v] =
                        if $is_first { products[v] } else { s.settled(s.add_words(words[p][v], products[v])) };
                }
            }
            s.prefetch(ahead);
            (row, weights, ahead) = (row + 1, weights.add(V * S::LANES), ahead.wrapping_add(step));
        };
    }
    macro_rules! widen {
        () => {
            for p in 0..P {
                for v in 0..V {
                    let place = (p * V + v) * S::LANES;
                    s.store(sums.add(place), s.add_widened(words[p][v], s.load(earlier.add(place))));
                }
            }
            *earlier = sums;
        };
    }
    const { assert!(RUN_ROWS == 4) };
    for &is_halved in halved {
        // SAFETY: passed on from the caller.
        unsafe {
            add_row!(true);
            add_row!(false);
            if is_halved {
                widen!();
                add_row!(true);
            } else {
                add_row!(false);
            }
            add_row!(false);
            widen!();
        }
    }
}
