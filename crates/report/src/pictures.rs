//! Small pictures of a tensor as expected, as it is, and of the difference.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use tenon::Tensor;
use tenon_ir::format_shape;

const MOST_CHANNELS: usize = 48;
/// Where there are more channels than can be shown, this many of the best stand beside the worst.
const BEST_CHANNELS: usize = 8;
/// For all the channels of one kind of picture.
const MOST_PIXELS: usize = 1 << 17;
const LONGEST_SIDE: usize = 256;
/// A pixel is a shade from 0 to this, or one more for NaN and infinity.
const BRIGHTEST: f32 = 254.0;
/// Of the largest value. In a match the difference is drawn no finer, so that rounding does not look like a fault.
const QUIET_DIFFERENCE: f32 = 0.05;

#[derive(Debug, Serialize)]
pub struct Pictures {
    name: String,
    role: &'static str,
    shape: String,
    /// Of a batch, the one with the largest error.
    item: Option<usize>,
    /// The rows and columns of each picture.
    size: [usize; 2],
    is_shrunk: bool,
    /// The difference that has the strongest colour.
    full_difference: f32,
    /// For every channel, relative to the whole tensor's root mean square.
    errors: Vec<f32>,
    wrong: Vec<usize>,
    channels: Vec<Channel>,
}

#[derive(Debug, Serialize)]
struct Channel {
    index: usize,
    /// The values of the darkest and the brightest shade.
    range: [f32; 2],
    /// In base 64: the expected pixels, the actual ones and the difference.
    pixels: [String; 3],
}

/// Items, channels, rows and columns. Whatever is no stack of pictures becomes one picture.
fn extents(shape: &[usize]) -> [usize; 4] {
    match *shape {
        [items, channels, ref rows @ .., columns] if !rows.is_empty() && shape[2..].iter().any(|&it| it > 1) => {
            [items, channels, rows.iter().product(), columns]
        }
        [items, rows, columns] => [items, 1, rows, columns],
        _ => {
            let count: usize = shape.iter().product();
            let rows = (1..=count.isqrt()).rfind(|&rows| count.is_multiple_of(rows)).unwrap_or(1);
            [1, 1, rows, count / rows]
        }
    }
}

/// Where both are NaN, or the same infinity, they do not differ.
fn difference((&expected, &actual): (&f32, &f32)) -> f32 {
    match actual - expected {
        _ if actual == expected || actual.is_nan() && expected.is_nan() => 0.0,
        difference if difference.is_nan() => f32::INFINITY,
        difference => difference,
    }
}

fn root_mean_square<'a>(values: impl IntoIterator<Item = &'a f32>) -> f32 {
    let (sum, count) =
        values.into_iter().fold((0.0, 0usize), |(sum, count), &x| (sum + f64::from(x).powi(2), count + 1));
    (sum / count.max(1) as f64).sqrt() as f32
}

fn range(values: &[f32]) -> [f32; 2] {
    let finite = || values.iter().copied().filter(|x| x.is_finite());
    [finite().reduce(f32::min), finite().reduce(f32::max)].map(Option::unwrap_or_default)
}

fn peak(values: &[f32]) -> f32 {
    let [low, high] = range(values);
    high.max(-low)
}

/// Covers both, unless the actual values are so far off that the expected ones would be one flat shade.
fn shared_range(expected: &[f32], actual: &[f32]) -> [f32; 2] {
    let ([low, high], other) = (range(expected), range(actual));
    let both = [low.min(other[0]), high.max(other[1])];
    if low < high && both[1] - both[0] > 4.0 * (high - low) { [low, high] } else { both }
}

/// The worst channels and a few of the best, in their order.
fn choose(errors: &[f32]) -> Vec<usize> {
    let mut channels = Vec::from_iter(0..errors.len());
    if errors.len() > MOST_CHANNELS {
        channels.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
        channels.drain(MOST_CHANNELS - BEST_CHANNELS..errors.len() - BEST_CHANNELS);
        channels.sort_unstable();
    }
    channels
}

/// Each pixel stands for a block of a plane.
struct Shrink {
    plane: [usize; 2],
    size: [usize; 2],
}

impl Shrink {
    fn new(plane: [usize; 2], channels: usize) -> Self {
        // A long and narrow plane, such as a list of boxes, keeps all of its short side.
        let sides = plane.map(|side| side.min(LONGEST_SIDE.max(4 * plane[0].min(plane[1]))));
        let factor = ((sides[0] * sides[1]) as f64 / (MOST_PIXELS / channels).min(LONGEST_SIDE.pow(2)) as f64).sqrt();
        Self { plane, size: sides.map(|side| ((side as f64 / factor.max(1.0)) as usize).max(1)) }
    }

