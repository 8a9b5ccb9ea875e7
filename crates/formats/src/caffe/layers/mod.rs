//! The table of layer types. A new one costs a function in its family's file and a line here.

mod dense;
mod detection;
mod elementwise;
mod layout;
mod norm;
mod priors;
mod proposals;
mod regions;
mod window;

use tenon_ir::{Result, Unary, ValueId, format_shape};

use super::inputs;
use super::layer::Layer;
use crate::lower::Builder;
use crate::refusals::misfit;

#[derive(Clone, Copy)]
pub(super) enum Lowering {
    One(fn(&mut Layer, &mut Builder) -> Result<ValueId>),
    Many(fn(&mut Layer, &mut Builder) -> Result<Vec<ValueId>>),
    /// With the name of the block that may choose an engine.
    Map(Unary, &'static str),
}

use Lowering::*;

/// Sorted by name.
const LAYERS: &[(&str, Lowering)] = &[
    ("AbsVal", Map(Unary::Abs, "")),
    ("ArgMax", One(dense::arg_max)),
    ("BNLL", Map(Unary::Softplus, "")),
    ("BatchNorm", One(norm::batch_norm)),
    ("Bias", One(norm::bias)),
    ("Clip", One(elementwise::clip)),
    ("Concat", One(layout::concat)),
    ("Convolution", One(window::convolution)),
    ("ConvolutionDepthwise", One(window::convolution)),
    ("Crop", One(layout::crop)),
    ("Deconvolution", One(window::convolution)),
    ("DepthwiseConvolution", One(window::convolution)),
    ("DetectionOutput", Many(detection::detection_output)),
    ("Dropout", One(elementwise::dropout)),
    ("ELU", One(elementwise::elu)),
    ("Eltwise", One(elementwise::eltwise)),
    ("Exp", One(elementwise::exp)),
    ("Flatten", One(layout::flatten)),
    ("InnerProduct", One(dense::inner_product)),
    ("LRN", One(norm::lrn)),
    ("Log", One(elementwise::log)),
    ("MVN", One(norm::mvn)),
    ("Normalize", One(norm::normalize)),
    ("PReLU", One(elementwise::prelu)),
    ("Permute", One(layout::permute)),
    ("Pooling", One(window::pooling)),
    ("Power", One(elementwise::power)),
    ("PriorBox", One(priors::prior_box)),
    ("ROIPooling", One(regions::roi_pooling)),
    ("RPROI", Many(proposals::rproi)),
    ("ReLU", One(elementwise::relu)),
    ("ReLU6", Map(Unary::Clip { min: 0.0, max: 6.0 }, "")),
    ("Reduction", One(dense::reduction)),
    ("Reshape", One(layout::reshape)),
    ("Scale", One(norm::scale)),
    ("ShuffleChannel", One(layout::shuffle_channel)),
    ("Sigmoid", Map(Unary::Sigmoid, "sigmoid_param")),
    ("Silence", Many(|_, _| Ok(Vec::new()))),
    ("Slice", Many(layout::slice)),
    ("Softmax", One(dense::softmax)),
    ("SoftmaxWithLoss", One(dense::softmax)),
    ("Split", Many(|layer, _| Ok(vec![layer.bottom()?; layer.written.tops.len().max(1)]))),
    ("Swish", One(elementwise::swish)),
    ("TanH", Map(Unary::Tanh, "tanh_param")),
    ("Threshold", One(elementwise::threshold)),
    ("Tile", One(layout::tile)),
];

/// The layer types that can be imported, sorted by name.
pub(crate) fn operators() -> Vec<&'static str> {
    let mut names: Vec<_> = LAYERS.iter().map(|(name, _)| *name).chain(inputs::OPERATORS).collect();
    names.sort_unstable();
    names
}

pub(super) fn find(op: &str) -> Option<Lowering> {
    LAYERS.iter().find(|(name, _)| *name == op).map(|(_, lowering)| *lowering)
}

impl Lowering {
    pub fn apply(self, layer: &mut Layer, net: &mut Builder) -> Result<Vec<ValueId>> {
        let top = match self {
            Many(lower) => return lower(layer, net),
            One(lower) => lower(layer, net),
            Map(op, params) => layer.params(params).and_then(|_| net.unary(op, layer.bottom()?)),
        };
        Ok(vec![top?])
    }
}

fn channels(net: &Builder, x: ValueId) -> Result<usize> {
    let shape = net.shape(x);
    shape.get(1).copied().ok_or_else(|| misfit(format!("the bottom {} has no channels", format_shape(&shape))))
}

/// `x * scale + shift`, with no step that would change nothing.
fn affine(net: &mut Builder, x: ValueId, scale: f32, shift: f32) -> Result<ValueId> {
    let scaled = net.scale(x, scale)?;
    if shift == 0.0 {
        return Ok(scaled);
    }
    let shift = net.scalar(shift, x);
    net.binary(tenon_ir::Binary::Add, scaled, shift)
}
