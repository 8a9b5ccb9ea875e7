//! One form for convolutions, deconvolutions and dense layers, so that one kernel serves all three.
//!
//! A deconvolution of stride `s` is `s * s` small convolutions, its phases, each of which fills every `s`th pixel.

mod stacking;

use std::collections::HashMap;
use std::ops::Range;

use tenon_ir::{DType, Integer, Op, Tensor, Window};

use crate::{Plan, Precision, View, Work};

/// One axis of a phase. Its position `j` is output pixel `origin + j * output_step`, and tap `t` of that
/// reads input pixel `j * input_step + first_offset + t * offset_step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PhaseAxis {
    pub origin: usize,
    pub positions: usize,
    /// May be 0, which leaves only the bias.
    pub taps: usize,
    pub first_offset: isize,
    pub offset_step: usize,
    first_weight: usize,
    weight_step: isize,
}

impl PhaseAxis {
    pub fn offset(&self, tap: usize) -> isize {
        self.first_offset + (tap * self.offset_step) as isize
    }

    /// The taps of a position that fall inside an input of this extent.
    #[inline]
    pub fn taps_inside(&self, position: usize, input_step: usize, extent: usize) -> Range<usize> {
        let first = (position * input_step) as isize + self.first_offset;
        let taps_below = |limit: isize| ((limit - first).max(0) as usize).div_ceil(self.offset_step).min(self.taps);
        taps_below(0)..taps_below(extent as isize)
    }

    /// The positions whose taps all fall inside an input of this extent.
    pub fn interior(&self, input_step: usize, extent: usize) -> Range<usize> {
        let positions_below = |limit: isize| (limit.max(0) as usize).div_ceil(input_step).min(self.positions);
        let start = positions_below(-self.first_offset);
        start..positions_below(extent as isize - self.offset(self.taps.saturating_sub(1))).max(start)
    }

    /// `taps` are evenly spaced pairs of an input offset and a kernel position, by rising offset.
    fn new(origin: usize, positions: usize, taps: impl Iterator<Item = (isize, usize)>) -> Self {
        let taps: Vec<_> = taps.collect();
        let first = taps.first().copied().unwrap_or_default();
        let second = taps.get(1).copied().unwrap_or((first.0 + 1, first.1));
        let (offset_step, weight_step) = ((second.0 - first.0) as usize, second.1 as isize - first.1 as isize);
        Self {
            origin,
            positions,
            taps: taps.len(),
            first_offset: first.0,
            offset_step,
            first_weight: first.1,
            weight_step,
        }
    }

    /// Without the taps at either end that only ever read padding.
    fn trimmed(self, input_step: usize, extent: usize) -> Self {
        let reach = ((self.positions - 1) * input_step) as isize;
        let weight = |tap: usize| self.first_weight.wrapping_add_signed(tap as isize * self.weight_step);
        let taps = (0..self.taps).map(|tap| (self.offset(tap), weight(tap)));
        Self::new(self.origin, self.positions, taps.filter(|&(at, _)| at + reach >= 0 && at < extent as isize))
    }
}

/// Rows, then columns.
pub type Phase = [PhaseAxis; 2];

#[derive(Clone, Debug)]
pub struct Convolution {
    /// `conv`, `deconv` or `dense`.
    pub kind: &'static str,
    pub groups: usize,
    /// Input channels in each group.
    pub depth: usize,
    /// Output channels in each group.
    pub width: usize,
    pub input_step: [usize; 2],
    pub output_step: [usize; 2],
    pub phases: Vec<Phase>,
    /// With the taps that only read padding.
    whole_phases: Vec<Phase>,
    /// As the graph has them. Back ends pack `stored_weights` and `stored_bias` when an engine is loaded.
    pub(crate) weights: Tensor,
    pub(crate) bias: Tensor,
    pub precision: Precision,
    /// The powers of two by which the input and the output are divided in memory.
    pub(crate) shifts: [i32; 2],
    /// If the sums are of integers, what makes a real number of each output channel's.
    pub multipliers: Option<Vec<f32>>,
    /// The stored number that stands for an input of 0.
    pub zero: i32,
    /// Between the weights of neighbouring output channels of a group.
    pub width_stride: usize,
    /// Between the weights of neighbouring input channels.
    pub depth_stride: usize,
    kernel: [usize; 2],
}

