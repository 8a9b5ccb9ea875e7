//! A bundle that has come back from a board.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tenon::compare::Recording;
use tenon::int8::Scales;
use tenon::{Device, Error, Network, Precision, Result, Tensor};
use tenon_formats::tensors;
use tenon_ir::file;

use super::manifest::{self, CACHE, EXPECTED, INPUTS, MODEL, Manifest, damaged};

/// The last stage that a run began.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Build,
    Run,
    Done,
}

pub struct Returned {
    pub folder: PathBuf,
    pub manifest: Manifest,
    /// For each of the manifest's ends; `None` if it was not tried. At least one was.
    stages: Vec<Option<Stage>>,
}

impl Returned {
    pub fn open(folder: &Path) -> Result<Self> {
        let mut returned = Self { folder: folder.into(), manifest: Manifest::read(folder)?, stages: Vec::new() };
        returned.stages = (0..=returned.whole()).map(|at| returned.stage(at)).collect::<Result<_>>()?;
        match returned.stages.iter().any(Option::is_some) {
            true => Ok(returned),
            false => Err(returned.not_run("this bundle has not been run yet")),
        }
    }

    fn whole(&self) -> usize {
        self.manifest.ends.len() - 1
    }

    fn result(&self, at: usize, name: &str) -> PathBuf {
        self.folder.join("results").join(self.manifest.run_name(at)).join(name)
    }

    fn stage(&self, at: usize) -> Result<Option<Stage>> {
        let path = self.result(at, "status");
        if !path.exists() {
            return Ok(None);
        }
        let refuse = |message| {
            Err(Error::input("bundle.results", message).file(&path).help("remove its folder, and run the script again"))
        };
        match Vec::from_iter(encoding_rs::UTF_8.decode(&file::read(&path)?).0.split_whitespace())[..] {
            [id, _] if id != self.manifest.id.to_string() => refuse("this is a result of another bundle"),
            [_, "build"] => Ok(Some(Stage::Build)),
            [_, "run"] => Ok(Some(Stage::Run)),
            [_, "done"] => Ok(Some(Stage::Done)),
            _ => refuse("this is not as the script writes it"),
        }
    }

    fn not_run(&self, message: &str) -> Error {
        Error::input("bundle.unrun", message)
            .file(&self.folder)
            .help("run `sh run.sh` in it on the board, and copy results/ back into it")
    }

    pub fn of_another_model(&self, difference: &str) -> Error {
        let message = format!("this bundle is of another model, `{}`: {difference}", self.manifest.source);
        Error::input("bundle.model", message).file(&self.folder).help(format!(
            "give that model with the --shape and --output that it was bundled with, or the bundle's {MODEL}"
        ))
    }

    /// The log of the whole network's build, if `network` has the bundle's layers.
    pub fn log_for(&self, network: &Network) -> Result<PathBuf> {
        if !self.manifest.outlines.contains(&manifest::outline(network)) {
            return Err(self.of_another_model("the layers or the input shapes differ"));
        }
        match self.stages[self.whole()] {
            Some(_) => Ok(self.result(self.whole(), "build.log")),
            None => Err(self.not_run("only prefixes have been run, and not the whole network")),
        }
    }

    /// Why the whole network gave no engine, if it gave none.
    pub fn build_failure(&self) -> Option<String> {
        (self.stages[self.whole()] == Some(Stage::Build)).then(|| self.describe_failure(self.whole()))
    }

    /// The network that the board built, and its inputs.
    pub fn network(&self) -> Result<(Network, Vec<Tensor>)> {
        let path = self.folder.join(MODEL);
        let model =
            file::read(&path).map_err(|error| error.help("copy results/ into the folder that holds the model"))?;
        if crc32fast::hash(&model) != self.manifest.model_checksum {
            return Err(damaged(&path, "its checksum differs"));
        }
        let inputs = tensors::read_npz(&self.folder.join(INPUTS))?;
        Ok((super::write::load(&path, &inputs)?, inputs.into_iter().map(|(_, tensor)| tensor).collect()))
    }

    pub fn expected(&self) -> Result<Vec<Tensor>> {
        Ok(tensors::read_npz(&self.folder.join(EXPECTED))?.into_iter().map(|(_, tensor)| tensor).collect())
    }

    fn tried(&self, is_done: bool) -> impl DoubleEndedIterator<Item = usize> {
        (0..=self.whole()).filter(move |&at| self.stages[at].is_some_and(|stage| (stage == Stage::Done) == is_done))
    }

