//! Corrects what `fit` can do about a finding, where that depends on other layers.

use tenon_dla_rules::{Cure, Kind, Layer};

use super::flow::Flow;
use crate::{Cut, LayerReport};

/// The middle step of a channel shuffle, and of both forms of DepthToSpace and of SpaceToDepth.
const SHUFFLE_ORDERS: [&[usize]; 5] =
    [&[0, 2, 1, 3, 4], &[0, 1, 4, 2, 5, 3], &[0, 3, 4, 1, 5, 2], &[0, 1, 3, 5, 2, 4], &[0, 3, 5, 1, 2, 4]];

pub(super) fn refine(flow: &Flow, cuts: &[Cut], layers: &mut [LayerReport]) {
    let absorbed = |position| shuffle_around(position, flow, layers).or_else(|| flatten(position, flow, layers));
    for position in Vec::from_iter((0..layers.len()).filter_map(absorbed).flatten()) {
        layers[position].findings.iter_mut().for_each(|finding| finding.cure = Cure::Exact);
    }
    // Layers that lost their subgraph get it back only if the cuts go.
    let causes = layers.iter().filter(|layer| cuts.iter().any(|cut| cut.layers.contains(&layer.name)));
    let Some(hardest) = causes.filter_map(LayerReport::cure).max() else { return };
    let findings = layers.iter_mut().flat_map(|layer| &mut layer.findings);
    findings.filter(|finding| finding.is_due_to_cuts()).for_each(|finding| finding.cure = hardest);
}

fn reshape(layer: &LayerReport) -> Option<&Layer> {
    layer.parts.first().filter(|only| layer.parts.len() == 1 && matches!(only.kind, Kind::Reshape { .. }))
}

/// A flattened picture need never exist if only dense layers read it.
fn flatten(position: usize, flow: &Flow, layers: &[LayerReport]) -> Option<Vec<usize>> {
    let is_dense = |&reader: &usize| layers[reader].parts.iter().all(|part| part.kind == Kind::Dense);
    let keeps_batch = reshape(&layers[position]).is_some_and(|part| part.input().first() == part.output.first());
    (keeps_batch && !flow.is_result(position) && flow.readers[position].iter().all(is_dense)).then(|| vec![position])
}

/// A transpose with the reshapes from a picture before it and to a picture after it.
fn shuffle_around(position: usize, flow: &Flow, layers: &[LayerReport]) -> Option<Vec<usize>> {
    let [Layer { kind: Kind::Transpose(order), .. }] = &layers[position].parts[..] else { return None };
    let (&[before], &[after]) = (&flow.producers[position][..], &flow.readers[position][..]) else { return None };
    let joins_pictures = reshape(&layers[before])?.input().len() == 4 && reshape(&layers[after])?.output.len() == 4;
    (joins_pictures && SHUFFLE_ORDERS.contains(&&order[..])).then(|| vec![before, position, after])
}
