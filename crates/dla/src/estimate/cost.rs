//! Time and energy, from counted work and fitted constants.

use tenon_dla_rules::{Chip, Precision, Target};

use super::Board;
use super::constants::Constants;
use super::schedule::Schedule;
use super::work::Work;

/// The top of the quoted 0.5 to 1.5 W, at the top clock. No measurement of Xavier's power is known.
const XAVIER_CORE_WATTS_PER_GHZ: f64 = 1.5 / 1.395;
/// From the module's rating of about 30 TOPS in 30 W.
const XAVIER_GPU_WATTS_PER_TOPS: f64 = 1.0;

/// What a core moves in a cycle of its own clock: the open NVDLA's memory interface has 512 bits.
const INTERFACE_BYTES: f64 = 64.0;

/// A board that runs one engine on each of `cores` DLA cores at once.
#[derive(Clone, Copy)]
pub(super) struct Machine<'a> {
    pub board: &'a Board,
    pub target: Target,
    pub constants: &'a Constants,
    pub cores: usize,
}

/// The seconds of one run, by what is busy.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Time {
    pub dla: f64,
    pub gpu: f64,
    pub submission: f64,
}

/// The seconds that a pass would take if each were its only limit, and those that it takes.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub compute: f64,
    pub memory: f64,
    pub overhead: f64,
    pub seconds: f64,
}

impl Machine<'_> {
    /// The DLA is a pipeline, which runs at the pace of its slowest stage.
    pub fn dla_pass(&self, work: &Work, precision: Precision) -> Cost {
        let Self { board, constants, .. } = self;
        let slowdown = if self.target.since(6, 0) { 1.0 } else { constants.first_release_slowdown };
        let hertz = board.dla_mhz * 1e6 / slowdown;
        let element_gain = match (board.chip, precision) {
            (Chip::Xavier, _) => 1.0,
            (_, Precision::Int8) => constants.orin_int8_element_gain,
            _ => constants.orin_fp16_element_gain,
        };
        let speedup = if board.sparse_weights && work.can_be_sparse { constants.sparse_speedup } else { 1.0 };
        let cycles = (work.array_cycles / constants.array_share / speedup).max(work.element_cycles / element_gain);
        let port_rate = (constants.port_bytes * board.dram_hertz).min(INTERFACE_BYTES * hertz);
        let memory = work.dla_bytes() / port_rate.min(self.shared_dram_rate());
        let (compute, overhead) = (cycles / hertz, constants.pass_cycles / hertz);
        Cost { compute, memory, overhead, seconds: compute.max(memory) + overhead }
    }

    fn shared_dram_rate(&self) -> f64 {
        self.board.dram_bytes_per_second * self.constants.dram_share
    }

    /// A kernel loads, multiplies and stores largely in turn, so the times add.
    pub fn gpu_kernel(&self, work: &Work, precision: Precision) -> Cost {
        let Self { board, constants, .. } = self;
        let multiply_add_rate = board.gpu_tops * 1e12 / 2.0 / precision.bytes() as f64 * constants.gpu_array_share;
        let dram_rate = board.dram_bytes_per_second * constants.gpu_dram_share;
        let compute = work.multiply_adds / multiply_add_rate;
        let memory = (work.gpu_read_bytes + work.gpu_written_bytes) / dram_rate;
        let overhead = constants.gpu_kernel_seconds;
        Cost { compute, memory, overhead, seconds: compute + memory + overhead }
    }

    pub fn time(&self, schedule: &Schedule) -> Time {
        let mut time =
            Time { submission: schedule.subgraphs as f64 * self.constants.subgraph_seconds, ..Time::default() };
        for pass in &schedule.passes {
            match pass.subgraph {
                Some(_) => time.dla += self.dla_pass(&pass.work, pass.precision).seconds,
                None => time.gpu += self.gpu_kernel(&pass.work, pass.precision).seconds,
            }
        }
        // Two engines seldom need the memory at the same moment, so only their total traffic is bounded.
        let on_dla = schedule.passes.iter().filter(|pass| pass.subgraph.is_some());
        let traffic = on_dla.map(|pass| pass.work.dla_bytes()).sum::<f64>() * self.cores as f64;
        time.dla = time.dla.max(traffic / self.shared_dram_rate());
        // Even a network with no work copies its input to its output.
        if schedule.passes.is_empty() {
            time.gpu = self.constants.gpu_kernel_seconds;
        }
        time
    }

    /// Engines that run at once take turns with the GPU and with the driver.
    pub fn latency(&self, time: Time) -> f64 {
        time.dla + (time.gpu + time.submission) * self.cores as f64
    }

    /// What the module draws above idle.
    pub fn watts(&self, time: Time) -> f64 {
        let Self { board, constants, .. } = self;
        let (per_ghz, per_tops) = match board.chip {
            Chip::Xavier => (XAVIER_CORE_WATTS_PER_GHZ, XAVIER_GPU_WATTS_PER_TOPS),
            _ => (constants.orin_core_watts_per_ghz, constants.orin_gpu_watts_per_tops),
        };
        let joules = time.dla * per_ghz * board.dla_mhz / 1e3 + time.gpu * per_tops * board.gpu_tops;
        constants.host_watts + joules * self.cores as f64 / self.latency(time)
    }
}
