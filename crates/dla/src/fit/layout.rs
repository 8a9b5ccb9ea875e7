//! Ways to slice, gather, pad, expand, reshape and accumulate a picture with convolutions of fixed weights.

use std::collections::BTreeSet;
use std::rc::Rc;

use tenon_ir::{Binary, Op, SliceRange, ValueId};

use super::filter::{Axis, Filter};
use super::frame::reframe;
use super::net::{Made, Net, Way};
use super::resize::repeat_ways;

pub fn ways(net: &Net, op: &Op, inputs: &[ValueId]) -> Vec<Way<'static>> {
    let x = inputs[0];
    let quiet = |what, build: Box<dyn Fn(&mut Net) -> Made>| vec![Way::new(what, move |net| net.quietly(&build))];
    match op.clone() {
        Op::Concat { .. } if inputs.len() == 1 => vec![Way::new("remove it, as it changes nothing", move |_| Some(x))],
        Op::Slice { ranges } => quiet("select by a convolution", Box::new(move |net| slice(net, x, &ranges))),
        Op::Pad { before, after, value } => {
            quiet("pad by a convolution", Box::new(move |net| pad(net, x, &before, &after, value)))
        }
        Op::Gather { axis: axis @ 1.. } => {
            let Some(indices) = net.graph.constant(inputs[1]).filter(|it| it.shape().len() == 1) else {
                return Vec::new();
            };
            let extent = net.picture(x)[axis] as i128;
            let sources: Rc<[_]> = indices.scalars().map(|index| index.int().rem_euclid(extent) as usize).collect();
            match axis {
                1 => quiet("select by a convolution", Box::new(move |net| pick_channels(net, x, Rc::clone(&sources)))),
                _ => quiet("add masked, shifted copies", Box::new(move |net| pick_lines(net, x, axis - 2, &sources))),
            }
        }
        Op::CumulativeSum { axis: 1 } => {
            let sums = Filter::picking(net.picture(x)[1], 1, net.extents(x).map(Axis::point), |to, from, _| from <= to);
            quiet("sum the channels by a convolution", Box::new(move |net| net.filter(x, &sums)))
        }
        Op::Expand { shape } => quiet("repeat by fixed weights", Box::new(move |net| expand(net, x, &shape))),
        Op::Reshape { shape } => quiet("reshape by fixed weights", Box::new(move |net| reshape(net, x, &shape))),
        _ => Vec::new(),
    }
}

fn slice(net: &mut Net, x: ValueId, ranges: &[SliceRange]) -> Made {
    let ([batch, depth, ..], &[pictures, channels, rows, columns]) = (net.picture(x), ranges) else { return None };
    let axis = |range: SliceRange| {
        let stride = if range.len == 1 { 1 } else { usize::try_from(range.step).ok().filter(|&step| step > 0)? };
        Some(Axis { stride, before: -(range.start as isize), ..Axis::point(range.len) })
    };
    let axes = [axis(rows)?, axis(columns)?];
    if pictures.len != batch || (batch > 1 && pictures.step != 1) || ranges.iter().any(|range| range.len == 0) {
        return None;
    }
    if channels != SliceRange::new(0, depth) {
        let is_one =
            move |to: usize, from: usize, _| from as isize == channels.start as isize + to as isize * channels.step;
        return net.filter(x, &Filter::picking(channels.len, 1, axes, is_one));
    }
    match axes.map(|axis| axis.stride) {
        [1, 1] => reframe(net, x, axes.map(|axis| axis.before), axes.map(|axis| axis.size)),
        _ => net.filter(x, &Filter::picking(depth, depth, axes, |_, _, _| true)),
    }
}

