//! Finds a task's inputs that may overflow a sum of 16 bits, and works out what its products will lose there.

use std::mem::MaybeUninit;
use std::slice;

use super::limits::{Limit, Limits};
use super::{MAX_CHUNK, Part};
use crate::simd::Simd;
use crate::simd::dot::RUN_ROWS;

/// If more than one in so many needs mending, shorter sums are faster.
const RARITY: usize = 12;
const MAX_LISTED: usize = 4096;
const HALF_ROWS: usize = RUN_ROWS / 2;
/// The pixels that are searched together.
const ABREAST: usize = 4;

/// Some of a pixel's inputs, and the first row of weights that they meet.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Large {
    pixel: u32,
    row: u32,
    inputs: *const f32,
}

impl Large {
    #[inline(always)]
    fn after(self, rows: usize) -> Self {
        Self { row: self.row + rows as u32, inputs: self.inputs.wrapping_add(rows), ..self }
    }
}

struct List<'a> {
    room: &'a mut [MaybeUninit<Large>],
    len: usize,
}

impl List<'_> {
    /// Adds an entry for each bit that is set, if there is room.
    #[inline(always)]
    fn add(&mut self, mut bits: u32, entry: impl Fn(usize) -> Large) -> Option<()> {
        while bits != 0 {
            self.room.get_mut(self.len)?.write(entry(bits.trailing_zeros() as usize));
            (self.len, bits) = (self.len + 1, bits & (bits - 1));
        }
        Some(())
    }

    #[inline(always)]
    fn entries(&mut self) -> &mut [Large] {
        // SAFETY: `add` has written so many.
        unsafe { self.room[..self.len].assume_init_mut() }
    }
}

/// Works in the thread's own scratch.
pub(super) struct Search<'a, S> {
    s: S,
    part: &'a Part<'a>,
    /// As long as any tap.
    zeros: &'a [f32],
    runs: List<'a>,
    halves: List<'a>,
    pairs: List<'a>,
    /// Room for two limits and a count in each row.
    tables: &'a mut [Limit],
}

impl<'a, S: Simd> Search<'a, S> {
    pub fn scratch_floats(rows: usize) -> usize {
        3 * (MAX_LISTED * size_of::<Large>() / size_of::<f32>() + rows)
    }

    /// # Safety
    /// The part must be valid for its tiles, and nothing else may use its `scratch_floats`.
    #[inline(always)]
    pub unsafe fn new(s: S, part: &'a Part<'a>, zeros: &'a [f32]) -> Self {
        let (rows, lists) = (part.phase.rows - 1, part.memory.own.cast::<MaybeUninit<Large>>());
        let list = |index: usize, share: usize| {
            let most = MAX_LISTED.min(part.pixels.inputs.len() * rows / share);
            // SAFETY: the scratch starts with three lists, which need no more alignment than floats.
            List { room: unsafe { slice::from_raw_parts_mut(lists.add(index * MAX_LISTED), most) }, len: 0 }
        };
        // SAFETY: the tables follow them.
        let tables = unsafe { slice::from_raw_parts_mut(lists.add(3 * MAX_LISTED).cast(), 3 * rows) };
        let (runs, halves, pairs) = (list(0, 2 * RUN_ROWS), list(1, HALF_ROWS * RARITY), list(2, RARITY));
        Self { s, part, zeros, runs, halves, pairs, tables }
    }

    /// The losses of single rows, unless there are too many.
    #[inline(always)]
    pub fn in_pairs(&mut self) -> Option<Losses<'_>> {
        let (s, pairs) = (self.s, &mut self.pairs);
        pairs.len = 0;
        walk(
            s,
            self.part,
            self.zeros,
            #[inline(always)]
            |starts, rows, x, _| {
                for pixel in 0..ABREAST {
                    pairs.add(s.may_saturate(x[pixel]), |lane| starts[pixel].after(rows + lane))?;
                }
                Some(())
            },
        )?;
        Some(Losses { runs: &[], halves: &[], pairs: pairs.entries() })
    }

    /// Which runs to halve, and the losses then, unless there are too many.
    ///
    /// # Safety
    /// As for [`Limits::gather`], and every segment must consist of whole runs.
    #[inline(always)]
    pub unsafe fn in_runs(&mut self, limits: &Limits, first_panel: usize) -> Option<(Losses<'_>, &[bool])> {
        let Self { s, part, zeros, ref mut runs, ref mut halves, ref mut pairs, ref mut tables } = *self;
        let (rows, pixels) = (part.phase.rows - 1, part.pixels.inputs.len());
        let (of_runs, rest) = tables.split_at_mut(rows);
        let (of_halves, rest) = rest.split_at_mut(rows);
        // SAFETY: passed on from the caller.
        unsafe { limits.gather(part, first_panel, [of_runs, of_halves]) };
        walk(
            s,
            part,
            zeros,
            #[inline(always)]
            |starts, rows, x, lanes| {
                // SAFETY: every row has a limit.
                let limits = unsafe { s.load_first(of_runs.as_ptr().add(starts[0].row as usize + rows).cast(), lanes) };
                runs.add(s.exceeds(x, limits), |bit| starts[bit % ABREAST].after(rows + bit / ABREAST * RUN_ROWS))
            },
        )?;

        let counts = &mut bytemuck::cast_slice_mut::<_, u8>(rest)[..rows / RUN_ROWS];
        const { assert!(MAX_CHUNK <= u8::MAX as usize) };
        counts.fill(0);
        runs.entries().iter().for_each(|run| counts[run.row as usize / RUN_ROWS] += 1);
        counts.iter_mut().for_each(|count| *count = u8::from(usize::from(*count) * RARITY > pixels));
        let halved: &[bool] = bytemuck::checked::cast_slice(counts);

        // Only within a run that exceeds its limit can a half wrap around, or a pair saturate.
        let (runs, mut kept, zero) = (runs.entries(), 0, s.splat(0.0));
        for index in 0..runs.len() {
            let (run, row) = (runs[index], runs[index].row as usize);
            // SAFETY: these are the run's own inputs and limits.
            unsafe {
                pairs.add(s.may_saturate(s.load_first(run.inputs, RUN_ROWS)), |lane| run.after(lane))?;
                if halved[row / RUN_ROWS] {
                    let x = [
                        s.load_first(run.inputs, HALF_ROWS),
                        s.load_first(run.inputs.add(HALF_ROWS), HALF_ROWS),
                        zero,
                        zero,
                    ];
                    // The middle rows have one limit of each half.
                    let limits = s.load_first(of_halves.as_ptr().add(row + HALF_ROWS - 1).cast(), 2);
                    halves.add(s.exceeds(x, limits), |half| run.after(half * HALF_ROWS))?;
                } else {
                    (runs[kept], kept) = (run, kept + 1);
                }
            }
        }
        Some((Losses { runs: &runs[..kept], halves: halves.entries(), pairs: pairs.entries() }, halved))
    }
}

