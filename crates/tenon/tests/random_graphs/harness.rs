//! Runs one graph with every tactic of a back end, and compares it with the reference.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tenon_ir::{Graph, Node, Tensor, ValueId, text};
use tenon_runtime::range::{self, Peak};
use tenon_runtime::{Backend, Chosen, Executor, Layouts, Plan, Precision, View, lower, self_test};

use crate::generator::random_tensor;

/// Terms are near 1. A whole output that is smaller than this is what their cancelling left, and has their errors:
/// rounding one term to FP16 already uses up the tolerance at this norm.
const LEAST_NORM: f64 = 0.1;
/// Before the first buffer and after the last.
const GUARD_BYTES: usize = 4096;

pub struct Case {
    pub name: String,
    graph: Graph,
    optimised: Graph,
    input: Tensor,
    expected: Vec<Tensor>,
    /// For a quantised graph, whether the outputs must be the reference's to the bit. If not, only steps are judged.
    is_exact: Option<bool>,
}

impl Case {
    pub fn new(name: String, graph: Graph) -> Self {
        let input = random_tensor(&mut fastrand::Rng::with_seed(7), graph.shape(graph.inputs[0]), 1.5);
        let expected = tenon_reference::run(&graph, std::slice::from_ref(&input)).unwrap();
        Self { name, optimised: tenon_opt::optimise(&graph).unwrap(), graph, input, expected, is_exact: None }
    }

    /// `graph` is ready to be planned.
    pub fn quantised(name: String, graph: Graph) -> Self {
        // Multiples of 1/256 are ties on the grids whose steps are powers of two.
        let input = random_tensor(&mut fastrand::Rng::with_seed(7), graph.shape(graph.inputs[0]), 1.5);
        let input =
            Tensor::new(input.shape(), input.to_f32().iter().map(|x| (x * 256.0).round() / 256.0).collect()).unwrap();
        let expected = tenon_reference::run(&graph, std::slice::from_ref(&input)).unwrap();
        let is_exact = Some(graph.nodes.iter().all(Node::rounds_alike));
        Self { name, optimised: graph.clone(), graph, input, expected, is_exact }
    }

    fn assert_close(&self, outputs: &[Tensor], tolerance: f64, context: &str) {
        assert_eq!(outputs.len(), self.expected.len());
        for (index, (output, expected)) in outputs.iter().zip(&self.expected).enumerate() {
            let norm = expected.scalars().map(|x| x.float().powi(2)).sum::<f64>().sqrt();
            let share = if norm > 0.0 { (norm / LEAST_NORM).min(1.0) } else { 1.0 };
            let error = tenon_reference::relative_error(output, expected) * share;
            assert!(
                error <= tolerance,
                "{}: output {index} is off by {error:e} with {context}\n{}",
                self.name,
                text::print(&self.optimised, 0)
            );
        }
    }

    pub fn check_passes_and_text(&self) {
        let input = std::slice::from_ref(&self.input);
        self.assert_close(&tenon_reference::run(&self.optimised, input).unwrap(), 1e-5, "the passes");
        let printed = text::print(&self.optimised, usize::MAX);
        let parsed = text::parse(&printed).unwrap();
        assert_eq!(
            tenon_reference::run(&parsed, input).unwrap(),
            tenon_reference::run(&self.optimised, input).unwrap()
        );
    }

    pub fn plan(&self, backend: &dyn Backend, precision: Precision) -> Arc<Plan> {
        self.plan_with(backend.layouts(precision))
    }

    pub fn plan_with(&self, layouts: Layouts) -> Arc<Plan> {
        let precision = layouts.precision;
        // Claiming that some tensors are large must not change the answers.
        let claimed =
            (0..self.graph.values.len()).step_by(3).filter(|_| precision == Precision::Fp16 && self.is_exact.is_none());
        let peaks: Vec<_> = claimed.map(|id| Peak { value: ValueId(id), exponent: 13 + id as u8 % 2 }).collect();
        let shifts = range::shifts(&self.optimised, &peaks);
        let mut plan = lower(&self.optimised, layouts, &shifts, &Default::default()).unwrap();
        plan.buffers.iter_mut().for_each(|buffer| buffer.start += GUARD_BYTES);
        plan.arena_bytes += 2 * GUARD_BYTES;
        Arc::new(plan)
    }

    /// Shows that the guards work, by running plans in which one buffer lies a little off its place.
    pub fn check_guards(&self, backend: &dyn Backend) {
        let plan = self.plan(backend, Precision::Fp32);
        for (step, shift) in
            plan.steps.iter().flat_map(|step| [-1, 1].map(|way| (step, way * Plan::ALIGNMENT as isize)))
        {
            let mut moved = (*plan).clone();
            let start = &mut moved.buffers[step.output.buffer].start;
            *start = start.wrapping_add_signed(shift);
            let mut executor = backend.load(&[Chosen::best(moved)], &[]).unwrap().executor(1).unwrap();
            let fault = self.run_guarded(&plan, &mut *executor).unwrap_err();
            assert!(fault.contains("wrote outside"), "{fault}");
        }
    }

