//! Happens-before, as a graph of the moments in each operation's life.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tenon_ir::{Error, Result};
use tenon_loadable::{Engine, Event, Link, NO_INDEX, Work};

use super::{Layout, deadlock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Programmed,
    Enabled,
    /// No read comes earlier.
    Reads,
    /// No write comes earlier. A chain's operations share this and `Consumed`, which its first one holds.
    Writes,
    WeightsFetched,
    DataFetched,
    /// All that the chain reads has passed through it.
    Consumed,
    Completed,
}

const MOMENTS: usize = Moment::Completed as usize + 1;

/// What is sure to be over at some moment. Each number counts operations from the head of a queue.
#[derive(Clone, Copy, Default)]
pub struct Clock {
    pub enabled: [u16; 6],
    pub data_fetched: [u16; 6],
    pub completed: [u16; 6],
    pub weights_fetched: u16,
}

impl Clock {
    fn join(&mut self, other: &Self) {
        for engine in 0..6 {
            self.enabled[engine] = self.enabled[engine].max(other.enabled[engine]);
            self.data_fetched[engine] = self.data_fetched[engine].max(other.data_fetched[engine]);
            self.completed[engine] = self.completed[engine].max(other.completed[engine]);
        }
        self.weights_fetched = self.weights_fetched.max(other.weights_fetched);
    }
}

pub struct Order {
    /// Positions in `Layout::chains`, in an order in which they can run.
    pub chains: Vec<usize>,
    clocks: Vec<Clock>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wait {
    Always,
    /// Depending on timing or on the room in a queue. It can close a deadlock, but it orders nothing.
    Sometimes,
}

fn node(operation: usize, moment: Moment) -> usize {
    operation * MOMENTS + moment as usize
}

/// For each moment, those that wait for it.
struct Graph(Vec<Vec<(usize, Wait)>>);

impl Graph {
    fn always(&mut self, from: (usize, Moment), to: (usize, Moment)) {
        self.add(from, to, Wait::Always);
    }

    fn add(&mut self, from: (usize, Moment), to: (usize, Moment), wait: Wait) {
        self.0[node(from.0, from.1)].push((node(to.0, to.1), wait));
    }

    /// What each operation does in turn, and how a chain's operations hold one another up.
    fn add_chain(&mut self, chain: &[usize]) {
        use Moment::*;
        let (first, last) = (chain[0], chain[chain.len() - 1]);
        for &operation in chain {
            self.always((operation, Programmed), (operation, Enabled));
            self.always((operation, Enabled), (operation, Reads));
            self.always((operation, Reads), (first, Writes));
            for fetched in [WeightsFetched, DataFetched] {
                self.always((operation, Reads), (operation, fetched));
                self.add((first, Writes), (operation, fetched), Wait::Sometimes);
                self.always((operation, fetched), (first, Consumed));
                self.always((operation, fetched), (operation, Completed));
            }
        }
        self.always((first, Writes), (first, Consumed));
        self.always((first, Consumed), (last, Completed));
    }

    fn add_queue(&mut self, layout: &Layout, queue: &[usize], heads: &[usize]) {
        use Moment::*;
        for pair in queue.windows(2) {
            let (before, after) = (pair[0], pair[1]);
            for moment in [Programmed, WeightsFetched, DataFetched, Completed] {
                self.always((before, moment), (after, moment));
            }
            self.always((heads[before], Consumed), (heads[after], Writes));
            // An engine has one LUT, and BDMA one list of transfers, for both groups of registers.
            let [old, new] = [before, after].map(|index| match &layout.task.operations[index].work {
                Work::Sdp(op, _) => op.lut_index,
                Work::Cdp(op, _) => op.lut_index,
                _ => NO_INDEX,
            });
            if new != NO_INDEX && old != NO_INDEX && old != new {
                self.always((before, Completed), (after, Programmed));
            } else if (new != NO_INDEX && old == NO_INDEX) || layout.engine(after) == Engine::Bdma {
                self.add((before, Completed), (after, Programmed), Wait::Sometimes);
            }
        }
        // An operation takes the group of registers of the one before last.
        queue.windows(3).for_each(|three| self.always((three[0], Completed), (three[2], Programmed)));
        // An engine's reader has a queue of its own, of the operations that need it.
        let reads = |index: &usize| layout.decoded[*index].accesses.iter().any(|access| !access.kind.writes());
        let readers: Vec<_> = queue.iter().copied().filter(reads).collect();
        readers.windows(2).for_each(|pair| self.always((pair[0], Reads), (pair[1], Reads)));
    }

