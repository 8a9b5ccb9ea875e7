//! A depthwise convolution with the convolution or clip before it and the convolution or pool after it, a few
//! rows at a time. The wide tensors between them stay in each thread's own cache.
//!
//! A thread keeps the rows that its next task shares with its last. If another thread takes that task, it computes
//! them again, to the same bits.

mod ends;

use tenon_ir::DType;
use tenon_runtime::{Convolution, Plan, Precision, Step, View, Work};

use super::conv::strips::{self, Strips};
use super::lookahead::{self, Stretch};
use super::tile::TileShape;
use super::window::rows::{self, MAX_INPUT_ROWS, ROWS, Rows};
use super::{Kernel, Memory, Picture, Scratch, winograd};
use crate::simd::{MAX_LANES, Simd};
use ends::{Clip, halve};

/// A smaller tensor stays in the second-level caches anyway.
const MIN_TENSOR_BYTES: usize = 1 << 20;
/// The weights must stay there too, and with them the rows, unless those are few beside the picture.
const MAX_WORKING_BYTES: usize = 512 << 10;
/// Rows of at most this share of a picture gain even from a farther cache, since the picture would pass through memory.
const MIN_PICTURE_TO_ROWS: usize = 8;
/// With fewer rows, several threads would compute too many of the first part's twice.
const MIN_SHARED_ROWS: usize = 48;
/// Each slot's label is a `usize`: 0, or one more than the number of the row that it holds.
const LABEL_FLOATS: usize = (2 * MAX_INPUT_ROWS).next_multiple_of(MAX_LANES);

enum Before<S> {
    Conv(Box<Strips<S>>),
    Clip(Clip<S>),
}

enum After<S> {
    Pointwise(Box<Strips<S>>),
    /// The maximum of each 2 by 2 pixels goes to this picture.
    Halving(S, Picture),
}

pub(super) struct Chain<S> {
    before: Option<Before<S>>,
    depthwise: Rows<S>,
    after: Option<After<S>>,
    /// What the first part reads.
    source: Picture,
    /// Of the depthwise convolution.
    input: Picture,
    output: Picture,
    /// Where its output is shown to checks.
    shown: Option<Picture>,
    slots: usize,
    share: Share,
}

/// The depthwise part has too little arithmetic to hide its traffic. So if one of its pictures lies in memory, the
/// convolution on its other side fetches a share of that with each row.
struct Share {
    /// 0 if there is nothing to fetch.
    bytes: usize,
    /// Of the depthwise window's rows.
    stride: usize,
    last_tap: isize,
}

impl Share {
    fn new<S: Simd>(
        rows: &mut Rows<S>,
        depthwise: &Step,
        window: &Convolution,
        before: Option<&Step>,
        pointwise_after: bool,
    ) -> Self {
        let (taps, stride) = (&window.phases[0][0], window.input_step[0]);
        let row_bytes = |view: &View| view.shape[1] * view.shape[3] * size_of::<f32>();
        let (input, output) = (&depthwise.inputs[0], &depthwise.output);
        let bytes = match (before, pointwise_after) {
            (Some(part), true) if part.activates() && lookahead::is_far(&part.inputs[0]) => row_bytes(input) * stride,
            (Some(part), _) if part.activates() => 0,
            (Some(_), _) if is_dense(output) && rows.hand_over_output() => row_bytes(output) / stride,
            (_, true) if is_dense(input) && rows.hand_over_input() => row_bytes(input) * stride,
            _ => 0,
        };
        Self { bytes, stride, last_tap: taps.offset(taps.taps - 1) }
    }

    /// Of the output row that waits for input row `y`.
    fn of_output(&self, first_row: *mut f32, y: usize) -> Stretch {
        (first_row.wrapping_byte_offset((y as isize - self.last_tap) * self.bytes as isize).cast(), self.bytes)
    }

    /// The input rows that are new to output row `y` of the next task.
    fn of_input(&self, first_row: *mut f32, y: usize) -> Stretch {
        let row = ((y + ROWS - 1) * self.stride + 1) as isize + self.last_tap;
        (first_row.wrapping_byte_offset(row * (self.bytes / self.stride) as isize).cast(), self.bytes)
    }
}

fn is_dense(view: &View) -> bool {
    view.strides[3] == view.shape[1] as isize
}

fn conv(step: &Step) -> Option<&Convolution> {
    if let Work::Conv(conv) = &step.work { Some(conv) } else { None }
}

fn tile<S: Simd>(conv: &Convolution) -> TileShape {
    TileShape::ranked(conv.width.div_ceil(S::LANES), S::ACCUMULATORS)[0]
}

