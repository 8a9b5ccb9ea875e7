//! `tenon bundle`: a folder that runs a model on a board with nothing but that board's trtexec.

mod manifest;
mod returned;
mod trtexec;
mod write;

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::Args;
use serde_json::json;
use tenon::dla::{Placement, Target};
use tenon::int8::Scales;
use tenon::{DType, Device, Error, Network, Precision, Result};
use tenon_ir::{count, file, list_names};

use crate::compare::given_or_seeded;
use crate::describe::{self, Report};
use crate::inputs::InputOptions;
use crate::options::{ModelOptions, PRECISIONS, one_of};
use crate::{console, dla_options, open};
pub use manifest::Manifest;
pub use returned::Returned;
use trtexec::Setup;
use write::{Source, Written, unwritable};

/// Whose trtexec is assumed if no target is named.
const USUAL_TARGET: &str = "orin";

#[derive(Args)]
pub struct Bundle {
    /// The model file
    model: PathBuf,

    /// The folder to write; it must be new or empty
    #[arg(short = 'o', value_name = "DIR")]
    folder: PathBuf,

    /// xavier or orin, with a TensorRT release if it is not 8.5 or 10.3, such as xavier@7.1
    #[arg(long, help_heading = "Board", value_name = "TARGET")]
    target: Option<String>,

    /// Take the TensorRT release from this JetPack, such as 4.4
    #[arg(long, help_heading = "Board", value_name = "VERSION", requires = "target")]
    jetpack: Option<String>,

    /// Where the board runs the network [default: dla with --target, otherwise cuda]
    #[arg(long, help_heading = "Board", value_parser = one_of(&[Device::Dla, Device::Cuda]), requires_if("dla", "target"))]
    device: Option<Device>,

    /// Where the layers run that the DLA refuses [default: none]
    #[arg(long, help_heading = "Board", value_name = "DEVICE", value_parser = ["cuda", "none"], requires = "target")]
    fallback: Option<String>,

    /// The precision that trtexec builds in [default: fp32; fp16 on the DLA or for an fp16 input; int8 if there are scales]
    #[arg(long, help_heading = "Board", value_parser = one_of(&PRECISIONS))]
    precision: Option<Precision>,

    /// INT8 scales: a TensorRT calibration cache or an NVDLA table, as `tenon calibrate` writes
    #[arg(long, help_heading = "Board", value_name = "CACHE")]
    calibration: Option<PathBuf>,

    #[command(flatten)]
    inputs: InputOptions,

    #[command(flatten)]
    options: ModelOptions,
}

fn refuse<T>(message: impl Into<String>, help: &str) -> Result<T> {
    Err(Error::input("option", message).help(help))
}

/// The folder is filled beside its place and then renamed. A kill leaves it behind, so its name says what it is.
fn draft(place: &Path) -> io::Result<tempfile::TempDir> {
    let above = place.parent().unwrap_or(place);
    let draft = tempfile::Builder::new().prefix("unfinished-bundle-").tempdir_in(above).map_err(|it| it.kind())?;
    if let Ok(empty) = place.metadata() {
        fs::set_permissions(&draft, empty.permissions())?;
    }
    Ok(draft)
}

impl Bundle {
    pub fn execute(&self) -> Result<Report> {
        let target = self.target()?;
        open::refuse_engine(&self.model, "bundle the model that it was made of")?;
        let place = self.place()?;
        let (network, inputs) = open::model(&self.model, self.options.load_options(), &self.inputs, &[])?;
        if network.shapes().len() > 1 {
            return refuse("several shapes were given, but a bundle is for one", "make a bundle for each shape");
        }
        let mut setup = self.setup(target, &network)?;
        let names = inputs.tensors.iter().map(|(port, _)| port.name.clone());
        let source = Source {
            path: &self.model,
            network: &network,
            inputs: names.zip(given_or_seeded(&inputs)).collect(),
            scales: self.calibration.as_ref().map(Scales::load).transpose()?,
        };
        let draft = draft(&place).map_err(|cause| unwritable(&self.folder, cause))?;
        let mut written = write::fill(draft.path(), &source, &mut setup)?;
        written.notices.extend(network.notices().iter().cloned().chain(foresee(&written.network, &setup)?));
        fs::rename(draft.path(), &place).map_err(|cause| unwritable(&self.folder, cause))?;
        written.notices.iter().for_each(|notice| console::note(notice));
        Ok(self.describe(&written, &setup))
    }

    fn target(&self) -> Result<Target> {
        let hardware = dla_options::hardware(self.target.as_deref().unwrap_or(USUAL_TARGET), self.jetpack.as_deref())?;
        match hardware.board() {
            Some(target) if target.since(6, 0) => Ok(target),
            Some(target) => refuse(
                format!("the trtexec of {target} can neither load inputs nor save outputs"),
                "use TensorRT 6.0 or later, which came with JetPack 4.3",
            ),
            None => refuse(format!("{hardware} has no trtexec"), "give xavier or orin; `tenon build` writes loadables"),
        }
    }

