//! Checks a loadable against the layers that it was compiled from.
//!
//! A loadable shows only its outputs, where the roundings of all its layers have added up. So each output may be off
//! by a fixed tolerance, plus a multiple of the error of the same layers rounded in the same places on the CPU. If it is
//! off by more, or that bound is too loose to say much, the layers are compiled and checked one by one, which tells a
//! faulty layer from a sensitive network.

use tenon_ir::{DType, Error, ErrorKind, Graph, Result, Scalar, Tensor, ValueId};
use tenon_runtime::Precision;
use tenon_runtime::self_test::{SelfTest, seeded_tensor};

use super::rounding::with_table_errors;
use super::runs::{before_passes, cut};
use super::{Compiler, Loadable, Values};

/// Of the relative L2 error.
pub const TOLERANCE: f64 = 1e-2;
/// Two ways of rounding in the same places give errors of one size, but not the same errors.
const NOISE_MARGIN: f64 = 3.0;
/// An output that may be off by more than this could hide a faulty layer.
const TELLING_BOUND: f64 = 0.1;
/// INT8 inputs span this many steps each way. Noise over the whole grid would saturate layers that were calibrated
/// on smooth pictures.
const INPUT_STEPS: f64 = 32.0;

pub struct Tester<'a> {
    /// The whole network, before any pass.
    pub original: &'a Graph,
    pub compiler: &'a Compiler,
    pub seed: u64,
    pub threads: usize,
    pub exact: bool,
    /// Runs a graph in FP32. If the flag is set, it first checks that run against the reference.
    pub compute: &'a dyn Fn(&Graph, &Values, bool) -> Result<Values>,
    /// [`Loadable::compile`], unless a test of this one spoils it.
    pub compile: &'a dyn Fn(&Graph) -> Result<Loadable>,
}

/// One output. Distances are L2 norms over the elements that are finite in FP32.
struct Outcome {
    value: ValueId,
    error: f64,
    norm: f64,
    /// What one step of error in every element amounts to.
    resolution: f64,
    /// The error that rounding alone is known to cause.
    noise: f64,
    overflows: bool,
}

impl Outcome {
    fn allowed(&self) -> f64 {
        TOLERANCE * self.norm + NOISE_MARGIN * self.noise + self.resolution
    }

    fn passes(&self) -> bool {
        self.error <= self.allowed()
    }

    fn relative(&self, distance: f64) -> f64 {
        if distance == 0.0 { 0.0 } else { distance / self.norm.max(self.resolution) }
    }

    fn add_noise(&mut self, rounded: &Values, expected: &Values) {
        match distance(&rounded[&self.value], &expected[&self.value]) {
            noise if noise.is_finite() => self.noise = self.noise.max(noise),
            _ => self.overflows = true,
        }
    }

    fn fault(&self, graph: &Graph) -> Error {
        let (name, error, allowed) =
            (&graph[self.value].name, self.relative(self.error), self.relative(self.allowed()));
        match self.overflows {
            true => Error::new(ErrorKind::Mismatch, "self-test.overflow", format!("`{name}` overflows FP16 on the test input"))
                .help("use INT8, keep the layer off the DLA with --layer-device, or add --no-self-test if real inputs stay in range"),
            false => {
                let message = format!("on the DLA, `{name}` is off by {error:.1e}, and rounding explains only {allowed:.1e}");
                Error::new(ErrorKind::Mismatch, "self-test.mismatch", message)
                    .help("this is a fault in tenon; please report it, and meanwhile keep the layer off the DLA with --layer-device")
            }
        }
    }
}

fn distance(actual: &Tensor, expected: &Tensor) -> f64 {
    let (actual, expected) = (actual.to_f32(), expected.to_f32());
    let pairs = actual.iter().zip(expected.iter()).filter(|(_, expected)| expected.is_finite());
    let squares: f64 = pairs.map(|(&actual, &expected)| (f64::from(actual) - f64::from(expected)).powi(2)).sum();
    if squares.is_nan() { f64::INFINITY } else { squares.sqrt() }
}

