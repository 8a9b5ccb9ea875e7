//! INT8: scales from sample inputs, and the choice of layers to keep in a higher precision.
//!
//! ```
//! use tenon::int8::{Calibrator, Method};
//! use tenon::{Builder, LoadOptions, Network, Precision, Tensor};
//!
//! # fn main() -> tenon::Result<()> {
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
//! # let ramp = |step: usize| Vec::from_iter((0..3 * 32 * 64).map(|index| (index * step % 256) as f32));
//! # let pictures = [Tensor::new(&[1, 3, 32, 64], ramp(1))?, Tensor::new(&[1, 3, 32, 64], ramp(7))?];
//! let network = Network::load_with(model, &LoadOptions::new().shape("image", &[1, 3, 32, 64]))?;
//! let mut calibrator = Calibrator::new(&network)?;
//! for picture in pictures {
//!     calibrator.add(&[picture])?;
//! }
//! let scales = calibrator.scales(Method::MinMax)?;
//! assert_eq!(scales.get("image"), Some(255.0 / 127.0));
//! let engine = Builder::new().precision(Precision::Int8).scales(scales).build(&network)?;
//! # Ok(())
//! # }
//! ```

mod budget;
mod calibrator;

use tenon_ir::{Error, Graph, Node, Result};
use tenon_quant::Grids;
use tenon_runtime::Precision;
use tenon_runtime::engine_file::Durable;

pub use budget::{BudgetChoice, LayerCost};
pub use calibrator::Calibrator;
pub use tenon_quant::{Method, Scales};

use crate::Network;
use crate::origin::in_file;

/// What to do about missing scales.
pub(crate) const CALIBRATE: &str = "if the cache was made for another model, make one with `tenon calibrate`";

pub(crate) fn suggest_mixing(missing_scales: Error) -> Error {
    missing_scales
        .help(format!("{CALIBRATE}; or keep the layers that read them out of INT8 with `--layer-precision NAME=fp16`"))
}

/// Whether an engine rounds to grids, by the model's scales or by those given.
pub(crate) fn is_used(durable: &Durable) -> bool {
    durable.variants[0].graph.is_quantised() || durable.layer_precisions.uses(Precision::Int8, durable.precision)
}

/// Makes `graph`, the optimised form of one of the engine's, sum in integers. Returns what the user should know.
pub(crate) fn apply(graph: &mut Graph, original: &Graph, durable: &Durable) -> Result<Option<String>> {
    let has_own_scales = original.is_quantised();
    let default = if has_own_scales { Precision::Int8 } else { durable.precision };
    let allowed = |graph: &Graph, node: &Node| durable.layer_precisions.of(graph, node, default) == Precision::Int8;
    if !has_own_scales {
        tenon_quant::insert_roundings(graph, original, &durable.scales.clone().into_iter().collect(), &allowed)
            .map_err(suggest_mixing)?;
    }
    let from_scales = if durable.symmetric { Grids::Symmetric } else { Grids::Refined };
    tenon_quant::use_integers(graph, &allowed, if has_own_scales { Grids::Model } else { from_scales })
}

pub(crate) fn has_own_scales() -> Error {
    Error::input("int8.scales", "the model is quantised already, and has its own scales")
        .help("use it with no cache, or give the model from before it was quantised")
}

impl Network {
    /// Whether the model rounds tensors to 8 bits itself, as with Q/DQ, and so has its own scales.
    pub fn is_quantised(&self) -> bool {
        self.graph().is_quantised()
    }

    /// Raises scales until they obey the DLA: a pool, a concatenation or a reshape has one for its inputs and output.
    pub fn share_scales_for_dla(&self, scales: &Scales) -> Scales {
        tenon_quant::share_for_dla(self.graph(), scales)
    }

    /// As [`Self::save_onnx`], with QuantizeLinear and DequantizeLinear wherever an INT8 engine would round.
    /// Normalisations are folded into the weights first.
    pub fn save_quantised_onnx(
        &self,
        path: impl AsRef<std::path::Path>,
        opset: Option<u32>,
        scales: &Scales,
    ) -> Result<u32> {
        let save = || {
            if self.graph().is_quantised() {
                return Err(has_own_scales());
            }
            let mut graph = tenon_opt::optimise(self.graph())?;
            let scales = tenon_quant::by_tensor_name(self.graph(), scales);
            tenon_quant::insert_roundings(&mut graph, self.graph(), &scales, &|_, _| true)
                .map_err(|error| error.help(CALIBRATE))?;
            tenon_quant::spell_out_weights(&mut graph, false)?;
            tenon_formats::export_onnx(&graph, path.as_ref(), opset)
        };
        save().map_err(|error| in_file(error, &self.path))
    }
}
