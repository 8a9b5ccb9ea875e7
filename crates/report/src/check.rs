//! The page of a check: which layers reach the DLA, and why the others miss it.

use tenon::dla::{
    self, Certainty, Cure, Direction, DlaInfo, Estimate, Figures, Finding, LogReport, PlacedLayer, Placement,
};
use tenon::{Device, Engine, Error, Network, Result};
use tenon_ir::count;

use crate::Page;
use crate::parts::{Basis, Cell, Chart, Figure, Issue, Remark, Table, Tone, Verdict};
use crate::view::{Class, Node, View};
use crate::words::{command, milliseconds, significant};

pub(crate) const PREDICTED: &str = "Predicted from published rules, not tried on a board.";

/// For a board. `log` is a build log of the same model, if there is one.
pub fn check(network: &Network, placement: &dla::Report, estimate: &Estimate, log: Option<&LogReport>) -> Page {
    let mut view = placed_view(network, placement);
    let whole = placement.findings.iter().map(|finding| Issue { node: None, remark: remark(finding) });
    let mut page = Page {
        command: "check",
        setting: vec![placement.target.to_string(), placement.precision.to_string()],
        verdict: verdict(placement),
        figures: figures(placement, estimate),
        issues: whole.chain(view.issues()).collect(),
        charts: vec![time_chart(&mut view, estimate)],
        tables: vec![subgraph_table(&view, placement), estimate_table(placement, estimate)],
        ..Page::default()
    };
    if let Some(log) = log {
        add_log(&mut page, &mut view, log);
    }
    Page { views: vec![view], ..page }
}

/// For the open NVDLA, where the placement is that of an engine built with a fallback.
pub fn check_compiled(engine: &Engine) -> Result<Page> {
    let info = engine.info();
    let dla = info.dla.as_ref().ok_or_else(|| Error::internal("the engine has no DLA"))?;
    let mut view = View::new(engine.written_layers(&info.shapes[0]), info.outputs.iter().map(|port| &port.name));
    let chart = place_compiled(&mut view, dla);
    let on = |class| view.nodes.iter().filter(|node| node.class == class).count();
    let (on_dla, elsewhere) = (on(Class::Dla), on(Class::Cpu));
    let (tone, title, detail) = match (elsewhere, on_dla) {
        (0, 0) => (Tone::Bad, "Does not fit", "There is no work for the DLA.".into()),
        (0, _) => (Tone::Good, "Fits", "Every layer compiles for the DLA.".into()),
        _ => (Tone::Bad, "Does not fit", format!("It needs `--fallback` for {}.", count(elsewhere, "layer"))),
    };
    Ok(Page {
        command: "check",
        setting: vec![dla.target.to_string(), info.precision.to_string()],
        verdict: Verdict::new(tone, title, detail, "Compiled by tenon, not tried on hardware."),
        figures: vec![
            Figure::new("On the DLA", on_dla.to_string(), format!("in {}", count(dla.loadables.len(), "loadable"))),
            Figure::new("Off the DLA", elsewhere.to_string(), format!("and {} folded", on(Class::Folded))),
            hardware_figure(dla),
        ],
        issues: view.issues().collect(),
        charts: vec![chart],
        views: vec![view],
        ..Page::default()
    })
}

pub(crate) fn remark(finding: &Finding) -> Remark {
    let nearest = finding.nearest.as_ref().map(|nearest| format!("; would pass with {nearest}"));
    let cure = match finding.cure {
        Cure::Exact => "`tenon fit` can cure this",
        Cure::Possible => "`tenon fit` may cure this",
        Cure::Approximate => "`tenon fit --approximate` replaces this, with other values",
        Cure::None => "no rewrite cures this",
    };
    Remark {
        grade: finding.grade.to_string(),
        rule: finding.rule.into(),
        message: finding.message.clone() + &nearest.unwrap_or_default(),
        fix: Some(finding.fix.into()),
        cure: (finding.grade != dla::Grade::Note).then_some(cure),
        doubt: if let Certainty::Unconfirmed(doubt) = finding.certainty { Some(doubt) } else { None },
        is_consequence: finding.is_due_to_cuts(),
    }
}

pub(crate) fn place(node: &mut Node, layer: &dla::LayerReport) {
    node.class = match layer.device {
        Placement::Dla => Class::Dla,
        Placement::Gpu => Class::Gpu,
        Placement::Folded => Class::Folded,
    };
    node.remarks = layer.findings.iter().map(remark).collect();
    node.facts.extend(layer.subgraph.map(|number| ("Subgraph", number.to_string())));
    node.facts.extend(layer.banks.map(|it| ("Buffer banks", format!("{} data + {} weight", it.data, it.weights))));
}

