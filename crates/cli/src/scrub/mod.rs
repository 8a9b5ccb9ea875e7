//! `tenon scrub`: a model that can be shared, with random weights in place of its trained ones.

mod balance;
mod fault;
mod summary;
mod trained;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tenon::Result;
use tenon_formats::scrub::{Draw, Likeness, Scrubber};
use tenon_ir::count;

use crate::check_command::{CheckCommand, CheckOptions, Checked, Verdict};
use crate::describe::{self, Report};
use crate::inputs::InputOptions;
use crate::options::ModelOptions;
use crate::{console, destination, open};
use balance::{Balance, Probe};
use trained::Trained;

#[derive(Args)]
pub struct Scrub {
    /// The model file
    model: PathBuf,

    /// The .onnx file to write or, to keep a Caffe model's prototxt, the .caffemodel
    #[arg(short = 'o', value_name = "OUT")]
    destination: PathBuf,

    /// Also replace the names of inputs, outputs, layers, tensors, dimensions and functions
    #[arg(long)]
    rename: bool,

    /// Leave this constant as it is, such as a detector's anchors (repeatable)
    #[arg(long, value_name = "NAME")]
    keep: Vec<String>,

    #[command(flatten)]
    check: CheckOptions,

    /// The most scrubbed models to try
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    attempts: u32,

    /// The same model, options and seed give the same file
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    options: ModelOptions,

    #[command(flatten)]
    inputs: InputOptions,
}

struct Attempt {
    likeness: Likeness,
    /// `None` if the trained model cannot be run here.
    balance: Option<Result<Balance>>,
    checked: Option<Checked>,
}

impl Scrub {
    pub fn execute(&self) -> Result<Report> {
        open::refuse_engine(&self.model, "scrub the model that it was made of")?;
        let (folder, mut notices) = (destination::private_folder()?, Vec::new());
        let declared = tenon_formats::outline(&self.model)?;
        let sources = self.inputs.read(&Vec::from_iter(declared.inputs.iter().map(|input| input.name.as_str())))?;
        let read = open::files(&self.model, &self.options)?;
        destination::check(&self.destination, read.iter().map(PathBuf::as_path))?;

        let options = sources.hint_shapes(self.options.load_options(), &declared.inputs);
        let mut trained = Trained::new(self, &declared, options, folder.path(), &mut notices)?;
        let scrubber = trained.scrubber(&self.keep)?;
        if !scrubber.foreign_operators.is_empty() {
            let operators = describe::names(&scrubber.foreign_operators);
            notices
                .push(format!("custom operators keep their names, and their integer and text attributes: {operators}"));
        }

        let probe = match trained.load_at_some_size(&declared.inputs) {
            Ok(network) => {
                let inputs = sources.bind(network.shapes())?;
                destination::check(&self.destination, inputs.paths.iter().map(PathBuf::as_path))?;
                Probe::new(&trained, &network, inputs, &scrubber.layers)
            }
            Err(error) if matches!(error.diagnostics()[0].code, "input.shape" | "caffe.weights") => return Err(error),
            Err(error) => Err(error),
        };
        match &probe {
            Ok(probe) if probe.trained_is_finite() => {}
            Ok(_) => notices.push("the trained model's own outputs are not finite on this input".into()),
            Err(error) => {
                let tenon::Diagnostic { message, help, .. } = &error.diagnostics()[0];
                let help = help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
                notices.push(format!("the model was not run, so its outputs may overflow or fade: {message}{help}"));
            }
        }
        notices.iter().for_each(|notice| console::note(notice));

        let check = self.check.command()?;
        let candidate = trained.candidate(folder.path());
        check.iter().try_for_each(|check| fault::require(check, &trained.file, &candidate))?;
        let (attempts, found) = self.search(&scrubber, probe.as_ref().ok(), check.as_ref(), &candidate)?;
        let mut report = Report::new();
        summary::constants(&scrubber, &mut report);
        report.extend(json!({"file": null, "file_bytes": null, "renamed": [], "notices": notices}));
        if let Some(draw) = &found {
            summary::names(&draw.save(&self.destination, self.rename)?, &mut report);
            let (path, bytes) =
                (self.destination.to_string_lossy(), self.destination.metadata().map_or(0, |file| file.len() as usize));
            report.field("saved", format!("{path} ({})", describe::bytes(bytes)));
            report.extend(json!({"file": path, "file_bytes": bytes}));
        }
        describe_search(&attempts, found.is_some(), check.as_ref(), &mut report);
        Ok(report)
    }

