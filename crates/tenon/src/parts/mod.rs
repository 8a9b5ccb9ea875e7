//! An engine that is partly on a DLA: a chain of loadables, and of engines for the layers between them.

mod options;

pub(crate) use options::DlaOptions;
