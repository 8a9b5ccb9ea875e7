//! Layers that move elements without changing them.

use tenon_ir::{Result, SliceRange, ValueId, format_shape};

use super::channels;
use crate::caffe::fields::Block;
use crate::caffe::layer::Layer;
use crate::caffe::malformed;
use crate::lower::{Builder, resolve_axes, resolve_axis, to_size};
use crate::refusals::misfit;

/// `axis`, which was once called `old_name`.
fn axis(params: Block, old_name: &str) -> Result<i64> {
    match (params.int("axis")?, params.int(old_name)?) {
        (Some(_), Some(_)) => Err(malformed(format!("give `axis` or `{old_name}`, but not both"))),
        (new, old) => Ok(new.or(old).unwrap_or(1)),
    }
}

pub(super) fn concat(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let axis = axis(layer.params("concat_param")?, "concat_dim")?;
    let parts = layer.all_bottoms()?;
    net.concat(&parts, resolve_axis(axis, net.rank(parts[0]))?)
}

pub(super) fn slice(layer: &mut Layer, net: &mut Builder) -> Result<Vec<ValueId>> {
    let params = layer.params("slice_param")?;
    let (axis, points) = (axis(params, "slice_dim")?, params.sizes("slice_point")?);

    let x = layer.bottom()?;
    let axis = resolve_axis(axis, net.rank(x))?;
    let (extent, tops) = (net.shape(x)[axis], layer.written.tops.len().max(1));
    if points.is_empty() {
        return net.split(x, axis, &vec![extent / tops; tops]);
    }
    let edges = [&[0], &points[..], &[extent]].concat();
    if !edges.is_sorted_by(|a, b| a < b) {
        return Err(misfit(format!("the slice points {points:?} must rise, inside an axis of {extent}")));
    }
    net.split(x, axis, &edges.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>())
}

pub(super) fn crop(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("crop_param")?;
    let (axis, offsets) = (params.int("axis")?.unwrap_or(2), params.sizes("offset")?);

    let [x, like] = layer.bottoms()?;
    let (shape, wanted, first) = (net.shape(x), net.shape(like), resolve_axis(axis, net.rank(x))?);
    let axes = shape.len() - first;
    let offsets = if offsets.len() > 1 { offsets } else { vec![offsets.first().copied().unwrap_or(0); axes] };
    let fits = |(axis, offset): (usize, &usize)| offset + wanted[axis] <= shape[axis];
    if wanted.len() != shape.len() || offsets.len() != axes || !(first..).zip(&offsets).all(fits) {
        let (shape, wanted) = (format_shape(&shape), format_shape(&wanted));
        return Err(misfit(format!("{shape} cannot be cropped to {wanted} at {offsets:?} from axis {first}")));
    }
    net.slice(x, (first..).zip(offsets).map(|(axis, offset)| (axis, SliceRange::new(offset, wanted[axis]))))
}

pub(super) fn flatten(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("flatten_param")?;
    let (first, last) = (params.int("axis")?.unwrap_or(1), params.int("end_axis")?.unwrap_or(-1));

    let x = layer.bottom()?;
    let shape = net.shape(x);
    let (first, last) = (resolve_axis(first, shape.len())?, resolve_axis(last, shape.len())?);
    if last < first {
        return Err(malformed("`end_axis` comes before `axis`"));
    }
    net.reshape(x, [&shape[..first], &[shape[first..=last].iter().product()], &shape[last + 1..]].concat())
}

pub(super) fn reshape(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("reshape_param")?;
    let dims = params.block("shape")?.ints("dim")?;
    let (axis, axes) = (params.int("axis")?.unwrap_or(0), params.int("num_axes")?.unwrap_or(-1));

    let x = layer.bottom()?;
    let shape = net.shape(x);
    // The axis is a gap between two dimensions, so -1 is the one after the last.
    let first = resolve_axis(axis, shape.len() + 1)?;
    let end = if axes == -1 { shape.len() } else { first + to_size(axes, "num_axes")? };
    let outside = || misfit(format!("the new shape refers to an axis that {} does not have", format_shape(&shape)));
    let mut extents: Vec<_> = shape[..first].iter().copied().map(Some).collect();
    for (axis, dim) in (first..).zip(dims) {
        extents.push(match dim {
            -1 => None,
            0 => Some(*shape.get(axis).ok_or_else(outside)?),
            _ => Some(to_size(dim, "dim")?),
        });
    }
    extents.extend(shape.get(end..).ok_or_else(outside)?.iter().copied().map(Some));
    net.reshape_open(x, &extents)
}

/// Axes that are not listed follow in their own order.
pub(super) fn permute(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let listed = layer.params("permute_param")?.ints("order")?;
    let x = layer.bottom()?;
    let listed = resolve_axes(&listed, net.rank(x))?;
    let rest = (0..net.rank(x)).filter(|axis| !listed.contains(axis));
    net.transpose(x, listed.iter().copied().chain(rest).collect())
}

pub(super) fn tile(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let params = layer.params("tile_param")?;
    let (axis, tiles) = (params.int("axis")?.unwrap_or(1), params.count("tiles")?);

    let x = layer.bottom()?;
    let (mut shape, axis) = (net.shape(x), resolve_axis(axis, net.rank(x))?);
    let once = net.unsqueeze(x, &[axis])?;
    let repeated = net.expand(once, [&shape[..axis], &[tiles], &shape[axis..]].concat())?;
    shape[axis] *= tiles;
    net.reshape(repeated, shape)
}

pub(super) fn shuffle_channel(layer: &mut Layer, net: &mut Builder) -> Result<ValueId> {
    let groups = layer.params("shuffle_channel_param")?.count("group")?;
    let x = layer.bottom()?;
    let (shape, channels) = (net.shape(x), channels(net, x)?);
    if channels % groups != 0 {
        return Err(misfit(format!("{channels} channels do not split into {groups} groups")));
    }
    net.shuffle(x, &[shape[0], groups, channels / groups, shape[2..].iter().product()], &[0, 2, 1, 3], &shape)
}
