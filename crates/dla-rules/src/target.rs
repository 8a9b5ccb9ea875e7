//! A chip with a release of TensorRT, and how the user names one.

use std::fmt;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use tenon_ir::{Error, Result};

use crate::{Limits, Pools, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    Xavier,
    Orin,
}

/// The DLA has no FP32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    #[default]
    Fp16,
    Int8,
}

/// A DLA and the TensorRT that programs it. Parse one from `xavier`, `orin@8.6.12` and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    chip: Chip,
    asked: Release,
    release: Release,
    pools: Pools,
}

const fn line(major: u16, minor: u16) -> Release {
    Release::new(major, minor)
}

const XAVIER_RELEASES: &[Release] = &[
    line(5, 0),
    line(5, 1),
    line(6, 0),
    line(7, 0),
    line(7, 1),
    line(7, 2),
    line(8, 0),
    line(8, 2),
    line(8, 4),
    line(8, 5),
];

const ORIN_RELEASES: &[Release] = &[
    line(8, 4),
    line(8, 5),
    Release::patched(8, 6, 2),
    Release::patched(8, 6, 10),
    Release::patched(8, 6, 11),
    Release::patched(8, 6, 12),
    line(10, 0),
    line(10, 1),
    line(10, 3),
    line(10, 7),
    DLA_RETURNS,
];

/// NVIDIA's releases from the first of these until the second cannot use a DLA.
const DLA_LEAVES: Release = line(10, 8);
const DLA_RETURNS: Release = Release::patched(11, 4, 1);

/// Each JetPack that changed TensorRT. Those of 4.2, 4.6, 4.6.1 and 6.1 are unconfirmed.
const JETPACKS: &[([u16; 3], Release)] = &[
    ([4, 1, 0], line(5, 0)),
    ([4, 2, 1], line(5, 1)),
    ([4, 3, 0], line(6, 0)),
    ([4, 4, 0], line(7, 1)),
    ([4, 6, 0], line(8, 0)),
    ([4, 6, 1], line(8, 2)),
    ([5, 0, 0], line(8, 4)),
    ([5, 1, 0], line(8, 5)),
    ([6, 0, 0], Release::patched(8, 6, 2)),
    ([6, 1, 0], line(10, 3)),
    ([7, 0, 0], DLA_LEAVES),
    ([7, 2, 2], DLA_RETURNS),
];

fn refuse(message: String) -> Error {
    Error::input("option.target", message).help("write `xavier` or `orin`, with a release if you wish: `xavier@7.1`")
}

impl Chip {
    /// The releases for which the rules are known, oldest first.
    #[doc(hidden)]
    pub fn releases(self) -> &'static [Release] {
        match self {
            Self::Xavier => XAVIER_RELEASES,
            Self::Orin => ORIN_RELEASES,
        }
    }

    fn usual_release(self) -> Release {
        match self {
            Self::Xavier => line(8, 5),
            Self::Orin => line(10, 3),
        }
    }

    fn parse(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "xavier" => Ok(Self::Xavier),
            "orin" => Ok(Self::Orin),
            "orin-nano" => Err(refuse("Orin Nano has no DLA; AGX Orin and Orin NX have".into())),
            module if ["orin", "xavier"].iter().any(|chip| module.contains(chip)) => {
                Err(Error::input("option.target", format!("`{name}` is not the name of a chip"))
                    .help("write `xavier` or `orin`; `check` takes a module, such as `orin-nx`, with --module"))
            }
            open if open.starts_with("nvdla") => {
                Err(refuse(format!("`{name}` is open NVDLA hardware, which TensorRT does not program")))
            }
            _ => Err(Error::input("option.target", format!("`{name}` is not a chip with a DLA"))
                .help("write `xavier` or `orin`, with a release if you wish: `xavier@7.1`; or `nvdla-full`, `nvdla-large` or `nvdla-small`")),
        }
    }
}

