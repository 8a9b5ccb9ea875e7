//! Direct convolution of floats whose sums are short, so that finding each pixel would cost as much as its products.
//!
//! The tasks and weights are those of [`Direct`]. But tiles follow each other along a row, a fixed pitch apart.
#![expect(clippy::needless_range_loop, reason = "constant bounds and indices keep the sums in registers")]

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_runtime::{Convolution, Plan, Step, View};

use super::{Chunk, Direct, MAX_CHUNK, Panel, even_parts};
use crate::kernels::epilogue::{self, Finish};
use crate::kernels::lookahead::{self, Lookahead, Stretch};
use crate::kernels::tile::TileShape;
use crate::kernels::{Kernel, Memory, streaming};
use crate::simd::dot::Floats;
use crate::simd::{Simd, math};

/// Of a panel's weights, which every tile reads whole.
const MAX_PANEL_BYTES: usize = 32 << 10;
/// In shorter rows, too many tiles are cut short.
const MIN_TILES_IN_ROW: usize = 6;
/// Rows of weights that a one-vector tile takes together.
const BUNDLE: usize = 4;

pub(in crate::kernels) struct Strips<S> {
    direct: Direct<Floats<S>>,
    /// Whether each row of pixels continues the one before, in every picture.
    is_one_row: bool,
    streams_output: bool,
}

/// Neighbouring pixels of a row that have the same taps inside the picture. Pitches are in bytes.
#[derive(Clone, Copy)]
struct Strip {
    pixels: usize,
    /// At the first tap inside the picture.
    input: *const f32,
    output: *mut f32,
    residual: *const f32,
    /// The rows of weights before that tap.
    skipped: usize,
    /// The taps are `runs[0]` by `runs[1]` runs of `len` neighbouring elements.
    runs: [usize; 2],
    len: usize,
}

/// What all the strips of a panel share. Pitches are in bytes.
#[derive(Clone, Copy)]
struct Shared<'a> {
    /// Between pixels: of the input, the output and the residual.
    pitches: [isize; 3],
    /// Between the rows and the columns of taps.
    tap_pitches: [isize; 2],
    /// The rows of weights for one row of taps.
    rows_per_line: usize,
    /// The weights follow it.
    bias: *const f32,
    last_lanes: usize,
    finish: Finish,
    ahead: &'a Lookahead,
    /// Whether that has pictures, and not weights.
    fetches_pictures: bool,
    streams_output: bool,
}

pub(in crate::kernels) fn is_pointwise(conv: &Convolution) -> bool {
    let has_one_tap = conv.phases[0].iter().all(|axis| axis.taps == 1 && axis.first_offset == 0);
    has_one_tap && [conv.input_step, conv.output_step] == [[1; 2]; 2]
}

fn is_one_row(step: &Step, conv: &Convolution) -> bool {
    let continues = |view: &View| {
        let row = view.shape[3] as isize * view.strides[3];
        let pitches = [(2, row), (0, row * view.shape[2] as isize)];
        view.shape[2..] == step.output.shape[2..]
            && pitches.into_iter().all(|(axis, pitch)| view.shape[axis] == 1 || view.strides[axis] == pitch)
    };
    is_pointwise(conv) && step.views().all(continues)
}

/// Whether the kernel can run the step, and if so whether it should beat the general one.
pub(in crate::kernels) fn wins<S: Simd>(step: &Step, conv: &Convolution, tile: TileShape) -> Option<bool> {
    let [rows, columns] = &conv.phases[0];
    let verdict = suits_rows::<S>([rows.taps, columns.taps, conv.depth], columns.positions, tile);
    verdict.filter(|_| conv.multipliers.is_none()).map(|has_long_rows| has_long_rows || is_one_row(step, conv))
}

/// Whether a panel fits, whose sums have so many rows, columns and channels; and if so, whether the rows are long enough.
pub(super) fn suits_rows<S: Simd>(terms: [usize; 3], positions: usize, tile: TileShape) -> Option<bool> {
    let panel_bytes = terms.into_iter().try_fold(tile.vectors * size_of::<S::Vector>(), usize::checked_mul)?;
    (panel_bytes <= MAX_PANEL_BYTES).then_some(positions >= MIN_TILES_IN_ROW * tile.pixels)
}

impl<S: Simd> Strips<S> {
    pub fn new(s: S, plan: &Plan, step: &Step, conv: &Convolution, tile: TileShape) -> Self {
        let mut direct = Direct::new(Floats(s), plan, step, conv, tile);
        let streams_output = streaming::suits::<S>(step) && conv.width.is_multiple_of(S::LANES);
        if let (true, Some([_, _, output])) = (streams_output, &mut direct.fetched) {
            *output = 0;
        }
        Self { direct, is_one_row: is_one_row(step, conv), streams_output }
    }

