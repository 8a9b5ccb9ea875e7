//! Ways to compute a convolution that the DLA refuses.
//!
//! The faults are cured in a fixed order: stride, kernel, dilation, padding, and then the buffer. No way brings back
//! an earlier fault, which keeps the search small.

use std::ops::Range;

use tenon_dla_rules::Limits;
use tenon_dla_rules::buffer::{Banks, Demand};
use tenon_ir::{Binary, Op, Pool, PoolKind, ValueId, Window};

use super::filter::{Axis, Filter, whole_tap};
use super::frame::{channels, extended, lanes, reframe};
use super::net::{Made, Net, Way, divisors, is_product_of_steps, ranges};

/// A layer in more parts than this would be of no use to anyone.
const MAX_PARTS: usize = 256;
pub const MAX_LINES: usize = 32;
pub const LINE_BY_LINE: &str = "compute it line by line";

pub fn ways<'a>(net: &Net, x: ValueId, filter: &'a Filter) -> Vec<Way<'a>> {
    let (limits, extents) = (&net.cx.limits, net.extents(x));
    let faulty = |is_faulty: &dyn Fn(Axis, usize) -> bool| (0..2).find(|&it| is_faulty(filter.axes[it], extents[it]));
    let by_taps = |index: usize, most: usize| {
        let what = ["split by kernel rows", "split by kernel columns"][index];
        Way::new(what, move |net| split_taps(net, x, filter, index, most))
    };
    let mut ways = vec![Way::new("drop the taps that read only padding", move |net| trim(net, x, filter))];

    if faulty(&|axis, _| axis.stride > limits.conv_stride).is_some() {
        ways.extend(stride_ways(limits, x, filter));
    } else if let Some(index) = faulty(&|axis, _| axis.kernel > limits.conv_kernel) {
        // One tap less leaves room for the zero that lets a part keep its padding.
        ways.extend([0, 1].map(|spare| by_taps(index, limits.conv_kernel - spare)));
        let strides = filter.axes.map(|axis| axis.stride);
        ways.extend((strides[index] > 1).then(|| in_blocks(x, filter, strides)));
    } else if let Some(index) = faulty(&|axis, _| limits.conv_dilation.is_some_and(|most| axis.dilation > most)) {
        let Axis { kernel, dilation, .. } = filter.axes[index];
        let suits = |factor: &usize| Some(dilation / factor) <= limits.conv_dilation;
        let factor = divisors(dilation).find(suits).filter(|factor| (kernel - 1) * factor < limits.conv_kernel);
        ways.extend(factor.map(|factor| {
            Way::new("lower the dilation, with zeros between the taps", move |net| {
                net.filter(x, &filter.filled(index, factor))
            })
        }));
        ways.push(by_taps(index, 1));
    } else if let Some(index) = faulty(&|axis, extent| allowed_margins(limits, axis, extent) != margins(axis, extent)) {
        ways.push(Way::new("extend the kernel with zeros", move |net| extend(net, x, filter)));
        ways.push(Way::new("pad or crop the input in layers of its own", move |net| frame_input(net, x, filter)));
        ways.push(Way::new("pad or crop the result in layers of its own", move |net| frame_result(net, x, filter)));
        ways.extend((filter.axes[index].dilation > 1).then(|| by_taps(index, 1)));
    } else {
        ways.push(Way::new("split by input channels", move |net| split_channels(net, x, filter)));
        let rows = filter.axes[0].kernel;
        ways.extend((rows > 1).then(|| by_taps(0, 1)));
        ways.extend((rows > 2).then(|| by_taps(0, rows.div_ceil(2))));
        ways.push(Way::new("split by width", move |net| split_width(net, x, filter)));
    }
    ways
}

fn margins(axis: Axis, extent: usize) -> [isize; 2] {
    [axis.before, axis.after(extent)]
}

