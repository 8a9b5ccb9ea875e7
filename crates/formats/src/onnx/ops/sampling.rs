//! Operators that read a picture at computed positions between its pixels.

use tenon_ir::{Binary, DType, Result, Unary, ValueId, format_shape};

use super::{Builder, Node, window};
use crate::attributes::required;
use crate::lower::{Edge, Sliding, to_size, to_sizes};
use crate::refusals::{invalid, misfit, unsupported};

#[derive(Clone, Copy, PartialEq)]
enum Kernel {
    Linear,
    Nearest,
    Cubic,
}

/// Each combination of taps is a look-up of its own.
const MAX_TAPS: usize = 64;
/// The slope of the cubic kernel at a distance of one pixel.
const CUBIC_SLOPE: f32 = -0.75;

/// Row-major positions, and what the pixels there weigh. All are `[batch, points]`.
#[derive(Clone, Copy)]
struct Tap {
    offsets: ValueId,
    weights: ValueId,
    /// Absent where every position stands for a pixel.
    is_inside: Option<ValueId>,
}

/// The taps along one axis. With no `edge`, what lies outside is zero.
fn taps(net: &mut Builder, position: ValueId, extent: usize, kernel: Kernel, edge: Option<Edge>) -> Result<Vec<Tap>> {
    // So that the conversion to an integer is defined.
    let position = net.unary(Unary::Clip { min: -1e9, max: 1e9 }, position)?;
    let pixel = net.unary(if kernel == Kernel::Nearest { Unary::Round } else { Unary::Floor }, position)?;
    let (fraction, pixel) = (net.sub(position, pixel)?, net.cast(pixel, DType::I64)?);
    let rest = net.mul_add(fraction, -1.0, 1.0)?;
    let mut cubic = |t: ValueId, coefficients: [f32; 4]| {
        let first = net.scalar(coefficients[0], t);
        coefficients[1..].iter().try_fold(first, |sum, &next| net.mul_add(sum, t, next))
    };
    let a = CUBIC_SLOPE;
    let (near, far) = ([a + 2.0, -a - 3.0, 0.0, 1.0], [a, -2.0 * a, a, 0.0]);
    let (first, weights) = match kernel {
        Kernel::Nearest => (0.0, vec![net.scalar(1.0, position)]),
        Kernel::Linear => (0.0, vec![rest, fraction]),
        Kernel::Cubic => {
            (-1.0, vec![cubic(fraction, far)?, cubic(fraction, near)?, cubic(rest, near)?, cubic(rest, far)?])
        }
    };
    let tap = |(index, weights): (usize, ValueId)| {
        let pixel = net.add(pixel, first + index as f32)?;
        let offsets = net.fold_position(pixel, extent, edge.unwrap_or(Edge::Clamp))?;
        Ok(Tap { offsets, weights, is_inside: edge.is_none().then(|| net.equal(offsets, pixel)).transpose()? })
    };
    weights.into_iter().enumerate().map(tap).collect()
}

/// `[batch, channels, points]`, from one `[batch, points]` of positions for each spatial axis of `x`.
fn sample(net: &mut Builder, x: ValueId, positions: &[ValueId], kernel: Kernel, edge: Option<Edge>) -> Result<ValueId> {
    let shape = net.shape(x);
    let mut corners = vec![Tap { offsets: net.positions(shape[0], 1)?, weights: net.scalar(1.0, x), is_inside: None }];
    for (&position, &extent) in positions.iter().zip(&shape[2..]) {
        let taps = taps(net, position, extent, kernel, edge)?;
        if corners.len() * taps.len() > MAX_TAPS {
            return Err(unsupported(format!("a sample would mix more than {MAX_TAPS} pixels")));
        }
        let extend = |(corner, tap): (&Tap, &Tap)| {
            let offsets = net.mul_add(corner.offsets, extent, tap.offsets)?;
            let is_inside = match (corner.is_inside, tap.is_inside) {
                (Some(so_far), Some(own)) => Some(net.and(so_far, own)?),
                (_, own) => own,
            };
            Ok(Tap { offsets, weights: net.mul(corner.weights, tap.weights)?, is_inside })
        };
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        corners = pairs.map(extend).collect::<Result<_>>()?;
    }
    let pixels = net.transpose(x, [0].into_iter().chain(2..shape.len()).chain([1]).collect())?;
    let pixels = net.flatten(pixels, shape.len() - 1)?;
    // What lies outside reads a pixel of zeros, since a weight of zero would not hide an infinity.
    let blank = net.shape(pixels)[0];
    let pixels = net.pad_axis(pixels, 0, [0, edge.is_none().into()], 0.0)?;
    let mut sum = None;
    for Tap { offsets, weights, is_inside } in corners {
        let offsets = is_inside.map_or(Ok(offsets), |is_inside| net.select(is_inside, offsets, blank))?;
        let weights = net.expand(weights, net.shape(offsets))?;
        let (found, weights) = (net.gather(pixels, offsets, 0)?, net.unsqueeze(weights, &[2])?);
        let term = if kernel == Kernel::Nearest { found } else { net.mul(found, weights)? };
        sum = Some(sum.map_or(Ok(term), |sum| net.add(sum, term))?);
    }
    net.transpose(sum.expect("there is at least one corner"), vec![0, 2, 1])
}

