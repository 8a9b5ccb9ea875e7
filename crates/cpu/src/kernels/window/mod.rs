//! Windows that keep channels apart: depthwise convolution and pooling. Vectors run along the channels.
//!
//! Bytes are summed as floats, which hold such short sums exactly.

pub(super) mod quads;
pub(super) mod rows;

use std::ops::Range;

use tenon_ir::{Pool, PoolKind};
use tenon_runtime::{Convolution, Phase, Plan, Step, window_phase};

use super::bytes::{Coding, Exit, Format, Rows};
use super::epilogue::{self, Finish};
use super::{Kernel, Memory, Picture, lookahead};
use crate::simd::{Byte, MAX_LANES, Simd, math};

/// Neighbouring pixels that share each weight, and whose sums hide each other's latency.
const RUN: usize = 4;
const WEIGHTED: u8 = 0;
const MAX: u8 = 1;
const AVERAGE: u8 = 2;
/// How the input is stored.
const FLOATS: u8 = 0;
const BYTES: u8 = 1;
const OFFSET_BYTES: u8 = 2;

enum Kind {
    Depthwise(Box<Convolution>),
    Max,
    /// The number of counted taps, for each output row and column.
    Average([Vec<f32>; 2]),
}

struct PhaseLayout {
    axes: Phase,
    /// For each column, its taps inside the picture.
    column_taps: Vec<Range<usize>>,
    /// Where the phase's weights start: a row of channels per tap, after the bias and the multipliers.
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
    coding: Option<Coding>,
    exit: Exit,
    /// Channels, rounded up to whole vectors.
    pitch: usize,
    /// The bytes by which a pool fetches its input ahead, or 0.
    lead: usize,
}

/// One output row of one phase.
struct Row<'a> {
    phase: &'a PhaseLayout,
    image: usize,
    position: usize,
    taps: Range<usize>,
}

impl Row<'_> {
    /// Taps only drop out towards an edge, so if the ends of a run agree, all of it does.
    #[inline(always)]
    fn has_run_at(&self, column: usize) -> bool {
        let taps = &self.phase.column_taps;
        taps.get(column + RUN - 1) == Some(&taps[column]) && !taps[column].is_empty()
    }
}

impl<S: Simd> Window<S> {
    /// Each row of weights has room for so many pixels.
    pub fn depthwise(s: S, plan: &Plan, step: &Step, conv: &Convolution, pixels: usize) -> Self {
        let kind = Kind::Depthwise(conv.clone().into());
        Self::new(s, plan, step, kind, &conv.phases, [conv.input_step, conv.output_step], pixels)
    }

    pub fn pool(s: S, plan: &Plan, step: &Step, pool: &Pool) -> Self {
        let (input, output, window) = (&step.inputs[0].shape, &step.output.shape, &pool.window);
        let counts = |axis: usize| {
            let (before, extent) = (window.pad_before[axis], input[2 + axis]);
            let counted = match pool.kind {
                PoolKind::AverageWithPadding => 0..before + extent + window.pad_after[axis],
                _ => before..before + extent,
            };
            let taps = |start| {
                (start..).step_by(window.dilation[axis]).take(window.kernel[axis]).filter(|at| counted.contains(at))
            };
            (0..output[2 + axis]).map(|position| taps(position * window.stride[axis]).count() as f32).collect()
        };
        let kind = if pool.kind == PoolKind::Max { Kind::Max } else { Kind::Average([0, 1].map(counts)) };
        Self::new(s, plan, step, kind, &[window_phase(window, input, output)], [window.stride, [1; 2]], 1)
    }

