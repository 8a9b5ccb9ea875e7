//! Where each pixel of a chunk reads and writes. With short sums, even clearing the table would show in the time.

use std::mem::MaybeUninit;

use super::MAX_CHUNK;
use crate::kernels::tile::Pixels;

type Column<T> = [MaybeUninit<T>; MAX_CHUNK];

pub(super) struct PixelTable {
    pub inputs: Column<*const f32>,
    pub outputs: Column<*mut f32>,
    pub residuals: Column<*const f32>,
    pub at_edge: Column<bool>,
    pub positions: Column<[i32; 2]>,
}

/// A loop for each column is vectorised, and one for all of them is not.
#[inline(always)]
pub(super) fn fill<T>(slots: &mut [MaybeUninit<T>], entry: impl Fn(usize) -> T) {
    for (index, slot) in slots.iter_mut().enumerate() {
        slot.write(entry(index));
    }
}

impl PixelTable {
    #[inline(always)]
    pub fn empty() -> Self {
        fn column<T>() -> Column<T> {
            [const { MaybeUninit::uninit() }; MAX_CHUNK]
        }
        Self { inputs: column(), outputs: column(), residuals: column(), at_edge: column(), positions: column() }
    }

    /// # Safety
    /// The first `count` entries of every column must be filled.
    #[inline(always)]
    pub unsafe fn pixels(&self, count: usize, bounds: [u32; 2]) -> Pixels<'_> {
        // SAFETY: passed on from the caller.
        unsafe {
            Pixels {
                inputs: self.inputs[..count].assume_init_ref(),
                outputs: self.outputs[..count].assume_init_ref(),
                residuals: self.residuals[..count].assume_init_ref(),
                at_edge: self.at_edge[..count].assume_init_ref(),
                positions: self.positions[..count].assume_init_ref(),
                bounds,
            }
        }
    }
}
