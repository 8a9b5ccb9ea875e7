//! An optimised graph as a list of kernel launches over one arena of memory.

use std::ops::Range;

use tenon_ir::{
    Binary, Custom, DType, Epilogue, Grid, Lrn, Pool, PoolKind, Reduction, Resize, Result, RoiAlign, Suppress, Tensor,
    ValueId, Window,
};

use crate::{Convolution, Executor, Precision, View, merged_loops};

/// What a back end asks of the planner.
#[derive(Clone, Copy, Debug)]
pub struct Layouts {
    pub precision: Precision,
    /// How FP16 tensors are stored between steps.
    pub half: DType,
    /// How tensors on a grid are stored: as `i8` or `u8`.
    pub byte: fn(Grid) -> DType,
    /// The distance between pixels, in elements, for a picture with this many channels of a type.
    pub pitch: fn(usize, DType) -> usize,
    /// Whether convolution, pooling and LRN can write any strides and float type, not only their own.
    pub pictures_write_anywhere: bool,
    /// An ungrouped FP16 convolution can read an FP32 picture of up to this many channels as it lies, in any layout.
    pub converted_channels: usize,
    /// Whether to spare passes over memory by joining sums and products: to a normalisation, to a resize, and to a gate.
    pub fuses_arithmetic: bool,
    /// Whether convolutions that read a picture alike become one.
    pub merges_siblings: bool,
    /// Whether there is a kernel for [`Work::Attention`] on heads of this size.
    pub attends: fn(Precision, usize) -> bool,
    /// Whether there is a kernel for a step with [`Step::parts`], which is quicker than they are.
    pub joins: fn(&Step) -> bool,
    /// Whether a step gains by running beside others that it does not depend on, if any can.
    pub overlaps: Option<fn(&Step) -> bool>,
    /// How much freed memory may wait for a tensor of the same size. Threads share two such tensors out alike, so each
    /// writes lines that it already owns, and takes none from another core's cache.
    pub kept_bytes: usize,
    /// Whether to drop the zero weights that spell out a dilation, which would make NaN of an infinite input.
    pub skips_zero_taps: bool,
}

/// The first five read a channels-last picture, but see `converted_channels`. The others take any strides.
///
/// Convolution and pooling sum in integers if their input lies on a grid, and only then can their other views. Resizing,
/// copies and binary operators on real numbers take any mix. No other step meets a grid.
#[derive(Clone, Debug)]
pub enum Work {
    /// The second input, if any, is the residual, which is channels-last too.
    Conv(Box<Convolution>),
    Pool(Pool),
    /// It may have a residual too.
    Resize(Resize),
    Lrn(Lrn),
    RoiAlign(RoiAlign),
    /// `[.., m, k]` by `[.., k, n]`, with the leading axes already broadcast.
    MatMul,
    /// `softmax(scale * queries x keys' + mask) x values`, with the leading axes already broadcast. The first three
    /// inputs have one query, key or value on each row, in the storage of the step's precision. The mask is optional.
    Attention {
        scale: f32,
    },
    Softmax {
        axis: usize,
    },
    /// Over the axes on which the output has extent 1.
    Reduce(Reduction),
    /// Converts between any types and layouts. An epilogue makes it a unary operator.
    Copy,
    /// Both inputs are already broadcast.
    Binary(Binary),
    /// All three inputs are already broadcast.
    Select,
    Gather {
        axis: usize,
    },
    /// Inputs: the updates, and the indices broadcast to their shape. The output already holds the data.
    Scatter(Option<Binary>),
    /// Any second and third input are constants, already broadcast, by which the result is multiplied and shifted.
    Normalize {
        axis: usize,
        epsilon: f32,
        centre: bool,
    },
    CumulativeSum {
        axis: usize,
    },
    /// The workspace has 16 bytes for each element of the first input.
    ArgSort {
        axis: usize,
        descending: bool,
    },
    /// Inputs: the scores, and the boxes broadcast over the classes. The workspace is as for `ArgSort`.
    Suppress(Suppress),
    /// The input and the output are the bytes of all the layer's inputs and outputs.
    Custom(Box<Custom>),
}

