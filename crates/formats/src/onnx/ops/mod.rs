//! The table of operators. A new one costs a function in its family's file and a line here.

mod constants;
mod dense;
mod elementwise;
mod indexing;
mod reshaping;
mod resize;
mod window;

use tenon_ir::{Binary, Reduction, Result, Unary, ValueId};

use super::node::Node;
use crate::lower::Builder;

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
    GlobalPool(Reduction),
}

use Lowering::*;

/// Sorted by name.
const OPERATORS: &[(&str, Lowering)] = &[
    ("Abs", Map(Unary::Abs)),
    ("Add", Pair(Binary::Add)),
    ("AveragePool", One(window::average_pool)),
    ("BatchNormalization", One(dense::batch_normalization)),
    ("Cast", One(elementwise::cast)),
    ("Ceil", Map(Unary::Ceil)),
    ("Clip", One(elementwise::clip)),
    ("Concat", One(indexing::concat)),
    ("Constant", One(constants::constant)),
    ("ConstantOfShape", One(constants::constant_of_shape)),
    ("Conv", One(window::conv)),
    ("ConvTranspose", One(window::conv_transpose)),
    ("DepthToSpace", One(reshaping::depth_to_space)),
    ("Div", Pair(Binary::Div)),
    ("Dropout", One(elementwise::dropout)),
    ("Exp", Map(Unary::Exp)),
    ("Expand", One(reshaping::expand)),
    ("Flatten", One(reshaping::flatten)),
    ("Floor", Map(Unary::Floor)),
    ("Gather", One(indexing::gather)),
    ("Gemm", One(dense::gemm)),
    ("GlobalAveragePool", GlobalPool(Reduction::Mean)),
    ("GlobalMaxPool", GlobalPool(Reduction::Max)),
    ("HardSigmoid", One(elementwise::hard_sigmoid)),
    ("HardSwish", Map(Unary::HardSwish)),
    ("Identity", One(|node, _| node.input(0))),
    ("LRN", One(window::lrn)),
    ("LeakyRelu", One(elementwise::leaky_relu)),
    ("MatMul", One(|node, net| net.matmul(node.input(0)?, node.input(1)?))),
    ("Max", Chain(Binary::Max)),
    ("MaxPool", One(window::max_pool)),
    ("Min", Chain(Binary::Min)),
    ("Mul", Pair(Binary::Mul)),
    ("Neg", Map(Unary::Neg)),
    ("PRelu", One(|node, net| net.binary_onto(Binary::Prelu, node.input(0)?, node.input(1)?))),
    ("Pad", One(indexing::pad)),
    ("ReduceMax", Reduce(Reduction::Max)),
    ("ReduceMean", Reduce(Reduction::Mean)),
    ("ReduceMin", Reduce(Reduction::Min)),
    ("ReduceSum", Reduce(Reduction::Sum)),
    ("Relu", Map(Unary::Relu)),
    ("Reshape", One(reshaping::reshape)),
    ("Resize", One(resize::resize)),
    ("Shape", One(constants::shape)),
    ("Sigmoid", Map(Unary::Sigmoid)),
    ("Slice", One(indexing::slice)),
    ("Softmax", One(dense::softmax)),
    ("SpaceToDepth", One(reshaping::space_to_depth)),
    ("Split", Many(indexing::split)),
    ("Sqrt", Map(Unary::Sqrt)),
    ("Squeeze", One(reshaping::squeeze)),
    ("Sub", Pair(Binary::Sub)),
    ("Sum", Chain(Binary::Add)),
    ("Swish", One(elementwise::swish)),
    ("Tanh", Map(Unary::Tanh)),
    ("Transpose", One(reshaping::transpose)),
    ("Unsqueeze", One(reshaping::unsqueeze)),
    ("Upsample", One(resize::upsample)),
];

/// The ONNX operators that can be imported, sorted by name.
pub fn operators() -> Vec<&'static str> {
    OPERATORS.iter().map(|(name, _)| *name).collect()
}

pub(super) fn find(operator: &str) -> Option<Lowering> {
    OPERATORS.iter().find(|(name, _)| *name == operator).map(|(_, lowering)| *lowering)
}

impl Lowering {
    pub fn apply(self, node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
        let result = match self {
            Many(lower) => return lower(node, net),
            One(lower) => lower(node, net),
            Map(op) => net.unary(op, node.input(0)?),
            Pair(op) => net.binary(op, node.input(0)?, node.input(1)?),
            Chain(op) => elementwise::chain(op, node, net),
            Reduce(kind) => dense::reduce(kind, node, net),
            GlobalPool(kind) => window::global_pool(kind, node, net),
        };
        Ok(vec![result?])
    }
}
