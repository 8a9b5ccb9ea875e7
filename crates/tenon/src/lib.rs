//! An inference engine builder and runtime for CPUs, NVIDIA GPUs and DLAs.
//!
//! Load a [`Network`], or make one from a [`Definition`]. Turn it into an [`Engine`] with a [`Builder`], and run it in a
//! [`Context`]. An engine can be saved and loaded, and any number of threads can each run it in a context of their own.
//!
//! ```
//! use tenon::{Builder, Engine, Network, Tensor};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("road.engine");
//! let network = Network::load(model)?;
//! Builder::new().build(&network)?.save(&path)?;
//!
//! let mut context = Engine::load(&path)?.context()?;
//! let image = Tensor::new(&[1, 3, 256, 512], vec![128f32; 3 * 256 * 512])?;
//! context.set_input("image", &image)?;
//! context.run()?;
//! assert_eq!(context.output("scores")?.shape(), [1, 5, 256, 512]);
//! # Ok(())
//! # }
//! ```
//!
//! This crate is the stable interface. The `tenon-*` crates under it may change in any release.

mod builder;
pub mod compare;
mod context;
mod definition;
pub mod dla;
mod engine;
mod fit;
mod foreign;
mod info;
pub mod int8;
mod network;
pub mod nvdla;
mod origin;
mod parts;
mod port;
mod precisions;
mod shapes;
mod tuning;
mod written;

pub use builder::Builder;
pub use context::{Context, StepTime};
pub use definition::{Definition, Op, Value};
pub use engine::Engine;
#[doc(hidden)]
pub use foreign::refuse_tensorrt;
pub use info::EngineInfo;
pub use network::{Layer, LoadOptions, Network};
pub use port::{Port, ShapeSet};
pub use tenon_cpu::InstructionSet;
pub use tenon_ir::{
    CudaKernel, CustomLayer, DType, Diagnostic, Element, Error, ErrorKind, LayerBuffers, LayerCall, LayerError, Result,
    Tensor, TensorType,
};
pub use tenon_runtime::self_test::SelfTest;
pub use tenon_runtime::{Device, Precision, Progress, StepInfo, TimingCache};
