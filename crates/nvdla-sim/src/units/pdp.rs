//! PDP: pooling, first along each row and then down the columns.

use std::ops::Range;

use super::float::{add17, is_nan16, multiply17, narrow, rank, widen17};
use super::integer::shift_right;
use super::tile::{LANES, Lanes, Reader, Tile, Tiles, combine, map, to_float, to_lane};
use super::{Mode, vectorised};
use crate::memory::{Cube, Element, Memory, Size};

#[derive(Clone, Debug)]
pub struct Pdp {
    pub size: Size,
    /// `None` is the link from SDP.
    pub source: Option<Cube>,
    pub destination: Cube,
    pub element: Element,
    pub method: Method,
    /// The input columns of each output column, less padding. None is empty.
    pub columns: Vec<Range<u16>>,
    pub rows: Vec<Range<u16>>,
    /// Width, then height.
    pub window: [usize; 2],
    /// With 16 bits of fraction, or in FP17.
    pub reciprocals: [u32; 2],
    /// The sum of 0 to 7 padded cells.
    pub padding: [i32; 8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Average,
    Max,
    Min,
}

/// A stretch of the input that is pooled by itself, along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Strip {
    pub start: isize,
    pub inputs: isize,
    pub outputs: usize,
    pub pads: [usize; 2],
}

impl Strip {
    /// Cuts a row as the registers say. `inputs` and `outputs` are the widths of the first, each middle and the last strip.
    /// Each later strip starts early by the overlap of two windows.
    pub fn split(count: usize, inputs: [usize; 3], outputs: [usize; 3], overlap: isize, pads: [usize; 2]) -> Vec<Self> {
        let strip = |index: usize| {
            let (first, last) = (index == 0, index + 1 == count);
            let kind = if first { 0 } else { 1 + usize::from(last) };
            let early = if first { 0 } else { overlap };
            Self {
                start: if first { 0 } else { (inputs[0] + (index - 1) * inputs[1]) as isize - early },
                inputs: inputs[kind] as isize + early,
                outputs: outputs[kind],
                pads: [if first { pads[0] } else { 0 }, if last { pads[1] } else { 0 }],
            }
        };
        (0..count).map(strip).collect()
    }

    pub fn windows(self, window: usize, stride: usize) -> impl Iterator<Item = Range<u16>> {
        (0..self.outputs).map(move |output| {
            let start = (output * stride) as isize - self.pads[0] as isize;
            let place =
                |offset: isize| (self.start + offset.min(self.inputs).max(0)).clamp(0, u16::MAX as isize) as u16;
            place(start)..place(start + window as isize)
        })
    }
}

#[derive(Default)]
struct Scratch {
    reader: Reader,
    line: Vec<Lanes>,
    reduced: Vec<Lanes>,
}

/// As in `float::max`, the first NaN wins.
#[inline(always)]
fn pick_half(a: i32, b: i32, a_wins: bool) -> i32 {
    if is_nan16(a as u16) || (a_wins && !is_nan16(b as u16)) { a } else { b }
}

impl Pdp {
    pub fn run(&self, source: &Cube, memory: &Memory, mode: Mode) -> Tiles {
        let output = self.destination;
        let channels = output.surfaces() * output.atom_channels;
        let tiles = Tiles::new(channels, output.size.pixels(), output.size.width, self.element);
        tiles.fill(mode, self.window[0] * self.window[1], |tile, values, scratch: &mut Scratch| {
            vectorised(
                #[inline(always)]
                || {
                    let row = Row { pdp: self, source, memory, tile };
                    match (self.element == Element::F16, self.method) {
                        (false, Method::Max) => row.pool(values, scratch, i32::max),
                        (false, Method::Min) => row.pool(values, scratch, i32::min),
                        (false, Method::Average) => row.pool(values, scratch, i32::wrapping_add),
                        (true, Method::Max) => row.pool(values, scratch, |a, b| pick_half(a, b, rank(a) > rank(b))),
                        (true, Method::Min) => row.pool(values, scratch, |a, b| pick_half(a, b, rank(a) < rank(b))),
                        (true, Method::Average) => {
                            row.pool(values, scratch, |a, b| to_lane(add17(to_float(a), to_float(b))));
                        }
                    }
                    if self.method == Method::Average {
                        self.divide(values, row.inputs().len());
                    }
                },
            );
        })
    }

    #[inline(always)]
    fn divide(&self, sums: &mut [Lanes], rows: usize) {
        if self.element == Element::F16 {
            let [across, down] = self.reciprocals.map(|fp17| f32::from_bits((fp17 << 13) + ((127 - 31) << 23)));
            return map(sums, |sum| narrow(multiply17(multiply17(to_float(sum), across), down)).into());
        }
        let [across, down] = self.reciprocals.map(i64::from);
        let [width, height] = self.window;
        for (sums, columns) in sums.iter_mut().zip(&self.columns) {
            let padding =
                self.padding[width - columns.len()] * rows as i32 + self.padding[height - rows] * width as i32;
            for sum in sums {
                let once = shift_right(i64::from(sum.wrapping_add(padding)).wrapping_mul(across), 16);
                *sum = shift_right(once.wrapping_mul(down), 16) as i32;
            }
        }
    }
}

/// One output row of one panel.
struct Row<'a> {
    pdp: &'a Pdp,
    source: &'a Cube,
    memory: &'a Memory,
    tile: &'a Tile,
}

impl Row<'_> {
    fn inputs(&self) -> Range<u16> {
        self.pdp.rows[self.tile.pixels.start / self.pdp.columns.len()].clone()
    }

    #[inline(always)]
    fn pool(&self, values: &mut [Lanes], scratch: &mut Scratch, join: impl Fn(i32, i32) -> i32) {
        let (pdp, width) = (self.pdp, self.source.size.width);
        scratch.line.resize(width, [0; LANES]);
        scratch.reduced.resize(values.len(), [0; LANES]);
        for (index, y) in self.inputs().map(usize::from).enumerate() {
            let line = Tile { panel: self.tile.panel, pixels: y * width..(y + 1) * width };
            scratch.reader.read(self.memory, self.source, &line, &mut scratch.line);
            if (pdp.element, pdp.method) == (Element::F16, Method::Average) {
                map(&mut scratch.line, |half| to_lane(widen17(half as u16)));
            }
            for (reduced, columns) in scratch.reduced.iter_mut().zip(&pdp.columns) {
                let mut result = scratch.line[usize::from(columns.start)];
                for cell in &scratch.line[usize::from(columns.start) + 1..columns.end.into()] {
                    for lane in 0..LANES {
                        result[lane] = join(result[lane], cell[lane]);
                    }
                }
                *reduced = result;
            }
            if index == 0 {
                values.copy_from_slice(&scratch.reduced);
            } else {
                // Down the columns, the new row is the first operand.
                combine(values, &scratch.reduced, |so_far, row| join(row, so_far));
            }
        }
    }
}
