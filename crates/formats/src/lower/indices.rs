//! Index arithmetic. It is done in `i64`, which stays exact in an engine of any precision.

use tenon_ir::{Binary, DType, Op, Result, Scalar, SliceRange, ValueId, format_shape};

use super::{Builder, depends_on_data};
use crate::refusals::{invalid, misfit};

/// What stands for a position outside an axis that holds `abc`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edge {
    /// `aa|abc|cc`
    Clamp,
    /// `cb|abc|ba`
    Reflect,
    /// `ba|abc|cb`
    Mirror,
    /// `bc|abc|ab`
    Wrap,
}

impl Builder {
    /// 0, 1, 2 and so on, followed by `trailing` axes of 1. Made of steps, so that the budget for folding bounds it.
    pub fn positions(&mut self, count: usize, trailing: usize) -> Result<ValueId> {
        let ones = self.filled(1.0, DType::I64, [vec![count], vec![1; trailing]].concat())?;
        let sums = self.emit(Op::CumulativeSum { axis: 0 }, &[ones])?;
        self.sub(sums, 1)
    }

    /// The positions along one axis of `x`, in a shape that broadcasts to it.
    pub fn positions_along(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        self.positions(self.shape(x)[axis], self.rank(x) - 1 - axis)
    }

    pub fn part(&mut self, x: ValueId, axis: usize, start: usize, len: usize) -> Result<ValueId> {
        self.slice(x, [(axis, SliceRange::new(start, len))])
    }

    /// One position of an axis, which is dropped.
    pub fn pick(&mut self, x: ValueId, axis: usize, position: usize) -> Result<ValueId> {
        let part = self.part(x, axis, position, 1)?;
        self.squeeze(part, &[axis])
    }

    pub fn flip(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let len = self.shape(x)[axis];
        if len < 2 { Ok(x) } else { self.slice(x, [(axis, SliceRange { start: len - 1, step: -1, len })]) }
    }

    pub fn flat(&mut self, x: ValueId) -> Result<ValueId> {
        self.reshape(x, vec![self.shape(x).iter().product()])
    }

    pub fn pad_axis(&mut self, x: ValueId, axis: usize, amounts: [i64; 2], value: f32) -> Result<ValueId> {
        let all: Vec<_> = (0..self.rank(x)).map(|other| if other == axis { amounts } else { [0; 2] }).collect();
        self.pad(x, &all, value)
    }

    /// The shape of `x`, which must have `N` dimensions.
    pub fn extents<const N: usize>(&self, x: ValueId) -> Result<[usize; N]> {
        let refuse = |shape: Vec<_>| misfit(format!("expected {N} dimensions, found {}", format_shape(&shape)));
        self.shape(x).try_into().map_err(refuse)
    }

    /// `x`, which must have this shape.
    pub fn shaped(&self, x: ValueId, wanted: &[usize]) -> Result<ValueId> {
        match self.shape(x) {
            shape if shape == wanted => Ok(x),
            shape => Err(misfit(format!("an input is {}, not {}", format_shape(&shape), format_shape(wanted)))),
        }
    }

    /// Brings any position inside an axis.
    pub fn fold_position(&mut self, position: ValueId, extent: usize, edge: Edge) -> Result<ValueId> {
        let (period, turn) = match edge {
            _ if extent == 0 => return Err(misfit("an empty axis has no edge to extend")),
            Edge::Clamp => return self.max(position, 0).and_then(|raised| self.min(raised, extent - 1)),
            Edge::Wrap => return self.modulo(position, extent),
            Edge::Reflect => ((2 * extent - 2).max(1), 2 * extent - 2),
            Edge::Mirror => (2 * extent, 2 * extent - 1),
        };
        let forward = self.modulo(position, period)?;
        let backward = self.mul_add(forward, -1.0, turn)?;
        self.min(forward, backward)
    }

