//! From a model's layers as written to their predicted placement.

mod cures;
mod describe;
mod early_end;
mod edges;
mod flow;
mod neighbours;
mod partition;

use tenon_dla_rules::buffer::Demand;
use tenon_dla_rules::{Context, Finding, Grade, Layer, NetworkFacts, Precision, Target};
use tenon_ir::Graph;

use crate::{LayerReport, Placement, Report};
use flow::Flow;

/// An input whose size the file leaves open.
pub struct OpenInput {
    pub name: String,
    pub only_batch_is_open: bool,
}

/// Judges an imported graph, on which no pass has run, as TensorRT would receive its file.
pub fn check(graph: &Graph, target: Target, precision: Precision) -> Report {
    check_with_open_inputs(graph, target, precision, Vec::new())
}

/// A graph's shapes are fixed, so only the caller knows which inputs the file left open.
pub fn check_with_open_inputs(graph: &Graph, target: Target, precision: Precision, open: Vec<OpenInput>) -> Report {
    check_with_pins(graph, target, precision, open, &|_| false)
}

/// The layers of which `is_pinned_off` holds go to the GPU, whatever the rules say.
pub(crate) fn check_with_pins(
    graph: &Graph,
    target: Target,
    precision: Precision,
    open: Vec<OpenInput>,
    is_pinned_off: &dyn Fn(&str) -> bool,
) -> Report {
    let cx = Context::new(target, precision);
    let mut parts = describe::layers(graph);
    neighbours::merge(graph, &mut parts);
    let edge_notes = edges::fold_conversions(graph, &mut parts, &cx);
    let flow = Flow::new(graph, &parts);
    neighbours::mark_reshapes(&flow, &mut parts);

    let mut layers = Vec::new();
    for (position, (parts, mut findings)) in parts.into_iter().zip(edge_notes).enumerate() {
        findings.extend(judge(&parts, &cx));
        let device = match findings.iter().any(|finding| finding.grade == Grade::Fails) {
            _ if parts.is_empty() => Placement::Folded,
            _ if is_pinned_off(&graph.source.layers[position].name) => Placement::Gpu,
            true => Placement::Gpu,
            false => Placement::Dla,
        };
        let (written, producers) = (&graph.source.layers[position], flow.producers[position].clone());
        let (name, op) = (written.name.clone(), written.op.clone());
        let banks = parts.iter().find_map(|part| Demand::of(part, precision)).map(Demand::banks);
        layers.push(LayerReport { name, op, device, subgraph: None, findings, banks, parts, producers });
    }
    let (subgraphs, cuts) = partition::divide(graph, &flow, &mut layers, &cx);
    layers.iter_mut().filter(|layer| layer.device == Placement::Gpu).for_each(drop_notes);
    cures::refine(&flow, &cuts, &mut layers);

    let edges = edges::describe(graph, &flow, &layers, &cx);
    let early_end = early_end::propose(&flow, &layers);
    let (dla_subgraphs, findings) = (subgraphs.len(), Vec::new());
    let mut report =
        Report { target, precision, fits: false, dla_subgraphs, findings, layers, subgraphs, cuts, edges, early_end };
    let (dla_layers, gpu_layers) = (report.count(Placement::Dla), report.count(Placement::Gpu));
    let open_pictures = open.iter().filter(|input| !input.only_batch_is_open).map(|it| it.name.clone()).collect();
    let (opset, open_inputs) = (graph.source.opset, open.into_iter().map(|input| input.name).collect());
    report.findings = cx.judge_network(&NetworkFacts { opset, open_inputs, open_pictures, dla_layers, gpu_layers });
    let fits = report.all_findings().all(|finding| finding.grade == Grade::Note);
    Report { fits, ..report }
}

/// Each rule once, however many of the parts break it.
fn judge(parts: &[Layer], cx: &Context) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for finding in parts.iter().flat_map(|part| cx.judge(part)) {
        if findings.iter().all(|earlier| earlier.rule != finding.rule) {
            findings.push(finding);
        }
    }
    findings
}

/// Notes tell how the DLA would run a layer, which is noise for one that it will not run.
fn drop_notes(layer: &mut LayerReport) {
    layer.findings.retain(|finding| finding.grade != Grade::Note);
}
