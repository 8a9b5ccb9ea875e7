//! `tenon reduce`: the smallest model that still fails.

mod oracle;
mod text;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use clap::Args;
use tenon::{Error, ErrorKind, Network, Result, Tensor};
use tenon_reduce::{Case, Files, Journal, Reducer, Test, Verdict};

use crate::check_command::CheckOptions;
use crate::describe::Report;
use crate::inputs::InputOptions;
use crate::open::{MissingWeights, Opened};
use crate::options::EngineOptions;
use crate::{console, destination, open};
use oracle::{EngineTest, Oracle, Way};

#[derive(Args)]
#[command(
    after_help = "In --check, {input} and {expected} stand for .npz files of the model's inputs and right outputs. \
                        Without --check, an engine is built and compared with the reference."
)]
pub struct Reduce {
    /// The model file
    model: PathBuf,

    /// The ONNX file to write; OUT.input.npz and OUT.expected.npz go beside it
    #[arg(short = 'o', value_name = "OUT.onnx")]
    onnx: PathBuf,

    #[command(flatten)]
    check: CheckOptions,

    /// For a fault that comes and goes: a model fails if any of this many checks does
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,

    /// Stop after this many checks, and write the smallest model so far
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    max_checks: u32,

    /// Go on from where the same command was stopped, with the verdicts in OUT.checks
    #[arg(long)]
    resume: bool,

    /// The ONNX opset to write, from 7 up [default: the model's own up to 13, or the next that it needs]
    #[arg(long, value_name = "N")]
    opset: Option<u32>,

    #[command(flatten)]
    inputs: InputOptions,

    #[command(flatten)]
    options: EngineOptions,
}

impl Reduce {
    pub fn execute(&self) -> Result<Report> {
        open::refuse_engine(&self.model, "reduce the model that it was made of, with the options that built it")?;
        destination::check_extension(&self.onnx, "reduce", "onnx")?;
        let (files, journal_path) = (Files::beside(&self.onnx), self.onnx.with_extension("checks"));
        let (network, inputs) = self.load(&[&files.model, &files.input, &files.expected, &journal_path])?;
        let (journal, said) = (self.open_journal(&journal_path)?, RefCell::default());
        let mut oracle = Oracle { way: self.way(&network)?, said: &said };
        let original = Case::new(network.graph(), inputs)?;

        let (folder, builder) = (destination::private_folder()?, self.options.cpu_builder());
        let (scratch, log) = (Files::beside(&folder.path().join("model.onnx")), RefCell::new(Vec::new()));
        let reducer = Reducer {
            compute: &|graph, inputs, is_checked| builder.compute(graph, inputs, is_checked),
            scratch: &scratch,
            opset: self.opset,
            repeats: self.repeat as usize,
            max_checks: self.max_checks as usize,
            progress: &|event| log.borrow_mut().push(text::progress(event, &said.take())),
        };
        let about = |error: Error| if error.kind() == ErrorKind::Input { error.file(&self.model) } else { error };
        let Some(reduction) = reducer.reduce(original.clone(), &mut oracle, journal, &files).map_err(about)? else {
            return Err(self.explain_passing(&original, &mut oracle, scratch));
        };
        Ok(text::report(&original, &reduction, &files, log.take()))
    }

    fn way<'a>(&'a self, network: &'a Network) -> Result<Way<'a>> {
        let Some(command) = self.check.command()? else {
            return Ok(Way::Engine(EngineTest::new(network, self.options.builder()?).into()));
        };
        let is_for_engine = |flag: &&str| self.options.model.flags().all(|own| own != *flag);
        let device = self.options.device().map(|_| "--device` or `--target");
        match device.or(self.options.flags_for_models().find(is_for_engine)) {
            Some(flag) => Err(Error::input("option", format!("`{flag}` has no effect with `--check`"))
                .help("leave it out, or leave out `--check` to test an engine of tenon's own")),
            None => Ok(Way::Command(command)),
        }
    }

    /// Also sees that the files in `written` can be.
    fn load(&self, written: &[&Path]) -> Result<(Network, Vec<Tensor>)> {
        let (Opened::Model(network), inputs) =
            Opened::new(&self.model, &self.options, &self.inputs, MissingWeights::Refuse)?
        else {
            return Err(Error::internal("an engine was opened as a model"));
        };
        if network.shapes().len() > 1 {
            return Err(Error::input("option", "several shapes were given, but a model is reduced at one")
                .help("give the shape at which it fails"));
        }
        let files = open::files(&self.model, &self.options.model)?;
        let read = files.iter().chain(&inputs.paths).chain(&self.options.calibration).cloned();
        destination::check_all(&Vec::from_iter(written.iter().map(PathBuf::from)), &Vec::from_iter(read))?;
        network.notices().iter().for_each(|notice| console::note(notice));
        Ok((*network, crate::compare::given_or_seeded(&inputs)))
    }

    fn open_journal(&self, path: &Path) -> Result<Journal> {
        let journal = Journal::open(path)?;
        match self.resume || !path.exists() {
            true => Ok(journal),
            false => Err(Error::input("reduce.journal", "an earlier run was not finished")
                .file(path)
                .help("add `--resume` to go on with it, or delete this file to start again")),
        }
    }

    /// What passed is the model as tenon writes it, so the user's own file is tried too. `scratch` holds its input.
    fn explain_passing(&self, original: &Case, oracle: &mut Oracle<'_>, scratch: Files) -> Error {
        let is_command = matches!(oracle.way, Way::Command(_));
        let is_comparable =
            is_command && original.graph.source.format == "onnx" && self.options.model.flags().next().is_none();
        let own = Files { model: self.model.clone(), ..scratch };
        let (message, help) = match is_command {
            _ if is_comparable && oracle.run(&own).is_ok_and(|verdict| verdict == Verdict::Fails) => (
                "the check fails on this file, but not on the same model as tenon writes it",
                "the fault may need the file's own operators, so try its `--opset`; if it comes and goes, raise `--repeat`",
            ),
            true => (
                "the check exits 0 on the whole model, so there is no fault to keep",
                "give the `--input` that shows the fault; if it comes and goes, raise `--repeat`",
            ),
            false => (
                "the engine matches the reference, so there is no fault to keep",
                "give the `--input`, `--device` and `--precision` that show the fault, or a command with `--check`",
            ),
        };
        Error::input("check.passes", message).file(&self.model).help(help)
    }
}
