//! What a layer asks of the hardware, counted from its shapes. Nothing here is fitted.
//!
//! Counts are `f64`, since the products of a refused layer's sizes may overflow an integer.

use tenon_dla_rules::buffer::ATOM_BYTES;
use tenon_dla_rules::{Chip, Context, Kind, Layer, Precision};
use tenon_ir::{Binary, Unary};

/// Elements in a cycle, from the open NVDLA's `nv_full.spec`, which is taken to describe Xavier.
const LINEAR_RATE: f64 = 16.0;
const TABLE_AND_PAIR_RATE: f64 = 4.0;
const WINDOW_BYTE_RATE: f64 = 8.0;

/// Orin has nothing to gain from 2:4 weights up to this many input channels.
const DENSE_ONLY_CHANNELS: f64 = 64.0;
/// The picture formats keep this many channels for each pixel.
const PICTURE_LANES: f64 = 4.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Work {
    pub multiply_adds: f64,
    /// Cycles of the DLA's multiplier array, part-filled ones included.
    pub array_cycles: f64,
    pub can_be_sparse: bool,
    /// Cycles of the units for pooling and single elements, at Xavier's rates.
    pub element_cycles: f64,
    /// Weights and tensors that the DLA reads from main memory.
    pub dla_read_bytes: f64,
    pub dla_written_bytes: f64,
    pub gpu_read_bytes: f64,
    pub gpu_written_bytes: f64,
}

/// What the multiplier array takes in one cycle.
struct Array {
    channels: f64,
    kernels: f64,
    pixels: f64,
    /// Whether it takes a kernel's whole row at once from a picture of few channels.
    has_picture_mode: bool,
    /// Xavier's rates on MobileNets are those of a grouped convolution run as a full one with zeros in its weights.
    skips_other_groups: bool,
}

impl Array {
    /// Xavier's are those of the open NVDLA. Orin's are inferred from its peak rate and from timings of single layers.
    fn of(cx: &Context) -> Self {
        let (channels, kernels, pixels, has_picture_mode) = match (cx.target.chip(), cx.precision) {
            (Chip::Xavier, Precision::Int8) => (64.0, 32.0, 1.0, true),
            (Chip::Xavier, _) => (64.0, 16.0, 1.0, true),
            (_, Precision::Int8) => (64.0, 64.0, 2.0, true),
            _ => (32.0, 8.0, 1.0, false),
        };
        Self { channels, kernels, pixels, has_picture_mode, skips_other_groups: cx.target.chip() == Chip::Orin }
    }
}

/// A convolution, or what can be run as one.
struct Product {
    positions: f64,
    kernel: [f64; 2],
    channels: f64,
    kernels: f64,
    groups: f64,
}

impl Product {
    fn of(layer: &Layer) -> Option<Self> {
        let ([_, channels, height, width], [_, kernels, ..]) = (picture(layer.input()), picture(&layer.output));
        let positions = |shape: &[usize], depth: f64| elements(shape) / depth.max(1.0);
        let windowed = |positions, kernel: [usize; 2], groups: usize| Self {
            positions,
            kernel: kernel.map(|it| it as f64),
            channels,
            kernels,
            groups: groups.max(1) as f64,
        };
        let outputs = positions(&layer.output, kernels);
        Some(match &layer.kind {
            Kind::Conv(conv) => windowed(outputs, conv.window.kernel, conv.groups),
            Kind::Deconv(deconv) => windowed(positions(layer.input(), channels), deconv.window.kernel, deconv.groups),
            Kind::Dense => Self { kernel: [height, width], ..windowed(outputs, [1, 1], 1) },
            Kind::MatMul => {
                let kernels = picture(&layer.output)[3];
                Self { channels: width, kernels, ..windowed(positions(&layer.output, kernels), [1, 1], 1) }
            }
            _ => return None,
        })
    }

    fn multiply_adds(&self) -> f64 {
        self.positions * self.kernel[0] * self.kernel[1] * self.channels / self.groups * self.kernels
    }

    fn cycles(&self, array: &Array, reads_picture: bool) -> f64 {
        // Small groups share the array, which then takes the channels of them all.
        let groups_at_once = match array.skips_other_groups {
            true => (array.kernels * self.groups / self.kernels.max(1.0)).ceil().min(self.groups),
            false => self.groups,
        };
        let row = match reads_picture {
            true => (self.kernel[1] * PICTURE_LANES / array.channels).ceil(),
            false => self.kernel[1] * (self.channels / self.groups * groups_at_once / array.channels).ceil(),
        };
        (self.positions / array.pixels).ceil() * self.kernel[0] * row * (self.kernels / array.kernels).ceil()
    }
}

