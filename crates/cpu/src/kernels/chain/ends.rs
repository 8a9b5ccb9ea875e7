//! The parts at the ends of a chain that are not convolutions.

use tenon_runtime::Step;

use super::is_dense;
use crate::kernels::Picture;
use crate::kernels::epilogue::Finish;
use crate::kernels::window::rows::ROWS;
use crate::simd::{Simd, math};

/// Shorter rows would cost more in calls than they save.
const MIN_ROW_FLOATS: usize = 256;

/// A ReLU or clip of a tensor that something else needs as it is, so that the layer which made it could not apply it.
pub(super) struct Clip<S> {
    s: S,
    finish: Finish,
    row_floats: usize,
}

impl<S: Simd> Clip<S> {
    /// Other activations cost too much for the rows that two threads both compute.
    pub fn suits(step: &Step) -> bool {
        let input = &step.inputs[0];
        step.activates()
            && Finish::new(step.epilogue).afterwards.is_none()
            && input.strides[1] == 1
            && is_dense(input)
            && input.shape[1] * input.shape[3] >= MIN_ROW_FLOATS
    }

    pub fn new(s: S, step: &Step) -> Self {
        Self { s, finish: Finish::new(step.epilogue), row_floats: step.output.shape[1] * step.output.shape[3] }
    }

    /// # Safety
    /// Both must be whole rows whose pixels touch.
    #[inline(never)]
    pub unsafe fn run_row(&self, from: *const f32, to: *mut f32) {
        let Self { s, finish, row_floats } = *self;
        let (vectors, rest) = (row_floats / S::LANES, row_floats % S::LANES);
        s.enter(
            #[inline(always)]
            // SAFETY: only the rows' elements are touched.
            move || unsafe {
                for start in (0..vectors).map(|vector| vector * S::LANES) {
                    s.store(to.add(start), math::clip(s, s.load(from.add(start)), finish.min, finish.max));
                }
                if rest > 0 {
                    let x = s.load_first(from.add(row_floats - rest), rest);
                    s.store_first(to.add(row_floats - rest), math::clip(s, x, finish.min, finish.max), rest);
                }
            },
        );
    }
}

/// Stores a row of `output` from two rows whose pixels touch.
#[inline(never)]
pub(super) unsafe fn halve<S: Simd>(s: S, rows: [*mut f32; ROWS], output: &Picture, first: *mut f32) {
    let [_, channels, _, width] = output.shape;
    s.enter(
        #[inline(always)]
        || {
            for x in 0..width {
                for channel in (0..channels).step_by(S::LANES) {
                    let (start, lanes) = (2 * x * channels + channel, S::LANES.min(channels - channel));
                    let mut greatest = s.splat(f32::NEG_INFINITY);
                    // SAFETY: the caller vouches for the three rows, and only their real channels are touched.
                    unsafe {
                        for row in rows {
                            for offset in [start, start + channels] {
                                greatest = math::max(s, s.load_first(row.add(offset), lanes), greatest);
                            }
                        }
                        s.store_first(first.byte_offset(x as isize * output.strides[3]).add(channel), greatest, lanes);
                    }
                }
            }
        },
    );
}
