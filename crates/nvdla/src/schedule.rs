//! Repeats the jobs for each picture, gives scratch buffers memory that is free again, and links the operations.
//!
//! Each engine runs its operations in order, and an operation waits for other engines only where its memory demands.

use std::ops::Range;

use tenon_loadable::{Engine, Event, Link, Node};
use tenon_runtime::Arena;

use crate::program::{ALIGNMENT, Job, Place, Program, Work};

/// For each engine, the last of its operations that did something.
#[derive(Clone, Copy, Default)]
struct Latest([Option<usize>; Engine::ALL.len()]);

impl Latest {
    fn or(self, other: Self) -> Self {
        Self(std::array::from_fn(|engine| self.0[engine].max(other.0[engine])))
    }
}

#[derive(Clone, Copy, Default)]
struct Usage {
    start: Option<usize>,
    reads: Latest,
    writes: Latest,
}

/// A job for one picture.
pub(crate) struct Instance<'a> {
    pub job: &'a Job,
    pub image: usize,
    /// Where in the scratch memory each of its buffers that is there starts.
    pub scratch: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(crate) struct Schedule<'a> {
    pub instances: Vec<Instance<'a>>,
    /// One for each instance, but two for a convolution.
    pub nodes: Vec<Node>,
    pub arena: Arena,
    tails: Latest,
    /// Scratch memory that was given back, and who used it.
    released: Vec<(Range<usize>, Latest)>,
}

impl<'a> Schedule<'a> {
    pub fn new(program: &'a Program) -> Self {
        let buffers_of = |job: &Job| {
            let (reads, result) = job.work.cubes();
            reads.into_iter().chain([result]).map(|cube| cube.buffer).collect::<Vec<_>>()
        };
        let mut last_use = vec![0; program.buffers.len()];
        for (index, job) in program.jobs.iter().enumerate() {
            buffers_of(job).into_iter().for_each(|buffer| last_use[buffer] = index);
        }
        let (mut schedule, size) =
            (Self::default(), |buffer: usize| program.buffers[buffer].bytes.next_multiple_of(ALIGNMENT));
        for image in 0..program.jobs.iter().map(|job| job.images).max().unwrap_or(0) {
            let mut usages = vec![Usage::default(); program.buffers.len()];
            for (index, job) in program.jobs.iter().enumerate().filter(|(_, job)| image < job.images) {
                let mut scratch = Vec::new();
                for buffer in buffers_of(job).into_iter().filter(|&own| program.buffers[own].place == Place::Scratch) {
                    if usages[buffer].start.is_none() {
                        usages[buffer] = schedule.take(size(buffer));
                    }
                    scratch.extend(usages[buffer].start.map(|start| (buffer, start)));
                }
                schedule.add(&job.work, &mut usages);
                for &(buffer, start) in scratch.iter().filter(|(buffer, _)| last_use[*buffer] == index) {
                    if usages[buffer].start.take().is_some() {
                        schedule.arena.give_back(start, size(buffer));
                        schedule
                            .released
                            .push((start..start + size(buffer), usages[buffer].reads.or(usages[buffer].writes)));
                    }
                }
                schedule.instances.push(Instance { job, image, scratch });
            }
        }
        schedule
    }

    /// Whoever used the memory before counts as a reader, for whom the first writers wait.
    fn take(&mut self, bytes: usize) -> Usage {
        let start = self.arena.take(bytes);
        let earlier = self.released.iter().filter(|(range, _)| range.start < start + bytes && start < range.end);
        let reads = earlier.fold(Latest::default(), |all, (_, own)| all.or(*own));
        self.released.retain(|(range, _)| range.start < start || start + bytes < range.end);
        Usage { start: Some(start), reads, writes: Latest::default() }
    }

    fn add(&mut self, work: &Work, usages: &mut [Usage]) {
        let (reads, result) = work.cubes();
        let waits = reads.iter().fold(usages[result.buffer].reads, |all, cube| all.or(usages[cube.buffer].writes));
        let conv = matches!(work, Work::Conv { .. }).then(|| self.append(Engine::Conv, Latest::default()));
        let engine = match work {
            Work::Conv { .. } | Work::Sdp { .. } => Engine::Sdp,
            Work::Pool { .. } => Engine::Pdp,
            Work::Lookup { .. } => Engine::Cdp,
            Work::Contract { .. } => Engine::Rubik,
            Work::Copy { .. } => Engine::Bdma,
        };
        let index = self.append(engine, waits);
        // CONV starts only once its SDP has, so SDP does the waiting for both.
        if let Some(conv) = conv {
            self.link(conv, index, Event::Programmed);
            self.nodes[index].fused_parent = Link { index: conv as i16, event: Event::Enabled };
            self.nodes[conv].dependency_count += 1;
        }
        reads.iter().for_each(|cube| usages[cube.buffer].reads.0[engine as usize] = Some(index));
        usages[result.buffer].writes.0[engine as usize] = Some(index);
    }

    fn append(&mut self, engine: Engine, waits: Latest) -> usize {
        let (index, own) = (self.nodes.len(), engine as usize);
        self.nodes.push(Node { index: index as i16, op_type: engine, ..Node::default() });
        // An engine has two sets of registers, so all but its last operation are complete before this one is programmed.
        if let Some(previous) = self.tails.0[own].replace(index) {
            self.link(previous, index, if waits.0[own] == Some(previous) { Event::Completed } else { Event::Enabled });
        }
        // An operation has one link to each engine. If that is taken, it leads to one that starts before this one.
        for producer in waits.0.into_iter().flatten() {
            if self.nodes[producer].consumers[own] == Link::NONE {
                self.link(producer, index, Event::Completed);
            }
        }
        index
    }

    fn link(&mut self, producer: usize, consumer: usize, event: Event) {
        let engine = self.nodes[consumer].op_type as usize;
        self.nodes[producer].consumers[engine] = Link { index: consumer as i16, event };
        self.nodes[consumer].dependency_count += 1;
    }
}
