//! Runs the test within its budget, keeps the smallest failing case, and notices when the test itself has broken.

use std::collections::HashMap;

use tenon_ir::{Error, Result};

use crate::files::Sample;
use crate::journal::Key;
use crate::{Case, Event, Journal, Reducer, Test, Verdict};

/// After this many models in a row have failed otherwise, the test is tried on one that it is known to run.
const PATIENCE: usize = 3;

pub enum Stop {
    OutOfChecks,
    Error(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub type Going<T> = Result<T, Stop>;

/// A case to try.
pub enum Candidate {
    /// It computes what it did as a part of the smallest case.
    Part(Case),
    /// It computes other values.
    Altered(Case),
}

pub struct Checks<'a> {
    pub reducer: Reducer<'a>,
    pub test: &'a mut dyn Test,
    pub journal: Journal,
    pub smallest: Sample,
    pub stage: &'static str,
    pub runs: usize,
    pub resumed: usize,
    /// How often the smallest case has changed.
    pub gains: usize,
    known: HashMap<Key, Verdict>,
    odd_in_a_row: usize,
    /// Whether a case was taken to fail since the test last passed one.
    is_unproven: bool,
}

impl<'a> Checks<'a> {
    pub fn new(reducer: Reducer<'a>, test: &'a mut dyn Test, journal: Journal, original: Case) -> Result<Self> {
        Ok(Self {
            reducer,
            test,
            journal,
            smallest: Sample::new(original, &reducer, true)?,
            stage: "original",
            runs: 0,
            resumed: 0,
            gains: 0,
            known: HashMap::new(),
            odd_in_a_row: 0,
            is_unproven: false,
        })
    }

    /// Makes it the smallest case if it fails. `None` if it is not fit to be tested.
    pub fn attempt(&mut self, candidate: Candidate) -> Going<Option<Verdict>> {
        let (case, is_altered) = match candidate {
            Candidate::Part(case) => (case, false),
            Candidate::Altered(case) => (case, true),
        };
        // ONNX cannot say every part of a network that it can say as a whole.
        let Ok(sample) = Sample::new(case, &self.reducer, false) else { return Ok(None) };
        if is_altered && sample.hazards().into_iter().zip(self.smallest.hazards()).any(|(new, old)| new && !old) {
            return Ok(None);
        }
        sample.save(self.reducer.scratch)?;
        let key = Key::new(&self.test.identity(), self.reducer.scratch)?;
        let verdict = match self.known.get(&key) {
            Some(&verdict) => verdict,
            None => self.judge(&sample.case, key)?,
        };
        self.known.insert(key, verdict);
        if verdict == Verdict::Fails {
            (self.smallest, self.gains, self.is_unproven) = (sample, self.gains + 1, true);
        }
        if self.odd_in_a_row >= PATIENCE {
            self.smallest_fails("recheck", 1)?;
        }
        Ok(Some(verdict))
    }

    fn judge(&mut self, case: &Case, key: Key) -> Going<Verdict> {
        let earlier = self.journal.verdicts(key);
        for &verdict in &earlier {
            (self.reducer.progress)(Event { number: None, stage: self.stage, case, verdict });
            self.resumed += 1;
        }
        if earlier.contains(&Verdict::Fails) {
            return Ok(Verdict::Fails);
        }
        let mut has_passed = !earlier.is_empty();
        for _ in earlier.len()..self.reducer.repeats {
            let verdict = self.run(self.stage, case)?;
            if verdict != Verdict::FailsOtherwise {
                self.journal.add(key, verdict)?;
                self.odd_in_a_row = 0;
            }
            match verdict {
                Verdict::Fails => return Ok(verdict),
                Verdict::Passes => (has_passed, self.is_unproven) = (true, false),
                Verdict::FailsOtherwise => {}
            }
        }
        self.odd_in_a_row += usize::from(!has_passed);
        Ok(if has_passed { Verdict::Passes } else { Verdict::FailsOtherwise })
    }

    /// On the files that were last saved, which are those of `case`.
    fn run(&mut self, stage: &'static str, case: &Case) -> Going<Verdict> {
        if self.runs >= self.reducer.max_checks {
            return Err(Stop::OutOfChecks);
        }
        let verdict = self.test.run(self.reducer.scratch)?;
        self.runs += 1;
        (self.reducer.progress)(Event { number: Some(self.runs), stage, case, verdict });
        Ok(verdict)
    }

    /// Runs the test anew, up to `repeats` times. It is an error if it no longer runs that model.
    pub fn smallest_fails(&mut self, stage: &'static str, repeats: usize) -> Going<bool> {
        self.smallest.save(self.reducer.scratch)?;
        let (case, mut has_passed) = (self.smallest.case.clone(), false);
        self.odd_in_a_row = 0;
        for _ in 0..repeats {
            match self.run(stage, &case)? {
                Verdict::Fails => return Ok(true),
                verdict => has_passed |= verdict == Verdict::Passes,
            }
        }
        if has_passed { Ok(false) } else { Err(broken("now ends in another way on a model that had failed").into()) }
    }

    pub fn fails_on_anything(&mut self) -> Going<bool> {
        for case in Case::controls()? {
            let control = Sample::new(case, &self.reducer, false)?;
            control.save(self.reducer.scratch)?;
            if self.run("control", &control.case)? != Verdict::Fails {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the smallest case fails once more, under a test that still tells models apart.
    pub fn confirm(&mut self) -> Going<bool> {
        let fails = self.smallest_fails("result", self.reducer.repeats)?;
        if self.is_unproven && self.fails_on_anything()? {
            self.journal.retract()?;
            return Err(broken("has begun to fail on every model").into());
        }
        Ok(fails)
    }
}

fn broken(how: &str) -> Error {
    Error::device("check.lost", format!("the check {how}, as if its board were out of reach"))
        .help("mend that, and run this command again with `--resume`")
}