/// The nearest that a layer can have. It leaves out less than a stride at the far end by itself.
fn allowed_margins(limits: &Limits, axis: Axis, extent: usize) -> [isize; 2] {
    let within = if limits.conv_padding_within_kernel { axis.span() - 1 } else { usize::MAX };
    let most = limits.conv_padding.min(within) as isize;
    [axis.before.clamp(0, most), axis.after(extent).clamp(1 - axis.stride as isize, most)]
}

fn useful_taps(axis: Axis, extent: usize, taps: Range<usize>) -> Option<Range<isize>> {
    let mut useful = taps.filter(|&tap| axis.reads_picture(tap, extent));
    let first = useful.next()?;
    Some(first as isize..useful.next_back().unwrap_or(first) as isize + 1)
}

fn trim(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let extents = net.extents(x);
    let [rows, columns] = [0, 1].map(|it| useful_taps(filter.axes[it], extents[it], 0..filter.axes[it].kernel));
    let (Some(rows), Some(columns)) = (rows, columns) else {
        let zeros = net.place_filter(x, &Filter::new(filter.outputs, 1, extents.map(Axis::point), |_, _, _| 0.0))?;
        return reframe(net, zeros, [0, 0], filter.sizes()).and_then(|y| add_bias(net, y, filter));
    };
    let trimmed = filter.taps(0, rows).taps(1, columns);
    if trimmed.axes == filter.axes { None } else { net.filter(x, &trimmed) }
}

fn split_taps(net: &mut Net, x: ValueId, filter: &Filter, index: usize, most: usize) -> Made {
    let (axis, extent) = (filter.axes[index], net.extents(x)[index]);
    let parts = ranges(axis.kernel, most, 1).into_iter().filter_map(|taps| useful_taps(axis, extent, taps));
    let parts: Vec<_> = parts.map(|taps| filter.taps(index, taps)).collect();
    // The part that is shifted least is the one least likely to need a layer for its bias.
    let biased = (0..parts.len()).min_by_key(|&part| parts[part].axes[index].before.abs())?;
    let term = |(position, part): (usize, Filter)| net.filter(x, &part.with_bias_if(position == biased));
    let terms = parts.into_iter().enumerate().map(term).collect::<Option<_>>()?;
    net.sum(terms)
}

fn stride_ways<'a>(limits: &Limits, x: ValueId, filter: &'a Filter) -> Vec<Way<'a>> {
    let most = limits.conv_stride;
    let factors = |index: usize| match filter.axes[index].stride {
        stride if stride <= most => vec![stride],
        stride => [1].into_iter().chain(divisors(stride).take_while(|&factor| factor <= most)).collect(),
    };
    let (down, across) = (factors(0), factors(1));
    let largest = [down[down.len() - 1], across[across.len() - 1]];
    let mut ways = vec![Way::new("take a smaller stride, and drop the extra results", move |net| {
        let rest = [0, 1].map(|index| filter.axes[index].stride / largest[index]);
        if !rest.iter().all(|&rest| is_product_of_steps(rest, net.cx.limits.pool_stride)) {
            return None;
        }
        let denser = |index: usize| {
            let axis = filter.axes[index];
            Axis { stride: largest[index], size: (axis.size - 1) * rest[index] + 1, ..axis }
        };
        let y = net.filter(x, &filter.with_axes([0, 1].map(denser)))?;
        let window = Window { stride: rest, ..Window::new([1, 1]) };
        net.quietly(|net| net.op(Op::Pool(Pool { kind: PoolKind::Max, window, ceil: false }), &[y]))
    })];
    let blocks = down.iter().flat_map(|&rows| across.iter().map(move |&columns| [rows, columns]));
    let helps = |block: &[usize; 2]| (0..2).any(|index| filter.axes[index].stride > most && block[index] > 1);
    ways.extend(blocks.filter(helps).map(|block| in_blocks(x, filter, block)));
    let awkward = (0..2).find(|&index| !is_product_of_steps(filter.axes[index].stride, limits.pool_stride));
    ways.extend(awkward.map(|index| Way::new(LINE_BY_LINE, move |net| line_by_line(net, x, filter, index))));
    ways
}

