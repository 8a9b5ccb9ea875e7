//! Einsum, as transposes, sums and matrix products, taking the operands from left to right.

use tenon_ir::{Reduction, Result, SliceRange, ValueId};

use super::dense::product;
use super::{Builder, Node};
use crate::attributes::required;
use crate::refusals::{invalid, misfit};

/// Those of an ellipsis are numbered from its right, which is how they broadcast.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Unnamed(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    x: ValueId,
    labels: Vec<Label>,
}

fn parse(text: &str, unnamed: usize) -> Result<Vec<Label>> {
    let (before, after, unnamed) = text.split_once("...").map_or((text, "", 0), |(a, b)| (a, b, unnamed));
    if let Some(stray) = before.chars().chain(after.chars()).find(|letter| !letter.is_ascii_alphabetic()) {
        return Err(invalid(format!("the equation has a stray `{stray}`")));
    }
    let unnamed = (0..unnamed).rev().map(|position| Label::Unnamed(std::cmp::Reverse(position)));
    Ok(before.chars().map(Label::Letter).chain(unnamed).chain(after.chars().map(Label::Letter)).collect())
}

pub(super) fn einsum(node: &mut Node, net: &mut Builder) -> Result<ValueId> {
    let equation = required(node.attrs.take_text("equation")?, "equation")?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let inputs = node.all_inputs()?;
    if left.split(',').count() != inputs.len() {
        return Err(invalid(format!("the equation `{equation}` does not suit {} inputs", inputs.len())));
    }
    let term = |(text, &x): (&str, &ValueId)| {
        let labels = parse(text, net.rank(x).saturating_sub(parse(text, 0)?.len()))?;
        match labels.len() == net.rank(x) {
            true => Ok(Term { x, labels }),
            false => Err(misfit(format!("`{text}` does not suit a tensor of {} dimensions", net.rank(x)))),
        }
    };
    let terms = left.split(',').zip(&inputs).map(term).collect::<Result<Vec<_>>>()?;
    let mut pending: Vec<_> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    let output = output_labels(right, &pending)?;
    pending.extend(&output);

    let mut result: Option<Term> = None;
    for term in terms {
        pending.drain(..term.labels.len());
        let term = term.diagonals(net)?;
        result = Some(match result {
            Some(earlier) => earlier.contract(net, term, &pending)?,
            None => term,
        });
    }
    result.expect("there is at least one input").keep(net, &output)?.arranged(net, &output)
}

/// With no `->`, they are the ellipsis and then the letters that appear once, in alphabetical order.
fn output_labels(stated: Option<&str>, given: &[Label]) -> Result<Vec<Label>> {
    let times = |labels: &[Label], label: &Label| labels.iter().filter(|other| *other == label).count();
    let mut known = given.to_vec();
    known.sort();
    known.dedup();
    let is_unnamed = |label: &Label| matches!(label, Label::Unnamed(_));
    let Some(stated) = stated else {
        return Ok(known.into_iter().filter(|label| is_unnamed(label) || times(given, label) == 1).collect());
    };
    let output = parse(stated, known.iter().copied().filter(is_unnamed).count())?;
    match output.iter().all(|label| known.contains(label) && times(&output, label) == 1) {
        true => Ok(output),
        false => Err(invalid(format!("`{stated}` repeats a letter, or has one that no input has"))),
    }
}

impl Term {
    fn axis(&self, label: &Label) -> usize {
        self.labels.iter().position(|own| own == label).expect("the label is one of the term's")
    }

    fn extents(&self, net: &Builder, labels: &[Label]) -> Vec<usize> {
        labels.iter().map(|label| net.shape(self.x)[self.axis(label)]).collect()
    }

    fn arranged(&self, net: &mut Builder, order: &[Label]) -> Result<ValueId> {
        net.transpose(self.x, order.iter().map(|label| self.axis(label)).collect())
    }

    /// Leaves each label once.
    fn diagonals(mut self, net: &mut Builder) -> Result<Self> {
        while let Some(second) = (0..self.labels.len()).find(|&axis| self.axis(&self.labels[axis]) != axis) {
            let (first, shape) = (self.axis(&self.labels[second]), net.shape(self.x));
            let len = shape[first];
            if shape[second] != len {
                return Err(misfit(format!("axes of {len} and {} have no diagonal", shape[second])));
            }
            let others: Vec<_> = (0..shape.len()).filter(|&axis| axis != first && axis != second).collect();
            let moved = net.transpose(self.x, [&others[..], &[first, second]].concat())?;
            let squares = net.reshape(moved, others.iter().map(|&axis| shape[axis]).chain([len * len]).collect())?;
            self.x = net.slice(squares, [(others.len(), SliceRange { start: 0, step: len as isize + 1, len })])?;
            self.labels = others.iter().chain([&first]).map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    /// Sums over the other labels.
    fn keep(self, net: &mut Builder, wanted: &[Label]) -> Result<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| wanted.contains(label));
        let axes: Vec<_> = summed.iter().map(|label| self.axis(label)).collect();
        Ok(Self { x: net.reduce(Reduction::Sum, self.x, &axes, false)?, labels })
    }

    /// Stretches the axes of 1 whose label is longer in `other`.
    fn broadcast(self, net: &mut Builder, other: &Self) -> Result<Self> {
        let extent = |(label, own): (&Label, usize)| match other.labels.contains(label) && own == 1 {
            true => net.shape(other.x)[other.axis(label)],
            false => own,
        };
        let shape = self.labels.iter().zip(net.shape(self.x)).map(extent).collect();
        Ok(Self { x: net.expand(self.x, shape)?, ..self })
    }

    /// The product of two terms, summed over the labels that are not `wanted` later.
    fn contract(self, net: &mut Builder, other: Self, wanted: &[Label]) -> Result<Self> {
        let a = self.keep(net, &[wanted, &other.labels].concat())?.broadcast(net, &other)?;
        let b = other.keep(net, &[wanted, &a.labels].concat())?.broadcast(net, &a)?;
        let (shared, rows): (Vec<_>, Vec<_>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.iter().partition(|label| wanted.contains(label));
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let (own, theirs) = (a.extents(net, &shared), b.extents(net, &shared));
        if own != theirs {
            return Err(misfit(format!("the same letters stand for axes of {own:?} and of {theirs:?}")));
        }
        let outer = a.extents(net, &batch);
        let mut matrices = |term: &Self, sides: [&[Label]; 2]| {
            let moved = term.arranged(net, &[&batch, sides[0], sides[1]].concat())?;
            let sides = sides.map(|side| term.extents(net, side).iter().product());
            net.reshape(moved, [&outer[..], &sides].concat())
        };
        let (left, right) = (matrices(&a, [&rows, &depth])?, matrices(&b, [&depth, &columns])?);
        let result = if depth.is_empty() { net.mul(left, right)? } else { product(net, left, right)? };
        let shape = [outer, a.extents(net, &rows), b.extents(net, &columns)].concat();
        Ok(Self { x: net.reshape(result, shape)?, labels: [batch, rows, columns].concat() })
    }
}
