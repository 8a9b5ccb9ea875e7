//! The usual 3x3 window on long rows. A vector of channels keeps its weights in registers and slides along, so that
//! each input is loaded once.

use std::ops::Range;

use super::{ROWS, Rows, Run, Starts};
use crate::kernels::Memory;
use crate::kernels::conv::even_parts;
use crate::kernels::lookahead::{self, LINE_BYTES};
use crate::simd::{Simd, math};

const TAPS: usize = 3;
/// On a shorter run, loading the weights and the first inputs costs more than sliding saves.
const MIN_COLUMNS: usize = 16;
/// All channels of so many columns are done before the next, so that memory is still passed through in order.
const MAX_COLUMNS: usize = 64;

impl<S: Simd> Rows<S> {
    /// Vectors must be whole lines, or each sweep would pass through the same ones.
    #[inline(always)]
    pub(super) fn slides(&self, run: &Run) -> bool {
        let columns = &self.conv.phases[0][1];
        size_of::<S::Vector>() == LINE_BYTES
            && (run.taps.clone(), columns.offset_step, self.conv.input_step[1]) == (0..TAPS, 1, 1)
            && run.columns.len() >= MIN_COLUMNS
            && self.conv.groups.is_multiple_of(S::LANES)
            && !self.finish.add_residual
    }

    /// # Safety
    /// As for [`Rows::run_between`], and `slides` must have accepted the columns.
    #[inline(never)]
    pub(super) unsafe fn slide(&self, starts: &Starts, columns: Range<usize>, streams: bool, memory: Memory) {
        self.s.enter(
            #[inline(always)]
            || {
                for part in even_parts(columns.len(), columns.len().div_ceil(MAX_COLUMNS)) {
                    for vector in 0..self.conv.groups / S::LANES {
                        let part = columns.start + part.start..columns.start + part.end;
                        // SAFETY: passed on from the caller.
                        unsafe {
                            match streams || self.leads != [0; 2] {
                                true => self.sweep(starts, part, vector, self.leads, streams, memory),
                                false => self.sweep(starts, part, vector, [0; 2], false, memory),
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn sweep(
        &self,
        starts: &Starts,
        columns: Range<usize>,
        vector: usize,
        leads: [isize; 2],
        streams: bool,
        memory: Memory,
    ) {
        let (s, finish, channel) = (self.s, self.finish, (vector * S::LANES) as isize);
        let [input_pitch, output_pitch] = [&self.input, &self.output].map(|picture| picture.strides[3] / 4);
        let mut input = (columns.start as isize + self.conv.phases[0][1].first_offset) * input_pitch + channel;
        let mut output = columns.start as isize * output_pitch + channel;
        let (inputs, outputs, leads) =
            (starts.inputs, starts.outputs, leads.map(|lead| (lead * size_of::<f32>() as isize).cast_unsigned()));
        // SAFETY: every tap of these columns lies inside the rows, and the vector holds only real channels.
        unsafe {
            let packed = memory.weights.add(vector * self.floats_per_vector());
            let (bias, mut weights) = (s.load(packed), [[s.splat(0.0); TAPS]; TAPS]);
            for across in 0..TAPS {
                for down in 0..TAPS {
                    weights[across][down] = s.load(packed.add((1 + across * TAPS + down) * S::LANES));
                }
            }
            // For each row, the sums that have had one, two and three columns of taps.
            let mut sums = [[bias; TAPS]; ROWS];
            macro_rules! take_column {
                ($taps:expr) => {{
                    let mut x = [bias; TAPS + ROWS - 1];
                    for row in 0..x.len() {
                        x[row] = s.load(inputs[row].offset(input));
                    }
                    for row in 0..ROWS {
                        sums[row] = [bias, sums[row][0], sums[row][1]];
                        for across in 0..$taps {
                            for down in 0..TAPS {
                                sums[row][across] = s.mul_add(x[row + down], weights[across][down], sums[row][across]);
                            }
                        }
                    }
                    input += input_pitch;
                }};
            }
            take_column!(1);
            take_column!(2);
            for _ in columns {
                for row in 0..ROWS {
                    let places = [inputs[TAPS - 1 + row].cast_mut().offset(input), outputs[row].offset(output)];
                    lookahead::fetch_leads(s, places, leads);
                }
                take_column!(TAPS);
                // From the last, so that a repeated row ends with its own sums.
                for row in (0..ROWS).rev() {
                    let result = math::clip(s, sums[row][TAPS - 1], finish.min, finish.max);
                    s.store_or_stream(outputs[row].offset(output), result, S::LANES, streams);
                }
                output += output_pitch;
            }
        }
    }
}