    /// One output row of a convolution, in a chain whose input and output lie in these two arenas. Meanwhile it
    /// fetches `wanted`, for a part of the chain that has too little arithmetic to hide that.
    ///
    /// # Safety
    /// As for [`Kernel::run`].
    pub unsafe fn run_row(&self, image: usize, row: usize, arenas: [*mut u8; 2], wanted: Stretch, memory: Memory) {
        let [_, _, height, width] = self.direct.output.shape;
        let (first, tile) = ((image * height + row) * width, self.direct.tile.pixels);
        let tiles = width.div_ceil(tile);
        for part in even_parts(tiles, width.div_ceil(MAX_CHUNK)) {
            let pixels = first + part.start * tile..first + width.min(part.end * tile);
            let share = (wanted.0.wrapping_add(wanted.1 * part.start / tiles), wanted.1 * part.len() / tiles);
            // SAFETY: passed on from the caller.
            unsafe { self.run_task(&Chunk { phase: 0, pixels }, &self.direct.panels, arenas, Some(share), memory) };
        }
    }

    /// The strip that starts at this pixel of a phase, and ends with `pixels` at the latest.
    #[inline(always)]
    fn strip(&self, phase: usize, pixels: Range<usize>, arenas: [*mut u8; 2], memory: Memory) -> Strip {
        let Direct { conv, input, output, residual, phases, .. } = &self.direct;
        let ([rows, columns], interior) = (&phases[phase].axes, &phases[phase].interior[1]);
        let (image, row, column, count, taps) = if self.is_one_row {
            (0, 0, pixels.start, pixels.len(), [0..1, 0..1])
        } else {
            let (line, column) = (pixels.start / columns.positions, pixels.start % columns.positions);
            let (row, limit) = (line % rows.positions, columns.positions.min(column + pixels.len()));
            let across = |column| columns.taps_inside(column, conv.input_step[1], input.shape[3]);
            let (across, end) = match interior.contains(&column) {
                true => (0..columns.taps, limit.min(interior.end)),
                false => {
                    (across(column), (column + 1..limit).find(|&next| across(next) != across(column)).unwrap_or(limit))
                }
            };
            let down = rows.taps_inside(row, conv.input_step[0], input.shape[2]);
            (line / rows.positions, row, column, end - column, [down, across])
        };
        let from = [(rows, row, 0), (columns, column, 1)]
            .map(|(axis, position, i)| (position * conv.input_step[i]) as isize + axis.offset(taps[i].start));
        let (y, x) = (rows.origin + row * conv.output_step[0], columns.origin + column * conv.output_step[1]);
        let taps_touch = columns.offset_step as isize * input.strides[3] == (conv.depth * size_of::<f32>()) as isize;
        let joined = if taps_touch { taps[1].len().max(1) } else { 1 };
        Strip {
            pixels: count,
            input: input.pixel(Memory { arena: arenas[0], ..memory }, image, from[0], from[1]),
            output: output.pixel(Memory { arena: arenas[1], ..memory }, image, y as isize, x as isize),
            residual: residual.pixel(memory, image, y as isize, x as isize),
            skipped: (taps[0].start * columns.taps + taps[1].start) * conv.depth,
            runs: [taps[0].len(), if taps_touch { taps[1].len().min(1) } else { taps[1].len() }],
            len: joined * conv.depth,
        }
    }

