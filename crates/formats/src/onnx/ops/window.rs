//! Operators that look at a neighbourhood of a picture.

use tenon_ir::{DType, Lrn, Op, PoolKind, Reduction, Result, Unary, ValueId, format_shape};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{Padding, Sliding, to_size, to_sizes};
use crate::refusals::{invalid, unsupported};

/// Empty if the attribute is absent.
fn sizes(node: &mut Node, name: &str) -> Result<Vec<usize>> {
    to_sizes(&node.attrs.take_ints(name)?.unwrap_or_default(), name)
}

pub(super) fn sliding(node: &mut Node) -> Result<Sliding> {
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

pub(super) fn groups(node: &mut Node) -> Result<usize> {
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

/// The window, and whether a last, partial one is kept.
pub(super) fn pooling(node: &mut Node) -> Result<(Sliding, bool)> {
    let (sliding, ceil) = (sliding(node)?, node.attrs.take_flag("ceil_mode", false)?);
    if sliding.kernel.is_empty() { Err(invalid("`kernel_shape` is missing")) } else { Ok((sliding, ceil)) }
}

pub(super) fn max_pool(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let ((sliding, ceil), column_major) = (pooling(node)?, node.attrs.take_flag("storage_order", false)?);
    let x = node.input(0)?;
    let real = if matches!(net.dtype(x), DType::I8 | DType::U8) { net.cast(x, DType::F32)? } else { x };
    let pooled = net.pool(PoolKind::Max, real, &sliding, ceil)?;
    let mut results = vec![net.cast(pooled, net.dtype(x))?];
    if node.has_output(1) && net.rank(x) == 4 {
        results.push(net.peak_offsets(real, &sliding, net.extents(pooled)?, column_major)?);
    }
    Ok(results)
}

pub(super) fn average_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let ((sliding, ceil), counts_padding) = (pooling(node)?, node.attrs.take_flag("count_include_pad", false)?);
    let kind = if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average };
    net.pool(kind, node.input(0)?, &sliding, ceil)
}

/// The `p`-norm, where `sum` adds up the terms.
fn norm(node: &mut Node, net: &mut Builder, sum: impl Fn(&mut Builder, ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let p = node.attrs.take_int("p")?.unwrap_or(2) as f32;
    let sizes = net.unary(Unary::Abs, node.input(0)?)?;
    let terms = net.pow(sizes, p)?;
    let total = sum(net, terms)?;
    net.pow(total, p.recip())
}

pub(super) fn lp_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (sliding, false) = pooling(node)? else { return Err(unsupported("`ceil_mode` is not supported")) };
    norm(node, net, |net, terms| {
        let mean = net.pool(PoolKind::AverageWithPadding, terms, &sliding, false)?;
        net.scale(mean, sliding.kernel.iter().map(|&side| side as f32).product())
    })
}

pub(super) fn global_lp_pool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    norm(node, net, |net, terms| net.reduce(Reduction::Sum, terms, &(2..net.rank(terms)).collect::<Vec<_>>(), true))
}

pub(super) fn max_unpool(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (kernel, stride, pads) = (sizes(node, "kernel_shape")?, sizes(node, "strides")?, sizes(node, "pads")?);
    let x = node.input(0)?;
    let (mut shape, axes) = (net.shape(x), kernel.len());
    if shape.len() != axes + 2 || ![0, axes].contains(&stride.len()) || ![0, 2 * axes].contains(&pads.len()) {
        return Err(invalid(format!("the window does not suit an input of {}", format_shape(&shape))));
    }
    for (axis, extent) in shape[2..].iter_mut().enumerate() {
        let cut: usize = pads.iter().skip(axis).step_by(axes).sum();
        *extent = (extent.saturating_sub(1) * stride.get(axis).unwrap_or(&1) + kernel[axis]).saturating_sub(cut);
    }
    if node.ints(2)?.is_some_and(|stated| !stated.iter().copied().eq(shape.iter().map(|&extent| extent as i64))) {
        return Err(unsupported(format!(
            "an `output_shape` other than {} is ambiguous: ONNX and ONNX Runtime place the indices differently",
            format_shape(&shape)
        )));
    }
    let zeros = net.filled(0.0, net.dtype(x), shape.clone())?;
    let offsets = net.checked_indices(node.input(1)?, shape.iter().product())?;
    net.scatter_rows([zeros, offsets, x], shape.len(), None)
}

pub(super) fn col2im(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (stride, dilation, pads) = (sizes(node, "strides")?, sizes(node, "dilations")?, sizes(node, "pads")?);
    let mut list = |index, name| to_sizes(&required(node.ints(index)?, name)?, name);
    let (size, kernel) = (list(1, "image_shape")?, list(2, "block_shape")?);
    let (Ok(size), 2) = (size.try_into(), kernel.len()) else {
        return Err(unsupported("only pictures of 2 dimensions are supported"));
    };
    net.sum_patches(node.input(0)?, &Sliding { kernel, stride, dilation, padding: Padding::Explicit(pads) }, size)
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