impl Target {
    /// A release whose rules are not known takes those of the nearest earlier one.
    #[doc(hidden)]
    pub fn new(chip: Chip, asked: Release) -> Result<Self> {
        if (DLA_LEAVES..DLA_RETURNS).contains(&asked) {
            let message = format!("TensorRT has no DLA support after 10.7 and before {DLA_RETURNS}");
            return Err(Error::input("option.target", message).help("use `orin@10.7` or `orin@11.4.1`"));
        }
        let known = chip.releases();
        let earlier = known.iter().rfind(|&&release| release <= asked).filter(|_| asked.line() >= known[0]);
        let same_line = known.iter().find(|release| release.line() == asked.line());
        let release = earlier.filter(|release| release.line() == asked.line()).or(same_line).or(earlier);
        let release = *release.ok_or_else(|| refuse(format!("{chip} needs TensorRT {} or later", known[0])))?;
        Ok(Self { chip, asked, release, pools: Pools::default() })
    }

    /// `chip` is a bare chip, and `jetpack` a version such as `4.4` or `5.1.2`.
    pub fn with_jetpack(chip: &str, jetpack: &str) -> Result<Self> {
        let refuse = |message: String| Error::input("option.jetpack", message);
        if chip.contains('@') {
            return Err(refuse(format!("`{chip}` already names a release")).help("give the release or the JetPack"));
        }
        let chip = Chip::parse(chip)?;
        let numbers = jetpack.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<u16>>>();
        let version = numbers.filter(|numbers| (2..=3).contains(&numbers.len()));
        let version = version.map(|numbers| [numbers[0], numbers[1], numbers.get(2).copied().unwrap_or(0)]);
        let found = version.and_then(|version| JETPACKS.iter().rfind(|(first, _)| *first <= version));
        let &([major, ..], release) = found.ok_or_else(|| {
            refuse(format!("`{jetpack}` is not a JetPack with a DLA"))
                .help("write a version from 4.1 on, such as 5.1.2")
        })?;
        match (chip, major) {
            (Chip::Xavier, 6..) | (Chip::Orin, ..5) => Err(refuse(format!("JetPack {jetpack} does not run on {chip}"))
                .help("Xavier has JetPack 4 and 5, and Orin has 5 and later")),
            _ => Self::new(chip, release),
        }
    }

    /// Every chip with every release whose rules are known.
    #[doc(hidden)]
    pub fn all() -> impl Iterator<Item = Self> {
        [Chip::Xavier, Chip::Orin].into_iter().flat_map(|chip| {
            chip.releases().iter().map(move |&release| Self { chip, asked: release, release, pools: Pools::default() })
        })
    }

    /// Sets one memory pool from `NAME:SIZE`, as in trtexec's `--memPoolSize`.
    pub fn with_pool(mut self, setting: &str) -> Result<Self> {
        if !self.limits().has_pools {
            return Err(Error::input("option.pool", format!("{self} has no memory pools to set"))
                .help("they came with TensorRT 8.4"));
        }
        self.pools.set(setting)?;
        Ok(self)
    }

    pub fn chip(self) -> Chip {
        self.chip
    }

    /// The release whose rules apply.
    #[doc(hidden)]
    pub fn release(self) -> Release {
        self.release
    }

    /// The release that the user named.
    #[doc(hidden)]
    pub fn asked_release(self) -> Release {
        self.asked
    }

    #[doc(hidden)]
    pub fn pools(self) -> Pools {
        self.pools
    }

    #[doc(hidden)]
    pub fn limits(self) -> Limits {
        Limits::of(self)
    }

    /// Whether the rules are those of this release or a later one.
    #[doc(hidden)]
    pub fn since(self, major: u16, minor: u16) -> bool {
        self.release >= line(major, minor)
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (chip, release) = text.split_once('@').map_or((text, None), |(chip, release)| (chip, Some(release)));
        let chip = Chip::parse(chip)?;
        let parse = |text| Release::parse(text).ok_or_else(|| refuse(format!("`{text}` is not a release of TensorRT")));
        Self::new(chip, release.map_or(Ok(chip.usual_release()), parse)?)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "fp16" => Ok(Self::Fp16),
            "int8" => Ok(Self::Int8),
            _ => Err(Error::input("option.precision", format!("the DLA cannot compute in `{text}`"))
                .help("use `fp16` or `int8`")),
        }
    }
}

impl Precision {
    #[doc(hidden)]
    pub fn bytes(self) -> usize {
        match self {
            Self::Fp16 => 2,
            Self::Int8 => 1,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Fp16 { "fp16" } else { "int8" })
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Xavier { "xavier" } else { "orin" })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.chip, self.asked)
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
