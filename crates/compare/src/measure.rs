//! The error of one tensor of real numbers, as a whole and by channel, row and column, against what is allowed.

use tenon_ir::Tensor;

/// Two ways of rounding in the same places give errors of one size, but not the same errors.
pub const NOISE_MARGIN: f64 = 3.0;
/// The error of fewer elements than this varies too much to be judged by itself.
const SMALLEST_REGION: usize = 32;
/// Models write the largest `f32` where they mean infinity, as in an attention mask.
const MEANT_AS_INFINITE: f32 = 1e30;

pub const CHANNELS: usize = 0;
pub const ROWS: usize = 1;
pub const COLUMNS: usize = 2;

/// Any shape as channels, rows and columns, of which there may be several pictures.
pub fn extents(shape: &[usize]) -> [usize; 3] {
    match *shape {
        [_, channels] => [channels, 1, 1],
        [_, channels, ref rows @ .., columns] => [channels, rows.iter().product(), columns],
        _ => [1, 1, shape.iter().product()],
    }
}

/// Mean squares.
#[derive(Clone)]
pub struct Power {
    pub whole: f64,
    pub along: [Vec<f64>; 3],
}

impl Power {
    fn of(values: &[f32], extents: [usize; 3]) -> Self {
        let [mut channels, mut rows, mut columns] = extents.map(|extent| vec![0.0; extent]);
        for (line, values) in values.chunks(extents[COLUMNS].max(1)).enumerate() {
            let mut sum = 0.0;
            for (column, &value) in columns.iter_mut().zip(values) {
                let square = f64::from(value) * f64::from(value);
                (*column, sum) = (*column + square, sum + square);
            }
            channels[line / extents[ROWS] % extents[CHANNELS]] += sum;
            rows[line % extents[ROWS]] += sum;
        }
        let count = values.len().max(1) as f64;
        let mean = |sums: Vec<f64>| sums.iter().map(|sum| sum * sums.len() as f64 / count).collect();
        Self { whole: rows.iter().sum::<f64>() / count, along: [channels, rows, columns].map(mean) }
    }
}

/// What is allowed before any noise is measured.
#[derive(Clone, Copy)]
pub struct Leeway {
    /// Of the relative L2 error.
    pub tolerance: f64,
    /// The root mean square that storing the result may add.
    pub resolution: f64,
    /// The ends of the grid, where the tensor has reached them.
    pub limits: [f32; 2],
}

/// The parts of a concatenation, which can differ widely in size, as boxes in pixels do from scores.
pub struct Parts {
    axis: usize,
    lengths: Vec<usize>,
}

impl Parts {
    /// `None` unless the axis of `shape` is one of those that are judged.
    pub fn new(shape: &[usize], axis: usize, lengths: Vec<usize>) -> Option<Self> {
        let judged = match (axis, shape.len()) {
            (1, _) => CHANNELS,
            (2, 4) => ROWS,
            (_, rank) if axis + 1 == rank => COLUMNS,
            _ => return None,
        };
        (lengths.iter().sum::<usize>() == shape[axis]).then_some(Self { axis: judged, lengths })
    }
}

pub struct Measure {
    leeway: Leeway,
    parts: Option<Parts>,
    extents: [usize; 3],
    count: usize,
    pub error: Power,
    pub signal: Power,
    noise: Power,
    /// For each channel, row and column, as mean squares.
    allowed_along: [Vec<f64>; 3],
}

/// An input may leave a function's domain or FP32's range, which is no fault of the step.
pub fn is_defined(expected: f32) -> bool {
    expected.abs() < MEANT_AS_INFINITE
}

fn differences(actual: &[f32], expected: &[f32], [low, high]: [f32; 2]) -> Vec<f32> {
    let difference = |(&actual, &expected): (&f32, &f32)| match actual - expected.max(low).min(high) {
        _ if !is_defined(expected) => 0.0,
        difference if difference.is_nan() => f32::INFINITY,
        difference => difference,
    };
    actual.iter().zip(expected).map(difference).collect()
}

