//! Layers whose channels leave lanes empty. [`Strips`] runs them with several pixels of a row in each vector.

use tenon_runtime::{Convolution, Plan, Step, Work};

use super::strips::{Strips, suits_rows};
use crate::kernels::tile::{MAX_VECTORS, TileShape};
use crate::simd::Simd;

/// Of the products. A smaller saving is lost in the longer steps through the input.
const MAX_SHARE: f64 = 0.8;

#[derive(Clone, Copy)]
pub(crate) struct Stack {
    pub pixels: usize,
    pub tile: TileShape,
    /// Whether the rows are still long enough for it to win.
    pub wins: bool,
}

impl Stack {
    /// The stack with the fewest products, if it saves enough of them.
    pub fn best<S: Simd>(step: &Step, conv: &Convolution) -> Option<Self> {
        let vectors = |pixels: usize| (pixels * conv.width).div_ceil(S::LANES);
        let row = &conv.phases[..conv.output_step[1].min(conv.phases.len())];
        let plain = (row.iter().map(|phase| phase[1].taps).sum::<usize>() * vectors(1)) as f64 / row.len() as f64;
        let rows_of_taps = conv.phases.iter().map(|phase| phase[0].taps).max()?;
        let option = |pixels: usize| {
            let (taps, tile) = (step.stacked_taps(pixels)?, TileShape::ranked(vectors(pixels), S::ACCUMULATORS)[0]);
            let wins = suits_rows::<S>([rows_of_taps, taps, conv.depth], step.output.shape[3] / pixels, tile)?;
            let products = taps as f64 * vectors(pixels) as f64 / pixels as f64;
            (products <= MAX_SHARE * plain).then_some((products, Self { pixels, tile, wins }))
        };
        let options = (2..=S::LANES).take_while(|&pixels| vectors(pixels) <= MAX_VECTORS).filter_map(option);
        options.min_by(|(a, first), (b, second)| second.wins.cmp(&first.wins).then(a.total_cmp(b))).map(|(_, it)| it)
    }

    /// All that the place of a weight depends on, beside the layer's own key.
    pub fn packing(self, conv: &Convolution) -> String {
        let first = conv.phases[0][1].first_offset;
        let offsets = Vec::from_iter(conv.phases.iter().map(|[_, x]| (x.first_offset - first, x.offset_step)));
        format!("{} stacked, {:?} {:?} {offsets:?}", self.pixels, conv.input_step, conv.output_step)
    }

    pub(in crate::kernels) fn kernel<S: Simd>(self, s: S, plan: &Plan, step: &Step) -> Strips<S> {
        let step = step.stacked(self.pixels).expect("`best` found its taps");
        let Work::Conv(conv) = &step.work else { unreachable!("a stacked step is a convolution") };
        Strips::new(s, plan, &step, conv, self.tile)
    }
}
