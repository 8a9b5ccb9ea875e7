//! Pictures as a network's input, and masks and boxes as its output.

mod decode;
mod frame;
mod mask;

use std::path::Path;

use image::ImageFormat;
use tenon_ir::{DType, Error, Result, Scalar, Tensor, TensorType, format_shape};

use decode::Picture;
pub use decode::picture_size;
pub use frame::{Frame, Mark};
pub use mask::{Channels, mask_classes, pixel_classes, write_mask};

/// How a picture becomes numbers: `(pixel - mean) * scale`, with pixels from 0 to 255.
#[derive(Clone, Debug, PartialEq)]
pub struct Preprocess {
    pub bgr: bool,
    /// One number, or one per channel in the network's order.
    pub mean: Vec<f32>,
    /// One number, or one per channel in the network's order.
    pub scale: Vec<f32>,
    pub resize: Resize,
}

impl Default for Preprocess {
    fn default() -> Self {
        Self { bgr: false, mean: vec![0.0], scale: vec![1.0], resize: Resize::Stretch }
    }
}

impl Preprocess {
    /// How many of the 256 levels stay distinct as `dtype`, in the channel that keeps fewest.
    pub fn levels_kept(&self, dtype: DType) -> usize {
        let kept = |(mean, scale): (&f32, &f32)| {
            let value = |level: u8| nearest((f32::from(level) - mean) * scale, dtype).float();
            1 + (0..u8::MAX).filter(|&level| value(level) != value(level + 1)).count()
        };
        let channels = self.mean.iter().cycle().zip(self.scale.iter().cycle());
        channels.take(self.mean.len().max(self.scale.len())).map(kept).min().unwrap_or(0)
    }
}

/// How a picture is brought to the input's size. Sampling is bilinear, as by OpenCV's `INTER_LINEAR`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resize {
    #[default]
    Stretch,
    /// Keeps the proportions, covers the input, and takes the middle.
    Crop,
    /// Keeps the proportions, and centres the whole picture between grey bars.
    Letterbox,
    /// The picture must have the input's size.
    None,
}

/// The grey with which the YOLO family is trained.
const LETTERBOX_GREY: f32 = 114.0;
/// ITU-R BT.601, as in OpenCV and Pillow.
const LUMA: [f32; 3] = [0.299, 0.587, 0.114];

/// Where a tensor keeps its pixels.
struct Layout {
    channels: usize,
    size: [usize; 2],
    channels_last: bool,
}

/// Reads a picture as a tensor of type `ty`, channels first or last, repeated over the batch.
pub fn read_picture(path: &Path, ty: &TensorType, preprocess: &Preprocess) -> Result<Tensor> {
    let read = || {
        let layout = Layout::of(ty)?;
        let mean = per_channel(&preprocess.mean, layout.channels, "mean")?;
        let scale = per_channel(&preprocess.scale, layout.channels, "scale")?;
        let pixels = resample(&Picture::open(path)?, layout.size, preprocess.resize)?;
        Ok(Tensor::from_fn(ty.clone(), |index| {
            let (pixel, channel) = layout.locate(index);
            let rgb = pixels[pixel];
            let level = match layout.channels {
                // Written around green so that a grey pixel keeps its exact level.
                1 => rgb[1] + LUMA[0] * (rgb[0] - rgb[1]) + LUMA[2] * (rgb[2] - rgb[1]),
                _ => rgb[if preprocess.bgr { 2 - channel } else { channel }],
            };
            nearest((level - mean[channel]) * scale[channel], ty.dtype)
        }))
    };
    read().map_err(|error: Error| error.file(path))
}

impl Layout {
    fn of(ty: &TensorType) -> Result<Self> {
        ty.check_limits()?;
        let shape = if ty.elements() > 0 { ty.shape.as_slice() } else { &[] };
        match *shape {
            [_, channels @ (1 | 3), height, width] | [channels @ (1 | 3), height, width] => {
                Ok(Self { channels, size: [height, width], channels_last: false })
            }
            [_, height, width, channels @ (1 | 3)] | [height, width, channels @ (1 | 3)] => {
                Ok(Self { channels, size: [height, width], channels_last: true })
            }
            _ => Err(Error::input("picture.shape", format!("the input is {ty}, not a picture of 1 or 3 channels"))
                .help("give this input as a .npy file")),
        }
    }

    /// The pixel and channel of an element.
    fn locate(&self, index: usize) -> (usize, usize) {
        let pixels = self.size[0] * self.size[1];
        match self.channels_last {
            true => (index / self.channels % pixels, index % self.channels),
            false => (index % pixels, index / pixels % self.channels),
        }
    }
}

