//! Folds per-channel scales and shifts, which is what batch normalisation is imported as, into weights.

use tenon_ir::{Binary, DType, Graph, Node, Op, Result, Tensor, ValueId};

use crate::Rewriter;

/// Gives a product with a constant matrix a bias, which makes it a dense layer to the later passes and the planner.
pub(crate) fn mark_dense(rewriter: &mut Rewriter<'_>, mut node: Node) -> Result<Option<Node>> {
    let graph = &mut *rewriter.graph;
    if let (Op::MatMul { transpose_b }, &[_, weights]) = (&node.op, &node.inputs[..])
        && let Some(weights) = graph.constant(weights)
        && let (DType::F32, &[rows, columns]) = (weights.dtype(), weights.shape())
    {
        let outputs = if *transpose_b { rows } else { columns };
        let name = format!("{}.bias", graph[node.output].name);
        node.inputs.push(graph.add_constant(name, Tensor::new(&[outputs], vec![0f32; outputs])?));
    }
    Ok(Some(node))
}

pub(crate) fn fold(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let (Op::Binary(op), &[a, b], true) = (&node.op, &node.inputs[..], node.epilogue.is_empty()) else {
        return Ok(Some(node));
    };
    let commutes = matches!(op, Binary::Add | Binary::Mul);
    let (value, constant) = if commutes && rewriter.graph.constant(a).is_some() { (b, a) } else { (a, b) };
    let Some(factors) = per_channel(rewriter, value, constant, &node) else {
        return Ok(Some(node));
    };
    let (scales, shifts): (Vec<f32>, Vec<f32>) = match op {
        Binary::Mul => factors.iter().map(|&factor| (factor, 0.0)).unzip(),
        Binary::Div => factors.iter().map(|&factor| (1.0 / factor, 0.0)).unzip(),
        Binary::Add => factors.iter().map(|&factor| (1.0, factor)).unzip(),
        Binary::Sub => factors.iter().map(|&factor| (1.0, -factor)).unzip(),
        _ => return Ok(Some(node)),
    };
    if !scales.iter().all(|scale| scale.is_finite()) {
        return Ok(Some(node));
    }
    let mut fused = rewriter.absorb(value, &node);
    if scales.iter().any(|&scale| scale != 1.0) {
        let channel = fused.op.channel_of_weight(rewriter.graph.shape(fused.inputs[1]));
        fused.inputs[1] = rewrite(rewriter.graph, fused.inputs[1], |index, weight| weight * scales[channel(index)])?;
    }
    fused.inputs[2] = rewrite(rewriter.graph, fused.inputs[2], |c, bias| bias * scales[c] + shifts[c])?;
    Ok(Some(fused))
}

/// `constant` as one number per output channel of the weighted node that computes `value`, if it is that.
fn per_channel(rewriter: &Rewriter<'_>, value: ValueId, constant: ValueId, node: &Node) -> Option<Vec<f32>> {
    let graph = &*rewriter.graph;
    let producer = rewriter.private_producer(value).filter(|node| node.is_weighted() && node.epilogue.is_empty())?;
    let (constant, shape) = (graph.constant(constant)?, graph.shape(value));
    let (weights, _bias) = (graph.constant(producer.inputs[1])?, graph.constant(producer.inputs[2])?);
    let is_dense = matches!(producer.op, Op::MatMul { .. });
    let axis_from_end = if is_dense { 0 } else { 2 };
    let only_channels = constant.shape().iter().rev().enumerate().all(|(axis, &n)| n == 1 || axis == axis_from_end);
    let plain_weights = weights.dtype() == DType::F32 && (!is_dense || weights.shape().len() == 2);
    (only_channels && plain_weights && graph.shape(node.output) == shape)
        .then(|| constant.to_f32().iter().copied().cycle().take(shape[shape.len() - 1 - axis_from_end]).collect())
}

/// Adds a changed copy of a constant, since other nodes may read the original.
fn rewrite(graph: &mut Graph, id: ValueId, change: impl Fn(usize, f32) -> f32) -> Result<ValueId> {
    let original = graph.constant(id).expect("`per_channel` found it constant").to_f32();
    let changed = original.iter().enumerate().map(|(index, &value)| change(index, value)).collect();
    let tensor = Tensor::new(graph.shape(id), changed)?;
    Ok(graph.add_constant(graph[id].name.clone(), tensor))
}
