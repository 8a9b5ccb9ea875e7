//! Every DLA that an engine can be built for.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tenon_ir::{Error, Result};

use crate::Target;

/// A board's DLA, or a configuration of the open NVDLA. Parse one from `orin@8.6`, `nvdla-small` and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hardware {
    /// Only NVIDIA's compiler can program it, so an engine approximates its values.
    Board(Target),
    NvdlaFull,
    /// INT8 only.
    NvdlaLarge,
    /// INT8 only.
    NvdlaSmall,
}

const OPEN: [Hardware; 3] = [Hardware::NvdlaFull, Hardware::NvdlaLarge, Hardware::NvdlaSmall];

impl Hardware {
    /// `None` for the open NVDLA.
    pub fn board(self) -> Option<Target> {
        if let Self::Board(target) = self { Some(target) } else { None }
    }

    pub fn has_fp16(self) -> bool {
        !matches!(self, Self::NvdlaLarge | Self::NvdlaSmall)
    }

    /// On the chip; a module may have fewer enabled.
    pub fn cores(self) -> usize {
        if self.board().is_some() { 2 } else { 1 }
    }
}

impl From<Target> for Hardware {
    fn from(target: Target) -> Self {
        Self::Board(target)
    }
}

impl FromStr for Hardware {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // NVIDIA's own spelling is `nv_full`.
        let name = text.to_ascii_lowercase().replace("nv_", "nvdla-").replace('_', "-");
        match OPEN.into_iter().find(|open| open.to_string() == name) {
            Some(open) => Ok(open),
            None if name.starts_with("nvdla") => {
                Err(Error::input("option.target", format!("`{text}` is not a configuration of NVDLA"))
                    .help("write `nvdla-full`, `nvdla-large` or `nvdla-small`"))
            }
            None => text.parse().map(Self::Board),
        }
    }
}

impl fmt::Display for Hardware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Board(target) => target.fmt(f),
            Self::NvdlaFull => f.write_str("nvdla-full"),
            Self::NvdlaLarge => f.write_str("nvdla-large"),
            Self::NvdlaSmall => f.write_str("nvdla-small"),
        }
    }
}

impl Serialize for Hardware {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Hardware {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(|_| de::Error::custom(format!("the target `{name}` is not known")))
    }
}
