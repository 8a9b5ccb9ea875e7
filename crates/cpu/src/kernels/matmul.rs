//! The product of two computed matrices. A task is some rows of the result, and some panels of its columns.

use std::ops::Range;

use tenon_runtime::{Plan, Step};

use super::conv::{WANTED_TASKS, even_parts};
use super::matrices::{MAX_ROWS, Matrices, Packed};
use super::{Kernel, Memory, Scratch};
use crate::simd::Simd;

/// A product as shallow as this is bound by its stores, which go faster along few rows at once.
const SHALLOW_DEPTH: usize = 16;

pub(super) struct MatMul<S> {
    s: S,
    left: Matrices,
    right: Packed<S>,
    output: Matrices,
    chunks: Vec<Range<usize>>,
    panels: Vec<Range<usize>>,
}

/// In the time of one vector multiply-add.
fn cost<S: Simd>([left, right, output]: &[Matrices; 3]) -> usize {
    let vectors = |matrices: &Matrices| matrices.shape[0] * matrices.shape[1].div_ceil(S::LANES);
    let transposing = [left, right, output].into_iter().filter(|matrices| !matrices.has_contiguous_rows());
    let moved: usize = transposing.map(|matrices| matrices.shape[0] * matrices.shape[1]).sum();
    vectors(output) * left.shape[1] + 4 * (vectors(right) + moved)
}

impl<S: Simd> MatMul<S> {
    pub fn new(s: S, plan: &Plan, step: &Step) -> Self {
        let given = [&step.inputs[0], &step.inputs[1], &step.output].map(|view| Matrices::new(plan, view));
        // The transposed product has the same sums, and may spare the packing of a large matrix.
        let transposed = [1, 0, 2].map(|operand| given[operand].clone().transposed());
        let [left, right, output] = std::cmp::min_by_key(given, transposed, cost::<S>);
        let ([rows, depth], right) = (left.shape, Packed::new(s, right, 0));
        let chunks = rows.div_ceil(if depth <= SHALLOW_DEPTH { MAX_ROWS / 4 } else { MAX_ROWS });
        let groups = (WANTED_TASKS / (output.count() * chunks)).clamp(1, right.panels());
        let (chunks, panels) = (even_parts(rows, chunks).collect(), even_parts(right.panels(), groups).collect());
        Self { s, left, right, output, chunks, panels }
    }
}

impl<S: Simd> Kernel for MatMul<S> {
    fn early_tasks(&self) -> usize {
        self.right.packing_tasks()
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        // SAFETY: passed on from the caller.
        unsafe { self.right.pack(task, memory) }
    }

    fn tasks(&self) -> usize {
        self.output.count() * self.chunks.len() * self.panels.len()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (chunk, panels) = (task / self.panels.len(), self.panels[task % self.panels.len()].clone());
        let (index, rows) = (chunk / self.chunks.len(), &self.chunks[chunk % self.chunks.len()]);
        self.s.enter(
            #[inline(always)]
            // SAFETY: the rows lie inside the views, and the scratch is as this kernel asked.
            || unsafe {
                let left = self.left.contiguous_rows(self.s, memory, index, rows, memory.own);
                let output = self.output.get(memory, index).at(rows.start, 0);
                self.right.multiply(memory, index, [left, output], rows.len(), panels);
            },
        );
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: self.right.end(), own: self.left.spare_floats(self.chunks[0].len()) }
    }
}
