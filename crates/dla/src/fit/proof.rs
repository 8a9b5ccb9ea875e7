//! Shows that a rewrite computes what it replaces, by evaluating both on the reference at some of their outputs.
//!
//! Only the elements that those outputs depend on are computed, from seeded inputs, so a large layer costs little.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};

use tenon_ir::{Graph, Node, Op, Scalar, ValueId};
use tenon_reference::{Operands, element};

/// Each has a first or a last channel, row and column, where most mistakes would show. The last comes first.
const CORNERS: usize = 8;
const MAX_SAMPLES: usize = 96;
/// After so many reads, no further sample is begun: the first for corners, the second for the others.
const BUDGETS: [usize; 2] = [1 << 24, 1 << 19];

/// The nodes behind two values, back to the last tensors on which both depend.
pub struct Cones {
    /// The positions of the nodes on which only the old value depends, in running order.
    pub old: Vec<usize>,
    inputs: HashSet<ValueId>,
}

pub struct Evidence {
    pub samples: usize,
    /// Relative, in the L2 norm.
    pub error: f64,
}

impl Cones {
    /// The seeded tensors are independent, which is wrong where the new nodes read one and also recompute part of it.
    /// `is_deep` goes on back until that cannot be, which may take in much of the network.
    pub fn new(graph: &Graph, producers: &[Option<usize>], [old, new]: [ValueId; 2], is_deep: bool) -> Self {
        const OLD: u8 = 1;
        const BOTH: u8 = 3;
        let (mut pending, mut cones) = (BTreeMap::<_, u8>::new(), Self { old: Vec::new(), inputs: HashSet::new() });
        let mark = |pending: &mut BTreeMap<_, _>, value: ValueId, sides| {
            producers[value.0].into_iter().for_each(|position| *pending.entry(position).or_default() |= sides);
        };
        mark(&mut pending, old, OLD);
        mark(&mut pending, new, BOTH - OLD);
        while let Some((position, sides)) = pending.pop_last() {
            if sides == BOTH && (!is_deep || pending.values().all(|&sides| sides == BOTH)) {
                cones.inputs.insert(graph.nodes[position].output);
                continue;
            }
            cones.old.extend((sides == OLD).then_some(position));
            graph.nodes[position].inputs.iter().for_each(|&input| mark(&mut pending, input, sides));
        }
        cones.old.reverse();
        cones
    }

    pub fn compare(&self, graph: &Graph, producers: &[Option<usize>], [old, new]: [ValueId; 2]) -> Evidence {
        let is_activation = producers[old.0].is_some_and(|position| matches!(graph.nodes[position].op, Op::Unary(_)));
        let (known, reads) = Default::default();
        let values = Values { graph, producers, inputs: &self.inputs, is_activation, known, reads };
        let (shape, mut random) = (graph.shape(old), fastrand::Rng::with_seed(old.0 as u64));
        if shape != graph.shape(new) {
            return Evidence { samples: 0, error: f64::INFINITY };
        }
        let (mut samples, mut distance, mut norm) = (0, 0.0, 0.0);
        while samples < MAX_SAMPLES && values.reads.get() < BUDGETS[usize::from(samples >= CORNERS)] {
            let index = shape.iter().enumerate().fold(0, |index, (axis, &extent)| match samples < CORNERS {
                true => index * extent + (!samples >> (shape.len() - 1 - axis).min(2) & 1) * (extent - 1),
                false => index * extent + random.usize(..extent),
            });
            let [expected, actual] = [old, new].map(|value| values.get(value, index).float());
            distance += if actual == expected { 0.0 } else { (actual - expected).powi(2) };
            (norm, samples) = (norm + expected.powi(2), samples + 1);
        }
        let error = if distance == 0.0 { 0.0 } else { (distance / norm).sqrt() };
        Evidence { samples, error: if error.is_nan() { f64::INFINITY } else { error } }
    }
}

struct Values<'a> {
    graph: &'a Graph,
    producers: &'a [Option<usize>],
    inputs: &'a HashSet<ValueId>,
    is_activation: bool,
    known: RefCell<HashMap<(ValueId, usize), Scalar>>,
    reads: Cell<usize>,
}

impl Values<'_> {
    fn get(&self, value: ValueId, index: usize) -> Scalar {
        self.reads.set(self.reads.get() + 1);
        if let Some(data) = self.graph.constant(value) {
            return data.get(index);
        }
        let Some(position) = self.producers[value.0].filter(|_| !self.inputs.contains(&value)) else {
            return self.seeded(value, index);
        };
        if let Some(&known) = self.known.borrow().get(&(value, index)) {
            return known;
        }
        let node = &self.graph.nodes[position];
        let result = element(node, &Inputs { values: self, node }, &self.graph[value].ty, index);
        self.known.borrow_mut().insert((value, index), result);
        result
    }

    /// An activation also gets some large inputs, which reach the far bound of a clip.
    fn seeded(&self, value: ValueId, index: usize) -> Scalar {
        let mut random =
            fastrand::Rng::with_seed(((value.0 as u64) << 32 | index as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let reach = if self.is_activation && random.u8(..4) == 0 { 256.0 } else { 4.0 };
        Scalar::Float((random.f64() * 2.0 - 1.0) * reach)
    }
}

struct Inputs<'a> {
    values: &'a Values<'a>,
    node: &'a Node,
}

impl Operands for Inputs<'_> {
    fn shape(&self, operand: usize) -> &[usize] {
        self.values.graph.shape(self.node.inputs[operand])
    }

    fn get(&self, operand: usize, index: usize) -> Scalar {
        self.values.get(self.node.inputs[operand], index)
    }
}

#[cfg(test)]
mod tests {
    use tenon_ir::text;

    use super::*;

    /// The error of the last value against the one before it.
    fn error(nodes: &str) -> f64 {
        let graph = text::parse(&format!("%x = input : f32[1,4,40,40]\n{nodes}\noutput \"y\" %new")).unwrap();
        let (producers, last) = (graph.producers(), graph.values.len() - 1);
        let sides = [ValueId(last - 1), ValueId(last)];
        Cones::new(&graph, &producers, sides, false).compare(&graph, &producers, sides).error
    }

    #[test]
    fn a_true_rewrite_passes_and_a_false_one_does_not() {
        assert_eq!(error("%n = unary(neg) %x \n %old = unary(abs) %x \n %new = binary(max) %x %n"), 0.0);
        assert!(error("%old = unary(clip(min:0,max:100)) %x \n %new = unary(relu) %x") > 0.1);
    }

    #[test]
    fn a_mistake_only_at_the_far_border_shows() {
        let pool = |kind| format!("pool(kind:{kind},window:(kernel:(2,2),pad_after:(1,1))) %x");
        assert!(error(&format!("%old = {} \n %new = {}", pool("average"), pool("average_with_padding"))) > 0.01);
    }
}