    /// Ends at the first draw whose outputs are finite and on which the check, if any, fails.
    fn search<'a>(
        &self,
        scrubber: &'a Scrubber,
        probe: Option<&Probe<'_>>,
        check: Option<&CheckCommand<'_>>,
        candidate: &Path,
    ) -> Result<(Vec<Attempt>, Option<Draw<'a>>)> {
        let mut attempts = Vec::new();
        let (bar, mut seeds) =
            (console::progress_bar("scrubbing", self.attempts.into()), fastrand::Rng::with_seed(self.seed));
        for number in 0..self.attempts {
            // Channels tell more of the trained model, so they are followed only for a fault that needs it.
            let is_late = check.is_some() && number >= self.attempts.div_ceil(2);
            let likeness = if is_late { Likeness::Channel } else { Likeness::Tensor };
            let mut draw = scrubber.draw(seeds.u64(..), likeness);
            let balance = match probe.map(|probe| probe.balance(&mut draw, candidate)) {
                // A full disk is no verdict on the draw.
                Some(Err(error)) if error.diagnostics()[0].code == "file.write" => return Err(error),
                balance => balance,
            };
            let must_be_finite = probe.is_some_and(Probe::trained_is_finite);
            let is_sound = balance.iter().all(|ran| ran.as_ref().is_ok_and(|ran| ran.is_finite || !must_be_finite));
            let run =
                |check: &CheckCommand<'_>| draw.save(candidate, self.rename).and_then(|_| check.check(candidate, &[]));
            let checked = check.filter(|_| is_sound).map(run).transpose()?;
            let is_found = is_sound && checked.iter().all(|checked| checked.verdict == Verdict::Fails);
            attempts.push(Attempt { likeness, balance, checked });
            if is_found {
                return Ok((attempts, Some(draw)));
            }
            bar.inc(1);
        }
        Ok((attempts, None))
    }
}

fn describe_search(attempts: &[Attempt], is_found: bool, check: Option<&CheckCommand<'_>>, report: &mut Report) {
    let (mut rows, mut listed) = (Vec::new(), Vec::new());
    for (number, Attempt { likeness, balance, checked }) in (1..).zip(attempts) {
        let likeness = if *likeness == Likeness::Tensor { "tensor" } else { "channel" };
        let outputs = match balance {
            None => "not run".into(),
            Some(Err(error)) => error.diagnostics()[0].message.clone(),
            Some(Ok(Balance { is_finite: false, .. })) => "not finite".into(),
            Some(Ok(Balance { drift: None, .. })) => "finite; no layer could be balanced".into(),
            Some(Ok(Balance { drift: Some(drift), .. })) => {
                format!("finite; layers within {drift:.1}x of their trained size")
            }
        };
        let verdict = checked.as_ref().map(|checked| checked.verdict.name());
        let said = checked.iter().map(|checked| &checked.last_line).find(|line| !line.is_empty());
        let outcome =
            verdict.unwrap_or("not run").to_owned() + &said.map(|line| format!(": {line}")).unwrap_or_default();
        let ran = balance.as_ref().and_then(|balance| balance.as_ref().ok());
        listed.push(json!({
            "likeness": likeness, "finite": ran.map(|ran| ran.is_finite), "drift": ran.and_then(|ran| ran.drift),
            "check": verdict, "status": checked.as_ref().and_then(|checked| checked.status),
        }));
        rows.push([format!("{number}"), likeness.into(), outputs, outcome]);
    }
    report.extend(json!({"attempts": listed, "still_fails": check.map(|_| is_found)}));
    report.is_negative = !is_found;
    if let (None, [[.., outputs, _]], true) = (check, rows.as_slice(), is_found) {
        return report.field("outputs", outputs);
    }
    report.table([">attempt", "likeness", "outputs", "check"], rows);
    report.line("");
    let tried = count(attempts.len(), "scrubbed model");
    let status = check.map(CheckCommand::describe_failure).unwrap_or_default();
    match (check, is_found) {
        (None, true) => report.line("the last attempt was saved"),
        (Some(_), true) => report.line(&format!("the scrubbed model still fails, {status} as the original does")),
        (None, false) => report.line(&format!("of {tried}, none gives finite outputs, so nothing was written")),
        (Some(_), false) => {
            report.line(&format!("of {tried}, none fails {status} as the original does, so nothing was written"))
        }
    }
    if !is_found {
        report.line("  help: give a real `--input`, allow more `--attempts`, or `--keep` the constants that matter, if they may be shared");
    }
}
