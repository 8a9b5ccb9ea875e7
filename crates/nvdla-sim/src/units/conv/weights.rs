//! Weights, from the hardware's layout to panels of sixteen kernels.

use super::STEP_CHANNELS;
use crate::memory::{Address, Element, Memory, Size};
use crate::units::tile::LANES;

/// Where a convolution's weights are, and how they lie there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kernels {
    pub at: Address,
    pub element: Element,
    pub count: usize,
    pub size: Size,
    /// The configuration's atomic K and atomic C.
    pub group_kernels: usize,
    pub block_channels: usize,
    /// 2 or 4 where an image's kernel rows are merged ("post-extension"), and otherwise 1.
    pub rows_per_step: usize,
}

/// By panel, then by term in the order of `Conv::runs`. Kernels that only fill a panel are zero.
#[derive(Debug)]
pub struct Weights {
    lanes: Vec<[i16; LANES]>,
    terms: usize,
    pub(super) has_nan: bool,
}

impl Weights {
    pub(super) fn panel(&self, index: usize) -> Option<&[[i16; LANES]]> {
        self.lanes.get(index * self.terms..(index + 1) * self.terms)
    }
}

impl Kernels {
    pub fn terms(&self) -> usize {
        self.size.pixels() * self.size.channels
    }

    pub fn bytes(&self) -> usize {
        self.count * self.terms() * self.element.bytes()
    }

    pub fn unpacked_bytes(&self) -> usize {
        self.count.next_multiple_of(LANES) * self.terms() * size_of::<i16>()
    }

    /// In memory the loops are, outermost first: group of kernels, block of channels, step, kernel, row within the step,
    /// channel. A short group, block or step has no filler.
    pub fn unpack(&self, memory: &Memory) -> Weights {
        let (terms, taps, channels) = (self.terms(), self.size.pixels(), self.size.channels);
        let mut lanes = vec![[0; LANES]; self.count.div_ceil(LANES) * terms];
        let mut bytes = memory.at(self.at);
        let pieces = |total: usize, most| (0..total).step_by(most).map(move |first| first..total.min(first + most));
        for group in pieces(self.count, self.group_kernels) {
            for block in pieces(channels, self.block_channels) {
                let run_start = block.start - block.start % STEP_CHANNELS;
                let run_terms = STEP_CHANNELS.min(channels - run_start);
                for step in pieces(taps, self.rows_per_step) {
                    for (kernel, tap) in group.clone().flat_map(|kernel| step.clone().map(move |tap| (kernel, tap))) {
                        let term = run_start * taps + tap * run_terms + block.start - run_start;
                        let to =
                            lanes[kernel / LANES * terms + term..].iter_mut().map(|term| &mut term[kernel % LANES]);
                        let from;
                        (from, bytes) = bytes.split_at(block.len() * self.element.bytes());
                        match self.element {
                            Element::I8 => to.zip(from).for_each(|(to, &byte)| *to = (byte as i8).into()),
                            _ => to.zip(from.as_chunks().0).for_each(|(to, &pair)| *to = i16::from_le_bytes(pair)),
                        }
                    }
                }
            }
        }
        let has_nan = self.element == Element::F16 && super::exact::has_nan(lanes.as_flattened());
        Weights { lanes, terms, has_nan }
    }
}
