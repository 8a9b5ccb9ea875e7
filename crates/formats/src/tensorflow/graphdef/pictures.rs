//! The operators that work on pictures.

use tenon_ir::{Binary, DType, Filter, Mapping, Op, PoolKind, Reduction, Resize, Result, Tensor};

use crate::lower::{Padding, Sliding, to_size};
use crate::refusals::{invalid, unsupported};
use crate::tensorflow::call::{Call, MAX_LIST};
use crate::tensorflow::layout::{Laid, Layout, Net};
use crate::tensorflow::steps;

fn data_format(call: &mut Call) -> Result<Layout> {
    call.attributes.take_choice("data_format", &[("NHWC", Layout::NHWC), ("NCHW", Layout::NCHW)])
}

fn picture(call: &mut Call, net: &mut Net, index: usize) -> Result<Laid> {
    net.arrange(call.input(index)?, data_format(call)?)
}

/// The height and width of an attribute that has a number for each axis.
fn spatial(call: &mut Call, name: &str, layout: Layout) -> Result<Vec<usize>> {
    let numbers = call.take_sizes(name)?;
    match numbers.len() {
        0 => Ok(numbers),
        4 if layout.reorder(&numbers)[..2] == [1, 1] => Ok(layout.reorder(&numbers)[2..].into()),
        _ => Err(unsupported(format!("`{name}` is {numbers:?}, but a window can slide only over height and width"))),
    }
}

fn sliding(call: &mut Call, layout: Layout) -> Result<Sliding> {
    call.attributes.discard(&["use_cudnn_on_gpu"]);
    let amounts = call.take_sizes("explicit_paddings")?;
    let padding = match (call.attributes.take_text("padding")?.as_deref(), amounts.len()) {
        (Some("SAME"), 0) => steps::SAME,
        (Some("VALID"), 0) => Padding::Explicit(Vec::new()),
        (Some("EXPLICIT"), 8) => match layout.reorder(amounts.as_chunks::<2>().0)[..] {
            [[0, 0], [0, 0], [top, bottom], [left, right]] => Padding::Explicit(vec![top, left, bottom, right]),
            _ => return Err(invalid("only the height and width can be padded")),
        },
        _ => return Err(invalid("`padding` must be SAME, VALID, or EXPLICIT with 8 amounts")),
    };
    let (stride, dilation) = (spatial(call, "strides", layout)?, spatial(call, "dilations", layout)?);
    Ok(Sliding { kernel: Vec::new(), stride, dilation, padding })
}

pub fn conv(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, weights) = (picture(call, net, 0)?, steps::filters(net, call.input(1)?)?);
    // The file states no groups, so a wrong count of channels from the user would pass for them.
    let groups = call.has_chosen_channels.then_some(1);
    steps::conv(net, x, weights, sliding(call, x.layout)?, groups)
}

pub fn depthwise(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, (weights, groups)) = (picture(call, net, 0)?, steps::depthwise_filters(net, call.input(1)?)?);
    steps::conv(net, x, weights, sliding(call, x.layout)?, Some(groups))
}

pub fn deconv(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, weights) = (picture(call, net, 2)?, steps::filters(net, call.input(1)?)?);
    steps::deconv(net, x, weights, sliding(call, x.layout)?, &call.sizes(0, "input_sizes")?)
}

pub fn pool(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let kind = if call.node.op == "MaxPool" { PoolKind::Max } else { PoolKind::Average };
    let x = picture(call, net, 0)?;
    steps::pool(net, kind, x, &pool_window(call, x.layout)?)
}

pub fn pool_window(call: &mut Call, layout: Layout) -> Result<Sliding> {
    Ok(Sliding { kernel: spatial(call, "ksize", layout)?, ..sliding(call, layout)? })
}

pub fn batch_norm(call: &mut Call, net: &mut Net) -> Result<Laid> {
    call.attributes.discard(&["exponential_avg_factor"]);
    let (x, layout, parameters) = (call.input(0)?, data_format(call)?, call.inputs(1..5)?);
    let epsilon = call.attributes.take_float("epsilon")?.unwrap_or(1e-4);
    let mut parameters = [parameters[0], parameters[1], parameters[2], parameters[3]];
    if call.attributes.take_flag("is_training", true)? {
        // Generators are run this way on purpose, so it is computed as written.
        const NOTICE: &str = "batch normalisation was frozen in training mode, so it uses each batch's own statistics";
        if !net.notices.iter().any(|notice| notice == NOTICE) {
            net.notices.push(NOTICE.into());
        }
        let x = net.arrange(x, layout)?;
        let mean = net.reduce(Reduction::Mean, x.value, &[0, 2, 3], true)?;
        let deviation = net.binary(Binary::Sub, x.value, mean)?;
        let squares = steps::square(net, deviation)?;
        let variance = net.reduce(Reduction::Mean, squares, &[0, 2, 3], true)?;
        (parameters[2], parameters[3]) = (net.laid(mean), net.laid(variance));
    }
    steps::batch_norm(net, x, layout, &parameters, epsilon)
}

