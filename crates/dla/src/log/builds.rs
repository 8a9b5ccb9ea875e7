//! Reads a log into the builds that it records, knowing nothing of the model.

use tenon_dla_rules::Release;

use super::forms::{ALL_ON_GPU, LineKind, Message, OVER_BUDGET, follows, recognise, without_prefix};
use crate::Placement;

/// A line that says something of the DLA.
pub(super) struct Remark<'a> {
    /// Counted from 1.
    pub line: usize,
    pub text: &'a str,
    pub message: Message<'a>,
    /// 10.3 lists its first choice of devices, and may then take layers off the DLA.
    pub follows_placement: bool,
}

/// Words that name layers, with their device.
pub(super) struct Listing<'a> {
    pub device: Placement,
    pub words: &'a str,
    /// It comes from the description of the finished engine.
    pub is_final: bool,
}

#[derive(Default)]
pub(super) struct Build<'a> {
    pub remarks: Vec<Remark<'a>>,
    pub listings: Vec<Listing<'a>>,
    pub release: Option<Release>,
    /// trtexec's command line.
    pub command: Option<&'a str>,
    pub passed: bool,
    /// Whether the log lists the members of each finished subgraph.
    pub lists_members: bool,
    has_placement_block: bool,
    /// How many of the remarks cannot belong to a later build.
    settled_remarks: usize,
    stated_subgraphs: Option<usize>,
    listed_subgraphs: usize,
}

impl<'a> Build<'a> {
    /// 10.3 lists layers in place of subgraphs, and states the number apart.
    pub fn subgraphs(&self) -> Option<usize> {
        let lists_layers = self.listed_subgraphs == 0 && self.listings.iter().any(|it| it.device == Placement::Dla);
        let listed = (self.has_placement_block && !lists_layers).then_some(self.listed_subgraphs);
        self.stated_subgraphs.or(listed).or(self.is_all_on_gpu().then_some(0))
    }

    /// Whether trtexec built with no DLA core, under the flag's old name or its new one.
    pub fn lacks_dla_flag(&self) -> bool {
        let builds = |command: &&str| command.contains("trtexec") && !command.contains("--loadEngine");
        self.command.filter(builds).is_some_and(|command| !command.contains("--useDLA"))
    }

    /// It says so, was not asked for the DLA, counts no subgraph, or lists layers only for the GPU.
    pub fn is_all_on_gpu(&self) -> bool {
        let says_so = self.remarks.iter().any(|remark| remark.message.meaning == ALL_ON_GPU);
        let lists = |device| self.listings.iter().any(|it| it.device == device && !it.words.trim().is_empty());
        let lists_gpu = self.has_placement_block && self.stated_subgraphs.is_none() && lists(Placement::Gpu);
        !lists(Placement::Dla) && (says_so || self.lacks_dla_flag() || self.stated_subgraphs == Some(0) || lists_gpu)
    }

    pub fn has_placement(&self) -> bool {
        self.has_placement_block || !self.listings.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.remarks.is_empty() && !self.has_placement()
    }

    pub fn is_over_budget(&self) -> bool {
        self.remarks.iter().any(|remark| remark.message.meaning == OVER_BUDGET)
    }

    fn list(&mut self, device: Placement, words: &'a str, is_final: bool) {
        self.listings.push(Listing { device, words, is_final });
        self.settled_remarks = self.remarks.len();
    }

    fn remark(&mut self, line: usize, text: &'a str, message: Message<'a>) {
        let ends_a_build = message.kind == LineKind::Info || message.meaning == OVER_BUDGET;
        if self.has_placement_block && ends_a_build && self.settled_remarks == self.remarks.len() {
            self.settled_remarks += 1;
        }
        self.remarks.push(Remark { line, text, message, follows_placement: self.has_placement_block });
    }

    /// The warnings that follow a placement belong to the next build.
    fn split_off_next(&mut self) -> Self {
        let mut remarks = self.remarks.split_off(self.settled_remarks);
        remarks.iter_mut().for_each(|remark| remark.follows_placement = false);
        Self { remarks, release: self.release, command: self.command, ..Self::default() }
    }

    fn read_line(&mut self, number: usize, line: &'a str) {
        let tail = without_prefix(line);
        if let Some(command) = follows(tail, "&&&& RUNNING") {
            self.command = command.split_once('#').map(|(_, command)| command);
            self.release = follows(command, "[TensorRT v").and_then(packed_release);
        } else if tail.contains("&&&& PASSED") {
            self.passed = true;
        } else if let Some(message) = recognise(tail) {
            self.remark(number, tail, message);
        } else if let Some(words) = follows(tail, "[DlaLayer]") {
            self.listed_subgraphs += usize::from(words.trim_start().starts_with('{'));
            self.list(Placement::Dla, words, false);
        } else if let Some(words) = follows(tail, "[GpuLayer]") {
            self.list(Placement::Gpu, words, false);
        } else if let Some(member) = layer_information(tail, "Precision:") {
            self.lists_members = true;
            self.list(Placement::Dla, member.1, true);
        } else if let Some((kind, step)) = layer_information(tail, "Tactic:").filter(|(kind, _)| *kind != "NoOp") {
            self.list(if kind == "DLA" { Placement::Dla } else { Placement::Gpu }, step, true);
        } else if let Some((subgraph, _)) = tail.split_once(" successfully offloaded to DLA") {
            self.list(Placement::Dla, subgraph, true);
        } else if let Some(count) = follows(tail, "Number of DLA node candidates offloaded*:") {
            self.stated_subgraphs = count.split_whitespace().next().and_then(|count| count.parse().ok());
        } else if let Some(release) = stated_release(tail) {
            self.release = Some(release);
        } else if let Some(message) = Message::unknown(line) {
            self.remark(number, tail, message);
        }
    }
}

/// Never empty.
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
            (build.has_placement_block, build.settled_remarks) = (true, build.remarks.len());
            awaited_list = heading.get(3..).is_some_and(|rest| rest.starts_with(':')).then_some(device);
        } else if line.trim().is_empty() {
            continue;
        } else if let Some(device) = awaited_list.take().filter(|_| !line.contains("&&&&")) {
            build.listed_subgraphs += if device == Placement::Dla { line.matches('{').count() } else { 0 };
            build.list(device, without_prefix(line), false);
        } else {
            if line.contains("&&&& RUNNING") {
                builds.extend(Some(std::mem::take(&mut build)).filter(|build| !build.is_empty()));
            }
            build.read_line(index + 1, line);
        }
    }
    builds.extend((builds.is_empty() || !build.is_empty()).then_some(build));
    builds
}

/// The kind and the name in `Layer(KIND): name, field ...`. A member of a DLA subgraph has a precision, and a step of
/// the engine a tactic.
fn layer_information<'a>(line: &'a str, field: &str) -> Option<(&'a str, &'a str)> {
    let (kind, rest) = follows(line, "Layer(")?.split_once("): ")?;
    Some((kind, rest.split_once(field)?.0.trim_end().strip_suffix(',')?))
}

fn stated_release(line: &str) -> Option<Release> {
    Release::parse(follows(line, "TensorRT version")?.trim_start_matches(':').split_whitespace().next()?)
}

/// `8502]` is 8.5.2, and `100300]` is 10.3.0.
fn packed_release(text: &str) -> Option<Release> {
    let number: u32 = text.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()?;
    let major = if number < 10_000 { 1000 } else { 10_000 };
    Release::parse(&format!("{}.{}.{}", number / major, number % major / 100, number % 100))
}
