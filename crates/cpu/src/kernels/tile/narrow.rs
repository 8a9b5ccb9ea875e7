//! The inner loop of [`Narrow`](crate::simd::dot::Narrow). Its words take the registers, so the sums stay in memory.

use super::{MAX_PIXELS, MAX_VECTORS};
use crate::simd::dot::RUN_ROWS;
use crate::simd::{MAX_LANES, Simd, load_all};

/// What a tile's first block starts from.
pub(super) static NO_SUMS: [f32; MAX_PIXELS * MAX_VECTORS * MAX_LANES] = [0.0; _];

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
