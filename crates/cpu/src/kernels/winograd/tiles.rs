//! The tiles of a picture, and their transforms on the way to the points and back.
//!
//! A dilated convolution is a dense one on each of its sub-grids, so a tile's pixels lie a dilation apart.
#![expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the vectors in registers")]

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Phase, PhaseAxis, Plan, Step};

use super::line::{self, Line, MAX_POINTS, with_points, with_sizes};
use crate::kernels::epilogue::{self, Finish};
use crate::kernels::lookahead::LINE_BYTES;
use crate::kernels::{Memory, Picture};
use crate::simd::{Simd, load_all, math, store_all};

/// A tile along one axis.
#[derive(Clone)]
pub(super) struct Span {
    pub first_output: isize,
    /// Those that lie in the picture.
    pub outputs: usize,
    pub first_input: isize,
    /// The inputs that are not padding, and that an output in the picture reads.
    pub inside: Range<usize>,
}

pub(super) fn spans(axis: &PhaseAxis, line: Line, extent: usize) -> Vec<Span> {
    let apart = axis.offset_step;
    let span = |first: usize| {
        let (outputs, first_input) =
            ((axis.positions - first).div_ceil(apart).min(line.outputs), first as isize + axis.first_offset);
        let below = |limit: isize| ((limit - first_input).max(0) as usize).div_ceil(apart).min(outputs + line.taps - 1);
        Span { first_output: first as isize, outputs, first_input, inside: below(0)..below(extent as isize) }
    };
    (0..axis.positions).filter(|first| (first / apart).is_multiple_of(line.outputs)).map(span).collect()
}

/// Where the vectors of some tiles lie, in floats.
#[derive(Clone, Copy)]
pub(super) struct Spectrum {
    pub start: *mut f32,
    pub next_point: usize,
    pub next_tile: usize,
    pub next_vector: usize,
}

pub(super) struct Tiles<S> {
    pub s: S,
    pub lines: [Line; 2],
    spans: [Vec<Span>; 2],
    dilation: [isize; 2],
    pub input: Picture,
    pub output: Picture,
    pub residual: Picture,
    has_residual: bool,
    finish: Finish,
}

/// A tile between the transforms of its two axes.
type Halfway<S> = MaybeUninit<[<S as Simd>::Vector; MAX_POINTS * MAX_POINTS]>;

