//! What the back ends share: the plan of steps and memory, their traits, the self-test and the engine file.

mod arena;
mod backend;
mod convolution;
pub mod dla;
pub mod engine_file;
mod lower;
mod options;
mod placement;
mod plan;
pub mod range;
pub mod resample;
pub mod self_test;
mod streams;
mod timing_cache;
pub mod trace;
pub mod tuning;
mod variant;
mod view;
mod weights;

pub use arena::Arena;
pub use backend::{
    Backend, Chosen, CompiledKernel, Executor, Program, Progress, Report, StepInfo, Tactic, describe_steps,
};
pub use convolution::{Convolution, Phase, PhaseAxis, WeightsKey, align_taps, window_phase};
pub use lower::lower;
pub use options::{Device, LayerPrecisions, Precision};
pub use plan::{Buffer, Checkpoint, Layouts, Plan, Role, Step, Work};
pub use streams::{Binding, StreamExecutor};
pub use timing_cache::TimingCache;
pub use variant::{ConstantPool, MAX_BATCH, Padding, Variant};
pub use view::{Loop, View, merged_loops};