#[derive(Clone, Debug)]
pub struct Step {
    pub work: Work,
    pub inputs: Vec<View>,
    /// Never empty, and shares no element with an input.
    pub output: View,
    /// Memory that only this step uses. Of three `parts` it is the last one's input, which only
    /// [`Executor::run_step`] must store: checks then need not compute three layers for each element.
    pub workspace: Option<View>,
    pub epilogue: Epilogue,
    /// The source layers that the step computes or serves. Never empty.
    pub layers: Vec<String>,
    /// If the back end [`Layouts::joins`] steps, each that this one stands for. What one passes to the next has no
    /// place in the arena. `work`, `epilogue` and any residual are those of the last convolution among them.
    pub parts: Vec<Step>,
    /// Whether it continues a wave: a run of steps that may all work at once, since none touches what another writes.
    pub is_beside_previous: bool,
}

impl Step {
    /// One word, with which the names of its tactics begin.
    pub fn kind(&self) -> &'static str {
        match &self.work {
            Work::Conv(conv) => conv.kind,
            Work::Pool(_) => "pool",
            Work::Resize(_) => "resize",
            Work::Lrn(_) => "lrn",
            Work::MatMul => "matmul",
            Work::Attention { .. } => "attention",
            Work::Softmax { .. } => "softmax",
            Work::Reduce(_) => "reduce",
            Work::Copy if !self.activates() => "copy",
            Work::Copy | Work::Binary(_) | Work::Select => "elementwise",
            Work::Gather { .. } => "gather",
            Work::Scatter(_) => "scatter",
            Work::RoiAlign(_) => "roi_align",
            Work::Normalize { .. } => "normalize",
            Work::CumulativeSum { .. } => "cumulative_sum",
            Work::ArgSort { .. } => "sort",
            Work::Suppress(_) => "suppress",
            Work::Custom(_) => "custom",
        }
    }

    /// The name of a tactic that is the only one of its sort.
    pub fn special_name(&self) -> String {
        let bytes = if self.views().any(|view| view.grid.is_some()) { ".int8" } else { "" };
        format!("{}{bytes}{}", self.kind(), if matches!(self.work, Work::Conv(_)) { ".depthwise" } else { "" })
    }

    /// Everything that the step reads or writes.
    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(&self.workspace).chain([&self.output])
    }

    /// Whether it only takes the maximum of each 2 by 2 pixels, with none left over at an edge.
    pub fn halves(&self) -> bool {
        let window = Window { stride: [2; 2], ..Window::new([2; 2]) };
        matches!(self.work, Work::Pool(pool) if pool.kind == PoolKind::Max && pool.window == window)
            && self.epilogue.is_empty()
            && (2..4).all(|axis| self.inputs[0].shape[axis] == 2 * self.output.shape[axis])
    }

    /// Whether it only applies an activation.
    pub fn activates(&self) -> bool {
        matches!(self.work, Work::Copy) && !self.epilogue.is_empty()
    }

    /// Whether a reduction, softmax or normalisation combines the elements along this axis.
    pub fn reduces(&self, axis: usize) -> bool {
        match self.work {
            Work::Softmax { axis: own } | Work::Normalize { axis: own, .. } => axis == own,
            _ => self.output.shape[axis] == 1,
        }
    }

    /// The strides of a gather's data and indices along the axes of its output.
    pub fn gather_strides(&self, axis: usize) -> [Vec<isize>; 2] {
        let (data, indices) = (&self.inputs[0].strides, &self.inputs[1].strides);
        let (before, after) = (&data[..axis], &data[axis + 1..]);
        [
            [before, &vec![0; indices.len()], after].concat(),
            [&vec![0; before.len()][..], indices, &vec![0; after.len()]].concat(),
        ]
    }

    /// Multiply-adds, for the steps that are sums of products.
    pub fn multiply_adds(&self) -> usize {
        match &self.work {
            _ if !self.parts.is_empty() => self.parts.iter().map(Self::multiply_adds).fold(0, usize::saturating_add),
            Work::Conv(conv) => conv.multiply_adds().saturating_mul(self.output.shape[0]),
            Work::MatMul => self.output.elements() * self.inputs[0].shape.last().unwrap_or(&1),
            Work::Attention { .. } => {
                let keys = &self.inputs[1].shape;
                (self.inputs[0].elements() + self.output.elements()).saturating_mul(keys[keys.len() - 2])
            }
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// An input or output of the network: row-major, in the model's type, and never reused.
    Port,
    /// Written once, when a context is made.
    Constant(Tensor),
    /// Shares memory with buffers that are not in use at the same time.
    Scratch,
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub role: Role,
    /// Whether it holds floats of the engine's reduced precision, even if the back end stores them wider.
    pub reduced: bool,
    pub bytes: usize,
    /// From the start of the arena; a multiple of [`Plan::ALIGNMENT`].
    pub start: usize,
}

/// A value of the graph that can be read once `steps_done` steps have run, and until the next one does.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub steps_done: usize,
    pub value: ValueId,
    pub view: View,
    /// The power of two by which the value is divided in memory.
    pub shift: u8,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The lowest in which any step holds real numbers.
    pub precision: Precision,
    pub steps: Vec<Step>,
    pub buffers: Vec<Buffer>,
    /// Each view is a whole buffer.
    pub inputs: Vec<View>,
    pub outputs: Vec<View>,
    /// In the order in which they can be read.
    pub checkpoints: Vec<Checkpoint>,
    pub arena_bytes: usize,
}

