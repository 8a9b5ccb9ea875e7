//! Steps in which a thread makes a run of channels of one pixel: depthwise convolution, pooling, resizing and LRN.

use tenon_ir::{DType, Filter, Lrn, Pool, PoolKind, Resize, RoiAlign};
use tenon_runtime::resample::samples;
use tenon_runtime::{Convolution, Phase, Step, Work, window_phase};

use super::source::{Source, float, pixel_alignment};
use super::{Launch, bytes_of, memory_cycles, put_weight, weight_dtype};
use crate::arch::Arch;

const THREADS: usize = 128;
const WINDOW: &str = include_str!("../../kernels/window.cu");
/// Below this many threads the GPU is not full, and shorter runs finish sooner.
const FEW_THREADS: usize = 32_768;
/// For each multiprocessor, where a thread makes several pixels.
const ENOUGH_THREADS: usize = 256;
/// A window of more taps is not unrolled, and so cannot share pixels with its neighbour.
const MAX_UNROLLED_TAPS: usize = 25;

/// What one thread makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Strip {
    pub rows: usize,
    pub channels: usize,
}

impl Strip {
    fn of_one_row(step: &Step) -> Self {
        let widest = 16 / step.inputs[0].dtype.size();
        let run = if step.output.elements() / widest < FEW_THREADS { widest / 2 } else { widest };
        Self { rows: 1, channels: run.min(step.output.shape[1].next_power_of_two()) }
    }

    /// For depthwise convolution and pooling. Taller strips load less, while enough threads remain to fill the GPU.
    pub(super) fn ranked(arch: Arch, step: &Step) -> Vec<Self> {
        let (input, output) = (&step.inputs[0], &step.output.shape);
        let (phases, stride) = match &step.work {
            Work::Conv(conv) => (conv.phases.clone(), conv.input_step[0]),
            Work::Pool(pool) => (vec![window_phase(&pool.window, &input.shape, output)], pool.window.stride[0]),
            _ => unreachable!("only these steps have windows"),
        };
        let [rows, _] = phases[0];
        let overlaps = phases.len() == 1 && rows.taps > stride && rows.offset_step == 1;
        if !overlaps || taps(&phases[0]) > MAX_UNROLLED_TAPS || input.dtype == DType::F32 || output[1] < 4 {
            return vec![Self::of_one_row(step)];
        }
        let tallest = match (stride, &step.work) {
            (1, Work::Conv(_)) => 7,
            (1, _) => 4,
            _ => 2,
        };
        let suits = |strip: &Self| {
            let threads = step.output.elements() / (strip.rows * strip.channels);
            let spare_rows = rows.positions.next_multiple_of(strip.rows) - rows.positions;
            strip.rows <= tallest
                && 6 * spare_rows <= rows.positions
                && threads >= ENOUGH_THREADS * arch.multiprocessors()
        };
        let (mut ranked, others): (Vec<_>, _) =
            [7, 4, 2].map(|rows| Self { rows, channels: 4 }).into_iter().partition(suits);
        ranked.extend((stride == 1 && input.dtype == DType::F16).then_some(Self { rows: 2, channels: 2 }));
        ranked.push(Self::of_one_row(step));
        [ranked, others].concat()
    }

    /// `grid` is the rows and columns of the largest of the `phases`.
    pub(super) fn threads(self, step: &Step, [rows, columns]: [usize; 2], phases: usize) -> usize {
        let (images, channels) = (step.output.shape[0], step.output.shape[1]);
        images * phases * rows.div_ceil(self.rows) * columns * channels.div_ceil(self.channels)
    }
}

/// Of the best strip for depthwise convolution or pooling in FP16. Fitted to an H100's times.
pub(super) fn window_cycles(step: &Step) -> f64 {
    let memory = memory_cycles(step.views().map(bytes_of).sum());
    if matches!(step.work, Work::Pool(_)) {
        return (1900.0 * 1900.0 + memory * memory).sqrt();
    }
    let ragged = if step.output.shape[1].is_multiple_of(4) { 1.0 } else { 1.8 };
    ragged * (2460.0 + 0.58 * memory + step.multiply_adds() as f64 / 6800.0)
}

