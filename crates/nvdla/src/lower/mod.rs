//! Walks a graph, and turns each form into jobs for one picture.

mod conv;
mod deconv;
mod elementwise;
mod filter;
mod homes;
mod lookup;
mod moves;
mod pool;
mod sdp;
mod signs;
mod sums;
mod tiles;
mod weights;

use std::collections::HashMap;

use tenon_ir::{Graph, Node, ValueId, list_names};
use tenon_loadable::PoolMode;

use crate::axis::Axis;
use crate::cube::{Cube, Extents, as_pictures};
use crate::form::{Form, broadcast_maps};
use crate::hardware::Hardware;
use crate::pass::Pass;
use crate::program::{Place, Program};
use crate::steps::{Steps, step_of};
use filter::{Filter, Tap};
use homes::Slots;
use signs::Signs;

/// In INT8, a mean may keep its input's step if its own is at most this many times finer.
const MAX_REFINEMENT: f32 = 1.5;

pub(crate) struct Port {
    pub name: String,
    pub value: ValueId,
    pub images: usize,
    pub cube: Cube,
}

pub(crate) struct Lowered {
    pub program: Program,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub notices: Vec<String>,
}

struct Lowering<'a> {
    graph: &'a Graph,
    forms: &'a [Form],
    steps: Option<&'a Steps>,
    signs: Signs,
    program: Program,
    /// For each value: where it is, once it has been computed.
    cubes: Vec<Option<Cube>>,
    /// For each value: where it had best be written. Whoever offered the place copies it there otherwise.
    homes: Vec<Option<Cube>>,
    uses: Vec<usize>,
    /// For each value: the last node that reads it.
    readers: Vec<Option<usize>>,
    /// For each node: whether an earlier one has done its work.
    is_fused: Vec<bool>,
    slots: HashMap<usize, Slots>,
}

pub(crate) fn lower(graph: &Graph, forms: &[Form], hardware: Hardware, steps: Option<&Steps>) -> Lowered {
    let mut lowering = Lowering {
        graph,
        forms,
        steps,
        signs: Signs::new(graph, forms, steps.is_some_and(|steps| !steps.is_symmetric)),
        program: Program::new(hardware),
        cubes: vec![None; graph.values.len()],
        homes: vec![None; graph.values.len()],
        uses: graph.use_counts(),
        readers: vec![None; graph.values.len()],
        is_fused: vec![false; graph.nodes.len()],
        slots: HashMap::new(),
    };
    for (position, node) in graph.nodes.iter().enumerate() {
        node.inputs.iter().for_each(|id| lowering.readers[id.0] = Some(position));
    }
    lowering.run()
}

