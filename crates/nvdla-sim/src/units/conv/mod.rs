//! Direct convolution, from the fetch to the accumulator.
//!
//! The input is first laid out padded, with channels last. An output is then a sum of terms, each a weight times the
//! datum at a fixed offset from the window's corner. The lanes of a vector hold sixteen kernels.

mod exact;
mod fast;
mod input;
mod weights;

use std::sync::Arc;

pub use input::{Input, Source};
pub use weights::{Kernels, Weights};

use super::integer::{saturate, shift_right};
use super::sdp::{self, Sdp};
use super::tile::{LANES, Lanes, Tiles, map};
use super::{Mode, float, vectorised};
use crate::memory::{Element, Memory, Size};

/// The channels in one dot product of the FP16 hardware.
const STEP_CHANNELS: usize = 64;
/// Enough to repay unpacking the weights, and few enough that the sums stay in cache.
const TILE_PIXELS: usize = 256;
/// With fewer terms than this, an INT8 sum cannot leave an `i32`.
const NARROW_TERMS: usize = 1 << 17;

/// Pairs are across, then down.
#[derive(Clone, Debug)]
pub struct Conv {
    pub input: Input,
    pub kernels: Kernels,
    /// Present when no operation can change the weights.
    pub weights: Option<Arc<Weights>>,
    pub output: Size,
    /// The kernel in pixels. For an image, `kernels` sees each of its rows as one deep pixel.
    pub window: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    /// Left and top. The others follow from the output's size.
    pub pads: [usize; 2],
    pub right_shift: u32,
}

/// Terms whose data are consecutive.
#[derive(Clone, Copy, Debug)]
struct Run {
    offset: usize,
    terms: usize,
}

/// One tile's sums, as the kernels see them.
struct Problem<'a> {
    /// Each pixel's window corner in the padded input.
    corners: &'a [usize],
    runs: &'a [Run],
    /// For each term, in the order of `runs`.
    weights: &'a [[i16; LANES]],
}

#[derive(Default)]
struct Scratch {
    corners: Vec<usize>,
    fast: fast::Scratch,
    exact: exact::Scratch,
    sdp: sdp::Scratch,
}

impl Conv {
    /// The part of the padded input that the windows cover.
    pub fn padded(&self) -> Size {
        let reach = |axis: usize, outputs: usize| {
            (outputs - 1) * self.strides[axis] + (self.window[axis] - 1) * self.dilations[axis] + 1
        };
        let channels = self.input.size().channels;
        Size { width: reach(0, self.output.width), height: reach(1, self.output.height), channels }
    }

    /// In the order of the FP16 hardware's steps: blocks of channels, then rows, then columns.
    fn runs(&self, padded: Size) -> Vec<Run> {
        let Size { width, height, channels } = self.kernels.size;
        let mut runs = Vec::new();
        for first in (0..channels).step_by(STEP_CHANNELS) {
            for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
                let pixel = y * self.dilations[1] * padded.width + x * self.dilations[0];
                runs.push(Run { offset: pixel * padded.channels + first, terms: STEP_CHANNELS.min(channels - first) });
            }
        }
        runs
    }

    /// Hands each tile of sums straight to `sdp`.
    pub fn run(&self, sdp: &Sdp, memory: &Memory, mode: Mode) -> Tiles {
        let weights = self.weights.clone().unwrap_or_else(|| Arc::new(self.kernels.unpack(memory)));
        let (element, terms, padded) = (self.kernels.element, self.kernels.terms(), self.padded());
        let words = self.input.stage(memory, padded, self.pads, element);
        let in_floats = match element {
            Element::I8 => terms < NARROW_TERMS,
            Element::I16 => false,
            Element::F16 => !mode.exact,
        };
        let steps = self.runs(padded);
        let (runs, floats) = match in_floats {
            true => (fast::merge(&steps), fast::widen(&words, element)),
            false => (steps.clone(), Vec::new()),
        };
        let has_nan = element == Element::F16 && (weights.has_nan || exact::has_nan(&words));
        sdp.tiles(TILE_PIXELS).fill(mode, terms + 8, |tile, sums, scratch: &mut Scratch| {
            if let Some(weights) = weights.panel(tile.panel) {
                let width = self.output.width;
                let corner = |at: usize| at / width * self.strides[1] * padded.width + at % width * self.strides[0];
                scratch.corners.clear();
                scratch.corners.extend(tile.pixels.clone().map(|at| corner(at) * padded.channels));
                let problem = Problem { corners: &scratch.corners, runs: &runs, weights };
                if in_floats {
                    fast::sum(&problem, &floats, element, sums, &mut scratch.fast);
                    if element == Element::I8 && self.right_shift > 0 {
                        let shift = self.right_shift;
                        vectorised(
                            #[inline(always)]
                            || map(sums, |sum| shift_right(sum.into(), shift) as i32),
                        );
                    }
                } else if element == Element::F16 {
                    exact::sum(&problem, &words, self.kernels.rows_per_step, sums, &mut scratch.exact);
                } else {
                    vectorised(
                        #[inline(always)]
                        || self.wide_sum(&problem, &words, sums),
                    );
                }
                if has_nan {
                    exact::pass_nans(&Problem { runs: &steps, ..problem }, &words, self.kernels.rows_per_step, sums);
                }
            }
            sdp.process(memory, tile, sums, &mut scratch.sdp);
        })
    }

    /// A kernel has at most 2^17 INT16 terms or 2^18 INT8 ones, so the accumulators (48 and 34 bits) can saturate only at
    /// the very last step.
    #[inline(always)]
    fn wide_sum(&self, problem: &Problem, data: &[i16], sums: &mut [Lanes]) {
        for (sums, corner) in sums.iter_mut().zip(problem.corners) {
            let mut wide = [0i64; LANES];
            let mut weights = problem.weights.iter();
            for run in problem.runs {
                for (&datum, weights) in data[corner + run.offset..][..run.terms].iter().zip(&mut weights) {
                    for lane in 0..LANES {
                        wide[lane] =
                            wide[lane].wrapping_add(i32::from(datum).wrapping_mul(weights[lane].into()).into());
                    }
                }
            }
            *sums = wide.map(|sum| saturate(shift_right(sum.min((1 << 47) - 1), self.right_shift), 32));
        }
    }

    /// Whether an FP16 input has a NaN in the channels that only fill its last atom.
    pub fn has_nan_filler(&self, memory: &Memory) -> bool {
        let Source::Feature(cube) = &self.input.source else { return false };
        let fillers = cube.surfaces() * cube.atom_channels - cube.size.channels;
        let bytes = memory.at(cube.at);
        let has_nan = |y, x| {
            let filler = &bytes[cube.offset(cube.size.channels, y, x)..][..2 * fillers];
            filler.as_chunks().0.iter().any(|&half| float::is_nan16(u16::from_le_bytes(half)))
        };
        self.input.element == Element::F16
            && fillers > 0
            && (0..cube.size.height).any(|y| (0..cube.size.width).any(|x| has_nan(y, x)))
    }
}
