//! The ways to run a large convolution with `stream.cu`, in which Hopper's copy engine gathers the pixels.

use std::fmt;
use std::ops::RangeInclusive;

use tenon_ir::DType;

use super::Launch;
use super::product::{CHANNEL_GROUP, PixelsIn, Product, ROW_BYTES, WIDEST_TILE};
use super::source::pixel_alignment;
use crate::driver::Gather;

/// Each of the four warps that copy needs one.
const STAGES: RangeInclusive<usize> = 4..=8;
/// The workers, each one's squares, and whether they take turns.
const TEAMS: [(usize, usize, bool); 6] =
    [(2, 1, false), (2, 2, false), (3, 1, false), (2, 1, true), (2, 2, true), (2, 3, true)];
/// For addresses and counters.
const SPARE_REGISTERS: usize = 32;
const BARRIER_BYTES: usize = 16;
/// Some drivers describe smaller tensors wrongly, and those have too few tiles to gain anyway.
const MIN_INPUT_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Streaming {
    channels: usize,
    /// Of 64 pixels, for each worker.
    squares: usize,
    workers: usize,
    /// Whether each worker has tiles of its own.
    take_turns: bool,
    stages: usize,
}

/// How the copy engine finds a tile's pixels, if it can.
fn gather(product: &Product<'_>, pixels: usize) -> Option<Gather> {
    let (conv, input) = (product.conv, &product.step.inputs[0]);
    let ([phase], &[images, channels, height, width]) = (&conv.phases[..], &input.shape[..]) else { return None };
    // A step may run past the last channel, which gives zeroes, but not into another tap or group.
    let (size, is_one_run) = (input.dtype.size(), phase[0].taps * phase[1].taps * conv.groups == 1);
    let fills_steps = product.steps(phase) > 0 && (is_one_run || conv.depth.is_multiple_of(ROW_BYTES / size));
    let is_small = input.elements() * size < MIN_INPUT_BYTES;
    if !fills_steps || is_small || conv.output_step != [1; 2] || pixel_alignment(input, conv.depth) * size < 16 {
        return None;
    }
    let (mut strides, mut inner_span) = ([0; 3], channels.next_multiple_of(16 / size));
    for (stride, axis) in strides.iter_mut().zip([3, 2, 0]) {
        let given = if input.shape[axis] == 1 { inner_span } else { input.strides[axis].try_into().ok()? };
        (*stride, inner_span) = ((given >= inner_span).then_some((size * given) as u64)?, given * input.shape[axis]);
    }
    // For a pool, the even rows and the odd rows are gathered in turn.
    let apart = [1 + usize::from(product.pools()), 1];
    let corners = |axis: usize| {
        let (along, step) = (phase[axis], conv.input_step[axis]);
        let last = (along.positions - apart[axis]) * step;
        let beyond = along.first_offset + last as isize - (input.shape[2 + axis] - 1) as isize;
        let corners = [i8::try_from(along.first_offset).ok()?, i8::try_from(beyond).ok()?].map(i32::from);
        let reach = (along.taps - 1) * along.offset_step + (apart[axis] - 1) * step;
        (apart[axis] * step <= 8 && reach < 256).then_some(corners)
    };
    let ([top, bottom], [left, right]) = (corners(0)?, corners(1)?);
    Some(Gather {
        extents: [channels, width, height, images].map(|extent| extent as u64),
        strides,
        corners: [[left, top], [right, bottom]],
        steps: [1, conv.input_step[1] as u32, (apart[0] * conv.input_step[0]) as u32, 1],
        tile: [(ROW_BYTES / size) as u32, (pixels / apart[0]) as u32],
        of_bytes: size == 1,
    })
}

