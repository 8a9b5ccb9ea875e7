//! A layer as TensorRT sees it, whatever format it came from.

use tenon_ir::{Binary, Conv, DType, Deconv, Graph, Node, Op, Pool, Reduction, Resize, SliceRange, Unary, ValueId};

#[derive(Clone, Debug, PartialEq)]
pub struct Layer {
    pub kind: Kind,
    /// At least one. Convolutions and dense layers have their weights second.
    pub inputs: Vec<Operand>,
    pub output: Vec<usize>,
}

/// Pictures are NCHW.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub is_constant: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Conv(Conv),
    Deconv(Deconv),
    /// A convolution whose kernel covers its whole input. Input and output have four dimensions.
    Dense,
    /// A matrix product that TensorRT cannot turn into a dense layer.
    MatMul,
    Pool(Pool),
    /// Activations too.
    Unary(Unary),
    /// Any but `Pow` and the comparisons.
    Elementwise(Binary),
    /// The exponent, if it is one constant.
    Pow(Option<f32>),
    Comparison {
        op: Binary,
        is_cast_at_once: bool,
    },
    /// Batch normalisation, a bias and the like: `(x * a + b) ^ power`.
    Scale {
        power: f32,
    },
    Lrn {
        window: usize,
        across_channels: bool,
    },
    Concat {
        axis: usize,
    },
    Resize {
        resize: Resize,
        by_size: bool,
    },
    Slice(Vec<SliceRange>),
    Pad(Fill),
    Softmax {
        axis: usize,
    },
    Reshape {
        beside_slice_or_concat: bool,
    },
    Transpose(Vec<usize>),
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
    /// QuantizeLinear, DequantizeLinear and the operators on their integers.
    Quantized,
    /// An operator that the DLA never has, under its name in the model.
    Other(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    Zero,
    Wrap,
    Other,
}

/// The DLA takes all the dimensions before the last three as the batch.
pub fn batch_of(shape: &[usize]) -> usize {
    shape[..shape.len().saturating_sub(3)].iter().product()
}

impl Operand {
    pub fn tensor(shape: impl Into<Vec<usize>>) -> Self {
        Self { shape: shape.into(), dtype: DType::F32, is_constant: false }
    }

    pub fn constant(shape: impl Into<Vec<usize>>) -> Self {
        Self { is_constant: true, ..Self::tensor(shape) }
    }

    pub fn of(graph: &Graph, value: ValueId) -> Self {
        let ty = &graph[value].ty;
        Self { shape: ty.shape.clone(), dtype: ty.dtype, is_constant: graph.constant(value).is_some() }
    }
}

impl Layer {
    /// A node as TensorRT would see its plainest ONNX form, without its epilogue and knowing nothing of its neighbours.
    pub fn of_node(graph: &Graph, node: &Node) -> Self {
        let mut inputs: Vec<_> = node.operands().iter().map(|&value| Operand::of(graph, value)).collect();
        let mut output = graph.shape(node.output).to_vec();
        let kind = match &node.op {
            Op::Conv(conv) => Kind::Conv(*conv),
            Op::Deconv(deconv) => Kind::Deconv(*deconv),
            Op::MatMul { .. } if inputs[1].is_constant && output.len() == 2 => {
                inputs[0].shape.extend([1, 1]);
                output.extend([1, 1]);
                Kind::Dense
            }
            Op::MatMul { .. } => Kind::MatMul,
            Op::Pool(pool) => Kind::Pool(*pool),
            // It is written as Sigmoid and Mul, and the Mul passes wherever the Sigmoid does.
            Op::Unary(Unary::Silu) => Kind::Unary(Unary::Sigmoid),
            Op::Unary(op) => Kind::Unary(*op),
            Op::Binary(Binary::Pow) => Kind::Pow(uniform_value(graph, node.inputs[1])),
            Op::Binary(op) if op.compares() => Kind::Comparison { op: *op, is_cast_at_once: false },
            Op::Binary(op) => Kind::Elementwise(*op),
            Op::Lrn(lrn) => Kind::Lrn { window: lrn.size, across_channels: true },
            Op::Concat { axis } => Kind::Concat { axis: *axis },
            Op::Resize(resize) => Kind::Resize { resize: *resize, by_size: false },
            Op::Slice { ranges } => Kind::Slice(ranges.clone()),
            Op::Pad { value, .. } => Kind::Pad(if *value == 0.0 { Fill::Zero } else { Fill::Other }),
            Op::Softmax { axis } => Kind::Softmax { axis: *axis },
            Op::Reshape { .. } => Kind::Reshape { beside_slice_or_concat: false },
            Op::Transpose { order } => Kind::Transpose(order.clone()),
            Op::Reduce { kind, axes } => Kind::Reduce { kind: *kind, axes: axes.clone() },
            other => Kind::Other(other.name().into()),
        };
        Self { kind, inputs, output }
    }

    /// The shape of the first input.
    pub fn input(&self) -> &[usize] {
        &self.inputs[0].shape
    }

    /// The shapes of the inputs that are computed at run time, and of the output.
    pub fn tensor_shapes(&self) -> impl Iterator<Item = &[usize]> {
        let computed = self.inputs.iter().filter(|input| !input.is_constant);
        computed.map(|input| input.shape.as_slice()).chain([self.output.as_slice()])
    }

    pub fn has_constant(&self) -> bool {
        self.inputs.iter().any(|input| input.is_constant)
    }

    /// Whether this is a reshape that only adds or drops dimensions of 1.
    pub fn is_unit_reshape(&self) -> bool {
        let is_wide = |extent: &&usize| **extent != 1;
        matches!(self.kind, Kind::Reshape { .. })
            && self.input().iter().filter(is_wide).eq(self.output.iter().filter(is_wide))
    }
}

fn uniform_value(graph: &Graph, value: ValueId) -> Option<f32> {
    let values = graph.constant(value)?.to_f32();
    values.first().copied().filter(|first| values.iter().all(|value| value == first))
}
