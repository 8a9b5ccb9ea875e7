//! Joins neighbouring steps on pictures into one, for the back ends that have a kernel for them.

use std::collections::HashSet;

use crate::{Plan, Role, Step, Work};

/// The most parts of a step.
const LONGEST: usize = 3;

/// The buffers must not have their places yet.
pub(super) fn join_steps(plan: &mut Plan, accepts: fn(&Step) -> bool) {
    let mut uses = vec![0; plan.buffers.len()];
    plan.steps.iter().flat_map(Step::views).for_each(|view| uses[view.buffer] += 1);
    let passes_on = |pair: &[Step]| {
        let between = &pair[0].output;
        let follows_conv = matches!((&pair[0].work, &pair[1].work), (Work::Conv(_), Work::Conv(_) | Work::Pool(_)));
        (follows_conv || (pair[0].activates() && is_depthwise(&pair[1])))
            && !pair[0].epilogue.residual
            && *between == pair[1].inputs[0]
            && uses[between.buffer] == 2
            && plan.buffers[between.buffer].role == Role::Scratch
    };
    // For each number of old steps, how many new ones are then done.
    let (mut steps, mut done, mut rest) = (Vec::new(), Vec::new(), &plan.steps[..]);
    let (mut unstored, mut shown) = (HashSet::new(), HashSet::new());
    while let Some(first) = rest.first() {
        let longest = 1 + rest.windows(2).take(LONGEST - 1).take_while(|pair| passes_on(pair)).count();
        // A last part that does not shrink its tensor goes with the depthwise layer after it, which then has arithmetic to
        // hide its traffic behind. No more is stored that way. But where a mere activation leads, it is needed here.
        let moves_on = rest.get(LONGEST - 1..=LONGEST).is_some_and(|pair| {
            let keeps_size = || pair[0].output.elements() >= pair[0].inputs[0].elements();
            is_depthwise(&pair[1]) && passes_on(pair) && keeps_size() && accepts(&joined(pair))
        });
        let longest = longest.min(LONGEST - usize::from(moves_on && !first.activates()));
        let step = (2..=longest).rev().map(|count| joined(&rest[..count])).find(accepts);
        if let Some(step) = &step {
            unstored.insert(first.output.buffer);
            shown.extend(step.workspace.as_ref().map(|view| view.buffer));
        }
        let count = step.as_ref().map_or(1, |step| step.parts.len());
        done.extend(std::iter::repeat_n(steps.len(), count));
        steps.push(step.unwrap_or_else(|| first.clone()));
        rest = &rest[count..];
    }
    done.push(steps.len());
    plan.steps = steps;
    plan.checkpoints.retain(|point| !unstored.contains(&point.view.buffer));
    for point in &mut plan.checkpoints {
        point.steps_done = done[point.steps_done] + usize::from(shown.contains(&point.view.buffer));
    }
    plan.checkpoints.sort_by_key(|point| point.steps_done);
}

fn is_depthwise(step: &Step) -> bool {
    matches!(&step.work, Work::Conv(conv) if conv.is_depthwise())
}

fn joined(parts: &[Step]) -> Step {
    let main =
        parts.iter().rfind(|part| matches!(part.work, Work::Conv(_))).expect("one of the first two is a convolution");
    let mut layers: Vec<_> = parts.iter().flat_map(|part| part.layers.clone()).collect();
    layers.dedup();
    Step {
        work: main.work.clone(),
        inputs: [&parts[0].inputs[..1], &main.inputs[1..]].concat(),
        output: parts[parts.len() - 1].output.clone(),
        workspace: parts.get(2).map(|third| third.inputs[0].clone()),
        epilogue: main.epilogue,
        layers,
        parts: parts.into(),
        is_beside_previous: false,
    }
}
