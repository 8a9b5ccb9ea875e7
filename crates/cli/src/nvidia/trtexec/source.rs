//! Where the engine comes from: a model, or a file.

use std::path::PathBuf;

use tenon::dla::Hardware;
use tenon::{Builder, Engine, EngineInfo, Error, Result, ShapeSet, Tensor};

use super::building::Building;
use crate::nvidia::dla::Core;
use crate::nvidia::flags::{Given, clash};
use crate::nvidia::interface::Interface;
use crate::nvidia::log::Log;
use crate::nvidia::shapes::Wanted;
use crate::open;

pub enum Source {
    Model(Box<Building>),
    Engine { path: PathBuf, info: Box<EngineInfo>, core: Option<usize> },
}

impl Source {
    pub fn read(given: &Given, wanted: &Wanted, log: &Log) -> Result<(Self, Interface)> {
        let files = Vec::from_iter(["saveEngine", "loadEngine", "engine"].into_iter().filter(|flag| given.has(flag)));
        if let [first, second, ..] = files[..] {
            return Err(clash(first, second));
        }
        let core = read_core(given, log)?;
        if !given.has("loadEngine")
            && let Some((building, interface)) = Building::read(given, wanted, core, log)?
        {
            return Ok((Self::Model(building.into()), interface));
        }
        let path = given.path("loadEngine").or(given.path("engine")).ok_or_else(|| {
            Error::input("usage", "no model and no engine is given")
                .help("give `--onnx`, `--deploy`, `--uff` or `--loadEngine`")
        })?;
        Self::of_engine(path.clone(), core).map_err(|error| error.file(&path))
    }

    fn of_engine(path: PathBuf, core: Option<Core>) -> Result<(Self, Interface)> {
        if !open::is_engine(&path)? {
            return Err(Error::input("engine.format", "this is not an engine of tenon's")
                .help("give a model with `--onnx`, `--deploy` or `--uff`; an engine of TensorRT's must be built again from its model"));
        }
        let info = EngineInfo::read(&path)?;
        let core = match (core, &info.dla) {
            (Some(core), Some(dla)) => Some(core.index(dla.target.cores(), &dla.target.to_string())?),
            (Some(_), None) => {
                let message = format!("a DLA core was given, but the engine was built for {}", info.device);
                return Err(
                    Error::input("option.engine", message).help("give it with the model in place of the engine")
                );
            }
            (None, _) => None,
        };
        let interface = Interface::of_engine(&info)?;
        Ok((Self::Engine { path, info: info.into(), core }, interface))
    }

    pub fn building(&self) -> Option<&Building> {
        if let Self::Model(building) = self { Some(building) } else { None }
    }

    /// Kept in an engine that is yet to be built.
    pub fn add_notice(&mut self, notice: String) {
        if let Self::Model(building) = self {
            building.network.add_notice(notice);
        }
    }

    pub fn shapes(&self) -> Vec<ShapeSet> {
        match self {
            Self::Model(building) => building.network.shapes(),
            Self::Engine { info, .. } => info.shapes.clone(),
        }
    }

    pub fn dla(&self) -> Option<Hardware> {
        match self {
            Self::Model(building) => building.recipe.dla.as_ref().map(|dla| dla.target),
            Self::Engine { info, .. } => info.dla.as_ref().map(|dla| dla.target),
        }
    }

    /// Those that it reads, and those that it writes.
    pub fn files(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        match self {
            Self::Model(building) => (building.sources.clone(), building.destinations()),
            Self::Engine { path, .. } => (vec![path.clone()], Vec::new()),
        }
    }

    /// `sample` gives the inputs on which to calibrate, if that is asked for.
    pub fn into_engine(self, builder: Builder, sample: impl FnOnce() -> Vec<Tensor>, log: &Log) -> Result<Engine> {
        match self {
            Self::Model(building) => building.build(builder, sample, log),
            Self::Engine { path, core, .. } => {
                core.into_iter().fold(open::showing_progress(builder), Builder::dla_core).load(path)
            }
        }
    }
}

/// One below the first core is how each flag says that there is none.
fn read_core(given: &Given, log: &Log) -> Result<Option<Core>> {
    let (flag, first) = match (given.has("useDLA"), given.has("useDLACore")) {
        (true, true) => return Err(clash("useDLA", "useDLACore")),
        (true, false) => ("useDLA", 1),
        (false, _) => ("useDLACore", 0),
    };
    let number = given.number(flag, first - 1..=i32::MAX)?.filter(|&number| number >= first);
    if number.is_none() {
        given.ignore(flag, &format!("it counts cores from {first}, so this asks for no DLA"), log);
    }
    Ok(number.map(|number| Core { number: number as usize, counted_from: first as usize }))
}
