//! Convolution, deconvolution and pooling.

use tenon_ir::{Conv, Deconv, Op, Pool, PoolKind, Result, ValueId, Window, format_shape};

use super::Builder;
use crate::refusals::{invalid, misfit, unsupported};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Padding {
    /// The amounts before each axis, then those after each.
    Explicit(Vec<usize>),
    /// Whatever makes the output's size the input's, divided or multiplied by the stride.
    Same { odd_pixel_first: bool },
}

/// A window as a model states it, with one entry per spatial axis. An empty list means the default.
#[derive(Clone)]
pub(crate) struct Sliding {
    pub kernel: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub padding: Padding,
}

/// `[height, width]` from one number per spatial axis. A line is a picture of one row.
fn pair(numbers: &[usize], axes: usize, default: usize, what: &str) -> Result<[usize; 2]> {
    match (numbers, axes) {
        ([], _) => Ok([default; 2]),
        (&[width], 1) => Ok([default, width]),
        (&[height, width], 2) => Ok([height, width]),
        _ => Err(invalid(format!("the {what} {numbers:?} does not suit {axes} spatial dimensions"))),
    }
}

fn share_padding(window: &mut Window, axis: usize, total: usize, odd_pixel_first: bool) {
    window.pad_before[axis] = if odd_pixel_first { total.div_ceil(2) } else { total / 2 };
    window.pad_after[axis] = total - window.pad_before[axis];
}

impl Sliding {
    /// With the padding that is explicit, and no other.
    fn window(&self, axes: usize) -> Result<Window> {
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.as_slice() } else { &[] };
        if !pads.is_empty() && pads.len() != 2 * axes {
            return Err(invalid(format!("the padding {pads:?} does not suit {axes} spatial dimensions")));
        }
        if [&self.kernel, &self.stride, &self.dilation].iter().any(|steps| steps.contains(&0)) {
            return Err(invalid("kernel, stride and dilation must be at least 1"));
        }
        let (before, after) = pads.split_at(pads.len() / 2);
        Ok(Window {
            kernel: pair(&self.kernel, axes, 1, "kernel")?,
            stride: pair(&self.stride, axes, 1, "stride")?,
            dilation: pair(&self.dilation, axes, 1, "dilation")?,
            pad_before: pair(before, axes, 0, "padding")?,
            pad_after: pair(after, axes, 0, "padding")?,
        })
    }

    /// The window of a convolution or a pool over a picture of this shape.
    pub(super) fn gathering(&self, axes: usize, picture: &[usize]) -> Result<Window> {
        let mut window = self.window(axes)?;
        if let Padding::Same { odd_pixel_first } = self.padding {
            for (axis, &extent) in picture[2..].iter().enumerate() {
                let last_start = extent.saturating_sub(1) / window.stride[axis] * window.stride[axis];
                let total = (last_start + window.span(axis)).saturating_sub(extent);
                share_padding(&mut window, axis, total, odd_pixel_first);
            }
        }
        Ok(window)
    }

    /// The window and the output padding of a deconvolution over a picture of this shape.
    pub(super) fn spreading(
        &self,
        axes: usize,
        picture: &[usize],
        output_padding: &[usize],
        size: &[usize],
    ) -> Result<(Window, [usize; 2])> {
        let mut window = self.window(axes)?;
        let mut output_padding = pair(output_padding, axes, 0, "output padding")?;
        if let Padding::Same { odd_pixel_first } = self.padding {
            let stated = pair(size, axes, 1, "output size")?;
            for (axis, &extent) in picture[2..].iter().enumerate() {
                let wanted = if size.is_empty() { extent * window.stride[axis] } else { stated[axis] };
                let full = extent.saturating_sub(1) * window.stride[axis] + window.span(axis) + output_padding[axis];
                share_padding(&mut window, axis, full.saturating_sub(wanted), odd_pixel_first);
                output_padding[axis] += wanted.saturating_sub(full);
            }
        }
        Ok((window, output_padding))
    }
}

impl Builder {
    /// If `sliding` has no kernel, it is that of the weights.
    pub fn conv(
        &mut self,
        [x, weights]: [ValueId; 2],
        bias: Option<ValueId>,
        mut sliding: Sliding,
        groups: usize,
    ) -> Result<ValueId> {
        if self.rank(x) == 5 {
            return self.conv_volume([x, weights], bias, &sliding, groups);
        }
        self.on_picture(x, |net, x, axes| {
            let weights = net.filters(weights, &mut sliding, axes)?;
            let window = sliding.gathering(axes, &net.shape(x))?;
            let bias = net.bias_or_zeros(bias, net.shape(weights)[0], x)?;
            net.filter(Op::Conv(Conv { window, groups }), [x, weights, bias])
        })
    }

    /// With [`Padding::Same`], the output has `size` if that is not empty.
    pub fn deconv(
        &mut self,
        [x, weights]: [ValueId; 2],
        bias: Option<ValueId>,
        mut sliding: Sliding,
        groups: usize,
        output_padding: &[usize],
        size: &[usize],
    ) -> Result<ValueId> {
        if self.rank(x) == 5 {
            return self.deconv_volume([x, weights], bias, &sliding, groups, [output_padding, size]);
        }
        self.on_picture(x, |net, x, axes| {
            let weights = net.filters(weights, &mut sliding, axes)?;
            let (window, output_padding) = sliding.spreading(axes, &net.shape(x), output_padding, size)?;
            let bias = net.bias_or_zeros(bias, net.shape(weights)[1] * groups, x)?;
            net.filter(Op::Deconv(Deconv { window, groups, output_padding }), [x, weights, bias])
        })
    }

    pub fn pool(&mut self, kind: PoolKind, x: ValueId, sliding: &Sliding, ceil: bool) -> Result<ValueId> {
        if self.rank(x) == 5 {
            return self.pool_volume(kind, x, sliding, ceil);
        }
        self.on_picture(x, |net, x, axes| {
            let window = sliding.gathering(axes, &net.shape(x))?;
            net.emit(Op::Pool(Pool { kind, window, ceil }), &[x])
        })
    }

    /// Calls `step` with `x` as a picture, and with the number of spatial axes that it really has.
    fn on_picture(
        &mut self,
        x: ValueId,
        step: impl FnOnce(&mut Self, ValueId, usize) -> Result<ValueId>,
    ) -> Result<ValueId> {
        match self.rank(x) {
            3 => {
                let row = self.unsqueeze(x, &[2])?;
                let result = step(self, row, 1)?;
                self.squeeze(result, &[2])
            }
            4 => step(self, x, 2),
            rank @ 5.. => {
                Err(unsupported(format!("windows of {} dimensions are not supported, only 1 to 3", rank - 2)))
            }
            _ => Err(misfit(format!("the input {} has no spatial dimensions", format_shape(&self.shape(x))))),
        }
    }

    fn filters(&mut self, weights: ValueId, sliding: &mut Sliding, axes: usize) -> Result<ValueId> {
        let shape = self.shape(weights);
        if shape.len() != axes + 2 {
            return Err(invalid(format!("weights of {} do not suit {axes} spatial dimensions", format_shape(&shape))));
        }
        if sliding.kernel.is_empty() {
            sliding.kernel = shape[2..].into();
        }
        if axes == 1 { self.unsqueeze(weights, &[2]) } else { Ok(weights) }
    }

    fn bias_or_zeros(&mut self, bias: Option<ValueId>, channels: usize, like: ValueId) -> Result<ValueId> {
        if let Some(bias) = bias {
            return Ok(bias);
        }
        let zero = self.scalar(0.0, like);
        self.expand(zero, vec![channels])
    }
}
