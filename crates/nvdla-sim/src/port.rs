//! A loadable's inputs and outputs, and their layouts.

use tenon_ir::{Error, Result};
use tenon_loadable::{Config, DataType, Loadable, TensorDesc, pixel_format};

use crate::memory::{Address, Element};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub element: Element,
    /// N, C, H, W.
    pub shape: [usize; 4],
    /// Bytes to the next element, line, surface and picture: the descriptor's `stride_0` to `stride_3`.
    pub strides: [usize; 4],
    /// Bytes in the hardware's layout.
    pub raw_size: usize,
    /// How many channels of a pixel lie together: an atom's, or all of an image's. Those are in their order in memory.
    pub atom_channels: usize,
    pub(crate) at: Address,
}

impl Port {
    pub(crate) fn new(loadable: &Loadable, entry: usize, tensor: &TensorDesc, config: Config) -> Result<Self> {
        let refuse = |code, cause: String| Error::input(code, format!("tensor `{}` {cause}", tensor.name));
        let element = match tensor.data_type {
            DataType::I8 => Element::I8,
            DataType::I16 => Element::I16,
            DataType::F16 => Element::F16,
            other => return Err(refuse("nvdla.unmodelled", format!("has elements of type {other}"))),
        };
        let dimensions = [tensor.n, tensor.c, tensor.h, tensor.w];
        if dimensions.iter().any(|&dimension| dimension < 1) {
            return Err(refuse("nvdla.geometry", format!("has the shape {dimensions:?}")));
        }
        let shape @ [pictures, channels, height, width] = dimensions.map(|dimension| dimension as usize);
        let atom_channels = match tensor.pixel_format {
            pixel_format::FEATURE => config.atom_bytes() / element.bytes(),
            pixel_format::FEATURE_X8 if config == Config::Small => config.atom_bytes() / element.bytes(),
            pixel_format::FEATURE_X8 => {
                let error = refuse("nvdla.config", format!("has 8-byte atoms, which {config} lacks"));
                return Err(error.help(format!("the loadable was compiled for {}", Config::Small)));
            }
            format => crate::decode::pixel_layout(format).map_or(channels, |layout| layout.channels.max(channels)),
        };
        let strides @ [_, line, surface, picture] =
            [element.bytes(), tensor.stride_1 as usize, tensor.stride_2 as usize, tensor.stride_3 as usize];
        let reaches = [(pictures - 1, picture), ((channels - 1) / atom_channels, surface), (height - 1, line)];
        let extent = (reaches.iter().chain([&(width, atom_channels * element.bytes())]))
            .fold(0usize, |sum, &(count, stride)| sum.saturating_add(count.saturating_mul(stride)));
        let elements = shape.iter().fold(element.bytes(), |bytes, &dimension| bytes.saturating_mul(dimension));
        if elements > extent {
            return Err(refuse(
                "nvdla.geometry",
                format!("of shape {shape:?} overlaps itself with strides {strides:?}"),
            ));
        }
        let room = loadable.memory[entry].size.saturating_sub(tensor.offset);
        if extent as u64 > room {
            let cause = format!("takes {extent} bytes on {config}, and memory entry {entry} has {room} for it");
            return Err(refuse("nvdla.bounds", cause).help("check that the loadable was compiled for this target"));
        }
        let raw_size = extent.max(tensor.size.min(room) as usize);
        let at = Address { entry, offset: tensor.offset as usize };
        Ok(Self { name: tensor.name.clone(), element, shape, strides, raw_size, atom_channels, at })
    }

    /// Bytes in plain N, C, H, W order.
    pub fn plain_size(&self) -> usize {
        self.shape.iter().product::<usize>() * self.element.bytes()
    }

    /// Lays out elements of the port's own type. Filler channels and gaps become zero.
    ///
    /// # Panics
    /// If the slices are not `plain_size` and `raw_size` long.
    pub fn pack(&self, plain: &[u8], raw: &mut [u8]) {
        assert_eq!((plain.len(), raw.len()), (self.plain_size(), self.raw_size));
        raw.fill(0);
        match self.element {
            Element::I8 => self.for_each(|from, to| raw[to] = plain[from]),
            _ => self.for_each(|from, to| raw[to..to + 2].copy_from_slice(&plain[from..from + 2])),
        }
    }

    /// The reverse of [`pack`](Self::pack).
    pub fn unpack(&self, raw: &[u8], plain: &mut [u8]) {
        assert_eq!((plain.len(), raw.len()), (self.plain_size(), self.raw_size));
        match self.element {
            Element::I8 => self.for_each(|to, from| plain[to] = raw[from]),
            _ => self.for_each(|to, from| plain[to..to + 2].copy_from_slice(&raw[from..from + 2])),
        }
    }

    /// Visits each element's plain and raw offsets. A line's channels go together, as they share cache lines.
    fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let ([pictures, channels, height, width], [bytes, line, surface, picture]) = (self.shape, self.strides);
        for (n, y) in (0..pictures).flat_map(|n| (0..height).map(move |y| (n, y))) {
            for c in 0..channels {
                let plain = ((n * channels + c) * height + y) * width * bytes;
                let raw = n * picture + c / self.atom_channels * surface + y * line + c % self.atom_channels * bytes;
                (0..width).for_each(|x| visit(plain + x * bytes, raw + x * self.atom_channels * bytes));
            }
        }
    }
}
