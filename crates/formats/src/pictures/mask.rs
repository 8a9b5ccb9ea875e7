//! Segmentation masks.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use image::{Rgb, RgbImage};
use tenon_ir::{DType, Error, Result, Scalar, Tensor, TensorType, format_shape};

use super::Layout;

/// Each has a colour of its own.
const MAX_CLASSES: usize = 1 << 24;

/// Which side of their height and width the scores keep their classes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    First,
    Last,
}

impl Channels {
    /// The order that gives `scores` the size, or else the proportions, of one of the network's inputs. An input's own
    /// order says nothing, since converters often turn only one end of a network.
    pub fn of_scores(scores: &TensorType, inputs: &[TensorType]) -> Result<Self> {
        let ([first, first_size @ ..], [last, last_size @ ..]) =
            (planes(scores, Self::First)?, planes(scores, Self::Last)?);
        if first == 1 {
            return Ok(Self::First);
        }
        if last == 1 && !last_size.contains(&1) {
            return Ok(Self::Last);
        }
        let likeness = |size| inputs.iter().filter_map(input_size).map(|input| Likeness::of(size, input)).max();
        match likeness(first_size).cmp(&likeness(last_size)) {
            Ordering::Greater => Ok(Self::First),
            Ordering::Less => Ok(Self::Last),
            Ordering::Equal => {
                let shape = format_shape(&scores.shape);
                let message = format!("the scores are {shape}, and the classes could come before or after the pixels");
                Err(Error::input("mask.channels", message)
                    .help("add `--mask-channels first` for NCHW, or `--mask-channels last` for NHWC"))
            }
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    Unlike,
    SameProportions,
    SameSize,
}

impl Likeness {
    fn of(size: [usize; 2], input: [usize; 2]) -> Self {
        match size == input {
            true => Self::SameSize,
            // Strides round each side by up to a pixel.
            false if (size[0] * input[1]).abs_diff(size[1] * input[0]) <= input[0] + input[1] => Self::SameProportions,
            false => Self::Unlike,
        }
    }
}

/// Height and width. An input that is no plain picture is taken to have fewer channels than pixels on a side.
fn input_size(input: &TensorType) -> Option<[usize; 2]> {
    match (Layout::of(input), &input.shape[..]) {
        (Ok(layout), _) => Some(layout.size),
        (_, &[_, first, middle, last]) => Some(if first <= last { [middle, last] } else { [first, middle] }),
        _ => None,
    }
}

/// Writes each pixel's class in a fixed colour, enlarged to `size` (height, width), in the format that `path` names.
///
/// `scores` is one picture, and may lack leading axes of 1. Among several channels the highest wins.
/// A single channel holds class numbers if it is of integers, probabilities if it lies within 0 to 1, and else logits.
///
/// Returns the classes that occur, in rising order, each with its share of the pixels of `scores`.
pub fn write_mask(
    path: &Path,
    scores: &Tensor,
    order: Channels,
    size: Option<[usize; 2]>,
) -> Result<Vec<(usize, f64)>> {
    let write = || {
        let format = super::writable_format(path)?;
        let [_, height, width] = planes(scores.ty(), order)?;
        let classes = pixel_classes(scores, order)?;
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

/// How many classes [`write_mask`] tells apart in scores of this type; `None` for class numbers, which have no set count.
pub fn mask_classes(scores: &TensorType, order: Channels) -> Result<Option<usize>> {
    let [channels, ..] = planes(scores, order)?;
    Ok(if channels > 1 { Some(channels) } else { scores.dtype.is_float().then_some(2) })
}

/// Channels, height and width.
fn planes(ty: &TensorType, order: Channels) -> Result<[usize; 3]> {
    let shape = if ty.elements() > 0 { ty.shape.as_slice() } else { &[] };
    match *shape {
        [1, height, width, channels] | [height, width, channels] if order == Channels::Last => {
            Ok([channels, height, width])
        }
        [1, channels, height, width] | [channels, height, width] => Ok([channels, height, width]),
        [height, width] if height > 1 => Ok([1, height, width]),
        _ => {
            let message =
                format!("the scores are {}, not the classes of one picture's pixels", format_shape(&ty.shape));
            Err(Error::input("mask.shape", message).help("use a segmentation output, and a batch of 1"))
        }
    }
}

/// The class of each pixel, as [`write_mask`] finds it.
pub fn pixel_classes(scores: &Tensor, order: Channels) -> Result<Vec<usize>> {
    let [channels, height, width] = planes(scores.ty(), order)?;
    let pixels = height * width;
    let levels = || scores.scalars().map(Scalar::float);
    if levels().any(f64::is_nan) {
        return Err(Error::input("mask.nan", "the scores hold NaN, so there is no mask to write")
            .help("check the input's mean and scale, or use a higher precision"));
    }
    if channels > 1 {
        let [class_step, pixel_step] = if order == Channels::Last { [1, channels] } else { [pixels, 1] };
        let score = |class: usize, pixel: usize| scores.get(class * class_step + pixel * pixel_step).float();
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
