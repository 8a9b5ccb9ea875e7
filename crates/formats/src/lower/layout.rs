//! Steps that move elements without changing them, and the numbers that describe such steps.

use tenon_ir::{MAX_ELEMENTS, MAX_RANK, Op, Result, SliceRange, ValueId, format_shape};

use super::Builder;
use crate::refusals::{invalid, misfit};

/// A negative axis counts from the end.
pub(crate) fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let resolved = if axis < 0 { axis + rank as i64 } else { axis };
    let inside = usize::try_from(resolved).ok().filter(|&axis| axis < rank);
    inside.ok_or_else(|| invalid(format!("axis {axis} is outside a tensor of {rank} dimensions")))
}

pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    if axes.len() > MAX_RANK {
        return Err(invalid(format!("{} axes are named, but a tensor has at most {MAX_RANK}", axes.len())));
    }
    let resolved = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    match (1..resolved.len()).any(|i| resolved[..i].contains(&resolved[i])) {
        true => Err(invalid(format!("the axes {axes:?} repeat"))),
        false => Ok(resolved),
    }
}

/// After this check, a product of two such numbers does not overflow.
pub(crate) fn to_size(number: i64, what: &str) -> Result<usize> {
    let size = usize::try_from(number).ok().filter(|&size| size <= MAX_ELEMENTS);
    size.ok_or_else(|| invalid(format!("`{what}` holds {number}, which is not between 0 and {MAX_ELEMENTS}")))
}

pub(crate) fn to_sizes(numbers: &[i64], what: &str) -> Result<Vec<usize>> {
    numbers.iter().map(|&number| to_size(number, what)).collect()
}

impl Builder {
    pub fn reshape(&mut self, x: ValueId, shape: Vec<usize>) -> Result<ValueId> {
        if self.shape(x) == shape { Ok(x) } else { self.emit(Op::Reshape { shape }, &[x]) }
    }

    /// An extent of `None` takes whatever the others leave.
    pub fn reshape_open(&mut self, x: ValueId, extents: &[Option<usize>]) -> Result<ValueId> {
        let (shape, open) = (self.shape(x), extents.iter().filter(|extent| extent.is_none()).count());
        let elements: usize = shape.iter().product();
        let known = extents.iter().flatten().fold(1usize, |product, &extent| product.saturating_mul(extent));
        if open > 1 || (open == 1 && (known == 0 || !elements.is_multiple_of(known))) {
            let target: Vec<_> = extents.iter().map(|extent| extent.map_or("?".into(), |n| n.to_string())).collect();
            return Err(misfit(format!("{} cannot be reshaped to {}", format_shape(&shape), target.join("x"))));
        }
        self.reshape(x, extents.iter().map(|extent| extent.unwrap_or_else(|| elements / known)).collect())
    }

    /// A matrix whose rows hold the axes from `axis` on.
    pub fn flatten(&mut self, x: ValueId, axis: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        self.reshape(x, vec![shape[..axis].iter().product(), shape[axis..].iter().product()])
    }

    pub fn squeeze(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let shape = self.shape(x);
        if let Some(axis) = axes.iter().find(|&&axis| shape[axis] != 1) {
            return Err(misfit(format!("axis {axis} of {} is not 1, so it cannot be dropped", format_shape(&shape))));
        }
        self.reshape(x, (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect())
    }

    /// `axes` are distinct positions in the result.
    pub fn unsqueeze(&mut self, x: ValueId, axes: &[usize]) -> Result<ValueId> {
        let mut shape = self.shape(x);
        (0..shape.len() + axes.len()).filter(|axis| axes.contains(axis)).for_each(|axis| shape.insert(axis, 1));
        self.reshape(x, shape)
    }

    pub fn transpose(&mut self, x: ValueId, order: Vec<usize>) -> Result<ValueId> {
        if order.iter().copied().eq(0..self.rank(x)) { Ok(x) } else { self.emit(Op::Transpose { order }, &[x]) }
    }

    pub fn expand(&mut self, x: ValueId, shape: Vec<usize>) -> Result<ValueId> {
        if self.shape(x) == shape { Ok(x) } else { self.emit(Op::Expand { shape }, &[x]) }
    }

    pub fn concat(&mut self, parts: &[ValueId], axis: usize) -> Result<ValueId> {
        if let [only] = parts { Ok(*only) } else { self.emit(Op::Concat { axis }, parts) }
    }

    /// Axes that are not listed stay whole.
    pub fn slice(&mut self, x: ValueId, cuts: impl IntoIterator<Item = (usize, SliceRange)>) -> Result<ValueId> {
        let whole: Vec<_> = self.shape(x).into_iter().map(|extent| SliceRange::new(0, extent)).collect();
        let mut ranges = whole.clone();
        cuts.into_iter().for_each(|(axis, range)| ranges[axis] = range);
        if ranges == whole { Ok(x) } else { self.emit(Op::Slice { ranges }, &[x]) }
    }

    pub fn split(&mut self, x: ValueId, axis: usize, lengths: &[usize]) -> Result<Vec<ValueId>> {
        let extent = self.shape(x)[axis];
        if lengths.iter().sum::<usize>() != extent {
            return Err(misfit(format!("parts of {lengths:?} do not add up to the axis of {extent}")));
        }
        let mut start = 0;
        let part = |&len| {
            start += len;
            self.slice(x, [(axis, SliceRange::new(start - len, len))])
        };
        lengths.iter().map(part).collect()
    }

    /// `amounts` holds `[before, after]` for each axis. A negative amount crops.
    pub fn pad(&mut self, x: ValueId, amounts: &[[i64; 2]], value: f32) -> Result<ValueId> {
        let mut cuts = Vec::new();
        for (axis, (amount, extent)) in amounts.iter().zip(self.shape(x)).enumerate() {
            let [start, end] = amount.map(|amount| amount.min(0).unsigned_abs() as usize);
            let len = extent.checked_sub(start.saturating_add(end));
            let len =
                len.ok_or_else(|| misfit(format!("padding of {amount:?} crops more than an axis of {extent}")))?;
            cuts.push((axis, SliceRange::new(start, len)));
        }
        let x = self.slice(x, cuts)?;
        let [before, after] = [0, 1].map(|side| amounts.iter().map(|pair| pair[side].max(0) as usize).collect());
        match amounts.as_flattened().iter().any(|&amount| amount > 0) {
            true => self.emit(Op::Pad { before, after, value }, &[x]),
            false => Ok(x),
        }
    }

    pub fn gather(&mut self, x: ValueId, indices: ValueId, axis: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        if let Some(known) = self.data(indices).filter(|known| !known.dtype().is_float()) {
            tenon_reference::check_indices(known, shape[axis]).map_err(|error| error.help(crate::EXPORT_AGAIN))?;
            // One fixed index is a slice, which needs no look-up at run time.
            if known.ty().elements() == 1 {
                let start = known.get(0).int().rem_euclid(shape[axis] as i128) as usize;
                let result = [&shape[..axis], known.shape(), &shape[axis + 1..]].concat();
                let picked = self.slice(x, [(axis, SliceRange::new(start, 1))])?;
                return self.reshape(picked, result);
            }
        }
        self.emit(Op::Gather { axis }, &[x, indices])
    }

    /// Views `x` as `parts`, reorders those axes, and views the result as `shape`.
    pub fn shuffle(&mut self, x: ValueId, parts: &[usize], order: &[usize], shape: &[usize]) -> Result<ValueId> {
        let parted = self.reshape(x, parts.into())?;
        let moved = self.transpose(parted, order.into())?;
        self.reshape(moved, shape.into())
    }
}
