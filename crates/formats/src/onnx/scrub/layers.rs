//! Constants that belong together: those that set the size of a layer's output, and the scales of a quantised one.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::flow::{Flow, Step};
use crate::scrub::{QuantisedBias, WeightedLayer};

pub struct Links<'a> {
    flow: &'a Flow,
    producers: HashMap<usize, &'a Step>,
    constants: HashMap<usize, usize>,
}

impl<'a> Links<'a> {
    pub fn new(flow: &'a Flow) -> Self {
        let producers =
            flow.steps.iter().flat_map(|step| step.outputs.iter().map(move |&value| (value, step))).collect();
        Self { flow, producers, constants: flow.constants.iter().copied().zip(0..).collect() }
    }

    /// The constant that an operand is, perhaps in another shape or type.
    fn constant(&self, step: &Step, operand: usize) -> Option<usize> {
        // Bounded, since a damaged graph may have a cycle.
        const MOST_STEPS: usize = 8;
        let source = |value: &usize| {
            let rearranges =
                |step: &&&Step| matches!(&*step.op, "Identity" | "Cast" | "Transpose" | "Reshape" | "Unsqueeze");
            self.producers.get(value).filter(rearranges)?.inputs.first().copied()
        };
        let chain = std::iter::successors(step.inputs.get(operand).copied(), source);
        chain.take(MOST_STEPS).find_map(|value| self.constants.get(&value).copied())
    }

    /// In running order. `is_free` says which constants may be scaled.
    pub fn weighted_layers(&self, is_free: impl Fn(usize) -> bool) -> Vec<WeightedLayer> {
        let (mut layers, mut taken) = (Vec::new(), HashSet::new());
        let mut sources: HashMap<usize, BTreeSet<usize>> = HashMap::new();
        for step in self.flow.steps.iter().filter(|step| step.is_outermost && !step.outputs.is_empty()) {
            let op = step.op.as_str();
            let forgets_size = matches!(op, "Sigmoid" | "HardSigmoid" | "Tanh" | "Softmax" | "Shape")
                || (op.ends_with("Normalization") && op != "BatchNormalization");
            let read = step.inputs.iter().filter(|_| !forgets_size).filter_map(|value| sources.get(value));
            let mut reaching: BTreeSet<_> = read.flatten().copied().collect();
            let mut take = |operand| self.factor(step, operand).filter(|&found| is_free(found) && taken.insert(found));
            if matches!(op, "Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "BatchNormalization")
                && let Some(weights) = take(1)
            {
                let statistics = self.constant(step, 3).zip(self.constant(step, 4)).map(Into::into);
                let (output, sources) = (self.flow.names[step.outputs[0]].clone(), Vec::from_iter(reaching));
                reaching = BTreeSet::from([layers.len()]);
                layers.push(WeightedLayer { cut: output.clone(), output, sources, weights, bias: take(2), statistics });
            }
            sources.extend(step.outputs.iter().map(|&value| (value, reaching.clone())));
        }
        layers
    }

    /// The DequantizeLinear that gives an operand.
    fn dequantiser(&self, step: &Step, operand: usize) -> Option<&'a Step> {
        self.producers.get(step.inputs.get(operand)?).copied().filter(|step| step.op == "DequantizeLinear")
    }

    /// The constant to which an operand is proportional: itself or, if it is stored as integers, their scale.
    fn factor(&self, step: &Step, operand: usize) -> Option<usize> {
        match self.dequantiser(step, operand) {
            Some(dequantiser) => self.constant(dequantiser, 0).and(self.constant(dequantiser, 1)),
            None => self.constant(step, operand),
        }
    }

    pub fn quantised_biases(&self) -> Vec<QuantisedBias> {
        let bias = |step: &Step| {
            let scale = |operand| self.constant(self.dequantiser(step, operand)?, 1);
            let integers = self.constant(self.dequantiser(step, 2)?, 0)?;
            Some(QuantisedBias { integers, scale: scale(2)?, input_scale: scale(0)?, weight_scale: scale(1)? })
        };
        self.flow
            .steps
            .iter()
            .filter(|step| matches!(&*step.op, "Conv" | "ConvTranspose" | "Gemm"))
            .filter_map(bias)
            .collect()
    }
}
