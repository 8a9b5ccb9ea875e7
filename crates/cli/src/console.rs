//! Everything that reaches the terminal. The `print!` macros are not used, since they panic on a closed pipe.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;
use tenon::{Error, Result};
use tenon_ir::is_obeyed;
pub use tenon_ir::printable;

pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader such as `head` has seen all that it wants.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::input("file.write", format!("the standard output cannot be written: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn print_json(document: &Value) -> Result<()> {
    // JSON escapes only the controls below the space, and the others can occur only inside strings.
    let mut text = String::new();
    for character in format!("{document:#}\n").chars() {
        match character > ' ' && is_obeyed(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    print(&text)
}

pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "note: {}", printable(text));
}

/// One line about long work. Unlike a bar, it also reaches a log.
pub fn progress(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn warning(text: &str) {
    _ = writeln!(io::stderr(), "warning: {}", printable(text));
}

pub fn error(error: &Error) {
    for diagnostic in error.diagnostics() {
        // A diagnostic indents its own further lines; any other line break is part of a name.
        let lines: Vec<_> = diagnostic.to_string().split("\n  ").map(printable).collect();
        _ = writeln!(io::stderr(), "{}", lines.join("\n  "));
    }
}

/// A bar on standard error. It is drawn only on a terminal, and leaves nothing behind.
pub fn progress_bar(stage: &'static str, total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} [{bar:30}] {percent}%").expect("the template is valid");
    let bar = ProgressBar::new(total).with_style(style.progress_chars("=> "));
    bar.with_message(stage).with_finish(ProgressFinish::AndClear)
}
