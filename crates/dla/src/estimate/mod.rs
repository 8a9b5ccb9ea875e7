//! Estimates of time and energy, from a model of the hardware that is fitted to published measurements.

mod board;
mod constants;
mod cost;
mod schedule;
#[cfg(test)]
mod tests;
mod work;

use std::fmt;

use serde::Serialize;
use tenon_dla_rules::{Chip, Context, Layer, Precision, batch_of};
use tenon_ir::{Error, Result};

use crate::{Direction, Placement, Report};
pub use board::Board;
use constants::FITTED;
use cost::{Cost, Machine};
use schedule::Schedule;
use work::{Work, is_free_on_dla};

const BASIS: &str = "estimated from published timings, not tried on a board";

/// The band reaches from the estimate divided by one of these to the estimate times it. Most published timings are of
/// Orin in INT8 with little on the GPU, and only there is the narrow one earned.
const NARROW_BAND: f64 = 1.5;
const WIDE_BAND: f64 = 2.0;
const NARROW_BAND_SUBGRAPHS: usize = 2;

/// No figure in it was tried on a board. Its serialised form is `estimate` in the JSON of `tenon check`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    /// Says that the figures are estimates.
    pub basis: &'static str,
    #[serde(flatten)]
    pub board: Board,
    /// The pictures in one run.
    pub batch: usize,
    /// On one DLA core, with the layers that miss it on the GPU.
    #[serde(flatten)]
    pub one_core: Figures,
    /// With an engine on each core. `None` if the module has one core, or nothing is on the DLA.
    pub two_cores: Option<Figures>,
    /// With the whole network on the GPU, in the same precision.
    pub gpu: Figures,
    /// The part of the latency on one core that goes on starting subgraphs. The rest is in `layers`.
    pub submission_ms: f64,
    /// In running order. A layer that is fused into an earlier one counts with that one.
    pub layers: Vec<LayerTime>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// Of one run, with inputs and outputs in the device's own formats.
    pub latency_ms: f64,
    /// The least and the most that are likely. The other figures are uncertain by the same factor.
    pub latency_band_ms: [f64; 2],
    pub pictures_per_second: f64,
    /// For one picture, above what the idle module uses.
    pub energy_mj: f64,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LayerTime {
    pub name: String,
    pub device: Placement,
    pub latency_ms: f64,
    pub limited_by: Bottleneck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Bottleneck {
    Compute,
    Memory,
    /// The layer is so small that starting it takes longer than running it.
    Overhead,
}

impl fmt::Display for Bottleneck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
            Self::Overhead => "overhead",
        })
    }
}

/// One layer on the DLA of the chip's usual board, fused with nothing. It does not ask whether the DLA accepts it.
pub fn layer_seconds(layer: &Layer, cx: &Context) -> f64 {
    let machine = Machine { board: &Board::usual(cx.target.chip()), target: cx.target, constants: &FITTED, cores: 1 };
    if is_free_on_dla(layer, cx) { 0.0 } else { machine.dla_pass(&Work::of(layer, false, cx), cx.precision).seconds }
}

/// One run on one core of the chip's usual board, with the layers that miss the DLA on the GPU.
pub fn network_seconds(report: &Report) -> f64 {
    let board = &Board::usual(report.target.chip());
    let machine = Machine { board, target: report.target, constants: &FITTED, cores: 1 };
    machine.latency(machine.time(&Schedule::placed(report)))
}

impl Report {
    /// Fails if the board does not have the target's chip.
    pub fn estimate(&self, board: Board) -> Result<Estimate> {
        if board.chip != self.target.chip() {
            let message = format!("`{}` has the {} chip, but the target is {}", board.module, board.chip, self.target);
            return Err(Error::input("option.module", message).help("choose a module with the target's chip"));
        }
        let machine = Machine { board: &board, target: self.target, constants: &FITTED, cores: 1 };
        let (placed, batch) = (Schedule::placed(self), batch(self));
        let has_two_cores = board.dla_cores > 1 && placed.subgraphs > 0;
        Ok(Estimate {
            basis: BASIS,
            board,
            batch,
            one_core: figures(machine, &placed, batch),
            two_cores: has_two_cores.then(|| figures(Machine { cores: 2, ..machine }, &placed, batch)),
            gpu: figures(machine, &Schedule::on_gpu(self), batch),
            submission_ms: machine.time(&placed).submission * 1e3,
            layers: layer_times(self, machine, &placed),
        })
    }
}

/// A first input of three dimensions is one picture, and one of two is a batch of vectors.
fn batch(report: &Report) -> usize {
    let input = report.edges.iter().find(|edge| edge.direction == Direction::Input);
    input.map_or(1, |edge| if let [vectors, _] = edge.shape[..] { vectors } else { batch_of(&edge.shape) }).max(1)
}

fn figures(machine: Machine, schedule: &Schedule, batch: usize) -> Figures {
    let time = machine.time(schedule);
    let (seconds, band) = (machine.latency(time), band(machine.board, schedule));
    let pictures_per_second = (batch * machine.cores) as f64 / seconds;
    Figures {
        latency_ms: seconds * 1e3,
        latency_band_ms: [seconds * 1e3 / band, seconds * 1e3 * band],
        pictures_per_second,
        energy_mj: machine.watts(time) / pictures_per_second * 1e3,
    }
}

fn band(board: &Board, schedule: &Schedule) -> f64 {
    let is_well_known = board.chip == Chip::Orin
        && (1..=NARROW_BAND_SUBGRAPHS).contains(&schedule.subgraphs)
        && schedule.passes.iter().all(|pass| pass.precision == Precision::Int8);
    if is_well_known { NARROW_BAND } else { WIDE_BAND }
}

fn layer_times(report: &Report, machine: Machine, schedule: &Schedule) -> Vec<LayerTime> {
    let layer_time = |passes: &[schedule::Pass]| {
        let costs = passes.iter().map(|pass| match pass.subgraph {
            Some(_) => machine.dla_pass(&pass.work, pass.precision),
            None => machine.gpu_kernel(&pass.work, pass.precision),
        });
        let sum = |part: fn(Cost) -> f64| costs.clone().map(part).sum::<f64>();
        let limited_by = match [sum(|it| it.compute), sum(|it| it.memory), sum(|it| it.overhead)] {
            [compute, memory, overhead] if overhead > compute.max(memory) => Bottleneck::Overhead,
            [compute, memory, _] if memory > compute => Bottleneck::Memory,
            _ => Bottleneck::Compute,
        };
        let layer = &report.layers[passes[0].layer];
        LayerTime { name: layer.name.clone(), device: layer.device, latency_ms: sum(|it| it.seconds) * 1e3, limited_by }
    };
    schedule.passes.chunk_by(|a, b| a.layer == b.layer).map(layer_time).collect()
}
