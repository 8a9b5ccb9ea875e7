//! Windows that keep channels apart: depthwise convolution and pooling. Vectors run along the channels.

use std::ops::Range;

use tenon_ir::{Pool, PoolKind};
use tenon_runtime::{Convolution, Phase, Plan, Step, window_phase};

use super::epilogue::{self, Finish};
use super::{Kernel, Memory, Picture};
use crate::simd::{Simd, math};

/// Neighbouring pixels that share each weight, and whose sums hide each other's latency.
const RUN: usize = 4;
const WEIGHTED: u8 = 0;
const MAX: u8 = 1;
const AVERAGE: u8 = 2;

enum Kind {
    Depthwise(Box<Convolution>),
    Max,
    /// The reciprocal of the number of counted taps, for each output row and column.
    Average([Vec<f32>; 2]),
}

struct PhaseLayout {
    axes: Phase,
    /// For each column, its taps inside the picture.
    column_taps: Vec<Range<usize>>,
    /// Where the phase's weights start: a row of channels per tap, after the bias.
    weight_start: usize,
}

pub(super) struct Window<S> {
    s: S,
    kind: Kind,
    phases: Vec<PhaseLayout>,
    input_step: [usize; 2],
    output_step: [usize; 2],
    input: Picture,
    output: Picture,
    residual: Picture,
    finish: Finish,
    /// Channels, rounded up to whole vectors.
    pitch: usize,
}

/// One output row of one phase.
struct Row<'a> {
    phase: &'a PhaseLayout,
    image: usize,
    position: usize,
    taps: Range<usize>,
}

impl<S: Simd> Window<S> {
    pub fn depthwise(s: S, plan: &Plan, step: &Step, conv: &Convolution) -> Self {
        Self::new(
            s,
            plan,
            step,
            Kind::Depthwise(conv.clone().into()),
            &conv.phases,
            [conv.input_step, conv.output_step],
        )
    }

    pub fn pool(s: S, plan: &Plan, step: &Step, pool: &Pool) -> Self {
        let (input, output, window) = (&step.inputs[0].shape, &step.output.shape, &pool.window);
        let shares = |axis: usize| {
            let (before, extent) = (window.pad_before[axis], input[2 + axis]);
            let counted = match pool.kind {
                PoolKind::AverageWithPadding => 0..before + extent + window.pad_after[axis],
                _ => before..before + extent,
            };
            let taps = |start| {
                (start..).step_by(window.dilation[axis]).take(window.kernel[axis]).filter(|at| counted.contains(at))
            };
            (0..output[2 + axis]).map(|position| 1.0 / taps(position * window.stride[axis]).count() as f32).collect()
        };
        let kind = if pool.kind == PoolKind::Max { Kind::Max } else { Kind::Average([0, 1].map(shares)) };
        Self::new(s, plan, step, kind, &[window_phase(window, input, output)], [window.stride, [1; 2]])
    }

