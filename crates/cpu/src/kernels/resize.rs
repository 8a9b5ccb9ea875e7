//! Nearest and linear resizing with any residual, one output row per task.

use tenon_ir::Filter;
use tenon_runtime::resample::{Sample, samples};
use tenon_runtime::{Plan, Step};

use super::bytes::Format;
use super::{Kernel, Memory, Picture, lookahead, streaming};
use crate::simd::{MAX_LANES, Simd};

/// Pixels that are transposed together when the output is planar.
const RUN: usize = 64;

pub(super) struct Resize<S> {
    s: S,
    input: Picture,
    output: Picture,
    residual: Option<Picture>,
    /// Of the input and the output.
    formats: [Format; 2],
    rows: Vec<Sample>,
    columns: Vec<Sample>,
    is_nearest: bool,
    /// The bytes by which the residual and the output are fetched ahead, or 0.
    leads: [usize; 2],
    streams_output: bool,
}

impl<S: Simd> Resize<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, resize: &tenon_ir::Resize) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        let formats = [&step.inputs[0], &step.output].map(Format::of);
        let streams_output = streaming::suits::<S>(step);
        let far = [step.inputs.get(1), Some(&step.output).filter(|_| !streams_output)];
        Self {
            s,
            leads: far.map(|view| view.map_or(0, lookahead::lead)),
            streams_output,
            input,
            output,
            residual: step.inputs.get(1).map(|view| Picture::new(plan, view)),
            formats,
            rows: samples(resize, 0, input.shape[2]),
            columns: samples(resize, 1, input.shape[3]),
            is_nearest: resize.filter != Filter::Linear,
        }
    }

    /// `lanes` channels at one column, from the pair of input rows.
    #[inline(always)]
    unsafe fn blend(&self, from: Format, rows: [*const f32; 2], down: f32, column: &Sample, lanes: usize) -> S::Vector {
        let s = self.s;
        let [left, right] = [column.low, column.high].map(|x| x as isize * self.input.strides[3]);
        let mut blended = [s.splat(0.0); 2];
        for (value, row) in blended.iter_mut().zip(rows).take(if down == 0.0 { 1 } else { 2 }) {
            // SAFETY: samples lie inside the picture, and the caller names real channels.
            unsafe {
                *value = from.load(s, row.byte_offset(left), 1, lanes);
                if column.fraction != 0.0 {
                    *value = mix(s, *value, from.load(s, row.byte_offset(right), 1, lanes), column.fraction);
                }
            }
        }
        if down == 0.0 { blended[0] } else { mix(s, blended[0], blended[1], down) }
    }

    /// A row of floats, channels last, that only repeats pixels of `input`. Nothing is left to decide in its loop.
    #[inline(always)]
    unsafe fn repeat<const ADDS: bool, const FAR: bool>(
        &self,
        input: *const f32,
        image: usize,
        y: usize,
        memory: Memory,
    ) {
        let (s, channels, residual) = (self.s, self.output.shape[1], self.residual.unwrap_or(self.output));
        let pitches = [&self.input, &residual, &self.output].map(|picture| picture.strides[3]);
        let [mut term, mut to] = [&residual, &self.output].map(|picture| picture.pixel(memory, image, y as isize, 0));
        let (leads, streams) = if FAR { (self.leads, self.streams_output) } else { ([0; 2], false) };
        for column in &self.columns {
            let from = input.wrapping_byte_offset(column.low as isize * pitches[0]);
            macro_rules! vector {
                ($channel:expr, $lanes:expr) => {
                    // SAFETY: the three pixels lie inside their pictures, and only real channels are touched.
                    unsafe {
                        lookahead::fetch_leads(
                            s,
                            [term, to].map(|pixel| pixel.add($channel)),
                            [if ADDS { leads[0] } else { 0 }, leads[1]],
                        );
                        let value = s.load_first(from.add($channel), $lanes);
                        let value = if ADDS { s.add(value, s.load_first(term.add($channel), $lanes)) } else { value };
                        s.store_or_stream(to.add($channel), value, $lanes, streams);
                    }
                };
            }
            for index in 0..channels / S::LANES {
                vector!(index * S::LANES, S::LANES);
            }
            if !channels.is_multiple_of(S::LANES) {
                vector!(channels / S::LANES * S::LANES, channels % S::LANES);
            }
            (term, to) = (term.wrapping_byte_offset(pitches[1]), to.wrapping_byte_offset(pitches[2]));
        }
    }

    #[inline(always)]
    unsafe fn row(&self, [from, to]: [Format; 2], image: usize, y: usize, memory: Memory) {
        let (s, sample, channels) = (self.s, self.rows[y], self.output.shape[1]);
        let [_, to_channel, _, to_pixel] = self.output.strides;
        let rows = [sample.low, sample.high].map(|y| self.input.pixel(memory, image, y as isize, 0).cast_const());
        let from_channel = |channel: usize| rows.map(|row| from.advance(row, channel as isize).cast_const());
        let residuals = self.residual.map(|it| (it.pixel(memory, image, y as isize, 0), it.strides[3]));
        macro_rules! value {
            ($x:expr, $channel:expr, $lanes:expr) => {{
                let value = self.blend(from, from_channel($channel), sample.fraction, &self.columns[$x], $lanes);
                match residuals {
                    Some((row, pitch)) => {
                        s.add(value, s.load_first(row.byte_offset($x as isize * pitch).add($channel), $lanes))
                    }
                    None => value,
                }
            }};
        }
        if to_channel == if to.0.is_some() { 1 } else { 4 } {
            for x in 0..self.columns.len() {
                let pixel = self.output.pixel(memory, image, y as isize, x as isize);
                for channel in (0..channels).step_by(S::LANES) {
                    let lanes = S::LANES.min(channels - channel);
                    // SAFETY: the pixel and these channels lie inside the output.
                    unsafe { to.store(s, to.advance(pixel, channel as isize), 1, value!(x, channel, lanes), lanes) };
                }
            }
            return;
        }
        let mut staged = [[0.0; MAX_LANES]; RUN];
        for (run, columns) in self.columns.chunks(RUN).enumerate() {
            for channel in (0..channels).step_by(S::LANES) {
                let lanes = S::LANES.min(channels - channel);
                let first = self.output.pixel(memory, image, y as isize, (run * RUN) as isize);
                // SAFETY: the run and these channels lie inside the output, and `staged` holds a vector per pixel.
                unsafe {
                    let first = first.byte_offset(channel as isize * to_channel);
                    for (x, slot) in staged[..columns.len()].iter_mut().enumerate() {
                        let column = run * RUN + x;
                        let value = value!(column, channel, lanes);
                        match to.0 {
                            Some(_) => to.store(s, first.byte_offset(x as isize * to_pixel), to_channel, value, lanes),
                            None => s.store(slot.as_mut_ptr(), value),
                        }
                    }
                    for lane in (0..lanes).filter(|_| to.0.is_none()) {
                        let plane = first.byte_offset(lane as isize * to_channel);
                        for (x, pixel) in staged[..columns.len()].iter().enumerate() {
                            *plane.byte_offset(x as isize * to_pixel) = pixel[lane];
                        }
                    }
                }
            }
        }
    }
}

