//! How a formula finds the elements that it reads.

use tenon_ir::Scalar;

/// A node's inputs, which need exist only where they are read.
pub trait Operands {
    fn shape(&self, operand: usize) -> &[usize];

    /// The element at a row-major position.
    fn get(&self, operand: usize, index: usize) -> Scalar;

    /// The element at these coordinates. Extra leading coordinates and axes of extent 1 broadcast.
    #[inline]
    fn at(&self, operand: usize, coordinates: &[usize]) -> Scalar {
        let shape = self.shape(operand);
        let own = shape.iter().zip(&coordinates[coordinates.len() - shape.len()..]);
        self.get(operand, own.fold(0, |index, (&extent, &at)| index * extent + if extent == 1 { 0 } else { at }))
    }
}

pub(crate) fn coordinates(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut coordinates = vec![0; shape.len()];
    for axis in (0..shape.len()).rev() {
        (index, coordinates[axis]) = (index / shape[axis], index % shape[axis]);
    }
    coordinates
}

pub(crate) fn with(coordinates: &[usize], axis: usize, position: usize) -> Vec<usize> {
    let mut moved = coordinates.to_vec();
    moved[axis] = position;
    moved
}
