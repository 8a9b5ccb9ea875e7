//! Padding, cropping and taking channels, with whatever the target has.

use std::ops::Range;

use tenon_dla_rules::buffer::ATOM_BYTES;
use tenon_ir::{Op, SliceRange, ValueId};

use super::filter::{Axis, Filter};
use super::net::{Made, Net, Way, ranges};

/// The channels that are stored together.
pub fn lanes(net: &Net) -> usize {
    ATOM_BYTES / net.cx.precision.bytes()
}

pub fn channels(net: &mut Net, x: ValueId, range: Range<usize>) -> Made {
    let shape = net.picture(x);
    if range.len() == shape[1] {
        return Some(x);
    }
    let mut ranges = shape.map(|extent| SliceRange::new(0, extent));
    ranges[1] = SliceRange::new(range.start, range.len());
    net.place(Op::Slice { ranges: ranges.into() }, &[x]).or_else(|| {
        let axes = net.extents(x).map(Axis::point);
        net.place_filter(x, &Filter::picking(range.len(), 1, axes, move |to, from, _| from == range.start + to))
    })
}

/// The picture of this size whose corner lies `before` above and to the left of that of `x`. What is new is 0.
pub fn reframe(net: &mut Net, x: ValueId, before: [isize; 2], size: [usize; 2]) -> Made {
    let extents = net.extents(x);
    let margins = [0, 1].map(|axis| [before[axis], size[axis] as isize - before[axis] - extents[axis] as isize]);
    if margins == [[0; 2]; 2] {
        return Some(x);
    }
    if (0..2).any(|axis| kept(margins[axis], extents[axis]) <= 0) {
        return None;
    }
    net.choose(&[Way::new("", |net| by_slicing(net, x, margins)), Way::new("", |net| by_convolutions(net, x, margins))])
}

/// For each axis, what is added before it and after it; negative to crop.
type Margins = [[isize; 2]; 2];

fn kept([before, after]: [isize; 2], extent: usize) -> isize {
    extent as isize + before.min(0) + after.min(0)
}

fn by_slicing(net: &mut Net, mut x: ValueId, margins: Margins) -> Made {
    let (shape, added) = (net.picture(x), margins.map(|sides| sides.map(|side| side.max(0))));
    if added != margins {
        let cut = |axis: usize| {
            SliceRange::new(margins[axis][0].min(0).unsigned_abs(), kept(margins[axis], shape[2 + axis]) as usize)
        };
        let ranges = vec![SliceRange::new(0, shape[0]), SliceRange::new(0, shape[1]), cut(0), cut(1)];
        x = net.place(Op::Slice { ranges }, &[x])?;
    }
    if added == [[0; 2]; 2] {
        return Some(x);
    }
    let [before, after] = [0, 1].map(|side| vec![0, 0, added[0][side] as usize, added[1][side] as usize]);
    net.place(Op::Pad { before, after, value: 0.0 }, &[x]).or_else(|| by_convolutions(net, x, added))
}

/// Each convolution copies one tap, and moves the edges as far as padding, dilation and the buffer allow.
fn by_convolutions(net: &mut Net, mut x: ValueId, mut left: Margins) -> Made {
    while left != [[0; 2]; 2] {
        let mut step = [[0; 2]; 2];
        for axis in [1, 0] {
            let longest = left[axis][0].abs().max(left[axis][1].abs()).min(net.cx.limits.conv_kernel as isize);
            let with = |most: isize| {
                let mut step = step;
                step[axis] = left[axis].map(|side| side.clamp(-most, most));
                step
            };
            let mut steps = (1..=longest).rev().map(with);
            step = steps.find(|&step| net.accepts_filter(x, &mover(net, x, step))).unwrap_or(step);
        }
        if step == [[0; 2]; 2] {
            return in_halves(net, x, left);
        }
        x = net.place_filter(x, &mover(net, x, step))?;
        left = [0, 1].map(|axis| [0, 1].map(|side| left[axis][side] - step[axis][side]));
    }
    Some(x)
}

fn mover(net: &Net, x: ValueId, margins: Margins) -> Filter {
    let (depth, extents) = (net.picture(x)[1], net.extents(x));
    let axes = [0, 1].map(|axis| {
        let [before, after] = margins[axis];
        Axis { before, ..Axis::point((extents[axis] as isize + before + after) as usize) }
    });
    extended(net, x, &Filter::picking(depth, depth, axes, |_, _, _| true))
}

fn in_halves(net: &mut Net, x: ValueId, margins: Margins) -> Made {
    let (depth, lanes) = (net.picture(x)[1], lanes(net));
    if depth <= lanes {
        return None;
    }
    let half = |range| channels(net, x, range).and_then(|part| by_convolutions(net, part, margins));
    let halves =
        ranges(depth, depth.div_ceil(2).next_multiple_of(lanes), lanes).into_iter().map(half).collect::<Option<_>>()?;
    net.concat(halves)
}

/// Adds taps of 0 until a convolution crops nothing, and its padding is less than its span where that is a rule.
pub fn extended(net: &Net, x: ValueId, filter: &Filter) -> Filter {
    let extents = net.extents(x);
    (0..2).fold(filter.clone(), |filter, index| {
        let mut axis = filter.axes[index];
        let after = axis.after(extents[index]);
        let excess = |padding: isize| match net.cx.limits.conv_padding_within_kernel {
            true => padding + 1 - axis.span() as isize,
            false => 0,
        };
        let in_front = excess(after).max(-axis.before).max(0) as usize;
        let behind = excess(axis.before).max(1 - after - axis.stride as isize).max(0) as usize;
        if (in_front, behind) == (0, 0) {
            return filter;
        }
        if axis.kernel == 1 {
            axis.dilation = in_front.max(behind);
        }
        let [in_front, behind] = [in_front, behind].map(|pixels| pixels.div_ceil(axis.dilation) as isize);
        filter.with_axis(index, axis).taps(index, -in_front..axis.kernel as isize + behind)
    })
}
