//! From a builder's wishes to the precision of each layer, and the scales that those need.

use std::collections::BTreeMap;

use tenon_ir::{Error, Graph, Result};
use tenon_runtime::engine_file::Durable;
use tenon_runtime::{Device, LayerPrecisions, Precision};

use crate::Builder;
use crate::int8::{self, Scales};

/// Spreads the values of a normalised network over the grid, so that the self-test still says something.
const PLACEHOLDER_SCALE: f32 = 1.0 / 32.0;

/// What each layer is given by a list of names or patterns, in which later entries win.
pub(crate) fn match_layers<T: Copy>(graph: &Graph, wishes: &[(String, T)]) -> Result<BTreeMap<String, T>> {
    let names = || graph.nodes.iter().flat_map(|node| graph.layer_names(node));
    let mut chosen = BTreeMap::new();
    for (wanted, setting) in wishes {
        let pattern = glob::Pattern::new(wanted).ok().filter(|_| names().all(|name| name != *wanted));
        let is_meant = |name: &String| pattern.as_ref().map_or(name == wanted, |pattern| pattern.matches(name));
        let mut matches = names().filter(is_meant).peekable();
        if matches.peek().is_none() {
            return Err(Error::input("option.layer", format!("no layer that computes anything matches `{wanted}`"))
                .help("`tenon inspect MODEL --layers` lists the names; `*` stands for any text"));
        }
        chosen.extend(matches.map(|name| (name, *setting)));
    }
    Ok(chosen)
}

impl Builder {
    pub(crate) fn check_precisions(&self) -> Result<()> {
        let asked =
            |precision| self.precision == Some(precision) || self.layer_precisions.iter().any(|own| own.1 == precision);
        let Some(precision) = self.device.lacks().iter().find(|&&precision| asked(precision)) else { return Ok(()) };
        let other = if self.device == Device::Reference { "leave out --precision" } else { "use --precision fp16" };
        Err(Error::input("option", format!("the {} device does not compute in {precision}", self.device))
            .help(format!("{other}, or use --device cpu")))
    }

    /// What to say if the CPU lacks the instructions for an engine's precision.
    pub(crate) fn imitation_notices(&self, durable: &Durable) -> Vec<String> {
        let is_imitated = |precision| {
            durable.device == Device::Cpu
                && durable.layer_precisions.uses(precision, durable.precision)
                && !tenon_cpu::has_arithmetic(self.instruction_set, precision)
        };
        let notices = [
            (
                Precision::Fp16,
                "without Arm's FP16 instructions, fp16 on the CPU rounds weights and activations to FP16 and sums in FP32; it is slower than fp32",
            ),
            (
                Precision::Bf16,
                "without AVX-512 BF16, bf16 rounds the weights and inputs of layers to BF16 and multiplies in FP32; it is usually slower than fp32",
            ),
        ];
        notices.into_iter().filter(|&(precision, _)| is_imitated(precision)).map(|(_, notice)| notice.into()).collect()
    }

    pub(crate) fn resolve_precisions(&self, graph: &Graph) -> Result<LayerPrecisions> {
        match_layers(graph, &self.layer_precisions).map(LayerPrecisions)
    }

    /// The scales to store, and whether they are placeholders.
    pub(crate) fn resolve_scales(
        &self,
        graph: &Graph,
        scales: Option<Scales>,
        precision: Precision,
        layers: &LayerPrecisions,
    ) -> Result<(BTreeMap<String, f32>, bool)> {
        let are_needed = layers.uses(Precision::Int8, precision) && !graph.is_quantised();
        match scales {
            Some(_) if graph.is_quantised() => Err(int8::has_own_scales()),
            Some(_) if !are_needed => {
                Err(Error::input("option", format!("INT8 scales were given, but the precision is {precision}"))
                    .help("use `--precision int8`, or leave out `--calibration`"))
            }
            Some(scales) => Ok((scales.iter().map(|(name, scale)| (name.into(), scale)).collect(), false)),
            None if !are_needed => Ok(Default::default()),
            None if self.placeholder_scales => Ok((
                tenon_quant::source_tensors(graph).into_iter().map(|(name, _)| (name, PLACEHOLDER_SCALE)).collect(),
                true,
            )),
            None => Err(Error::input("int8.scales", "INT8 needs a scale for each tensor, and the model has none")
                .help("run `tenon calibrate MODEL --data DIR -o CACHE`, and then give `--calibration CACHE`")),
        }
    }
}
