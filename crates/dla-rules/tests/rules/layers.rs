//! Short ways to write a layer. Only what a rule reads is kept consistent.

use tenon_dla_rules::{Kind, Layer, Operand};
use tenon_ir::{Binary, Conv, Deconv, Filter, Mapping, Pool, PoolKind, Resize, SliceRange, Unary, Window};

pub const PICTURE: [usize; 4] = [1, 16, 40, 40];

pub fn changing(kind: Kind, input: &[usize], output: &[usize]) -> Layer {
    Layer { kind, inputs: vec![Operand::tensor(input)], output: output.into() }
}

pub fn on(kind: Kind, shape: &[usize]) -> Layer {
    changing(kind, shape, shape)
}

pub fn plain(kind: Kind) -> Layer {
    on(kind, &PICTURE)
}

pub fn with(mut layer: Layer, operand: Operand) -> Layer {
    layer.inputs.push(operand);
    layer
}

pub fn unary(op: Unary) -> Layer {
    plain(Kind::Unary(op))
}

pub fn relu(shape: &[usize]) -> Layer {
    on(Kind::Unary(Unary::Relu), shape)
}

pub fn pair(kind: Kind) -> Layer {
    with(plain(kind), Operand::tensor(PICTURE))
}

pub fn binary(op: Binary) -> Layer {
    pair(Kind::Elementwise(op))
}

pub fn by_constant(kind: Kind) -> Layer {
    with(plain(kind), Operand::constant([1]))
}

pub fn kernel(height: usize, width: usize) -> Window {
    Window::new([height, width])
}

pub fn strided(height: usize, width: usize) -> Window {
    Window { stride: [height, width], ..kernel(1, 1) }
}

pub fn dilated(height: usize, width: usize) -> Window {
    Window { dilation: [height, width], ..kernel(3, 3) }
}

pub fn padded(side: usize, before: usize, after: usize) -> Window {
    Window { pad_before: [before; 2], pad_after: [after; 2], ..kernel(side, side) }
}

pub fn tiling(side: usize) -> Window {
    Window { stride: [side; 2], ..kernel(side, side) }
}

pub fn conv_over(channels: usize, width: usize, window: Window) -> Layer {
    let weights = Operand::constant([16, channels, window.kernel[0], window.kernel[1]]);
    with(changing(Kind::Conv(Conv { window, groups: 1 }), &[1, channels, 64, width], &PICTURE), weights)
}

pub fn conv(window: Window) -> Layer {
    conv_over(16, 40, window)
}

pub fn dense(input: [usize; 4]) -> Layer {
    with(changing(Kind::Dense, &input, &[1, 10, 1, 1]), Operand::constant([10, input.iter().product()]))
}

pub fn deconv_with(window: Window, change: impl FnOnce(&mut Deconv)) -> Layer {
    let mut deconv = Deconv { window, groups: 1, output_padding: [0; 2] };
    change(&mut deconv);
    by_constant(Kind::Deconv(deconv))
}

pub fn deconv(window: Window) -> Layer {
    deconv_with(window, |_| {})
}

pub fn pool(kind: PoolKind, window: Window) -> Layer {
    changing(Kind::Pool(Pool { kind, window, ceil: false }), &PICTURE, &[1, 16, 1, 1])
}

pub fn resize(filter: Filter, mapping: Mapping, scale: f32, by_size: bool) -> Layer {
    plain(Kind::Resize { resize: Resize { size: [40, 40], scale: [1.0, scale], mapping, filter }, by_size })
}

/// Takes two elements along one axis.
pub fn slice(shape: &[usize], axis: usize, step: isize) -> Layer {
    let mut ranges: Vec<_> = shape.iter().map(|&extent| SliceRange::new(0, extent)).collect();
    ranges[axis] = SliceRange { start: 0, step, len: 2 };
    let output: Vec<_> = ranges.iter().map(|range| range.len).collect();
    changing(Kind::Slice(ranges), shape, &output)
}

pub fn reshape(output: &[usize]) -> Layer {
    changing(Kind::Reshape { beside_slice_or_concat: false }, &PICTURE, output)
}
