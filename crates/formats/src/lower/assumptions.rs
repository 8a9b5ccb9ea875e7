//! What a graph takes for granted about its inputs, and checks on each run.

use std::collections::BTreeSet;

use tenon_ir::{Output, OutputRole, Reduction, Result, Tensor, ValueId};

use super::{Builder, computed};
use crate::refusals::invalid;

/// A larger input is data, such as a picture, and a network fixed to it would be of no use.
const MAX_HINT_ELEMENTS: usize = 256;

impl Builder {
    /// Makes a run fail unless every element of `condition` holds.
    pub fn require(&mut self, condition: ValueId, message: String) -> Result<()> {
        let condition = self.fill_padding(condition, 1.0)?;
        if let Some(known) = self.data(condition) {
            return if known.scalars().all(|holds| holds.int() != 0) { Ok(()) } else { Err(invalid(message)) };
        }
        let flat = self.flat(condition)?;
        let value = if self.shape(flat) == [1] { flat } else { self.reduce(Reduction::Min, flat, &[0], true)? };
        let name = self.layer.map_or("input", |layer| &self.graph.source.layers[layer.0].name).into();
        self.checks.push(Output { name, value, role: OutputRole::Check { message } });
        Ok(())
    }

    /// Offers the data that the input `x` will have, for [`Self::pin`].
    pub fn hint(&mut self, x: ValueId, name: &str, data: &Tensor) {
        if data.shape() == self.shape(x) && data.ty().elements() <= MAX_HINT_ELEMENTS {
            self.hints.insert(x, (name.into(), data.cast(computed(self.dtype(x)))));
        }
    }

    /// `x` as a constant, if the hints decide it. The inputs on which it depends must then keep their values.
    pub fn pin(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let (mut steps, mut inputs, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![x]);
        while let Some(value) = pending.pop() {
            if self.hints.contains_key(&value) {
                inputs.insert(value);
            } else if self.data(value).is_none() {
                let Some(position) = self.producer(value) else { return Ok(None) };
                if steps.insert(position) {
                    pending.extend(&self.graph.nodes[position].inputs);
                }
            }
        }
        let mut known: std::collections::HashMap<_, _> =
            inputs.iter().map(|input| (*input, self.hints[input].1.clone())).collect();
        for node in steps.into_iter().map(|position| &self.graph.nodes[position]) {
            let data: Vec<_> =
                node.inputs.iter().filter_map(|&id| known.get(&id).or(self.graph.constant(id))).collect();
            let ty = &self.graph[node.output].ty;
            let cost = ty.bytes().saturating_mul(self.graph.reads_per_element(node));
            let Some(left) = self.fold_budget_bytes.checked_sub(cost) else { return Ok(None) };
            self.fold_budget_bytes = left;
            known.insert(node.output, tenon_reference::evaluate(node, &data, ty)?);
        }
        let Some(data) = known.get(&x).filter(|_| self.count(x).is_none()) else { return Ok(None) };
        for input in inputs {
            if self.pinned.insert(input) {
                let (name, data) = self.hints[&input].clone();
                let expected = self.constant(&data);
                let same = self.equal(input, expected)?;
                self.require(same, format!("the input `{name}` was fixed at build time, to {data:?}"))?;
            }
        }
        Ok(Some(self.constant(data)))
    }
}
