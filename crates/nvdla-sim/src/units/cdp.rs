//! CDP: a sum of squares across channels, a look-up, and a product with the centre.

use std::sync::Arc;

use super::Mode;
use super::float::{add, multiply, multiply17, narrow, widen17};
use super::integer::Converter;
use super::lut::Lut;
use super::tile::{LANES, Lanes, Reader, Tile, Tiles, even_tile, to_float, to_lane};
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
}

impl Cdp {
    pub fn run(&self, memory: &Memory, mode: Mode) -> Tiles {
        let (pixels, channels) = (self.source.size.pixels(), self.source.surfaces() * self.source.atom_channels);
        let tiles = Tiles::new(channels, pixels, even_tile(pixels, TILE_PIXELS), self.element);
        tiles.fill(mode, 200, |tile, values, scratch: &mut Scratch| {
            for (index, lanes) in scratch.panels.iter_mut().enumerate() {
                lanes.clear();
                lanes.resize(values.len(), [0; LANES]);
                if let Some(panel) = (tile.panel + index).checked_sub(1) {
                    scratch.reader.read(memory, &self.source, &Tile { panel, pixels: tile.pixels.clone() }, lanes);
                    self.convert(lanes, self.source.size.channels.saturating_sub(panel * LANES));
                }
            }
            for (pixel, values) in values.iter_mut().enumerate() {
                let around = scratch.panels.each_ref().map(|lanes| lanes[pixel]);
                for (lane, value) in values.iter_mut().enumerate() {
                    let neighbour =
                        |distance: isize| around.as_flattened()[(LANES + lane).wrapping_add_signed(distance)];
                    *value = if self.element == Element::F16 { self.float(neighbour) } else { self.integer(neighbour) };
                }
            }
        })
    }

    /// Channels beyond the cube's count as zero, whatever their filler holds.
    fn convert(&self, pixels: &mut [Lanes], real_lanes: usize) {
        for (lane, value) in pixels.iter_mut().flat_map(|lanes| lanes.iter_mut().enumerate()) {
            *value = match self.element {
                _ if lane >= real_lanes => 0,
                Element::I8 => self.input_converter.apply((*value).into(), 9),
                Element::I16 => self.input_converter.apply((*value).into(), 17),
                Element::F16 => to_lane(widen17(*value as u16)),
            };
        }
    }

    fn integer(&self, neighbour: impl Fn(isize) -> i32) -> i32 {
        let centre = i64::from(neighbour(0));
        let squares = |reach: isize| (-reach..=reach).map(|distance| i64::from(neighbour(distance)).pow(2)).sum();
        let factor = i64::from(self.lut.cdp_integer(self.reach.map_or(centre, |reach| squares(reach as isize))));
        let product = if self.multiply { factor * centre } else { factor };
        self.output_converter.apply(product, 8 * self.element.bytes() as u32)
    }

    fn float(&self, neighbour: impl Fn(isize) -> i32) -> i32 {
        let centre = to_float(neighbour(0));
        let square = |distance| multiply(to_float(neighbour(distance)), to_float(neighbour(distance)));
        let pair = |distance: isize| add(square(-distance), square(distance));
        let squares =
            |reach: isize| (2..=reach).fold(add(pair(1), square(0)), |sum, distance| add(sum, pair(distance)));
        let factor = self.lut.cdp_float(self.reach.map_or(centre, |reach| squares(reach as isize)));
        narrow(if self.multiply || centre.is_nan() { multiply17(centre, factor) } else { factor }).into()
    }
}