pub(super) fn grid_sample(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    use Kernel::*;
    let kernels =
        [("linear", Linear), ("bilinear", Linear), ("nearest", Nearest), ("cubic", Cubic), ("bicubic", Cubic)];
    let (kernel, aligned) = (node.attrs.take_choice("mode", &kernels)?, node.attrs.take_flag("align_corners", false)?);
    let reflection = if aligned { Edge::Reflect } else { Edge::Mirror };
    let edges = [("zeros", None), ("border", Some(Edge::Clamp)), ("reflection", Some(reflection))];
    let edge = node.attrs.take_choice("padding_mode", &edges)?;
    let (x, grid) = (node.input(0)?, node.input(1)?);
    let (shape, own) = (net.shape(x), net.shape(grid));
    let axes = shape.len().saturating_sub(2);
    if axes == 0 || own.len() != shape.len() || own[0] != shape[0] || own[axes + 1] != axes {
        return Err(misfit(format!("a grid of {} does not suit {}", format_shape(&own), format_shape(&shape))));
    }
    let points = net.reshape(grid, vec![shape[0], own[1..=axes].iter().product(), axes])?;
    // The grid runs from -1 to 1, and names the innermost axis first.
    let position = |axis: usize| {
        let (coordinate, extent) = (net.pick(points, 2, axes - 1 - axis)?, shape[2 + axis] as f32);
        let from_edge = net.add(coordinate, 1.0)?;
        match aligned {
            true => net.mul(from_edge, (extent - 1.0) / 2.0),
            false => net.mul_add(from_edge, extent / 2.0, -0.5),
        }
    };
    let positions = (0..axes).map(position).collect::<Result<Vec<_>>>()?;
    let real = net.cast(x, DType::F32)?;
    let samples = sample(net, real, &positions, kernel, edge)?;
    let samples = net.cast(samples, net.dtype(x))?;
    net.reshape(samples, [&shape[..2], &own[1..=axes]].concat())
}

pub(super) fn affine_grid(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (aligned, theta) = (node.attrs.take_flag("align_corners", false)?, node.input(0)?);
    let size = to_sizes(&required(node.ints(1)?, "size")?, "size")?;
    let ([batch, axes, columns], own) = (net.extents(theta)?, format_shape(&net.shape(theta)));
    if !(2..=3).contains(&axes) || columns != axes + 1 || size.len() != axes + 2 || size[0] != batch {
        return Err(misfit(format!("matrices of {own} do not suit a picture of {}", format_shape(&size))));
    }
    let theta = net.unsqueeze(theta, &(1..=axes).collect::<Vec<_>>())?;
    let mut grid = net.pick(theta, axes + 2, axes)?;
    for (column, &extent) in size[2..].iter().rev().enumerate() {
        let step = 2.0 / if aligned { extent.max(2) - 1 } else { extent } as f32;
        let pixels = net.positions(extent, column + 1)?;
        let pixels = net.cast(pixels, DType::F32)?;
        let coordinates = net.mul_add(pixels, step, if aligned { -1.0 } else { step / 2.0 - 1.0 })?;
        let factors = net.pick(theta, axes + 2, column)?;
        grid = net.mul_add(coordinates, factors, grid)?;
    }
    Ok(grid)
}

pub(super) fn deform_conv(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (sliding, groups) = (window::sliding(node)?, window::groups(node)?);
    let sets = to_size(node.attrs.take_int("offset_group")?.unwrap_or(1), "offset_group")?;
    let (x, weights, shifts) = (node.input(0)?, node.input(1)?, node.input(2)?);
    let ([batch, channels, height, width], [outs, ins, kernel @ ..]) = (net.extents(x)?, net.extents::<4>(weights)?);
    let splits = |count: usize, parts: usize| parts > 0 && count.is_multiple_of(parts);
    if !splits(channels, sets) || !splits(outs, groups) || ins * groups != channels {
        return Err(misfit(format!("{channels} and {outs} channels do not suit the weights and the groups")));
    }
    if !sliding.kernel.is_empty() && sliding.kernel != kernel {
        return Err(invalid(format!("the kernel is {:?}, but the weights are for {kernel:?}", sliding.kernel)));
    }
    let sliding = Sliding { kernel: kernel.into(), ..sliding };
    let (size, taps) = (net.window_counts(x, &sliding)?, kernel[0] * kernel[1]);
    let shifts = net.shaped(shifts, &[batch, 2 * sets * taps, size[0], size[1]])?;
    let starts = net.tap_positions(&sliding, &net.shape(x), size)?;
    let shifts = net.reshape(shifts, vec![batch * sets, kernel[0], kernel[1], 2, size[0], size[1]])?;
    let position = |axis: usize| {
        let (shift, start) = (net.pick(shifts, 3, axis)?, net.cast(starts[axis], DType::F32)?);
        let moved = net.add(shift, start)?;
        net.flatten(moved, 1)
    };
    let positions = (0..2).map(position).collect::<Result<Vec<_>>>()?;
    let planes = net.reshape(x, vec![batch * sets, channels / sets, height, width])?;
    let mut samples = sample(net, planes, &positions, Kernel::Linear, None)?;
    if let Some(mask) = node.optional(4)? {
        let mask = net.reshape(mask, vec![batch * sets, 1, net.shape(samples)[2]])?;
        samples = net.mul(samples, mask)?;
    }
    let columns = net.reshape(samples, vec![batch, groups, ins * taps, size[0] * size[1]])?;
    let rows = net.reshape(weights, vec![groups, outs / groups, ins * taps])?;
    let product = net.matmul(rows, columns)?;
    let result = net.reshape(product, vec![batch, outs, size[0], size[1]])?;
    node.optional(3)?.map_or(Ok(result), |bias| net.per_channel(Binary::Add, result, bias))
}
