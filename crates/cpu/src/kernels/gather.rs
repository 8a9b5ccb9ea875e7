//! Gathering along an axis, by constant or computed indices.

use tenon_runtime::{Plan, Step};

use super::grid::{Axis, Grid, Patch};
use super::typed::Array;
use super::{Kernel, Memory};

const ELEMENTS_PER_TASK: usize = 8192;

pub(super) struct Gather {
    grid: Grid,
    /// The output, the data and the indices.
    arrays: [Array; 3],
    element_bytes: usize,
    /// Of the data's gathered axis.
    extent: usize,
    stride: isize,
}

impl Gather {
    pub fn new(plan: &Plan, step: &Step, axis: usize) -> Self {
        let (output, data, [of_data, of_indices]) = (&step.output, &step.inputs[0], step.gather_strides(axis));
        assert_eq!(output.dtype, data.dtype, "the CPU stores every tensor in its own type");
        let axes = Axis::merge(&output.shape, &output.memory_order(), &[&output.strides, &of_data, &of_indices]);
        let arrays = [output, data, &step.inputs[1]].map(|view| Array::new(plan, view));
        let (extent, stride) = (data.shape[axis], data.strides[axis]);
        Self { grid: Grid::new(axes, ELEMENTS_PER_TASK), arrays, element_bytes: data.dtype.size(), extent, stride }
    }

    unsafe fn copy<T>(&self, patch: &Patch, memory: Memory) {
        let [output, data, indices] = self.arrays;
        let (to, from) = (output.pointer(memory, 0).cast::<T>(), data.pointer(memory, 0).cast::<T>());
        // A row often shares one index, as when rows of a table are looked up.
        let run = if patch.columns.strides[2] == 0 { patch.columns.extent } else { 1 };
        for row in 0..patch.rows.extent {
            for first in (0..patch.columns.extent).step_by(run) {
                // SAFETY: the patch lies inside the views, and the index is wrapped into the data.
                unsafe {
                    let from =
                        from.offset(indices.index(memory, patch.offset(2, row, first), self.extent) * self.stride);
                    for column in first..first + run {
                        to.offset(patch.offset(0, row, column)).write(from.offset(patch.offset(1, row, column)).read());
                    }
                }
            }
        }
    }
}

impl Kernel for Gather {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        // SAFETY: each arm moves elements of the right size.
        unsafe {
            match self.element_bytes {
                1 => self.copy::<u8>(&patch, memory),
                2 => self.copy::<u16>(&patch, memory),
                4 => self.copy::<u32>(&patch, memory),
                _ => self.copy::<u64>(&patch, memory),
            }
        }
    }
}