pub fn lrn(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = net.arrange(call.input(0)?, Layout::NHWC)?;
    let mut number = |name, default| call.attributes.take_float(name).map(|found| found.unwrap_or(default));
    let numbers = [number("alpha", 1.0)?, number("beta", 0.5)?, number("bias", 1.0)?];
    steps::lrn(net, x, call.attributes.take_int("depth_radius")?.unwrap_or(5), numbers)
}

pub fn depth_to_space(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = picture(call, net, 0)?;
    steps::depth_to_space(net, x, to_size(call.required_int("block_size")?, "block_size")?)
}

pub fn space_to_depth(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let x = picture(call, net, 0)?;
    steps::space_to_depth(net, x, to_size(call.required_int("block_size")?, "block_size")?)
}

pub fn space_to_batch(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let block = call.sizes(1, "block_shape")?;
    steps::space_to_batch(net, call.input(0)?, &block, &call.margins(2, block.len())?)
}

pub fn batch_to_space(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let block = call.sizes(1, "block_shape")?;
    steps::batch_to_space(net, call.input(0)?, &block, &call.margins(2, block.len())?)
}

/// The picture, and its linear resize.
fn resizing(call: &mut Call, net: &mut Net) -> Result<(Laid, Resize)> {
    let x = net.arrange(call.input(0)?, Layout::NHWC)?;
    let size @ [1..=MAX_LIST, 1..=MAX_LIST] = &call.sizes(1, "size")?[..] else {
        return Err(invalid(format!("the size must be a height and a width, each from 1 to {MAX_LIST}")));
    };
    let flags = ["align_corners", "half_pixel_centers"].map(|name| call.attributes.take_flag(name, false));
    let mapping = match (flags[0].clone()?, flags[1].clone()?) {
        (false, false) => Mapping::Asymmetric,
        (true, false) => Mapping::AlignCorners,
        (false, true) => Mapping::HalfPixel,
        (true, true) => return Err(invalid("`align_corners` and `half_pixel_centers` exclude each other")),
    };
    let scale = [0, 1].map(|axis| size[axis] as f32 / net.shape(x.value)[2 + axis] as f32);
    Ok((x, Resize { size: [size[0], size[1]], scale, mapping, filter: Filter::Linear }))
}

pub fn resize_bilinear(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, resize) = resizing(call, net)?;
    call.result_dtype = Some(DType::F32);
    let real = net.cast(x.value, DType::F32)?;
    Ok(x.with(if net.shape(real)[2..] == resize.size { real } else { net.emit(Op::Resize(resize), &[real])? }))
}

pub fn resize_nearest(call: &mut Call, net: &mut Net) -> Result<Laid> {
    let (x, linear) = resizing(call, net)?;
    let filter = if linear.mapping == Mapping::Asymmetric { Filter::Floor } else { Filter::RoundHalfUp };
    let (resize, shape) = (Resize { filter, ..linear }, net.shape(x.value));
    if shape[2..] == resize.size {
        return Ok(x);
    }
    let sources = [0, 1].map(|axis| nearest(resize.mapping, shape[2 + axis], resize.size[axis]));
    // TensorFlow multiplies by a ratio where the operator divides by its inverse, which can break a tie the other way.
    let mut agrees = net.dtype(x.value).is_float() && shape[2..].iter().all(|&extent| extent <= MAX_LIST);
    for axis in 0..2 {
        agrees = agrees && picks(net, &resize, axis, shape[2 + axis])?.as_ref() == Some(&sources[axis]);
    }
    if agrees {
        return Ok(x.with(net.emit(Op::Resize(resize), &[x.value])?));
    }
    let rows = steps::pick(net, x, 2, &sources[0])?;
    steps::pick(net, rows, 3, &sources[1])
}

/// The position that TensorFlow reads for each position of the result.
fn nearest(mapping: Mapping, extent: usize, size: usize) -> Vec<usize> {
    let corner = usize::from(mapping == Mapping::AlignCorners && size > 1);
    let ratio = extent.saturating_sub(corner) as f32 / (size - corner) as f32;
    let source = |x: f32| match mapping {
        Mapping::AlignCorners => (x * ratio).round(),
        Mapping::HalfPixel => (x + 0.5) * ratio,
        _ => x * ratio,
    };
    (0..size).map(|x| (source(x as f32) as usize).min(extent.saturating_sub(1))).collect()
}

/// The positions that the operator reads along one axis, found by resizing a ramp.
fn picks(net: &mut Net, resize: &Resize, axis: usize, extent: usize) -> Result<Option<Vec<usize>>> {
    let ramp = net.constant(&Tensor::new(&[1, 1, 1, extent], (0..extent).map(|x| x as f32).collect())?);
    let row = Resize { size: [1, resize.size[axis]], scale: [1.0, resize.scale[axis]], ..*resize };
    let picked = net.emit(Op::Resize(row), &[ramp])?;
    Ok(net.data(picked).map(|data| data.scalars().map(|position| position.int() as usize).collect()))
}
