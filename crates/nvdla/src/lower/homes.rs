//! Decides, before any job exists, which tensors are written straight into an output or a concatenation.

use super::Lowering;
use crate::cube::{Cube, as_pictures};
use crate::form::Form;
use crate::program::Place;

/// A tensor with other readers keeps a buffer of its own rather than take a step this many times coarser.
const MAX_COARSENING: f32 = 1.5;

/// The place of each part in a concatenation, or in a wider picture from which the gaps are then squeezed.
#[derive(Clone)]
pub(super) struct Slots {
    pub whole: Cube,
    pub parts: Vec<Cube>,
}

impl Lowering<'_> {
    /// Returns the outputs' cubes.
    pub(super) fn find_homes(&mut self) -> Vec<Cube> {
        let (graph, mut outputs) = (self.graph, Vec::new());
        let mut extents: Vec<_> = (0..graph.values.len()).map(|_| None).collect();
        for (node, _) in graph.nodes.iter().zip(self.forms).filter(|(_, form)| matches!(form, Form::Flatten)) {
            extents[node.output.0] = Some(as_pictures(graph.shape(node.inputs[0])).1);
        }
        for (index, output) in graph.outputs.iter().enumerate() {
            let id = output.value;
            let extents = extents[id.0].unwrap_or_else(|| as_pictures(graph.shape(id)).1);
            outputs.push(self.program.allocate(Place::Port(graph.inputs.len() + index), extents, self.step(id)));
            self.homes[id.0] = outputs.last().copied();
        }
        for (position, (node, form)) in graph.nodes.iter().zip(self.forms).enumerate().rev() {
            match (form, self.homes[node.output.0]) {
                (Form::Concat { axis }, _) => self.lay_out(position, *axis),
                (Form::Reshape | Form::Flatten, Some(home)) if home == home.packed(home.extents()) => {
                    self.offer(node.inputs[0], home.packed(as_pictures(graph.shape(node.inputs[0])).1));
                }
                _ => {}
            }
        }
        outputs
    }

    fn lay_out(&mut self, position: usize, axis: usize) {
        let node = &self.graph.nodes[position];
        let (result, alignment) =
            (self.destination(node.output), if axis == 0 { self.program.hardware.lanes } else { 1 });
        let mut end = 0usize;
        let mut place = |id| {
            let start = end.next_multiple_of(alignment);
            end = start + as_pictures(self.graph.shape(id)).1[axis];
            start..end
        };
        let ranges: Vec<_> = node.inputs.iter().map(|&id| place(id)).collect();
        let has_gaps = end != result.extents()[axis];
        let whole =
            if has_gaps { self.program.scratch([end, result.height, result.width], result.step) } else { result };
        let parts: Vec<_> = ranges.into_iter().map(|range| whole.along(axis, range)).collect();
        node.inputs.iter().zip(&parts).for_each(|(&id, &part)| self.offer(id, part));
        self.homes[node.output.0] = Some(result);
        self.slots.insert(position, Slots { whole, parts });
    }

    fn offer(&mut self, id: tenon_ir::ValueId, home: Cube) {
        let step = self.step(id);
        let suits_readers = self.uses[id.0] == 1 || (step..=step * MAX_COARSENING).contains(&home.step);
        if suits_readers && !home.is_scattered_pixel() {
            self.homes[id.0].get_or_insert(home);
        }
    }
}
