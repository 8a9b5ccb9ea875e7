//! The page of `tenon compare --report`.

use std::path::{Path, PathBuf};

use tenon::Result;
use tenon::compare::Comparison;

use super::{Compare, Side};
use crate::describe::Report;
use crate::inputs::split_argument;

impl Compare {
    pub(super) fn check_page(&self) -> Result<()> {
        let against = self.against.iter().map(|argument| PathBuf::from(split_argument(argument, &[]).1));
        let read = against.chain(self.inputs.paths()).chain(self.options.calibration.clone());
        self.html.check(&self.engine, &self.options.model, read)
    }

    pub(super) fn write_page(&self, report: &Report, comparison: &Comparison, side: Side) -> Result<()> {
        self.html.write(&self.engine, report, || {
            let engine = ["device", "target", "precision"].into_iter().filter_map(|key| report.json[key].as_str());
            let mut setting: Vec<_> = engine.filter(|word| !word.is_empty()).map(String::from).collect();
            setting.dedup();
            let name = |file: &String| Path::new(file).file_name().unwrap_or_default().to_string_lossy().into_owned();
            setting.push(match Vec::from_iter(self.against.iter().map(name)).join(", ") {
                files if files.is_empty() => "against the reference".into(),
                files => format!("against {files}"),
            });
            let judged = if side == Side::Engine { "the engine" } else { "the other side" };
            let is_simulated = side == Side::Engine && report.json["dla"].is_object();
            Ok(tenon_report::compare(comparison, judged, is_simulated, setting))
        })
    }
}
