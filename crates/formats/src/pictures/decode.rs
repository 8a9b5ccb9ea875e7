//! Picture files, turned upright.

use std::io::Cursor;
use std::path::Path;

use bytes::Bytes;
use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, ImageBuffer, ImageDecoder, ImageFormat, ImageReader, ImageResult, Rgb, RgbImage};
use tenon_ir::limits::{self, Limit};
use tenon_ir::{Error, Result};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

/// Four channels of 16 bits, twice while the picture is turned.
const MOST_PIXEL_BYTES: usize = 16;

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
        let pixels: usize = picture_size(path)?.iter().product();
        Limit::PIXELS
            .check(pixels, "the picture")
            .and_then(|()| limits::check_memory(pixels.saturating_mul(MOST_PIXEL_BYTES), "the picture"))
            .map_err(|error| error.file(path))?;
        let decode = |bytes: Bytes| -> Result<_, Box<dyn std::error::Error>> {
            let mut decoder = decoder(bytes.clone())?;
            let orientation = decoder.orientation()?;
            let mut image = match image::guess_format(&bytes)? {
                ImageFormat::Jpeg => whole_jpeg(&bytes, &decoder)?,
                _ => DynamicImage::from_decoder(decoder)?,
            };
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

/// `image` fills in what a JPEG lacks with grey, and gives no access to its decoder's strict mode.
fn whole_jpeg(bytes: &[u8], header: &impl ImageDecoder) -> Result<DynamicImage, Box<dyn std::error::Error>> {
    let ((width, height), has_colour) = (header.dimensions(), header.color_type().has_color());
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(if has_colour { ColorSpace::RGB } else { ColorSpace::Luma });
    // Stray bytes between the headers are common, and cost no pixel.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options.set_strict_mode(false));
    decoder.decode_headers()?;
    decoder.set_options(options.set_strict_mode(true));
    let levels =
        decoder.decode().map_err(|cause| format!("it is truncated or damaged ({})", cause.to_string().trim()))?;
    let image = match has_colour {
        true => RgbImage::from_raw(width, height, levels).map(DynamicImage::from),
        false => GrayImage::from_raw(width, height, levels).map(DynamicImage::from),
    };
    Ok(image.ok_or("it has fewer pixels than its header says")?)
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::input("picture", format!("cannot be read as a picture: {cause}"))
        .file(path)
        .help("give a whole PNG, JPEG or PNM file")
}
