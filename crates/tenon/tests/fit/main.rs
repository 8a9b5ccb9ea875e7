//! `Network::fit`, judged by loading the files that it writes.

mod harness;
mod random;
mod rewrites;
mod split;