    /// `indices` as `i64`. One outside `-extent..extent` is an error: now if it is a constant, or else at run time.
    pub fn checked_indices(&mut self, indices: ValueId, extent: usize) -> Result<ValueId> {
        if self.dtype(indices).is_float() {
            return Err(invalid("indices must be integers"));
        }
        let indices = self.cast(indices, DType::I64)?;
        if let Some(known) = self.data(indices) {
            tenon_reference::check_indices(known, extent).map_err(|error| error.help(crate::EXPORT_AGAIN))?;
            return Ok(indices);
        }
        let (above, below) = (self.at_least(indices, Scalar::Int(-(extent as i128)))?, self.less(indices, extent)?);
        let inside = self.and(above, below)?;
        self.require(inside, format!("an index is outside an axis of {extent}"))?;
        Ok(indices)
    }

    /// As [`Self::checked_indices`], where an index does not count from the end.
    pub fn checked_positions(&mut self, indices: ValueId, extent: usize) -> Result<ValueId> {
        let indices = self.checked_indices(indices, extent)?;
        let is_forward = self.at_least(indices, 0)?;
        self.require(is_forward, "an index is negative".into()).map(|()| indices)
    }

    /// The row-major position in `shape` of each element of `indices`, with its value as its coordinate on `axis`.
    fn element_offsets(&mut self, shape: &[usize], indices: ValueId, axis: usize) -> Result<ValueId> {
        let own = self.shape(indices);
        if own.len() != shape.len() || (0..own.len()).any(|other| other != axis && own[other] > shape[other]) {
            return Err(misfit(format!("indices of {} do not suit {}", format_shape(&own), format_shape(shape))));
        }
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        let mut base = self.number(Scalar::Int(0), DType::I64);
        for other in (0..own.len()).filter(|&other| other != axis) {
            let positions = self.positions_along(indices, other)?;
            base = self.mul_add(positions, stride(other), base)?;
        }
        let wrapped = self.modulo(indices, shape[axis])?;
        self.mul_add(wrapped, stride(axis), base)
    }

    /// As NumPy's `take_along_axis`, for `i64` indices that wrap.
    pub fn gather_elements(&mut self, x: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
        let (offsets, flat) = (self.element_offsets(&self.shape(x), indices, axis)?, self.flat(x)?);
        self.gather(flat, offsets, 0)
    }

    /// As NumPy's `put_along_axis`, for `i64` indices that wrap.
    pub fn scatter_elements(&mut self, inputs: [ValueId; 3], axis: usize, combine: Option<Binary>) -> Result<ValueId> {
        let [x, indices, updates] = inputs;
        let offsets = self.element_offsets(&self.shape(x), indices, axis)?;
        self.scatter_rows([x, offsets, updates], self.rank(x), combine)
    }

    /// Updates `x` at row-major positions among its first `axes` axes.
    pub fn scatter_rows(&mut self, inputs: [ValueId; 3], axes: usize, combine: Option<Binary>) -> Result<ValueId> {
        let [x, rows, updates] = inputs;
        if self.count(rows) != self.count(updates) {
            return Err(depends_on_data());
        }
        let (shape, given) = (self.shape(x), self.shape(updates));
        let wanted = [&self.shape(rows), &shape[axes..]].concat();
        if given != wanted {
            return Err(misfit(format!("the updates are {}, not {}", format_shape(&given), format_shape(&wanted))));
        }
        let (mut table, mut rows, mut updates) = (self.flatten(x, axes)?, rows, updates);
        let len = self.shape(table)[0];
        // Updates that are only padding go to a spare row.
        if self.count(rows).is_some() {
            table = self.pad_axis(table, 0, [0, 1], 0.0)?;
            (rows, updates) = (self.fill_padding(rows, len)?, self.with_padding(updates)?);
        }
        let inputs = [table, self.flat(rows)?, self.flatten(updates, self.rank(rows))?];
        let updated = self.emit(Op::Scatter { combine }, &inputs)?;
        let updated = self.part(updated, 0, 0, len)?;
        self.reshape(updated, shape)
    }
}
