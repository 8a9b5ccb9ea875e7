//! CDP: a sum of squares across channels, a look-up, and a product with the centre.

use std::sync::Arc;

use super::float::{add, multiply, multiply17, narrow, widen17};
use super::integer::Converter;
use super::lut::Lut;
use super::tile::{LANES, Lanes, Reader, Tile, Tiles, combine, even_tile, look_up, map, to_float, to_lane};
use super::{Mode, vectorised};
use crate::memory::{Cube, Element, Memory};

const TILE_PIXELS: usize = 64;

#[derive(Clone, Debug)]
pub struct Cdp {
    pub source: Cube,
    pub destination: Cube,
    pub element: Element,
    pub input_converter: Converter,
    pub output_converter: Converter,
    /// The channels on each side of the centre, 1 to 4; `None` looks up the centre itself.
    pub reach: Option<usize>,
    pub multiply: bool,
    pub lut: Arc<Lut>,
}

#[derive(Default)]
struct Scratch {
    reader: Reader,
    /// The panel before, this one, and the next.
    panels: [Vec<Lanes>; 3],
    /// What is looked up, for integers. Whole numbers of up to 36 bits.
    sums: Vec<[f64; LANES]>,
}

impl Scratch {
    /// One pixel's channels, with the tile's own in the middle.
    #[inline(always)]
    fn around(&self, pixel: usize) -> [Lanes; 3] {
        [self.panels[0][pixel], self.panels[1][pixel], self.panels[2][pixel]]
    }
}

impl Cdp {
    pub fn run(&self, memory: &Memory, mode: Mode) -> Tiles {
        let (pixels, channels) = (self.source.size.pixels(), self.source.surfaces() * self.source.atom_channels);
        let tiles = Tiles::new(channels, pixels, even_tile(pixels, TILE_PIXELS), self.element);
        tiles.fill(mode, 64, |tile, values, scratch: &mut Scratch| {
            vectorised(
                #[inline(always)]
                || {
                    for (index, lanes) in scratch.panels.iter_mut().enumerate() {
                        lanes.clear();
                        lanes.resize(values.len(), [0; LANES]);
                        if let Some(panel) = (tile.panel + index).checked_sub(1) {
                            scratch.reader.read(
                                memory,
                                &self.source,
                                &Tile { panel, pixels: tile.pixels.clone() },
                                lanes,
                            );
                            self.convert(lanes, self.source.size.channels.saturating_sub(panel * LANES));
                        }
                    }
                    if self.element == Element::F16 {
                        self.float(values, scratch)
                    } else {
                        self.integer(values, scratch)
                    }
                },
            );
        })
    }

    /// Channels beyond the cube's count as zero, whatever their filler holds.
    #[inline(always)]
    fn convert(&self, pixels: &mut [Lanes], real_lanes: usize) {
        let (converter, bits) = (self.input_converter, 8 * self.element.bytes() as u32 + 1);
        match self.element {
            Element::F16 => map(pixels, |half| to_lane(widen17(half as u16))),
            _ => map(pixels, |value| converter.apply(value.into(), bits)),
        }
        if real_lanes < LANES {
            pixels.iter_mut().for_each(|lanes| lanes[real_lanes..].fill(0));
        }
    }

    #[inline(always)]
    fn integer(&self, values: &mut [Lanes], scratch: &mut Scratch) {
        scratch.sums.clear();
        for pixel in 0..values.len() {
            let (around, mut sums) = (scratch.around(pixel), [0.0; LANES]);
            let reach = self.reach.unwrap_or(0);
            for first in LANES - reach..=LANES + reach {
                for (sum, &value) in sums.iter_mut().zip(&around.as_flattened()[first..][..LANES]) {
                    *sum += f64::from(value) * if self.reach.is_some() { value.into() } else { 1.0 };
                }
            }
            scratch.sums.push(sums);
        }
        for (lanes, sums) in values.iter_mut().zip(&scratch.sums) {
            *lanes = look_up(
                sums,
                #[inline(always)]
                |sum| self.lut.cdp_integer(sum),
            );
        }
        let (converter, multiply, bits) = (self.output_converter, self.multiply, 8 * self.element.bytes() as u32);
        combine(values, &scratch.panels[1], |factor, centre| {
            converter.apply(i64::from(factor) * if multiply { centre.into() } else { 1 }, bits)
        });
    }

    #[inline(always)]
    fn float(&self, values: &mut [Lanes], scratch: &Scratch) {
        for (pixel, sums) in values.iter_mut().enumerate() {
            let mut around = scratch.around(pixel);
            if self.reach.is_some() {
                map(&mut around, |value| to_lane(multiply(to_float(value), to_float(value))));
            }
            *sums = around[1];
            // Pairs join from the inside out. The first pair is the first operand, and later ones the second.
            for distance in 1..=self.reach.unwrap_or(0) {
                let [before, after] =
                    [LANES - distance, LANES + distance].map(|first| &around.as_flattened()[first..][..LANES]);
                for lane in 0..LANES {
                    let (pair, sum) = (add(to_float(before[lane]), to_float(after[lane])), to_float(sums[lane]));
                    sums[lane] = to_lane(if distance == 1 { add(pair, sum) } else { add(sum, pair) });
                }
            }
        }
        for lanes in values.iter_mut() {
            *lanes = look_up(
                lanes,
                #[inline(always)]
                |sum| to_lane(self.lut.cdp_float(to_float(sum))),
            );
        }
        let multiplies = self.multiply;
        combine(
            values,
            &scratch.panels[1],
            #[inline(always)]
            |factor, centre| {
                let (factor, centre) = (to_float(factor), to_float(centre));
                let product = multiply17(centre, factor);
                narrow(if multiplies | centre.is_nan() { product } else { factor }).into()
            },
        );
    }
}