/// Equal neighbours keep their value, so that a flat area stays flat.
#[inline(always)]
fn mix<S: Simd>(s: S, a: S::Vector, b: S::Vector, fraction: f32) -> S::Vector {
    let mixed = s.mul_add(b, s.splat(fraction), s.mul(a, s.splat(1.0 - fraction)));
    s.if_at_most(a, b, s.if_at_most(b, a, a, mixed), mixed)
}

impl<S: Simd> Kernel for Resize<S> {
    fn tasks(&self) -> usize {
        self.output.shape[0] * self.rows.len()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (image, y) = (task / self.rows.len(), task % self.rows.len());
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                match self.formats {
                    [Format(None), Format(None)] if self.is_nearest && self.output.strides[1] == 4 => {
                        let input = self.input.pixel(memory, image, self.rows[y].low as isize, 0);
                        match (self.residual.is_some(), self.streams_output || self.leads != [0; 2]) {
                            (true, true) => self.repeat::<true, true>(input, image, y, memory),
                            (true, false) => self.repeat::<true, false>(input, image, y, memory),
                            (false, true) => self.repeat::<false, true>(input, image, y, memory),
                            (false, false) => self.repeat::<false, false>(input, image, y, memory),
                        }
                    }
                    // A copy of the loop that tests no formats.
                    [Format(None), Format(None)] => self.row([Format(None); 2], image, y, memory),
                    formats => self.row(formats, image, y, memory),
                }
            },
        );
    }
}
