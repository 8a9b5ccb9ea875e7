//! A predicted placement as text, with repeats grouped so that a large network reads in one screen.

use std::cmp::Reverse;

use tenon::dla::{self, Certainty, Cure, Direction, Finding, Grade, Placement};
use tenon_ir::format_shape;

use crate::describe::{self, Report};

pub const BASIS: &str = "predicted from published rules, not tried on a board";

/// How many names, messages, subgraphs or edges stand for the rest.
const FEW: usize = 3;

/// A finding, with the name of its layer or edge if it has one.
type Located<'a> = (Option<&'a String>, &'a Finding);

pub fn describe(report: &mut Report, placement: &dla::Report, in_full: bool) {
    let shown = if in_full { usize::MAX } else { FEW };
    let [on_dla, on_gpu, folded] = [Placement::Dla, Placement::Gpu, Placement::Folded].map(|it| placement.count(it));
    report.field("target", format!("{}, {}; {BASIS}", placement.target, placement.precision));
    let subgraphs = count(placement.dla_subgraphs, "subgraph");
    report.field("layers", format!("{on_dla} on the DLA in {subgraphs}, {on_gpu} on the GPU, {folded} folded"));
    if in_full {
        layer_table(report, placement);
    }

    let mut by_rule = group(located(placement), |(_, finding)| finding.rule);
    // Layers that are only over the budget of subgraphs follow the layers that caused it.
    by_rule.sort_by_key(|group| (Reverse(group[0].1.grade), group[0].1.rule == "subgraph.budget"));
    let (notes, blockers): (Vec<_>, Vec<_>) = by_rule.iter().partition(|group| group[0].1.grade == Grade::Note);
    blockers.iter().for_each(|group| blocker(report, group, shown));

    report.line("");
    partition(report, placement, shown);
    edges(report, placement, shown);
    notes.iter().for_each(|group| note(report, group, shown));
}

fn located(placement: &dla::Report) -> impl Iterator<Item = Located<'_>> {
    let layers = placement.layers.iter().map(|layer| (Some(&layer.name), &layer.findings));
    let edges = placement.edges.iter().map(|edge| (Some(&edge.name), &edge.findings));
    let owners = [(None, &placement.findings)].into_iter().chain(layers).chain(edges);
    // An edge's formats are printed with the edge.
    let all = owners.flat_map(|(name, findings)| findings.iter().map(move |finding| (name, finding)));
    all.filter(|(_, finding)| finding.rule != "edge.format")
}

/// Groups come in the order of their first items.
pub fn group<T, K: PartialEq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(&group[0]) == key(&item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn some_names<'a>(names: impl IntoIterator<Item = &'a String>, shown: usize) -> String {
    let names: Vec<_> = names.into_iter().collect();
    match names.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", describe::names(first.iter().copied()), rest.len())
        }
        _ => describe::names(names),
    }
}

/// Findings with one message, under the names of their layers.
fn message(same: &[Located], shown: usize) -> String {
    match some_names(same.iter().filter_map(|(name, _)| *name), shown) {
        names if names.is_empty() => same[0].1.message.clone(),
        names => format!("{names}: {}", same[0].1.message),
    }
}

fn blocker(report: &mut Report, findings: &[Located], shown: usize) {
    let Finding { grade, rule, fix, certainty, .. } = findings[0].1;
    report.line("");
    report.line(&format!("{grade}[{rule}]: {}", cures(findings)));
    let by_message = group(findings.iter().copied(), |&(_, finding)| &finding.message);
    for same in by_message.iter().take(shown) {
        report.line(&format!("  {}", message(same, shown)));
        same[0].1.nearest.iter().for_each(|nearest| report.line(&format!("    would pass with {nearest}")));
    }
    if by_message.len() > shown {
        let others = by_message[shown..].iter().flatten().filter_map(|(name, _)| *name);
        report.line(&format!("  also {} (--all lists them)", some_names(others, shown)));
    }
    match certainty {
        Certainty::Unconfirmed(doubt) => report.line(&format!("  help: {fix} (unconfirmed: {doubt})")),
        _ => report.line(&format!("  help: {fix}")),
    }
}

