//! Picture files, turned upright.

use std::io::Cursor;
use std::path::Path;

use bytes::Bytes;
use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageReader, ImageResult, Limits, Rgb, RgbImage};
use tenon_ir::{Error, Result};

pub(super) struct Picture {
    /// Height and width, both at least 1.
    pub size: [usize; 2],
    pixels: Pixels,
}

enum Pixels {
    Narrow(RgbImage),
    Wide(ImageBuffer<Rgb<u16>, Vec<u16>>),
}

impl Picture {
    /// Alpha is dropped, as OpenCV does.
    pub fn open(path: &Path) -> Result<Self> {
        let decode = |bytes| -> ImageResult<_> {
            let mut decoder = decoder(bytes)?;
            Limits::default().reserve(decoder.total_bytes())?;
            let orientation = decoder.orientation()?;
            let mut image = DynamicImage::from_decoder(decoder)?;
            image.apply_orientation(orientation);
            Ok(image)
        };
        let image = decode(crate::read(path)?).map_err(|cause| unreadable(path, cause))?;
        let size = [image.height() as usize, image.width() as usize];
        if size.contains(&0) {
            return Err(unreadable(path, "it has no pixels"));
        }
        let is_narrow = image.color().bytes_per_pixel() == image.color().channel_count();
        Ok(Self {
            size,
            pixels: if is_narrow { Pixels::Narrow(image.into_rgb8()) } else { Pixels::Wide(image.into_rgb16()) },
        })
    }

    pub fn into_rgb8(self) -> RgbImage {
        match self.pixels {
            Pixels::Narrow(image) => image,
            Pixels::Wide(image) => DynamicImage::from(image).into_rgb8(),
        }
    }

    /// Red, green and blue, from 0 to 255.
    pub fn pixel(&self, y: usize, x: usize) -> [f32; 3] {
        match &self.pixels {
            Pixels::Narrow(image) => image.get_pixel(x as u32, y as u32).0.map(f32::from),
            Pixels::Wide(image) => image.get_pixel(x as u32, y as u32).0.map(|level| f32::from(level) / 257.0),
        }
    }
}

/// Height and width of the upright picture. Only the file's header is decoded.
pub fn picture_size(path: &Path) -> Result<[usize; 2]> {
    let measure = |bytes| -> ImageResult<_> {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        let mut decoder = decoder(bytes)?;
        let (width, height) = decoder.dimensions();
        let is_turned = matches!(decoder.orientation()?, Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH);
        Ok(if is_turned { [width, height] } else { [height, width] }.map(|extent| extent as usize))
    };
    measure(crate::read(path)?).map_err(|cause| unreadable(path, cause))
}

fn decoder(bytes: Bytes) -> ImageResult<impl ImageDecoder> {
    ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input("picture", format!("cannot be read as a picture: {cause}"))
        .file(path)
        .help("give a whole PNG, JPEG or PNM file")
}
