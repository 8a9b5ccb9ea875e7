//! What the groups of options have in common: how a choice is written, and how one is refused.

use std::fmt::Display;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tenon::Error;

/// Parses one of `choices` by its displayed name.
pub fn one_of<T: Copy + Display + Send + Sync>(choices: &'static [T]) -> impl TypedValueParser<Value = T> {
    let find = move |name: String| choices.iter().copied().find(|choice| choice.to_string() == name).ok_or("unknown");
    PossibleValuesParser::new(choices.iter().map(T::to_string)).try_map(find)
}

/// `LAYERS=CHOICE`
pub fn parse_assignment<T: Copy + Display>(text: &str, choices: &[T]) -> Option<(String, T)> {
    let (layers, name) = text.rsplit_once('=')?;
    Some((layers.into(), choices.iter().copied().find(|choice| choice.to_string() == name)?))
}

pub fn given<const N: usize>(flags: [(&'static str, bool); N]) -> impl Iterator<Item = &'static str> {
    flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag))
}

pub fn contradiction(asked: String, built: impl Display) -> Error {
    Error::input("option.engine", format!("`{asked}` was given, but the engine was built for {built}"))
        .help("leave the option out, or give it with the model in place of the engine")
}