fn cures(findings: &[Located]) -> String {
    let with = |cure| findings.iter().filter(|(_, finding)| finding.cure == cure).count();
    match [with(Cure::Exact), with(Cure::Approximate), with(Cure::None)] {
        [0, 0, _] => "`tenon fit` cannot cure this".into(),
        [_, 0, 0] => "`tenon fit` can cure this".into(),
        [0, _, 0] => "`tenon fit --approximate` can cure this, with other values".into(),
        [exact, 0, _] => format!("`tenon fit` can cure {exact} of these {}", findings.len()),
        [exact, more, _] => {
            format!("`tenon fit` can cure {exact} of these {}, and {more} with --approximate", findings.len())
        }
    }
}

fn note(report: &mut Report, findings: &[Located], shown: usize) {
    let Finding { rule, fix, certainty, .. } = findings[0].1;
    let doubt = if matches!(certainty, Certainty::Unconfirmed(_)) { " (unconfirmed)" } else { "" };
    let by_message = group(findings.iter().copied(), |&(_, finding)| &finding.message);
    for same in by_message.iter().take(shown) {
        report.field("note", format!("{}{doubt} [{rule}]", message(same, shown)));
    }
    if rule.starts_with("edge.") || shown > FEW {
        report.field("", format!("help: {fix}"));
    }
}

fn partition(report: &mut Report, placement: &dla::Report, shown: usize) {
    let cuts_after = |report: &mut Report, subgraph| {
        let cuts = placement.cuts.iter().filter(|cut| cut.after_subgraph == subgraph);
        let causes = some_names(cuts.flat_map(|cut| &cut.layers), shown);
        if !causes.is_empty() {
            report.field("  cut by", causes);
        }
    };
    // Two more, since a few lines cost less than the line that stands for them.
    let shown_subgraphs = if placement.subgraphs.len() <= shown.saturating_add(2) { usize::MAX } else { shown };
    for subgraph in placement.subgraphs.iter().take(shown_subgraphs) {
        let members = match subgraph.layer_count {
            1 => format!("`{}`", subgraph.first),
            layers => format!("`{}` to `{}`, {layers} layers", subgraph.first, subgraph.last),
        };
        report.field("subgraph", format!("{}: {members}", subgraph.number));
        cuts_after(report, subgraph.number);
    }
    if let Some(rest) = placement.subgraphs.get(shown_subgraphs..) {
        let later = placement.cuts.iter().filter(|cut| cut.after_subgraph > shown).flat_map(|cut| &cut.layers);
        report.field("subgraph", format!("and {} more, cut by {}", rest.len(), some_names(later, shown)));
    }
}

fn edges(report: &mut Report, placement: &dla::Report, shown: usize) {
    let bound = placement.edges.iter().filter(|edge| !edge.bindings.is_empty());
    let formats = |edge: &dla::Edge| edge.bindings.iter().map(dla::Binding::spelling).collect::<Vec<_>>();
    let is_brief = shown == FEW;
    for same in group(bound, |&edge| (edge.direction, formats(edge), (!is_brief).then_some(&edge.name))) {
        let (edge, names) = (same[0], some_names(same.iter().map(|edge| &edge.name), shown));
        let label = if edge.direction == Direction::Input { "input" } else { "output" };
        let shape = if same.len() == 1 { format!(" {}", format_shape(&edge.shape)) } else { String::new() };
        report.field(label, format!("{names}{shape}: the GPU converts it unless it is {}", formats(edge).join(" or ")));
        for binding in edge.bindings.iter().filter(|_| !is_brief) {
            let dla::Binding { bytes, padding_bytes, lanes, strides, .. } = binding;
            let layout =
                format!("{bytes} bytes, {padding_bytes} of them padding; {lanes} per pixel; strides {strides:?}");
            report.field("", format!("{}: {layout}", binding.spelling()));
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

pub fn verdict(placement: &dla::Report) -> String {
    let is_blocker = |finding: &&Finding| finding.grade != Grade::Note;
    let blocked = placement.layers.iter().filter(|layer| layer.findings.iter().any(|it| is_blocker(&it)));
    let is_lasting =
        |layer: &&dla::LayerReport| layer.findings.iter().filter(is_blocker).any(|it| it.cure != Cure::Exact);
    match (blocked.clone().count(), blocked.filter(is_lasting).count()) {
        _ if placement.fits => "fits".into(),
        (all, 0) => format!("does not fit: {} in the way, which `tenon fit` can cure", count(all, "layer")),
        (all, lasting) => format!("does not fit: {} in the way, {lasting} with no exact cure", count(all, "layer")),
    }
}
