//! The layouts in which the DLA reads and writes a network's tensors with no help from the GPU.

use serde::Serialize;

use crate::buffer::ATOM_BYTES;
use crate::{Chip, Precision, Target};

/// The most groups of a convolution that reads a picture in [`IoFormat::Chw4`].
const CHW4_GROUPS: usize = 4;
const LINEAR_ROW_BYTES: usize = 64;

/// Serialised under trtexec's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IoFormat {
    Chw16,
    Chw32,
    DlaLinear,
    DlaHwc4,
    /// What served for pictures before `DlaHwc4`.
    Chw4,
}

/// One tensor in one format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Binding {
    pub format: IoFormat,
    pub precision: Precision,
    pub bytes: usize,
    /// Bytes that hold no element, and must be zero.
    pub padding_bytes: usize,
    /// The channels that lie side by side at each pixel.
    pub lanes: usize,
    /// In bytes: from one picture, block of `lanes` channels, row and pixel to the next.
    pub strides: [usize; 4],
    #[serde(skip)]
    shape: [usize; 4],
}

impl IoFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chw16 => "chw16",
            Self::Chw32 => "chw32",
            Self::DlaLinear => "dla_linear",
            Self::DlaHwc4 => "dla_hwc4",
            Self::Chw4 => "chw4",
        }
    }

    /// The format of the tensors inside a subgraph.
    #[doc(hidden)]
    pub fn native(precision: Precision) -> Self {
        if precision == Precision::Fp16 { Self::Chw16 } else { Self::Chw32 }
    }

    /// The native format, then the others. `conv_groups` is given for an input that only convolutions read.
    #[doc(hidden)]
    pub fn choices(target: Target, precision: Precision, channels: usize, conv_groups: Option<usize>) -> Vec<Self> {
        let has_dla_formats = target.since(8, 0);
        let picture = conv_groups.and_then(|groups| match has_dla_formats {
            true => matches!(channels, 1 | 3 | 4).then_some(Self::DlaHwc4),
            false => (channels <= 4 && groups <= CHW4_GROUPS).then_some(Self::Chw4),
        });
        [Some(Self::native(precision)), has_dla_formats.then_some(Self::DlaLinear), picture]
            .into_iter()
            .flatten()
            .collect()
    }

    #[doc(hidden)]
    pub fn bind(self, shape: [usize; 4], chip: Chip, precision: Precision) -> Binding {
        let [batch, channels, height, width] = shape;
        let (lanes, row_alignment) = match self {
            Self::Chw16 => (16, 1),
            Self::Chw32 => (32, 1),
            Self::DlaLinear => (1, LINEAR_ROW_BYTES),
            Self::DlaHwc4 => (if channels == 1 { 1 } else { 4 }, if chip == Chip::Orin { 64 } else { ATOM_BYTES }),
            Self::Chw4 => (4, ATOM_BYTES),
        };
        let pixel = lanes * precision.bytes();
        let row = (width * pixel).next_multiple_of(row_alignment);
        let strides = [channels.div_ceil(lanes) * height * row, height * row, row, pixel];
        let bytes = batch * strides[0];
        let padding_bytes = bytes - shape.iter().product::<usize>() * precision.bytes();
        Binding { format: self, precision, bytes, padding_bytes, lanes, strides, shape }
    }
}

impl Binding {
    /// As trtexec's `--inputIOFormats` and `--outputIOFormats` take it.
    pub fn spelling(&self) -> String {
        format!("{}:{}", self.precision, self.format.name())
    }

    /// Lays out dense NCHW elements of the binding's precision. `None` if there are too few or too many.
    pub fn pack(&self, dense: &[u8]) -> Option<Vec<u8>> {
        let size = self.precision.bytes();
        (dense.len() == self.bytes - self.padding_bytes).then(|| {
            let mut packed = vec![0; self.bytes];
            for (offset, element) in self.offsets().zip(dense.chunks(size)) {
                packed[offset..offset + size].copy_from_slice(element);
            }
            packed
        })
    }

    /// The inverse of [`Self::pack`].
    pub fn unpack(&self, packed: &[u8]) -> Option<Vec<u8>> {
        let element = |offset| &packed[offset..offset + self.precision.bytes()];
        (packed.len() == self.bytes).then(|| self.offsets().flat_map(element).copied().collect())
    }

    /// Where each element lies, in NCHW order.
    fn offsets(&self) -> impl Iterator<Item = usize> {
        let ([_, channels, height, width], [picture, block, row, pixel]) = (self.shape, self.strides);
        (0..self.shape.iter().product()).map(move |index: usize| {
            let (plane, y, x) = (index / (height * width), index / width % height, index % width);
            let (n, c) = (plane / channels, plane % channels);
            n * picture + c / self.lanes * block + y * row + x * pixel + c % self.lanes * self.precision.bytes()
        })
    }
}
