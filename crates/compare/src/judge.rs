//! Judges every step, and explains the first that fails.

use std::collections::HashMap;

use tenon_ir::{Graph, Node, Op, Result, Tensor, Unary, ValueId, format_shape, list_names};
use tenon_quant::Scales;
use tenon_runtime::Precision;

use crate::cut::Cut;
use crate::measure::{Leeway, Measure, NOISE_MARGIN, Parts, extents};
use crate::narrow::{self, Ancestry, Nodes};
use crate::noise::{self, DRAWS, Noise};
use crate::symptoms::{self, ATOM_CHANNELS, Evidence};
use crate::{Comparison, Compute, Fault, OutputError, Step, Symptom, Values, detections};

/// A step that may be off by more than this could hide a fault.
const TELLING_BOUND: f64 = 0.3;
/// In steps of a grid. Rounding to the nearest leaves 0.29, and truncating 0.58.
const GRID_ERROR: f64 = 0.6;
/// Other runtimes take a sigmoid as a half plus a curve, so its tail is only as fine as FP32 is near 1.
const SIGMOID_ERROR: f64 = 2.0 * f32::EPSILON as f64;

pub struct Judge<'a> {
    /// What the run should compute, with its constants folded.
    pub graph: &'a Graph,
    /// Of the roundings that `graph` does not spell out.
    pub precision: Precision,
    /// Whether the run is tenon's own on a CPU or a GPU. Its sums then have 32 bits, and its tensors their full size.
    pub is_traced: bool,
    pub scales: &'a Scales,
    pub compute: Compute<'a>,
}

enum Gauge {
    Real(Box<Measure>),
    /// For integers, detections, and results whose sizes differ.
    Share {
        error: f64,
        tolerance: f64,
        noise: f64,
    },
}

impl Gauge {
    fn passes(&self) -> bool {
        let [error, allowed] = self.figures();
        if let Self::Real(measure) = self { measure.passes() } else { error <= allowed }
    }

    /// The error, and what is allowed.
    fn figures(&self) -> [f64; 2] {
        match self {
            Self::Real(measure) => measure.relative(),
            Self::Share { error, tolerance, noise } => [*error, tolerance + NOISE_MARGIN * noise],
        }
    }
}

struct Trial<'a> {
    value: ValueId,
    actual: &'a Tensor,
    expected: Tensor,
    gauge: Gauge,
    /// It is wrong in a way that no noise excuses.
    is_condemned: bool,
}

impl Trial<'_> {
    fn passes(&self) -> bool {
        !self.is_condemned && self.gauge.passes()
    }
}

