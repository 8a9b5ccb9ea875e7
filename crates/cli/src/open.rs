//! From the file on the command line, a model or an engine, to an engine and its inputs.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use indicatif::ProgressBar;
use tenon::nvdla::Loadable;
use tenon::{Builder, Engine, EngineInfo, Error, LoadOptions, Network, Progress, Result, Tensor};

use crate::console;
use crate::inputs::{InputOptions, Inputs};
use crate::options::{EngineOptions, ModelOptions};

/// A model is not built at once, so that mistakes in the rest of the command are reported before the long work.
pub enum Opened {
    Model(Box<Network>),
    Engine(Engine),
}

/// What to do if a model holds no weights, and the command line says nothing of them.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingWeights {
    Refuse,
    /// For commands whose results do not depend on them.
    Invent,
}

impl Opened {
    pub fn new(
        path: &Path,
        options: &EngineOptions,
        inputs: &InputOptions,
        weights: MissingWeights,
    ) -> Result<(Self, Inputs)> {
        Self::with_hints(path, options, inputs, weights, &[])
    }

    /// `hints` are data for a model's inputs, which settle the dimensions that nothing else does.
    pub fn with_hints(
        path: &Path,
        options: &EngineOptions,
        inputs: &InputOptions,
        weights: MissingWeights,
        hints: &[(String, Tensor)],
    ) -> Result<(Self, Inputs)> {
        if is_engine(path)? {
            // Reading the file twice delays the first result, so it is done only when there is something to check.
            if options.has_build_options() {
                options.check_against(&EngineInfo::read(path)?).map_err(|error| error.file(path))?;
            }
            let engine = with_progress(options.builder()?, |builder| builder.load(path))?;
            let names: Vec<_> = engine.info().inputs.iter().map(|port| port.name.as_str()).collect();
            let inputs = inputs.read(&names)?.bind(options.model.choose_shapes(engine.info())?)?;
            return Ok((Self::Engine(engine), inputs));
        }
        let mut load_options = options.load_options();
        if weights == MissingWeights::Invent {
            load_options = load_options.random_weights(true);
        }
        let (network, inputs) = model(path, load_options, inputs, hints)?;
        Ok((Self::Model(network.into()), inputs))
    }

    pub fn into_engine(self, builder: Builder) -> Result<Engine> {
        match self {
            Self::Model(network) => with_progress(builder, |builder| builder.build(&network)),
            Self::Engine(engine) => Ok(engine),
        }
    }
}

pub fn model(
    path: &Path,
    options: LoadOptions,
    inputs: &InputOptions,
    hints: &[(String, Tensor)],
) -> Result<(Network, Inputs)> {
    let declared = tenon_formats::outline(path)?.inputs;
    let sources = inputs.read(&declared.iter().map(|input| input.name.as_str()).collect::<Vec<_>>())?;
    let hint = |options: LoadOptions, (name, tensor): &(String, Tensor)| {
        options.shape_hint(name.as_str(), tensor.shape()).value_hint(name.as_str(), tensor)
    };
    let network = Network::load_with(path, &hints.iter().fold(sources.hint_shapes(options, &declared), hint))?;
    let inputs = sources.bind(network.shapes())?;
    Ok((network, inputs))
}

/// An engine of TensorRT's is an error, since no command can do anything with one.
pub fn is_engine(path: &Path) -> Result<bool> {
    let unreadable = |error: Error| error.help("check the file's path and permissions");
    tenon::refuse_tensorrt(&tenon_ir::file::read(path).map_err(unreadable)?).map_err(|error| error.file(path))?;
    EngineInfo::is_engine(path).map_err(unreadable)
}

pub fn is_loadable(path: &Path) -> Result<bool> {
    Ok(!is_engine(path)? && Loadable::is_in(path)?)
}

pub fn refuse_engine(path: &Path, help: &str) -> Result<()> {
    if is_loadable(path)? {
        return Err(Error::input("model.format", "this is an NVDLA loadable, not a model").file(path).help(help));
    }
    match is_engine(path)? {
        true => Err(Error::input("model.format", "this is an engine, not a model").file(path).help(help)),
        false => Ok(()),
    }
}

/// The engine, or the model and the files that hold its weights.
pub fn files(path: &Path, options: &ModelOptions) -> Result<Vec<PathBuf>> {
    let external = if path.is_dir() || is_engine(path)? || is_loadable(path)? {
        Vec::new()
    } else {
        tenon_formats::external_files(path)?
    };
    Ok([path.into()].into_iter().chain(options.weights.clone()).chain(external).collect())
}

/// The builder owns the bar, which is gone when the builder is.
pub fn showing_progress(builder: Builder) -> Builder {
    let shown = Mutex::new(None::<ProgressBar>);
    builder.on_progress(move |Progress { stage, done, total, .. }| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        shown.take_if(|bar| bar.message() != stage);
        shown.get_or_insert_with(|| console::progress_bar(stage, total as u64)).set_position(done as u64);
    })
}

/// Shows a bar while an engine is built or loaded, and then the engine's notices.
pub fn with_progress(builder: Builder, make: impl FnOnce(&Builder) -> Result<Engine>) -> Result<Engine> {
    let engine = make(&showing_progress(builder))?;
    engine.notices().iter().for_each(|notice| console::note(notice));
    engine.warnings().iter().for_each(|warning| console::warning(warning));
    Ok(engine)
}
