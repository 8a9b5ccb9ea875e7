//! Keeps the random network's tensors about as large as the trained one's.
//!
//! Trained layers cancel each other in ways that random ones do not, so weights of the same size can make a deep
//! network overflow or fade. Either would hide the fault that is sought, or pass for it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tenon::{Builder, LoadOptions, Network, Result, Tensor};
use tenon_formats::scrub::{Draw, WeightedLayer};
use tenon_runtime::self_test::seeded_tensor;

use super::trained::Trained;
use crate::inputs::{Inputs, tensor_type};

/// A layer is left alone if the size of its output is within this factor of the trained one's.
const AIM: f64 = 1.5;
/// Gains are only predictions, so the search ends at this wider factor.
const ENOUGH: f64 = 3.0;
const MOST_ROUNDS: usize = 10;

/// Runs models on one input, and measures their weighted layers.
pub struct Probe<'a> {
    model: &'a Trained,
    layers: &'a [WeightedLayer],
    options: LoadOptions,
    inputs: Vec<Tensor>,
    outputs: Vec<String>,
    trained: Measured,
}

#[derive(Default)]
struct Measured {
    /// The mean square of each layer's output. NaN for a layer that the outputs do not need.
    powers: Vec<f64>,
    is_finite: bool,
}

pub struct Balance {
    pub is_finite: bool,
    /// The largest factor between the size of a layer's output and that of the trained one's.
    /// `None` if no layer could be measured.
    pub drift: Option<f64>,
}

impl<'a> Probe<'a> {
    /// `network` is the trained model, as loaded.
    pub fn new(model: &'a Trained, network: &Network, inputs: Inputs, layers: &'a [WeightedLayer]) -> Result<Self> {
        let outputs: Vec<_> = network.outputs().into_iter().map(|port| port.name).collect();
        let names = |layer: tenon::Layer| layer.outputs.into_iter().map(|port| port.name).chain([layer.name]);
        let computed: HashSet<_> = network.layers().into_iter().flat_map(names).collect();
        let inner = layers.iter().filter(|layer| computed.contains(&layer.cut) && !outputs.contains(&layer.output));
        let cuts = outputs.iter().chain(inner.map(|layer| &layer.cut));
        let options = cuts.fold(model.options.clone(), |options, name| options.output(name));
        let seeded = |((port, given), seed): ((tenon::Port, Option<Tensor>), u64)| {
            given.unwrap_or_else(|| seeded_tensor(&tensor_type(&port), seed))
        };
        let inputs = inputs.tensors.into_iter().zip(0..).map(seeded).collect();
        let probe = Self { model, layers, options, inputs, outputs, trained: Measured::default() };
        Ok(Self { trained: probe.measure(&model.file)?, ..probe })
    }

    pub fn trained_is_finite(&self) -> bool {
        self.trained.is_finite
    }

    fn measure(&self, path: &Path) -> Result<Measured> {
        let engine = Builder::new().self_test(false).build(&self.model.load(path, &self.options)?)?;
        let results = engine.context()?.infer(&self.inputs)?;
        let power = |tensor: &Tensor| {
            let values = tensor.to_f32();
            values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>() / values.len().max(1) as f64
        };
        let powers: HashMap<_, _> =
            engine.info().outputs.iter().map(|port| &port.name).zip(results.iter().map(power)).collect();
        let of = |name: &String| powers.get(name).copied().unwrap_or(f64::NAN);
        Ok(Measured {
            powers: self.layers.iter().map(|layer| of(&layer.output)).collect(),
            is_finite: self.outputs.iter().all(|name| of(name).is_finite()),
        })
    }

    /// `scratch` is a file that may be written.
    pub fn balance(&self, draw: &mut Draw<'_>, scratch: &Path) -> Result<Balance> {
        let mut round = 1;
        loop {
            draw.save(scratch, false)?;
            let Measured { powers, is_finite } = self.measure(scratch)?;
            let pairs = powers.iter().zip(&self.trained.powers).filter(|(_, trained)| trained.is_normal());
            let factor = |(power, trained): (&f64, &f64)| match power.is_finite() {
                true => (power / trained).max(trained / power).sqrt(),
                false => f64::INFINITY,
            };
            let drift = pairs.map(factor).reduce(f64::max);
            if drift.is_none_or(|drift| drift <= ENOUGH) || round == MOST_ROUNDS {
                return Ok(Balance { is_finite, drift });
            }
            self.correct(draw, &powers);
            round += 1;
        }
    }

    /// Corrects every layer from one run, by predicting how the corrections before it will change its input.
    fn correct(&self, draw: &mut Draw<'_>, measured: &[f64]) {
        let mut predicted = measured.to_vec();
        for (index, layer) in self.layers.iter().enumerate() {
            let total = |powers: &[f64]| layer.sources.iter().map(|&source| powers[source]).sum::<f64>();
            let change = Some(total(&predicted) / total(measured)).filter(|change| change.is_normal()).unwrap_or(1.0);
            let offset = draw.offset_power(layer).min(measured[index]);
            let (power, trained) = ((measured[index] - offset) * change + offset, self.trained.powers[index]);
            // A layer that overflowed waits for a later round, when those before it have been corrected.
            if power.is_normal() && trained.is_normal() {
                predicted[index] = power.clamp(trained / (AIM * AIM), trained * AIM * AIM);
                if predicted[index] != power {
                    draw.amplify(layer, (predicted[index] / power).sqrt());
                }
            }
        }
    }
}
