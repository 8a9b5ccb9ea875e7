//! Turns a picture's three planes into pixels of floats or of bytes, as nearly every network's first step does.

use std::slice;

use tenon_ir::DType;
use tenon_runtime::{Plan, Step};

use super::bytes::{Coding, Format};
use super::grid::{Axis, Grid};
use super::{Kernel, Memory, streaming};
use crate::simd::Simd;

const PIXELS_PER_TASK: usize = 4096;
/// Shorter rows gain nothing from vectors.
const MIN_PIXELS: usize = 16;
/// Whole vectors of each plane.
const STAGED_PIXELS: usize = 64;

pub(super) struct Planes<S> {
    s: S,
    /// Over the pixels.
    grid: Grid,
    /// Of the output and the input.
    addresses: [usize; 2],
    plane_pitch: isize,
    /// If the pixels are bytes, four places apart.
    coding: Option<Coding>,
    streams_output: bool,
}

impl<S: Simd> Planes<S> {
    /// `None` for any other copy.
    pub fn new(s: S, plan: &Plan, step: &Step) -> Option<Self> {
        let (output, input) = (&step.output, &step.inputs[0]);
        let mut axes = Axis::merge(&output.shape, &output.memory_order(), &[&output.strides, &input.strides]);
        let (channels, pixels) = (axes.pop()?, *axes.last()?);
        let coding = Format::of(output).0;
        let (pitch, fits) = match coding {
            Some(_) => (4, axes.iter().all(|axis| axis.strides[0] % 4 == 0) && output.offset.is_multiple_of(4)),
            None => (3, output.dtype == DType::F32),
        };
        let suits = fits
            && input.dtype == DType::F32
            && step.epilogue.after.is_none()
            && (channels.extent, channels.strides[0]) == (3, 1)
            && pixels.strides[..2] == [pitch, 1]
            && pixels.extent >= MIN_PIXELS;
        suits.then(|| Self {
            s,
            grid: Grid::new(axes, PIXELS_PER_TASK),
            addresses: [output, input].map(|view| plan.address(view)),
            plane_pitch: channels.strides[1],
            coding,
            streams_output: streaming::pays::<S>(output),
        })
    }
}

#[inline(always)]
fn interleave(pixels: &mut [[f32; 3]], first: &[f32], second: &[f32], third: &[f32]) {
    for (((pixel, &a), &b), &c) in pixels.iter_mut().zip(first).zip(second).zip(third) {
        *pixel = [a, b, c];
    }
}

/// # Safety
/// `to` must have room for the pixels.
#[inline(always)]
unsafe fn stream<S: Simd>(s: S, to: *mut f32, planes: [&[f32]; 3]) {
    let mut staged = [[0.0; 3]; STAGED_PIXELS];
    for first in (0..planes[0].len()).step_by(STAGED_PIXELS) {
        let floats = 3 * STAGED_PIXELS.min(planes[0].len() - first);
        interleave(&mut staged, &planes[0][first..], &planes[1][first..], &planes[2][first..]);
        for start in (0..floats).step_by(S::LANES) {
            // SAFETY: `staged` holds whole vectors, and only the pixels' floats are stored.
            unsafe {
                let x = s.load(staged.as_ptr().cast::<f32>().add(start));
                s.store_or_stream(to.add(3 * first + start), x, S::LANES.min(floats - start), true);
            }
        }
    }
}

/// A pixel's fourth byte may be another tensor's, and keeps its value.
#[inline(always)]
fn quantise<S: Simd>(s: S, coding: Coding, pixels: &mut [u32], planes: [&[f32]; 3]) {
    macro_rules! vector {
        ($first:expr, $lanes:expr) => {{
            let mut joined = s.splat(0.0);
            for plane in [planes[2], planes[1], planes[0]] {
                // SAFETY: the slice has these lanes.
                let x = unsafe { s.load_first(plane[$first..][..$lanes].as_ptr(), $lanes) };
                joined = s.push_byte(joined, coding.encode(s, x));
            }
            for (pixel, bytes) in pixels[$first..][..$lanes].iter_mut().zip(s.lanes(joined)) {
                *pixel = *pixel & 0xff00_0000 | bytes.to_bits();
            }
        }};
    }
    let (vectors, rest) = (pixels.len() / S::LANES, pixels.len() % S::LANES);
    for index in 0..vectors {
        vector!(index * S::LANES, S::LANES);
    }
    vector!(vectors * S::LANES, rest);
}

impl<S: Simd> Kernel for Planes<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        let count = patch.columns.extent;
        self.s.enter(
            #[inline(always)]
            || {
                for row in 0..patch.rows.extent {
                    // SAFETY: the row lies in both views, which do not overlap, and this task alone writes it.
                    unsafe {
                        let to = Format(self.coding).advance(memory.floats(self.addresses[0]), patch.offset(0, row, 0));
                        let from = memory.floats(self.addresses[1]).offset(patch.offset(1, row, 0));
                        let plane = |index: isize| slice::from_raw_parts(from.offset(index * self.plane_pitch), count);
                        match self.coding {
                            None if self.streams_output => stream(self.s, to, [0, 1, 2].map(plane)),
                            None => {
                                interleave(slice::from_raw_parts_mut(to.cast(), count), plane(0), plane(1), plane(2))
                            }
                            Some(coding) => quantise(
                                self.s,
                                coding,
                                slice::from_raw_parts_mut(to.cast(), count),
                                [0, 1, 2].map(plane),
                            ),
                        }
                    }
                }
            },
        );
    }
}
