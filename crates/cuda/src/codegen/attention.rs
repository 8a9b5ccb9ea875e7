//! The ways to share attention among warps, for `attention.cu`.

use std::fmt;

use tenon_runtime::{Precision, Step, merged_loops};

use super::Launch;
use super::product::HALF_MMA;
use super::source::{Source, alignment, float};
use crate::arch::Arch;

/// Wider heads' sums would not fit a thread's registers.
const MAX_HEAD_SIZE: usize = 128;
const WARP_QUERIES: usize = 16;
const WARP_KEYS: usize = 64;
/// From the one that fetches least to the one that keeps most multiprocessors busy.
const TEAMS: [(usize, usize); 4] = [(8, 1), (4, 1), (2, 2), (2, 4)];

pub(crate) fn has_kernel(precision: Precision, head_size: usize) -> bool {
    precision == Precision::Fp16 && (1..=MAX_HEAD_SIZE).contains(&head_size)
}

/// The warps of a block.
#[derive(Clone, Copy)]
pub(crate) struct Team {
    query_warps: usize,
    key_warps: usize,
}

struct Sizes {
    heads: usize,
    queries: usize,
    keys: usize,
    depth: usize,
    width: usize,
}

impl Sizes {
    fn of(step: &Step) -> Self {
        let shapes = (&step.output.shape[..], &step.inputs[1].shape[..]);
        let (&[ref batch @ .., queries, width], &[.., keys, depth]) = shapes else {
            unreachable!("the planner gives attention matrices");
        };
        Self { heads: batch.iter().product(), queries, keys, depth, width }
    }
}

/// Of a row in shared memory. An odd number of 16 bytes spreads 8 rows over all the banks.
fn pitch_bytes(columns: usize) -> usize {
    2 * columns.next_multiple_of(16) + 16
}

impl Team {
    /// Never empty.
    pub(super) fn ranked(arch: Arch, step: &Step) -> Vec<Self> {
        let sizes = Sizes::of(step);
        let suits = |team: &Self| {
            team.shared_bytes(&sizes) <= arch.shared_bytes()
                && team.key_warps / 2 * WARP_KEYS < sizes.keys
                && (team.query_warps <= 4 || sizes.queries > 4 * WARP_QUERIES)
        };
        let all = TEAMS.into_iter().map(|(query_warps, key_warps)| Self { query_warps, key_warps }).filter(suits);
        let (filling, sparse): (Vec<_>, Vec<_>) = all.partition(|team| team.blocks(&sizes) >= arch.multiprocessors());
        filling.into_iter().chain(sparse.into_iter().rev()).collect()
    }

    fn blocks(self, sizes: &Sizes) -> usize {
        sizes.heads * sizes.queries.div_ceil(self.query_warps * WARP_QUERIES)
    }

    /// Warps that share the keys pass their sums through the same memory, and those are smaller than a stage.
    fn shared_bytes(self, sizes: &Sizes) -> usize {
        let round_keys = self.key_warps * WARP_KEYS;
        let stage = round_keys * (pitch_bytes(sizes.depth) + pitch_bytes(sizes.width));
        self.query_warps * WARP_QUERIES * pitch_bytes(sizes.depth) + sizes.keys.div_ceil(round_keys).min(2) * stage
    }

    pub(super) fn launch<'a>(self, mut source: Source, step: &Step, scale: f32) -> Launch<'a> {
        let (sizes, [queries, keys, values, output]) = (Sizes::of(step), super::arguments(step));
        let (mask, row) = (step.inputs.get(3), output.shape.len() - 2);
        let views = [output, queries, keys, values, mask.unwrap_or(queries)];
        let heads = merged_loops(&output.shape, &(0..row).collect::<Vec<_>>(), &views.map(|view| &view.strides[..]));
        source.locator("locate", &heads);
        for (name, view) in ["Output", "Queries", "Keys", "Values", "Mask"].into_iter().zip(views) {
            let aligned = alignment(view.strides[..=row].iter().copied().chain([view.offset as isize, 8]));
            let ([rows, columns], [down, across]) =
                ([row, row + 1].map(|axis| view.shape[axis]), [row, row + 1].map(|axis| view.strides[axis]));
            source.line(format_args!("typedef Picture<{rows}, {columns}, 0, 0, {down}, {across}, {aligned}> {name};"));
        }
        source.line(format_args!("typedef {} MaskElement;\ntypedef f16 Term;", views[4].dtype));
        source.ints([("QUERIES", sizes.queries), ("KEYS", sizes.keys), ("DEPTH", sizes.depth), ("WIDTH", sizes.width)]);
        source.ints([("KEY_PITCH", pitch_bytes(sizes.depth)), ("VALUE_PITCH", pitch_bytes(sizes.width))]);
        source.ints([("QUERY_WARPS", self.query_warps), ("KEY_WARPS", self.key_warps)]);
        source.flag("MASKED", mask.is_some());
        source.define("SCALE", float(scale));
        source.define("MMA", HALF_MMA);
        let text =
            source.finish(&[include_str!("../../kernels/background.cu"), include_str!("../../kernels/attention.cu")]);
        let mut launch = Launch::new(text, self.blocks(&sizes), 32 * self.query_warps * self.key_warps);
        launch.size.shared_bytes = self.shared_bytes(&sizes);
        launch
    }
}

impl fmt::Display for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mma.{}x{}", self.query_warps * WARP_QUERIES, self.key_warps * WARP_KEYS)
    }
}
