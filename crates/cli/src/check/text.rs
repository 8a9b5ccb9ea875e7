//! A predicted placement as text, in as much detail as one screen holds.

use tenon::dla::{self, BASIS, Cure, Direction, Placement};
use tenon_ir::{any_of, count, format_shape, some_names};
use tenon_report::words::command;

use super::findings::{self, Detail};
use super::page::{Page, group};
use crate::describe::Report;

/// What a screen of 50 lines leaves, after the heading, the estimate and the verdict.
const HEIGHT: usize = 37;

pub fn describe(report: &mut Report, placement: &dla::Report, in_full: bool) {
    let [on_dla, on_gpu, folded] = [Placement::Dla, Placement::Gpu, Placement::Folded].map(|it| placement.count(it));
    report.field("target", format!("{}, {}; {BASIS}", placement.target, placement.precision));
    let subgraphs = count(placement.dla_subgraphs, "subgraph");
    report.field("layers", format!("{on_dla} on the DLA in {subgraphs}, {on_gpu} on the GPU, {folded} folded"));
    if in_full {
        layer_table(report, placement);
        return body(placement, Detail::FULL).add_to(report);
    }
    let [longer @ .., shortest] = Detail::SHORTER.map(|detail| body(placement, detail));
    longer.into_iter().find(|page| page.height() <= HEIGHT).unwrap_or(shortest).add_to(report);
}

fn body(placement: &dla::Report, detail: Detail) -> Page {
    let mut page = Page::default();
    findings::blockers(&mut page, placement, detail);
    page.gap();
    partition(&mut page, placement, detail);
    edges(&mut page, placement, detail);
    findings::notes(&mut page, placement, detail);
    if detail.messages == 1 {
        page.field("note", "only one case of each rule is shown; --all lists the others");
    }
    page
}

fn partition(page: &mut Page, placement: &dla::Report, detail: Detail) {
    let causes = |is_meant: &dyn Fn(usize) -> bool| {
        let cuts = placement.cuts.iter().filter(|cut| is_meant(cut.after_subgraph));
        Some(some_names(cuts.flat_map(|cut| &cut.layers), detail.names)).filter(|names| !names.is_empty())
    };
    // One more subgraph takes no more room than the line that would stand for it.
    let total = placement.subgraphs.len();
    let shown = if total <= detail.subgraphs.saturating_add(1) { total } else { detail.subgraphs };
    for subgraph in &placement.subgraphs[..shown] {
        let members = match subgraph.layer_count {
            1 => format!("`{}`", subgraph.first),
            layers => format!("`{}` to `{}`, {layers} layers", subgraph.first, subgraph.last),
        };
        page.field("subgraph", format!("{}: {members}", subgraph.number));
        causes(&|after| after == subgraph.number).inspect(|names| page.field("  cut by", names));
    }
    if shown < total {
        let later = causes(&|after| after > shown).map(|names| format!(", cut by {names}")).unwrap_or_default();
        page.field("subgraphs", format!("{} to {total}{later}", shown + 1));
    }
}

fn edges(page: &mut Page, placement: &dla::Report, detail: Detail) {
    let bound = placement.edges.iter().filter(|edge| !edge.bindings.is_empty());
    let formats = |edge: &dla::Edge| edge.bindings.iter().map(dla::Binding::spelling).collect::<Vec<_>>();
    for same in group(bound, |&edge| (edge.direction, formats(edge), detail.is_full().then_some(&edge.name))) {
        let (edge, names) = (same[0], some_names(same.iter().map(|edge| &edge.name), detail.names));
        let label = if edge.direction == Direction::Input { "input" } else { "output" };
        let subject = match same.len() {
            1 => format!("{names} {}: the GPU converts it", format_shape(&edge.shape)),
            _ => format!("{names}: the GPU converts each"),
        };
        page.field(label, format!("{subject} unless it is {}", any_of(formats(edge))));
        for binding in edge.bindings.iter().filter(|_| detail.is_full()) {
            let dla::Binding { bytes, padding_bytes, lanes, strides, .. } = binding;
            let layout =
                format!("{bytes} bytes, {padding_bytes} of them padding; {lanes} per pixel; strides {strides:?}");
            page.field("", format!("{}: {layout}", binding.spelling()));
        }
    }
}

fn layer_table(report: &mut Report, placement: &dla::Report) {
    let row = |layer: &dla::LayerReport| {
        let rules: Vec<_> = layer.findings.iter().map(|finding| finding.rule).collect();
        let subgraph = layer.subgraph.map(|number| number.to_string()).unwrap_or_default();
        [layer.name.clone(), layer.op.clone(), layer.device.to_string(), subgraph, rules.join(", ")]
    };
    report.table(["layer", "operator", "device", ">subgraph", "findings"], placement.layers.iter().map(row));
}

/// Ends with what to do next.
pub fn verdict(report: &mut Report, placement: &dla::Report) {
    if placement.fits {
        return report.field("verdict", "fits");
    }
    let is_victim = |layer: &&dla::LayerReport| layer.findings.iter().any(dla::Finding::is_due_to_cuts);
    let cures: Vec<_> = placement.layers.iter().filter(|it| !is_victim(it)).filter_map(|it| it.cure()).collect();
    let approximate = cures.iter().filter(|&&cure| cure == Cure::Approximate).count();
    let curable = findings::prospects(&cures);
    let mut page = Page::default();
    page.field("verdict", format!("does not fit: {} in the way, {curable}", count(cures.len(), "layer")));
    let empty = placement.findings.iter().filter(|finding| finding.rule == "network.empty");
    empty.for_each(|finding| page.field("", &finding.message));
    if approximate > 0 {
        page.field(
            "help",
            format!("`tenon fit --approximate` replaces {}, with other values", count(approximate, "layer")),
        );
    }
    if cures.iter().any(|&cure| cure > Cure::Possible) && placement.dla_subgraphs > 0 {
        page.field("help", "`tenon fit --split` writes the DLA's parts and the others as files that chain");
    }
    page.add_to(report);
    if let Some(end) = &placement.early_end {
        let options = command(end.outputs.iter().flat_map(|name| ["--output", name]));
        let tail = count(end.layers_left_out, "layer");
        // On one line, to be copied.
        report.field("help", format!("to leave out a tail of {tail}, add {options}"));
    }
}