impl Tester<'_> {
    pub fn test(&self, part: &Graph, loadable: &Loadable) -> Result<SelfTest> {
        let inputs = self.inputs(part, loadable);
        let unfused = before_passes(self.original, part);
        let expected = (self.compute)(unfused.as_ref().unwrap_or(part), &inputs, true)?;
        let (mut outcomes, _) = self.compare(part, loadable, &inputs, &expected)?;
        let mut summary = SelfTest::default();
        if !outcomes.iter().all(|outcome| outcome.passes() && outcome.relative(outcome.allowed()) <= TELLING_BOUND) {
            let stepwise = self.test_each_node(part, inputs.clone())?;
            part.nodes.iter().for_each(|node| summary.add(SelfTest::of_tensor(part[node.output].ty.elements(), 0.0)));
            outcomes.iter_mut().for_each(|outcome| outcome.add_noise(&stepwise, &expected));
        }
        if let Some(failure) = outcomes.iter().find(|outcome| !outcome.passes()) {
            return Err(self.blame(part, &inputs, failure));
        }
        for outcome in outcomes {
            summary.add(SelfTest::of_tensor(part[outcome.value].ty.elements(), outcome.relative(outcome.error)));
        }
        Ok(summary)
    }

    fn inputs(&self, part: &Graph, loadable: &Loadable) -> Values {
        let input = |&(id, step): &(ValueId, f32)| {
            let noise = seeded_tensor(&part[id].ty, self.seed.wrapping_add(id.0 as u64));
            let on_grid = |index| ((2.0 * noise.get(index).float() - 1.0) * INPUT_STEPS).round() * f64::from(step);
            match loadable.precision() {
                Precision::Int8 => (id, Tensor::from_fn(noise.ty().clone(), |index| Scalar::Float(on_grid(index)))),
                _ => (id, noise.cast(DType::F16).cast(noise.dtype())),
            }
        };
        loadable.stored().inputs.iter().map(input).collect()
    }

    /// Returns the loadable's outputs too.
    fn compare(
        &self,
        part: &Graph,
        loadable: &Loadable,
        inputs: &Values,
        expected: &Values,
    ) -> Result<(Vec<Outcome>, Values)> {
        let actual = loadable.session(self.exact, self.threads).run(inputs)?;
        let outcome = |&(value, step): &(ValueId, f32)| {
            let wanted = expected[&value].to_f32();
            let norm = wanted.iter().filter(|x| x.is_finite()).map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
            // The DLA flushes nothing, so FP16's finest step is that of its subnormal numbers.
            let step = f64::from(step) * if loadable.precision() == Precision::Int8 { 1.0 } else { 2f64.powi(-24) };
            let (error, resolution) =
                (distance(&actual[&value], &expected[&value]), step * (wanted.len() as f64).sqrt());
            Outcome { value, error, norm, resolution, noise: 0.0, overflows: false }
        };
        let mut outcomes: Vec<_> = loadable.stored().outputs.iter().map(outcome).collect();
        if !outcomes.iter().all(Outcome::passes) {
            let rounded = (self.compute)(&self.compiler.with_roundings(&with_table_errors(part)?)?, inputs, false)?;
            outcomes.iter_mut().for_each(|outcome| outcome.add_noise(&rounded, expected));
        }
        Ok((outcomes, actual))
    }

    /// Compiles some of a part's nodes by themselves.
    fn try_nodes(&self, part: &Graph, positions: &[usize], inputs: &Values) -> Result<(Option<Error>, Values)> {
        let piece = cut(part, positions);
        let expected = (self.compute)(&piece, inputs, false)?;
        // A tensor that the compiler fuses away need not be fit to be an output.
        let Ok(loadable) = (self.compile)(&piece) else { return Ok((None, expected)) };
        let (outcomes, actual) = self.compare(&piece, &loadable, inputs, &expected)?;
        let last = &part.nodes[positions[positions.len() - 1]];
        let fault = outcomes.iter().find(|outcome| !outcome.passes()).map(|outcome| outcome.fault(part));
        Ok((fault.map(|fault| fault.layer(part.layer_name(last))), actual))
    }

    /// Each reads what the DLA made of the earlier ones, so an error shows where it is made. Returns every result.
    fn test_each_node(&self, part: &Graph, mut values: Values) -> Result<Values> {
        for position in 0..part.nodes.len() {
            let (fault, results) = self.try_nodes(part, &[position], &values)?;
            Error::all(fault)?;
            values.extend(results);
        }
        Ok(values)
    }

    /// Where each layer is right by itself, names the one with which a loadable first goes wrong.
    fn blame(&self, part: &Graph, inputs: &Values, failure: &Outcome) -> Error {
        let positions = Vec::from_iter(0..part.nodes.len());
        let fault = |last: usize| self.try_nodes(part, &positions[..=last], inputs).ok()?.0;
        let first_bad = positions.partition_point(|&last| fault(last).is_none());
        positions.get(first_bad).and_then(|&last| fault(last)).unwrap_or_else(|| {
            let [first, last] = [0, positions.len() - 1].map(|position| part.layer_name(&part.nodes[position]));
            let error = failure.relative(failure.error);
            let message = format!(
                "the loadable that runs from here to `{last}` is off by {error:.1e}, but is right when compiled again"
            );
            Error::new(ErrorKind::Mismatch, "self-test.mismatch", message).layer(first).help("build the engine again")
        })
    }
}

