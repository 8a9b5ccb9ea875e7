//! Moves elements without changing them: copies, fills, and choices of rows, columns and channels.

use super::filter::{Filter, Tap};
use crate::axis::Axis;
use crate::cube::{Cube, Cut, Run, pieces};
use crate::form::Map;
use crate::hardware::MAX_EXTENT;
use crate::pass::{Pass, Sink};
use crate::program::{Program, Work};

/// Resizing by a ratio such as 5/3 repeats its pattern; longer patterns than this are copied piece by piece.
const MAX_PERIOD: usize = 64;

/// Output positions, and the input positions that they copy, if any.
type Move = (Run, Option<Run>);

/// The fewest evenly spaced runs that make up a map.
fn moves(map: &[Option<usize>]) -> Vec<Move> {
    let with_period = |period: usize| {
        let mut found = Vec::new();
        for first in 0..period {
            let mut start = first;
            while start < map.len() {
                let next = map.get(start + period).copied().flatten();
                let step = next.zip(map[start]).and_then(|(next, own)| next.checked_sub(own)).unwrap_or(1);
                let follows =
                    |(index, from): &(usize, &Option<usize>)| **from == map[start].map(|own| own + index * step);
                let len = map[start..].iter().step_by(period).enumerate().take_while(follows).count();
                found.push((Run { start, step: period, len }, map[start].map(|start| Run { start, step, len })));
                start += len * period;
            }
        }
        found
    };
    (1..=map.len().min(MAX_PERIOD)).map(with_period).min_by_key(Vec::len).unwrap_or_default()
}

/// The one run of input positions that a map names, if it is that simple.
fn as_run(map: &[Option<usize>]) -> Option<Run> {
    match moves(map)[..] {
        [(_, Some(run))] if run.step > 0 || run.len == 1 => Some(run),
        _ => None,
    }
}

impl Program {
    /// Also changes the grid, if the two differ in it.
    pub fn copy(&mut self, source: Cube, result: Cube) {
        let has_ordered_strides =
            |cube: Cube| cube.line >= cube.width * cube.atom && cube.surface >= cube.height * cube.line;
        let suits_bdma = source.shares_grid(result)
            && [source, result].into_iter().all(has_ordered_strides)
            && source.extents().into_iter().all(|extent| extent <= MAX_EXTENT);
        if source == result {
        } else if suits_bdma && self.take_transfer() {
            self.push(Work::Copy { source, result });
        } else {
            let as_bytes = |cube: Cube| if source.shares_grid(result) { Cube { zero: 0, ..cube } } else { cube };
            self.process(as_bytes(source), &Sink { cube: as_bytes(result), pass: Pass::new(self.hardware.is_integer) });
        }
    }

    /// No stride steps along a line. So a picture one pixel wide is copied instead, whose lines are these columns and
    /// whose surfaces are these lines.
    pub fn copy_columns(&mut self, source: Cube, from: Run, result: Cube, to: Run) {
        if from.is_contiguous() && to.is_contiguous() {
            return self.copy(source.along(2, from.range()), result.along(2, to.range()));
        }
        let turned = |cube: Cube, run: Run| Cube {
            offset: cube.offset + run.start * cube.atom,
            channels: cube.surfaces() * cube.height * cube.lanes,
            height: run.len,
            width: 1,
            line: run.step * cube.atom,
            surface: if cube.height == 1 { cube.surface } else { cube.line },
            ..cube
        };
        let lines_continue = |cube: Cube| cube.height == 1 || cube.surface == cube.height * cube.line;
        let size = if lines_continue(source) && lines_continue(result) { source.channels } else { source.lanes };
        for channels in pieces(source.channels, size) {
            self.copy(turned(source.along(0, channels.clone()), from), turned(result.along(0, channels), to));
        }
    }

