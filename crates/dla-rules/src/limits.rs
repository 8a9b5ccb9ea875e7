//! What each target offers, as numbers and flags. The rule table gives the source of each.

use std::ops::RangeInclusive;

use crate::{Chip, Release, Target};

/// Every number is the largest that passes.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub opset: u32,
    /// The one lower bound here, where the parser states one.
    pub lowest_opset: Option<u32>,
    pub has_int8: bool,
    pub batch: usize,
    /// Channels, height and width.
    pub extent: usize,
    pub subgraphs: usize,
    /// Whether the subgraphs within that budget are those with the most layers, rather than the first.
    pub keeps_largest_subgraphs: bool,
    /// After this many subgraphs, a dense layer alone gets none.
    pub subgraphs_before_lone_dense: Option<usize>,
    /// All the tensors inside one subgraph together.
    pub subgraph_bytes: Option<usize>,
    pub has_pools: bool,
    /// Orin has this for each core; Xavier shares it among two cores and two vision accelerators.
    pub sram_bytes: usize,

    pub conv_kernel: usize,
    pub conv_stride: usize,
    pub conv_padding: usize,
    /// Whether padding must also be less than the dilated kernel.
    pub conv_padding_within_kernel: bool,
    pub conv_dilation: Option<usize>,

    pub deconv_kernel: usize,
    pub deconv_stride: usize,
    /// Longer kernels and strides that pass if the other axis is 1.
    pub deconv_lines: &'static [usize],
    /// The same before and after an axis.
    pub deconv_padding: usize,
    pub deconv_stride_is_kernel: bool,
    /// Whether groups and dilation must be 1.
    pub deconv_is_plain: bool,
    /// A square kernel with an equal stride of these sizes is turned off.
    pub deconv_slow_squares: Option<RangeInclusive<usize>>,
    /// With a stride above 1, more output channels are reported to give wrong values.
    pub deconv_safe_channels: Option<usize>,

    pub pool_window: usize,
    pub pool_stride: usize,
    pub pool_padding: usize,
    /// Where the amounts before and after an axis differ.
    pub pool_uneven_padding: usize,
    /// An average that should leave padding out of its count counts it all the same.
    pub average_miscounts_padding: bool,
    /// Such an average is refused.
    pub average_must_count_padding: bool,

    /// The upper bounds of a clipped ReLU.
    pub clip_bound: Option<RangeInclusive<f32>>,
    /// Leaky ReLU, PReLU and Abs.
    pub has_leaky_relu: bool,
    pub has_sub: bool,
    pub has_equal: bool,
    /// Div, Pow, Greater, Less, Sin, Cos, an inverse tangent, and a reduction to the maximum.
    pub has_late_operators: bool,
    pub exponent: f32,
    pub lrn_windows: &'static [usize],

    pub nearest_scale: Option<usize>,
    /// Where there is one, nearest may also use half-pixel coordinates.
    pub linear_scale: Option<usize>,
    pub has_slice: bool,
    pub has_pad: bool,
    pub has_shuffle: bool,
    pub has_softmax: bool,
    /// The length of the axis, unless the other axes but the batch are all 1.
    pub softmax_map_axis: usize,
}

impl Limits {
    pub(crate) fn of(target: Target) -> Self {
        let since = |major, minor| target.since(major, minor);
        let (is_xavier, is_widened) = (target.chip() == Chip::Xavier, since(7, 1));
        let widened = |before, after| if is_widened { after } else { before };
        Self {
            opset: match target.release().major {
                5 if !since(5, 1) => 7,
                5 | 6 => 9,
                7 => 11,
                8 if !since(8, 4) => 13,
                8 => 17,
                _ => 20,
            },
            lowest_opset: since(10, 0).then_some(9),
            has_int8: since(5, 1),
            batch: if since(8, 4) { 4096 } else { 32 },
            extent: 8192,
            subgraphs: if since(8, 5) { 16 } else { 8 },
            keeps_largest_subgraphs: since(10, 0),
            subgraphs_before_lone_dense: (target.release() == Release::new(8, 4)).then_some(5),
            subgraph_bytes: is_widened.then_some((1 << 30) - 1),
            has_pools: since(8, 4),
            sram_bytes: if is_xavier { 4 << 20 } else { 1 << 20 },

            conv_kernel: widened(16, 32),
            conv_stride: 8,
            conv_padding: widened(15, 31),
            conv_padding_within_kernel: is_widened,
            conv_dilation: is_widened.then_some(32),

            deconv_kernel: widened(16, 32),
            deconv_stride: widened(8, 32),
            deconv_lines: if is_widened { &[64, 96, 128] } else { &[] },
            deconv_padding: widened(15, 0),
            deconv_stride_is_kernel: target.release() == Release::new(8, 2),
            deconv_is_plain: is_widened,
            deconv_slow_squares: is_widened.then_some(23..=32),
            deconv_safe_channels: (is_xavier && !since(8, 0)).then_some(16),

            pool_window: 8,
            pool_stride: 16,
            pool_padding: 7,
            pool_uneven_padding: widened(15, 7),
            average_miscounts_padding: is_widened && !since(8, 0),
            average_must_count_padding: is_xavier && since(8, 0),

            clip_bound: is_widened.then_some(1.0..=127.0),
            has_leaky_relu: since(8, 4),
            has_sub: since(8, 2),
            has_equal: since(8, 5),
            has_late_operators: target.release() >= Release::patched(8, 6, 12),
            exponent: 5.0,
            lrn_windows: &[3, 5, 7, 9],

            nearest_scale: since(8, 2).then_some(32),
            linear_scale: since(8, 4).then_some(4),
            has_slice: since(8, 4),
            has_pad: since(10, 7),
            has_shuffle: since(8, 5),
            has_softmax: !is_xavier,
            softmax_map_axis: 1024,
        }
    }
}
