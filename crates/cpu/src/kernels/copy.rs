//! Steps that move elements: changes of layout and type, gathering, and rounding to FP16.

use half::f16;
use tenon_ir::{DType, Scalar, SliceRange};
use tenon_runtime::{Plan, Step, View};

use super::grid::{Axis, Grid, Patch};
use super::{Kernel, Memory};

const ELEMENTS_PER_TASK: usize = 8192;

pub(super) struct Copy {
    grid: Grid,
    /// Output and input addresses of each part that is copied.
    parts: Vec<[usize; 2]>,
    to: DType,
    from: DType,
}

impl Copy {
    pub fn new(plan: &Plan, step: &Step) -> Self {
        let (output, input) = (&step.output, &step.inputs[0]);
        Self::of_parts(output, input, vec![[plan.address(output), plan.address(input)]])
    }

    pub fn gather(plan: &Plan, step: &Step, axis: usize, indices: &[usize]) -> Self {
        let part = |view: &View, index| view.narrowed(axis, SliceRange::new(index, 1));
        let (output, input) = (&step.output, &step.inputs[0]);
        let addresses = |(to, &from)| [plan.address(&part(output, to)), plan.address(&part(input, from))];
        Self::of_parts(&part(output, 0), &part(input, 0), indices.iter().enumerate().map(addresses).collect())
    }

    fn of_parts(output: &View, input: &View, parts: Vec<[usize; 2]>) -> Self {
        let axes = Axis::merge(&output.shape, &output.memory_order(), &[&output.strides, &input.strides]);
        Self { grid: Grid::new(axes, ELEMENTS_PER_TASK), parts, to: output.dtype, from: input.dtype }
    }
}

#[inline(always)]
unsafe fn convert<To, From>(patch: &Patch, to: *mut u8, from: *const u8, convert: impl Fn(From) -> To) {
    let [to_step, from_step, _] = patch.columns.strides;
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
        self.parts.len() * self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task / self.parts.len());
        let [to, from] = self.parts[task % self.parts.len()].map(|address| memory.arena.wrapping_add(address));
        // SAFETY: each arm uses the element types of the views, and the patch lies inside them.
        unsafe {
            match (self.to, self.from) {
                (DType::F32, DType::F32) => convert::<f32, f32>(&patch, to, from, |x| x),
                (DType::F32, DType::U8) => convert::<f32, u8>(&patch, to, from, f32::from),
                (DType::F32, DType::F16) => convert(&patch, to, from, f16::to_f32),
                (DType::F16, DType::F32) => convert(&patch, to, from, f16::from_f32),
                (to_type, from_type) => {
                    for (row, column) in
                        (0..patch.rows.extent).flat_map(|row| (0..patch.columns.extent).map(move |i| (row, i)))
                    {
                        let to = to.offset(patch.offset(0, row, column) * to_type.size() as isize);
                        let from = from.offset(patch.offset(1, row, column) * from_type.size() as isize);
                        let value = Scalar::read(from_type, std::slice::from_raw_parts(from, from_type.size()), 0);
                        value.write(to_type, std::slice::from_raw_parts_mut(to, to_type.size()), 0);
                    }
                }
            }
        }
    }
}

/// Gives FP16's values to a tensor that is stored in FP32.
pub(super) struct RoundToHalf(Copy);

impl RoundToHalf {
    pub fn new(plan: &Plan, view: &View) -> Self {
        Self(Copy::of_parts(view, view, vec![[plan.address(view); 2]]))
    }
}

impl Kernel for RoundToHalf {
    fn tasks(&self) -> usize {
        self.0.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let data = memory.arena.wrapping_add(self.0.parts[0][0]);
        // SAFETY: the view holds `f32`, and each element is read before it is written.
        unsafe { convert(&self.0.grid.patch(task), data, data, |x| f16::from_f32(x).to_f32()) }
    }
}
