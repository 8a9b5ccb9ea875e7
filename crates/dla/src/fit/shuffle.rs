//! Finds what a run of reshapes, transposes, slices and concatenations does, by following its elements.
//!
//! So a channel shuffle, DepthToSpace, SpaceToDepth and YOLOv5's strided stem are found however they are spelled.

use std::rc::Rc;

use tenon_ir::{DType, Node, Op, ValueId};

use super::filter::{Axis, Filter, whole_tap};
use super::net::Way;
use super::original::Original;

/// No idiom that is known has more steps.
const MAX_STEPS: usize = 6;

/// A picture whose elements are all copied from one other picture, the root.
struct Run<'a> {
    original: &'a Original<'a>,
    root: ValueId,
    last: ValueId,
    /// The values after the root.
    steps: Vec<ValueId>,
}

/// Each channel takes one position within the blocks of one channel of the root.
struct Sampling {
    block: [usize; 2],
    /// For each channel: the root's channel, and the position.
    sources: Vec<(usize, [usize; 2])>,
}

pub fn ways(original: &Original, node: &Node) -> Vec<Way<'static>> {
    let (graph, mut ways) = (original.graph, Vec::new());
    if let Some(filter) = Filter::of(graph, &node.op, &node.inputs).filter(|it| !it.is_transposed && it.groups == 1) {
        for run in Run::ending_at(original, node.inputs[0]) {
            let (root, saves) = (run.root, original.saving(node, &run.steps));
            let folded =
                Some(&run).filter(|_| saves > 0.0).and_then(Run::sampling).and_then(|it| run.fold(&it, &filter));
            ways.extend(folded.map(|folded| {
                Way::new("fold the slicing or shuffling before it into its weights", move |net| {
                    net.filter(root, &folded)
                })
                .saving(saves)
            }));
        }
        return ways;
    }
    for run in Run::ending_at(original, node.output).filter(|run| run.steps.len() > 1) {
        let (root, saves) = (run.root, original.saving(node, &run.steps));
        if let Some((what, filter)) = run.sampling().map(|it| run.gathering(it)).or_else(|| run.spreading()) {
            ways.push(Way::new(what, move |net| net.quietly(|net| net.filter(root, &filter))).saving(saves));
        }
    }
    ways
}

fn only_moves(op: &Op) -> bool {
    matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Concat { .. })
}

impl<'a> Run<'a> {
    /// One for each picture through which all the elements pass.
    fn ending_at(original: &'a Original<'a>, last: ValueId) -> impl Iterator<Item = Self> {
        let graph = original.graph;
        let is_picture = move |x: ValueId| {
            let ty = &graph[x].ty;
            ty.shape.len() == 4 && ty.dtype == DType::F32 && ty.elements() > 0 && ty.shape[0] == graph.shape(last)[0]
        };
        let earlier = move |&x: &ValueId| Some(original.producer(x).filter(|it| only_moves(&it.op))?.inputs[0]);
        let roots = std::iter::successors(Some(last).filter(|&x| is_picture(x)), earlier).skip(1).take(MAX_STEPS);
        roots.filter(move |&root| is_picture(root) && graph.constant(root).is_none()).filter_map(move |root| {
            let mut run = Self { original, root, last, steps: Vec::new() };
            run.collect(last, MAX_STEPS).map(|()| run)
        })
    }

    fn collect(&mut self, value: ValueId, steps_left: usize) -> Option<()> {
        if value == self.root || self.steps.contains(&value) {
            return Some(());
        }
        let node = self.original.producer(value).filter(|node| only_moves(&node.op))?;
        self.steps.push(value);
        node.inputs.iter().try_for_each(|&input| self.collect(input, steps_left.checked_sub(1)?))
    }

    fn shapes(&self) -> [[usize; 4]; 2] {
        [self.root, self.last].map(|x| std::array::from_fn(|axis| self.original.graph.shape(x)[axis]))
    }

    /// Where in the root an element of the last picture comes from.
    fn source(&self, at: [usize; 4]) -> [usize; 4] {
        let (graph, [from, to]) = (self.original.graph, self.shapes());
        let (mut value, mut index) = (self.last, position(&to, &at));
        while let Some(node) = self.original.producer(value).filter(|_| value != self.root) {
            let (mut at, mut input) = (coordinates(graph.shape(value), index), node.inputs[0]);
            match &node.op {
                Op::Transpose { order } => {
                    let moved = at;
                    order.iter().zip(moved).for_each(|(&axis, coordinate)| at[axis] = coordinate);
                }
                Op::Slice { ranges } => ranges.iter().zip(&mut at).for_each(|(range, coordinate)| {
                    *coordinate = range.start.wrapping_add_signed(*coordinate as isize * range.step);
                }),
                Op::Concat { axis } => {
                    for &part in &node.inputs {
                        input = part;
                        let Some(beyond) = at[*axis].checked_sub(graph.shape(part)[*axis]) else { break };
                        at[*axis] = beyond;
                    }
                }
                _ => at = coordinates(graph.shape(input), index),
            }
            (value, index) = (input, position(graph.shape(input), &at));
        }
        let at = coordinates(&from, index);
        [at[0], at[1], at[2], at[3]]
    }

