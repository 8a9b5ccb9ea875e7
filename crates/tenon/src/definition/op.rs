//! One layer of a definition: an ONNX operator with its inputs and attributes.

use std::collections::BTreeMap;

use tenon_ir::{Attribute, Element, Tensor};

use super::Value;

#[derive(Clone, Debug)]
pub(super) enum Operand {
    Value(Value),
    Constant(Tensor),
    Absent,
}

/// What a layer computes: any ONNX operator that tenon imports, as opset 23 defines it, or a custom one.
///
/// [`Self::new`] spells any of them, and the other constructors are short for the usual ones. Nothing is checked
/// until [`crate::Definition::add`]. Pictures are `[batch, channels, height, width]`.
///
/// ```
/// use tenon::{DType, Definition, Op, Tensor};
///
/// # fn main() -> tenon::Result<()> {
/// let mut net = Definition::new();
/// let x = net.input("x", DType::F32, &[1, 4, 8, 8])?;
/// let leaky = net.add("leaky", Op::new("LeakyRelu", &[x]).float("alpha", 0.1))?;
/// // Clip's inputs are the tensor, the least value and the greatest.
/// let capped = net.add("capped", Op::new("Clip", &[leaky]).absent().constant(Tensor::new(&[], vec![6f32])?))?;
/// let pooled = net.add("pooled", Op::max_pool(capped, &[2, 2]).stride(&[2, 2]))?;
/// let halves = net.add_with_outputs("halves", Op::new("Split", &[pooled]).int("axis", 1), 2)?;
/// assert_eq!(net.port(halves[1])?.shape, [1, 2, 4, 4]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Op {
    pub(super) operator: String,
    pub(super) operands: Vec<Operand>,
    pub(super) attributes: BTreeMap<String, Attribute>,
}

impl Op {
    /// An operator by name, with its first inputs.
    pub fn new(operator: &str, inputs: &[Value]) -> Self {
        let operands = inputs.iter().copied().map(Operand::Value).collect();
        Self { operator: operator.into(), operands, attributes: BTreeMap::new() }
    }

    /// Appends an input.
    pub fn input(self, value: Value) -> Self {
        self.operand(Operand::Value(value))
    }

    /// Appends a constant input, whose data is shared and not copied.
    pub fn constant(self, data: Tensor) -> Self {
        self.operand(Operand::Constant(data))
    }

    /// Leaves out an optional input, so that a later one can follow.
    pub fn absent(self) -> Self {
        self.operand(Operand::Absent)
    }

    /// Sets an attribute, in place of any of that name. So do the five methods below.
    pub fn int(self, name: &str, value: i64) -> Self {
        self.attribute(name, Attribute::Int(value))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.attribute(name, Attribute::Float(value))
    }

    pub fn text(self, name: &str, value: &str) -> Self {
        self.attribute(name, Attribute::Text(value.into()))
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        self.attribute(name, Attribute::Ints(values.into()))
    }

    pub fn floats(self, name: &str, values: &[f32]) -> Self {
        self.attribute(name, Attribute::Floats(values.into()))
    }

    pub fn texts(self, name: &str, values: &[&str]) -> Self {
        self.attribute(name, Attribute::Texts(values.iter().map(|&text| text.into()).collect()))
    }

    fn operand(mut self, operand: Operand) -> Self {
        self.operands.push(operand);
        self
    }

    fn attribute(mut self, name: &str, value: Attribute) -> Self {
        self.attributes.insert(name.into(), value);
        self
    }
}

/// The usual layers.
impl Op {
    /// `weights` are `[outputs, inputs / groups, height, width]`, and `bias` has one number for each output.
    pub fn conv(x: Value, weights: Tensor, bias: Option<Tensor>) -> Self {
        Self::weighted("Conv", x, weights, bias)
    }

