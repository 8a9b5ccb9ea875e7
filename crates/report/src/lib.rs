//! Turns a check, a fit, a benchmark or a comparison into one HTML page that needs nothing beside it.
//!
//! Each function here fills a [`Page`] with plain data, which the scripts in `assets` draw.

mod bench;
mod check;
mod compare;
mod fit;
mod html;
mod page;
mod parts;
mod pictures;
mod view;
pub mod words;

pub use bench::{StepTime, Timings, bench, bench_loadable};
pub use check::{check, check_compiled};
pub use compare::{Run, compare};
pub use fit::fit;
pub use page::Page;