/// Strides only multiply, so one with a large prime factor is left to this: each line of the result by itself.
fn line_by_line(net: &mut Net, x: ValueId, filter: &Filter, index: usize) -> Made {
    let (axis, extent) = (Some(filter.axes[index]).filter(|axis| axis.size <= MAX_LINES)?, net.extents(x)[index]);
    let mut terms = Vec::new();
    for line in 0..axis.size {
        let one = Axis { stride: 1, before: axis.before - (line * axis.stride) as isize, size: 1, ..axis };
        if useful_taps(one, extent, 0..axis.kernel).is_some() {
            let y = net.quietly(|net| net.filter(x, &filter.with_axis(index, one).with_bias_if(false)))?;
            let mut before = [0; 2];
            before[index] = line as isize;
            terms.push(reframe(net, y, before, filter.sizes())?);
        }
    }
    net.sum(terms).and_then(|y| add_bias(net, y, filter))
}

/// Moves each block of pixels into channels, which divides the stride and the kernel by the block's sides.
fn in_blocks(x: ValueId, filter: &Filter, block: [usize; 2]) -> Way<'_> {
    Way::new("move blocks of pixels into channels", move |net| {
        let (depth, area, old) = (net.picture(x)[1], block[0] * block[1], filter.axes);
        let axes = [0, 1].map(|index| {
            let (kernel, stride) = (old[index].span().div_ceil(block[index]), old[index].stride / block[index]);
            Axis { kernel, stride, ..Axis::point(old[index].size) }
        });
        let gathering = [0, 1].map(|index| Axis {
            before: old[index].before,
            ..Axis::blocks(block[index], axes[index].reach(axes[index].size) as usize)
        });
        let place = move |channel: usize| [channel % area / block[1], channel % block[1]];
        let gather = Filter::picking(depth * area, depth, gathering, move |output, _, tap| tap == place(output));
        let blocks = net.quietly(|net| net.filter(x, &gather))?;
        let regrouped = filter.with_axes(axes).gathered(move |output, input, tap| {
            let old_tap = |it: usize| {
                whole_tap((tap[it] * block[it] + place(input)[it]) as isize, old[it].dilation, old[it].kernel)
            };
            Some((output, input / area, [old_tap(0)?, old_tap(1)?]))
        });
        net.filter(blocks, &regrouped)
    })
}

/// Splitting the longer kernel by its rows would undo this, so only its channels may be split.
fn extend(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let filter = extended(net, x, filter);
    net.place_filter(x, &filter).or_else(|| split_channels_with(net, x, &filter, Net::place_filter))
}

fn frame_input(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let (extents, mut axes) = (net.extents(x), filter.axes);
    let (mut before, mut size) = ([0; 2], extents);
    for (index, axis) in axes.iter_mut().enumerate() {
        let [kept_before, kept_after] = allowed_margins(&net.cx.limits, *axis, extents[index]);
        before[index] = axis.before - kept_before;
        size[index] = (axis.reach(axis.size) - kept_before - kept_after).try_into().ok()?;
        axis.before = kept_before;
    }
    let framed = reframe(net, x, before, size)?;
    net.filter(framed, &filter.with_axes(axes))
}

/// An output that reads only padding is just the bias, so it need not be computed.
fn frame_result(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    let (extents, mut axes, mut skipped) = (net.extents(x), filter.axes, [0; 2]);
    for (index, axis) in axes.iter_mut().enumerate() {
        let (stride, span, extent) = (axis.stride as isize, axis.span() as isize, extents[index] as isize);
        skipped[index] = match axis.before {
            ..0 => axis.before.div_euclid(stride),
            before => (before - span + stride).div_euclid(stride).max(0),
        };
        axis.before -= skipped[index] * stride;
        let [unpadded, touching] = [span, 1].map(|inside| (extent + axis.before - inside).div_euclid(stride) + 1);
        axis.size = (axis.size as isize - skipped[index]).clamp(unpadded, touching).try_into().ok()?;
    }
    if axes == filter.axes || axes.iter().any(|axis| axis.size == 0) {
        return None;
    }
    let pads =
        (0..2).any(|it| skipped[it] > 0 || (axes[it].size as isize + skipped[it]) < filter.axes[it].size as isize);
    let inner = net.filter(x, &filter.with_axes(axes).with_bias_if(!pads))?;
    let y = reframe(net, inner, skipped, filter.sizes())?;
    if pads { add_bias(net, y, filter) } else { Some(y) }
}