/// The depthwise part, between the others.
fn split(step: &Step) -> Option<(Option<&Step>, &Step, Option<&Step>)> {
    let middle = step.parts.iter().position(|part| conv(part).is_some_and(|conv| rows::suits(part, conv)))?;
    let (before, after) = (&step.parts[..middle], &step.parts[middle + 1..]);
    (before.len() < 2 && after.len() < 2).then(|| (before.first(), &step.parts[middle], after.first()))
}

/// With an odd number of cache lines, so that the rows do not meet in one set of the cache.
fn row_floats(shape: &[usize]) -> usize {
    ((shape[1] * shape[3]).div_ceil(MAX_LANES) | 1) * MAX_LANES
}

pub(crate) fn suits<S: Simd>(step: &Step) -> bool {
    let Some((before, depthwise, after)) = split(step) else { return false };
    let convs: Vec<_> = step.parts.iter().filter_map(conv).collect();
    let window = convs[usize::from(before.and_then(conv).is_some())];
    let (input, output) = (&depthwise.inputs[0], &depthwise.output);
    let runs_in_strips = |part: &Step| {
        conv(part).is_some_and(|conv| {
            let is_plain = conv.groups == 1 && conv.output_step == [1; 2] && conv.kind == "conv";
            is_plain
                && strips::wins::<S>(part, conv, tile::<S>(conv)).is_some()
                && winograd::tactics::<S>(part, conv)[0].is_empty()
        })
    };
    let is_pointwise =
        |part: &Step| conv(part).is_some_and(strips::is_pointwise) && part.output.shape[2..] == output.shape[2..];
    let on_floats = |part: &Step| part.views().all(|view| view.dtype == DType::F32);
    let halves = |part: &Step| part.halves() && on_floats(part);
    let clips = |part: &Step| Clip::<S>::suits(part) && on_floats(part);
    let hidden = [before.map(|_| input), after.map(|_| output)];
    let rows = [window.phases[0][0].taps + window.input_step[0], ROWS];
    let working: usize =
        hidden.iter().zip(rows).filter_map(|(view, rows)| Some(row_floats(&(*view)?.shape) * rows)).sum();
    let weights: usize = convs.iter().map(|conv| conv.weight_count()).sum();
    let largest = hidden.iter().flatten().map(|view| view.elements()).max().unwrap_or(0);
    let picture = largest / input.shape[0];
    let cached = weights + if working * MIN_PICTURE_TO_ROWS <= picture { 0 } else { working };
    convs.iter().all(|conv| conv.precision == Precision::Fp32)
        && window.phases[0][0].offset_step == 1
        && before.is_none_or(|part| (clips(part) || runs_in_strips(part)) && input.shape[2] >= MIN_SHARED_ROWS)
        && after.is_none_or(|part| halves(part) || (runs_in_strips(part) && is_pointwise(part)))
        && largest * size_of::<f32>() >= MIN_TENSOR_BYTES
        && cached * size_of::<f32>() <= MAX_WORKING_BYTES
}

/// A picture whose rows all lie in one place.
fn one_row(view: &View) -> View {
    View { offset: 0, strides: vec![0, 1, 0, view.shape[1] as isize], ..view.clone() }
}

/// Where an arena would start in which such a picture lies at `row`.
fn arena_with(picture: &Picture, row: *mut f32) -> *mut u8 {
    row.cast::<u8>().wrapping_sub(picture.address)
}

impl<S: Simd> Chain<S> {
    pub fn new(s: S, plan: &Plan, step: &Step) -> Self {
        let mut hidden = step.clone();
        for part in 1..hidden.parts.len() {
            let between = one_row(&hidden.parts[part].inputs[0]);
            (hidden.parts[part - 1].output, hidden.parts[part].inputs[0]) = (between.clone(), between);
        }
        let (before, depthwise, after) = split(&hidden).expect("`suits` found the parts");
        let conv = |part| conv(part).expect("`suits` found only convolutions");
        let strips = |part| Strips::new(s, plan, part, conv(part), tile::<S>(conv(part)));
        let (window, mut rows) = (conv(depthwise), Rows::new(s, plan, depthwise, conv(depthwise)));
        let pointwise_after = after.is_some_and(|part| !part.halves());
        Self {
            share: Share::new(&mut rows, depthwise, window, before, pointwise_after),
            before: before.map(|part| match part.activates() {
                true => Before::Clip(Clip::new(s, part)),
                false => Before::Conv(strips(part).into()),
            }),
            depthwise: rows,
            after: after.map(|part| match part.halves() {
                true => After::Halving(s, Picture::new(plan, &part.output)),
                false => After::Pointwise(strips(part).into()),
            }),
            source: Picture::new(plan, &step.inputs[0]),
            input: Picture::new(plan, &depthwise.inputs[0]),
            output: Picture::new(plan, &depthwise.output),
            shown: step.workspace.as_ref().map(|view| Picture::new(plan, view)),
            slots: before.map_or(0, |_| window.phases[0][0].taps + window.input_step[0] * (ROWS - 1)),
        }
    }

