//! TensorRT's version numbers.

use std::fmt;

/// The patch is 0 unless the rules depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Release {
    pub major: u16,
    pub minor: u16,
    pub patch: u16,
}

/// The lines whose patches differ in their rules, with the patch that a bare number means.
const PATCHED_LINES: [Release; 2] = [Release::patched(8, 6, 2), Release::patched(11, 4, 1)];

impl Release {
    pub const fn new(major: u16, minor: u16) -> Self {
        Self::patched(major, minor, 0)
    }

    pub const fn patched(major: u16, minor: u16, patch: u16) -> Self {
        Self { major, minor, patch }
    }

    /// Takes one to four numbers, such as `8.5.2.2`.
    pub fn parse(text: &str) -> Option<Self> {
        let numbers = text.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u16>>>()?;
        let line = Self::new(numbers[0], numbers.get(1).copied().unwrap_or(0));
        let usual = PATCHED_LINES.iter().find(|patched| patched.line() == line);
        let patch = usual.map_or(0, |usual| numbers.get(2).copied().unwrap_or(usual.patch));
        (numbers.len() <= 4).then_some(Self { patch, ..line })
    }

    pub(crate) fn line(self) -> Self {
        Self { patch: 0, ..self }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        match PATCHED_LINES.iter().any(|patched| patched.line() == self.line()) {
            true => write!(f, ".{}", self.patch),
            false => Ok(()),
        }
    }
}
