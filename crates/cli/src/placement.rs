//! Where the layers of a DLA engine run, its loadables and its estimates, as text and JSON.

use serde_json::{Value, json};
use tenon::Device;
use tenon::dla::{DlaInfo, Grade, LoadableInfo, LoadablePort, PlacedLayer, Reason};
use tenon_ir::{count, format_shape, some_names};

use crate::check::page::{Page, group};
use crate::describe::{self, Report};
use crate::dla_options::fallback_name;

/// How many stand for the rest, unless all are asked for.
const NAMES_SHOWN: usize = 4;
const MESSAGES_SHOWN: usize = 3;
const SLOWEST_SHOWN: usize = 8;

fn device_name(layer: &PlacedLayer) -> String {
    layer.device.map_or("folded".into(), |device| device.to_string())
}

fn site(layer: &PlacedLayer) -> String {
    if layer.is_emulated { "dla (emulated)".into() } else { device_name(layer) }
}

/// The heading of every report about such an engine.
pub fn summarise(report: &mut Report, dla: &DlaInfo) {
    let DlaInfo { target, core, fallback, exact, fitted, layers, loadables, .. } = dla;
    let arithmetic = match target.board() {
        Some(_) => "values approximated by simulating the open NVDLA",
        None if *exact || loadables.iter().all(|loadable| loadable.precision == tenon::Precision::Int8) => {
            "simulated bit for bit"
        }
        None => "simulated, with FP16 sums in a faster order than the hardware's",
    };
    report.field("dla", format!("core {core}, fallback {}; {arithmetic}", fallback_name(*fallback)));
    if !layers.is_empty() {
        report.field("layers", census(dla));
    }
    let layer = |layer: &PlacedLayer| {
        json!({
            "name": layer.name, "op": layer.op, "device": device_name(layer), "emulated": layer.is_emulated,
            "loadable": layer.loadable, "findings": layer.reasons,
        })
    };
    report.extend(json!({"dla": {
        "core": core, "fallback": fallback_name(*fallback), "exact": exact, "fitted": fitted,
        "approximate": target.board().is_some(), "loadables": loadables,
        "layers": layers.iter().map(layer).collect::<Value>(),
    }, "estimate": estimate(dla)}));
}

fn census(dla: &DlaInfo) -> String {
    let on = |device| dla.layers.iter().filter(|layer| layer.device == device).count();
    let emulated = match dla.layers.iter().filter(|layer| layer.is_emulated).count() {
        0 => String::new(),
        emulated => format!(" ({emulated} emulated)"),
    };
    let mut parts =
        vec![format!("{} on the DLA{emulated} in {}", on(Some(Device::Dla)), count(dla.loadables.len(), "loadable"))];
    let hosts = [Device::Cpu, Device::Cuda].into_iter().filter(|&device| on(Some(device)) > 0);
    parts.extend(hosts.map(|device| format!("{} on {device}", on(Some(device)))));
    format!("{}, {} folded", parts.join(", "), on(None))
}

/// Why layers are not simply on the DLA, by rule and then by message. `site` says where a layer went.
pub fn reasons(
    report: &mut Report,
    dla: &DlaInfo,
    in_full: bool,
    is_check: bool,
    site: impl Fn(&PlacedLayer) -> String,
) {
    let (names, messages) = if in_full { (usize::MAX, usize::MAX) } else { (NAMES_SHOWN, MESSAGES_SHOWN) };
    let is_told = |(layer, reason): &(&PlacedLayer, &Reason)| match layer.device {
        _ if in_full => true,
        // Doubts about the DLA's own layers are the engine's warnings.
        Some(Device::Dla) => reason.rule == "layer.emulated",
        Some(_) => reason.grade == Grade::Fails || reason.rule.starts_with("layer."),
        None => reason.rule == "edge.conversion",
    };
    let all = dla.layers.iter().flat_map(|layer| layer.reasons.iter().map(move |reason| (layer, reason)));
    let mut page = Page::default();
    for same in group(all.filter(is_told), |&(layer, reason)| (site(layer), &reason.rule)) {
        let (layer, Reason { rule, grade, fix, .. }) = same[0];
        page.gap();
        page.paragraph("", 2, &format!("{grade}[{rule}]: {}, {}", count(same.len(), "layer"), site(layer)));
        let by_message = group(same.iter().copied(), |&(_, reason)| &reason.message);
        let list =
            |cases: &[Vec<(&PlacedLayer, &Reason)>]| some_names(cases.iter().flatten().map(|it| &it.0.name), names);
        let (shown, others) = by_message.split_at(by_message.len().min(messages));
        shown.chunks(1).for_each(|case| page.paragraph("  ", 4, &format!("{}: {}", list(case), case[0][0].1.message)));
        if !others.is_empty() {
            page.paragraph("  ", 4, &format!("also {}", list(others)));
        }
        // The open compiler's only advice is to fall back, which has been done.
        let fix = fix.as_ref().filter(|_| is_check || dla.target.board().is_some());
        fix.iter().for_each(|fix| page.paragraph("  ", 4, &format!("help: {fix}")));
    }
    if page.height() > 0 {
        page.gap();
    }
    page.add_to(report);
}

