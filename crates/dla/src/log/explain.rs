//! Says what a line of a log means for this model.

use tenon_dla_rules::Grade;

use super::forms::{LineKind, Message, ONE_GRAPH, REFUSED};
use super::names::Named;
use crate::{LayerReport, Placement, Report};

const FOLDED: &str = "it is a constant or a reshape, and is folded away if --allowGPUFallback is on";
/// How the ONNX parser's names for its own layers begin.
const ADDED_BY_PARSER: [&str; 3] = ["ONNXTRT_", "reshape_before_", "reshape_after_"];

/// `named` is what the line names, and `layers` those of them that are the model's layers.
pub(super) fn explain(
    message: &Message,
    named: &[Named],
    layers: &[&LayerReport],
    log_uses_names: bool,
    report: &Report,
) -> String {
    let blockers = |layer: &LayerReport| layer.findings.iter().any(|finding| finding.grade == Grade::Fails);
    if message.meaning == ONE_GRAPH
        && let Some(first) = report.layers.iter().find(|layer| blockers(layer))
    {
        return format!("{ONE_GRAPH}: the first layer to miss the DLA is `{}`", first.name);
    }
    let Some(subject) = message.subject.filter(|_| message.kind != LineKind::Info) else {
        return message.meaning.into();
    };
    let findings = layers.iter().flat_map(|layer| &layer.findings).filter(|finding| finding.grade != Grade::Note);
    let causes: Vec<_> = findings.map(|finding| format!("{} [{}]", finding.message, finding.rule)).collect();
    if !causes.is_empty() && (message.kind == LineKind::Reason || message.meaning == REFUSED) {
        return causes.join("; ");
    }
    let is_added = ADDED_BY_PARSER.iter().any(|prefix| subject.starts_with(prefix));
    let detail = match (layers, named) {
        _ if !causes.is_empty() => &causes.join("; "),
        ([], []) if is_added => FOLDED,
        ([], []) => "the model has no layer of that name",
        ([], [Named::Unnamed(_, "Constant"), ..]) => FOLDED,
        ([], [Named::Unnamed(_, "Shuffle"), ..]) if log_uses_names => FOLDED,
        ([], [Named::Unnamed(..), ..]) => "the parser gave this layer no name, and it matches none of the model's",
        _ if layers.iter().all(|layer| layer.device == Placement::Folded) => FOLDED,
        _ => "no rule of tenon's explains that",
    };
    format!("{}; {detail}", message.meaning)
}
