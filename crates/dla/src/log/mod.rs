//! Reads a board's build log, explains its lines, and compares it with the prediction.

mod builds;
mod forms;
mod names;

use serde::Serialize;
use tenon_dla_rules::{Grade, Target};
use tenon_ir::{Error, Graph, Result};

use crate::{LayerReport, Placement, Report};
use builds::Build;
pub use forms::LineKind;
use forms::Message;
use names::{Named, Names};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogReport {
    /// The lines that speak of the DLA, but for those that list the placement.
    pub lines: Vec<LogLine>,
    /// The layers whose device the log gives.
    pub layers: Vec<BoardLayer>,
    /// Those of `layers` that the prediction did not foresee.
    pub disagreements: Vec<BoardLayer>,
    pub dla_subgraphs: Option<usize>,
    pub build_failed: bool,
    /// What limits the comparison.
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LogLine {
    /// Counted from 1.
    pub line: usize,
    pub text: String,
    pub kind: LineKind,
    /// The model's layers that it names.
    pub layers: Vec<String>,
    pub explanation: String,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BoardLayer {
    pub name: String,
    pub predicted: Placement,
    /// `Gpu` also for a layer at which the build stopped.
    pub board: Placement,
}

impl LogReport {
    /// Whether the build stopped, or a layer that does real work missed the DLA.
    pub fn shows_trouble(&self) -> bool {
        let misses = |layer: &BoardLayer| layer.board == Placement::Gpu && layer.predicted != Placement::Folded;
        self.build_failed || self.layers.iter().any(misses)
    }
}

/// `report` is the check of `graph`, and `log` what TensorRT printed while it built the same model.
pub fn compare_log(graph: &Graph, report: &Report, log: &str) -> Result<LogReport> {
    let (names, builds) = (Names::new(graph), builds::read(log));
    if builds.iter().all(Build::is_empty) && !["[TRT]", "TensorRT"].iter().any(|mark| log.contains(mark)) {
        return Err(Error::input("log.format", "no line of it comes from TensorRT")
            .help("save a build's output: `trtexec --useDLACore=0 --verbose ... > trtexec.log 2>&1`"));
    }
    let readings = builds.iter().map(|build| Reading::new(build, &names, report));
    let best = readings.enumerate().max_by_key(|(_, reading)| reading.fitness());
    let (index, reading) = best.ok_or_else(|| Error::internal("a log has no builds"))?;
    let mut compared = reading.compare();
    if builds.len() > 1 {
        let notice = format!("the log holds {} builds; number {} suits this model best", builds.len(), index + 1);
        compared.notices.insert(0, notice);
    }
    Ok(compared)
}

/// One build, read against one model.
struct Reading<'a> {
    build: &'a Build<'a>,
    names: &'a Names,
    report: &'a Report,
    /// Whether the log calls any of the model's layers by its name.
    uses_names: bool,
}

impl<'a> Reading<'a> {
    fn new(build: &'a Build<'a>, names: &'a Names, report: &'a Report) -> Self {
        let mut reading = Self { build, names, report, uses_names: true };
        let uses_names = reading.mentions().any(|layers| !layers.is_empty());
        reading.uses_names = uses_names;
        reading
    }

    /// For each line that should name layers, those that it does.
    fn mentions(&self) -> impl Iterator<Item = Vec<usize>> {
        let with_subject = self.build.messages.iter().filter(|(.., message)| message.subject.is_some());
        let placed = self.build.placed.iter().map(|(_, words)| self.names.within(words));
        with_subject.map(|(.., message)| self.subject(message)).chain(placed).map(|named| self.layers(&named))
    }

    /// Lines that name this model's layers, less those that do not.
    fn fitness(&self) -> isize {
        self.mentions().map(|layers| if layers.is_empty() { -1 } else { 1 }).sum()
    }

    fn subject(&self, message: &Message<'a>) -> Vec<Named<'a>> {
        match message.subject {
            Some(words) if message.subject_leads => self.names.ending(words).into_iter().collect(),
            words => self.names.within(words.unwrap_or_default()),
        }
    }

    fn layers(&self, named: &[Named]) -> Vec<usize> {
        let layer = |named: &Named| match *named {
            Named::Layer(position) => Some(position),
            Named::Unnamed(index, kind) if !self.uses_names => names::by_position(self.report, index, kind),
            _ => None,
        };
        named.iter().filter_map(layer).collect()
    }

    fn compare(&self) -> LogReport {
        let (mut layers, mut disagreements) = (Vec::new(), Vec::new());
        for (predicted, board) in self.report.layers.iter().zip(self.devices()) {
            let Some(board) = board else { continue };
            let layer = BoardLayer { name: predicted.name.clone(), predicted: predicted.device, board };
            disagreements.extend((!foresees(predicted, board)).then(|| layer.clone()));
            layers.push(layer);
        }
        let line = |(line, text, message): &(usize, &str, Message<'a>)| {
            let named = self.subject(message);
            let layers: Vec<_> = self.layers(&named).into_iter().map(|layer| &self.report.layers[layer]).collect();
            let explanation = explain(message, &named, &layers);
            let layers = layers.iter().map(|layer| layer.name.clone()).collect();
            LogLine { line: *line, text: text.to_string(), kind: message.kind, layers, explanation }
        };
        let lines: Vec<_> = self.build.messages.iter().map(line).collect();
        let build_failed = lines.iter().any(|line| line.kind == LineKind::Fatal);
        let notices = self.notices(!layers.is_empty());
        LogReport { lines, layers, disagreements, dla_subgraphs: self.build.subgraphs(), build_failed, notices }
    }

    /// The strongest evidence comes first: a name in the final placement, then a warning, then a range of names.
    fn devices(&self) -> Vec<Option<Placement>> {
        let mut devices = vec![None; self.report.layers.len()];
        let placed =
            self.build.placed.iter().map(|(device, words)| (*device, words, self.layers(&self.names.within(words))));
        let placed: Vec<_> = placed.collect();
        for (device, _, layers) in &placed {
            layers.iter().for_each(|&layer| devices[layer] = devices[layer].or(Some(*device)));
        }
        let refusals =
            self.build.messages.iter().filter(|(.., it)| matches!(it.kind, LineKind::Fallback | LineKind::Fatal));
        for (.., message) in refusals {
            // Where the log lists the GPU's layers, a layer that was only warned about has been folded away.
            let is_folded = message.kind == LineKind::Fallback && self.lists_gpu_layers();
            let device = if is_folded { Placement::Folded } else { Placement::Gpu };
            self.layers(&self.subject(message))
                .iter()
                .for_each(|&layer| devices[layer] = devices[layer].or(Some(device)));
        }
        for (device, _, layers) in placed.iter().filter(|(_, words, _)| words.contains("...")) {
            let (Some(&first), Some(&last)) = (layers.iter().min(), layers.iter().max()) else { continue };
            let inside = (first..last).filter(|&layer| self.report.layers[layer].device != Placement::Folded);
            inside.for_each(|layer| devices[layer] = devices[layer].or(Some(*device)));
        }
        devices
    }

    fn lists_gpu_layers(&self) -> bool {
        self.build.subgraphs().is_some() || !self.build.placed.is_empty()
    }

    fn notices(&self, places_layers: bool) -> Vec<String> {
        let (mut notices, target) = (Vec::new(), self.report.target);
        let suits = |release| Target::new(target.chip(), release).is_ok_and(|own| own.release() == target.release());
        if let Some(release) = self.build.release.filter(|&release| !suits(release)) {
            notices.push(format!("the log is from TensorRT {release}, but the prediction is for {target}"));
        }
        if !self.lists_gpu_layers() {
            notices.push("the log lists no final placement, only warnings if any; build with --verbose".into());
        }
        if !self.uses_names && self.mentions().next().is_some() {
            notices.push(String::from(match places_layers {
                true => "the log's layers have no names, so they were matched by position and type, which is a guess",
                false => "the log names none of this model's layers; it may be from another model",
            }));
        }
        notices
    }
}

/// A layer at risk may go either way, and one that is folded on either side has no device to differ in.
fn foresees(layer: &LayerReport, board: Placement) -> bool {
    let is_at_risk = layer.findings.iter().any(|finding| finding.grade == Grade::AtRisk);
    layer.device == board
        || [layer.device, board].contains(&Placement::Folded)
        || (is_at_risk && board == Placement::Gpu)
}

fn explain(message: &Message, named: &[Named], layers: &[&LayerReport]) -> String {
    let findings = layers.iter().flat_map(|layer| &layer.findings).filter(|finding| finding.grade != Grade::Note);
    let causes: Vec<_> = findings.map(|finding| format!("{} [{}]", finding.message, finding.rule)).collect();
    let detail = match (layers, named) {
        _ if message.subject.is_none() || message.kind == LineKind::Info => return message.meaning.into(),
        _ if !causes.is_empty() => &causes.join("; "),
        ([], []) => "the model has no layer of that name",
        ([], [Named::Unnamed(..), ..]) => "the parser gave this layer no name, and it matches none of the model's",
        _ if layers.iter().all(|layer| layer.device == Placement::Folded) => {
            "it is a constant, shape arithmetic or a conversion, which costs no subgraph but may need --allowGPUFallback"
        }
        _ => "no rule of tenon's explains that",
    };
    format!("{}: {detail}", message.meaning)
}
