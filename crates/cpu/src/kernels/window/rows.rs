//! Depthwise convolution of floats, a few output rows at a time, so that each input vector serves all of them.
//!
//! Where pixels touch, several narrow ones are taken as one wide one, which fills the vectors.
#![expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]

mod sliding;

use std::ops::Range;

use tenon_runtime::{Convolution, Plan, Step, View};

use crate::kernels::epilogue::{self, Finish};
use crate::kernels::{Kernel, Memory, Picture, lookahead, streaming};
use crate::simd::{Simd, math};

/// Output rows in a task. With more, their lines would not fit one set of the cache when the pitch is a power of two.
pub(in crate::kernels) const ROWS: usize = 2;
pub(in crate::kernels) const MAX_INPUT_ROWS: usize = 7 + 2 * (ROWS - 1);
/// The most vectors in a wide pixel.
const WIDE_VECTORS: usize = 8;
/// Floats of a row that are summed before the rest of the epilogue runs on them, within the first-level cache.
const STRETCH: usize = 1024;

/// Neighbouring output columns that have the same taps inside the picture.
struct Run {
    columns: Range<usize>,
    taps: Range<usize>,
}

pub(in crate::kernels) struct Rows<S> {
    s: S,
    conv: Convolution,
    input: Picture,
    output: Picture,
    residual: Picture,
    finish: Finish,
    /// Of each task. Its other rows follow a dilation apart.
    first_rows: Vec<usize>,
    runs: Vec<Run>,
    /// The pixels that are taken as one.
    joined: usize,
    /// In the input and the output: the floats from a task's rows to the next task's, or 0 if those are near already.
    leads: [isize; 2],
    streams_output: bool,
    /// Stands in for a row of padding.
    zeros: Vec<f32>,
}

/// Where a task's rows start. Its first output row repeats if the picture ends.
#[derive(Clone, Copy)]
struct Starts {
    inputs: [*const f32; MAX_INPUT_ROWS],
    outputs: [*mut f32; ROWS],
    residuals: [*const f32; ROWS],
}

pub(in crate::kernels) fn suits(step: &Step, conv: &Convolution) -> bool {
    let rows = &conv.phases[0][0];
    let shares_rows = matches!((conv.input_step[0], rows.offset_step), (1, _) | (2, 1));
    let is_plain = conv.is_depthwise() && conv.multipliers.is_none() && conv.output_step == [1; 2];
    is_plain && shares_rows && matches!(rows.taps, 3 | 5 | 7) && step.inputs[0].strides[3] >= 0
}

/// The pixels whose weights are packed side by side.
fn widest<S: Simd>(channels: usize) -> usize {
    (WIDE_VECTORS * S::LANES / channels).max(1)
}

