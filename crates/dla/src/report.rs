//! The outcome of a check. Its serialised form is the JSON of `tenon check`, on which scripts depend.

use std::fmt;

use serde::Serialize;
use tenon_dla_rules::buffer::Banks;
use tenon_dla_rules::{Binding, Cure, Finding, Grade, Layer, Precision, Target};

/// A prediction from published rules and public reports. Nothing in it was tried on a board.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub target: Target,
    pub precision: Precision,
    /// Nothing is on the GPU, and no finding is worse than a note.
    pub fits: bool,
    pub dla_subgraphs: usize,
    /// Those about the network as a whole.
    pub findings: Vec<Finding>,
    /// One for each of the model's layers, in the order in which they run.
    pub layers: Vec<LayerReport>,
    pub subgraphs: Vec<Subgraph>,
    pub cuts: Vec<Cut>,
    pub edges: Vec<Edge>,
    /// Where to end the network, if layers that no exact rewrite cures lie in a tail that does little work.
    pub early_end: Option<EarlyEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    Dla,
    Gpu,
    /// Computed at build time, merged into a neighbour, or a conversion at the network's edge.
    Folded,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerReport {
    pub name: String,
    /// In the spelling of the model's format.
    pub op: String,
    pub device: Placement,
    /// The [`Subgraph::number`] of a layer on the DLA.
    pub subgraph: Option<usize>,
    pub findings: Vec<Finding>,
    /// For a convolution or a dense layer.
    #[doc(hidden)]
    pub banks: Option<Banks>,
    /// What TensorRT makes of it. Empty if it is folded.
    #[doc(hidden)]
    #[serde(skip)]
    pub parts: Vec<Layer>,
    /// The positions in [`Report::layers`] of the layers that it reads, seen through those that are folded.
    #[doc(hidden)]
    #[serde(skip)]
    pub producers: Vec<usize>,
}

/// Layers that run on the DLA as one loadable.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Subgraph {
    /// Counted from 1, in running order.
    pub number: usize,
    pub first: String,
    pub last: String,
    pub layer_count: usize,
    pub batch: usize,
    pub weight_bytes: usize,
    /// The most that its inner tensors take at one time.
    pub live_bytes: usize,
}

/// GPU layers that lie between layers which the DLA could run.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Cut {
    /// The last subgraph that runs before them, or 0.
    pub after_subgraph: usize,
    pub layers: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct EarlyEnd {
    /// The layers whose results would be the outputs.
    pub outputs: Vec<String>,
    /// How many layers would be left out, not counting those that are folded.
    pub layers_left_out: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Input,
    Output,
}

/// One of the network's inputs or outputs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Edge {
    pub name: String,
    pub direction: Direction,
    pub shape: Vec<usize>,
    /// The formats that need no conversion, the native one first. Empty if the DLA does not touch the tensor.
    pub bindings: Vec<Binding>,
    pub findings: Vec<Finding>,
}

impl Report {
    /// Those of the network, then of its layers, then of its edges.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        let of_layers = self.layers.iter().flat_map(|layer| &layer.findings);
        self.findings.iter().chain(of_layers).chain(self.edges.iter().flat_map(|edge| &edge.findings))
    }

    pub fn count(&self, device: Placement) -> usize {
        self.layers.iter().filter(|layer| layer.device == device).count()
    }
}

impl LayerReport {
    /// What `tenon fit` can do about the hardest of its findings. `None` if none is worse than a note.
    pub fn cure(&self) -> Option<Cure> {
        self.findings.iter().filter(|finding| finding.grade != Grade::Note).map(|finding| finding.cure).max()
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dla => "dla",
            Self::Gpu => "gpu",
            Self::Folded => "folded",
        })
    }
}
