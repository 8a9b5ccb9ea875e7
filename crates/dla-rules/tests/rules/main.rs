//! The rule table against the figures in NVIDIA's documents, which are written out here and never read from `Limits`.

mod boundaries;
mod buffer;
mod formats;
mod layers;
mod support_matrix;
mod targets;

use tenon_dla_rules::Context;

/// Such as `xavier@7.1`, or `orin int8`.
fn context(text: &str) -> Context {
    let (target, precision) = text.split_once(' ').unwrap_or((text, "fp16"));
    Context::new(target.parse().unwrap(), precision.parse().unwrap())
}
