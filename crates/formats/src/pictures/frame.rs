//! From boxes in a network's input back to the picture that it was made of.

use std::io;
use std::path::{Path, PathBuf};

use font8x8::{BASIC_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{Rgb, RgbImage};
use tenon_ir::{Result, TensorType};

use super::decode::Picture;
use super::{Layout, Resize, margin, picture_size, scaled_size, writable_format};

/// Strong colours, on all of which white text can be read.
const COLOURS: [[u8; 3]; 8] = [
    [90, 90, 90],
    [220, 30, 30],
    [20, 130, 40],
    [30, 90, 230],
    [200, 100, 0],
    [150, 40, 190],
    [0, 130, 140],
    [210, 30, 130],
];
const WHITE: [u8; 3] = [255; 3];
/// The side of a letter, in dots.
const GLYPH: i64 = 8;
/// A dot grows by a pixel for each so many pixels of the picture's longer side.
const PIXELS_PER_DOT: u32 = 400;

/// A picture file, and where it lies in an input. Sizes are height and width.
pub struct Frame {
    path: PathBuf,
    size: [usize; 2],
    scaled: [usize; 2],
    input: [usize; 2],
}

/// A box to draw.
pub struct Mark {
    /// Left, top, right and bottom, as shares of the input.
    pub corners: [f32; 4],
    /// Chooses the colour.
    pub class: usize,
    pub caption: String,
}

impl Frame {
    pub fn new(path: &Path, input: &TensorType, resize: Resize) -> Result<Self> {
        let (size, input) = (picture_size(path)?, Layout::of(input)?.size);
        Ok(Self { path: path.into(), size, scaled: scaled_size(size, input, resize)?, input })
    }

    /// From shares of the input to pixels of the picture; both are left, top, right and bottom.
    pub fn to_pixels(&self, corners: [f32; 4]) -> [f32; 4] {
        std::array::from_fn(|corner| {
            let [size, scaled, input] = [self.size, self.scaled, self.input].map(|sides| sides[1 - corner % 2]);
            (corners[corner] * input as f32 + margin(scaled, input) as f32) * size as f32 / scaled as f32
        })
    }

    /// Fails unless [`Self::draw`] can write a file of this name.
    pub fn check_format(path: &Path) -> Result<()> {
        writable_format(path).map(drop)
    }

    /// Writes the picture with the marks on it, in the format that `path` names.
    pub fn draw(&self, path: &Path, marks: impl IntoIterator<Item = Mark>) -> Result<()> {
        let (format, mut canvas) = (writable_format(path)?, Picture::open(&self.path)?.into_rgb8());
        let (width, height) = (i64::from(canvas.width()), i64::from(canvas.height()));
        let dot = i64::from(canvas.width().max(canvas.height()).div_ceil(PIXELS_PER_DOT));
        for Mark { corners, class, caption } in marks {
            let (pixels, colour) = (self.to_pixels(corners), COLOURS[class % COLOURS.len()]);
            let [left, top, right, bottom] =
                std::array::from_fn(|at| (pixels[at].round() as i64).clamp(0, [width, height][at % 2]));
            for edge in [
                [left, top, right, top + dot],
                [left, bottom - dot, right, bottom],
                [left, top, left + dot, bottom],
                [right - dot, top, right, bottom],
            ] {
                fill(&mut canvas, edge, colour);
            }
            write_caption(&mut canvas, &caption, [left, top], dot, colour);
        }
        crate::write(path, |file| canvas.write_to(file, format).map_err(io::Error::other))
    }
}

/// What lies outside the canvas is left out.
fn fill(canvas: &mut RgbImage, [left, top, right, bottom]: [i64; 4], colour: [u8; 3]) {
    for y in top.max(0)..bottom.min(canvas.height().into()) {
        for x in left.max(0)..right.min(canvas.width().into()) {
            canvas.put_pixel(x as u32, y as u32, Rgb(colour));
        }
    }
}

/// On a strip above the corner, moved as far as it takes to stay on the canvas.
fn write_caption(canvas: &mut RgbImage, text: &str, corner: [i64; 2], dot: i64, colour: [u8; 3]) {
    let (width, height) = ((text.chars().count() as i64 * GLYPH + 2) * dot, (GLYPH + 2) * dot);
    let (left, top) = (corner[0].min(i64::from(canvas.width()) - width).max(0), (corner[1] - height).max(0));
    fill(canvas, [left, top, left + width, top + height], colour);
    for (place, letter) in (0..).zip(text.chars()) {
        let glyph = BASIC_FONTS.get(letter).or_else(|| LATIN_FONTS.get(letter)).or_else(|| BASIC_FONTS.get('?'));
        for (row, bits) in (0..).zip(glyph.unwrap_or_default()) {
            for column in (0..GLYPH).filter(|column| bits >> column & 1 == 1) {
                let (x, y) = (left + (1 + place * GLYPH + column) * dot, top + (1 + row) * dot);
                fill(canvas, [x, y, x + dot, y + dot], WHITE);
            }
        }
    }
}
