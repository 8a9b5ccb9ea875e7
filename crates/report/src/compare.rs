//! The page of a comparison: the error by depth, the first bad layer, and pictures of what went wrong.

use std::collections::HashMap;

use tenon::compare::{Comparison, Fault, Step};
use tenon_ir::count;

use crate::Page;
use crate::parts::{Bar, Basis, Cell, Chart, Figure, Issue, Remark, Table, Tone, Verdict};
use crate::pictures::Pictures;
use crate::view::{Class, View};
use crate::words;

/// Each takes up to half a megabyte.
const OUTPUTS_PICTURED: usize = 4;
const BASIS: &str = "Each step is judged on its own inputs, so an error shows where it is made and nowhere after.";

/// The run that a comparison has judged.
#[derive(Debug, Default)]
pub struct Run {
    /// Whether it was made elsewhere, and not by the engine.
    pub is_other_side: bool,
    pub is_simulated: bool,
    /// Where each layer ran, by name, if the run had several devices.
    pub devices: HashMap<String, String>,
}

/// `setting` has a word or two for each side.
pub fn compare(comparison: &Comparison, run: &Run, setting: Vec<String>) -> Page {
    let Comparison { steps, fault, outputs, .. } = comparison;
    let mut view = View::new(&comparison.written_layers, outputs.iter().map(|output| &output.name));
    for &at in &view.layers {
        view.nodes[at].class = if view.nodes[at].is_drawn { Class::Unseen } else { Class::Folded };
    }
    let first_bad = steps.iter().position(|step| !step.passes);
    let mut bars: Vec<_> = steps.iter().map(|step| add_step(&mut view, step)).collect();
    if let Some((fault, first_bad)) = fault.as_ref().zip(first_bad) {
        blame(&mut view, fault, &steps[first_bad]);
        (bars[first_bad].node, bars[first_bad].label) = (view.find(&fault.suspects[0]), fault.suspects[0].clone());
    }
    for node in view.nodes.iter_mut().filter(|node| node.class != Class::Port) {
        node.facts.extend(run.devices.get(&node.name).map(|device| ("Device", device.clone())));
    }
    let basis = if run.is_simulated { Basis::Simulated } else { Basis::Measured };
    let caption = "The relative L2 error that each step adds, against what rounding can explain.".into();
    let issue = |remark| Issue { node: comparison.first_bad_layer().and_then(|name| view.find(name)), remark };
    let rows = outputs.iter().map(|it| [Cell::Code(it.name.clone()), Cell::Text(words::error(it.error))]);
    Page {
        command: "compare",
        setting,
        verdict: verdict(comparison, run),
        figures: figures(comparison, basis),
        issues: fault.iter().flat_map(symptoms).map(issue).collect(),
        charts: vec![Chart { title: "Error by depth".into(), caption, basis: Some(basis), view: 0, bars }],
        tensors: pictures(comparison),
        tables: vec![Table::new("Outputs", Some(basis), ["Output", ">Error of the whole network"], rows)],
        notices: comparison.notices.clone(),
        views: vec![view],
        ..Page::default()
    }
}

fn add_step(view: &mut View, step: &Step) -> Bar {
    let (nodes, [error, allowed]) = (view.find_all(&step.layers), [step.error, step.allowed].map(words::error));
    for &at in &nodes {
        let node = &mut view.nodes[at];
        // A layer that several steps share keeps the first verdict against it, or else the first for it.
        if node.class != Class::Wrong && (node.class != Class::Right || !step.passes) {
            node.class = if step.passes { Class::Right } else { Class::Wrong };
            node.facts =
                vec![("Judged at", step.tensor.clone()), ("Own error", error.clone()), ("Allowed", allowed.clone())];
        }
    }
    if let Some(&last) = nodes.last() {
        view.nodes[last].figure = Some(error);
    }
    let (node, label) = (nodes.first().copied(), step.layers[0].clone());
    Bar { node, label, value: step.error, allowed: Some(step.allowed), fails: !step.passes }
}

/// Only the suspects stay wrong, of the layers in the first step that fails.
fn blame(view: &mut View, fault: &Fault, step: &Step) {
    view.find_all(&step.layers).into_iter().for_each(|at| view.nodes[at].class = Class::Right);
    for (index, at) in view.find_all(&fault.suspects).into_iter().enumerate() {
        let node = &mut view.nodes[at];
        (node.class, node.flag) = (Class::Wrong, Some(if index == 0 { "first bad" } else { "suspect" }));
        node.remarks.extend(symptoms(fault));
    }
}

fn symptoms(fault: &Fault) -> impl Iterator<Item = Remark> {
    fault.symptoms.iter().map(|symptom| Remark {
        grade: "wrong".into(),
        rule: symptom.kind.into(),
        message: symptom.message.clone(),
        ..Remark::default()
    })
}

fn verdict(comparison: &Comparison, run: &Run) -> Verdict {
    let Some(Fault { tensor, suspects, .. }) = &comparison.fault else {
        let detail = format!("Rounding explains the error in {}.", count(comparison.steps.len(), "step"));
        return Verdict::new(Tone::Good, "Matches", detail, BASIS);
    };
    let place = words::suspects(suspects);
    let judged = if run.is_other_side { "The other side" } else { "The engine" };
    let detail = format!("{judged} first goes wrong in {place}. It shows in the tensor `{tensor}`.");
    Verdict::new(Tone::Bad, "Does not match", detail, BASIS)
}

fn figures(Comparison { steps, outputs, .. }: &Comparison, basis: Basis) -> Vec<Figure> {
    let (mut failing, nearness) = (steps.iter().filter(|step| !step.passes), |step: &Step| step.error / step.allowed);
    let wrong = Figure::new("Wrong steps", failing.clone().count().to_string(), format!("of {} judged", steps.len()));
    let nearest = || steps.iter().filter(|step| step.allowed > 0.0).max_by(|a, b| nearness(a).total_cmp(&nearness(b)));
    let step = failing.next().or_else(nearest).map(|step| {
        let label = if step.passes { "Nearest to its limit" } else { "First error" };
        Figure::new(label, words::error(step.error), format!("{} is allowed", words::error(step.allowed)))
    });
    let worst = outputs.iter().max_by(|a, b| a.error.abs().total_cmp(&b.error.abs()));
    let output = worst.map(|it| Figure::new("Output error", words::error(it.error), format!("of `{}`", it.name)));
    [wrong].into_iter().chain(step.into_iter().chain(output).map(|figure| figure.basis(basis))).collect()
}

fn pictures(Comparison { fault, outputs, .. }: &Comparison) -> Vec<Pictures> {
    let failing = fault.iter().filter_map(|Fault { tensor, symptoms, expected, actual, .. }| {
        let channels = symptoms.iter().find(|symptom| matches!(symptom.kind, "channels" | "channel-order"));
        let pictures = Pictures::new(tensor, "first bad tensor", expected, actual, false)?;
        Some(pictures.with_wrong_channels(channels.map_or(&[], |symptom| &symptom.positions)))
    });
    let mut outputs = Vec::from_iter(outputs);
    outputs.sort_by(|a, b| b.error.abs().total_cmp(&a.error.abs()));
    let outputs =
        outputs.iter().filter_map(|it| Pictures::new(&it.name, "output", &it.expected, &it.actual, fault.is_none()));
    failing.chain(outputs.take(OUTPUTS_PICTURED)).collect()
}
