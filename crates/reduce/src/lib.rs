//! Shrinks a failing network to the smallest that still fails.
//!
//! The search is a function of the verdicts that it is given. So a run is resumed by starting again, and answering
//! from a journal for as long as that knows the models.

mod case;
mod checks;
mod files;
mod journal;
mod layers;
mod search;
mod sizes;

use tenon_compare::Compute;
use tenon_ir::Result;

pub use case::Case;
pub use files::Files;
pub use journal::Journal;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Passes,
    /// As the original does.
    Fails,
    /// As when the model is refused or the board is out of reach. That is not the fault.
    FailsOtherwise,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Passes => "passes",
            Self::Fails => "fails",
            Self::FailsOtherwise => "fails-otherwise",
        }
    }
}

/// Says whether a model shows the fault. It is given the original until that fails, which defines the fault.
pub trait Test {
    fn run(&mut self, files: &Files) -> Result<Verdict>;

    /// What is tested, and how the original failed. A journal's verdicts count only for a test that says the same.
    fn identity(&self) -> String;
}

/// One verdict, as it is given.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    /// Counts the runs of the test from 1. `None` for a verdict from an earlier run's journal.
    pub number: Option<usize>,
    /// Such as `layers` or `channels`.
    pub stage: &'static str,
    pub case: &'a Case,
    pub verdict: Verdict,
}

#[derive(Clone, Copy)]
pub struct Reducer<'a> {
    /// Gives the values at cut edges, and the expected outputs.
    pub compute: Compute<'a>,
    /// Where each model is put for the test.
    pub scratch: &'a Files,
    /// By default that of an ONNX source up to 13, or the next that serves.
    pub opset: Option<u32>,
    /// A model fails if any of this many runs does.
    pub repeats: usize,
    /// The most runs of the test, of every kind.
    pub max_checks: usize,
    pub progress: &'a dyn Fn(Event<'_>),
}

pub struct Reduction {
    pub smallest: Case,
    pub checks: usize,
    /// The verdicts that an earlier run's journal gave.
    pub resumed: usize,
    /// Whether the smallest model failed again at the end. `None` if the checks ran out before that.
    pub is_confirmed: Option<bool>,
}
