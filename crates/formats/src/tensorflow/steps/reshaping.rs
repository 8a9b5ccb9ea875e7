//! Steps that change a tensor's shape, and where they can, leave its data in place.

use tenon_ir::{DType, Result, Scalar, Tensor, TensorType, format_shape};

use crate::lower::{resolve_axes, resolve_axis, to_size};
use crate::refusals::{invalid, misfit};
use crate::tensorflow::layout::{Laid, Layout, Net, Origin, positions};

/// One extent may be -1, which takes whatever the others leave.
pub fn reshape_to(net: &mut Net, x: Laid, target: &[i64]) -> Result<Laid> {
    let elements: usize = net.extents(x).iter().product();
    let known = target.iter().filter(|&&n| n > 0).fold(1usize, |product, &n| product.saturating_mul(n as usize));
    if target.iter().filter(|&&n| n == -1).count() > 1 {
        return Err(invalid(format!("the shape {target:?} leaves more than one extent open")));
    }
    let shape = target.iter().map(|&n| if n == -1 { Ok(elements / known) } else { to_size(n, "shape") });
    reshape(net, x, &shape.collect::<Result<Vec<_>>>()?)
}

pub fn reshape(net: &mut Net, x: Laid, shape: &[usize]) -> Result<Laid> {
    let extents = net.extents(x);
    TensorType::new(DType::F32, shape).check_limits()?;
    if shape.iter().product::<usize>() != extents.iter().product() {
        return Err(misfit(format!("{} cannot be reshaped to {}", format_shape(&extents), format_shape(shape))));
    }
    if shape == extents {
        return Ok(x);
    }
    if let Some(layout) = layout_in_place(&extents, x.layout, shape) {
        return Ok(Laid { value: net.reshape(x.value, layout.reorder(shape))?, layout });
    }
    let plain = net.plain(x)?;
    let value = net.reshape(plain, shape.into())?;
    if shape.len() == 2 && !x.layout.is_plain() && x.layout[0] == 0 && shape[0] == extents[0] {
        net.origins.insert(value, Origin::Flattened(x));
    }
    Ok(net.laid(value))
}

/// A layout for the shape `to` that holds the elements in the order they have now. There is one unless the reshape
/// merges axes that are not neighbours in the graph.
fn layout_in_place(from: &[usize], layout: Layout, to: &[usize]) -> Option<Layout> {
    if layout.is_plain() || from.contains(&0) {
        return None;
    }
    let wide = |shape: &[usize]| (0..shape.len()).filter(|&axis| shape[axis] != 1).collect::<Vec<_>>();
    let old = wide(from);
    let place = |axis: usize| old.iter().filter(|&&other| layout[other] < layout[axis]).count();
    let (mut sources, mut consumed, mut produced) = (old.iter().copied(), 1, 1);
    // Each new axis, with the place of the last old axis that it draws on.
    let mut drawn: Vec<(usize, usize)> = Vec::new();
    let mut last = 0;
    for axis in wide(to) {
        let mut starts_afresh = consumed == produced;
        produced *= to[axis];
        while consumed < produced {
            let source = sources.next()?;
            if !starts_afresh && place(source) != last + 1 {
                return None;
            }
            (last, consumed, starts_afresh) = (place(source), consumed * from[source], false);
        }
        drawn.push((last, axis));
    }
    drawn.sort_unstable();
    let mut order: Vec<_> = drawn.into_iter().map(|(_, axis)| axis).collect();
    if to.len() == 4 && order.iter().map(|&axis| Layout::NHWC[axis]).is_sorted() {
        return Some(Layout::NHWC);
    }
    (0..to.len()).filter(|&axis| to[axis] == 1).for_each(|axis| order.insert(axis, axis));
    Some(positions(&order).into_iter().collect())
}

pub fn drop_axes(net: &mut Net, x: Laid, axes: &[usize]) -> Result<Laid> {
    let extents = net.extents(x);
    if let Some(axis) = axes.iter().find(|&&axis| extents[axis] != 1) {
        return Err(misfit(format!("axis {axis} of {} is not 1, so it cannot be dropped", format_shape(&extents))));
    }
    let kept: Vec<_> = (0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| extents[axis]).collect();
    reshape(net, x, &kept)
}

/// With no axes, drops all those of extent 1.
pub fn squeeze(net: &mut Net, x: Laid, axes: &[i64]) -> Result<Laid> {
    let extents = net.extents(x);
    let units = || (0..x.rank()).filter(|&axis| extents[axis] == 1).collect();
    drop_axes(net, x, &if axes.is_empty() { units() } else { resolve_axes(axes, x.rank())? })
}

pub fn expand_dims(net: &mut Net, x: Laid, axis: i64) -> Result<Laid> {
    let mut shape = net.extents(x);
    shape.insert(resolve_axis(axis, x.rank() + 1)?, 1);
    reshape(net, x, &shape)
}

/// Only renames the axes. Whichever layer needs them in a certain order moves the data.
pub fn transpose(x: Laid, order: &[i64]) -> Result<Laid> {
    if order.len() != x.rank() {
        return Err(misfit(format!("{order:?} is not an order of {} axes", x.rank())));
    }
    Ok(Laid { layout: resolve_axes(order, x.rank())?.into_iter().map(|axis| x.layout[axis]).collect(), ..x })
}

pub fn shape_of(net: &mut Net, x: Laid, dtype: DType) -> Laid {
    let extents = net.extents(x);
    integers(net, TensorType::new(dtype, [extents.len()]), &extents)
}

pub fn integers(net: &mut Net, ty: TensorType, numbers: &[usize]) -> Laid {
    let value = net.constant(&Tensor::from_fn(ty, |index| Scalar::Int(numbers[index] as i128)));
    net.laid(value)
}
