//! The two promises of `docs/formats.md`: programs keep working, and stored files keep opening.
//!
//! The records are in `tests/promises`. With `TENON_RECORD=1`, these tests add what is new to them, and change nothing
//! that is there.

#[path = "../../../tenon/tests/devices/mod.rs"]
mod devices;
#[path = "../../../../tests/promises/0.1.0/program.rs"]
mod program_0_1_0;
#[path = "../cli/sandbox.rs"]
#[allow(dead_code, reason = "the other test program uses the rest")]
mod sandbox;
mod stored;
mod surface;

use std::path::{Path, PathBuf};

const RECORD: &str = "TENON_RECORD=1 cargo test --test promises";

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn is_recording() -> bool {
    std::env::var_os("TENON_RECORD").is_some()
}
