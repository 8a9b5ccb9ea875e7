//! Ways to compute a deconvolution that the DLA refuses, or gets wrong.

use std::rc::Rc;

use tenon_ir::ValueId;

use super::conv::{LINE_BY_LINE, MAX_LINES, add_bias, in_bands};
use super::filter::{Axis, Filter, whole_tap};
use super::frame::{channels, lanes, reframe};
use super::net::{Made, Net, Way, divisors, is_product_of_steps, ranges};

/// Weights that are mostly zeros grow with the square of the channels, so parts of this many can be cheaper.
const SPARSE_BAND: usize = 32;

pub fn ways<'a>(net: &Net, x: ValueId, filter: &'a Filter) -> Vec<Way<'a>> {
    let (limits, strides) = (&net.cx.limits, filter.axes.map(|axis| axis.stride));
    if strides == [1, 1] {
        return vec![Way::new("write it as a convolution", move |net| net.filter(x, &flipped(filter)))];
    }
    if filter.axes.iter().any(|axis| axis.dilation > 1) {
        let dense = filter.filled(0, filter.axes[0].dilation).filled(1, filter.axes[1].dilation);
        return vec![Way::new("fill the gaps of the dilation with zeros", move |net| net.filter(x, &dense))];
    }
    if let Some(index) = (0..2).find(|&index| !is_product_of_steps(strides[index], limits.deconv_stride)) {
        return vec![Way::new(LINE_BY_LINE, move |net| line_by_line(net, x, filter, index))];
    }
    let mut ways = Vec::new();
    let band = limits.deconv_safe_channels.unwrap_or(SPARSE_BAND);
    if filter.outputs > band {
        ways.push(Way::new("split by output channels", move |net| split_outputs(net, x, filter, band)));
        if limits.deconv_safe_channels.is_some() {
            return ways;
        }
    }
    if filter.groups > 1 {
        ways.push(Way::new("join the groups, with zeros between them", move |net| {
            net.filter(x, &ungrouped(filter, net.picture(x)[1]))
        }));
    }
    ways.push(Way::new("extend the kernel with zeros", move |net| even_out(net, x, filter)));
    ways.push(Way::new("leave out the padding, and crop the result", move |net| crop(net, x, filter)));

    let is_tiling = filter.axes.iter().all(|axis| axis.kernel == axis.stride);
    if !is_tiling {
        let what = "compute each phase by a convolution, and interleave them";
        ways.push(Way::new(what, move |net| interleave(net, x, filter, strides)));
    }
    let is_slow = limits.deconv_slow_squares.as_ref().is_some_and(|sizes| is_tiling && sizes.contains(&strides[0]));
    let is_large = |axis: &Axis| axis.kernel > limits.deconv_kernel || axis.stride > limits.deconv_stride;
    if is_slow || filter.axes.iter().any(is_large) {
        let common = |factor: usize| strides.map(|stride| if stride.is_multiple_of(factor) { factor } else { 1 });
        let mut blocks: Vec<_> = strides.iter().flat_map(|&stride| divisors(stride)).map(common).collect();
        blocks.push([strides[0], 1]);
        blocks.sort_unstable();
        blocks.dedup();
        blocks.retain(|&block| block != strides && block != [1, 1]);
        let in_steps = |block| Way::new("enlarge in two steps", move |net| interleave(net, x, filter, block));
        ways.extend(blocks.into_iter().map(in_steps));
    }
    ways
}

/// The convolution that equals a deconvolution of stride 1.
fn flipped(filter: &Filter) -> Filter {
    let axes = filter.axes.map(|axis| Axis { before: axis.span() as isize - 1 - axis.before, ..axis });
    let mut conv = filter.with_axes(axes).gathered(move |output, input, [row, column]| {
        Some((output, input, [axes[0].kernel - 1 - row, axes[1].kernel - 1 - column]))
    });
    conv.geometry.is_transposed = false;
    conv
}

/// Strides only multiply, so one with a large prime factor is left to this: each line of the input by itself.
fn line_by_line(net: &mut Net, x: ValueId, filter: &Filter, index: usize) -> Made {
    let (axis, extents) = (filter.axes[index], Some(net.extents(x)).filter(|it| it[index] <= MAX_LINES)?);
    let spreading =
        filter.with_axis(index, Axis { stride: 1, before: 0, size: axis.span(), ..axis }).with_bias_if(false);
    let mut terms = Vec::new();
    for line in 0..extents[index] {
        let (mut before, mut size, start) = ([0; 2], extents, (line * axis.stride) as isize - axis.before);
        if start >= axis.size as isize || start + axis.span() as isize <= 0 {
            continue;
        }
        (before[index], size[index]) = (-(line as isize), 1);
        let one = reframe(net, x, before, size)?;
        let spread = net.quietly(|net| net.filter(one, &spreading))?;
        before[index] = start;
        terms.push(reframe(net, spread, before, filter.sizes())?);
    }
    net.sum(terms).and_then(|y| add_bias(net, y, filter))
}

