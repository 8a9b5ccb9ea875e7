//! The kernels, the choice among them, and the one safe entry that checks their memory.
//!
//! A kernel splits its step into tasks by shape alone, and each output element is summed in one fixed order by one
//! task. So results do not depend on the number of threads.
#![allow(unsafe_code)]

mod attention;
mod bytes;
pub(crate) mod chain;
mod conv;
mod copy;
mod elementwise;
mod epilogue;
mod gather;
mod grid;
mod lookahead;
mod lrn;
mod masks;
mod matmul;
mod matrices;
mod paired;
mod planes;
mod reduce;
mod resize;
mod roi_align;
mod softmax;
mod sort;
mod streaming;
mod subnormals;
mod tile;
mod totals;
pub(crate) mod typed;
mod window;
mod winograd;

use tenon_ir::DType;
use tenon_runtime::{Plan, Precision, Step, View, Work};

use crate::pool::Pool;
use crate::simd::Simd;
use crate::simd::dot::{Dot, Floats, Small, Widened, Words};
use crate::simd::pairs::SoftBf16;
use conv::stacked::Stack;
use paired::Rank;
pub(crate) use paired::has_arithmetic;
use tile::TileShape;

/// Where a running kernel finds its data.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    arena: *mut u8,
    weights: *const f32,
    /// As [`Scratch`] asks: for all the step's tasks, and for the running thread alone.
    shared: *mut f32,
    own: *mut f32,
    /// Whether a check will look at the step's workspace.
    is_watched: bool,
}

/// The floats that a kernel works in, beside the arena.
#[derive(Clone, Copy, Default)]
pub(crate) struct Scratch {
    shared: usize,
    own: usize,
}

impl Scratch {
    /// Keeps vectors aligned, and threads out of each other's cache lines.
    const ALIGNMENT: usize = 32;

    fn start(self, thread: usize) -> usize {
        self.shared.next_multiple_of(Self::ALIGNMENT) + thread * self.own.next_multiple_of(Self::ALIGNMENT)
    }

    pub fn bytes(self, threads: usize) -> usize {
        self.start(threads) * size_of::<f32>()
    }
}

// SAFETY: the tasks of a step write disjoint elements, and none reads what another writes.
unsafe impl Sync for Memory {}

impl Memory {
    /// `address` is from [`Plan::address`].
    #[inline(always)]
    fn floats(self, address: usize) -> *mut f32 {
        self.arena.wrapping_add(address).cast()
    }
}

/// A view of a picture, reduced to what a kernel needs.
#[derive(Clone, Copy)]
struct Picture {
    address: usize,
    shape: [usize; 4],
    /// In bytes.
    strides: [isize; 4],
}

impl Picture {
    fn new(plan: &Plan, view: &View) -> Self {
        let strides = std::array::from_fn(|i| view.strides[i] * view.dtype.size() as isize);
        Self { address: plan.address(view), shape: std::array::from_fn(|i| view.shape[i]), strides }
    }

    /// The first channel of a pixel, which may lie outside the picture if it is not read. Cast it if it is a byte.
    #[inline(always)]
    fn pixel(&self, memory: Memory, image: usize, y: isize, x: isize) -> *mut f32 {
        let offset = image as isize * self.strides[0] + y * self.strides[2] + x * self.strides[3];
        memory.floats(self.address).wrapping_byte_offset(offset)
    }
}

trait Kernel: Send + Sync {
    fn tasks(&self) -> usize;

    /// # Safety
    /// The arena must hold the step's views and the weights must be as packed. No other thread may touch the
    /// step's output, except to run other tasks of it.
    unsafe fn run(&self, task: usize, memory: Memory);

    /// Tasks that all end before any other begins.
    fn early_tasks(&self) -> usize {
        0
    }

    /// # Safety
    /// As for `run`.
    unsafe fn run_early(&self, _task: usize, _memory: Memory) {}

    fn scratch(&self) -> Scratch {
        Scratch::default()
    }

    /// At the start of each thread's own scratch. They are 0 when the step begins.
    fn cleared_floats(&self) -> usize {
        0
    }

    fn weight_count(&self) -> usize {
        0
    }

    /// Fills `weight_count` zeroed floats.
    fn pack(&self, _packed: &mut [f32]) {}
}

/// Names a [`Dot`].
#[derive(Clone, Copy)]
pub(crate) enum Products {
    Floats,
    Native,
    Small,
    Widened,
    Words,
    Pairs,
    SoftBf16,
}

