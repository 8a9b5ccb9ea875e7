//! Clears the way for producers to write straight into a concatenation.

use tenon_ir::{Node, Op, Result, SliceRange, ValueId};

use crate::Rewriter;

/// Replaces neighbouring inputs that together are a whole tensor with that tensor.
pub(crate) fn join_slices(rewriter: &mut Rewriter<'_>, mut node: Node) -> Result<Option<Node>> {
    let Op::Concat { axis } = node.op else { return Ok(Some(node)) };
    let (mut joined, mut rest) = (Vec::new(), &node.inputs[..]);
    while let Some(&first) = rest.first() {
        let (whole, parts) = whole_tensor(rewriter, rest, axis).unwrap_or((first, 1));
        joined.push(whole);
        rest = &rest[parts..];
    }
    node.inputs = joined;
    Ok(Some(node))
}

/// The tensor of which `values` begin with all the slices in order, and their number.
fn whole_tensor(rewriter: &Rewriter<'_>, values: &[ValueId], axis: usize) -> Option<(ValueId, usize)> {
    let whole = rewriter.producer(values[0])?.inputs[0];
    let (shape, mut covered) = (rewriter.graph.shape(whole), 0);
    for (count, &value) in values.iter().enumerate() {
        let slice = rewriter.producer(value).filter(|slice| slice.inputs == [whole])?;
        let Op::Slice { ranges } = &slice.op else { return None };
        let wanted =
            |i: usize| if i == axis { SliceRange::new(covered, ranges[i].len) } else { SliceRange::new(0, shape[i]) };
        if (0..shape.len()).any(|i| ranges[i] != wanted(i)) {
            return None;
        }
        covered += ranges[axis].len;
        if covered == shape[axis] {
            return Some((whole, count + 1));
        }
    }
    None
}

/// Moves an activation from after a concatenation into its producers, if they can all take it.
pub(crate) fn spread_activation(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let (Op::Unary(activation), Some(concat)) = (&node.op, rewriter.private_producer(node.inputs[0])) else {
        return Ok(Some(node));
    };
    let has_room = |&part: &ValueId| {
        rewriter.private_producer(part).is_some_and(|part| part.takes_epilogue() && part.epilogue.after.is_none())
    };
    let is_float = rewriter.graph[node.output].ty.dtype.is_float();
    if !(matches!(concat.op, Op::Concat { .. }) && is_float && concat.inputs.iter().all(has_room)) {
        return Ok(Some(node));
    }
    let mut concat = Node { output: node.output, ..concat.clone() };
    for part in &mut concat.inputs {
        let mut producer = rewriter.absorb(*part, &node);
        let (name, ty) = (format!("{}.activated", rewriter.graph[*part].name), rewriter.graph[*part].ty.clone());
        *part = rewriter.graph.add_value(name, ty);
        (producer.output, producer.epilogue.after) = (*part, Some(*activation));
        rewriter.push(producer);
    }
    Ok(Some(concat))
}
