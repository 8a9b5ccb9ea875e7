//! Resize and Upsample. Where the specification is silent or rounds otherwise, these follow ONNX Runtime.

use tenon_ir::{Filter, Mapping, Op, Resize, Result, ValueId};

use super::interpolate::{Method, Placement, Stretch};
use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{resolve_axes, to_sizes};
use crate::refusals::{invalid, unsupported};

/// Picks one scale for all axes from the two given.
type Policy = Option<fn(f32, f32) -> f32>;

const MODES: &[(&str, bool)] = &[("nearest", false), ("linear", true)];
const POLICIES: &[(&str, Policy)] =
    &[("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
const ROUNDINGS: &[(&str, Filter)] = &[
    ("round_prefer_floor", Filter::RoundHalfDown),
    ("round_prefer_ceil", Filter::RoundHalfUp),
    ("floor", Filter::Floor),
    ("ceil", Filter::Ceil),
];
const PLACEMENTS: &[(&str, Placement)] = &[
    ("half_pixel", Placement::Plain(Mapping::HalfPixel)),
    ("half_pixel_symmetric", Placement::Symmetric),
    ("pytorch_half_pixel", Placement::Plain(Mapping::PytorchHalfPixel)),
    ("tf_half_pixel_for_nn", Placement::Plain(Mapping::TensorflowHalfPixel)),
    ("align_corners", Placement::Plain(Mapping::AlignCorners)),
    ("asymmetric", Placement::Plain(Mapping::Asymmetric)),
    ("tf_crop_and_resize", Placement::Crop),
];

fn scales(node: &mut Node, index: usize) -> Result<Option<Vec<f32>>> {
    Ok(node.constant(index)?.map(|scales| scales.to_f32().into_owned()).filter(|scales| !scales.is_empty()))
}

/// Also Resize at opset 10, which differs only in its name.
pub(super) fn upsample(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let linear = node.attrs.take_choice("mode", MODES)?;
    let scales = required(if node.opset < 9 { node.attrs.take_floats("scales")? } else { scales(node, 1)? }, "scales")?;
    let x = node.input(0)?;
    let shape = net.shape(x);
    let stretches = by_scales(&shape, &(0..shape.len()).collect::<Vec<_>>(), &scales)?;
    if linear {
        return apply(net, x, &stretches, Method::plain(Mapping::Asymmetric, Filter::Linear));
    }
    // Axes that shrink round up and those that grow round down, so a mixture takes two steps.
    let (mut shrinking, mut growing) = (stretches.clone(), stretches.clone());
    for (axis, stretch) in stretches.iter().enumerate() {
        match stretch.scale < 1.0 {
            true => growing[axis] = Stretch::none(stretch.size),
            false => shrinking[axis] = Stretch::none(shape[axis]),
        }
    }
    let shrunk = apply(net, x, &shrinking, Method::plain(Mapping::Asymmetric, Filter::Ceil))?;
    apply(net, shrunk, &growing, Method::plain(Mapping::Asymmetric, Filter::Floor))
}

pub(super) fn resize(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    if node.opset < 11 {
        return upsample(node, net);
    }
    let (mixes, is_cubic) = node
        .attrs
        .take_choice("mode", &[("nearest", (false, false)), ("linear", (true, false)), ("cubic", (true, true))])?;
    let rounding = node.attrs.take_choice("nearest_mode", ROUNDINGS)?;
    let slope = node.attrs.take_float("cubic_coeff_a")?.unwrap_or(-0.75);
    let mut method = Method {
        placement: node.attrs.take_choice("coordinate_transformation_mode", PLACEMENTS)?,
        filter: if mixes { Filter::Linear } else { rounding },
        cubic: is_cubic.then_some(slope),
        antialias: node.attrs.take_flag("antialias", false)? && mixes,
        exclude_outside: node.attrs.take_flag("exclude_outside", false)?,
        outside: node.attrs.take_float("extrapolation_value")?.unwrap_or(0.0),
    };
    let (policy, axes) = (node.attrs.take_choice("keep_aspect_ratio_policy", POLICIES)?, node.attrs.take_ints("axes")?);
    // The region matters only to a crop.
    node.discard_input(1);

    let x = node.input(0)?;
    let shape = net.shape(x);
    let axes = axes.map_or_else(|| Ok((0..shape.len()).collect()), |axes| resolve_axes(&axes, shape.len()))?;
    let (mut stretches, is_scaled) = match (scales(node, 2)?, node.ints(3)?.filter(|sizes| !sizes.is_empty())) {
        (Some(scales), None) => (by_scales(&shape, &axes, &scales)?, true),
        (None, Some(sizes)) => (by_sizes(&shape, &axes, &to_sizes(&sizes, "sizes")?, policy)?, false),
        _ => return Err(invalid("exactly one of `scales` and `sizes` must be given")),
    };
    let is_rounded = |(stretch, &extent): (&Stretch, &usize)| extent as f32 * stretch.scale != stretch.size as f32;
    match (method.placement, stretches.iter().zip(&shape).any(is_rounded)) {
        (Placement::Symmetric, false) => method.placement = Placement::Plain(Mapping::HalfPixel),
        (Placement::Plain(Mapping::AlignCorners) | Placement::Crop, true) if is_scaled => {
            let mode = if method.placement == Placement::Crop { "tf_crop_and_resize" } else { "align_corners" };
            let cause = format!(
                "`{mode}` with a scale that gives no whole size is ambiguous: ONNX aligns the size before it is \
                 rounded, and ONNX Runtime the size after"
            );
            return Err(unsupported(cause).help("export the model with `sizes` in place of `scales`"));
        }
        (Placement::Crop, _) => {
            let region = scales(node, 1)?.filter(|region| region.len() == 2 * axes.len());
            let region = region.ok_or_else(|| invalid("`roi` must hold a start and an end for each axis"))?;
            for (i, &axis) in axes.iter().enumerate() {
                stretches[axis].region = [region[i], region[axes.len() + i]];
            }
        }
        _ => {}
    }
    apply(net, x, &stretches, method)
}

fn by_scales(shape: &[usize], axes: &[usize], scales: &[f32]) -> Result<Vec<Stretch>> {
    if !scales.iter().all(|scale| scale.is_finite() && *scale > 0.0) {
        return Err(invalid("scales must be positive"));
    }
    spread(shape, axes, scales, Stretch::by)
}

fn by_sizes(shape: &[usize], axes: &[usize], sizes: &[usize], policy: Policy) -> Result<Vec<Stretch>> {
    let ratio = |size: usize, extent: usize| if size == extent { 1.0 } else { size as f32 / extent as f32 };
    let ratios = axes.iter().zip(sizes).map(|(&axis, &size)| ratio(size, shape[axis]));
    let common = policy.and_then(|pick| ratios.reduce(pick));
    spread(shape, axes, sizes, |size, extent| match common {
        Some(scale) => Stretch::new((extent as f32 * scale).round() as usize, scale),
        None => Stretch::new(size, ratio(size, extent)),
    })
}

/// One stretch per axis of `shape`, from one number per listed axis.
fn spread<T: Copy>(
    shape: &[usize],
    axes: &[usize],
    numbers: &[T],
    stretch: impl Fn(T, usize) -> Stretch,
) -> Result<Vec<Stretch>> {
    if numbers.len() != axes.len() {
        return Err(invalid(format!("{} scales or sizes do not suit {} axes", numbers.len(), axes.len())));
    }
    let mut stretches: Vec<_> = shape.iter().map(|&extent| Stretch::none(extent)).collect();
    axes.iter().zip(numbers).for_each(|(&axis, &number)| stretches[axis] = stretch(number, shape[axis]));
    Ok(stretches)
}

/// Uses the IR's own operator where it can: on the last two axes of floats, with at most two pixels from each.
fn apply(net: &mut Builder, x: ValueId, stretches: &[Stretch], method: Method) -> Result<ValueId> {
    let (shape, resized) = (net.shape(x), stretches.iter().map(|stretch| stretch.size).collect::<Vec<_>>());
    let Method { placement: Placement::Plain(mapping), filter, cubic: None, .. } = method else {
        return method.apply(net, x, stretches);
    };
    if resized == shape {
        return Ok(x);
    }
    let Some((others, &[rows, columns])) = stretches.split_last_chunk() else { return method.apply(net, x, stretches) };
    let outer = others.len();
    let widens = method.antialias && rows.scale.min(columns.scale) < 1.0;
    // Here the formula shifts an axis that is not scaled, while ONNX Runtime leaves it alone.
    let shifts = mapping == Mapping::TensorflowHalfPixel && (rows.scale == 1.0 || columns.scale == 1.0);
    let shifts = shifts && !matches!(filter, Filter::Floor | Filter::RoundHalfDown);
    if resized[..outer] != shape[..outer] || widens || shifts || !net.dtype(x).is_float() {
        return method.apply(net, x, stretches);
    }
    let resize = Resize { size: [rows.size, columns.size], scale: [rows.scale, columns.scale], mapping, filter };
    let planes = [1, shape[..outer].iter().product(), shape[outer], shape[outer + 1]];
    let picture = if shape.len() == 4 { x } else { net.reshape(x, planes.into())? };
    let result = net.emit(Op::Resize(resize), &[picture])?;
    net.reshape(result, resized)
}
