//! Memory that is needed soon. A product asks for a line of it with each row of weights, so that fetching overlaps
//! arithmetic; a burst of requests would stall.

use std::cell::Cell;

pub(super) const LINE_BYTES: usize = 64;
/// Tensors that together exceed this do not stay in the second-level caches from step to step.
pub(super) const FAR_BYTES: usize = 3 << 19;

/// A start, which need not be valid, and a length in bytes.
pub(super) type Stretch = (*const u8, usize);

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

    /// Takes the stretches in turn, and leaves out what that many rows cannot cover line by line.
    #[inline(always)]
    pub fn of_three(stretches: [Stretch; 3], rows: usize) -> Self {
        let bytes: usize = stretches.iter().map(|stretch| stretch.1).sum();
        Self { stretches: Cell::new(stretches), step: bytes.div_ceil(rows.max(1)).min(LINE_BYTES) }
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
