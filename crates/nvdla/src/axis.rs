//! How a window moves along the rows or the columns of a picture.

use std::ops::Range;

use tenon_ir::Window;

/// Tap `t` of output `j` reads position `start + j * stride + t * dilation`. Positions outside the input are padding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Axis {
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub start: isize,
}

/// The positions that some outputs read, and how far they reach past each end of the input.
pub(crate) struct Reach {
    pub inside: Range<usize>,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    pub const POINT: Self = Self::covering(1);

    pub const fn covering(taps: usize) -> Self {
        Self { taps, stride: 1, dilation: 1, start: 0 }
    }

    pub fn of(window: &Window) -> [Self; 2] {
        [0, 1].map(|axis| Self {
            taps: window.kernel[axis],
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            start: -(window.pad_before[axis] as isize),
        })
    }

    pub fn span(self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// How many positions this many outputs read, padding included.
    pub fn length(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.span()
    }

    pub fn position(self, output: usize, tap: usize) -> isize {
        self.start + (output * self.stride + tap * self.dilation) as isize
    }

    /// The axis of the outputs from `first` on.
    pub fn skip(self, first: usize) -> Self {
        Self { start: self.position(first, 0), ..self }
    }

    pub fn reach(self, outputs: usize, extent: usize) -> Reach {
        let end = self.start + self.length(outputs) as isize;
        let clamp = |position: isize| position.clamp(0, extent as isize) as usize;
        Reach {
            inside: clamp(self.start)..clamp(end),
            before: (-self.start).max(0) as usize,
            after: (end - extent as isize).max(0) as usize,
        }
    }

    /// Without the taps at either end that only read padding, and without a stride or a dilation that is never used.
    /// Also returns the first tap that is left.
    pub fn trimmed(self, outputs: usize, extent: usize) -> (Self, usize) {
        let is_used = |&tap: &usize| self.position(outputs - 1, tap) >= 0 && self.position(0, tap) < extent as isize;
        let first = (0..self.taps).find(is_used).unwrap_or(0);
        let taps = (first..self.taps).take_while(is_used).count().max(1);
        let stride = if outputs > 1 { self.stride } else { 1 };
        let dilation = if taps > 1 { self.dilation } else { 1 };
        (Self { taps, stride, dilation, start: self.position(0, first) }, first)
    }
}
