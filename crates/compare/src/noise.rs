//! Copies of the steps with the noise that a precision brings. How far they move is what that precision can explain.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Binary, DType, Graph, Grid, Node, Op, Result, Tensor, Unary, ValueId};
use tenon_runtime::Precision;

use crate::Compute;
use crate::cut::Cut;

/// Noise that gathers in a few elements, as a softmax's does, varies widely from one draw to the next.
pub const DRAWS: u32 = 3;
/// A range that was calibrated on many inputs exceeds the peak of one.
const HEADROOM: f32 = 1.5;

pub struct Noise<'a> {
    cut: &'a Cut,
    precision: Precision,
    /// The tensors that INT8 would round, and their steps.
    steps: HashMap<ValueId, f32>,
}

impl<'a> Noise<'a> {
    /// `named` has the model's own tensors, each with its scale if that is known.
    pub fn new(
        cut: &'a Cut,
        precision: Precision,
        named: &HashMap<ValueId, Option<f32>>,
        compute: Compute<'_>,
    ) -> Result<Self> {
        let (graph, mut steps) = (&cut.graph, HashMap::new());
        let readers = graph.nodes.iter().filter(|node| precision == Precision::Int8 && reads_bytes(graph, node));
        let read: HashSet<_> = readers.flat_map(|node| &node.inputs).copied().collect();
        let mut survey = Cut { graph: Graph { outputs: Vec::new(), ..graph.clone() }, ..cut.clone() };
        let mut unscaled = Vec::new();
        for id in
            (0..graph.values.len()).map(ValueId).filter(|id| read.contains(id) && graph[*id].ty.dtype == DType::F32)
        {
            let given = graph.inputs.iter().position(|input| *input == id).map(|at| cut.inputs[at].to_f32());
            match (named.get(cut.origins.get(&id).unwrap_or(&id)), given) {
                (None, _) => {}
                (_, Some(given)) if grid_step(&given).is_some() => {}
                (Some(&Some(step)), _) => _ = steps.insert(id, step),
                (_, Some(given)) => _ = steps.insert(id, HEADROOM * peak(&given) / 127.0),
                (_, None) => unscaled.push(id),
            }
        }
        unscaled.iter().for_each(|id| survey.graph.add_output(id.0.to_string(), *id));
        survey.graph.remove_dead_code();
        let peaks = survey.run(compute, false)?.into_iter().map(|tensor| HEADROOM * peak(&tensor.to_f32()) / 127.0);
        steps.extend(unscaled.into_iter().zip(peaks));
        Ok(Self { cut, precision, steps })
    }

    pub fn draw(&self, draw: u32) -> Result<Cut> {
        let mut cut = self.cut.clone();
        // Twice the largest rounding error, because the tensors inside a step are not disturbed.
        let is_fine = self.precision == Precision::Fp32 && !cut.graph.is_quantised();
        let (share, least) = match self.precision {
            _ if is_fine => (2f32.powi(-20), 0.0),
            Precision::Bf16 => (2f32.powi(-7), 0.0),
            _ => (2f32.powi(-10), 2f32.powi(-25)),
        };
        let jitter =
            |x: f32| if x == 0.0 || !x.is_finite() { x } else { x + dither(x, draw) * (share * x.abs() + least) };
        for input in cut.inputs.iter_mut().filter(|input| input.dtype().is_float()) {
            *input = changed(input, |_, x| jitter(x))?;
        }
        let (grids, graph, mut rounded) = (cut.graph.grids(), &mut cut.graph, HashMap::new());
        for mut node in std::mem::take(&mut graph.nodes) {
            let is_arithmetic = node.is_weighted()
                || matches!(node.op, Op::MatMul { .. } | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul));
            let (is_summing, rounds) =
                (node.is_weighted() && self.precision == Precision::Int8, reads_bytes(graph, &node));
            // A runtime that sums integers may round the bias to their step.
            let weights = node.inputs.get(1).and_then(|&id| graph.constant(id)).filter(|_| node.is_weighted());
            let sum_step =
                grids[node.inputs[0].0].zip(weights).map(|(grid, it)| grid.step * peak(&it.to_f32()) / 127.0);
            for (operand, id) in node.inputs.iter_mut().enumerate() {
                if let Some(constant) = graph.constant(*id).filter(|it| is_arithmetic && it.dtype().is_float()) {
                    let noisy = match (operand, sum_step) {
                        (1, _) if is_summing && constant.shape().len() > 1 => as_if_bytes(constant, &node.op, draw)?,
                        (2, Some(step)) => changed(constant, |_, x| jitter(x) + dither(x, draw) * step / 2.0)?,
                        _ => changed(constant, |_, x| jitter(x))?,
                    };
                    *id = graph.add_constant(graph[*id].name.clone(), noisy);
                } else if let Some(step) = self.steps.get(id).filter(|_| rounds) {
                    // Another step gives other roundings.
                    let grid = Grid::symmetric(step * (1.0 + 0.03 * draw as f32));
                    if grid.is_valid() && !rounded.contains_key(id) {
                        rounded.insert(*id, graph.add_node(graph[*id].name.clone(), Op::Quantize(grid), &[*id], &[])?);
                    }
                    *id = *rounded.get(id).unwrap_or(id);
                }
            }
            graph.nodes.push(node);
        }
        graph.remove_dead_code();
        Ok(cut)
    }
}