/// For `build` and `inspect`.
pub fn explain(report: &mut Report, dla: &DlaInfo, in_full: bool) {
    if dla.layers.is_empty() {
        return;
    }
    report.field("estimate", estimate_text(dla));
    if in_full {
        table(report, dla, site);
    }
    reasons(report, dla, in_full, false, |layer| {
        if layer.device.is_some() { format!("on {}", site(layer)) } else { site(layer) }
    });
}

pub fn table(report: &mut Report, dla: &DlaInfo, site: impl Fn(&PlacedLayer) -> String) {
    let row = |layer: &PlacedLayer| {
        let rules: Vec<_> = layer.reasons.iter().map(|reason| reason.rule.as_str()).collect();
        let loadable = layer.loadable.map(|position| position.to_string()).unwrap_or_default();
        [layer.name.clone(), layer.op.clone(), site(layer), loadable, rules.join(", ")]
    };
    report.table(["layer", "operator", "device", ">loadable", "findings"], dla.layers.iter().map(row));
}

/// What a program needs to fill and read the buffers.
pub fn bindings(report: &mut Report, loadable: &LoadableInfo) {
    let ports = [("input", &loadable.inputs), ("output", &loadable.outputs)];
    let rows = ports.into_iter().flat_map(|(role, ports)| {
        ports.iter().enumerate().map(move |(index, LoadablePort { name, dtype, shape, step, bytes, strides, .. })| {
            let strides = strides.map(|stride| stride.to_string()).join(", ");
            [
                format!("{role} {index}"),
                name.clone(),
                dtype.to_string(),
                format_shape(shape),
                format!("{step:e}"),
                bytes.to_string(),
                strides,
            ]
        })
    });
    report.table(["binding", "name", "type", "shape", ">step", ">bytes", "strides (picture, block, row, pixel)"], rows);
    report.line("A real number is the element times its step. Padding must be zero.");
}

fn basis(dla: &DlaInfo) -> &'static str {
    match dla.target.board() {
        Some(_) => "estimated for the chip's AGX module and its GPU from published timings, not tried on a board",
        None => "estimated for the layers on the DLA alone, not tried on hardware",
    }
}

pub fn estimate(dla: &DlaInfo) -> Value {
    let layer = |layer: &PlacedLayer| {
        Some(json!({"name": layer.name, "device": device_name(layer), "latency_ms": layer.estimated_ms?}))
    };
    let layers: Value = dla.layers.iter().filter_map(layer).collect();
    match dla.layers.is_empty() {
        true => Value::Null,
        false => json!({"basis": basis(dla), "latency_ms": dla.estimated_ms, "layers": layers}),
    }
}

pub fn estimate_text(dla: &DlaInfo) -> String {
    format!("{} ms on the hardware; {}", describe::two_digits(dla.estimated_ms), basis(dla))
}

/// For `bench`: every layer in order, or the slowest.
pub fn estimates(report: &mut Report, dla: &DlaInfo, in_full: bool) {
    let mut timed: Vec<_> = dla.layers.iter().filter_map(|layer| Some((layer, layer.estimated_ms?))).collect();
    if !in_full {
        timed.sort_by(|a, b| b.1.total_cmp(&a.1));
        timed.truncate(SLOWEST_SHOWN);
    }
    report.line("");
    report.field("estimate", estimate_text(dla));
    report.extend(json!({"estimate": estimate(dla)}));
    let row = |(layer, ms): (&PlacedLayer, f64)| {
        let share = 100.0 * ms / dla.estimated_ms.max(f64::MIN_POSITIVE);
        [describe::two_digits(ms), format!("{share:.1}%"), device_name(layer), layer.name.clone()]
    };
    if !timed.is_empty() {
        report.table([">hardware ms", ">share", "device", "layer"], timed.into_iter().map(row));
    }
}
