//! Time and energy. A pass takes as long as the slowest of its units and its memory, plus a fixed overhead.

use tenon_dla_rules::{Chip, Precision, Target};

use super::Board;
use super::constants::Constants;
use super::schedule::Schedule;
use super::work::Work;

/// The top of the quoted 0.5 to 1.5 W, at the top clock. No measurement of Xavier's power is known.
const XAVIER_CORE_WATTS_PER_GHZ: f64 = 1.5 / 1.395;
/// From the module's rating of about 30 TOPS in 30 W.
const XAVIER_GPU_WATTS_PER_TOPS: f64 = 1.0;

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

/// The seconds that a pass would take if each were its only limit.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub compute: f64,
    pub memory: f64,
    pub overhead: f64,
}

impl Limits {
    pub fn seconds(self) -> f64 {
        self.compute.max(self.memory) + self.overhead
    }
}

impl Machine<'_> {
    pub fn dla_pass(&self, work: &Work, precision: Precision) -> Limits {
        let Self { board, constants, .. } = self;
        let slowdown = if self.target.since(6, 0) { 1.0 } else { constants.first_release_slowdown };
        let hertz = board.dla_mhz * 1e6 / slowdown;
        let element_gain = match (board.chip, precision) {
            (Chip::Xavier, _) => 1.0,
            (Chip::Orin, Precision::Int8) => constants.orin_int8_element_gain,
            (Chip::Orin, Precision::Fp16) => constants.orin_fp16_element_gain,
        };
        let speedup = if board.sparse_weights && work.can_be_sparse { constants.sparse_speedup } else { 1.0 };
        let cycles = (work.array_cycles / constants.array_share / speedup).max(work.element_cycles / element_gain);
        let dram_rate = board.dram_bytes_per_second * constants.dram_share / self.cores as f64;
        let memory = (work.dla_read_bytes + work.dla_written_bytes) / dram_rate.min(constants.port_bytes * hertz);
        Limits { compute: cycles / hertz, memory, overhead: constants.pass_cycles / hertz }
    }

    pub fn gpu_kernel(&self, work: &Work, precision: Precision) -> Limits {
        let Self { board, constants, .. } = self;
        let multiply_add_rate = board.gpu_tops * 1e12 / 2.0 / precision.bytes() as f64 * constants.gpu_array_share;
        let dram_rate = board.dram_bytes_per_second * constants.gpu_dram_share;
        Limits {
            compute: work.multiply_adds / multiply_add_rate,
            memory: (work.gpu_read_bytes + work.gpu_written_bytes) / dram_rate,
            overhead: constants.gpu_kernel_seconds,
        }
    }

    pub fn time(&self, schedule: &Schedule) -> Time {
        let mut time = Time { submission: schedule.subgraphs as f64 * self.constants.subgraph_seconds, ..Time::default() };
        for pass in &schedule.passes {
            match pass.subgraph {
                Some(_) => time.dla += self.dla_pass(&pass.work, pass.precision).seconds(),
                None => time.gpu += self.gpu_kernel(&pass.work, pass.precision).seconds(),
            }
        }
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
            Chip::Orin => (constants.orin_core_watts_per_ghz, constants.orin_gpu_watts_per_tops),
        };
        let joules = time.dla * per_ghz * board.dla_mhz / 1e3 + time.gpu * per_tops * board.gpu_tops;
        constants.host_watts + joules * self.cores as f64 / self.latency(time)
    }
}
