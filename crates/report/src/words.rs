//! Numbers as text.

use crate::page::Basis;

pub fn significant(value: f64, digits: usize) -> String {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value).to_string()
}

/// An estimate gets two digits, since more would claim a precision that none has.
pub fn milliseconds(value: f64, basis: Basis) -> String {
    format!("{} ms", significant(value, if basis == Basis::Estimated { 2 } else { 3 }))
}

pub fn share(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole.max(f64::MIN_POSITIVE))
}

pub fn large(number: u64) -> String {
    let units = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, prefix) = units.into_iter().find(|&(unit, _)| number as f64 >= unit).unwrap_or((1.0, ""));
    format!("{}{prefix}", significant(number as f64 / unit, 3))
}

pub fn error(value: f64) -> String {
    if value == 0.0 || (1e-3..1e5).contains(&value) { significant(value, 2) } else { format!("{value:.1e}") }
}
