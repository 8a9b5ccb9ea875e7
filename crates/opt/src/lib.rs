//! Graph passes. Each keeps the network's answers, runs in linear time, and is followed by the verifier.

mod activations;
mod batch;
mod concat;
mod constants;
mod epilogue;
mod idioms;
mod masks;
mod norm;
mod padding;
mod pooling;
mod rewriter;

use tenon_ir::{Error, Graph, Node, Result, verify};

pub use batch::can_pad;
use rewriter::Rewriter;

/// Looks at one node and the nodes before it, and returns the node to put in its place, if any.
type Rule = fn(&mut Rewriter<'_>, Node) -> Result<Option<Node>>;

pub struct Pass {
    pub name: &'static str,
    rule: Rule,
}

/// In the order in which they run.
pub const PASSES: &[Pass] = &[
    Pass { name: "fold-constants", rule: constants::fold },
    Pass { name: "clear-attention", rule: masks::clear_attention },
    Pass { name: "fold-padding", rule: padding::fold },
    Pass { name: "global-pool", rule: pooling::to_reduction },
    Pass { name: "fuse-idioms", rule: idioms::fuse },
    Pass { name: "mark-dense", rule: norm::mark_dense },
    Pass { name: "fold-norm", rule: norm::fold },
    Pass { name: "fuse-gates", rule: activations::fuse_gate },
    Pass { name: "relu-before-rounding", rule: activations::relu_before_rounding },
    Pass { name: "join-slices", rule: concat::join_slices },
    Pass { name: "spread-activation", rule: concat::spread_activation },
    Pass { name: "fuse-epilogue", rule: epilogue::fuse },
];

impl Pass {
    pub fn run(&self, graph: &mut Graph) -> Result<()> {
        graph.remove_dead_code();
        Rewriter::apply(graph, self.rule)?;
        graph.remove_dead_code();
        verify(graph).map_err(|faults| Error::internal(format!("the pass {} broke the graph:\n{faults}", self.name)))
    }
}

/// Runs only the first pass, which leaves every computed tensor in place.
pub fn fold_constants(graph: &Graph) -> Result<Graph> {
    let mut graph = graph.clone();
    PASSES[0].run(&mut graph).map(|()| graph)
}

/// Runs every pass on a copy of a verified graph.
pub fn optimise(graph: &Graph) -> Result<Graph> {
    let mut graph = graph.clone();
    PASSES.iter().try_for_each(|pass| pass.run(&mut graph))?;
    Ok(graph)
}
