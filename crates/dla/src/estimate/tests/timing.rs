//! One published timing, set up as its source describes it.

use tenon_dla_rules::{Context, Kind, Precision, Target};

use super::super::constants::Constants;
use super::super::cost::Machine;
use super::super::schedule::{Pass, Schedule};
use super::super::work::Work;
use super::super::{Board, band};
use super::net::Net;
use super::networks::Network;
use crate::{LayerReport, Placement, Report};

/// Where the layers ran.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    /// All on the DLA, with the network's head rewritten or cut off to that end.
    Dla,
    /// The same, with an input and an output in FP32, which the GPU converts.
    DlaWithFp32Edges,
    Gpu,
    /// The network as exported, with what the DLA refuses on the GPU.
    Both,
    BothWithGpuAdds,
    BothWithQuantizeLayers,
    /// Another engine kept the GPU busy, of which the estimate knows nothing.
    BothWithBusyGpu,
}

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub network: Network,
    pub input: [usize; 4],
    pub target: &'static str,
    pub module: &'static str,
    pub mode: &'static str,
    pub precision: Precision,
    pub unit: Unit,
    pub cores: usize,
    pub is_sparse: bool,
    /// The convolutions that give the network's outputs are in FP16.
    pub has_fp16_head: bool,
}

pub struct Row {
    pub run: Run,
    pub seconds: f64,
    /// Above idle.
    pub watts: Option<f64>,
    pub schedule: Schedule,
    board: Board,
    target: Target,
}

impl Run {
    /// `pictures_per_second` is the sum over the cores.
    pub fn at_rate(self, pictures_per_second: f64) -> Row {
        self.took((self.input[0] * self.cores) as f64 / pictures_per_second * 1e3)
    }

    pub fn took(self, milliseconds: f64) -> Row {
        let report = self.report();
        let is_head = |layer: &LayerReport| {
            let is_read = |other: &LayerReport| other.producers.iter().any(|&it| report.layers[it].name == layer.name);
            layer.parts.iter().any(|part| matches!(part.kind, Kind::Conv(_))) && !report.layers.iter().any(is_read)
        };
        let precision = |layer: &_| if self.has_fp16_head && is_head(layer) { Precision::Fp16 } else { self.precision };
        let mut schedule =
            if self.unit == Unit::Gpu { Schedule::on_gpu(&report) } else { Schedule::mixed(&report, precision) };
        if self.unit == Unit::DlaWithFp32Edges {
            let cx = Context::new(report.target, self.precision);
            let conversions = report.edges.iter().map(|edge| Work::conversion(&edge.shape, size_of::<f32>(), &cx));
            schedule.passes.extend(conversions.map(|work| Pass::on_gpu(0, self.precision, work)));
        }
        let board = Board::find(report.target.chip(), Some(self.module), Some(self.mode)).unwrap();
        let (board, target) = (board.with_sparse_weights(self.is_sparse), report.target);
        Row { run: self, seconds: milliseconds / 1e3, watts: None, schedule, board, target }
    }

    fn report(self) -> Report {
        let refused: &[_] = match (self.unit, self.network) {
            (Unit::BothWithGpuAdds, _) => &["Add"],
            (_, Network::GoogLeNet) => &["Softmax"],
            _ => &[],
        };
        let (mut net, input) = Net::new(&self.input, refused);
        net.is_quantized = self.unit == Unit::BothWithQuantizeLayers;
        self.network.describe(self.unit == Unit::Dla, &mut net, input);
        let report = net.check(self.target.parse().unwrap(), self.precision);
        if self.unit == Unit::Dla {
            assert_eq!(report.count(Placement::Gpu), 0, "{self:?}");
        }
        report
    }
}

impl Row {
    pub fn drawing(self, watts: f64) -> Self {
        Self { watts: Some(watts), ..self }
    }

    pub fn is_dla(&self) -> bool {
        self.run.unit != Unit::Gpu
    }

    pub fn is_contended(&self) -> bool {
        self.run.unit == Unit::BothWithBusyGpu
    }

    pub fn family(&self) -> &'static str {
        self.run.network.family()
    }

    pub fn band(&self) -> f64 {
        band(&self.board, &self.schedule)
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

    fn machine<'a>(&'a self, constants: &'a Constants) -> Machine<'a> {
        Machine { board: &self.board, target: self.target, constants, cores: self.run.cores }
    }
}
