//! Work without the GIL, and its errors as Python's exceptions.

use std::panic::{self, AssertUnwindSafe};

use pyo3::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};
use tenon::{Error, ErrorKind};

/// That of a usual main thread, on which the same work is tested.
const STACK_BYTES: usize = 8 << 20;

pub type Outcome<T> = Result<T, Failure>;

pub enum Failure {
    Tenon(Error),
    Python(PyErr),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Tenon(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Tenon(error) => Python::attach(|py| exception(py, &error).map_or_else(|it| it, Self::from_value)),
            Failure::Python(error) => error,
        }
    }
}

fn exception<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let class = match error.kind() {
        ErrorKind::Input => "InputError",
        ErrorKind::Device => "DeviceError",
        ErrorKind::Mismatch => "MismatchError",
        ErrorKind::Unfit => "UnfitError",
        _ => "InternalError",
    };
    let module = py.import("tenon._errors")?;
    let diagnostic = |it: &tenon::Diagnostic| {
        module.call_method1("Diagnostic", (it.code, &it.message, it.file.as_deref(), &it.layer, &it.help))
    };
    module.call_method1(class, (error.diagnostics().iter().map(diagnostic).collect::<PyResult<Vec<_>>>()?,))
}

/// Lets other Python threads go on. A panic becomes an error, since PyO3's exception escapes `except Exception`.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> tenon::Result<T> + Send) -> Outcome<T> {
    let result = py.detach(|| panic::catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|fault| {
        let text = fault.downcast_ref::<String>().map(String::as_str).or(fault.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("stopped")))
    });
    Ok(result?)
}

/// On threads that end with the call. Rayon's global ones would be missing in a child of `multiprocessing`, which
/// would then wait for ever.
pub fn with_workers<T: Send>(work: impl FnOnce() -> tenon::Result<T> + Send) -> tenon::Result<T> {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|index| format!("tenon-work-{index}"));
    pool.build_scoped(ThreadBuilder::run, |pool| pool.install(work))
        .map_err(|cause| Error::device("cpu.threads", format!("threads cannot be started: {cause}")))?
}

pub fn long_work<T: Send>(py: Python<'_>, work: impl FnOnce() -> tenon::Result<T> + Send) -> Outcome<T> {
    detached(py, || with_workers(work))
}
