//! Where a DLA engine's layers would run, without building it.

use tenon_dla::engine::Placed;
use tenon_ir::{Error, Result};
use tenon_runtime::Device;
use tenon_runtime::dla::{PlacedLayer, Reason};

use crate::origin::in_file;
use crate::{Builder, Network};

/// The answer of [`Builder::can_run_on_dla`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The layer needs no other device: it is on the DLA, or folded away.
    pub can_run: bool,
    /// Why not; or if it can, what is known against it there.
    pub reasons: Vec<Reason>,
}

impl Builder {
    /// Where a build for [`Self::dla_target`] would put each layer and why, at the network's first shapes. It makes no
    /// engine, and needs no GPU and no INT8 scales.
    ///
    /// A layer that would fail the build is no error here. It has reasons of the grade `Fails`, and the fallback as its
    /// device, or the CPU if there is none. For a board, all of this is a prediction.
    pub fn dla_placement(&self, network: &Network) -> Result<Vec<PlacedLayer>> {
        let mut builder = self.clone().device(Device::Dla).placeholder_scales(true);
        builder.dla.fallback.get_or_insert(Device::Cpu);
        let target = builder.check_dla_options()?.ok_or_else(|| Error::internal("the DLA has no target"))?;
        let place = || {
            let durable = builder.durable_for_dla(network, target, self.scales_for(network))?;
            let mut settings = durable.dla.clone().ok_or_else(|| Error::internal("the DLA has no settings"))?;
            // Such a pin only turns a fallback into an error.
            settings.layer_devices.retain(|_, device| *device != Device::Dla);
            Ok(Placed::new(&durable.variants[0].graph, &durable, &settings)?.explain()?.layers)
        };
        place().map_err(|error| in_file(error, &network.path))
    }

    /// One layer's entry in [`Self::dla_placement`], which is the faster way to ask about many.
    ///
    /// ```
    /// use tenon::dla::Hardware;
    /// use tenon::{Builder, DType, Definition, Op, Tensor};
    ///
    /// # fn main() -> tenon::Result<()> {
    /// let mut net = Definition::new();
    /// let x = net.input("x", DType::F32, &[1, 8, 32, 32])?;
    /// let weights = Tensor::new(&[8, 8, 3, 3], vec![0.1f32; 8 * 8 * 9])?;
    /// let y = net.add("wide", Op::conv(x, weights, None).padding(&[40, 40]))?;
    /// net.output(y)?;
    ///
    /// let builder = Builder::new().dla_target("xavier".parse::<Hardware>()?);
    /// let support = builder.can_run_on_dla(&net.finish()?, "wide")?;
    /// assert!(!support.can_run);
    /// assert!(support.reasons.iter().any(|reason| reason.message.contains("40")));
    /// # Ok(())
    /// # }
    /// ```
    pub fn can_run_on_dla(&self, network: &Network, layer: &str) -> Result<Support> {
        let placed = self.dla_placement(network)?.into_iter().find(|placed| placed.name == layer).ok_or_else(|| {
            let error = Error::input("option.layer", format!("no layer is named `{layer}`"));
            in_file(error.help("`Builder::dla_placement` lists them all"), &network.path)
        })?;
        Ok(Support { can_run: placed.device.is_none_or(|device| device == Device::Dla), reasons: placed.reasons })
    }
}