#[cfg(test)]
mod tests {
    use tenon_ir::text;
    use tenon_loadable::Config;
    use tenon_nvdla::Options;

    use super::*;

    const NETWORK: &str = "%x = input : f32[1,2,6,6]
        %w = const 0.9 0.2 -0.3 0.8 : f32[2,2,1,1]
        %b = const 0.1 0.2 : f32[2]
        %first = conv(window:(kernel:(1,1))) %x %w %b
        %second = conv(window:(kernel:(1,1))) %first %w %b
        %pool = pool(kind:max,window:(kernel:(2,2))) %second
        %last = conv(window:(kernel:(1,1))) %pool %w %b
        output \"last\" %last";

    fn by_reference(graph: &Graph, values: &Values, _: bool) -> Result<Values> {
        let inputs: Vec<_> = graph.inputs.iter().map(|id| values[id].clone()).collect();
        Ok(graph.outputs.iter().map(|output| output.value).zip(tenon_reference::run(graph, &inputs)?).collect())
    }

    /// With a compiler that spoils the weights of `second` in any part of at least `nodes` nodes.
    fn test(step: Option<f32>, nodes: usize) -> Result<SelfTest> {
        let graph = text::parse(NETWORK).unwrap();
        let tensors = tenon_quant::source_tensors(&graph);
        let scales = step.map(|step| tensors.iter().map(|(name, _)| (name.clone(), step)).collect());
        let inner = tenon_nvdla::Compiler::new(&graph, &Options { config: Config::Full, scales, symmetric: false })?;
        let precision = if step.is_some() { Precision::Int8 } else { Precision::Fp16 };
        let compiler = Compiler { inner, config: Config::Full, precision };
        let compile = |part: &Graph| {
            let mut part = part.clone();
            if let Some(position) = part.nodes.iter().position(|node| part[node.output].name == "second")
                && part.nodes.len() >= nodes
            {
                let wrong = Tensor::new(&[2, 2, 1, 1], vec![0.9f32, -0.3, 0.2, 0.8])?;
                part.nodes[position].inputs[1] = part.add_constant("transposed", wrong);
            }
            Loadable::compile(&part, &compiler)
        };
        let tester = Tester {
            original: &graph,
            compiler: &compiler,
            seed: 1,
            threads: 1,
            exact: false,
            compute: &by_reference,
            compile: &compile,
        };
        tester.test(&graph, &compile(&graph)?)
    }

    #[test]
    fn a_faulty_compiler_is_caught_at_the_layer() {
        for step in [None, Some(1.0 / 64.0)] {
            assert!(test(step, usize::MAX).unwrap().tensors > 0);
            // The second fault shows only when layers are compiled together.
            for nodes in [1, 2] {
                let error = test(step, nodes).unwrap_err();
                assert_eq!(error.diagnostics()[0].layer.as_deref(), Some("second"), "{step:?}, {nodes}: {error}");
            }
        }
    }
}
