//! Steps that read channels-last pictures. A dense layer is one, with its rows as pixels.

use tenon_ir::{DType, Node, Op};

use super::Lowering;
use crate::placement::{Order, Storage};
use crate::{Convolution, Precision, View, Work};

impl Lowering<'_> {
    pub(super) fn picture(&mut self, node: &Node) -> View {
        let is_dense = matches!(node.op.inner(), Op::MatMul { .. });
        let order = if is_dense { Order::RowMajor } else { Order::ChannelsLast };
        let as_picture = |view: &View| if is_dense { rows_as_picture(view) } else { Some(view.clone()) };
        let is_laid_out = |view: &View| as_picture(view).is_some_and(|view| view.is_channels_last());
        let (layouts, real) = (self.layouts, Storage::real(self.layouts, self.precision));
        // On the way to a grid, rounding an operand to FP16 first would change the integers.
        let as_stored = |view: View| match (view.grid, view.dtype) {
            (Some(grid), _) => Storage::bytes(layouts, grid),
            (None, DType::F16) => Storage::real(layouts, Precision::Fp16),
            (None, _) => Storage::real(layouts, Precision::Fp32),
        };

        let (x, sums_integers) = (node.inputs[0], matches!(node.op, Op::Integer(_)));
        let mut sources = vec![match &node.op {
            Op::Integer(integer) => (x, Storage::bytes(layouts, integer.grid)),
            Op::Resize(_) if node.epilogue.grid.or(self.stored(x).grid).is_some() => (x, as_stored(self.stored(x))),
            _ => (x, real),
        }];
        sources.extend(node.residual().map(|id| (id, if sums_integers { as_stored(self.stored(id)) } else { real })));
        // Other readers would need the copy anyway.
        let converts = matches!(node.op, Op::Conv(conv) if conv.groups == 1)
            && self.precision == Precision::Fp16
            && self.places.uses[x.0] == 1
            && (2..=layouts.converted_channels).contains(&self.graph.shape(x)[1]);
        let read = |(id, storage): (_, Storage)| {
            let is_converted = |view: &View| converts && id == x && view.dtype == DType::F32;
            let suits = |view: &View| is_converted(view) || (storage.holds(view) && is_laid_out(view));
            as_picture(&self.view_that(id, order, storage, suits))
        };
        let mut inputs: Vec<_> = sources.into_iter().filter_map(read).collect();

        let anywhere = layouts.pictures_write_anywhere || matches!(node.op, Op::Resize(_) | Op::RoiAlign(_));
        let result = self.places.target(node.output, order, |view| {
            let is_native = (real.holds(view) || view.grid.is_some()) && is_laid_out(view);
            // Integer kernels read a little past a pixel's channels, where another thread must not be writing.
            let is_apart = !sums_integers || view.buffer != inputs[0].buffer;
            is_apart && (is_native || (anywhere && as_picture(view).is_some()))
        });
        let output = as_picture(&result).expect("the target was chosen to be a picture");
        let work = match node.op.inner() {
            _ if output.elements() == 0 => return result,
            Op::Pool(pool) => Work::Pool(*pool),
            Op::Resize(resize) => Work::Resize(*resize),
            Op::Lrn(lrn) => Work::Lrn(*lrn),
            Op::RoiAlign(align) => {
                inputs.extend(node.inputs[1..].iter().map(|&id| self.view(id)));
                Work::RoiAlign(*align)
            }
            _ => {
                let shifts = [node.inputs[0], node.output].map(|id| self.shifts[id.0].into());
                let constants = [1, 2].map(|i| self.graph.constant(node.inputs[i]).expect("checked first").clone());
                let (precision, skips) = (self.precision, layouts.skips_zero_taps);
                Work::Conv(Convolution::new(&node.op, &inputs[0], &output, constants, precision, shifts, skips).into())
            }
        };
        self.emit(work, inputs, output, node.epilogue);
        result
    }
}

/// `[.., columns]` as the picture `[1, columns, 1, rows]`.
fn rows_as_picture(view: &View) -> Option<View> {
    let (&columns, rows) = view.shape.split_last()?;
    Some(view.reshaped(&[1, 1, rows.iter().product(), columns])?.transposed(&[0, 3, 1, 2]))
}
