//! A convolution or deconvolution in a form that is easy to take apart: its padding may be negative, and its weights
//! are a function that is only called for the rewrite that wins.

use std::ops::{Deref, Range};
use std::rc::Rc;

use tenon_dla_rules::{Kind, Layer, Limits, Operand};
use tenon_ir::{Conv, DType, Deconv, Graph, Op, Tensor, ValueId, Window, infer};

/// Fixed weights that are mostly zeros can be far larger than the layer that they stand for.
const MAX_WEIGHTS: usize = 1 << 28;

/// Output `i` of a convolution reads input `i * stride + tap * dilation - before`. Input `i` of a deconvolution is
/// added to the output at that position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: isize,
    /// Of the output.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub is_transposed: bool,
    pub outputs: usize,
    pub groups: usize,
    pub axes: [Axis; 2],
    pub has_bias: bool,
}

/// From an output channel, an input channel within its group, and a tap.
type Weights = Rc<dyn Fn(usize, usize, [usize; 2]) -> f32>;

#[derive(Clone)]
pub struct Filter {
    pub geometry: Geometry,
    pub weight: Weights,
    pub bias: Rc<dyn Fn(usize) -> f32>,
}

impl Deref for Filter {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

impl Axis {
    /// Reads each position once.
    pub fn point(size: usize) -> Self {
        Self { kernel: 1, stride: 1, dilation: 1, before: 0, size }
    }

    /// Takes blocks that do not overlap.
    pub fn blocks(block: usize, size: usize) -> Self {
        Self { kernel: block, stride: block, ..Self::point(size) }
    }

    pub fn of(window: &Window, axis: usize, size: usize) -> Self {
        let (kernel, stride, dilation) = (window.kernel[axis], window.stride[axis], window.dilation[axis]);
        Self { kernel, stride, dilation, before: window.pad_before[axis] as isize, size }
    }

    pub fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// From the first tap of the first of so many positions to the last tap of the last.
    pub fn reach(self, positions: usize) -> isize {
        ((positions - 1) * self.stride + self.span()) as isize
    }

    /// The least padding after a convolution's input that gives its size. Up to `stride - 1` more gives the same.
    pub fn after(self, extent: usize) -> isize {
        self.reach(self.size) - self.before - extent as isize
    }

    /// What is cut from the far end of a deconvolution's result.
    pub fn cut_after(self, extent: usize) -> isize {
        self.reach(extent) - self.before - self.size as isize
    }

    /// Whether a convolution's tap ever falls inside the picture.
    pub fn reads_picture(self, tap: usize, extent: usize) -> bool {
        let first = (tap * self.dilation) as isize - self.before;
        (0..self.size).any(|output| (0..extent as isize).contains(&(first + (output * self.stride) as isize)))
    }

    /// The padding before and after, if neither is negative. Equal amounts are preferred, as old parsers need them.
    fn padding(self, extent: usize, is_transposed: bool) -> Option<[usize; 2]> {
        let (least, slack) =
            if is_transposed { (self.cut_after(extent), 1) } else { (self.after(extent), self.stride) };
        let choices = least..least + slack as isize;
        let after = [self.before, least.max(0)].into_iter().find(|after| choices.contains(after))?;
        Some([self.before.try_into().ok()?, after.try_into().ok()?])
    }
}

impl Filter {
    pub fn new(
        outputs: usize,
        groups: usize,
        axes: [Axis; 2],
        weight: impl Fn(usize, usize, [usize; 2]) -> f32 + 'static,
    ) -> Self {
        let geometry = Geometry { is_transposed: false, outputs, groups, axes, has_bias: false };
        Self { geometry, weight: Rc::new(weight), bias: Rc::new(|_| 0.0) }
    }

    /// One whose weights are 1 where `is_one` holds, and 0 elsewhere.
    pub fn picking(
        outputs: usize,
        groups: usize,
        axes: [Axis; 2],
        is_one: impl Fn(usize, usize, [usize; 2]) -> bool + 'static,
    ) -> Self {
        Self::new(outputs, groups, axes, move |output, input, tap| f32::from(is_one(output, input, tap)))
    }

