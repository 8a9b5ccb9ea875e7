//! Operators whose results are known at import.

use tenon_ir::{DType, Result, Scalar, Tensor, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::{to_size, to_sizes};
use crate::onnx::weights;
use crate::refusals::{invalid, unsupported};

pub(super) fn constant(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let tensor = if let Some(tensor) = node.take_tensor("value") {
        tensor
    } else if let Some(value) = node.attrs.take_float("value_float")? {
        Tensor::new(&[], vec![value])?
    } else if let Some(value) = node.attrs.take_int("value_int")? {
        Tensor::new(&[], vec![value])?
    } else if let Some(values) = node.attrs.take_floats("value_floats")? {
        Tensor::new(&[values.len()], values)?
    } else {
        let values = node.attrs.take_ints("value_ints")?;
        let values = values.ok_or_else(|| unsupported("only numeric values are supported"))?;
        Tensor::new(&[values.len()], values)?
    };
    node.result_dtype = Some(tensor.dtype());
    Ok(net.stored(&tensor))
}

pub(super) fn constant_of_shape(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let value = node.take_tensor("value").map_or_else(|| Tensor::new(&[], vec![0f32]), Ok)?;
    let shape = to_sizes(&required(node.ints(0)?, "shape")?, "shape")?;
    node.result_dtype = Some(value.dtype());
    let value = net.constant(&value);
    let scalar = net.reshape(value, Vec::new())?;
    net.expand(scalar, shape)
}

pub(super) fn shape(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (start, end) = (node.attrs.take_int("start")?.unwrap_or(0), node.attrs.take_int("end")?.unwrap_or(i64::MAX));
    let x = node.input(0)?;
    let shape = net.shape(x);
    let range = super::indexing::range(start, end, 1, shape.len())?;
    let extents = net.constant(&Tensor::new(&[shape.len()], shape.iter().map(|&extent| extent as i64).collect())?);
    let mut extents = net.part(extents, 0, range.start, range.len)?;
    if let Some(count) = net.count(x).filter(|count| (range.start..range.start + range.len).contains(&count.axis)) {
        let axes = net.positions(range.len, 0)?;
        let is_counted = net.equal(axes, count.axis - range.start)?;
        extents = net.select(is_counted, count.value, extents)?;
    }
    Ok(extents)
}

pub(super) fn size(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let elements: usize = net.shape(node.input(0)?).iter().product();
    Ok(net.number(Scalar::Int(elements as i128), DType::I64))
}

pub(super) fn range(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    // Like every real number, the terms are computed in `f32`.
    node.attrs.discard(&["stash_type"]);
    let mut number = |index, name| required(node.number(index)?, name);
    let (start, limit, step) = (number(0, "start")?, number(1, "limit")?, number(2, "delta")?);
    let count = match (start, limit, step) {
        _ if step.float() == 0.0 => return Err(invalid("the step is 0")),
        (Scalar::Int(start), Scalar::Int(limit), Scalar::Int(step)) => (limit - start + step - step.signum()) / step,
        _ => ((limit.float() - start.float()) / step.float()).ceil() as i128,
    };
    let positions = net.positions(to_size(count.clamp(0, i64::MAX.into()) as i64, "length")?, 0)?;
    let positions = net.cast(positions, net.dtype(node.input(0)?))?;
    net.mul_add(positions, step, start)
}

pub(super) fn eye_like(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let (offset, dtype) = (node.attrs.take_int("k")?.unwrap_or(0), node.attrs.take_int("dtype")?);
    let dtype = dtype.map_or_else(|| node.declared_dtype(0), weights::dtype)?;
    node.result_dtype = Some(dtype);
    let diagonals = super::padding::diagonals(net, net.extents(node.input(0)?)?)?;
    let is_one = net.equal(diagonals, Scalar::Int(offset.into()))?;
    net.cast(is_one, dtype)
}
