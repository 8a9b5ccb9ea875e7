//! Ways to resize a picture where the DLA lacks the layer, its mode or its scale.

use tenon_ir::{Binary, Filter as Sampler, Mapping, Op, Resize, ValueId};
use tenon_runtime::resample::{Sample, samples};

use super::filter::{Axis, Filter};
use super::frame::reframe;
use super::net::{Made, Net, Way, divisors};

pub fn ways(net: &Net, x: ValueId, resize: Resize) -> Vec<Way<'static>> {
    let extents = net.extents(x);
    let tables = [0, 1].map(|axis| samples(&resize, axis, extents[axis]));
    let Some(factors) = whole_factors(resize, extents) else {
        return vec![Way::new("shrink by a convolution", move |net| shrink(net, x, &tables))];
    };
    let is_repeat = |axis: usize| {
        let repeats =
            |(output, sample): (usize, &Sample)| (sample.low, sample.high) == (output / factors[axis], sample.low);
        tables[axis].iter().enumerate().all(repeats)
    };
    if is_repeat(0) && is_repeat(1) {
        return repeat_ways(x, factors);
    }
    if resize.mapping == Mapping::AlignCorners || resize.scale != factors.map(|factor| factor as f32) {
        return Vec::new();
    }
    vec![Way::new("repeat the border, and enlarge by a deconvolution", move |net| spread(net, x, resize, factors))]
}

/// A way that changes the values.
pub fn approximation(net: &Net, x: ValueId, resize: Resize) -> Option<Way<'static>> {
    let scale = whole_factors(resize, net.extents(x))?.map(|factor| factor as f32);
    let filter = if resize.filter == Sampler::Linear { Sampler::Linear } else { Sampler::RoundHalfDown };
    let nearby = Resize { scale, mapping: Mapping::HalfPixel, filter, ..resize };
    Some(Way::new("resize with half-pixel coordinates", move |net| net.op(Op::Resize(nearby), &[x])))
}

fn whole_factors(resize: Resize, extents: [usize; 2]) -> Option<[usize; 2]> {
    let is_whole = (0..2).all(|axis| resize.size[axis].is_multiple_of(extents[axis]));
    is_whole.then(|| [0, 1].map(|axis| resize.size[axis] / extents[axis]))
}

/// The ways to repeat each pixel.
pub fn repeat_ways(x: ValueId, factors: [usize; 2]) -> Vec<Way<'static>> {
    if factors == [1, 1] {
        return vec![Way::new("remove it, as it changes nothing", move |_| Some(x))];
    }
    let sizes = move |net: &Net| [0, 1].map(|axis| net.extents(x)[axis] * factors[axis]);
    vec![
        Way::new("resize to the nearest pixel, in steps if need be", move |net| repeat_in_steps(net, x, factors)),
        Way::new("repeat the pixels by a deconvolution", move |net| {
            let (depth, axes) = (net.picture(x)[1], [0, 1].map(|axis| Axis::blocks(factors[axis], sizes(net)[axis])));
            net.quietly(|net| net.filter(x, &Filter::picking(depth, depth, axes, |_, _, _| true).transposed()))
        }),
        Way::new("spread the one pixel by adding zeros", move |net| {
            let ([_, depth, 1, 1], [height, width]) = (net.picture(x), sizes(net)) else { return None };
            let zeros = net.constant(&[1, depth, height, width], |_| 0.0)?;
            net.place(Op::Binary(Binary::Add), &[x, zeros])
        }),
    ]
}

fn repeat_in_steps(net: &mut Net, mut x: ValueId, mut factors: [usize; 2]) -> Made {
    let most = net.cx.limits.nearest_scale?;
    while factors != [1, 1] {
        let step = factors.map(|factor| divisors(factor).rfind(|&step| step <= most).unwrap_or(1));
        let (size, scale) = ([0, 1].map(|axis| net.extents(x)[axis] * step[axis]), step.map(|step| step as f32));
        let resize = Resize { size, scale, mapping: Mapping::Asymmetric, filter: Sampler::Floor };
        x = net.place(Op::Resize(resize), &[x]).filter(|_| step != [1, 1])?;
        factors = [0, 1].map(|axis| factors[axis] / step[axis]);
    }
    Some(x)
}

