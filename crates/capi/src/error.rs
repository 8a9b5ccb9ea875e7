//! Errors as C sees them, and the guard that keeps a panic from reaching it.

use std::any::Any;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null;

use tenon::{Error, ErrorKind, Result};

use crate::arguments::c_string;

pub const OK: c_int = 0;
pub const ERROR_INPUT: c_int = 1;
pub const ERROR_DEVICE: c_int = 2;
pub const ERROR_MISMATCH: c_int = 3;
pub const ERROR_UNFIT: c_int = 4;
pub const ERROR_INTERNAL: c_int = 5;

/// What a function that can fail returns.
pub type Status = Option<Box<Failure>>;

#[repr(C)]
pub struct Diagnostic {
    pub code: *const c_char,
    pub message: *const c_char,
    pub file: *const c_char,
    pub layer: *const c_char,
    pub help: *const c_char,
}

pub struct Failure {
    kind: c_int,
    message: CString,
    diagnostics: Vec<Diagnostic>,
    /// What the diagnostics point to.
    _texts: Vec<CString>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let mut texts = Vec::new();
        let mut keep = |text: Option<&str>| {
            let Some(text) = text else { return null() };
            texts.push(c_string(text));
            texts[texts.len() - 1].as_ptr()
        };
        let diagnostics = Vec::from_iter(error.diagnostics().iter().map(|found| Diagnostic {
            code: keep(Some(found.code)),
            message: keep(Some(&found.message)),
            file: keep(found.file.as_ref().map(|path| path.to_string_lossy()).as_deref()),
            layer: keep(found.layer.as_deref()),
            help: keep(found.help.as_deref()),
        }));
        let kind = match error.kind() {
            ErrorKind::Input => ERROR_INPUT,
            ErrorKind::Device => ERROR_DEVICE,
            ErrorKind::Mismatch => ERROR_MISMATCH,
            ErrorKind::Unfit => ERROR_UNFIT,
            _ => ERROR_INTERNAL,
        };
        Self { kind, message: c_string(&error.to_string()), diagnostics, _texts: texts }
    }
}

/// The body of every function that can fail. After a panic, the header tells the caller to free what was in use.
pub fn guard(work: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(Error::internal(describe(&*panic))));
    outcome.err().map(|error| Box::new(error.into()))
}

/// The body of every function that frees, which has no way to report a panic.
pub fn free<T>(object: Option<Box<T>>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(object)));
}

fn describe(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("stopped")
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_error_kind(error: Option<&Failure>) -> c_int {
    error.map_or(OK, |error| error.kind)
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_error_message(error: Option<&Failure>) -> *const c_char {
    error.map_or(c"", |error| &error.message).as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_error_diagnostic(error: Option<&Failure>, index: usize) -> Option<&Diagnostic> {
    error.and_then(|error| error.diagnostics.get(index))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_error_free(error: Option<Box<Failure>>) {
    free(error);
}
