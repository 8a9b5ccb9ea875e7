//! `tenon check` for the open NVDLA. The compiler is tenon's own, so the placement is not predicted but made.

use serde_json::{Value, json};
use tenon::dla::COMPILED_BASIS;
use tenon::dla::{Hardware, PlacedLayer};
use tenon::{Builder, Device, Engine, Error, Network, Precision, Result};
use tenon_ir::count;

use crate::describe::Report;
use crate::{open, placement};

/// In the words of a check for a board, where the other device is the GPU.
fn device(layer: &PlacedLayer) -> String {
    layer.device.map_or("folded", |device| if device == Device::Dla { "dla" } else { "gpu" }).into()
}

pub fn check(network: &Network, target: Hardware, precision: Precision, in_full: bool) -> Result<(Report, Engine)> {
    let builder = Builder::new().device(Device::Dla).dla_target(target).precision(precision).fallback(Device::Cpu);
    let engine = open::showing_progress(builder.placeholder_scales(true).self_test(false)).build(network)?;
    let dla = engine.info().dla.as_ref().ok_or_else(|| Error::internal("the engine has no DLA"))?;
    let on = |device| dla.layers.iter().filter(|layer| layer.device == device).count();
    let (on_dla, elsewhere, folded) = (on(Some(Device::Dla)), on(Some(Device::Cpu)), on(None));

    let mut report = Report::new();
    report.is_negative = elsewhere > 0 || on_dla == 0;
    let layer = |layer: &PlacedLayer| {
        let subgraph = layer.loadable.map(|position| position + 1);
        json!({"name": layer.name, "op": layer.op, "device": device(layer), "subgraph": subgraph, "findings": layer.reasons})
    };
    report.extend(json!({
        "target": target, "precision": precision, "fits": !report.is_negative, "dla_subgraphs": dla.loadables.len(),
        "findings": [], "layers": dla.layers.iter().map(layer).collect::<Value>(),
        "estimate": placement::estimate(dla), "basis": COMPILED_BASIS,
    }));
    report.field("target", format!("{target}, {precision}; {COMPILED_BASIS}"));
    let loadables = count(dla.loadables.len(), "loadable");
    report.field("layers", format!("{on_dla} on the DLA in {loadables}, {elsewhere} off it, {folded} folded"));
    let site =
        |layer: &PlacedLayer| if layer.device == Some(Device::Cpu) { "off the DLA".into() } else { device(layer) };
    if in_full {
        placement::table(&mut report, dla, site);
    }
    placement::reasons(&mut report, dla, in_full, true, site);
    report.field("estimate", placement::estimate_text(dla));
    let verdict = match (elsewhere, on_dla) {
        (0, 0) => "does not fit: there is no work for the DLA".into(),
        (0, _) => "fits".into(),
        _ => format!("does not fit: it needs `--fallback` for {}", count(elsewhere, "layer")),
    };
    report.field("verdict", verdict);
    Ok((report, engine))
}
