//! The working form of every engine: runs of pixels, sixteen channels deep.

use std::ops::Range;

use rayon::prelude::*;

use super::Mode;
use crate::memory::{Cube, Element, Memory};

/// The channels in a panel: one FP16 atom, and one AVX-512 register.
pub const LANES: usize = 16;
/// One pixel of a panel. In FP16 mode the lanes hold the bits of floats.
pub type Lanes = [i32; LANES];

/// Below this many lane operations, waking another thread costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 19;

/// Some consecutive pixels, in row order, of one panel.
#[derive(Clone, Debug)]
pub struct Tile {
    pub panel: usize,
    pub pixels: Range<usize>,
}

/// An operation's whole result. It is stored only once complete, so threads share nothing that they write.
pub struct Tiles {
    bytes: Vec<u8>,
    panels: usize,
    pixels: usize,
    tile_pixels: usize,
    element: Element,
}

impl Tiles {
    pub fn new(destination_channels: usize, pixels: usize, tile_pixels: usize, element: Element) -> Self {
        let panels = destination_channels.div_ceil(LANES);
        let bytes = vec![0; panels * pixels.next_multiple_of(tile_pixels) * LANES * element.bytes()];
        Self { bytes, panels, pixels, tile_pixels, element }
    }

    fn tile_bytes(&self) -> usize {
        self.tile_pixels * LANES * self.element.bytes()
    }

    /// Panels vary fastest, so that neighbours share their input.
    fn locator(&self) -> impl Fn(usize) -> Tile + Sync + use<> {
        let Self { panels, pixels, tile_pixels, .. } = *self;
        move |index| {
            let start = index / panels * tile_pixels;
            Tile { panel: index % panels, pixels: start..pixels.min(start + tile_pixels) }
        }
    }

    /// Has `compute` fill each tile with elements. `cost` is the rough number of operations for one of them.
    pub fn fill<S: Default>(
        mut self,
        mode: Mode,
        cost: usize,
        compute: impl Fn(&Tile, &mut [Lanes], &mut S) + Sync,
    ) -> Self {
        let (tile_bytes, locate, element) = (self.tile_bytes(), self.locator(), self.element);
        let work = |(values, scratch): &mut (Vec<Lanes>, S), (index, bytes): (usize, &mut [u8])| {
            let tile = locate(index);
            values.clear();
            values.resize(tile.pixels.len(), [0; LANES]);
            compute(&tile, values, scratch);
            super::vectorised(
                #[inline(always)]
                || encode(values.as_flattened(), element, bytes),
            );
        };
        if mode.parallel && self.bytes.len().saturating_mul(cost) >= LEAST_SHARED_WORK {
            self.bytes.par_chunks_mut(tile_bytes).enumerate().for_each_init(Default::default, work);
        } else {
            let mut scratch = Default::default();
            self.bytes.chunks_mut(tile_bytes).enumerate().for_each(|chunk| work(&mut scratch, chunk));
        }
        self
    }

    /// Writes whole atoms, filler channels included. `memory` starts at the cube.
    pub fn store(&self, cube: &Cube, memory: &mut [u8]) {
        let locate = self.locator();
        for (index, bytes) in self.bytes.chunks(self.tile_bytes()).enumerate() {
            for_each_run(cube, &locate(index), |in_memory, in_tile, run| {
                run.copy(&bytes[in_tile.start..], in_tile.step, &mut memory[in_memory.start..], in_memory.step);
            });
        }
    }
}

#[inline(always)]
fn encode(values: &[i32], element: Element, bytes: &mut [u8]) {
    if element == Element::I8 {
        bytes.iter_mut().zip(values).for_each(|(byte, &value)| *byte = value as u8);
    } else {
        bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(pair, &value)| *pair = (value as u16).to_le_bytes());
    }
}

#[derive(Clone, Copy)]
struct Walk {
    start: usize,
    step: usize,
}

/// The same few bytes of each pixel along part of a line.
#[derive(Clone, Copy)]
struct Run {
    pixels: usize,
    bytes: usize,
}

impl Run {
    fn copy(self, from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
        fn pieces<const BYTES: usize>(count: usize, from: &[u8], from_step: usize, to: &mut [u8], to_step: usize) {
            for pixel in 0..count {
                to[pixel * to_step..][..BYTES].copy_from_slice(&from[pixel * from_step..][..BYTES]);
            }
        }
        match self.bytes {
            bytes if bytes == from_step && bytes == to_step => {
                to[..bytes * self.pixels].copy_from_slice(&from[..bytes * self.pixels]);
            }
            8 => pieces::<8>(self.pixels, from, from_step, to, to_step),
            16 => pieces::<16>(self.pixels, from, from_step, to, to_step),
            32 => pieces::<32>(self.pixels, from, from_step, to, to_step),
            _ => pieces::<64>(self.pixels, from, from_step, to, to_step),
        }
    }
}

