//! Finds the first layer at which an engine, or a run that was made elsewhere, goes wrong.
//!
//! ```
//! use tenon::compare::Recording;
//! use tenon::{Builder, DType, Definition, Op, Tensor};
//!
//! # fn main() -> tenon::Result<()> {
//! let mut net = Definition::new();
//! let x = net.input("x", DType::F32, &[1, 4])?;
//! let rectified = net.add("rectified", Op::new("Relu", &[x]))?;
//! let root = net.add("root", Op::new("Sqrt", &[rectified]))?;
//! net.output(root)?;
//! let (network, inputs) = (net.finish()?, [Tensor::new(&[1, 4], vec![-1f32, 1.0, 4.0, 9.0])?]);
//! assert!(Builder::new().build(&network)?.compare(&inputs)?.matches());
//!
//! // `Recording::file` reads such tensors from what trtexec or Polygraphy saved.
//! let elsewhere = Recording::new()
//!     .tensor("rectified", Tensor::new(&[1, 4], vec![0f32, 1.0, 4.0, 9.0])?)
//!     .tensor("root", Tensor::new(&[1, 4], vec![0f32, 1.0, 2.0, 4.5])?);
//! assert_eq!(network.compare_with(&inputs, &elsewhere)?.first_bad_layer(), Some("root"));
//! # Ok(())
//! # }
//! ```

use tenon_compare::{Judge, Values};
use tenon_ir::{DType, Error, Graph, OperandForm, Result, Tensor, format_shape, results};
use tenon_runtime::self_test::{self, Recipe};
use tenon_runtime::{Precision, Variant, trace};

pub use tenon_compare::{Comparison, Fault, OutputError, RawLayout, Recording, Step, Symptom};

use crate::int8::Scales;
use crate::parts::PartsRunner;
use crate::{Builder, Engine, Network, Port};

impl Engine {
    /// Runs the engine as it is on one tensor for each input, and keeps every tensor between its steps that has a name
    /// in the model. Of a DLA's loadable, only the outputs can be seen.
    pub fn record(&self, inputs: &[Tensor]) -> Result<Recording> {
        let variant = variant_for(&self.durable().variants, inputs)?;
        let values = self.trace(variant, inputs)?;
        let results = self.results(variant, &values)?;
        let recording = Recording::of_run(self.original(variant), self.graph(variant), &values, &results);
        Ok(recording.precision(self.lowest_precision()).scales(self.scales()))
    }

    /// Runs the engine as it is on one tensor for each input, and judges each of its steps against the reference.
    pub fn compare(&self, inputs: &[Tensor]) -> Result<Comparison> {
        let variant = variant_for(&self.durable().variants, inputs)?;
        let values = self.trace(variant, inputs)?;
        let (graph, builder) =
            (tenon_opt::fold_constants(self.graph(variant))?, Builder::new().threads(self.threads()));
        // Off the DLA, the graph itself says where INT8 rounds.
        let is_traced = self.chains().is_empty();
        let precision = match self.uses(Precision::Fp16) {
            _ if !is_traced => self.lowest_precision(),
            _ if self.uses(Precision::Bf16) => Precision::Bf16,
            true => Precision::Fp16,
            false => Precision::Fp32,
        };
        let compute = |graph: &Graph, inputs: &[Tensor], is_checked| builder.compute(graph, inputs, is_checked);
        let judge = Judge { graph: &graph, precision, is_traced, scales: &self.scales(), compute: &compute };
        let mut comparison = judge.compare(inputs, &values)?;

        let original = tenon_opt::fold_constants(self.original(variant))?;
        let whole = Judge { graph: &original, precision: self.lowest_precision(), ..judge };
        let results = self.results(variant, &values)?;
        comparison.outputs = whole.output_errors(&Vec::from_iter(results.iter().map(Some)), &whole.results(inputs)?);
        Ok(comparison)
    }

    /// As [`Network::compare_with`], but [`Comparison::outputs`] are measured from this engine's.
    pub fn compare_with(&self, inputs: &[Tensor], other: &Recording) -> Result<Comparison> {
        compare_with(&self.durable().variants, inputs, other, Some(self))
    }

    fn uses(&self, precision: Precision) -> bool {
        self.durable().layer_precisions.uses(precision, self.durable().precision)
    }

    fn lowest_precision(&self) -> Precision {
        [Precision::Int8, Precision::Bf16, Precision::Fp16]
            .into_iter()
            .find(|&precision| self.uses(precision))
            .unwrap_or_default()
    }

    fn scales(&self) -> Scales {
        self.durable().scales.clone().into_iter().collect()
    }

