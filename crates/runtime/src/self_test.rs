//! Checks an engine against the reference at a small cost.
//!
//! The engine runs a seeded input step by step. For a few elements of each result, the reference evaluates the
//! original, unfused layers from the tensors that the engine itself computed earlier. So the check covers the
//! passes, the memory plan and the kernels, and an error shows at the step that made it.

use std::cell::RefCell;
use std::collections::HashSet;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use tenon_ir::{
    DType, Epilogue, Error, ErrorKind, Graph, Node, Op, Result, Scalar, Tensor, TensorType, Unary, ValueId, limits,
};
use tenon_reference::Operands;

use crate::{Checkpoint, Executor, Plan, Precision, Progress, Report, View};

/// Models write the largest `f32` where they mean infinity, as in an attention mask.
pub(crate) const MEANT_AS_INFINITE: f64 = 1e30;

const OUR_FAULT: &str = "this is a fault in tenon or in the device; please report it";

/// What an engine file stores of its test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    pub seed: u64,
    /// Elements checked in each tensor.
    pub samples: u16,
}

impl Default for Recipe {
    fn default() -> Self {
        Self { seed: 1, samples: 32 }
    }
}

/// What a passing self-test covered.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SelfTest {
    pub tensors: usize,
    pub elements: usize,
    /// The largest relative L2 error of a tensor's samples.
    pub worst_error: f64,
}

#[doc(hidden)]
impl SelfTest {
    pub fn of_tensor(elements: usize, error: f64) -> Self {
        Self { tensors: 1, elements, worst_error: error }
    }

    pub fn add(&mut self, other: Self) {
        self.tensors += other.tensors;
        self.elements += other.elements;
        self.worst_error = self.worst_error.max(other.worst_error);
    }
}

/// Floats in 0..1, bytes over their whole range, and other integers 0 or 1.
pub fn seeded_tensor(ty: &TensorType, seed: u64) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    Tensor::from_fn(ty.clone(), |_| match ty.dtype {
        DType::U8 => Scalar::Int(random.u8(..).into()),
        dtype if dtype.is_float() => Scalar::Float(random.f32().into()),
        _ => Scalar::Int(random.bool().into()),
    })
}

/// `graph` is the network before any pass or, if it is quantised, as it was planned: only that says where it rounds.
pub fn run(
    graph: &Graph,
    plan: &Plan,
    executor: &mut dyn Executor,
    recipe: Recipe,
    report: Report<'_>,
) -> Result<SelfTest> {
    for (index, (&id, view)) in graph.inputs.iter().zip(&plan.inputs).enumerate() {
        let input = seeded_tensor(&graph[id].ty, recipe.seed.wrapping_add(index as u64));
        executor.write_arena(plan.address(view), input.bytes())?;
    }
    let checkpoints: Vec<_> = plan.checkpoints.iter().filter(|point| point.value.0 < graph.values.len()).collect();
    let mut known = Known {
        graph,
        folded: folded_constants(graph, &checkpoints)?,
        producers: graph.producers(),
        snapshots: FxHashMap::default(),
        reduced: RefCell::default(),
        lines: RefCell::default(),
    };
    let mut expiring = vec![Vec::new(); checkpoints.len()];
    known.last_readers(&checkpoints).into_iter().for_each(|(value, position)| expiring[position].push(value));

    let (mut summary, mut steps_done) = (SelfTest::default(), 0);
    for (position, point) in checkpoints.iter().enumerate() {
        (steps_done..point.steps_done).try_for_each(|step| executor.run_step(step))?;
        steps_done = point.steps_done;
        limits::check_memory(plan.byte_range(&point.view).len(), "the self-test")?;
        let bytes = executor.read_arena(plan.byte_range(&point.view))?;
        let mut snapshot =
            Snapshot { first: point.view.span().start, view: &point.view, bytes, scale: 2f64.powi(point.shift.into()) };
        if let Some(node) = known.producer(point.value).filter(|node| matches!(node.op, Op::Custom(_))) {
            // Its outputs are compared as they are unpacked, with what its CPU code gives for the same inputs.
            let expected = known.evaluate_whole(node).map_err(|error| error.layer(graph.layer_name(node)))?;
            snapshot.bytes = expected.bytes().to_vec();
        } else if !graph.inputs.contains(&point.value) || known.snapshots.contains_key(&point.value) {
            let comparison = known.compare(point.value, &snapshot, plan.precision, recipe);
            let unpacks = known.producer(point.value).is_some_and(|node| matches!(node.op, Op::Unpack { .. }));
            let suspect = if unpacks { "the custom layer does not repeat the answers of its `run`" } else { OUR_FAULT };
            comparison.judge(plan.precision).map_err(|error| {
                let mismatch = || error.layer(known.layer_name(point.value)).help(suspect);
                known.damaged_weights(point.value).unwrap_or_else(mismatch)
            })?;
            summary.add(SelfTest::of_tensor(comparison.samples, comparison.relative_error()));
        }
        known.lines.take();
        known.snapshots.insert(point.value, snapshot);
        expiring[position].iter().for_each(|value| _ = known.snapshots.remove(value));
        report(Progress::new("testing against the reference", position + 1, checkpoints.len()));
    }
    Ok(summary)
}

