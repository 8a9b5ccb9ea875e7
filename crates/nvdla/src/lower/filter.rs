//! A convolution's window and weights, as the rewrites hand them on.

use crate::axis::Axis;

/// Kernel, input channel, row and column.
pub(crate) type Tap = [usize; 4];

/// Rewrites wrap `weight` instead of copying it, so each weight is read only when it is packed.
#[derive(Clone, Copy)]
pub(crate) struct Filter<'a> {
    pub axes: [Axis; 2],
    pub weight: &'a dyn Fn(Tap) -> f32,
}
