//! Keeps tensors alive while a stream may still be using them. Their library would otherwise hand the memory out again
//! as soon as the caller dropped them.

use crate::borrowed::Borrowed;

/// The runs with memory not seen before that may be queued without a wait. It bounds the memory that is kept.
const RUNS_AHEAD: usize = 8;

#[derive(Default)]
pub struct Loans {
    held: Vec<Borrowed>,
    runs: usize,
}

impl Loans {
    fn holds(&self, tensor: &Borrowed) -> bool {
        self.held.iter().any(|own| own.address == tensor.address && own.size() >= tensor.size())
    }

    pub fn have_room_for(&self, tensors: &[Borrowed]) -> bool {
        self.runs < RUNS_AHEAD || tensors.iter().all(|tensor| self.holds(tensor))
    }

    /// Takes those whose memory is not held already.
    pub fn keep(&mut self, tensors: &mut Vec<Borrowed>) {
        let new: Vec<_> = tensors.extract_if(.., |tensor| !self.holds(tensor)).collect();
        self.runs += usize::from(!new.is_empty());
        self.held.extend(new);
    }

    /// Only once the stream has passed every run. They are handed over, since freeing them can run any Python code.
    pub fn end(&mut self, ended: &mut Vec<Borrowed>) {
        self.runs = 0;
        ended.append(&mut self.held);
    }
}