/// What the passes worked out from constants alone. No step bounds such a chain, so element by element it could
/// overflow the stack, or take exponential time.
fn folded_constants(graph: &Graph, checkpoints: &[&Checkpoint]) -> Result<FxHashMap<ValueId, Tensor>> {
    let (computed, mut folded) =
        (HashSet::<_>::from_iter(checkpoints.iter().map(|point| point.value)), FxHashMap::default());
    for node in graph.nodes.iter().filter(|node| !computed.contains(&node.output)) {
        let inputs: Option<Vec<_>> = node.inputs.iter().map(|&id| graph.constant(id).or(folded.get(&id))).collect();
        if let Some(inputs) = inputs {
            let ty = &graph[node.output].ty;
            limits::check_memory(ty.bytes(), "the self-test")?;
            folded.insert(node.output, tenon_reference::evaluate(node, &inputs, ty)?);
        }
    }
    Ok(folded)
}

/// A tensor as the engine computed it.
struct Snapshot<'a> {
    view: &'a View,
    /// The element of the buffer at which `bytes` begins.
    first: usize,
    bytes: Vec<u8>,
    scale: f64,
}

impl Snapshot<'_> {
    fn get(&self, index: usize) -> Scalar {
        match (Scalar::read(self.view.dtype, &self.bytes, self.view.locate(index) - self.first), self.view.grid) {
            (Scalar::Float(stored), _) => Scalar::Float(stored * self.scale),
            (Scalar::Int(byte), Some(grid)) => {
                Scalar::Float(((byte as i32 - self.view.zero()) as f32 * grid.step).into())
            }
            (whole, None) => whole,
        }
    }
}

struct Known<'a> {
    graph: &'a Graph,
    folded: FxHashMap<ValueId, Tensor>,
    producers: Vec<Option<usize>>,
    snapshots: FxHashMap<ValueId, Snapshot<'a>>,
    /// By value, index and whether jittered. In a fused normalisation, each term of the variance reads the mean.
    reduced: RefCell<FxHashMap<Place, Scalar>>,
    /// The last plain and the last jittered line, with their places. One element of a softmax or a scatter costs as much
    /// as its whole line, and fused attention reads a line for one element.
    lines: RefCell<[Option<Line>; 2]>,
}

type Place = (ValueId, usize, bool);
type Line = (Place, Vec<Scalar>);

