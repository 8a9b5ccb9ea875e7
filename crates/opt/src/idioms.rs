//! Recognises layer normalisation and GELU in the single steps that exporters write for older opsets.
//!
//! One step is faster, and in FP16 it spares the squares, which overflow from 256 on.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use tenon_ir::{Binary, Node, Op, Reduction, Result, Unary, ValueId};

use crate::Rewriter;

/// `op` of `input` does the work of the steps that compute `parts`, and of the node after them.
struct Idiom {
    op: Op,
    input: ValueId,
    parts: Vec<ValueId>,
}

pub(crate) fn fuse(rewriter: &mut Rewriter<'_>, node: Node) -> Result<Option<Node>> {
    let steps = Steps(rewriter);
    let found = match (&node.op, &node.inputs[..], node.epilogue.is_empty()) {
        (Op::Binary(Binary::Div), &[a, b], true) => steps.normalisation(a, b),
        (Op::Binary(Binary::Mul), &[a, b], true) => steps.gelu(a, b).or_else(|| steps.gelu(b, a)),
        _ => None,
    };
    // A constant of a higher rank would have broadcast the result.
    let keeps_type = |idiom: &Idiom| rewriter.graph[idiom.input].ty == rewriter.graph[node.output].ty;
    let Some(Idiom { op, input, parts }) = found.filter(keeps_type) else { return Ok(Some(node)) };
    let fused = parts.iter().rev().fold(node, |later, &part| rewriter.absorb(part, &later));
    Ok(Some(Node { op, inputs: vec![input], ..fused }))
}

/// Looks backwards from a value, at the steps that compute it.
struct Steps<'a>(&'a Rewriter<'a>);

impl Steps<'_> {
    /// `(x - mean) / sqrt(variance + epsilon)`, or the same with no mean.
    fn normalisation(&self, centred: ValueId, deviation: ValueId) -> Option<Idiom> {
        let [padded] = self.inputs(deviation, Op::Unary(Unary::Sqrt))?;
        let (variance, epsilon) = self.with_number(padded, Binary::Add)?;
        let (squares, axis) = self.mean(variance)?;
        if self.inputs(squares, Op::Binary(Binary::Mul))? != [centred; 2] {
            return None;
        }
        let difference = self.inputs(centred, Op::Binary(Binary::Sub));
        let (input, mut parts) = match difference.filter(|&[x, mean]| self.mean(mean) == Some((x, axis))) {
            Some([x, mean]) => (x, vec![mean, centred]),
            None => (centred, Vec::new()),
        };
        parts.extend([squares, variance, padded, deviation]);
        Some(Idiom { op: Op::Normalize { axis, epsilon, centre: input != centred }, input, parts })
    }

    /// `x * (1 + erf(x / sqrt(2))) * 0.5`, whose three factors come in any order.
    fn gelu(&self, product: ValueId, last: ValueId) -> Option<Idiom> {
        let [a, b] = self.inputs(product, Op::Binary(Binary::Mul))?;
        let orders = [[a, b, last], [b, a, last], [a, last, b], [b, last, a], [last, a, b], [last, b, a]];
        orders.into_iter().find_map(|[input, gate, half]| {
            let (erf, one) = self.with_number(gate, Binary::Add)?;
            let [scaled] = self.inputs(erf, Op::Unary(Unary::Erf))?;
            // Exporters round the root differently.
            let scales = [(Binary::Div, SQRT_2), (Binary::Mul, FRAC_1_SQRT_2)].into_iter().any(|(op, wanted)| {
                self.with_number(scaled, op).is_some_and(|(x, number)| x == input && (number - wanted).abs() < 2e-7)
            });
            let idiom = Idiom { op: Op::Unary(Unary::Gelu), input, parts: vec![scaled, erf, gate, product] };
            (scales && one == 1.0 && self.number(half) == Some(0.5)).then_some(idiom)
        })
    }

    fn node(&self, value: ValueId) -> Option<&Node> {
        self.0.producer(value).filter(|node| node.epilogue.is_empty())
    }

    fn inputs<const N: usize>(&self, value: ValueId, op: Op) -> Option<[ValueId; N]> {
        self.node(value).filter(|node| node.op == op)?.inputs[..].try_into().ok()
    }

    /// The input and the axis of a mean over one axis.
    fn mean(&self, value: ValueId) -> Option<(ValueId, usize)> {
        let node = self.node(value)?;
        let Op::Reduce { kind: Reduction::Mean, axes } = &node.op else { return None };
        if let [axis] = axes[..] { Some((node.inputs[0], axis)) } else { None }
    }

    fn number(&self, value: ValueId) -> Option<f32> {
        self.0.graph.constant(value).filter(|data| data.ty().elements() == 1).map(|data| data.to_f32()[0])
    }

    /// The operands of a step between a tensor and one constant number.
    fn with_number(&self, value: ValueId, op: Binary) -> Option<(ValueId, f32)> {
        let [a, b] = self.inputs(value, Op::Binary(op))?;
        let swapped = self.number(a).filter(|_| op != Binary::Div).map(|number| (b, number));
        self.number(b).map(|number| (a, number)).or(swapped)
    }
}