fn per_channel(numbers: &[f32], channels: usize, what: &str) -> Result<Vec<f32>> {
    let refuse = |cause: String| {
        Err(Error::input("picture.preprocess", format!("the {what} {cause}"))
            .help("give one finite number, or one per channel"))
    };
    match numbers {
        _ if !numbers.iter().all(|number| number.is_finite()) => refuse("is not finite".into()),
        &[all] => Ok(vec![all; channels]),
        _ if numbers.len() == channels => Ok(numbers.into()),
        _ => refuse(format!("has {} numbers, but the input's channel count is {channels}", numbers.len())),
    }
}

/// Integers round and saturate, where a cast would cut and wrap.
fn nearest(value: f32, dtype: DType) -> Scalar {
    if dtype.is_float() {
        return Scalar::Float(value.into());
    }
    let is_signed = Scalar::Int(-1).cast(dtype).int() < 0;
    let count = 1i128 << (8 * dtype.size());
    let lowest = if is_signed { -count / 2 } else { 0 };
    Scalar::Int((value.round() as i128).clamp(lowest, lowest + count - 1))
}

/// The size to which a picture is resized, before it is cropped or surrounded to make `input`.
fn scaled_size(picture: [usize; 2], input: [usize; 2], resize: Resize) -> Result<[usize; 2]> {
    let ratios = [0, 1].map(|axis| input[axis] as f64 / picture[axis] as f64);
    let scaled_by = |ratio: f64| picture.map(|extent| ((extent as f64 * ratio).round() as usize).max(1));
    match resize {
        Resize::None if picture != input => {
            let (found, wanted) = (format_shape(&picture), format_shape(&input));
            Err(Error::input("picture.size", format!("is {found} (height by width), but the input is {wanted}"))
                .help("let the picture be resized, or build for its size with `--shape`"))
        }
        Resize::None | Resize::Stretch => Ok(input),
        Resize::Crop => Ok(scaled_by(ratios[0].max(ratios[1]))),
        Resize::Letterbox => Ok(scaled_by(ratios[0].min(ratios[1]))),
    }
}

/// The picture's RGB pixels at `size`, row by row.
fn resample(picture: &Picture, size: [usize; 2], resize: Resize) -> Result<Vec<[f32; 3]>> {
    let scaled = scaled_size(picture.size, size, resize)?;
    let [rows, columns] = [0, 1].map(|axis| taps(picture.size[axis], scaled[axis], size[axis]));
    let mix = |a: [f32; 3], b: [f32; 3], share: f32| [0, 1, 2].map(|c| a[c] + (b[c] - a[c]) * share);
    let pixel = |row: &Option<Tap>, column: &Option<Tap>| {
        let (Some(row), Some(column)) = (row, column) else { return [LETTERBOX_GREY; 3] };
        let along = |y| mix(picture.pixel(y, column.first), picture.pixel(y, column.second), column.share);
        mix(along(row.first), along(row.second), row.share)
    };
    Ok(rows.iter().flat_map(|row| columns.iter().map(move |column| pixel(row, column))).collect())
}

/// The pixels of an axis that are cut off before the first one shown; negative for a letterbox's bar.
fn margin(scaled: usize, shown: usize) -> isize {
    (scaled as isize - shown as isize) / 2
}

/// The format that the name of a picture asks for.
fn writable_format(path: &Path) -> Result<ImageFormat> {
    ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled).ok_or_else(|| {
        Error::input("picture.format", "a picture cannot be written in this format")
            .file(path)
            .help("end the name with .png")
    })
}

/// Two neighbouring source positions, and the share of the second.
struct Tap {
    first: usize,
    second: usize,
    share: f32,
}

/// The middle `shown` positions of an axis of `source` pixels resized to `scaled`; `None` beyond its ends.
fn taps(source: usize, scaled: usize, shown: usize) -> Vec<Option<Tap>> {
    let offset = margin(scaled, shown);
    let tap = |position: usize| {
        let position = position.checked_add_signed(offset).filter(|&position| position < scaled)?;
        let centre = ((position as f64 + 0.5) * source as f64 / scaled as f64 - 0.5).clamp(0.0, (source - 1) as f64);
        Some(Tap { first: centre.floor() as usize, second: centre.ceil() as usize, share: centre.fract() as f32 })
    };
    (0..shown).map(tap).collect()
}
