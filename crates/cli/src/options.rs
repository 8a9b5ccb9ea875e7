//! The options that several commands share.

use std::env;
use std::fmt::Display;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, Command, FromArgMatches};
use tenon::int8::Scales;
use tenon::{Builder, Device, EngineInfo, Error, InstructionSet, LoadOptions, Port, Precision, Result, ShapeSet};
use tenon_ir::format_shape;

use crate::describe;
use crate::dla_options::DlaOptions;

const DEVICES: [Device; 4] = [Device::Reference, Device::Cpu, Device::Cuda, Device::Dla];
pub const PRECISIONS: [Precision; 3] = [Precision::Fp32, Precision::Fp16, Precision::Int8];
const INSTRUCTION_SETS: [InstructionSet; 4] =
    [InstructionSet::Portable, InstructionSet::Neon, InstructionSet::Avx2, InstructionSet::Avx512];

/// Parses one of `choices` by its displayed name.
pub fn one_of<T: Copy + Display + Send + Sync>(choices: &'static [T]) -> impl TypedValueParser<Value = T> {
    let find = move |name: String| choices.iter().copied().find(|choice| choice.to_string() == name).ok_or("unknown");
    PossibleValuesParser::new(choices.iter().map(T::to_string)).try_map(find)
}

#[derive(Clone)]
struct Shape {
    input: Option<String>,
    extents: Vec<usize>,
}

/// A name may hold `=`, but extents never do.
fn parse_shape(text: &str) -> Result<Shape, &'static str> {
    let (input, extents) = text.rsplit_once('=').map_or((None, text), |(name, rest)| (Some(name.into()), rest));
    let extents = extents.split('x').map(|extent| extent.parse().ok().filter(|&extent| extent > 0));
    let extents = extents.collect::<Option<_>>().ok_or("write positive whole numbers, as in `image=1x3x224x224`")?;
    Ok(Shape { input, extents })
}

impl Shape {
    fn port<'a>(&self, inputs: &'a [Port]) -> Option<&'a Port> {
        match (&self.input, inputs) {
            (Some(name), _) => inputs.iter().find(|port| port.name == *name),
            (None, [only]) => Some(only),
            (None, _) => None,
        }
    }

    fn is_in(&self, set: &ShapeSet) -> bool {
        self.port(&set.inputs).is_some_and(|port| port.shape == self.extents)
    }

    fn as_option(&self) -> String {
        let name = self.input.as_ref().map(|name| format!("{name}=")).unwrap_or_default();
        format!("--shape {name}{}", format_shape(&self.extents))
    }
}

fn parse_batches(text: &str) -> Result<[usize; 3], &'static str> {
    match text.split(':').map(|size| size.parse().ok()).collect::<Option<Vec<_>>>().as_deref() {
        Some(&[size]) => Ok([size; 3]),
        Some(&[min, opt, max]) => Ok([min, opt, max]),
        _ => Err("write one size, or the smallest, the usual and the largest, as in `1:4:16`"),
    }
}

/// `LAYERS=CHOICE`
pub fn parse_assignment<T: Copy + Display>(text: &str, choices: &[T]) -> Option<(String, T)> {
    let (layers, name) = text.rsplit_once('=')?;
    Some((layers.into(), choices.iter().copied().find(|choice| choice.to_string() == name)?))
}

fn parse_layer_precision(text: &str) -> Result<(String, Precision), &'static str> {
    parse_assignment(text, &PRECISIONS).ok_or("write a name or pattern, `=`, and fp32, fp16 or int8")
}

/// How a model is read.
#[derive(Args, Clone)]
#[command(next_help_heading = "Model")]
pub struct ModelOptions {
    /// Set an input's shape, such as image=1x3x224x224; repeat it for one input to give an engine several
    #[arg(long = "shape", value_name = "[NAME=]SHAPE", value_parser = parse_shape)]
    shapes: Vec<Shape>,

    /// Cut the model at this tensor or layer, and make that an output (repeatable)
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,

