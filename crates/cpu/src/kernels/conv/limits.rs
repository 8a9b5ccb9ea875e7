//! How large inputs may be before a sum of several rows' products could leave 16 bits.
//!
//! Inputs are not negative, so by Cauchy and Schwarz such a sum is at most the length of the inputs times that of the
//! weights of one sign. Each word of a lane has a sum of its own, and so a limit of its own.

use std::slice;

use super::{Direct, Part, PhaseLayout};
use crate::kernels::Kernel;
use crate::simd::Simd;
use crate::simd::dot::{RUN_ROWS, Small};

/// For both words, in the energy of [`Simd::exceeds`]. Every row of a run has that run's.
pub(super) type Limit = [i16; 2];

/// A saturated energy exceeds even this.
const HIGHEST: Limit = [i16::MAX - 1; 2];
/// Whole runs and their halves have a table each.
const LENGTHS: [usize; 2] = [RUN_ROWS, RUN_ROWS / 2];
/// So many panels share their tables. More would be quicker to read, but have lower limits.
const PANELS_PER_TABLE: usize = 4;

/// The place of the tables among a kernel's packed weights.
pub(super) struct Limits {
    start: usize,
    rows: usize,
    tables: usize,
}

impl Limits {
    pub fn after<S: Simd>(direct: &Direct<Small<S>>) -> Self {
        let tables = direct.panels.len().div_ceil(PANELS_PER_TABLE) * LENGTHS.len();
        Self { start: direct.weight_count(), rows: direct.rows(), tables }
    }

    pub fn end(&self) -> usize {
        self.start + self.tables * self.rows
    }

    /// From `start`, for one of the `LENGTHS`.
    fn place(&self, length: usize, panel: usize, phase: &PhaseLayout) -> usize {
        (panel / PANELS_PER_TABLE * LENGTHS.len() + length) * self.rows + phase.rows_before
    }

    /// The weights must be packed already.
    pub fn pack<S: Simd>(&self, direct: &Direct<Small<S>>, packed: &mut [f32]) {
        let (weights, tables) = packed.split_at_mut(self.start);
        let tables: &mut [Limit] = bytemuck::cast_slice_mut(tables);
        tables.fill(HIGHEST);
        direct.dot.0.enter(
            #[inline(always)]
            || {
                for phase in &direct.phases {
                    for (index, panel) in direct.panels.iter().enumerate() {
                        let pitch = panel.vectors * S::LANES;
                        let weights = &weights[direct.weight_start(phase, panel) + pitch..];
                        for (length, rows) in LENGTHS.into_iter().enumerate() {
                            lower(
                                &mut tables[self.place(length, index, phase)..][..phase.rows - 1],
                                weights,
                                pitch,
                                rows,
                            );
                        }
                    }
                }
            },
        );
    }

    /// Finds, for each row, the lowest limit among a part's panels: of whole runs, and of halves.
    ///
    /// # Safety
    /// The part's weights must be as packed, and its panels follow one another from `first_panel`.
    #[inline(always)]
    pub unsafe fn gather(&self, part: &Part<'_>, first_panel: usize, lowest: [&mut [Limit]; 2]) {
        let panels = first_panel - first_panel % PANELS_PER_TABLE..first_panel + part.panels.len();
        for (length, lowest) in lowest.into_iter().map(<[Limit]>::as_flattened_mut).enumerate() {
            lowest.fill(i16::MAX);
            for panel in panels.clone().step_by(PANELS_PER_TABLE) {
                let table = part.memory.weights.wrapping_add(self.start + self.place(length, panel, part.phase));
                // SAFETY: `pack` put a limit there for each row.
                let limits = unsafe { slice::from_raw_parts(table.cast::<i16>(), 2 * (part.phase.rows - 1)) };
                lowest.iter_mut().zip(limits).for_each(|(lowest, &limit)| *lowest = limit.min(*lowest));
            }
        }
    }
}

/// Lowers `limits` as a panel's rows of `pitch` elements require, for runs of `rows` rows.
#[inline(always)]
fn lower(limits: &mut [Limit], weights: &[f32], pitch: usize, rows: usize) {
    for (limits, run) in limits.chunks_exact_mut(rows).zip(weights.chunks_exact(rows * pitch)) {
        let mut largest = [0; 2];
        for column in 0..pitch {
            let mut squares = [[0; 2]; 2];
            for row in 0..rows {
                for (index, weight) in bytemuck::cast::<f32, [i8; 4]>(run[row * pitch + column]).into_iter().enumerate()
                {
                    let (above, below) = (i32::from(weight.max(0)), i32::from(weight.min(0)));
                    squares[index / 2][0] += above * above;
                    squares[index / 2][1] += below * below;
                }
            }
            largest = [0, 1].map(|word| largest[word].max(squares[word][0]).max(squares[word][1]));
        }
        let lowest = [0, 1].map(|word| highest_energy(largest[word]).min(limits[0][word].into()) as i16);
        limits.fill(lowest);
    }
}

/// For weights whose squares add up to `squares`.
fn highest_energy(squares: i32) -> i32 {
    // An energy is at least half of the inputs' squares, but for 127.5 at an input of 255. Two of those saturate it.
    (i32::from(i16::MAX).pow(2) / squares.max(1) - 255) / 2
}
