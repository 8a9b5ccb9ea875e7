//! TensorFlow's operators on tensors of any layout. Axes and shapes are as the file has them.

mod arithmetic;
mod blocks;
mod indexing;
mod reshaping;
mod window;

use tenon_ir::{LayerId, ValueId};

pub(super) use arithmetic::*;
pub(super) use blocks::*;
pub(super) use indexing::*;
pub(super) use reshaping::*;
pub(super) use window::*;

use super::layout::Laid;

/// What a value was made from, where a later layer can do better by starting from that. The value is still computed
/// in the plain way, for any other reader, and is dead code if there is none.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// A matrix with one row per picture, in the file's order.
    Flattened(Laid),
    Spread(Spread),
    /// A dense, unpadded convolution of a spread picture.
    Convolved {
        spread: Spread,
        weights: ValueId,
        groups: usize,
        layer: LayerId,
    },
}

/// The operands of a SpaceToBatchND.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    picture: Laid,
    block: [usize; 2],
    margins: [[usize; 2]; 2],
}

/// The inverse of a permutation: where each number stands in it.
pub(super) fn positions(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &number)| inverse[number] = position);
    inverse
}
