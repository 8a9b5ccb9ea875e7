//! The options of an engine for a DLA.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tenon::dla::{Hardware, Target};
use tenon::{Builder, Device, EngineInfo, Error, Result};

use crate::options::common::{contradiction, given, parse_assignment};

const FALLBACKS: [Option<Device>; 3] = [Some(Device::Cpu), Some(Device::Cuda), None];

#[derive(Args, Clone)]
#[command(next_help_heading = "DLA")]
pub struct DlaOptions {
    /// nvdla-full, nvdla-large, nvdla-small, or xavier or orin with an optional release; implies --device dla
    #[arg(long, value_name = "TARGET")]
    target: Option<String>,

    /// Take a board's TensorRT release from this JetPack, such as 4.4
    #[arg(long, value_name = "VERSION", requires = "target")]
    jetpack: Option<String>,

    /// Where the layers run that the DLA refuses [default: none]
    #[arg(long, value_name = "DEVICE", value_parser = parse_fallback())]
    fallback: Option<Fallback>,

    /// Pin layers to dla, cpu or cuda, by name or by a pattern such as 'head/*=cpu' (repeatable)
    #[arg(long, value_name = "LAYERS=DEVICE", value_parser = parse_layer_device)]
    layer_device: Vec<(String, Device)>,

    /// The core that the engine is meant for [default: 0]
    #[arg(long, value_name = "N")]
    dla_core: Option<usize>,

    /// For xavier and orin, first rewrite the model as `tenon fit` does
    #[arg(long)]
    fit: bool,

    /// Simulate FP16 convolutions bit for bit, which is much slower; all else is always exact
    #[arg(long)]
    pub exact: bool,
}

#[derive(Clone, Copy)]
struct Fallback(Option<Device>);

pub fn fallback_name(fallback: Option<Device>) -> String {
    fallback.map_or("none".into(), |device| device.to_string())
}

fn parse_fallback() -> impl TypedValueParser<Value = Fallback> {
    let find = |name: String| FALLBACKS.into_iter().find(|&own| fallback_name(own) == name).ok_or("unknown");
    PossibleValuesParser::new(FALLBACKS.map(fallback_name)).try_map(find).map(Fallback)
}

fn parse_layer_device(text: &str) -> Result<(String, Device), &'static str> {
    parse_assignment(text, &[Device::Dla, Device::Cpu, Device::Cuda])
        .ok_or("write a name or pattern, `=`, and dla, cpu or cuda")
}

pub fn hardware(target: &str, jetpack: Option<&str>) -> Result<Hardware> {
    match jetpack {
        Some(jetpack) => Target::with_jetpack(target, jetpack).map(Hardware::from),
        None => target.parse(),
    }
}

impl DlaOptions {
    pub fn target(&self) -> Result<Option<Hardware>> {
        self.target.as_deref().map(|target| hardware(target, self.jetpack.as_deref())).transpose()
    }

    pub fn has_target(&self) -> bool {
        self.target.is_some()
    }

    pub fn is_given(&self) -> bool {
        self.has_target() || self.fallback.is_some() || self.edits_placement() || self.dla_core.is_some() || self.exact
    }

    /// Those that were given, and that a bare loadable has no use for.
    pub fn flags_for_models(&self) -> impl Iterator<Item = &'static str> {
        given([
            ("--fallback", self.fallback.is_some_and(|fallback| fallback.0.is_some())),
            ("--layer-device", !self.layer_device.is_empty()),
            ("--dla-core", self.dla_core.is_some_and(|core| core > 0)),
            ("--fit", self.fit),
        ])
    }

    fn edits_placement(&self) -> bool {
        self.fit || !self.layer_device.is_empty()
    }

    pub fn apply(&self, builder: Builder) -> Result<Builder> {
        let builder = self.target()?.into_iter().fold(builder, Builder::dla_target);
        let builder = self.fallback.and_then(|fallback| fallback.0).into_iter().fold(builder, Builder::fallback);
        let builder = self.dla_core.into_iter().fold(builder, Builder::dla_core).fit(self.fit).exact(self.exact);
        Ok(self.layer_device.iter().fold(builder, |builder, (layers, device)| builder.layer_device(layers, *device)))
    }

    /// Refuses what an engine that is already built cannot honour.
    pub fn check_against(&self, info: &EngineInfo) -> Result<()> {
        let Some(dla) = &info.dla else {
            let message = format!("options for a DLA were given, but the engine was built for {}", info.device);
            let error = Error::input("option.engine", message).help("give them with the model in place of the engine");
            return Error::all(self.is_given().then_some(error));
        };
        let target = self.target()?.filter(|&asked| asked != dla.target);
        let fallback = self.fallback.map(|asked| asked.0).filter(|&asked| asked != dla.fallback);
        let faults = [
            target.map(|asked| contradiction(format!("--target {asked}"), dla.target)),
            fallback.map(|asked| {
                let [asked, built] = [asked, dla.fallback].map(|own| format!("--fallback {}", fallback_name(own)));
                contradiction(asked, format!("`{built}`"))
            }),
            self.edits_placement().then(|| {
                Error::input("option.engine", "`--fit` and `--layer-device` apply to a model, and this is an engine")
                    .help("leave them out: an engine holds its own placement")
            }),
        ];
        Error::all(faults.into_iter().flatten())
    }
}