impl Plan {
    pub const ALIGNMENT: usize = 256;
    /// Integer kernels read channels four at a time, so this much past a tensor on a grid belongs to its buffer.
    pub const BYTE_SLACK: usize = 3;

    /// Bytes from the start of the arena to the view's element whose coordinates are all 0.
    pub fn address(&self, view: &View) -> usize {
        self.buffers[view.buffer].start + view.offset * view.dtype.size()
    }

    /// The bytes of the arena from the first that the view touches to the last.
    pub fn byte_range(&self, view: &View) -> Range<usize> {
        let (start, span) = (self.buffers[view.buffer].start, view.span());
        start + span.start * view.dtype.size()..start + span.end * view.dtype.size()
    }

    /// The elements of a view that lies on no grid, in the order of memory.
    pub fn read_unordered(&self, executor: &mut dyn Executor, view: &View) -> Result<Vec<f32>> {
        let (span, axes) = (view.span(), view.memory_order());
        let all = Tensor::from_bytes(view.dtype, &[span.len()], executor.read_arena(self.byte_range(view))?)?;
        let (all, view) = (all.to_f32(), view.transposed(&axes));
        let runs = merged_loops(&view.shape, &(0..axes.len()).collect::<Vec<_>>(), &[&view.strides]);
        let run = runs.last().filter(|inner| inner.strides[0] == 1).map_or(1, |inner| inner.extent.max(1));
        let mut values = Vec::with_capacity(view.elements());
        (0..view.elements())
            .step_by(run)
            .for_each(|index| values.extend_from_slice(&all[view.locate(index) - span.start..][..run]));
        Ok(values)
    }

    /// What a new arena must hold, as pairs of an address and data.
    pub fn constants(&self) -> impl Iterator<Item = (usize, &[u8])> {
        self.buffers.iter().filter_map(|buffer| match &buffer.role {
            Role::Constant(tensor) => Some((buffer.start, tensor.bytes())),
            _ => None,
        })
    }
}
