//! RUBIK: rearranges elements without changing them.

use crate::memory::{Cube, Memory, Span};

const ATOM: usize = 32;

#[derive(Clone, Debug)]
pub enum Rubik {
    /// Interleaves blocks of channels into pixels. `strides` is across, then down.
    Contract {
        source: Cube,
        destination: Cube,
        strides: [usize; 2],
    },
    /// One plane for each channel. Its lines are filled up to whole atoms with zeros.
    Split {
        source: Cube,
        planes: Span,
    },
    Merge {
        planes: Span,
        destination: Cube,
    },
}

impl Rubik {
    pub fn source(&self) -> Span {
        match self {
            Self::Contract { source, .. } | Self::Split { source, .. } => source.span(),
            Self::Merge { planes, .. } => *planes,
        }
    }

    pub fn destination(&self) -> Span {
        match self {
            Self::Contract { destination, .. } | Self::Merge { destination, .. } => destination.span(),
            Self::Split { planes, .. } => *planes,
        }
    }

    pub fn run(&self, memory: &mut Memory) {
        let written = self.destination();
        let from = memory.at(self.source().at);
        let mut result = vec![0; written.bytes()];
        for (index, line) in result.chunks_mut(written.line_bytes).enumerate() {
            let (surface, y) = (index / written.lines.count, index % written.lines.count);
            match self {
                Self::Contract { source, strides: [across, down], .. } => {
                    for (x, atom) in line.chunks_exact_mut(ATOM).enumerate() {
                        let block = (y % down * across + x % across) * written.surfaces.count;
                        let at = source.offset((block + surface) * source.atom_channels, y / down, x / across);
                        atom.copy_from_slice(&from[at..][..ATOM]);
                    }
                }
                Self::Split { source, .. } => {
                    for (x, element) in line.chunks_mut(source.channel_bytes).take(source.size.width).enumerate() {
                        element.copy_from_slice(&from[source.offset(surface, y, x)..][..source.channel_bytes]);
                    }
                }
                Self::Merge { planes, destination } => {
                    let (bytes, lanes) = (destination.channel_bytes, destination.atom_channels);
                    for (position, element) in line.chunks_mut(bytes).enumerate() {
                        let (x, channel) = (position / lanes, surface * lanes + position % lanes);
                        if channel < destination.size.channels {
                            let at = channel * planes.surfaces.stride + y * planes.lines.stride + x * bytes;
                            element.copy_from_slice(&from[at..][..bytes]);
                        }
                    }
                }
            }
        }
        super::bdma::scatter(&result, written, memory);
    }
}
