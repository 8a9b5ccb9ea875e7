//! Pictures as the hardware stores them: surfaces of lines of atoms, each atom a few channels of one pixel.

use std::ops::Range;

/// Channels, height and width.
pub(crate) type Extents = [usize; 3];

/// The number of pictures in a tensor of at most four axes, and the extents of each.
pub(crate) fn as_pictures(shape: &[usize]) -> (usize, Extents) {
    let [images, channels, height, width] = four_axes(shape, 1);
    (images, [channels, height, width])
}

/// Spreads one item per axis of a tensor over batch, channels, height and width.
pub(crate) fn four_axes<T: Clone>(axes: &[T], absent: T) -> [T; 4] {
    let mut all = [(); 4].map(|()| absent.clone());
    axes.iter().enumerate().for_each(|(axis, item)| all[picture_axis(axis, axes.len())] = item.clone());
    all
}

/// Where an axis of a tensor goes among batch, channels, height and width.
pub(crate) fn picture_axis(axis: usize, rank: usize) -> usize {
    match (rank, axis) {
        (1, _) => 1,
        (3, 2) => 3,
        _ => axis,
    }
}

/// Cuts an extent into pieces of at most `size`.
pub(crate) fn pieces(extent: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..extent).step_by(size).map(move |start| start..extent.min(start + size))
}

/// `len` positions along an axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Run {
    pub start: usize,
    pub step: usize,
    pub len: usize,
}

impl Run {
    /// Every `step`th position from `start` to the end of an axis.
    pub fn every(step: usize, start: usize, extent: usize) -> Self {
        Self { start, step, len: (extent - start).div_ceil(step) }
    }

    pub fn is_contiguous(self) -> bool {
        self.step == 1 || self.len == 1
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl From<Range<usize>> for Run {
    fn from(range: Range<usize>) -> Self {
        Self { start: range.start, step: 1, len: range.len() }
    }
}

/// A part of a picture that strides can name. Pixels of a line are always neighbours, so only rows may be skipped.
#[derive(Clone, Debug)]
pub(crate) enum Cut {
    /// Starts at a whole atom.
    Channels(Range<usize>),
    Rows(Run),
    Columns(Range<usize>),
}

impl Cut {
    /// `axis` counts channels, rows and columns.
    pub fn along(axis: usize, range: Range<usize>) -> Self {
        match axis {
            0 => Self::Channels(range),
            1 => Self::Rows(range.into()),
            _ => Self::Columns(range),
        }
    }
}

/// A view of one picture in a buffer. Offsets and strides are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cube {
    pub buffer: usize,
    pub offset: usize,
    pub channels: usize,
    pub height: usize,
    pub width: usize,
    pub line: usize,
    pub surface: usize,
    pub atom: usize,
    /// Channels in an atom.
    pub lanes: usize,
    /// The real number that a stored 1 stands for.
    pub step: f32,
}

impl Cube {
    pub fn extents(self) -> Extents {
        [self.channels, self.height, self.width]
    }

    pub fn surfaces(self) -> usize {
        self.channels.div_ceil(self.lanes)
    }

    /// From the first byte to the last.
    pub fn bytes(self) -> usize {
        (self.surfaces() - 1) * self.surface + (self.height - 1) * self.line + self.width * self.atom
    }

    /// The same memory as a picture with no gaps.
    pub fn packed(self, [channels, height, width]: Extents) -> Self {
        Self { channels, height, width, line: width * self.atom, surface: height * width * self.atom, ..self }
    }

    pub fn has_packed_lines(self) -> bool {
        self.height == 1 || self.line == self.width * self.atom
    }

    /// The engines take the atoms of a single pixel to be neighbours, whatever the strides say.
    pub fn is_scattered_pixel(self) -> bool {
        (self.height, self.width) == (1, 1) && self.surfaces() > 1 && self.surface != self.atom
    }

    pub fn cut(mut self, cut: &Cut) -> Self {
        match cut {
            Cut::Channels(range) => {
                debug_assert!(range.start.is_multiple_of(self.lanes));
                (self.offset, self.channels) = (self.offset + range.start / self.lanes * self.surface, range.len());
            }
            Cut::Rows(run) => {
                (self.offset, self.height) = (self.offset + run.start * self.line, run.len);
                self.line *= if run.len > 1 { run.step } else { 1 };
            }
            Cut::Columns(range) => (self.offset, self.width) = (self.offset + range.start * self.atom, range.len()),
        }
        self
    }

    pub fn along(self, axis: usize, range: Range<usize>) -> Self {
        self.cut(&Cut::along(axis, range))
    }
}
