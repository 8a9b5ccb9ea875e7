//! Reductions, softmax and normalisation. Vectors run along the reduced elements where those are neighbours in memory and
//! numerous, and otherwise across several results at once.

use tenon_ir::{Binary, Reduction};
use tenon_runtime::{Plan, Step, Work};

use super::grid::{Axis, Grid, OPERANDS};
use super::softmax::{self, VECTORS_PER_PART};
use super::{Kernel, Memory};
use crate::simd::{Simd, math};

const ELEMENTS_PER_TASK: usize = 8192;

pub(super) struct Reduce<S> {
    s: S,
    work: Work,
    /// Over the results; operands are the output, the input, and any scale and shift.
    grid: Grid,
    /// The reduced elements are `line` at each position of `outer`.
    outer: Vec<Axis>,
    line: Axis,
    along_line: bool,
    is_scaled: bool,
    addresses: [usize; OPERANDS],
}

/// The results that one vector serves.
#[derive(Clone, Copy)]
struct Site {
    output: *mut f32,
    input: *const f32,
    scale: *const f32,
    shift: *const f32,
    /// Between lanes, in each of those.
    steps: [isize; OPERANDS],
    lanes: usize,
}

/// What is made of each element.
#[derive(Clone, Copy)]
enum Term<S: Simd> {
    Itself,
    ExpBelow(S::Vector),
    /// From a mean in two parts: the first element, and the mean of the differences from it. A large offset then costs
    /// no precision, and equal elements give exactly 0.
    Deviation([S::Vector; 2]),
    SquaredDeviation([S::Vector; 2]),
}

impl<S: Simd> Term<S> {
    #[inline(always)]
    fn of(self, s: S, x: S::Vector) -> S::Vector {
        match self {
            Self::Itself => x,
            Self::ExpBelow(peak) => math::exp_below(s, x, peak),
            Self::Deviation([first, rest]) => s.sub(s.sub(x, first), rest),
            Self::SquaredDeviation([first, rest]) => {
                let deviation = s.sub(s.sub(x, first), rest);
                s.mul(deviation, deviation)
            }
        }
    }
}

impl<S: Simd> Reduce<S> {
    pub fn new(s: S, plan: &Plan, step: &Step) -> Self {
        let views: Vec<_> = [&step.output].into_iter().chain(&step.inputs).collect();
        let [mut outer, kept] = Axis::reduced_and_kept(step);
        let results_per_task = (ELEMENTS_PER_TASK / Axis::count(&outer)).max(1);
        let line = outer.pop().unwrap_or(Axis::SINGLE);
        let along_line = line.strides[1] == 1 && line.extent >= 8;
        let grid = Grid::new(kept, results_per_task.next_multiple_of(if along_line { 1 } else { S::LANES }));
        Self {
            s,
            work: step.work.clone(),
            grid,
            outer,
            line,
            along_line,
            is_scaled: views.len() == OPERANDS,
            addresses: std::array::from_fn(|operand| views.get(operand).map_or(0, |view| plan.address(view))),
        }
    }

    /// The positions on a line that one vector covers, and its lanes at `position`.
    #[inline(always)]
    fn stride_and_lanes(&self, site: Site, position: usize) -> (usize, usize) {
        if self.along_line { (S::LANES, S::LANES.min(self.line.extent - position)) } else { (1, site.lanes) }
    }