    fn trace(&self, variant: usize, inputs: &[Tensor]) -> Result<Values> {
        let graph = self.graph(variant);
        if let Some((plan, mut executor)) = self.stepper(variant)? {
            return trace::run(graph, plan, &mut *executor, inputs);
        }
        if let Some(mut parts) = PartsRunner::new(self, variant)? {
            return parts.trace(inputs.to_vec());
        }
        let mut exposed = graph.clone();
        graph.nodes.iter().for_each(|node| exposed.add_output("", node.output));
        let computed =
            exposed.outputs.iter().map(|output| output.value).zip(tenon_reference::run_raw(&exposed, inputs)?);
        Ok(graph.inputs.iter().copied().zip(inputs.iter().cloned()).chain(computed).collect())
    }

    /// As the user sees them.
    fn results(&self, variant: usize, values: &Values) -> Result<Vec<Tensor>> {
        let graph = self.chains().get(variant).map_or(self.graph(variant), |chain| chain.graph());
        let find =
            |id| values.get(&id).or(graph.constant(id)).ok_or_else(|| Error::internal("an output was not traced"));
        let outputs = graph.outputs.iter().map(|output| find(output.value)).collect::<Result<Vec<_>>>()?;
        results::check(graph, |index| outputs[index].bytes())?;
        Ok(graph.results().map(|(index, _)| results::trimmed(graph, index, |index| outputs[index].bytes())).collect())
    }
}

impl Network {
    /// Judges each step of a run that was made elsewhere against the reference. `inputs` are those of that run.
    pub fn compare_with(&self, inputs: &[Tensor], other: &Recording) -> Result<Comparison> {
        compare_with(&self.variants, inputs, other, None)
    }
}

fn compare_with(
    variants: &[Variant],
    inputs: &[Tensor],
    other: &Recording,
    engine: Option<&Engine>,
) -> Result<Comparison> {
    let graph = tenon_opt::fold_constants(&variants[variant_for(variants, inputs)?].graph)?;
    let builder = engine.iter().fold(Builder::new(), |builder, engine| builder.threads(engine.threads()));
    let compute = |graph: &Graph, inputs: &[Tensor], is_checked| builder.compute(graph, inputs, is_checked);
    let ((precision, scales), (seen, notices)) = (other.rounding(), other.bind(&graph)?);
    // Other runtimes compute a model in the types that it declares.
    let mut results = graph.source.layers.iter().flat_map(|layer| &layer.outputs);
    let is_half =
        results.any(|it| it.form == OperandForm::Tensor && it.ty.as_ref().is_some_and(|ty| ty.dtype == DType::F16));
    let precision = if is_half && precision == Precision::Fp32 { Precision::Fp16 } else { precision };
    let judge = Judge { graph: &graph, precision, is_traced: false, scales, compute: &compute };
    let mut comparison = judge.compare(inputs, &seen)?;
    let expected = engine.map_or_else(|| judge.results(inputs), |engine| engine.context()?.infer(inputs))?;
    let actual: Vec<_> = graph.results().map(|(_, output)| seen.get(&output.value)).collect();
    comparison.outputs = judge.output_errors(&actual, &expected);
    comparison.notices.extend(notices);
    Ok(comparison)
}

fn variant_for(variants: &[Variant], inputs: &[Tensor]) -> Result<usize> {
    let given: Vec<_> = inputs.iter().map(Tensor::ty).collect();
    variants.iter().position(|it| it.graph.types(&it.graph.inputs) == given).ok_or_else(|| {
        let port = |port: &Port| format!("`{}` {} {}", port.name, port.dtype, format_shape(&port.shape));
        let ports: Vec<_> = Port::inputs(&variants[0].graph).iter().map(port).collect();
        Error::input("input.shape", "no plan takes inputs of exactly these types and shapes")
            .help(format!("give {}; a batch that is padded to a larger one cannot be looked into", ports.join(", ")))
    })
}

impl Builder {
    /// The reference interpreter would take minutes over whole tensors. So the CPU's kernels stand in for it, on the
    /// unfused layers, and the self-test ties them to it.
    #[doc(hidden)]
    pub fn compute(&self, graph: &Graph, inputs: &[Tensor], is_checked: bool) -> Result<Vec<Tensor>> {
        // The reference has every operator, but needs no less memory or time.
        let lacks_kernel = |error: &Error| error.diagnostics().iter().all(|fault| fault.code.starts_with("plan."));
        let (plan, mut executor) = match self.fp32_executor(graph) {
            Err(refusal) if lacks_kernel(&refusal) => return tenon_reference::run_raw(graph, inputs),
            planned => planned?,
        };
        if is_checked {
            self_test::run(graph, &plan, &mut *executor, Recipe::default(), &|_| {})?;
        }
        inputs.iter().enumerate().for_each(|(index, input)| executor.input_mut(index).copy_from_slice(input.bytes()));
        executor.run()?;
        let types = graph.outputs.iter().map(|output| &graph[output.value].ty).enumerate();
        types.map(|(index, ty)| Tensor::from_bytes(ty.dtype, &ty.shape, executor.output(index).to_vec())).collect()
    }
}
