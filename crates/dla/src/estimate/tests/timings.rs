//! Reads the table of published timings, and sets each row up as its source describes it.

use std::collections::HashMap;
use std::path::Path;

use tenon_dla_rules::{Chip, Kind, Precision, Release, Target};

use super::super::Board;
use super::super::constants::Constants;
use super::super::cost::Machine;
use super::super::schedule::Schedule;
use super::net::Net;
use super::networks;
use crate::{LayerReport, Report};

type Fields<'a> = HashMap<&'a str, &'a str>;

pub struct Row {
    pub id: usize,
    /// Networks that share a backbone are one family, and are left out of a fit together.
    pub family: String,
    pub is_dla: bool,
    /// The GPU was busy with other work, of which the estimate knows nothing.
    pub is_contended: bool,
    pub board: Board,
    pub schedule: Schedule,
    pub seconds: f64,
    /// Above idle.
    pub watts: Option<f64>,
    target: Target,
    cores: usize,
}

impl Row {
    fn machine<'a>(&'a self, constants: &'a Constants) -> Machine<'a> {
        Machine { board: &self.board, target: self.target, constants, cores: self.cores }
    }

    /// Estimated over measured.
    pub fn time_ratio(&self, constants: &Constants) -> f64 {
        let machine = self.machine(constants);
        machine.latency(machine.time(&self.schedule)) / self.seconds
    }

    pub fn power_ratio(&self, constants: &Constants) -> Option<f64> {
        let machine = self.machine(constants);
        self.watts.map(|watts| machine.watts(machine.time(&self.schedule)) / watts)
    }
}

/// A file that lies at `path` from the folder of real models. One that is missing there is a failure.
pub fn read(path: &str) -> Option<String> {
    let Some(data) = std::env::var_os("TENON_DATA") else {
        // Not `eprintln!`, whose text the harness hides when a test passes.
        let notice = format!("skipped: {} needs TENON_DATA\n", std::thread::current().name().unwrap_or("a test"));
        std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
        return None;
    };
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(data).join(path);
    Some(std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
}

/// The rows that pass `is_wanted`, less the GPU's in FP32, for which there is no estimate.
pub fn rows(is_wanted: fn(&Fields) -> bool) -> Option<Vec<Row>> {
    let text = read("../reference/dla-timings.csv")?;
    let mut lines = text.lines();
    let headings = lines.next().unwrap();
    let all = lines.map(|line| headings.split(',').zip(line.split(',')).collect::<Fields>());
    Some(all.filter(|fields| is_wanted(fields) && fields["precision"] != "fp32").map(|it| row(&it)).collect())
}

fn row(fields: &Fields) -> Row {
    let number = |name: &str| fields[name].parse::<f64>().ok();
    let (board, is_dla, cores) = (board(fields), fields["unit"] == "dla", fields["units"].parse().unwrap());
    let unstated_release = if board.chip == Chip::Orin { "8.5" } else { "7.1" };
    let release = Some(fields["tensorrt"]).filter(|it| !it.is_empty()).unwrap_or(unstated_release);
    // 11.3 was not public, and 11.4.1 is the release that it became.
    let target = Target::new(board.chip, Release::parse(&release.replace("11.3", "11.4.1")).unwrap()).unwrap();
    let report = report(fields, target);
    if is_dla && matches!(fields["scope"], "dla-only" | "subgraph") {
        assert_eq!((report.dla_subgraphs, report.count(crate::Placement::Gpu)), (1, 0), "row {}", fields["id"]);
    }
    let has_fp16_head = fields["model"] == "yolov5s" && fields["note"].contains("in fp16");
    let is_head = |layer: &LayerReport| matches!(&layer.parts[..], [it] if matches!(it.kind, Kind::Conv(_)) && it.output[1] == 255);
    let precision = |layer: &LayerReport| if has_fp16_head && is_head(layer) { Precision::Fp16 } else { report.precision };
    let from_rate = || number("batch").unwrap() * cores as f64 / number("images_per_s").unwrap();
    let idle_watts = if board.module == "agx-orin" { 7.6 } else { 8.25 };
    Row {
        id: fields["id"].parse().unwrap(),
        family: family(fields["model"]).into(),
        is_dla,
        is_contended: fields["scope"] == "contended",
        board,
        schedule: if is_dla { Schedule::mixed(&report, precision) } else { Schedule::on_gpu(&report) },
        seconds: number("latency_ms").map_or_else(from_rate, |milliseconds| milliseconds / 1e3),
        watts: number("board_w").map(|watts| watts - idle_watts),
        target,
        cores,
    }
}

fn family(model: &str) -> &str {
    match model {
        "resnet50-body" | "detr-resnet50" | "fc-2048-1000" => "resnet50",
        "retinanet-resnet34" | "ssd-resnet34" => "resnet34-backbone",
        _ if model.starts_with("fc-") => "dense",
        _ => model,
    }
}

fn board(fields: &Fields) -> Board {
    let (module, mode) = match (fields["device"], fields["power_mode"]) {
        ("orin-x", _) => ("drive-orin", None),
        // The source states no clock. Its JetPack has this mode, and its rates are beyond the other.
        ("orin-nx", "") => ("orin-nx", Some("MAXN_SUPER")),
        (module, "") => (module, None),
        (module, mode) => (module, Some(mode)),
    };
    let chip = if module.contains("xavier") { Chip::Xavier } else { Chip::Orin };
    let board = Board::find(chip, Some(module), mode).unwrap();
    assert!(fields["dla_mhz"].parse().ok().is_none_or(|mhz: f64| mhz == board.dla_mhz), "row {}", fields["id"]);
    board.with_sparse_weights(fields["sparse"] == "1")
}

fn report(fields: &Fields, target: Target) -> Report {
    let picture = Some(fields["input"]).filter(|it| !it.is_empty()).unwrap_or("3x224x224");
    let shape: Vec<_> = [fields["batch"]].into_iter().chain(picture.split('x')).map(|it| it.parse().unwrap()).collect();
    let refused: &[_] = match (fields["model"], fields["note"]) {
        ("conv3x3-64-x8", _) | ("resnet18", "9 subgraphs") => &["Add"],
        ("googlenet", _) => &["Softmax"],
        _ => &[],
    };
    let (mut net, input) = Net::new(&shape, refused);
    net.is_quantized = fields["note"] == "16 subgraphs";
    networks::describe(fields["model"], matches!(fields["scope"], "dla-only" | "subgraph"), &mut net, input);
    let report = net.check(target, fields["precision"].parse().unwrap());
    if let Some(count) = fields["note"].strip_suffix(" subgraphs") {
        assert_eq!(report.dla_subgraphs.to_string(), count, "row {}", fields["id"]);
    }
    report
}
