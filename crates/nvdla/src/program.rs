//! The jobs that compute one picture, with the buffers and the constants that they use.

use std::collections::HashMap;

use tenon_ir::LayerId;
use tenon_loadable::{CdpOp, ConvOp, Lut, PdpOp, SdpOp};
use xxhash_rust::xxh3::xxh3_128;

use crate::cube::{Cube, Extents};
use crate::hardware::Hardware;

/// Weights need this much; features need less, but are fetched faster with it.
pub(crate) const ALIGNMENT: usize = 256;
/// BDMA takes no offsets, so each of its copies needs two of a task's 6144 addresses.
const MAX_TRANSFERS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    /// From this byte of the constants on.
    Constants(usize),
    Scratch,
    /// The inputs are counted first, and then the outputs.
    Port(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub place: Place,
    /// For each picture of the batch. 0 for a constant that they all share.
    pub bytes: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Sdp {
    pub op: SdpOp,
    /// What each stage reads from memory.
    pub operands: [Option<Cube>; 2],
    pub result: Cube,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    /// CONV always hands its sums to SDP. `weights` are bytes of the constants.
    Conv {
        op: ConvOp,
        weights: std::ops::Range<usize>,
        source: Cube,
        sdp: Sdp,
    },
    Sdp {
        source: Cube,
        sdp: Sdp,
    },
    Pool {
        op: PdpOp,
        source: Cube,
        result: Cube,
    },
    Lookup {
        op: CdpOp,
        source: Cube,
        result: Cube,
    },
    Contract {
        stride: [usize; 2],
        source: Cube,
        result: Cube,
    },
    Copy {
        source: Cube,
        result: Cube,
    },
}

impl Work {
    /// The cubes that it reads, and the one that it writes.
    pub fn cubes(&self) -> (Vec<Cube>, Cube) {
        match self {
            Self::Conv { source, sdp, .. } | Self::Sdp { source, sdp } => {
                (sdp.operands.into_iter().flatten().chain([*source]).collect(), sdp.result)
            }
            Self::Pool { source, result, .. }
            | Self::Lookup { source, result, .. }
            | Self::Contract { source, result, .. }
            | Self::Copy { source, result } => (vec![*source], *result),
        }
    }
}

/// Jobs that write one buffer write different parts of it, unless they also read it.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub work: Work,
    pub layers: Vec<LayerId>,
    pub images: usize,
}

pub(crate) struct Program {
    pub hardware: Hardware,
    pub jobs: Vec<Job>,
    pub buffers: Vec<Buffer>,
    pub constants: Vec<u8>,
    pub tables: Vec<Lut>,
    /// Of the jobs that are pushed next.
    pub layers: Vec<LayerId>,
    pub images: usize,
    stored: HashMap<u128, usize>,
    transfers: usize,
}

impl Program {
    pub fn new(hardware: Hardware) -> Self {
        let (jobs, buffers, constants, tables, layers, stored) = Default::default();
        Self { hardware, jobs, buffers, constants, tables, layers, images: 1, stored, transfers: 0 }
    }

    pub fn push(&mut self, work: Work) {
        self.jobs.push(Job { work, layers: self.layers.clone(), images: self.images });
    }

    /// A picture with no gaps, in a buffer of its own.
    pub fn allocate(&mut self, place: Place, extents: Extents, step: f32) -> Cube {
        let (atom, lanes) = (self.hardware.config.atom_bytes(), self.hardware.lanes);
        let cube = Cube { buffer: self.buffers.len(), atom, lanes, step, ..Cube::default() }.packed(extents);
        self.buffers.push(Buffer { place, bytes: cube.bytes() });
        cube
    }

    pub fn scratch(&mut self, extents: Extents, step: f32) -> Cube {
        self.allocate(Place::Scratch, extents, step)
    }

    /// On the grid of `like`.
    pub fn scratch_like(&mut self, extents: Extents, like: Cube) -> Cube {
        Cube { zero: like.zero, ..self.scratch(extents, like.step) }
    }

    /// Two pictures whose surfaces take turns, so that one convolution can read a channel of both. Returns the whole,
    /// and each of them.
    pub fn interleaved(&mut self, [channels, height, width]: Extents) -> (Cube, [Cube; 2]) {
        let both = self.scratch([2 * channels.next_multiple_of(self.hardware.lanes), height, width], 1.0);
        (both, [0, both.surface].map(|offset| Cube { offset, channels, surface: 2 * both.surface, ..both }))
    }

    /// Returns where the bytes start among the constants. Equal ones are stored once.
    pub fn constant(&mut self, bytes: &[u8]) -> usize {
        *self.stored.entry(xxh3_128(bytes)).or_insert_with(|| {
            let start = self.constants.len();
            self.constants.extend_from_slice(bytes);
            self.constants.resize(self.constants.len().next_multiple_of(ALIGNMENT), 0);
            start
        })
    }

    /// Stores `images` pictures, which is one for each of the batch or one for all.
    pub fn constant_picture(
        &mut self,
        images: usize,
        extents: Extents,
        step: f32,
        at: &dyn Fn([usize; 4]) -> f32,
    ) -> Cube {
        let ([channels, height, width], lanes, mut bytes) = (extents, self.hardware.lanes, Vec::new());
        for image in 0..images {
            for first in (0..channels).step_by(lanes) {
                for pixel in 0..height * width {
                    for channel in first..first + lanes {
                        let number =
                            if channel < channels { at([image, channel, pixel / width, pixel % width]) } else { 0.0 };
                        self.hardware.store(number / step, &mut bytes);
                    }
                }
            }
        }
        self.constant_cube(&bytes, images, extents, step)
    }

    pub fn constant_cube(&mut self, bytes: &[u8], images: usize, extents: Extents, step: f32) -> Cube {
        let start = self.constant(bytes);
        let cube = self.allocate(Place::Constants(start), extents, step);
        self.buffers[cube.buffer].bytes = if images == 1 { 0 } else { bytes.len() / images };
        cube
    }

    /// Operations with the same index can overlap, since the table need not be loaded between them.
    pub fn table(&mut self, table: Lut) -> i16 {
        let index = self.tables.iter().position(|own| *own == table).unwrap_or_else(|| {
            self.tables.push(table);
            self.tables.len() - 1
        });
        index as i16
    }

    /// Whether BDMA may do one more copy.
    pub fn take_transfer(&mut self) -> bool {
        self.transfers += self.images;
        self.hardware.config.has_bdma() && self.transfers <= MAX_TRANSFERS
    }
}
