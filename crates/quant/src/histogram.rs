//! The magnitudes that a tensor took, in constant memory, and the ways to choose a range from them.

/// At least half of them are in use, since the range is the power of two above the largest magnitude.
const BINS: usize = 8192;
const LEVELS: usize = 128;
/// Thresholds are tried this many bins apart.
const STRIDE: usize = 16;
/// Models write the largest `f32` where they mean infinity.
const MEANT_AS_INFINITE: f32 = 1e30;
/// Anything smaller counts as zero, which keeps every step a normal number.
const NEGLIGIBLE: f32 = 1e-25;

/// How the range of a tensor is chosen. Values beyond it saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Method {
    /// The largest magnitude.
    MinMax,
    /// The magnitude that this percentage of the values do not exceed.
    Percentile(f64),
    /// The range that changes the distribution least, by Kullback-Leibler divergence. It clips at most 0.1% of the values.
    Entropy,
    /// The range with the least squared error.
    #[default]
    Mse,
}

#[derive(Clone, Default)]
pub struct Histogram {
    /// Without the zeros, which every grid holds exactly. Empty until there is another value.
    bins: Vec<u64>,
    zeros: u64,
    range: f32,
    largest: f32,
}

impl Histogram {
    /// The result does not depend on the order in which values are added. Infinities and NaN are left out.
    pub fn add(&mut self, values: &[f32]) {
        let size = |x: &f32| if x.abs() < MEANT_AS_INFINITE && x.abs() >= NEGLIGIBLE { x.abs() } else { 0.0 };
        // Positive floats are ordered as their bits are, and integers vectorise.
        self.largest = f32::from_bits(values.iter().map(|x| size(x).to_bits()).fold(self.largest.to_bits(), u32::max));
        let zeros = values.iter().filter(|x| size(x) == 0.0).count() as u64;
        self.zeros += zeros;
        if self.largest == 0.0 {
            return;
        }
        if self.bins.is_empty() {
            (self.bins, self.range) = (vec![0; BINS], f32::from_bits(self.largest.to_bits() & 0x7f80_0000));
        }
        while self.range <= self.largest {
            self.bins = self.bins.chunks(2).map(|pair| pair[0] + pair[1]).chain([0; BINS / 2]).collect();
            self.range *= 2.0;
        }
        let per_unit = BINS as f32 / self.range;
        // Taking turns between counters keeps a run of equal values from waiting on one.
        let mut counts = vec![[0u32; 4]; BINS];
        values
            .iter()
            .enumerate()
            .for_each(|(turn, x)| counts[(size(x) * per_unit) as u32 as usize % BINS][turn % 4] += 1);
        self.bins.iter_mut().zip(counts).for_each(|(bin, counts)| *bin += counts.map(u64::from).iter().sum::<u64>());
        self.bins[0] -= zeros;
    }

    /// The magnitude that 127 stands for; `None` if there were only zeros.
    pub fn threshold(&self, method: Method) -> Option<f32> {
        let used = self.bins.iter().rposition(|&count| count > 0)? + 1;
        let bins: Vec<_> = self.bins[..used].iter().map(|&count| count as f64).collect();
        let best = |cost: fn(&[f64], usize) -> f64, least: usize| {
            let candidates = (least.max(2 * LEVELS)..=used).rev().step_by(STRIDE).map(|kept| (cost(&bins, kept), kept));
            candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(used, |(_, kept)| kept)
        };
        let percentile = |percent: f64| {
            let mut spare = (bins.iter().sum::<f64>() + self.zeros as f64) * (1.0 - percent / 100.0);
            let is_needed = |count: &f64| {
                spare -= count;
                spare < 0.0
            };
            bins.iter().rposition(is_needed).map_or(used, |last| last + 1)
        };
        let kept = match method {
            Method::MinMax => used,
            Method::Percentile(percent) => percentile(percent),
            // Plain backgrounds leave spikes, which divergence would resolve by clipping whole channels.
            Method::Entropy => best(divergence, percentile(99.9)),
            Method::Mse => best(squared_error, 0),
        };
        Some((kept as f32 * self.range / BINS as f32).min(self.largest))
    }
}

fn squared_error(bins: &[f64], kept: usize) -> f64 {
    let step = kept as f64 / 127.0;
    let clipping = bins[kept..].iter().enumerate().map(|(beyond, count)| count * (beyond as f64 + 0.5).powi(2));
    bins[..kept].iter().sum::<f64>() * step * step / 12.0 + clipping.sum::<f64>()
}

/// Between the first `kept` bins with the clipped values in the last, and those bins evened out within each level.
fn divergence(bins: &[f64], kept: usize) -> f64 {
    let (inside, clipped) = (bins[..kept].iter().sum::<f64>(), bins[kept..].iter().sum::<f64>());
    let mut sum = 0.0;
    for level in 0..LEVELS {
        let part = level * kept / LEVELS..(level + 1) * kept / LEVELS;
        let actual = part
            .clone()
            .map(|bin| bins[bin] + if bin == kept - 1 { clipped } else { 0.0 })
            .filter(|&count| count > 0.0);
        let even = bins[part].iter().sum::<f64>() / actual.clone().count() as f64 / inside;
        sum += actual.map(|count| count / (inside + clipped)).map(|share| share * (share / even).ln()).sum::<f64>();
    }
    if sum.is_nan() { f64::INFINITY } else { sum }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METHODS: [Method; 4] = [Method::MinMax, Method::Percentile(99.0), Method::Entropy, Method::Mse];

    fn laplace(count: usize) -> Vec<f32> {
        let mut random = fastrand::Rng::with_seed(1);
        (0..count).map(|_| (1.0 - random.f32()).ln() * if random.bool() { 1.0 } else { -1.0 }).collect()
    }

    fn of<'a>(parts: impl IntoIterator<Item = &'a [f32]>) -> Histogram {
        let mut histogram = Histogram::default();
        parts.into_iter().for_each(|part| histogram.add(part));
        histogram
    }

    #[test]
    fn thresholds_of_a_laplace_distribution_with_an_outlier() {
        let found = METHODS.map(|method| of([&laplace(2_000_000)[..], &[-30.0]]).threshold(method).unwrap());
        assert_eq!(found[0], 30.0);
        assert!((found[1] - 100f32.ln()).abs() < 0.03, "{found:?}");
        // 2 exp(-t) + (t / 127)^2 / 12 is least at 9.9, and the outlier adds a little.
        assert!((9.5..13.0).contains(&found[3]) && (6.0..16.0).contains(&found[2]), "{found:?}");
    }

    #[test]
    fn the_order_of_samples_changes_nothing() {
        let mut values = laplace(5000);
        values.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
        let (rising, falling) = (of(values.chunks(100)), of(values.chunks(100).rev()));
        assert_eq!(METHODS.map(|method| rising.threshold(method)), METHODS.map(|method| falling.threshold(method)));
    }

    #[test]
    fn zeros_and_infinities_set_no_range() {
        for method in METHODS {
            assert_eq!(of([&[0.0, -0.0, f32::INFINITY, f32::MIN, f32::NAN][..]]).threshold(method), None);
            assert_eq!(of([&[0.0, f32::MIN][..], &[4.0]]).threshold(method), Some(4.0));
        }
    }
}
