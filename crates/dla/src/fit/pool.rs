//! Ways to pool or reduce a picture where the DLA refuses to do it in one layer.

use tenon_ir::{Binary, Op, Pool, PoolKind, Reduction, SliceRange, ValueId, Window, infer};

use super::filter::{Axis, Filter};
use super::half;
use super::net::{Made, Net, Way, divisors, is_product_of_steps};

const CHAIN: &str = "chain smaller pools";
/// Above the time of any other way, so that one whose weights FP16 spoils is the last resort.
const SPOILT_SECONDS: f64 = 1.0;

/// The window with as much padding after the picture as its last position reaches into.
pub fn with_overhang(pool: Pool, input: &[usize], output: &[usize]) -> Window {
    let pad_after = [0, 1].map(|axis| {
        let needed = Axis::of(&pool.window, axis, output[2 + axis]).after(input[2 + axis]);
        pool.window.pad_after[axis].max(needed.max(0) as usize)
    });
    Window { pad_after, ..pool.window }
}

fn add(net: &mut Net, x: ValueId, kind: PoolKind, window: Window) -> Made {
    match window == Window::new([1, 1]) {
        true => Some(x),
        false => net.op(Op::Pool(Pool { kind, window, ceil: false }), &[x]),
    }
}

pub fn ways(net: &Net, x: ValueId, pool: Pool) -> Vec<Way<'static>> {
    let Ok(output) = infer(&Op::Pool(pool), &net.graph.types(&[x])) else { return Vec::new() };
    let (limits, extents, sizes) = (&net.cx.limits, net.extents(x), [output.shape[2], output.shape[3]]);
    let (kind, window) = (pool.kind, with_overhang(pool, &net.picture(x), &output.shape));
    let is_dense = window.dilation == [1, 1];
    let is_large = window.kernel.iter().any(|&side| side > limits.pool_window);
    let mut ways = Vec::new();

    if kind != PoolKind::Max {
        let counts = counts(pool, extents, sizes);
        let area = window.kernel[0] * window.kernel[1];
        let rescaled = move |net: &mut Net, y| match counts
            .iter()
            .zip(window.kernel)
            .all(|(counts, side)| counts.iter().all(|&count| count == side))
        {
            true => Some(y),
            false => {
                net.with_map(Binary::Mul, y, |row, column| area as f32 / (counts[0][row] * counts[1][column]) as f32)
            }
        };
        let is_padded = [window.pad_before, window.pad_after] != [[0; 2]; 2];
        if is_padded && (kind, window) != (PoolKind::AverageWithPadding, pool.window) {
            let rescaled = rescaled.clone();
            ways.push(Way::new("count the padding, and rescale the border", move |net| {
                add(net, x, PoolKind::AverageWithPadding, window).and_then(|y| rescaled(net, y))
            }));
        }
        let way = Way::new("average by a convolution", move |net| {
            let (depth, axes) = (net.picture(x)[1], [0, 1].map(|axis| Axis::of(&window, axis, sizes[axis])));
            let average = Filter::new(depth, depth, axes, move |_, _, _| 1.0 / area as f32);
            net.quietly(|net| net.filter(x, &average)).and_then(|y| rescaled(net, y))
        });
        ways.push(way.saving(if half::is_normal(1.0 / area as f32) { 0.0 } else { -SPOILT_SECONDS }));
    }
    let is_unpadded = [window.pad_before, window.pad_after] == [[0; 2]; 2];
    if !is_dense && is_unpadded && kind == PoolKind::Max {
        ways.push(Way::new("take the largest of shifted copies", move |net| shifted_maximum(net, x, window, sizes)));
    }
    if is_dense && is_unpadded && is_large {
        ways.push(Way::new(CHAIN, move |net| tile(net, x, kind, window)));
    }
    if is_dense && kind == PoolKind::Max && is_large {
        ways.push(Way::new(CHAIN, move |net| overlap(net, x, window)));
    }
    if is_dense && !is_large && window.stride.iter().any(|&stride| stride > limits.pool_stride) {
        ways.push(Way::new("take the stride in two steps", move |net| stride_twice(net, x, pool, sizes)));
    }
    ways
}

/// For each row and each column of the result, the taps by which an average divides.
fn counts(pool: Pool, extents: [usize; 2], sizes: [usize; 2]) -> [Vec<usize>; 2] {
    let Window { kernel, stride, dilation, pad_before, pad_after } = pool.window;
    [0, 1].map(|axis| {
        let counted = match pool.kind {
            PoolKind::AverageWithPadding => 0..pad_before[axis] + extents[axis] + pad_after[axis],
            _ => pad_before[axis]..pad_before[axis] + extents[axis],
        };
        let taps = |output: usize| (0..kernel[axis]).map(move |tap| output * stride[axis] + tap * dilation[axis]);
        (0..sizes[axis]).map(|output| taps(output).filter(|position| counted.contains(position)).count()).collect()
    })
}

