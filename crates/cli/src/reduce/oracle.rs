//! The two ways of telling whether a model shows the fault.

use std::cell::RefCell;

use tenon::compare::Fault;
use tenon::{Builder, ErrorKind, Network, Result};
use tenon_formats::tensors;
use tenon_ir::some_names;
use tenon_reduce::{Files, Test, Verdict};

use crate::check_command::CheckCommand;

pub struct Oracle<'a> {
    pub way: Way<'a>,
    /// Takes what the last run said.
    pub said: &'a RefCell<String>,
}

pub enum Way<'a> {
    Command(CheckCommand<'a>),
    Engine(Box<EngineTest<'a>>),
}

impl Test for Oracle<'_> {
    fn run(&mut self, files: &Files) -> Result<Verdict> {
        let (verdict, said) = match &mut self.way {
            Way::Command(command) => {
                let checked =
                    command.check(&files.model, &[("{input}", &files.input), ("{expected}", &files.expected)])?;
                (checked.verdict, checked.last_line)
            }
            Way::Engine(test) => test.run(files)?,
        };
        self.said.replace(said);
        Ok(verdict)
    }

    fn identity(&self) -> String {
        match &self.way {
            Way::Command(command) => command.identity(),
            Way::Engine(test) => format!("{:?}", test.fault),
        }
    }
}

/// Builds an engine, and judges it as `compare` does.
pub struct EngineTest<'a> {
    original: &'a Network,
    builder: Builder,
    /// What the original was built for, and the layers at which it went wrong.
    fault: Option<(String, Vec<String>)>,
}

impl<'a> EngineTest<'a> {
    pub fn new(original: &'a Network, builder: Builder) -> Self {
        // A self-test that failed would stop the build of the very engine that is to be looked into.
        Self { original, builder: builder.self_test(false), fault: None }
    }

    fn run(&mut self, files: &Files) -> Result<(Verdict, String)> {
        let (target, fault) = match self.compare(files) {
            Ok((_, None)) => return Ok((Verdict::Passes, String::new())),
            Ok((target, Some(fault))) => (target, fault),
            Err(error) if error.kind() == ErrorKind::Device => return Err(error),
            // The error should name the user's file, and not a copy of it.
            Err(error) if self.fault.is_none() => return Err(self.builder.build(self.original).err().unwrap_or(error)),
            Err(error) => return Ok((Verdict::FailsOtherwise, error.diagnostics()[0].message.clone())),
        };
        let (_, suspects) = self.fault.get_or_insert_with(|| (target, fault.suspects.clone()));
        let is_same = fault.suspects.iter().any(|layer| suspects.contains(layer));
        let said = format!("{}: {}", some_names(&fault.suspects, 3), fault.symptoms[0].message);
        Ok((if is_same { Verdict::Fails } else { Verdict::FailsOtherwise }, said))
    }

    fn compare(&self, files: &Files) -> Result<(String, Option<Fault>)> {
        let engine = self.builder.build(&Network::load(&files.model)?)?;
        let inputs: Vec<_> = tensors::read_npz(&files.input)?.into_iter().map(|(_, tensor)| tensor).collect();
        let info = engine.info();
        Ok((format!("{} {} {}", info.device, info.target, info.precision), engine.compare(&inputs)?.fault))
    }
}