#[derive(Clone, Copy)]
pub(crate) enum Choice {
    Tiled(Products, TileShape),
    Checked(TileShape),
    Strips(TileShape),
    Stacked(Stack),
    Winograd(winograd::Tactic),
    Quads,
    Rows,
    Totals,
    /// The one kernel that is made for this kind of step.
    Special,
}

/// The best comes first.
pub(crate) fn choices<S: Simd>(s: S, step: &Step) -> Vec<Choice> {
    let (Work::Conv(conv), []) = (&step.work, &step.parts[..]) else {
        return totals::suits(step).then_some(Choice::Totals).into_iter().chain([Choice::Special]).collect();
    };
    let is_small = S::HAS_SMALL_DOT && step.inputs[0].grid.is_some_and(|grid| grid.max - grid.min < 128);
    let on_bytes = conv.multipliers.is_some();
    let families = [
        (!on_bytes, Products::Floats, S::ACCUMULATORS),
        (on_bytes && s.native().is_some(), Products::Native, S::Native::ACCUMULATORS),
        (is_small, Products::Small, Small::<S>::ACCUMULATORS),
        (on_bytes, Products::Widened, Widened::<S>::ACCUMULATORS),
    ];
    let tiles = |products, accumulators| {
        let shapes = TileShape::ranked(conv.width.div_ceil(S::LANES), accumulators);
        shapes.into_iter().map(move |tile| Choice::Tiled(products, tile))
    };
    let offer = paired::offer(s, step, conv);
    let paired = |rank: Rank| match offer {
        Some((products @ Products::Pairs, own)) if own == rank => tiles(products, S::Pairs::ACCUMULATORS).collect(),
        Some((products, own)) if own == rank => tiles(products, SoftBf16::<S>::ACCUMULATORS).collect(),
        _ => Vec::new(),
    };
    if let Some((_, Rank::Alone)) = offer {
        return paired(Rank::Alone);
    }
    let tiled =
        families.into_iter().filter(|(applies, ..)| *applies).flat_map(|(_, products, sums)| tiles(products, sums));
    let quads = window::quads::requirements(s, step, conv).map(|_| Choice::Quads);
    let depthwise = (conv.is_depthwise() && conv.sums_exactly_in_floats()).then_some(Choice::Special);
    let [mut faster, mut slower] = winograd::tactics::<S>(step, conv);
    // An instruction for four products of bytes saves as much, with no transform.
    if on_bytes && s.native().is_some() {
        slower.splice(..0, faster.drain(..));
    }
    let [faster, slower] = [faster, slower].map(|tactics| tactics.into_iter().map(Choice::Winograd));
    let rows = window::rows::suits(step, conv).then_some(Choice::Rows);
    let tile = TileShape::ranked(conv.width.div_ceil(S::LANES), S::ACCUMULATORS)[0];
    let strips = |wins| (conv::strips::wins::<S>(step, conv, tile) == Some(wins)).then_some(Choice::Strips(tile));
    let stack = Stack::best::<S>(step, conv);
    let stacked = |wins| stack.filter(|stack| stack.wins == wins).map(Choice::Stacked);
    let special = quads.into_iter().chain(rows).chain(depthwise);
    let leading = special.chain(paired(Rank::First)).chain(faster).chain(paired(Rank::AfterWinograd));
    let checked_wins = s.native().is_none() && conv::checked::wins(conv);
    let checks = !is_small || conv::checked::narrows::<S>(conv);
    let checked =
        |wins| conv::checked::tiles::<S>(conv).filter(move |_| checks && checked_wins == wins).map(Choice::Checked);
    let words_win = s.native().is_none() && !is_small && conv::words::wins::<S>(step, conv);
    let words = |wins| {
        conv::words::tiles::<S>(conv)
            .filter(move |_| words_win == wins)
            .map(|tile| Choice::Tiled(Products::Words, tile))
    };
    let tiled = checked(true).chain(words(true)).chain(tiled).chain(checked(false));
    let direct = stacked(true).into_iter().chain(strips(true)).chain(tiled).chain(strips(false)).chain(stacked(false));
    leading.chain(direct).chain(paired(Rank::Last)).chain(slower).chain(words(false)).collect()
}

impl Choice {
    /// Choices that agree in this can share one packed copy of a layer's weights.
    pub fn packing<S: Simd>(self, step: &Step) -> String {
        match (self, &step.work) {
            (Self::Winograd(tactic), _) => tactic.packing(),
            (Self::Stacked(stack), Work::Conv(conv)) => stack.packing(conv),
            (Self::Tiled(Products::Words, _), Work::Conv(conv)) => {
                format!("{} {}", self.name::<S>(step), conv::words::joins_taps(conv))
            }
            (Self::Strips(tile), _) => Self::Tiled(Products::Floats, tile).name::<S>(step),
            _ => self.name::<S>(step),
        }
    }

