//! Divides the layers that the DLA accepts into subgraphs, and applies the rules about those.
//!
//! TensorRT's own method is not published. Here each layer joins the earliest subgraph that its inputs allow, which
//! gives the fewest subgraphs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use tenon_dla_rules::{Context, Grade, Kind, SubgraphFacts, batch_of};
use tenon_ir::Graph;

use super::flow::Flow;
use crate::{Cut, LayerReport, Placement, Subgraph};

/// Layers that could form one subgraph, in running order.
struct Candidate {
    members: Vec<usize>,
    stage: usize,
    facts: SubgraphFacts,
}

/// Numbers the DLA's layers by subgraph, and moves those of a refused subgraph to the GPU.
pub(super) fn divide(
    graph: &Graph,
    flow: &Flow,
    layers: &mut [LayerReport],
    cx: &Context,
) -> (Vec<Subgraph>, Vec<Cut>) {
    let stages = stages(layers);
    let mut causes = causes(flow, layers, &stages);
    let candidates = candidates(&stages, &tensor_bytes(graph, flow, layers, cx), flow, layers, cx);

    let mut by_claim: Vec<_> = candidates.iter().collect();
    if cx.limits.keeps_largest_subgraphs {
        by_claim.sort_by_key(|candidate| Reverse(candidate.members.len()));
    }
    let mut admitted = 0;
    for Candidate { members, facts, .. } in by_claim {
        admitted += usize::from(admit(members, &SubgraphFacts { number: admitted + 1, ..*facts }, layers, cx));
    }

    let (mut subgraphs, mut cuts) = (Vec::new(), Vec::new());
    for candidate in &candidates {
        cuts.extend(causes.remove(&candidate.stage).map(|layers| Cut { after_subgraph: subgraphs.len(), layers }));
        if layers[candidate.members[0]].device == Placement::Dla {
            subgraphs.push(number(candidate, subgraphs.len() + 1, layers));
        }
    }
    (subgraphs, cuts)
}

/// In running order.
fn candidates(stages: &[usize], sizes: &[usize], flow: &Flow, layers: &[LayerReport], cx: &Context) -> Vec<Candidate> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (position, layer) in layers.iter().enumerate().filter(|(_, layer)| layer.device == Placement::Dla) {
        members.entry((stages[position], batch_of(&layer.parts[0].output))).or_default().push(position);
    }
    let mut candidates: Vec<Candidate> = Vec::new();
    for ((stage, batch), members) in members {
        for mut piece in cut_to_size(&members, stage, sizes, flow, cx) {
            let batch_before = candidates.last().filter(|last| last.stage == stage).map(|last| last.facts.batch);
            let weight_bytes = piece.members.iter().map(|&member| weight_bytes(&layers[member], cx)).sum();
            let mut parts = piece.members.iter().flat_map(|&member| &layers[member].parts);
            let is_lone_dense = parts.next().is_some_and(|first| first.kind == Kind::Dense)
                && parts.all(|part| matches!(part.kind, Kind::Scale { .. }));
            piece.facts = SubgraphFacts { batch, batch_before, weight_bytes, is_lone_dense, ..piece.facts };
            candidates.push(piece);
        }
    }
    candidates
}

/// For each layer, the most times that a path to it has left the DLA.
fn stages(layers: &[LayerReport]) -> Vec<usize> {
    let mut stages: Vec<usize> = Vec::with_capacity(layers.len());
    for layer in layers {
        let leaves = |producer: usize| layers[producer].device == Placement::Dla && layer.device == Placement::Gpu;
        let through = layer.producers.iter().map(|&producer| stages[producer] + usize::from(leaves(producer)));
        stages.push(through.max().unwrap_or(0));
    }
    stages
}

/// By stage, the GPU layers that have the DLA both before and after them.
fn causes(flow: &Flow, layers: &[LayerReport], stages: &[usize]) -> BTreeMap<usize, Vec<String>> {
    let mut reaches_dla = vec![false; layers.len()];
    for (position, layer) in layers.iter().enumerate().rev() {
        let feeds_dla = flow.readers[position].iter().any(|&reader| reaches_dla[reader]);
        reaches_dla[position] = feeds_dla || layer.device == Placement::Dla;
    }
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for (position, layer) in layers.iter().enumerate() {
        if layer.device == Placement::Gpu && stages[position] > 0 && reaches_dla[position] {
            causes.entry(stages[position]).or_default().push(layer.name.clone());
        }
    }
    causes
}