/// Shows `look` every vector of a part's inputs, for several pixels at a time: where their segment starts, the rows
/// since then, the elements, and how many there are. Padding and missing pixels hold 0.
#[inline(always)]
fn walk<S: Simd>(
    s: S,
    Part { phase, pixels, .. }: &Part<'_>,
    zeros: &[f32],
    mut look: impl FnMut(&[Large; ABREAST], usize, [S::Vector; ABREAST], usize) -> Option<()>,
) -> Option<()> {
    for (group, at_edge) in pixels.at_edge.chunks(ABREAST).enumerate() {
        let (is_plain, mut row) = (at_edge == [false; ABREAST], 0);
        for segment in phase.blocks.iter().flat_map(|block| if is_plain { &block.runs } else { &block.taps }) {
            let starts: [_; ABREAST] = std::array::from_fn(|index| {
                let pixel = group * ABREAST + index;
                let is_read = at_edge.get(index).is_some_and(|at_edge| !at_edge || pixels.is_inside(pixel, segment));
                let inputs =
                    if is_read { pixels.inputs[pixel].wrapping_byte_offset(segment.offset) } else { zeros.as_ptr() };
                Large { pixel: pixel as u32, row, inputs }
            });
            macro_rules! look_at {
                ($rows:expr, $lanes:expr) => {
                    let mut x = [s.splat(0.0); ABREAST];
                    for (start, x) in starts.iter().zip(&mut x) {
                        // SAFETY: a tile reads these same elements.
                        *x = unsafe { s.load_first(start.inputs.add($rows), $lanes) };
                    }
                    look(&starts, $rows, x, $lanes)?;
                };
            }
            let rest = segment.len % S::LANES;
            for vector in 0..segment.len / S::LANES {
                look_at!(vector * S::LANES, S::LANES);
            }
            if rest > 0 {
                look_at!(segment.len - rest, rest);
            }
            row += segment.len as u32;
        }
    }
    Some(())
}

/// Where words may wrap around, and where pairs may saturate.
pub(super) struct Losses<'a> {
    runs: &'a [Large],
    halves: &'a [Large],
    pairs: &'a [Large],
}

impl Losses<'_> {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.halves.is_empty() && self.pairs.is_empty()
    }

    /// Adds them to a row of `sums` for each pixel.
    ///
    /// # Safety
    /// The weights must be a panel's, whose rows have so many vectors.
    #[inline(never)]
    pub unsafe fn mend<S: Simd>(&self, s: S, vectors: usize, weights: *const f32, sums: *mut f32) {
        let pitch = vectors * S::LANES;
        s.enter(
            #[inline(always)]
            // SAFETY: the lists name only the part's pixels, their inputs, and rows of weights.
            || unsafe {
                for (weights, sums) in
                    (0..pitch).step_by(S::LANES).map(|column| (weights.add(column), sums.add(column)))
                {
                    if const { S::HAS_NARROW_SUMS } {
                        mend_words::<S, RUN_ROWS>(s, self.runs, weights, sums, pitch);
                        mend_words::<S, HALF_ROWS>(s, self.halves, weights, sums, pitch);
                    }
                    for pair in self.pairs {
                        let (x, w) =
                            (s.splat(pair.inputs.read_unaligned()), s.load(weights.add(pair.row as usize * pitch)));
                        let to = sums.add(pair.pixel as usize * pitch);
                        s.store(to, s.sub_integers(s.dot_widened(x, w, s.load(to)), s.dot_small(x, w, s.splat(0.0))));
                    }
                }
            },
        );
    }
}

/// Adds to a column of sums what is lost where the words of `ROWS` rows are widened together, and not one by one.
#[inline(always)]
unsafe fn mend_words<S: Simd, const ROWS: usize>(
    s: S,
    list: &[Large],
    weights: *const f32,
    sums: *mut f32,
    pitch: usize,
) {
    for large in list {
        // SAFETY: passed on from the caller.
        unsafe {
            let (to, weights) = (sums.add(large.pixel as usize * pitch), weights.add(large.row as usize * pitch));
            let (mut sum, mut words) = (s.load(to), s.splat(0.0));
            for row in 0..ROWS {
                let products =
                    s.byte_pairs(s.splat(large.inputs.add(row).read_unaligned()), s.load(weights.add(row * pitch)));
                (sum, words) = (s.add_widened(products, sum), s.add_words(words, products));
            }
            s.store(to, s.sub_integers(sum, s.add_widened(words, s.splat(0.0))));
        }
    }
}
