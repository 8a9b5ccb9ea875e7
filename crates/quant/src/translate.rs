//! Scales for a model that a DLA is to run: out of Q/DQ, and on to the tensors that lack one.

use tenon_ir::{Graph, Op, Unary, ValueId};

use crate::{Scales, placement, source_tensors, tidy};

/// Of a DLA's clipped ReLU.
const HIGHEST_CLIP: f32 = 127.0;

/// A quantised model with no roundings, and the symmetric scales that cover their grids.
pub fn strip(graph: &Graph) -> (Graph, Scales) {
    let mut graph = graph.clone();
    graph.remove_dead_code();
    let (is_signed, mut same) = (tidy::signs(&graph), Vec::from_iter((0..graph.values.len()).map(ValueId)));
    let mut steps = vec![0f32; graph.values.len()];
    for node in &mut graph.nodes {
        let was_signed = is_signed[node.inputs[0].0];
        node.inputs.iter_mut().for_each(|id| *id = same[id.0]);
        let (&Op::Quantize(grid), x) = (&node.op, node.inputs[0]) else { continue };
        // Quantisers leave a ReLU or a ReLU6 to the saturation of an unsigned grid.
        let max = f32::from(grid.max) * grid.step;
        match grid.min == 0 && was_signed {
            true if max <= HIGHEST_CLIP => node.op = Op::Unary(Unary::Clip { min: 0.0, max }),
            true => node.op = Op::Unary(Unary::Relu),
            false => same[node.output.0] = x,
        }
        let widest = f32::from(grid.max.max(-grid.min - 1));
        let step = &mut steps[same[node.output.0].0];
        *step = step.max(grid.step * (widest / 127.0));
    }
    for output in &mut graph.outputs {
        output.value = same[output.value.0];
        // The output's name must stay with its tensor, since the port and the cache both go by it.
        if !graph.inputs.contains(&output.value) {
            graph.values[output.value.0].name.clone_from(&output.name);
        }
    }
    let scales = graph
        .values
        .iter()
        .zip(steps)
        .filter(|(_, step)| *step > 0.0)
        .map(|(value, step)| (value.name.clone(), step))
        .collect();
    graph.remove_dead_code();
    (graph, scales)
}

/// The scales of `graph`'s tensors: those given, and those that follow from them across layers that keep a range.
pub fn spread(graph: &Graph, scales: &Scales) -> Scales {
    let (tensors, uses, mut steps) = (source_tensors(graph), graph.use_counts(), vec![None; graph.values.len()]);
    tensors.iter().for_each(|(name, id)| steps[id.0] = steps[id.0].or(scales.get(name)));
    // What only a ReLU or a rearrangement reads may saturate where their result would.
    for node in graph.nodes.iter().rev() {
        if node.rearranges() || matches!(node.op, Op::Unary(Unary::Relu | Unary::Clip { .. }) | Op::Concat { .. }) {
            let after = steps[node.output.0];
            node.inputs.iter().filter(|id| uses[id.0] == 1).for_each(|id| steps[id.0] = steps[id.0].or(after));
        }
    }
    for node in graph.nodes.iter().filter(|node| placement::keeps_range(node)) {
        let largest = node.inputs.iter().try_fold(0f32, |largest, id| Some(largest.max(steps[id.0]?)));
        steps[node.output.0] = steps[node.output.0].or(largest);
    }
    tensors.into_iter().filter_map(|(name, id)| Some((name, steps[id.0]?))).collect()
}

#[cfg(test)]
mod tests {
    use tenon_ir::text;

    use super::*;

    #[test]
    fn an_unsigned_grid_leaves_its_clip_behind() {
        let model = "%x = input : f32[4]\n%y = quantize(step:0.03125,min:0,max:192) %x\noutput \"y\" %y";
        let (plain, scales) = strip(&text::parse(model).unwrap());
        assert_eq!(
            Vec::from_iter(plain.nodes.iter().map(|node| &node.op)),
            [&Op::Unary(Unary::Clip { min: 0.0, max: 6.0 })]
        );
        assert!((scales.get("y").unwrap() * 127.0 - 6.0).abs() < 1e-5);
    }
}
