//! The console, in the manner of NVIDIA's tools.

use std::cell::{Cell, OnceCell};
use std::ffi::OsString;

use tenon::{Error, ErrorKind, Result};

use super::tool::Tool;
use super::wording;
use crate::console::{self, printable};
use crate::describe::Report;

const BUILD_FAILED: &str = "build";

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// As `Plain`, with the shorter timing line of the oldest tool.
    Giexec,
    /// trtexec before 6.0.
    Plain,
    /// Each line has a time and a severity, between two banners.
    Modern,
}

pub struct Log {
    tool: &'static Tool,
    pub style: Style,
    command_line: String,
    is_verbose: Cell<bool>,
    /// The first failure to print.
    fault: OnceCell<Error>,
}

impl Log {
    pub fn new(tool: &'static Tool, style: Style, words: &[OsString]) -> Self {
        let command_line = Vec::from_iter(words.iter().map(|word| word.to_string_lossy())).join(" ");
        Self { tool, style, command_line, is_verbose: Cell::new(false), fault: OnceCell::new() }
    }

    pub fn set_verbose(&self, is_verbose: bool) {
        self.is_verbose.set(is_verbose);
    }

    pub fn is_verbose(&self) -> bool {
        self.is_verbose.get()
    }

    /// In the form of 7.x, which claims no release of TensorRT.
    pub fn banner(&self, word: &str) {
        if self.style == Style::Modern {
            self.print(&format!("&&&& {word} TensorRT.{} # {}", self.tool.name, self.command_line));
        }
    }

    pub fn info(&self, line: &str) {
        self.print(&self.stamp('I', "", line));
    }

    pub fn verbose(&self, line: &str) {
        if self.is_verbose() {
            self.print(&self.stamp('V', "", line));
        }
    }

    /// The text that one of tenon's own commands would print.
    pub fn report(&self, fill: impl FnOnce(&mut Report)) {
        let mut report = Report::new();
        fill(&mut report);
        report.text.lines().filter(|line| !line.is_empty()).for_each(|line| self.info(line));
    }

    pub fn note(&self, line: &str) {
        console::progress(&self.stamp('W', "note: ", line));
    }

    pub fn warning(&self, line: &str) {
        console::progress(&self.stamp('W', "warning: ", line));
    }

    /// One of the library's, which names tenon's own options.
    pub fn notice(&self, line: &str) {
        self.note(&wording::translate(self.tool, line));
    }

    pub fn error(&self, error: &Error) {
        let (verdicts, causes): (Vec<_>, Vec<_>) = error.diagnostics().iter().partition(|it| it.code == BUILD_FAILED);
        let print = |line: &str| console::progress(&self.stamp('E', "", line));
        for cause in causes {
            let mut cause = cause.clone();
            cause.help = cause.help.map(|help| wording::translate(self.tool, &help));
            for (index, line) in cause.to_string().split("\n  ").enumerate() {
                print(&format!("{}{line}", if index > 0 { "  " } else { "" }));
            }
        }
        for verdict in verdicts {
            print(&verdict.message);
            print("Engine could not be created");
        }
    }

    /// Whether all that was meant for the standard output got there.
    pub fn check(&self) -> Result<()> {
        Error::all(self.fault.get().cloned())
    }

    fn stamp(&self, severity: char, plain_prefix: &str, line: &str) -> String {
        match self.style {
            Style::Modern => {
                format!("[{}] [{severity}] {line}", jiff::ZonedDateTime::now().strftime("%m/%d/%Y-%H:%M:%S"))
            }
            _ => format!("{plain_prefix}{line}"),
        }
    }

    fn print(&self, line: &str) {
        if let Err(error) = console::print(&(printable(line) + "\n")) {
            _ = self.fault.set(error);
        }
    }
}

/// Adds the verdict that scripts look for, and makes the exit status 1 unless a device or tenon itself is at fault.
pub fn failed_build(cause: Error) -> Error {
    let kind = if cause.kind() == ErrorKind::Input { ErrorKind::Unfit } else { cause.kind() };
    let verdict = Error::new(kind, BUILD_FAILED, "could not build engine");
    Error::all([verdict, cause]).expect_err("there are two errors")
}

/// A flag that does not suit the model stays an error of usage. Any other fault of a model is a failed build.
pub fn failed_load(cause: Error) -> Error {
    const BAD_FLAGS: [&str; 3] = ["input.name", "input.shape", "output.name"];
    if cause.diagnostics().iter().all(|it| BAD_FLAGS.contains(&it.code)) { cause } else { failed_build(cause) }
}

/// Six significant digits, as C++ prints them, but never with an exponent.
pub fn figure(value: f64) -> String {
    tenon_report::words::significant(value, 6)
}