impl Judge<'_> {
    /// `seen` has the tensors of the run, and may have its own copies of the inputs.
    pub fn compare(&self, inputs: &[Tensor], seen: &Values) -> Result<Comparison> {
        let graph = self.graph;
        let mut known: Values = graph.inputs.iter().copied().zip(inputs.iter().cloned()).collect();
        let copies = graph.inputs.iter().zip(inputs).filter(|(id, _)| !self.is_traced && seen.contains_key(id));
        let (mut judged, mut expected): (Vec<_>, Vec<_>) = copies.map(|(id, input)| (*id, input.clone())).unzip();
        // A custom layer's result is packed bytes, and is judged as it is unpacked.
        let computed = graph.nodes.iter().filter(|node| !matches!(node.op, Op::Custom(_))).map(|node| node.output);
        judged.extend(computed.filter(|id| seen.contains_key(id)));
        known.extend(judged.iter().map(|id| (*id, seen[id].clone())));
        expected.extend(Cut::new(graph, &known, &judged[expected.len()..], !self.is_traced)?.run(self.compute, true)?);

        let (named, grids, ancestry) = (self.named(), graph.grids(), Ancestry::new(graph, &known));
        let trial = |(value, expected): (ValueId, Tensor)| {
            let actual = &seen[&value];
            let (grid, scale) = (grids[value.0].map(|grid| grid.step), named.get(&value).copied().flatten());
            let mut leeway = self.leeway(actual, &expected, grid, scale);
            if !self.is_traced && ancestry.last_nodes(value).any(|node| node.op == Op::Unary(Unary::Sigmoid)) {
                leeway.resolution += SIGMOID_ERROR;
            }
            let parts = ancestry.producer(value).and_then(|node| self.parts(node, expected.shape()));
            let is_condemned = self.holds_detections(value)
                && detections::variances_as_boxes(graph, actual, &expected, self.precision).is_some();
            Trial { value, actual, gauge: self.gauge(value, actual, &expected, leeway, parts), expected, is_condemned }
        };
        let mut trials: Vec<_> = judged.into_iter().zip(expected).map(trial).collect();
        self.measure_noise(&mut trials, &known, &named)?;

        let step = |trial: &Trial<'_>| {
            let (tensor, [error, allowed]) = (self.name(trial.value), trial.gauge.figures());
            let layers = Some(ancestry.layers(&ancestry.step(trial.value))).filter(|layers| !layers.is_empty());
            Step {
                layers: layers.unwrap_or_else(|| vec![tensor.clone()]),
                tensor,
                error,
                allowed,
                passes: trial.passes(),
            }
        };
        let steps: Vec<_> = trials.iter().map(step).collect();
        let loose = steps.iter().filter(|step| step.passes && step.allowed > TELLING_BOUND && step.error > 0.0);
        let loose: Vec<_> = loose.map(|step| step.tensor.clone()).collect();
        let holds_nan = |trial: &&Trial<'_>| trial.passes() && trial.expected.scalars().any(|it| it.float().is_nan());
        let with_nan: Vec<_> = trials.iter().filter(holds_nan).map(|trial| self.name(trial.value)).collect();
        let doubts = [(loose, "rounding alone can move", " by over 30%"), (with_nan, "both sides have NaN in", "")];
        let notices = doubts.into_iter().filter(|(names, ..)| !names.is_empty()).map(|(names, before, after)| {
            format!("{before} {}{after}, so a fault could hide there", list_names(&names, "tensor"))
        });
        let first_bad = trials.iter().find(|trial| !trial.passes());
        let fault = first_bad.map(|trial| self.explain(trial, &trials, &known)).transpose()?;
        Ok(Comparison {
            steps,
            fault,
            outputs: Vec::new(),
            notices: notices.collect(),
            written_layers: graph.source.layers.clone(),
        })
    }

    /// The results of the whole network, as a user sees them.
    pub fn results(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let known = self.graph.inputs.iter().copied().zip(inputs.iter().cloned()).collect();
        let mut wanted: Vec<_> = self.graph.results().map(|(_, output)| output.value).collect();
        let order = wanted.clone();
        wanted.sort_unstable();
        wanted.dedup();
        let results: Values = wanted
            .iter()
            .copied()
            .zip(Cut::new(self.graph, &known, &wanted, true)?.run(self.compute, false)?)
            .collect();
        Ok(order.iter().map(|id| results[id].clone()).collect())
    }

    /// Both have an entry for each of the network's results.
    pub fn output_errors(&self, actual: &[Option<&Tensor>], expected: &[Tensor]) -> Vec<OutputError> {
        let error = |value, actual: &Tensor, expected: &Tensor| match expected.dtype().is_float() {
            _ if detections::holds_detections(self.graph, value) => {
                detections::unpaired_share(actual, expected, self.precision)
            }
            true => tenon_reference::relative_error(actual, expected),
            false => self.share(value, actual, expected),
        };
        let all = self.graph.results().zip(actual).zip(expected);
        all.filter_map(|(((_, output), actual), expected)| {
            let (name, actual, expected) = (output.name.clone(), (*actual)?.clone(), expected.clone());
            Some(OutputError { name, error: error(output.value, &actual, &expected), expected, actual })
        })
        .collect()
    }

    fn name(&self, value: ValueId) -> String {
        let output = self.graph.results().find(|(_, output)| output.value == value);
        let name = output.map_or(&self.graph[value].name, |(_, output)| &output.name);
        name.trim_end_matches(crate::recording::ROUNDED).into()
    }

    fn named(&self) -> HashMap<ValueId, Option<f32>> {
        let mut named = HashMap::new();
        for (name, id) in tenon_quant::source_tensors(self.graph) {
            let scale: &mut Option<f32> = named.entry(id).or_default();
            *scale = scale.or(self.scales.get(&name));
        }
        named
    }

    fn holds_detections(&self, value: ValueId) -> bool {
        !self.is_traced && detections::holds_detections(self.graph, value)
    }

    fn tolerance(&self) -> f64 {
        match self.precision {
            Precision::Fp32 => Precision::Fp32.tolerance(),
            precision if self.is_traced => precision.tolerance(),
            // A DLA takes curves from tables, and a GPU's libraries may sum in FP16.
            precision => precision.tolerance().max(1e-2),
        }
    }

    /// `grid` is the step that the graph gives the tensor, and `scale` the one that a cache does.
    fn leeway(&self, actual: &Tensor, expected: &Tensor, grid: Option<f32>, scale: Option<f32>) -> Leeway {
        let (mut step, mut limits) = (grid, [f32::NEG_INFINITY, f32::INFINITY]);
        if grid.is_none() && self.precision == Precision::Int8 {
            let values = actual.to_f32();
            let shown = noise::grid_step(&values);
            step = shown.or(scale).or_else(|| Some(noise::peak(&expected.to_f32()) / 127.0));
            let (low, high) = values.iter().fold((0f32, 0f32), |(low, high), &x| (low.min(x), high.max(x)));
            // Saturation is the scale's doing, and no fault.
            let saturates = |end: f32| shown.or(scale).is_some_and(|step| (126.5..256.5).contains(&(end.abs() / step)));
            limits = [if saturates(low) { low } else { limits[0] }, if saturates(high) { high } else { limits[1] }];
        }
        let underflow = if self.precision == Precision::Fp32 { 1e-30 } else { 2f64.powi(-24) };
        Leeway {
            tolerance: self.tolerance(),
            resolution: underflow + GRID_ERROR * f64::from(step.unwrap_or(0.0)),
            limits,
        }
    }

    fn parts(&self, node: &Node, shape: &[usize]) -> Option<Parts> {
        let Op::Concat { axis } = node.op else { return None };
        Parts::new(shape, axis, node.inputs.iter().map(|&id| self.graph.shape(id)[axis]).collect())
    }

    fn gauge(&self, value: ValueId, actual: &Tensor, expected: &Tensor, leeway: Leeway, parts: Option<Parts>) -> Gauge {
        let tolerance = match self.holds_detections(value) {
            true => detections::leeway(self.precision).1,
            false if expected.dtype().is_float() && actual.shape() == expected.shape() => {
                return Gauge::Real(Measure::new(actual, expected, leeway, parts).into());
            }
            // A near tie can fall either way, however small the error.
            false => leeway.tolerance,
        };
        Gauge::Share { error: self.share(value, actual, expected), tolerance, noise: 0.0 }
    }

    fn share(&self, value: ValueId, actual: &Tensor, expected: &Tensor) -> f64 {
        if self.holds_detections(value) {
            return detections::unpaired_share(actual, expected, self.precision);
        }
        if actual.shape() != expected.shape() {
            return 1.0;
        }
        let differing = actual
            .scalars()
            .zip(expected.scalars())
            .filter(|(a, b)| !expected.dtype().is_float() && a.int() != b.int());
        differing.count() as f64 / expected.scalars().len().max(1) as f64
    }

    /// Only for the steps that need the excuse.
    fn measure_noise(
        &self,
        trials: &mut [Trial<'_>],
        known: &Values,
        named: &HashMap<ValueId, Option<f32>>,
    ) -> Result<()> {
        let is_doubtful = |trial: &&mut Trial<'_>| !trial.gauge.passes() && !self.graph.inputs.contains(&trial.value);
        let mut doubtful: Vec<_> = trials.iter_mut().filter(is_doubtful).collect();
        let wanted: Vec<_> = doubtful.iter().map(|trial| trial.value).collect();
        let cut = Cut::new(self.graph, known, &wanted, !self.is_traced)?;
        let noise = Noise::new(&cut, self.precision, named, self.compute)?;
        for draw in 0..DRAWS {
            if doubtful.iter().all(|trial| trial.gauge.passes()) {
                break;
            }
            for (trial, noisy) in doubtful.iter_mut().zip(noise.draw(draw)?.run(self.compute, false)?) {
                match &mut trial.gauge {
                    Gauge::Real(_) if noisy.shape() != trial.expected.shape() => {}
                    Gauge::Real(measure) => measure.add_noise(&noisy, &trial.expected),
                    Gauge::Share { noise, .. } => *noise = noise.max(self.share(trial.value, &noisy, &trial.expected)),
                }
            }
        }
        Ok(())
    }

    fn explain(&self, bad: &Trial<'_>, trials: &[Trial<'_>], known: &Values) -> Result<Fault> {
        let (graph, ancestry, tensor) = (self.graph, Ancestry::new(self.graph, known), self.name(bad.value));
        let mut nodes = ancestry.step(bad.value);
        let mut symptoms = self.describe(bad, known)?;
        if let Some((symptom, reader)) = self.misread_input(bad, &nodes, known)? {
            (symptoms, nodes) = (vec![symptom], Nodes::from([reader]));
        }
        // Layers that two steps share are cleared by a step that passes, and suspected the more if it fails too.
        for other in trials.iter().filter(|other| other.gauge.figures()[1] <= TELLING_BOUND) {
            let (shared, fails) = (ancestry.step(other.value), !other.passes());
            // A small error may be within what a longer or coarser step is allowed.
            if fails || other.gauge.figures()[1] < bad.gauge.figures()[0] / 10.0 {
                narrow::keep(&mut nodes, |position| shared.contains(position) == fails);
            }
        }
        if let Some(at) = symptoms.iter().position(|symptom| symptom.kind == "channels") {
            let last = ancestry.after_last_mixing(bad.value);
            narrow::keep(&mut nodes, |position| last.contains(position));
            let deconvolves = nodes.iter().any(|&position| matches!(graph.nodes[position].op.inner(), Op::Deconv(_)));
            if deconvolves && symptoms[at].positions.iter().copied().eq(ATOM_CHANNELS..extents(bad.actual.shape())[0]) {
                let message = "a DLA is reported to lose a deconvolution's channels past 16; `tenon fit` splits the layers at risk";
                symptoms.insert(at + 1, Symptom::new("past-16", message));
            }
        }
        let suspects = match symptoms[0].kind {
            "priors" => detections::prior_layers(graph),
            _ if nodes.is_empty() => {
                symptoms.insert(
                    0,
                    Symptom::new("input", "the other side was given another input, so its outputs must differ"),
                );
                vec![tensor.clone()]
            }
            _ => ancestry.layers(&nodes),
        };
        Ok(Fault { tensor, suspects, symptoms, expected: bad.expected.clone(), actual: bad.actual.clone() })
    }

    fn describe(
        &self,
        Trial { value, actual, expected, gauge, .. }: &Trial<'_>,
        known: &Values,
    ) -> Result<Vec<Symptom>> {
        Ok(match gauge {
            Gauge::Real(measure) => {
                let (shape, actual, expected) = (actual.shape(), &*actual.to_f32(), &*expected.to_f32());
                let evidence = Evidence { measure, actual, expected, shape, precision: self.precision };
                [evidence.describe(), vec![evidence.worst_element()]].concat()
            }
            _ if self.holds_detections(*value) => {
                let priors = detections::priors(self.graph, known, self.compute)?;
                detections::describe(self.graph, actual, expected, &priors, self.precision)
            }
            _ if actual.shape() != expected.shape() => {
                let [actual, expected] = [actual.shape(), expected.shape()].map(format_shape);
                vec![Symptom::new("count", format!("the shape is {actual}, and should be {expected}"))]
            }
            Gauge::Share { error, .. } => {
                vec![Symptom::new("integers", format!("{:.1}% of the integers differ", 100.0 * error))]
            }
        })
    }

    /// Computes the step again on its input as it is commonly misread. Returns the node that reads that input too.
    fn misread_input(&self, bad: &Trial<'_>, nodes: &Nodes, known: &Values) -> Result<Option<(Symptom, usize)>> {
        let Gauge::Real(measure) = &bad.gauge else { return Ok(None) };
        for id in Ancestry::new(self.graph, known).sources(nodes).into_iter().take(2) {
            let (input, name) = (&known[&id], self.name(id));
            let (guess, symptom) = match *input.shape() {
                _ if !input.dtype().is_float() => continue,
                [_, 3, _, _] => {
                    let message =
                        format!("this is the result for `{name}` with its channels reversed: RGB and BGR are mixed up");
                    (symptoms::reversed_channels(input), Symptom::new("channel-order", message))
                }
                [_, channels, rows, columns] if channels > ATOM_CHANNELS => {
                    let mut values = input.to_f32().into_owned();
                    values
                        .chunks_mut((channels * rows * columns).max(1))
                        .for_each(|it| it[ATOM_CHANNELS * rows * columns..].fill(0.0));
                    let message = format!("this is the result for `{name}` with its channels past 16 lost");
                    (
                        values,
                        Symptom { positions: (ATOM_CHANNELS..channels).collect(), ..Symptom::new("past-16", message) },
                    )
                }
                _ => continue,
            };
            let mut misread = known.clone();
            misread.insert(id, Tensor::new(input.shape(), guess)?.cast(input.dtype()));
            let result =
                Cut::new(self.graph, &misread, &[bad.value], !self.is_traced)?.run(self.compute, false)?.remove(0);
            if result.shape() == bad.actual.shape() && measure.is_explained_by(&bad.actual.to_f32(), &result.to_f32()) {
                let reader = nodes.iter().find(|&&position| self.graph.nodes[position].inputs.contains(&id));
                return Ok(reader.map(|&reader| (symptom, reader)));
            }
        }
        Ok(None)
    }
}
