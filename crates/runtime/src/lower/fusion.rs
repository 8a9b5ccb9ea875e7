//! Runs of nodes that become one step, for the back ends that have a kernel for them. The graph keeps its nodes.

use std::collections::{HashMap, HashSet};

use tenon_ir::{Binary, DType, Epilogue, Graph, Node, Op, ValueId};

use super::{Lowering, last_two_swapped, matrix_batch, swapped};
use crate::placement::{Order, Storage};
use crate::{Layouts, Precision, View, Work};

pub(super) enum Fusion {
    /// A normalisation, times a constant, plus another.
    Normalize { input: ValueId, work: Work, scale: ValueId, shift: Option<ValueId> },
    /// A resize, plus a tensor of its result's shape.
    Resize { resize: Node, residual: ValueId },
    /// `input * gate + input`, where the gate is much smaller.
    Gate { input: ValueId, gate: ValueId },
    /// The queries, keys and values, each with whether its last two axes must be swapped to give one on each row.
    /// If it `is_transposed`, the result has a column for each query.
    Attention { matrices: [(ValueId, bool); 3], scale: f32, mask: Option<ValueId>, is_transposed: bool },
}

/// The queries and keys of a product, and its scale.
type Scores = ([(ValueId, bool); 2], f32);

#[derive(Default)]
pub(super) struct Fusions {
    /// By the value that they end in, with the source layers of all their nodes.
    pub by_result: HashMap<ValueId, (Fusion, Vec<String>)>,
    /// The values within, which are never stored.
    pub inner: HashSet<ValueId>,
}

impl Fusions {
    /// `precisions` has one for each node.
    pub fn find(graph: &Graph, layouts: Layouts, precisions: &[Precision]) -> Self {
        let (producers, uses, mut found) = (graph.producers(), graph.use_counts(), Self::default());
        // From the end, so that the longest run wins.
        for (position, node) in graph.nodes.iter().enumerate().rev() {
            let mut run = Run { graph, producers: &producers, uses: &uses, precisions, positions: vec![position] };
            let fusion = match node.op {
                _ if found.inner.contains(&node.output) || !is_plain(graph, node) => None,
                Op::Binary(_) if layouts.fuses_arithmetic => run
                    .scaled_normalisation(node)
                    .or_else(|| run.resize_with_sum(node))
                    .or_else(|| run.gate_with_sum(node)),
                Op::MatMul { .. } => run.attention(node, |size| (layouts.attends)(precisions[position], size)),
                _ => None,
            };
            let Some(fusion) = fusion else { continue };
            found.inner.extend(run.positions[1..].iter().map(|&inner| graph.nodes[inner].output));
            run.positions.sort_unstable();
            let mut layers: Vec<_> = run.positions.iter().flat_map(|&at| graph.layer_names(&graph.nodes[at])).collect();
            layers.dedup();
            found.by_result.insert(node.output, (fusion, layers));
        }
        found
    }
}

fn is_plain(graph: &Graph, node: &Node) -> bool {
    node.epilogue.is_empty() && !node.is_weighted() && graph[node.output].ty.elements() > 0
}

/// Follows values back from a node, taking in the nodes that compute them.
struct Run<'a> {
    graph: &'a Graph,
    producers: &'a [Option<usize>],
    uses: &'a [usize],
    precisions: &'a [Precision],
    /// Of the nodes so far, starting with the last.
    positions: Vec<usize>,
}