impl<S: Simd> Tiles<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, phase: &Phase, lines: [Line; 2]) -> Self {
        let (input, output) = (Picture::new(plan, &step.inputs[0]), Picture::new(plan, &step.output));
        Self {
            s,
            lines,
            spans: [0, 1].map(|axis| spans(&phase[axis], lines[axis], input.shape[2 + axis])),
            dilation: phase.map(|axis| axis.offset_step as isize),
            input,
            output,
            residual: step.inputs.get(1).map_or(output, |view| Picture::new(plan, view)),
            has_residual: step.epilogue.residual,
            finish: Finish::new(step.epilogue),
        }
    }

    pub fn count(&self) -> usize {
        self.output.shape[0] * self.spans[0].len() * self.spans[1].len()
    }

    /// The image and the two spans of each tile.
    #[inline(always)]
    pub fn walk(&self, tiles: Range<usize>) -> impl Iterator<Item = (usize, [&Span; 2])> {
        let [rows, columns] = &self.spans;
        let (line, mut column) = (tiles.start / columns.len(), tiles.start % columns.len());
        let (mut image, mut row) = (line / rows.len(), line % rows.len());
        tiles.map(move |_| {
            let tile = (image, [&rows[row], &columns[column]]);
            column += 1;
            if column == columns.len() {
                (image, row, column) = if row + 1 == rows.len() { (image + 1, 0, 0) } else { (image, row + 1, 0) };
            }
            tile
        })
    }

    /// The axis that is transformed next to the picture, and the other, which may need no transform.
    #[inline(always)]
    fn axes(&self) -> [usize; 2] {
        if self.lines[1].taps == 1 { [0, 1] } else { [1, 0] }
    }

    /// In bytes, between a tile's pixels along an axis.
    #[inline(always)]
    pub fn pitch(&self, picture: &Picture, axis: usize) -> isize {
        picture.strides[2 + axis] * self.dilation[axis]
    }

    /// Names each cache line that `collect` will touch for these tiles, and then those that `spread` will read for as
    /// many more, apart from the columns that they share with their neighbours.
    #[inline(always)]
    pub fn lines_ahead(&self, tiles: Range<usize>, memory: Memory, mut name: impl FnMut(*const u8)) {
        let mut rectangle = |picture: &Picture, corner: *mut f32, rows: Range<usize>, columns: Range<usize>| {
            let (down, across) = (self.pitch(picture, 0), self.pitch(picture, 1));
            for y in rows {
                for x in columns.clone() {
                    let pixel = corner.cast::<u8>().wrapping_offset(y as isize * down + x as isize * across);
                    let lines = (picture.shape[1] * size_of::<f32>()).div_ceil(LINE_BYTES);
                    (0..lines).for_each(|line| name(pixel.wrapping_add(line * LINE_BYTES)));
                }
            }
        };
        for (image, [row, column]) in self.walk(tiles.clone()) {
            for picture in [&self.output, &self.residual].into_iter().take(1 + usize::from(self.has_residual)) {
                let corner = picture.pixel(memory, image, row.first_output, column.first_output);
                rectangle(picture, corner, 0..row.outputs, 0..column.outputs);
            }
        }
        for (image, [row, column]) in self.walk(tiles.end..self.count().min(tiles.end + tiles.len())) {
            let corner = self.input.pixel(memory, image, row.first_input, column.first_input);
            rectangle(&self.input, corner, row.inside.clone(), self.lines[1].taps - 1..column.inside.end);
        }
    }

    /// Transforms these channels of the tiles' inputs. Points are counted along the rows.
    ///
    /// # Safety
    /// As for [`crate::kernels::Kernel::run`], and `to` must have room for whole vectors.
    #[inline(never)]
    pub unsafe fn spread(&self, tiles: Range<usize>, channels: Range<usize>, to: Spectrum, memory: Memory) {
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                with_points!(self.lines[self.axes()[0]], |POINTS| self
                    .spread_with::<POINTS>(tiles, channels, to, memory))
            },
        );
    }

    #[inline(always)]
    unsafe fn spread_with<const POINTS: usize>(
        &self,
        tiles: Range<usize>,
        channels: Range<usize>,
        to: Spectrum,
        memory: Memory,
    ) {
        let (s, [near, far], mut halfway) = (self.s, self.axes(), Halfway::<S>::uninit());
        let (halfway, across) = (halfway.as_mut_ptr().cast::<f32>(), self.lines[far].points());
        let (next_pixel, next_line) = (self.pitch(&self.input, near), self.pitch(&self.input, far));
        for (tile, (image, spans)) in self.walk(tiles).enumerate() {
            let corner = self.input.pixel(memory, image, spans[0].first_input, spans[1].first_input);
            let (pixels, lines) = (spans[near].inside.clone(), spans[far].inside.clone());
            for (vector, channel) in channels.clone().step_by(S::LANES).enumerate() {
                let lanes = S::LANES.min(channels.end - channel);
                // SAFETY: only real channels of pixels inside the picture are read, and `halfway` holds any tile.
                unsafe {
                    let points = to.start.add(tile * to.next_tile + vector * to.next_vector);
                    let (first, next) = if across == 1 { (points, to.next_point) } else { (halfway, S::LANES) };
                    for line in 0..across {
                        let from = corner.wrapping_add(channel).wrapping_byte_offset(line as isize * next_line);
                        let mut inputs = [s.splat(0.0); POINTS];
                        if lines.contains(&line) && pixels.len() == POINTS && lanes == S::LANES {
                            for i in 0..POINTS {
                                inputs[i] = s.load(from.byte_offset(i as isize * next_pixel));
                            }
                        } else if lines.contains(&line) {
                            for i in 0..POINTS {
                                if pixels.contains(&i) {
                                    inputs[i] = s.load_first(from.wrapping_byte_offset(i as isize * next_pixel), lanes);
                                }
                            }
                        }
                        store_all(s, first.add(line * POINTS * S::LANES), next, line::spread(s, inputs));
                    }
                    if across > 1 {
                        with_points!(self.lines[far], |ACROSS| for i in 0..POINTS {
                            let values = load_all::<S, ACROSS>(s, halfway.add(i * S::LANES), POINTS * S::LANES);
                            store_all(
                                s,
                                points.add(i * to.next_point),
                                POINTS * to.next_point,
                                line::spread(s, values),
                            );
                        });
                    }
                }
            }
        }
    }

    /// Turns the products at the points into these channels of the tiles' outputs, with the bias and the epilogue.
    ///
    /// # Safety
    /// As for [`crate::kernels::Kernel::run`], and `from` and `bias` must hold whole vectors.
    #[inline(never)]
    pub unsafe fn collect(
        &self,
        tiles: Range<usize>,
        channels: Range<usize>,
        from: Spectrum,
        bias: *const f32,
        memory: Memory,
    ) {
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                with_sizes!(self.lines[self.axes()[0]], |POINTS, OUTPUTS| {
                    self.collect_with::<POINTS, OUTPUTS>(tiles, channels, from, bias, memory)
                })
            },
        );
    }

    #[inline(always)]
    unsafe fn collect_with<const POINTS: usize, const OUTPUTS: usize>(
        &self,
        tiles: Range<usize>,
        channels: Range<usize>,
        from: Spectrum,
        bias: *const f32,
        memory: Memory,
    ) {
        let (s, [near, far], finish, mut halfway) = (self.s, self.axes(), self.finish, Halfway::<S>::uninit());
        let (halfway, across) = (halfway.as_mut_ptr().cast::<f32>(), self.lines[far].points());
        let [to_output, to_residual] =
            [&self.output, &self.residual].map(|picture| [near, far].map(|axis| self.pitch(picture, axis)));
        for (tile, (image, spans)) in self.walk(tiles).enumerate() {
            let (y, x, pixels, lines) =
                (spans[0].first_output, spans[1].first_output, spans[near].outputs, spans[far].outputs);
            let (output, residual) = (self.output.pixel(memory, image, y, x), self.residual.pixel(memory, image, y, x));
            let place = |corner: *mut f32, pitches: [isize; 2], line: usize, i: usize| {
                corner.wrapping_byte_offset(i as isize * pitches[0] + line as isize * pitches[1])
            };
            for (vector, channel) in channels.clone().step_by(S::LANES).enumerate() {
                let lanes = S::LANES.min(channels.end - channel);
                // SAFETY: only real channels of pixels inside the picture are touched, and `halfway` holds any tile.
                unsafe {
                    let points = from.start.add(tile * from.next_tile + vector * from.next_vector);
                    if across > 1 {
                        with_sizes!(self.lines[far], |ACROSS, LINES| for i in 0..POINTS {
                            let products = load_all(s, points.add(i * from.next_point), POINTS * from.next_point);
                            let values = line::collect::<S, ACROSS, LINES>(s, products);
                            store_all(s, halfway.add(i * S::LANES), POINTS * S::LANES, values);
                        });
                    }
                    let (first, next) = if across == 1 { (points, from.next_point) } else { (halfway, S::LANES) };
                    let bias = s.load(bias.add(vector * S::LANES));
                    for line in 0..lines {
                        let products = load_all(s, first.add(line * POINTS * S::LANES), next);
                        let sums = line::collect::<S, POINTS, OUTPUTS>(s, products);
                        for i in 0..OUTPUTS {
                            if i < pixels {
                                let mut sum = s.add(sums[i], bias);
                                if finish.add_residual {
                                    sum = s.add(
                                        sum,
                                        s.load_first(place(residual, to_residual, line, i).add(channel), lanes),
                                    );
                                }
                                let sum = math::clip(s, sum, finish.min, finish.max);
                                s.store_first(place(output, to_output, line, i).add(channel), sum, lanes);
                            }
                        }
                    }
                }
            }
            if let Some(rest) = finish.afterwards {
                let (mut outputs, mut residuals) =
                    ([output; MAX_POINTS * MAX_POINTS], [residual.cast_const(); MAX_POINTS * MAX_POINTS]);
                for line in 0..lines {
                    for i in 0..pixels {
                        outputs[line * pixels + i] = place(output, to_output, line, i);
                        residuals[line * pixels + i] = place(residual, to_residual, line, i);
                    }
                }
                // SAFETY: these are the elements that were just stored.
                unsafe { epilogue::apply(s, rest, &outputs[..lines * pixels], &residuals, channels.clone()) };
            }
        }
    }
}
