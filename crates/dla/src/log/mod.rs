//! Reads a board's build log, explains its lines, and compares it with the prediction.

mod builds;
mod devices;
mod explain;
mod forms;
mod names;

use serde::Serialize;
use tenon_dla_rules::{Grade, Precision, Target};
use tenon_ir::{Error, Graph, Result};

use crate::{LayerReport, Placement, Report};
use builds::{Build, Remark};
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
    /// The prediction foresaw every device, the number of subgraphs, and whether the build could fail.
    /// `None` if the log gives nothing to compare.
    pub agrees: Option<bool>,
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
    /// Whether the build stopped, it made no subgraph, a layer that does real work missed the DLA, or the log
    /// seems to be of another model.
    pub fn shows_trouble(&self) -> bool {
        let misses = |layer: &BoardLayer| layer.board == Placement::Gpu && layer.predicted != Placement::Folded;
        self.build_failed || self.dla_subgraphs == Some(0) || self.is_foreign() || self.layers.iter().any(misses)
    }

    /// Whether the log disagrees, yet places none of the model's layers.
    pub fn is_foreign(&self) -> bool {
        self.layers.is_empty() && self.agrees == Some(false)
    }
}

/// How tenon's `trtexec` ends the line that introduces it.
pub const NOT_TENSORRT: &str = ", and not TensorRT";

/// `report` is the check of `graph`, and `log` what TensorRT printed while it built the same model.
pub fn compare_log(graph: &Graph, report: &Report, log: &str) -> Result<LogReport> {
    if log.contains(NOT_TENSORRT) {
        return Err(Error::input("log.format", "tenon's own trtexec wrote it, so it only repeats the prediction")
            .help("give the log of NVIDIA's trtexec, from the board"));
    }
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
        let with_subject = self.build.remarks.iter().filter(|remark| remark.message.subject.is_some());
        let listings = self.build.listings.iter().filter(|listing| !listing.words.is_empty());
        let listed = listings.map(|listing| self.names.within(listing.words));
        with_subject.map(|remark| self.subject(&remark.message)).chain(listed).map(|named| self.layers(&named))
    }

    /// The share of its lines that name this model's layers, in tenths, so that of similar builds the last wins.
    fn fitness(&self) -> usize {
        let names_layers: Vec<_> = self.mentions().map(|layers| !layers.is_empty()).collect();
        (10 * names_layers.iter().filter(|&&names| names).count()).div_ceil(names_layers.len().max(1))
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
        let line = |Remark { line, text, message, .. }: &Remark<'a>| {
            let named = self.subject(message);
            let layers: Vec<_> = self.layers(&named).into_iter().map(|layer| &self.report.layers[layer]).collect();
            let explanation = explain::explain(message, &named, &layers, self.uses_names, self.report);
            let layers = layers.iter().map(|layer| layer.name.clone()).collect();
            LogLine { line: *line, text: text.to_string(), kind: message.kind, layers, explanation }
        };
        let lines: Vec<_> = self.build.remarks.iter().map(line).collect();
        let (dla_subgraphs, notices) = (self.build.subgraphs(), self.notices(!layers.is_empty()));
        let build_failed = lines.iter().any(|line| line.kind == LineKind::Fatal);
        let agrees = disagreements.is_empty()
            && dla_subgraphs.is_none_or(|seen| seen == self.report.dla_subgraphs)
            && !(build_failed && self.report.fits);
        let agrees = (!agrees || !layers.is_empty()).then_some(agrees);
        LogReport { lines, layers, disagreements, dla_subgraphs, build_failed, agrees, notices }
    }

    fn notices(&self, places_layers: bool) -> Vec<String> {
        let (mut notices, Report { target, precision, .. }) = (Vec::new(), self.report);
        let suits = |release| Target::new(target.chip(), release).is_ok_and(|own| own.release() == target.release());
        if let Some(release) = self.build.release.filter(|&release| !suits(release)) {
            notices.push(format!("the log is from TensorRT {release}, but the prediction is for {target}"));
        }
        if let Some(command) = self.build.command.filter(|command| command.contains("trtexec")) {
            let has = |flag| command.contains(flag);
            let built = if has("--int8") || has("--best") { Precision::Int8 } else { Precision::Fp16 };
            if has("--loadEngine") {
                notices.push("trtexec only loaded an engine; give the log of its build".into());
            } else if self.build.lacks_dla_flag() {
                notices.push("trtexec was not given --useDLACore, so it built for the GPU".into());
            } else if built != *precision {
                notices.push(format!("the build was in {built}, but the prediction is for {precision}"));
            }
            if has("--useCudaGraph") {
                notices.push("--useCudaGraph does not work together with the DLA".into());
            }
        }
        if !self.build.has_placement() && !self.build.is_all_on_gpu() {
            notices.push(String::from(match self.silence_means_dla() {
                true => "the log lists no placement, so layers with no warning are taken to be on the DLA",
                false => "the log lists no placement, only warnings if any; build with --verbose, and save with 2>&1",
            }));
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

/// A layer that is folded on either side has no device to differ in.
fn foresees(layer: &LayerReport, board: Placement) -> bool {
    let mut findings = layer.findings.iter();
    match (layer.device, board) {
        (Placement::Dla, Placement::Gpu) => findings.any(|finding| finding.grade == Grade::AtRisk),
        // TensorRT may keep such a layer on the DLA, between two reshapes of its own on the GPU.
        (Placement::Gpu, Placement::Dla) => findings.all(|finding| finding.rule == "tensor.rank"),
        _ => true,
    }
}