fn pad(net: &mut Net, x: ValueId, before: &[usize], after: &[usize], value: f32) -> Made {
    let shape = net.picture(x);
    let [batch, depth, height, width] = [0, 1, 2, 3].map(|axis| before[axis] + shape[axis] + after[axis]);
    if batch != shape[0] || !value.is_finite() {
        return None;
    }
    let mut y = reframe(net, x, [before[2] as isize, before[3] as isize], [height, width])?;
    if depth != shape[1] {
        let (first, axes) = (before[1], [height, width].map(Axis::point));
        y = net.filter(y, &Filter::picking(depth, 1, axes, move |to, from, _| to == first + from))?;
    }
    if value == 0.0 {
        return Some(y);
    }
    let is_inside = |axis: usize, position: usize| (before[axis]..before[axis] + shape[axis]).contains(&position);
    let border = net.constant(&[1, depth, height, width], |i| {
        let is_old = is_inside(1, i / width / height) && is_inside(2, i / width % height) && is_inside(3, i % width);
        if is_old { 0.0 } else { value }
    })?;
    net.binary(Binary::Add, y, border)
}

fn pick_channels(net: &mut Net, x: ValueId, sources: Rc<[usize]>) -> Made {
    let axes = net.extents(x).map(Axis::point);
    net.filter(x, &Filter::picking(sources.len(), 1, axes, move |to, from, _| sources[to] == from))
}

/// Padding by reflection or repetition takes most lines from one distance away, and each of the others from its own.
fn pick_lines(net: &mut Net, x: ValueId, axis: usize, sources: &[usize]) -> Made {
    const MAX_SHIFTS: usize = 17;
    let shift = |line: usize| line as isize - sources[line] as isize;
    let shifts = Some(BTreeSet::from_iter((0..sources.len()).map(shift))).filter(|it| it.len() <= MAX_SHIFTS)?;
    let (mut before, mut size, mut terms) = ([0; 2], net.extents(x), Vec::new());
    for &own in &shifts {
        (before[axis], size[axis]) = (own, sources.len());
        let shifted = reframe(net, x, before, size)?;
        terms.push(net.with_map(Binary::Mul, shifted, |row, column| (shift([row, column][axis]) == own).into())?);
    }
    net.sum(terms)
}

fn expand(net: &mut Net, x: ValueId, shape: &[usize]) -> Made {
    let (from, &[batch, depth, height, width]) = (net.picture(x), shape) else { return None };
    if batch != from[0] || shape.contains(&0) {
        return None;
    }
    let y = net.choose(&repeat_ways(x, [height / from[2], width / from[3]]))?;
    match depth == from[1] {
        true => Some(y),
        false => net.filter(y, &Filter::picking(depth, 1, [height, width].map(Axis::point), |_, _, _| true)),
    }
}

/// Between a picture and the vector of its elements. The weights grow with the square of the pixels, so a large
/// picture first has its rows moved into channels.
fn reshape(net: &mut Net, x: ValueId, shape: &[usize]) -> Made {
    const MAX_PIXELS: usize = 256;
    match (net.picture(x), shape) {
        (from, to) if from == to => Some(x),
        ([batch, depth, height @ 2..=MAX_PIXELS, width @ 2..=MAX_PIXELS], &[same, _, 1, 1])
            if batch == same && height * width > MAX_PIXELS =>
        {
            let axes = [Axis { kernel: height, ..Axis::point(1) }, Axis::point(width)];
            let rows = Filter::picking(depth * height, depth, axes, move |to, _, [row, _]| to % height == row);
            net.filter(x, &rows).and_then(|rows| reshape(net, rows, shape))
        }
        (from, to) if (from[2] * from[3]).max(to.iter().skip(2).product()) > MAX_PIXELS => None,
        ([batch, depth, height, width], &[same, length, 1, 1]) if batch == same => {
            let axes = [height, width].map(|kernel| Axis { kernel, ..Axis::point(1) });
            let is_one = move |to: usize, _, [row, column]: [usize; 2]| to % (height * width) == row * width + column;
            net.filter(x, &Filter::picking(length, depth, axes, is_one))
        }
        ([batch, _, 1, 1], &[same, depth, height, width]) if batch == same => {
            let axes = [height, width].map(|kernel| Axis::blocks(kernel, kernel));
            let is_one = move |_, from: usize, [row, column]: [usize; 2]| from == row * width + column;
            net.filter(x, &Filter::picking(depth, depth, axes, is_one).transposed())
        }
        _ => None,
    }
}
