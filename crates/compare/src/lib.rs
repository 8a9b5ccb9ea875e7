//! Finds the first wrong layer among the tensors of one run, and describes its error.
//!
//! The tensors that are known cut the network into steps. Each step is computed again in FP32 from the run's own
//! inputs to it, so an error shows where it is made and nowhere after. A step that is further off than its precision's
//! tolerance is computed a few more times with noise of that precision, which tells a sensitive step from a wrong one.

mod cut;
mod detections;
mod judge;
mod measure;
mod narrow;
mod noise;
mod recording;
mod result;
mod symptoms;

use std::collections::HashMap;

use tenon_ir::{Graph, Result, Tensor, ValueId};

pub use judge::Judge;
pub use recording::{RawLayout, Recording};
pub use result::{Comparison, Fault, OutputError, Step, Symptom};

pub type Values = HashMap<ValueId, Tensor>;

/// Runs a graph in FP32, and returns all its outputs at their full size. If the flag is set, it first checks its own
/// kernels against the reference.
pub type Compute<'a> = &'a dyn Fn(&Graph, &[Tensor], bool) -> Result<Vec<Tensor>>;
