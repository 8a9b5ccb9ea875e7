//! The user's `--check` command, which says whether a model shows a fault. It may drive a board over ssh.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use tenon::{Error, Result};

const PLACEHOLDER: &str = "{}";
/// What a shell exits with if it cannot start a program.
const NOT_STARTED: [i32; 2] = [126, 127];
/// How much of the end of a command's output is searched for its last line.
const TAIL_BYTES: u64 = 400;

/// A command that has been seen to fail on the original model.
pub struct CheckCommand {
    line: String,
    failure: ExitStatus,
}

pub struct Checked {
    pub verdict: Verdict,
    /// `None` if a signal ended the command.
    pub status: Option<i32>,
    pub last_line: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passes,
    /// With the status that the original gave.
    Fails,
    /// With another status, as when the model is refused or the board is out of reach. That is not the fault.
    FailsOtherwise,
}

impl CheckCommand {
    pub fn failing_on(line: &str, original: &Path) -> Result<Self> {
        if line.trim().is_empty() {
            return Err(
                Error::input("check.command", "the check is empty").help("give a command, or leave out `--check`")
            );
        }
        match run(line, original)? {
            (status, _) if status.success() => Err(Error::input(
                "check.passes",
                "the check exits 0 on the model as it is, so there is no fault to keep",
            )
            .help("give a command that exits with another status when the fault shows")),
            (failure, _) => Ok(Self { line: line.into(), failure }),
        }
    }

    /// The status with which the original failed.
    pub fn failure(&self) -> Option<i32> {
        self.failure.code()
    }

    pub fn check(&self, model: &Path) -> Result<Checked> {
        let (status, last_line) = run(&self.line, model)?;
        let verdict = match status {
            _ if status.success() => Verdict::Passes,
            _ if status == self.failure => Verdict::Fails,
            _ => Verdict::FailsOtherwise,
        };
        Ok(Checked { verdict, status: status.code(), last_line })
    }
}

/// Returns the status, and the last line printed.
fn run(line: &str, model: &Path) -> Result<(ExitStatus, String)> {
    let refuse = |cause: &str| {
        Error::input("check.command", format!("the check cannot be run: {cause}"))
            .help("give a shell command; `{}` in it stands for the model, which is otherwise added at the end")
    };
    let model = std::path::absolute(model).map_err(|cause| refuse(&cause.to_string()))?;
    let quoted = model.to_str().and_then(|path| shlex::try_quote(path).ok());
    let quoted = quoted.ok_or_else(|| refuse("the model's path is not text"))?;
    let line = match line.contains(PLACEHOLDER) {
        true => line.replace(PLACEHOLDER, &quoted),
        false => format!("{} {quoted}", line.trim_end()),
    };
    match run_in_shell(&line).map_err(|cause| refuse(&cause.to_string()))? {
        (status, said) if status.code().is_some_and(|code| NOT_STARTED.contains(&code)) => Err(refuse(&said)),
        finished => Ok(finished),
    }
}

fn run_in_shell(line: &str) -> io::Result<(ExitStatus, String)> {
    // A pipe would stay open for as long as anything that the command leaves behind, such as ssh's shared connection.
    let log = tempfile::tempfile()?;
    let mut shell = Command::new("sh");
    let status =
        shell.args(["-c", line]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).status()?;
    Ok((status, last_line(log)?))
}

fn last_line(mut log: File) -> io::Result<String> {
    let mut tail = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    log.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).trim_end().lines().last().unwrap_or_default().into())
}
