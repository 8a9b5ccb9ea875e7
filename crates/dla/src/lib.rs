//! Places layers on a DLA and says why the others miss it: as TensorRT would, and for tenon's own engines.

mod check;
pub mod engine;
pub mod estimate;
pub mod fit;
mod log;
mod report;

pub use check::{OpenInput, check, check_with_open_inputs};
pub use log::{BoardLayer, LineKind, LogLine, LogReport, NOT_TENSORRT, compare_log};
pub use report::{Cut, Direction, EarlyEnd, Edge, LayerReport, Placement, Report, Subgraph};