impl Known<'_> {
    fn producer(&self, value: ValueId) -> Option<&Node> {
        self.producers[value.0].map(|position| &self.graph.nodes[position])
    }

    fn layer_name(&self, value: ValueId) -> String {
        self.producer(value).map_or_else(|| self.graph[value].name.clone(), |node| self.graph.layer_name(node))
    }

    /// The error for a weight behind `value` that is no number. Kernels differ in how far they spread one: some
    /// multiply it by the padding, and some lose it in a maximum.
    fn damaged_weights(&self, value: ValueId) -> Option<Error> {
        let (mut pending, mut seen) = (vec![value], HashSet::new());
        while let Some(value) = pending.pop() {
            let Some(node) = self.producer(value).filter(|_| seen.insert(value)) else { continue };
            // Elsewhere an infinity can be meant, as in a mask or a bound.
            let is_damaged = |weight: &f64| weight.is_nan() || (weight.is_infinite() && node.is_weighted());
            let constants = node.inputs.iter().filter_map(|&input| self.graph.constant(input));
            if let Some(weight) = constants.flat_map(|weights| weights.scalars().map(Scalar::float)).find(is_damaged) {
                let message = format!("one of the model's weights is {weight}, so its results are not defined");
                let help = "export the model again, from a checkpoint whose weights are finite";
                return Some(Error::input("model.weights", message).layer(self.graph.layer_name(node)).help(help));
            }
            pending.extend(&node.inputs);
        }
        None
    }

    /// For each snapshot, the last checkpoint that needs it.
    fn last_readers(&self, checkpoints: &[&Checkpoint]) -> FxHashMap<ValueId, usize> {
        let mut last_readers = FxHashMap::default();
        for (position, point) in checkpoints.iter().enumerate() {
            let (mut pending, mut seen) = (vec![point.value], HashSet::new());
            while let Some(value) = pending.pop() {
                if let Some(last) = last_readers.get_mut(&value) {
                    *last = position;
                } else if let Some(node) = self.producer(value).filter(|_| seen.insert(value)) {
                    pending.extend(&node.inputs);
                }
            }
            last_readers.insert(point.value, position);
        }
        last_readers
    }

    /// The reference's value, with every stored float moved up or down by the share `jitter`.
    fn element(&self, value: ValueId, index: usize, jitter: f64) -> Scalar {
        let stored = match (self.snapshots.get(&value), self.graph.constant(value).or_else(|| self.folded.get(&value)))
        {
            (Some(snapshot), _) => snapshot.get(index),
            (None, Some(constant)) => constant.get(index),
            (None, None) => {
                let node = self.producer(value).expect("inputs have snapshots, and the graph was verified");
                let (ty, key) = (&self.graph[value].ty, (value, index, jitter != 0.0));
                let evaluate = || tenon_reference::element(node, &Lazy { known: self, node, jitter }, ty, index);
                let result = if matches!(node.op, Op::Reduce { .. }) {
                    let remembered = self.reduced.borrow().get(&key).copied();
                    let result = remembered.unwrap_or_else(evaluate);
                    self.reduced.borrow_mut().insert(key, result);
                    result
                } else if let Some(axis) = tenon_reference::line_axis(&node.op).filter(|_| node.epilogue.is_empty()) {
                    self.line_element(node, axis, index, jitter)
                } else {
                    evaluate()
                };
                return if ty.dtype.is_float() { result } else { result.cast(ty.dtype) };
            }
        };
        let upward = ((index + 7919 * value.0) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 63 == 0;
        match stored {
            Scalar::Float(_) if self.snapshots.get(&value).is_some_and(|known| known.view.grid.is_some()) => stored,
            Scalar::Float(x) => Scalar::Float(x * if upward { 1.0 + jitter } else { 1.0 - jitter }),
            Scalar::Int(_) => stored,
        }
    }

    fn line_element(&self, node: &Node, axis: usize, index: usize, jitter: f64) -> Scalar {
        let shape = self.graph.shape(node.output);
        let pitch: usize = shape[axis + 1..].iter().product();
        let position = index / pitch % shape[axis];
        let key = (node.output, index - position * pitch, jitter != 0.0);
        let slot = usize::from(jitter != 0.0);
        let remembered = self.lines.borrow_mut()[slot].take().filter(|(own, _)| *own == key).map(|(_, line)| line);
        let evaluate = || tenon_reference::line_through(&node.op, &Lazy { known: self, node, jitter }, shape, index);
        let line = remembered.unwrap_or_else(evaluate);
        let element = line[position];
        self.lines.borrow_mut()[slot] = Some((key, line));
        element
    }

    fn evaluate_whole(&self, node: &Node) -> Result<Tensor> {
        let whole = |&id: &ValueId| Tensor::from_fn(self.graph[id].ty.clone(), |index| self.element(id, index, 0.0));
        let inputs: Vec<_> = node.inputs.iter().map(whole).collect();
        tenon_reference::evaluate(node, &inputs.iter().collect::<Vec<_>>(), &self.graph[node.output].ty)
    }

    /// Whether `got` is the other side of a tie, where a step rounds to a whole number what it has just computed.
    fn is_tie(&self, value: ValueId, index: usize, got: f64, rounding: f64) -> bool {
        // A copy of a result rounds nothing, and what that was computed from is no longer kept.
        let Some(node) = self.producer(value).filter(|_| !self.snapshots.contains_key(&value)) else { return false };
        let own = if let Op::Unary(op) = node.op { Some(op) } else { None };
        let whole = match node.epilogue.after.or(own) {
            Some(Unary::Round) => f64::round_ties_even,
            Some(Unary::Floor) => f64::floor,
            Some(Unary::Ceil) => f64::ceil,
            _ => return false,
        };
        let unrounded = match own {
            Some(_) if self.snapshots.contains_key(&node.inputs[0]) => return false,
            Some(_) => self.element(node.inputs[0], index, 0.0),
            None => {
                let node = &Node { epilogue: Epilogue { after: None, ..node.epilogue }, ..node.clone() };
                tenon_reference::element(node, &Lazy { known: self, node, jitter: 0.0 }, &self.graph[value].ty, index)
            }
        };
        [1.0 - rounding, 1.0 + rounding].iter().any(|share| whole(unrounded.float() * share) == got)
    }

    fn compare(&self, value: ValueId, actual: &Snapshot<'_>, precision: Precision, recipe: Recipe) -> Comparison {
        let (count, samples) = (actual.view.elements(), usize::from(recipe.samples).max(2));
        let mut random = fastrand::Rng::with_seed(recipe.seed ^ value.0 as u64);
        let indices: Vec<_> = match count <= samples {
            true => (0..count).collect(),
            false => [0, count - 1].into_iter().chain((2..samples).map(|_| random.usize(..count))).collect(),
        };
        // A step on bytes must give the reference's very integers, unless a curve or a blend comes before the rounding.
        let is_exact =
            self.producer(value).is_none_or(|node| node.rounds_alike() || self.snapshots.contains_key(&value));
        let leeway = actual.view.grid.map(|grid| if is_exact { 0.0 } else { 1.01 * f64::from(grid.step) });
        let rounding = 2f64.powi(-i32::from(precision.bits().min(20)));
        let mut comparison = Comparison { samples: indices.len(), ..Comparison::default() };
        for index in indices {
            let (got, expected) = (actual.get(index).float(), self.element(value, index, 0.0).float());
            if let Some(leeway) = leeway {
                comparison.is_on_grid = true;
                comparison.add(index, if (got - expected).abs() <= leeway { expected } else { got }, expected, 0.0);
                continue;
            }
            let expected = if got != expected && self.is_tie(value, index, got, rounding) { got } else { expected };
            // A made-up input may well leave a function's domain or FP32's range; that is no fault of the engine.
            if (expected as f32).is_finite()
                && !(expected.abs() >= MEANT_AS_INFINITE && got == f64::INFINITY.copysign(expected))
            {
                let moved = self.element(value, index, rounding).float() - expected;
                comparison.add(index, got, expected, if moved.is_finite() { moved } else { 0.0 });
            }
        }
        // After a ReLU the samples may all be near zero, so the rest of the tensor helps to set the scale.
        let survey = (0..count.min(1024)).map(|_| actual.get(random.usize(..count)).float()).filter(|x| x.is_finite());
        let typical = survey.map(|x| x * x).sum::<f64>() / count.clamp(1, 1024) as f64;
        comparison.norm = comparison.norm.max(typical * comparison.samples as f64);
        comparison
    }
}

