//! `tenon._native`, the private module under the Python package in `python/tenon`, which has the public names and their
//! documentation. `_native.pyi` there gives this module's types.

mod arrays;
mod borrowed;
mod context;
mod dlpack;
mod engine;
mod error;
mod loans;
mod network;
mod reports;
mod settings;
mod tensors;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::context::Context;
    #[pymodule_export]
    use crate::engine::{Engine, build, load};
    #[pymodule_export]
    use crate::network::{Calibrator, Network, load_scales, save_scales};
    #[pymodule_export]
    use crate::reports::{Fit, check, compare};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The `tenon` command. Returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tenon_cli::main(&arguments))
    }
}