/// `grid` is the rows and columns of the largest of the `phases`.
fn launch<'a>(
    mut source: Source,
    step: &Step,
    strip: Strip,
    grid: [usize; 2],
    phases: usize,
    kernel: &str,
) -> Launch<'a> {
    let (channels, strips) = (step.output.shape[1], grid[0].div_ceil(strip.rows));
    source.pictures(step, channels, channels);
    source.ints([
        ("THREADS", THREADS),
        ("CHANNELS", channels),
        ("RUN", strip.channels),
        ("STRIP", strip.rows),
        ("ROWS", strips),
        ("COLUMNS", grid[1]),
    ]);
    let sites = strip.threads(step, grid, phases);
    Launch::new(source.finish(&[include_str!("../../kernels/pixels.cu"), kernel]), sites.div_ceil(THREADS), THREADS)
}

fn whole_picture<'a>(mut source: Source, step: &Step, kernel: &str) -> Launch<'a> {
    source.ints([("PHASE_COUNT", 1)]);
    launch(source, step, Strip::of_one_row(step), [step.output.shape[2], step.output.shape[3]], 1, kernel)
}

fn taps([rows, columns]: &Phase) -> usize {
    rows.taps * columns.taps
}

/// Whether `window.cu` can keep a run of the input packed in words.
fn in_words(arch: Arch, step: &Step, strip: Strip) -> bool {
    let (input, channels) = (&step.inputs[0], step.output.shape[1]);
    let is_whole = channels.is_multiple_of(strip.channels) && pixel_alignment(input, channels) >= strip.channels;
    let has_instruction = match &step.work {
        // No byte is below every other, so each window must have a tap inside the picture.
        Work::Pool(pool) if input.grid.is_some() => {
            pool.kind == PoolKind::Max && pool.window.dilation == [1; 2] && input.zero() == 0 && arch.0 >= 90
        }
        Work::Pool(pool) => input.dtype == DType::F16 && (pool.kind != PoolKind::Max || arch.0 >= 80),
        _ => input.dtype != DType::F32 && input.zero() == 0,
    };
    is_whole && has_instruction && strip.channels * input.dtype.size() >= 4
}

fn window<'a>(
    mut source: Source,
    step: &Step,
    strip: Strip,
    phases: &[Phase],
    steps: [[usize; 2]; 2],
    bias_bytes: usize,
) -> Launch<'a> {
    source.phases(phases, steps, taps);
    let unroll = |unrolls: bool, taps: usize| if unrolls && phases.len() == 1 { taps.max(1) } else { 1 };
    let [rows, columns] = phases[0];
    source.ints([
        ("ROW_UNROLL", unroll(taps(&phases[0]) <= MAX_UNROLLED_TAPS, (strip.rows - 1) * steps[0][0] + rows.taps)),
        ("COLUMN_UNROLL", unroll(columns.taps <= MAX_UNROLLED_TAPS, columns.taps)),
    ]);
    source.ints([("BIAS_BYTES", bias_bytes)]);
    source.flag("IN_WORDS", in_words(source.arch, step, strip));
    source.define("STEP", float(step.inputs[0].grid.map_or(1.0, |grid| grid.step)));
    launch(source, step, strip, [rows.positions, columns.positions], phases.len(), WINDOW)
}

