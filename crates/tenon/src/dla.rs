//! Which layers TensorRT will place on a Jetson's or DRIVE's DLA, and why the others miss it.
//!
//! ```
//! use tenon::Network;
//! use tenon::dla::{Placement, Precision};
//!
//! # fn main() -> tenon::Result<()> {
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
//! let report = Network::load(model)?.check("xavier@7.1".parse()?, Precision::Fp16)?;
//! for layer in report.layers.iter().filter(|layer| layer.device == Placement::Gpu) {
//!     println!("{}: {}", layer.name, layer.findings[0].message);
//! }
//! assert!(!report.fits);
//! # Ok(())
//! # }
//! ```

use tenon_dla::OpenInput;
use tenon_formats::DeclaredTensor;
use tenon_ir::Result;

pub use tenon_dla::estimate::{Board, Bottleneck, Estimate, Figures, LayerTime};
pub use tenon_dla::fit::{Change, Rewrite};
pub use tenon_dla::{Cut, Direction, EarlyEnd, Edge, LayerReport, Placement, Report, Subgraph};
pub use tenon_dla_rules::{Binding, Certainty, Chip, Cure, Finding, Grade, Hardware, IoFormat, Precision, Target};
pub use tenon_runtime::dla::{LoadableInfo, LoadablePort, PlacedLayer, Reason};

use crate::Network;
pub use crate::fit::{Fit, FitOptions, Obstacle, Part};
pub use crate::info::DlaInfo;
pub use crate::parts::Support;

// The commands need these. Programs get what they say from the commands' JSON.
#[doc(hidden)]
pub use tenon_dla::{BoardLayer, LineKind, LogLine, LogReport, NOT_TENSORRT};
#[doc(hidden)]
pub use tenon_dla_rules::{Release, buffer::Banks};
#[doc(hidden)]
pub const BASIS: &str = "predicted from published rules, not tried on a board";
#[doc(hidden)]
pub const COMPILED_BASIS: &str = "compiled by tenon, not tried on hardware";

impl Network {
    /// Predicts the placement from published rules and public reports. It needs no board, and none was used.
    pub fn check(&self, target: Target, precision: Precision) -> Result<Report> {
        Ok(tenon_dla::check_with_open_inputs(self.graph(), target, precision, self.open_inputs()?))
    }

    /// Explains what TensorRT printed while it built this model on a board, and compares that with [`Self::check`].
    #[doc(hidden)]
    pub fn compare_log(&self, report: &Report, log: &str) -> Result<LogReport> {
        tenon_dla::compare_log(self.graph(), report, log)
    }

    /// Only ONNX's parser passes open sizes on to TensorRT; the others are told the sizes.
    fn open_inputs(&self) -> Result<Vec<OpenInput>> {
        if self.graph().source.format != "onnx" {
            return Ok(Vec::new());
        }
        let are_fixed = |input: &DeclaredTensor, first: usize| {
            let is_number = |extent: &String| extent.parse::<usize>().is_ok();
            input.shape.as_ref().is_some_and(|extents| extents.iter().skip(first).all(is_number))
        };
        let declared =
            if self.path.is_file() { tenon_formats::outline(&self.path)?.inputs } else { self.declared_inputs.clone() };
        let open = declared.into_iter().filter(|input| !are_fixed(input, 0));
        Ok(open.map(|input| OpenInput { only_batch_is_open: are_fixed(&input, 1), name: input.name }).collect())
    }
}