    /// `weights` are `[inputs, outputs / groups, height, width]`. Padding is cut from the result.
    pub fn deconv(x: Value, weights: Tensor, bias: Option<Tensor>) -> Self {
        Self::weighted("ConvTranspose", x, weights, bias)
    }

    /// `x` is `[batch, inputs]`, which `Flatten` makes of a picture, and `weights` are `[outputs, inputs]`.
    pub fn dense(x: Value, weights: Tensor, bias: Option<Tensor>) -> Self {
        Self::weighted("Gemm", x, weights, bias).int("transB", 1)
    }

    pub fn max_pool(x: Value, window: &[usize]) -> Self {
        Self::new("MaxPool", &[x]).sizes("kernel_shape", window)
    }

    /// Padding does not count in the average, unless the attribute `count_include_pad` is 1.
    pub fn average_pool(x: Value, window: &[usize]) -> Self {
        Self::new("AveragePool", &[x]).sizes("kernel_shape", window)
    }

    /// Each tensor has one number for each channel. The attribute `epsilon` is 1e-5 unless it is set.
    pub fn batch_norm(x: Value, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Self {
        [scale, bias, mean, variance].into_iter().fold(Self::new("BatchNormalization", &[x]), Self::constant)
    }

    /// A negative axis counts from the end, here and in [`Self::softmax`].
    pub fn concat(parts: &[Value], axis: i64) -> Self {
        Self::new("Concat", parts).int("axis", axis)
    }

    pub fn softmax(x: Value, axis: i64) -> Self {
        Self::new("Softmax", &[x]).int("axis", axis)
    }

    /// An extent of 0 keeps the input's, and one of -1 takes what is left.
    pub fn reshape(x: Value, shape: &[i64]) -> Self {
        Self::new("Reshape", &[x]).constant(list(shape))
    }

    /// Axis `i` of the result is axis `order[i]` of the input.
    pub fn transpose(x: Value, order: &[usize]) -> Self {
        Self::new("Transpose", &[x]).sizes("perm", order)
    }

    /// Multiplies a picture's height and width, by repeating pixels.
    pub fn resize_nearest(x: Value, factors: [f32; 2]) -> Self {
        Self::resize(x, factors).text("coordinate_transformation_mode", "asymmetric").text("nearest_mode", "floor")
    }

    /// Multiplies a picture's height and width, by interpolating between the centres of pixels.
    pub fn resize_linear(x: Value, factors: [f32; 2]) -> Self {
        Self::resize(x, factors).text("mode", "linear")
    }

    /// For a convolution, a deconvolution or a pool; one for each spatial axis. The default is 1.
    pub fn stride(self, stride: &[usize]) -> Self {
        self.sizes("strides", stride)
    }

    /// As [`Self::stride`], the same amount at both ends of each axis. The attribute `pads` allows unequal amounts.
    pub fn padding(self, padding: &[usize]) -> Self {
        self.sizes("pads", &padding.repeat(2))
    }

    /// As [`Self::stride`], the distance between taps.
    pub fn dilation(self, dilation: &[usize]) -> Self {
        self.sizes("dilations", dilation)
    }

    /// For a convolution or a deconvolution.
    pub fn groups(self, groups: usize) -> Self {
        self.int("group", saturated(groups))
    }

    fn weighted(operator: &str, x: Value, weights: Tensor, bias: Option<Tensor>) -> Self {
        bias.into_iter().fold(Self::new(operator, &[x]).constant(weights), Self::constant)
    }

    fn resize(x: Value, [height, width]: [f32; 2]) -> Self {
        Self::new("Resize", &[x]).absent().constant(list(&[1.0, 1.0, height, width]))
    }

    fn sizes(self, name: &str, sizes: &[usize]) -> Self {
        self.attribute(name, Attribute::Ints(sizes.iter().copied().map(saturated).collect()))
    }
}

fn saturated(size: usize) -> i64 {
    size.try_into().unwrap_or(i64::MAX)
}

fn list<T: Element>(values: &[T]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).expect("a list of extents is far below the limit on size")
}
