//! Relates the check of the fitted files to that of the model, so that the user reads of their own layers.

use std::collections::{HashMap, HashSet};

use tenon_dla::fit::Rewrite;
use tenon_dla::{LayerReport, Placement, Report};
use tenon_dla_rules::{Cure, Finding, Grade, Layer};

use super::{Obstacle, Part};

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

pub(super) fn obstacles(before: &Report, after: &Report, approximable: &[String]) -> Vec<Obstacle> {
    let mut refused: Vec<_> = after.layers.iter().filter(|layer| blockers(layer).next().is_some()).collect();
    // Such a reshape is only there for the sake of the refused layer beside it.
    let is_cause = |layer: &&LayerReport| !layer.parts.iter().all(Layer::is_unit_reshape);
    if refused.iter().any(is_cause) {
        refused.retain(is_cause);
    }
    let (model, mut named) = (by_name(before), HashSet::new());
    let obstacle = |written| {
        let layer = origin(&model, written);
        let judged = if blockers(layer).next().is_some() { layer } else { written };
        let cure = if approximable.contains(&layer.name) { Cure::Approximate } else { Cure::None };
        let mut findings: Vec<_> = blockers(judged).cloned().collect();
        findings.iter_mut().for_each(|finding| finding.cure = cure);
        named.insert(&layer.name).then(|| Obstacle { name: layer.name.clone(), op: layer.op.clone(), findings })
    };
    refused.into_iter().filter_map(obstacle).collect()
}

/// Adds the rules that each rewrite satisfies, and the layers that were cured just by being written again.
pub(super) fn with_rules(
    mut rewrites: Vec<Rewrite>,
    before: &Report,
    remaining: &[Obstacle],
    parts: &[Part],
) -> Vec<Rewrite> {
    let model = by_name(before);
    let rules = |layers: &[String]| {
        let broken = layers.iter().filter_map(|name| model.get(&**name)).flat_map(|layer| blockers(layer));
        let mut seen = HashSet::new();
        broken.map(|finding| finding.rule).filter(|&rule| seen.insert(rule)).collect()
    };
    rewrites.iter_mut().for_each(|rewrite| rewrite.rules = rules(&rewrite.layers));

    let outside = parts.iter().filter(|part| part.device != Placement::Dla).flat_map(|part| &part.report.layers);
    let mut is_told: HashSet<_> = rewrites.iter().flat_map(|rewrite| rewrite.layers.clone()).collect();
    is_told.extend(remaining.iter().map(|obstacle| obstacle.name.clone()));
    is_told.extend(outside.map(|layer| origin(&model, layer).name.clone()));
    let written = parts.iter().flat_map(|part| &part.report.layers);
    let is_written: HashSet<_> = written.map(|layer| &origin(&model, layer).name).collect();
    for layer in before.layers.iter().filter(|layer| !is_told.contains(&layer.name)) {
        let step = match blockers(layer).next().map(|finding| finding.rule) {
            None => continue,
            Some(_) if !is_written.contains(&layer.name) => "remove it, as it changes nothing",
            Some("resize.size") => "give scales in place of sizes",
            Some(_) => "write it in operators that the DLA has",
        };
        let layers = vec![layer.name.clone()];
        let rules = rules(&layers);
        rewrites.push(Rewrite::respelling(layers, rules, step));
    }
    rewrites
}
