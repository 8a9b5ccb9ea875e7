//! The DLA's pools cannot change a scale, and its concatenations and reshapes only move bytes.

use std::collections::HashMap;

use tenon_ir::{Graph, Op, Reduction};

use crate::{Scales, source_tensors};

/// Gives each set of tensors that must share a scale the largest of theirs. `graph` is the network before any pass.
pub fn share_for_dla(graph: &Graph, scales: &Scales) -> Scales {
    let (tensors, mut steps) = (source_tensors(graph), vec![0f32; graph.values.len()]);
    for (name, id) in &tensors {
        steps[id.0] = steps[id.0].max(scales.get(name).unwrap_or(0.0));
    }
    let shares = |op: &Op| match op {
        Op::Reduce { kind: Reduction::Mean | Reduction::Max, axes } => axes[..] == [2, 3],
        op => matches!(op, Op::Pool(_) | Op::Concat { .. }),
    };
    let sharers: Vec<_> = graph.nodes.iter().filter(|node| node.rearranges() || shares(&node.op)).collect();
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for node in sharers.iter().chain(sharers.iter().rev()) {
            let members = || node.inputs.iter().chain([&node.output]).filter(|id| graph.constant(**id).is_none());
            let largest = members().map(|id| steps[id.0]).fold(0.0, f32::max);
            members().for_each(|id| has_changed |= std::mem::replace(&mut steps[id.0], largest) != largest);
        }
    }
    let shared: HashMap<_, _> =
        tensors.iter().map(|(name, id)| (name.as_str(), steps[id.0])).filter(|(_, step)| *step > 0.0).collect();
    scales.iter().chain(shared).collect()
}
