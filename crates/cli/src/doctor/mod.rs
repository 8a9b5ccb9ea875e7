//! `tenon doctor`: what this machine can run, and what is wrong with it.

mod devices;
mod jetson;
mod kernel;
mod known_answer;
mod nodes;
mod releases;
mod tree;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tenon::{Error, Result};
use tenon_ir::count;

use crate::describe::Report;
pub use jetson::Jetson;
use tree::Tree;

#[derive(Args)]
pub struct Doctor {
    /// Examine a Jetson's files under this folder, in place of this machine; no device is run
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    /// The NVRTC library or its folder, if it is not in a usual place
    #[arg(long, env = "TENON_NVRTC", value_name = "PATH")]
    nvrtc: Option<PathBuf>,
}

/// A note limits what the machine can do, but nothing is broken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Fault,
    Note,
}

struct Finding {
    grade: Grade,
    code: &'static str,
    message: String,
    remedy: String,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, grade: Grade, code: &'static str, message: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Finding { grade, code, message: message.into(), remedy: remedy.into() });
    }

    fn describe(mut self, report: &mut Report) {
        self.0.sort_by_key(|finding| finding.grade);
        let mut listed = Vec::new();
        for Finding { grade, code, message, remedy } in &self.0 {
            let grade = if *grade == Grade::Fault { "fault" } else { "note" };
            report.line("");
            report.line(&format!("{grade}[{code}]: {message}"));
            report.line(&format!("  remedy: {remedy}"));
            listed.push(json!({"grade": grade, "code": code, "message": message, "remedy": remedy}));
        }
        let faults = self.0.iter().filter(|finding| finding.grade == Grade::Fault).count();
        report.line("");
        report.line(&if faults == 0 { "no fault found".into() } else { format!("{} found", count(faults, "fault")) });
        report.extend(json!({"healthy": faults == 0, "findings": listed}));
        report.is_negative = faults > 0;
    }
}

/// The Jetson whose files are under `root`, if there is one.
pub fn find_jetson(root: &Path) -> Option<Jetson> {
    Jetson::examine(&Tree::new(root), &mut Findings::default())
}

impl Doctor {
    pub fn execute(&self) -> Result<Report> {
        let (mut report, mut findings) = (Report::new(), Findings::default());
        report.field("tenon", env!("CARGO_PKG_VERSION"));
        report.extend(json!({
            "release": env!("CARGO_PKG_VERSION"),
            "cpu": null, "gpu": null, "driver": null, "nvrtc": null, "runs": [], "jetson": null,
        }));
        let tree = Tree::new(self.root.as_deref().unwrap_or(Path::new("/")));
        let jetson = Jetson::examine(&tree, &mut findings);
        match (&jetson, &self.root) {
            (Some(jetson), _) => jetson.describe(&mut report),
            (None, None) => {}
            (None, Some(root)) => {
                return Err(Error::input("doctor.root", "there are no files of a Jetson here")
                    .file(root)
                    .help("give the folder that holds its `etc/nv_tegra_release` or `proc/device-tree`"));
            }
        }
        if self.root.is_none() {
            devices::examine(self.nvrtc.as_deref(), jetson.is_some(), &mut report, &mut findings)?;
        }
        findings.describe(&mut report);
        Ok(report)
    }
}