    /// The weights of a Caffe model
    #[arg(long, value_name = "FILE.caffemodel")]
    pub weights: Option<PathBuf>,

    /// Give a Caffe model seeded random weights; bench and inspect do so unasked
    #[arg(long, conflicts_with = "weights")]
    random_weights: bool,
}

impl ModelOptions {
    pub fn load_options(&self) -> LoadOptions {
        let set = |options: LoadOptions, shape: &Shape| options.shape(shape.input.as_deref(), &shape.extents);
        let options = self.shapes.iter().fold(LoadOptions::new().random_weights(self.random_weights), set);
        let options = self.weights.iter().fold(options, LoadOptions::weights);
        self.outputs.iter().fold(options, |options, name| options.output(name))
    }

    /// Refuses what an engine that is already built cannot honour.
    pub fn check_against(&self, info: &EngineInfo) -> Result<()> {
        let shapes = self.choose_shapes(info).err();
        let built: Vec<_> = info.outputs.iter().map(|port| &port.name).collect();
        let is_same = self.outputs.iter().all(|name| built.contains(&name))
            && built.iter().all(|name| self.outputs.contains(name));
        let outputs = (!self.outputs.is_empty() && !is_same).then(|| {
            let asked = format!("--output {}", self.outputs.join(" --output "));
            contradiction(asked, format!("the outputs {}", describe::names(built)))
        });
        let weights = self.chooses_weights().then(|| {
            Error::input("option.engine", "weights were asked for, but an engine holds its own")
                .help("leave out `--weights` and `--random-weights`, or give the model in place of the engine")
        });
        Error::all([shapes, outputs, weights].into_iter().flatten())
    }

    /// Those of an engine's shapes that `--shape` leaves. Never empty.
    pub fn choose_shapes(&self, info: &EngineInfo) -> Result<Vec<ShapeSet>> {
        let is_chosen = |set: &&ShapeSet| {
            let alternatives = |shape: &Shape| {
                let port = shape.port(&set.inputs);
                self.shapes.iter().filter(move |other| other.port(&set.inputs) == port)
            };
            self.shapes.iter().all(|shape| alternatives(shape).any(|shape| shape.is_in(set)))
        };
        let chosen: Vec<_> = info.shapes.iter().filter(is_chosen).cloned().collect();
        if self.shapes.iter().all(|shape| chosen.iter().any(|set| shape.is_in(set))) {
            return Ok(chosen);
        }
        let asked: Vec<_> = self.shapes.iter().map(Shape::as_option).collect();
        let inputs = info.inputs.iter().enumerate();
        let built: Vec<_> =
            inputs.map(|(index, port)| format!("{}={}", port.name, info.describe_shapes(index))).collect();
        let each_is_held = self.shapes.iter().all(|shape| info.shapes.iter().any(|set| shape.is_in(set)));
        let caveat = if each_is_held { ", and not in that combination" } else { "" };
        Err(contradiction(asked.join(" "), built.join(", ") + caveat))
    }

    /// Those that were given.
    pub fn flags(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("--shape", !self.shapes.is_empty()),
            ("--output", !self.outputs.is_empty()),
            ("--weights", self.weights.is_some()),
            ("--random-weights", self.random_weights),
        ])
    }

    fn chooses_weights(&self) -> bool {
        self.weights.is_some() || self.random_weights
    }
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

    /// Use no CPU instructions above this set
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
        let ModelOptions { shapes, outputs, .. } = &self.model;
        let edits_model = !shapes.is_empty() || !outputs.is_empty() || self.model.chooses_weights();
        self.device.is_some()
            || !self.precision.is_empty()
            || self.mixes_precisions()
            || self.batch.is_some()
            || self.dla.is_given()
            || edits_model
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

pub fn given<const N: usize>(flags: [(&'static str, bool); N]) -> impl Iterator<Item = &'static str> {
    flags.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag))
}

pub fn contradiction(asked: String, built: impl Display) -> Error {
    Error::input("option.engine", format!("`{asked}` was given, but the engine was built for {built}"))
        .help("leave the option out, or give it with the model in place of the engine")
}
