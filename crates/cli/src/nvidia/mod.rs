//! NVIDIA's command lines: `trtexec`, once called `giexec`, and DriveWorks' `tensorRT_optimization`.
//!
//! Each tool has a table of its flags. `docs/trtexec.md` and `docs/driveworks.md` are tested against those.

mod binding;
mod dla;
mod driveworks;
mod flags;
mod interface;
mod log;
mod model;
mod recipe;
mod shapes;
mod timing;
mod tool;
mod trtexec;
mod wording;

use std::ffi::OsString;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use clap::Command;
use tenon::Result;

use flags::Given;
use log::{Log, Style};
use tool::Tool;

/// For `tenon --help` and the completions. They are run by [`run_if_named`].
pub fn commands() -> [Command; 2] {
    [trtexec::TOOL.command(), driveworks::TOOL.command()]
}

/// Runs a tool if the program is linked under its name, or if that is the command.
pub fn run_if_named(words: &[OsString]) -> Option<u8> {
    let (program, mut arguments) = words.split_first().map(|(program, rest)| (program, rest.to_vec()))?;
    let is_tool = |name: &&str| [trtexec::TOOL.name, trtexec::OLDEST_NAME, driveworks::TOOL.name].contains(name);
    let name = match Path::new(program).file_stem().and_then(|name| name.to_str()).filter(is_tool) {
        Some(linked) => linked,
        None => {
            // `--json` may come before any command. It is left for the tool to refuse.
            let position = arguments.iter().position(|word| word != "--json")?;
            arguments.remove(position);
            words[1 + position].to_str().filter(is_tool)?
        }
    };
    Some(match name == driveworks::TOOL.name {
        true => run(&driveworks::TOOL, Style::Plain, words, &arguments, driveworks::execute),
        false => run(&trtexec::TOOL, trtexec::style(name, &arguments), words, &arguments, trtexec::execute),
    })
}

fn run(
    tool: &'static Tool,
    style: Style,
    words: &[OsString],
    arguments: &[OsString],
    execute: fn(&Given, &Log) -> Result<()>,
) -> u8 {
    let parsed = match tool.command().no_binary_name(true).try_get_matches_from(arguments) {
        Err(help) if !help.use_stderr() => return crate::explain_usage(&help, words),
        parsed => parsed,
    };
    let log = Log::new(tool, style, words);
    log.banner("RUNNING");
    let outcome = crate::without_panics(AssertUnwindSafe(|| {
        let given = Given::new(tool, parsed)?;
        log.set_verbose(given.is_on("verbose")?);
        if style != Style::Modern {
            given.echo(&log);
        }
        given.screen(&log)?;
        execute(&given, &log)?;
        log.check()
    }));
    outcome.as_ref().err().iter().for_each(|error| log.error(error));
    log.banner(if outcome.is_ok() { "PASSED" } else { "FAILED" });
    outcome.map_or_else(|error| crate::fail(&error, false), |()| 0)
}
