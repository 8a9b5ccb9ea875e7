//! The order that a task's dependency graph guarantees, under NVIDIA's firmware.
//!
//! Each engine has a queue of operations and two groups of registers. The firmware programs an operation when a group is
//! free, and enables it when its count of dependencies reaches zero. The engines run their queues in order, but not one
//! operation at a time: the next may read before the last has finished writing.

mod moments;
mod races;

use tenon_ir::{Error, Result};
use tenon_loadable::{Config, DlaTask, Engine};

use crate::decode::Decoded;

/// Returns the operations in an order that the graph allows, with those that are linked directly in one chain.
pub fn check(
    task: &DlaTask,
    decoded: &[Decoded],
    config: Config,
    complaints: &mut Vec<Error>,
) -> Result<Vec<Vec<usize>>> {
    let mut queues: [Vec<usize>; 6] = Default::default();
    let mut places = vec![None; decoded.len()];
    for engine in Engine::ALL {
        queues[engine as usize] = queue(task, decoded, engine)?;
        (0..).zip(&queues[engine as usize]).for_each(|(place, &index)| places[index] = Some(place));
    }
    let unreached = |index: usize| {
        deadlock(format!("{} is never programmed: no chain of links leads to it from `op_head`", decoded[index].name))
    };
    let places =
        places.iter().enumerate().map(|(index, place)| place.ok_or_else(|| unreached(index))).collect::<Result<_>>()?;
    let chains = chains(&queues, decoded)?;
    let layout = Layout { task, decoded, queues, places, chains };
    let order = moments::Order::new(&layout, complaints)?;
    races::check(&layout, &order, config.atom_bytes(), complaints);
    Ok(order.chains.iter().map(|&chain| layout.chains[chain].clone()).collect())
}

/// Where each operation stands.
struct Layout<'a> {
    task: &'a DlaTask,
    decoded: &'a [Decoded],
    /// By engine.
    queues: [Vec<usize>; 6],
    /// Each operation's position in its queue.
    places: Vec<u16>,
    chains: Vec<Vec<usize>>,
}

impl Layout<'_> {
    fn engine(&self, operation: usize) -> Engine {
        self.task.operations[operation].node.op_type
    }
}

fn deadlock(message: String) -> Error {
    Error::input("nvdla.deadlock", message)
}

/// An engine's operations, as the firmware finds them: each names the next in its link to its own engine.
pub fn queue(task: &DlaTask, decoded: &[Decoded], engine: Engine) -> Result<Vec<usize>> {
    let mut queue: Vec<usize> = Vec::new();
    let mut next = task.network.op_head[engine as usize];
    while next != tenon_loadable::NO_INDEX && !task.operations.is_empty() {
        let index = next as u16 as usize;
        let Some(operation) = task.operations.get(index).filter(|operation| operation.node.op_type == engine) else {
            let from = queue.last().map_or("`op_head`", |&last| &decoded[last].name);
            return Err(Error::input(
                "nvdla.firmware",
                format!("{from} links to {next}, which is no {engine} operation"),
            ));
        };
        if queue.len() == task.operations.len() {
            return Err(deadlock(format!("{} follows itself in its engine's links", decoded[index].name)));
        }
        queue.push(index);
        next = operation.node.consumers[engine as usize].index;
    }
    Ok(queue)
}

/// A direct link has no address: the nth operation that sends on it meets the nth that receives.
fn chains(queues: &[Vec<usize>; 6], decoded: &[Decoded]) -> Result<Vec<Vec<usize>>> {
    let sends = |index: &&usize| decoded[**index].unit.linked_output().is_some();
    let receives = |index: &&usize| decoded[**index].unit.linked_input().is_some();
    let mut receiver = vec![None; decoded.len()];
    for (from, to) in [(Engine::Conv, Engine::Sdp), (Engine::Sdp, Engine::Pdp)] {
        let mut receivers = queues[to as usize].iter().filter(receives);
        for &sender in queues[from as usize].iter().filter(sends) {
            let name = &decoded[sender].name;
            let none = || deadlock(format!("{name} hands its result to {to}, where no operation is left to take it"));
            receiver[sender] = Some(*receivers.next().ok_or_else(none)?);
        }
        if let Some(&starved) = receivers.next() {
            return Err(deadlock(format!("{} waits for data from {from}, which sends no more", decoded[starved].name)));
        }
    }
    let chain = |first: usize| std::iter::successors(Some(first), |&index| receiver[index]).collect();
    Ok((0..decoded.len()).filter(|index| !receives(&index)).map(chain).collect())
}
