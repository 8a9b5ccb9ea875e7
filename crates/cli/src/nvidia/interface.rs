//! What TensorRT's engines remember of their inputs and outputs and tenon's do not, kept as a note in the engine.

use serde::{Deserialize, Serialize};
use tenon::dla::Hardware;
use tenon::{Builder, EngineInfo, Error, Network, Port, Result, ShapeSet, Tensor};
use tenon_ir::{Scalar, format_shape};
use tenon_runtime::self_test::seeded_tensor;

use super::binding::{Binding, Format};
use super::log::Log;
use crate::inputs::tensor_type;

const SUBJECT: &str = "trtexec";

/// Engines keep this, so its fields keep their names.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Interface {
    /// Whether throughput counts images rather than batches.
    pub has_implicit_batch: bool,
    /// In the network's order. A tensor with no entry is as the model has it.
    pub inputs: Vec<Format>,
    pub outputs: Vec<Format>,
}

pub struct Bindings {
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
}

impl Interface {
    pub fn of_model(network: &Network, has_implicit_batch: bool) -> Self {
        let [inputs, outputs] = [network.inputs(), network.outputs()].map(|ports| vec![Format::default(); ports.len()]);
        Self { has_implicit_batch, inputs, outputs }
    }

    pub fn of_engine(info: &EngineInfo) -> Result<Self> {
        let stored = info.annotations.get(SUBJECT).map_or(Ok(Self::default()), |text| serde_json::from_str(text));
        let mut stored = stored.map_err(|cause| {
            Error::input("engine.formats", format!("the formats of its inputs and outputs cannot be read: {cause}"))
                .help("build it again with this release")
        })?;
        stored.inputs.resize(info.inputs.len(), Format::default());
        stored.outputs.resize(info.outputs.len(), Format::default());
        Ok(stored)
    }

    pub fn keep_in(&self, builder: Builder) -> Builder {
        let is_plain = self.inputs.iter().chain(&self.outputs).all(|format| *format == Format::default());
        if is_plain && !self.has_implicit_batch {
            builder
        } else {
            builder.annotate(SUBJECT, serde_json::json!(self).to_string())
        }
    }

    pub fn bind(&self, shapes: &ShapeSet, dla: Option<Hardware>) -> Result<Bindings> {
        let bind = |ports: &[Port], formats: &[Format]| {
            ports.iter().zip(formats).map(|(port, format)| Binding::new(port, format, dla)).collect::<Result<_>>()
        };
        Ok(Bindings { inputs: bind(&shapes.inputs, &self.inputs)?, outputs: bind(&shapes.outputs, &self.outputs)? })
    }
}

impl Bindings {
    /// Each with `Input` or `Output`.
    pub fn all(&self) -> impl Iterator<Item = (&'static str, &Binding)> {
        let sides = [("Input", &self.inputs), ("Output", &self.outputs)];
        sides.into_iter().flat_map(|(role, side)| side.iter().map(move |binding| (role, binding)))
    }

    /// What the engine must tell those who load it, if only trtexec would convert some tensors.
    pub fn notice(&self) -> Option<String> {
        let converted = self.all().filter(|(_, binding)| binding.is_converted());
        let formats =
            Vec::from_iter(converted.map(|(_, it)| format!("`{}` as {}", it.name(), it.spelling()))).join(", ");
        (!formats.is_empty()).then(|| {
            format!("only trtexec's files hold {formats}; other commands and the APIs use the model's types and order")
        })
    }

    /// As the old tools do: with no batch, and at least three dimensions.
    pub fn list_samples(&self, log: &Log) {
        for (role, binding) in self.all() {
            let mut sample = binding.shape().get(1..).unwrap_or_default().to_vec();
            sample.resize(sample.len().max(3), 1);
            log.info(&format!("{role} \"{}\": {}", binding.name(), format_shape(&sample)));
        }
    }

    /// Real numbers are from -1 to 1, as trtexec's. Wider integers are 0 or 1, so that they are valid as indices.
    pub fn random_inputs(&self) -> Vec<Tensor> {
        let random = |(seed, Binding { port, .. }): (u64, &Binding)| {
            let seeded = seeded_tensor(&tensor_type(port), seed);
            match port.dtype.is_float() {
                true => Tensor::from_fn(seeded.ty().clone(), |at| Scalar::Float(2.0 * seeded.get(at).float() - 1.0)),
                false => seeded,
            }
        };
        (1..).zip(&self.inputs).map(random).collect()
    }
}
