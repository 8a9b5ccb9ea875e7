//! A network at one of the shapes that an engine holds, and what those shapes share.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tenon_ir::{Graph, Tensor, TensorType};
use xxhash_rust::xxh3::xxh3_128;

use crate::range::Peak;

pub const MAX_BATCH: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variant {
    /// Before any pass.
    pub graph: Graph,
    /// Empty unless the precision is FP16.
    pub peaks: Vec<Peak>,
    pub padding: Option<Padding>,
}

/// Smaller batches that a variant serves, by repeating a sample and cutting the results down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Padding {
    pub smallest: usize,
    /// The variant's own.
    pub batch: usize,
    /// Whether the first dimension of each input, and of each result, is in proportion to the batch.
    pub inputs: Vec<bool>,
    pub results: Vec<bool>,
}

impl Variant {
    pub fn new(graph: Graph) -> Self {
        Self { graph, peaks: Vec::new(), padding: None }
    }
}

impl Padding {
    /// Whether it can be applied to a verified graph.
    pub fn suits(&self, graph: &Graph) -> bool {
        let divides = |(&batched, shape): (&bool, &[usize])| {
            !batched || shape.first().is_some_and(|rows| rows.is_multiple_of(self.batch))
        };
        let results = || graph.results().map(|(_, output)| graph.shape(output.value));
        (1..self.batch).contains(&self.smallest)
            && self.batch <= MAX_BATCH
            && (self.inputs.len(), self.results.len()) == (graph.inputs.len(), results().count())
            && self.inputs.iter().zip(graph.inputs.iter().map(|&id| graph.shape(id))).all(divides)
            && self.results.iter().zip(results()).all(divides)
    }
}

/// Keeps one copy of the constants that several graphs have in common.
#[derive(Default)]
pub struct ConstantPool(HashMap<(TensorType, u128), Tensor>);

impl ConstantPool {
    pub fn share(&mut self, graph: &mut Graph) {
        for constant in graph.values.iter_mut().filter_map(|value| value.constant.as_mut()) {
            let key = (constant.ty().clone(), xxh3_128(constant.bytes()));
            *constant = self.0.entry(key).or_insert_with(|| constant.clone()).clone();
        }
    }
}
