//! SDP: three stages of arithmetic on each element, a look-up table, and the output converter.

use std::sync::Arc;

use super::integer::{Converter, saturate, shift_right};
use super::lut::Lut;
use super::tile::{LANES, Lanes, Reader, Tile, Tiles, combine, even_tile, look_up, map, to_float, to_lane};
use super::{Mode, float, vectorised};
use crate::memory::{Cube, Element, Memory, Size};

/// The values and two operands of this many pixels fill 12 KiB, and so stay in the first-level cache.
const PASS_PIXELS: usize = 64;
const TILE_PIXELS: usize = 512;
const WIDEST_ATOM: usize = 32;

#[derive(Clone, Debug)]
pub struct Sdp {
    pub size: Size,
    /// `None` is the link from the convolution.
    pub source: Option<Cube>,
    /// `None` is the link to PDP.
    pub destination: Option<Cube>,
    pub input: Element,
    pub output: Element,
    pub x: [Option<Stage>; 2],
    pub y: Option<Stage>,
    pub lut: Option<Arc<Lut>>,
    pub converter: Converter,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub alu: Option<(Alu, Operand)>,
    pub multiplier: Option<Operand>,
    pub stream: Option<Stream>,
    /// Of the ALU's operand. Not in Y.
    pub left_shift: u32,
    pub right_shift: u32,
    pub prelu: bool,
    /// Not in Y.
    pub relu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alu {
    Max,
    Min,
    Sum,
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// FP32 bits in FP16 mode.
    Register(i32),
    /// From the stage's stream. Only Y has converters.
    Streamed(Converter),
}

/// A stage's operands in memory. Those for each channel are a cube of one pixel.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub cube: Cube,
    /// 2 if the ALU's and the multiplier's operands alternate.
    pub parts: usize,
}

#[derive(Default)]
pub struct Scratch {
    reader: Reader,
    alu: Vec<Lanes>,
    multiplier: Vec<Lanes>,
}

impl Sdp {
    fn is_float(&self) -> bool {
        self.input == Element::F16
    }

    /// Without a convolution.
    pub fn run(&self, memory: &Memory, mode: Mode) -> Tiles {
        self.tiles(TILE_PIXELS).fill(mode, 8, |tile, values, scratch: &mut Scratch| {
            vectorised(
                #[inline(always)]
                || {
                    if let Some(source) = &self.source {
                        scratch.reader.read(memory, source, tile, values);
                    }
                    if self.is_float() {
                        map(values, |half| to_lane(float::widen(half as u16)));
                    }
                },
            );
            self.process(memory, tile, values, scratch);
        })
    }

    pub fn tiles(&self, most_pixels: usize) -> Tiles {
        let pixels = self.size.pixels();
        // Fillers are computed like the rest, and the link to PDP carries them too.
        let linked = self.size.channels.next_multiple_of(WIDEST_ATOM / self.output.bytes());
        let channels = self.destination.map_or(linked, |cube| cube.surfaces() * cube.atom_channels);
        Tiles::new(channels, pixels, even_tile(pixels, most_pixels), self.output)
    }

    /// From 32-bit values to output elements.
    pub fn process(&self, memory: &Memory, tile: &Tile, values: &mut [Lanes], scratch: &mut Scratch) {
        for (index, values) in values.chunks_mut(PASS_PIXELS).enumerate() {
            let start = tile.pixels.start + index * PASS_PIXELS;
            let tile = Tile { panel: tile.panel, pixels: start..start + values.len() };
            vectorised(
                #[inline(always)]
                || self.pass(memory, &tile, values, scratch),
            );
        }
    }

    #[inline(always)]
    fn pass(&self, memory: &Memory, tile: &Tile, values: &mut [Lanes], scratch: &mut Scratch) {
        for (stage, is_y) in [(&self.x[0], false), (&self.x[1], false), (&self.y, true)] {
            let Some(stage) = stage else { continue };
            stage.load(memory, tile, self.is_float(), scratch);
            match (self.is_float(), is_y) {
                (true, _) => stage.float(values, scratch, is_y),
                (false, false) => stage.integer_x(values, scratch),
                (false, true) => stage.integer_y(values, scratch),
            }
        }
        match &self.lut {
            Some(lut) if self.is_float() => {
                for lanes in values.iter_mut() {
                    *lanes = look_up(
                        lanes,
                        #[inline(always)]
                        |x| to_lane(lut.sdp_float(to_float(x))),
                    );
                }
            }
            Some(lut) => {
                for lanes in values.iter_mut() {
                    *lanes = look_up(
                        lanes,
                        #[inline(always)]
                        |x| lut.sdp_integer(x),
                    );
                }
            }
            None => {}
        }
        let converter = self.converter;
        match (self.is_float(), self.output) {
            (true, Element::F16) => map(values, |x| float::narrow(to_float(x)).into()),
            (true, _) => map(values, |x| match float::widen(float::narrow(to_float(x))) {
                half if half.is_nan() => i16::MIN.into(),
                half => (half.round() as i16).into(),
            }),
            (false, Element::I8) => map(values, |x| converter.apply(x.into(), 8)),
            (false, Element::I16) => map(values, |x| converter.apply(x.into(), 16)),
            (false, Element::F16) => map(values, |x| float::narrow(converter.apply(x.into(), 17) as f32).into()),
        }
    }
}