    /// The outputs of every run. Of two copies of a tensor the longer run's counts, as it is nearer the whole network.
    pub fn recording(&self) -> Result<Recording> {
        let mut recording = Recording::new().precision(self.manifest.precision);
        if self.manifest.has_cache {
            recording = recording.scales(Scales::load(self.folder.join(CACHE))?);
        }
        match self.tried(false).next().filter(|_| self.tried(true).next().is_none()) {
            Some(failed) => Err(self.failure(failed)),
            None => self.tried(true).try_fold(recording, |all, at| all.file(None, self.result(at, "output.json"))),
        }
    }

    /// A match means little if a longer run gave no outputs.
    pub fn check_longest_ran(&self) -> Result<()> {
        let longest = self.tried(true).next_back();
        self.tried(false).find(|&at| Some(at) > longest).map_or(Ok(()), |failed| Err(self.failure(failed)))
    }

    /// `failed` is the shortest run that is longer than all that gave outputs.
    fn failure(&self, failed: usize) -> Error {
        let start = self.tried(true).next_back().map_or(0, |done| done + 1);
        let mut help = match start == failed {
            true => format!("all before the layer `{}` runs", self.manifest.ends[failed].layer),
            false => format!("to find the layer, run `sh run.sh {}` next", (start + failed - 1) / 2 + 1),
        };
        if self.stages[self.whole()] == Some(Stage::Build) && self.manifest.device == Device::Dla {
            let (folder, Manifest { target, precision, .. }) = (self.folder.display(), &self.manifest);
            let int8 = if *precision == Precision::Int8 { " --precision int8" } else { "" };
            help +=
                &format!("; `tenon check {folder}/{MODEL} --target {target}{int8} --log {folder}` explains the log");
        }
        Error::input("bundle.failed", self.describe_failure(failed)).file(&self.folder).help(help)
    }

    fn describe_failure(&self, at: usize) -> String {
        let (stage, log) =
            if self.stages[at] == Some(Stage::Build) { ("build", "build.log") } else { ("run", "run.log") };
        let what = if at == self.whole() { "the whole network".into() } else { format!("prefix {}", at + 1) };
        let log = self.text(at, log);
        let first_error = log.lines().find_map(|line| Some(line.split_once("[E] ")?.1));
        let cause = first_error.or(log.lines().last()).map_or("left no log".into(), |line| format!("says \"{line}\""));
        format!("the {stage} of {what} failed or was stopped on the board, and trtexec {cause}")
    }

    /// Empty if the script did not get as far as writing it.
    fn text(&self, at: usize, name: &str) -> String {
        encoding_rs::UTF_8.decode(&fs::read(self.result(at, name)).unwrap_or_default()).0.into()
    }

    pub fn notices(&self) -> Vec<String> {
        let partial = self.stages[self.whole()]
            .is_none()
            .then(|| "only prefixes have been run; `sh run.sh` runs the whole network".into());
        let is_ours = |at| self.text(at, "build.log").contains(tenon::dla::NOT_TENSORRT);
        let ours = self.tried(true).any(is_ours).then(|| {
            "tenon's own trtexec ran the bundle, so this says nothing of TensorRT or a DLA; set TRTEXEC to NVIDIA's"
                .into()
        });
        self.tried(false).map(|at| self.describe_failure(at)).chain(partial).chain(ours).collect()
    }

    /// The number of the untried prefix that comes nearest to halving the suspects.
    pub fn next_prefix(&self, network: &Network, suspects: &[String]) -> Option<usize> {
        let (layers, suspects) = (network.layers(), HashSet::<_>::from_iter(suspects));
        // For each tensor, how many suspects have run once it is computed.
        let (mut passed, mut total) = (HashMap::new(), 0usize);
        for layer in &layers {
            total += usize::from(suspects.contains(&layer.name));
            passed.extend(layer.outputs.iter().map(|output| (&output.name, total)));
        }
        let untried = (0..self.whole()).filter(|&at| self.stages[at].is_none());
        let splits = untried.filter_map(|at| Some((at, *passed.get(&self.manifest.ends[at].tensor)?)));
        let best =
            splits.filter(|(_, before)| (1..total).contains(before)).min_by_key(|(_, it)| total.abs_diff(2 * it));
        best.map(|(at, _)| at + 1)
    }

    /// What the script recorded of the board during the longest run that gave outputs.
    pub fn versions(&self) -> Map<String, Value> {
        let text = self.tried(true).next_back().map(|at| self.text(at, "versions.txt")).unwrap_or_default();
        let facts = text.lines().filter_map(|line| line.split_once(':')).map(|(label, fact)| (label, fact.trim()));
        facts.filter(|(_, fact)| !fact.is_empty()).map(|(label, fact)| (label.into(), json!(fact))).collect()
    }

    /// The names of the runs that gave outputs.
    pub fn runs(&self) -> Vec<String> {
        self.tried(true).map(|at| self.manifest.run_name(at)).collect()
    }
}
