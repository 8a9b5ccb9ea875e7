//! The convolution buffer, which must hold a kernel and all the input rows that one output row reads.
//!
//! The formula is that of TensorRT's developer guide. The count for a group of kernels is that of NVIDIA's open
//! compiler for the same hardware (nvdla/sw, ConvCoreNode.cpp).

use serde::Serialize;
use tenon_ir::Window;

use crate::{Kind, Layer, Precision};

pub const BANKS: usize = 16;
const BANK_BYTES: usize = 32 << 10;
const ENTRY_BYTES: usize = 128;
/// A pixel's channels are stored in units of this size.
pub const ATOM_BYTES: usize = 32;

/// What a convolution asks of the buffer. Height, output channels, stride and padding play no part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    /// Of the whole input, whatever the groups.
    pub channels: usize,
    pub width: usize,
    pub kernel: [usize; 2],
    pub vertical_dilation: usize,
    pub precision: Precision,
}

/// How many of the convolution buffer's 16 banks a layer needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Banks {
    pub data: usize,
    /// For one kernel.
    pub weights: usize,
    /// For 16 kernels in FP16, or 32 in INT8.
    pub kernel_group: usize,
}

impl Banks {
    /// Above 16, the layer is refused.
    pub fn published(self) -> usize {
        self.data + self.weights
    }

    /// Above 16, a convolution is at risk. Never less than [`Self::published`].
    pub fn strict(self) -> usize {
        self.data + self.kernel_group
    }
}

impl Demand {
    pub fn new(channels: usize, width: usize, window: &Window, precision: Precision) -> Self {
        Self { channels, width, kernel: window.kernel, vertical_dilation: window.dilation[0], precision }
    }

    /// `None` unless the layer is a convolution, or a dense layer, whose kernel is its whole input.
    pub fn of(layer: &Layer, precision: Precision) -> Option<Self> {
        let &[_, channels, height, width] = layer.input() else { return None };
        let window = match layer.kind {
            Kind::Conv(conv) => conv.window,
            Kind::Dense => Window::new([height.max(1), width]),
            _ => return None,
        };
        Some(Self::new(channels, width, &window, precision))
    }

    pub fn rows(self) -> usize {
        (self.kernel[0] - 1) * self.vertical_dilation + 1
    }

    pub fn banks(self) -> Banks {
        let taps = self.channels * self.kernel[0] * self.kernel[1];
        let atoms = (self.channels * self.precision.bytes()).div_ceil(ATOM_BYTES);
        let row_entries = (atoms * self.width).div_ceil(ENTRY_BYTES / ATOM_BYTES);
        Banks {
            data: row_entries.saturating_mul(self.rows()).div_ceil(BANK_BYTES / ENTRY_BYTES),
            weights: (taps * self.precision.bytes()).div_ceil(BANK_BYTES),
            kernel_group: (taps * ATOM_BYTES).div_ceil(BANK_BYTES),
        }
    }

    /// The most channels, up to the present number, with which `count` stays within the buffer.
    pub fn most_channels(self, count: fn(Banks) -> usize) -> Option<usize> {
        largest(self.channels, count, |channels| Self { channels, ..self })
    }

    pub fn most_width(self, count: fn(Banks) -> usize) -> Option<usize> {
        largest(self.width, count, |width| Self { width, ..self })
    }

    pub fn most_dilation(self, count: fn(Banks) -> usize) -> Option<usize> {
        largest(self.vertical_dilation, count, |vertical_dilation| Self { vertical_dilation, ..self })
    }
}

/// A bisection: no count falls as a measure grows.
fn largest(present: usize, count: fn(Banks) -> usize, with: impl Fn(usize) -> Demand) -> Option<usize> {
    let (mut passes, mut fails) = (0, present + 1);
    while fails - passes > 1 {
        let middle = passes.midpoint(fails);
        if count(with(middle).banks()) <= BANKS { passes = middle } else { fails = middle }
    }
    (passes > 0).then_some(passes)
}
