//! Sums in FP32: exact for INT8, and close to the hardware for FP16.
//!
//! Every product is exact in FP32, so a fused multiply-add changes no bit, and each lane adds its terms in order. The
//! results are therefore the same on every processor.

use pulp::{Arch, Simd, WithSimd};

use super::{Problem, Run};
use crate::memory::Element;
use crate::units::float::widen_to;
use crate::units::tile::{LANES, Lanes, to_float, to_lane};
use crate::units::vectorised;

/// The terms summed in one go. Up to 1024 INT8 products stay within 2^24, which FP32 holds exactly; the weights of 256
/// fill half of a small first-level cache.
const CHUNK_TERMS: usize = 256;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Vector([f32; LANES]);

#[derive(Default)]
pub struct Scratch {
    weights: Vec<Vector>,
}

/// Joins neighbours whose data follow one another.
pub fn merge(runs: &[Run]) -> Vec<Run> {
    let mut merged: Vec<Run> = Vec::new();
    for &run in runs {
        match merged.last_mut() {
            Some(last) if last.offset + last.terms == run.offset && last.terms + run.terms <= CHUNK_TERMS => {
                last.terms += run.terms;
            }
            _ => merged.push(run),
        }
    }
    merged
}

#[inline(always)]
fn widen_into(words: &[i16], element: Element, floats: &mut [f32]) {
    let pairs = floats.iter_mut().zip(words);
    if element == Element::F16 {
        // The multipliers read infinity as the number that its bits would spell.
        pairs.for_each(|(float, &word)| *float = widen_to(word as u16, 65536.0));
    } else {
        pairs.for_each(|(float, &word)| *float = word.into());
    }
}

pub fn widen(words: &[i16], element: Element) -> Vec<f32> {
    let mut floats = vec![0.0; words.len()];
    vectorised(
        #[inline(always)]
        || widen_into(words, element, &mut floats),
    );
    floats
}

/// Adds to `sums`, which are integers for INT8 and FP32 bits for FP16.
pub fn sum(problem: &Problem, data: &[f32], element: Element, sums: &mut [Lanes], scratch: &mut Scratch) {
    let (mut runs, mut weights) = (problem.runs, problem.weights);
    while !runs.is_empty() {
        let (mut count, mut terms) = (0, 0);
        while count < runs.len() && terms + runs[count].terms <= CHUNK_TERMS {
            (count, terms) = (count + 1, terms + runs[count].terms);
        }
        scratch.weights.resize(terms.max(scratch.weights.len()), Vector([0.0; LANES]));
        let problem = Problem { corners: problem.corners, runs: &runs[..count], weights: &weights[..terms] };
        Arch::new().dispatch(Chunk { problem, data, element, sums, weights: &mut scratch.weights[..terms] });
        (runs, weights) = (&runs[count..], &weights[terms..]);
    }
}

struct Chunk<'a> {
    problem: Problem<'a>,
    data: &'a [f32],
    element: Element,
    sums: &'a mut [Lanes],
    weights: &'a mut [Vector],
}

impl WithSimd for Chunk<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        widen_into(self.problem.weights.as_flattened(), self.element, bytemuck::cast_slice_mut(self.weights));
        // Eight or more sums in flight hide the latency of two multiply-add pipes.
        match S::F32_LANES {
            16 => self.cover::<S, 1, 8>(simd),
            8 => self.cover::<S, 2, 4>(simd),
            4 => self.cover::<S, 4, 4>(simd),
            _ => self.cover::<S, 16, 2>(simd),
        }
    }
}

impl Chunk<'_> {
    #[inline(always)]
    fn cover<S: Simd, const VECTORS: usize, const PIXELS: usize>(mut self, simd: S) {
        let mut first = 0;
        while first + PIXELS <= self.sums.len() {
            self.block::<S, VECTORS, PIXELS>(simd, first);
            first += PIXELS;
        }
        for pixel in first..self.sums.len() {
            self.block::<S, VECTORS, 1>(simd, pixel);
        }
    }

    /// `VECTORS` registers make up a panel.
    #[inline(always)]
    fn block<S: Simd, const VECTORS: usize, const PIXELS: usize>(&mut self, simd: S, first: usize) {
        let corners = &self.problem.corners[first..][..PIXELS];
        let mut partial = [[simd.splat_f32s(0.0); VECTORS]; PIXELS];
        let mut rest = bytemuck::cast_slice::<_, S::f32s>(self.weights).as_chunks::<VECTORS>().0;
        for run in self.problem.runs {
            let weights;
            (weights, rest) = rest.split_at(run.terms);
            let mut rows = [self.data; PIXELS];
            for (row, corner) in rows.iter_mut().zip(corners) {
                *row = &self.data[corner.wrapping_add(run.offset)..][..weights.len()];
            }
            for (term, weights) in weights.iter().enumerate() {
                for (partial, row) in partial.iter_mut().zip(&rows) {
                    let datum = simd.splat_f32s(row[term]);
                    for (partial, &weights) in partial.iter_mut().zip(weights) {
                        *partial = simd.mul_add_e_f32s(weights, datum, *partial);
                    }
                }
            }
        }
        let sums = self.sums[first..][..PIXELS].as_flattened_mut();
        let pairs = sums.iter_mut().zip(bytemuck::cast_slice::<_, f32>(partial.as_flattened()));
        if self.element == Element::F16 {
            pairs.for_each(|(sum, &partial)| *sum = to_lane(to_float(*sum) + partial));
        } else {
            pairs.for_each(|(sum, &partial)| *sum = sum.wrapping_add(whole_number(partial)));
        }
    }
}

/// For a whole number within 2^22, as a chunk's sum is. Unlike `as`, which must saturate, this vectorises.
#[inline(always)]
fn whole_number(value: f32) -> i32 {
    const { assert!(CHUNK_TERMS * 128 * 128 <= 1 << 22) };
    const MAGIC: f32 = (3 << 22) as f32;
    to_lane(value + MAGIC).wrapping_sub(to_lane(MAGIC))
}
