//! Depthwise convolution of bytes, on CPUs that sum four products in one instruction.
//!
//! A lane holds four channels as they lie in memory. It meets four vectors of weights, each zero but for one byte of
//! the lane, so nothing is widened. Shifts join the four results again. Where pixels touch, several narrow ones are
//! taken as one wide one, which fills the vectors.

use std::ops::Range;

use tenon_runtime::{Convolution, Plan, Step};

use super::{RUN, Row, Window};
use crate::kernels::bytes::{Coding, Exit};
use crate::kernels::{Kernel, Memory};
use crate::simd::Simd;
use crate::simd::dot::Dot;

pub(in crate::kernels) struct Quads<S: Simd> {
    window: Window<S>,
    dot: S::Native,
    coding: Coding,
    /// The pixels that are taken as one.
    joined: usize,
}

/// The pixels whose weights are packed side by side: the fewest that fill their vectors, if a few do.
fn widest<S: Simd>(channels: usize) -> usize {
    [1, 2, 4].into_iter().find(|pixels| (pixels * channels).is_multiple_of(4 * S::LANES)).unwrap_or(1)
}

/// What the kernel needs of the CPU and the step, if both suit it.
pub(in crate::kernels) fn requirements<S: Simd>(s: S, step: &Step, conv: &Convolution) -> Option<(S::Native, Coding)> {
    let suits = conv.multipliers.is_some() && conv.is_depthwise() && conv.groups.is_multiple_of(4);
    s.native().zip(Exit::new(step).plain).filter(|_| suits && conv.zero == 0 && !step.epilogue.residual)
}

impl<S: Simd> Quads<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution) -> Self {
        let (dot, coding) = requirements(s, step, conv).expect("`choices` checked them");
        let touch = [conv.input_step[1], conv.output_step[1]] == [1; 2]
            && step.views().all(|view| view.strides[3] == conv.groups as isize);
        let widest = widest::<S>(conv.groups);
        Self {
            window: Window::depthwise(s, plan, step, conv, widest),
            dot,
            coding,
            joined: if touch { widest } else { 1 },
        }
    }

    /// Takes `P` times `joined` pixels at a time from the start of `left`, whose columns have the same taps inside the
    /// picture.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]
    unsafe fn sweep<const P: usize>(&self, row: &Row<'_>, left: &mut Range<usize>, joined: usize, memory: Memory) {
        if left.len() < P * joined {
            return;
        }
        let column = left.start;
        let Window { s, input, output, input_step, output_step, pitch, .. } = self.window;
        let ([rows, columns], taps, coding) = (&row.phase.axes, row.phase.column_taps[column].clone(), self.coding);
        let y = (row.position * input_step[0]) as isize + rows.offset(row.taps.start);
        let mut from =
            input.pixel(memory, row.image, y, (column * input_step[1]) as isize + columns.offset(taps.start));
        let (y, x) = (rows.origin + row.position * output_step[0], columns.origin + column * output_step[1]);
        let mut to = output.pixel(memory, row.image, y as isize, x as isize);
        let (next_input, next_output) = (
            (joined * input_step[1]) as isize * input.strides[3],
            (joined * output_step[1]) as isize * output.strides[3],
        );
        let channels = joined * output.shape[1];
        let (next_row, next_column) =
            (rows.offset_step as isize * input.strides[2], columns.offset_step as isize * input.strides[3]);
        let first_weight = row.phase.weight_start + (row.taps.start * columns.taps + taps.start) * pitch;
        // SAFETY: only taps inside the picture and real channels are touched; the weights are padded to whole blocks.
        unsafe {
            while left.len() >= P * joined {
                for channel in (0..channels).step_by(4 * S::LANES) {
                    let (lanes, mut sums) = (S::LANES.min((channels - channel) / 4), [[s.splat(0.0); 4]; P]);
                    for down in 0..row.taps.len() {
                        let mut pixel = from.wrapping_byte_offset(down as isize * next_row + channel as isize);
                        let mut weights =
                            memory.weights.wrapping_add(first_weight + down * columns.taps * pitch + channel);
                        for _ in 0..taps.len() {
                            for p in 0..P {
                                let x = s.load_quads(pixel.byte_offset(p as isize * next_input).cast(), lanes);
                                for byte in 0..4 {
                                    sums[p][byte] =
                                        self.dot.add_products(x, s.load(weights.add(byte * S::LANES)), sums[p][byte]);
                                }
                            }
                            (pixel, weights) = (pixel.wrapping_byte_offset(next_column), weights.wrapping_add(pitch));
                        }
                    }
                    for p in 0..P {
                        let mut bytes = s.splat(0.0);
                        for byte in [3, 2, 1, 0] {
                            let bias = memory.weights.add(channel + byte * S::LANES);
                            let real = s
                                .add(s.mul(s.integers_to_floats(sums[p][byte]), s.load(bias.add(pitch))), s.load(bias));
                            bytes = if byte == 3 {
                                coding.encode(s, real)
                            } else {
                                s.push_byte(bytes, coding.encode(s, real))
                            };
                        }
                        s.store_quads(to.byte_offset(p as isize * next_output + channel as isize).cast(), bytes, lanes);
                    }
                }
                from = from.wrapping_byte_offset(P as isize * next_input);
                to = to.wrapping_byte_offset(P as isize * next_output);
                left.start += P * joined;
            }
        }
    }
}

impl<S: Simd> Kernel for Quads<S> {
    fn tasks(&self) -> usize {
        self.window.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let Some(row) = self.window.row_of_task(task) else { return };
        self.dot.enter(
            #[inline(always)]
            || {
                let (all, mut column) = (&row.phase.column_taps, 0);
                while column < all.len() {
                    // Taps only drop out towards an edge, so columns that have the same ones are neighbours.
                    let alike = if row.has_run_at(column) {
                        all[column..].partition_point(|taps| *taps == all[column])
                    } else {
                        1
                    };
                    let mut columns = column..column + alike;
                    // SAFETY: passed on from the caller; the pixels are inside the row.
                    unsafe {
                        for joined in [self.joined, 1] {
                            // Four sums for each pixel must fit in the registers.
                            match S::ACCUMULATORS >= 4 * RUN {
                                true => self.sweep::<RUN>(&row, &mut columns, joined, memory),
                                false => self.sweep::<{ RUN / 2 }>(&row, &mut columns, joined, memory),
                            }
                        }
                        self.sweep::<1>(&row, &mut columns, 1, memory);
                    }
                    column += alike;
                }
            },
        );
    }

    fn weight_count(&self) -> usize {
        self.window.weight_count()
    }

    /// As the window's, but within each block the channels are ordered by their byte of a lane.
    fn pack(&self, packed: &mut [f32]) {
        self.window.pack(packed);
        let channels = self.window.output.shape[1];
        for row in packed.chunks_mut(self.window.pitch) {
            (1..widest::<S>(channels)).for_each(|pixel| row.copy_within(..channels, pixel * channels));
        }
        for (index, block) in packed.chunks_mut(4 * S::LANES).enumerate() {
            let holds_weights = index * 4 * S::LANES >= 2 * self.window.pitch;
            for (channel, number) in Vec::from(&*block).into_iter().enumerate() {
                let in_lane = f32::from_bits(u32::from(number as i8 as u8) << (channel % 4 * 8));
                block[channel % 4 * S::LANES + channel / 4] = if holds_weights { in_lane } else { number };
            }
        }
    }
}