    fn first_conv(&self) -> Option<&Strips<S>> {
        if let Some(Before::Conv(strips)) = &self.before { Some(strips) } else { None }
    }

    fn pointwise(&self) -> Option<&Strips<S>> {
        if let Some(After::Pointwise(strips)) = &self.after { Some(strips) } else { None }
    }

    fn weight_counts(&self) -> [usize; 3] {
        let [before, after] = [self.first_conv(), self.pointwise()].map(|part| part.map_or(0, Kernel::weight_count));
        [before, self.depthwise.weight_count(), after]
    }
}

impl<S: Simd> Kernel for Chain<S> {
    fn tasks(&self) -> usize {
        self.depthwise.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let [first, second, _] = self.weight_counts();
        let skipping = |floats: usize| Memory { weights: memory.weights.wrapping_add(floats), ..memory };
        let [input_pitch, output_pitch] = [&self.input, &self.output].map(|picture| row_floats(&picture.shape));
        let (labels, ring) = (memory.own.cast::<usize>(), memory.own.wrapping_add(LABEL_FLOATS));
        let (image, rows) = self.depthwise.rows_of(task);
        let source = |y: usize| self.source.pixel(memory, image, y as isize, 0);
        let held = |y: usize| ring.wrapping_add(self.slots * input_pitch + y % ROWS * output_pitch);
        // SAFETY: passed on from the caller. `scratch` asked for the labels and the rows, and the rows that one task
        // reads fall into different slots.
        unsafe {
            let input = |y: usize| {
                let Some(before) = &self.before else { return source(y) };
                let (slot, label) = (y % self.slots, 1 + image * self.input.shape[2] + y);
                let row = ring.add(slot * input_pitch);
                if labels.add(slot).replace(label) != label {
                    match before {
                        Before::Conv(conv) => {
                            let wanted = self.share.of_output(self.output.pixel(memory, image, 0, 0), y);
                            conv.run_row(image, y, [memory.arena, arena_with(&self.input, row)], wanted, memory);
                        }
                        Before::Clip(clip) => clip.run_row(source(y), row),
                    }
                }
                row
            };
            let output =
                |y| if self.after.is_some() { held(y) } else { self.output.pixel(memory, image, y as isize, 0) };
            self.depthwise.run_between(task, input, output, skipping(first));
            for y in rows {
                match &self.after {
                    None => return,
                    Some(After::Pointwise(after)) => after.run_row(
                        image,
                        y,
                        [arena_with(&self.output, held(y)), memory.arena],
                        self.share.of_input(source(0), y),
                        skipping(first + second),
                    ),
                    Some(After::Halving(s, halved)) if y % 2 == 1 => {
                        halve(*s, [y - 1, y].map(held), halved, halved.pixel(memory, image, y as isize / 2, 0))
                    }
                    Some(After::Halving(..)) => {}
                }
                if let Some(shown) = self.shown.as_ref().filter(|_| memory.is_watched) {
                    held(y).copy_to_nonoverlapping(
                        shown.pixel(memory, image, y as isize, 0),
                        shown.shape[1] * shown.shape[3],
                    );
                }
            }
        }
    }

    fn scratch(&self) -> Scratch {
        let held = if self.after.is_some() { ROWS * row_floats(&self.output.shape) } else { 0 };
        Scratch { shared: 0, own: LABEL_FLOATS + self.slots * row_floats(&self.input.shape) + held }
    }

    fn cleared_floats(&self) -> usize {
        LABEL_FLOATS
    }

    fn weight_count(&self) -> usize {
        self.weight_counts().iter().sum()
    }

    fn pack(&self, packed: &mut [f32]) {
        let [first, second, _] = self.weight_counts();
        self.first_conv().iter().for_each(|before| before.pack(&mut packed[..first]));
        self.depthwise.pack(&mut packed[first..][..second]);
        self.pointwise().iter().for_each(|after| after.pack(&mut packed[first + second..]));
    }
}
