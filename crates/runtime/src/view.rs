//! A tensor's place in a buffer. Transposing, slicing, broadcasting and most reshaping only change the view.

use std::ops::Range;

use tenon_ir::{DType, Grid, SliceRange, TensorType};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// A position in [`crate::Plan::buffers`].
    pub buffer: usize,
    /// The type in memory, which may be narrower than the graph's.
    pub dtype: DType,
    /// If there is one, the bytes stand for its points.
    pub grid: Option<Grid>,
    /// Elements from the start of the buffer to the one whose coordinates are all 0.
    pub offset: usize,
    pub shape: Vec<usize>,
    /// In elements. An axis of extent 1 has stride 0, so equal placements compare equal.
    pub strides: Vec<isize>,
}

impl View {
    /// Lays `shape` out with the axes of `order` from outermost to innermost, the innermost padded to `pitch`.
    pub(crate) fn dense(buffer: usize, dtype: DType, shape: &[usize], order: &[usize], pitch: Option<usize>) -> Self {
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        for (depth, &axis) in order.iter().rev().enumerate() {
            strides[axis] = stride as isize;
            stride *= pitch.filter(|_| depth == 0).unwrap_or(shape[axis]);
        }
        Self { buffer, dtype, grid: None, offset: 0, shape: Vec::new(), strides: Vec::new() }
            .with(shape.into(), strides)
    }

    /// The row-major tensor that starts at a byte of this view's buffer.
    pub(crate) fn unpacked(&self, start: usize, ty: &TensorType) -> Self {
        let order: Vec<_> = (0..ty.shape.len()).collect();
        Self { offset: start / ty.dtype.size(), ..Self::dense(self.buffer, ty.dtype, &ty.shape, &order, None) }
    }

    fn with(&self, shape: Vec<usize>, mut strides: Vec<isize>) -> Self {
        strides.iter_mut().zip(&shape).filter(|(_, extent)| **extent == 1).for_each(|(stride, _)| *stride = 0);
        Self { shape, strides, ..*self }
    }

    /// The stored number that stands for 0.
    pub fn zero(&self) -> i32 {
        self.grid.map_or(0, |grid| grid.zero(self.dtype))
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements of the buffer from the first that the view touches to the last.
    pub fn span(&self) -> Range<usize> {
        if self.elements() == 0 {
            return 0..0;
        }
        let reaches = || self.shape.iter().zip(&self.strides).map(|(&extent, &stride)| (extent as isize - 1) * stride);
        let (back, forth): (isize, isize) = (reaches().map(|r| r.min(0)).sum(), reaches().map(|r| r.max(0)).sum());
        self.offset.wrapping_add_signed(back)..self.offset + forth as usize + 1
    }

    /// Whether the two surely share no element, as two slots of a concatenation do.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        // Where the elements lie within each stretch of `period`, unless they run on into the next.
        let within = |view: &Self, period: usize| {
            let inner = view.strides.iter().map(|&stride| if stride % period as isize == 0 { 0 } else { stride });
            let span = view.with(view.shape.clone(), inner.collect()).span();
            Some(span.start % period..span.start % period + span.len()).filter(|part| part.end <= period)
        };
        let miss = |a: Range<usize>, b: Range<usize>| a.end <= b.start || b.end <= a.start;
        let interleave = |period| within(self, period).zip(within(other, period)).is_some_and(|(a, b)| miss(a, b));
        let mut periods = self.strides.iter().map(|stride| stride.unsigned_abs()).filter(|&period| period > 1);
        self.buffer != other.buffer
            || (self.dtype == other.dtype && (miss(self.span(), other.span()) || periods.any(interleave)))
    }

