//! Windows laid out tap by tap, for what the kernels cannot do: they pack their weights in advance, and keep no indices.

use tenon_ir::{Binary, Conv, DType, Deconv, Op, Result, Scalar, SliceRange, TensorType, ValueId, Window, infer};

use super::{Builder, Edge, Padding, Sliding};
use crate::refusals::misfit;

/// The rows and columns of positions that a window takes over a picture of `size`.
fn windows_over(window: Window, size: [usize; 2]) -> Result<[usize; 2]> {
    let shapes = [vec![1, 1, size[0], size[1]], vec![1, 1, window.kernel[0], window.kernel[1]], vec![1]];
    let types = shapes.map(|shape| TensorType::new(DType::F32, shape));
    let result = infer(&Op::Conv(Conv { window, groups: 1 }), &types.each_ref())?;
    Ok([result.shape[2], result.shape[3]])
}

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

    fn unfolded_deconv(
        &mut self,
        deconv: Deconv,
        mut x: ValueId,
        weights: ValueId,
        shape: &[usize],
    ) -> Result<ValueId> {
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

    /// The rows and columns of a convolution's result.
    pub fn window_counts(&self, x: ValueId, sliding: &Sliding) -> Result<[usize; 2]> {
        let picture @ [_, _, size @ ..] = self.extents::<4>(x)?;
        windows_over(sliding.gathering(2, &picture)?, size)
    }

    /// The row and the column that each tap of each of `size` windows reads in a picture of this shape. Both broadcast
    /// to `[kernel height, kernel width, size[0], size[1]]`.
    pub fn tap_positions(&mut self, sliding: &Sliding, picture: &[usize], size: [usize; 2]) -> Result<[ValueId; 2]> {
        let window = sliding.gathering(2, picture)?;
        let mut along = |axis: usize| {
            let (taps, outputs) =
                (self.positions(window.kernel[axis], 3 - axis)?, self.positions(size[axis], 1 - axis)?);
            let starts = self.mul_add(outputs, window.stride[axis], Scalar::Int(-(window.pad_before[axis] as i128)))?;
            self.mul_add(taps, window.dilation[axis], starts)
        };
        Ok([along(0)?, along(1)?])
    }

    /// Adds patches `[batch, channels * taps, windows]` into the pictures of `size` from which the windows would take them.
    pub fn sum_patches(&mut self, patches: ValueId, sliding: &Sliding, size: [usize; 2]) -> Result<ValueId> {
        let ([batch, depth, count], picture) = (self.extents(patches)?, [1, 1, size[0], size[1]]);
        let window = sliding.gathering(2, &picture)?;
        let [rows, columns] = windows_over(window, size)?;
        let taps = window.kernel[0] * window.kernel[1];
        if !depth.is_multiple_of(taps) || count != rows * columns {
            return Err(misfit(format!(
                "{count} patches of {depth} do not suit {rows}x{columns} windows of {taps} taps"
            )));
        }
        let [height, width] = [0, 1].map(|axis| window.pad_before[axis] + size[axis] + window.pad_after[axis]);
        let unpadded = Sliding { padding: Padding::Explicit(Vec::new()), ..sliding.clone() };
        let [row, column] = self.tap_positions(&unpadded, &picture, [rows, columns])?;
        let offsets = self.mul_add(row, width, column)?;
        let (offsets, planes) = (self.flat(offsets)?, batch * (depth / taps));
        let updates = self.shuffle(patches, &[planes, taps * count], &[1, 0], &[taps * count, planes])?;
        let zeros = self.filled(0.0, self.dtype(patches), vec![height * width, planes])?;
        let sums = self.scatter_rows([zeros, offsets, updates], 1, Some(Binary::Add))?;
        let padded = self.shuffle(sums, &[height * width, planes], &[1, 0], &[batch, depth / taps, height, width])?;
        self.slice(padded, [0, 1].map(|axis| (2 + axis, SliceRange::new(window.pad_before[axis], size[axis]))))
    }

    /// For a max pool whose result has the shape `pooled`, where in the whole of `x` each first maximum lies.
    pub fn peak_offsets(
        &mut self,
        x: ValueId,
        sliding: &Sliding,
        pooled: [usize; 4],
        column_major: bool,
    ) -> Result<ValueId> {
        let ([batch, channels, height, width], size) = (self.extents(x)?, [pooled[2], pooled[3]]);
        let [rows, columns] = self.tap_positions(sliding, &self.shape(x), size)?;
        let (row, column) =
            (self.fold_position(rows, height, Edge::Clamp)?, self.fold_position(columns, width, Edge::Clamp)?);
        let (has_row, has_column) = (self.equal(row, rows)?, self.equal(column, columns)?);
        let (inside, sources) = (self.and(has_row, has_column)?, self.mul_add(row, width, column)?);
        let planes = self.flatten(x, 2)?;
        let taps = self.gather(planes, sources, 1)?;
        let taps = self.select(inside, taps, f32::NEG_INFINITY)?;
        let taps = self.reshape_open(taps, &[Some(batch * channels), None, Some(size[0] * size[1])])?;
        let best = self.emit(Op::ArgSort { axis: 1, count: 1, descending: true }, &[taps])?;
        let best = self.squeeze(best, &[1])?;
        let table = if column_major { self.mul_add(column, height, row)? } else { sources };
        let (table, windows) = (self.flat(table)?, self.positions(size[0] * size[1], 0)?);
        let entries = self.mul_add(best, size[0] * size[1], windows)?;
        let (in_plane, planes) = (self.gather(table, entries, 0)?, self.positions(batch * channels, 1)?);
        let offsets = self.mul_add(planes, height * width, in_plane)?;
        self.reshape(offsets, pooled.into())
    }

    /// Puts zeros between and around the positions of `axis`, so that a convolution with flipped weights and a stride
    /// of 1 gives the `size` results of the deconvolution that `side` of the window describes.
    pub(super) fn spread(
        &mut self,
        x: ValueId,
        axis: usize,
        window: &Window,
        side: usize,
        size: usize,
    ) -> Result<ValueId> {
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
