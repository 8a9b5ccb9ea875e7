//! Random tensors like trained ones.
//!
//! All that passes from a tensor to its replacement is a histogram with two bins for each sign and power of two. That
//! keeps variances positive, and keeps the zeros and outliers on which faults often depend. It holds no order, so
//! knowing the seed tells nothing more. A shuffle of the values themselves could be undone.

use fastrand::Rng;
use tenon_ir::{DType, Scalar, Tensor};

/// The bits of an `f32` below its sign, its exponent and one more.
const DRAWN_BITS: u32 = 22;
const BINS: usize = 1 << (32 - DRAWN_BITS);
/// The histogram of a smaller channel would say too much about its values.
const SMALLEST_CHANNEL: usize = 64;

/// What one histogram describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Tensor,
    /// Each slice along the first axis, if those are large enough. Dead and loud channels then keep their places.
    Channel,
}

pub fn like(trained: &Tensor, likeness: Likeness, random: &mut Rng) -> Tensor {
    let mut values = trained.to_f32().into_owned();
    // Quantised weights without a sign lie around a zero point.
    let centre = match trained.dtype() {
        DType::U8 | DType::U16 if values.len() > 1 => {
            (values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64).round() as f32
        }
        _ => 0.0,
    };
    values.iter_mut().for_each(|value| *value -= centre);
    let channel = values.len() / trained.shape().first().map_or(1, |&channels| channels.max(1));
    let group = if likeness == Likeness::Channel && channel >= SMALLEST_CHANNEL { channel } else { values.len() };
    values.chunks_mut(group.max(1)).for_each(|group| redraw(group, random));
    let is_float = trained.dtype().is_float();
    fill(trained, |index| f64::from(if is_float { values[index] } else { values[index].trunc() } + centre))
}

fn redraw(values: &mut [f32], random: &mut Rng) {
    let mut counts = [0usize; BINS];
    let mut drawn = Vec::with_capacity(values.len());
    for &value in values.iter() {
        match value == 0.0 || !value.is_finite() {
            true => drawn.push(if value.is_nan() { f32::NAN } else { value }),
            false => counts[(value.to_bits() >> DRAWN_BITS) as usize] += 1,
        }
    }
    drawn.sort_by(f32::total_cmp);
    for (bin, count) in (0u32..).zip(counts) {
        drawn.extend((0..count).map(|_| f32::from_bits(bin << DRAWN_BITS | random.u32(1..1 << DRAWN_BITS))));
    }
    random.shuffle(&mut drawn);
    values.copy_from_slice(&drawn);
}

/// A tensor of the same type as `like`. Finite numbers stay within what that type holds.
pub fn fill(like: &Tensor, number: impl Fn(usize) -> f64) -> Tensor {
    let (lowest, highest) = match like.dtype() {
        DType::F16 => (-65504.0, 65504.0),
        dtype if dtype.is_float() => (-3e38, 3e38),
        DType::I8 => (-127.0, 127.0),
        dtype @ (DType::I16 | DType::I32 | DType::I64) => {
            let highest = (i64::MAX >> (64 - 8 * dtype.size())) as f64;
            (-highest, highest)
        }
        dtype => (0.0, (u64::MAX >> (64 - 8 * dtype.size())) as f64),
    };
    Tensor::from_fn(like.ty().clone(), |index| {
        let number = number(index);
        Scalar::Float(if number.is_finite() { number.clamp(lowest, highest) } else { number })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_trained_values_has_no_effect() {
        let mut values: Vec<_> = (0..500).map(|index| (index as f32).sin() * (index % 5) as f32).collect();
        let draw = |values: &[f32]| {
            like(&Tensor::new(&[500], values.to_vec()).unwrap(), Likeness::Tensor, &mut Rng::with_seed(7))
        };
        let first = draw(&values);
        values.reverse();
        assert_eq!(first, draw(&values));
        assert_eq!(first.to_f32().iter().filter(|&&value| value == 0.0).count(), 100);
    }

    #[test]
    fn bytes_stay_around_their_zero_point() {
        let trained = Tensor::new(&[210], (0..210).map(|index| 120 + (index % 21) as u8).collect()).unwrap();
        let drawn = like(&trained, Likeness::Tensor, &mut Rng::with_seed(7));
        assert!(drawn != trained && drawn.bytes().iter().all(|byte| (118..=142).contains(byte)));
    }
}
