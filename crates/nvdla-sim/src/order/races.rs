//! Finds reads and writes of the same atom that nothing orders.
//!
//! Each atom of a memory entry that the task writes remembers its last writer, and the last reader since on each engine.
//! Earlier readers need no record, as an engine reads in order. So strided cubes that interleave are told apart exactly.

use std::collections::HashSet;

use tenon_ir::Error;
use tenon_loadable::Engine;

use super::Layout;
use super::moments::{Moment, Order};
use crate::decode::{Access, Kind};
use crate::memory::{Repeat, Span};

/// The readers' slots are the engines' codes, and one more for the fetch of weights.
const WEIGHTS: usize = 6;
const WRITER: usize = 7;
/// One broken link can leave a great many pairs unordered, and the first few tell the story.
const MOST_RACES: usize = 32;

/// Operations, counted from 1 so that zero is nobody.
type Shadow = [u16; 8];

struct Finder<'a> {
    layout: &'a Layout<'a>,
    order: &'a Order,
    /// When each operation runs.
    turns: Vec<usize>,
    reported: HashSet<(usize, usize)>,
    complaints: &'a mut Vec<Error>,
}

pub fn check(layout: &Layout, order: &Order, atom: usize, complaints: &mut Vec<Error>) {
    let mut shadows: Vec<Vec<Shadow>> = Vec::new();
    let mut lengths: Vec<usize> = Vec::new();
    for access in layout.decoded.iter().flat_map(|operation| &operation.accesses).filter(|access| access.kind.writes())
    {
        let entry = access.span.at.entry;
        lengths.resize(lengths.len().max(entry + 1), 0);
        lengths[entry] = lengths[entry].max((access.span.at.offset + access.span.extent()).div_ceil(atom));
    }
    shadows.extend(lengths.iter().map(|&length| vec![[0; 8]; length]));
    let mut finder =
        Finder { layout, order, turns: vec![0; layout.decoded.len()], reported: HashSet::new(), complaints };
    for (turn, chain) in order.chains.iter().map(|&chain| &layout.chains[chain]).enumerate() {
        chain.iter().for_each(|&operation| finder.turns[operation] = turn);
        let accesses =
            chain.iter().flat_map(|&index| layout.decoded[index].accesses.iter().map(move |access| (index, access)));
        let (writes, reads): (Vec<_>, Vec<_>) = accesses.partition(|(_, access)| access.kind.writes());
        for (operation, access) in reads.into_iter().chain(writes) {
            if let Some(shadow) = shadows.get_mut(access.span.at.entry).filter(|shadow| !shadow.is_empty()) {
                finder.visit(operation, chain[0], access, shadow, atom);
            }
        }
    }
}

impl Finder<'_> {
    fn visit(&mut self, operation: usize, head: usize, access: &Access, shadow: &mut [Shadow], atom: usize) {
        let distinct = |repeat: Repeat| if repeat.stride == 0 { Repeat::ONCE } else { repeat };
        let span = Span { lines: distinct(access.span.lines), surfaces: distinct(access.span.surfaces), ..access.span };
        let mark = operation as u16 + 1;
        // Neighbours nearly always have the same history, which needs judging once.
        let mut judged: Shadow = [0; 8];
        for start in span.line_starts().map(|start| span.at.offset + start) {
            let atoms = start / atom..(start + span.line_bytes).div_ceil(atom).min(shadow.len());
            for index in atoms {
                let history = &mut shadow[index];
                if *history != judged {
                    judged = *history;
                    self.judge(operation, head, access, judged, index * atom);
                }
                match access.kind {
                    Kind::Read => history[self.layout.engine(operation) as usize] = mark,
                    Kind::ReadWeights => history[WEIGHTS] = mark,
                    Kind::ReadInPlace | Kind::Reuse { .. } => {}
                    Kind::Write => *history = [0, 0, 0, 0, 0, 0, 0, mark],
                }
            }
        }
    }

    fn judge(&mut self, operation: usize, head: usize, access: &Access, history: Shadow, byte: usize) {
        let (layout, writes) = (self.layout, access.kind.writes());
        let clock =
            if writes { self.order.clock(head, Moment::Writes) } else { self.order.clock(operation, Moment::Reads) };
        for (slot, other) in
            history.into_iter().enumerate().filter_map(|(slot, mark)| Some((slot, usize::from(mark).checked_sub(1)?)))
        {
            let (engine, place) = (layout.engine(other), layout.places[other]);
            let is_safe = match (slot, access.kind) {
                (WRITER, Kind::Reuse { fetched_by }) => self.turns[other] < self.turns[fetched_by],
                (WRITER, Kind::Write) if other == operation => engine == Engine::Bdma,
                // One engine's writes arrive in order.
                (WRITER, Kind::Write) if engine == layout.engine(operation) => true,
                (WRITER, _) => place < clock.completed[engine as usize],
                (WEIGHTS, Kind::Write) => place < clock.weights_fetched,
                (_, Kind::Write) => place < clock.data_fetched[engine as usize],
                _ => true,
            };
            if !is_safe && self.reported.len() < MOST_RACES && self.reported.insert((operation, other)) {
                let [name, other] = [operation, other].map(|index| &layout.decoded[index].name);
                let (role, at) = (access.role, format!("byte {byte} of memory entry {}", access.span.at.entry));
                self.complaints.push(match (access.kind, slot) {
                    (Kind::Reuse { .. }, _) => Error::input(
                        "nvdla.reuse",
                        format!("{name} reuses its {role}, though {other} has since changed {at}"),
                    ),
                    (Kind::Write, WRITER) => race(format!("{name} may write {at} before {other} has written it")),
                    (Kind::Write, _) => race(format!("{name} may write {at} before {other} has read it")),
                    _ => race(format!("{name} may read its {role}, at {at}, before {other} has written it")),
                });
            }
        }
    }
}

fn race(message: String) -> Error {
    Error::input("nvdla.race", message)
}
