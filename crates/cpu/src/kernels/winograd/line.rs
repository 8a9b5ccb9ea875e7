//! Winograd's minimal filtering along one axis: `outputs` results of a filter with `taps` weights cost one product at
//! each of `outputs + taps - 1` points, and not `outputs * taps` products.
//!
//! The points are 0, pairs `+a` and `-a`, and infinity. A pair shares its even and odd terms.

use crate::simd::Simd;

pub(super) const MAX_POINTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Line {
    pub outputs: usize,
    pub taps: usize,
}

/// Evaluates `$body` with the points and outputs of a line as constants.
macro_rules! with_sizes {
    ($line:expr, |$points:ident, $outputs:ident| $body:expr) => {
        with_sizes!($line, $points, $outputs, $body, (1, 1) (4, 2) (6, 4) (8, 6) (6, 2) (8, 4) (8, 2))
    };
    ($line:expr, $points:ident, $outputs:ident, $body:expr, $(($p:literal, $o:literal))*) => {
        match ($line.points(), $line.outputs) {
            $(($p, $o) => {
                const $points: usize = $p;
                const $outputs: usize = $o;
                $body
            })*
            _ => unreachable!("`Line::all` gives no other"),
        }
    };
}

/// Evaluates `$body` with the points of a line as a constant.
macro_rules! with_points {
    ($line:expr, |$points:ident| $body:expr) => { with_points!($line, $points, $body, 1 4 6 8) };
    ($line:expr, $points:ident, $body:expr, $($p:literal)*) => {
        match $line.points() {
            $($p => {
                const $points: usize = $p;
                $body
            })*
            _ => unreachable!("`Line::all` gives no other"),
        }
    };
}
pub(super) use {with_points, with_sizes};

impl Line {
    /// The ways to filter with this many taps. One tap needs no transform.
    pub fn all(taps: usize) -> impl Iterator<Item = Self> {
        let outputs: &[usize] = match taps {
            1 => &[1],
            3 => &[2, 4, 6],
            5 => &[2, 4],
            7 => &[2],
            _ => &[],
        };
        outputs.iter().map(move |&outputs| Self { outputs, taps })
    }

    pub fn points(self) -> usize {
        self.outputs + self.taps - 1
    }

    /// For each point, the share of each tap in the weight there.
    pub fn weight_factors(self) -> Vec<Vec<f32>> {
        let Basis { pairs, whole, .. } = basis(self.points());
        let pairs = &pairs[..self.points().saturating_sub(2) / 2];
        let powers = |x: f64, divisor: f64| (0..self.taps).map(|tap| (x.powi(tap as i32) / divisor) as f32).collect();
        let mut factors = vec![powers(0.0, whole[0].into())];
        for a in pairs.iter().map(|&a| f64::from(a)) {
            let others = pairs.iter().map(|&b| a * a - f64::from(b * b)).filter(|&distance| distance != 0.0);
            let divisor = 2.0 * a * a * others.product::<f64>();
            factors.extend([a, -a].map(|x| powers(x, divisor)));
        }
        factors.push((0..self.taps).map(|tap| f32::from(tap + 1 == self.taps)).collect());
        factors.truncate(self.points());
        factors
    }
}

/// Polynomials in the square of `x`, from the lowest power up. Each highest coefficient is 1.
struct Basis {
    pairs: [f32; 3],
    /// Zero at every pair.
    whole: [f32; 4],
    /// Zero at every pair but one.
    without: [[f32; 4]; 3],
}

const fn basis(points: usize) -> Basis {
    // Pairs that are near reciprocals keep the powers near 1: six points then round a third as much as with 1 and 2.
    let (pairs, count) = match points {
        1 => ([0.0; 3], 0),
        4 => ([1.0, 0.0, 0.0], 1),
        6 => ([0.625, 1.5, 0.0], 2),
        _ => ([1.0, 0.5, 2.0], 3),
    };
    let without = [product(pairs, count, 0), product(pairs, count, 1), product(pairs, count, 2)];
    Basis { pairs, whole: product(pairs, count, usize::MAX), without }
}

const fn product(pairs: [f32; 3], count: usize, skipped: usize) -> [f32; 4] {
    let (mut c, mut pair) = ([1.0, 0.0, 0.0, 0.0], 0);
    while pair < count {
        let root = pairs[pair] * pairs[pair];
        if pair != skipped {
            c = [-root * c[0], c[0] - root * c[1], c[1] - root * c[2], c[2] - root * c[3]];
        }
        pair += 1;
    }
    c
}

/// The sum of `terms` inputs, every second one from `first` on, each times its coefficient.
#[inline(always)]
fn alternate<S: Simd>(s: S, inputs: &[S::Vector], first: usize, terms: usize, coefficients: [f32; 4]) -> S::Vector {
    let mut sum = inputs[first + 2 * (terms - 1)];
    for term in 0..terms - 1 {
        sum = s.mul_add(inputs[first + 2 * term], s.splat(coefficients[term]), sum);
    }
    sum
}

/// From neighbouring inputs to the values at the points.
#[inline(always)]
pub(super) fn spread<S: Simd, const POINTS: usize>(s: S, inputs: [S::Vector; POINTS]) -> [S::Vector; POINTS] {
    let (basis, terms, mut values) = (const { basis(POINTS) }, POINTS / 2, inputs);
    if POINTS > 1 {
        values[0] = alternate(s, &inputs, 0, terms, basis.whole);
        values[POINTS - 1] = alternate(s, &inputs, 1, terms, basis.whole);
        for pair in 0..terms - 1 {
            let even = alternate(s, &inputs, 2, terms - 1, basis.without[pair]);
            let odd = alternate(s, &inputs, 1, terms - 1, basis.without[pair]);
            values[1 + 2 * pair] = s.mul_add(odd, s.splat(basis.pairs[pair]), even);
            values[2 + 2 * pair] = s.mul_add(odd, s.splat(-basis.pairs[pair]), even);
        }
    }
    values
}

/// From the products at the points to neighbouring outputs.
#[inline(always)]
pub(super) fn collect<S: Simd, const POINTS: usize, const OUTPUTS: usize>(
    s: S,
    products: [S::Vector; POINTS],
) -> [S::Vector; OUTPUTS] {
    let mut outputs = [products[POINTS - 1]; OUTPUTS];
    outputs[0] = products[0];
    for pair in 0..POINTS.saturating_sub(2) / 2 {
        let (plus, minus) = (products[1 + 2 * pair], products[2 + 2 * pair]);
        let (by_parity, mut power) = ([s.add(plus, minus), s.sub(plus, minus)], 1.0);
        for i in 0..OUTPUTS {
            // Only the first output has a term from 0, and only the last from infinity.
            outputs[i] = match pair == 0 && i != 0 && i != OUTPUTS - 1 {
                true => s.mul(by_parity[i % 2], s.splat(power)),
                false => s.mul_add(by_parity[i % 2], s.splat(power), outputs[i]),
            };
            power *= const { basis(POINTS) }.pairs[pair];
        }
    }
    outputs
}
