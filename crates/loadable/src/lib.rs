//! NVDLA's loadable: the file that its compiler writes and its runtime runs.
//!
//! A [`Loadable`] lists memory, the blobs that fill it, and tasks. A task's program lies in that memory as the
//! firmware's descriptors: [`DlaTask`] and [`CpuTask`] decode them, and encode them again.

mod codes;
mod config;
mod cpu_task;
mod descriptors;
mod dla_task;
mod file;
mod flat;
mod lookup;
mod record;

pub use codes::*;
pub use config::Config;
pub use cpu_task::{CpuBlobs, CpuBuffer, CpuFunction, CpuNetwork, CpuOperation, CpuTask};
pub use descriptors::*;
pub use dla_task::{DlaBlobs, DlaTask, Operation, Work};
pub use file::{Address, Blob, EventEntry, Loadable, Memory, Relocation, Submit, Task, TensorDesc, Version};

/// The error for bytes that are not what the format demands.
fn damaged(cause: impl std::fmt::Display) -> tenon_ir::Error {
    tenon_ir::Error::input("loadable.damaged", format!("the loadable is damaged: {cause}"))
}
