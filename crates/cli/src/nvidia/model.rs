//! Reads a model as NVIDIA's parsers would: with an implicit batch, and with UFF's inputs declared channels first.

use std::path::PathBuf;

use tenon::{Error, LoadOptions, Network, Result};
use tenon_formats::DeclaredTensor;
use tenon_ir::format_shape;

use super::log::{Log, failed_load};
use super::shapes::Profile;
use crate::open;

#[derive(Default)]
pub struct Model {
    pub path: PathBuf,
    pub weights: Option<PathBuf>,
    pub outputs: Vec<String>,
    /// Each input's name and its shape without the batch.
    pub uff_inputs: Vec<(String, Vec<usize>)>,
    /// Whether those shapes, and the data, have their channels last and not first.
    pub is_nhwc: bool,
    /// The usual and the largest batch, in place of the file's own.
    pub batches: Option<[usize; 2]>,
    /// Whether smaller batches than a single one are welcome too, if the model can take them.
    pub prefers_range: bool,
    pub profile: Profile,
}

impl Model {
    /// Those that it is read from. A file that is missing, damaged or an engine is bad usage rather than a failed build.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        open::refuse_engine(
            &self.path,
            "give the model that it was made of; trtexec runs an engine with `--loadEngine`",
        )?;
        self.weights.iter().try_for_each(|path| tenon_ir::file::read(path).map(drop))?;
        let external = tenon_formats::external_files(&self.path)?;
        Ok([self.path.clone()].into_iter().chain(self.weights.clone()).chain(external).collect())
    }

    pub fn load(&self, log: &Log) -> Result<Network> {
        let declared = tenon_formats::outline(&self.path)?.inputs;
        let load = || {
            let mut options = self.profile.apply(LoadOptions::new().random_weights(true), &declared, log);
            options = self.weights.iter().fold(options, LoadOptions::weights);
            options = self.outputs.iter().fold(options, |options, name| options.output(name));
            // The file has these channels last, and the user channels first.
            let mut turned = Vec::new();
            for (name, sample) in &self.uff_inputs {
                let (shape, is_turned) = self.uff_shape(name, sample, &declared)?;
                options = options.shape(name.as_str(), &shape);
                turned.extend(is_turned.then(|| name.clone()));
            }
            let is_shaped = |name: &str| self.profile.has(name) || self.uff_inputs.iter().any(|input| input.0 == name);
            for input in declared.iter().filter(|input| self.batches.is_none() && !is_shaped(&input.name)) {
                let Some(shape) = input.shape.as_ref().filter(|_| input.is_open()) else { continue };
                let shape: Vec<_> = shape.iter().map(|extent| extent.parse().unwrap_or(1)).collect();
                log.warning(&format!(
                    "no shape is given for `{}`, so it is taken as {}",
                    input.name,
                    format_shape(&shape)
                ));
                options = options.shape_hint(input.name.as_str(), &shape);
            }
            let mut network = self.load_batches(options, log)?;
            turned.iter().try_for_each(|name| network.take_channels_first(name))?;
            Ok(network)
        };
        load().map_err(failed_load)
    }

    fn load_batches(&self, options: LoadOptions, log: &Log) -> Result<Network> {
        let Some([usual, most]) = self.batches else { return Network::load_with(&self.path, &options) };
        let from = |least| Network::load_with(&self.path, &options.clone().batch_range(least, usual, most));
        match (most > usual, self.prefers_range && usual > 1) {
            (true, _) => from(1),
            (false, false) => from(usual),
            (false, true) => from(1).or_else(|cause| {
                let cause = &cause.diagnostics()[0].message;
                from(usual).inspect(|_| log.warning(&format!("the engine takes no batch below {usual}: {cause}")))
            }),
        }
    }

    /// The shape in the file's own axes, and whether those differ from the user's.
    fn uff_shape(&self, name: &str, sample: &[usize], declared: &[DeclaredTensor]) -> Result<(Vec<usize>, bool)> {
        let input = declared.iter().find(|input| input.name == name).ok_or_else(|| {
            let names = crate::describe::names(declared.iter().map(|input| &input.name));
            Error::input("input.name", format!("there is no input named `{name}`"))
                .file(&self.path)
                .help(format!("the inputs are: {names}"))
        })?;
        let extents: Option<Vec<Option<usize>>> =
            input.shape.as_ref().map(|shape| shape.iter().map(|extent| extent.parse().ok()).collect());
        let (mut shape, rank) = ([&[1], sample].concat(), extents.as_ref().map_or(4, Vec::len));
        // The flags always give three dimensions, so a shorter input comes filled up with ones.
        while shape.len() > rank.max(1)
            && let Some(one) = shape[1..].iter().rposition(|&extent| extent == 1)
        {
            shape.remove(1 + one);
        }
        let [batch, channels, height, width] = shape[..] else { return Ok((shape, false)) };
        let is_first =
            matches!(extents.as_deref(), Some(&[_, first, _, last]) if first == Some(channels) && last != first);
        Ok(if self.is_nhwc || is_first { (shape, false) } else { (vec![batch, height, width, channels], true) })
    }
}
