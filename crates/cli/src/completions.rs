//! `tenon completions`: a script for a shell, made from the same definitions as the help.

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;

use crate::Cli;
use crate::describe::Report;

#[derive(Args)]
pub struct Completions {
    /// The shell that is to read the script
    shell: Shell,
}

impl Completions {
    pub fn execute(&self) -> Report {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tenon", &mut script);
        let text = String::from_utf8_lossy(&script).into_owned();
        Report { json: json!({"shell": self.shell.to_string(), "script": text}), text, is_negative: false }
    }
}
