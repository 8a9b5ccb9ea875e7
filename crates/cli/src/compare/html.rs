//! The page of `tenon compare --report`.

use std::path::{Path, PathBuf};

use serde_json::Value;
use tenon::Result;
use tenon::compare::Comparison;
use tenon_report::Run;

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
            let stated = self.options.precision.first().filter(|_| side == Side::Against);
            setting.extend(stated.map(|precision| format!("as {precision}")));
            Ok(tenon_report::compare(comparison, &run(report, side), setting))
        })
    }
}

fn run(report: &Report, side: Side) -> Run {
    let placed = report.json["dla"]["layers"].as_array().filter(|_| side == Side::Engine);
    let device = |layer: &Value| Some((layer["name"].as_str()?.into(), layer["device"].as_str()?.into()));
    let devices = placed.into_iter().flatten().filter_map(device).collect();
    Run { is_other_side: side == Side::Against, is_simulated: placed.is_some(), devices }
}
