//! Gives every tensor and node a name of its own, which is the source's wherever that is free.

use std::collections::{HashMap, HashSet};

use tenon_ir::Graph;

use super::writer::{Draft, Step, Wire};

#[derive(Default)]
struct Taken {
    names: HashSet<String>,
    /// The last suffix that was tried for each name.
    suffixes: HashMap<String, usize>,
}

impl Taken {
    fn claim(&mut self, name: &str) -> Option<String> {
        (!name.is_empty() && self.names.insert(name.into())).then(|| name.into())
    }

    fn claim_like(&mut self, name: &str) -> String {
        let mut claimed = self.claim(name);
        loop {
            if let Some(claimed) = claimed {
                return claimed;
            }
            let suffix = self.suffixes.entry(name.into()).and_modify(|suffix| *suffix += 1).or_insert(1);
            let candidate = format!("{name}_{suffix}");
            claimed = self.claim(&candidate);
        }
    }
}

/// `ports` holds the names of the model's inputs and outputs.
pub fn of_tensors(graph: &Graph, draft: &Draft, ports: HashMap<Wire, String>) -> HashMap<Wire, String> {
    let mut taken = Taken { names: ports.values().cloned().collect(), ..Taken::default() };
    let mut names = ports;
    names.insert(Wire::Absent, String::new());
    let wires = || draft.steps.iter().flat_map(|step| step.inputs.iter().chain(&step.outputs).copied());
    // Of the layers that work in place on one Caffe blob, the last gives what the name means to the user.
    let results = draft.steps.iter().rev().flat_map(|step| step.outputs.iter().copied());
    for wire in results.chain(wires()) {
        if let (Wire::Value(value), false) = (wire, names.contains_key(&wire)) {
            names.extend(taken.claim(&graph[value].name).map(|name| (wire, name)));
        }
    }
    for wire in wires() {
        names.entry(wire).or_insert_with(|| match wire {
            Wire::Value(value) => taken.claim_like(&graph[value].name),
            Wire::Extra(position) => taken.claim_like(&draft.extras[position].name),
            Wire::Absent => String::new(),
        });
    }
    names
}

/// Of the nodes that a layer became, the last that computes something has its name.
pub fn of_nodes(steps: &[Step]) -> Vec<String> {
    let only_moves = |step: &Step| ["Cast", "Flatten", "Identity", "Reshape", "Slice", "Transpose"].contains(&step.op);
    let (mut taken, mut names) = (Taken::default(), vec![None; steps.len()]);
    for moving in [false, true] {
        for (step, name) in steps.iter().zip(&mut names).rev().filter(|(step, _)| only_moves(step) == moving) {
            *name = taken.claim(&step.layer);
        }
    }
    let name = |(step, name): (&Step, Option<_>)| {
        name.unwrap_or_else(|| taken.claim_like(&format!("{}/{}", step.layer, step.op)))
    };
    steps.iter().zip(names).map(name).collect()
}
