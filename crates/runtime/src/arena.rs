//! Gives each buffer its place in the arena, reusing memory whose last reader has run.

use std::collections::BTreeMap;

use crate::{Buffer, Plan, Role};

/// Hands out ranges of one block of memory.
#[derive(Default)]
pub struct Arena {
    /// Start and length of each gap. Neighbours are always merged.
    gaps: BTreeMap<usize, usize>,
    end: usize,
}

impl Arena {
    /// The size that the block needs so far.
    pub fn end(&self) -> usize {
        self.end
    }

    pub fn take(&mut self, bytes: usize) -> usize {
        let tightest = self.gaps.iter().filter(|(_, len)| **len >= bytes).min_by_key(|(_, len)| **len);
        let at_end = self.gaps.last_key_value().filter(|(start, len)| *start + *len == self.end);
        let (start, len) = tightest.or(at_end).map_or((self.end, 0), |(&start, &len)| (start, len));
        self.gaps.remove(&start);
        if len > bytes {
            self.gaps.insert(start + bytes, len - bytes);
        }
        self.end = self.end.max(start + bytes);
        start
    }

    pub fn give_back(&mut self, start: usize, bytes: usize) {
        let len = bytes + self.gaps.remove(&(start + bytes)).unwrap_or(0);
        match self.gaps.range_mut(..start).next_back() {
            Some((before, before_len)) if before + *before_len == start => *before_len += len,
            _ => _ = self.gaps.insert(start, len),
        }
    }
}

/// Freed places that wait for a buffer of the same size.
struct Kept {
    starts: BTreeMap<usize, Vec<usize>>,
    room: usize,
    largest: usize,
}

impl Kept {
    fn take(&mut self, bytes: usize) -> Option<usize> {
        self.starts.get_mut(&bytes)?.pop().inspect(|_| self.room += bytes)
    }

    fn keep(&mut self, start: usize, bytes: usize) -> bool {
        let fits = bytes <= self.room.min(self.largest);
        if fits {
            self.room -= bytes;
            self.starts.entry(bytes).or_default().push(start);
        }
        fits
    }
}

/// For each step, the scratch buffers that are free after it: those whose last wave it ends, once no check needs them.
fn expiring_buffers(plan: &Plan) -> Vec<Vec<usize>> {
    let mut wave_ends = Vec::new();
    for wave in plan.steps.chunk_by(|_, step| step.is_beside_previous) {
        wave_ends.extend(std::iter::repeat_n(wave_ends.len() + wave.len() - 1, wave.len()));
    }
    let uses = || plan.steps.iter().enumerate().flat_map(|(at, step)| step.views().map(move |view| (at, view.buffer)));
    let checks = plan.checkpoints.iter().map(|point| (point.steps_done.saturating_sub(1), point.view.buffer));
    let mut last_use = vec![None; plan.buffers.len()];
    uses().chain(checks).for_each(|(at, buffer)| last_use[buffer] = last_use[buffer].max(Some(at)));
    let mut expiring = vec![Vec::new(); plan.steps.len()];
    for (_, buffer) in uses().filter(|&(_, buffer)| plan.buffers[buffer].role == Role::Scratch) {
        last_use[buffer].take().into_iter().for_each(|at| expiring[wave_ends[at]].push(buffer));
    }
    expiring
}

/// `kept_bytes` is as in [`crate::Layouts`].
pub(crate) fn allocate(plan: &mut Plan, kept_bytes: usize) {
    let size = |buffer: &Buffer| buffer.bytes.max(1).next_multiple_of(Plan::ALIGNMENT);
    let expiring = expiring_buffers(plan);
    let mut arena = Arena::default();
    let mut kept = Kept { starts: BTreeMap::new(), room: kept_bytes, largest: kept_bytes / 4 };
    let mut placed: Vec<_> = plan.buffers.iter().map(|buffer| buffer.role != Role::Scratch).collect();
    for buffer in plan.buffers.iter_mut().filter(|buffer| buffer.role != Role::Scratch) {
        buffer.start = arena.take(size(buffer));
    }
    for (step, expiring) in plan.steps.iter().zip(expiring) {
        for view in step.views().filter(|view| !std::mem::replace(&mut placed[view.buffer], true)) {
            let buffer = &mut plan.buffers[view.buffer];
            buffer.start = kept.take(size(buffer)).unwrap_or_else(|| arena.take(size(buffer)));
        }
        for buffer in expiring.into_iter().map(|buffer| &plan.buffers[buffer]) {
            if !kept.keep(buffer.start, size(buffer)) {
                arena.give_back(buffer.start, size(buffer));
            }
        }
    }
    plan.arena_bytes = arena.end;
}
