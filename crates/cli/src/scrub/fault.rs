//! Sees that the check tells a fault from no fault, before any model is scrubbed for it.

use std::path::Path;

use tenon::{Error, Result};
use tenon_formats::OnnxFile;
use tenon_reduce::Case;

use crate::check_command::{CheckCommand, Verdict};

/// `candidate` is where the models to be checked are put.
pub fn require(check: &CheckCommand<'_>, trained: &Path, candidate: &Path) -> Result<()> {
    if let Some(placeholder) = ["{input}", "{expected}"].into_iter().find(|it| check.mentions(it)) {
        return Err(Error::input("check.command", format!("only `reduce` fills in `{placeholder}`")).help(
            "name the input's own file, and let the command compute the right outputs, as `tenon compare` does",
        ));
    }
    let original = check.check(trained, &[])?;
    if original.verdict != Verdict::Fails {
        return Err(Error::input(
            "check.passes",
            "the check exits 0 on the model as it is, so there is no fault to keep",
        )
        .help("give a command that exits with another status when the fault shows"));
    }
    // No trivial caffemodel suits the user's prototxt.
    if check.names_its_failure() || candidate.extension().is_none_or(|extension| extension != "onnx") {
        return Ok(());
    }
    for control in Case::controls()? {
        OnnxFile::new(&control.graph, None)?.save(candidate)?;
        if check.check(candidate, &[])?.verdict != Verdict::Fails {
            return Ok(());
        }
    }
    let said = if original.last_line.is_empty() { String::new() } else { format!(" ({})", original.last_line) };
    let message = format!("the check fails {} on models of one trivial layer too{said}", check.describe_failure());
    Err(Error::input("check.always", message)
        .help("mend the command or, if it suits only this model, give the text of the fault with `--fails-with`"))
}
