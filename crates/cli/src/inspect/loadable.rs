//! `tenon inspect` for a bare loadable.

use serde_json::{Value, json};
use tenon::nvdla::{Binding, Listing, Loadable, MemoryEntry, Operation};
use tenon::{Diagnostic, Error, Result};
use tenon_ir::{count, format_shape, some_names};

use super::Inspect;
use crate::describe::{self, Report};
use crate::loadable::{self, COMPLAINTS_SHOWN};

const BLOBS_SHOWN: usize = 3;

impl Inspect {
    pub(super) fn describe_loadable(&self, report: &mut Report) -> Result<()> {
        let flags = self.model.flags().chain(self.graph.then_some("--graph"));
        loadable::refuse_options(flags).map_err(|error| error.file(&self.file))?;
        let file = Loadable::load(&self.file)?;
        let listing = file.listing();
        let layout = if listing.has_old_layout { ", in the descriptor layout from before April 2019" } else { "" };
        report
            .field("loadable", format!("{} for the open NVDLA{layout}", count(listing.operations.len(), "operation")));
        report.extend(json!({"kind": "loadable", "old_layout": listing.has_old_layout}));
        targets(&file, report);
        bindings(listing, report);
        operations(listing, report);
        memory(listing, report);
        Ok(())
    }
}

/// The targets that it suits or, if there are none, what is wrong on each.
fn targets(file: &Loadable, report: &mut Report) {
    let verdicts = file.verdicts();
    let clean = verdicts.iter().filter(|(_, verdict)| verdict.is_ok());
    let clean: Vec<_> = clean.map(|(target, _)| target.to_string()).collect();
    let faults = verdicts.iter().filter_map(|(target, verdict)| Some((target.to_string(), verdict.as_ref().err()?)));
    let faults: Vec<(String, &Error)> = faults.collect();
    let complaints = faults.iter().map(|(target, error)| (target.clone(), describe::diagnostics(error)));
    report.extend(json!({"targets": clean, "complaints": Value::Object(complaints.collect())}));
    if !clean.is_empty() {
        return report.field("targets", format!("passes the simulator's checks on {}", clean.join(" and ")));
    }
    report.field("targets", "passes the simulator's checks on none");
    for (target, error) in &faults {
        let (shown, others) =
            error.diagnostics().split_at(error.diagnostics().len().min(COMPLAINTS_SHOWN / faults.len()));
        for Diagnostic { code, message, .. } in shown {
            report.line(&format!("  {target}: {message} [{code}]"));
        }
        if !others.is_empty() {
            report.line(&format!("  {target}: and {} more", others.len()));
        }
    }
}

fn bindings(listing: &Listing, report: &mut Report) {
    let mut rows = Vec::new();
    for (role, bound) in [("input", &listing.inputs), ("output", &listing.outputs)] {
        let mut entries = Vec::new();
        for (index, binding) in bound.iter().enumerate() {
            let Binding { port, format, bytes, line_stride, surface_stride, batch_stride, memory, .. } = binding;
            entries.push(json!({
                "name": port.name, "dtype": port.dtype, "shape": port.shape, "format": format, "bytes": bytes,
                "line_stride": line_stride, "surface_stride": surface_stride, "batch_stride": batch_stride,
                "memory": memory,
            }));
            rows.push([
                format!("{role} {index}"),
                port.name.clone(),
                port.dtype.to_string(),
                format_shape(&port.shape),
                format.to_string(),
                bytes.to_string(),
                format!("{line_stride}, {surface_stride}, {batch_stride}"),
                memory.to_string(),
            ]);
        }
        report.json[format!("{role}s")] = entries.into();
    }
    let strides = "strides (line, surface, batch)";
    report.table(["binding", "name", "type", "shape", "format", ">bytes", strides, ">memory"], rows);
}

fn operations(listing: &Listing, report: &mut Report) {
    let shape = |shape: Option<[u16; 3]>| shape.map_or("-".into(), |shape| format_shape(&shape.map(usize::from)));
    let entries = |entries: &[usize]| match entries {
        [] => "-".into(),
        _ => Vec::from_iter(entries.iter().map(usize::to_string)).join(","),
    };
    let row = |operation: &Operation| {
        [
            loadable::label(listing, operation),
            operation.engine.into(),
            shape(operation.input),
            shape(operation.output),
            entries(&operation.reads),
            entries(&operation.writes),
            operation.banks.map_or("-".into(), |banks| format!("{}+{}", banks.data, banks.weights)),
            operation.summary.clone(),
        ]
    };
    let headings = [">op", "engine", "input", "output", "reads", "writes", "banks", "settings"];
    report.table(headings, listing.operations.iter().map(row));
    report.line("Reads and writes are memory entries; banks are for data + weights.");
    report.extend(json!({"operations": listing.operations}));
}

fn memory(listing: &Listing, report: &mut Report) {
    let row = |(index, MemoryEntry { domain, bytes, role, contents, .. }): (usize, &MemoryEntry)| {
        let contents = if contents.is_empty() { String::new() } else { some_names(contents, BLOBS_SHOWN) };
        [index.to_string(), domain.to_string(), bytes.to_string(), role.to_string(), contents]
    };
    report.table([">memory", "domain", ">bytes", "role", "filled from"], listing.memory.iter().enumerate().map(row));
    let total = listing.memory.iter().fold(0u64, |total, entry| total.saturating_add(entry.bytes));
    report.line(&format!("{} in all.", describe::bytes(total as usize)));
    report.extend(json!({"memory": listing.memory, "memory_bytes": total}));
}
