//! The `tenon` command. `docs/commands.md` lists its options, JSON fields and exit codes, on which scripts depend.

mod bench;
mod build;
mod bundle;
mod calibrate;
mod check;
mod check_command;
mod classes;
mod compare;
mod completions;
mod console;
mod convert;
mod describe;
mod destination;
mod dla_options;
mod doctor;
mod eval;
mod fit;
mod html;
mod inputs;
mod inspect;
mod loadable;
mod memory;
mod nvidia;
mod open;
mod options;
mod placement;
mod reduce;
mod run;
mod scrub;
mod tuning;

use std::ffi::OsString;
use std::panic;
use std::sync::OnceLock;

use clap::{Parser, Subcommand};
use serde_json::{Value, json};
use tenon::{Error, ErrorKind, Result};

use describe::Report;

/// Turns a trained network into an engine, and runs it on a CPU, an NVIDIA GPU or a simulated DLA.
#[derive(Parser)]
#[command(name = "tenon", version, max_term_width = 120, subcommands = nvidia::commands())]
#[command(after_help = "Exit status: 0 success, 1 negative verdict, 2 bad usage or input, 3 device unavailable.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Print one JSON document on standard output, and all else on standard error
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Build an engine from a model, test it and save it
    Build(build::Build),
    /// Run an engine, a model or an NVDLA loadable on tensors or pictures
    Run(run::Run),
    /// Measure latency and throughput, and the time of each step
    Bench(bench::Bench),
    /// Describe a model, an engine, an NVDLA loadable or a calibration cache
    Inspect(inspect::Inspect),
    /// Say which layers reach a DLA, and why the others miss it
    Check(check::Check),
    /// Find INT8 scales from sample inputs
    Calibrate(calibrate::Calibrate),
    /// Measure accuracy on a folder of samples, for several precisions side by side
    Eval(eval::Eval),
    /// Rewrite a model, keeping its weights and answers, so that a DLA takes it
    Fit(fit::Fit),
    /// Find the first layer at which an engine, or a run made elsewhere, goes wrong
    Compare(compare::Compare),
    /// Shrink a failing model to the smallest that still fails
    Reduce(reduce::Reduce),
    /// Write a model of any format as an ONNX file
    Convert(convert::Convert),
    /// Replace a model's trained weights by random ones, so that it can be shared
    Scrub(scrub::Scrub),
    /// Write a folder that runs a model on a board with nothing but its trtexec
    Bundle(bundle::Bundle),
    /// Say what this machine can run, and what is wrong with it
    Doctor(doctor::Doctor),
    /// Print a script that makes a shell complete tenon's commands and options
    Completions(completions::Completions),
}

impl Command {
    fn execute(&self) -> Result<Report> {
        match self {
            Self::Build(command) => command.execute(),
            Self::Run(command) => command.execute(),
            Self::Bench(command) => command.execute(),
            Self::Inspect(command) => command.execute(),
            Self::Check(command) => command.execute(),
            Self::Calibrate(command) => command.execute(),
            Self::Eval(command) => command.execute(),
            Self::Fit(command) => command.execute(),
            Self::Compare(command) => command.execute(),
            Self::Reduce(command) => command.execute(),
            Self::Convert(command) => command.execute(),
            Self::Scrub(command) => command.execute(),
            Self::Bundle(command) => command.execute(),
            Self::Doctor(command) => command.execute(),
            Self::Completions(command) => Ok(command.execute()),
        }
    }
}

/// Runs a command line, whose first word is the program, and returns the exit status.
///
/// It is for the program and the Python package, and takes over the process's panic hook.
#[doc(hidden)]
pub fn main(words: &[OsString]) -> u8 {
    tenon_ir::file::map_weights();
    memory::exit_when_exhausted(asks_for_json(words));
    if let Some(status) = nvidia::run_if_named(words) {
        return status;
    }
    let cli = match Cli::try_parse_from(words) {
        Ok(cli) => cli,
        Err(usage) => return explain_usage(&usage, words),
    };
    let print = |report: Report| {
        let printed = if cli.json { console::print_json(&report.json) } else { console::print(&report.text) };
        printed.map(|()| u8::from(report.is_negative))
    };
    match without_panics(|| cli.command.execute()).and_then(print) {
        Ok(status) => status,
        Err(error) => {
            console::error(&error);
            fail(&error, cli.json)
        }
    }
}

/// Prints help, the version, or what is wrong with the command line.
fn explain_usage(usage: &clap::Error, words: &[OsString]) -> u8 {
    _ = usage.print();
    if !usage.use_stderr() {
        return 0;
    }
    let text = usage.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    fail(&Error::input("usage", cause).help("see `tenon --help`"), asks_for_json(words))
}

fn asks_for_json(words: &[OsString]) -> bool {
    words.iter().take_while(|&word| word != "--").any(|word| word == "--json")
}

fn fail(error: &Error, json: bool) -> u8 {
    let (document, status) = describe_failure(error);
    if json {
        _ = console::print_json(&document);
    }
    status
}

/// The JSON document, and the exit status.
fn describe_failure(error: &Error) -> (Value, u8) {
    let (kind, status) = match error.kind() {
        ErrorKind::Mismatch => ("mismatch", 1),
        ErrorKind::Unfit => ("unfit", 1),
        ErrorKind::Input => ("input", 2),
        ErrorKind::Device => ("device", 3),
        _ => ("internal", 2),
    };
    (json!({"error": {"kind": kind, "diagnostics": describe::diagnostics(error)}}), status)
}

/// A fault in tenon still ends with a documented exit status and, if asked for, a JSON document.
fn without_panics<T>(work: impl FnOnce() -> Result<T> + panic::UnwindSafe) -> Result<T> {
    static FIRST: OnceLock<String> = OnceLock::new();
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        panic::set_hook(Box::new(|fault| _ = FIRST.set(fault.to_string().replace('\n', " "))));
    }
    panic::catch_unwind(work).unwrap_or_else(|_| Err(Error::internal(FIRST.get().map_or("stopped", String::as_str))))
}
