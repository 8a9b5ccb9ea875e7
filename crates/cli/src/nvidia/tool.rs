//! A tool's table of flags, from which its parser, help and refusals all come.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command, ValueHint, value_parser};

pub struct Tool {
    pub name: &'static str,
    pub about: &'static str,
    pub flags: &'static [Flag],
    /// Whether a switch may be written `--name=1` or `--name=0`.
    pub switches_take_values: bool,
    /// Phrases of tenon's advice, and how a user of this tool would put them.
    pub wording: &'static [(&'static str, &'static str)],
}

/// Which releases of trtexec have a flag.
#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    /// Gone by 6.0.
    Old,
    Any,
    /// From 6.0 on.
    Modern,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Works,
    /// It cannot change a result here.
    Notice,
    Refused,
}

/// Its spelling, such as `fp16` or `onnx=FILE`; its era and fate; and what it does, or else why it does not.
pub struct Flag(pub &'static str, pub Era, pub Fate, pub &'static str);

impl Flag {
    pub fn name(&self) -> &'static str {
        self.0.split_once('=').map_or(self.0, |(name, _)| name)
    }

    fn argument(&self, switches_take_values: bool) -> Arg {
        let &Self(spelling, _, fate, text) = self;
        let heading = match fate {
            Fate::Works => "Flags that work",
            Fate::Notice => "Flags accepted with a notice",
            Fate::Refused => "Flags that are refused",
        };
        let argument = Arg::new(self.name()).long(self.name()).help(text).help_heading(heading);
        let argument = argument.action(ArgAction::Append).value_parser(value_parser!(OsString));
        match spelling.split_once('=') {
            Some((_, "FILE")) => argument.value_name("FILE").value_hint(ValueHint::FilePath),
            Some((_, value)) => argument.value_name(value).value_hint(ValueHint::Other).allow_negative_numbers(true),
            None if switches_take_values => argument.value_name("0|1").num_args(0..=1).default_missing_value("1"),
            None => argument.num_args(0).default_missing_value("1"),
        }
    }
}

impl Tool {
    pub fn command(&self) -> Command {
        let arguments = self.flags.iter().map(|flag| flag.argument(self.switches_take_values));
        let command = Command::new(self.name).about(self.about).max_term_width(120);
        command.override_usage(format!("{} --FLAG[=VALUE]...", self.name)).args(arguments)
    }

    pub fn find(&self, name: &str) -> Option<&Flag> {
        self.flags.iter().find(|flag| flag.name() == name)
    }
}
