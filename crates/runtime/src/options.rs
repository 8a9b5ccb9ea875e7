//! The choices that an engine is built with. Engine files hold their serde names.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tenon_ir::{Graph, Node};

/// Where an engine runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Device {
    /// The slow interpreter that defines each operator.
    Reference,
    #[default]
    Cpu,
    /// The first NVIDIA GPU that the process can see.
    Cuda,
    /// A simulated DLA, with the layers that it refuses on another device.
    Dla,
}

impl Device {
    /// Whether it can run the layers that a DLA does not.
    #[doc(hidden)]
    pub fn can_host(self) -> bool {
        matches!(self, Self::Cpu | Self::Cuda)
    }

    /// The precisions that it does not compute in.
    #[doc(hidden)]
    pub fn lacks(self) -> &'static [Precision] {
        match self {
            Self::Cpu => &[],
            Self::Cuda | Self::Dla => &[Precision::Bf16],
            Self::Reference => &[Precision::Bf16, Precision::Fp16],
        }
    }
}

/// How weights and activations are stored. Sums have 32 bits, and inputs and outputs keep the model's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    #[default]
    Fp32,
    Fp16,
    /// Needs scales. Layers that have no integer kernel run in FP32.
    Int8,
    /// Only on the CPU. Convolutions and dense layers multiply BF16 numbers, and tensors stay in FP32 between layers.
    Bf16,
}

impl Precision {
    /// The relative L2 error from the reference that a layer's real results may have.
    #[doc(hidden)]
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Fp16 => 5e-3,
            Self::Bf16 => 3e-2,
            Self::Fp32 | Self::Int8 => 1e-4,
        }
    }

    /// The significant bits of a number.
    pub(crate) fn bits(self) -> u8 {
        match self {
            Self::Fp32 => 24,
            Self::Fp16 => 11,
            Self::Bf16 => 8,
            Self::Int8 => 7,
        }
    }
}

/// The source layers, by name, that do not take the engine's precision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerPrecisions(pub BTreeMap<String, Precision>);

impl LayerPrecisions {
    /// Fused layers take the highest precision that was asked for any of them.
    pub fn of(&self, graph: &Graph, node: &Node, default: Precision) -> Precision {
        let asked = graph.layer_names(node).into_iter().filter_map(|name| self.0.get(&name).copied());
        asked.max_by_key(|precision| precision.bits()).unwrap_or(default)
    }

    pub fn uses(&self, precision: Precision, default: Precision) -> bool {
        default == precision || self.0.values().any(|own| *own == precision)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