/// Pools tiles, and then those. A window that covers a whole axis may be rounded up to whole tiles, with padding.
fn tile(net: &mut Net, mut x: ValueId, kind: PoolKind, mut window: Window) -> Made {
    let (most, mut factor) = (net.cx.limits.pool_window, 1.0);
    while window.kernel.iter().any(|&side| side > most) {
        let (extents, mut tiles) = (net.extents(x), Window::new([1, 1]));
        for (axis, extent) in extents.into_iter().enumerate() {
            let (side, is_whole) = (window.kernel[axis], window.kernel[axis] == extent);
            let suits = |&tile: &usize| tile <= most && (is_whole || window.stride[axis].is_multiple_of(tile));
            let tile = match divisors(side).rfind(suits) {
                Some(tile) => tile,
                None if side <= most => 1,
                None => is_whole.then_some(most)?,
            };
            (tiles.kernel[axis], tiles.stride[axis]) = (tile, tile);
            tiles.pad_after[axis] = side.next_multiple_of(tile) - side;
            factor *= side.next_multiple_of(tile) as f64 / side as f64;
            window.kernel[axis] = side.div_ceil(tile);
            window.stride[axis] = if is_whole { 1 } else { window.stride[axis] / tile };
        }
        let counts_padding = kind != PoolKind::Max && tiles.pad_after != [0, 0];
        x = add(net, x, if counts_padding { PoolKind::AverageWithPadding } else { kind }, tiles)?;
    }
    let y = add(net, x, kind, window)?;
    if kind == PoolKind::Max { Some(y) } else { net.affine(y, factor as f32, 0.0) }
}

/// The maximum of maxima over windows of `a` and `b` is that over a window of `a + b - 1`.
fn overlap(net: &mut Net, mut x: ValueId, mut window: Window) -> Made {
    let most = net.cx.limits.pool_window;
    while window.kernel.iter().any(|&side| side > most) {
        let mut first = Window::new(window.kernel.map(|side| (side.saturating_sub(most) + 1).min(most)));
        for axis in 0..2 {
            let taken = first.kernel[axis] - 1;
            (first.pad_before[axis], first.pad_after[axis]) =
                (window.pad_before[axis].min(taken), window.pad_after[axis].min(taken));
            window.kernel[axis] -= taken;
            window.pad_before[axis] -= first.pad_before[axis];
            window.pad_after[axis] -= first.pad_after[axis];
        }
        x = add(net, x, PoolKind::Max, first)?;
    }
    add(net, x, PoolKind::Max, window)
}

/// One slice for each row of the window, and then one for each column.
fn shifted_maximum(net: &mut Net, x: ValueId, window: Window, sizes: [usize; 2]) -> Made {
    (0..2).try_fold(x, |x, axis| {
        let whole = net.picture(x).map(|extent| SliceRange::new(0, extent));
        let tap = |net: &mut Net, tap: usize| {
            let (mut ranges, step) = (whole, window.stride[axis] as isize);
            ranges[2 + axis] = SliceRange { start: tap * window.dilation[axis], step, len: sizes[axis] };
            if ranges == whole { Some(x) } else { net.quietly(|net| net.op(Op::Slice { ranges: ranges.into() }, &[x])) }
        };
        let first = tap(net, 0)?;
        (1..window.kernel[axis]).try_fold(first, |most, it| tap(net, it).and_then(|y| net.binary(Binary::Max, most, y)))
    })
}

fn stride_twice(net: &mut Net, x: ValueId, pool: Pool, sizes: [usize; 2]) -> Made {
    let most = net.cx.limits.pool_stride;
    // Where there is one position, any longer stride gives the same.
    let stride = [0, 1].map(|axis| match pool.window.stride[axis] {
        stride if sizes[axis] == 1 && stride > most => stride.next_power_of_two(),
        stride => stride,
    });
    let first = stride.map(|stride| divisors(stride).rfind(|&factor| factor <= most).unwrap_or(1));
    let y = net.op(Op::Pool(Pool { window: Window { stride: first, ..pool.window }, ..pool }), &[x])?;
    let rest = [0, 1].map(|axis| stride[axis] / first[axis]);
    if rest.iter().all(|&rest| is_product_of_steps(rest, most)) {
        let window = Window { stride: rest, ..Window::new([1, 1]) };
        return add(net, y, PoolKind::Max, window).filter(|&y| net.extents(y) == sizes);
    }
    let (depth, axes) = (net.picture(y)[1], [0, 1].map(|axis| Axis { stride: rest[axis], ..Axis::point(sizes[axis]) }));
    net.filter(y, &Filter::picking(depth, depth, axes, |_, _, _| true))
}

pub fn reduction_ways(x: ValueId, kind: Reduction, axes: &[usize]) -> Vec<Way<'static>> {
    let [batch, channels, rows, columns] = [0, 1, 2, 3].map(|axis| axes.contains(&axis));
    let pool_kind = match kind {
        Reduction::Sum | Reduction::Mean if !batch => PoolKind::Average,
        Reduction::Max if !batch && !channels => PoolKind::Max,
        _ => return Vec::new(),
    };
    let what = if channels { "sum the channels by a convolution" } else { "pool with a window" };
    vec![Way::new(what, move |net| {
        let [_, depth, height, width] = net.picture(x);
        let kernel = [if rows { height } else { 1 }, if columns { width } else { 1 }];
        let y = add(net, x, pool_kind, Window::new(kernel))?;
        let factor = if kind == Reduction::Sum { (kernel[0] * kernel[1]) as f32 } else { 1.0 };
        if !channels {
            return net.affine(y, factor, 0.0);
        }
        let weight = if kind == Reduction::Sum { factor } else { 1.0 / depth as f32 };
        let (weight, rest) = if weight > 1.0 && !half::is_normal(weight) { (1.0, weight) } else { (weight, 1.0) };
        let sum = net.filter(y, &Filter::new(1, 1, net.extents(y).map(Axis::point), move |_, _, _| weight))?;
        net.affine(sum, rest, 0.0)
    })]
}
