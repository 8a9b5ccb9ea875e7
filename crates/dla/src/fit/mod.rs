//! Rewrites a network, keeping its weights and its answers, until the DLA takes it.

mod assemble;
mod bands;
mod channels_last;
mod conv;
pub(crate) mod cost;
mod deconv;
mod elementwise;
mod filter;
mod frame;
mod fusion;
mod half;
mod layout;
mod net;
mod original;
mod pictures;
mod pool;
mod proof;
mod resize;
mod search;
mod shuffle;
mod split;

use std::collections::{BTreeSet, HashSet};

use serde::Serialize;
use tenon_dla_rules::Context;
use tenon_ir::{Error, ErrorKind, Graph, LayerId, Node, Op, OutputRole, Result, verify};

use assemble::{Assembly, assemble};
use proof::Cones;
use search::Patch;
pub use split::Piece;

/// The relative L2 error within which two results are equal.
pub const TOLERANCE: f64 = 1e-4;

/// A change to one layer, or to a few that belong together.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rewrite {
    /// The model's layers whose work it takes over, in running order.
    pub layers: Vec<String>,
    /// The rules that they broke. Empty if the DLA would have taken them, and the rewrite only saves time or reshapes.
    pub rules: Vec<&'static str>,
    /// What was done, outermost first.
    pub steps: Vec<&'static str>,
    /// Whether the values are kept, up to rounding.
    pub exact: bool,
    pub operations: Change<u64>,
    /// Estimated for the layers by themselves on the DLA; before, as if it had taken them.
    pub estimated_ms: Change<f64>,
    /// The outputs at which the old and the new layers were compared on the reference. 0 if only the spelling changed.
    pub samples: usize,
    /// Relative, in the L2 norm, over those samples.
    pub error: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Change<T> {
    pub before: T,
    pub after: T,
}

/// The rewrites that were found for a network.
pub struct Search<'a> {
    original: &'a Graph,
    cx: Context,
    arena: Graph,
    patches: Vec<Option<Patch>>,
    approximable: Vec<usize>,
}

/// A network with those rewrites made, in one piece or in several.
pub struct Plan {
    /// In running order.
    pub pieces: Vec<Piece>,
    pub operations: Change<u64>,
    /// Of the multiply-adds of the original's convolutions and deconvolutions, the share in pieces for the DLA.
    pub convolution_share: f64,
    /// The layers that still have a node which the DLA refuses, other than a reshape by dimensions of 1.
    pub refused: HashSet<String>,
    /// The layers for which a rewrite could not avoid constants that FP16 spoils.
    pub beyond_fp16: Vec<String>,
    /// For each original node whose patch is in use, its position.
    used: BTreeSet<usize>,
}

impl Rewrite {
    /// For a layer that is cured just by being written in another way.
    #[doc(hidden)]
    pub fn respelling(layers: Vec<String>, rules: Vec<&'static str>, step: &'static str) -> Self {
        let (operations, estimated_ms) = Default::default();
        Self { layers, rules, steps: vec![step], exact: true, operations, estimated_ms, samples: 0, error: 0.0 }
    }
}

impl<'a> Search<'a> {
    /// `original` is an imported graph, on which no pass has run.
    pub fn new(original: &'a Graph, cx: Context, may_approximate: bool) -> Self {
        let (mut arena, mut patches) = search::search(original, &cx);
        let is_barred = |patch: &mut Patch| !patch.is_exact && !may_approximate;
        let approximable = (0..patches.len()).filter(|&it| patches[it].take_if(is_barred).is_some()).collect();
        // ONNX has no operator for a check.
        arena.outputs.retain(|output| !matches!(output.role, OutputRole::Check { .. }));
        Self { original, cx, arena, patches, approximable }
    }

    /// The layers that only a rewrite which changes the values would cure, if those were not allowed.
    pub fn approximable(&self) -> Vec<String> {
        self.approximable
            .iter()
            .flat_map(|&position| self.original.layer_names(&self.original.nodes[position]))
            .collect()
    }

    /// With every rewrite made. Layers for which there is none are left in it.
    pub fn whole(&self) -> Result<Plan> {
        let assembly = self.assemble(&vec![false; self.patches.len()])?;
        let pieces = vec![Piece { graph: assembly.graph.clone(), is_for_dla: true }];
        self.plan(&assembly, pieces)
    }

    /// Rewrites are not made in the parts that run elsewhere.
    pub fn split(&self) -> Result<Plan> {
        let weighted = self.original.nodes.iter().filter(|node| is_trained(self.original, node));
        let trained: HashSet<_> = weighted.flat_map(|node| node.layers.iter().copied()).collect();
        let mut undone = vec![false; self.patches.len()];
        loop {
            let assembly = self.assemble(&undone)?;
            let stages = split::stages(&assembly.graph, &trained, &self.cx);
            let useful = useful_patches(&assembly, &stages, &trained);
            let needless: Vec<_> =
                used_patches(&assembly).into_iter().filter(|it| !useful.contains(it) && !undone[*it]).collect();
            if needless.is_empty() {
                return self.plan(&assembly, split::pieces(&assembly.graph, &stages));
            }
            needless.into_iter().for_each(|position| undone[position] = true);
        }
    }

    fn assemble(&self, undone: &[bool]) -> Result<Assembly> {
        assemble(&self.arena, &self.patches, undone, &self.cx)
    }

