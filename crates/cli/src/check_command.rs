//! The user's `--check` command, which says whether a model shows a fault. It may drive a board over ssh.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tenon::{Error, Result};
pub use tenon_reduce::Verdict;

const MODEL: &str = "{}";
/// What a shell exits with if it cannot start a program.
const NOT_STARTED: [i32; 2] = [126, 127];
/// What ssh exits with if it cannot connect.
const NOT_CONNECTED: i32 = 255;
/// How much of a command's last line is kept.
const LINE_CHARACTERS: usize = 400;

#[derive(Args)]
pub struct CheckOptions {
    /// A shell command that exits with a status other than 0 while the fault shows; {} stands for the model
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,

    /// Count a failure of the check as the fault only if it prints this text
    #[arg(long, value_name = "TEXT", requires = "check", value_parser = NonEmptyStringValueParser::new())]
    fails_with: Option<String>,

    /// Stop a run of the check after this long; that does not count as the fault
    #[arg(long, value_name = "SECONDS", requires = "check", value_parser = parse_seconds)]
    timeout: Option<Duration>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("write a positive number of seconds")
}

impl CheckOptions {
    pub fn command(&self) -> Result<Option<CheckCommand<'_>>> {
        match self.check.as_deref() {
            Some(line) if line.trim().is_empty() => {
                Err(Error::input("check.command", "the check is empty").help("give a command, or leave out `--check`"))
            }
            line => Ok(line.map(|line| CheckCommand { line, options: self, failure: OnceCell::new() })),
        }
    }
}

/// Its first failure defines the fault, so it is given the original model until then.
pub struct CheckCommand<'a> {
    line: &'a str,
    options: &'a CheckOptions,
    failure: OnceCell<ExitStatus>,
}

pub struct Checked {
    pub verdict: Verdict,
    /// `None` if a signal or the time-out ended the command.
    pub status: Option<i32>,
    pub last_line: String,
}

struct Run {
    /// `None` if it was stopped at the time-out.
    status: Option<ExitStatus>,
    last_line: String,
    /// Whether it printed the text of `--fails-with`, if there is one.
    has_text: bool,
}

impl CheckCommand<'_> {
    /// Such as `with status 1`, once the original has failed.
    pub fn describe_failure(&self) -> String {
        let status = self.failure.get().and_then(ExitStatus::code);
        status.map_or("by a signal".into(), |status| format!("with status {status}"))
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        self.line.contains(placeholder)
    }

    pub fn names_its_failure(&self) -> bool {
        self.options.fails_with.is_some()
    }

    /// Differs for commands whose verdicts may.
    pub fn identity(&self) -> String {
        format!("{:?}", (self.line, &self.options.fails_with, self.describe_failure()))
    }

    /// `others` are further placeholders, with the files that they stand for.
    pub fn check(&self, model: &Path, others: &[(&str, &Path)]) -> Result<Checked> {
        let mut line = match self.line.contains(MODEL) {
            true => self.line.to_owned(),
            false => format!("{} {MODEL}", self.line.trim_end()),
        };
        for (placeholder, path) in others.iter().chain(&[(MODEL, model)]) {
            line = line.replace(placeholder, &quoted(path)?);
        }
        let run = self.run(&line).map_err(|cause| cannot_run(&cause.to_string()))?;
        let code = run.status.and_then(|status| status.code());
        let verdict = match (run.status, self.failure.get()) {
            _ if code.is_some_and(|code| NOT_STARTED.contains(&code)) => return Err(cannot_run(&run.last_line)),
            (Some(status), _) if status.success() => Verdict::Passes,
            (_, None) => self.learn_failure(&run).map(|()| Verdict::Fails)?,
            (Some(status), Some(&failure)) if status == failure && run.has_text => Verdict::Fails,
            _ => Verdict::FailsOtherwise,
        };
        Ok(Checked { verdict, status: code, last_line: run.last_line })
    }

    fn learn_failure(&self, run: &Run) -> Result<()> {
        let (cause, help) = match run.status {
            None => {
                ("timed out", "raise `--timeout`; if the fault is a hang, start the command with `timeout SECONDS`")
            }
            Some(_) if !run.has_text => ("fails without the text of `--fails-with`", "give text that it prints"),
            Some(status) if status.code() == Some(NOT_CONNECTED) && self.options.fails_with.is_none() => (
                "exits 255, as ssh does if it cannot connect",
                "mend the connection or, if this is the fault, give its text with `--fails-with`",
            ),
            Some(status) => {
                self.failure.get_or_init(|| status);
                return Ok(());
            }
        };
        let said = if run.last_line.is_empty() { String::new() } else { format!(" ({})", run.last_line) };
        Err(Error::input("check.command", format!("on the model as it is, the check {cause}{said}")).help(help))
    }

    fn run(&self, line: &str) -> io::Result<Run> {
        // A pipe would stay open for as long as anything that the command leaves behind, such as ssh's shared connection.
        let log = tempfile::tempfile()?;
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
        let status = match self.options.timeout {
            Some(limit) => {
                // Only here, since a group of its own also cuts the command off from Ctrl-C and password prompts.
                #[cfg(unix)]
                std::os::unix::process::CommandExt::process_group(&mut shell, 0);
                wait_at_most(shell.spawn()?, limit)?
            }
            None => Some(shell.status()?),
        };
        let (last_line, has_text) = read_log(log, self.options.fails_with.as_deref())?;
        let last_line = if status.is_some() { last_line } else { "stopped at the time-out".into() };
        Ok(Run { status, last_line, has_text })
    }
}

fn cannot_run(cause: &str) -> Error {
    Error::input("check.command", format!("the check cannot be run: {cause}"))
        .help("give a shell command; `{}` in it stands for the model, which is otherwise added at the end")
}

fn quoted(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).map_err(|cause| cannot_run(&cause.to_string()))?;
    let quoted = path.to_str().and_then(|path| shlex::try_quote(path).ok());
    quoted.map(String::from).ok_or_else(|| cannot_run("the model's path is not text"))
}

/// At the limit, ends the process group that `shell` leads.
fn wait_at_most(mut shell: Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let (group, (sender, ended)) = (shell.id(), mpsc::channel());
    std::thread::spawn(move || sender.send(shell.wait()));
    if let Ok(status) = ended.recv_timeout(limit) {
        return status.map(Some);
    }
    Command::new("sh").args(["-c", &format!("kill -s KILL -- -{group}")]).output()?;
    Ok(None)
}

/// The last line that is not blank, and whether any has `text`.
fn read_log(mut log: File, text: Option<&str>) -> io::Result<(String, bool)> {
    log.rewind()?;
    let (mut last_line, mut has_text) = (String::new(), text.is_none());
    for line in BufReader::new(log).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        has_text |= text.is_some_and(|text| line.contains(text));
        if !line.trim().is_empty() {
            last_line = line.trim_end().chars().take(LINE_CHARACTERS).collect();
        }
    }
    Ok((last_line, has_text))
}