/// Meaningful only while its convolution lives.
#[derive(PartialEq, Eq, Hash)]
pub struct WeightsKey {
    addresses: [usize; 2],
    sizes: [usize; 5],
    kernel: [usize; 2],
    shifts: [i32; 2],
    taps: Vec<(usize, usize, isize)>,
    precision: Precision,
    zero: i32,
    /// Their bits. They follow the input's scale, so tied weights need not share them.
    multipliers: Vec<u32>,
}

impl Convolution {
    /// `input` and `output` are pictures. A dense layer's rows are the pixels of a picture one pixel high.
    pub(crate) fn new(
        op: &Op,
        input: &View,
        output: &View,
        [weights, bias]: [Tensor; 2],
        precision: Precision,
        shifts: [i32; 2],
        skips_zero_taps: bool,
    ) -> Self {
        let multipliers = if let Op::Integer(integer) = op { Some(integer.multipliers.clone()) } else { None };
        let (op, zero, input, output) = (op.inner(), input.zero(), &input.shape, &output.shape);
        let (window, groups) = match op {
            Op::Conv(conv) => (conv.window, conv.groups),
            Op::Deconv(deconv) => (deconv.window, deconv.groups),
            _ => (Window::new([1, 1]), 1),
        };
        let spreads = matches!(op, Op::Deconv(_));
        let spacing = |axis| if skips_zero_taps { tap_spacing(&weights, &window, axis) } else { 1 };
        let [rows, columns] = [0, 1].map(|axis| match spreads {
            true => spreading_phases(&window, axis, output[2 + axis]),
            false => vec![gathering_phase(&window, axis, output[2 + axis], spacing(axis))],
        });
        let input_step = if spreads { [1; 2] } else { window.stride };
        let whole_phases: Vec<_> =
            rows.iter().flat_map(|&row| columns.iter().map(move |&column| [row, column])).collect();
        let trim = |phase: &Phase| [0, 1].map(|axis| phase[axis].trimmed(input_step[axis], input[2 + axis]));
        let (depth, width, area) = (input[1] / groups, output[1] / groups, window.kernel[0] * window.kernel[1]);
        let inputs_outermost = spreads || matches!(op, Op::MatMul { transpose_b: false });
        Self {
            kind: if matches!(op, Op::MatMul { .. }) { "dense" } else { op.name() },
            groups,
            depth,
            width,
            input_step,
            output_step: if spreads { window.stride } else { [1; 2] },
            phases: whole_phases.iter().map(trim).collect(),
            whole_phases,
            weights,
            bias,
            precision,
            shifts,
            multipliers,
            zero,
            width_stride: if inputs_outermost { area } else { depth * area },
            depth_stride: if inputs_outermost { width * area } else { area },
            kernel: window.kernel,
        }
    }

    /// The position in `weights` of a group's first input and output channel at a tap, counted along the rows.
    pub fn weight_start(&self, group: usize, [rows, columns]: &Phase, tap: usize) -> usize {
        let along =
            |axis: &PhaseAxis, tap: usize| axis.first_weight.wrapping_add_signed(tap as isize * axis.weight_step);
        let (y, x) = (along(rows, tap / columns.taps), along(columns, tap % columns.taps));
        (group * self.depth * self.width * self.kernel[0] + y) * self.kernel[1] + x
    }

    /// Steps with equal keys use the same numbers in the same order, so they can share one packed copy.
    pub fn weights_key(&self) -> WeightsKey {
        let taps = self.phases.iter().flatten().map(|axis| (axis.taps, axis.first_weight, axis.weight_step));
        WeightsKey {
            addresses: [&self.weights, &self.bias].map(|tensor| tensor.bytes().as_ptr().addr()),
            sizes: [self.groups, self.depth, self.width, self.width_stride, self.depth_stride],
            kernel: self.kernel,
            shifts: self.shifts,
            taps: taps.collect(),
            precision: self.precision,
            zero: self.zero,
            multipliers: self.multipliers.iter().flatten().map(|multiplier| multiplier.to_bits()).collect(),
        }
    }

