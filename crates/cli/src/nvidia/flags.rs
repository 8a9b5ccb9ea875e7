//! The flags that one command line gives, and their values.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use clap::ArgMatches;
use tenon::{Error, Result};

use super::log::Log;
use super::tool::{Fate, Flag, Tool};
use crate::destination;

/// The flags on a command line. It remembers which were read, so that none is ignored in silence.
pub struct Given {
    tool: &'static Tool,
    matches: ArgMatches,
    read: RefCell<HashSet<&'static str>>,
}

impl Given {
    pub fn new(tool: &'static Tool, parsed: Result<ArgMatches, clap::Error>) -> Result<Self> {
        let matches = parsed.map_err(|fault| {
            let text = fault.to_string();
            let mut lines = text.trim_start_matches("error: ").lines().map(str::trim);
            let (cause, tip) = (lines.next().unwrap_or_default(), lines.find_map(|line| line.strip_prefix("tip: ")));
            Error::input("usage", cause).help(tip.map_or(format!("see `{} --help`", tool.name), String::from))
        })?;
        Ok(Self { tool, matches, read: RefCell::default() })
    }

    fn flags(&self) -> impl Iterator<Item = &'static Flag> {
        self.tool.flags.iter().filter(|flag| self.has(flag.name()))
    }

    /// This does not count as reading it.
    pub fn has(&self, name: &str) -> bool {
        self.matches.contains_id(name)
    }

    fn peek(&self, name: &str) -> Vec<&OsString> {
        self.matches.get_many(name).into_iter().flatten().collect()
    }

    fn values(&self, name: &'static str) -> Vec<&OsString> {
        self.read.borrow_mut().insert(name);
        self.peek(name)
    }

    /// As the old tools do.
    pub fn echo(&self, log: &Log) {
        for flag in self.flags() {
            let (name, is_switch) = (flag.name(), flag.name() == flag.0);
            for value in self.peek(name) {
                log.info(&if is_switch && value == "1" { name.into() } else { format!("{name}: {}", value.display()) });
            }
        }
    }

    /// Answers for the flags that do not work.
    pub fn screen(&self, log: &Log) -> Result<()> {
        let with = |fate| self.flags().filter(move |flag| flag.2 == fate);
        Error::all(with(Fate::Refused).map(|flag| refusal(flag.name(), flag.3)))?;
        with(Fate::Notice).for_each(|flag| self.ignore(flag.name(), flag.3, log));
        Ok(())
    }

    /// Says, if the flag was given, that it has no effect.
    pub fn ignore(&self, name: &'static str, reason: &str, log: &Log) {
        if !self.values(name).is_empty() {
            log.note(&format!("`--{name}` has no effect: {reason}"));
        }
    }

    /// To be called once all the flags that matter have been read.
    pub fn ignore_unread(&self, reason: &str, log: &Log) {
        let unread: Vec<_> = self.flags().map(Flag::name).filter(|name| !self.read.borrow().contains(name)).collect();
        unread.into_iter().for_each(|name| self.ignore(name, reason, log));
    }

    pub fn is_on(&self, name: &'static str) -> Result<bool> {
        Ok(self.choice(name, &[("1", true), ("0", false), ("true", true), ("false", false)])?.unwrap_or(false))
    }

    /// Of a flag that is repeated, this and the methods below take the last.
    pub fn path(&self, name: &'static str) -> Option<PathBuf> {
        self.values(name).pop().map(PathBuf::from)
    }

    /// A file to write. Scripts give `/dev/null` for none.
    pub fn destination(&self, name: &'static str) -> Option<PathBuf> {
        self.path(name).filter(|path| !destination::is_null(path))
    }

    /// Every file that a flag other than the `destinations` names, whether or not the flag has an effect.
    pub fn sources(&self, destinations: &[&str]) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for flag in self.flags().filter(|flag| !destinations.contains(&flag.name())) {
            let values = self.peek(flag.name()).into_iter();
            if flag.0.ends_with("=FILE") {
                files.extend(values.map(PathBuf::from));
            } else if flag.0.ends_with(":FILE,...") {
                for text in values.map(|value| value.to_string_lossy()) {
                    files.extend(split_list(&text).into_iter().filter_map(split_pair).map(|(_, file)| file.into()));
                }
            }
        }
        let is_onnx = |file: &&PathBuf| tenon_ir::file::has_extension(file, "onnx");
        let weights = files.iter().filter(is_onnx);
        let weights: Vec<_> = weights.filter_map(|model| tenon_formats::external_files(model).ok()).flatten().collect();
        [files, weights].concat()
    }

    pub fn text(&self, name: &'static str) -> Option<String> {
        self.texts(name).pop()
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &self,
        name: &'static str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        self.text(name).map(|text| number_in(name, &text, &range)).transpose()
    }

    pub fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.text(name).map(|text| choose(name, &text, choices)).transpose()
    }

    /// One for each time that the flag is given.
    pub fn texts(&self, name: &'static str) -> Vec<String> {
        self.values(name).into_iter().map(|value| value.to_string_lossy().into()).collect()
    }

    /// The items between commas, of every time that the flag is given.
    pub fn list(&self, name: &'static str) -> Vec<String> {
        self.texts(name).iter().flat_map(|text| split_list(text)).map(String::from).collect()
    }

    /// A list of `NAME:VALUE`. Names may hold colons, and may be in single quotes.
    pub fn pairs(&self, name: &'static str) -> Result<Vec<(String, String)>> {
        let pair = |item: String| {
            let split = split_pair(&item).map(|(key, value)| (key.into(), value.into()));
            split.ok_or_else(|| bad_value(name, &item, "write a name, a colon and a value"))
        };
        self.list(name).into_iter().map(pair).collect()
    }
}

fn split_pair(item: &str) -> Option<(&str, &str)> {
    item.strip_prefix('\'').and_then(|rest| rest.split_once("':")).or(item.rsplit_once(':'))
}

/// A comma in a quoted name belongs to the name.
fn split_list(mut text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    while !text.is_empty() {
        let name_end = text.strip_prefix('\'').and_then(|rest| rest.find('\'')).map_or(0, |quote| quote + 1);
        let end = text[name_end..].find(',').map_or(text.len(), |comma| name_end + comma);
        items.push(&text[..end]);
        text = text.get(end + 1..).unwrap_or_default();
    }
    items
}

pub fn number_in<T: FromStr + PartialOrd + Display>(flag: &str, text: &str, range: &RangeInclusive<T>) -> Result<T> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| bad_value(flag, text, &format!("write a number from {} to {}", range.start(), range.end())))
}

pub fn choose<T: Copy>(flag: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|(name, _)| *name == text).map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        bad_value(flag, text, &format!("write one of: {}", names.join(", ")))
    })
}

pub fn bad_value(flag: &str, text: &str, help: &str) -> Error {
    Error::input("usage", format!("`--{flag}` cannot take `{text}`")).help(help)
}

pub fn refusal(flag: &str, reason: &str) -> Error {
    Error::input("option.refused", format!("`--{flag}` is refused: {reason}"))
}

pub fn clash(first: &str, second: &str) -> Error {
    Error::input("usage", format!("`--{first}` cannot be given with `--{second}`")).help("leave out one of them")
}
