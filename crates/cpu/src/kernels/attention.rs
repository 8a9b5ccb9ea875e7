//! Attention as one step. The keys and values are packed first. A task then takes a few queries of one head through
//! both products and the softmax, so that their scores never leave its cache.
//!
//! A result is a weighted mean of values. What all the values of a column share is taken out first and added last, so
//! that nearly equal ones are not rounded at every key. A normalisation after the step would magnify that error.
//! With a mask that is not done, since a hidden value would then change the rounding of the results.

use std::ops::Range;

use tenon_runtime::{Plan, Step};

use super::conv::even_parts;
use super::matrices::{MAX_ROWS, Matrices, Matrix, Packed};
use super::softmax::{self, for_each_vector};
use super::{Kernel, Memory, Scratch};
use crate::simd::Simd;

/// What a task's scores may take of the second-level cache.
const SCORE_BYTES: usize = 192 << 10;
/// Fewer queries would not repay reading the keys and values.
const MIN_ROWS: usize = 12;

pub(super) struct Attention<S> {
    s: S,
    scale: f32,
    queries: Matrices,
    keys: Packed<S>,
    values: Packed<S>,
    mask: Option<Matrices>,
    output: Matrices,
    key_count: usize,
    /// Of queries. None is longer than the first.
    chunks: Vec<Range<usize>>,
}

impl<S: Simd> Attention<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, scale: f32) -> Self {
        let [queries, keys, values] = [0, 1, 2].map(|operand| Matrices::new(plan, &step.inputs[operand]));
        let (query_count, key_count) = (queries.shape[0], keys.shape[0]);
        let rows = (SCORE_BYTES / (key_count * size_of::<f32>())).clamp(MIN_ROWS, MAX_ROWS);
        let keys = Packed::new(s, keys.transposed(), 0);
        Self {
            s,
            scale,
            queries,
            values: Packed::new(s, values, keys.end()),
            keys,
            mask: step.inputs.get(3).map(|view| Matrices::new(plan, view)),
            output: Matrices::new(plan, &step.output),
            key_count,
            chunks: even_parts(query_count, query_count.div_ceil(rows)).collect(),
        }
    }

    fn pitch(&self) -> usize {
        self.key_count.next_multiple_of(S::LANES)
    }

    /// Where the shared parts of one matrix of values start in the scratch. They follow the packed values.
    fn shared_parts(&self, place: usize) -> usize {
        self.values.end() + place * self.output.shape[1].next_multiple_of(S::LANES)
    }

    /// A column's shared part is the number in its range that is nearest to 0, so no value grows by losing it.
    #[inline(always)]
    unsafe fn take_out_shared_parts(&self, task: usize, memory: Memory) {
        let (s, (place, copy, columns)) = (self.s, self.values.packed_by(task, memory));
        for column in (0..columns.len()).step_by(S::LANES) {
            // These finite starts keep an infinity from being taken from itself.
            let (mut lowest, mut highest) = (s.splat(f32::MAX), s.splat(f32::MIN));
            // SAFETY: the copy and the shared parts have whole vectors, and these are this task's alone.
            unsafe {
                for key in 0..self.key_count {
                    let value = s.load(copy.at(key, column).start);
                    (lowest, highest) = (s.at_most(lowest, value), s.at_least(highest, value));
                }
                let shared = s.at_most(highest, s.at_least(lowest, s.splat(0.0)));
                for key in 0..self.key_count {
                    let value = copy.at(key, column).start;
                    s.store(value, s.sub(s.load(value), shared));
                }
                s.store(memory.shared.add(self.shared_parts(place) + columns.start + column), shared);
            }
        }
    }

    #[inline(always)]
    unsafe fn run_task(&self, head: usize, rows: &Range<usize>, memory: Memory) {
        let (s, scores) = (self.s, Matrix::with_pitch(memory.own, self.pitch()));
        let (scale, mask) = (s.splat(self.scale), self.mask.as_ref().map(|mask| mask.get(memory, head)));
        // SAFETY: the rows lie inside the views. The thread's scratch holds their scores in whole vectors, and then
        // any copy of the queries.
        unsafe {
            let queries = self.queries.contiguous_rows(s, memory, head, rows, scores.at(rows.len(), 0).start);
            self.keys.multiply(memory, head, [queries, scores], rows.len(), 0..self.keys.panels());
            for (slot, row) in rows.clone().enumerate() {
                let line = scores.at(slot, 0).start;
                for_each_vector!(S, 0..self.key_count, |key, lanes| {
                    let mut score = s.mul(s.load(line.add(key)), scale);
                    if let Some(mask) = mask {
                        score = s.add(score, s.load_strided(mask.at(row, key).start, mask.strides[1], lanes));
                    }
                    s.store(line.add(key), softmax::padded(s, score, lanes, s.splat(f32::NEG_INFINITY)));
                });
                softmax::line(s, line, line, self.pitch());
            }
            let output = self.output.get(memory, head).at(rows.start, 0);
            self.values.multiply(memory, head, [scores, output], rows.len(), 0..self.values.panels());
            if mask.is_some() {
                return;
            }
            let shared = memory.shared.add(self.shared_parts(self.values.place(head)));
            for row in 0..rows.len() {
                for_each_vector!(S, 0..self.output.shape[1], |column, lanes| {
                    let (result, stride) = (output.at(row, column).start, output.strides[1]);
                    let whole = s.add(s.load_strided(result, stride, lanes), s.load(shared.add(column)));
                    s.store_strided(result, stride, whole, lanes);
                });
            }
        }
    }
}

impl<S: Simd> Kernel for Attention<S> {
    fn early_tasks(&self) -> usize {
        self.keys.packing_tasks() + self.values.packing_tasks()
    }

    unsafe fn run_early(&self, task: usize, memory: Memory) {
        // Both are spread evenly over the tasks, so that a thread tends to pack the heads that it will use.
        let keys_before = |task: usize| task * self.keys.packing_tasks() / self.early_tasks();
        let before = keys_before(task);
        if before < keys_before(task + 1) {
            // SAFETY: passed on from the caller.
            return unsafe { self.keys.pack(before, memory) };
        }
        // SAFETY: passed on from the caller.
        unsafe {
            self.values.pack(task - before, memory);
            if self.mask.is_none() {
                self.s.enter(
                    #[inline(always)]
                    || self.take_out_shared_parts(task - before, memory),
                );
            }
        }
    }

    fn tasks(&self) -> usize {
        self.output.count() * self.chunks.len()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe { self.run_task(task / self.chunks.len(), &self.chunks[task % self.chunks.len()], memory) },
        );
    }

    fn scratch(&self) -> Scratch {
        let rows = self.chunks[0].len();
        let shared = self.shared_parts(self.values.distinct().count());
        Scratch { shared, own: rows * self.pitch() + self.queries.spare_floats(rows) }
    }
}