impl Work {
    /// `is_first` says that the layer reads the network's input, which may then be in a picture format.
    pub fn of(layer: &Layer, is_first: bool, cx: &Context) -> Self {
        let (array, element_bytes) = (Array::of(cx), cx.precision.bytes() as f64);
        let [pictures, channels, ..] = picture(layer.input());
        let is_picture = is_first && matches!(layer.kind, Kind::Conv(_)) && channels <= PICTURE_LANES;
        let operands = |is_constant| layer.inputs.iter().filter(move |input| input.is_constant == is_constant);
        let [weights, tensors] = [true, false].map(|it| operands(it).map(|it| elements(&it.shape)).sum::<f64>());
        let dla_tensor_bytes = match is_picture {
            true => tensors / channels.max(1.0) * PICTURE_LANES * element_bytes,
            false => operands(false).map(|input| spilled_bytes(&input.shape, cx)).sum(),
        };
        // Only a dense layer runs a batch together. Any other reads its weights again for each picture.
        let weight_reads = if layer.kind == Kind::Dense { 1.0 } else { pictures };
        let product = Product::of(layer);
        let of_product = |count: &dyn Fn(&Product) -> f64| product.as_ref().map_or(0.0, count);
        Self {
            multiply_adds: of_product(&Product::multiply_adds),
            array_cycles: of_product(&|product| product.cycles(&array, is_picture && array.has_picture_mode)),
            can_be_sparse: (cx.target.chip(), cx.precision) == (Chip::Orin, Precision::Int8)
                && of_product(&|product| product.channels / product.groups) > DENSE_ONLY_CHANNELS,
            element_cycles: element_cycles(layer, cx),
            dla_read_bytes: weights * element_bytes * weight_reads + dla_tensor_bytes,
            dla_written_bytes: spilled_bytes(&layer.output, cx),
            gpu_read_bytes: (weights + tensors) * element_bytes,
            gpu_written_bytes: elements(&layer.output) * element_bytes,
        }
    }

    /// The GPU's copy of a tensor between the DLA's format and another, whose elements take `other_bytes`.
    pub fn conversion(shape: &[usize], other_bytes: usize, cx: &Context) -> Self {
        Self {
            gpu_read_bytes: stored_elements(shape, cx) * cx.precision.bytes() as f64,
            gpu_written_bytes: elements(shape) * other_bytes as f64,
            ..Self::default()
        }
    }

    pub fn dla_bytes(&self) -> f64 {
        self.dla_read_bytes + self.dla_written_bytes
    }

    /// Takes in a layer that works on each result before it is stored, so that it is neither written nor read back.
    pub fn fuse(&mut self, next: Self) {
        self.element_cycles = self.element_cycles.max(next.element_cycles);
        self.dla_read_bytes += (next.dla_read_bytes - self.dla_written_bytes).max(0.0);
        self.gpu_read_bytes += (next.gpu_read_bytes - self.gpu_written_bytes).max(0.0);
        (self.dla_written_bytes, self.gpu_written_bytes) = (next.dla_written_bytes, next.gpu_written_bytes);
    }
}

/// Whether a layer only renames memory: on the DLA, a concatenation's producers write into their places in it.
pub(super) fn is_free_on_dla(layer: &Layer, cx: &Context) -> bool {
    let fills_atoms = |shape: &[usize]| picture(shape)[1] % lanes(cx) == 0.0;
    match layer.kind {
        Kind::Concat { .. } => layer.inputs.iter().rev().skip(1).all(|input| fills_atoms(&input.shape)),
        _ => layer.is_unit_reshape(),
    }
}

fn element_cycles(layer: &Layer, cx: &Context) -> f64 {
    let (read, written) = (stored_elements(layer.input(), cx), stored_elements(&layer.output, cx));
    match &layer.kind {
        Kind::Conv(_) | Kind::Deconv(_) | Kind::Dense | Kind::MatMul | Kind::Scale { .. } => written / LINEAR_RATE,
        Kind::Unary(Unary::Relu | Unary::Clip { .. } | Unary::LeakyRelu { .. }) => written / LINEAR_RATE,
        Kind::Elementwise(op) if layer.has_constant() && *op != Binary::Div => written / LINEAR_RATE,
        Kind::Concat { .. } | Kind::Slice(_) | Kind::Pad(_) | Kind::Resize { .. } => written / LINEAR_RATE,
        Kind::Pool(_) | Kind::Lrn { .. } | Kind::Reduce { .. } => {
            read.max(written) * cx.precision.bytes() as f64 / WINDOW_BYTE_RATE
        }
        // A maximum, a sum of exponentials and a division; or unpacking atoms, moving the elements and packing them.
        Kind::Softmax { .. } | Kind::Reshape { .. } | Kind::Transpose(_) => {
            3.0 * read.max(written) / TABLE_AND_PAIR_RATE
        }
        _ => written / TABLE_AND_PAIR_RATE,
    }
}

/// A tensor stays on the chip if one picture of it takes at most half the SRAM, which must also hold the next.
fn spilled_bytes(shape: &[usize], cx: &Context) -> f64 {
    let bytes = stored_elements(shape, cx) * cx.precision.bytes() as f64;
    if bytes <= picture(shape)[0] * cx.target.pools().sram as f64 / 2.0 { 0.0 } else { bytes }
}

/// With the channels rounded up to whole atoms.
fn stored_elements(shape: &[usize], cx: &Context) -> f64 {
    let [pictures, channels, height, width] = picture(shape);
    pictures * (channels / lanes(cx)).ceil() * lanes(cx) * height * width
}

fn lanes(cx: &Context) -> f64 {
    (ATOM_BYTES / cx.precision.bytes()) as f64
}

fn elements(shape: &[usize]) -> f64 {
    shape.iter().map(|&extent| extent as f64).product()
}

/// Any shape as N, C, H, W.
fn picture(shape: &[usize]) -> [f64; 4] {
    let from_end = |back: usize| shape.len().checked_sub(back).map_or(1.0, |axis| shape[axis] as f64);
    [elements(&shape[..shape.len().saturating_sub(3)]), from_end(3), from_end(2), from_end(1)]
}
