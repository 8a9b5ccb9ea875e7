//! Running a checked loadable.

use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tenon_ir::{Error, Result};

use crate::Simulator;
use crate::memory::Memory;
use crate::units::{Job, Mode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Whether FP16 convolutions round as the hardware does. Otherwise they sum in FP32, which is far quicker and now and
    /// then changes an output's last bit. Everything else is always exact.
    pub exact: bool,
    /// The results do not depend on it.
    pub threads: usize,
}

/// The memory for one run at a time. As on the hardware, it keeps its contents from run to run.
pub struct Machine {
    simulator: Simulator,
    memory: Memory,
    exact: bool,
    pool: Option<ThreadPool>,
}

impl Machine {
    pub(crate) fn new(simulator: Simulator, settings: Settings) -> Self {
        // Where threads cannot be had, one gives the same answers.
        let builder = ThreadPoolBuilder::new().num_threads(settings.threads);
        let pool = (settings.threads > 1).then(|| builder.build().ok()).flatten();
        Self { memory: simulator.program.memory.clone(), simulator, exact: settings.exact, pool }
    }

    /// In the hardware's layout.
    pub fn input_mut(&mut self, index: usize) -> &mut [u8] {
        let port = &self.simulator.inputs()[index];
        &mut self.memory.at_mut(port.at)[..port.raw_size]
    }

    /// In the hardware's layout.
    pub fn output(&self, index: usize) -> &[u8] {
        let port = &self.simulator.outputs()[index];
        &self.memory.at(port.at)[..port.raw_size]
    }

    /// An error lists every complaint, those of [`Simulator::complaints`] first. The outputs are computed all the same.
    pub fn run(&mut self) -> Result<()> {
        self.profile().map(drop)
    }

    /// Runs, and gives the time spent on each operation, in the order of the tasks and of their lists.
    /// Operations that are linked directly run as one, and the first of them is charged.
    pub fn profile(&mut self) -> Result<Vec<Duration>> {
        let (times, complaints) = self.profile_leniently();
        if !self.simulator.lenient {
            Error::all(complaints)?;
        }
        Ok(times)
    }

    /// Like [`profile`](Self::profile), with the complaints beside the times.
    pub fn profile_leniently(&mut self) -> (Vec<Duration>, Vec<Error>) {
        let (program, memory) = (&*self.simulator.program, &mut self.memory);
        let mode = Mode { exact: self.exact, parallel: self.pool.is_some() };
        let mut times = vec![Duration::ZERO; program.operations];
        let mut complaints = program.complaints.clone();
        let mut run = || {
            for step in &program.steps {
                let start = Instant::now();
                if matches!(&step.job, Job::Sdp { conv: Some(conv), .. } if conv.has_nan_filler(memory)) {
                    let message = format!("{}: the input's filler channels hold a NaN, which is forbidden", step.name);
                    complaints.push(Error::input("nvdla.filler", message));
                }
                step.job.run(memory, mode);
                times[step.operation] = start.elapsed();
            }
        };
        match &self.pool {
            Some(pool) => pool.install(run),
            None => run(),
        }
        (times, complaints)
    }
}
