//! The options with which a model is read.

use std::path::PathBuf;

use clap::Args;
use tenon::{EngineInfo, Error, LoadOptions, Port, Result, ShapeSet};
use tenon_ir::format_shape;

use super::common::{contradiction, given};
use crate::describe;

#[derive(Clone)]
struct Shape {
    input: Option<String>,
    extents: Vec<usize>,
}

/// A name may hold `=`, but extents never do.
fn parse_shape(text: &str) -> Result<Shape, &'static str> {
    let (input, extents) = text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.into()), rest));
    let extents = extents.split('x').map(|extent| extent.parse().ok().filter(|&extent| extent > 0));
    let extents = extents.collect::<Option<_>>().ok_or("write positive whole numbers, as in `image=1x3x224x224`")?;
    Ok(Shape { input, extents })
}

impl Shape {
    fn port<'a>(&self, inputs: &'a [Port]) -> Option<&'a Port> {
        match (&self.input, inputs) {
            (Some(name), _) => inputs.iter().find(|port| port.name == *name),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }

    fn is_in(&self, set: &ShapeSet) -> bool {
        self.port(&set.inputs).is_some_and(|port| port.shape == self.extents)
    }

    fn as_option(&self) -> String {
        let name = self.input.as_ref().map(|name| format!("{name}=")).unwrap_or_default();
        format!("--shape {name}{}", format_shape(&self.extents))
    }
}

/// How a model is read.
#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// Set an input's shape, such as image=1x3x224x224; repeat it for one input to give an engine several
    #[arg(long = "shape", value_name = "[NAME=]SHAPE", value_parser = parse_shape)]
    shapes: Vec<Shape>,

    /// Cut the model at this tensor or layer, and make that an output (repeatable)
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,

    /// The weights of a Caffe model
    #[arg(long, value_name = "FILE.caffemodel")]
    pub weights: Option<PathBuf>,

    /// Give a Caffe model seeded random weights; bench and inspect do so unasked
    #[arg(long, conflicts_with = "weights")]
    random_weights: bool,
}

impl ModelOptions {
    pub fn load_options(&self) -> LoadOptions {
        let set = |options: LoadOptions, shape: &Shape| options.shape(shape.input.as_deref(), &shape.extents);
        let options = self.shapes.iter().fold(LoadOptions::new().random_weights(self.random_weights), set);
        let options = self.weights.iter().fold(options, LoadOptions::weights);
        self.outputs.iter().fold(options, |options, name| options.output(name))
    }

    /// Refuses what an engine that is already built cannot honour.
    pub fn check_against(&self, info: &EngineInfo) -> Result<()> {
        let shapes = self.choose_shapes(info).err();
        let built: Vec<_> = info.outputs.iter().map(|port| &port.name).collect();
        let is_same = self.outputs.iter().all(|name| built.contains(&name))
            && built.iter().all(|name| self.outputs.contains(name));
        let outputs = (!self.outputs.is_empty() && !is_same).then(|| {
            let asked = format!("--output {}", self.outputs.join(" --output "));
            contradiction(asked, format!("the outputs {}", describe::names(built)))
        });
        let weights = self.chooses_weights().then(|| {
            Error::input("option.engine", "weights were asked for, but an engine holds its own")
                .help("leave out `--weights` and `--random-weights`, or give the model in place of the engine")
        });
        Error::all([shapes, outputs, weights].into_iter().flatten())
    }

    /// Those of an engine's shapes that `--shape` leaves. Never empty.
    pub fn choose_shapes(&self, info: &EngineInfo) -> Result<Vec<ShapeSet>> {
        let is_chosen = |set: &&ShapeSet| {
            let alternatives = |shape: &Shape| {
                let port = shape.port(&set.inputs);
                self.shapes.iter().filter(move |other| other.port(&set.inputs) == port)
            };
            self.shapes.iter().all(|shape| alternatives(shape).any(|shape| shape.is_in(set)))
        };
        let chosen: Vec<_> = info.shapes.iter().filter(is_chosen).cloned().collect();
        if self.shapes.iter().all(|shape| chosen.iter().any(|set| shape.is_in(set))) {
            return Ok(chosen);
        }
        let asked: Vec<_> = self.shapes.iter().map(Shape::as_option).collect();
        let inputs = info.inputs.iter().enumerate();
        let built: Vec<_> =
            inputs.map(|(index, port)| format!("{}={}", port.name, info.describe_shapes(index))).collect();
        let each_is_held = self.shapes.iter().all(|shape| info.shapes.iter().any(|set| shape.is_in(set)));
        let caveat = if each_is_held { ", and not in that combination" } else { "" };
        Err(contradiction(asked.join(" "), built.join(", ") + caveat))
    }

    /// Those that were given.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("--shape", !self.shapes.is_empty()),
            ("--output", !self.outputs.is_empty()),
            ("--weights", self.weights.is_some()),
            ("--random-weights", self.random_weights),
        ])
    }

    fn chooses_weights(&self) -> bool {
        self.weights.is_some() || self.random_weights
    }
}
