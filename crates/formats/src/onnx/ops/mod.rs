//! The table of operators. A new one costs a function in its family's file and a line here.

mod activations;
mod attention;
mod constants;
mod dense;
mod detection;
mod einsum;
mod elementwise;
mod indexing;
mod interpolate;
mod lookup;
mod losses;
mod norms;
mod padding;
mod quantised;
mod recurrent;
mod reductions;
mod reshaping;
mod resize;
mod sampling;
mod window;

use tenon_ir::{Binary, Error, Reduction, Result, Scalar, Unary, ValueId};

use super::node::Node;
use crate::lower::Builder;
use activations::Curve;
use recurrent::Cell;
use reductions::Total;

#[derive(Clone, Copy)]
pub(super) enum Lowering {
    /// Computes the first output.
    One(fn(&mut Node, &mut Builder) -> Result<ValueId>),
    Many(fn(&mut Node, &mut Builder) -> Result<Vec<ValueId>>),
    Map(Unary),
    Pair(Binary),
    /// Combines any number of inputs.
    Chain(Binary),
    Reduce(Reduction),
    Sum(Total),
    GlobalPool(Reduction),
    Bend(&'static Curve),
    Unroll(Cell),
    /// The importer replaces it by the layers of one of its graphs.
    Branch,
    /// The program supplies it.
    Custom,
}

use Lowering::*;

/// Sorted by name.
const OPERATORS: &[(&str, Lowering)] = &[
    ("Abs", Map(Unary::Abs)),
    ("Acos", Map(Unary::Acos)),
    ("Acosh", Map(Unary::Acosh)),
    ("Add", Pair(Binary::Add)),
    ("AffineGrid", One(sampling::affine_grid)),
    ("And", Pair(Binary::And)),
    ("ArgMax", One(|node, net| reductions::arg_extreme(true, node, net))),
    ("ArgMin", One(|node, net| reductions::arg_extreme(false, node, net))),
    ("Asin", Map(Unary::Asin)),
    ("Asinh", Map(Unary::Asinh)),
    ("Atan", Map(Unary::Atan)),
    ("Atanh", Map(Unary::Atanh)),
    ("Attention", Many(attention::attention)),
    ("AveragePool", One(window::average_pool)),
    ("BatchNormalization", One(norms::batch)),
    ("BitShift", One(elementwise::bit_shift)),
    ("BitwiseAnd", Pair(Binary::And)),
    ("BitwiseNot", One(|node, net| net.xor(node.input(0)?, Scalar::Int(-1)))),
    ("BitwiseOr", Pair(Binary::Or)),
    ("BitwiseXor", Pair(Binary::Xor)),
    ("Cast", One(elementwise::cast)),
    ("CastLike", One(elementwise::cast_like)),
    ("Ceil", Map(Unary::Ceil)),
    ("Celu", Bend(&activations::CELU)),
    ("CenterCropPad", One(padding::center_crop_pad)),
    ("Clip", One(elementwise::clip)),
    ("Col2Im", One(window::col2im)),
    ("Compress", One(detection::compress)),
    ("Concat", One(indexing::concat)),
    ("Constant", One(constants::constant)),
    ("ConstantOfShape", One(constants::constant_of_shape)),
    ("Conv", One(window::conv)),
    ("ConvTranspose", One(window::conv_transpose)),
    ("Cos", Map(Unary::Cos)),
    ("Cosh", Map(Unary::Cosh)),
    ("CumProd", One(|node, net| reductions::cumulative(Reduction::Product, node, net))),
    ("CumSum", One(|node, net| reductions::cumulative(Reduction::Sum, node, net))),
    ("DeformConv", One(sampling::deform_conv)),
    ("DepthToSpace", One(reshaping::depth_to_space)),
    ("DequantizeLinear", One(quantised::dequantize)),
    ("Div", Pair(Binary::Div)),
    ("Dropout", Many(elementwise::dropout)),
    ("DynamicQuantizeLinear", Many(quantised::dynamic_quantize)),
    ("Einsum", One(einsum::einsum)),
    ("Elu", Bend(&activations::ELU)),
    ("Equal", Pair(Binary::Equal)),
    ("Erf", Map(Unary::Erf)),
    ("Exp", Map(Unary::Exp)),
    ("Expand", One(reshaping::expand)),
    ("EyeLike", One(constants::eye_like)),
    ("Flatten", One(reshaping::flatten)),
    ("Floor", Map(Unary::Floor)),
    ("GRU", Unroll(Cell::Gru)),
    ("Gather", One(lookup::gather)),
    ("GatherElements", One(lookup::gather_elements)),
    ("GatherND", One(lookup::gather_nd)),
    ("Gelu", One(activations::gelu)),
    ("Gemm", One(dense::gemm)),
    ("GlobalAveragePool", GlobalPool(Reduction::Mean)),
    ("GlobalLpPool", One(window::global_lp_pool)),
    ("GlobalMaxPool", GlobalPool(Reduction::Max)),
    ("Greater", One(|node, net| net.greater(node.input(0)?, node.input(1)?))),
    ("GreaterOrEqual", One(|node, net| net.at_least(node.input(0)?, node.input(1)?))),
    ("GridSample", One(sampling::grid_sample)),
    ("GroupNormalization", One(norms::group)),
    ("HardSigmoid", Bend(&activations::HARD_SIGMOID)),
    ("HardSwish", Map(Unary::HardSwish)),
    ("Hardmax", One(reductions::hardmax)),
    ("Identity", One(|node, _| node.input(0))),
    ("If", Branch),
    ("InstanceNormalization", One(norms::instance)),
    ("IsInf", One(elementwise::is_infinite)),
    ("IsNaN", One(elementwise::is_nan)),
    ("LRN", One(window::lrn)),
    ("LSTM", Unroll(Cell::Lstm)),
    ("LayerNormalization", Many(norms::layer)),
    ("LeakyRelu", Bend(&activations::LEAKY_RELU)),
    ("Less", Pair(Binary::Less)),
    ("LessOrEqual", Pair(Binary::LessOrEqual)),
    ("Log", Map(Unary::Log)),
    ("LogSoftmax", One(reductions::log_softmax)),
    ("LpNormalization", One(norms::unit_length)),
    ("LpPool", One(window::lp_pool)),
    ("MatMul", One(|node, net| dense::product(net, node.input(0)?, node.input(1)?))),
    ("Max", Chain(Binary::Max)),
    ("MaxPool", Many(window::max_pool)),
    ("MaxUnpool", One(window::max_unpool)),
    ("Mean", One(elementwise::mean)),
    ("MeanVarianceNormalization", One(norms::mean_variance)),
    ("Min", Chain(Binary::Min)),
    ("Mish", Bend(&activations::MISH)),
    ("Mod", One(elementwise::modulo)),
    ("Mul", Pair(Binary::Mul)),
    ("Neg", Map(Unary::Neg)),
    ("NegativeLogLikelihoodLoss", One(losses::negative_log_likelihood)),
    ("NonMaxSuppression", One(detection::non_max_suppression)),
    ("NonZero", One(detection::non_zero)),
    ("Not", One(|node, net| net.not(node.input(0)?))),
    ("OneHot", One(lookup::one_hot)),
    ("Or", Pair(Binary::Or)),
    ("PRelu", One(|node, net| net.binary_onto(Binary::Prelu, node.input(0)?, node.input(1)?))),
    ("Pad", One(padding::pad)),
    ("Pow", One(elementwise::pow)),
    ("QLinearConv", One(quantised::conv)),
    ("QLinearMatMul", One(quantised::matmul)),
    ("QuantizeLinear", One(quantised::quantize)),
    ("RMSNormalization", One(norms::root_mean_square)),
    ("RNN", Unroll(Cell::Plain)),
    ("Range", One(constants::range)),
    ("Reciprocal", One(|node, net| net.reciprocal(node.input(0)?))),
    ("ReduceL1", Sum(Total::L1)),
    ("ReduceL2", Sum(Total::L2)),
    ("ReduceLogSum", Sum(Total::Log)),
    ("ReduceLogSumExp", Sum(Total::LogOfExp)),
    ("ReduceMax", Reduce(Reduction::Max)),
    ("ReduceMean", Reduce(Reduction::Mean)),
    ("ReduceMin", Reduce(Reduction::Min)),
    ("ReduceProd", Reduce(Reduction::Product)),
    ("ReduceSum", Reduce(Reduction::Sum)),
    ("ReduceSumSquare", Sum(Total::Squares)),
    ("Relu", Map(Unary::Relu)),
    ("Reshape", One(reshaping::reshape)),
    ("Resize", One(resize::resize)),
    ("ReverseSequence", One(lookup::reverse_sequence)),
    ("RoiAlign", One(detection::roi_align)),
    ("RotaryEmbedding", One(attention::rotary_embedding)),
    ("Round", Map(Unary::Round)),
    ("Scatter", One(lookup::scatter_elements)),
    ("ScatterElements", One(lookup::scatter_elements)),
    ("ScatterND", One(lookup::scatter_nd)),
    ("Selu", Bend(&activations::SELU)),
    ("Shape", One(constants::shape)),
    ("Shrink", Bend(&activations::SHRINK)),
    ("Sigmoid", Map(Unary::Sigmoid)),
    ("Sign", Map(Unary::Sign)),
    ("Sin", Map(Unary::Sin)),
    ("Sinh", Map(Unary::Sinh)),
    ("Size", One(constants::size)),
    ("Slice", One(indexing::slice)),
    ("Softmax", One(reductions::softmax)),
    ("SoftmaxCrossEntropyLoss", Many(losses::softmax_cross_entropy)),
    ("Softplus", Map(Unary::Softplus)),
    ("Softsign", Bend(&activations::SOFTSIGN)),
    ("SpaceToDepth", One(reshaping::space_to_depth)),
    ("Split", Many(indexing::split)),
    ("Sqrt", Map(Unary::Sqrt)),
    ("Squeeze", One(reshaping::squeeze)),
    ("Sub", Pair(Binary::Sub)),
    ("Sum", Chain(Binary::Add)),
    ("Swish", Bend(&activations::SWISH)),
    ("Tan", Map(Unary::Tan)),
    ("Tanh", Map(Unary::Tanh)),
    ("ThresholdedRelu", Bend(&activations::THRESHOLDED_RELU)),
    ("Tile", One(padding::tile)),
    ("TopK", Many(reductions::top_k)),
    ("Transpose", One(reshaping::transpose)),
    ("Trilu", One(padding::trilu)),
    ("Unsqueeze", One(reshaping::unsqueeze)),
    ("Upsample", One(resize::upsample)),
    ("Where", One(|node, net| net.select(node.input(0)?, node.input(1)?, node.input(2)?))),
    ("Xor", Pair(Binary::Xor)),
    ("com.microsoft.QGemm", One(quantised::gemm)),
    ("com.microsoft.QLinearAdd", One(|node, net| quantised::binary(Binary::Add, node, net))),
    ("com.microsoft.QLinearAveragePool", One(quantised::average_pool)),
    ("com.microsoft.QLinearConcat", One(quantised::concat)),
    ("com.microsoft.QLinearGlobalAveragePool", One(quantised::global_average_pool)),
    ("com.microsoft.QLinearLeakyRelu", One(quantised::leaky_relu)),
    ("com.microsoft.QLinearMul", One(|node, net| quantised::binary(Binary::Mul, node, net))),
    ("com.microsoft.QLinearSigmoid", One(quantised::sigmoid)),
    ("com.microsoft.QLinearSoftmax", One(quantised::softmax)),
];

/// The ONNX operators that can be imported, sorted by name.
pub fn operators() -> Vec<&'static str> {
    OPERATORS.iter().map(|(name, _)| *name).collect()
}