pub(super) fn depthwise<'a>(mut source: Source, step: &Step, conv: &'a Convolution, strip: Strip) -> Launch<'a> {
    let (pitch, dtype) = (conv.groups.next_multiple_of(strip.channels), weight_dtype(step));
    let bias_bytes = (pitch * size_of::<f32>()).next_multiple_of(16) * (1 + usize::from(conv.multipliers.is_some()));
    source.flag("WEIGHTED", true);
    source.flag("MAXIMUM", false);
    source.define("COUNTED_TAPS(y, x)", 1);
    window(source, step, strip, &conv.phases, [conv.input_step, conv.output_step], bias_bytes).with_constants(
        move || {
            let (weights, rows) = (conv.stored_weights(), conv.phases.iter().map(taps).sum::<usize>());
            let mut bytes = vec![0; bias_bytes + rows * pitch * dtype.size()];
            conv.stored_bias()
                .iter()
                .enumerate()
                .for_each(|(channel, &bias)| put_weight(&mut bytes, DType::F32, channel, bias));
            for (channel, &multiplier) in conv.multipliers.iter().flatten().enumerate() {
                put_weight(&mut bytes[bias_bytes / 2..], DType::F32, channel, multiplier);
            }
            for (row, (phase, tap)) in
                conv.phases.iter().flat_map(|phase| (0..taps(phase)).map(move |tap| (phase, tap))).enumerate()
            {
                for channel in 0..conv.groups {
                    put_weight(
                        &mut bytes[bias_bytes..],
                        dtype,
                        row * pitch + channel,
                        weights[conv.weight_start(channel, phase, tap)],
                    );
                }
            }
            bytes
        },
    )
}

pub(super) fn pool<'a>(
    mut source: Source,
    step: &Step,
    Pool { kind, window: shape, .. }: &Pool,
    strip: Strip,
) -> Launch<'a> {
    let input = &step.inputs[0].shape;
    let counted = |axis: usize, position: &str| {
        let (before, extent) = (shape.pad_before[axis], input[2 + axis]);
        let (low, high) = match kind {
            PoolKind::Max => return "1".into(),
            PoolKind::Average => (before, before + extent),
            PoolKind::AverageWithPadding => (0, before + extent + shape.pad_after[axis]),
        };
        format!(
            "taps_between({position} * {}, {}, {}, {low}, {high})",
            shape.stride[axis], shape.kernel[axis], shape.dilation[axis]
        )
    };
    source.flag("WEIGHTED", false);
    source.flag("MAXIMUM", *kind == PoolKind::Max);
    source.define("COUNTED_TAPS(y, x)", format_args!("{} * {}", counted(0, "y"), counted(1, "x")));
    window(source, step, strip, &[window_phase(shape, input, &step.output.shape)], [shape.stride, [1; 2]], 0)
}

pub(super) fn resize<'a>(mut source: Source, step: &'a Step, resize: &'a Resize) -> Launch<'a> {
    source.flag("LINEAR", resize.filter == Filter::Linear);
    whole_picture(source, step, include_str!("../../kernels/resize.cu")).with_constants(|| {
        let all = (0..2).flat_map(|axis| samples(resize, axis, step.inputs[0].shape[2 + axis]));
        all.flat_map(|sample| [sample.low as u32, sample.high as u32, sample.fraction.to_bits(), 0])
            .flat_map(u32::to_le_bytes)
            .collect()
    })
}

pub(super) fn lrn<'a>(mut source: Source, step: &Step, lrn: &Lrn) -> Launch<'a> {
    let channels = step.output.shape[1];
    source.ints([("REACH_DOWN", channels.min((lrn.size - 1) / 2)), ("REACH_UP", channels.min(lrn.size / 2))]);
    for (name, value) in [("SCALE", lrn.alpha / lrn.size as f32), ("BETA", lrn.beta), ("BIAS", lrn.bias)] {
        source.define(name, float(value));
    }
    whole_picture(source, step, include_str!("../../kernels/lrn.cu"))
}

pub(super) fn roi_align<'a>(mut source: Source, step: &Step, align: &RoiAlign) -> Launch<'a> {
    let (boxes, images) = (&step.inputs[1].strides, &step.inputs[2].strides);
    source.ints([("BOX_STEP", boxes[0]), ("CORNER_STEP", boxes[1]), ("IMAGE_STEP", images[0])]);
    source.ints([
        ("SOURCE_IMAGES", step.inputs[0].shape[0]),
        ("SAMPLES", align.samples),
        ("MAX_SAMPLES", RoiAlign::MAX_SAMPLES),
    ]);
    source.flag("HALF_PIXEL", align.half_pixel);
    source.flag("MAXIMUM", align.max);
    source.define("SCALE", float(align.scale));
    whole_picture(source, step, include_str!("../../kernels/roi_align.cu"))
}