    /// `pick` folds a block into its pixel.
    fn draw(&self, values: &[f32], [low, high]: [f32; 2], pick: fn(f32, f32) -> f32) -> String {
        let block = |axis: usize, at: usize| {
            at * self.plane[axis] / self.size[axis]..(at + 1) * self.plane[axis] / self.size[axis]
        };
        let pixel = |at: usize| {
            let (rows, columns) = (block(0, at / self.size[1]), block(1, at % self.size[1]));
            let block = rows.flat_map(|row| &values[row * self.plane[1]..][columns.clone()]);
            match block.copied().reduce(pick).filter(|value| value.is_finite()) {
                Some(_) if low == high => BRIGHTEST as u8 / 2,
                Some(value) => (((value - low) / (high - low)).clamp(0.0, 1.0) * BRIGHTEST).round() as u8,
                None => u8::MAX,
            }
        };
        BASE64_STANDARD.encode(Vec::from_iter((0..self.size[0] * self.size[1]).map(pixel)))
    }
}

impl Pictures {
    /// `None` if the tensors are empty, or differ in shape.
    pub fn new(name: &str, role: &'static str, expected: &Tensor, actual: &Tensor, is_match: bool) -> Option<Self> {
        let shape = Some(expected.shape()).filter(|&shape| shape == actual.shape() && !shape.contains(&0))?;
        let ([items, channels, rows, columns], expected, actual) = (extents(shape), expected.to_f32(), actual.to_f32());
        let (differences, area) = (Vec::from_iter(expected.iter().zip(&*actual).map(difference)), rows * columns);
        let item_errors = differences.chunks(channels * area).map(root_mean_square);
        let (item, _) = item_errors.enumerate().rev().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let [expected, actual, differences] =
            [&*expected, &*actual, &differences].map(|all| &all[item * channels * area..][..channels * area]);

        let signal = root_mean_square(expected.iter().filter(|x| x.is_finite())).max(f32::MIN_POSITIVE);
        let errors: Vec<_> = differences.chunks(area).map(|plane| root_mean_square(plane) / signal).collect();
        let full_difference = peak(differences).max(if is_match { QUIET_DIFFERENCE * peak(expected) } else { 0.0 });
        let chosen = choose(&errors);
        let shrink = Shrink::new([rows, columns], chosen.len());
        let channel = |index: usize| {
            let [expected, actual, differences] = [expected, actual, differences].map(|it| &it[index * area..][..area]);
            let range = shared_range(expected, actual);
            // However much a picture shrinks, one NaN or one wrong element still shows.
            let first = |kept: f32, next: f32| if next.is_finite() { kept } else { next };
            let largest = |kept: f32, next: f32| if next.abs() > kept.abs() { next } else { kept };
            let difference = shrink.draw(differences, [-full_difference, full_difference], largest);
            Channel {
                index,
                range,
                pixels: [shrink.draw(expected, range, first), shrink.draw(actual, range, first), difference],
            }
        };
        Some(Self {
            name: name.into(),
            role,
            shape: format_shape(shape),
            item: (items > 1).then_some(item),
            size: shrink.size,
            is_shrunk: shrink.size != shrink.plane,
            full_difference,
            channels: chosen.into_iter().map(channel).collect(),
            errors,
            wrong: Vec::new(),
        })
    }

    /// One picture of a whole tensor has no channels to mark.
    pub fn with_wrong_channels(self, wrong: &[usize]) -> Self {
        Self { wrong: if self.errors.len() > 1 { wrong.into() } else { Vec::new() }, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pictures(shape: &[usize], spoil: impl Fn(&mut [f32])) -> Option<Pictures> {
        let expected = Vec::from_iter((0..shape.iter().product()).map(|at: usize| (at as f32).sin()));
        let mut actual = expected.clone();
        spoil(&mut actual);
        let [expected, actual] = [expected, actual].map(|values| Tensor::new(shape, values).unwrap());
        Pictures::new("y", "output", &expected, &actual, false)
    }

    #[test]
    fn one_wrong_element_survives_shrinking_and_the_choice_of_channels() {
        let found = pictures(&[2, 70, 90, 90], |values| values[(70 + 61) * 8100 + 4321] += 1.0).unwrap();
        assert_eq!((found.item, found.is_shrunk, found.channels.len()), (Some(1), true, MOST_CHANNELS));
        for Channel { index, pixels, .. } in &found.channels {
            let coloured = BASE64_STANDARD.decode(&pixels[2]).unwrap().into_iter().filter(|&shade| shade != 127);
            assert_eq!(Vec::from_iter(coloured), if *index == 61 { vec![254] } else { Vec::new() });
        }
        assert!(found.channels.iter().any(|channel| channel.index == 61));
    }

    #[test]
    fn any_shape_gives_small_pictures_that_show_a_nan() {
        for shape in [&[][..], &[7], &[1, 1000], &[1, 200_003], &[1, 4420, 2], &[1, 9, 1, 1], &[1, 2, 3, 4, 5]] {
            let found = pictures(shape, |values| *values.last_mut().unwrap() = f32::NAN).unwrap();
            let pixels = BASE64_STANDARD.decode(&found.channels.last().unwrap().pixels[1]).unwrap();
            assert_eq!((pixels.len(), pixels.last()), (found.size[0] * found.size[1], Some(&u8::MAX)), "{shape:?}");
            assert!(pixels.len() * found.channels.len() <= MOST_PIXELS);
        }
        assert!(pictures(&[1, 0, 7], |_| {}).is_none());
    }
}
