//! A bare loadable, for NVDLA's own runtime and driver.

use std::io::Write;
use std::path::Path;

use tenon_dla_rules::Hardware;
use tenon_ir::{Error, ErrorKind, Result, count, file, list_names};

use super::Part;
use crate::{Device, Engine};

impl Engine {
    /// Lets a program refuse the target before the long work of a build.
    #[doc(hidden)]
    pub fn check_standalone(target: Option<Hardware>) -> Result<()> {
        Error::all(target.is_none_or(|target| target.board().is_some()).then(|| {
            Error::input("option.standalone", "a bare loadable runs only on open NVDLA hardware")
                .help("use `--target nvdla-full`, `nvdla-large` or `nvdla-small`; for a board, `tenon fit` writes what TensorRT needs")
        }))
    }

    /// Writes the engine's loadable by itself. [`crate::dla::DlaInfo::loadables`] describes its inputs and outputs.
    ///
    /// The engine must be for the open NVDLA and one shape. Unless the whole network is that one loadable, apart from
    /// conversions at its edges, the error is of kind [`ErrorKind::Unfit`].
    pub fn save_loadable(&self, path: impl AsRef<Path>) -> Result<()> {
        let dla = self.info().dla.as_ref();
        Self::check_standalone(dla.map(|dla| dla.target))?;
        let ([chain], [_]) = (self.chains(), &self.info().shapes[..]) else {
            return Err(Error::input(
                "input.shape",
                "several shapes or batch sizes were given, but a loadable has only one",
            )
            .help("build a loadable for each"));
        };
        let unfit = |cause: String, help: &str| {
            let message = format!("the whole network must be one loadable, but {cause}");
            Err(Error::new(ErrorKind::Unfit, "dla.standalone", message).help(help))
        };
        let (graph, producers) = (&chain.graph, chain.graph.producers());
        let uncomputed = graph.results().filter(|(_, output)| producers[output.value.0].is_none());
        let uncomputed: Vec<_> = uncomputed.map(|(_, output)| output.name.clone()).collect();
        let loadables: Vec<_> = chain.parts.iter().filter_map(Part::loadable).collect();
        if chain.parts.iter().any(|part| matches!(part, Part::Host { is_free: false, .. })) {
            let elsewhere = dla
                .iter()
                .flat_map(|dla| &dla.layers)
                .filter(|layer| layer.device.is_some_and(|device| device != Device::Dla));
            let layers = list_names(&Vec::from_iter(elsewhere.map(|layer| layer.name.clone())), "layer");
            unfit(format!("the DLA leaves {layers} to another device"), "end the network before them with `--output`")
        } else if !uncomputed.is_empty() {
            let outputs = list_names(&uncomputed, "output");
            unfit(format!("no layer computes {outputs}"), "choose the other outputs with `--output`")
        } else if matches!(loadables[..], [(_, only)] if only.stored().outputs.len() < graph.results().count()) {
            unfit(
                "some of its outputs are one tensor, which is bound only once".into(),
                "choose one of them with `--output`",
            )
        } else if let [(_, loadable)] = loadables[..] {
            file::write_atomically(path.as_ref(), |out| out.write_all(&loadable.stored().bytes))
        } else {
            unfit(format!("it makes {}", count(loadables.len(), "loadable")), "give all its layers one precision")
        }
    }
}