    unsafe fn run_task(
        &self,
        chunk: &Chunk,
        panels: &[Panel],
        arenas: [*mut u8; 2],
        wanted: Option<Stretch>,
        memory: Memory,
    ) {
        let direct @ Direct { conv, input, output, residual, tile, .. } = &self.direct;
        let (phase, mut strips, mut count) = (&direct.phases[chunk.phase], [MaybeUninit::uninit(); MAX_CHUNK], 0);
        let (mut pixels, [rows, columns]) = (chunk.pixels.clone(), &phase.axes);
        while !pixels.is_empty() {
            pixels.start += strips[count].write(self.strip(chunk.phase, pixels.clone(), arenas, memory)).pixels;
            count += 1;
        }
        // SAFETY: so many were just written.
        let strips = unsafe { strips[..count].assume_init_ref() };
        let [in_x, out_x] = [conv.input_step[1], conv.output_step[1]].map(|step| step as isize);
        let pitches = [in_x * input.strides[3], out_x * output.strides[3], out_x * residual.strides[3]];
        let tap_pitches = [(rows, 2), (columns, 3)].map(|(axis, i)| axis.offset_step as isize * input.strides[i]);
        let products = chunk.pixels.len().div_ceil(tile.pixels) * (phase.rows - 1);
        let pictures = direct.fetched.map(|bytes| {
            let last = strips[count - 1];
            let newest_row = last.input.wrapping_byte_offset((last.runs[0] as isize - 1) * tap_pitches[0]);
            let starts = [newest_row, last.residual, last.output];
            let stretch =
                |i: usize| (starts[i].wrapping_byte_add(last.pixels * bytes[i]).cast(), chunk.pixels.len() * bytes[i]);
            let stretches = (0..3).map(stretch).chain(wanted);
            Lookahead::of_several(stretches, panels.len() * products)
        });
        for panel in panels {
            let (bias, floats) =
                (memory.weights.wrapping_add(direct.weight_start(phase, panel)), phase.rows * panel.vectors * S::LANES);
            let next_weights =
                Lookahead::of_one((bias.wrapping_add(floats).cast(), floats * size_of::<f32>()), products);
            let shared = Shared {
                pitches,
                tap_pitches,
                rows_per_line: columns.taps * conv.depth,
                bias,
                last_lanes: panel.channels.len() - (panel.vectors - 1) * S::LANES,
                finish: direct.finish,
                ahead: pictures.as_ref().unwrap_or(&next_weights),
                fetches_pictures: pictures.is_some(),
                streams_output: self.streams_output,
            };
            let channel = panel.group * conv.width + panel.channels.start;
            for strip in strips {
                let strip = Strip {
                    input: strip.input.wrapping_add(panel.group * conv.depth),
                    output: strip.output.wrapping_add(channel),
                    residual: strip.residual.wrapping_add(channel),
                    ..*strip
                };
                // SAFETY: the strip lies inside the pictures, and the weights are as `Direct` packs them.
                unsafe { strip.run(direct.dot.0, &shared, TileShape { vectors: panel.vectors, ..*tile }) };
            }
        }
        let (Some(rest), [first, .., last] | [first @ last]) = (direct.finish.afterwards, panels) else { return };
        let channels = first.group * conv.width + first.channels.start..last.group * conv.width + last.channels.end;
        let (mut outputs, mut residuals) = ([std::ptr::null_mut(); MAX_CHUNK], [std::ptr::null(); MAX_CHUNK]);
        let all = strips.iter().flat_map(|strip| (0..strip.pixels as isize).map(move |pixel| (strip, pixel)));
        for (slot, (strip, pixel)) in all.enumerate() {
            outputs[slot] = strip.output.wrapping_byte_offset(pixel * pitches[1]);
            residuals[slot] = strip.residual.wrapping_byte_offset(pixel * pitches[2]);
        }
        // SAFETY: these are the elements that were just stored.
        unsafe { epilogue::apply(direct.dot.0, rest, &outputs[..chunk.pixels.len()], &residuals, channels) };
    }
}

impl Strip {
    /// In tiles of nearly equal size.
    #[inline(always)]
    unsafe fn run<S: Simd>(mut self, s: S, shared: &Shared<'_>, tile: TileShape) {
        let tiles = (self.pixels as u32).div_ceil(tile.pixels as u32) as usize;
        let (size, larger) = (self.pixels / tiles, self.pixels % tiles);
        for (size, tiles) in [(size + 1, larger), (size, tiles - larger)] {
            macro_rules! dispatch {
                ($($pixels:literal)*) => {
                    match (size, tile.vectors) {
                        _ if tiles == 0 => {}
                        $(($pixels, 1) => self.sweep::<S, $pixels, 1>(s, shared, tiles),
                          ($pixels, 2) => self.sweep::<S, $pixels, 2>(s, shared, tiles),
                          ($pixels, 3) => self.sweep::<S, $pixels, 3>(s, shared, tiles),
                          ($pixels, 4) => self.sweep::<S, $pixels, 4>(s, shared, tiles),)*
                        _ => unreachable!("`TileShape::ranked` gives no larger tile"),
                    }
                };
            }
            // SAFETY: the sweeps cover each pixel once, and the caller vouches for the pointers.
            unsafe { dispatch!(1 2 3 4 5 6 7 8) }
        }
    }

    /// Computes so many tiles, and moves on past them.
    #[inline(never)]
    unsafe fn sweep<S: Simd, const P: usize, const V: usize>(&mut self, s: S, shared: &Shared<'_>, tiles: usize) {
        if const { !TileShape::fits(P, V, S::ACCUMULATORS) } {
            unreachable!("`TileShape::ranked` gives only tiles that fit in registers");
        } else {
            s.enter(
                #[inline(always)]
                || {
                    let (mut strip, shared) = (*self, *shared);
                    for _ in 0..tiles {
                        // SAFETY: passed on from `run`.
                        unsafe { strip.tile::<S, P, V>(s, &shared) };
                        strip.input = strip.input.wrapping_byte_offset(P as isize * shared.pitches[0]);
                        strip.output = strip.output.wrapping_byte_offset(P as isize * shared.pitches[1]);
                        strip.residual = strip.residual.wrapping_byte_offset(P as isize * shared.pitches[2]);
                    }
                    *self = strip;
                },
            );
        }
    }

