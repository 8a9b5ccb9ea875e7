//! Weights as signed bytes, with a step for each output channel.

use tenon_ir::{Binary, DType, Graph, Grid, Integer, Node, Op, Result, Tensor};

/// In steps. Multiplying a byte by its scale, and by a folded normalisation, moves it far less.
const GRID_TOLERANCE: f32 = 1e-3;

pub(crate) fn has_real_weights(graph: &Graph, node: &Node) -> bool {
    let is_real =
        |position: usize| graph.constant(node.inputs[position]).is_some_and(|data| data.dtype() == DType::F32);
    node.is_weighted() && is_real(1) && is_real(2) && graph[node.inputs[1]].ty.elements() > 0
}

/// Whether the node has weights, and an integer form.
pub(crate) fn can_sum(graph: &Graph, node: &Node) -> bool {
    has_real_weights(graph, node) && {
        let [weights, bias] = [1, 2].map(|position| &graph[node.inputs[position]].ty);
        (weights.shape.len() == 2 || !matches!(node.op, Op::MatMul { .. }))
            && weights.elements() / bias.elements() <= Integer::MAX_PRODUCTS
    }
}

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
pub(crate) fn to_integers(graph: &Graph, node: &Node, input: Grid, must_be_exact: bool) -> Option<(Tensor, Vec<f32>)> {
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
    // Other runtimes hold the bias as a multiple of both steps in 32 bits, which a nearly dead channel would overflow.
    let bias = graph.constant(node.inputs[2])?.to_f32();
    let least = bias.iter().map(|bias| if bias.is_finite() { bias.abs() / input.step / 2f32.powi(30) } else { 0.0 });
    let step = |((largest, weights), least): ((f32, &Vec<f32>), f32)| match largest {
        _ if !(largest / 128.0).is_normal() => Some(least.max(1.0)),
        _ if must_be_exact => existing_step(weights, largest),
        _ => Some(least.max(largest / 127.0)),
    };
    let steps: Vec<_> = largest.into_iter().zip(&by_channel).zip(least).map(step).collect::<Option<_>>()?;
    let mut whole = Vec::with_capacity(values.len());
    for (channel, weights) in runs() {
        // Adding and taking away 1.5 * 2^23 rounds to even, with instructions that every CPU has.
        whole.extend(weights.iter().map(|weight| (weight / steps[channel] + 12_582_912.0 - 12_582_912.0) as i8));
    }
    Some((Tensor::new(weights.shape(), whole).ok()?, steps))
}

/// Moves the weights of each layer that reads a rounded tensor to the nearest that bytes can stand for.
pub fn round_weights(graph: &mut Graph) -> Result<()> {
    let grids = graph.grids();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        if let Some(grid) = grids[node.inputs[0].0].filter(|_| can_sum(graph, node))
            && let Some((whole, steps)) = to_integers(graph, node, grid, false)
        {
            let channel = node.op.channel_of_weight(whole.shape());
            let real =
                whole.bytes().iter().enumerate().map(|(index, &byte)| f32::from(byte as i8) * steps[channel(index)]);
            let (name, rounded) = (graph[node.inputs[1]].name.clone(), Tensor::new(whole.shape(), real.collect())?);
            graph.nodes[position].inputs[1] = graph.add_constant(name, rounded);
        }
    }
    Ok(())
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
        if let Some((axis, grid)) = axis.zip(grids[node.inputs[0].0]).filter(|_| can_sum(graph, &node))
            && let Some((whole, steps)) = to_integers(graph, &node, grid, must_be_exact)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nearly_dead_channel_keeps_its_bias_within_32_bits() {
        let model = "%x = input : f32[1,2]\n%w = const 1e-9 -1e-9 1 0.25 : f32[2,2]\n%b = const -0.5 2 : f32[2]\n\
                     %y = matmul(transpose_b:true) %x %w %b\noutput \"y\" %y";
        let graph = tenon_ir::text::parse(model).unwrap();
        let (whole, steps) = to_integers(&graph, &graph.nodes[0], Grid::symmetric(0.01), false).unwrap();
        assert!(0.5 / (0.01 * steps[0]) < i32::MAX as f32 && steps[1] == 1.0 / 127.0, "{steps:?}");
        assert_eq!(whole.to_f32()[2..], [127.0, 32.0]);
    }
}