    fn plan(&self, assembly: &Assembly, pieces: Vec<Piece>) -> Result<Plan> {
        for piece in &pieces {
            verify(&piece.graph).map_err(|faults| Error::internal(format!("fitting broke the graph:\n{faults}")))?;
        }
        let total = |graph: &Graph| graph.nodes.iter().map(|node| cost::operations(graph, node)).sum::<u64>();
        let operations = Change { before: total(self.original), after: total(&assembly.graph) };

        let is_convolution = |node: &&Node| matches!(node.op, Op::Conv(_) | Op::Deconv(_));
        let outside = pieces.iter().filter(|piece| !piece.is_for_dla).flat_map(|piece| &piece.graph.nodes);
        let outside: HashSet<_> = outside.filter(is_convolution).map(|node| &node.layers).collect();
        let (mut all, mut on_dla) = (0, 0);
        for node in self.original.nodes.iter().filter(is_convolution) {
            let work = cost::multiply_adds(self.original, node);
            (all, on_dla) = (all + work, on_dla + if outside.contains(&node.layers) { 0 } else { work });
        }
        let convolution_share = if all == 0 { 1.0 } else { on_dla as f64 / all as f64 };

        let graph = &assembly.graph;
        let refused: HashSet<_> = split::causes(graph, &self.cx).map(|node| graph.layer_name(node)).collect();
        let only_removes = |&position: &usize| {
            self.patches[position].as_ref().is_some_and(|patch| patch.nodes.is_empty())
                && !refused.contains(&self.original.layer_name(&self.original.nodes[position]))
        };
        let used = used_patches(assembly).into_iter().chain((0..self.patches.len()).filter(only_removes)).collect();
        let mut beyond_fp16 = Vec::new();
        for Piece { graph, .. } in &pieces {
            let spoilt = graph.nodes.iter().filter(|node| half::spoils(graph, node, self.original.values.len()));
            beyond_fp16.extend(spoilt.map(|node| graph.layer_name(node)));
        }
        beyond_fp16.dedup();
        Ok(Plan { pieces, operations, convolution_share, refused, beyond_fp16, used })
    }

    /// Describes each of a plan's rewrites, and fails if one that should be exact is not.
    pub fn prove(&self, plan: &Plan) -> Result<Vec<Rewrite>> {
        let (graph, producers) = (&self.arena, self.arena.producers());
        let (mut rewrites, mut counted) = (Vec::new(), HashSet::new());
        let is_split = plan.pieces.len() > 1;
        let is_cured = |it: &&usize| is_split || !plan.refused.contains(&graph.layer_name(&graph.nodes[**it]));
        for patch in plan.used.iter().filter(is_cured).filter_map(|&position| self.patches[position].as_ref()) {
            let sides = [patch.old, patch.new];
            let cones = Cones::new(graph, &producers, sides, false);
            let old: Vec<_> = cones.old.iter().filter(|&&it| counted.insert(it)).map(|&it| &graph.nodes[it]).collect();
            let new: Vec<_> = graph.nodes[patch.nodes.clone()].iter().collect();
            let mut layers: Vec<_> = cones.old.iter().flat_map(|&it| graph.layer_names(&graph.nodes[it])).collect();
            layers.dedup();

            let mut evidence = cones.compare(graph, &producers, sides);
            if patch.is_exact && evidence.error > TOLERANCE {
                evidence = Cones::new(graph, &producers, sides, true).compare(graph, &producers, sides);
            }
            let proof::Evidence { samples, error } = evidence;
            if patch.is_exact && error > TOLERANCE {
                let message = format!("the rewrite \"{}\" is off by {error:.1e}", patch.steps.join("; "));
                return Err(Error::new(ErrorKind::Mismatch, "fit.proof", message)
                    .layer(layers.pop().unwrap_or_default())
                    .help("nothing was written; this is a fault in tenon, please report it"));
            }
            let operations = |nodes: &[&Node]| nodes.iter().map(|node| cost::operations(graph, node)).sum();
            let time =
                |nodes: &[&Node]| nodes.iter().fold(0.0, |ms, node| ms + cost::seconds(graph, node, &self.cx) * 1e3);
            rewrites.push(Rewrite {
                layers,
                rules: Vec::new(),
                steps: patch.steps.clone(),
                exact: patch.is_exact,
                operations: Change { before: operations(&old), after: operations(&new) },
                estimated_ms: Change { before: time(&old), after: time(&new) },
                samples,
                error,
            });
        }
        Ok(rewrites)
    }
}

fn is_trained(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Conv(_) | Op::Deconv(_) | Op::MatMul { .. }) && graph.constant(node.inputs[1]).is_some()
}

fn used_patches(assembly: &Assembly) -> BTreeSet<usize> {
    assembly.graph.nodes.iter().filter_map(|node| assembly.owners.get(&node.output).copied()).collect()
}

/// Those that put trained weights on the DLA, or whose result stays there or is the network's.
///
/// The others, such as a last resize before an ArgMax, are cheaper as they were written, outside the DLA.
fn useful_patches(assembly: &Assembly, stages: &[usize], trained: &HashSet<LayerId>) -> HashSet<usize> {
    let Assembly { graph, owners } = assembly;
    let on_dla = graph.nodes.iter().zip(stages).filter(|(_, stage)| stage.is_multiple_of(2)).map(|(node, _)| node);
    let (mut present, mut useful) = (HashSet::new(), HashSet::new());
    for node in on_dla {
        let owner = owners.get(&node.output);
        let has_weights = node.is_weighted() && node.layers.iter().any(|layer| trained.contains(layer));
        present.extend(owner.copied());
        useful.extend(owner.filter(|_| has_weights || graph.outputs.iter().any(|output| output.value == node.output)));
        useful.extend(node.inputs.iter().filter_map(|input| owners.get(input)).filter(|&other| Some(other) != owner));
    }
    &useful & &present
}
