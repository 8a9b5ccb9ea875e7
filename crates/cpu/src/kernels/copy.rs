//! Steps that move elements: changes of layout and type, and rounding to FP16.

use std::slice;

use half::f16;
use half::slice::HalfFloatSliceExt;
use tenon_ir::DType;
use tenon_runtime::{Plan, Step, View};

use super::grid::{Axis, Grid, Patch};
use super::typed::Array;
use super::{Kernel, Memory};

const ELEMENTS_PER_TASK: usize = 8192;
/// Elements that are rounded together, which lets the conversion use vectors.
const STAGED: usize = 256;

pub(super) struct Copy {
    grid: Grid,
    arrays: [Array; 2],
    to: DType,
    from: DType,
}

impl Copy {
    pub fn new(plan: &Plan, step: &Step) -> Self {
        Self::between(plan, &step.output, &step.inputs[0])
    }

    fn between(plan: &Plan, output: &View, input: &View) -> Self {
        let axes = Axis::merge(&output.shape, &output.memory_order(), &[&output.strides, &input.strides]);
        let arrays = [output, input].map(|view| Array::new(plan, view));
        Self { grid: Grid::new(axes, ELEMENTS_PER_TASK), arrays, to: output.dtype, from: input.dtype }
    }
}

#[inline(always)]
unsafe fn convert<To, From>(patch: &Patch, to: *mut u8, from: *const u8, convert: impl Fn(From) -> To) {
    let [to_step, from_step, ..] = patch.columns.strides;
    for row in 0..patch.rows.extent {
        // SAFETY: the caller passes the operands whose strides the patch was made from.
        unsafe {
            let (to, from) =
                (to.cast::<To>().offset(patch.offset(0, row, 0)), from.cast::<From>().offset(patch.offset(1, row, 0)));
            if [to_step, from_step] == [1, 1] {
                (0..patch.columns.extent).for_each(|i| to.add(i).write(convert(from.add(i).read())));
            } else {
                (0..patch.columns.extent as isize)
                    .for_each(|i| to.offset(i * to_step).write(convert(from.offset(i * from_step).read())));
            }
        }
    }
}

impl Kernel for Copy {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        let [to, from] = self.arrays.map(|array| array.pointer(memory, 0));
        // SAFETY: each arm uses the element types of the views, and the patch lies inside them.
        unsafe {
            match (self.to, self.from) {
                (DType::F32, DType::F32) => convert::<f32, f32>(&patch, to, from, |x| x),
                (DType::F32, DType::U8) => convert::<f32, u8>(&patch, to, from, f32::from),
                (DType::F32, DType::F16) => convert(&patch, to, from, f16::to_f32),
                (DType::F16, DType::F32) => convert(&patch, to, from, f16::from_f32),
                _ => patch.positions().for_each(|(row, column)| {
                    let [to, from] = self.arrays;
                    to.set(memory, patch.offset(0, row, column), from.get(memory, patch.offset(1, row, column)));
                }),
            }
        }
    }
}

/// Gives FP16's values to a tensor that is stored in FP32.
pub(super) struct RoundToHalf(Copy);

impl RoundToHalf {
    pub fn new(plan: &Plan, view: &View) -> Self {
        Self(Copy::between(plan, view, view))
    }
}

impl Kernel for RoundToHalf {
    fn tasks(&self) -> usize {
        self.0.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (data, patch) = (self.0.arrays[0].pointer(memory, 0).cast::<f32>(), self.0.grid.patch(task));
        let (mut staged, mut halves) = ([0.0; STAGED], [f16::ZERO; STAGED]);
        for row in 0..patch.rows.extent {
            for first in (0..patch.columns.extent).step_by(STAGED) {
                let (count, step) = (STAGED.min(patch.columns.extent - first), patch.columns.strides[0]);
                let mut round = |floats: &mut [f32]| {
                    halves[..count].convert_from_f32_slice(floats);
                    halves[..count].convert_to_f32_slice(floats);
                };
                // SAFETY: the view holds `f32`, and these elements of it are this task's alone.
                unsafe {
                    let start = data.offset(patch.offset(0, row, first));
                    if step == 1 {
                        round(slice::from_raw_parts_mut(start, count));
                        continue;
                    }
                    (0..count).for_each(|i| staged[i] = *start.offset(i as isize * step));
                    round(&mut staged[..count]);
                    (0..count).for_each(|i| *start.offset(i as isize * step) = staged[i]);
                }
            }
        }
    }
}
