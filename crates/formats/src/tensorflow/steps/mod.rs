//! TensorFlow's operators on tensors of any layout. Axes and shapes are as the file has them.

mod arithmetic;
mod blocks;
mod indexing;
mod reshaping;
mod window;

pub(super) use arithmetic::*;
pub(super) use blocks::*;
pub(super) use indexing::*;
pub(super) use reshaping::*;
pub(super) use window::*;
