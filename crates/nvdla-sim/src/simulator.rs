//! From a loadable's bytes to a checked list of jobs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tenon_ir::{Error, Result};
use tenon_loadable::{Config, CpuTask, DlaTask, Interface, Loadable, Task, memory_flags};

use crate::decode::{Access, Decoded, Decoder, Unit};
use crate::memory::Memory;
use crate::units::Job;
use crate::{Machine, Port, Settings, driver, estimate, order};

/// More than any network that fits a loadable needs, and little enough that a damaged size does no harm.
const MOST_MEMORY: usize = 4 << 30;
/// A submit list may repeat tasks, so the file's size does not bound this.
const MOST_OPERATIONS: usize = 1 << 20;

/// A loadable, checked and ready to run. Clones share it.
#[derive(Clone)]
pub struct Simulator {
    pub(crate) program: Arc<Program>,
    pub(crate) lenient: bool,
}

#[derive(Default)]
pub(crate) struct Program {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// As loaded.
    pub memory: Memory,
    pub steps: Vec<Step>,
    pub operations: usize,
    estimates: Vec<Duration>,
    pub complaints: Vec<Error>,
}

pub(crate) struct Step {
    pub job: Job,
    /// The job's first operation, counted through all tasks.
    pub operation: usize,
    pub name: String,
}

impl Simulator {
    /// Fails only if the loadable cannot run at all; the error then lists the complaints too.
    pub fn new(bytes: &[u8], config: Config) -> Result<Self> {
        let loadable = Loadable::read(bytes)?;
        let mut builder = Builder {
            loadable: &loadable,
            config,
            program: Program::default(),
            uses: vec![Use::default(); loadable.memory.len()],
        };
        match builder.build(bytes.len()) {
            Ok(()) => Ok(Self { program: Arc::new(builder.program), lenient: false }),
            Err(error) => {
                Err(Error::all([error.clone()].into_iter().chain(builder.program.complaints)).err().unwrap_or(error))
            }
        }
    }

    /// In bind order.
    pub fn inputs(&self) -> &[Port] {
        &self.program.inputs
    }

    /// In bind order.
    pub fn outputs(&self) -> &[Port] {
        &self.program.outputs
    }

    /// What would go wrong on the hardware, though it does not stop the simulation. Each has one diagnostic.
    pub fn complaints(&self) -> &[Error] {
        &self.program.complaints
    }

    /// The hardware's time for each operation, under [`Assumptions`](crate::Assumptions), listed and charged as by
    /// [`Machine::profile`]. A CPU task's operations count as nothing.
    pub fn estimate(&self) -> Vec<Duration> {
        self.program.estimates.clone()
    }

    /// The same loadable, whose runs succeed in spite of complaints.
    pub fn ignoring_complaints(self) -> Self {
        Self { lenient: true, ..self }
    }

    pub fn machine(&self, settings: Settings) -> Machine {
        Machine::new(self.clone(), settings)
    }
}

/// What happens to one memory entry.
#[derive(Clone, Copy, Default)]
struct Use {
    /// Only this much of it is allocated.
    reach: usize,
    changes: bool,
}

struct Builder<'a> {
    loadable: &'a Loadable,
    config: Config,
    program: Program,
    uses: Vec<Use>,
}

