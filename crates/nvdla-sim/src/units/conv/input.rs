//! CDMA: fetches features or pixels, converts them, and pads them.

use crate::memory::{Address, Cube, Element, Memory, Repeat, Size, Span};
use crate::units::integer::Converter;
use crate::units::{float, vectorised};

#[derive(Clone, Debug)]
pub struct Input {
    pub source: Source,
    /// In memory.
    pub element: Element,
    pub unsigned: bool,
    /// For each channel of a pixel. Features use the first.
    pub converters: Option<[Converter; 4]>,
    /// In the type of the arithmetic.
    pub pad_value: i16,
}

#[derive(Clone, Debug)]
pub enum Source {
    Feature(Cube),
    /// Interleaved pixels. `order` gives each channel's place within one.
    Image {
        at: Address,
        size: Size,
        line_stride: usize,
        order: [usize; 4],
    },
}

impl Input {
    pub fn size(&self) -> Size {
        match &self.source {
            Source::Feature(cube) => cube.size,
            Source::Image { size, .. } => *size,
        }
    }

    pub fn span(&self) -> Span {
        match self.source {
            Source::Feature(cube) => cube.span(),
            Source::Image { at, size, line_stride, .. } => Span {
                at,
                line_bytes: size.width * size.channels * self.element.bytes(),
                lines: Repeat { count: size.height, stride: line_stride },
                surfaces: Repeat::ONCE,
            },
        }
    }

    /// The input with `pads` to its left and top, cut or padded to `padded`, channels last, as numbers of type `element`.
    pub(super) fn stage(&self, memory: &Memory, padded: Size, pads: [usize; 2], element: Element) -> Vec<i16> {
        let pad = if element == Element::I8 { (self.pad_value as i8).into() } else { self.pad_value };
        let mut words = vec![pad; padded.pixels() * padded.channels];
        let (size, bytes) = (self.size(), memory.at(self.span().at));
        let width = size.width.min(padded.width.saturating_sub(pads[0]));
        let lines = words.chunks_mut(padded.width * size.channels).skip(pads[1]).take(size.height);
        for (y, line) in lines.enumerate().filter(|_| width > 0) {
            let line = &mut line[pads[0] * size.channels..][..width * size.channels];
            match &self.source {
                Source::Feature(cube) => vectorised(
                    #[inline(always)]
                    || match (cube.channel_bytes, cube.atom_channels) {
                        (1, 8) => feature_line::<1, 8>(cube, &bytes[y * cube.line_stride..], line),
                        (1, _) => feature_line::<1, 32>(cube, &bytes[y * cube.line_stride..], line),
                        _ => feature_line::<2, 16>(cube, &bytes[y * cube.line_stride..], line),
                    },
                ),
                Source::Image { line_stride, order, .. } => {
                    for (index, word) in line.iter_mut().enumerate() {
                        let place = index - index % size.channels + order[index % size.channels];
                        *word = match self.element {
                            Element::I8 => signed([bytes[y * line_stride + place]]),
                            _ => signed([0, 1].map(|byte| bytes[y * line_stride + 2 * place + byte])),
                        };
                    }
                }
            }
            if let Some(converters) = self.converters.filter(|_| self.element != Element::F16) {
                let period = if matches!(self.source, Source::Image { .. }) { size.channels } else { 1 };
                for (word, &converter) in line.iter_mut().zip(converters[..period].iter().cycle()) {
                    *word = self.convert(*word, converter, element);
                }
            }
        }
        words
    }

    fn convert(&self, word: i16, converter: Converter, to: Element) -> i16 {
        let mask = if self.unsigned { (1 << (8 * self.element.bytes())) - 1 } else { -1 };
        let value = i64::from(word) & mask;
        match to {
            Element::I8 => converter.apply(value, 8) as i16,
            Element::I16 => converter.apply(value, 16) as i16,
            Element::F16 => float::narrow(converter.apply(value, 17) as f32) as i16,
        }
    }
}

#[inline(always)]
fn signed<const BYTES: usize>(bytes: [u8; BYTES]) -> i16 {
    if BYTES == 1 { (bytes[0] as i8).into() } else { i16::from_le_bytes([bytes[0], bytes[BYTES - 1]]) }
}

#[inline(always)]
fn feature_line<const BYTES: usize, const ATOM_CHANNELS: usize>(cube: &Cube, from: &[u8], line: &mut [i16]) {
    for (x, pixel) in line.chunks_exact_mut(cube.size.channels).enumerate() {
        let atom = |surface: usize| {
            let at = surface * cube.surface_stride + x * BYTES * ATOM_CHANNELS;
            let elements = from[at..][..BYTES * ATOM_CHANNELS].as_chunks::<BYTES>().0;
            std::array::from_fn::<_, ATOM_CHANNELS, _>(|lane| signed(elements[lane]))
        };
        let (whole, rest) = pixel.as_chunks_mut::<ATOM_CHANNELS>();
        for (surface, words) in whole.iter_mut().enumerate() {
            *words = atom(surface);
        }
        if !rest.is_empty() {
            rest.copy_from_slice(&atom(whole.len())[..rest.len()]);
        }
    }
}