pub(crate) fn placed_view(network: &Network, placement: &dla::Report) -> View {
    let mut view = View::new(network.written_layers(), network.outputs().iter().map(|port| &port.name));
    view.layers.iter().zip(&placement.layers).for_each(|(&at, layer)| place(&mut view.nodes[at], layer));
    for port in view.nodes.iter_mut().filter(|node| node.class == Class::Port) {
        let direction = if port.reads.is_empty() { Direction::Input } else { Direction::Output };
        let edge = placement.edges.iter().find(|edge| edge.name == port.name && edge.direction == direction);
        port.remarks.extend(edge.iter().flat_map(|edge| &edge.findings).map(remark));
    }
    view
}

pub(crate) fn time_chart(view: &mut View, estimate: &Estimate) -> Chart {
    let Estimate { board, basis, layers, .. } = estimate;
    let caption = format!("On {} at {}; {basis}.", board.module, board.power_mode);
    let chart = view.time(layers.iter().map(|it| (&*it.name, it.latency_ms)), Basis::Estimated, &caption);
    for (at, layer) in chart.bars.iter().zip(layers).filter_map(|(bar, layer)| Some((bar.node?, layer))) {
        view.nodes[at].facts.push(("Limited by", layer.limited_by.to_string()));
    }
    chart
}

pub(crate) fn device_class(device: Device) -> Class {
    match device {
        Device::Dla => Class::Dla,
        Device::Cuda => Class::Gpu,
        _ => Class::Cpu,
    }
}

/// Puts the layers of a DLA engine on their devices, and charts their estimated times.
pub(crate) fn place_compiled(view: &mut View, dla: &DlaInfo) -> Chart {
    for PlacedLayer { name, device, is_emulated, loadable, reasons, .. } in &dla.layers {
        let Some(node) = view.find(name).map(|at| &mut view.nodes[at]) else { continue };
        node.class = device.map_or(Class::Folded, device_class);
        node.flag = is_emulated.then_some("emulated");
        node.facts.extend(loadable.map(|position| ("Loadable", position.to_string())));
        node.remarks.extend(reasons.iter().map(|reason| Remark {
            grade: reason.grade.to_string(),
            rule: reason.rule.clone(),
            message: reason.message.clone(),
            fix: reason.fix.clone(),
            ..Remark::default()
        }));
    }
    let times = dla.layers.iter().filter_map(|layer| Some((&*layer.name, layer.estimated_ms?)));
    view.time(times, Basis::Estimated, "On the hardware, where it was never tried.")
}

pub(crate) fn hardware_figure(dla: &DlaInfo) -> Figure {
    let note = if dla.target.board().is_some() { "on the AGX module and its GPU" } else { "of the DLA's layers alone" };
    Figure::new("Latency", milliseconds(dla.estimated_ms, Basis::Estimated), note).basis(Basis::Estimated)
}

fn verdict(placement: &dla::Report) -> Verdict {
    if placement.fits {
        return Verdict::new(Tone::Good, "Fits", "The DLA takes the whole network.", PREDICTED);
    }
    let culprits = placement.layers.iter().filter(|layer| !layer.findings.iter().any(Finding::is_due_to_cuts));
    let cures: Vec<_> = culprits.filter_map(dla::LayerReport::cure).collect();
    let layers = count(cures.len(), "layer");
    let mut detail = match cures.iter().filter(|&&cure| cure == Cure::Exact).count() {
        _ if cures.is_empty() => "No single layer is at fault; see the findings.".into(),
        0 => format!("{layers} in the way."),
        all if all == cures.len() => format!("{layers} in the way, which `tenon fit` can cure."),
        some => format!("{layers} in the way, of which `tenon fit` can cure {some}."),
    };
    if let Some(end) = &placement.early_end {
        let options: Vec<_> = end.outputs.iter().map(|name| format!("`{}`", command(["--output", name]))).collect();
        detail +=
            &format!(" To leave out a tail of {}, add {}.", count(end.layers_left_out, "layer"), options.join(" "));
    }
    Verdict::new(Tone::Bad, "Does not fit", detail, PREDICTED)
}

