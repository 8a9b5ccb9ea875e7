//! Steps that cut, join, pad and pick.

use tenon_ir::{DType, Op, Result, SliceRange, TensorType, format_shape};

use super::{expand_dims, integers, reshape};
use crate::lower::resolve_axis;
use crate::refusals::{invalid, misfit};
use crate::tensorflow::call::Call;
use crate::tensorflow::layout::{Laid, Net};

pub fn concat(net: &mut Net, parts: &[Laid], axis: i64) -> Result<Laid> {
    if parts.iter().any(|part| part.rank() != parts[0].rank()) {
        return Err(misfit("the parts have different numbers of dimensions"));
    }
    let (values, layout) = net.align(parts)?;
    let first = Laid { value: values[0], layout };
    Ok(first.with(net.concat(&values, first.place(axis)?)?))
}

pub fn stack(net: &mut Net, parts: &[Laid], axis: i64) -> Result<Laid> {
    let slices = parts.iter().map(|&part| expand_dims(net, part, axis)).collect::<Result<Vec<_>>>()?;
    concat(net, &slices, axis)
}

pub fn pad(net: &mut Net, x: Laid, margins: &[[usize; 2]], value: f32) -> Result<Laid> {
    let amounts: Vec<_> = x.layout.reorder(margins).iter().map(|pair| pair.map(|amount| amount as i64)).collect();
    Ok(x.with(net.pad(x.value, &amounts, value)?))
}

/// The mirror image starts `skip` elements from the edge.
pub fn mirror_pad(net: &mut Net, x: Laid, margins: &[[usize; 2]], skip: usize) -> Result<Laid> {
    let mut value = x.value;
    for (axis, [before, after]) in x.layout.reorder(margins).into_iter().enumerate() {
        let extent = net.shape(value)[axis];
        if before.max(after) > extent.saturating_sub(skip) {
            return Err(misfit(format!("an axis of {extent} is too short to mirror {} elements", before.max(after))));
        }
        let mut parts = vec![value];
        if before > 0 {
            parts
                .insert(0, net.slice(value, [(axis, SliceRange { start: before - 1 + skip, step: -1, len: before })])?);
        }
        if after > 0 {
            parts.push(net.slice(value, [(axis, SliceRange { start: extent - 1 - skip, step: -1, len: after })])?);
        }
        value = net.concat(&parts, axis)?;
    }
    Ok(x.with(value))
}

pub fn gather(net: &mut Net, x: Laid, indices: Laid, axis: i64) -> Result<Laid> {
    let extent = net.shape(x.value)[x.place(axis)?];
    net.checked_positions(indices.value, extent)?;
    if indices.rank() == 1 {
        return Ok(x.with(net.gather(x.value, indices.value, x.place(axis)?)?));
    }
    let (data, indices) = (net.plain(x)?, net.plain(indices)?);
    let picked = net.gather(data, indices, resolve_axis(axis, x.rank())?)?;
    Ok(net.laid(picked))
}

/// Picks these positions along one of the graph's axes.
pub fn pick(net: &mut Net, x: Laid, place: usize, positions: &[usize]) -> Result<Laid> {
    let indices = integers(net, TensorType::new(DType::I64, [positions.len()]), positions);
    Ok(x.with(net.emit(Op::Gather { axis: place }, &[x.value, indices.value])?))
}

/// NumPy's indexing. Both formats spell it alike: bit `i` of each mask describes entry `i` of the three lists.
pub fn strided_slice(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, begins, ends, steps) = (call.input(0)?, call.ints(1)?, call.ints(2)?, call.ints(3)?);
    let mut mask = |name| call.attributes.take_int(name).map(|bits| move |i: usize| bits.unwrap_or(0) >> i & 1 == 1);
    let (no_begin, no_end, is_single) = (mask("begin_mask")?, mask("end_mask")?, mask("shrink_axis_mask")?);
    let (is_ellipsis, is_new) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
    let (entries, extents) = (begins.len(), net.extents(x));
    if entries != ends.len() || entries != steps.len() || entries > 32 || steps.contains(&0) {
        return Err(invalid("begin, end and strides must be of one length, and no stride may be 0"));
    }
    let indexed = (0..entries).filter(|&i| !is_ellipsis(i) && !is_new(i)).count();
    if indexed > x.rank() || (0..entries).filter(|&i| is_ellipsis(i)).count() > 1 {
        return Err(misfit(format!("the index does not suit a tensor of {}", format_shape(&extents))));
    }
    let (mut cuts, mut shape, mut axis) = (Vec::new(), Vec::new(), 0);
    for i in 0..entries {
        if is_ellipsis(i) {
            shape.extend(&extents[axis..][..x.rank() - indexed]);
            axis += x.rank() - indexed;
        } else if is_new(i) {
            shape.push(1);
        } else {
            let (begin, end) = ((!no_begin(i)).then_some(begins[i]), (!no_end(i)).then_some(ends[i]));
            let range = match is_single(i) {
                true => single(begins[i], extents[axis])?,
                false => range(begin, end, steps[i], extents[axis]),
            };
            shape.extend((!is_single(i)).then_some(range.len));
            cuts.push((x.layout[axis], range));
            axis += 1;
        }
    }
    shape.extend(&extents[axis..]);
    let cut = x.with(net.slice(x.value, cuts)?);
    reshape(net, cut, &shape)
}

fn single(index: i64, extent: usize) -> Result<SliceRange> {
    let outside = |_| misfit(format!("index {index} is outside an axis of {extent}"));
    Ok(SliceRange::new(resolve_axis(index, extent).map_err(outside)?, 1))
}

fn range(begin: Option<i64>, end: Option<i64>, step: i64, extent: usize) -> SliceRange {
    let extent = extent as i64;
    let step = step.clamp(-extent - 1, extent + 1);
    let (first, beyond) = if step > 0 { (0, extent) } else { (extent - 1, -1) };
    let resolve = |at: i64| (if at < 0 { at + extent } else { at }).clamp(first.min(beyond), first.max(beyond));
    let (start, stop) = (begin.map_or(first, resolve), end.map_or(beyond, resolve));
    let len = (((stop - start) * step.signum()).max(0) as usize).div_ceil(step.unsigned_abs() as usize);
    SliceRange { start: if len == 0 { 0 } else { start as usize }, step: if len < 2 { 1 } else { step as isize }, len }
}