impl Lowering<'_> {
    fn run(mut self) -> Lowered {
        let graph = self.graph;
        let port = |name: &str, value, cube| Port {
            name: name.into(),
            value,
            images: as_pictures(graph.shape(value)).0,
            cube,
        };
        let mut inputs = Vec::new();
        for (index, &id) in graph.inputs.iter().enumerate() {
            let cube = self.program.allocate(Place::Port(index), as_pictures(graph.shape(id)).1, self.step(id));
            self.cubes[id.0] = Some(cube);
            inputs.push(port(&graph[id].name, id, cube));
        }
        let outputs = graph.outputs.iter().zip(self.find_homes());
        let outputs: Vec<_> = outputs.map(|(output, cube)| port(&output.name, output.value, cube)).collect();
        let mut at_risk = Vec::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            if !self.is_fused[position] {
                (self.program.layers, self.program.images) =
                    (node.layers.clone(), as_pictures(graph.shape(node.output)).0);
                let (value, cube) = self.node(position, node);
                self.cubes[value.0] = Some(cube);
                at_risk.extend(
                    self.steps.is_some_and(|steps| steps.is_borrowed(value)).then(|| graph[value].name.clone()),
                );
            }
        }
        let producers = graph.producers();
        for output in &outputs {
            let layers = producers[output.value.0].map(|position| graph.nodes[position].layers.clone());
            (self.program.layers, self.program.images) = (layers.unwrap_or_default(), output.images);
            let source = self.cube(output.value, output.cube.extents());
            self.program.copy(source, output.cube);
        }
        let notice = (!at_risk.is_empty()).then(|| {
            format!(
                "with no scale of their own, {} take their readers', and may saturate",
                list_names(&at_risk, "tensors")
            )
        });
        Lowered { program: self.program, inputs, outputs, notices: notice.into_iter().collect() }
    }

    /// Returns the value that was computed, which is a later node's if that was fused, and where it is.
    fn node(&mut self, position: usize, node: &Node) -> (ValueId, Cube) {
        let extents = as_pictures(self.graph.shape(node.output)).1;
        let form = &self.forms[position];
        if let Some(terms) = self.unequal_terms(position) {
            return self.add_unrounded(position, terms);
        }
        let source = match form {
            Form::Unary(_) | Form::Binary(_) => return self.elementwise(position),
            Form::Concat { .. } => return (node.output, self.concatenate(position, node)),
            _ => self.cube(node.inputs[0], as_pictures(self.graph.shape(node.inputs[0])).1),
        };
        let result = match form {
            Form::Extreme { axes, is_max } => {
                let result = self.destination_like(node.output, source);
                self.program.extreme(source, *axes, if *is_max { PoolMode::Max } else { PoolMode::Min }, result);
                result
            }
            Form::Average { axes, divisors, is_mean } => {
                let own = self.destination(node.output);
                let keeps_grid = *is_mean
                    && self.homes[node.output.0].is_none()
                    && source.zero == own.zero
                    && source.step <= own.step * MAX_REFINEMENT;
                let result = if keeps_grid { Cube { step: source.step, ..own } } else { own };
                self.program.average(source, *axes, divisors, result);
                result
            }
            Form::Lrn(lrn) => {
                let result = self.destination(node.output);
                self.program.normalise(source, lrn, result);
                result
            }
            Form::Select { maps, fill } => {
                let result = self.destination(node.output);
                self.program.select(source, maps, *fill, result)
            }
            Form::Reshape => self.reshape(source, extents),
            Form::Flatten => source,
            Form::Scramble(order) => self.program.scramble(source, order, extents),
            _ => return self.weighted(node, form, source),
        };
        (node.output, result)
    }

    fn weighted(&mut self, node: &Node, form: &Form, source: Cube) -> (ValueId, Cube) {
        let graph = self.graph;
        let [weights, bias] =
            [1, 2].map(|input| graph.constant(node.inputs[input]).map(|own| own.to_f32()).unwrap_or_default());
        let start = Pass::with_bias(self.program.hardware.is_integer, bias.into());
        let (value, sink) = self.fuse(node, &start, Vec::new(), !matches!(form, Form::Deconv { .. }));
        let groups = if let Form::Conv { groups, .. } | Form::Deconv { groups, .. } = form { *groups } else { 1 };
        let (depth, width) = (source.channels / groups, sink.cube.channels / groups);
        let reads = |kernel: usize| kernel / width * depth..(kernel / width + 1) * depth;
        let [rows, columns] = match graph.shape(node.inputs[1]) {
            &[_, _, rows, columns] => [rows, columns],
            _ => [source.height, source.width],
        };
        let at = |plane: usize, y: usize, x: usize| weights[(plane * rows + y) * columns + x];
        let kernels_outermost = |[k, c, y, x]: Tap| at(k * depth + c % depth, y, x);
        let covering = [rows, columns].map(Axis::covering);
        match form {
            Form::Deconv { window, .. } => {
                let weight = |[k, c, y, x]: Tap| at(c * width + k % width, y, x);
                return (value, self.program.deconvolve(source, window, &weight, &reads, &sink));
            }
            Form::Dense { transposed: false } => {
                let weight = |[k, c, y, x]: Tap| weights[((c * rows + y) * columns + x) * width + k];
                self.program.convolve(source, Filter { axes: covering, weight: &weight }, &sink);
            }
            Form::Conv { axes, .. } => {
                self.program.convolve_sparse(source, Filter { axes: *axes, weight: &kernels_outermost }, &reads, &sink);
            }
            _ => self.program.convolve(source, Filter { axes: covering, weight: &kernels_outermost }, &sink),
        }
        (value, sink.cube)
    }

    fn concatenate(&mut self, position: usize, node: &Node) -> Cube {
        let (Slots { whole, parts }, result) = (self.slots[&position].clone(), self.destination(node.output));
        for (&id, &part) in node.inputs.iter().zip(&parts) {
            let source = self.cube(id, part.extents());
            self.program.copy(source, part);
        }
        if whole == result {
            return result;
        }
        let channels_of = |part: &Cube| {
            let first = (part.offset - whole.offset) / whole.surface * whole.lanes;
            (first..first + part.channels).map(Some)
        };
        let [_, rows, columns] = broadcast_maps(result.extents(), result.extents());
        self.program.select(whole, &[parts.iter().flat_map(channels_of).collect(), rows, columns], 0.0, result)
    }

    fn reshape(&mut self, source: Cube, extents: Extents) -> Cube {
        if source.extents() == extents {
            return source;
        } else if source.has_packed_lines() {
            return Cube { surface: source.surface, ..source.packed(extents) };
        }
        let packed = self.program.scratch_like(source.extents(), source);
        self.program.copy(source, packed);
        packed.packed(extents)
    }

    /// Where a computed value is. A constant is stored, with these extents.
    fn cube(&mut self, id: ValueId, extents: Extents) -> Cube {
        self.cubes[id.0].unwrap_or_else(|| self.constant(id, self.graph.shape(id).len(), extents, |x| x))
    }

    fn step(&self, id: ValueId) -> f32 {
        match (self.steps, self.graph.constant(id)) {
            (Some(_), Some(constant)) => step_of(constant.to_f32().iter().copied()),
            (steps, _) => steps.and_then(|steps| steps.get(id)).unwrap_or(1.0),
        }
    }

    fn destination(&mut self, id: ValueId) -> Cube {
        self.homes[id.0].unwrap_or_else(|| {
            let signed = self.program.scratch(as_pictures(self.graph.shape(id)).1, self.step(id));
            match self.signs.is_never_negative[id.0] && self.signs.may_be_shifted[id.0] {
                true => Cube { step: signed.step * 127.0 / 255.0, zero: i8::MIN, ..signed },
                false => signed,
            }
        })
    }

    /// For an engine that cannot change the grid.
    fn destination_like(&mut self, id: ValueId, like: Cube) -> Cube {
        let home = self.homes[id.0].filter(|home| home.shares_grid(like));
        home.unwrap_or_else(|| self.program.scratch_like(as_pictures(self.graph.shape(id)).1, like))
    }
}
