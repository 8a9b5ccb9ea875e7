//! Relates the check of the fitted files to that of the model, so that the user reads of their own layers.

use std::collections::{HashMap, HashSet};

use tenon_dla::fit::{Piece, Plan, Rewrite};
use tenon_dla::{LayerReport, Report};
use tenon_dla_rules::{Cure, Finding, Grade};

use super::Obstacle;

/// Layers that are only over the budget are cured by curing the others.
fn blockers(layer: &LayerReport) -> impl Iterator<Item = &Finding> {
    layer.findings.iter().filter(|finding| finding.grade != Grade::Note && finding.rule != "subgraph.budget")
}

/// The model's layer that a written one came from. Its helpers have names such as `layer/Conv_2`.
fn origin<'a>(model: &HashMap<&str, &'a LayerReport>, written: &'a LayerReport) -> &'a LayerReport {
    let parent = || model.get(written.name.rsplit_once('/')?.0);
    model.get(&*written.name).or_else(parent).copied().unwrap_or(written)
}

fn by_name(report: &Report) -> HashMap<&str, &LayerReport> {
    report.layers.iter().map(|layer| (&*layer.name, layer)).collect()
}

fn obstacle(layer: &LayerReport, judged: &LayerReport, approximable: &[String]) -> Obstacle {
    let cure = if approximable.contains(&layer.name) { Cure::Approximate } else { Cure::None };
    let mut findings: Vec<_> = blockers(judged).cloned().collect();
    // The rules that a rewrite usually satisfies are not what keeps the layer off, if it also breaks others.
    if findings.iter().any(|finding| finding.cure != Cure::Exact) {
        findings.retain(|finding| finding.cure != Cure::Exact);
    }
    for finding in &mut findings {
        if finding.cure == Cure::Exact {
            finding.fix = "no rewrite was found for this form of it; run it outside the DLA";
        }
        finding.cure = cure;
    }
    Obstacle { name: layer.name.clone(), op: layer.op.clone(), findings }
}

fn is_blocked(layer: &&LayerReport) -> bool {
    blockers(layer).next().is_some()
}

/// The layers that the model's check refused, and for which the search found no rewrite.
pub(super) fn uncured(before: &Report, plan: &Plan, approximable: &[String]) -> Vec<Obstacle> {
    let layers = before.layers.iter().filter(is_blocked).filter(|layer| plan.refused.contains(&layer.name));
    layers.map(|layer| obstacle(layer, layer, approximable)).collect()
}

/// The layers that the check of a written file refuses, such as for the memory that they take together.
pub(super) fn refused(before: &Report, after: &Report) -> Vec<Obstacle> {
    let (model, mut named) = (by_name(before), HashSet::new());

    let layers = after.layers.iter().filter(is_blocked).map(|written| (origin(&model, written), written));
    layers
        .filter(|(layer, _)| named.insert(&layer.name))
        .map(|(layer, written)| obstacle(layer, written, &[]))
        .collect()
}

/// Adds the rules that each rewrite satisfies, and the layers that were cured just by being written again.
pub(super) fn with_rules(
    mut rewrites: Vec<Rewrite>,
    before: &Report,
    remaining: &[Obstacle],
    plan: &Plan,
) -> Vec<Rewrite> {
    let model = by_name(before);
    let rules = |layers: &[String]| {
        let broken = layers.iter().filter_map(|name| model.get(&**name)).flat_map(|layer| blockers(layer));
        let mut seen = HashSet::new();
        broken.map(|finding| finding.rule).filter(|&rule| seen.insert(rule)).collect()
    };
    rewrites.iter_mut().for_each(|rewrite| rewrite.rules = rules(&rewrite.layers));

    let mut is_told: HashSet<_> = rewrites.iter().flat_map(|rewrite| rewrite.layers.clone()).collect();
    is_told.extend(remaining.iter().map(|obstacle| obstacle.name.clone()));
    let mut is_written = HashSet::new();
    for Piece { graph, is_for_dla } in &plan.pieces {
        let layers = graph.nodes.iter().flat_map(|node| graph.layer_names(node));
        if *is_for_dla { is_written.extend(layers) } else { is_told.extend(layers) }
    }
    for layer in before.layers.iter().filter(|layer| !is_told.contains(&layer.name)) {
        let step = match blockers(layer).next().map(|finding| finding.rule) {
            None => continue,
            Some(_) if !is_written.contains(&layer.name) => "remove it, as it needs no layer of its own",
            Some(_) if matches!(&*layer.op, "Pow" | "Power") => "multiply the tensor by itself",
            Some("resize.size") => "give scales in place of sizes",
            Some(_) => "write it in operators that the DLA has",
        };
        let layers = vec![layer.name.clone()];
        let rules = rules(&layers);
        rewrites.push(Rewrite::respelling(layers, rules, step));
    }
    rewrites
}
