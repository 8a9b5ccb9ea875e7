//! The operators that slide a window over a picture.

use tenon_ir::{Conv, DType, Deconv, Lrn, Pool, PoolKind, Result, RoiAlign, ValueId, Window};

use super::proto::{Attribute, float, int, ints, text};
use super::writer::{Wire, Writer, wires};
use super::{indexing, layout};

/// Dilations of 1 are left out, since older pooling operators do not know the attribute.
fn attributes(window: &Window) -> Vec<Attribute> {
    let pads = [window.pad_before, window.pad_after].concat();
    let mut attributes =
        vec![ints("kernel_shape", &window.kernel), ints("strides", &window.stride), ints("pads", &pads)];
    attributes.extend((window.dilation != [1, 1]).then(|| ints("dilations", &window.dilation)));
    attributes
}

/// Without a bias of zeros, which stands for none.
fn operands(w: &Writer, inputs: &[ValueId]) -> Vec<Wire> {
    let has_no_bias = w.graph.constant(inputs[2]).is_some_and(|bias| bias.scalars().all(|term| term.float() == 0.0));
    wires(if has_no_bias { &inputs[..2] } else { inputs })
}

fn pad_picture(w: &Writer, x: Wire, dtype: DType, [before, after]: [[usize; 2]; 2], value: f32) -> Result<Wire> {
    layout::pad(w, x, dtype, [&[[0; 2], before].concat(), &[[0; 2], after].concat()], value)
}

pub fn conv(w: &Writer, Conv { window, groups }: &Conv, inputs: &[ValueId]) -> Wire {
    w.op("Conv", &operands(w, inputs), attributes(window).into_iter().chain([int("group", *groups)]))
}

pub fn deconv(w: &Writer, deconv: &Deconv, inputs: &[ValueId]) -> Result<Wire> {
    let Deconv { window, groups, output_padding } = *deconv;
    // ONNX allows less output padding than a stride. Rows of zeros at the input's far edge each add a whole stride.
    let zeros = [0, 1].map(|axis| output_padding[axis] / window.stride[axis]);
    let output_padding = [0, 1].map(|axis| output_padding[axis] % window.stride[axis]);
    let mut operands = operands(w, inputs);
    operands[0] = pad_picture(w, operands[0], w.dtype(inputs[0]), [[0; 2], zeros], 0.0)?;
    let mut attributes = attributes(&window);
    attributes.push(int("group", groups));
    attributes.extend((output_padding != [0, 0]).then(|| ints("output_padding", &output_padding)));
    Ok(w.op("ConvTranspose", &operands, attributes))
}

pub fn pool(w: &Writer, pool: &Pool, input: ValueId, output: ValueId) -> Result<Wire> {
    let Pool { mut kind, mut window, .. } = *pool;
    let (mut x, size) = (input.into(), &w.shape(output)[2..]);
    if window.dilation != [1, 1] {
        w.require(if kind == PoolKind::Max { 10 } else { 19 }, "dilated pooling")?;
    }
    let padded = [0, 1].map(|axis| w.shape(input)[2 + axis] + window.pad_before[axis] + window.pad_after[axis]);
    // How far the last window reaches beyond the padding.
    let overhang =
        [0, 1].map(|axis| ((size[axis] - 1) * window.stride[axis] + window.span(axis)).saturating_sub(padded[axis]));
    let overhangs = overhang != [0, 0];

    // Runtimes disagree on whether an overhang counts as padding, and they refuse padding as wide as the kernel.
    let is_wide = (0..2).any(|i| window.pad_before[i].max(window.pad_after[i] + overhang[i]) >= window.kernel[i]);
    let filler = match kind {
        PoolKind::AverageWithPadding if overhangs || is_wide => Some((0.0, PoolKind::Average)),
        PoolKind::Max if is_wide => Some((f32::NEG_INFINITY, PoolKind::Max)),
        _ => None,
    };
    if let Some((value, unpadded)) = filler {
        x = pad_picture(w, x, w.dtype(input), [window.pad_before, window.pad_after], value)?;
        (kind, window.pad_before, window.pad_after) = (unpadded, [0; 2], [0; 2]);
    }

    // Before opset 22, `ceil_mode` is specified to keep even a window that starts in the far padding.
    let rounded_up = |axis: usize| Some(padded[axis].checked_sub(window.span(axis))?.div_ceil(window.stride[axis]) + 1);
    let ceil_mode = overhangs && w.opset >= 10 && (0..2).all(|axis| rounded_up(axis) == Some(size[axis]));
    if !ceil_mode {
        window.pad_after = [0, 1].map(|axis| window.pad_after[axis] + overhang[axis]);
    }
    let mut attributes = attributes(&window);
    attributes.extend(ceil_mode.then(|| int("ceil_mode", true)));
    attributes.extend((kind == PoolKind::AverageWithPadding).then(|| int("count_include_pad", true)));
    Ok(w.op(if kind == PoolKind::Max { "MaxPool" } else { "AveragePool" }, &[x], attributes))
}

pub fn lrn(w: &Writer, &Lrn { size, alpha, beta, bias }: &Lrn, x: ValueId) -> Wire {
    w.op("LRN", &[x.into()], [int("size", size), float("alpha", alpha), float("beta", beta), float("bias", bias)])
}

pub fn roi_align(w: &Writer, align: &RoiAlign, inputs: &[ValueId]) -> Result<Wire> {
    w.require(if align.half_pixel { 16 } else { 10 }, "this RoiAlign")?;
    let images = indexing::positions(w, inputs[2], w.shape(inputs[0])[0], false)?;
    let mut attributes = vec![
        int("output_height", align.size[0]),
        int("output_width", align.size[1]),
        int("sampling_ratio", align.samples),
        float("spatial_scale", align.scale),
        text("mode", if align.max { "max" } else { "avg" }),
    ];
    let mapping = if align.half_pixel { "half_pixel" } else { "output_half_pixel" };
    attributes.extend((w.opset >= 16).then(|| text("coordinate_transformation_mode", mapping)));
    Ok(w.op("RoiAlign", &[inputs[0].into(), inputs[1].into(), images], attributes))
}
