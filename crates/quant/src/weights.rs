//! Weights as signed bytes, with a step for each output channel.

use tenon_ir::{Binary, DType, Graph, Node, Op, Result, Tensor};

use crate::integers::can_sum;

/// In steps. Multiplying a byte by its scale, and by a folded normalisation, moves it far less.
const GRID_TOLERANCE: f32 = 1e-3;

/// The coarsest step of which all the weights are multiples that fit a byte. A quantised model's scales are recovered
/// so, which also serves where a normalisation was folded into them.
fn existing_step(weights: &[f32], largest: f32) -> Option<f32> {
    let fits = |step: &f32| {
        let is_multiple = |x: f32| (x - x.round_ties_even()).abs() <= GRID_TOLERANCE && x < 127.5;
        weights.iter().all(|weight| is_multiple(weight / step))
    };
    let steps = (1..=128u8).map(|multiple| largest / f32::from(multiple));
    // A negative factor can turn -128 into 128.
    steps.flat_map(|step| [step, -step]).find(fits)
}

/// `None` if a weight is not finite or, when `must_be_exact`, would change.
pub(crate) fn to_integers(graph: &Graph, node: &Node, must_be_exact: bool) -> Option<(Tensor, Vec<f32>)> {
    let (weights, channels) = (graph.constant(node.inputs[1])?, graph[node.inputs[2]].ty.elements());
    let (values, channel) = (weights.to_f32(), node.op.channel_of_weight(weights.shape()));
    // Neighbouring weights share their channel in runs of this length, which saves most divisions.
    let run = match node.op {
        Op::Deconv(_) => weights.shape()[2..].iter().product(),
        Op::MatMul { transpose_b: false } => 1,
        _ => values.len() / channels,
    };
    let runs = || values.chunks(run).enumerate().map(|(index, weights)| (channel(index * run), weights));
    if !values.iter().all(|weight| weight.is_finite()) {
        return None;
    }
    let (mut largest, mut by_channel) = (vec![0f32; channels], vec![Vec::new(); channels]);
    for (channel, weights) in runs() {
        largest[channel] = weights.iter().fold(largest[channel], |largest, weight| largest.max(weight.abs()));
        by_channel[channel].extend_from_slice(if must_be_exact { weights } else { &[] });
    }
    let step = |(largest, weights): (f32, &Vec<f32>)| match largest {
        _ if !(largest / 128.0).is_normal() => Some(1.0),
        _ if must_be_exact => existing_step(weights, largest),
        _ => Some(largest / 127.0),
    };
    let steps: Vec<_> = largest.into_iter().zip(&by_channel).map(step).collect::<Option<_>>()?;
    let mut whole = Vec::with_capacity(values.len());
    for (channel, weights) in runs() {
        // Adding and taking away 1.5 * 2^23 rounds to even, with instructions that every CPU has.
        whole.extend(weights.iter().map(|weight| (weight / steps[channel] + 12_582_912.0 - 12_582_912.0) as i8));
    }
    Some((Tensor::new(weights.shape(), whole).ok()?, steps))
}

/// Writes the weights of each layer that reads a rounded tensor as bytes times steps, which ONNX has an operator for.
pub fn spell_out_weights(graph: &mut Graph, must_be_exact: bool) -> Result<()> {
    let grids = graph.grids();
    for mut node in std::mem::take(&mut graph.nodes) {
        let axis = match node.op {
            Op::Deconv(deconv) => (deconv.groups == 1).then_some(1),
            Op::MatMul { transpose_b: false } => Some(1),
            _ => Some(0),
        };
        if let Some(axis) = axis.filter(|_| grids[node.inputs[0].0].is_some() && can_sum(graph, &node))
            && let Some((whole, steps)) = to_integers(graph, &node, must_be_exact)
        {
            let (name, mut shape) = (graph[node.inputs[1]].name.clone(), vec![1; whole.shape().len()]);
            shape[axis] = steps.len();
            let whole = graph.add_constant(format!("{name}/int8"), whole);
            let steps = graph.add_constant(format!("{name}/scale"), Tensor::new(&shape, steps)?);
            let real = graph.add_node(format!("{name}/real"), Op::Cast(DType::F32), &[whole], &[])?;
            node.inputs[1] =
                graph.add_node(format!("{name}/dequantised"), Op::Binary(Binary::Mul), &[real, steps], &[])?;
        }
        graph.nodes.push(node);
    }
    Ok(())
}
