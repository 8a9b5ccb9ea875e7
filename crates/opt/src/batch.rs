//! Proves that a network treats the samples of a batch apart, so that a plan for a larger batch can serve a smaller one.
//!
//! The two graphs are walked together. A value of the smaller *leads* its twin if it equals the twin cut down, from
//! the start, on the axes that grew. Inputs lead by definition, constants are compared, and a rule for each operator
//! says when its result leads given that its inputs do.

use std::collections::HashMap;

use tenon_ir::{Epilogue, Graph, Node, Op, OutputRole, SliceRange, Tensor, ValueId};

/// Whether each result of `small` is the first rows of that of `large`, whatever fills the rest of `large`'s inputs.
pub fn can_pad(small: &Graph, large: &Graph) -> bool {
    let mut twins: HashMap<_, _> = small.inputs.iter().copied().zip(large.inputs.iter().copied()).collect();
    let leads = |twins: &HashMap<ValueId, ValueId>, part: ValueId, whole: ValueId| {
        let axes = grown(small.shape(part), large.shape(whole))?;
        match (small.constant(part), large.constant(whole)) {
            (Some(part), Some(whole)) => constant_leads(part, whole),
            _ => twins.get(&part) == Some(&whole),
        }
        .then_some(axes)
    };
    for (part, whole) in small.nodes.iter().zip(&large.nodes).filter(|(a, b)| a.inputs.len() == b.inputs.len()) {
        let inputs: Option<Vec<_>> =
            part.inputs.iter().zip(&whole.inputs).map(|(&a, &b)| leads(&twins, a, b)).collect();
        let output = grown(small.shape(part.output), large.shape(whole.output));
        if inputs.zip(output).is_some_and(|(inputs, output)| keeps_lead(small, part, &whole.op, &inputs, &output)) {
            twins.insert(part.output, whole.output);
        }
    }
    small.outputs.len() == large.outputs.len()
        && small.outputs.iter().zip(&large.outputs).all(|(part, whole)| match part.role {
            OutputRole::Result => {
                leads(&twins, part.value, whole.value).is_some_and(|axes| axes.iter().all(|&a| a == 0))
            }
            // The padding repeats a real sample, so it fails no check that the real ones pass.
            OutputRole::Check { .. } => true,
            OutputRole::Count { .. } => false,
        })
}

/// The axes on which `whole` is longer. An axis of 1 may not grow, because it would have been broadcast.
fn grown(part: &[usize], whole: &[usize]) -> Option<Vec<usize>> {
    let fits = part.len() == whole.len() && part.iter().zip(whole).all(|(a, b)| a == b || (2..*b).contains(a));
    fits.then(|| (0..part.len()).filter(|&axis| part[axis] != whole[axis]).collect())
}

fn constant_leads(part: &Tensor, whole: &Tensor) -> bool {
    if part.shape() == whole.shape() {
        return part == whole;
    }
    let op = Op::Slice { ranges: part.shape().iter().map(|&len| SliceRange::new(0, len)).collect() };
    let cut = Node { op, inputs: vec![ValueId(0)], output: ValueId(1), epilogue: Epilogue::default(), layers: vec![] };
    part.dtype() == whole.dtype() && tenon_reference::evaluate(&cut, &[whole], part.ty()).is_ok_and(|cut| cut == *part)
}

/// `inputs` and `output` hold the axes that grew.
fn keeps_lead(graph: &Graph, node: &Node, twin: &Op, inputs: &[Vec<usize>], output: &[usize]) -> bool {
    let (x, input_shape) = (&inputs[0], graph.shape(node.inputs[0]));
    match (&node.op, twin) {
        (Op::Expand { .. }, Op::Expand { .. }) => true,
        (Op::Reshape { shape }, Op::Reshape { .. }) => match (&x[..], output) {
            ([], []) => true,
            (&[from], &[to]) => input_shape[..from].iter().product::<usize>() == shape[..to].iter().product(),
            _ => false,
        },
        (Op::Slice { ranges }, Op::Slice { ranges: twins }) => {
            ranges.iter().zip(twins).all(|(a, b)| (a.start, a.step) == (b.start, b.step))
        }
        (op, _) if op != twin => false,
        (Op::Unary(_) | Op::Quantize(_) | Op::Binary(_) | Op::Cast(_) | Op::Select | Op::Transpose { .. }, _) => true,
        (Op::Conv(_) | Op::Deconv(_) | Op::Pool(_) | Op::Resize(_) | Op::Lrn(_), _) => {
            x.iter().all(|&axis| axis == 0) && inputs[1..].iter().all(Vec::is_empty)
        }
        (Op::MatMul { .. }, _) => !x.contains(&(input_shape.len() - 1)),
        (Op::Softmax { axis } | Op::Normalize { axis, .. } | Op::CumulativeSum { axis }, _) => !x.contains(axis),
        (Op::ArgSort { axis, .. } | Op::Gather { axis }, _) => !x.contains(axis),
        (Op::Reduce { axes, .. }, _) => !axes.iter().any(|axis| x.contains(axis)),
        (Op::Concat { axis }, _) => !output.contains(axis),
        (Op::Pad { after, .. }, _) => x.iter().all(|&axis| after[axis] == 0),
        _ => inputs.iter().all(Vec::is_empty),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pads(body: &str) -> bool {
        let [small, large] = [3, 4].map(|batch| {
            let body = body.replace("2N", &(2 * batch).to_string()).replace('N', &batch.to_string());
            tenon_ir::text::parse(&format!("%x = input : f32[{batch},2,6]\n{body}\noutput \"y\" %y")).unwrap()
        });
        can_pad(&small, &large)
    }

    #[test]
    fn work_within_each_sample_can_be_padded() {
        assert!(pads("%y = softmax(axis:2) %x"));
        assert!(pads("%r = reshape(shape:[2N,6]) %x\n%y = reduce(kind:max,axes:[1]) %r"));
        assert!(pads("%t = transpose(order:[1,0,2]) %x\n%u = unary(exp) %t\n%y = transpose(order:[1,0,2]) %u"));
        assert!(pads("%c = const 1 : f32[]\n%e = expand(shape:[N,1,6]) %c\n%y = concat(axis:1) %e %x"));
    }

    #[test]
    fn work_across_samples_or_by_their_number_cannot() {
        assert!(!pads("%y = softmax(axis:0) %x"));
        assert!(!pads("%m = reduce(kind:mean,axes:[0]) %x\n%y = binary(sub) %x %m"));
        assert!(!pads("%n = const N : f32[]\n%y = binary(div) %x %n"));
        assert!(!pads("%y = concat(axis:0) %x %x"));
        assert!(!pads("%r = reshape(shape:[2,N,6]) %x\n%y = transpose(order:[1,0,2]) %r"));
        assert!(!pads("%y = transpose(order:[1,0,2]) %x"));
    }
}
