//! Tensors that lie on a grid: from bytes to real numbers, and from a kernel's sums back to bytes.

use std::ops::Range;

use tenon_ir::{Epilogue, Unary};
use tenon_runtime::{Step, View};

use super::epilogue;
use crate::simd::{Byte, Simd, load_all};

/// The numbers of a grid, and the byte that stands for 0.
#[derive(Clone, Copy)]
pub(super) struct Coding {
    pub step: f32,
    inverse: f32,
    min: f32,
    max: f32,
    pub zero: i32,
}

impl Coding {
    /// Which multiples of the step some bytes stand for.
    #[inline(always)]
    pub fn multiples<S: Simd>(&self, s: S, bytes: S::Vector) -> S::Vector {
        s.integers_to_floats(s.add_integers(bytes, s.splat_integer(-self.zero)))
    }

    #[inline(always)]
    pub fn decode<S: Simd>(&self, s: S, bytes: S::Vector) -> S::Vector {
        s.mul(self.multiples(s, bytes), s.splat(self.step))
    }

    #[inline(always)]
    pub fn encode<S: Simd>(&self, s: S, x: S::Vector) -> S::Vector {
        let multiples = s.at_most(s.splat(self.max), s.raise(s.mul(x, s.splat(self.inverse)), s.splat(self.min)));
        s.add_integers(s.round_to_integers(multiples), s.splat_integer(self.zero))
    }

    /// Rounding keeps the order of numbers, so a clip before it only narrows the grid.
    fn clipped(self, min: f32, max: f32) -> Self {
        let nearest = |x: f32| (x * self.inverse).round_ties_even().clamp(self.min, self.max);
        Self { min: nearest(min), max: nearest(max), ..self }
    }
}

/// How a view holds its real numbers: as bytes, or else as `f32`.
#[derive(Clone, Copy)]
pub(super) struct Format(pub Option<Coding>);

impl Format {
    pub fn of(view: &View) -> Self {
        Self(view.grid.map(|grid| Coding {
            step: grid.step,
            inverse: grid.inverse(),
            min: grid.min.into(),
            max: grid.max.into(),
            zero: view.zero(),
        }))
    }

    /// The element `count` places on.
    #[inline(always)]
    pub fn advance(&self, pointer: *const f32, count: isize) -> *mut f32 {
        pointer.cast_mut().wrapping_byte_offset(if self.0.is_some() { count } else { 4 * count })
    }

