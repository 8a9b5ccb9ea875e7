//! Convolution of bytes that use their whole range, by the quick products that add pairs in 16 bits.
//!
//! A pair can saturate only if its two inputs add up to more than a byte, which after a ReLU is rare. A task lists
//! those inputs, and starts each sum from what it is going to lose. If there are many, it widens every product instead.
//! The integers are the same either way, but the time depends on the data.

use std::mem::MaybeUninit;

use tenon_runtime::{Convolution, Plan, Step};

use super::table::PixelTable;
use super::{Chunk, Direct, Panel};
use crate::kernels::tile::TileShape;
use crate::kernels::{Kernel, Memory};
use crate::simd::Simd;
use crate::simd::dot::{Dot, Small, Widened};

/// If more than one element in so many needs mending, widening is faster.
const RARITY: usize = 12;
const MAX_LISTED: usize = 4096;
/// The panels of a task share its list, so there are fewer tasks than in other convolutions.
const FEWEST_TASKS: usize = 8;

pub(in crate::kernels) struct Checked<S> {
    small: Direct<Small<S>>,
    /// With the same panels, and so the same packed weights.
    widened: Direct<Widened<S>>,
}

/// Four input channels of a chunk's pixel that may saturate, and the row of weights that they meet.
#[derive(Clone, Copy)]
struct Large {
    pixel: u32,
    row: u32,
    bytes: f32,
}

/// The tiles that can run a layer, the best first. Where 0 is stored with an offset, most pairs are large.
pub(in crate::kernels) fn tiles<S: Simd>(conv: &Convolution) -> impl Iterator<Item = TileShape> {
    let suits = S::HAS_SMALL_DOT && conv.multipliers.is_some() && conv.zero == 0 && conv.groups == 1;
    let shapes = TileShape::ranked(conv.width.div_ceil(S::LANES), Small::<S>::ACCUMULATORS);
    shapes.into_iter().filter(move |tile| suits && tile.vectors <= TileShape::widest(Widened::<S>::ACCUMULATORS))
}

/// Whether they should beat widening. Few channels are slow to search, and are usually a picture's, which are large.
pub(in crate::kernels) fn wins(conv: &Convolution) -> bool {
    conv.depth >= 16
}

impl<S: Simd> Checked<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let mut small = Direct::new(Small(s), plan, step, conv, tile);
        let panels = small.panels.len();
        let most = (small.chunks.len() * panels / FEWEST_TASKS).clamp(small.panels_per_task, panels);
        small.panels_per_task = (1..=most).rfind(|count| panels.is_multiple_of(*count)).unwrap_or(1);
        let pixels = tile.pixels.min(Widened::<S>::ACCUMULATORS / tile.vectors);
        Self { small, widened: Direct::new(Widened(s), plan, step, conv, TileShape { pixels, ..tile }) }
    }

    /// Lists a chunk's large inputs, unless there are too many.
    #[inline(always)]
    unsafe fn search<'a>(
        &self,
        chunk: &Chunk,
        list: &'a mut [MaybeUninit<Large>],
        memory: Memory,
    ) -> Option<&'a [Large]> {
        let Direct { dot: Small(s), input, phases, .. } = &self.small;
        let (phase, count, mut table) = (&phases[chunk.phase], chunk.pixels.len(), PixelTable::empty());
        let (list, mut listed) = (&mut list[..MAX_LISTED.min(count * phase.rows / RARITY)], 0);
        self.small.locate(chunk, 0, memory, &mut table);
        // SAFETY: `locate` has filled so many entries.
        let pixels = unsafe { table.pixels(count, [input.shape[2] as u32, input.shape[3] as u32]) };
        let mut first_row = 0;
        for block in &phase.blocks {
            for pixel in 0..count {
                let (at_edge, mut row) = (pixels.at_edge[pixel], first_row);
                for segment in if at_edge { &block.taps } else { &block.runs } {
                    let from = pixels.inputs[pixel].wrapping_byte_offset(segment.offset);
                    let is_padding = at_edge && !pixels.is_inside(pixel, segment);
                    let mut first = if is_padding { segment.len } else { 0 };
                    while first < segment.len {
                        // SAFETY: a tile reads these same elements.
                        let bytes = unsafe { s.load_first(from.add(first), S::LANES.min(segment.len - first)) };
                        let mut lanes = s.may_saturate(bytes);
                        while lanes != 0 {
                            let element = first + lanes.trailing_zeros() as usize;
                            // SAFETY: lanes past the segment hold 0, so this is one of those elements.
                            let bytes = unsafe { from.add(element).read_unaligned() };
                            list.get_mut(listed)?.write(Large {
                                pixel: pixel as u32,
                                row: (row + element) as u32,
                                bytes,
                            });
                            (listed, lanes) = (listed + 1, lanes & (lanes - 1));
                        }
                        first += S::LANES;
                    }
                    row += segment.len;
                }
            }
            first_row += block.rows;
        }
        // SAFETY: so many were just written.
        Some(unsafe { list[..listed].assume_init_ref() })
    }

    /// Fills a row of `sums` for each pixel with the panel's starting row, plus what saturation will take away.
    #[inline(always)]
    unsafe fn mend(&self, list: &[Large], pixels: usize, panel: &Panel, start: *const f32, sums: *mut f32) {
        let (s, pitch) = (self.small.dot.0, panel.vectors * S::LANES);
        for column in (0..panel.vectors).map(|vector| vector * S::LANES) {
            // SAFETY: the rows of weights follow `start`, and the list names only those and the chunk's pixels.
            unsafe {
                let first = s.load(start.add(column));
                for pixel in 0..pixels {
                    s.store(sums.add(pixel * pitch + column), first);
                }
                for large in list {
                    let (x, w) = (s.splat(large.bytes), s.load(start.add((1 + large.row as usize) * pitch + column)));
                    let sum = sums.add(large.pixel as usize * pitch + column);
                    s.store(sum, s.sub_integers(s.dot_widened(x, w, s.load(sum)), s.dot_small(x, w, s.splat(0.0))));
                }
            }
        }
    }
}

impl<S: Simd> Kernel for Checked<S> {
    fn tasks(&self) -> usize {
        self.small.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let ((chunk, panels), mut list) = (self.small.task(task), [const { MaybeUninit::uninit() }; MAX_LISTED]);
        self.small.dot.enter(
            #[inline(always)]
            // SAFETY: passed on from the caller.
            || unsafe {
                let Some(list) = self.search(chunk, &mut list, memory) else {
                    return self.widened.run_task(chunk, panels, memory, |_, _, _| false);
                };
                self.small.run_task(
                    chunk,
                    panels,
                    memory,
                    #[inline(always)]
                    |panel, start, sums| {
                        if !list.is_empty() {
                            self.mend(list, chunk.pixels.len(), panel, start, sums);
                        }
                        !list.is_empty()
                    },
                );
            },
        );
    }

    fn weight_count(&self) -> usize {
        self.small.weight_count()
    }

    fn pack(&self, packed: &mut [f32]) {
        self.small.pack(packed);
    }
}