    pub fn name<S: Simd>(self, step: &Step) -> String {
        match self {
            Self::Tiled(products, tile) => {
                let family = match products {
                    Products::Floats => Floats::<S>::NAME,
                    Products::Native => S::Native::NAME,
                    Products::Small => Small::<S>::NAME,
                    Products::Widened => Widened::<S>::NAME,
                    Products::Words => Words::<S>::NAME,
                    Products::Pairs => S::Pairs::NAME,
                    Products::SoftBf16 => SoftBf16::<S>::NAME,
                };
                format!("{}.{family}.{}x{}", step.kind(), tile.pixels, tile.vectors * S::LANES)
            }
            Self::Checked(tile) => format!("{}.int8.checked.{}x{}", step.kind(), tile.pixels, tile.vectors * S::LANES),
            Self::Strips(tile) => format!("{}.strips.{}x{}", step.kind(), tile.pixels, tile.vectors * S::LANES),
            Self::Stacked(stack) => format!("{}.stacked.{}", step.kind(), stack.pixels),
            Self::Winograd(tactic) => format!("{}.{}", step.kind(), tactic.name()),
            Self::Quads => step.special_name() + ".quads",
            Self::Rows => step.special_name() + ".rows",
            Self::Totals => step.special_name() + ".totals",
            Self::Special if !step.parts.is_empty() => format!("conv.chain.{}", step.parts.len()),
            Self::Special => step.special_name(),
        }
    }
}

/// A step with its kernel.
pub(crate) struct Prepared {
    kernel: Box<dyn Kernel>,
    /// Where FP16 is only imitated, what rounds the output.
    rounding: Option<copy::RoundToHalf>,
    flushes_subnormals: bool,
    arena_bytes: usize,
}

