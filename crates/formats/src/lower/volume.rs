//! Windows over three spatial axes, from windows over pictures.

use tenon_ir::{Binary, Op, Pool, PoolKind, Result, SliceRange, ValueId, Window};

use super::{Builder, Padding, Sliding};
use crate::refusals::{invalid, misfit, unsupported};

/// Each tap along the depth becomes a convolution of its own.
const MAX_DEPTH_TAPS: usize = 256;

/// The number for the depth, and those for the height and width. Both are empty if `numbers` is.
fn split_depth(numbers: &[usize]) -> Result<(Vec<usize>, Vec<usize>)> {
    match *numbers {
        [] => Ok(Default::default()),
        [depth, height, width] => Ok((vec![depth], vec![height, width])),
        _ => Err(invalid(format!("{numbers:?} does not suit 3 spatial dimensions"))),
    }
}

impl Sliding {
    /// The window along the depth, and the one over the height and width.
    fn split(&self) -> Result<(Self, Self)> {
        let (kernel, stride) = (split_depth(&self.kernel)?, split_depth(&self.stride)?);
        let dilation = split_depth(&self.dilation)?;
        let padding = match &self.padding {
            Padding::Explicit(pads) => {
                let (before, after) = pads.split_at(pads.len() / 2);
                let (before, after) = (split_depth(before)?, split_depth(after)?);
                (Padding::Explicit([before.0, after.0].concat()), Padding::Explicit([before.1, after.1].concat()))
            }
            same => (same.clone(), same.clone()),
        };
        Ok((
            Self { kernel: kernel.0, stride: stride.0, dilation: dilation.0, padding: padding.0 },
            Self { kernel: kernel.1, stride: stride.1, dilation: dilation.1, padding: padding.1 },
        ))
    }
}

impl Builder {
    pub(super) fn conv_volume(
        &mut self,
        [x, weights]: [ValueId; 2],
        bias: Option<ValueId>,
        sliding: &Sliding,
        groups: usize,
    ) -> Result<ValueId> {
        let (deep, flat) = self.split_filter(weights, sliding)?;
        let window = deep.gathering(1, &[1, 1, 1, self.shape(x)[2]])?;
        let x = self.pad_axis(x, 2, [window.pad_before[1] as i64, window.pad_after[1] as i64], 0.0)?;
        self.sum_over_depth([x, weights], bias, &window, |net, pair| net.conv(pair, None, flat.clone(), groups))
    }

    pub(super) fn deconv_volume(
        &mut self,
        [x, weights]: [ValueId; 2],
        bias: Option<ValueId>,
        sliding: &Sliding,
        groups: usize,
        [output_padding, size]: [&[usize]; 2],
    ) -> Result<ValueId> {
        let ((deep, flat), depth) = (self.split_filter(weights, sliding)?, self.shape(x)[2]);
        let (extra, size) = (split_depth(output_padding)?, split_depth(size)?);
        let (window, [_, added]) = deep.spreading(1, &[1, 1, 1, depth], &extra.0, &size.0)?;
        let full = depth.saturating_sub(1) * window.stride[1] + window.span(1) + added;
        let kept = full.saturating_sub(window.pad_before[1] + window.pad_after[1]);
        let pair = [self.spread(x, 2, &window, 1, kept)?, self.flip(weights, 2)?];
        self.sum_over_depth(pair, bias, &Window { stride: [1; 2], ..window }, |net, pair| {
            net.deconv(pair, None, flat.clone(), groups, &extra.1, &size.1)
        })
    }

    fn split_filter(&self, weights: ValueId, sliding: &Sliding) -> Result<(Sliding, Sliding)> {
        let [_, _, kernel @ ..] = self.extents::<5>(weights)?;
        if !sliding.kernel.is_empty() && sliding.kernel != kernel {
            return Err(misfit(format!("the kernel is {:?}, but the weights are for {kernel:?}", sliding.kernel)));
        }
        if kernel[0] > MAX_DEPTH_TAPS {
            return Err(unsupported(format!("the kernel is {} deep, and the limit is {MAX_DEPTH_TAPS}", kernel[0])));
        }
        Sliding { kernel: kernel.into(), ..sliding.clone() }.split()
    }

    /// Folds the depth of `x`, which is already padded, into the batch. The window's width stands for the depth.
    fn sum_over_depth(
        &mut self,
        [x, weights]: [ValueId; 2],
        bias: Option<ValueId>,
        window: &Window,
        filter: impl Fn(&mut Self, [ValueId; 2]) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let ([batch, channels, depth, height, width], span) = (self.extents(x)?, window.span(1));
        let room = depth.checked_sub(span);
        let room = room.ok_or_else(|| misfit(format!("the window spans {span} planes, but there are only {depth}")))?;
        let (len, step) = (room / window.stride[1] + 1, window.stride[1] as isize);
        let planes = self.transpose(x, vec![0, 2, 1, 3, 4])?;
        let term = |net: &mut Self, tap: usize| {
            let taken = net.slice(planes, [(1, SliceRange { start: tap * window.dilation[1], step, len })])?;
            let pair = [net.reshape(taken, vec![batch * len, channels, height, width])?, net.pick(weights, 2, tap)?];
            filter(net, pair)
        };
        let mut sum = term(self, 0)?;
        for tap in 1..window.kernel[1] {
            let next = term(self, tap)?;
            sum = self.add(sum, next)?;
        }
        let sum = bias.map_or(Ok(sum), |bias| self.per_channel(Binary::Add, sum, bias))?;
        let [_, channels, height, width] = self.extents(sum)?;
        let parted = self.reshape(sum, vec![batch, len, channels, height, width])?;
        self.transpose(parted, vec![0, 2, 1, 3, 4])
    }

    /// A maximum or a mean over a box can be taken one axis at a time.
    pub(super) fn pool_volume(&mut self, kind: PoolKind, x: ValueId, sliding: &Sliding, ceil: bool) -> Result<ValueId> {
        let ((deep, flat), [batch, channels, depth, height, width]) = (sliding.split()?, self.extents(x)?);
        let planes = self.reshape(x, vec![batch, channels * depth, height, width])?;
        let pooled = self.pool(kind, planes, &flat, ceil)?;
        let [_, _, height, width] = self.extents(pooled)?;
        let columns = self.reshape(pooled, vec![batch, channels, depth, height * width])?;
        let mut window = deep.gathering(1, &[1, 1, 1, depth])?;
        let Window { kernel, stride, dilation, pad_before, pad_after } = &mut window;
        [kernel, stride, dilation, pad_before, pad_after].into_iter().for_each(|pair| pair.reverse());
        let pooled = self.emit(Op::Pool(Pool { kind, window, ceil }), &[columns])?;
        self.reshape(pooled, vec![batch, channels, self.shape(pooled)[2], height, width])
    }
}
