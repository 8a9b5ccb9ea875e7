//! An ONNX model with its nodes as they were written, and random numbers in place of its trained ones.

mod flow;
mod layers;
mod names;
mod random;
mod roles;
mod schema;

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tenon_ir::{Error, Result, Tensor};

use super::weights::Weights;
use flow::Slot;
pub use layers::WeightedLayer;
pub use names::Renamed;
pub use random::Likeness;
pub use roles::{FEW, Reason};

/// Protobuf's parsers refuse a longer message.
const MAX_FILE_BYTES: usize = i32::MAX as usize;

/// An initializer, the value of a Constant node, or numbers in an attribute.
pub struct Constant {
    pub name: String,
    pub data: Tensor,
    /// `None` if it is replaced.
    pub kept: Option<Reason>,
}

/// A trained model, and what is to become of each of its constants.
pub struct Scrubber {
    model: schema::Model,
    pub constants: Vec<Constant>,
    pub layers: Vec<WeightedLayer>,
    /// Custom operators, whose names, and integer and text attributes, have to stay.
    pub foreign_operators: BTreeSet<String>,
    bias_scales: Vec<[usize; 3]>,
}

/// One choice of random values.
pub struct Draw<'a> {
    scrubber: &'a Scrubber,
    /// For each constant.
    values: Vec<Tensor>,
}

impl Scrubber {
    /// `keep` names constants that stay whatever they hold.
    pub fn open(path: &Path, keep: &[String]) -> Result<Self> {
        Self::read(path, keep).map_err(|error| error.file(path).help(crate::EXPORT_AGAIN))
    }

    fn read(path: &Path, keep: &[String]) -> Result<Self> {
        let mut model = schema::Model::decode(crate::read(path)?).map_err(|cause| {
            Error::input("onnx.damaged", format!("this ONNX file is truncated or damaged: {cause}"))
        })?;
        let (flow, slots) = flow::walk(&mut model)?;
        let (roles, mut weights, mut constants) = (roles::Roles::of(&flow), Weights::new(path), Vec::new());
        for (slot, &value) in slots.into_iter().zip(&flow.constants) {
            let name = flow.names[value].clone();
            let data = match slot {
                Slot::Tensor(stored) => weights.load(stored).map_err(|error| error.layer(&name)),
                Slot::Float(number) => Tensor::new(&[], vec![*number]),
                Slot::Floats(numbers) => Tensor::new(&[numbers.len()], numbers.clone()),
                Slot::Ints(numbers) => Tensor::new(&[numbers.len()], numbers.clone()),
            }?;
            let kept = if keep.contains(&name) { Some(Reason::Asked) } else { roles.reason_to_keep(value, &data) };
            constants.push(Constant { name, data, kept });
        }
        Error::all(keep.iter().filter(|&name| constants.iter().all(|constant| constant.name != *name)).map(|name| {
            Error::input("scrub.keep", format!("no constant is named `{name}`"))
                .help("without `--keep`, `--json` lists the constants that are replaced")
        }))?;
        if constants.iter().map(|constant| constant.data.bytes().len()).sum::<usize>() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let links = layers::Links::new(&flow);
        let is_free = |index: usize| constants[index].kept.is_none() && constants[index].data.dtype().is_float();
        let layers = links.weighted_layers(is_free);
        let bias_scales = links.bias_scales().into_iter().filter(|&[.., bias]| is_free(bias)).collect();
        Ok(Self { model, constants, layers, bias_scales, foreign_operators: flow.foreign })
    }

    pub fn draw(&self, seed: u64, likeness: Likeness) -> Draw<'_> {
        let mut random = fastrand::Rng::with_seed(seed);
        // Equal constants stay equal: tied weights, or the scales of a QuantizeLinear and its DequantizeLinear.
        let mut drawn = HashMap::new();
        let mut values = Vec::new();
        for Constant { data, kept, .. } in &self.constants {
            values.push(match kept {
                Some(_) => data.clone(),
                None => {
                    let entry = drawn.entry((data.dtype(), data.shape(), data.bytes()));
                    entry.or_insert_with(|| random::like(data, likeness, &mut random)).clone()
                }
            });
        }
        for &[input, weights, bias] in &self.bias_scales {
            let count = |index: usize| values[index].ty().elements();
            if count(input) == 1 && count(weights) == count(bias) {
                let product = |index| values[input].get(0).float() * values[weights].get(index).float();
                values[bias] = random::fill(&values[bias], product);
            }
        }
        Draw { scrubber: self, values }
    }
}

impl Draw<'_> {
    /// Multiplies a layer's output by `gain`.
    pub fn amplify(&mut self, layer: &WeightedLayer, gain: f64) {
        for index in [layer.weights].into_iter().chain(layer.bias) {
            let old = &self.values[index];
            self.values[index] = random::fill(old, |element| old.get(element).float() * gain);
        }
    }

    /// The mean square of what a layer gives for an input of zeros.
    pub fn offset_power(&self, layer: &WeightedLayer) -> f64 {
        const USUAL_EPSILON: f64 = 1e-5;
        let count = |index: usize| self.values[index].ty().elements();
        let at =
            |index: usize, channel| if channel < count(index) { self.values[index].get(channel).float() } else { 0.0 };
        let offset = |channel| {
            let centring = layer.statistics.map_or(0.0, |[mean, variance]| {
                at(layer.weights, channel) * at(mean, channel) / (at(variance, channel) + USUAL_EPSILON).sqrt()
            });
            layer.bias.map_or(0.0, |bias| at(bias, channel)) - centring
        };
        let channels = layer.bias.or(layer.statistics.map(|[mean, _]| mean)).map_or(1, count).max(1);
        (0..channels).map(|channel| offset(channel).powi(2)).sum::<f64>() / channels as f64
    }

    /// Writes one file, with any external data inside it. Returns the names that were replaced.
    pub fn save(&self, path: &Path, rename: bool) -> Result<Vec<Renamed>> {
        let mut model = self.scrubber.model.clone();
        for (slot, data) in flow::walk(&mut model)?.1.into_iter().zip(&self.values) {
            match slot {
                // Built afresh, so that no other field keeps the old values or the name of their file.
                Slot::Tensor(stored) => {
                    let schema::Tensor { name, dims, data_type, .. } = std::mem::take(stored);
                    let raw_data = Bytes::copy_from_slice(data.bytes());
                    *stored = schema::Tensor { name, dims, data_type, raw_data, ..Default::default() };
                }
                Slot::Float(number) => *number = data.to_f32()[0],
                Slot::Floats(numbers) => *numbers = data.to_f32().into_owned(),
                Slot::Ints(numbers) => *numbers = data.scalars().map(|number| number.int() as i64).collect(),
            }
        }
        let renamed =
            if rename { names::replace(&mut model, self.scrubber.foreign_operators.iter()) } else { Vec::new() };
        if model.encoded_len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        crate::write(path, |file| file.write_all(&model.encode_to_vec())).map(|()| renamed)
    }
}

fn too_large() -> Error {
    Error::input("limit.size", "the scrubbed model would pass 2 GiB, the most that one ONNX file holds")
        .help("cut the model first, with `tenon convert --output NAME`")
}
