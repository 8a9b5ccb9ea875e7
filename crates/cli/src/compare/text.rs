//! A comparison as text and as JSON.

use serde_json::{Value, json};
use tenon::compare::{Comparison, Fault, Step};
use tenon_ir::{count, some_names};
use tenon_report::words;

use super::Side;
use crate::describe::Report;

const STEPS_SHOWN: usize = 5;
/// A convolution with its normalisation, scale, sum and activation.
const LONGEST_FUSION: usize = 5;

pub(super) fn add(report: &mut Report, comparison: &Comparison, side: Side, shows_all: bool) {
    let Comparison { steps, fault, outputs, notices, .. } = comparison;
    report.is_negative = !comparison.matches();
    let step = |step: &Step| json!({"tensor": step.tensor, "layers": step.layers, "error": step.error, "allowed": step.allowed, "passes": step.passes});
    let earlier = report.json["notices"].as_array().cloned().unwrap_or_default();
    report.extend(json!({
        "match": comparison.matches(),
        "first_bad_layer": comparison.first_bad_layer(),
        "judged": if side == Side::Engine { "engine" } else { "against" },
        "fault": fault.as_ref().map(fault_json),
        "outputs": Vec::from_iter(outputs.iter().map(|output| json!({"name": output.name, "error": output.error}))),
        "steps": Vec::from_iter(steps.iter().map(step)),
        "notices": Vec::from_iter(earlier.into_iter().chain(notices.iter().map(|notice| json!(notice)))),
    }));

    table(report, steps, shows_all);
    if !outputs.is_empty() {
        report
            .table(["output", ">whole error"], outputs.iter().map(|it| [it.name.clone(), format!("{:.1e}", it.error)]));
    }
    report.line("");
    let all = count(steps.len(), "step");
    let Some(Fault { tensor, suspects, symptoms, .. }) = fault else {
        return report.field("match", format!("rounding explains the error in {all}"));
    };
    let (whose, failing) =
        (if side == Side::Engine { "the engine" } else { "the other side" }, steps.iter().filter(|it| !it.passes));
    report
        .field("mismatch", format!("{whose} is wrong in {} of {all}, first at the tensor `{tensor}`", failing.count()));
    let is_fused = side == Side::Engine && suspects.len() <= LONGEST_FUSION;
    match &suspects[..] {
        [first, rest @ ..] if is_fused && !rest.is_empty() => {
            report.field("layer", format!("`{first}`, or {} with it", some_names(rest, LONGEST_FUSION)));
        }
        _ => report.field("layer", words::suspects(suspects)),
    }
    symptoms.iter().for_each(|symptom| report.field("error", &symptom.message));
    if let Some(next) = report.json.get("bundle").map(|bundle| bundle["next_prefix"].as_u64()) {
        let how = next.map(|prefix| format!("to narrow it, run `sh run.sh {prefix}` on the board, and compare again"));
        how.iter().for_each(|how| report.field("next", how));
    } else if suspects.len() > 1 && !is_fused && symptoms[0].kind != "priors" {
        let middle = &suspects[(suspects.len() - 1) / 2];
        let how = if side == Side::Engine {
            format!("add `--output {middle}`")
        } else {
            format!("save the result of `{middle}` too")
        };
        report.field("next", format!("no tensor between these layers is known; to halve them, {how}"));
    }
}

fn fault_json(Fault { tensor, suspects, symptoms, .. }: &Fault) -> Value {
    let symptoms = symptoms.iter().map(|it| json!({"kind": it.kind, "message": it.message, "positions": it.positions}));
    json!({"tensor": tensor, "suspects": suspects, "symptoms": Vec::from_iter(symptoms)})
}

/// The first steps that fail, or else those that come nearest to it.
fn table(report: &mut Report, steps: &[Step], shows_all: bool) {
    let mut shown: Vec<_> = (0..steps.len()).collect();
    if !shows_all {
        if steps.iter().all(|step| step.passes) {
            shown.sort_by(|&a, &b| (steps[b].error / steps[b].allowed).total_cmp(&(steps[a].error / steps[a].allowed)));
        } else {
            shown.retain(|&at| !steps[at].passes);
        }
        shown.truncate(STEPS_SHOWN);
        shown.sort_unstable();
    }
    let row = |at: usize| {
        let Step { tensor, layers, error, allowed, passes, .. } = &steps[at];
        let layers =
            if layers.len() > 1 { format!("{} and {} more", layers[0], layers.len() - 1) } else { layers[0].clone() };
        let verdict = if *passes { "" } else { "wrong" };
        [(at + 1).to_string(), layers, tensor.clone(), format!("{error:.1e}"), format!("{allowed:.1e}"), verdict.into()]
    };
    report.table([">step", "layers", "tensor", ">own error", ">allowed", ""], shown.into_iter().map(row));
}
