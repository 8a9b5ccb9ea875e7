//! Shapes for a caller that fills and reads the context's own memory, and so has no tensors to carry them.

use tenon_ir::{Error, Result, count, format_shape, results};

use super::Context;
use crate::ShapeSet;

impl Context {
    /// Chooses [`Self::shapes`], by one shape for each input in their order. Inputs whose shape changes are unset.
    pub fn set_shapes(&mut self, inputs: &[&[usize]]) -> Result<()> {
        let info = self.engine.info();
        let suits = |set: &ShapeSet| set.inputs.iter().map(|port| &port.shape[..]).eq(inputs.iter().copied());
        let set = info.shapes.iter().position(suits).ok_or_else(|| {
            let given = Vec::from_iter(inputs.iter().map(|shape| format_shape(shape))).join(", ");
            let message = match inputs.len() == info.inputs.len() {
                true => format!("no plan takes inputs of {given}"),
                false => format!("{} for {}", count(inputs.len(), "shape"), count(info.inputs.len(), "input")),
            };
            let takes = |index: usize| format!("`{}` takes {}", info.inputs[index].name, info.describe_shapes(index));
            Error::input("input.shape", message).help(Vec::from_iter((0..info.inputs.len()).map(takes)).join("; "))
        })?;
        if set == self.current { Ok(()) } else { self.change_shapes(set) }
    }

    /// The shape of [`Self::output`], with no copy of its data.
    pub fn output_shape(&self, name: &str) -> Result<Vec<usize>> {
        let (port, index) = self.find_output(name)?;
        Ok(match self.shapes().padded_to {
            Some(_) => port.shape.clone(),
            None => results::counted_shape(self.graph(), index, |index| self.raw_output(index)),
        })
    }
}
