//! What TensorRT makes of a layer because of those next to it.

use tenon_dla_rules::{Kind, Layer};
use tenon_ir::{Binary, Graph};

use super::describe::widen;
use super::flow::Flow;

fn is(parts: &[Layer], test: impl Fn(&Kind) -> bool) -> bool {
    matches!(parts, [only] if test(&only.kind))
}

/// Joins dense layers with their biases and reshapes, and comparisons with their casts.
pub(super) fn merge(graph: &Graph, parts: &mut [Vec<Layer>]) {
    let flow = Flow::new(graph, parts);
    let mut is_dense: Vec<_> = parts.iter().map(|parts| is(parts, |kind| *kind == Kind::Dense)).collect();
    for position in 0..parts.len() {
        let (producers, readers) = (&flow.producers[position], &flow.readers[position]);
        let is_inner = !readers.is_empty() && !flow.is_result(position);
        let follows_dense = matches!(producers[..], [only] if is_dense[only]);
        let feeds_only = |test: &dyn Fn(usize) -> bool| is_inner && readers.iter().all(|&reader| test(reader));
        let is_cast = |layer: usize| {
            let written = &graph.source.layers[layer];
            written.op == "Cast" && written.outputs.iter().flat_map(|output| &output.ty).all(|ty| ty.dtype.is_float())
        };
        let [part] = &mut parts[position][..] else { continue };
        match &mut part.kind {
            Kind::Comparison { is_cast_at_once, .. } if feeds_only(&is_cast) => {
                *is_cast_at_once = true;
                readers.iter().for_each(|&cast| parts[cast].clear());
            }
            Kind::Elementwise(Binary::Add) if follows_dense && part.inputs.iter().any(|input| input.is_constant) => {
                part.kind = Kind::Scale { power: 1.0 };
                widen(part);
                is_dense[position] = true;
            }
            // A dense layer runs as a convolution between two reshapes, and these cancel them.
            Kind::Reshape { .. } => {
                let cancels = match (part.input(), &part.output[..]) {
                    ([_, _, 1, 1], [_, _]) => feeds_only(&|reader| is_dense[reader]),
                    ([_, _], [_, _, 1, 1]) => follows_dense,
                    _ => false,
                };
                if cancels && part.is_unit_reshape() {
                    parts[position].clear();
                }
            }
            _ => {}
        }
    }
}

pub(super) fn mark_reshapes(flow: &Flow, parts: &mut [Vec<Layer>]) {
    let cuts_or_joins =
        |parts: &Vec<Layer>| parts.iter().any(|it| matches!(it.kind, Kind::Slice(_) | Kind::Concat { .. }));
    let cuts_or_joins: Vec<_> = parts.iter().map(cuts_or_joins).collect();
    for (position, parts) in parts.iter_mut().enumerate() {
        if let [Layer { kind: Kind::Reshape { beside_slice_or_concat }, .. }] = &mut parts[..] {
            let mut neighbours = flow.producers[position].iter().chain(&flow.readers[position]);
            *beside_slice_or_concat = neighbours.any(|&neighbour| cuts_or_joins[neighbour]);
        }
    }
}
