//! Finds few layers to keep out of INT8, so that a network's error stays within a budget.

use tenon_dla_rules::Hardware;
use tenon_ir::{Error, ErrorKind, Op, Result, Tensor};
use tenon_reference::Distance;
use tenon_runtime::{Device, Precision, Progress};

use super::calibrator::check_sample;
use crate::{Builder, Network};

/// What one layer costs in INT8.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LayerCost {
    pub layer: String,
    /// The network's error when only this layer is in INT8.
    pub error: f64,
    /// Whether it is to be kept out of INT8.
    pub is_kept: bool,
}

/// The answer of [`Builder::meet_budget`]. An error is the relative L2 distance from FP32 of the worst output, over all
/// the samples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BudgetChoice {
    /// The layers with weights that could be in INT8 and were given no precision, the costliest first.
    pub layers: Vec<LayerCost>,
    /// Of the kept layers: FP16 on a GPU or a DLA that has it, and otherwise FP32.
    pub precision: Precision,
    /// With no layer kept.
    pub plain_error: f64,
    pub error: f64,
}

struct Trials<'a> {
    builder: Builder,
    network: Network,
    samples: &'a [Vec<Tensor>],
    /// For each sample.
    expected: Vec<Vec<Tensor>>,
    precision: Precision,
}

impl Trials<'_> {
    fn outputs(&self, builder: &Builder, mut visit: impl FnMut(usize, Vec<Tensor>)) -> Result<()> {
        let mut context = builder.build(&self.network)?.context()?;
        for (index, sample) in self.samples.iter().enumerate() {
            visit(index, context.infer(sample)?);
        }
        Ok(())
    }

    fn error<'a>(&self, kept: impl IntoIterator<Item = &'a str>) -> Result<f64> {
        let builder = kept
            .into_iter()
            .fold(self.builder.clone(), |builder, layer| builder.layer_precision(layer, self.precision));
        let mut distances = vec![Distance::default(); self.expected[0].len()];
        self.outputs(&builder, |sample, outputs| {
            let pairs = outputs.iter().zip(&self.expected[sample]);
            distances.iter_mut().zip(pairs).for_each(|(distance, (actual, expected))| distance.add(actual, expected));
        })?;
        Ok(distances.iter().map(Distance::relative).fold(0.0, f64::max))
    }
}

impl Builder {
    /// Ranks the layers by the error that each adds in INT8, and keeps as few out of it as the search can find for an
    /// error of at most `budget`. Returns that choice, and this builder with it.
    ///
    /// A sample has one tensor for each of [`Network::inputs`]. The trials run on the CPU, whose integers are the GPU's
    /// and close to a DLA's.
    pub fn meet_budget(self, network: &Network, budget: f64, samples: &[Vec<Tensor>]) -> Result<(Self, BudgetChoice)> {
        if budget.is_nan() || budget <= 0.0 || samples.is_empty() {
            return Err(Error::input("option", "an error budget must be above 0, and needs samples")
                .help("0.05 allows an error of 5%"));
        }
        if self.precision != Some(Precision::Int8) || network.graph().is_quantised() {
            return Err(Error::input("option", "an error budget applies to a float model that is built in INT8")
                .help("add `--calibration CACHE`"));
        }
        samples.iter().try_for_each(|sample| check_sample(&network.inputs(), sample))?;
        let is_for_board = self.dla.target.is_some_and(|target| target.board().is_some());
        let has_fp16 = self.device == Device::Cuda || self.dla.target.is_some_and(Hardware::has_fp16);
        let precision = if has_fp16 { Precision::Fp16 } else { Precision::Fp32 };
        let builder = Self {
            device: Device::Cpu,
            gpu_arch: None,
            progress: None,
            dla: Default::default(),
            symmetric: self.symmetric || is_for_board,
            ..self.untimed()
        }
        .self_test(false);
        let network = network.with_variants(network.variants[..1].into());
        let mut trials = Trials { builder, network, samples, expected: Vec::new(), precision };

        let engine = trials.builder.build(&trials.network)?;
        let graph = engine.graph(0);
        let integers = graph.nodes.iter().filter(|node| node.is_weighted() && matches!(node.op, Op::Integer(_)));
        let mut names: Vec<_> = integers.map(|node| graph.layer_name(node)).collect();
        names.dedup();
        let pinned = self.resolve_precisions(trials.network.graph())?;
        names.retain(|name| !pinned.0.contains_key(name));
        let exact =
            Self { scales: None, layer_precisions: Vec::new(), ..trials.builder.clone() }.precision(Precision::Fp32);
        let mut expected = Vec::new();
        trials.outputs(&exact, |_, outputs| expected.push(outputs))?;
        trials.expected = expected;

        let (plain_error, mut layers) = (trials.error([])?, Vec::new());
        for (done, layer) in names.iter().enumerate() {
            self.report(Progress::new("ranking layers", done, names.len()));
            let error = trials.error(names.iter().filter(|other| *other != layer).map(String::as_str))?;
            layers.push(LayerCost { layer: layer.clone(), error, is_kept: false });
        }
        layers.sort_by(|a, b| b.error.total_cmp(&a.error));
        let error = self.keep_fewest(&trials, &mut layers, plain_error, budget)?;
        let kept = layers.iter().filter(|cost| cost.is_kept);
        let builder = kept.fold(self, |builder, cost| builder.layer_precision(&cost.layer, precision));
        Ok((builder, BudgetChoice { layers, precision, plain_error, error }))
    }

    /// Keeps the costliest until the budget is met, and then gives back each that it can do without.
    fn keep_fewest(&self, trials: &Trials<'_>, layers: &mut [LayerCost], mut error: f64, budget: f64) -> Result<f64> {
        let measure = |layers: &[LayerCost]| {
            trials.error(layers.iter().filter(|cost| cost.is_kept).map(|cost| cost.layer.as_str()))
        };
        let mut count = 0;
        while error > budget {
            self.report(Progress::new("choosing layers", count, layers.len()));
            let Some(next) = layers.get_mut(count) else {
                let message = format!(
                    "the error is {error:.2e} even with every layer that was given no precision in {}, above the budget of {budget:.2e}",
                    trials.precision
                );
                return Err(
                    Error::new(ErrorKind::Mismatch, "int8.budget", message).help("raise the budget, or build in fp32")
                );
            };
            (next.is_kept, count) = (true, count + 1);
            error = measure(layers)?;
        }
        for position in (0..count.saturating_sub(1)).rev() {
            layers[position].is_kept = false;
            match measure(layers)? {
                without if without <= budget => error = without,
                _ => layers[position].is_kept = true,
            }
        }
        Ok(error)
    }
}
