//! Engines with parts on a simulated DLA, through the public API.

mod boards;
#[path = "../devices/mod.rs"]
mod devices;
mod files;
mod models;
mod placement;
mod precisions;
