//! The options that several commands share.

pub mod common;
mod model;

use std::env;
use std::fmt::Display;
use std::path::PathBuf;

use clap::{ArgAction, Args, Command, FromArgMatches};
use tenon::int8::Scales;
use tenon::{Builder, Device, EngineInfo, Error, InstructionSet, LoadOptions, Precision, Result};

use crate::dla_options::DlaOptions;
pub use common::one_of;
use common::{contradiction, given, parse_assignment};
pub use model::ModelOptions;

const DEVICES: [Device; 4] = [Device::Reference, Device::Cpu, Device::Cuda, Device::Dla];
pub const PRECISIONS: [Precision; 4] = [Precision::Fp32, Precision::Fp16, Precision::Bf16, Precision::Int8];
const INSTRUCTION_SETS: [InstructionSet; 4] =
    [InstructionSet::Portable, InstructionSet::Neon, InstructionSet::Avx2, InstructionSet::Avx512];

fn parse_batches(text: &str) -> Result<[usize; 3], &'static str> {
    match text.split(':').map(|size| size.parse().ok()).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[size]) => Ok([size; 3]),
        Some(&[min, opt, max]) => Ok([min, opt, max]),
        _ => Err("write one size, or the smallest, the usual and the largest, as in `1:4:16`"),
    }
}

fn parse_layer_precision(text: &str) -> Result<(String, Precision), &'static str> {
    parse_assignment(text, &PRECISIONS).ok_or("write a name or pattern, `=`, and fp32, fp16, bf16 or int8")
}

/// How an engine is built, loaded and run.
#[derive(Args, Clone)]
pub struct EngineOptions {
    #[command(flatten)]
    pub model: ModelOptions,

    /// Take any batch from MIN to MAX, of which OPT is the usual one; a single number fixes the batch
    #[arg(long, help_heading = "Engine", value_name = "MIN:OPT:MAX", value_parser = parse_batches)]
    batch: Option<[usize; 3]>,

    /// Where the engine runs [default: cpu]
    #[arg(long, help_heading = "Engine", value_parser = one_of(&DEVICES))]
    device: Option<Device>,

    /// How weights and activations are stored [default: fp32; fp16 on the DLA; int8 with --calibration]
    #[arg(long, help_heading = "Engine", action = ArgAction::Set, num_args = 1, value_parser = one_of(&PRECISIONS))]
    pub precision: Vec<Precision>,

    /// INT8 scales: a TensorRT calibration cache or an NVDLA table, as `tenon calibrate` writes
    #[arg(long, help_heading = "Engine", value_name = "CACHE")]
    pub calibration: Option<PathBuf>,

    /// In INT8, keep tensors signed even after a ReLU, as TensorRT does; use it to predict a board's accuracy
    #[arg(long, help_heading = "Engine")]
    pub symmetric: bool,

    /// Give layers a precision of their own, by name or by a pattern such as 'head/*=fp16' (repeatable)
    #[arg(long, help_heading = "Engine", value_name = "LAYERS=PRECISION", value_parser = parse_layer_precision)]
    layer_precision: Vec<(String, Precision)>,

    /// CPU threads; results do not depend on it [default: all that the process may use]
    #[arg(long, help_heading = "Engine", value_name = "N")]
    threads: Option<usize>,

    /// Let the engine use no CPU instructions above this set
    #[arg(long, help_heading = "Engine", env = "TENON_ISA", value_parser = one_of(&INSTRUCTION_SETS))]
    isa: Option<InstructionSet>,

    /// The NVRTC library or its folder, if it is not in a usual place
    #[arg(long, help_heading = "Engine", env = "TENON_NVRTC", value_name = "PATH")]
    nvrtc: Option<PathBuf>,

    /// Where compiled GPU kernels are kept for later builds, or `off` [default: ~/.cache/tenon/kernels]
    #[arg(long, help_heading = "Engine", env = "TENON_KERNEL_CACHE", value_name = "DIR|off")]
    kernel_cache: Option<PathBuf>,

    /// Check a saved engine against the reference when loading it
    #[arg(long, help_heading = "Engine", conflicts_with = "no_self_test")]
    self_test: bool,

    /// Do not check a newly built engine against the reference
    #[arg(long, help_heading = "Engine")]
    no_self_test: bool,

    #[command(flatten)]
    pub dla: DlaOptions,
}

