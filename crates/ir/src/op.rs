//! The operators. Importers lower everything to these, and the reference interpreter defines them.
//!
//! Shapes are logical: pictures are `[batch, channels, height, width]` however a back end stores them.
//! Engine files hold these types under their serde names, so a name may be added but never changed.

use serde::{Deserialize, Serialize};

use crate::{Custom, DType, Grid, Integer, TensorType};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    /// Inputs: picture, weights `[out, in / groups, height, width]`, bias `[out]`.
    Conv(Conv),
    /// Inputs: picture, weights `[in, out / groups, height, width]`, bias `[out]`.
    Deconv(Deconv),
    Pool(Pool),
    Resize(Resize),
    /// Local response normalisation across the channels of a picture.
    Lrn(Lrn),
    /// `[.., m, k]` times `[.., k, n]`, or times `[.., n, k]` if transposed. Leading dimensions broadcast.
    /// A third input, if there is one, is a bias `[n]`.
    #[serde(rename = "matmul")]
    MatMul {
        transpose_b: bool,
    },
    Softmax {
        axis: usize,
    },
    /// The reduced axes, in rising order, remain with extent 1.
    Reduce {
        kind: Reduction,
        axes: Vec<usize>,
    },
    Unary(Unary),
    /// Two inputs of one type, broadcast as in NumPy.
    Binary(Binary),
    Cast(DType),
    Reshape {
        shape: Vec<usize>,
    },
    /// Output axis `i` is input axis `order[i]`.
    Transpose {
        order: Vec<usize>,
    },
    /// One range per axis.
    Slice {
        ranges: Vec<SliceRange>,
    },
    /// Broadcasts to exactly this shape.
    Expand {
        shape: Vec<usize>,
    },
    Concat {
        axis: usize,
    },
    /// Surrounds the input with `value`; one amount per axis.
    Pad {
        before: Vec<usize>,
        after: Vec<usize>,
        value: f32,
    },
    /// Inputs: data, integer indices. Indices wrap around the axis, so -1 is the last; an importer that does not know
    /// computed indices to be in range adds an [`crate::OutputRole::Check`].
    Gather {
        axis: usize,
    },
    /// Inputs: data `[n, m]`, integer indices `[k]` that wrap, updates `[k, m]`. In order, each update replaces the row
    /// that its index names, or is combined with it.
    Scatter {
        combine: Option<Binary>,
    },
    /// Inputs: a condition, the value where it holds, and the value elsewhere. All three broadcast.
    Select,
    /// `(x - mean) / sqrt(variance + epsilon)` along an axis. Without `centre`, the mean is taken to be 0.
    Normalize {
        axis: usize,
        epsilon: f32,
        centre: bool,
    },
    /// Each element plus those before it along the axis.
    CumulativeSum {
        axis: usize,
    },
    /// The `i64` positions of the first `count` elements in sorted order. Ties keep their order, and NaN is greatest.
    ArgSort {
        axis: usize,
        count: usize,
        descending: bool,
    },
    Suppress(Suppress),
    RoiAlign(RoiAlign),
    /// An operator that a program supplies. The result is the bytes of all its outputs.
    Custom(Box<Custom>),
    /// The tensor that starts at this byte of a custom layer's result.
    Unpack {
        start: usize,
        ty: TensorType,
    },
    /// Rounds to the nearest point of a grid.
    Quantize(Grid),
    Integer(Box<Integer>),
}

impl Op {
    /// Maps a position in weights of this shape to the output channel that it feeds.
    pub fn channel_of_weight(&self, shape: &[usize]) -> impl Fn(usize) -> usize + use<> {
        let (per_row, columns) = (shape[1..].iter().product::<usize>(), shape[1]);
        let rows_per_group = match self {
            Op::Deconv(deconv) => Some(shape[0] / deconv.groups),
            Op::MatMul { transpose_b: false } => Some(shape[0]),
            _ => None,
        };
        move |index| match rows_per_group {
            Some(rows) => index / per_row / rows * columns + index % per_row / (per_row / columns),
            None => index / per_row,
        }
    }