    /// `None` unless the operator is a convolution or a deconvolution whose weights are constant.
    pub fn of(graph: &Graph, op: &Op, inputs: &[ValueId]) -> Option<Self> {
        let (window, groups, is_transposed) = match op {
            Op::Conv(conv) => (conv.window, conv.groups, false),
            Op::Deconv(deconv) => (deconv.window, deconv.groups, true),
            _ => return None,
        };
        let shape =
            infer(op, &graph.types(inputs)).ok().filter(|ty| ty.dtype == DType::F32 && ty.elements() > 0)?.shape;
        let (weights, bias) = (graph.constant(inputs[1])?.clone(), graph.constant(inputs[2])?.clone());
        let (depth, per_group) = (graph.shape(inputs[0])[1] / groups, shape[1] / groups);
        let weight = move |output: usize, input: usize, [row, column]: [usize; 2]| {
            let kernel = match is_transposed {
                true => (output / per_group * depth + input) * per_group + output % per_group,
                false => output * depth + input,
            };
            element(&weights, (kernel * window.kernel[0] + row) * window.kernel[1] + column)
        };
        let filter = Self::new(shape[1], groups, [0, 1].map(|axis| Axis::of(&window, axis, shape[2 + axis])), weight);
        let filter = if is_transposed { filter.transposed() } else { filter };
        let has_bias = bias.to_f32().iter().any(|&term| term != 0.0);
        Some(if has_bias { filter.with_bias(move |output| element(&bias, output)) } else { filter })
    }

    pub fn transposed(mut self) -> Self {
        self.geometry.is_transposed = true;
        self
    }

    pub fn with_bias(mut self, bias: impl Fn(usize) -> f32 + 'static) -> Self {
        (self.geometry.has_bias, self.bias) = (true, Rc::new(bias));
        self
    }

    /// Of the terms of a sum, only one has the bias.
    pub fn with_bias_if(mut self, keeps: bool) -> Self {
        self.geometry.has_bias &= keeps;
        if keeps { self } else { Self { bias: Rc::new(|_| 0.0), ..self } }
    }

    pub fn with_axes(&self, axes: [Axis; 2]) -> Self {
        Self { geometry: Geometry { axes, ..self.geometry }, ..self.clone() }
    }

    pub fn with_axis(&self, index: usize, axis: Axis) -> Self {
        let mut axes = self.axes;
        axes[index] = axis;
        self.with_axes(axes)
    }

    pub fn sizes(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.size)
    }

    /// Each weight is the one at the place that `source` gives for it, or else 0.
    pub fn gathered(
        &self,
        source: impl Fn(usize, usize, [usize; 2]) -> Option<(usize, usize, [usize; 2])> + 'static,
    ) -> Self {
        let weight = Rc::clone(&self.weight);
        let gathered = move |output, input, tap| source(output, input, tap).map_or(0.0, |(o, i, t)| weight(o, i, t));
        Self { weight: Rc::new(gathered), ..self.clone() }
    }

    /// Replaces one axis. Its tap `t` is the old tap `(t - first) / step`, where that is one, and else 0.
    pub fn with_taps(&self, index: usize, axis: Axis, first: isize, step: usize) -> Self {
        let kernel = self.axes[index].kernel;
        self.with_axis(index, axis).gathered(move |output, input, mut tap| {
            tap[index] = whole_tap(tap[index] as isize - first, step, kernel)?;
            Some((output, input, tap))
        })
    }

    /// Only these taps along an axis. Those that it did not have are 0.
    pub fn taps(&self, index: usize, taps: Range<isize>) -> Self {
        let old = self.axes[index];
        let axis = Axis { kernel: taps.len(), before: old.before - taps.start * old.dilation as isize, ..old };
        self.with_taps(index, axis, -taps.start, 1)
    }

    /// Divides the dilation by `factor`, and fills the gaps with zeros.
    pub fn filled(&self, index: usize, factor: usize) -> Self {
        let old = self.axes[index];
        let axis = Axis { kernel: (old.kernel - 1) * factor + 1, dilation: old.dilation / factor, ..old };
        self.with_taps(index, axis, 0, factor)
    }