    fn new(
        s: S,
        plan: &Plan,
        step: &Step,
        kind: Kind,
        phases: &[Phase],
        [input_step, output_step]: [[usize; 2]; 2],
        pixels: usize,
    ) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        let pitch = (pixels * output.shape[1]).next_multiple_of(if step.inputs[0].grid.is_some() {
            4 * S::LANES
        } else {
            S::LANES
        });
        let mut weight_end = 2 * pitch;
        let layout = |&axes: &Phase| {
            let column_taps =
                (0..axes[1].positions).map(|x| axes[1].taps_inside(x, input_step[1], input.shape[3])).collect();
            let weight_start = weight_end;
            weight_end += axes[0].taps * axes[1].taps * pitch;
            PhaseLayout { axes, column_taps, weight_start }
        };
        // Windows that overlap would ask for each line many times.
        let overlaps = phases[0][1].taps > input_step[1];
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
            coding: Format::of(&step.inputs[0]).0,
            exit: Exit::new(step),
            lead: if overlaps { 0 } else { lookahead::lead(&step.inputs[0]) },
            pitch,
        }
    }

    fn row_of_task(&self, task: usize) -> Option<Row<'_>> {
        // The first phase has the most rows.
        let (phase, line, rows) =
            (&self.phases[task % self.phases.len()], task / self.phases.len(), self.phases[0].axes[0].positions);
        let (image, position) = (line / rows, line % rows);
        let taps = phase.axes[0].taps_inside(position, self.input_step[0], self.input.shape[2]);
        (position < phase.axes[0].positions).then_some(Row { phase, image, position, taps })
    }

    #[inline(always)]
    unsafe fn row<const KIND: u8>(&self, row: &Row<'_>, memory: Memory) {
        // SAFETY: passed on from `Kernel::run`.
        unsafe {
            match self.coding {
                None => self.row_of::<KIND, FLOATS>(row, memory),
                Some(Coding { zero: 0, .. }) => self.row_of::<KIND, BYTES>(row, memory),
                Some(_) => self.row_of::<KIND, OFFSET_BYTES>(row, memory),
            }
        }
    }

    #[inline(always)]
    unsafe fn row_of<const KIND: u8, const INPUT: u8>(&self, row: &Row<'_>, memory: Memory) {
        let (taps, mut column) = (&row.phase.column_taps, 0);
        let slides = KIND == WEIGHTED && INPUT == FLOATS && self.input_step[1] == row.phase.axes[1].offset_step;
        while column < taps.len() {
            let whole_run = row.has_run_at(column);

            // SAFETY: passed on from `Kernel::run`; the pixels are inside the row.
            unsafe {
                match (whole_run, taps[column].len()) {
                    (true, 3) if slides => self.pixels::<KIND, INPUT, RUN, 3>(row, column, memory),
                    (true, 5) if slides => self.pixels::<KIND, INPUT, RUN, 5>(row, column, memory),
                    (true, _) => self.pixels::<KIND, INPUT, RUN, 0>(row, column, memory),
                    (false, _) => self.pixels::<KIND, INPUT, 1, 0>(row, column, memory),
                }
            }
            column += if whole_run { RUN } else { 1 };
        }
    }

    /// Unless it is 0, `SLIDING` is the number of taps in a row that lie as far apart as the pixels do. The compiler then
    /// loads each input once for all the pixels that read it.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]
    unsafe fn pixels<const KIND: u8, const INPUT: u8, const P: usize, const SLIDING: usize>(
        &self,
        row: &Row<'_>,
        column: usize,
        memory: Memory,
    ) {
        let (s, [rows, columns], finish) = (self.s, &row.phase.axes, self.finish);
        let (channels, column_taps) = (self.output.shape[1], row.phase.column_taps[column].clone());
        let y = (row.position * self.input_step[0]) as isize + rows.offset(row.taps.start);
        let x = (column * self.input_step[1]) as isize + columns.offset(column_taps.start);
        let first_input = self.input.pixel(memory, row.image, y, x);
        let first_weight = row.phase.weight_start + (row.taps.start * columns.taps + column_taps.start) * self.pitch;
        let next_pixel = self.input_step[1] as isize * self.input.strides[3];
        let next_column = columns.offset_step as isize * self.input.strides[3];
        let next_row = rows.offset_step as isize * self.input.strides[2];
        let (lead, pitch, weight_row) = (self.lead, self.pitch, columns.taps * self.pitch);
        let (step, zero) = self.coding.map_or((1.0, 0), |coding| (coding.step, coding.zero));
        let (plain, residual_coding) = (self.exit.plain, self.exit.residual());

        let (mut outputs, mut residuals, mut counts) = ([std::ptr::null_mut(); P], [std::ptr::null(); P], [1.0; P]);
        for p in 0..P {
            let y = (rows.origin + row.position * self.output_step[0]) as isize;
            let x = (columns.origin + (column + p) * self.output_step[1]) as isize;
            outputs[p] = self.output.pixel(memory, row.image, y, x);
            residuals[p] = self.residual.pixel(memory, row.image, y, x).cast_const();
            if let (AVERAGE, Kind::Average([of_rows, of_columns])) = (KIND, &self.kind) {
                counts[p] = of_rows[row.position] * of_columns[column + p];
            }
        }
        // SAFETY: only taps inside the picture and real channels are read; the weights are padded to whole vectors.
        unsafe {
            for channel in (0..channels).step_by(S::LANES) {
                let lanes = S::LANES.min(channels - channel);
                let mut sums = [match KIND {
                    WEIGHTED if INPUT == FLOATS => s.load(memory.weights.add(channel)),
                    MAX => s.splat(f32::NEG_INFINITY),
                    _ => s.splat(0.0),
                }; P];
                for down in 0..row.taps.len() {
                    let skipped = channel * if INPUT == FLOATS { size_of::<f32>() } else { 1 };
                    let mut input = first_input.wrapping_byte_offset(down as isize * next_row + skipped as isize);
                    let mut weights = memory.weights.wrapping_add(first_weight + down * weight_row + channel);
                    for tap in 0..if SLIDING > 0 { SLIDING } else { column_taps.len() } {
                        for p in 0..P {
                            let from = input.byte_offset(if SLIDING > 0 { p + tap } else { p } as isize * next_pixel);
                            lookahead::fetch_leads(s, [from], [if KIND == WEIGHTED { 0 } else { lead }]);
                            let x = match INPUT {
                                FLOATS => s.load_first(from, lanes),
                                BYTES => s.integers_to_floats(s.load_first_bytes(from.cast(), lanes)),
                                _ => s.integers_to_floats(
                                    s.add_integers(s.load_first_bytes(from.cast(), lanes), s.splat_integer(-zero)),
                                ),
                            };
                            sums[p] = match KIND {
                                WEIGHTED => s.mul_add(x, s.load(weights), sums[p]),
                                MAX if INPUT == FLOATS => math::max(s, x, sums[p]),
                                MAX => s.at_least(x, sums[p]),
                                _ => s.add(x, sums[p]),
                            };
                        }
                        (input, weights) = (
                            input.wrapping_byte_offset(if SLIDING > 0 { 0 } else { next_column }),
                            weights.wrapping_add(pitch),
                        );
                    }
                }
                for p in 0..P {
                    sums[p] = if KIND == AVERAGE { s.div(sums[p], s.splat(counts[p])) } else { sums[p] };
                    if INPUT != FLOATS && KIND == WEIGHTED {
                        let (bias, multiplier) = (memory.weights.add(channel), memory.weights.add(pitch + channel));
                        sums[p] = s.add(s.mul(sums[p], s.load(multiplier)), s.load(bias));
                    } else if INPUT != FLOATS {
                        sums[p] = s.mul(sums[p], s.splat(step));
                    }
                }
                if INPUT != FLOATS {
                    let Some(coding) = plain else {
                        let mut staged = [[0.0; MAX_LANES]; P];
                        for p in 0..P {
                            s.store(staged[p].as_mut_ptr(), sums[p]);
                        }
                        let (values, channels) = (staged.as_mut_ptr().cast(), channel..channel + lanes);
                        self.exit.finish(
                            s,
                            &Rows { values, pitch: MAX_LANES, outputs: &outputs, residuals: &residuals, channels },
                        );
                        continue;
                    };
                    for p in 0..P {
                        let mut sum = sums[p];
                        if let (WEIGHTED, Some(other)) = (KIND, residual_coding) {
                            sum = s.add(
                                sum,
                                other.decode(s, s.load_first_bytes(residuals[p].cast::<Byte>().add(channel), lanes)),
                            );
                        }
                        s.store_first_bytes(outputs[p].cast::<Byte>().add(channel), coding.encode(s, sum), lanes);
                    }
                    continue;
                }
                for p in 0..P {
                    let mut sum = sums[p];
                    if KIND == WEIGHTED && finish.add_residual {
                        sum = s.add(sum, s.load_first(residuals[p].add(channel), lanes));
                    }
                    s.store_first(outputs[p].add(channel), math::clip(s, sum, finish.min, finish.max), lanes);
                }
            }
            if let (FLOATS, Some(rest)) = (INPUT, finish.afterwards) {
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
        let Some(row) = self.row_of_task(task) else { return };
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
        conv.multipliers
            .iter()
            .for_each(|multipliers| packed[self.pitch..][..conv.groups].copy_from_slice(multipliers));
        for PhaseLayout { axes, weight_start, .. } in &self.phases {
            for (tap, row) in
                packed[*weight_start..].chunks_mut(self.pitch).take(axes[0].taps * axes[1].taps).enumerate()
            {
                (0..conv.groups).for_each(|channel| row[channel] = weights[conv.weight_start(channel, axes, tap)]);
            }
        }
    }
}
