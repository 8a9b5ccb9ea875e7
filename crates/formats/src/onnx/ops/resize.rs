//! Resize and Upsample. Where the specification is silent or rounds otherwise, these follow ONNX Runtime.

use tenon_ir::{Filter, Mapping, Op, Resize, Result, ValueId, format_shape};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{resolve_axes, to_sizes};
use crate::refusals::{invalid, unsupported};

/// What becomes of one axis.
#[derive(Clone, Copy)]
struct Stretch {
    size: usize,
    scale: f32,
}

impl Stretch {
    fn none(extent: usize) -> Self {
        Self { size: extent, scale: 1.0 }
    }

    fn by(scale: f32, extent: usize) -> Self {
        Self { size: (extent as f32 * scale) as usize, scale }
    }
}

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
/// `None` is the symmetric form, which is `HalfPixel` if no size was rounded.
const MAPPINGS: &[(&str, Option<Mapping>)] = &[
    ("half_pixel", Some(Mapping::HalfPixel)),
    ("half_pixel_symmetric", None),
    ("pytorch_half_pixel", Some(Mapping::PytorchHalfPixel)),
    ("tf_half_pixel_for_nn", Some(Mapping::TensorflowHalfPixel)),
    ("align_corners", Some(Mapping::AlignCorners)),
    ("asymmetric", Some(Mapping::Asymmetric)),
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
        return apply(net, x, &stretches, Mapping::Asymmetric, Filter::Linear);
    }
    // Axes that shrink round up and those that grow round down, so a mixture takes two steps.
    let (mut shrinking, mut growing) = (stretches.clone(), stretches.clone());
    for (axis, stretch) in stretches.iter().enumerate() {
        match stretch.scale < 1.0 {
            true => growing[axis] = Stretch::none(stretch.size),
            false => shrinking[axis] = Stretch::none(shape[axis]),
        }
    }
    let shrunk = apply(net, x, &shrinking, Mapping::Asymmetric, Filter::Ceil)?;
    apply(net, shrunk, &growing, Mapping::Asymmetric, Filter::Floor)
}

pub(super) fn resize(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    if node.opset < 11 {
        return upsample(node, net);
    }
    let linear = node.attrs.take_choice("mode", MODES)?;
    let rounding = node.attrs.take_choice("nearest_mode", ROUNDINGS)?;
    let mapping = node.attrs.take_choice("coordinate_transformation_mode", MAPPINGS)?;
    let policy = node.attrs.take_choice("keep_aspect_ratio_policy", POLICIES)?;
    let (antialias, axes) = (node.attrs.take_flag("antialias", false)?, node.attrs.take_ints("axes")?);
    // These and the region of interest matter only to modes that were refused above.
    node.attrs.discard(&["cubic_coeff_a", "exclude_outside", "extrapolation_value"]);
    node.discard_input(1);

    let x = node.input(0)?;
    let shape = net.shape(x);
    let axes = axes.map_or_else(|| Ok((0..shape.len()).collect()), |axes| resolve_axes(&axes, shape.len()))?;
    let stretches = match (scales(node, 2)?, node.ints(3)?.filter(|sizes| !sizes.is_empty())) {
        (Some(scales), None) => by_scales(&shape, &axes, &scales)?,
        (None, Some(sizes)) => by_sizes(&shape, &axes, &to_sizes(&sizes, "sizes")?, policy)?,
        _ => return Err(invalid("exactly one of `scales` and `sizes` must be given")),
    };
    if antialias && stretches.iter().any(|stretch| stretch.scale < 1.0) {
        return Err(unsupported("shrinking with `antialias` is not supported"));
    }
    let is_rounded = |(stretch, &extent): (&Stretch, &usize)| extent as f32 * stretch.scale != stretch.size as f32;
    if mapping.is_none() && stretches.iter().zip(&shape).any(is_rounded) {
        return Err(unsupported("`half_pixel_symmetric` is supported only where the scale gives a whole size"));
    }
    apply(net, x, &stretches, mapping.unwrap_or(Mapping::HalfPixel), if linear { Filter::Linear } else { rounding })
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
        Some(scale) => Stretch { size: (extent as f32 * scale).round() as usize, scale },
        None => Stretch { size, scale: ratio(size, extent) },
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

fn apply(net: &mut Builder, x: ValueId, stretches: &[Stretch], mapping: Mapping, filter: Filter) -> Result<ValueId> {
    let (shape, resized) = (net.shape(x), stretches.iter().map(|stretch| stretch.size).collect::<Vec<_>>());
    if resized == shape {
        return Ok(x);
    }
    let outer = shape.len().saturating_sub(2);
    if shape.len() < 2 || resized[..outer] != shape[..outer] {
        let (from, to) = (format_shape(&shape), format_shape(&resized));
        return Err(unsupported(format!("only height and width can be resized, not {from} to {to}")));
    }
    let (rows, columns) = (stretches[outer], stretches[outer + 1]);
    // Here the formula shifts an axis that is not scaled, while ONNX Runtime leaves it alone.
    let shifts = mapping == Mapping::TensorflowHalfPixel && !matches!(filter, Filter::Floor | Filter::RoundHalfDown);
    if shifts && (rows.scale == 1.0 || columns.scale == 1.0) {
        return Err(unsupported("`tf_half_pixel_for_nn` on one axis is supported only if it rounds down"));
    }
    let resize = Resize { size: [rows.size, columns.size], scale: [rows.scale, columns.scale], mapping, filter };
    let planes = [1, shape[..outer].iter().product(), shape[outer], shape[outer + 1]];
    let picture = if shape.len() == 4 { x } else { net.reshape(x, planes.into())? };
    let result = net.emit(Op::Resize(resize), &[picture])?;
    net.reshape(result, resized)
}
