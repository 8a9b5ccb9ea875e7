//! BDMA: strided copies.

use crate::memory::{Memory, Span};

#[derive(Clone, Debug)]
pub struct Bdma {
    /// Sources and destinations, which differ only in their strides.
    pub transfers: Vec<(Span, Span)>,
}

impl Bdma {
    pub fn run(&self, memory: &mut Memory) {
        for &(source, destination) in &self.transfers {
            let from = memory.at(source.at);
            let mut bytes = Vec::with_capacity(source.bytes());
            source.line_starts().for_each(|start| bytes.extend_from_slice(&from[start..][..source.line_bytes]));
            scatter(&bytes, destination, memory);
        }
    }
}

pub(super) fn scatter(bytes: &[u8], destination: Span, memory: &mut Memory) {
    let to = memory.at_mut(destination.at);
    for (line, start) in bytes.chunks(destination.line_bytes).zip(destination.line_starts()) {
        to[start..][..line.len()].copy_from_slice(line);
    }
}
