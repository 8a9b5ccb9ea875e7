//! Memory that is needed soon. A product asks for a line of it with each row of weights, so that fetching overlaps
//! arithmetic; a burst of requests would stall. Kernels with little arithmetic ask a fixed lead ahead.

use std::cell::Cell;

use tenon_runtime::View;

use crate::simd::Simd;

pub(super) const LINE_BYTES: usize = 64;
/// Tensors that together exceed this do not stay in the second-level caches from step to step.
pub(super) const FAR_BYTES: usize = 3 << 19;
/// Enough to cover the wait for memory.
const LEAD_BYTES: usize = 4 << 10;

/// A start, which need not be valid, and a length in bytes.
pub(super) type Stretch = (*const u8, usize);

pub(super) fn is_far(view: &View) -> bool {
    view.span().len() * view.dtype.size() > FAR_BYTES
}

/// The bytes by which to fetch ahead in a view, or 0 if it is near. In a slice, they lead to the same channels.
pub(super) fn lead(view: &View) -> usize {
    let mut axes = view.memory_order().into_iter().rev().filter(|&axis| view.shape[axis] > 1);
    match (axes.next(), axes.next()) {
        _ if !is_far(view) => 0,
        (Some(inner), Some(outer)) if view.strides[outer] > view.shape[inner] as isize => {
            let [run, pitch] = [view.shape[inner], view.strides[outer] as usize].map(|count| count * view.dtype.size());
            LEAD_BYTES.div_ceil(run) * pitch
        }
        _ => LEAD_BYTES,
    }
}

/// Asks for the line that lies its lead beyond each place. A lead that has wrapped goes backwards.
#[inline(always)]
pub(super) fn fetch_leads<S: Simd, const N: usize>(s: S, places: [*mut f32; N], leads: [usize; N]) {
    for (place, lead) in places.into_iter().zip(leads) {
        if lead != 0 {
            s.prefetch(place.cast::<u8>().wrapping_add(lead));
        }
    }
}

/// Asks for a short stretch at once.
#[inline(always)]
pub(super) fn fetch<S: Simd>(s: S, (start, bytes): Stretch) {
    for line in 0..bytes.div_ceil(LINE_BYTES) {
        s.prefetch(start.wrapping_add(line * LINE_BYTES));
    }
}

#[derive(Clone)]
pub(super) struct Lookahead {
    /// The first is being fetched.
    stretches: Cell<[Stretch; 3]>,
    /// The bytes to move on for each row.
    pub step: usize,
}

impl Lookahead {
    /// Spreads a stretch over this many rows of products.
    #[inline(always)]
    pub fn of_one(stretch: Stretch, rows: usize) -> Self {
        Self { stretches: Cell::new([stretch; 3]), step: stretch.1.div_ceil(rows.max(1)) }
    }

    /// Takes up to three stretches that are not empty in turn, and leaves out what that many rows cannot cover line by
    /// line.
    #[inline(always)]
    pub fn of_several(all: impl IntoIterator<Item = Stretch>, rows: usize) -> Self {
        let mut all = all.into_iter().filter(|stretch| stretch.1 > 0);
        // Once all are used up, a harmless place is asked for.
        static NEAR: u8 = 0;
        let stretches: [Stretch; 3] = std::array::from_fn(|_| all.next().unwrap_or((&raw const NEAR, 0)));
        let bytes: usize = stretches.iter().map(|stretch| stretch.1).sum();
        Self { stretches: Cell::new(stretches), step: bytes.div_ceil(rows.max(1)).min(LINE_BYTES) }
    }

    /// Continues where a clone has got to.
    #[inline(always)]
    pub fn catch_up(&self, clone: &Self) {
        self.stretches.set(clone.stretches.get());
    }

    /// Where the share of the next `rows` rows starts.
    #[inline(always)]
    pub fn take(&self, rows: usize) -> *const u8 {
        let ([first, second, third], share) = (self.stretches.as_array_of_cells(), rows * self.step);
        let (start, bytes) = first.get();
        first.set(if bytes > share { (start.wrapping_add(share), bytes - share) } else { second.replace(third.get()) });
        start
    }
}