impl Streaming {
    pub(super) fn all(product: &Product<'_>) -> Vec<Self> {
        let is_copied = product.step.inputs[0].dtype.size() == product.dtype.size();
        if !product.suits_workers() || !product.in_runs || !is_copied || gather(product, 64).is_none() {
            return Vec::new();
        }
        let width = product.conv.width;
        let evened = |widest: usize| width.div_ceil(width.div_ceil(widest)).next_multiple_of(CHANNEL_GROUP);
        let mut widths = [WIDEST_TILE, 192, 128, 96, 64].map(evened).to_vec();
        widths.dedup();
        let streaming = |channels, (workers, squares, take_turns)| {
            let shallow = Self { channels, squares, workers, take_turns, stages: 0 };
            Self { stages: (product.arch.shared_bytes() / shallow.stage_bytes()).min(*STAGES.end()), ..shallow }
        };
        let all = widths.into_iter().flat_map(|channels| TEAMS.map(|team| streaming(channels, team)));
        all.filter(|streaming| streaming.fits(product)).collect()
    }

    /// The assembler also wants one instruction's operands to fit the registers that a block starts with.
    fn fits(self, product: &Product<'_>) -> bool {
        product.held_registers(self.squares, self.channels) + SPARE_REGISTERS <= self.registers()
            && self.channels / 2 + SPARE_REGISTERS <= 512 / (self.workers + 1)
            && STAGES.contains(&self.stages)
            && (self.squares == 2 || !product.pools())
    }

    fn pixels(self) -> usize {
        64 * self.squares * if self.take_turns { 1 } else { self.workers }
    }

    /// For each of a worker's threads, once the warps that copy have given up theirs.
    fn registers(self) -> usize {
        if self.workers == 2 { 232 } else { 160 }
    }

    fn stage_bytes(self) -> usize {
        (self.pixels() + self.channels) * ROW_BYTES + BARRIER_BYTES
    }

    fn tiles(self, product: &Product<'_>) -> usize {
        product.pixels.div_ceil(self.pixels()) * product.panels(self.channels)
    }

    pub(super) fn cycles(self, product: &Product<'_>) -> f64 {
        let (pixels, channels) = (self.pixels() as f64, self.channels as f64);
        let (tiles, multiprocessors) = (self.tiles(product) as f64, product.arch.multiprocessors() as f64);
        let rounds = (tiles / multiprocessors).ceil();
        // Idle multiprocessors leave the others more of the cache's bandwidth.
        let fetch = (pixels + channels) * ROW_BYTES as f64 / 46.6 * tiles / (rounds * multiprocessors);
        let multiply = product.max_steps(1) as f64 * (pixels * channels.max(96.0) / 28.8).max(fetch).max(230.0);

        let finish = 250.0 + pixels * channels * 0.114 * (1.0 + 0.64 * f64::from(product.step.epilogue.residual));
        let hidden = if self.take_turns { (rounds - 1.0) * multiply.min(finish) } else { 0.0 };
        // On bytes, short sums were measured to be quicker in the other kernels.
        let handicap = if product.dtype == DType::I8 { 1.0 + 4.0 / product.max_steps(1) as f64 } else { 1.0 };
        product.with_memory(handicap * (2000.0 + rounds * (multiply + finish) - hidden), true)
    }

    pub(super) fn launch(self, product: Product<'_>) -> Launch<'_> {
        let mut source = product.source(self.channels);
        source.ints([
            ("SQUARES", self.squares),
            ("WORKERS", self.workers),
            ("STAGES", self.stages),
            ("REGISTERS", self.registers()),
        ]);
        source.flag("TAKE_TURNS", self.take_turns);
        // Workers that take turns count on every tile having as many steps.
        source.flag("SKIPS_TAPS", !self.take_turns && !product.pools() && product.conv.phases[0][0].offset_step > 1);
        product.define_wgmma(&mut source, self.channels, PixelsIn::SharedMemory);
        let files = [include_str!("../../kernels/workers.cu"), include_str!("../../kernels/stream.cu")];
        let size = [self.tiles(&product), 128 * (self.workers + 1), self.stages * self.stage_bytes()];
        let gather = gather(&product, self.pixels());
        Launch { staying_in_teams_of: Some(1), gather, ..product.launch(source, files, size) }
    }
}

impl fmt::Display for Streaming {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manner = if self.take_turns { "turns" } else { "shared" };
        write!(f, "stream.{}x{}.{manner}.stages{}", self.pixels(), self.channels, self.stages)
    }
}