/// What each layer's results take in memory. The DLA applies a scale or an activation before it stores a result.
fn tensor_bytes(graph: &Graph, flow: &Flow, layers: &[LayerReport], cx: &Context) -> Vec<usize> {
    let is_fused = |reader: usize| {
        layers[reader].parts.iter().all(|part| matches!(part.kind, Kind::Unary(_) | Kind::Scale { .. }))
    };
    let bytes = |position: usize| match flow.readers[position][..] {
        [] => 0,
        [only] if is_fused(only) => 0,
        _ => {
            let types = graph.source.layers[position].outputs.iter().flat_map(|output| &output.ty);
            types.map(|ty| ty.elements() * cx.precision.bytes()).sum()
        }
    };
    (0..layers.len()).map(bytes).collect()
}

fn weight_bytes(layer: &LayerReport, cx: &Context) -> usize {
    let constants = layer.parts.iter().flat_map(|part| &part.inputs).filter(|input| input.is_constant);
    constants.map(|constant| constant.shape.iter().product::<usize>() * cx.precision.bytes()).sum()
}

/// A piece ends with the layer whose result would bring its total over the limit, since that result then leaves it.
fn cut_to_size(members: &[usize], stage: usize, sizes: &[usize], flow: &Flow, cx: &Context) -> Vec<Candidate> {
    let inner_bytes = |member: usize| {
        let is_read_inside = flow.readers[member].iter().any(|reader| members.binary_search(reader).is_ok());
        if is_read_inside { sizes[member] } else { 0 }
    };
    let (limit, mut total) = (cx.limits.subgraph_bytes.unwrap_or(usize::MAX), 0);
    let overflows = |&member: &usize| {
        total += inner_bytes(member);
        let is_over = total > limit;
        total = if is_over { 0 } else { total };
        is_over
    };
    let whole = members.iter().map(|&member| inner_bytes(member)).sum();
    let candidate = |(index, piece): (usize, &[usize])| {
        let (uncut_bytes, live_bytes) = ((index > 0).then_some(whole), live_bytes(piece, sizes, flow));
        let facts = SubgraphFacts { uncut_bytes, live_bytes, ..Default::default() };
        Candidate { members: piece.into(), stage, facts }
    };
    members.split_inclusive(overflows).enumerate().map(candidate).collect()
}

fn live_bytes(members: &[usize], sizes: &[usize], flow: &Flow) -> usize {
    let (mut live, mut most, mut freed) = (0, 0, vec![0; members.len()]);
    for (index, &member) in members.iter().enumerate() {
        if let Some(last) = flow.readers[member].iter().filter_map(|reader| members.binary_search(reader).ok()).max() {
            live += sizes[member];
            freed[last] += sizes[member];
        }
        most = most.max(live);
        live -= freed[index];
    }
    most
}

/// A refusal is reported on every member, and moves it to the GPU. Anything milder is reported on the first.
fn admit(members: &[usize], facts: &SubgraphFacts, layers: &mut [LayerReport], cx: &Context) -> bool {
    let (refusals, others): (Vec<_>, _) = cx.judge_subgraph(facts).into_iter().partition(|it| it.grade == Grade::Fails);
    layers[members[0]].findings.extend(others);
    for &member in members.iter().filter(|_| !refusals.is_empty()) {
        layers[member].findings.extend(refusals.iter().cloned());
        layers[member].device = Placement::Gpu;
    }
    refusals.is_empty()
}

fn number(Candidate { members, facts, .. }: &Candidate, number: usize, layers: &mut [LayerReport]) -> Subgraph {
    members.iter().for_each(|&member| layers[member].subgraph = Some(number));
    let [first, last] = [0, members.len() - 1].map(|index| layers[members[index]].name.clone());
    let SubgraphFacts { batch, weight_bytes, live_bytes, .. } = *facts;
    Subgraph { number, first, last, layer_count: members.len(), batch, weight_bytes, live_bytes }
}
