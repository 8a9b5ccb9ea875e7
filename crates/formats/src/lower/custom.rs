//! Hands a source layer to the program that supplies its operator.

use tenon_ir::{Attribute, Custom, CustomLayers, Result, ValueId};

use super::{Builder, computed};
use crate::refusals::unsupported;

impl Builder {
    pub fn supply(&mut self, layers: &CustomLayers) {
        self.custom_layers = layers.clone();
    }

    /// If so, the program's layer is used even where tenon has one of its own.
    pub fn is_supplied(&self, operator: &str) -> bool {
        self.custom_layers.0.contains_key(operator)
    }

    /// Lowers the layer that was begun, whose operator [`Self::is_supplied`], with all its attributes.
    pub fn custom(&mut self, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let written = self.graph.source.layers.last().expect("a layer was begun");
        if let Some((name, _)) = written.attributes.iter().find(|(_, value)| matches!(value, Attribute::Tensor(_))) {
            return Err(unsupported(format!("the attribute `{name}` is a tensor, which a custom layer cannot read"))
                .help("make it a constant input of the layer"));
        }
        let types = inputs.iter().map(|&x| self.graph[x].ty.clone()).collect();
        let custom = Custom::new(&written.op, written.attributes.clone(), types, &self.custom_layers.0[&written.op])?;
        let name = self.step_name("custom", inputs);
        let outputs = self.graph.add_custom(&name, custom, inputs, self.layer.as_slice())?;
        outputs.into_iter().map(|y| self.convert(y, computed(self.dtype(y)))).collect()
    }
}