struct Lazy<'a> {
    known: &'a Known<'a>,
    node: &'a Node,
    jitter: f64,
}

impl Operands for Lazy<'_> {
    fn shape(&self, operand: usize) -> &[usize] {
        self.known.graph.shape(self.node.inputs[operand])
    }

    fn get(&self, operand: usize, index: usize) -> Scalar {
        self.known.element(self.node.inputs[operand], index, self.jitter)
    }
}

/// Sums of squares over the samples of one tensor.
#[derive(Default)]
struct Comparison {
    samples: usize,
    is_on_grid: bool,
    error: f64,
    norm: f64,
    /// How far rounding the operands alone moves the result. It is large where terms cancel.
    sensitivity: f64,
    /// Distance, index, the engine's value and the reference's.
    worst: (f64, usize, f64, f64),
}

impl Comparison {
    fn add(&mut self, index: usize, got: f64, expected: f64, moved: f64) {
        let distance = if got.is_nan() { f64::INFINITY } else { (got - expected).abs() };
        self.error += distance * distance;
        self.norm += expected * expected;
        self.sensitivity += moved * moved;
        if distance > self.worst.0 {
            self.worst = (distance, index, got, expected);
        }
    }

    fn relative_error(&self) -> f64 {
        if self.error == 0.0 { 0.0 } else { (self.error / self.norm.max(self.error)).sqrt() }
    }

    fn judge(&self, precision: Precision) -> Result<()> {
        // A plan in BF16 may have layers in FP16.
        let underflow = if precision == Precision::Fp32 { 1e-30 } else { 2f64.powi(-24) };
        let allowed =
            precision.tolerance() * self.norm.sqrt() + 8.0 * self.sensitivity.sqrt() + underflow * self.samples as f64;
        if self.error.sqrt() <= if self.is_on_grid { 0.0 } else { allowed } {
            return Ok(());
        }
        let (_, index, got, expected) = self.worst;
        let found = format!("element {index} is {:e} where the reference gives {:e}", got as f32, expected as f32);
        Err(match precision == Precision::Fp16 && got.is_infinite() {
            true => Error::new(
                ErrorKind::Mismatch,
                "self-test.overflow",
                format!("FP16 overflows on the test input: {found}"),
            )
            .help("build with --precision fp32, or with --no-self-test if real inputs stay in range"),
            false => Error::new(ErrorKind::Mismatch, "self-test.mismatch", found),
        })
    }
}