impl<'a> Run<'a> {
    /// Takes in the producer of `value` if nothing else reads it and `accept` does, or else leaves the run as it was.
    fn take<T>(&mut self, value: ValueId, accept: impl FnOnce(&mut Self, &'a Node) -> Option<T>) -> Option<T> {
        let (position, length) = (self.producers[value.0]?, self.positions.len());
        let node = &self.graph.nodes[position];
        let is_alike = self.precisions[position] == self.precisions[self.positions[0]];
        if self.uses[value.0] != 1 || !is_alike || !is_plain(self.graph, node) {
            return None;
        }
        self.positions.push(position);
        let accepted = accept(self, node);
        self.positions.truncate(if accepted.is_some() { usize::MAX } else { length });
        accepted
    }

    /// The operands of an `op`, in each order that gives the same result and in which the first has the result's shape.
    fn operands(&self, node: &'a Node, op: Binary) -> impl Iterator<Item = (ValueId, ValueId)> + use<'a> {
        let orders = match node.inputs[..] {
            [a, b] if node.op == Op::Binary(op) => [Some((a, b)), (op != Binary::Div).then_some((b, a))],
            _ => [None; 2],
        };
        let graph = self.graph;
        orders.into_iter().flatten().filter(move |&(first, _)| graph.shape(first) == graph.shape(node.output))
    }

    fn with_constant(&self, node: &'a Node, op: Binary) -> Option<(ValueId, ValueId)> {
        self.operands(node, op).find(|&(_, second)| self.graph.constant(second).is_some())
    }

    fn scaled_normalisation(&mut self, last: &'a Node) -> Option<Fusion> {
        let product = |run: &mut Self, node: &'a Node, shift| {
            let (normalised, scale) = run.with_constant(node, Binary::Mul)?;
            run.take(normalised, |_, node| {
                let Op::Normalize { axis, epsilon, centre } = node.op else { return None };
                Some(Fusion::Normalize {
                    input: node.inputs[0],
                    work: Work::Normalize { axis, epsilon, centre },
                    scale,
                    shift,
                })
            })
        };
        match self.with_constant(last, Binary::Add) {
            Some((scaled, shift)) => self.take(scaled, |run, node| product(run, node, Some(shift))),
            None => product(self, last, None),
        }
    }

    /// As in a feature pyramid.
    fn resize_with_sum(&mut self, last: &'a Node) -> Option<Fusion> {
        let whole = self.graph.shape(last.output);
        self.operands(last, Binary::Add).find_map(|(resized, residual)| {
            self.take(resized, |run, node| {
                (matches!(node.op, Op::Resize(_)) && run.graph.shape(residual) == whole)
                    .then(|| Fusion::Resize { resize: node.clone(), residual })
            })
        })
    }

    /// As in a squeeze and excitation with a shortcut.
    fn gate_with_sum(&mut self, last: &'a Node) -> Option<Fusion> {
        let (graph, ty) = (self.graph, &self.graph[last.output].ty);
        let is_small = |gate: ValueId| ty.dtype == DType::F32 && 4 * graph[gate].ty.elements() <= ty.elements();
        self.operands(last, Binary::Add).find_map(|(product, input)| {
            self.take(product, |run, node| {
                let found = run.operands(node, Binary::Mul).find(|&(factor, gate)| factor == input && is_small(gate));
                found.map(|(input, gate)| Fusion::Gate { input, gate })
            })
        })
    }

    /// `softmax(queries x keys + mask) x values`, or its transpose, as networks on pictures write it. Exporters scale
    /// the queries, the keys or their product.
    fn attention(&mut self, last: &'a Node, has_kernel: impl Fn(usize) -> bool) -> Option<Fusion> {
        let (graph, [left, right]) = (self.graph, [last.inputs[0], last.inputs[1]]);
        let transpose_b = last.op == Op::MatMul { transpose_b: true };
        let plain = self.weights(left).map(|weights| (weights, (right, transpose_b), false));
        let ((([queries, keys], scale), mask), values, is_transposed) = plain.or_else(|| {
            let weights = if transpose_b { self.weights(right) } else { self.transposed_weights(right) };
            Some((weights?, (left, true), true))
        })?;
        let size = |id, back: usize| graph.shape(id)[graph.shape(id).len() - back];
        let has_kernel =
            has_kernel(size(queries.0, 1)) && has_kernel(size(last.output, 1 + usize::from(is_transposed)));
        let matrices = [queries, keys, values];
        (has_kernel && scale.is_normal()).then_some(Fusion::Attention { matrices, scale, mask, is_transposed })
    }

    /// The scores and the mask of which this is the softmax.
    fn weights(&mut self, value: ValueId) -> Option<(Scores, Option<ValueId>)> {
        self.take(value, |run, node| {
            let (masked, axis) = (node.inputs[0], run.graph.shape(node.output).len() - 1);
            (node.op == Op::Softmax { axis }).then_some(())?;
            run.scores(masked).map(|scores| (scores, None)).or_else(|| {
                run.take(masked, |run, node| {
                    run.operands(node, Binary::Add).find_map(|(x, mask)| Some((run.scores(x)?, Some(mask))))
                })
            })
        })
    }

    fn transposed_weights(&mut self, value: ValueId) -> Option<(Scores, Option<ValueId>)> {
        self.take(value, |run, node| {
            let order = last_two_swapped(run.graph.shape(node.output).len());
            (node.op == Op::Transpose { order }).then(|| run.weights(node.inputs[0]))?
        })
    }

    fn scores(&mut self, value: ValueId) -> Option<Scores> {
        let product = |run: &mut Self, node: &'a Node, scale: f32| {
            let Op::MatMul { transpose_b } = node.op else { return None };
            let [(queries, of_queries), (keys, of_keys)] = [0, 1].map(|index| {
                run.take(node.inputs[index], |run, node| run.scaling(node)).unwrap_or((node.inputs[index], 1.0))
            });
            Some(([(queries, false), (keys, !transpose_b)], scale * of_queries * of_keys))
        };
        self.take(value, |run, node| match run.scaling(node) {
            Some((unscaled, scale)) => run.take(unscaled, |run, node| product(run, node, scale)),
            None => product(run, node, 1.0),
        })
    }

