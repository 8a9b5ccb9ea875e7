//! Operators that look at a neighbourhood of a picture.

use tenon_ir::{Lrn, Op, PoolKind, Reduction, Result, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{Padding, Sliding, to_size, to_sizes};
use crate::refusals::invalid;

/// Empty if the attribute is absent.
fn sizes(node: &mut Node, name: &str) -> Result<Vec<usize>> {
    to_sizes(&node.attrs.take_ints(name)?.unwrap_or_default(), name)
}

fn sliding(node: &mut Node) -> Result<Sliding> {
    #[derive(Clone, Copy, PartialEq)]
    enum Auto {
        Off,
        Valid,
        Upper,
        Lower,
    }
    let choices =
        [("NOTSET", Auto::Off), ("VALID", Auto::Valid), ("SAME_UPPER", Auto::Upper), ("SAME_LOWER", Auto::Lower)];
    let (auto, pads) = (node.attrs.take_choice("auto_pad", &choices)?, sizes(node, "pads")?);
    // Older exporters write `pads` beside `auto_pad`, which then decides.
    let padding = match auto {
        Auto::Off => Padding::Explicit(pads),
        Auto::Valid => Padding::Explicit(Vec::new()),
        Auto::Upper | Auto::Lower => Padding::Same { odd_pixel_first: auto == Auto::Lower },
    };
    let (kernel, stride, dilation) = (sizes(node, "kernel_shape")?, sizes(node, "strides")?, sizes(node, "dilations")?);
    Ok(Sliding { kernel, stride, dilation, padding })
}

fn groups(node: &mut Node) -> Result<usize> {
    to_size(node.attrs.take_int("group")?.unwrap_or(1), "group")
}

pub(super) fn conv(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (sliding, groups) = (sliding(node)?, groups(node)?);
    net.conv([node.input(0)?, node.input(1)?], node.optional(2)?, sliding, groups)
}

pub(super) fn conv_transpose(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (mut sliding, groups) = (sliding(node)?, groups(node)?);
    let (output_padding, mut size) = (sizes(node, "output_padding")?, sizes(node, "output_shape")?);
    let x = node.input(0)?;
    // Some exporters include the batch and the channels.
    if size.len() == net.rank(x) && size.len() > 2 {
        size.drain(..2);
    }
    if !size.is_empty() && matches!(sliding.padding, Padding::Explicit(_)) {
        sliding.padding = Padding::Same { odd_pixel_first: true };
    }
    net.deconv([x, node.input(1)?], node.optional(2)?, sliding, groups, &output_padding, &size)
}

fn pool(kind: PoolKind, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (sliding, ceil) = (sliding(node)?, node.attrs.take_flag("ceil_mode", false)?);
    if sliding.kernel.is_empty() {
        return Err(invalid("`kernel_shape` is missing"));
    }
    net.pool(kind, node.input(0)?, &sliding, ceil)
}

pub(super) fn max_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    // This orders only the indices, which are refused if they are used.
    node.attrs.discard(&["storage_order"]);
    pool(PoolKind::Max, node, net)
}

pub(super) fn average_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let counts_padding = node.attrs.take_flag("count_include_pad", false)?;
    pool(if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average }, node, net)
}

pub(super) fn global_pool(kind: Reduction, node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let x = node.input(0)?;
    net.reduce(kind, x, &(2..net.rank(x)).collect::<Vec<_>>(), true)
}

pub(super) fn lrn(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let lrn = Lrn {
        size: to_size(required(node.attrs.take_int("size")?, "size")?, "size")?,
        alpha: node.attrs.take_float("alpha")?.unwrap_or(1e-4),
        beta: node.attrs.take_float("beta")?.unwrap_or(0.75),
        bias: node.attrs.take_float("bias")?.unwrap_or(1.0),
    };
    net.emit(Op::Lrn(lrn), &[node.input(0)?])
}
