//! Convolutions whose weights are computed, as matrix products. The kernels for windows pack their weights in advance.

use tenon_ir::{Binary, Conv, Deconv, Op, Result, ValueId, Window, infer};

use super::Builder;

impl Builder {
    /// Emits a `Conv` or `Deconv`, or steps that do its work.
    pub(super) fn filter(&mut self, op: Op, [x, weights, bias]: [ValueId; 3]) -> Result<ValueId> {
        if self.data(weights).is_some() && self.data(bias).is_some() {
            return self.emit(op, &[x, weights, bias]);
        }
        let shape = infer(&op, &self.graph.types(&[x, weights, bias]))?.shape;
        let unbiased = match op {
            Op::Conv(conv) if self.data(weights).is_none() => self.unfolded_conv(conv, x, weights, &shape)?,
            Op::Deconv(deconv) if self.data(weights).is_none() => self.unfolded_deconv(deconv, x, weights, &shape)?,
            _ => {
                let zeros = self.filled(0.0, self.dtype(x), self.shape(bias))?;
                self.emit(op, &[x, weights, zeros])?
            }
        };
        self.per_channel(Binary::Add, unbiased, bias)
    }

    fn unfolded_conv(&mut self, conv: Conv, mut x: ValueId, weights: ValueId, shape: &[usize]) -> Result<ValueId> {
        let (Conv { window, groups }, depth) = (conv, self.shape(weights)[1..].iter().product());
        for axis in [1, 0] {
            x = self.pad_axis(x, 2 + axis, [window.pad_before[axis] as i64, window.pad_after[axis] as i64], 0.0)?;
            let (taps, outputs) = (self.positions(window.kernel[axis], 1)?, self.positions(shape[2 + axis], 0)?);
            let starts = self.mul(outputs, window.stride[axis])?;
            let sources = self.mul_add(taps, window.dilation[axis], starts)?;
            x = self.gather(x, sources, 2 + axis)?;
        }
        let patches = self.transpose(x, vec![0, 1, 2, 4, 3, 5])?;
        let columns = self.reshape(patches, vec![shape[0], groups, depth, shape[2] * shape[3]])?;
        let rows = self.reshape(weights, vec![groups, shape[1] / groups, depth])?;
        let product = self.matmul(rows, columns)?;
        self.reshape(product, shape.into())
    }

    fn unfolded_deconv(&mut self, deconv: Deconv, mut x: ValueId, weights: ValueId, shape: &[usize]) -> Result<ValueId> {
        let Deconv { window, groups, .. } = deconv;
        let [ins, outs, height, width] = self.extents(weights)?;
        let parts = [groups, ins / groups, outs, height, width];
        let mut weights = self.shuffle(weights, &parts, &[0, 2, 1, 3, 4], &[shape[1], ins / groups, height, width])?;
        for axis in 0..2 {
            x = self.spread(x, 2 + axis, &window, axis, shape[2 + axis])?;
            weights = self.flip(weights, 2 + axis)?;
        }
        let window = Window { dilation: window.dilation, ..Window::new(window.kernel) };
        self.unfolded_conv(Conv { window, groups }, x, weights, shape)
    }

    /// Puts zeros between and around the positions of `axis`, so that a convolution with flipped weights and a stride
    /// of 1 gives the `size` results of the deconvolution that `side` of the window describes.
    pub(super) fn spread(&mut self, x: ValueId, axis: usize, window: &Window, side: usize, size: usize) -> Result<ValueId> {
        let (mut shape, stride) = (self.shape(x), window.stride[side]);
        let parted = self.unsqueeze(x, &[axis + 1])?;
        let spaced = self.pad_axis(parted, axis + 1, [0, stride as i64 - 1], 0.0)?;
        shape[axis] *= stride;
        let before = window.span(side) as i64 - 1 - window.pad_before[side] as i64;
        let after = (size + window.pad_before[side]) as i64 - shape[axis] as i64;
        let joined = self.reshape(spaced, shape)?;
        let padded = self.pad_axis(joined, axis, [before.max(0), after.max(0)], 0.0)?;
        self.pad_axis(padded, axis, [before.min(0), after.min(0)], 0.0)
    }
}
