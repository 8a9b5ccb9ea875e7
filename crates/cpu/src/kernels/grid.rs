//! Cuts a loop nest over strided operands into tasks of rows and columns.

use tenon_runtime::{Loop, Step, merged_loops};

/// An output and up to three inputs.
pub(super) const OPERANDS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub extent: usize,
    pub strides: [isize; OPERANDS],
}

impl Axis {
    pub const SINGLE: Self = Self { extent: 1, strides: [0; OPERANDS] };

    /// The fewest loops that cover `axes` of `shape`, outermost first.
    pub fn merge(shape: &[usize], axes: &[usize], operands: &[&[isize]]) -> Vec<Self> {
        let axis =
            |Loop { extent, strides }| Self { extent, strides: std::array::from_fn(|i| *strides.get(i).unwrap_or(&0)) };
        merged_loops(shape, axes, operands).into_iter().map(axis).collect()
    }

    /// The loops of a reduction over the elements that it combines, and over its results. The output is operand 0.
    pub fn reduced_and_kept(step: &Step) -> [Vec<Self>; 2] {
        let input = &step.inputs[0];
        let (reduced, kept): (Vec<_>, Vec<_>) = input.memory_order().into_iter().partition(|&axis| step.reduces(axis));
        let strides: Vec<_> = [&step.output].into_iter().chain(&step.inputs).map(|view| &view.strides[..]).collect();
        [reduced, kept].map(|axes| Self::merge(&input.shape, &axes, &strides))
    }

    pub fn count(axes: &[Self]) -> usize {
        axes.iter().map(|axis| axis.extent).product()
    }

    /// Each operand's offset at the `index`th position of a nest.
    #[inline(always)]
    pub fn offsets(axes: &[Self], mut index: usize) -> [isize; OPERANDS] {
        let mut offsets = [0; OPERANDS];
        for axis in axes.iter().rev() {
            offsets
                .iter_mut()
                .zip(axis.strides)
                .for_each(|(offset, stride)| *offset += (index % axis.extent) as isize * stride);
            index /= axis.extent;
        }
        offsets
    }
}

pub(super) struct Grid {
    /// Counts tasks; its last two axes count blocks of rows and of columns.
    nest: Vec<Axis>,
    rows: Axis,
    columns: Axis,
    block: [usize; 2],
}

/// One task's share.
pub(super) struct Patch {
    pub offsets: [isize; OPERANDS],
    pub rows: Axis,
    pub columns: Axis,
}

impl Grid {
    /// Columns follow the last of `axes`, and a task has about `elements` positions. Operand 1 is the main input.
    pub fn new(mut axes: Vec<Axis>, elements: usize) -> Self {
        let mut columns = axes.pop().unwrap_or(Axis::SINGLE);
        // In a transposition, rows follow the input, so that each line read serves several of them.
        let along_input = axes.iter().rposition(|axis| axis.strides[1] == 1).filter(|_| columns.strides[1].abs() > 1);
        let mut rows = along_input.map(|axis| axes.remove(axis)).or_else(|| axes.pop()).unwrap_or(Axis::SINGLE);
        if columns.extent < 5 && rows.extent > 4 * columns.extent {
            std::mem::swap(&mut rows, &mut columns);
        }
        let width = columns.extent.min(if along_input.is_some() { elements.min(256) } else { elements });
        let block = [rows.extent.min((elements / width).max(1)), width];
        for (axis, size) in [rows, columns].into_iter().zip(block) {
            axes.push(Axis {
                extent: axis.extent.div_ceil(size),
                strides: axis.strides.map(|stride| stride * size as isize),
            });
        }
        Self { nest: axes, rows, columns, block }
    }

    pub fn tasks(&self) -> usize {
        Axis::count(&self.nest)
    }

    #[inline(always)]
    pub fn patch(&self, task: usize) -> Patch {
        let [down, across] = [2, 1].map(|back| self.nest[self.nest.len() - back].extent);
        let part =
            |axis: Axis, index: usize, size: usize| Axis { extent: size.min(axis.extent - index * size), ..axis };
        Patch {
            offsets: Axis::offsets(&self.nest, task),
            rows: part(self.rows, task / across % down, self.block[0]),
            columns: part(self.columns, task % across, self.block[1]),
        }
    }
}

impl Patch {
    /// Each row and column.
    pub fn positions(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows.extent).flat_map(|row| (0..self.columns.extent).map(move |column| (row, column)))
    }

    /// An operand's offset at a row and column of the patch.
    #[inline(always)]
    pub fn offset(&self, operand: usize, row: usize, column: usize) -> isize {
        self.offsets[operand]
            + row as isize * self.rows.strides[operand]
            + column as isize * self.columns.strides[operand]
    }
}
