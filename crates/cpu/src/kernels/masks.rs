//! Comparisons of floats, logic, and selection among floats. Attention does these on whole matrices of scores.

use tenon_ir::{Binary, DType};
use tenon_runtime::{Plan, Step, Work};

use super::grid::{Axis, Grid, Patch};
use super::typed::Array;
use super::{Kernel, Memory};

const ELEMENTS_PER_TASK: usize = 8192;

pub(super) struct Masks {
    grid: Grid,
    /// The output, then the inputs; the last is repeated to fill the list.
    arrays: [Array; 4],
    /// `None` selects.
    op: Option<Binary>,
    on_floats: bool,
}

impl Masks {
    pub fn new(plan: &Plan, step: &Step) -> Option<Self> {
        use {Binary::*, DType::*};
        let last = step.inputs.len() - 1;
        let views = [&step.output, &step.inputs[0], &step.inputs[last.min(1)], &step.inputs[last]];
        let op = match (&step.work, views.map(|view| view.dtype)) {
            (&Work::Binary(op @ (Equal | Less | LessOrEqual)), [Bool, F32, F32, _]) => Some(op),
            (&Work::Binary(op @ (Equal | And | Or | Xor)), [Bool, Bool, Bool, _]) => Some(op),
            (Work::Select, [F32, Bool, F32, F32]) => None,
            _ => return None,
        };
        let axes = Axis::merge(&step.output.shape, &step.output.memory_order(), &views.map(|view| &view.strides[..]));
        let (grid, arrays) = (Grid::new(axes, ELEMENTS_PER_TASK), views.map(|view| Array::new(plan, view)));
        Some(Self { grid, arrays, op, on_floats: views[1].dtype == F32 })
    }

    #[inline(always)]
    unsafe fn map<Out, A: Copy, B: Copy>(&self, patch: &Patch, memory: Memory, combine: impl Fn(A, B, B) -> Out) {
        for row in 0..patch.rows.extent {
            let [out, a, b, c] = [0, 1, 2, 3].map(|i| self.arrays[i].pointer(memory, patch.offset(i, row, 0)));
            let (out, a, b, c) = (out.cast::<Out>(), a.cast::<A>(), b.cast::<B>(), c.cast::<B>());
            let sweep = |[to, i, j, k]: [isize; 4]| {
                for n in 0..patch.columns.extent as isize {
                    // SAFETY: the caller names the views' types, and the patch lies inside them.
                    unsafe { out.offset(n * to).write(combine(*a.offset(n * i), *b.offset(n * j), *c.offset(n * k))) };
                }
            };
            // With constant strides the compiler can use vectors.
            match patch.columns.strides {
                [1, 1, 1, 1] => sweep([1, 1, 1, 1]),
                [1, 1, 0, 0] => sweep([1, 1, 0, 0]),
                [1, 1, 0, 1] => sweep([1, 1, 0, 1]),
                [1, 1, 1, 0] => sweep([1, 1, 1, 0]),
                strides => sweep(strides),
            }
        }
    }
}

impl Kernel for Masks {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = &self.grid.patch(task);
        // SAFETY: each arm uses the element types that `new` found. Booleans are read as bytes, which may hold anything.
        unsafe {
            match (self.op, self.on_floats) {
                (None, _) => self.map(patch, memory, |flag: u8, a: f32, b| if flag != 0 { a } else { b }),
                (Some(Binary::Equal), true) => self.map(patch, memory, |a: f32, b: f32, _| a == b),
                (Some(Binary::Less), true) => self.map(patch, memory, |a: f32, b: f32, _| a < b),
                (Some(_), true) => self.map(patch, memory, |a: f32, b: f32, _| a <= b),
                (Some(Binary::Equal), false) => self.map(patch, memory, |a: u8, b: u8, _| (a != 0) == (b != 0)),
                (Some(Binary::And), false) => self.map(patch, memory, |a: u8, b: u8, _| (a != 0) & (b != 0)),
                (Some(Binary::Or), false) => self.map(patch, memory, |a: u8, b: u8, _| (a != 0) | (b != 0)),
                (Some(_), false) => self.map(patch, memory, |a: u8, b: u8, _| (a != 0) ^ (b != 0)),
            }
        }
    }
}