    /// As [`Simd::load_strided`].
    #[inline(always)]
    pub unsafe fn load<S: Simd>(&self, s: S, from: *const f32, stride: isize, count: usize) -> S::Vector {
        // SAFETY: each arm reads only the elements that the caller named.
        unsafe {
            match &self.0 {
                None => s.load_strided(from, stride, count),
                Some(coding) if stride == 1 => coding.decode(s, s.load_first_bytes(from.cast(), count)),
                Some(coding) => coding.decode(s, s.gather_bytes(from.cast(), stride, count)),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn store<S: Simd>(&self, s: S, to: *mut f32, stride: isize, x: S::Vector, count: usize) {
        // SAFETY: each arm writes only the elements that the caller named.
        unsafe {
            match &self.0 {
                None => s.store_strided(to, stride, x, count),
                Some(coding) if stride == 1 => s.store_first_bytes(to.cast(), coding.encode(s, x), count),
                Some(coding) => s.scatter_bytes(to.cast(), stride, coding.encode(s, x), count),
            }
        }
    }
}

/// The way out of a kernel that sums integers.
#[derive(Clone, Copy)]
pub(super) struct Exit {
    epilogue: Epilogue,
    residual: Format,
    output: Format,
    /// In the usual case, where only bytes meet and any activation is a clip: the output's coding, with that clip.
    pub plain: Option<Coding>,
}

/// Rows of real numbers, one for each pixel, and where they go.
pub(super) struct Rows<'a> {
    /// Whole vectors, which may be overwritten.
    pub values: *mut f32,
    pub pitch: usize,
    pub outputs: &'a [*mut f32],
    pub residuals: &'a [*const f32],
    pub channels: Range<usize>,
}

/// As [`Exit::finish_sums`] in the usual case, for rows of whole pairs of vectors.
///
/// Each stage is taken for several pixels in turn: the way of one is too long for a CPU to overlap with enough others.
#[inline(always)]
unsafe fn finish_in_pairs<S: Simd>(
    s: S,
    rows: &Rows<'_>,
    [multipliers, bias]: [*const f32; 2],
    coding: Coding,
    other: Option<Coding>,
) {
    const PIXELS: usize = 4;
    let Rows { values: sums, pitch, outputs, residuals, ref channels } = *rows;
    let (residuals, min) = (&residuals[..outputs.len()], coding.min.min(coding.max));
    for (column, channel) in channels.clone().enumerate().step_by(2 * S::LANES) {
        // SAFETY: these are among the elements that the caller vouched for.
        unsafe {
            let (multipliers, bias): ([_; 2], [_; 2]) =
                (load_all(s, multipliers.add(column), S::LANES), load_all(s, bias.add(column), S::LANES));
            for first in (0..outputs.len()).step_by(PIXELS) {
                // The last pixel stands in for missing ones. It is read each time before it is first written.
                let pixels: [_; PIXELS] = std::array::from_fn(|index| (first + index).min(outputs.len() - 1));
                let mut x = [s.splat(0.0); 2 * PIXELS];
                macro_rules! stage {
                    (|$x:pat_param, $pixel:pat_param, $v:pat_param| $body:expr) => {
                        for (index, x) in x.iter_mut().enumerate() {
                            let ($x, $pixel, $v) = (*x, pixels[index / 2], index % 2);
                            *x = s.settled($body);
                        }
                    };
                }
                stage!(|_, pixel, v| s.integers_to_floats(s.load(sums.add(pixel * pitch + column + v * S::LANES))));
                stage!(|x, _, v| s.mul(x, multipliers[v]));
                stage!(|x, _, v| s.add(x, bias[v]));
                if let Some(other) = other {
                    stage!(|x, pixel, v| {
                        let bytes = s.load_bytes(residuals[pixel].cast::<Byte>().add(channel + v * S::LANES));
                        s.add(x, other.decode(s, bytes))
                    });
                }
                stage!(|x, _, _| s.mul(x, s.splat(coding.inverse)));
                stage!(|x, _, _| s.at_most(s.splat(coding.max), x));
                for (&[a, b], &x) in pixels.as_chunks().0.iter().zip(x.as_chunks().0) {
                    let to = [outputs[a].cast::<Byte>().add(channel), outputs[b].cast::<Byte>().add(channel)];
                    s.store_rounded(to, x, min, coding.zero);
                }
            }
        }
    }
}

impl Exit {
    pub fn new(step: &Step) -> Self {
        let (epilogue, output) = (step.epilogue, Format::of(&step.output));
        let residual = step.inputs.get(1).map_or(Format(None), Format::of);
        let plain = match (epilogue.before, epilogue.after) {
            _ if epilogue.residual && residual.0.is_none() => None,
            (None, None) => output.0,
            (None, Some(Unary::Relu)) => output.0.map(|coding| coding.clipped(0.0, f32::INFINITY)),
            (None, Some(Unary::Clip { min, max })) => output.0.map(|coding| coding.clipped(min, max)),
            _ => None,
        };
        Self { epilogue, residual, output, plain }
    }

    /// The residual's coding, if there is one of bytes.
    pub fn residual(&self) -> Option<Coding> {
        self.residual.0
    }

    /// Finishes rows of integer sums.
    ///
    /// # Safety
    /// `rows` must be valid as described, and `multipliers` and `bias` must hold whole vectors for its channels.
    #[inline(never)]
    pub unsafe fn finish_sums<S: Simd>(&self, s: S, rows: &Rows<'_>, multipliers: *const f32, bias: *const f32) {
        // A loop for each case keeps that case's constants in registers.
        macro_rules! sweep {
            (|$real:ident, $value:pat_param, $output:pat_param, $residual:pat_param, $lanes:pat_param| $body:expr) => {{
                let mut column = 0;
                while column < rows.channels.len() {
                    let (channel, $lanes) = (rows.channels.start + column, S::LANES.min(rows.channels.len() - column));
                    // SAFETY: these are among the elements that the caller vouched for.
                    unsafe {
                        let (multiplier, bias) = (s.load(multipliers.add(column)), s.load(bias.add(column)));
                        let mut value = rows.values.add(column);
                        for (output, residual) in rows.outputs.iter().zip(rows.residuals) {
                            let $real = s.add(s.mul(s.integers_to_floats(s.load(value)), multiplier), bias);
                            let ($value, $output) = (value, output.cast::<Byte>().wrapping_add(channel));
                            let $residual = residual.cast::<Byte>().wrapping_add(channel);
                            $body;
                            value = value.wrapping_add(rows.pitch);
                        }
                    }
                    column += S::LANES;
                }
            }};
        }
        s.enter(
            #[inline(always)]
            || match (self.plain, self.residual.0) {
                // SAFETY: passed on from the caller.
                (Some(coding), other) if rows.channels.len().is_multiple_of(2 * S::LANES) => unsafe {
                    let scales = [multipliers, bias];
                    match other {
                        None => finish_in_pairs(s, rows, scales, coding, None),
                        Some(other) if other.zero == 0 => {
                            finish_in_pairs(s, rows, scales, coding, Some(Coding { zero: 0, ..other }))
                        }
                        Some(other) => finish_in_pairs(s, rows, scales, coding, Some(other)),
                    }
                },
                (Some(coding), None) => {
                    sweep!(|real, _, to, _, lanes| s.store_first_bytes(to, coding.encode(s, real), lanes))
                }
                (Some(coding), Some(other)) => sweep!(|real, _, to, from, lanes| {
                    let total = s.add(real, other.decode(s, s.load_first_bytes(from, lanes)));
                    s.store_first_bytes(to, coding.encode(s, total), lanes)
                }),
                (None, _) => {
                    sweep!(|real, value, _, _, _| s.store(value, real));
                    // SAFETY: passed on from the caller.
                    unsafe { self.finish(s, rows) }
                }
            },
        );
    }

    /// Applies any epilogue to rows of real numbers, and stores them.
    ///
    /// # Safety
    /// `rows` must be valid as described.
    #[inline(never)]
    pub unsafe fn finish<S: Simd>(&self, s: S, rows: &Rows<'_>) {
        let activate = |after: Option<Unary>| {
            let (all, epilogue) = (0..rows.outputs.len() * rows.pitch, Epilogue { after, ..Epilogue::default() });
            // SAFETY: the rows lie one after another, and there is no residual.
            after.inspect(|_| unsafe { epilogue::apply(s, epilogue, &[rows.values], &[std::ptr::null()], all) });
        };
        macro_rules! sweep {
            (|$value:ident, $row:ident, $channel:ident, $lanes:ident| $body:expr) => {
                for $row in 0..rows.outputs.len() {
                    for column in (0..rows.channels.len()).step_by(S::LANES) {
                        let $value = rows.values.wrapping_add($row * rows.pitch + column);
                        let ($channel, $lanes) =
                            ((rows.channels.start + column) as isize, S::LANES.min(rows.channels.len() - column));
                        // SAFETY: these are among the elements that the caller vouched for.
                        unsafe { $body }
                    }
                }
            };
        }
        s.enter(
            #[inline(always)]
            || {
                activate(self.epilogue.before);
                if self.epilogue.residual {
                    sweep!(|value, row, channel, lanes| {
                        let residual =
                            self.residual.load(s, self.residual.advance(rows.residuals[row], channel), 1, lanes);
                        s.store(value, s.add(s.load(value), residual))
                    });
                }
                activate(self.epilogue.after);
                sweep!(|value, row, channel, lanes| {
                    self.output.store(s, self.output.advance(rows.outputs[row], channel), 1, s.load(value), lanes)
                });
            },
        );
    }
}
