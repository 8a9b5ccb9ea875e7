//! Finds a tail, such as a box decoder, that the DLA cannot have and that is cheap to run elsewhere.

use tenon_dla_rules::{Cure, Grade, Kind, Layer};

use super::flow::Flow;
use crate::{EarlyEnd, LayerReport, Placement};

/// The tail may hold one part in this many of the multiply-adds.
const TAIL_SHARE: usize = 50;

pub(super) fn propose(flow: &Flow, layers: &[LayerReport]) -> Option<EarlyEnd> {
    let work: Vec<usize> = layers.iter().map(|layer| layer.parts.iter().map(multiply_adds).sum()).collect();
    let mut allowance = work.iter().sum::<usize>() / TAIL_SHARE;
    let mut in_tail = vec![false; layers.len()];
    // From the end, each refused layer joins with all that follows it, as long as the work allows.
    for position in (0..layers.len()).rev().filter(|&position| layers[position].device == Placement::Gpu) {
        let added = followers(position, flow, &in_tail);
        let feeds_only_tail = added.len() == 1 && !flow.is_result(position);
        let cost: usize = added.iter().map(|&layer| work[layer]).sum();
        let is_light = cost <= allowance && !added.iter().flat_map(|&layer| &layers[layer].parts).any(is_filter);
        if is_light && (is_lasting(&layers[position]) || feeds_only_tail) {
            allowance -= cost;
            added.into_iter().for_each(|layer| in_tail[layer] = true);
        }
    }
    let is_end = |position: usize| flow.is_result(position) || flow.readers[position].iter().any(|&it| in_tail[it]);
    let ends = (0..layers.len()).filter(|&position| !in_tail[position] && is_end(position));
    let outputs: Vec<_> = ends.map(|position| layers[position].name.clone()).collect();
    let layers_left_out = in_tail.iter().filter(|&&is_in| is_in).count();
    let keeps_dla = layers.iter().zip(&in_tail).any(|(layer, is_in)| layer.device == Placement::Dla && !is_in);
    (layers_left_out > 0 && keeps_dla).then_some(EarlyEnd { outputs, layers_left_out })
}

/// Such a layer is part of the network proper, however little work it does.
fn is_filter(part: &Layer) -> bool {
    matches!(part.kind, Kind::Conv(conv) if conv.window.kernel != [1, 1]) || matches!(part.kind, Kind::Deconv(_))
}

fn is_lasting(layer: &LayerReport) -> bool {
    layer.findings.iter().any(|finding| finding.grade == Grade::Fails && finding.cure != Cure::Exact)
}

/// A layer and all that depend on it, less those already taken.
fn followers(first: usize, flow: &Flow, taken: &[bool]) -> Vec<usize> {
    let (mut seen, mut pending, mut found) = (taken.to_vec(), vec![first], Vec::new());
    while let Some(layer) = pending.pop() {
        if !std::mem::replace(&mut seen[layer], true) {
            found.push(layer);
            pending.extend(&flow.readers[layer]);
        }
    }
    found
}

fn multiply_adds(part: &Layer) -> usize {
    let elements = |shape: &[usize]| shape.iter().product::<usize>();
    let taps = || part.inputs.get(1).and_then(|weights| weights.shape.get(1..)).map_or(0, elements);
    match part.kind {
        Kind::Conv(_) => elements(&part.output) * taps(),
        Kind::Deconv(_) => elements(part.input()) * taps(),
        Kind::Dense => elements(part.input()) * part.output[1],
        Kind::MatMul => elements(&part.output) * part.input().last().unwrap_or(&0),
        _ => 0,
    }
}
