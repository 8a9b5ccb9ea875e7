//! INT8: the scales of a network's tensors, and the passes that make an optimised graph sum in integers.
//!
//! Scales from a cache first become roundings in the graph, which is the form in which a quantised model arrives.
//! The passes after that serve both.

mod histogram;
mod integers;
mod placement;
mod scales;
mod sharing;
mod tensors;
mod tidy;
mod translate;
mod weights;

use tenon_ir::{Error, Graph, Node, Result, list_names, verify};

pub use histogram::{Histogram, Method};
pub use scales::Scales;
pub use sharing::share_for_dla;
pub use tensors::{by_tensor_name, source_tensors};
pub use translate::{spread, strip};
pub use weights::{round_weights, spell_out_weights};

/// Says whether a node may sum in integers.
pub type Allowed<'a> = &'a dyn Fn(&Graph, &Node) -> bool;

/// Rounds the inputs of the allowed layers, and the tensors between them. `graph` is an optimised form of `original`.
pub fn insert_roundings(graph: &mut Graph, original: &Graph, scales: &Scales, allowed: Allowed<'_>) -> Result<()> {
    placement::insert(graph, original, scales, allowed)?;
    check(graph)
}

/// Where a graph's grids come from, and so what may be done with them.
#[derive(Clone, Copy, PartialEq)]
pub enum Grids {
    /// The model's own. Its weights must lie on a grid already.
    Model,
    /// From scales, and kept as TensorRT would use them.
    Symmetric,
    /// From scales. A tensor that cannot be negative gets all 256 values for its range.
    Refined,
}

/// Makes every allowed layer that reads a rounded tensor sum in integers. Returns a notice if some with weights cannot.
pub fn use_integers(graph: &mut Graph, allowed: Allowed<'_>, grids: Grids) -> Result<Option<String>> {
    let keeps_weights = grids == Grids::Model;
    tidy::drop_repeats(graph);
    tidy::round_before_concatenating(graph);
    tidy::drop_repeats(graph);
    tidy::narrow(graph, grids == Grids::Refined);
    let left = integers::convert(graph, allowed, keeps_weights)?;
    integers::fuse_roundings(graph);
    graph.remove_dead_code();
    check(graph)?;
    let cause = match keeps_weights {
        true => "the model does not quantise their inputs and weights to signed 8 bits",
        false => {
            "their inputs are not tensors of the model, their weights are not finite, or their sums could overflow"
        }
    };
    Ok((!left.is_empty()).then(|| format!("{} stay in floating point: {cause}", list_names(&left, "layer"))))
}

fn check(graph: &Graph) -> Result<()> {
    verify(graph).map_err(|faults| Error::internal(format!("quantising broke the graph:\n{faults}")))
}