impl EngineOptions {
    /// With only what the `TENON_` variables set.
    pub fn from_environment() -> Result<Self> {
        let matches = Self::augment_args(Command::new("tenon")).try_get_matches_from(["tenon"]);
        matches.and_then(|matches| Self::from_arg_matches(&matches)).map_err(|fault| {
            let cause = fault.to_string().trim_start_matches("error: ").lines().next().unwrap_or_default().to_owned();
            Error::input("option", cause).help("correct or unset the `TENON_` variable that gives it")
        })
    }

    pub fn load_options(&self) -> LoadOptions {
        let set = |options: LoadOptions, [min, opt, max]: [usize; 3]| options.batch_range(min, opt, max);
        self.batch.into_iter().fold(self.model.load_options(), set)
    }

    pub fn builder(&self) -> Result<Builder> {
        let precision = self.precision.first().copied().or(self.calibration.as_ref().map(|_| Precision::Int8));
        let mut builder =
            precision.into_iter().fold(self.plain_builder()?.symmetric(self.symmetric), Builder::precision);
        if let Some(path) = &self.calibration {
            builder = builder.scales(Scales::load(path)?);
        }
        Ok(self.layer_precision.iter().fold(builder, |builder, (layers, own)| builder.layer_precision(layers, *own)))
    }

    pub fn mixes_precisions(&self) -> bool {
        self.calibration.is_some() || self.symmetric || !self.layer_precision.is_empty()
    }

    /// What was asked for, by name or with a target.
    pub fn device(&self) -> Option<Device> {
        self.device.or(self.dla.has_target().then_some(Device::Dla))
    }

    /// With none of the options that concern precision.
    pub fn plain_builder(&self) -> Result<Builder> {
        self.dla.apply(self.cpu_builder().device(self.device().unwrap_or_default()))
    }

    /// With none of those that concern the device either.
    pub fn cpu_builder(&self) -> Builder {
        let mut builder = Builder::new();
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(set) = self.isa {
            builder = builder.max_instruction_set(set);
        }
        if let Some(path) = &self.nvrtc {
            builder = builder.nvrtc(path);
        }
        if let Some(folder) = self.kernel_cache.clone().or_else(usual_kernel_cache).filter(|folder| folder != "off") {
            builder = builder.kernel_cache(folder);
        }
        if self.self_test || self.no_self_test {
            builder = builder.self_test(self.self_test);
        }
        builder
    }

    /// Those that were given, and that a bare loadable has no use for.
    pub fn flags_for_models(&self) -> impl Iterator<Item = &'static str> {
        let own = given([
            ("--batch", self.batch.is_some()),
            ("--device", self.device.is_some_and(|device| device != Device::Dla)),
            ("--precision", !self.precision.is_empty()),
            ("--calibration", self.calibration.is_some()),
            ("--symmetric", self.symmetric),
            ("--layer-precision", !self.layer_precision.is_empty()),
            ("--self-test", self.self_test),
        ]);
        self.model.flags().chain(own).chain(self.dla.flags_for_models())
    }

    /// Whether any option is given that is settled when an engine is built.
    pub fn has_build_options(&self) -> bool {
        self.device.is_some()
            || !self.precision.is_empty()
            || self.mixes_precisions()
            || self.batch.is_some()
            || self.dla.is_given()
            || self.model.flags().next().is_some()
    }

    /// Refuses what an engine that is already built cannot honour.
    pub fn check_against(&self, info: &EngineInfo) -> Result<()> {
        fn differs<T: PartialEq + Display>(flag: &str, asked: Option<T>, built: T) -> Option<Error> {
            asked.filter(|asked| *asked != built).map(|asked| contradiction(format!("{flag} {asked}"), built))
        }
        let faults = [
            differs("--device", self.device, info.device),
            self.precision.iter().find_map(|&asked| differs("--precision", Some(asked), info.precision)),
            self.mixes_precisions().then(|| {
                Error::input(
                    "option.engine",
                    "`--calibration`, `--symmetric` and `--layer-precision` apply to a model, and this is an engine",
                )
                .help("leave them out: an engine holds its own scales")
            }),
            self.model.check_against(info).err(),
            self.dla.check_against(info).err(),
            self.batch.map(|_| {
                Error::input("option.engine", "`--batch` applies to a model, and this is an engine")
                    .help("choose among the engine's shapes with `--shape`, or by the inputs given")
            }),
        ];
        Error::all(faults.into_iter().flatten())
    }
}

fn usual_kernel_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("tenon/kernels"))
}
