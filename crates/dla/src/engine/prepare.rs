//! Optimises a network for the DLA, and asks the compiler about each node in its own precision.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tenon_ir::{Error, Graph, Node, Result, ValueId};
use tenon_runtime::Precision;
use tenon_runtime::engine_file::Durable;

use super::wishes::Wishes;
use super::{Compiler, runs};

pub(super) struct Prepared {
    pub graph: Graph,
    /// For each precision that the network uses and the target has.
    pub compilers: Vec<Arc<Compiler>>,
    /// These two are for each node.
    pub precisions: Vec<Precision>,
    pub refusals: Vec<Option<Error>>,
    /// The positions of the nodes that were moved to FP16 for want of an INT8 scale.
    pub unscaled: Vec<usize>,
}

impl Prepared {
    pub fn new(original: &Graph, durable: &Durable, wishes: &Wishes<'_>) -> Result<Self> {
        let (bordered, target) = (with_borders(original, wishes), wishes.settings.target);
        let compiler = |precision| Compiler::new(&bordered, durable, target, precision).map(Arc::new);
        let mut compilers = vec![compiler(durable.precision)?];
        // The passes do not depend on the precision.
        let mut graph = compilers[0].inner.graph().clone();
        graph.outputs.truncate(original.outputs.len());
        graph.remove_dead_code();

        let precision_of = |node| durable.layer_precisions.of(&graph, node, durable.precision);
        let mut precisions: Vec<_> = graph.nodes.iter().map(precision_of).collect();
        let (mut known, mut unscaled) = (HashMap::new(), Vec::new());
        for precision in [Precision::Int8, Precision::Fp16] {
            if !precisions.contains(&precision) || (precision == Precision::Fp16 && !target.has_fp16()) {
                continue;
            }
            compilers.extend((precision != durable.precision).then(|| compiler(precision)).transpose()?);
            let refusals = refusals(&compilers[if precision == durable.precision { 0 } else { compilers.len() - 1 }]);
            // A quantised model often leaves its last result unrounded. TensorRT turns to FP16 there too.
            for (position, node) in graph.nodes.iter().enumerate().filter(|_| target.has_fp16()) {
                let lacks_scale = |refusal: &Error| refusal.diagnostics()[0].code == "nvdla.scale";
                if precisions[position] == precision && refusals.get(&node.output).is_some_and(lacks_scale) {
                    precisions[position] = Precision::Fp16;
                    unscaled.push(position);
                }
            }
            known.insert(precision, refusals);
        }
        let refusal = |(node, precision): (&Node, &Precision)| match known.get_mut(precision) {
            Some(refusals) => refusals.remove(&node.output),
            None => Some(
                Error::input("layer.precision", format!("it is to run in {precision}, which {target} lacks"))
                    .help("give it the engine's precision"),
            ),
        };
        let refusals = graph.nodes.iter().zip(&precisions).map(refusal).collect();
        Ok(Self { graph, compilers, precisions, refusals, unscaled })
    }
}

/// By the node's output.
fn refusals(compiler: &Compiler) -> HashMap<ValueId, Error> {
    let nodes = &compiler.inner.graph().nodes;
    compiler.inner.refusals().into_iter().map(|(position, refusal)| (nodes[position].output, refusal)).collect()
}

/// Passes fuse only across a tensor that nothing else reads, so making it an output keeps two wishes apart.
fn with_borders(original: &Graph, wishes: &Wishes<'_>) -> Graph {
    let wished: Vec<_> = original.nodes.iter().map(|node| wishes.of(original, node)).collect();
    let mut borders = BTreeSet::new();
    for (reader, producers) in runs::producers(original).into_iter().enumerate() {
        let differs = |&producer: &usize| wished[producer].zip(wished[reader]).is_some_and(|(a, b)| a != b);
        borders.extend(producers.into_iter().filter(differs).map(|producer| original.nodes[producer].output));
    }
    let mut graph = original.clone();
    borders.into_iter().for_each(|value| graph.add_output(format!("\0{}", value.0), value));
    graph
}