    /// Where the folder goes, through any links.
    fn place(&self) -> Result<PathBuf> {
        let is_empty = self.folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if self.folder.symlink_metadata().is_ok() && !is_empty {
            let error = Error::input("file.write", "exists already, and is not an empty folder");
            return Err(error.file(&self.folder).help("choose another name, or remove it"));
        }
        let place = self.folder.canonicalize().or_else(|_| file::place(&self.folder));
        let place = place.map_err(|cause| unwritable(&self.folder, cause))?;
        // The user's shell would be left in the folder that was replaced.
        if std::env::current_dir().is_ok_and(|current| current == place) {
            let error = Error::input("file.write", "is the working directory, and a bundle replaces its whole folder");
            return Err(error.file(&self.folder).help("give the name of a new folder"));
        }
        Ok(place)
    }

    fn setup(&self, target: Target, network: &Network) -> Result<Setup> {
        let device = self.device.unwrap_or(if self.target.is_some() { Device::Dla } else { Device::Cuda });
        let (is_on_dla, allows_fallback) = (device == Device::Dla, self.fallback.as_deref() == Some("cuda"));
        let (has_cache, is_quantised) = (self.calibration.is_some(), network.is_quantised());
        let (has_scales, is_half) =
            (has_cache || is_quantised, network.inputs().iter().any(|it| it.dtype == DType::F16));
        let usual = if is_on_dla || is_half { Precision::Fp16 } else { Precision::Fp32 };
        let precision = self.precision.unwrap_or(if has_scales { Precision::Int8 } else { usual });
        match precision {
            Precision::Bf16 => refuse("a bundle cannot ask trtexec for bf16", "use fp32, fp16 or int8"),
            _ if has_cache && is_quantised => {
                refuse("the model is quantised already, and has its own scales", "leave out `--calibration`")
            }
            _ if has_cache && target.since(11, 1) => refuse(
                format!("the trtexec of {target} reads no calibration cache"),
                "bundle the Q/DQ model that `tenon convert --calibration` writes",
            ),
            Precision::Int8 if !has_scales => refuse(
                "INT8 needs scales: without them trtexec invents some, and its outputs mean nothing",
                "add `--calibration CACHE`; `tenon calibrate` makes one",
            ),
            Precision::Fp32 | Precision::Fp16 if has_scales => {
                refuse(format!("there are INT8 scales, but the precision is {precision}"), "leave out `--precision`")
            }
            Precision::Fp32 if is_on_dla => refuse("the DLA cannot compute in fp32", "use fp16, or `--device cuda`"),
            _ => Ok(Setup { target, device, allows_fallback, precision, scales: None }),
        }
    }

    fn describe(&self, Written { manifest, network, notices }: &Written, setup: &Setup) -> Report {
        let files = walkdir::WalkDir::new(&self.folder).into_iter().filter_map(|entry| entry.ok()?.metadata().ok());
        let bytes = files.filter(|file| file.is_file()).map(|file| file.len() as usize).sum();
        let (folder, prefixes) = (self.folder.to_string_lossy(), manifest.ends.len() - 1);
        let Setup { target, device, precision, .. } = setup;
        let flags = [setup.build_flags(), setup.run_flags().into_iter().map(String::from).collect()].concat();

        let mut report = Report::new();
        report.field("board", format!("{device}, {precision}, with the trtexec of {target}"));
        report.ports(&network.inputs(), &network.outputs());
        let places = count(prefixes, "place");
        report.field("saved", format!("{folder} ({}), which can stop the network at {places}", describe::bytes(bytes)));
        let quoted = shlex::try_quote(&folder).unwrap_or_default();
        report.field("next", "copy it to the board, run `sh run.sh` in it, and copy results/ back into it");
        report.field("then", format!("tenon compare {quoted}"));
        report.extend(json!({
            "folder": folder, "folder_bytes": bytes, "target": target, "device": device, "precision": precision,
            "trtexec_flags": flags, "prefixes": prefixes, "notices": notices,
        }));
        report
    }
}

/// Why the board may not build it. The bundle is written all the same, since its log is worth having.
fn foresee(network: &Network, setup: &Setup) -> Result<Vec<String>> {
    let (target, mut notices) = (setup.target, Vec::new());
    let most = target.limits().opset;
    if let Some(opset) = network.graph().source.opset.filter(|&opset| opset > most.into()) {
        notices
            .push(format!("the model has opset {opset}, but {target} parses only {most}; see `tenon convert --opset`"));
    }
    if target.since(11, 1) && setup.precision == Precision::Fp16 {
        notices.push(format!("{target} is strongly typed, so it builds in fp16 only if the model's file is in fp16"));
    }
    if setup.is_on_dla() && !setup.allows_fallback {
        let layers = network.check(target, setup.dla_precision())?.layers.into_iter();
        let refused = Vec::from_iter(layers.filter(|layer| layer.device == Placement::Gpu).map(|layer| layer.name));
        if !refused.is_empty() {
            let layers = list_names(&refused, "layer");
            notices.push(format!("the DLA is predicted to refuse {layers}, so the build may need `--fallback cuda`"));
        }
    }
    Ok(notices)
}
