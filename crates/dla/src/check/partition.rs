//! Divides the layers that the DLA accepts into subgraphs, and applies the rules about those.
//!
//! TensorRT's own method is not published. Here each layer joins the earliest subgraph that its inputs allow, which
//! gives the fewest subgraphs.

use std::collections::BTreeMap;

use tenon_dla_rules::{Context, Grade, Kind, SubgraphFacts, batch_of};
use tenon_ir::Graph;

use super::flow::Flow;
use crate::{Cut, LayerReport, Placement, Subgraph};

/// Layers that could form one subgraph, in running order.
struct Candidate {
    members: Vec<usize>,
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
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (position, layer) in layers.iter().enumerate().filter(|(_, layer)| layer.device == Placement::Dla) {
        members.entry((stages[position], batch_of(&layer.parts[0].output))).or_default().push(position);
    }

    let sizes = tensor_bytes(graph, flow, layers, cx);
    let (mut subgraphs, mut cuts, mut before) = (Vec::new(), Vec::new(), None);
    for ((stage, batch), members) in members {
        cuts.extend(causes.remove(&stage).map(|layers| Cut { after_subgraph: subgraphs.len(), layers }));
        let mut batch_before = before.replace((stage, batch)).filter(|before| before.0 == stage).map(|before| before.1);
        for Candidate { members, facts } in cut_to_size(&members, &sizes, flow, cx) {
            let weight_bytes = members.iter().map(|&member| weight_bytes(&layers[member], cx)).sum();
            let (number, batch_before) = (subgraphs.len() + 1, batch_before.take());
            let facts = SubgraphFacts { number, batch, batch_before, weight_bytes, ..facts };
            subgraphs.extend(place(Candidate { members, facts }, layers, cx));
        }
    }
    (subgraphs, cuts)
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
fn cut_to_size(members: &[usize], sizes: &[usize], flow: &Flow, cx: &Context) -> Vec<Candidate> {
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
        Candidate { members: piece.into(), facts: SubgraphFacts { uncut_bytes, live_bytes, ..Default::default() } }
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

/// A refusal is reported on every member, and anything milder on the first.
fn place(Candidate { members, facts }: Candidate, layers: &mut [LayerReport], cx: &Context) -> Option<Subgraph> {
    let (refusals, others): (Vec<_>, _) =
        cx.judge_subgraph(&facts).into_iter().partition(|it| it.grade == Grade::Fails);
    let (&first, &last) = (members.first()?, members.last()?);
    layers[first].findings.extend(others);
    for &member in &members {
        let layer = &mut layers[member];
        layer.findings.extend(refusals.iter().cloned());
        match refusals.is_empty() {
            true => layer.subgraph = Some(facts.number),
            false => layer.device = Placement::Gpu,
        }
    }
    let SubgraphFacts { number, batch, weight_bytes, live_bytes, .. } = facts;
    let [first, last] = [first, last].map(|position| layers[position].name.clone());
    refusals.is_empty().then_some(Subgraph {
        number,
        first,
        last,
        layer_count: members.len(),
        batch,
        weight_bytes,
        live_bytes,
    })
}