    /// The operator itself, or the one that it does in integers.
    pub fn inner(&self) -> &Self {
        if let Self::Integer(integer) = self { &integer.op } else { self }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Conv(_) => "conv",
            Self::Deconv(_) => "deconv",
            Self::Pool(_) => "pool",
            Self::Resize(_) => "resize",
            Self::Lrn(_) => "lrn",
            Self::MatMul { .. } => "matmul",
            Self::Softmax { .. } => "softmax",
            Self::Reduce { .. } => "reduce",
            Self::Unary(_) => "unary",
            Self::Binary(_) => "binary",
            Self::Cast(_) => "cast",
            Self::Reshape { .. } => "reshape",
            Self::Transpose { .. } => "transpose",
            Self::Slice { .. } => "slice",
            Self::Expand { .. } => "expand",
            Self::Concat { .. } => "concat",
            Self::Pad { .. } => "pad",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Select => "select",
            Self::Normalize { .. } => "normalize",
            Self::CumulativeSum { .. } => "cumulative_sum",
            Self::ArgSort { .. } => "arg_sort",
            Self::Suppress(_) => "suppress",
            Self::RoiAlign(_) => "roi_align",
            Self::Custom(_) => "custom",
            Self::Unpack { .. } => "unpack",
            Self::Quantize(_) => "quantize",
            Self::Integer(integer) => integer.op.name(),
        }
    }
}

/// A sliding window. Each pair is `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub kernel: [usize; 2],
    #[serde(default = "ones", skip_serializing_if = "is_ones")]
    pub stride: [usize; 2],
    #[serde(default = "ones", skip_serializing_if = "is_ones")]
    pub dilation: [usize; 2],
    #[serde(default, skip_serializing_if = "is_default")]
    pub pad_before: [usize; 2],
    #[serde(default, skip_serializing_if = "is_default")]
    pub pad_after: [usize; 2],
}

impl Window {
    /// A dense window with stride 1 and no padding.
    pub fn new(kernel: [usize; 2]) -> Self {
        Self { kernel, stride: ones(), dilation: ones(), pad_before: [0; 2], pad_after: [0; 2] }
    }

    /// Pixels from the first tap to the last, inclusive.
    pub fn span(&self, axis: usize) -> usize {
        (self.kernel[axis] - 1) * self.dilation[axis] + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conv {
    pub window: Window,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub groups: usize,
}

/// The window's padding is cut from the output, and `output_padding` then extends its far edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deconv {
    pub window: Window,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub groups: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output_padding: [usize; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub kind: PoolKind,
    pub window: Window,
    /// Keeps a last, partial window, provided that it starts before the far padding.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ceil: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolKind {
    Max,
    /// Divides by the number of taps inside the picture.
    Average,
    /// Divides by the number of taps inside the picture or its stated padding.
    AverageWithPadding,
}

/// Resizes the height and width of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    pub size: [usize; 2],
    /// Output over input, as the model states it; not always the ratio of the sizes.
    pub scale: [f32; 2],
    pub mapping: Mapping,
    pub filter: Filter,
}

/// Where output position `x` lies in the input. Computed in `f32`, because models depend on its ties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mapping {
    /// `(x + 0.5) / scale - 0.5`
    HalfPixel,
    /// As `HalfPixel`, but 0 if the output has one pixel.
    PytorchHalfPixel,
    /// `(x + 0.5) / scale`
    TensorflowHalfPixel,
    /// `x * (input - 1) / (output - 1)`, or 0 if the output has one pixel.
    AlignCorners,
    /// `x / scale`
    Asymmetric,
}

/// All but `Linear` take one pixel, by rounding the position in the way that they name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Linear,
    Floor,
    Ceil,
    RoundHalfDown,
    RoundHalfUp,
}

/// `x / (bias + alpha / size * sum of squares) ^ beta`. An even `size` reaches one channel further up than down.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lrn {
    pub size: usize,
    pub alpha: f32,
    pub beta: f32,
    pub bias: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reduction {
    Sum,
    Mean,
    Max,
    Min,
    Product,
}