impl<S: Simd> Rows<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        let ([rows, columns], channels, finish) = (&conv.phases[0], conv.groups, Finish::new(step.epilogue));
        let touch = conv.input_step[1] == 1 && step.views().all(|view| view.strides[3] == channels as isize);
        let joined = if touch { widest::<S>(channels) } else { 1 };
        let longest = finish.afterwards.map_or(usize::MAX, |_| STRETCH.div_ceil(channels).next_multiple_of(joined));
        let mut runs: Vec<Run> = Vec::new();
        for column in 0..columns.positions {
            let taps = columns.taps_inside(column, conv.input_step[1], input.shape[3]);
            match runs.last_mut().filter(|run| run.taps == taps && run.columns.len() < longest) {
                Some(run) => run.columns.end += 1,
                None => runs.push(Run { columns: column..column + 1, taps }),
            }
        }
        let lead = |view: &View, stride: usize| {
            let is_far = lookahead::is_far(view) && rows.offset_step == 1;
            if is_far { (ROWS * stride) as isize * view.strides[2] } else { 0 }
        };
        let streams_output = streaming::suits::<S>(step);
        Self {
            s,
            conv: conv.clone(),
            leads: [lead(&step.inputs[0], conv.input_step[0]), if streams_output { 0 } else { lead(&step.output, 1) }],
            streams_output,
            input,
            output,
            residual: step.inputs.get(1).map_or(output, |view| Picture::new(plan, view)),
            finish,
            first_rows: (0..rows.positions).filter(|row| (row / rows.offset_step).is_multiple_of(ROWS)).collect(),
            runs,
            joined,
            zeros: vec![0.0; (input.shape[3] - 1) * step.inputs[0].strides[3] as usize + channels],
        }
    }

    /// Leaves it to another kernel to fetch the input ahead, and says whether that is needed.
    pub fn hand_over_input(&mut self) -> bool {
        std::mem::take(&mut self.leads[0]) != 0
    }

    /// Likewise the output.
    pub fn hand_over_output(&mut self) -> bool {
        std::mem::take(&mut self.leads[1]) != 0
    }

    /// For each vector of a wide pixel: the bias, and then the taps, column by column.
    fn floats_per_vector(&self) -> usize {
        let [rows, columns] = &self.conv.phases[0];
        (1 + rows.taps * columns.taps) * S::LANES
    }

    /// The image and the output rows of a task.
    pub fn rows_of(&self, task: usize) -> (usize, impl Iterator<Item = usize> + Clone + use<S>) {
        let (rows, first) = (&self.conv.phases[0][0], self.first_rows[task % self.first_rows.len()]);
        (task / self.first_rows.len(), (first..rows.positions).step_by(rows.offset_step).take(ROWS))
    }

    /// Runs a task on rows that start where `input` and `output` say.
    ///
    /// # Safety
    /// As for [`Kernel::run`], and the rows must be laid out as in the step's views.
    pub unsafe fn run_between(
        &self,
        task: usize,
        input: impl Fn(usize) -> *mut f32,
        output: impl Fn(usize) -> *mut f32,
        memory: Memory,
    ) {
        let ((image, own), rows, stride) = (self.rows_of(task), &self.conv.phases[0][0], self.conv.input_step[0]);
        let (count, mut own) = (own.clone().count(), own.cycle());
        let own: [_; ROWS] = std::array::from_fn(|_| own.next().unwrap_or_default());
        let starts = Starts {
            inputs: std::array::from_fn(|tap| match usize::try_from((own[0] * stride) as isize + rows.offset(tap)) {
                Ok(y) if y < self.input.shape[2] && tap < rows.taps + (count - 1) * stride => input(y).cast_const(),
                _ => self.zeros.as_ptr(),
            }),
            outputs: own.map(output),
            residuals: own.map(|y| self.residual.pixel(memory, image, y as isize, 0).cast_const()),
        };
        let run = match (rows.taps, stride) {
            (3, 1) => Self::run_task::<3, 1>,
            (3, 2) => Self::run_task::<3, 2>,
            (5, 1) => Self::run_task::<5, 1>,
            (5, 2) => Self::run_task::<5, 2>,
            (7, 1) => Self::run_task::<7, 1>,
            (7, 2) => Self::run_task::<7, 2>,
            _ => unreachable!("`suits` allows no other"),
        };
        // SAFETY: passed on from the caller.
        unsafe { run(self, starts, count, memory) };
    }

    /// `TAPS` are those of a column, and `STRIDE` the input rows from one output row to the next.
    #[inline(never)]
    unsafe fn run_task<const TAPS: usize, const STRIDE: usize>(&self, starts: Starts, count: usize, memory: Memory) {
        let ([_, columns], channels) = (&self.conv.phases[0], self.conv.groups);
        let pitches = [&self.input, &self.output, &self.residual].map(|picture| picture.strides[3] / 4);
        let (s, joined, per_vector) = (self.s, self.joined, self.floats_per_vector());
        let (next_tap, finish) = (columns.offset_step as isize * pitches[0], self.finish);
        // A repeated row is stored twice.
        let streams_output = self.streams_output && count == ROWS;
        s.enter(
            #[inline(always)]
            move || {
                for run in &self.runs {
                    let (mut column, first_offset) = (run.columns.start, columns.offset(run.taps.start));
                    if (TAPS, STRIDE) == (3, 1) && self.slides(run) {
                        // SAFETY: passed on from the caller.
                        unsafe { self.slide(&starts, run.columns.clone(), streams_output, memory) };
                        column = run.columns.end;
                    }
                    while column < run.columns.end {
                        let width = joined.min(run.columns.end - column) * channels;
                        let mut spot = Spot {
                            input: ((column * self.conv.input_step[1]) as isize + first_offset) * pitches[0],
                            output: column as isize * pitches[1],
                            residual: column as isize * pitches[2],
                            weights: memory.weights,
                            per_vector,
                            next_tap,
                            taps: [run.taps.start, run.taps.end],
                            leads: self.leads,
                            streams_output,
                            finish,
                        };
                        // SAFETY: the vectors cover the pixels' channels, and the run has only taps inside the picture.
                        unsafe {
                            for _ in 0..width / (4 * S::LANES) {
                                spot.sum::<S, TAPS, STRIDE, 4>(s, &starts, S::LANES);
                            }
                            if width % (4 * S::LANES) >= 2 * S::LANES {
                                spot.sum::<S, TAPS, STRIDE, 2>(s, &starts, S::LANES);
                            }
                            if width % (2 * S::LANES) >= S::LANES {
                                spot.sum::<S, TAPS, STRIDE, 1>(s, &starts, S::LANES);
                            }
                            if !width.is_multiple_of(S::LANES) {
                                spot.sum::<S, TAPS, STRIDE, 1>(s, &starts, width % S::LANES);
                            }
                        }
                        column += joined;
                    }
                    if let Some(rest) = finish.afterwards {
                        let touch = pitches[1..] == [channels as isize; 2];
                        let pixels = if touch { run.columns.len() } else { 1 };
                        for column in run.columns.clone().step_by(pixels).map(|column| column as isize) {
                            let outputs = starts.outputs.map(|row| row.wrapping_offset(column * pitches[1]));
                            let residuals = starts.residuals.map(|row| row.wrapping_offset(column * pitches[2]));
                            // SAFETY: these are the elements that were just stored.
                            unsafe { epilogue::apply(s, rest, &outputs[..count], &residuals, 0..pixels * channels) };
                        }
                    }
                }
            },
        );
    }
}

