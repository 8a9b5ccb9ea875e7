//! What a scrubbed model still holds, for the user to judge before sharing it.

use serde_json::{Value, json};
use tenon_formats::scrub::{Constant, FEW, Reason, Renamed, Scrubber};
use tenon_ir::count;

use crate::describe::Report;

fn reason_name(reason: Reason) -> &'static str {
    match reason {
        Reason::Structure => "structure",
        Reason::Formula => "formula",
        Reason::Mask => "mask",
        Reason::Asked => "asked",
    }
}

fn size(constants: &[&Constant]) -> String {
    let values = constants.iter().map(|constant| constant.data.ty().elements()).sum();
    format!("{} with {}", count(constants.len(), "constant"), count(values, "value"))
}

fn entry(Constant { name, data, kept }: &Constant) -> Value {
    let mut entry = json!({"name": name, "dtype": data.dtype().to_string(), "shape": data.shape()});
    if let Some(reason) = kept {
        entry["reason"] = reason_name(*reason).into();
    }
    entry
}

pub fn constants(scrubber: &Scrubber, report: &mut Report) {
    let (kept, replaced): (Vec<_>, Vec<_>) = scrubber.constants.iter().partition(|constant| constant.kept.is_some());
    report.field("replaced", size(&replaced));
    report.field("kept", size(&kept));
    for Constant { name, data, kept } in &kept {
        let says_much = data.ty().elements() > FEW && data.scalars().any(|value| value.float() != data.get(0).float());
        if let Some(reason) = kept.filter(|&reason| says_much || reason == Reason::Asked) {
            report.field("", format!("`{name}`, {} ({})", data.ty(), reason_name(reason)));
        }
    }
    let entries = |constants: Vec<&Constant>| Value::from_iter(constants.into_iter().map(entry));
    report.extend(json!({"replaced": entries(replaced), "kept": entries(kept)}));
}

pub fn names(renamed: &[Renamed], report: &mut Report) {
    match renamed.len() {
        0 => report.field("names", "kept"),
        replaced => report.field("names", format!("{replaced} replaced; `--json` lists them")),
    }
    for Renamed { kind, old, new } in renamed.iter().filter(|name| matches!(name.kind, "input" | "output")) {
        report.field("", format!("the {kind} `{old}` is now `{new}`"));
    }
    let entries = renamed.iter().map(|Renamed { kind, old, new }| json!({"kind": kind, "old": old, "new": new}));
    report.extend(json!({"renamed": Value::from_iter(entries)}));
}
