//! Runs sample inputs in FP32 on the CPU, and keeps a histogram of every tensor.

use std::collections::HashMap;
use std::sync::Arc;

use tenon_ir::{Error, Result, Tensor, ValueId, format_shape};
use tenon_quant::{Histogram, Method, Scales};
use tenon_runtime::{Executor, Plan};

use crate::origin::in_file;
use crate::{Builder, Network, Port};

/// Finds INT8 scales. Its memory does not grow with the number of samples, and their order does not matter.
pub struct Calibrator {
    inputs: Vec<Port>,
    tensors: Vec<(String, ValueId)>,
    histograms: HashMap<ValueId, Histogram>,
    plan: Arc<Plan>,
    executor: Box<dyn Executor>,
    samples: usize,
}

impl Calibrator {
    /// For the first of the network's shapes. The scales serve for all of them.
    pub fn new(network: &Network) -> Result<Self> {
        Builder::new().calibrator(network)
    }

    /// Takes one tensor for each of [`Network::inputs`], in that order.
    pub fn add(&mut self, sample: &[Tensor]) -> Result<()> {
        check_sample(&self.inputs, sample)?;
        let Self { plan, executor, .. } = self;
        for (tensor, view) in sample.iter().zip(&plan.inputs) {
            executor.write_arena(plan.address(view), tensor.bytes())?;
        }
        let (mut steps_done, mut histograms) = (0, self.histograms.iter_mut().collect::<HashMap<_, _>>());
        for point in &plan.checkpoints {
            // An output has a second checkpoint, at its port.
            let Some(histogram) = histograms.remove(&point.value) else { continue };
            (steps_done..point.steps_done).try_for_each(|step| executor.run_step(step))?;
            steps_done = point.steps_done;
            histogram.add(&plan.read_unordered(&mut **executor, &point.view)?);
        }
        self.samples += 1;
        Ok(())
    }

    /// A tensor that was always zero gets the scale 1/127; [`Self::silent_tensors`] lists those.
    pub fn scales(&self, method: Method) -> Result<Scales> {
        if self.samples == 0 {
            return Err(Error::input("int8.samples", "no sample was given")
                .help("give inputs like those that the engine will see"));
        }
        if matches!(method, Method::Percentile(percent) if !(percent > 0.0 && percent <= 100.0)) {
            return Err(Error::input("option", "a percentile must be above 0 and at most 100").help("99.99 is usual"));
        }
        Ok(self
            .tensors
            .iter()
            .map(|(name, id)| (name, self.histograms[id].threshold(method).unwrap_or(1.0) / 127.0))
            .collect())
    }

    /// The tensors that held only zeros, infinities or NaN, so that the samples say nothing of their range.
    pub fn silent_tensors(&self) -> Vec<String> {
        let is_silent = |id| self.histograms[id].threshold(Method::MinMax).is_none();
        self.tensors.iter().filter(|(_, id)| is_silent(id)).map(|(name, _)| name.clone()).collect()
    }
}

pub(super) fn check_sample(inputs: &[Port], sample: &[Tensor]) -> Result<()> {
    if sample.len() != inputs.len() {
        return Err(Error::input(
            "input.missing",
            format!("a sample has {} tensors, for {} inputs", sample.len(), inputs.len()),
        ));
    }
    Error::all(inputs.iter().zip(sample).filter_map(|(Port { name, dtype, shape, .. }, tensor)| {
        if (tensor.dtype(), tensor.shape()) != (*dtype, shape) {
            let given = format!("{} {}", tensor.dtype(), format_shape(tensor.shape()));
            return Some(Error::input(
                "input.shape",
                format!("the input `{name}` takes {dtype} {}, but was given {given}", format_shape(shape)),
            ));
        }
        // Masks hold negative infinities.
        let is_wild = dtype.is_float() && tensor.to_f32().iter().any(|&x| x.is_nan() || x == f32::INFINITY);
        is_wild.then(|| {
            Error::input("int8.samples", format!("the sample for `{name}` holds NaN or infinity")).help("leave it out")
        })
    }))
}

impl Builder {
    /// As [`Calibrator::new`], with this builder's threads and instruction set.
    pub fn calibrator(&self, network: &Network) -> Result<Calibrator> {
        self.check()?;
        let original = network.graph();
        if original.is_quantised() {
            return Err(in_file(super::has_own_scales(), &network.path));
        }
        // No layers are fused, since a cache names the tensors between them too.
        let graph = tenon_opt::fold_constants(original)?;
        let (plan, executor) = self.fp32_executor(&graph).map_err(|error| in_file(error, &network.path))?;
        let mut tensors = tenon_quant::source_tensors(original);
        let producers = graph.producers();
        tensors.retain(|(_, id)| producers[id.0].is_some() || graph.inputs.contains(id));
        let histograms = tensors.iter().map(|(_, id)| (*id, Histogram::default())).collect();
        Ok(Calibrator { inputs: network.inputs(), tensors, histograms, plan, executor, samples: 0 })
    }
}