/// Besides the simple kinds, these allow for an input with an axis whose length depends on the data. The others could
/// mistake its bound for its length.
const TAKE_COUNTS: &str = "ArgMax ArgMin AveragePool BatchNormalization Cast CastLike Clip Concat Conv ConvTranspose \
    Flatten Gather GatherND Gelu Gemm Greater GreaterOrEqual Identity MatMul Mod NonMaxSuppression NonZero Not Pow \
    Reciprocal Reshape RoiAlign Scatter ScatterElements ScatterND Shape Slice Softmax Split Squeeze Transpose \
    Unsqueeze Where";

pub(super) fn find(operator: &str) -> Result<Lowering> {
    let refuse = |cause: &str| Error::input("onnx.operator", cause);
    match OPERATORS.binary_search_by_key(&operator, |(name, _)| name) {
        Ok(position) => Ok(OPERATORS[position].1),
        Err(_) if matches!(operator, "ConvInteger" | "MatMulInteger") => {
            Err(refuse("dynamically quantised layers are not supported")
                .help("quantise the model statically, to Q/DQ or QLinear operators, or use it unquantised"))
        }
        Err(_) => Err(refuse("this operator is not supported")),
    }
}

impl Lowering {
    pub fn takes_counts(self, operator: &str) -> bool {
        match self {
            One(_) | Many(_) => TAKE_COUNTS.split(' ').any(|name| name == operator),
            Unroll(_) | Custom => false,
            _ => true,
        }
    }

    pub fn apply(self, node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
        let result = match self {
            Many(lower) => return lower(node, net),
            One(lower) => lower(node, net),
            Map(op) => net.unary(op, node.input(0)?),
            Pair(op) => net.binary(op, node.input(0)?, node.input(1)?),
            Chain(op) => elementwise::chain(op, node, net),
            Reduce(kind) => reductions::reduce(kind, node, net),
            Sum(kind) => reductions::total(kind, node, net),
            Bend(curve) => curve.lower(node, net),
            Unroll(cell) => return recurrent::unroll(cell, node, net),
            Custom => {
                node.attrs.hand_over();
                return net.custom(&node.all_inputs()?);
            }
            Branch => Err(Error::internal("a branch was lowered as one layer")),
            GlobalPool(kind) => window::global_pool(kind, node, net),
        };
        Ok(vec![result?])
    }
}
