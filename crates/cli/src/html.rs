//! `--report`: the result of a command as one HTML page.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;
use tenon::{Error, Result};
use tenon_ir::file;
use tenon_report::{Page, Timings};

use crate::describe::Report;
use crate::options::ModelOptions;
use crate::{destination, open};

#[derive(Args)]
pub struct HtmlOptions {
    /// Also write the result as one page, to open in a browser
    #[arg(long = "report", value_name = "OUT.html")]
    pub page: Option<PathBuf>,
}

impl HtmlOptions {
    /// Call it before the long work. `others` are the files that the command reads besides the model's.
    pub fn check(&self, model: &Path, options: &ModelOptions, others: impl IntoIterator<Item = PathBuf>) -> Result<()> {
        let Some(path) = &self.page else { return Ok(()) };
        let read: Vec<_> = open::files(model, options)?.into_iter().chain(others).collect();
        destination::check(path, read.iter().map(PathBuf::as_path))?;
        destination::check_extension(path, "--report", "html")
    }

    /// The page gets the notices of `report`. It names the model without its folder, since reports are passed on.
    pub fn write(&self, model: &Path, report: &Report, make: impl FnOnce() -> Result<Page>) -> Result<()> {
        let Some(path) = &self.page else { return Ok(()) };
        let notices = report.json["notices"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let page = make()?.subject(model.file_name().unwrap_or_default().to_string_lossy());
        let html = page.notices(notices.map(String::from)).to_html();
        file::write_atomically(path, |out| out.write_all(html.as_bytes()))
    }
}

/// Of a benchmark.
pub fn timings(report: &Report) -> Result<Timings> {
    serde_json::from_value(report.json.clone()).map_err(|cause| Error::internal(cause.to_string()))
}