pub fn add_bias(net: &mut Net, y: ValueId, filter: &Filter) -> Made {
    if !filter.has_bias {
        return Some(y);
    }
    let bias = net.constant(&[1, filter.outputs, 1, 1], |output| (filter.bias)(output))?;
    net.binary(Binary::Add, y, bias)
}

pub fn demand(net: &Net, [_, channels, _, width]: [usize; 4], filter: &Filter) -> Demand {
    let (kernel, vertical_dilation) = (filter.axes.map(|axis| axis.kernel), filter.axes[0].dilation);
    Demand { channels, width, kernel, vertical_dilation, precision: net.cx.precision }
}

fn split_channels(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    split_channels_with(net, x, filter, Net::filter)
}

fn split_channels_with(net: &mut Net, x: ValueId, filter: &Filter, add: AddFilter) -> Made {
    let most = demand(net, net.picture(x), filter).most_channels(Banks::strict)?;
    in_bands(net, filter, [net.picture(x)[1], most], &|net, range| channels(net, x, range), add)
}

type AddFilter = fn(&mut Net, ValueId, &Filter) -> Made;

/// Applies a filter to bands of its input's `depth` channels, with at most `most` in each unless a group has more.
pub fn in_bands(
    net: &mut Net,
    filter: &Filter,
    [depth, most]: [usize; 2],
    band: &dyn Fn(&mut Net, Range<usize>) -> Made,
    add: AddFilter,
) -> Made {
    if most >= depth || depth.div_ceil(most) > MAX_PARTS {
        return None;
    }
    let mut parts = Vec::new();
    if filter.groups == 1 {
        for range in ranges(depth, most, lanes(net)) {
            let part = filter.inputs_from(range.start).with_bias_if(range.start == 0);
            parts.push(band(net, range).and_then(|band| add(net, band, &part))?);
        }
        return net.sum(parts);
    }
    let [inputs, outputs] = [depth, filter.outputs].map(|channels| channels / filter.groups);
    for groups in ranges(filter.groups, (most / inputs).max(1), lanes(net).div_ceil(inputs)) {
        let band = band(net, groups.start * inputs..groups.end * inputs)?;
        parts.push(add(net, band, &filter.outputs(groups.start * outputs..groups.end * outputs))?);
    }
    net.concat(parts)
}

/// The DLA concatenates only channels, so the strips are padded to the whole width and added.
fn split_width(net: &mut Net, x: ValueId, filter: &Filter) -> Made {
    const MAX_STRIPS: usize = 8;
    let ([height, width], axis) = (net.extents(x), filter.axes[1]);
    let most = demand(net, net.picture(x), filter).most_width(Banks::strict).filter(|&most| most < width)?;
    let strips = ranges(axis.size, most.checked_sub(axis.span())? / axis.stride + 1, 1);
    if strips.len() > MAX_STRIPS {
        return None;
    }
    let mut terms = Vec::new();
    for outputs in strips {
        let start = (outputs.start * axis.stride) as isize - axis.before;
        let (first, end) = (start.max(0), (start + axis.reach(outputs.len())).min(width as isize));
        let strip = reframe(net, x, [0, -first], [height, (end - first).try_into().ok()?])?;
        let part = filter.with_axis(1, Axis { before: first - start, size: outputs.len(), ..axis });
        let y = net.filter(strip, &part)?;
        terms.push(reframe(net, y, [0, outputs.start as isize], filter.sizes())?);
    }
    net.sum(terms)
}
