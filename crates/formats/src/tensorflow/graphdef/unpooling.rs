//! The pair of operators from which SegNet and ENet build their unpooling.

use tenon_ir::{Binary, DType, Op, PoolKind, Reduction, Result, SliceRange, TensorType, ValueId, format_shape};

use super::{elements, pictures};
use crate::lower::Padding;
use crate::refusals::{misfit, unsupported};
use crate::tensorflow::call::{Call, MAX_LIST};
use crate::tensorflow::layout::{Laid, Layout, Net};
use crate::tensorflow::steps;

/// Each tap of the window costs three nodes.
const MAX_TAPS: usize = 64;

fn longs(net: &mut Net, shape: &[usize], numbers: &[usize]) -> ValueId {
    steps::integers(net, TensorType::new(DType::I64, shape), numbers).value
}

/// The second result is where each window's first maximum lies in the flattened NHWC input.
pub fn max_pool_with_argmax(call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
    let x = net.arrange(call.input(0)?, Layout::NHWC)?;
    let sliding = pictures::pool_window(call, Layout::NHWC)?;
    let peaks = steps::pool(net, PoolKind::Max, x, &sliding)?;
    let (shape, size, kernel) = (net.shape(x.value), net.shape(peaks.value), &sliding.kernel);
    let is_plain =
        sliding.dilation.is_empty() && !matches!(&sliding.padding, Padding::Explicit(pads) if !pads.is_empty());
    if kernel[0] * kernel[1] > MAX_TAPS || !is_plain || size.iter().any(|extent| !(1..=MAX_LIST).contains(extent)) {
        return Err(unsupported(format!("only SAME and VALID windows of up to {MAX_TAPS} pixels are supported")));
    }
    let stride = [0, 1].map(|axis| sliding.stride.get(axis).copied().unwrap_or(1));
    let [top, left] = [0, 1].map(|axis| {
        let total = ((size[2 + axis] - 1) * stride[axis] + kernel[axis]).saturating_sub(shape[2 + axis]);
        [total / 2, total - total / 2]
    });
    let padded = steps::pad(net, x, &[[0; 2], top, left, [0; 2]], f32::NEG_INFINITY)?.value;

    // Going backwards leaves the first of equal taps.
    let (pixel, row) = (shape[1], shape[3] * shape[1]);
    let mut position = longs(net, &[], &[0]);
    for tap in (0..kernel[0] * kernel[1]).rev().map(|tap| [tap / kernel[1], tap % kernel[1]]) {
        let range = |axis: usize| SliceRange { start: tap[axis], step: stride[axis] as isize, len: size[2 + axis] };
        let seen = net.slice(padded, [(2, range(0)), (3, range(1))])?;
        let is_peak = net.binary(Binary::Equal, seen, peaks.value)?;
        let offset = longs(net, &[], &[tap[0] * row + tap[1] * pixel]);
        position = net.emit(Op::Select, &[is_peak, offset, position])?;
    }
    let image = if call.attributes.take_flag("include_batch_in_index", false)? { shape[2] * row } else { 0 };
    for (axis, step) in [image, 1, stride[0] * row, stride[1] * pixel].into_iter().enumerate() {
        let starts: Vec<_> = (0..size[axis]).map(|index| index * step).collect();
        let starts = longs(net, &[size[axis], 1, 1, 1][..4 - axis], &starts);
        position = net.binary(Binary::Add, position, starts)?;
    }
    let margin = longs(net, &[], &[top[0] * row + left[0] * pixel]);
    let position = net.binary(Binary::Sub, position, margin)?;
    Ok(vec![peaks, x.with(net.cast(position, call.take_dtype("Targmax")?.unwrap_or(DType::I64))?)])
}

/// Adds updates onto zeros. The last axis of the indices addresses the leading axes of the result.
pub fn scatter(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.take_choice("bad_indices_policy", &[("DEFAULT", ()), ("ERROR", ())])?;
    let (indices, updates, shape) = (call.input(0)?, call.input(1)?, call.sizes(2, "shape")?);
    TensorType::new(DType::F32, &shape[..]).check_limits()?;
    let (extents, given) = (net.extents(indices), net.extents(updates));
    let fits = |&(&depth, list): &(&usize, &[usize])| {
        (1..=shape.len()).contains(&depth) && given == [list, &shape[depth..]].concat()
    };
    let Some((&depth, list)) = extents.split_last().filter(fits) else {
        let [indices, updates, result] = [&extents, &given, &shape].map(|shape| format_shape(shape));
        return Err(misfit(format!("indices of {indices} and updates of {updates} do not suit a result of {result}")));
    };
    let [count, rows, columns] = [list, &shape[..depth], &shape[depth..]].map(|axes| axes.iter().product());

    let indices = net.plain(indices)?;
    let indices = net.cast(indices, DType::I64)?;
    let indices = net.reshape(indices, vec![count, depth])?;
    let limits = longs(net, &[depth], &shape);
    let wrapped = net.binary(Binary::Mod, indices, limits)?;
    let inside = net.binary(Binary::Equal, wrapped, indices)?;
    let all_inside = net.reduce(Reduction::Min, inside, &[0, 1], false)?;
    elements::require(call, net, all_inside, format!("an index is outside the result of {}", format_shape(&shape)))?;

    let strides: Vec<_> = (1..=depth).map(|axis| shape[axis..depth].iter().product()).collect();
    let strides = longs(net, &[depth], &strides);
    let offsets = net.binary(Binary::Mul, indices, strides)?;
    let targets = net.reduce(Reduction::Sum, offsets, &[1], false)?;
    let updates = net.plain(updates)?;
    let (updates, zero) = (net.reshape(updates, vec![count, columns])?, net.scalar(0.0, updates));
    let blank = net.expand(zero, vec![rows, columns])?;
    let filled = net.emit(Op::Scatter { combine: Some(Binary::Add) }, &[blank, targets, updates])?;
    let value = net.reshape(filled, shape)?;
    Ok(net.laid(value))
}
