//! A model with random numbers in place of its trained ones.

pub(crate) mod plain;
mod random;

use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::Path;

use tenon_ir::{DType, Error, Result, Tensor};

use crate::{Model, caffe, onnx};
pub use random::Likeness;

/// Protobuf's parsers refuse a longer message.
const MAX_FILE_BYTES: usize = i32::MAX as usize;
/// The most numbers in a list of sizes, scales or coefficients. Pads for eight axes take this many.
pub const FEW: usize = 16;

/// Why a constant stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// It decides a shape, an index, an exponent or a count.
    Structure,
    /// Numbers that a person writes and training does not reach, such as 0.5, 6 or 1/255.
    Formula,
    /// Only says which elements count.
    Mask,
    /// The user named it.
    Asked,
}

/// An initializer, the value of a Constant node, numbers in an attribute, or a Caffe layer's blob.
pub struct Constant {
    pub name: String,
    pub data: Tensor,
    /// `None` if it is replaced.
    pub kept: Option<Reason>,
}

impl Constant {
    pub(crate) fn new(name: String, data: Tensor, kept: Option<Reason>, keep: &[String]) -> Self {
        Self { kept: if keep.contains(&name) { Some(Reason::Asked) } else { kept }, name, data }
    }

    /// Whether its replacement may be scaled.
    pub(crate) fn is_free(&self) -> bool {
        self.kept.is_none() && self.data.dtype().is_float()
    }
}

/// A layer whose output grows in proportion if its weights and bias do. Constants are given by their positions.
pub struct WeightedLayer {
    /// The name at which to cut the model for its output.
    pub cut: String,
    /// The name that the output then has.
    pub output: String,
    /// The earlier layers on whose size that of its input depends.
    pub sources: Vec<usize>,
    pub(crate) weights: usize,
    pub(crate) bias: Option<usize>,
    /// A batch norm's mean and variance.
    pub(crate) statistics: Option<[usize; 2]>,
}

/// The positions of the constants that make the bias of a Q/DQ layer. Runtimes rely on its scale being the others' product.
pub(crate) struct QuantisedBias {
    pub integers: usize,
    pub scale: usize,
    pub input_scale: usize,
    pub weight_scale: usize,
}

/// A name that was replaced.
#[derive(Clone, Debug)]
pub struct Renamed {
    /// `input`, `output`, `tensor`, `layer`, `dimension`, `function`, `overload`, `attribute` or `domain`.
    pub kind: &'static str,
    pub old: String,
    pub new: String,
}

/// All of a file but its constants.
pub(crate) trait Form {
    /// The file with `values` for its constants, and the names that were replaced.
    fn encode(&self, values: &[Tensor], rename: bool) -> Result<(Vec<u8>, Vec<Renamed>)>;
}

/// A trained model, and what is to become of each of its constants.
pub struct Scrubber {
    pub(crate) form: Box<dyn Form>,
    pub constants: Vec<Constant>,
    pub layers: Vec<WeightedLayer>,
    /// Custom operators, whose names, and integer and text attributes, have to stay.
    pub foreign_operators: BTreeSet<String>,
    pub(crate) quantised_biases: Vec<QuantisedBias>,
}

/// One choice of random values.
pub struct Draw<'a> {
    scrubber: &'a Scrubber,
    /// For each constant.
    values: Vec<Tensor>,
}

impl Scrubber {
    /// Reads an ONNX model. `keep` names constants that stay whatever they hold.
    pub fn open(path: &Path, keep: &[String]) -> Result<Self> {
        let scrubber = onnx::scrub::open(path, keep).and_then(|scrubber| scrubber.checked(keep));
        scrubber.map_err(|error| error.file(path).help(crate::EXPORT_AGAIN))
    }

    /// Reads the weights of a Caffe model. Only they are written, since the prototxt holds no trained value.
    pub fn open_caffe(prototxt: &Path, weights: &Path, keep: &[String]) -> Result<Self> {
        let Model::Caffe(model) =
            crate::keep(prototxt).and_then(crate::decode).map_err(|error| error.file(prototxt))?
        else {
            return Err(Error::input("model.format", "this is not a prototxt")
                .file(prototxt)
                .help("write an .onnx file"));
        };
        caffe::scrub::open(&model, weights, keep)
            .and_then(|scrubber| scrubber.checked(keep))
            .map_err(|error| error.file(weights))
    }

    fn checked(self, keep: &[String]) -> Result<Self> {
        Error::all(keep.iter().filter(|&name| self.constants.iter().all(|constant| constant.name != *name)).map(
            |name| {
                Error::input("scrub.keep", format!("no constant is named `{name}`"))
                    .help("without `--keep`, `--json` lists the constants that are replaced")
            },
        ))?;
        check_size(self.constants.iter().map(|constant| constant.data.bytes().len()).sum()).map(|()| self)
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
        self.quantised_biases.iter().for_each(|bias| self.redraw_bias(bias, &mut values, &mut random));
        Draw { scrubber: self, values }
    }

    /// A channel with tiny weights has a huge integer bias, which would swamp any other channel. So it is the real
    /// numbers that are drawn.
    fn redraw_bias(&self, bias: &QuantisedBias, values: &mut [Tensor], random: &mut fastrand::Rng) {
        let at = |tensor: &Tensor, channel: usize| tensor.get(channel % tensor.ty().elements()).float();
        let count = |index: usize| values[index].ty().elements();
        if count(bias.input_scale) != 1 || count(bias.weight_scale) != count(bias.scale) {
            return;
        }
        let product = |channel| at(&values[bias.input_scale], 0) * at(&values[bias.weight_scale], channel);
        values[bias.scale] = random::fill(&values[bias.scale], product);
        let (integers, scale) = (&self.constants[bias.integers], &self.constants[bias.scale].data);
        if integers.kept.is_none() {
            let real = random::fill(&integers.data.cast(DType::F32), |channel| {
                at(&integers.data, channel) * at(scale, channel)
            });
            let drawn = random::like(&real, Likeness::Tensor, random);
            let quotient = |channel| at(&drawn, channel) / at(&values[bias.scale], channel);
            values[bias.integers] = random::fill(&integers.data, quotient);
        }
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
        let (bytes, renamed) = self.scrubber.form.encode(&self.values, rename)?;
        check_size(bytes.len())?;
        crate::write(path, |file| file.write_all(&bytes)).map(|()| renamed)
    }
}

fn check_size(bytes: usize) -> Result<()> {
    Error::all((bytes > MAX_FILE_BYTES).then(|| {
        Error::input("limit.size", "the scrubbed model would pass 2 GiB, the most that one file holds")
            .help("cut the model first, with `tenon convert --output NAME`")
    }))
}
