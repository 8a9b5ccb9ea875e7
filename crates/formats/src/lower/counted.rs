//! Axes whose length depends on the data. Such an axis has a fixed bound, of which only the first `count` positions
//! mean anything. A step either carries the count to its result or is refused, so the padding never reaches an answer.

use tenon_ir::{DType, Error, Op, Reduction, Result, SliceRange, ValueId};

use super::Builder;
use super::formula::Term;
use crate::refusals::unsupported;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Count {
    pub axis: usize,
    /// An `i64` of rank 0.
    pub value: ValueId,
}

pub(crate) fn depends_on_data() -> Error {
    unsupported("an input has an axis whose length depends on the data, and this use of it is not supported")
        .help("cut the model before it with `--output NAME`, and finish the work in your program")
}

impl Builder {
    pub fn count(&self, x: ValueId) -> Option<Count> {
        self.counts.get(&x).copied()
    }

    /// `x`, of which only `count` is in use.
    pub fn counted(&mut self, x: ValueId, count: Count) -> Result<ValueId> {
        if let Some(known) = self.data(count.value) {
            return self.part(x, count.axis, 0, known.get(0).int() as usize);
        }
        let x = match self.shape(x)[count.axis] {
            0 => return Ok(x),
            // A bound of 1 would broadcast, and could be squeezed away.
            1 => self.pad_axis(x, count.axis, [0, 1], 0.0)?,
            _ => self.with_padding(x)?,
        };
        self.counts.insert(x, count);
        Ok(x)
    }

    /// A new value with no count. The caller sees to it that the padding does no harm.
    pub fn with_padding(&mut self, x: ValueId) -> Result<ValueId> {
        self.append(Op::Reshape { shape: self.shape(x) }, &[x])
    }

    /// `x` at its full size, with `value` as its padding.
    pub fn fill_padding(&mut self, x: ValueId, value: impl Term) -> Result<ValueId> {
        let Some(count) = self.count(x) else { return Ok(x) };
        let (whole, positions) = (self.with_padding(x)?, self.positions_along(x, count.axis)?);
        let used = self.less(positions, count.value)?;
        self.select(used, whole, value)
    }

    /// The row-major positions at which `condition` holds, in order.
    pub fn positions_where(&mut self, condition: ValueId) -> Result<ValueId> {
        let flat = self.flat(condition)?;
        let flags = self.cast(flat, DType::I32)?;
        let order = self.emit(Op::ArgSort { axis: 0, count: self.shape(flat)[0], descending: true }, &[flags])?;
        let total = self.reduce(Reduction::Sum, flags, &[0], false)?;
        let value = self.cast(total, DType::I64)?;
        self.counted(order, Count { axis: 0, value })
    }

    /// Gives the result of a step the count that follows from its inputs'.
    pub(super) fn carry_count(&mut self, op: &Op, inputs: &[ValueId], result: ValueId) -> Result<()> {
        let Some((operand, count)) = inputs.iter().enumerate().find_map(|(i, &x)| Some((i, self.count(x)?))) else {
            return Ok(());
        };
        let (Count { axis, mut value }, from, to) = (count, self.shape(inputs[operand]), self.shape(result));
        let is_alone = inputs[operand + 1..].iter().all(|&x| self.count(x).is_none());
        let is_first = is_alone && operand == 0;
        let moved = match op {
            Op::Unary(_) | Op::Cast(_) => Some(axis),
            Op::Binary(_) | Op::Select | Op::Expand { .. } => {
                let depth = from.len() - axis;
                let agrees = |&x: &ValueId| match (self.count(x), self.rank(x).checked_sub(depth)) {
                    (Some(other), own) => other.value == value && Some(other.axis) == own,
                    (None, own) => own.is_none_or(|own| self.shape(x)[own] == 1),
                };
                inputs.iter().all(agrees).then_some(to.len() - depth)
            }
            Op::Concat { axis: along } => {
                (*along != axis && inputs.iter().all(|&x| self.count(x) == Some(count))).then_some(axis)
            }
            Op::Transpose { order } => order.iter().position(|&source| source == axis),
            Op::Reshape { .. } => {
                let outer = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
                let found = (0..to.len()).rfind(|&at| outer(&to, at) == outer(&from, axis));
                let found = found.filter(|&at| to[at].is_multiple_of(from[axis]));
                if let Some(at) = found.filter(|&at| to[at] != from[axis]) {
                    value = self.mul(value, to[at] / from[axis])?;
                }
                found
            }
            Op::Slice { ranges } => (ranges[axis] == SliceRange::new(0, from[axis])).then_some(axis),
            Op::Reduce { axes, .. } => (!axes.contains(&axis)).then_some(axis),
            Op::Softmax { axis: along } | Op::Normalize { axis: along, .. } | Op::ArgSort { axis: along, .. } => {
                (*along != axis).then_some(axis)
            }
            Op::Gather { axis: along } if operand == 1 => Some(along + axis),
            Op::Gather { axis: along } if is_first && *along != axis => {
                Some(if axis < *along { axis } else { axis + to.len() - from.len() })
            }
            Op::MatMul { .. } if is_first && axis + 1 < from.len() && self.rank(inputs[1]) == 2 => Some(axis),
            Op::Conv(_) | Op::Deconv(_) | Op::Pool(_) | Op::Resize(_) if is_first && axis == 0 => Some(0),
            Op::RoiAlign(_) if operand == 1 && axis == 0 && self.count(inputs[2]) == Some(count) => Some(0),
            _ => None,
        };
        self.counts.insert(result, Count { axis: moved.ok_or_else(depends_on_data)?, value });
        Ok(())
    }
}
