//! Bad input ends with a result or a cause: never a panic, an abort, a hang or a runaway allocation.
//!
//! Each target tries a few hundred seeded mutants. `docs/limits.md` says how to run one for longer, and to replay a file.

mod campaign;
mod extremes;
mod forms;
mod mutation;
mod notation;
mod seeds;
mod targets;
mod worker;