    /// Only these output channels, which are whole groups or lie within one.
    pub fn outputs(&self, range: Range<usize>) -> Self {
        let (first, bias) = (range.start, Rc::clone(&self.bias));
        let mut part = self.gathered(move |output, input, tap| Some((first + output, input, tap)));
        part.geometry.groups = range.len().div_ceil(self.outputs / self.groups);
        part.geometry.outputs = range.len();
        Self { bias: Rc::new(move |output| bias(first + output)), ..part }
    }

    /// For an input that starts at this channel. There must be one group.
    pub fn inputs_from(&self, first: usize) -> Self {
        self.gathered(move |output, input, tap| Some((output, first + input, tap)))
    }

    /// Drops the dilation of one tap, and the stride of one position.
    pub fn simplified(&self, extents: [usize; 2], limits: &Limits) -> Self {
        self.with_axes([0, 1].map(|index| {
            let mut axis = self.axes[index];
            if axis.kernel == 1 {
                axis.dilation = 1;
            }
            if !self.is_transposed && axis.size == 1 && axis.stride > limits.conv_stride {
                axis.stride = (1 - axis.after(extents[index])).clamp(1, limits.conv_stride as isize) as usize;
            }
            axis
        }))
    }

    /// As an operator, and as the rules see it. `None` if it crops.
    pub fn layer(&self, input: [usize; 4]) -> Option<(Op, Layer)> {
        let ([rows, columns], groups) = (self.axes, self.groups);
        let [top, bottom] = rows.padding(input[2], self.is_transposed)?;
        let [left, right] = columns.padding(input[3], self.is_transposed)?;
        let window = Window {
            kernel: [rows.kernel, columns.kernel],
            stride: [rows.stride, columns.stride],
            dilation: [rows.dilation, columns.dilation],
            pad_before: [top, left],
            pad_after: [bottom, right],
        };
        let (conv, deconv) = (Conv { window, groups }, Deconv { window, groups, output_padding: [0; 2] });
        let (op, kind) = match self.is_transposed {
            true => (Op::Deconv(deconv), Kind::Deconv(deconv)),
            false => (Op::Conv(conv), Kind::Conv(conv)),
        };
        let weights = self.weight_shape(input[1]);
        let inputs = vec![Operand::tensor(input), Operand::constant(weights), Operand::constant([self.outputs])];
        let layer = Layer { kind, inputs, output: vec![input[0], self.outputs, rows.size, columns.size] };
        (weights.iter().product::<usize>() <= MAX_WEIGHTS).then_some((op, layer))
    }

    fn weight_shape(&self, channels: usize) -> [usize; 4] {
        let (first, second) = if self.is_transposed { (channels, self.outputs) } else { (self.outputs, channels) };
        [first, second / self.groups, self.axes[0].kernel, self.axes[1].kernel]
    }

    /// The weights and the bias, for an input of so many channels.
    pub fn tensors(&self, channels: usize) -> Option<[Tensor; 2]> {
        let shape @ [firsts, seconds, rows, columns] = self.weight_shape(channels);
        let (depth, mut weights) = (channels / self.groups, Vec::with_capacity(shape.iter().product()));
        for (first, second) in (0..firsts).flat_map(|first| (0..seconds).map(move |second| (first, second))) {
            let (output, input) =
                if self.is_transposed { (first / depth * seconds + second, first % depth) } else { (first, second) };
            for row in 0..rows {
                weights.extend((0..columns).map(|column| (self.weight)(output, input, [row, column])));
            }
        }
        let bias = (0..self.outputs).map(|output| (self.bias)(output)).collect();
        Some([Tensor::new(&shape, weights).ok()?, Tensor::new(&[self.outputs], bias).ok()?])
    }
}

/// The tap that lies at this offset from the first, if any does.
pub fn whole_tap(offset: isize, dilation: usize, kernel: usize) -> Option<usize> {
    let offset = usize::try_from(offset).ok()?;
    (offset.is_multiple_of(dilation) && offset / dilation < kernel).then_some(offset / dilation)
}

/// Of an `f32` tensor, whose data need not be aligned.
pub fn element(tensor: &Tensor, index: usize) -> f32 {
    f32::from_le_bytes(tensor.bytes().as_chunks().0[index])
}
