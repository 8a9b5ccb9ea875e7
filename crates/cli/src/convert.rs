//! `tenon convert`: from a model of any format to an ONNX file.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use tenon::int8::Scales;
use tenon::{Error, Network, Result};

use crate::describe::{self, Report};
use crate::options::ModelOptions;
use crate::{console, destination, open};

#[derive(Args)]
pub struct Convert {
    /// The model file
    model: PathBuf,

    /// The ONNX file to write
    #[arg(short = 'o', value_name = "OUT.onnx")]
    onnx: PathBuf,

    /// The ONNX opset to write, from 7 up [default: the lowest from 13 up that the model needs]
    #[arg(long, value_name = "N")]
    opset: Option<u32>,

    /// Write a Q/DQ model with these INT8 scales
    #[arg(long, value_name = "CACHE")]
    calibration: Option<PathBuf>,

    #[command(flatten)]
    options: ModelOptions,
}

impl Convert {
    pub fn execute(&self) -> Result<Report> {
        open::refuse_engine(&self.model, "convert the model that it was made of")?;
        let read = open::files(&self.model, &self.options)?;
        destination::check(&self.onnx, read.iter().chain(&self.calibration).map(PathBuf::as_path))?;
        destination::check_extension(&self.onnx, "convert", "onnx")?;
        let network = Network::load_with(&self.model, &self.options.load_options())?;
        if network.shapes().len() > 1 {
            return Err(Error::input("option", "several shapes were given, but the ONNX file is written for one")
                .help("convert the model once for each shape"));
        }
        let opset = match &self.calibration {
            Some(cache) => network.save_quantised_onnx(&self.onnx, self.opset, &Scales::load(cache)?)?,
            None => network.save_onnx(&self.onnx, self.opset)?,
        };
        network.notices().iter().for_each(|notice| console::note(notice));

        let mut report = Report::new();
        report.ports(&network.inputs(), &network.outputs());
        let (path, file_bytes) =
            (self.onnx.to_string_lossy(), self.onnx.metadata().map_or(0, |file| file.len() as usize));
        report.field("saved", format!("{path} ({}), opset {opset}", describe::bytes(file_bytes)));
        report.extend(json!({"file": path, "file_bytes": file_bytes, "opset": opset, "notices": network.notices()}));
        Ok(report)
    }
}
