//! Local response normalisation, one row per task. A window of channels is a sum of shifted loads.

use tenon_runtime::{Plan, Step};

use super::{Kernel, Memory, Picture};
use crate::simd::{MAX_LANES, Simd};

pub(super) struct Lrn<S> {
    s: S,
    lrn: tenon_ir::Lrn,
    input: Picture,
    output: Picture,
}

impl<S: Simd> Lrn<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, lrn: tenon_ir::Lrn) -> Self {
        Self { s, lrn, input: Picture::new(plan, &step.inputs[0]), output: Picture::new(plan, &step.output) }
    }

    /// A vector of the pixel's channels from `first` on, with zeros for those that do not exist.
    #[inline(always)]
    unsafe fn shifted(&self, pixel: *const f32, first: isize) -> S::Vector {
        let (s, channels) = (self.s, self.input.shape[1] as isize);
        let lanes = |from: isize| (channels - from).clamp(0, S::LANES as isize) as usize;
        // SAFETY: only the pixel's own channels are read, and the shift into `padded` is at most a vector.
        unsafe {
            if first >= 0 {
                return s.load_first(pixel.wrapping_offset(first), lanes(first));
            }
            let mut padded = [0.0; 2 * MAX_LANES];
            s.store(padded.as_mut_ptr().add(MAX_LANES), s.load_first(pixel, lanes(0)));
            s.load(padded.as_ptr().add(MAX_LANES - first.unsigned_abs().min(S::LANES)))
        }
    }

    #[inline(always)]
    unsafe fn pixel(&self, input: *const f32, output: *mut f32) {
        let (s, lrn, channels) = (self.s, self.lrn, self.input.shape[1]);
        let [down, up] = [(lrn.size - 1) / 2, lrn.size / 2].map(|reach| reach.min(channels) as isize);
        for channel in (0..channels).step_by(S::LANES) {
            let (lanes, mut squares) = (S::LANES.min(channels - channel), s.splat(0.0));
            // SAFETY: the caller passes a pixel of each picture, and only real channels are touched.
            unsafe {
                for shift in -down..up + 1 {
                    let x = self.shifted(input, channel as isize + shift);
                    squares = s.mul_add(x, x, squares);
                }
                let base = s.mul_add(squares, s.splat(lrn.alpha / lrn.size as f32), s.splat(lrn.bias));
                let divisor = match lrn.beta {
                    0.75 => s.mul(s.sqrt(base), s.sqrt(s.sqrt(base))),
                    0.5 => s.sqrt(base),
                    beta => s.vector(s.lanes(base).map(|base| base.powf(beta))),
                };
                s.store_first(output.add(channel), s.div(s.load_first(input.add(channel), lanes), divisor), lanes);
            }
        }
    }
}

impl<S: Simd> Kernel for Lrn<S> {
    fn tasks(&self) -> usize {
        self.input.shape[0] * self.input.shape[2]
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (image, y) = (task / self.input.shape[2], (task % self.input.shape[2]) as isize);
        self.s.enter(
            #[inline(always)]
            || {
                for x in 0..self.input.shape[3] as isize {
                    // SAFETY: the pixel lies inside both pictures.
                    unsafe {
                        self.pixel(self.input.pixel(memory, image, y, x), self.output.pixel(memory, image, y, x))
                    };
                }
            },
        );
    }
}
