//! The operators that make, measure, cut and join tensors.

use tenon_ir::{DType, Result, Scalar, SliceRange, Tensor, TensorType, format_shape};

use crate::lower::{resolve_axes, resolve_axis, to_size};
use crate::refusals::{invalid, misfit, unsupported};
use crate::tensorflow::call::{Call, MAX_LIST};
use crate::tensorflow::layout::{Laid, Net};
use crate::tensorflow::steps;

pub fn shape(call: &mut Call, net: &mut Net) -> Result<Laid> {
    Ok(steps::shape_of(net, call.input(0)?, call.take_dtype("out_type")?.unwrap_or(DType::I32)))
}

pub fn size(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let elements = net.extents(call.input(0)?).iter().product();
    Ok(steps::integers(net, TensorType::new(call.take_dtype("out_type")?.unwrap_or(DType::I32), []), &[elements]))
}

pub fn rank(call: &mut Call, net: &mut Net) -> Result<Laid> {
    Ok(steps::integers(net, TensorType::new(DType::I32, []), &[call.input(0)?.rank()]))
}

pub fn range(call: &mut Call, net: &mut Net) -> Result<Laid> {
    const LONGEST: f64 = (1 << 20) as f64;
    let (start, limit, step) = (call.float(0)?, call.float(1)?, call.float(2)?);
    // TensorFlow divides reals in their own precision, so 0 to 0.3 by 0.1 has three elements and not four.
    let is_real = call.constant(0)?.dtype().is_float();
    let count = if is_real { ((limit as f32 - start as f32) / step as f32).into() } else { (limit - start) / step };
    let count = f64::ceil(count);
    if !(0.0..=LONGEST).contains(&count) {
        return Err(unsupported(format!("{start} to {limit} by {step} is not a range of 0 to {LONGEST} elements")));
    }
    let ty = TensorType::new(call.constant(0)?.dtype(), [count as usize]);
    let value = net.constant(&Tensor::from_fn(ty, |index| Scalar::Float(start + index as f64 * step)));
    Ok(net.laid(value))
}

fn expanded(net: &mut Net, x: Laid, shape: Vec<usize>) -> Result<Laid> {
    let plain = net.plain(x)?;
    let value = net.expand(plain, shape)?;
    Ok(net.laid(value))
}

pub fn fill(call: &mut Call, net: &mut Net) -> Result<Laid> {
    expanded(net, call.input(1)?, call.sizes(0, "dims")?)
}

pub fn broadcast_to(call: &mut Call, net: &mut Net) -> Result<Laid> {
    expanded(net, call.input(0)?, call.sizes(1, "shape")?)
}

pub fn fill_like(call: &mut Call, net: &mut Net, number: f32) -> Result<Laid> {
    let x = call.input(0)?;
    let (value, shape) = (net.scalar(number, x.value), net.shape(x.value));
    Ok(x.with(net.expand(value, shape)?))
}

pub fn tile(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, multiples) = (call.input(0)?, call.sizes(1, "multiples")?);
    if multiples.len() != x.rank() {
        return Err(misfit(format!("the multiples {multiples:?} do not suit {} dimensions", x.rank())));
    }
    let mut value = x.value;
    for (place, times) in x.layout.reorder(&multiples).into_iter().enumerate().filter(|(_, times)| *times != 1) {
        let mut shape = net.shape(value);
        let (outer, inner) = (shape[..place].iter().product(), shape[place..].iter().product());
        let once = net.reshape(value, vec![outer, 1, inner])?;
        let copies = net.expand(once, vec![outer, times, inner])?;
        shape[place] *= times;
        value = net.reshape(copies, shape)?;
    }
    Ok(x.with(value))
}

pub fn squeeze(call: &mut Call, net: &mut Net) -> Result<Laid> {
    steps::squeeze(net, call.input(0)?, &call.attributes.take_ints("squeeze_dims")?.unwrap_or_default())
}

pub fn concat(call: &mut Call, net: &mut Net) -> Result<Laid> {
    steps::concat(net, &call.inputs(1..call.count().max(2))?, call.int(0)?)
}

pub fn concat_v2(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let last = call.count().max(2) - 1;
    steps::concat(net, &call.inputs(0..last)?, call.int(last)?)
}

