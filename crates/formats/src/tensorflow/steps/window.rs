//! Convolution, deconvolution, pooling and local normalisation. Weights are `[out, in, height, width]` here.

use tenon_ir::{Lrn, Op, PoolKind, Result, ValueId, format_shape};

use crate::lower::{Padding, Sliding, to_size};
use crate::refusals::{invalid, misfit};
use crate::tensorflow::layout::{Laid, Layout, Net, Origin};

pub const SAME: Padding = Padding::Same { odd_pixel_first: false };

/// Turns `[height, width, in, out]`.
pub fn filters(net: &mut Net, weights: Laid) -> Result<ValueId> {
    Ok(net.arrange(weights, [2, 3, 1, 0].into_iter().collect())?.value)
}

/// Turns `[height, width, channels, multiplier]`. Also returns the number of groups.
pub fn depthwise_filters(net: &mut Net, weights: Laid) -> Result<(ValueId, usize)> {
    let turned = net.arrange(weights, [2, 3, 0, 1].into_iter().collect())?.value;
    let shape = net.shape(turned);
    Ok((net.reshape(turned, vec![shape[0] * shape[1], 1, shape[2], shape[3]])?, shape[0]))
}

/// With no `groups`, there are as many as the channels and the weights imply.
pub fn conv(net: &mut Net, x: Laid, weights: ValueId, sliding: Sliding, groups: Option<usize>) -> Result<Laid> {
    let (channels, per_group) = (net.shape(x.value)[1], net.shape(weights)[1].max(1));
    let groups = groups.unwrap_or(if channels % per_group == 0 { (channels / per_group).max(1) } else { 1 });
    let is_dense = sliding.stride.iter().chain(&sliding.dilation).all(|&step| step == 1)
        && matches!(&sliding.padding, Padding::Explicit(pads) if pads.iter().all(|&pad| pad == 0));
    let value = net.conv([x.value, weights], None, sliding, groups)?;
    if let Some(&Origin::Spread(spread)) = net.origins.get(&x.value).filter(|_| is_dense && x.layout == Layout::NHWC) {
        let layer = net.layer;
        net.origins.insert(value, Origin::Convolved { spread, weights, groups, layer });
    }
    Ok(x.with(value))
}

/// The transpose of the convolution that `sliding` describes over a picture of the shape `result`.
pub fn deconv(net: &mut Net, x: Laid, weights: ValueId, mut sliding: Sliding, result: &[usize]) -> Result<Laid> {
    let (input, filters) = (net.shape(x.value), net.shape(weights));
    let size = match result.len() {
        2 => result.to_vec(),
        4 if x.layout.reorder(result)[1] == filters[1] => x.layout.reorder(result)[2..].to_vec(),
        _ => return Err(misfit(format!("the weights do not suit a result of {}", format_shape(result)))),
    };
    let (mut pads, mut extra) = (vec![0; 4], [0; 2]);
    for axis in 0..2 {
        let step = |steps: &[usize]| steps.get(axis).copied().unwrap_or(1);
        let (stride, dilation) = (step(&sliding.stride), step(&sliding.dilation));
        if [stride, dilation, filters[2 + axis], input[2 + axis]].contains(&0) {
            return Err(invalid("the picture, kernel, stride and dilation must be at least 1"));
        }
        let full = (input[2 + axis] - 1) * stride + (filters[2 + axis] - 1) * dilation + 1;
        let (before, fits) = match &sliding.padding {
            Padding::Same { .. } => {
                (full.saturating_sub(size[axis]) / 2, size[axis].div_ceil(stride) == input[2 + axis])
            }
            Padding::Explicit(stated) => {
                let [before, after] = [axis, axis + 2].map(|side| stated.get(side).copied().unwrap_or(0));
                (before, (full..full + stride).contains(&(size[axis] + before + after)))
            }
        };
        if !fits {
            let (from, to) = (format_shape(&input[2..]), format_shape(&size));
            return Err(misfit(format!("this window cannot enlarge {from} pixels to {to}")));
        }
        (pads[axis], pads[axis + 2]) = (before, full.saturating_sub(before + size[axis]));
        extra[axis] = (before + size[axis]).saturating_sub(full);
    }
    sliding.padding = Padding::Explicit(pads);
    Ok(x.with(net.deconv([x.value, weights], None, sliding, 1, &extra, &[])?))
}

pub fn pool(net: &mut Net, kind: PoolKind, x: Laid, sliding: &Sliding) -> Result<Laid> {
    if sliding.kernel.is_empty() {
        return Err(invalid("the size of the window is missing"));
    }
    Ok(x.with(net.pool(kind, x.value, sliding, false)?))
}

/// TensorFlow states a radius, and does not divide `alpha` by the size of the window.
pub fn lrn(net: &mut Net, x: Laid, radius: i64, [alpha, beta, bias]: [f32; 3]) -> Result<Laid> {
    let size = 2 * to_size(radius, "the radius")? + 1;
    Ok(x.with(net.emit(Op::Lrn(Lrn { size, alpha: alpha * size as f32, beta, bias }), &[x.value])?))
}
