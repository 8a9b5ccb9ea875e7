//! The compiler, set up for one network in one precision.

use tenon_dla_rules::Hardware;
use tenon_ir::{Graph, Result};
use tenon_loadable::Config;
use tenon_nvdla::Options;
use tenon_runtime::Precision;
use tenon_runtime::engine_file::Durable;

pub struct Compiler {
    pub(super) inner: tenon_nvdla::Compiler,
    pub(super) config: Config,
    pub(super) precision: Precision,
}

/// The open hardware that stands for a target. The boards' DLAs descend from the full one.
pub fn config(target: Hardware) -> Config {
    match target {
        Hardware::NvdlaLarge => Config::Large,
        Hardware::NvdlaSmall => Config::Small,
        _ => Config::Full,
    }
}

impl Compiler {
    pub(super) fn new(original: &Graph, durable: &Durable, target: Hardware, precision: Precision) -> Result<Self> {
        let scales = (precision == Precision::Int8).then(|| durable.scales.clone());
        // TensorRT knows only the signed grid.
        let symmetric = durable.symmetric || target.board().is_some();
        let options = Options { config: config(target), scales, symmetric };
        Ok(Self { inner: tenon_nvdla::Compiler::new(original, &options)?, config: options.config, precision })
    }
}
