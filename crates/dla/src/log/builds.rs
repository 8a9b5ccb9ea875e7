//! Reads a log into the builds that it records, knowing nothing of the model.

use tenon_dla_rules::Release;

use super::forms::{Message, follows, recognise, without_prefix};
use crate::Placement;

#[derive(Default)]
pub(super) struct Build<'a> {
    /// Each with its line's number and text.
    pub messages: Vec<(usize, &'a str, Message<'a>)>,
    /// Words that name layers, with the device on which those ended.
    pub placed: Vec<(Placement, &'a str)>,
    pub release: Option<Release>,
    has_placement_block: bool,
    /// How many of the messages came before the last line of placement.
    settled_messages: usize,
    stated_subgraphs: Option<usize>,
    listed_subgraphs: usize,
}

impl<'a> Build<'a> {
    /// 10.3 lists layers in place of subgraphs, and states the number apart.
    pub fn subgraphs(&self) -> Option<usize> {
        let lists_layers =
            self.listed_subgraphs == 0 && self.placed.iter().any(|(device, _)| *device == Placement::Dla);
        self.stated_subgraphs.or((self.has_placement_block && !lists_layers).then_some(self.listed_subgraphs))
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.placed.is_empty() && !self.has_placement_block
    }

    fn place(&mut self, device: Placement, words: &'a str) {
        self.placed.push((device, words));
        self.settled_messages = self.messages.len();
    }

    /// The warnings that follow a placement belong to the next build.
    fn split_off_next(&mut self) -> Self {
        Self { messages: self.messages.split_off(self.settled_messages), release: self.release, ..Self::default() }
    }

    fn read_line(&mut self, number: usize, line: &'a str) {
        let tail = without_prefix(line);
        if let Some(message) = recognise(tail) {
            self.messages.push((number, tail, message));
        } else if let Some(words) = follows(tail, "[DlaLayer]") {
            self.listed_subgraphs += usize::from(words.trim_start().starts_with('{'));
            self.place(Placement::Dla, words);
        } else if let Some(words) = follows(tail, "[GpuLayer]") {
            self.place(Placement::Gpu, words);
        } else if let Some((device, words)) = layer_information(tail) {
            self.place(device, words);
        } else if let Some(count) = follows(tail, "Number of DLA node candidates offloaded*:") {
            self.stated_subgraphs = count.split_whitespace().next().and_then(|count| count.parse().ok());
        } else if let Some(release) = release(tail) {
            self.release = Some(release);
        }
    }
}

pub(super) fn read(log: &str) -> Vec<Build<'_>> {
    let (mut builds, mut build) = (Vec::new(), Build::default());
    // Up to 7.x, one line after each heading lists all its layers.
    let mut awaited_list = None;
    for (index, line) in log.lines().flat_map(|line| line.trim_end().split('\r')).enumerate() {
        let heading = ["Layers running on ", "Layers Running on "].iter().find_map(|words| follows(line, words));
        if let Some(heading) = heading {
            let device = if heading.starts_with("DLA") { Placement::Dla } else { Placement::Gpu };
            if device == Placement::Dla && build.has_placement_block {
                let next = build.split_off_next();
                builds.push(std::mem::replace(&mut build, next));
            }
            (build.has_placement_block, build.settled_messages) = (true, build.messages.len());
            awaited_list = heading.get(3..).is_some_and(|rest| rest.starts_with(':')).then_some(device);
        } else if line.trim().is_empty() {
            continue;
        } else if let Some(device) = awaited_list.take() {
            build.listed_subgraphs += if device == Placement::Dla { line.matches('{').count() } else { 0 };
            build.place(device, without_prefix(line));
        } else {
            if line.contains("&&&& RUNNING") && !build.is_empty() {
                builds.push(std::mem::take(&mut build));
            }
            build.read_line(index + 1, line);
        }
    }
    builds.extend((builds.is_empty() || !build.is_empty()).then_some(build));
    builds
}

/// `Layer(KIND): name, Precision: ...` is a member of a DLA subgraph, and `Layer(Kind): name, Tactic: ...` a step of
/// the engine.
fn layer_information(line: &str) -> Option<(Placement, &str)> {
    let (kind, rest) = follows(line, "Layer(")?.split_once("): ")?;
    let before = |field| rest.split_once(field)?.0.trim_end().strip_suffix(',');
    match (before("Precision:"), before("Tactic:")) {
        (Some(member), _) => Some((Placement::Dla, member)),
        (None, step) if kind == "DLA" => Some((Placement::Dla, step?)),
        (None, step) => Some((Placement::Gpu, step.filter(|_| kind != "NoOp")?)),
    }
}

fn release(line: &str) -> Option<Release> {
    Release::parse(follows(line, "TensorRT version:")?.split_whitespace().next()?)
}