    /// Returns the names of the tactics that ran.
    pub fn check_every_tactic(&self, backend: &dyn Backend, precision: Precision) -> BTreeSet<String> {
        self.check_rounds(backend, precision, &self.plan(backend, precision), |rounds| 0..rounds)
    }

    /// Round `n` takes each step's `n`th tactic. `pick` is told how many rounds there are.
    pub fn check_rounds(
        &self,
        backend: &dyn Backend,
        precision: Precision,
        plan: &Arc<Plan>,
        pick: impl Fn(usize) -> Range<usize>,
    ) -> BTreeSet<String> {
        let tactics: Vec<_> = plan.steps.iter().map(|step| backend.tactics(step).unwrap()).collect();
        let chosen = |round: usize| {
            let choices = tactics.iter().map(|options| round.min(options.len() - 1)).collect();
            Chosen { plan: Arc::clone(plan), choices }
        };
        let rounds: Vec<_> = pick(tactics.iter().map(Vec::len).max().unwrap_or(1)).map(chosen).collect();
        // Together, so that a case with many tactics keeps every core busy.
        let compiled = backend.compile(&rounds, &[], &|_| {}).unwrap_or_else(|error| panic!("{}: {error}", self.name));
        for (round, chosen) in rounds.into_iter().enumerate() {
            let names: Vec<_> =
                tactics.iter().zip(&chosen.choices).map(|(options, &choice)| &options[choice].name).collect();
            let context = format!("{} {precision} {names:?}", backend.target());
            let program = backend.load(&[chosen], &compiled).unwrap();

            let mut executor = Arc::clone(&program).executor(1).unwrap();
            let stepped = self
                .run_guarded(plan, &mut *executor)
                .unwrap_or_else(|fault| panic!("{}: {context}: {fault}", self.name));
            match self.is_exact {
                None => self.assert_close(&stepped, precision.tolerance(), &context),
                Some(true) if precision == Precision::Int8 => self.assert_close(&stepped, 0.0, &context),
                Some(_) => {}
            }

            let mut executor = program.executor(3).unwrap();
            executor.input_mut(0).copy_from_slice(self.input.bytes());
            executor.run().unwrap();
            let same = stepped.iter().enumerate().all(|(index, output)| executor.output(index) == output.bytes());
            assert!(same, "{}: a whole run on three threads gives other bits with {context}", self.name);
            if round == 0 || self.is_exact == Some(false) {
                let tested = self_test::run(&self.graph, plan, &mut *executor, self_test::Recipe::default(), &|_| {});
                tested.unwrap_or_else(|error| {
                    panic!("{}: {context}: {error}\n{}", self.name, text::print(&self.optimised, 0))
                });
            }
        }
        tactics.into_iter().flatten().map(|tactic| tactic.name).collect()
    }

    /// Starts from an arena of NaNs, and checks that each step changes nothing but its own output's elements.
    fn run_guarded(&self, plan: &Plan, executor: &mut dyn Executor) -> Result<Vec<Tensor>, String> {
        let mut arena = vec![0xff; plan.arena_bytes];
        for (start, bytes) in plan.constants().chain([(plan.address(&plan.inputs[0]), self.input.bytes())]) {
            arena[start..][..bytes.len()].copy_from_slice(bytes);
        }
        executor.write_arena(0, &arena).unwrap();
        for (index, step) in plan.steps.iter().enumerate() {
            executor.run_step(index).map_err(|error| format!("step {index}: {error}"))?;
            let (after, view) = (executor.read_arena(0..plan.arena_bytes).unwrap(), &step.output);
            let (starts, run) = runs(view);
            for index in 0..starts.elements() {
                let start = plan.buffers[view.buffer].start + starts.locate(index) * view.dtype.size();
                arena[start..][..run].copy_from_slice(&after[start..][..run]);
            }
            if let Some(range) = step.workspace.as_ref().map(|view| plan.byte_range(view)) {
                arena[range.clone()].copy_from_slice(&after[range]);
            }
            if arena != after {
                return Err(format!("step {index} wrote outside its output"));
            }
        }
        let output = |view: &View| Tensor::from_bytes(view.dtype, &view.shape, arena[plan.byte_range(view)].to_vec());
        Ok(plan.outputs.iter().map(|view| output(view).unwrap()).collect())
    }
}

/// The first elements of a view's runs of neighbours, and the bytes of a run.
fn runs(view: &View) -> (View, usize) {
    let (mut starts, mut run) = (view.clone(), 1);
    while let Some(axis) =
        (0..view.shape.len()).find(|&axis| starts.shape[axis] > 1 && view.strides[axis] == run as isize)
    {
        run *= std::mem::replace(&mut starts.shape[axis], 1);
    }
    (starts, run * view.dtype.size())
}
