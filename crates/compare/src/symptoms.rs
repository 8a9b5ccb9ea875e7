//! Says in what way a tensor of real numbers is wrong.

use tenon_ir::{Tensor, count};
use tenon_runtime::Precision;

use crate::Symptom;
use crate::measure::{CHANNELS, COLUMNS, Measure, ROWS, extents, is_defined};

const FP16_MAX: f32 = 65504.0;
/// The FP16 channels in one of a DLA's 32-byte atoms.
pub const ATOM_CHANNELS: usize = 16;

pub struct Evidence<'a> {
    pub measure: &'a Measure,
    pub actual: &'a [f32],
    pub expected: &'a [f32],
    pub shape: &'a [usize],
    pub precision: Precision,
}

/// Such as `0-3, 8`.
fn ranges(positions: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = positions.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    if runs.len() > 12 { format!("{} and more", runs[..12].join(", ")) } else { runs.join(", ") }
}

/// Row-major positions of the element that `source` names for each channel, row and column.
fn rearranged(
    values: &[f32],
    [channels, rows, columns]: [usize; 3],
    source: impl Fn(usize, usize, usize) -> Option<usize>,
) -> Vec<f32> {
    let size = channels * rows * columns;
    let element = |index: usize| {
        let source = source(index % size / (rows * columns), index / columns % rows, index % columns);
        // What has no source is not judged.
        source.map_or(f32::NAN, |source| values[index / size * size + source])
    };
    (0..values.len()).map(element).collect()
}

/// A picture with its channels in reverse order.
pub fn reversed_channels(tensor: &Tensor) -> Vec<f32> {
    let extents @ [channels, rows, columns] = extents(tensor.shape());
    rearranged(&tensor.to_f32(), extents, |c, y, x| Some(((channels - 1 - c) * rows + y) * columns + x))
}