    #[inline(always)]
    unsafe fn tile<S: Simd, const P: usize, const V: usize>(&self, s: S, shared: &Shared<'_>) {
        let (Shared { pitches, finish, .. }, mut sums) = (shared, [[s.splat(0.0); V]; P]);
        let (rows, step) = (self.runs[0] * self.runs[1] * self.len, shared.ahead.step);
        let mut ahead = shared.ahead.take(rows);
        // A one-vector tile has no load slot to spare in its loop, so it asks just once for each line.
        if V == 1 && shared.fetches_pictures {
            lookahead::fetch(s, (ahead, rows * step));
        }
        // SAFETY: the runs hold only taps inside the picture, and only the panel's real channels are stored.
        unsafe {
            for v in 0..V {
                let bias = s.load(shared.bias.add(v * S::LANES));
                for p in 0..P {
                    sums[p][v] = bias;
                }
            }
            macro_rules! add_rows {
                ($input:expr, $weights:ident, $rows:expr) => {
                    for k in $rows {
                        let mut row = [s.splat(0.0); V];
                        for v in 0..V {
                            row[v] = s.load($weights.add(v * S::LANES));
                        }
                        for p in 0..P {
                            let x = s.splat(*$input.byte_offset(p as isize * pitches[0]).add(k));
                            for v in 0..V {
                                sums[p][v] = s.mul_add(x, row[v], sums[p][v]);
                            }
                        }
                        $weights = $weights.add(V * S::LANES);
                        if V > 1 {
                            s.prefetch(ahead);
                            ahead = ahead.wrapping_add(step);
                        }
                    }
                };
            }
            // With one vector, finding each pixel for a single product would cost as much as the product.
            let bundled = if V == 1 { self.len / BUNDLE } else { 0 };
            macro_rules! add_run {
                ($input:expr, $weights:ident) => {
                    for bundle in 0..bundled {
                        add_rows!($input.add(bundle * BUNDLE), $weights, 0..BUNDLE);
                    }
                    add_rows!($input, $weights, bundled * BUNDLE..self.len);
                };
            }
            if self.runs == [1, 1] {
                let mut weights = shared.bias.add((1 + self.skipped) * V * S::LANES);
                add_run!(self.input, weights);
            } else {
                for down in 0..self.runs[0] {
                    let mut weights =
                        shared.bias.wrapping_add((1 + self.skipped + down * shared.rows_per_line) * V * S::LANES);
                    let mut input = self.input.wrapping_byte_offset(down as isize * shared.tap_pitches[0]);
                    for _ in 0..self.runs[1] {
                        add_run!(input, weights);
                        input = input.wrapping_byte_offset(shared.tap_pitches[1]);
                    }
                }
            }
            macro_rules! store_pixels {
                ($adds:expr, $last_lanes:expr, $streams:expr, $($p:literal)*) => {{$(
                    if $p < P {
                        let output = self.output.byte_offset($p * pitches[1]);
                        for v in 0..V {
                            let (mut sum, lanes) = (sums[$p % P][v], if v == V - 1 { $last_lanes } else { S::LANES });
                            if $adds {
                                sum = s.add(sum, s.load_first(self.residual.byte_offset($p * pitches[2]).add(v * S::LANES), lanes));
                            }
                            s.store_or_stream(output.add(v * S::LANES), math::clip(s, sum, finish.min, finish.max), lanes, $streams);
                        }
                    }
                )*}};
            }
            // Unrolled by hand: a loop this large is left rolled, which would move the sums to memory.
            match (finish.add_residual, shared.last_lanes == S::LANES) {
                (adds, true) if S::CAN_STREAM && shared.streams_output => {
                    store_pixels!(adds, S::LANES, true, 0 1 2 3 4 5 6 7)
                }
                (false, true) => store_pixels!(false, S::LANES, false, 0 1 2 3 4 5 6 7),
                (true, true) => store_pixels!(true, S::LANES, false, 0 1 2 3 4 5 6 7),
                (adds, false) => store_pixels!(adds, shared.last_lanes, false, 0 1 2 3 4 5 6 7),
            }
        }
    }
}

impl<S: Simd> Kernel for Strips<S> {
    fn tasks(&self) -> usize {
        self.direct.tasks()
    }

    unsafe fn run(&self, task: usize, memory: Memory) {
        let (chunk, panels) = self.direct.task(task);
        // SAFETY: passed on from the caller.
        unsafe { self.run_task(chunk, panels, [memory.arena; 2], None, memory) };
    }

    fn weight_count(&self) -> usize {
        self.direct.weight_count()
    }

    fn pack(&self, packed: &mut [f32]) {
        self.direct.pack(packed);
    }
}
