//! What every other crate speaks: tensors, a small closed set of operators, graphs and diagnostics.

mod custom;
mod demand;
mod dtype;
mod error;
pub mod file;
mod graph;
mod grid;
mod infer;
pub mod limits;
mod mapping;
mod op;
pub mod results;
mod source;
mod tensor;
pub mod text;
mod verify;
mod words;

pub use custom::{CudaKernel, Custom, CustomLayer, CustomLayers, LayerBuffers, LayerCall, LayerError};
pub use demand::Demand;
pub use dtype::{DType, Element, Scalar};
pub use error::{Diagnostic, Error, ErrorKind, Result};
pub use graph::{Graph, LayerId, Node, Output, OutputRole, Value, ValueId};
pub use grid::{Grid, Integer};
pub use infer::{broadcast_shapes, infer};
pub use op::*;
pub use source::{Attribute, OperandForm, Source, SourceLayer, SourceOperand};
pub use tensor::{MAX_ELEMENTS, MAX_RANK, Tensor, TensorType, format_shape};
pub use verify::verify;
pub use words::{any_of, count, is_obeyed, list_names, printable, some_names};
