//! The choices that an engine is built with. Engine files hold their serde names.

use std::fmt;

use serde::{Deserialize, Serialize};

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
}

/// How weights and activations are stored. Sums are always in FP32, and inputs and outputs keep the model's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    #[default]
    Fp32,
    Fp16,
}

impl Precision {
    /// The relative L2 error from the reference that an output may have.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Fp32 => 1e-4,
            Self::Fp16 => 5e-3,
        }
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