    /// Combines the site's elements with `op`, as terms. Each lane gets its result.
    #[inline(always)]
    unsafe fn fold(&self, site: Site, op: Binary, term: Term<S>) -> S::Vector {
        let s = self.s;
        let identity = s.splat(match op {
            Binary::Max => f32::NEG_INFINITY,
            Binary::Min => f32::INFINITY,
            Binary::Mul => 1.0,
            _ => 0.0,
        });
        let (mut total, mut part, mut in_part) = (identity, identity, 0);
        for index in 0..Axis::count(&self.outer) {
            let (line, mut position) = (Axis::offsets(&self.outer, index)[1], 0);
            while position < self.line.extent {
                let (stride, lanes) = self.stride_and_lanes(site, position);
                let offset = line + position as isize * self.line.strides[1];
                // SAFETY: these are reduced elements of the site.
                let mut x = unsafe { s.load_strided(site.input.offset(offset), site.steps[1], lanes) };
                x = softmax::padded(s, term.of(s, x), lanes, identity);
                (part, in_part, position) = (math::binary(s, op, x, part), in_part + 1, position + stride);
                if in_part == VECTORS_PER_PART {
                    (total, part, in_part) = (math::binary(s, op, total, part), identity, 0);
                }
            }
        }
        total = math::binary(s, op, total, part);
        if self.along_line { softmax::across_lanes(s, op, total, identity) } else { total }
    }

    #[inline(always)]
    unsafe fn site(&self, site: Site) {
        let s = self.s;
        // SAFETY: the site lies inside the views, and a softmax writes where it read.
        unsafe {
            let count = s.splat((Axis::count(&self.outer) * self.line.extent) as f32);
            let (term, divisor) = match self.work {
                Work::Reduce(kind) => {
                    let total = self.fold(site, kind.operator(), Term::Itself);
                    let result = if kind == Reduction::Mean { s.div(total, count) } else { total };
                    return s.store_strided(site.output, site.steps[0], result, site.lanes);
                }
                Work::Normalize { epsilon, centre, .. } => {
                    let mut mean = [s.splat(0.0); 2];
                    if centre && self.line.extent > 0 {
                        mean[0] = match self.along_line {
                            true => s.splat(*site.input),
                            false => s.load_strided(site.input, site.steps[1], site.lanes),
                        };
                        mean[1] = s.div(self.fold(site, Binary::Add, Term::Deviation(mean)), count);
                    }
                    let variance = s.div(self.fold(site, Binary::Add, Term::SquaredDeviation(mean)), count);
                    (Term::Deviation(mean), s.sqrt(s.add(variance, s.splat(epsilon))))
                }
                _ if self.along_line && self.line.strides[0] == 1 => {
                    return softmax::line(s, site.output, site.input, self.line.extent);
                }
                _ => {
                    let term = Term::ExpBelow(self.fold(site, Binary::Max, Term::Itself));
                    (term, self.fold(site, Binary::Add, term))
                }
            };
            let (share, mut position) = (s.div(s.splat(1.0), divisor), 0);
            while position < self.line.extent {
                let (stride, lanes) = self.stride_and_lanes(site, position);
                let along = |operand: usize| position as isize * self.line.strides[operand];
                let mut x = s.mul(term.of(s, s.load_strided(site.input.offset(along(1)), site.steps[1], lanes)), share);
                if self.is_scaled {
                    x = s.mul(x, s.load_strided(site.scale.offset(along(2)), site.steps[2], lanes));
                    x = s.add(x, s.load_strided(site.shift.offset(along(3)), site.steps[3], lanes));
                }
                s.store_strided(site.output.offset(along(0)), site.steps[0], x, lanes);
                position += stride;
            }
        }
    }
}

impl<S: Simd> Kernel for Reduce<S> {
    fn tasks(&self) -> usize {
        self.grid.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (patch, starts) = (self.grid.patch(task), self.addresses.map(|address| memory.floats(address)));
        let (width, steps) = if self.along_line { (1, self.line.strides) } else { (S::LANES, patch.columns.strides) };
        self.s.enter(
            #[inline(always)]
            || {
                for row in 0..patch.rows.extent {
                    for column in (0..patch.columns.extent).step_by(width) {
                        let at = |operand: usize| starts[operand].wrapping_offset(patch.offset(operand, row, column));
                        let site = Site {
                            output: at(0),
                            input: at(1),
                            scale: at(2),
                            shift: at(3),
                            steps,
                            lanes: width.min(patch.columns.extent - column),
                        };
                        // SAFETY: the patch lies inside the views.
                        unsafe { self.site(site) };
                    }
                }
            },
        );
    }
}
