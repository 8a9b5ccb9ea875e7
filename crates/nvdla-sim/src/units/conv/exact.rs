//! FP16 sums with the hardware's own rounding, sixteen kernels at a time.
//!
//! A step aligns up to 64 products to the largest exponent among them, in strides of four bits. It shifts the two
//! carry-save words of a product separately, so the bits that are lost depend on how the multiplier is built: radix-4
//! Booth rows, and a fixed tree of adders. The step's sum then joins an accumulator of 39 bits.

use super::{Problem, STEP_CHANNELS};
use crate::units::float::{is_nan16, widen};
use crate::units::tile::{LANES, Lanes, to_lane};
use crate::units::vectorised;

const DIGITS: usize = 8;
/// The exponent of a zero, which keeps its product out of the alignment and out of the sum.
const ABSENT: i32 = -64;
/// What the offset of 2^16 in each Booth row adds up to.
const ROW_OFFSETS: u32 = 0x5555_0000;

/// One term's weights, recoded.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Recoded {
    /// With the weight's sign, and shifted into place.
    digits: [Lanes; DIGITS],
    exponents: Lanes,
}

#[derive(Default)]
pub struct Scratch {
    recoded: Vec<Recoded>,
    /// Where each recoded term's datum is. Terms whose weights are all zero are left out.
    offsets: Vec<usize>,
    accumulators: Vec<[f64; LANES]>,
}

/// A signed significand of up to 14 bits, and the exponent in bits, which is a multiple of four.
#[inline(always)]
fn split(half: i16) -> (i32, i32) {
    let (field, fraction) = (i32::from(half) >> 10 & 31, i32::from(half) & 0x3ff);
    let significand = if field == 0 { fraction << 1 } else { (fraction | 0x400) << (field & 3) };
    (
        if half < 0 { significand.wrapping_neg() } else { significand },
        if significand == 0 { ABSENT } else { field & !3 },
    )
}

#[inline(always)]
fn recode(weights: &[i16; LANES]) -> Recoded {
    let mut recoded = Recoded { digits: [[0; LANES]; DIGITS], exponents: [0; LANES] };
    for (lane, &weight) in weights.iter().enumerate() {
        let significand;
        (significand, recoded.exponents[lane]) = split(weight);
        for (place, digits) in recoded.digits.iter_mut().enumerate() {
            let bits = significand.wrapping_abs() << 1 >> (2 * place);
            let digit = (bits & 1).wrapping_add(bits >> 1 & 1).wrapping_sub(bits >> 1 & 2) << (2 * place);
            digits[lane] = if significand < 0 { digit.wrapping_neg() } else { digit };
        }
    }
    recoded
}

#[inline(always)]
fn carry_save(a: u32, b: u32, c: u32) -> (u32, u32) {
    (a ^ b ^ c, (a & b | c & (a | b)) << 1)
}

/// Four Booth rows, from digit `first` on, reduced to two words.
#[inline(always)]
fn half_product(recoded: &Recoded, lane: usize, datum: i32, first: usize) -> (u32, u32) {
    // A negative row is a one's complement, whose missing 1 rides in the next row.
    let mut words = [0; 5];
    for row in 0..4 {
        let place = 2 * (first + row);
        let product = recoded.digits[first + row][lane].wrapping_mul(datum);
        let carry = (product >> 31) as u32 & 1 << place;
        words[row] |= (product as u32).wrapping_sub(carry).wrapping_add(0x1_0000 << place);
        words[row + 1] = carry;
    }
    let (sum, carry) = carry_save(words[0], words[1], words[2]);
    let (sum, carry) = carry_save(sum, carry, words[3]);
    carry_save(sum, carry, words[4])
}

#[inline(always)]
fn aligned_product(recoded: &Recoded, lane: usize, datum: i32, shift: u32) -> i32 {
    let (low, high) = (half_product(recoded, lane, datum, 0), half_product(recoded, lane, datum, 4));
    let (sum, carry) = carry_save(low.0, low.1, high.0);
    let (sum, carry) = carry_save(sum, carry, high.1);
    let align = |word: u32| if shift < 32 { word >> shift } else { 0 };
    align(sum).wrapping_add(align(carry)).wrapping_sub(align(ROW_OFFSETS)) as i32
}

/// Rounds `a + b` to 39 bits, with ties away from zero.
#[inline(always)]
fn accumulate(a: f64, b: f64) -> f64 {
    const DROPPED: u32 = 53 - 39;
    let sum = a + b;
    let b_taken = sum - a;
    let error = (a - (sum - b_taken)) + (b - b_taken);
    let short_of_sum = u64::from(error * sum < 0.0);
    f64::from_bits(sum.to_bits().wrapping_add(1 << (DROPPED - 1)).wrapping_sub(short_of_sum) >> DROPPED << DROPPED)
}

