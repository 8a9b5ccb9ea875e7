//! `Network::fit`, judged by loading the files that it writes.

mod graphs;
mod harness;
mod numbers;
mod random;
mod rewrites;
mod split;
