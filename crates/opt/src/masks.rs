//! Moves the selections with which exporters mask attention out from between its products, so that it can be one step.

use tenon_ir::{Binary, LayerId, Node, Op, Reduction, Result, Tensor, ValueId, infer};

use crate::{Rewriter, constants};

/// Adding a score to this changes nothing.
const HIDES_A_SCORE: f32 = -1e38;

pub(crate) fn clear_attention(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    match node.op {
        Op::Softmax { axis } if axis + 1 == rewriter.graph.shape(node.output).len() => add_mask(rewriter, node),
        Op::MatMul { transpose_b: false } if node.inputs.len() == 2 => guard_product(rewriter, node),
        _ => Ok(node),
    }
    .map(Some)
}

/// A choice between the scores and the lowest number becomes a sum with a mask.
fn add_mask(rewriter: &mut Rewriter<'_>, softmax: Node) -> Result<Node> {
    let Some(choice) = plain(rewriter, softmax.inputs[0], Op::Select).cloned() else { return Ok(softmax) };
    let hides = |side: usize| number(rewriter, choice.inputs[side]).is_some_and(|number| number <= HIDES_A_SCORE);
    let Some(side) = [1, 2].into_iter().find(|&side| hides(3 - side)) else { return Ok(softmax) };
    let (scores, graph) = (choice.inputs[side], &*rewriter.graph);
    let is_product = |value| rewriter.producer(value).is_some_and(|node| matches!(node.op, Op::MatMul { .. }));
    let is_scaled = |node: &Node| matches!(node.op, Op::Binary(_)) && node.inputs.iter().any(|&x| is_product(x));
    if graph[scores].ty != graph[choice.output].ty
        || rewriter.private_producer(choice.output).is_none()
        || !(is_product(scores) || rewriter.producer(scores).is_some_and(is_scaled))
    {
        return Ok(softmax);
    }
    let mut steps = Steps { rewriter, after: choice.output, layers: choice.layers };
    let mut inputs = choice.inputs;
    inputs[side] = steps.zero()?;
    let mask = steps.push("mask", Op::Select, &inputs)?;
    let masked = steps.push("masked", Op::Binary(Binary::Add), &[scores, mask])?;
    Ok(Node { inputs: vec![masked], ..softmax })
}

/// PyTorch puts zeros for the NaNs of a softmax, which a query that sees no key gives. A row is all NaN or has none, so
/// the same can be done after the product with the values.
fn guard_product(rewriter: &mut Rewriter<'_>, product: Node) -> Result<Node> {
    let Some(weights) = guarded_softmax(rewriter, product.inputs[0]).filter(|_| product.epilogue.is_empty()) else {
        return Ok(product);
    };
    let values = product.inputs[1];
    let keys = rewriter.graph.shape(values).len() - 2;
    let mut steps = Steps { rewriter, after: product.output, layers: product.layers.clone() };
    let mixed = steps.push("unguarded", product.op.clone(), &[weights, values])?;
    let is_number = steps.push("is_number", Op::Binary(Binary::Equal), &[mixed, mixed])?;
    // What weights of zero give: zeros, unless a value is itself no number, which must not be hidden.
    let zero = steps.zero()?;
    let terms = steps.push("unweighted", Op::Binary(Binary::Mul), &[values, zero])?;
    let blank = steps.push("blank", Op::Reduce { kind: Reduction::Sum, axes: vec![keys] }, &[terms])?;
    Ok(Node { op: Op::Select, inputs: vec![is_number, mixed, blank], ..product })
}

/// The softmax along the last axis of which `value` is a copy with zeros for NaNs.
fn guarded_softmax(rewriter: &Rewriter<'_>, value: ValueId) -> Option<ValueId> {
    let &[is_nan, zero, weights] = &plain(rewriter, value, Op::Select)?.inputs[..] else { return None };
    let &[is_number, no] = &plain(rewriter, is_nan, Op::Binary(Binary::Equal))?.inputs[..] else { return None };
    let ty = &rewriter.graph[weights].ty;
    plain(rewriter, weights, Op::Softmax { axis: ty.shape.len().checked_sub(1)? })?;
    rewriter.private_producer(value)?;
    let tests_itself = plain(rewriter, is_number, Op::Binary(Binary::Equal))?.inputs == [weights; 2];
    let are_zero = [zero, no].map(|constant| number(rewriter, constant)) == [Some(0.0); 2];
    (tests_itself && are_zero && *ty == rewriter.graph[value].ty).then_some(weights)
}

fn plain<'a>(rewriter: &'a Rewriter<'_>, value: ValueId, op: Op) -> Option<&'a Node> {
    rewriter.producer(value).filter(|node| node.op == op && node.epilogue.is_empty())
}

/// The number that fills a constant.
fn number(rewriter: &Rewriter<'_>, value: ValueId) -> Option<f32> {
    let data = rewriter.graph.constant(value)?;
    let first = data.scalars().next()?;
    data.scalars().all(|other| other == first).then(|| first.float() as f32)
}

/// Adds nodes for the same source layers, with values named after one that exists.
struct Steps<'a, 'g> {
    rewriter: &'a mut Rewriter<'g>,
    after: ValueId,
    layers: Vec<LayerId>,
}

impl Steps<'_, '_> {
    fn name(&self, role: &str) -> String {
        format!("{}.{role}", self.rewriter.graph[self.after].name)
    }

    fn zero(&mut self) -> Result<ValueId> {
        let (name, dtype) = (self.name("zero"), self.rewriter.graph[self.after].ty.dtype);
        Ok(self.rewriter.graph.add_constant(name, Tensor::new(&[], vec![0f32])?.cast(dtype)))
    }

    fn push(&mut self, role: &str, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        let (name, ty) = (self.name(role), infer(&op, &self.rewriter.graph.types(inputs))?);
        let (output, layers) = (self.rewriter.graph.add_value(name, ty), self.layers.clone());
        let node = Node { op, inputs: inputs.into(), output, epilogue: Default::default(), layers };
        if !constants::compute(self.rewriter.graph, &node)? {
            self.rewriter.push(node);
        }
        Ok(output)
    }
}