fn weight_of(sample: &Sample, input: usize) -> f32 {
    f32::from(sample.low == input) * (1.0 - sample.fraction) + f32::from(sample.high == input) * sample.fraction
}

/// Away from the border, every pixel spreads over the result in the same way. At the border a resize repeats the last
/// pixel, where a deconvolution would read zeros.
fn spread(net: &mut Net, mut x: ValueId, resize: Resize, factors: [usize; 2]) -> Made {
    /// A pixel in the middle of so many reaches no border.
    const PIXELS: usize = 5;
    let model = Resize { size: factors.map(|factor| PIXELS * factor), ..resize };
    let mut axes = resize.size.map(Axis::point);
    let mut kernels = [Vec::new(), Vec::new()];
    for (index, kernel) in kernels.iter_mut().enumerate() {
        let response: Vec<_> = samples(&model, index, PIXELS).iter().map(|it| weight_of(it, PIXELS / 2)).collect();
        let (first, last) = (response.iter().position(|&it| it != 0.0)?, response.iter().rposition(|&it| it != 0.0)?);
        *kernel = response[first..=last].to_vec();
        let (stride, mut before) = (factors[index], (PIXELS / 2 * factors[index]) as isize - first as isize);
        if (kernel.len(), before) != (stride, 0) {
            x = repeat_border(net, x, index)?;
            before += stride as isize;
        }
        axes[index] = Axis { kernel: kernel.len(), stride, before, ..axes[index] };
    }
    let depth = net.picture(x)[1];
    let filter = Filter::new(depth, depth, axes, move |_, _, [row, column]| kernels[0][row] * kernels[1][column]);
    net.quietly(|net| net.filter(x, &filter.transposed()))
}

/// Adds a copy of the first and of the last line. Just outside the picture, that is the sum of the two neighbours.
fn repeat_border(net: &mut Net, x: ValueId, index: usize) -> Made {
    let (depth, mut before, mut size) = (net.picture(x)[1], [0; 2], net.extents(x));
    (before[index], size[index]) = (1, size[index] + 2);
    let padded = reframe(net, x, before, size)?;
    let mut axes = size.map(Axis::point);
    axes[index] = Axis { kernel: 2, dilation: 2, before: 2, ..axes[index] };
    let neighbours = net.quietly(|net| net.filter(x, &Filter::picking(depth, depth, axes, |_, _, _| true)))?;
    let is_border = |row, column| [0, size[index] - 1].contains(&[row, column][index]);
    let border = net.with_map(Binary::Mul, neighbours, |row, column| is_border(row, column).into())?;
    net.binary(Binary::Add, padded, border)
}

/// For a resize whose samples lie a whole number of pixels apart.
fn shrink(net: &mut Net, x: ValueId, tables: &[Vec<Sample>; 2]) -> Made {
    let axis = |table: &[Sample]| {
        let first = table[0];
        let stride = table.get(1).map_or(1, |second| second.low - first.low);
        let at =
            |output: usize| Sample { low: first.low + output * stride, high: first.high + output * stride, ..first };
        let (kernel, before) = (first.high - first.low + 1, -(first.low as isize));
        (stride > 0 && table.iter().copied().eq((0..table.len()).map(at))).then_some(Axis {
            kernel,
            stride,
            before,
            ..Axis::point(table.len())
        })
    };
    let (depth, firsts) = (net.picture(x)[1], [tables[0][0], tables[1][0]]);
    let weight =
        move |_, _, tap: [usize; 2]| (0..2).map(|it| weight_of(&firsts[it], firsts[it].low + tap[it])).product();
    let filter = Filter::new(depth, depth, [axis(&tables[0])?, axis(&tables[1])?], weight);
    net.quietly(|net| net.filter(x, &filter))
}