impl Prepared {
    pub fn new<S: Simd>(s: S, plan: &Plan, step: &Step, choice: Choice) -> Self {
        let is_float = step.output.dtype == DType::F32;
        let meets_grid = step.views().any(|view| view.grid.is_some());
        let kernel: Box<dyn Kernel> = match (&step.work, choice) {
            _ if !step.parts.is_empty() => Box::new(chain::Chain::new(s, plan, step)),
            (Work::Conv(conv), Choice::Tiled(products, tile)) => match products {
                Products::Floats => Box::new(conv::Direct::new(Floats(s), plan, step, conv, tile)),
                Products::Native => {
                    Box::new(conv::Direct::new(s.native().expect("`choices` found it"), plan, step, conv, tile))
                }
                Products::Small => Box::new(conv::Direct::new(Small(s), plan, step, conv, tile)),
                Products::Widened => Box::new(conv::Direct::new(Widened(s), plan, step, conv, tile)),
                Products::Words => Box::new(conv::words::OnWords::new(s, plan, step, conv, tile)),
                Products::Pairs => {
                    Box::new(paired::Paired::new(s.pairs().expect("`choices` found it"), plan, step, conv, tile))
                }
                Products::SoftBf16 => Box::new(paired::Paired::new(SoftBf16(s), plan, step, conv, tile)),
            },
            (Work::Conv(conv), Choice::Winograd(tactic)) => {
                Box::new(winograd::Winograd::new(s, plan, step, conv, tactic))
            }
            (Work::Conv(conv), Choice::Checked(tile)) => {
                Box::new(conv::checked::Checked::new(s, plan, step, conv, tile))
            }
            (Work::Conv(conv), Choice::Strips(tile)) => Box::new(conv::strips::Strips::new(s, plan, step, conv, tile)),
            (Work::Conv(_), Choice::Stacked(stack)) => Box::new(stack.kernel(s, plan, step)),
            (Work::Conv(conv), Choice::Quads) => Box::new(window::quads::Quads::new(s, plan, step, conv)),
            (Work::Conv(conv), Choice::Rows) => Box::new(window::rows::Rows::new(s, plan, step, conv)),
            (Work::Conv(conv), Choice::Special) => Box::new(window::Window::depthwise(s, plan, step, conv, 1)),
            (Work::Conv(_), Choice::Totals) => unreachable!("that is a choice for sums"),
            (Work::Pool(pool), _) => Box::new(window::Window::pool(s, plan, step, pool)),
            (Work::Resize(resize), _) => Box::new(resize::Resize::new(s, plan, step, resize)),
            (Work::Lrn(lrn), _) => Box::new(lrn::Lrn::new(s, plan, step, *lrn)),
            (Work::Custom(_), _) => unreachable!("the executor runs a custom layer itself"),
            (Work::Attention { scale }, _) => Box::new(attention::Attention::new(s, plan, step, *scale)),
            (Work::MatMul, _) => Box::new(matmul::MatMul::new(s, plan, step)),
            (Work::Softmax { .. } | Work::Normalize { .. }, _) => Box::new(reduce::Reduce::new(s, plan, step)),
            (Work::RoiAlign(align), _) => Box::new(roi_align::RoiAlign::new(s, plan, step, *align)),
            (Work::ArgSort { .. } | Work::Suppress(_), _) => Box::new(sort::Sort::new(plan, step)),
            (Work::Reduce(_), Choice::Totals) => Box::new(totals::Totals::new(s, plan, step)),
            (Work::Reduce(_), _) if is_float => Box::new(reduce::Reduce::new(s, plan, step)),
            (Work::Gather { axis }, _) => Box::new(gather::Gather::new(plan, step, *axis)),
            (Work::Copy, _) if step.epilogue.is_empty() || is_float || meets_grid => {
                match planes::Planes::new(s, plan, step) {
                    Some(planes) => Box::new(planes),
                    None if step.epilogue.is_empty() && !meets_grid => Box::new(copy::Copy::new(plan, step)),
                    None => Box::new(elementwise::Elementwise::new(s, plan, step, None)),
                }
            }
            (Work::Binary(op), _) if is_float || meets_grid => {
                Box::new(elementwise::Elementwise::new(s, plan, step, Some(*op)))
            }
            (
                Work::Copy
                | Work::Binary(_)
                | Work::Select
                | Work::Reduce(_)
                | Work::CumulativeSum { .. }
                | Work::Scatter(_),
                _,
            ) => match masks::Masks::new(plan, step) {
                Some(masks) => Box::new(masks),
                None => Box::new(typed::Typed::new(plan, step)),
            },
        };
        let rounds = is_float && plan.buffers[step.output.buffer].reduced && !has_arithmetic(s, Precision::Fp16);
        Self {
            kernel,
            rounding: rounds.then(|| copy::RoundToHalf::new(plan, &step.output)),
            flushes_subnormals: matches!(step.work, Work::Conv(_) | Work::MatMul | Work::Attention { .. })
                && !meets_grid,
            arena_bytes: step
                .views()
                .map(|view| plan.byte_range(view).end + view.grid.map_or(0, |_| Plan::BYTE_SLACK))
                .max()
                .unwrap_or(0),
        }
    }

    pub fn weight_count(&self) -> usize {
        self.kernel.weight_count()
    }

    pub fn pack(&self, packed: &mut [f32]) {
        self.kernel.pack(packed);
    }

    pub fn scratch(&self) -> Scratch {
        self.kernel.scratch()
    }

    pub fn run(&self, pool: &mut Pool, arena: &mut [u8], scratch: &mut [f32], weights: &[f32], is_watched: bool) {
        let needed = self.scratch();
        assert!(arena.len() >= self.arena_bytes && arena.as_ptr().cast::<f64>().is_aligned());
        assert!(weights.len() == self.weight_count() && size_of_val(scratch) >= needed.bytes(pool.threads()));
        (0..pool.threads())
            .for_each(|thread| scratch[needed.start(thread)..][..self.kernel.cleared_floats()].fill(0.0));
        let shared = scratch.as_mut_ptr();
        let memory = &Memory { arena: arena.as_mut_ptr(), weights: weights.as_ptr(), shared, own: shared, is_watched };
        let mut share = |tasks: usize, run: &(dyn Fn(usize, Memory) + Sync)| {
            pool.run(tasks, &move |task, thread| {
                let _flush = self.flushes_subnormals.then(subnormals::Flush::begin);
                run(task, Memory { own: memory.shared.wrapping_add(needed.start(thread)), ..*memory });
            });
        };
        for kernel in [Some(&*self.kernel), self.rounding.as_ref().map(|kernel| kernel as _)].into_iter().flatten() {
            // SAFETY: the sizes were just checked, and the memory is borrowed exclusively until every task is done.
            unsafe {
                share(kernel.early_tasks(), &|task, memory| kernel.run_early(task, memory));
                share(kernel.tasks(), &|task, memory| kernel.run(task, memory));
            }
        }
    }
}
