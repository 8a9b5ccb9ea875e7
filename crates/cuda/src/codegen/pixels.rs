//! Steps in which a thread makes a run of channels of one pixel: depthwise convolution, pooling, resizing and LRN.

use tenon_ir::{DType, Filter, Lrn, Pool, PoolKind, Resize, RoiAlign};
use tenon_runtime::resample::samples;
use tenon_runtime::{Convolution, Phase, Step, window_phase};

use super::source::{Source, float};
use super::{Launch, put_weight, weight_dtype};

const THREADS: usize = 128;
const WINDOW: &str = include_str!("../../kernels/window.cu");
/// Below this many threads the GPU is not full, and shorter runs finish sooner.
const FEW_THREADS: usize = 32_768;

/// Channels per thread.
fn run(step: &Step) -> usize {
    let widest = 16 / step.inputs[0].dtype.size();
    let run = if step.output.elements() / widest < FEW_THREADS { widest / 2 } else { widest };
    run.min(step.output.shape[1].next_power_of_two())
}

/// `grid` is the rows and columns of the largest of the `phases`.
fn launch<'a>(mut source: Source, step: &Step, grid: [usize; 2], phases: usize, kernel: &str) -> Launch<'a> {
    let (images, channels) = (step.output.shape[0], step.output.shape[1]);
    source.pictures(step, channels, channels);
    source.ints([
        ("THREADS", THREADS),
        ("CHANNELS", channels),
        ("RUN", run(step)),
        ("ROWS", grid[0]),
        ("COLUMNS", grid[1]),
    ]);
    let sites = images * phases * grid[0] * grid[1] * channels.div_ceil(run(step));
    Launch::new(source.finish(&[include_str!("../../kernels/pixels.cu"), kernel]), sites.div_ceil(THREADS), THREADS)
}

fn whole_picture<'a>(mut source: Source, step: &Step, kernel: &str) -> Launch<'a> {
    source.ints([("PHASE_COUNT", 1)]);
    launch(source, step, [step.output.shape[2], step.output.shape[3]], 1, kernel)
}

fn taps([rows, columns]: &Phase) -> usize {
    rows.taps * columns.taps
}

fn window<'a>(
    mut source: Source,
    step: &Step,
    phases: &[Phase],
    steps: [[usize; 2]; 2],
    bias_bytes: usize,
) -> Launch<'a> {
    source.phases(phases, steps, taps);
    let unroll = |unrolls: bool, taps: usize| if unrolls && phases.len() == 1 { taps.max(1) } else { 1 };
    let [rows, columns] = phases[0];
    source.ints([
        ("ROW_UNROLL", unroll(taps(&phases[0]) <= 25, rows.taps)),
        ("COLUMN_UNROLL", unroll(columns.taps <= 25, columns.taps)),
    ]);
    source.ints([("BIAS_BYTES", bias_bytes)]);
    source.define("STEP", float(step.inputs[0].grid.map_or(1.0, |grid| grid.step)));
    launch(source, step, [rows.positions, columns.positions], phases.len(), WINDOW)
}

pub(super) fn depthwise<'a>(mut source: Source, step: &Step, conv: &'a Convolution) -> Launch<'a> {
    let (pitch, dtype) = (conv.groups.next_multiple_of(run(step)), weight_dtype(step));
    let bias_bytes = (pitch * size_of::<f32>()).next_multiple_of(16) * (1 + usize::from(conv.multipliers.is_some()));
    source.flag("WEIGHTED", true);
    source.flag("MAXIMUM", false);
    source.define("COUNTED_TAPS(y, x)", 1);
    window(source, step, &conv.phases, [conv.input_step, conv.output_step], bias_bytes).with_constants(move || {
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
    })
}

pub(super) fn pool<'a>(mut source: Source, step: &Step, Pool { kind, window: shape, .. }: &Pool) -> Launch<'a> {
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
    window(source, step, &[window_phase(shape, input, &step.output.shape)], [shape.stride, [1; 2]], 0)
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
