//! What `run` and `bench` share for a bare loadable.

use std::path::Path;

use serde_json::{Value, json};
use tenon::nvdla::{Listing, Loadable, Operation, Simulation};
use tenon::{DType, Diagnostic, Error, Port, Result};
use tenon_ir::count;

use crate::console;
use crate::describe::{self, Report};
use crate::options::EngineOptions;

/// One fault often recurs in every operation. The JSON has them all.
pub const COMPLAINTS_SHOWN: usize = 20;

pub fn open(path: &Path, options: &EngineOptions) -> Result<(Loadable, Simulation)> {
    refuse_options(options.flags_for_models()).map_err(|error| error.file(path))?;
    let loadable = Loadable::load(path)?;
    let simulation = options.plain_builder()?.simulate(&loadable)?;
    Ok((loadable, simulation))
}

pub fn refuse_options(flags: impl IntoIterator<Item = &'static str>) -> Result<()> {
    Error::all(flags.into_iter().map(|flag| {
        Error::input("option.loadable", format!("`{flag}` does not apply to a loadable, which is already compiled"))
            .help("leave the option out, or give it with the model")
    }))
}

/// Inputs, then outputs.
pub fn ports(listing: &Listing) -> [Vec<Port>; 2] {
    [&listing.inputs, &listing.outputs].map(|bound| bound.iter().map(|binding| binding.port.clone()).collect())
}

/// Such as `3`, or `1.3` if there are several tasks.
pub fn label(listing: &Listing, Operation { task, index, .. }: &Operation) -> String {
    match (listing.operations.first(), listing.operations.last()) {
        (Some(first), Some(last)) if first.task != last.task => format!("{task}.{index}"),
        _ => index.to_string(),
    }
}

/// Starts with how the loadable was run. Any complaint makes the verdict negative.
pub fn report(listing: &Listing, simulation: &Simulation, exact: bool, complaints: &[Diagnostic]) -> Report {
    let is_rounded = |operation: &Operation| operation.engine == "CONV" && operation.dtype == Some(DType::F16);
    let exact = exact || !listing.operations.iter().any(is_rounded);
    let arithmetic = match exact {
        true => "simulated bit for bit",
        false => "simulated, with FP16 sums in a faster order than the hardware's; --exact gives its bits",
    };
    let mut report = Report::new();
    report.field("target", format!("{}, {arithmetic}", simulation.target()));
    report.extend(json!({
        "device": "dla", "target": simulation.target().to_string(), "simulated": true, "exact": exact,
        "complaints": complaints.iter().map(describe::diagnostic).collect::<Value>(),
    }));
    for Diagnostic { code, message, .. } in complaints.iter().take(COMPLAINTS_SHOWN) {
        console::warning(&format!("{message} [{code}]"));
    }
    if !complaints.is_empty() {
        let complaints = count(complaints.len(), "complaint");
        report.field("verdict", format!("{complaints}: on the hardware it may hang, or give wrong or varying values"));
        report.is_negative = true;
    }
    report
}