    pub fn weight_count(&self) -> usize {
        self.weights.ty().elements()
    }

    pub fn is_depthwise(&self) -> bool {
        self.depth == 1 && self.width == 1
    }

    /// Whether FP32 holds every sum of integers exactly, if there are any.
    pub fn sums_exactly_in_floats(&self) -> bool {
        self.multipliers.is_none() || self.kernel[0] * self.kernel[1] * self.depth <= Integer::MAX_TERMS / 128
    }

    /// Multiply-adds for one picture, counting taps that fall in the padding.
    pub fn multiply_adds(&self) -> usize {
        let taps = |[rows, columns]: &Phase| rows.positions * rows.taps * columns.positions * columns.taps;
        self.phases.iter().map(taps).sum::<usize>().saturating_mul(self.groups * self.depth * self.width)
    }
}

/// Small pictures leave some taps unused. Where the plans of one engine differ in that, this gives each all its taps,
/// so that they can still share one packed copy of the weights.
pub fn align_taps(plans: &mut [Plan]) {
    let mut uses: HashMap<_, Vec<&mut Convolution>> = HashMap::new();
    // The back end agreed to join steps as they are.
    for step in plans.iter_mut().flat_map(|plan| &mut plan.steps).filter(|step| step.parts.is_empty()) {
        if let Work::Conv(conv) = &mut step.work {
            uses.entry(conv.weights_key().addresses).or_default().push(conv);
        }
    }
    for convs in uses.into_values().filter(|convs| convs.iter().any(|c| c.weights_key() != convs[0].weights_key())) {
        convs.into_iter().for_each(|conv| conv.phases.clone_from(&conv.whole_phases));
    }
}

/// The one phase of a window that slides over the picture shape `input` to give `output`.
pub fn window_phase(window: &Window, input: &[usize], output: &[usize]) -> Phase {
    [0, 1].map(|axis| gathering_phase(window, axis, output[2 + axis], 1).trimmed(window.stride[axis], input[2 + axis]))
}

/// Some converters write a dilation as zeros between the taps. This is that dilation, or else 1.
fn tap_spacing(weights: &Tensor, window: &Window, axis: usize) -> usize {
    let [height, width] = window.kernel;
    if window.kernel[axis] < 3 || weights.dtype() != DType::F32 {
        return 1;
    }
    let (weights, reach) = (weights.to_f32(), window.kernel[axis] - 1);
    let tap = |index: usize| if axis == 0 { index / width % height } else { index % width };
    let skips_zeros = |&spacing: &usize| {
        reach.is_multiple_of(spacing)
            && weights.iter().enumerate().all(|(index, &weight)| weight == 0.0 || tap(index).is_multiple_of(spacing))
    };
    (2..=reach).rfind(skips_zeros).unwrap_or(1)
}

fn gathering_phase(window: &Window, axis: usize, output: usize, spacing: usize) -> PhaseAxis {
    let offset = |tap: usize| (tap * window.dilation[axis]) as isize - window.pad_before[axis] as isize;
    PhaseAxis::new(0, output, (0..window.kernel[axis]).step_by(spacing).map(|tap| (offset(tap), tap)))
}

fn spreading_phases(window: &Window, axis: usize, output: usize) -> Vec<PhaseAxis> {
    let stride = window.stride[axis];
    let phase = |origin: usize| {
        let taps = (0..window.kernel[axis]).rev().filter_map(|tap| {
            let strided = (origin + window.pad_before[axis]) as isize - (tap * window.dilation[axis]) as isize;
            (strided % stride as isize == 0).then_some((strided / stride as isize, tap))
        });
        PhaseAxis::new(origin, (output - origin).div_ceil(stride), taps)
    };
    (0..stride.min(output)).map(phase).collect()
}
