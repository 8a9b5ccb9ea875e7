//! Keeps large activations inside FP16's range.
//!
//! A network without normalisation can exceed 65504 on ordinary inputs. A build therefore runs it once in FP32 on a
//! seeded input, and stores each tensor that comes near the limit divided by a power of two, which the layers around
//! it undo in their weights. That is exact, and costs nothing at run time.

use serde::{Deserialize, Serialize};
use tenon_ir::{Binary, Graph, Node, Op, Result, Scalar, Tensor, Unary, ValueId};

use crate::self_test::{MEANT_AS_INFINITE, seeded_tensor};
use crate::{Executor, Plan};

/// Stored values stay below 2 to this power on the seeded input, which leaves real inputs a factor of 16.
const SAFE_EXPONENT: u8 = 12;
/// Dividing by more would push the weights of the layer before into FP16's subnormal range.
const MAX_SHIFT: u8 = 8;
const SAMPLES: usize = 8192;

/// A tensor that was seen to come near FP16's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peak {
    /// Of the graph before any pass.
    pub value: ValueId,
    /// Its magnitudes were at most 2 to this power. So coarse a measure is the same on every instruction set.
    pub exponent: u8,
}

/// Runs an FP32 plan of `graph`.
pub fn find_peaks(graph: &Graph, plan: &Plan, executor: &mut dyn Executor) -> Result<Vec<Peak>> {
    for (&id, view) in graph.inputs.iter().zip(&plan.inputs) {
        executor.write_arena(plan.address(view), seeded_tensor(&graph[id].ty, id.0 as u64).bytes())?;
    }
    let (mut peaks, mut steps_done, mut random) = (Vec::new(), 0, fastrand::Rng::with_seed(0));
    for point in
        plan.checkpoints.iter().filter(|point| point.value.0 < graph.values.len() && point.view.dtype.is_float())
    {
        (steps_done..point.steps_done).try_for_each(|step| executor.run_step(step))?;
        steps_done = point.steps_done;
        let (view, count, mut largest) = (&point.view, point.view.elements(), 0f64);
        for sample in 0..count.min(SAMPLES) {
            let element = view.locate(if count <= SAMPLES { sample } else { random.usize(..count) });
            let start = plan.buffers[view.buffer].start + element * view.dtype.size();
            let value = Scalar::read(view.dtype, &executor.read_arena(start..start + view.dtype.size())?, 0).float();
            largest = largest.max(if value.abs() < MEANT_AS_INFINITE { value.abs() } else { 0.0 });
        }
        let exponent = largest.log2().ceil() as u8;
        if exponent > SAFE_EXPONENT {
            peaks.push(Peak { value: point.value, exponent });
        }
    }
    Ok(peaks)
}

/// The largest magnitude in a real input, if it uses up the room that was left above the seeded one.
pub fn beyond_headroom(input: &Tensor) -> Option<f64> {
    let headroom = 2f64.powi(16 - i32::from(SAFE_EXPONENT));
    let magnitudes = input.dtype().is_float().then(|| input.scalars().map(|value| value.float().abs()))?;
    magnitudes.filter(|&magnitude| magnitude > headroom && magnitude < MEANT_AS_INFINITE).reduce(f64::max)
}

/// For each value of an optimised graph, the power of two by which it is divided in memory.
pub fn shifts(graph: &Graph, peaks: &[Peak]) -> Vec<u8> {
    let unscaled = graph.values.len();
    let mut families = Families((0..=unscaled).collect());
    let constants = (0..unscaled).filter(|&id| graph.values[id].constant.is_some());
    let ports = graph.inputs.iter().copied().chain(graph.outputs.iter().map(|output| output.value));
    constants.chain(ports.map(|id| id.0)).for_each(|id| families.join(id, unscaled));
    for node in &graph.nodes {
        // Weights can bridge any two scales.
        let tied = if node.is_weighted() { &node.inputs[3..] } else { &node.inputs[..] };
        tied.iter().for_each(|input| families.join(input.0, node.output.0));
        if !commutes_with_scaling(node) {
            families.join(node.output.0, unscaled);
        }
    }
    let mut wanted = vec![0; unscaled + 1];
    for peak in peaks.iter().filter(|peak| peak.value.0 < unscaled) {
        let shift = &mut wanted[families.root(peak.value.0)];
        *shift = peak.exponent.saturating_sub(SAFE_EXPONENT).min(MAX_SHIFT).max(*shift);
    }
    wanted[families.root(unscaled)] = 0;
    (0..unscaled).map(|id| wanted[families.root(id)]).collect()
}

/// The first peak that its shift leaves within a factor of 4 of FP16's limit.
pub fn first_at_risk(peaks: &[Peak], shifts: &[u8]) -> Option<Peak> {
    peaks
        .iter()
        .copied()
        .find(|peak| shifts.get(peak.value.0).is_some_and(|shift| peak.exponent > shift + SAFE_EXPONENT + 2))
}

/// Whether scaling all of a node's inputs scales its result alike.
fn commutes_with_scaling(node: &Node) -> bool {
    let linear = |op: &Unary| matches!(op, Unary::Relu | Unary::LeakyRelu { .. } | Unary::Abs | Unary::Neg);
    let operator = match &node.op {
        Op::Pool(_) | Op::Resize(_) | Op::Reduce { .. } | Op::Concat { .. } | Op::Pad { value: 0.0, .. } => true,
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Expand { .. } => true,
        Op::Binary(op) => matches!(op, Binary::Add | Binary::Sub | Binary::Max | Binary::Min),
        Op::Unary(op) => linear(op),
        _ => node.is_weighted(),
    };
    operator && node.epilogue.before.iter().chain(&node.epilogue.after).all(linear)
}

/// Sets of values that must share one scale.
struct Families(Vec<usize>);

impl Families {
    fn root(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a] = b;
    }
}