impl Builder<'_> {
    fn build(&mut self, file_bytes: usize) -> Result<()> {
        let tasks = self.loadable.schedule()?;
        for task in &tasks {
            let prefix = if tasks.len() > 1 { format!("task {}, ", task.id) } else { String::new() };
            self.add_task(task, &prefix)?;
            if self.program.operations > MOST_OPERATIONS {
                return Err(Error::input("nvdla.bounds", format!("the tasks have over {MOST_OPERATIONS} operations")));
            }
        }
        driver::check_bindings(self.loadable, &mut self.program.complaints);
        self.program.inputs = self.bind(memory_flags::INPUT)?;
        self.program.outputs = self.bind(memory_flags::OUTPUT)?;
        self.load_memory()?;
        self.unpack_weights(file_bytes);
        Ok(())
    }

    /// Reading the loadable has checked that the tensors exist.
    fn bind(&mut self, flag: u16) -> Result<Vec<Port>> {
        let mut bound: Vec<_> = self.loadable.memory.iter().enumerate().filter(|(_, m)| m.flags & flag != 0).collect();
        bound.sort_by_key(|(_, memory)| memory.bind_id);
        let mut ports = Vec::new();
        for (entry, memory) in bound {
            let tensor = &self.loadable.tensors[usize::from(memory.tensor_desc_id)];
            let port = Port::new(self.loadable, entry, tensor, self.config)?;
            self.note_use(entry, port.at.offset + port.raw_size, true)?;
            ports.push(port);
        }
        Ok(ports)
    }

    fn note_use(&mut self, entry: usize, end: usize, changes: bool) -> Result<()> {
        let used = &mut self.uses[entry];
        *used = Use { reach: used.reach.max(end), changes: used.changes || changes };
        if end > MOST_MEMORY { self.check_total() } else { Ok(()) }
    }

    fn check_total(&self) -> Result<()> {
        let total = self.uses.iter().fold(0usize, |total, used| total.saturating_add(used.reach));
        if total > MOST_MEMORY {
            let message =
                format!("the loadable uses {} MiB, and the simulator allows {}", total >> 20, MOST_MEMORY >> 20);
            return Err(Error::input("nvdla.bounds", message));
        }
        // Each context copies the blocks.
        tenon_ir::limits::check_memory(2 * total, "the loadable")
    }

    fn add_task(&mut self, task: &Task, prefix: &str) -> Result<()> {
        let mut decoder = Decoder::new(self.loadable, task, self.config, prefix, &mut self.program.complaints);
        let (decoded, dla) = match task.interface {
            Interface::Dla => {
                let dla = DlaTask::decode(self.loadable, task)?;
                (decoder.dla_task(&dla)?, Some(dla))
            }
            Interface::Cpu => (decoder.cpu_task(&CpuTask::decode(self.loadable, task)?)?, None),
            Interface::None => {
                return Err(Error::input("nvdla.firmware", format!("task {} is for no device", task.id)));
            }
        };
        for Access { span, kind, .. } in decoded.iter().flat_map(|operation| &operation.accesses) {
            self.note_use(span.at.entry, span.at.offset + span.extent(), kind.writes())?;
        }
        self.check_total()?;
        if let Some(dla) = &dla {
            driver::check_task(self.loadable, task, dla, &mut self.program.complaints);
        }
        let chains = match &dla {
            Some(dla) => order::check(dla, &decoded, self.config, &mut self.program.complaints)?,
            None => (0..decoded.len()).map(|index| vec![index]).collect(),
        };
        let first = self.program.operations;
        self.program.operations += decoded.len();
        self.program.estimates.resize(self.program.operations, Duration::ZERO);
        for chain in chains {
            if let Some(dla) = &dla {
                let linked = chain.iter().map(|&index| (&dla.operations[index].work, &decoded[index]));
                self.program.estimates[first + chain[0]] = estimate::time(linked, self.loadable, self.config);
            }
            let job = job(&chain.iter().map(|&index| &decoded[index]).collect::<Vec<_>>())?;
            self.program.steps.push(Step { job, operation: first + chain[0], name: decoded[chain[0]].name.clone() });
        }
        Ok(())
    }

    fn load_memory(&mut self) -> Result<()> {
        self.check_total()?;
        for (memory, used) in self.loadable.memory.iter().zip(&self.uses) {
            let mut bytes = vec![0; used.reach];
            for (offset, blob) in self.loadable.contents(memory) {
                let room = bytes.get_mut(offset as usize..).unwrap_or_default();
                let length = room.len().min(blob.data.len());
                room[..length].copy_from_slice(&blob.data[..length]);
            }
            self.program.memory.push(bytes);
        }
        Ok(())
    }

    /// The pieces of a convolution that is split by height share one copy. What exceeds the budget, which only a strange
    /// loadable does, is unpacked anew in each run.
    fn unpack_weights(&mut self, file_bytes: usize) {
        let mut budget = 4 * file_bytes + (64 << 20);
        let mut unpacked = HashMap::new();
        for step in &mut self.program.steps {
            let Job::Sdp { conv: Some(conv), .. } = &mut step.job else { continue };
            let kernels = conv.kernels;
            let is_new = !self.uses[kernels.at.entry].changes && !unpacked.contains_key(&kernels);
            if is_new && kernels.unpacked_bytes() <= budget {
                budget -= kernels.unpacked_bytes();
                unpacked.insert(kernels, Arc::new(kernels.unpack(&self.program.memory)));
            }
            conv.weights = unpacked.get(&kernels).cloned();
        }
    }
}

/// Joins operations that are linked directly, once it is clear that each takes what the one before it gives.
fn job(chain: &[&Decoded]) -> Result<Job> {
    for pair in chain.windows(2) {
        let (gives, takes) = (pair[0].unit.linked_output(), pair[1].unit.linked_input());
        if let Some((gives, takes)) = gives.zip(takes).filter(|(gives, takes)| gives != takes) {
            let [gives, takes] = [gives, takes].map(|(size, element)| format!("{size} of {element}"));
            let message = format!("{} hands {gives} to {}, which expects {takes}", pair[0].name, pair[1].name);
            return Err(Error::input("nvdla.geometry", message));
        }
    }
    let units: Vec<_> = chain.iter().map(|operation| operation.unit.clone()).collect();
    let fused = |conv: Option<&_>, sdp: &_, pdp: Option<&_>| Job::Sdp {
        conv: conv.cloned(),
        sdp: Clone::clone(sdp),
        pdp: pdp.cloned(),
    };
    Ok(match units.as_slice() {
        [Unit::Conv(conv), Unit::Sdp(sdp), Unit::Pdp(pdp)] => fused(Some(conv), sdp, Some(pdp)),
        [Unit::Conv(conv), Unit::Sdp(sdp)] => fused(Some(conv), sdp, None),
        [Unit::Sdp(sdp), Unit::Pdp(pdp)] => fused(None, sdp, Some(pdp)),
        [Unit::Sdp(sdp)] => fused(None, sdp, None),
        [Unit::Pdp(pdp)] => Job::Pdp(pdp.clone()),
        [Unit::Cdp(cdp)] => Job::Cdp(cdp.clone()),
        [Unit::Rubik(rubik)] => Job::Rubik(rubik.clone()),
        [Unit::Bdma(bdma)] => Job::Bdma(bdma.clone()),
        [Unit::Cpu(cpu)] => Job::Cpu(cpu.clone()),
        _ => return Err(Error::internal(format!("{} is linked in a way that no hardware has", chain[0].name))),
    })
}
