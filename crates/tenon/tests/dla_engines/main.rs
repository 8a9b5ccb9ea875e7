//! Engines with parts on a simulated DLA, through the public API.

mod boards;
mod files;
mod models;
mod placement;
mod precisions;