    fn follows(&self, expected: impl Fn([usize; 4]) -> [usize; 4]) -> bool {
        let to = self.shapes()[1];
        (0..to.iter().product()).all(|index| {
            let [n, c, y, x, ..] = coordinates(&to, index);
            self.source([n, c, y, x]) == expected([n, c, y, x])
        })
    }

    fn sampling(&self) -> Option<Sampling> {
        let [from, to] = self.shapes();
        let block = [2, 3].map(|axis| from[axis] / to[axis]);
        let first = |channel| self.source([0, channel, 0, 0]);
        let sources: Vec<_> = (0..to[1]).map(first).map(|[_, channel, y, x]| (channel, [y, x])).collect();
        let is_regular = (0..2).all(|it| from[2 + it] == to[2 + it] * block[it])
            && sources.iter().all(|(_, place)| place[0] < block[0] && place[1] < block[1])
            && self.follows(|[n, c, y, x]| {
                let (channel, [row, column]) = sources[c];
                [n, channel, y * block[0] + row, x * block[1] + column]
            });
        is_regular.then_some(Sampling { block, sources })
    }

    fn gathering(&self, Sampling { block, sources }: Sampling) -> (&'static str, Filter) {
        let to = self.shapes()[1];
        let axes = [0, 1].map(|axis| Axis::blocks(block[axis], to[2 + axis]));
        let what = match block {
            [1, 1] => "reorder the channels by a convolution",
            _ => "move pixels into channels by a convolution",
        };
        (what, Filter::picking(to[1], 1, axes, move |output, input, tap| sources[output] == (input, tap)))
    }

    fn spreading(&self) -> Option<(&'static str, Filter)> {
        let [from, to] = self.shapes();
        let [rows, columns] = [2, 3].map(|axis| to[axis] / from[axis]);
        if [from[2] * rows, from[3] * columns] != to[2..] {
            return None;
        }
        let slot = move |channel: usize, [y, x]: [usize; 2]| (channel * rows + y % rows) * columns + x % columns;
        let first = |slot: usize| self.source([0, slot / columns / rows, slot / columns % rows, slot % columns])[1];
        let sources: Vec<_> = (0..to[1] * rows * columns).map(first).collect();
        self.follows(|[n, c, y, x]| [n, sources[slot(c, [y, x])], y / rows, x / columns]).then(|| {
            let axes = [Axis::blocks(rows, to[2]), Axis::blocks(columns, to[3])];
            let filter = Filter::picking(to[1], 1, axes, move |output, input, tap| sources[slot(output, tap)] == input);
            ("move channels into pixels by a deconvolution", filter.transposed())
        })
    }

    /// The convolution of the root that equals `filter` of the last picture.
    fn fold(&self, sampling: &Sampling, filter: &Filter) -> Option<Filter> {
        let (block, old) = (sampling.block, filter.axes);
        let mut channels = vec![None; self.shapes()[0][1] * block[0] * block[1]];
        let slot =
            move |channel: usize, [y, x]: [usize; 2]| (channel * block[0] + y % block[0]) * block[1] + x % block[1];
        for (channel, &(source, place)) in sampling.sources.iter().enumerate() {
            if channels[slot(source, place)].replace(channel).is_some() {
                return None;
            }
        }
        let axes = [0, 1].map(|it| match (old[it], block[it]) {
            (axis, 1) => axis,
            (axis, side) => Axis {
                kernel: axis.span() * side,
                stride: axis.stride * side,
                dilation: 1,
                before: axis.before * side as isize,
                size: axis.size,
            },
        });
        let channels: Rc<[_]> = channels.into();
        Some(filter.with_axes(axes).gathered(move |output, input, tap| {
            let old_tap = |it: usize| {
                whole_tap((tap[it] * axes[it].dilation / block[it]) as isize, old[it].dilation, old[it].kernel)
            };
            Some((output, channels[slot(input, tap)]?, [old_tap(0)?, old_tap(1)?]))
        }))
    }
}

fn coordinates(shape: &[usize], mut index: usize) -> [usize; tenon_ir::MAX_RANK] {
    let mut at = [0; tenon_ir::MAX_RANK];
    for (axis, &extent) in shape.iter().enumerate().rev() {
        (index, at[axis]) = (index / extent, index % extent);
    }
    at
}

fn position(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |index, (extent, coordinate)| index * extent + coordinate)
}
