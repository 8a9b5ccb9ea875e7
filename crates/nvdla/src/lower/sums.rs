//! In INT8, a sum of a large and a small tensor that a batch norm then scales.
//!
//! The sum alone takes both of SDP's stages. Stored, it would have nearly the large term's grid, which rounds the small
//! term away, and the norm magnifies the channels in which that term is all there is. So CONV does the sum instead.

use tenon_ir::{Binary, ValueId};

use super::Lowering;
use super::filter::{Filter, Tap};
use crate::axis::Axis;
use crate::cube::{Cube, as_pictures};
use crate::form::{Form, aligned};
use crate::pass::Pass;

/// If the terms' steps are closer than this, rounding their sum loses little more than rounding the terms did.
const LEAST_STEP_RATIO: f32 = 4.0;

impl Lowering<'_> {
    /// The large and the small term, if the node is such a sum.
    pub(super) fn unequal_terms(&self, position: usize) -> Option<[ValueId; 2]> {
        let (graph, node) = (self.graph, &self.graph.nodes[position]);
        let (Form::Binary(Binary::Add), &[a, b]) = (&self.forms[position], &node.inputs[..]) else { return None };
        let (shape, reader) = (graph.shape(node.output), self.readers[node.output.0]?);
        let is_picture = |id: ValueId| graph.constant(id).is_none() && graph.shape(id) == shape;
        let is_per_channel = |&id: &ValueId| {
            graph.constant(id).is_some_and(|factors| matches!(aligned(factors.shape(), shape.len()), (1, [_, 1, 1])))
        };
        let is_only_scaled = self.uses[node.output.0] == 1
            && matches!(self.forms[reader], Form::Binary(Binary::Mul | Binary::Div))
            && graph.shape(graph.nodes[reader].output) == shape
            && graph.nodes[reader].inputs.iter().any(is_per_channel);
        let [large, small] = if self.step(a) < self.step(b) { [b, a] } else { [a, b] };
        (is_only_scaled && is_picture(a) && is_picture(b) && self.step(large) >= LEAST_STEP_RATIO * self.step(small))
            .then_some([large, small])
    }

    /// Returns the value that was computed, which is the norm's or a later one, and where it is.
    pub(super) fn add_unrounded(&mut self, position: usize, terms: [ValueId; 2]) -> (ValueId, Cube) {
        let node = &self.graph.nodes[position];
        let terms = terms.map(|id| self.cube(id, as_pictures(self.graph.shape(id)).1));
        // Each step becomes a whole weight's worth of the coarser one.
        let coarse = terms[0].step.max(terms[1].step);
        let steps = terms.map(|term| coarse * ((term.step / coarse * 127.0).ceil().max(1.0) / 127.0));
        let (both, places) = self.program.interleaved(terms[0].extents());
        for ((term, place), step) in terms.into_iter().zip(places).zip(steps) {
            self.program.copy(term, Cube { step, ..place });
        }
        let (value, sink) = self.fuse(node, &Pass::new(true), Vec::new(), true);
        let lanes = both.lanes;
        let weight = |[k, c, ..]: Tap| if c % lanes == k % lanes { steps[c / lanes % 2] } else { 0.0 };
        let first = |k: usize| k / lanes * 2 * lanes + k % lanes;
        let filter = Filter { axes: [Axis::POINT; 2], weight: &weight };
        self.program.convolve_sparse(both, filter, &|k| first(k)..first(k) + lanes + 1, &sink);
        (value, sink.cube)
    }
}
