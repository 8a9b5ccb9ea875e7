//! Operators whose results are known at import.

use tenon_ir::{Result, Tensor, ValueId};

use super::{Builder, Node};
use crate::attributes::required;
use crate::lower::to_sizes;
use crate::refusals::unsupported;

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
    let shape = net.shape(node.input(0)?);
    let range = super::indexing::range(start, end, 1, shape.len())?;
    let extents = shape[range.start..][..range.len].iter().map(|&extent| extent as i64).collect();
    Ok(net.constant(&Tensor::new(&[range.len], extents)?))
}
