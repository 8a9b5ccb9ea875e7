//! The page of a fit: the network before and after, and each rewrite.

use std::collections::HashMap;
use std::path::PathBuf;

use tenon::dla::{self, Board, Change, Fit, Part, Placement, Rewrite};
use tenon::{Network, Result};
use tenon_ir::{count, list_names};

use crate::Page;
use crate::check::{PREDICTED, place, placed_view, remark, time_chart};
use crate::parts::{Basis, Cell, Chart, Figure, Issue, Remark, Table, Tone, Verdict};
use crate::view::{Class, View};
use crate::words::{self, large, significant};

/// `paths` are where the parts were saved, if they were.
pub fn fit(network: &Network, fit: &Fit, paths: &[PathBuf]) -> Result<Page> {
    let (placement, board) = (network.check(fit.target, fit.precision)?, Board::find(fit.target.chip(), None, None)?);
    let mut before = placed_view(network, &placement);
    before.title = "Before";
    for rewrite in &fit.rewrites {
        before.find_all(&rewrite.layers).into_iter().for_each(|at| mark(&mut before, at, rewrite, "rewritten"));
    }
    let issues = fit.remaining.iter().flat_map(|layer| {
        layer.findings.iter().map(|finding| Issue { node: before.find(&layer.name), remark: remark(finding) })
    });
    let mut page = Page {
        command: "fit",
        setting: vec![fit.target.to_string(), fit.precision.to_string()],
        verdict: verdict(fit),
        figures: figures(fit, &placement),
        issues: issues.collect(),
        leading_tables: vec![rewrite_table(&before, fit)],
        tables: vec![file_table(fit, paths)],
        notices: notices(fit),
        ..Page::default()
    };
    let mut after = (!fit.parts.is_empty()).then(|| fitted_view(network, &before, fit));
    let chart = time_chart(&mut before, &placement.estimate(board)?);
    page.charts.push(Chart { title: "Time per layer, before".into(), ..chart });
    if let (Some(after), [whole]) = (&mut after, &fit.parts[..]) {
        let chart = time_chart(after, &whole.report.estimate(board)?);
        page.charts.push(Chart { title: "Time per layer, after".into(), view: 1, ..chart });
    }
    Ok(Page { views: [before].into_iter().chain(after).collect(), ..page })
}

fn mark(view: &mut View, at: usize, rewrite: &Rewrite, flag: &'static str) {
    let (rule, message) = (rewrite.rules.join(", "), format!("{}; {}", rewrite.steps.join("; "), proof(rewrite)));
    view.nodes[at].remarks.push(Remark { grade: "rewritten".into(), rule, message, ..Remark::default() });
    view.nodes[at].flag = Some(flag);
}

/// The parts read each other's outputs by name, so together they are one graph.
fn fitted_view(network: &Network, before: &View, fit: &Fit) -> View {
    let outputs = network.outputs();
    let mut view = View::new(fit.parts.iter().flat_map(Part::written_layers), outputs.iter().map(|port| &port.name));
    view.title = "After";
    let rewrites: HashMap<_, _> =
        fit.rewrites.iter().flat_map(|it| it.layers.iter().map(move |name| (&**name, it))).collect();
    let layers = (1..).zip(&fit.parts).flat_map(|(number, it)| it.report.layers.iter().map(move |l| (number, it, l)));
    for (at, (number, part, layer)) in view.layers.clone().into_iter().zip(layers) {
        let node = &mut view.nodes[at];
        match part.device {
            Placement::Dla => place(node, layer),
            _ if layer.device == Placement::Folded => {}
            _ => node.class = Class::Gpu,
        }
        node.facts.extend((fit.parts.len() > 1).then(|| ("Part", number.to_string())));
        // The helpers of a rewritten layer have names such as `layer/Conv_2`.
        let parent = layer.name.rsplit_once('/').filter(|_| before.find(&layer.name).is_none());
        if let Some(rewrite) = rewrites.get(parent.map_or(&*layer.name, |(parent, _)| parent)) {
            mark(&mut view, at, rewrite, "new");
        }
    }
    view
}

fn proof(rewrite: &Rewrite) -> String {
    match (rewrite.samples, rewrite.exact) {
        (0, _) => "only the spelling changed".into(),
        (_, true) => format!("equal on the reference (error {})", words::error(rewrite.error)),
        (_, false) => format!("APPROXIMATE: off by {} on the reference", words::error(rewrite.error)),
    }
}