impl Reduction {
    /// What combines two terms.
    pub fn operator(self) -> Binary {
        match self {
            Self::Sum | Self::Mean => Binary::Add,
            Self::Max => Binary::Max,
            Self::Min => Binary::Min,
            Self::Product => Binary::Mul,
        }
    }
}

/// Greedy non-maximum suppression, for each image and class.
///
/// Inputs: boxes `[images, classes or 1, n, 4]`, each two opposite corners, and scores `[images, classes, n]`.
/// The result is `i64` `[images, classes, count]`: the kept boxes, best first and the earlier of a tie first, then -1.
/// Overlaps are computed in `f32` with no fused multiply-add, so that every device keeps the same boxes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suppress {
    /// A box must score above this.
    pub min_score: f32,
    /// Only this many of the best boxes are considered.
    pub candidates: usize,
    /// A box is dropped if its intersection over union with a kept box is above this.
    pub max_overlap: f32,
    pub count: usize,
}

/// Pools bilinear samples of regions. Inputs: picture, boxes `[n, 4]` as x1, y1, x2, y2, and integer images `[n]` that wrap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoiAlign {
    pub size: [usize; 2],
    /// Samples along each side of a bin. 0 means one per pixel of the bin, rounded up, and at most [`Self::MAX_SAMPLES`].
    pub samples: usize,
    /// From the boxes' units to pixels.
    pub scale: f32,
    /// Moves the boxes by minus half a pixel. Without it, a box is at least one pixel wide and high.
    pub half_pixel: bool,
    /// Takes the largest weighted corner of any sample, as ONNX does, instead of the samples' mean.
    pub max: bool,
}

impl RoiAlign {
    pub const MAX_SAMPLES: usize = 1024;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Relu,
    /// If `min` exceeds `max`, the result is `max`.
    Clip {
        min: f32,
        max: f32,
    },
    LeakyRelu {
        slope: f32,
    },
    Sigmoid,
    /// `x * sigmoid(x)`
    Silu,
    /// `alpha * x + beta`, clipped to 0..1
    HardSigmoid {
        alpha: f32,
        beta: f32,
    },
    /// `x * clip(x / 6 + 0.5, 0, 1)`
    HardSwish,
    Tanh,
    Exp,
    Sqrt,
    Abs,
    Neg,
    Floor,
    Ceil,
    /// Ties go to the even number.
    Round,
    Sign,
    Log,
    Erf,
    /// `x * (1 + erf(x / sqrt(2))) / 2`
    Gelu,
    /// `ln(1 + exp(x))`
    Softplus,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    Max,
    Min,
    /// The first input, times the second where the first is negative.
    Prelu,
    /// For integers, a negative exponent gives the quotient rounded towards zero.
    Pow,
    /// The remainder with the sign of the divisor.
    Mod,
    /// The remainder with the sign of the dividend.
    Rem,
    /// This and the next four work on the bits of integers and booleans.
    And,
    Or,
    Xor,
    /// A shift by the type's width or more leaves only the sign.
    ShiftLeft,
    ShiftRight,
    /// This and the next two give booleans.
    Equal,
    Less,
    LessOrEqual,
}

impl Binary {
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }

    pub fn is_bitwise(self) -> bool {
        matches!(self, Self::And | Self::Or | Self::Xor | Self::ShiftLeft | Self::ShiftRight)
    }
}

/// `len` positions: `start`, `start + step` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SliceRange {
    pub start: usize,
    pub step: isize,
    pub len: usize,
}

impl SliceRange {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start, step: 1, len }
    }
}

/// Element-wise work on a node's result before it is stored: `after(before(result) + residual)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epilogue {
    /// Set only together with `residual`.
    pub before: Option<Unary>,
    /// The node's last input, of the result's type and shape, is added. Only weighted nodes have one.
    pub residual: bool,
    pub after: Option<Unary>,
    /// The result is then rounded to this.
    #[serde(default)]
    pub grid: Option<Grid>,
}

impl Epilogue {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn one() -> usize {
    1
}

fn is_one(value: &usize) -> bool {
    *value == 1
}

fn ones() -> [usize; 2] {
    [1; 2]
}

fn is_ones(value: &[usize; 2]) -> bool {
    *value == ones()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