/// Ties go away from zero here too.
#[inline(always)]
fn to_fp32(accumulator: f64) -> f32 {
    const DROPPED: u32 = 53 - 24;
    f64::from_bits(accumulator.to_bits().wrapping_add(1 << (DROPPED - 1)) >> DROPPED << DROPPED) as f32
}

/// One dot product for each lane. `window` starts at the pixel's corner.
#[inline(always)]
fn step(recoded: &[Recoded], offsets: &[usize], window: &[i16], accumulators: &mut [f64; LANES]) {
    // Zeros are common after a ReLU, and listing the others first spares a branch that cannot be predicted.
    let mut present = [(0u8, 0i16); STEP_CHANNELS];
    let mut count = 0;
    for (term, &offset) in offsets.iter().enumerate() {
        present[count % STEP_CHANNELS] = (term as u8, window[offset]);
        count += usize::from(window[offset] & 0x7fff != 0);
    }
    let mut largest = [0; LANES];
    for &(term, half) in &present[..count] {
        let (exponents, exponent) = (&recoded[usize::from(term)].exponents, split(half).1);
        for lane in 0..LANES {
            largest[lane] = largest[lane].max(exponents[lane].wrapping_add(exponent));
        }
    }
    // The sum needs 35 bits, so it is kept in two halves.
    let (mut high, mut low) = ([0i32; LANES], [0i32; LANES]);
    for &(term, half) in &present[..count] {
        let (recoded, (datum, exponent)) = (&recoded[usize::from(term)], split(half));
        for lane in 0..LANES {
            let shift = largest[lane].wrapping_sub(recoded.exponents[lane]).wrapping_sub(exponent);
            let product = aligned_product(recoded, lane, datum, shift as u32);
            high[lane] = high[lane].wrapping_add(product >> 16);
            low[lane] = low[lane].wrapping_add(product & 0xffff);
        }
    }
    for lane in 0..LANES {
        let unit = f64::from_bits((largest[lane].wrapping_add(1023 - 50) as u64) << 52);
        let sum = (f64::from(high[lane]) * 65536.0 + f64::from(low[lane])) * unit;
        accumulators[lane] = accumulate(accumulators[lane], sum);
    }
}

/// Gives FP32 bits. A step is `runs_per_step` runs.
pub fn sum(problem: &Problem, data: &[i16], runs_per_step: usize, sums: &mut [Lanes], scratch: &mut Scratch) {
    scratch.accumulators.clear();
    scratch.accumulators.resize(sums.len(), [0.0; LANES]);
    let mut weights = problem.weights.iter();
    for runs in problem.runs.chunks(runs_per_step) {
        scratch.recoded.clear();
        scratch.offsets.clear();
        let offsets = runs.iter().flat_map(|run| run.offset..run.offset + run.terms);
        vectorised(
            #[inline(always)]
            || {
                for (offset, weights) in offsets.zip(&mut weights).filter(|(_, weights)| **weights != [0; LANES]) {
                    scratch.recoded.push(recode(weights));
                    scratch.offsets.push(offset);
                }
                for (accumulators, &corner) in scratch.accumulators.iter_mut().zip(problem.corners) {
                    step(&scratch.recoded, &scratch.offsets, &data[corner..], accumulators);
                }
            },
        );
    }
    for (sums, accumulators) in sums.iter_mut().zip(&scratch.accumulators) {
        *sums = accumulators.map(|accumulator| to_lane(to_fp32(accumulator)));
    }
}

pub fn has_nan(halves: &[i16]) -> bool {
    vectorised(
        #[inline(always)]
        || halves.iter().fold(false, |found, &half| found | is_nan16(half as u16)),
    )
}

/// Replaces each sum that met a NaN by the one that the hardware passes on: that of the earliest step, and within a step
/// the first weight before the first datum.
pub fn pass_nans(problem: &Problem, data: &[i16], runs_per_step: usize, sums: &mut [Lanes]) {
    let is_nan = |half: &i16| is_nan16(*half as u16);
    let mut found = vec![[None; LANES]; sums.len()];
    let mut rest = problem.weights;
    for runs in problem.runs.chunks(runs_per_step) {
        let weights;
        (weights, rest) = rest.split_at(runs.iter().map(|run| run.terms).sum());
        let in_weights: [_; LANES] = std::array::from_fn(|lane| weights.iter().map(|term| term[lane]).find(is_nan));
        for (found, corner) in found.iter_mut().zip(problem.corners) {
            let in_data = runs.iter().flat_map(|run| &data[corner + run.offset..][..run.terms]).copied().find(is_nan);
            found.iter_mut().zip(in_weights).for_each(|(found, in_weights)| *found = found.or(in_weights).or(in_data));
        }
    }
    for (sum, nan) in sums.as_flattened_mut().iter_mut().zip(found.as_flattened()) {
        *sum = nan.map_or(*sum, |nan| to_lane(widen(nan as u16)));
    }
}
