//! The softmax of a line whose elements are neighbours. It stays in cache, and each exponential is taken once.

use tenon_ir::Binary;

use crate::simd::{MAX_LANES, Simd, math};

/// Long sums are added up in parts of this many vectors, which keeps their rounding error small.
pub(super) const VECTORS_PER_PART: usize = 256;
const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];

/// `x` in the first `lanes`, and `filler` in the others.
#[inline(always)]
pub(super) fn padded<S: Simd>(s: S, x: S::Vector, lanes: usize, filler: S::Vector) -> S::Vector {
    if lanes < S::LANES { s.if_at_most(s.splat(lanes as f32), s.vector(LANE_NUMBERS), filler, x) } else { x }
}

/// Combines the lanes of `x` with `start`. Each lane gets the result.
#[inline(always)]
pub(super) fn across_lanes<S: Simd>(s: S, op: Binary, x: S::Vector, start: S::Vector) -> S::Vector {
    let mut total = start;
    for &lane in &s.lanes(x)[..S::LANES] {
        total = math::binary(s, op, s.splat(lane), total);
    }
    total
}

/// Runs `$body` for each vector of a range. The whole ones get a loop of their own, in which `$lanes` is a constant.
macro_rules! for_each_vector {
    ($simd:ty, $range:expr, |$at:ident, $lanes:ident| $body:expr) => {{
        let std::ops::Range { start: mut $at, end } = $range;
        while $at + <$simd>::LANES <= end {
            let $lanes = <$simd>::LANES;
            $body;
            $at += $lanes;
        }
        if $at < end {
            let $lanes = end - $at;
            $body;
        }
    }};
}
pub(super) use for_each_vector;

/// # Safety
/// Both lines must have `len` elements. They may be the same.
#[inline(always)]
pub(super) unsafe fn line<S: Simd>(s: S, to: *mut f32, from: *const f32, len: usize) {
    let (lowest, zero) = (s.splat(f32::NEG_INFINITY), s.splat(0.0));
    let (mut peak, mut total) = (lowest, zero);
    // SAFETY: every access is to the first `len` elements.
    unsafe {
        // The peak may lose a NaN, which still reaches every result through the total.
        for_each_vector!(S, 0..len, |at, lanes| {
            peak = s.raise(padded(s, s.load_first(from.add(at), lanes), lanes, lowest), peak)
        });
        let peak = across_lanes(s, Binary::Max, peak, lowest);
        for first in (0..len).step_by(VECTORS_PER_PART * S::LANES) {
            let mut part = zero;
            for_each_vector!(S, first..len.min(first + VECTORS_PER_PART * S::LANES), |at, lanes| {
                let term = math::exp_below(s, s.load_first(from.add(at), lanes), peak);
                s.store_first(to.add(at), term, lanes);
                part = s.add(padded(s, term, lanes, zero), part);
            });
            total = s.add(total, part);
        }
        let share = s.div(s.splat(1.0), across_lanes(s, Binary::Add, total, zero));
        for_each_vector!(S, 0..len, |at, lanes| {
            s.store_first(to.add(at), s.mul(s.load_first(to.add(at), lanes), share), lanes)
        });
    }
}
