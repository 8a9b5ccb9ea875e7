//! Which vector instructions the kernels use.

use std::fmt;

/// A family of CPU kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Plain code that runs anywhere.
    Portable,
    Neon,
    /// With FMA.
    Avx2,
    Avx512,
}

/// Evaluates `$body` with `$token` bound to the proof of the instruction set, or gives `None` if the CPU lacks it.
macro_rules! with_simd {
    ($set:expr, |$token:ident| $body:expr) => {
        match $set {
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx512 => $crate::simd::Avx512::detect().map(|$token| $body),
            #[cfg(target_arch = "x86_64")]
            $crate::InstructionSet::Avx2 => $crate::simd::Avx2::detect().map(|$token| $body),
            #[cfg(target_arch = "aarch64")]
            $crate::InstructionSet::Neon => $crate::simd::Neon::detect().map(|$token| $body),
            $crate::InstructionSet::Portable => Some($crate::simd::Portable).map(|$token| $body),
            _ => None,
        }
    };
}
pub(crate) use with_simd;

impl InstructionSet {
    const SLOWEST_FIRST: [Self; 4] = [Self::Portable, Self::Neon, Self::Avx2, Self::Avx512];

    /// Those that this CPU can run, slowest first. Never empty.
    pub fn available() -> Vec<Self> {
        Self::SLOWEST_FIRST.into_iter().filter(|set| with_simd!(set, |_proof| ()).is_some()).collect()
    }

    /// The fastest available one that is not above `cap`.
    pub(crate) fn best(cap: Option<Self>) -> Self {
        let allowed = |set: &Self| cap.is_none_or(|cap| *set as u8 <= cap as u8);
        Self::available().into_iter().rfind(allowed).unwrap_or(Self::Portable)
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
