//! Outputs that are better stored past the caches, with [`Simd::stream`].

use tenon_runtime::{Step, View};

use super::epilogue::Finish;
use crate::simd::Simd;

/// A tensor of this size does not stay even in the last cache until the next step reads it.
const HUGE_BYTES: usize = 16 << 20;

/// Whether streaming pays wherever it fills whole lines.
pub(super) fn pays<S: Simd>(output: &View) -> bool {
    S::CAN_STREAM && output.elements() * output.dtype.size() >= HUGE_BYTES
}

/// Whether it pays, no activation reads the output back, and each vector along the innermost axis is a whole line.
/// Rows that share one place are not.
pub(super) fn suits<S: Simd>(step: &Step) -> bool {
    let output = &step.output;
    let keeps_lines = |(&extent, &stride): (&usize, &isize)| match stride {
        _ if extent == 1 => true,
        ..=0 => false,
        1 => extent.is_multiple_of(S::LANES),
        _ => (stride as usize).is_multiple_of(S::LANES),
    };
    pays::<S>(output)
        && Finish::new(step.epilogue).afterwards.is_none()
        && output.offset.is_multiple_of(S::LANES)
        && output.shape.iter().zip(&output.strides).all(keeps_lines)
}
