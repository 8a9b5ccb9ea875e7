//! A functional simulator of the open NVDLA. It reads only a loadable's bytes, and gives the hardware's bits.
//!
//! [`Simulator::new`] turns each descriptor into the values that the firmware would write to the registers (`decode`),
//! follows the dependency graph (`order`), and notes whatever would go wrong on the hardware. A [`Machine`] then runs
//! the engines' arithmetic (`units`) in an order that the graph allows.
//!
//! A loadable that cannot run at all is an error. One that runs but breaks a rule draws *complaints*, and its outputs are
//! still computed, with each field cut to its register's width as the hardware would cut it.
//!
//! | Code | Meaning |
//! |---|---|
//! | `nvdla.config` | the configuration lacks an engine, a stage, a precision or a memory |
//! | `nvdla.unmodelled` | Winograd, compressed weights, hardware batches, regions of interest, the comparison mode, some pixel formats |
//! | `nvdla.driver` | NVIDIA's runtime or kernel driver refuses the loadable, or misreads it |
//! | `nvdla.firmware` | the firmware rejects the descriptor |
//! | `nvdla.field` | a value does not fit its register |
//! | `nvdla.ignored` | a setting that the hardware does not obey |
//! | `nvdla.geometry` | sizes, strides or pads that disagree |
//! | `nvdla.alignment` | an address or a stride that is not a whole number of atoms |
//! | `nvdla.packed` | a cube of one pixel that is not packed |
//! | `nvdla.entries` | a wrong count of buffer entries for a row |
//! | `nvdla.buffer` | data, weights or a pooled row that overflow their buffer |
//! | `nvdla.reuse` | reuse of what the buffer does not hold |
//! | `nvdla.bounds` | an access outside its memory entry |
//! | `nvdla.deadlock` | an operation that would never finish |
//! | `nvdla.dependency` | a wrong dependency count, or a producer that may start before its direct consumer |
//! | `nvdla.race` | a write that is not ordered against a read or another write |
//! | `nvdla.filler` | an FP16 NaN in a convolution's filler channels (found while running) |

mod decode;
mod driver;
mod estimate;
mod machine;
mod memory;
mod order;
mod port;
mod simulator;
#[cfg(test)]
mod traces;
mod units;

pub use estimate::Assumptions;
pub use machine::{Machine, Settings};
pub use memory::Element;
pub use port::Port;
pub use simulator::Simulator;