impl Stage {
    /// Gives each element its two operands, widened and shifted. A multiplier that is bypassed gets 1.
    #[inline(always)]
    fn load(&self, memory: &Memory, tile: &Tile, float: bool, scratch: &mut Scratch) {
        let pixels = tile.pixels.len();
        let varying = self.stream.filter(|stream| stream.cube.size.pixels() > 1).is_some();
        if let Some(stream) = &self.stream {
            let pixels = if varying { tile.pixels.clone() } else { 0..1 };
            scratch.reader.fetch(memory, &stream.cube, &Tile { panel: tile.panel, pixels });
        }
        let alu = self.alu.map(|(_, operand)| operand);
        let multiplier = self.multiplier.or((!float).then_some(Operand::Register(1)));
        for (part, (operand, lanes)) in
            [(alu, &mut scratch.alu), (multiplier, &mut scratch.multiplier)].into_iter().enumerate()
        {
            let Some(operand) = operand else { continue };
            lanes.resize(pixels, [0; LANES]);
            let distinct = if varying && matches!(operand, Operand::Streamed(_)) { pixels } else { 1 };
            let (first, rest) = lanes.split_at_mut(distinct);
            match (operand, &self.stream) {
                (Operand::Streamed(converter), Some(stream)) => {
                    scratch.reader.decode(stream.cube.channel_bytes / stream.parts, stream.parts, part, first);
                    if float {
                        map(first, |half| to_lane(float::widen(half as u16)));
                    } else if converter != Converter::IDENTITY {
                        map(first, |x| converter.apply(x.into(), 32));
                    }
                }
                (Operand::Streamed(_), None) => first[0] = [0; LANES],
                (Operand::Register(value), _) => first[0] = [value; LANES],
            }
            if part == 0 && !float && self.left_shift > 0 {
                let shift = self.left_shift.min(32);
                map(first, |x| saturate(i64::from(x).wrapping_shl(shift), 32));
            }
            rest.fill(first[0]);
        }
    }

    /// The sum keeps its 33rd bit for the multiplier, so the two cannot be separate passes.
    #[inline(always)]
    fn integer_x(&self, values: &mut [Lanes], scratch: &mut Scratch) {
        match self.alu {
            Some((Alu::Sum, _)) => {}
            other => {
                match other {
                    Some((Alu::Max, _)) => combine(values, &scratch.alu, i32::max),
                    Some(_) => combine(values, &scratch.alu, i32::min),
                    None => {}
                }
                scratch.alu.clear();
                scratch.alu.resize(values.len(), [0; LANES]);
            }
        }
        let (shift, floor) = (self.right_shift, if self.relu { 0 } else { i32::MIN });
        let prelu = self.prelu && self.multiplier.is_some();
        let operands = scratch.alu.as_flattened().iter().zip(scratch.multiplier.as_flattened());
        for (value, (&addend, &factor)) in values.as_flattened_mut().iter_mut().zip(operands) {
            let sum = i64::from(*value).wrapping_add(addend.into());
            let scaled = saturate(shift_right(sum.wrapping_mul(factor.into()), shift), 32);
            *value = if prelu && sum >= 0 { sum as i32 } else { scaled }.max(floor);
        }
    }

    #[inline(always)]
    fn integer_y(&self, values: &mut [Lanes], scratch: &Scratch) {
        let (shift, prelu) = (self.right_shift, self.prelu);
        if self.multiplier.is_some() {
            combine(values, &scratch.multiplier, |x, factor| {
                let scaled = saturate(shift_right(i64::from(x).wrapping_mul(factor.into()), shift), 32);
                if prelu && x >= 0 { x } else { scaled }
            });
        }
        match self.alu {
            Some((Alu::Max, _)) => combine(values, &scratch.alu, i32::max),
            Some((Alu::Min, _)) => combine(values, &scratch.alu, i32::min),
            Some((Alu::Sum, _)) => combine(values, &scratch.alu, i32::saturating_add),
            None => {}
        }
    }

    #[inline(always)]
    fn float(&self, values: &mut [Lanes], scratch: &Scratch, multiplier_first: bool) {
        let prelu = self.prelu;
        for multiplying in [multiplier_first, !multiplier_first] {
            match (multiplying, self.multiplier, self.alu) {
                (true, Some(_), _) => combine(values, &scratch.multiplier, |x, factor| {
                    let product = to_lane(float::multiply(to_float(x), to_float(factor)));
                    if prelu && x >= 0 { x } else { product }
                }),
                (false, _, Some((Alu::Max, _))) => {
                    combine(values, &scratch.alu, |a, b| to_lane(float::max(to_float(a), to_float(b))));
                }
                (false, _, Some((Alu::Min, _))) => {
                    combine(values, &scratch.alu, |a, b| to_lane(float::min(to_float(a), to_float(b))));
                }
                (false, _, Some((Alu::Sum, _))) => {
                    combine(values, &scratch.alu, |a, b| to_lane(float::add(to_float(a), to_float(b))));
                }
                _ => {}
            }
        }
        if self.relu {
            map(values, |x| to_lane(float::relu(to_float(x))));
        }
    }
}
