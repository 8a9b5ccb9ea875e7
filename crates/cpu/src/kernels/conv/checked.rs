//! Convolution of bytes that use their whole range, by quick products whose sums pass through 16 bits.
//!
//! Those can overflow only where the inputs are large, which after a ReLU is rare. A task lists such inputs, and gives
//! each sum back what it has lost. Where there are many, it puts fewer products into 16 bits: those of four
//! rows, of two, of one, or none. The integers are the same in every case, but the time depends on the data.

use tenon_runtime::{Convolution, Plan, Step};

use super::large::{Losses, Search};
use super::limits::Limits;
use super::table::PixelTable;
use super::{Direct, NO_MENDING, Panel, Part, tiles_on_bytes};
use crate::kernels::tile::TileShape;
use crate::kernels::{Kernel, Memory, Scratch};
use crate::simd::Simd;
use crate::simd::dot::{Dot, Narrow, RUN_ROWS, Small, Widened};

/// The panels of a task share its lists, so there are fewer tasks than in other convolutions.
const FEWEST_TASKS: usize = 8;

pub(in crate::kernels) struct Checked<S> {
    direct: Direct<Small<S>>,
    /// If the depth consists of whole runs.
    limits: Option<Limits>,
}

/// The tiles that can run a layer, the best first. Where 0 is stored with an offset, most inputs are large.
pub(in crate::kernels) fn tiles<S: Simd>(conv: &Convolution) -> impl Iterator<Item = TileShape> {
    tiles_on_bytes::<S>(conv, Small::<S>::ACCUMULATORS).filter(|_| S::HAS_SMALL_DOT && conv.zero == 0)
}

/// Whether they should beat widening. Few channels are slow to search, and are usually a picture's, which are large.
pub(in crate::kernels) fn wins(conv: &Convolution) -> bool {
    conv.depth >= 16
}

/// Whether they can sum several rows in 16 bits, which pays even where no pair can saturate.
pub(in crate::kernels) fn narrows<S: Simd>(conv: &Convolution) -> bool {
    S::HAS_NARROW_SUMS && conv.depth.div_ceil(Small::<S>::CHANNELS_PER_ROW).is_multiple_of(RUN_ROWS)
}

impl<S: Simd> Checked<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        assert_eq!(conv.zero, 0, "the limits hold only for inputs that are not negative");
        let mut direct = Direct::new(Small(s), plan, step, conv, tile);
        let panels = direct.panels.len();
        let most = (direct.chunks.len() * panels / FEWEST_TASKS).clamp(direct.panels_per_task, panels);
        direct.panels_per_task = (1..=most).rfind(|count| panels.is_multiple_of(*count)).unwrap_or(1);
        Self { limits: narrows::<S>(conv).then(|| Limits::after(&direct)), direct }
    }

    #[inline(always)]
    unsafe fn run_mended(&self, dot: impl Dot<Simd = S>, part: &Part<'_>, losses: &Losses<'_>) {
        // SAFETY: passed on from the caller, who found the losses in this part.
        unsafe {
            let mend = |panel: &Panel, weights, sums| losses.mend(dot.simd(), panel.vectors, weights, sums);
            self.direct.run_panels(dot, part, (!losses.is_empty()).then_some(mend));
        }
    }
}

impl<S: Simd> Kernel for Checked<S> {
    fn tasks(&self) -> usize {
        self.direct.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (direct, Small(s), (chunk, panels)) = (&self.direct, self.direct.dot, self.direct.task(task));
        let first_panel = direct.panels.element_offset(&panels[0]).expect("a task has some of the panels");
        s.enter(
            #[inline(always)]
            || {
                let (phase, mut table) = (&direct.phases[chunk.phase], PixelTable::empty());
                let pixels = &direct.pixels(chunk, 0, memory, &mut table);
                let pictures = &direct.pictures_ahead(phase, pixels, panels.len());
                let part = &Part { phase, pixels, panels, pictures, memory };
                // SAFETY: passed on from the caller. The scratch is as large as the search asked.
                unsafe {
                    let mut search = Search::new(s, part, &direct.zeros);
                    if const { S::HAS_NARROW_SUMS }
                        && let Some(limits) = &self.limits
                        && let Some((losses, halved)) = search.in_runs(limits, first_panel)
                    {
                        self.run_mended(Narrow { s, halved }, part, &losses);
                    } else if let Some(losses) = search.in_pairs() {
                        self.run_mended(Small(s), part, &losses);
                    } else {
                        direct.run_panels(Widened(s), part, NO_MENDING);
                    }
                }
            },
        );
    }

    fn scratch(&self) -> Scratch {
        Scratch { shared: 0, own: Search::<S>::scratch_floats(self.direct.rows()) }
    }

    fn weight_count(&self) -> usize {
        self.limits.as_ref().map_or(self.direct.weight_count(), Limits::end)
    }

    fn pack(&self, packed: &mut [f32]) {
        self.direct.pack(&mut packed[..self.direct.weight_count()]);
        self.limits.iter().for_each(|limits| limits.pack(&self.direct, packed));
    }
}