    fn new(
        s: S,
        plan: &Plan,
        step: &Step,
        kind: Kind,
        phases: &[Phase],
        [input_step, output_step]: [[usize; 2]; 2],
    ) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        let pitch = output.shape[1].next_multiple_of(S::LANES);
        let mut weight_end = pitch;
        let layout = |&axes: &Phase| {
            let column_taps =
                (0..axes[1].positions).map(|x| axes[1].taps_inside(x, input_step[1], input.shape[3])).collect();
            let weight_start = weight_end;
            weight_end += axes[0].taps * axes[1].taps * pitch;
            PhaseLayout { axes, column_taps, weight_start }
        };
        let phases = phases.iter().map(layout).collect();
        let residual = step.inputs.get(1).map_or(output, |view| Picture::new(plan, view));
        Self {
            s,
            kind,
            phases,
            input_step,
            output_step,
            input,
            output,
            residual,
            finish: Finish::new(step.epilogue),
            pitch,
        }
    }

    #[inline(always)]
    unsafe fn row<const KIND: u8>(&self, row: &Row<'_>, memory: Memory) {
        let (taps, mut column) = (&row.phase.column_taps, 0);
        while column < taps.len() {
            // Taps only drop out towards an edge, so if the ends of a run agree, all of it does.
            let whole_run = taps.get(column + RUN - 1) == Some(&taps[column]) && !taps[column].is_empty();
            // SAFETY: passed on from `Kernel::run`; the pixels are inside the row.
            unsafe {
                if whole_run {
                    self.pixels::<KIND, RUN>(row, column, memory)
                } else {
                    self.pixels::<KIND, 1>(row, column, memory)
                }
            }
            column += if whole_run { RUN } else { 1 };
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]
    unsafe fn pixels<const KIND: u8, const P: usize>(&self, row: &Row<'_>, column: usize, memory: Memory) {
        let (s, [rows, columns], finish) = (self.s, &row.phase.axes, self.finish);
        let (channels, column_taps) = (self.output.shape[1], row.phase.column_taps[column].clone());
        let y = (row.position * self.input_step[0]) as isize + rows.offset(row.taps.start);
        let x = (column * self.input_step[1]) as isize + columns.offset(column_taps.start);
        let first_input = self.input.pixel(memory, row.image, y, x);
        let first_weight = row.phase.weight_start + (row.taps.start * columns.taps + column_taps.start) * self.pitch;
        let next_pixel = self.input_step[1] as isize * self.input.strides[3];
        let next_column = columns.offset_step as isize * self.input.strides[3];
        let next_row = rows.offset_step as isize * self.input.strides[2];
        let (pitch, weight_row) = (self.pitch, columns.taps * self.pitch);

        let (mut outputs, mut residuals, mut shares) = ([std::ptr::null_mut(); P], [std::ptr::null(); P], [1.0; P]);
        for p in 0..P {
            let y = (rows.origin + row.position * self.output_step[0]) as isize;
            let x = (columns.origin + (column + p) * self.output_step[1]) as isize;
            outputs[p] = self.output.pixel(memory, row.image, y, x);
            residuals[p] = self.residual.pixel(memory, row.image, y, x).cast_const();
            if let (AVERAGE, Kind::Average([of_rows, of_columns])) = (KIND, &self.kind) {
                shares[p] = of_rows[row.position] * of_columns[column + p];
            }
        }
        // SAFETY: only taps inside the picture and real channels are read; the weights are padded to whole vectors.
        unsafe {
            for channel in (0..channels).step_by(S::LANES) {
                let lanes = S::LANES.min(channels - channel);
                let mut sums = [match KIND {
                    WEIGHTED => s.load(memory.weights.add(channel)),
                    MAX => s.splat(f32::NEG_INFINITY),
                    _ => s.splat(0.0),
                }; P];
                for down in 0..row.taps.len() {
                    let mut input = first_input.wrapping_offset(down as isize * next_row + channel as isize);
                    let mut weights = memory.weights.wrapping_add(first_weight + down * weight_row + channel);
                    for _ in 0..column_taps.len() {
                        for p in 0..P {
                            let x = s.load_first(input.offset(p as isize * next_pixel), lanes);
                            sums[p] = match KIND {
                                WEIGHTED => s.mul_add(x, s.load(weights), sums[p]),
                                MAX => math::max(s, x, sums[p]),
                                _ => s.add(x, sums[p]),
                            };
                        }
                        (input, weights) = (input.wrapping_offset(next_column), weights.wrapping_add(pitch));
                    }
                }
                for p in 0..P {
                    let mut sum = if KIND == AVERAGE { s.mul(sums[p], s.splat(shares[p])) } else { sums[p] };
                    if KIND == WEIGHTED && finish.add_residual {
                        sum = s.add(sum, s.load_first(residuals[p].add(channel), lanes));
                    }
                    s.store_first(outputs[p].add(channel), math::clip(s, sum, finish.min, finish.max), lanes);
                }
            }
            if let Some(rest) = finish.afterwards {
                epilogue::apply(s, rest, &outputs, &residuals, 0..channels);
            }
        }
    }
}

impl<S: Simd> Kernel for Window<S> {
    fn tasks(&self) -> usize {
        self.output.shape[0] * self.phases[0].axes[0].positions * self.phases.len()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        // The first phase has the most rows.
        let (phase, line, rows) =
            (&self.phases[task % self.phases.len()], task / self.phases.len(), self.phases[0].axes[0].positions);
        let (image, position) = (line / rows, line % rows);
        if position >= phase.axes[0].positions {
            return;
        }
        let row = Row {
            phase,
            image,
            position,
            taps: phase.axes[0].taps_inside(position, self.input_step[0], self.input.shape[2]),
        };
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                match self.kind {
                    Kind::Depthwise(_) => self.row::<WEIGHTED>(&row, memory),
                    Kind::Max => self.row::<MAX>(&row, memory),
                    Kind::Average(_) => self.row::<AVERAGE>(&row, memory),
                }
            },
        );
    }

    fn weight_count(&self) -> usize {
        match (&self.kind, self.phases.last()) {
            (Kind::Depthwise(_), Some(last)) => last.weight_start + last.axes[0].taps * last.axes[1].taps * self.pitch,
            _ => 0,
        }
    }

    fn pack(&self, packed: &mut [f32]) {
        let Kind::Depthwise(conv) = &self.kind else { return };
        let weights = conv.stored_weights();
        packed[..conv.groups].copy_from_slice(&conv.stored_bias());
        for PhaseLayout { axes, weight_start, .. } in &self.phases {
            for (tap, row) in
                packed[*weight_start..].chunks_mut(self.pitch).take(axes[0].taps * axes[1].taps).enumerate()
            {
                (0..conv.groups).for_each(|channel| row[channel] = weights[conv.weight_start(channel, axes, tap)]);
            }
        }
    }
}
