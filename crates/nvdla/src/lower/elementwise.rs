//! Reads element-wise nodes as SDP's steps, and joins as many to one pass as it has room for.

use tenon_ir::{Binary, Node, Op, Unary, ValueId};

use super::Lowering;
use crate::cube::{Cube, Extents, as_pictures};
use crate::form::{Form, aligned, broadcast_maps};
use crate::hardware::LARGEST_HALF;
use crate::pass::{Alu, Operand, Pass, Sink, Step};
use crate::steps::{largest, step_of};

/// Exporters write a missing limit of a clip as one of these.
const NO_LIMIT: f32 = 1e30;
/// In INT8, the other operand of a sum is multiplied into the step of the one in memory, by a number of 16 bits.
const MAX_STEP_RATIO: f32 = 4096.0;

impl Lowering<'_> {
    pub(super) fn elementwise(&mut self, position: usize) -> (ValueId, Cube) {
        let (graph, node) = (self.graph, &self.graph.nodes[position]);
        let extents = as_pictures(graph.shape(node.output)).1;
        let computed = node.inputs.iter().enumerate().filter(|(_, id)| graph.constant(**id).is_none());
        // A difference of two tensors starts from the second, which is the one to negate.
        let is_difference = matches!(self.forms[position], Form::Binary(Binary::Sub));
        let size = |(_, id): &(usize, &ValueId)| if is_difference { 0 } else { graph[**id].ty.elements() };
        let flowing = computed.max_by_key(size).map_or(0, |(input, _)| input);
        let source = self.cube(node.inputs[flowing], extents);
        let source = self.broadcast(source, extents);
        let start = Pass::new(self.program.hardware.is_integer);
        // What is left is a function in INT8: SDP has no table on nv_small, and no room to scale before two limits.
        let steps = self.sdp_steps(position, flowing, true).filter(|steps| start.then(steps).is_some());
        match (steps, &self.forms[position]) {
            (Some(steps), _) => {
                let (value, sink) = self.fuse(node, &start, steps, true);
                self.program.process(source, &sink);
                (value, sink.cube)
            }
            (None, Form::Unary(function)) => {
                let result = self.destination(node.output);
                self.program.tabulate(source, *function, result);
                (node.output, result)
            }
            (None, _) => unreachable!("every binary form has steps from the input that was chosen"),
        }
    }

    /// Extends the work on a node's result by its only reader, and so on. Returns the last result and its sink.
    pub(super) fn fuse(
        &mut self,
        node: &Node,
        start: &Pass,
        mut steps: Vec<Step>,
        takes_pictures: bool,
    ) -> (ValueId, Sink) {
        let (graph, mut value) = (self.graph, node.output);
        let mut pass = start.then(&steps).expect("the caller has tried these steps");
        while let Some(position) = self.readers[value.0].filter(|_| self.uses[value.0] == 1)
            && let reader = &graph.nodes[position]
            && graph.shape(reader.output) == graph.shape(value)
            && self.unequal_terms(position).is_none()
            && let Some(more) = self.sdp_steps(position, usize::from(reader.inputs[0] != value), false)
            && (takes_pictures || !more.iter().any(Step::reads_picture))
            && let Some(longer) = start.then(&[&steps[..], &more].concat())
        {
            steps.extend(more);
            (value, pass, self.is_fused[position]) = (reader.output, longer, true);
            self.program.layers.extend(reader.layers.iter().filter(|layer| !node.layers.contains(layer)));
        }
        // A sum's unit follows its operand's step, and may then be too coarse to state a zero of -128.
        let least_step = largest(pass.operands().filter_map(Operand::cube).map(|cube| cube.step)) / MAX_STEP_RATIO;
        self.signs.may_be_shifted[value.0] &= self.step(value) >= least_step;
        (value, Sink { cube: self.destination(value), pass })
    }

    /// What a node does to its input number `flowing`, if SDP can do that now.
    fn sdp_steps(&mut self, position: usize, flowing: usize, may_copy: bool) -> Option<Vec<Step>> {
        let (graph, form, hardware) = (self.graph, &self.forms[position], self.program.hardware);
        let node = &graph.nodes[position];
        let limit = if hardware.is_integer { NO_LIMIT } else { LARGEST_HALF };
        let mut other = |change: fn(f32) -> f32| self.operand(node, node.inputs[1 - flowing], change, may_copy);
        Some(match *form {
            Form::Unary(Unary::Relu) => vec![Step::Relu],
            Form::Unary(Unary::Clip { min, max }) => {
                let low = if min == 0.0 { Step::Relu } else { Step::Alu(Alu::Max, Operand::number(min)) };
                let high = Step::Alu(Alu::Min, Operand::number(max));
                [(min > -limit).then_some(low), (max < limit).then_some(high)].into_iter().flatten().collect()
            }
            Form::Unary(Unary::LeakyRelu { slope }) => vec![Step::Prelu(vec![slope])],
            Form::Unary(Unary::Abs) => vec![Step::Prelu(vec![-1.0])],
            Form::Unary(Unary::Neg) => vec![Step::Scale(Operand::number(-1.0))],
            Form::Unary(function) if hardware.config.has_y_stage() => vec![Step::Table(function)],
            Form::Binary(Binary::Add) => vec![Step::Alu(Alu::Sum, other(|x| x)?)],
            Form::Binary(Binary::Max) => vec![Step::Alu(Alu::Max, other(|x| x)?)],
            Form::Binary(Binary::Min) => vec![Step::Alu(Alu::Min, other(|x| x)?)],
            Form::Binary(Binary::Mul) => vec![Step::Scale(other(|x| x)?)],
            Form::Binary(Binary::Div) => vec![Step::Scale(other(f32::recip)?)],
            Form::Binary(Binary::Sub) if flowing == 1 => {
                vec![Step::Scale(Operand::number(-1.0)), Step::Alu(Alu::Sum, other(|x| x)?)]
            }
            Form::Binary(Binary::Sub) if graph.constant(node.inputs[1]).is_some() => {
                vec![Step::Alu(Alu::Sum, other(|x| -x)?)]
            }
            Form::Binary(Binary::Prelu) => vec![Step::Prelu(graph.constant(node.inputs[1])?.to_f32().into())],
            _ => return None,
        })
    }

    /// `change` is applied to a constant. A tensor must have been computed, and be copied only if that is allowed.
    fn operand(&mut self, node: &Node, id: ValueId, change: fn(f32) -> f32, may_copy: bool) -> Option<Operand> {
        let shape = self.graph.shape(node.output);
        let ((images, own), extents) = (aligned(self.graph.shape(id), shape.len()), as_pictures(shape).1);
        let operand = match self.graph.constant(id) {
            Some(constant) if matches!((images, own), (1, [_, 1, 1])) => {
                return Some(Operand::Numbers(constant.to_f32().iter().copied().map(change).collect()));
            }
            Some(_) => self.constant(id, shape.len(), extents, change),
            None => self.cubes[id.0]?,
        };
        let is_gate = operand.extents() == [extents[0], 1, 1];
        let least_step = match node.op {
            Op::Binary(Binary::Mul | Binary::Div) => 0.0,
            _ => largest(node.inputs.iter().map(|&id| self.step(id))) / MAX_STEP_RATIO,
        };
        let is_ready = (is_gate || operand.extents() == extents) && operand.step >= least_step;
        let mut cube = Some(operand).filter(|_| is_ready || may_copy)?;
        if cube.step < least_step {
            cube = self.program.scratch(operand.extents(), least_step);
            self.program.copy(operand, cube);
        }
        Some(if is_gate { Operand::Gate(cube) } else { Operand::Elements(self.broadcast(cube, extents)) })
    }

    fn broadcast(&mut self, cube: Cube, extents: Extents) -> Cube {
        if cube.extents() == extents {
            return cube;
        }
        let result = self.program.scratch_like(extents, cube);
        self.program.select(cube, &broadcast_maps(cube.extents(), extents), 0.0, result)
    }

    /// Stores a constant, broadcast to a picture of a tensor of this rank.
    pub(super) fn constant(&mut self, id: ValueId, rank: usize, extents: Extents, change: fn(f32) -> f32) -> Cube {
        let numbers = self.graph.constant(id).map(|constant| constant.to_f32()).unwrap_or_default();
        let (images, [channels, height, width]) = aligned(self.graph.shape(id), rank);
        let step = if self.program.hardware.is_integer { step_of(numbers.iter().copied().map(change)) } else { 1.0 };
        let at = |[n, c, y, x]: [usize; 4]| {
            change(numbers[((n * channels + c % channels) * height + y % height) * width + x % width])
        };
        self.program.constant_picture(images, extents, step, &at)
    }
}