/// Normalisations and rectifiers are fused into the layer before them, and see its unrounded sums.
fn reads_bytes(graph: &Graph, node: &Node) -> bool {
    use Op::*;
    match node.op {
        Conv(_) | Deconv(_) | MatMul { .. } | Pool(_) | Resize(_) | Lrn(_) => true,
        Softmax { .. } | Concat { .. } | Reduce { .. } | Unary(self::Unary::Sigmoid | self::Unary::Tanh) => true,
        Binary(_) => node.inputs.iter().all(|&id| graph.constant(id).is_none()),
        _ => false,
    }
}

/// From -1 to 1. It depends on the number and not on its place, so numbers that were equal stay equal.
fn dither(x: f32, draw: u32) -> f32 {
    let mixed = (x.to_bits() ^ (draw + 1).wrapping_mul(0x9E37_79B9)).wrapping_mul(0x85EB_CA6B);
    (mixed ^ mixed >> 15).wrapping_mul(0xC2B2_AE35) as i32 as f32 / i32::MAX as f32
}

fn changed(tensor: &Tensor, change: impl Fn(usize, f32) -> f32) -> Result<Tensor> {
    let values: Vec<_> = tensor.to_f32().iter().enumerate().map(|(index, &x)| change(index, x)).collect();
    Ok(Tensor::new(tensor.shape(), values)?.cast(tensor.dtype()))
}

/// Moves each weight by up to half a step of its output channel.
fn as_if_bytes(weights: &Tensor, op: &Op, draw: u32) -> Result<Tensor> {
    let (channel, mut peaks) = (op.channel_of_weight(weights.shape()), Vec::new());
    for (index, weight) in weights.to_f32().iter().enumerate() {
        let channel = channel(index);
        peaks.resize(peaks.len().max(channel + 1), 0f32);
        peaks[channel] = peaks[channel].max(weight.abs());
    }
    changed(weights, |index, x| if x == 0.0 { x } else { x + dither(x, draw) * peaks[channel(index)] / 254.0 })
}

pub fn peak(values: &[f32]) -> f32 {
    values.iter().filter(|x| x.is_finite()).fold(0.0, |peak, x| peak.max(x.abs()))
}

/// The step of the byte grid on which the values lie, if they are many and varied enough to show one.
pub fn grid_step(values: &[f32]) -> Option<f32> {
    let step = values.iter().map(|x| x.abs()).filter(|&x| x > 0.0).fold(f32::INFINITY, f32::min);
    // Storing a multiple in FP16 moves it by up to an eighth of a step.
    let is_multiple = |x: &f32| (x / step - (x / step).round()).abs() <= 0.2;
    let is_byte = (8.0..=256.0).contains(&(peak(values) / step));
    (values.len() >= 32 && is_byte && values.iter().all(is_multiple)).then_some(step)
}
