//! The layers of a model as its author wrote them, for the crate that draws reports.

use tenon_ir::{Graph, SourceLayer};

use crate::dla::Part;
use crate::{Engine, Network, ShapeSet};

impl Network {
    #[doc(hidden)]
    pub fn written_layers(&self) -> &[SourceLayer] {
        &self.graph().source.layers
    }
}

impl Engine {
    /// `shapes` is one of this engine's own.
    #[doc(hidden)]
    pub fn written_layers(&self, shapes: &ShapeSet) -> &[SourceLayer] {
        &self.original(shapes.variant).source.layers
    }

    /// What those layers were lowered to, before any pass.
    #[doc(hidden)]
    pub fn written_graph(&self, shapes: &ShapeSet) -> &Graph {
        self.original(shapes.variant)
    }
}

impl Part {
    #[doc(hidden)]
    pub fn written_layers(&self) -> &[SourceLayer] {
        &self.graph.source.layers
    }
}
