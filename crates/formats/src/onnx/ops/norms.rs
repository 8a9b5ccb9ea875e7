//! Normalisations. Statistics are taken in `f32`, whatever `stash_type` asks for.

use tenon_ir::{Binary, Reduction, Result, Unary, ValueId};

use super::reductions::Total;
use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{resolve_axes, resolve_axis, to_size};
use crate::refusals::{invalid, misfit, unsupported};

fn epsilon(node: &mut Node) -> Result<f32> {
    Ok(node.attrs.take_float("epsilon")?.unwrap_or(1e-5))
}

pub(super) fn batch(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let epsilon = epsilon(node)?;
    // The shape of the statistics already says what `spatial` does.
    node.attrs.discard(&["momentum", "spatial"]);
    // Before opset 14, asking for the running statistics is what selects training.
    let has_statistics = node.opset < 14 && node.output_names().iter().skip(1).any(|name| !name.is_empty());
    if node.attrs.take_flag("training_mode", false)? || has_statistics {
        return Err(unsupported("training mode is not supported").help("export the model in evaluation mode"));
    }
    net.batch_norm(node.input(0)?, [node.input(1)?, node.input(2)?, node.input(3)?, node.input(4)?], epsilon)
}

/// The input, the first of the axes to normalise, epsilon, and the result up to its scale.
fn trailing(node: &mut Node, net: &mut Builder, centre: bool) -> Result<(ValueId, usize, f32, ValueId)> {
    let (axis, epsilon) = (node.attrs.take_int("axis")?.unwrap_or(-1), epsilon(node)?);
    node.attrs.discard(&["stash_type"]);
    let x = node.input(0)?;
    let first = resolve_axis(axis, net.rank(x))?;
    let normalised = net.normalize_from(x, first, epsilon, centre)?;
    Ok((x, first, epsilon, net.binary_onto(Binary::Mul, normalised, node.input(1)?)?))
}

pub(super) fn layer(node: &mut Node, net: &mut Builder) -> Result<Vec<ValueId>> {
    let (x, first, epsilon, scaled) = trailing(node, net, true)?;
    let result = node.optional(2)?.map_or(Ok(scaled), |bias| net.binary_onto(Binary::Add, scaled, bias))?;
    if !node.has_output(1) && !node.has_output(2) {
        return Ok(vec![result]);
    }
    let (mean, _, variance) = moments(net, x, &(first..net.rank(x)).collect::<Vec<_>>())?;
    let variance = net.add(variance, epsilon)?;
    let deviation = net.unary(Unary::Sqrt, variance)?;
    Ok(vec![result, mean, net.reciprocal(deviation)?])
}

pub(super) fn root_mean_square(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (.., scaled) = trailing(node, net, false)?;
    node.result_dtype = Some(node.declared_dtype(1)?);
    Ok(scaled)
}

/// The mean, the input less its mean, and the variance.
fn moments(net: &mut Builder, x: ValueId, axes: &[usize]) -> Result<(ValueId, ValueId, ValueId)> {
    let mean = net.reduce(Reduction::Mean, x, axes, true)?;
    let centred = net.sub(x, mean)?;
    let squares = net.mul(centred, centred)?;
    Ok((mean, centred, net.reduce(Reduction::Mean, squares, axes, true)?))
}

fn scale_and_shift_channels(node: &mut Node, net: &mut Builder, x: ValueId) -> Result<ValueId> {
    let scaled = net.per_channel(Binary::Mul, x, node.input(1)?)?;
    net.per_channel(Binary::Add, scaled, node.input(2)?)
}

fn with_channels(node: &mut Node, net: &Builder) -> Result<ValueId> {
    Some(node.input(0)?).filter(|&x| net.rank(x) >= 2).ok_or_else(|| misfit("the input has no axis of channels"))
}

pub(super) fn instance(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (epsilon, x) = (epsilon(node)?, with_channels(node, net)?);
    let normalised = net.normalize_from(x, 2, epsilon, true)?;
    scale_and_shift_channels(node, net, normalised)
}

pub(super) fn group(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let groups = to_size(required(node.attrs.take_int("num_groups")?, "num_groups")?, "num_groups")?;
    node.attrs.discard(&["stash_type"]);
    let (epsilon, x) = (epsilon(node)?, with_channels(node, net)?);
    let shape = net.shape(x);
    if groups == 0 || !shape[1].is_multiple_of(groups) {
        return Err(misfit(format!("{} channels do not split into {groups} groups", shape[1])));
    }
    let grouped = net.reshape(x, vec![shape[0], groups, shape[1..].iter().product::<usize>() / groups])?;
    let normalised = net.normalize_from(grouped, 2, epsilon, true)?;
    // Before opset 21 there is one scale for each group, and not for each channel.
    let is_per_group = node.opset < 21 && net.shape(node.input(1)?) == [groups];
    let normalised = if is_per_group { normalised } else { net.reshape(normalised, shape.clone())? };
    let result = scale_and_shift_channels(node, net, normalised)?;
    net.reshape(result, shape)
}

pub(super) fn mean_variance(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (axes, x) = (node.attrs.take_ints("axes")?.unwrap_or(vec![0, 2, 3]), node.input(0)?);
    let (_, centred, variance) = moments(net, x, &resolve_axes(&axes, net.rank(x))?)?;
    let deviation = net.unary(Unary::Sqrt, variance)?;
    let divisor = net.add(deviation, 1e-9)?;
    net.div(centred, divisor)
}

pub(super) fn unit_length(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let norm = match node.attrs.take_int("p")?.unwrap_or(2) {
        1 => Total::L1,
        2 => Total::L2,
        p => return Err(invalid(format!("`p` is {p}, not 1 or 2"))),
    };
    let (axis, x) = (node.attrs.take_int("axis")?.unwrap_or(-1), node.input(0)?);
    let length = norm.of(net, x, &[resolve_axis(axis, net.rank(x))?])?;
    let (is_zero, one) = (net.equal(length, 0.0)?, net.scalar(1.0, x));
    let divisor = net.select(is_zero, one, length)?;
    net.div(x, divisor)
}
