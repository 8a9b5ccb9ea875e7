//! DLA targets, and the rules by which TensorRT places layers on them.
//!
//! Each number is stated once, in [`Limits`] or [`buffer`], and each rule once, in [`rules`]. The checker, its messages
//! and the manual's support matrix all read those.

pub mod buffer;
mod hardware;
mod io_format;
mod layer;
mod limits;
mod pools;
mod release;
mod rule;
mod table;
mod target;

pub use hardware::Hardware;
pub use io_format::{Binding, IoFormat};
pub use layer::{Fill, Kind, Layer, Operand, batch_of};
pub use limits::Limits;
pub use pools::Pools;
pub use release::Release;
pub use rule::{Certainty, Context, Cure, EdgeFacts, Finding, Grade, NetworkFacts, Rule, SubgraphFacts};
pub use table::{FAMILIES, rules};
pub use target::{Chip, Precision, Target};