    /// Where in the buffer the element at a row-major position lies.
    pub fn locate(&self, mut index: usize) -> usize {
        let mut position = self.offset;
        for (&extent, &stride) in self.shape.iter().zip(&self.strides).rev() {
            position = position.wrapping_add_signed((index % extent) as isize * stride);
            index /= extent;
        }
        position
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_contiguous_along(&self, axis: usize) -> bool {
        self.shape[axis] == 1 || self.strides[axis] == 1
    }

    pub fn is_channels_last(&self) -> bool {
        self.shape.len() == 4 && self.is_contiguous_along(1)
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        self.with(order.iter().map(|&i| self.shape[i]).collect(), order.iter().map(|&i| self.strides[i]).collect())
    }

    pub(crate) fn sliced(&self, ranges: &[SliceRange]) -> Self {
        let axes = || ranges.iter().zip(&self.strides);
        let skipped: isize =
            axes().filter(|(range, _)| range.len > 0).map(|(range, stride)| range.start as isize * stride).sum();
        let strides = axes().map(|(range, stride)| if range.len > 1 { range.step * stride } else { 0 }).collect();
        let shape = ranges.iter().map(|range| range.len).collect();
        Self { offset: self.offset.wrapping_add_signed(skipped), ..self.with(shape, strides) }
    }

    /// The part of one axis that `range` names.
    pub fn narrowed(&self, axis: usize, range: SliceRange) -> Self {
        let mut ranges: Vec<_> = self.shape.iter().map(|&extent| SliceRange::new(0, extent)).collect();
        ranges[axis] = range;
        self.sliced(&ranges)
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Self {
        self.with(shape.into(), [vec![0; shape.len() - self.shape.len()], self.strides.clone()].concat())
    }

    /// The same elements in row-major order under another shape, if strides can express that.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut strides = vec![0; shape.len()];
        let mut runs = merged_loops(&self.shape, &(0..self.shape.len()).collect::<Vec<_>>(), &[&self.strides]);
        for (axis, &extent) in shape.iter().enumerate().rev().filter(|(_, extent)| **extent > 1 && self.elements() > 0)
        {
            let run = runs.last_mut().filter(|run| run.extent.is_multiple_of(extent))?;
            strides[axis] = run.strides[0];
            (run.extent, run.strides[0]) = (run.extent / extent, run.strides[0] * extent as isize);
            runs.pop_if(|run| run.extent == 1);
        }
        Some(self.with(shape.into(), strides))
    }

    /// The axes from outermost in memory to innermost.
    pub fn memory_order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].abs()));
        order
    }
}

/// One level of a loop nest over several operands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loop {
    pub extent: usize,
    /// One per operand.
    pub strides: Vec<isize>,
}

/// The fewest loops, outermost first, that visit these axes of `shape`. There are none for a single element.
pub fn merged_loops(shape: &[usize], axes: &[usize], operands: &[&[isize]]) -> Vec<Loop> {
    let mut loops: Vec<Loop> = Vec::new();
    for (axis, extent) in axes.iter().map(|&axis| (axis, shape[axis])).filter(|(_, extent)| *extent != 1) {
        let strides: Vec<_> = operands.iter().map(|strides| strides[axis]).collect();
        let continues = |outer: &mut Loop| outer.strides.iter().zip(&strides).all(|(&o, &i)| o == i * extent as isize);
        let outer_extent = loops.pop_if(continues).map_or(1, |outer| outer.extent);
        loops.push(Loop { extent: outer_extent * extent, strides });
    }
    loops
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn views_that_are_called_apart_share_no_element() {
        let (mut random, mut interleaved) = (fastrand::Rng::with_seed(1), 0);
        let whole = View::dense(0, DType::F16, &[2, 7, 3, 4], &[0, 2, 3, 1], Some(8));
        let mut part = || {
            let (axis, step) = (random.usize(..4), *random.choice(&[1, 1, -1, 2]).unwrap());
            let start = random.usize(..whole.shape[axis]);
            let room = if step < 0 { start + 1 } else { (whole.shape[axis] - start).div_ceil(step as usize) };
            whole.narrowed(axis, SliceRange { start, len: random.usize(1..=room), step })
        };
        for _ in 0..2000 {
            let (a, b) = (part(), part());
            let places = |view: &View| Vec::from_iter((0..view.elements()).map(|index| view.locate(index)));
            let of_b = places(&b);
            assert!(!(a.is_apart_from(&b) && places(&a).iter().any(|place| of_b.contains(place))), "{a:?} {b:?}");
            interleaved += usize::from(a.is_apart_from(&b) && a.span().contains(&b.span().start));
        }
        assert!(interleaved > 50);
    }
}
