//! The loadable's memory entries, and the strided shapes in which the engines read and write them.

use std::fmt;
use std::sync::Arc;

use tenon_loadable::Precision;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    I8,
    I16,
    F16,
}

impl Element {
    pub fn bytes(self) -> usize {
        if self == Self::I8 { 1 } else { 2 }
    }
}

impl From<Precision> for Element {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::Int8 => Self::I8,
            Precision::Int16 => Self::I16,
            Precision::Fp16 => Self::F16,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::F16 => "fp16",
        })
    }
}

/// Entries are copied when first written, so machines share the weights.
#[derive(Clone, Default)]
pub(crate) struct Memory(Vec<Arc<Vec<u8>>>);

impl Memory {
    pub fn push(&mut self, entry: Vec<u8>) {
        self.0.push(Arc::new(entry));
    }

    pub fn at(&self, at: Address) -> &[u8] {
        &self.0[at.entry][at.offset..]
    }

    pub fn at_mut(&mut self, at: Address) -> &mut [u8] {
        &mut Arc::make_mut(&mut self.0[at.entry])[at.offset..]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    /// The position in the memory list.
    pub entry: usize,
    pub offset: usize,
}

/// `count` things, `stride` bytes apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Repeat {
    pub count: usize,
    pub stride: usize,
}

impl Repeat {
    pub const ONCE: Self = Self { count: 1, stride: 0 };
}

/// The bytes that one transfer touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub at: Address,
    pub line_bytes: usize,
    pub lines: Repeat,
    pub surfaces: Repeat,
}

impl Span {
    pub fn dense(at: Address, bytes: usize) -> Self {
        Self { at, line_bytes: bytes, lines: Repeat::ONCE, surfaces: Repeat::ONCE }
    }

    /// From the first byte to just past the last.
    pub fn extent(&self) -> usize {
        let reach = |repeat: Repeat| repeat.count.saturating_sub(1).saturating_mul(repeat.stride);
        self.line_bytes.saturating_add(reach(self.lines)).saturating_add(reach(self.surfaces))
    }

    pub fn bytes(&self) -> usize {
        self.line_bytes.saturating_mul(self.lines.count).saturating_mul(self.surfaces.count)
    }

    /// Where each line starts, counted from `at`.
    pub fn line_starts(self) -> impl Iterator<Item = usize> {
        (0..self.surfaces.count).flat_map(move |surface| {
            (0..self.lines.count).map(move |line| surface * self.surfaces.stride + line * self.lines.stride)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Size {
    pub width: usize,
    pub height: usize,
    pub channels: usize,
}

impl Size {
    pub fn pixels(self) -> usize {
        self.width * self.height
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.channels, self.height, self.width)
    }
}

/// A tensor in the feature layout: surfaces of lines of atoms, an atom being a few channels of one pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cube {
    pub at: Address,
    pub size: Size,
    pub line_stride: usize,
    pub surface_stride: usize,
    /// Channels in an atom: 8, 16 or 32.
    pub atom_channels: usize,
    /// 1 or 2, or twice that where an SDP stage keeps two operands for each element.
    pub channel_bytes: usize,
}

impl Cube {
    /// With no gaps, at the start of entry 0.
    pub fn packed(size: Size, atom_channels: usize, channel_bytes: usize) -> Self {
        let line_stride = size.width * atom_channels * channel_bytes;
        let surface_stride = line_stride * size.height;
        Self { at: Address::default(), size, line_stride, surface_stride, atom_channels, channel_bytes }
    }

    pub fn atom_bytes(&self) -> usize {
        self.atom_channels * self.channel_bytes
    }

    pub fn surfaces(&self) -> usize {
        self.size.channels.div_ceil(self.atom_channels)
    }

    /// Where an element is, counted from `at`.
    pub fn offset(&self, channel: usize, y: usize, x: usize) -> usize {
        channel / self.atom_channels * self.surface_stride
            + y * self.line_stride
            + x * self.atom_bytes()
            + channel % self.atom_channels * self.channel_bytes
    }

    pub fn span(&self) -> Span {
        Span {
            at: self.at,
            line_bytes: self.size.width * self.atom_bytes(),
            lines: Repeat { count: self.size.height, stride: self.line_stride },
            surfaces: Repeat { count: self.surfaces(), stride: self.surface_stride },
        }
    }
}