    /// Gives each pixel of `result` the one that the maps of rows and columns name, or the fill.
    pub fn gather(&mut self, source: Cube, maps: &[Map; 2], fill: f32, result: Cube) {
        let [rows, columns] = [moves(&maps[0]), moves(&maps[1])];
        if rows.len() * columns.len() > 2 * (rows.len() + columns.len()) {
            let every = |extent: usize| (0..extent).map(Some).collect();
            let between = self.scratch_like([source.channels, result.height, source.width], result);
            self.gather(source, &[maps[0].clone(), every(source.width)], fill, between);
            return self.gather(between, &[every(result.height), maps[1].clone()], fill, result);
        }
        for (to_rows, from_rows) in rows {
            let lines = result.cut(&Cut::Rows(to_rows));
            let Some(from_rows) = from_rows else {
                self.fill(fill, lines, (0..lines.width).into());
                continue;
            };
            for &(to, from) in &columns {
                match from {
                    Some(from) => self.copy_columns(source.cut(&Cut::Rows(from_rows)), from, lines, to),
                    None => self.fill(fill, lines, to),
                }
            }
        }
    }

    fn fill(&mut self, number: f32, result: Cube, columns: Run) {
        let line = self.constant_picture(1, [result.lanes, 1, columns.len], result.step, &|_| {
            number + f32::from(result.zero) * result.step
        });
        let source =
            Cube { channels: result.channels, height: result.height, line: 0, surface: 0, zero: result.zero, ..line };
        self.copy_columns(source, (0..columns.len).into(), result, columns);
    }

    /// Chooses channels, rows and columns. Returns a view of `source` where strides can do that, or else `result`.
    pub fn select(&mut self, mut source: Cube, [channels, rows, columns]: &[Map; 3], fill: f32, result: Cube) -> Cube {
        let whole_atoms = as_run(channels).filter(|run| run.is_contiguous() && run.start.is_multiple_of(source.lanes));
        if let Some(run) = whole_atoms {
            source = source.along(0, run.range());
        }
        let view = as_run(rows).zip(as_run(columns).filter(|run| run.is_contiguous()));
        let view = view.map(|(rows, columns)| source.cut(&Cut::Rows(rows)).along(2, columns.range()));
        let pixels = view.filter(|view| !view.is_scattered_pixel()).unwrap_or_else(|| {
            let extents = [source.channels, result.height, result.width];
            let pixels = if whole_atoms.is_some() { result } else { self.scratch_like(extents, result) };
            self.gather(source, &[rows.clone(), columns.clone()], fill, pixels);
            pixels
        });
        if whole_atoms.is_some() {
            return pixels;
        }
        let bias = channels.iter().map(|from| if from.is_some() { 0.0 } else { fill }).collect();
        let sink = Sink { cube: result, pass: Pass::with_bias(self.hardware.is_integer, bias) };
        let reads = |kernel: usize| channels[kernel].map_or(0..0, |channel| channel..channel + 1);
        self.convolve_sparse(pixels, Filter { axes: [Axis::POINT; 2], weight: &|_| 1.0 }, &reads, &sink);
        result
    }

    /// Puts elements in any order with a dense layer, whose outputs are the lanes of all the result's atoms.
    pub fn scramble(&mut self, source: Cube, order: &[usize], extents @ [channels, height, width]: [usize; 3]) -> Cube {
        let (result, pixels) = (self.scratch_like(extents, source), height * width);
        let weight = |[k, c, y, x]: Tap| {
            let (atom, lane) = (k / result.lanes, k % result.lanes);
            let (channel, pixel) = (atom / pixels * result.lanes + lane, atom % pixels);
            f32::from(
                channel < channels && order[channel * pixels + pixel] == (c * source.height + y) * source.width + x,
            )
        };
        let cube = result.packed([result.surfaces() * pixels * result.lanes, 1, 1]);
        let sink = Sink { cube, pass: Pass::with_bias(self.hardware.is_integer, vec![0.0]) };
        self.convolve(
            source,
            Filter { axes: [source.height, source.width].map(Axis::covering), weight: &weight },
            &sink,
        );
        result
    }
}