fn figures(placement: &dla::Report, estimate: &Estimate) -> Vec<Figure> {
    let [on_dla, on_gpu, folded] = [Placement::Dla, Placement::Gpu, Placement::Folded].map(|it| placement.count(it));
    let Figures { latency_ms, latency_band_ms, energy_mj, .. } = estimate.one_core;
    let [least, most, energy, gpu_energy] =
        [latency_band_ms[0], latency_band_ms[1], energy_mj, estimate.gpu.energy_mj].map(|it| significant(it, 2));
    vec![
        Figure::new("On the DLA", on_dla.to_string(), format!("in {}", count(placement.dla_subgraphs, "subgraph"))),
        Figure::new("On the GPU", on_gpu.to_string(), format!("and {folded} folded")),
        Figure::new("Latency", milliseconds(latency_ms, Basis::Estimated), format!("likely {least} to {most} ms"))
            .basis(Basis::Estimated),
        Figure::new("Energy", format!("{energy} mJ"), format!("a picture; {gpu_energy} on the GPU alone"))
            .basis(Basis::Estimated),
    ]
}

fn subgraph_table(view: &View, placement: &dla::Report) -> Table {
    let row = |subgraph: &dla::Subgraph| {
        let cuts = placement.cuts.iter().filter(|cut| cut.after_subgraph == subgraph.number);
        [
            Cell::Text(subgraph.number.to_string()),
            view.cell(std::slice::from_ref(&subgraph.first)),
            view.cell(std::slice::from_ref(&subgraph.last)),
            Cell::Nodes(cuts.flat_map(|cut| view.find_all(&cut.layers)).collect()),
            Cell::Text(subgraph.layer_count.to_string()),
        ]
    };
    Table::new("Subgraphs", None, ["Subgraph", "From", "To", "Cut by", ">Layers"], placement.subgraphs.iter().map(row))
}

fn estimate_table(placement: &dla::Report, estimate: &Estimate) -> Table {
    let one_core = Some(estimate.one_core).filter(|_| placement.dla_subgraphs > 0);
    let helper = if placement.count(Placement::Gpu) > 0 { " and GPU" } else { "" };
    let ways = [
        (format!("1 DLA core{helper}"), one_core),
        (format!("2 DLA cores{helper}"), estimate.two_cores),
        ("GPU alone".into(), Some(estimate.gpu)),
    ];
    let rows = ways.into_iter().filter_map(|(way, figures)| {
        let Figures { latency_ms, latency_band_ms: [least, most], pictures_per_second, energy_mj, .. } = figures?;
        let [latency, least, most, rate, energy] =
            [latency_ms, least, most, pictures_per_second, energy_mj].map(|it| significant(it, 2));
        Some([way, format!("{latency} ms"), format!("{least} to {most} ms"), rate, energy].map(Cell::Text))
    });
    Table::new(
        "Ways to run it",
        Some(Basis::Estimated),
        ["On", ">Latency", ">Likely", ">Pictures/s", ">mJ/picture"],
        rows,
    )
}

fn add_log(page: &mut Page, view: &mut View, log: &LogReport) {
    for layer in &log.layers {
        let Some(at) = view.find(&layer.name) else { continue };
        view.nodes[at].facts.push(("In the board's log", layer.board.to_string()));
    }
    for layer in &log.disagreements {
        let Some(at) = view.find(&layer.name) else { continue };
        view.nodes[at].flag = Some("log disagrees");
    }
    if log.shows_trouble() {
        let title = match log.build_failed {
            true => "The board's build failed",
            false if log.is_foreign() => "The log does not match this model",
            false => "Does not fit on the board",
        };
        let prediction = format!("Predicted: {}. {}", page.verdict.title.to_lowercase(), page.verdict.detail);
        page.verdict = Verdict::new(Tone::Bad, title, prediction, "From the board's log; the graph is the prediction.");
    }
    let agreement = log.agrees.map_or("silent", |agrees| if agrees { "agrees" } else { "disagrees" });
    let note = format!("{} of {} differ", log.disagreements.len(), count(log.layers.len(), "layer"));
    page.figures.push(Figure::new("The board's log", agreement, note));
    let row = |line: &dla::LogLine| {
        let (number, text, meaning) = (line.line.to_string(), line.text.clone(), line.explanation.clone());
        [Cell::Text(number), Cell::Code(text), view.cell(&line.layers), Cell::Text(meaning)]
    };
    let headings = ["Line", "Text", "Layers", "Meaning"];
    page.leading_tables.push(Table::new("The board's log", None, headings, log.lines.iter().map(row)));
    page.notices.extend(log.notices.iter().cloned());
}
