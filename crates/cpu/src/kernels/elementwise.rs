//! An optional binary operator followed by an optional activation, over any strides.

use tenon_ir::{Binary, Epilogue, Unary};
use tenon_runtime::{Plan, Step};

use super::bytes::Format;
use super::epilogue::{self, Finish};
use super::grid::{Axis, Grid, Patch};
use super::{Kernel, Memory, lookahead, streaming};
use crate::simd::{Simd, math};

const ELEMENTS_PER_TASK: usize = 4096;
const ROWS_PER_SWEEP: usize = 32;

pub(super) struct Elementwise<S> {
    s: S,
    grid: Grid,
    /// Of the output and the two inputs. With no operator, the inputs are the same.
    addresses: [usize; 3],
    formats: [Format; 3],
    op: Option<Binary>,
    activation: Option<Unary>,
    /// For each operand, the bytes by which it is fetched ahead, or 0.
    leads: [usize; 3],
    streams_output: bool,
}

impl<S: Simd> Elementwise<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, op: Option<Binary>) -> Self {
        let views = [&step.output, &step.inputs[0], &step.inputs[step.inputs.len() - 1]];
        let axes = Axis::merge(&step.output.shape, &step.output.memory_order(), &views.map(|view| &view.strides[..]));
        let addresses = views.map(|view| plan.address(view));
        let streams_output = streaming::suits::<S>(step);
        let mut leads = views.map(lookahead::lead);
        leads[0] = if streams_output { 0 } else { leads[0] };
        Self {
            s,
            leads,
            streams_output,
            grid: Grid::new(axes, ELEMENTS_PER_TASK),
            addresses,
            formats: views.map(Format::of),
            op,
            activation: step.epilogue.after,
        }
    }

    #[inline(always)]
    unsafe fn patch(&self, patch: &Patch, [to, first, second]: [Format; 3], memory: Memory) {
        let (s, op, activation, steps) = (self.s, self.op, self.activation, patch.columns.strides);
        let [output, a, b] = self.addresses.map(|address| memory.floats(address));
        for row in 0..patch.rows.extent {
            for column in (0..patch.columns.extent).step_by(S::LANES) {
                let lanes = S::LANES.min(patch.columns.extent - column);
                // SAFETY: the patch lies inside the three views.
                unsafe {
                    let mut x = first.load(s, first.advance(a, patch.offset(1, row, column)), steps[1], lanes);
                    if let Some(op) = op {
                        let y = second.load(s, second.advance(b, patch.offset(2, row, column)), steps[2], lanes);
                        x = math::binary(s, op, x, y);
                    }
                    let output = to.advance(output, patch.offset(0, row, column));
                    to.store(s, output, steps[0], math::maybe_unary(s, activation, x), lanes);
                }
            }
        }
    }

    /// The usual case, with nothing left to decide in the loop: floats, of which the second operand's may repeat.
    #[inline(always)]
    unsafe fn contiguous<const REPEATS: bool>(&self, op: Option<Binary>, patch: &Patch, memory: Memory) {
        let (s, [output, a, b]) = (self.s, self.addresses.map(|address| memory.floats(address)));
        let finish = Finish::new(Epilogue { after: self.activation, ..Epilogue::default() });
        let (leads, streams) = (self.leads, self.streams_output);
        let (width, whole) = (patch.columns.extent, patch.columns.extent / S::LANES * S::LANES);
        // SAFETY: the patch lies inside the three views.
        unsafe {
            for row in 0..patch.rows.extent {
                let [output, a, b] = [(output, 0), (a, 1), (b, 2)].map(|(at, i)| at.offset(patch.offset(i, row, 0)));
                macro_rules! vector {
                    ($column:expr, $lanes:expr) => {{
                        lookahead::fetch_leads(s, [output, a, b].map(|row| row.wrapping_add($column)), leads);
                        let mut x = s.load_first(a.add($column), $lanes);
                        if let Some(op) = op {
                            let y = if REPEATS { s.splat(*b) } else { s.load_first(b.add($column), $lanes) };
                            x = math::binary(s, op, x, y);
                        }
                        s.store_or_stream(
                            output.add($column),
                            math::clip(s, x, finish.min, finish.max),
                            $lanes,
                            streams,
                        );
                    }};
                }
                for index in 0..width / S::LANES {
                    vector!(index * S::LANES, S::LANES);
                }
                if whole < width {
                    vector!(whole, width - whole);
                }
            }
            let Some(rest) = finish.afterwards else { return };
            for first in (0..patch.rows.extent).step_by(ROWS_PER_SWEEP) {
                let rows: [_; ROWS_PER_SWEEP] =
                    std::array::from_fn(|row| output.wrapping_offset(patch.offset(0, first + row, 0)));
                epilogue::apply(s, rest, &rows[..ROWS_PER_SWEEP.min(patch.rows.extent - first)], &[], 0..width);
            }
        }
    }
}

impl<S: Simd> Kernel for Elementwise<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let patch = self.grid.patch(task);
        self.s.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                let on_floats = self.formats.iter().all(|format| format.0.is_none());
                macro_rules! dispatch {
                    ($($op:ident)*) => {
                        match (on_floats, self.op, patch.columns.strides) {
                            (true, None, [1, 1, ..]) => self.contiguous::<false>(None, &patch, memory),
                            $((true, Some(op @ Binary::$op), [1, 1, 1, _]) => self.contiguous::<false>(Some(op), &patch, memory),
                              (true, Some(op @ Binary::$op), [1, 1, 0, _]) => self.contiguous::<true>(Some(op), &patch, memory),)*
                            // A copy of the loop that tests no formats.
                            (true, ..) => self.patch(&patch, [Format(None); 3], memory),
                            _ => self.patch(&patch, self.formats, memory),
                        }
                    };
                }
                dispatch!(Add Sub Mul Div Prelu)
            },
        );
    }
}
