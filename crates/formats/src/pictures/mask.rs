//! Segmentation masks.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use image::{Rgb, RgbImage};
use tenon_ir::{DType, Error, Result, Scalar, Tensor, TensorType, format_shape};

/// Each has a colour of its own.
const MAX_CLASSES: usize = 1 << 24;

/// Writes each pixel's class in a fixed colour, enlarged to `size` (height, width), in the format that `path` names.
///
/// `scores` is `[1, classes, height, width]`, and may lack leading axes of 1. Among several channels the highest wins.
/// A single channel holds class numbers if it is of integers, probabilities if it lies within 0 to 1, and else logits.
///
/// Returns the classes that occur, in rising order, each with its share of the pixels of `scores`.
pub fn write_mask(path: &Path, scores: &Tensor, size: Option<[usize; 2]>) -> Result<Vec<(usize, f64)>> {
    let write = || {
        let format = super::writable_format(path)?;
        let [channels, height, width] = planes(scores.ty())?;
        let classes = classify(scores, channels, height * width)?;
        let [rows, columns] = size.unwrap_or([height, width]);
        TensorType::new(DType::U8, [rows, columns, 3]).check_limits()?;
        let source = |position: u32, from: usize, to: usize| (2 * position as usize + 1) * from / (2 * to);
        let picture = RgbImage::from_fn(columns as u32, rows as u32, |x, y| {
            colour(classes[source(y, height, rows) * width + source(x, width, columns)])
        });
        crate::write(path, |file| picture.write_to(file, format).map_err(io::Error::other))?;

        let mut counts = BTreeMap::<usize, usize>::new();
        classes.iter().for_each(|&class| *counts.entry(class).or_default() += 1);
        Ok(counts.into_iter().map(|(class, count)| (class, count as f64 / classes.len() as f64)).collect())
    };
    write().map_err(|error: Error| error.file(path))
}

/// The class of each pixel, as [`write_mask`] finds it.
pub fn pixel_classes(scores: &Tensor) -> Result<Vec<usize>> {
    let [channels, height, width] = planes(scores.ty())?;
    classify(scores, channels, height * width)
}

/// How many classes [`write_mask`] tells apart in scores of this type; `None` for class numbers, which have no set count.
pub fn mask_classes(scores: &TensorType) -> Result<Option<usize>> {
    let [channels, ..] = planes(scores)?;
    Ok(if channels > 1 { Some(channels) } else { scores.dtype.is_float().then_some(2) })
}

fn planes(ty: &TensorType) -> Result<[usize; 3]> {
    let shape = if ty.elements() > 0 { ty.shape.as_slice() } else { &[] };
    match *shape {
        [1, height, width, 1] if height > 1 && width > 1 => Ok([1, height, width]),
        [1, channels, height, width] | [channels, height, width] => Ok([channels, height, width]),
        [height, width] if height > 1 => Ok([1, height, width]),
        _ => {
            let message = format!("the scores are {}, not 1 x classes x height x width", format_shape(&ty.shape));
            Err(Error::input("mask.shape", message).help("use a segmentation output, and a batch of 1"))
        }
    }
}

fn classify(scores: &Tensor, channels: usize, pixels: usize) -> Result<Vec<usize>> {
    let levels = || scores.scalars().map(Scalar::float);
    if levels().any(f64::is_nan) {
        return Err(Error::input("mask.nan", "the scores hold NaN, so there is no mask to write")
            .help("check the input's mean and scale, or use a higher precision"));
    }
    if channels > 1 {
        let score = |class: usize, pixel: usize| scores.get(class * pixels + pixel).float();
        let best = |pixel| (1..channels).fold(0, |best, c| if score(c, pixel) > score(best, pixel) { c } else { best });
        return Ok((0..pixels).map(best).collect());
    }
    if scores.dtype().is_float() {
        let threshold = if levels().all(|level| (0.0..=1.0).contains(&level)) { 0.5 } else { 0.0 };
        return Ok(levels().map(|level| usize::from(level > threshold)).collect());
    }
    let class = |number: i128| {
        usize::try_from(number).ok().filter(|&class| class < MAX_CLASSES).ok_or_else(|| {
            Error::input("mask.class", format!("{number} is not a class number from 0 to {}", MAX_CLASSES - 1))
                .help("choose a segmentation output with `--output NAME`")
        })
    };
    scores.scalars().map(Scalar::int).map(class).collect()
}

/// PASCAL VOC's palette: the class's bits are dealt to red, green and blue, from the brightest bit down.
fn colour(class: usize) -> Rgb<u8> {
    Rgb([0, 1, 2].map(|channel| (0..8).map(|bit| ((class >> (3 * bit + channel) & 1) as u8) << (7 - bit)).sum()))
}