impl Evidence<'_> {
    /// The first that accounts for the whole error, or else where the error lies.
    pub fn describe(&self) -> Vec<Symptom> {
        let whole = [Self::not_finite, Self::constant, Self::scale, Self::layout, Self::channel_order, Self::shift];
        match whole.iter().find_map(|test| test(self)) {
            Some(symptom) => vec![symptom],
            None => [self.channels(), self.border().or_else(|| self.lines(ROWS)).or_else(|| self.lines(COLUMNS))]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    fn pairs(&self) -> impl Iterator<Item = (f32, f32)> {
        self.actual.iter().copied().zip(self.expected.iter().copied()).filter(|(_, expected)| is_defined(*expected))
    }

    fn fits(&self, guess: &[f32]) -> bool {
        self.measure.is_explained_by(self.actual, guess)
    }

    pub fn worst_element(&self) -> Symptom {
        let distance =
            |&at: &usize| if is_defined(self.expected[at]) { (self.actual[at] - self.expected[at]).abs() } else { 0.0 };
        let at = (0..self.actual.len()).max_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0);
        let mut place: Vec<_> = self
            .shape
            .iter()
            .rev()
            .scan(at, |rest, extent| Some(std::mem::replace(rest, *rest / extent) % extent))
            .collect();
        place.reverse();
        let message =
            format!("the worst element, {place:?}, is {:.4e} and should be {:.4e}", self.actual[at], self.expected[at]);
        Symptom::new("element", message)
    }

    fn not_finite(&self) -> Option<Symptom> {
        let nan = self.pairs().filter(|(actual, _)| actual.is_nan()).count();
        let infinite = self.pairs().filter(|(actual, _)| actual.is_infinite()).count();
        // The DLA saturates where a GPU gives infinity.
        let is_clamped = |&(actual, expected): &(f32, f32)| actual.abs() == FP16_MAX && expected.abs() > FP16_MAX;
        let (clamped, peak) = (self.pairs().filter(is_clamped).count(), crate::noise::peak(self.expected));
        let all = count(self.actual.len(), "element");
        if clamped > 0 || (infinite > 0 && self.precision == Precision::Fp16) || (nan + infinite > 0 && peak > FP16_MAX)
        {
            let cause = if peak > FP16_MAX {
                format!("the values should reach {peak:.3e}")
            } else {
                "something inside the step passes it".into()
            };
            let message = format!(
                "FP16 overflows in {} of {all}: its limit is 65504, and {cause}; keep the step in FP32",
                clamped + infinite + nan
            );
            return Some(Symptom::new("overflow", message));
        }
        (nan + infinite > 0).then(|| {
            Symptom::new("nan", format!("of {all} that should be finite, {nan} are NaN and {infinite} infinite"))
        })
    }

    fn constant(&self) -> Option<Symptom> {
        let is_constant = |values: &[f32]| values.iter().all(|value| *value == values[0]);
        (is_constant(self.actual) && !is_constant(self.expected))
            .then(|| Symptom::new("constant", format!("every element is {}", self.actual[0])))
    }

    fn scale(&self) -> Option<Symptom> {
        let sum = |term: fn(f64, f64) -> f64| self.pairs().map(|(a, e)| term(a.into(), e.into())).sum::<f64>();
        let factor = (sum(|a, e| a * e) / sum(|_, e| e * e)) as f32;
        let offset = (sum(|a, e| a - e) / sum(|_, _| 1.0)) as f32;
        let fits = |factor: f32, offset: f32| {
            (factor + offset).is_finite()
                && self.fits(&Vec::from_iter(self.expected.iter().map(|x| x * factor + offset)))
        };
        match self.actual.len() {
            ..4 => None,
            _ if fits(factor, 0.0) => {
                Some(Symptom::new("scale", format!("every element is {factor:.4} times what it should be")))
            }
            _ => fits(1.0, offset).then(|| Symptom::new("offset", format!("every element is off by {offset:.4}"))),
        }
    }

    fn layout(&self) -> Option<Symptom> {
        let extents @ [channels, rows, columns] = extents(self.shape);
        let (plane, place) = (rows * columns, move |c: usize, y: usize, x: usize| (c * rows + y) * columns + x);
        let fits = |source: &dyn Fn(usize) -> usize| {
            self.fits(&rearranged(self.expected, extents, |c, y, x| Some(source(place(c, y, x)))))
        };
        let packed = |lanes: usize| {
            channels.is_multiple_of(lanes)
                && fits(&|at| (at / (plane * lanes) * lanes + at % lanes) * plane + at / lanes % plane)
        };
        let message = if packed(channels) {
            "the values are right, but lie channels-last (NHWC) where NCHW is expected".into()
        } else if let Some(lanes) = [16, 32].into_iter().find(|&lanes| packed(lanes)) {
            format!(
                "the values are right, but lie in the DLA's chw{lanes} layout; give the raw file with --layout chw{lanes}"
            )
        } else if fits(&|at| at / plane * plane + at % rows * columns + at % plane / rows) {
            "the values are right, but rows and columns are swapped".into()
        } else if fits(&|at| at % plane * channels + at / plane) {
            "the values are right, but were read as NHWC when they were NCHW".into()
        } else {
            return None;
        };
        Some(Symptom::new("layout", message))
    }

    fn channel_order(&self) -> Option<Symptom> {
        let extents @ [channels, rows, columns] = extents(self.shape);
        // A few places tell the channels apart, and the whole tensor then confirms the guess.
        let (plane, stride) = (rows * columns, (rows * columns / 64) | 1);
        let distance = |own: usize, other: usize| -> f32 {
            (0..plane)
                .step_by(stride)
                .map(|at| (self.actual[own * plane + at] - self.expected[other * plane + at]).powi(2))
                .sum()
        };
        let nearest = |own: usize| match self.measure.is_wrong_at(CHANNELS, own) {
            true => (0..channels)
                .map(|other| (distance(own, other), other))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map_or(own, |it| it.1),
            false => own,
        };
        let order: Vec<_> = (plane >= 16 && channels <= 2048).then(|| (0..channels).map(nearest).collect())?;
        let positions: Vec<_> = (0..channels).filter(|&channel| order[channel] != channel).collect();
        // Channels that were lost all resemble one that is silent, which is no change of order.
        let mut held: Vec<_> = positions.iter().map(|&channel| order[channel]).collect();
        held.sort_unstable();
        let guess = rearranged(self.expected, extents, |c, y, x| Some((order[c] * rows + y) * columns + x));
        let message = match positions.iter().all(|&channel| order[channel] == channels - 1 - channel) {
            true => "the channels are in reverse order, as between RGB and BGR".into(),
            false => format!(
                "the channels {} are in another order: {} holds {}",
                ranges(&positions),
                positions[0],
                order[positions[0]]
            ),
        };
        (held == positions && self.fits(&guess))
            .then(|| Symptom { positions, ..Symptom::new("channel-order", message) })
    }

    fn shift(&self) -> Option<Symptom> {
        let extents @ [_, rows, columns] = extents(self.shape);
        let shifts = [(1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, 1)];
        let (down, right) = shifts.into_iter().filter(|_| rows.min(columns) >= 4).find(|&(down, right)| {
            self.fits(&rearranged(self.expected, extents, |c, y, x| {
                let (y, x) = (y.checked_add_signed(-down)?, x.checked_add_signed(-right)?);
                (y < rows && x < columns).then_some((c * rows + y) * columns + x)
            }))
        })?;
        let message =
            format!("the picture is moved {down} down and {right} to the right, as by padding on the wrong side");
        Some(Symptom::new("shift", message))
    }

    /// The wrong positions along an axis, and those that are right though they had something to lose. `None` unless
    /// the two differ plainly.
    fn split(&self, axis: usize) -> Option<[Vec<usize>; 2]> {
        let Measure { error, signal, .. } = self.measure;
        let (wrong, mut right): (Vec<_>, Vec<_>) =
            (0..error.along[axis].len()).partition(|&at| self.measure.is_wrong_at(axis, at));
        right.retain(|&at| signal.along[axis][at] > 4.0 * self.measure.allowed_at(axis, at));
        let mean = |positions: &[usize]| {
            positions.iter().map(|&at| error.along[axis][at]).sum::<f64>() / positions.len() as f64
        };
        (mean(&wrong) > 25.0 * mean(&right)).then_some([wrong, right])
    }

    fn channels(&self) -> Option<Symptom> {
        let ([mut positions, right], [channels, rows, columns]) = (self.split(CHANNELS)?, extents(self.shape));
        let is_lost = |&channel: &usize| {
            let plane = &self.actual[channel * rows * columns..][..rows * columns];
            plane.iter().all(|&value| value == if plane.len() > 1 { plane[0] } else { 0.0 })
        };
        let state = if positions.iter().all(is_lost) { "lost: each is constant" } else { "wrong" };
        let is_past_atom = positions[0] >= ATOM_CHANNELS && right.iter().all(|&channel| channel < ATOM_CHANNELS);
        if is_past_atom {
            positions = (ATOM_CHANNELS..channels).collect();
        }
        let message = format!("of {channels} channels, {} are {state}; the others are right", ranges(&positions));
        Some(Symptom { positions, ..Symptom::new("channels", message) })
    }

    fn lines(&self, axis: usize) -> Option<Symptom> {
        let ([positions, _], kind) = (self.split(axis)?, if axis == ROWS { "rows" } else { "columns" });
        let message = format!("of {} {kind}, only {} are wrong", extents(self.shape)[axis], ranges(&positions));
        Some(Symptom { positions, ..Symptom::new(kind, message) })
    }

    fn border(&self) -> Option<Symptom> {
        let [_, rows, columns] = extents(self.shape);
        let width = [1, 2, 3, 4, 8, 16].into_iter().filter(|width| 4 * width <= rows.min(columns)).find(|&width| {
            let is_inside = |at: usize| {
                (width..rows - width).contains(&(at / columns % rows))
                    && (width..columns - width).contains(&(at % columns))
            };
            let inside =
                self.expected.iter().enumerate().map(|(at, &value)| if is_inside(at) { value } else { f32::NAN });
            self.fits(&inside.collect::<Vec<_>>())
        })?;
        let lines = [ROWS, COLUMNS]
            .into_iter()
            .filter_map(|axis| self.lines(axis))
            .map(|lines| format!(" ({})", lines.message));
        let message = format!(
            "only a border of {} is wrong, which points to padding{}",
            count(width, "pixel"),
            lines.collect::<String>()
        );
        Some(Symptom::new("border", message))
    }
}