pub fn pack(call: &mut Call, net: &mut Net) -> Result<Laid> {
    steps::stack(net, &call.inputs(0..call.count())?, call.attributes.take_int("axis")?.unwrap_or(0))
}

fn parts(net: &mut Net, x: Laid, place: usize, lengths: &[usize]) -> Result<Vec<Laid>> {
    Ok(net.split(x.value, place, lengths)?.into_iter().map(|part| x.with(part)).collect())
}

fn count(call: &mut Call, name: &str) -> Result<usize> {
    let count = call.required_int(name)?;
    let inside = usize::try_from(count).ok().filter(|count| (1..=MAX_LIST).contains(count));
    inside.ok_or_else(|| invalid(format!("`{name}` is {count}, which is not between 1 and {MAX_LIST}")))
}

pub fn unpack(call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
    let x = call.input(0)?;
    let axis = resolve_axis(call.attributes.take_int("axis")?.unwrap_or(0), x.rank())?;
    let slices = parts(net, x, x.layout[axis], &vec![1; count(call, "num")?])?;
    slices.into_iter().map(|slice| steps::drop_axes(net, slice, &[axis])).collect()
}

pub fn split(call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
    let (x, count) = (call.input(1)?, count(call, "num_split")?);
    let place = x.place(call.int(0)?)?;
    let length = net.shape(x.value)[place] / count;
    parts(net, x, place, &vec![length; count])
}

pub fn split_v(call: &mut Call, net: &mut Net) -> Result<Vec<Laid>> {
    let (x, stated) = (call.input(0)?, call.ints(1)?);
    if count(call, "num_split")? != stated.len() {
        return Err(invalid("`num_split` is not the number of sizes"));
    }
    let place = x.place(call.int(2)?)?;
    let rest = stated.iter().fold(net.shape(x.value)[place] as i64, |rest, &length| rest.saturating_sub(length.max(0)));
    let lengths = stated.iter().map(|&length| to_size(if length == -1 { rest } else { length }, "size_splits"));
    parts(net, x, place, &lengths.collect::<Result<Vec<_>>>()?)
}

pub fn slice(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, starts, sizes) = (call.input(0)?, call.sizes(1, "begin")?, call.ints(2)?);
    let extents = net.extents(x);
    if starts.len() != x.rank() || sizes.len() != x.rank() {
        return Err(misfit(format!("the slice does not suit a tensor of {}", format_shape(&extents))));
    }
    let mut cuts = Vec::new();
    for (axis, (start, size)) in starts.into_iter().zip(sizes).enumerate() {
        let len = if size == -1 { extents[axis].saturating_sub(start) } else { to_size(size, "size")? };
        cuts.push((x.layout[axis], SliceRange::new(start, len)));
    }
    Ok(x.with(net.slice(x.value, cuts)?))
}

pub fn reverse(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    let extents = net.extents(x);
    let backwards = |len: usize| SliceRange { start: len.saturating_sub(1), step: -1, len };
    let cuts =
        resolve_axes(&call.ints(1)?, x.rank())?.into_iter().map(|axis| (x.layout[axis], backwards(extents[axis])));
    Ok(x.with(net.slice(x.value, cuts)?))
}

pub fn pad(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = call.input(0)?;
    let value = if call.node.op == "PadV2" { call.float(2)? } else { 0.0 };
    if !net.dtype(x.value).is_float() && f64::from(value as f32) != value {
        return Err(unsupported(format!("integers cannot be padded with {value}, which has more than 24 bits")));
    }
    steps::pad(net, x, &call.margins(1, x.rank())?, value as f32)
}

pub fn mirror_pad(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, skip) = (call.input(0)?, call.attributes.take_choice("mode", &[("REFLECT", 1), ("SYMMETRIC", 0)])?);
    steps::mirror_pad(net, x, &call.margins(1, x.rank())?, skip)
}

pub fn gather(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.discard(&["validate_indices"]);
    if call.attributes.take_int("batch_dims")?.is_some_and(|dims| dims != 0) {
        return Err(unsupported("`batch_dims` is not supported"));
    }
    let axis = if call.node.op == "GatherV2" { call.int(2)? } else { 0 };
    steps::gather(net, call.input(0)?, call.input(1)?, axis)
}
