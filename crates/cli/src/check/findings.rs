//! Findings as text, grouped by rule and then by message.

use std::cmp::Reverse;

use tenon::dla::{self, Certainty, Cure, Finding, Grade};
use tenon_ir::{count, some_names};

use super::page::{Page, group};

/// How many of each kind stand for the rest.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Detail {
    pub names: usize,
    /// For each rule.
    pub messages: usize,
    pub subgraphs: usize,
    pub has_help: bool,
}

impl Detail {
    pub const FULL: Self = Self { names: usize::MAX, messages: usize::MAX, subgraphs: usize::MAX, has_help: true };
    /// Even the last names every rule that is broken.
    pub const SHORTER: [Self; 5] = [
        Self { names: 4, messages: 6, subgraphs: 5, has_help: true },
        Self { names: 3, messages: 3, subgraphs: 2, has_help: true },
        Self { names: 3, messages: 2, subgraphs: 1, has_help: true },
        Self { names: 2, messages: 1, subgraphs: 1, has_help: true },
        Self { names: 2, messages: 1, subgraphs: 1, has_help: false },
    ];

    pub fn is_full(self) -> bool {
        self == Self::FULL
    }
}

#[derive(Clone, Copy)]
struct Located<'a> {
    /// Of its layer or edge.
    name: Option<&'a String>,
    finding: &'a Finding,
    /// What `fit` can do for the whole layer.
    cure: Cure,
}

/// The worst rules come first.
fn by_rule(placement: &dla::Report) -> Vec<Vec<Located<'_>>> {
    let layers = placement.layers.iter().map(|layer| (Some(&layer.name), &layer.findings, layer.cure()));
    let edges = placement.edges.iter().map(|edge| (Some(&edge.name), &edge.findings, None));
    let owners = [(None, &placement.findings, None)].into_iter().chain(layers).chain(edges);
    let all = owners.flat_map(|(name, findings, cure)| {
        findings.iter().map(move |finding| Located { name, finding, cure: cure.unwrap_or(finding.cure) })
    });
    // An edge's formats are printed with the edge, and an empty DLA with the verdict.
    let listed = all.filter(|it| !matches!(it.finding.rule, "edge.format" | "network.empty"));
    let mut groups = group(listed, |it| it.finding.rule);
    groups.sort_by_key(|group| (group[0].finding.is_due_to_cuts(), Reverse(group[0].finding.grade)));
    groups
}

pub fn blockers(page: &mut Page, placement: &dla::Report, detail: Detail) {
    let groups = by_rule(placement).into_iter().filter(|group| group[0].finding.grade != Grade::Note);
    for (index, findings) in groups.enumerate() {
        if index == 0 || detail.messages > 1 {
            page.gap();
        }
        blocker(page, &findings, detail);
    }
}

fn blocker(page: &mut Page, findings: &[Located], detail: Detail) {
    let Finding { grade, rule, fix, certainty, .. } = findings[0].finding;
    let doubt = if let Certainty::Unconfirmed(doubt) = certainty { Some(doubt) } else { None };
    let doubted = match doubt {
        Some(doubt) if detail.is_full() => format!(" (unconfirmed: {doubt})"),
        Some(_) => " (the rule is unconfirmed)".into(),
        None => String::new(),
    };
    let prospects = match findings[0].finding.is_due_to_cuts() {
        true => "because of the cuts".into(),
        false => prospects(&Vec::from_iter(findings.iter().map(|it| it.cure))),
    };
    page.paragraph("", 2, &format!("{grade}[{rule}]: {}, {prospects}{doubted}", count(findings.len(), "layer")));

    let by_message = group(findings.iter().copied(), |it| &it.finding.message);
    let (shown, others) = by_message.split_at(by_message.len().min(detail.messages));
    for same in shown {
        let message = message(same, detail);
        let nearest = match &same[0].finding.nearest {
            None => String::new(),
            Some(nearest) if message.ends_with(')') => format!("; would pass with {nearest}"),
            Some(nearest) => format!(" (would pass with {nearest})"),
        };
        page.paragraph("  ", 4, &(message + &nearest));
    }
    if !others.is_empty() && detail.messages > 1 {
        let names = others.iter().flatten().filter_map(|it| it.name);
        page.paragraph("  ", 4, &format!("also {}", some_names(names, detail.names)));
    }
    if detail.has_help {
        page.paragraph("  ", 4, &format!("help: {fix}"));
    }
}

/// Findings with one message, under the names of their layers.
fn message(same: &[Located], detail: Detail) -> String {
    match some_names(same.iter().filter_map(|it| it.name), detail.names) {
        names if names.is_empty() => same[0].finding.message.clone(),
        names => format!("{names}: {}", same[0].finding.message),
    }
}

/// What `fit` can do for some layers, as a clause that follows their number.
pub fn prospects(cures: &[Cure]) -> String {
    let verbs = [(Cure::Exact, "can cure"), (Cure::Possible, "may cure"), (Cure::Approximate, "can approximate")];
    let counted = verbs.map(|(cure, verb)| (verb, cures.iter().filter(|&&it| it == cure).count()));
    match &Vec::from_iter(counted.into_iter().filter(|&(_, layers)| layers > 0))[..] {
        [] => "which `tenon fit` cannot cure".into(),
        [(verb, layers)] if *layers == cures.len() => format!("which `tenon fit` {verb}"),
        some => {
            let clauses = Vec::from_iter(some.iter().map(|(verb, layers)| format!("{verb} {layers}")));
            format!("of which `tenon fit` {}", clauses.join(" and "))
        }
    }
}

pub fn notes(page: &mut Page, placement: &dla::Report, detail: Detail) {
    for findings in by_rule(placement).iter().filter(|group| group[0].finding.grade == Grade::Note) {
        let Finding { rule, fix, certainty, .. } = findings[0].finding;
        let doubt = if matches!(certainty, Certainty::Unconfirmed(_)) { ", unconfirmed" } else { "" };
        for same in group(findings.iter().copied(), |it| &it.finding.message).iter().take(detail.messages) {
            page.field("note", format!("{} [{rule}{doubt}]", message(same, detail)));
        }
        // A conversion at an edge passes here, but stops a build that has no fallback.
        if rule.starts_with("edge.") || detail.is_full() {
            page.field("", format!("help: {fix}"));
        }
    }
}