/// A place along the rows, in floats from their starts.
struct Spot {
    /// Of the first tap inside the picture.
    input: isize,
    output: isize,
    residual: isize,
    weights: *const f32,
    per_vector: usize,
    next_tap: isize,
    taps: [usize; 2],
    leads: [isize; 2],
    streams_output: bool,
    finish: Finish,
}

impl Spot {
    /// Computes `V` vectors of each output row, and moves on past them.
    #[inline(always)]
    unsafe fn sum<S: Simd, const TAPS: usize, const STRIDE: usize, const V: usize>(
        &mut self,
        s: S,
        starts: &Starts,
        lanes: usize,
    ) {
        let mut sums = [[s.splat(0.0); V]; ROWS];
        let fetch = |first: *const f32| lookahead::fetch(s, (first.cast(), V * size_of::<S::Vector>()));
        let (mut input, mut weights) = (self.input, self.weights.wrapping_add((1 + self.taps[0] * TAPS) * S::LANES));
        if self.leads[0] != 0 {
            // The next task shares all but its last rows with this one.
            let rows = TAPS + (ROWS - 1) * STRIDE;
            for row in rows - ROWS * STRIDE..rows {
                for skipped in 0..STRIDE as isize {
                    fetch(starts.inputs[row].wrapping_offset(input + skipped * self.next_tap + self.leads[0]));
                }
            }
        }
        if self.leads[1] != 0 {
            for row in 0..ROWS {
                fetch(starts.outputs[row].wrapping_offset(self.output + self.leads[1]));
            }
        }
        // SAFETY: passed on from the caller; the weights are padded to whole vectors.
        unsafe {
            for v in 0..V {
                for row in 0..ROWS {
                    sums[row][v] = s.load(self.weights.add(v * self.per_vector));
                }
            }
            for _ in self.taps[0]..self.taps[1] {
                for tap in 0..TAPS {
                    for v in 0..V {
                        let weight = s.load(weights.add(v * self.per_vector + tap * S::LANES));
                        for row in 0..ROWS {
                            let from = starts.inputs[row * STRIDE + tap].offset(input).add(v * S::LANES);
                            sums[row][v] = s.mul_add(s.load_first(from, lanes), weight, sums[row][v]);
                        }
                    }
                }
                (input, weights) = (input + self.next_tap, weights.wrapping_add(TAPS * S::LANES));
            }
            // From the last, so that a repeated row ends with its own sums.
            for row in (0..ROWS).rev() {
                for v in 0..V {
                    let mut sum = sums[row][v];
                    if self.finish.add_residual {
                        let residual = starts.residuals[row].offset(self.residual).add(v * S::LANES);
                        sum = s.add(sum, s.load_first(residual, lanes));
                    }
                    let output = starts.outputs[row].offset(self.output).add(v * S::LANES);
                    s.store_or_stream(
                        output,
                        math::clip(s, sum, self.finish.min, self.finish.max),
                        lanes,
                        self.streams_output,
                    );
                }
            }
        }
        for place in [&mut self.input, &mut self.output, &mut self.residual] {
            *place += (V * S::LANES) as isize;
        }
        self.weights = self.weights.wrapping_add(V * self.per_vector);
    }
}

impl<S: Simd> Kernel for Rows<S> {
    fn tasks(&self) -> usize {
        self.output.shape[0] * self.first_rows.len()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let image = self.rows_of(task).0;
        let [input, output] =
            [&self.input, &self.output].map(|picture| move |y| picture.pixel(memory, image, y as isize, 0));
        // SAFETY: passed on from the caller.
        unsafe { self.run_between(task, input, output, memory) };
    }

    fn weight_count(&self) -> usize {
        (widest::<S>(self.conv.groups) * self.conv.groups).div_ceil(S::LANES) * self.floats_per_vector()
    }

    fn pack(&self, packed: &mut [f32]) {
        let (conv, weights, bias) = (&self.conv, self.conv.stored_weights(), self.conv.stored_bias());
        let phase @ [rows, columns] = &conv.phases[0];
        for (vector, packed) in packed.chunks_mut(self.floats_per_vector()).enumerate() {
            for (place, slot) in packed.iter_mut().enumerate() {
                let channel = (vector * S::LANES + place % S::LANES) % conv.groups;
                *slot = match (place / S::LANES).checked_sub(1) {
                    None => bias[channel],
                    Some(tap) => {
                        weights[conv.weight_start(channel, phase, tap % rows.taps * columns.taps + tap / rows.taps)]
                    }
                };
            }
        }
    }
}
