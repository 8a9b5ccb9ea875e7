//! Brings together steps that need nothing from each other, for the back ends that run them side by side.

use std::collections::VecDeque;

use crate::{Plan, Step, View};

/// How far a step may move forward. That bounds the planning time, and how long its result waits in the arena.
const REACH: usize = 24;
const MAX_WAVE: usize = 6;

/// Whether one of them writes an element that the other reads or writes.
fn clash(a: &Step, b: &Step) -> bool {
    let disturbs = |writer: &Step, other: &Step| {
        let meets = |written: &View| other.views().any(|view| !view.is_apart_from(written));
        writer.workspace.iter().chain([&writer.output]).any(meets)
    };
    disturbs(a, b) || disturbs(b, a)
}

/// The buffers must not have their places yet.
pub(super) fn form_waves(plan: &mut Plan, can_run_beside: fn(&Step) -> bool) {
    let mut pending: VecDeque<_> = plan.steps.drain(..).enumerate().collect();
    // For each number of steps in the old order, how many of the new order include them all.
    let mut done = vec![0; pending.len() + 1];
    while let Some((old, leader)) = pending.pop_front() {
        let (start, mut next) = (plan.steps.len(), 0);
        plan.steps.push(leader);
        done[old + 1] = plan.steps.len();
        while next < pending.len().min(REACH) && plan.steps.len() - start < MAX_WAVE {
            let (step, passed) = (&pending[next].1, pending.range(..next).rev().map(|(_, step)| step));
            if can_run_beside(step) && !passed.chain(&plan.steps[start..]).any(|earlier| clash(earlier, step)) {
                let (old, step) = pending.remove(next).expect("it was just read");
                plan.steps.push(Step { is_beside_previous: true, ..step });
                done[old + 1] = plan.steps.len();
            } else {
                next += 1;
            }
        }
    }
    (1..done.len()).for_each(|count| done[count] = done[count].max(done[count - 1]));
    plan.checkpoints.iter_mut().for_each(|point| point.steps_done = done[point.steps_done]);
}
