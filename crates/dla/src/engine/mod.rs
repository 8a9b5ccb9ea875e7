//! The DLA as a device: where each layer of an engine runs, and the loadables that the DLA's runs become.

mod compiler;
mod explain;
mod loadable;
mod place;
mod prepare;
mod rounding;
mod runs;
mod self_test;
mod wishes;

use std::collections::HashMap;

use tenon_ir::{Tensor, ValueId};

pub use compiler::{Compiler, config};
pub use explain::Explanation;
pub use loadable::{Loadable, Session};
pub use place::{Placed, Site};
pub use runs::Run;
pub use self_test::{TOLERANCE, Tester};

/// The tensors that pass between the parts of an engine.
pub type Values = HashMap<ValueId, Tensor>;