fn ungrouped(filter: &Filter, channels: usize) -> Filter {
    let [inputs, outputs] = [channels, filter.outputs].map(|count| count / filter.groups);
    let mut dense = filter.gathered(move |output, input, tap| {
        (input / inputs == output / outputs).then_some((output, input % inputs, tap))
    });
    dense.geometry.groups = 1;
    dense
}

fn split_outputs(net: &mut Net, x: ValueId, filter: &Filter, most: usize) -> Made {
    if filter.groups > 1 {
        let depth = net.picture(x)[1];
        let inputs = (most / (filter.outputs / filter.groups)).max(1) * (depth / filter.groups);
        return in_bands(net, filter, [depth, inputs], &|net, range| channels(net, x, range), Net::filter);
    }
    let bands = ranges(filter.outputs, most, lanes(net));
    let parts = bands.into_iter().map(|outputs| net.filter(x, &filter.outputs(outputs))).collect::<Option<_>>()?;
    net.concat(parts)
}

/// A tap of 0 at either end lengthens the result there, so that as much is cut from both.
fn even_out(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let extents = net.extents(x);
    let even = (0..2).fold(filter.clone(), |even, index| {
        let axis = even.axes[index];
        let excess = axis.before - axis.cut_after(extents[index]);
        even.taps(index, excess.min(0)..axis.kernel as isize + excess.max(0))
    });
    net.place_filter(x, &even)
}

fn crop(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let extents = net.extents(x);
    let whole = (0..2).fold(filter.clone(), |whole, index| {
        let axis = whole.axes[index];
        let longer = whole.taps(index, 0..axis.kernel as isize - axis.cut_after(extents[index]).min(0));
        let size = longer.axes[index].reach(extents[index]) as usize;
        longer.with_axis(index, Axis { before: 0, size, ..longer.axes[index] })
    });
    if whole.axes == filter.axes {
        return None;
    }
    let y = net.filter(x, &whole)?;
    reframe(net, y, filter.axes.map(|axis| -axis.before), filter.sizes())
}

/// Computes each position within a block of the result as a channel, with a smaller stride and kernel. A second
/// deconvolution, whose stride is its kernel, then moves those channels to their pixels.
fn interleave(net: &mut Net, x: ValueId, filter: &Filter, block: [usize; 2]) -> Made {
    let (area, old) = (block[0] * block[1], filter.axes);
    let place = move |channel: usize| [channel % area / block[1], channel % block[1]];
    let axes = [0, 1].map(|index| {
        let (axis, side) = (old[index], block[index] as isize);
        let before = (axis.before + side - 1).div_euclid(side);
        let kernel = ((axis.kernel as isize - 1 - axis.before).div_euclid(side) + before + 1) as usize;
        Axis { kernel, stride: axis.stride / block[index], dilation: 1, before, size: axis.size.div_ceil(block[index]) }
    });
    let mut phases = filter.with_axes(axes).gathered(move |output, input, tap| {
        let old_tap = |it: usize| {
            let offset = (tap[it] as isize - axes[it].before) * block[it] as isize + place(output)[it] as isize;
            whole_tap(offset + old[it].before, 1, old[it].kernel)
        };
        Some((output / area, input, [old_tap(0)?, old_tap(1)?]))
    });
    let bias = Rc::clone(&filter.bias);
    (phases.geometry.outputs, phases.bias) = (filter.outputs * area, Rc::new(move |output| bias(output / area)));
    if phases.outputs > net.cx.limits.extent {
        return None;
    }
    let y = net.filter(x, &if axes.iter().all(|axis| axis.stride == 1) { flipped(&phases) } else { phases })?;
    let spreading = [0, 1].map(|index| Axis::blocks(block[index], old[index].size));
    let is_one = move |output, input: usize, tap| input / area == output && place(input) == tap;
    net.quietly(|net| net.filter(y, &Filter::picking(filter.outputs, 1, spreading, is_one).transposed()))
}