fn verdict(fit: &Fit) -> Verdict {
    let (rewrites, remaining) = (count(fit.rewrites.len(), "rewrite"), count(fit.remaining.len(), "layer"));
    let is_exact = fit.rewrites.iter().all(|rewrite| rewrite.exact);
    let answers = if is_exact { "The answers are the same." } else { "Approximate rewrites changed the answers." };
    let (tone, title, detail) = match fit.parts.len() {
        0 => (Tone::Bad, "Does not fit".into(), format!("{remaining} in the way; no model was written.")),
        _ if fit.fits => {
            let condition = if fit.target.since(11, 1) { ", once the file is converted to FP16" } else { "" };
            let detail = format!("After {rewrites}, the DLA takes the whole network{condition}. {answers}");
            (if is_exact { Tone::Good } else { Tone::Mixed }, "Fits".into(), detail)
        }
        parts => {
            // Rounded down, so that 100% means all.
            let share = (fit.convolution_share * 1e3).floor() / 10.0;
            let detail = format!("The DLA has {share}% of the convolutions' multiply-adds. {answers}");
            (Tone::Mixed, format!("Split in {parts}"), detail)
        }
    };
    Verdict::new(tone, title, detail, PREDICTED)
}

fn operations(Change { before, after }: Change<u64>) -> String {
    format!("{} → {}", large(before as f64), large(after as f64))
}

fn time(Change { before, after }: Change<f64>) -> String {
    format!("{} → {} ms", significant(before, 2), significant(after, 2))
}

fn figures(fit: &Fit, before: &dla::Report) -> Vec<Figure> {
    let (Some(error), Some(estimate)) = (fit.error, fit.estimated_ms) else {
        return vec![
            Figure::new("In the way", fit.remaining.len().to_string(), "`--split` writes the rest for the DLA"),
            Figure::new("Rewrites", fit.rewrites.len().to_string(), "found for the other layers"),
        ];
    };
    let (on_dla, elsewhere): (Vec<_>, Vec<_>) = fit.parts.iter().partition(|part| part.device == Placement::Dla);
    let subgraphs: usize = on_dla.iter().map(|part| part.report.dla_subgraphs).sum();
    let off: usize = elsewhere.iter().map(|it| it.report.layers.len() - it.report.count(Placement::Folded)).sum();
    let growth = 100.0 * (fit.operations.after as f64 / fit.operations.before.max(1) as f64 - 1.0);
    let subgraphs = format!("subgraphs: {} → {subgraphs}", before.dla_subgraphs);
    vec![
        Figure::new("Off the DLA", format!("{} → {off}", before.count(Placement::Gpu)), subgraphs),
        Figure::new("Operations", operations(fit.operations), format!("{growth:+.1}%")),
        Figure::new("Latency", time(estimate), "before, with GPU fallback").basis(Basis::Estimated),
        Figure::new("Output error", words::error(error), "on the CPU, with a seeded input").basis(Basis::Measured),
    ]
}

fn rewrite_table(before: &View, fit: &Fit) -> Table {
    let row = |rewrite: &Rewrite| {
        let cost = |text| Cell::Text(if rewrite.samples > 0 { text } else { String::new() });
        [
            before.cell(&rewrite.layers),
            Cell::Code(rewrite.rules.join(", ")),
            Cell::Text(rewrite.steps.join("; ")),
            Cell::Text(proof(rewrite)),
            cost(operations(rewrite.operations)),
            cost(time(rewrite.estimated_ms)),
        ]
    };
    let headings = ["Layers", "Rules", "What was done", "Proof", ">Operations", ">Estimated time"];
    Table::new("Rewrites", None, headings, fit.rewrites.iter().map(row))
}

fn file_table(fit: &Fit, paths: &[PathBuf]) -> Table {
    let row = |(part, path): (&Part, &PathBuf)| {
        let device = if part.device == Placement::Dla { "DLA" } else { "GPU or CPU" };
        [
            Cell::Code(path.display().to_string()),
            Cell::Text(device.into()),
            Cell::Code(words::command(part.trtexec(path))),
        ]
    };
    Table::new("Files", None, ["File", "For", "Build it with"], fit.parts.iter().zip(paths).map(row))
}

fn notices(fit: &Fit) -> Vec<String> {
    let lists = [
        (&fit.non_finite_tensors, "the outputs were not compared where the model is not finite, in"),
        (&fit.estimated_scales, "scales were estimated from their neighbours' for"),
        (&fit.unscaled_tensors, "there is no scale for"),
    ];
    let lists = lists.into_iter().filter(|(names, _)| !names.is_empty());
    fit.notices
        .iter()
        .cloned()
        .chain(lists.map(|(names, fate)| format!("{fate} {}", list_names(names, "tensor"))))
        .collect()
}