    /// The tensor that a node multiplies by one constant number, and that number.
    fn scaling(&self, node: &'a Node) -> Option<(ValueId, f32)> {
        [Binary::Mul, Binary::Div].into_iter().find_map(|op| {
            let (tensor, number) = self.with_constant(node, op)?;
            let number = self.graph.constant(number).filter(|data| data.ty().elements() == 1)?.to_f32()[0];
            Some((tensor, if op == Binary::Div { number.recip() } else { number }))
        })
    }
}

impl Lowering<'_> {
    /// `last` is the last node of the run.
    pub(super) fn fused(&mut self, last: &Node, fusion: Fusion) -> View {
        let shape = self.graph.shape(last.output);
        match fusion {
            Fusion::Normalize { input, work, scale, shift } => {
                let shift = shift.map(|shift| self.view(shift)).unwrap_or_else(|| self.scalar(0.0));
                let inputs = vec![self.view(input), self.view(scale).broadcast(shape), shift.broadcast(shape)];
                self.general(last, work, inputs, Epilogue::default())
            }
            Fusion::Resize { resize, residual } => {
                // Converting the residual would cost the pass that is saved, and would round coordinates to FP16.
                let (view, real) = (self.stored(residual), Storage::real(self.layouts, self.precision));
                if self.places.stored(residual) == real && real.holds(&view) && view.is_channels_last() {
                    let epilogue = Epilogue { residual: true, ..Epilogue::default() };
                    return self.picture(&Node {
                        inputs: vec![resize.inputs[0], residual],
                        epilogue,
                        output: last.output,
                        ..resize
                    });
                }
                let resized = self.picture(&resize);
                self.define(resize.output, resized);
                self.node(last)
            }
            Fusion::Gate { input, gate } => {
                let terms = vec![self.stored(gate), self.scalar(1.0).broadcast(self.graph.shape(gate))];
                let exact = Storage::real(self.layouts, Precision::Fp32);
                let factor = self.places.scratch(gate, Order::following(&terms), exact);
                self.emit(Work::Binary(Binary::Add), terms, factor.clone(), Epilogue::default());
                let inputs = vec![self.stored(input), factor.broadcast(shape)];
                self.general(last, Work::Binary(Binary::Mul), inputs, Epilogue::default())
            }
            Fusion::Attention { matrices, scale, mask, is_transposed } => {
                let (batch, real) = (&shape[..shape.len() - 2], Storage::real(self.layouts, self.precision));
                let mut inputs = Vec::new();
                for (id, must_swap) in matrices {
                    let view = matrix_batch(&self.view_that(id, Order::RowMajor, real, |view| real.holds(view)), batch);
                    inputs.push(if must_swap { swapped(&view) } else { view });
                }
                let scores = [batch, &[0, 1].map(|i| inputs[i].shape[batch.len()])].concat();
                inputs.extend(mask.map(|mask| self.view(mask).broadcast(&scores)));
                // With its heads interleaved as those of the queries are, joining them again needs no copy.
                let mut axes = inputs[0].memory_order();
                axes.sort_by_key(|&axis| axis == shape.len() - 1);
                let order = if is_transposed { last_two_swapped(shape.len()) } else { (0..shape.len()).collect() };
                axes.iter_mut().for_each(|axis| *axis = order[*axis]);
                let output = self.places.target_in(last.output, &axes);
                self.emit(Work::Attention { scale }, inputs, output.transposed(&order), Epilogue::default());
                output
            }
        }
    }
}
