//! The trained model, in the form in which it is scrubbed.

use std::path::{Path, PathBuf};

use tenon::{Error, LoadOptions, Network, Result};
use tenon_formats::scrub::Scrubber;
use tenon_formats::{DeclaredTensor, Outline};

use super::Scrub;

/// Stands for an open extent other than a batch or a picture's channels. Any usual stride divides it.
const USUAL_EXTENT: usize = 256;

pub struct Trained {
    /// The file that a scrubbed one takes the place of: an ONNX model or a caffemodel.
    pub file: PathBuf,
    prototxt: Option<PathBuf>,
    pub options: LoadOptions,
}

impl Trained {
    /// A model that has to be converted is written into `folder`.
    pub fn new(
        command: &Scrub,
        declared: &Outline,
        options: LoadOptions,
        folder: &Path,
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let Scrub { model, destination, rename, .. } = command;
        let refuse = |message: String, help| Err(Error::input("option", message).help(help));
        let mut flags = command.options.flags().chain(rename.then_some("--rename"));
        if declared.format == "caffe" && tenon_ir::file::has_extension(destination, "caffemodel") {
            return match (flags.find(|flag| !["--shape", "--weights"].contains(flag)), &command.options.weights) {
                (Some(flag), _) => refuse(
                    format!("`{flag}` does not apply, since the prototxt stays as it is"),
                    "leave it out, or write an .onnx file",
                ),
                (None, None) => {
                    refuse("a prototxt holds no weights to scrub".into(), "add `--weights FILE.caffemodel`")
                }
                (None, Some(weights)) => Ok(Self { file: weights.clone(), prototxt: Some(model.clone()), options }),
            };
        }
        if !tenon_ir::file::has_extension(destination, "onnx") {
            return refuse(
                format!("`scrub` cannot write {}", destination.display()),
                "end the name with .onnx or, for a Caffe model, with .caffemodel",
            );
        }
        if declared.format == "onnx" {
            return match flags.find(|flag| !["--shape", "--rename"].contains(flag)) {
                Some(flag) => refuse(
                    format!("`{flag}` does not apply, since an ONNX model is scrubbed as it is written"),
                    "leave it out; to cut the model, use `tenon convert --output NAME` first",
                ),
                None => Ok(Self { file: model.clone(), prototxt: None, options }),
            };
        }
        let file = folder.join("converted.onnx");
        Network::load_with(model, &options)?.save_onnx(&file, None)?;
        let way_out = if declared.format == "caffe" { "; `-o NAME.caffemodel` keeps them" } else { "" };
        notices.push(format!(
            "the model was converted to ONNX first, so a fault that needs its own operators may be gone{way_out}"
        ));
        Ok(Self { file, prototxt: None, options: LoadOptions::new() })
    }

    pub fn scrubber(&self, keep: &[String]) -> Result<Scrubber> {
        match &self.prototxt {
            Some(prototxt) => Scrubber::open_caffe(prototxt, &self.file, keep),
            None => Scrubber::open(&self.file, keep),
        }
    }

    /// Where a scrubbed file goes while it is tried.
    pub fn candidate(&self, folder: &Path) -> PathBuf {
        folder.join(if self.prototxt.is_some() { "scrubbed.caffemodel" } else { "scrubbed.onnx" })
    }

    /// The network with `file` in place of the trained one.
    pub fn load(&self, file: &Path, options: &LoadOptions) -> Result<Network> {
        match &self.prototxt {
            Some(prototxt) => Network::load_with(prototxt, &options.clone().weights(file)),
            None => Network::load_with(file, options),
        }
    }

    /// Open extents stay open in the scrubbed model, so any size that runs will do to measure it.
    pub fn load_at_some_size(&mut self, inputs: &[DeclaredTensor]) -> Result<Network> {
        self.load(&self.file, &self.options).or_else(|error| {
            let hint = |options: LoadOptions, input: &DeclaredTensor| match &input.shape {
                Some(extents) => options.shape_hint(input.name.as_str(), &usual_shape(extents)),
                None => options,
            };
            self.options = inputs.iter().fold(self.options.clone(), hint);
            self.load(&self.file, &self.options).map_err(|_| error)
        })
    }
}

fn usual_shape(extents: &[String]) -> Vec<usize> {
    let is_channels_last = extents.last().is_some_and(|last| matches!(last.parse(), Ok(1..=4)));
    let usual = |axis| match axis {
        0 => 1,
        1 if extents.len() == 4 && !is_channels_last => 3,
        _ => USUAL_EXTENT,
    };
    extents.iter().enumerate().map(|(axis, extent)| extent.parse().unwrap_or(usual(axis))).collect()
}