impl Measure {
    /// The tensors have one shape.
    pub fn new(actual: &Tensor, expected: &Tensor, leeway: Leeway, parts: Option<Parts>) -> Self {
        let (extents, actual, expected) = (extents(expected.shape()), actual.to_f32(), expected.to_f32());
        let error = Power::of(&differences(&actual, &expected, leeway.limits), extents);
        let defined: Vec<_> = expected.iter().map(|&x| if is_defined(x) { x } else { 0.0 }).collect();
        let (signal, noise) = (Power::of(&defined, extents), Power::of(&[], extents));
        let allowed_along = Default::default();
        let mut measure = Self { leeway, parts, extents, count: actual.len(), error, signal, noise, allowed_along };
        measure.allow();
        measure
    }

    fn allow(&mut self) {
        self.allowed_along = std::array::from_fn(|axis| {
            let [signal, noise] = [&self.signal, &self.noise].map(|power| self.shared(power, axis));
            signal.into_iter().zip(noise).map(|(signal, noise)| self.allowance(signal, noise)).collect()
        });
    }

    /// A quiet region shares the rounding of the loud ones in its part.
    fn shared(&self, power: &Power, axis: usize) -> Vec<f64> {
        let (mut rest, whole) = (&power.along[axis][..], [self.extents[axis]]);
        let lengths = self.parts.as_ref().filter(|parts| parts.axis == axis).map_or(&whole[..], |parts| &parts.lengths);
        let raised = |&length: &usize| {
            let part = rest.split_off(..length).unwrap_or_default();
            let mean = part.iter().sum::<f64>() / length as f64;
            part.iter().map(move |own| own.max(mean))
        };
        lengths.iter().flat_map(raised).collect()
    }

    pub fn add_noise(&mut self, noisy: &Tensor, expected: &Tensor) {
        let mut moves = differences(&noisy.to_f32(), &expected.to_f32(), [f32::NEG_INFINITY, f32::INFINITY]);
        moves.iter_mut().filter(|it| !it.is_finite()).for_each(|it| *it = 0.0);
        let drawn = Power::of(&moves, self.extents);
        self.noise.whole = self.noise.whole.max(drawn.whole);
        for (known, drawn) in self.noise.along.iter_mut().flatten().zip(drawn.along.iter().flatten()) {
            *known = known.max(*drawn);
        }
        self.allow();
    }

    fn allowance(&self, signal: f64, noise: f64) -> f64 {
        self.leeway.tolerance.powi(2) * signal + NOISE_MARGIN.powi(2) * noise + self.leeway.resolution.powi(2)
    }

    /// As a mean square.
    fn allowed(&self) -> f64 {
        self.allowance(self.signal.whole, self.noise.whole)
    }

    /// As a mean square.
    pub fn allowed_at(&self, axis: usize, position: usize) -> f64 {
        self.allowed_along[axis][position]
    }

    pub fn is_wrong_at(&self, axis: usize, position: usize) -> bool {
        self.error.along[axis][position] > self.allowed_at(axis, position)
    }

    pub fn passes(&self) -> bool {
        // Among thousands of regions some are unlucky, so each may have twice the error.
        let is_wrong = |axis: usize| {
            let is_far_off = |at: usize| self.error.along[axis][at] > 4.0 * self.allowed_at(axis, at);
            self.count >= SMALLEST_REGION * self.extents[axis] && (0..self.extents[axis]).any(is_far_off)
        };
        self.error.whole <= self.allowed() && !(0..3).any(is_wrong)
    }

    /// The error and what is allowed, relative to the expected tensor.
    pub fn relative(&self) -> [f64; 2] {
        let signal = self.signal.whole.max(self.leeway.resolution.powi(2));
        [self.error.whole, self.allowed()].map(|power| if power == 0.0 { 0.0 } else { (power / signal).sqrt() })
    }

    /// Whether `guess` accounts for the error: it is as near to `actual` as rounding allows, and far nearer than the
    /// expected tensor is.
    pub fn is_explained_by(&self, actual: &[f32], guess: &[f32]) -> bool {
        let left = Power::of(&differences(actual, guess, self.leeway.limits), self.extents).whole;
        left <= self.allowed().max(self.error.whole / 400.0) && left <= self.error.whole / 9.0 && left.is_finite()
    }
}
