//! How much a file may ask of tenon. `docs/limits.md` is the user's page.
//!
//! The environment sets the limits, so the program and all three libraries take them alike. It is read at each check,
//! so that a program can raise one and try again.

use std::fmt::Display;

use crate::{Error, Result};

const VARIABLE: &str = "TENON_LIMITS";
pub(crate) const BAD_SETTING: &str = "limit.setting";
const SUFFIXES: [(char, f64); 5] = [('P', 1e15), ('T', 1e12), ('G', 1e9), ('M', 1e6), ('K', 1e3)];
/// Importers recurse, and a thread's stack has room for this much.
const DEEPEST_NESTING: usize = 128;
/// A file may always unfold into this many times its size.
const FREE_EXPANSION: usize = 16;
/// Less than this is not worth asking the system about.
const PROBED_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub code: &'static str,
    usual: f64,
    unit: &'static str,
}

impl Limit {
    pub const TENSOR: Self = Self { code: "limit.tensor", usual: 10e9, unit: "bytes" };
    pub const MEMORY: Self = Self { code: "limit.memory", usual: 100e9, unit: "bytes" };
    pub const NODES: Self = Self { code: "limit.nodes", usual: 1e6, unit: "nodes" };
    pub const WORK: Self = Self { code: "limit.work", usual: 1e15, unit: "operations" };
    pub const NESTING: Self = Self { code: "limit.nesting", usual: 48.0, unit: "levels" };
    pub const EXPANSION: Self = Self { code: "limit.expansion", usual: 1e9, unit: "bytes of growth" };
    pub const PIXELS: Self = Self { code: "limit.pixels", usual: 200e6, unit: "pixels" };
    const ALL: [Self; 7] =
        [Self::TENSOR, Self::MEMORY, Self::NODES, Self::WORK, Self::NESTING, Self::EXPANSION, Self::PIXELS];

    fn name(self) -> &'static str {
        self.code.trim_start_matches("limit.")
    }

    /// `subject` is what asks for `amount`, as the start of a sentence.
    pub fn check(self, amount: usize, subject: impl Display) -> Result<()> {
        let most = self.set_by(&std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy())?;
        if amount as f64 <= most {
            return Ok(());
        }
        let (name, more) = (self.name(), spell((amount as f64).max(2.0 * most)));
        Err(Error::input(self.code, format!("{subject} would pass the limit of {} {}", spell(most), self.unit))
            .help(format!("if that is meant, raise the limit in the environment: `{VARIABLE}={name}={more}`")))
    }

    fn set_by(self, settings: &str) -> Result<f64> {
        let mut most = self.usual;
        for setting in settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (limit, amount) = parse(setting).ok_or_else(|| {
                let names = Self::ALL.map(Self::name).join(", ");
                Error::input(BAD_SETTING, format!("{VARIABLE} has `{setting}`, which is not understood"))
                    .help(format!("write such as `memory=200G,nodes=2M`; the limits are {names}"))
            })?;
            most = if limit == self { amount } else { most };
        }
        Ok(if self == Self::NESTING { most.min(DEEPEST_NESTING as f64) } else { most })
    }
}

fn parse(setting: &str) -> Option<(Limit, f64)> {
    let (name, amount) = setting.split_once('=')?;
    let limit = Limit::ALL.into_iter().find(|limit| limit.name() == name.trim())?;
    let amount = amount.trim().to_uppercase();
    let scaled = SUFFIXES.into_iter().find_map(|(suffix, scale)| Some((amount.strip_suffix(suffix)?, scale)));
    let (number, scale) = scaled.unwrap_or((&amount, 1.0));
    Some((limit, number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * scale))
}

/// Rounded up, in the form that [`parse`] reads.
fn spell(amount: f64) -> String {
    match SUFFIXES.into_iter().find(|&(_, scale)| amount >= scale) {
        Some((suffix, scale)) => format!("{}{suffix}", (amount / scale * 10.0).ceil() / 10.0),
        None => amount.to_string(),
    }
}

/// Fails if `stored` bytes of a file may not become `unfolded` bytes.
pub fn check_expansion(stored: usize, unfolded: usize, subject: impl Display) -> Result<()> {
    Limit::EXPANSION.check(unfolded.saturating_sub(stored.saturating_mul(FREE_EXPANSION)), subject)
}

/// Fails if this much memory is past the limit, or more than the system would give. An allocation that fails would
/// end the process, so large ones ask here first. No page is touched.
pub fn check_memory(bytes: usize, subject: impl Display) -> Result<()> {
    Limit::MEMORY.check(bytes, &subject)?;
    if bytes >= PROBED_BYTES && memmap2::MmapMut::map_anon(bytes).is_err() {
        let message = format!("{subject} needs {} bytes, which the system will not give", spell(bytes as f64));
        return Err(Error::input(Limit::MEMORY.code, message).help("use a smaller batch or picture"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_changes_only_the_limits_that_it_names() {
        let settings = " memory = 1.5g, nodes=2e6,nesting=9999,";
        let found = [Limit::MEMORY, Limit::NODES, Limit::NESTING, Limit::PIXELS].map(|it| it.set_by(settings).unwrap());
        assert_eq!(found, [1.5e9, 2e6, 128.0, 200e6]);
        for bad in ["memory", "memory=", "memory=-1", "memory=nan", "memory=4GiB", "memry=4G"] {
            let error = Limit::NODES.set_by(bad).unwrap_err().layer("blameless").file("blameless".as_ref());
            assert!(error.diagnostics()[0].help.as_ref().unwrap().contains("memory=200G"));
            let message = error.to_string();
            assert!(message.contains(bad) && !message.contains("blameless"), "{message}");
        }
    }

    #[test]
    fn the_manual_has_each_limit_as_it_is() {
        let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/limits.md")).unwrap();
        for limit in Limit::ALL {
            assert!(page.contains(&format!("| `{}` | {} |", limit.name(), spell(limit.usual))), "{limit:?}");
        }
    }
}
