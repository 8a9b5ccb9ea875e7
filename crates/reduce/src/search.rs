//! The order in which smaller cases are tried.

use std::ops::Range;

use tenon_ir::{Error, Result};

use crate::checks::{Candidate, Checks, Going, Stop};
use crate::sizes::{Dimension, End};
use crate::{Case, Files, Journal, Reducer, Reduction, Test, Verdict};

/// Hardware works in tiles, so a fault may depend on a size's remainder by this.
const TILE: usize = 16;
/// How many sizes that give no answer one bisection steps around. Any more count as passing.
const MOST_SKIPPED: usize = 3;

/// Where the least size that fails is likely to be.
#[derive(Clone, Copy, PartialEq)]
enum Guess {
    Anywhere,
    Small,
    /// It is likely that none fails.
    Unchanged,
}

impl Reducer<'_> {
    /// Writes the smallest case that fails to `destination`, or returns `None` if the original does not fail. The
    /// journal is removed if the search comes to its end.
    pub fn reduce(
        &self,
        original: Case,
        test: &mut dyn Test,
        journal: Journal,
        destination: &Files,
    ) -> Result<Option<Reduction>> {
        let mut checks = Checks::new(*self, test, journal, original)?;
        match checks.smallest_fails("original", self.repeats) {
            Ok(true) => {}
            Ok(false) | Err(Stop::OutOfChecks) => return Ok(None),
            Err(Stop::Error(error)) => return Err(error),
        }
        let is_confirmed = match checks.search() {
            Ok(fails) => Some(fails),
            Err(Stop::OutOfChecks) => None,
            Err(Stop::Error(error)) => return Err(error),
        };
        checks.smallest.save(destination)?;
        if is_confirmed.is_some() {
            checks.journal.remove();
        }
        Ok(Some(Reduction {
            smallest: checks.smallest.case,
            checks: checks.runs,
            resumed: checks.resumed,
            is_confirmed,
        }))
    }
}

impl Checks<'_> {
    fn search(&mut self) -> Going<bool> {
        if self.fails_on_anything()? {
            let message = "the check fails in the same way on models of one trivial layer, so it tells nothing";
            let help = "see that it reaches its board, and that it tests the model and input that it is given";
            return Err(Error::input("check.always", message).help(help).into());
        }
        self.cut_ends()?;
        // Smaller tensors can free a layer, and fewer layers a size.
        for round in 0.. {
            let gains = self.gains;
            self.drop_inner_layers()?;
            let guess = if round == 0 || self.gains > gains { Guess::Small } else { Guess::Unchanged };
            for dimension in Dimension::all(&self.smallest.case.graph) {
                self.shrink(&dimension, guess)?;
            }
            if self.gains == gains {
                break;
            }
        }
        self.confirm()
    }

    fn layer_count(&self) -> usize {
        self.smallest.case.layers().len()
    }

    /// The shortest head that fails ends where the fault first shows, so the tail that is needed of it is short.
    fn cut_ends(&mut self) -> Going<()> {
        self.stage = "layers";
        let compute = self.reducer.compute;
        let part = |case: &Case, gone: Range<usize>| Ok(Some(Candidate::Part(case.without(gone, compute)?)));
        let all = self.layer_count();
        self.bisect((1..all).collect(), Guess::Anywhere, |case, kept| part(case, kept..all))?;
        let all = self.layer_count();
        self.bisect((1..all).collect(), Guess::Small, |case, kept| part(case, 0..all - kept))
    }

    /// Runs of layers are bypassed or cut out, from half of them down to one at a time.
    fn drop_inner_layers(&mut self) -> Going<()> {
        self.stage = "layers";
        let mut width = self.layer_count();
        while width > 1 {
            width = width.div_ceil(2);
            let mut start = 0;
            while start < self.layer_count() {
                let layers = start..self.layer_count().min(start + width);
                if layers.len() == self.layer_count() || !self.drop_layers(layers)? {
                    start += width;
                }
            }
        }
        Ok(())
    }

    fn drop_layers(&mut self, layers: Range<usize>) -> Going<bool> {
        // At the start, a cut gives the same network with the real values.
        if let Some(case) = self.smallest.case.bypassing(layers.clone()).filter(|_| layers.start > 0)
            && self.attempt(Candidate::Altered(case))? == Some(Verdict::Fails)
        {
            return Ok(true);
        }
        let case = self.smallest.case.without(layers, self.reducer.compute)?;
        Ok(self.attempt(Candidate::Part(case))? == Some(Verdict::Fails))
    }

    fn shrink(&mut self, dimension: &Dimension, guess: Guess) -> Going<()> {
        self.stage = if dimension.is_channels { "channels" } else { "extents" };
        // A fault that depends on the data may lie far along the axis, so the near end is then cut off too.
        for (end, step, guess) in [(End::First, 1, guess), (End::First, TILE, guess), (End::Last, 1, Guess::Unchanged)]
        {
            let sizes = dimension.smaller_sizes(&self.smallest.case.graph, step);
            self.bisect(sizes, guess, |case, size| Ok(case.shrunk(dimension, size, end)?.map(Candidate::Altered)))?;
        }
        Ok(())
    }

    /// Ends at the least of the rising `sizes` that fails, if all above it do. Each is made from the same case.
    fn bisect(
        &mut self,
        mut sizes: Vec<usize>,
        mut guess: Guess,
        make: impl Fn(&Case, usize) -> Result<Option<Candidate>>,
    ) -> Going<()> {
        let (case, mut skipped, mut is_first) = (self.smallest.case.clone(), 0, true);
        while let (Some(&least), Some(&most)) = (sizes.first(), sizes.last()) {
            let at = match guess {
                Guess::Anywhere => sizes.len() / 2,
                Guess::Small if is_first => 0,
                Guess::Small => sizes.partition_point(|size| size * size < least * most),
                Guess::Unchanged => sizes.len() - 1,
            };
            let verdict = make(&case, sizes[at])?.map(|candidate| self.attempt(candidate)).transpose()?.flatten();
            match verdict {
                Some(Verdict::Fails) => sizes.truncate(at),
                None | Some(Verdict::FailsOtherwise) if skipped < MOST_SKIPPED => {
                    skipped += 1;
                    sizes.remove(at);
                    continue;
                }
                _ => _ = sizes.drain(..=at),
            }
            is_first = guess == Guess::Unchanged;
            guess = if is_first { Guess::Small } else { guess };
        }
        Ok(())
    }
}
