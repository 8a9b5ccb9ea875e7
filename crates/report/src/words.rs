//! Numbers, layers and commands as text. The terminal and the pages share what is public here.

use crate::parts::Basis;

pub fn significant(value: f64, digits: usize) -> String {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value).to_string()
}

/// An estimate gets two digits, since more would claim a precision that none has.
pub(crate) fn milliseconds(value: f64, basis: Basis) -> String {
    format!("{} ms", significant(value, if basis == Basis::Estimated { 2 } else { 3 }))
}

pub(crate) fn share(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole.max(f64::MIN_POSITIVE))
}

/// Such as `25.2M`.
pub fn large(number: f64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) = units.into_iter().find(|&(unit, _)| number >= unit).unwrap_or((1.0, ""));
    format!("{}{prefix}", significant(number / unit, 3))
}

pub(crate) fn error(value: f64) -> String {
    if value == 0.0 || (1e-3..1e5).contains(&value) { significant(value, 2) } else { format!("{value:.1e}") }
}

/// The layers that could have made a fault, of which there is at least one.
pub fn suspects(layers: &[String]) -> String {
    match layers {
        [first, .., last] => format!("one of {} layers, from `{first}` to `{last}`", layers.len()),
        only => format!("`{}`", only.concat()),
    }
}

/// Arguments as a POSIX shell takes them.
pub fn command<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    // An equals sign needs no quotes in an argument.
    let quote = |word: T| Vec::from_iter(word.as_ref().split('=').flat_map(shlex::try_quote)).join("=");
    Vec::from_iter(words.into_iter().map(quote)).join(" ")
}