/// Pairs the bytes of a tile with their places in a cube. Lanes beyond the cube's last atom are left out.
fn for_each_run(cube: &Cube, tile: &Tile, mut visit: impl FnMut(Walk, Walk, Run)) {
    let lanes = cube.atom_channels.min(LANES);
    let (first, width) = (tile.panel * LANES, cube.size.width);
    let tile_step = LANES * cube.channel_bytes;
    for channel in (first..(first + LANES).min(cube.surfaces() * cube.atom_channels)).step_by(lanes) {
        let (mut pixel, mut x) = (tile.pixels.start, tile.pixels.start % width);
        let mut line = cube.offset(channel, pixel / width, 0);
        while pixel < tile.pixels.end {
            let pixels = (width - x).min(tile.pixels.end - pixel);
            let in_tile = (pixel - tile.pixels.start) * tile_step + (channel - first) * cube.channel_bytes;
            visit(
                Walk { start: line + x * cube.atom_bytes(), step: cube.atom_bytes() },
                Walk { start: in_tile, step: tile_step },
                Run { pixels, bytes: lanes * cube.channel_bytes },
            );
            (pixel, x, line) = (pixel + pixels, 0, line + cube.line_stride);
        }
    }
}

/// Brings tiles in from memory.
#[derive(Default)]
pub struct Reader {
    bytes: Vec<u8>,
}

impl Reader {
    pub fn fetch(&mut self, memory: &Memory, cube: &Cube, tile: &Tile) {
        self.bytes.clear();
        self.bytes.resize(tile.pixels.len() * LANES * cube.channel_bytes, 0);
        let memory = memory.at(cube.at);
        for_each_run(cube, tile, |in_memory, in_tile, run| {
            run.copy(&memory[in_memory.start..], in_memory.step, &mut self.bytes[in_tile.start..], in_tile.step);
        });
    }

    /// Sign-extends what was fetched. Each element has `parts` numbers of `bytes` each, and `part` picks one.
    #[inline(always)]
    pub fn decode(&self, bytes: usize, parts: usize, part: usize, values: &mut [Lanes]) {
        #[inline(always)]
        fn each<const N: usize>(bytes: &[u8], values: &mut [Lanes], read: impl Fn([u8; N]) -> i32) {
            values
                .as_flattened_mut()
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(value, &from)| *value = read(from));
        }
        match (bytes, parts, part) {
            (1, 1, _) => each(&self.bytes, values, |from| i8::from_le_bytes(from).into()),
            (1, _, 0) => each(&self.bytes, values, |from| (i16::from_le_bytes(from) as i8).into()),
            (1, _, _) => each(&self.bytes, values, |from| (i16::from_le_bytes(from) >> 8).into()),
            (_, 1, _) => each(&self.bytes, values, |from| i16::from_le_bytes(from).into()),
            (_, _, 0) => each(&self.bytes, values, |from| (i32::from_le_bytes(from) as i16).into()),
            (_, _, _) => each(&self.bytes, values, |from| i32::from_le_bytes(from) >> 16),
        }
    }

    #[inline(always)]
    pub fn read(&mut self, memory: &Memory, cube: &Cube, tile: &Tile, values: &mut [Lanes]) {
        self.fetch(memory, cube, tile);
        self.decode(cube.channel_bytes, 1, 0, values);
    }
}

#[inline(always)]
pub fn map(values: &mut [Lanes], function: impl Fn(i32) -> i32) {
    for value in values.as_flattened_mut() {
        *value = function(*value);
    }
}

/// For a `function` that reads a table. The results go by way of a local array, which that table cannot alias.
#[inline(always)]
pub fn look_up<T: Copy>(inputs: &[T; LANES], function: impl Fn(T) -> i32) -> Lanes {
    let (inputs, mut results) = (*inputs, [0; LANES]);
    for lane in 0..LANES {
        results[lane] = function(inputs[lane]);
    }
    results
}

#[inline(always)]
pub fn combine(values: &mut [Lanes], others: &[Lanes], function: impl Fn(i32, i32) -> i32) {
    for (value, &other) in values.as_flattened_mut().iter_mut().zip(others.as_flattened()) {
        *value = function(*value, other);
    }
}

#[inline(always)]
pub fn to_float(lane: i32) -> f32 {
    f32::from_bits(lane as u32)
}

#[inline(always)]
pub fn to_lane(value: f32) -> i32 {
    value.to_bits() as i32
}

/// A length near `most` that cuts `pixels` evenly, in multiples of the convolution's register tile.
pub fn even_tile(pixels: usize, most: usize) -> usize {
    pixels.div_ceil(pixels.div_ceil(most)).next_multiple_of(8).min(pixels)
}