    fn add_links(&mut self, layout: &Layout, complaints: &mut Vec<Error>) -> Result<()> {
        let operations = &layout.task.operations;
        let mut incoming = vec![Vec::new(); operations.len()];
        for (index, operation) in operations.iter().enumerate() {
            let engine = operation.node.op_type;
            let upstream = (engine as u8).checked_sub(1).and_then(|code| Engine::try_from(code).ok());
            let consumers = Engine::ALL.map(Some).into_iter().zip(operation.node.consumers);
            for (expected, Link { index: target, event }) in consumers.chain([(upstream, operation.node.fused_parent)])
            {
                let moment = match event {
                    _ if target == NO_INDEX => continue,
                    Event::Programmed => Moment::Programmed,
                    Event::Enabled => Moment::Enabled,
                    Event::Completed => Moment::Completed,
                    Event::WeightsFetched if engine == Engine::Conv => Moment::WeightsFetched,
                    Event::DataFetched if engine == Engine::Conv => Moment::DataFetched,
                    _ => continue,
                };
                if expected.is_none() || operations.get(target as u16 as usize).map(|to| to.node.op_type) != expected {
                    let (name, expected) = (&layout.decoded[index].name, expected.map_or("such", Engine::name));
                    return Err(Error::input(
                        "nvdla.firmware",
                        format!("{name} links to {target}, which is no {expected} operation"),
                    ));
                }
                incoming[target as usize].push((index, moment));
            }
        }
        let mut starved = Vec::new();
        for (index, links) in incoming.iter().enumerate() {
            let count = usize::from(operations[index].node.dependency_count);
            let message = || {
                format!(
                    "{} has a dependency count of {count}, and {} links to it can fire",
                    layout.decoded[index].name,
                    links.len()
                )
            };
            if count > links.len() {
                starved.push(deadlock(message()));
            } else if count < links.len() {
                complaints.push(Error::input("nvdla.dependency", message()));
            }
            let wait = if count == links.len() { Wait::Always } else { Wait::Sometimes };
            links.iter().for_each(|&from| self.add(from, (index, Moment::Enabled), wait));
        }
        Error::all(starved)
    }

    /// Some operations that wait for one another. `waiting` is not zero for the moments that never came.
    fn cycle(&self, waiting: &[usize]) -> Vec<usize> {
        let mut awaited = vec![0; waiting.len()];
        for (from, edges) in self.0.iter().enumerate().filter(|&(from, _)| waiting[from] > 0) {
            edges.iter().for_each(|&(to, _)| awaited[to] = from);
        }
        let start = waiting.iter().position(|&count| count > 0).unwrap_or(0);
        let inside = (0..waiting.len()).fold(start, |at, _| awaited[at]);
        let around = std::iter::successors(Some(inside), |&at| Some(awaited[at]).filter(|&next| next != inside));
        let mut operations: Vec<_> = around.map(|at| at / MOMENTS).collect();
        operations.sort_unstable();
        operations.dedup();
        operations
    }
}

impl Order {
    pub fn new(layout: &Layout, complaints: &mut Vec<Error>) -> Result<Self> {
        let count = layout.decoded.len();
        let mut graph = Graph(vec![Vec::new(); count * MOMENTS]);
        let (mut heads, mut chain_of) = (vec![0; count], vec![None; count * MOMENTS]);
        for (index, chain) in layout.chains.iter().enumerate() {
            graph.add_chain(chain);
            chain.iter().for_each(|&operation| heads[operation] = chain[0]);
            chain_of[node(chain[0], Moment::Writes)] = Some(index);
        }
        layout.queues.iter().for_each(|queue| graph.add_queue(layout, queue, &heads));
        graph.add_links(layout, complaints)?;

        let mut waiting = vec![0; count * MOMENTS];
        graph.0.iter().flatten().for_each(|&(to, _)| waiting[to] += 1);
        // Where the graph leaves a choice, the list's order decides.
        let mut ready: BinaryHeap<_> = (0..waiting.len()).filter(|&at| waiting[at] == 0).map(Reverse).collect();
        let mut order = Self { chains: Vec::new(), clocks: vec![Clock::default(); count * MOMENTS] };
        while let Some(Reverse(at)) = ready.pop() {
            order.chains.extend(chain_of[at]);
            let clock = order.tick(layout, at);
            for &(to, wait) in &graph.0[at] {
                if wait == Wait::Always {
                    order.clocks[to].join(&clock);
                }
                waiting[to] -= 1;
                if waiting[to] == 0 {
                    ready.push(Reverse(to));
                }
            }
        }
        if waiting.iter().any(|&count| count > 0) {
            let cycle = graph.cycle(&waiting);
            let names: Vec<_> = cycle.iter().take(8).map(|&index| layout.decoded[index].name.as_str()).collect();
            let more = if cycle.len() > names.len() { " and more" } else { "" };
            return Err(deadlock(format!("these wait for one another: {}{more}", names.join(", "))));
        }
        order.check_enabling(layout, complaints);
        Ok(order)
    }

    /// Adds a moment's own event to its clock.
    fn tick(&mut self, layout: &Layout, at: usize) -> Clock {
        let (operation, clock) = (at / MOMENTS, &mut self.clocks[at]);
        let (engine, count) = (layout.engine(operation) as usize, layout.places[operation].saturating_add(1));
        let counter = match at % MOMENTS {
            moment if moment == Moment::Enabled as usize => &mut clock.enabled[engine],
            moment if moment == Moment::DataFetched as usize => &mut clock.data_fetched[engine],
            moment if moment == Moment::Completed as usize => &mut clock.completed[engine],
            moment if moment == Moment::WeightsFetched as usize && engine == Engine::Conv as usize => {
                &mut clock.weights_fetched
            }
            _ => return *clock,
        };
        *counter = count.max(*counter);
        *clock
    }

    pub fn clock(&self, operation: usize, moment: Moment) -> &Clock {
        &self.clocks[node(operation, moment)]
    }

    /// NVIDIA's programming guide has a chain enabled from its end backwards.
    fn check_enabling(&self, layout: &Layout, complaints: &mut Vec<Error>) {
        for pair in layout.chains.iter().flat_map(|chain| chain.windows(2)) {
            if self.clock(pair[0], Moment::Enabled).enabled[layout.engine(pair[1]) as usize] <= layout.places[pair[1]] {
                let [sender, receiver] = [pair[0], pair[1]].map(|index| &layout.decoded[index].name);
                let message = format!("{sender} may start before {receiver}, which takes its result, is enabled");
                complaints.push(Error::input("nvdla.dependency", message));
            }
        }
    }
}
