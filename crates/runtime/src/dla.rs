//! What an engine file holds about a DLA.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_dla_rules::{Grade, Hardware};
use tenon_ir::{DType, LayerId, ValueId};

use crate::{Device, Precision};

/// In the durable part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub target: Hardware,
    #[serde(default)]
    pub core: usize,
    #[serde(default)]
    pub fallback: Option<Device>,
    /// The source layers, by name, that were pinned.
    #[serde(default)]
    pub layer_devices: BTreeMap<String, Device>,
    #[serde(default)]
    pub exact: bool,
    /// Whether the graph is what `fit` made of the model.
    #[serde(default)]
    pub fitted: bool,
}

/// In the disposable part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Of the first variant.
    pub summary: Summary,
    /// The GPU architecture, or else the instruction set, of the parts that run elsewhere.
    pub host_target: Option<String>,
    pub compiled: Vec<StoredLoadable>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub layers: Vec<PlacedLayer>,
    pub loadables: Vec<LoadableInfo>,
    pub estimated_ms: f64,
}

/// Where one of a model's layers runs, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlacedLayer {
    pub name: String,
    /// In the spelling of the model's format.
    pub op: String,
    /// `None` if it is folded: computed at build time, or only a change of shape or format.
    pub device: Option<Device>,
    /// Whether the board's DLA takes it, but the CPU computes it here and rounds as the DLA would.
    pub is_emulated: bool,
    /// A position among the engine's loadables.
    pub loadable: Option<usize>,
    /// Why it is not on the DLA or is emulated, and what is known against it there.
    pub reasons: Vec<Reason>,
    /// On the hardware. `None` if it counts with an earlier layer, or if there is no estimate for its device.
    pub estimated_ms: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reason {
    /// A stable identifier, such as `conv.buffer`.
    pub rule: String,
    pub grade: Grade,
    pub message: String,
    pub fix: Option<String>,
}

impl Reason {
    #[doc(hidden)]
    pub fn new(rule: &str, grade: Grade, message: String, fix: Option<String>) -> Self {
        Self { rule: rule.into(), grade, message, fix }
    }
}

/// A run of layers that was compiled for the DLA.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadableInfo {
    pub precision: Precision,
    pub bytes: usize,
    /// Of the hardware's units.
    pub operations: usize,
    /// In the order in which a runtime binds them.
    pub inputs: Vec<LoadablePort>,
    pub outputs: Vec<LoadablePort>,
}

/// A tensor in the hardware's layout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoadablePort {
    pub name: String,
    pub dtype: DType,
    /// Pictures, channels, height and width.
    pub shape: [usize; 4],
    /// The real number is the element times this.
    pub step: f32,
    /// Of the whole buffer, with its padding.
    pub bytes: usize,
    /// In bytes, for a picture, a block of channels, a row and a pixel.
    pub strides: [usize; 4],
}

impl LoadablePort {
    #[doc(hidden)]
    pub fn new(name: &str, dtype: DType, shape: [usize; 4], step: f32, bytes: usize, strides: [usize; 4]) -> Self {
        Self { name: name.into(), dtype, shape, step, bytes, strides }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredLoadable {
    /// Of the layers and options that it was compiled from. A release that cuts the network otherwise compiles again.
    pub source_hash: u64,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// In bind order, each with its step.
    pub inputs: Vec<(ValueId, f32)>,
    pub outputs: Vec<(ValueId, f32)>,
    /// The source layers of each hardware operation.
    pub operations: Vec<Vec<LayerId>>,
    pub notices: Vec<String>,
}
