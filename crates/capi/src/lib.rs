//! The C interface. `include/tenon.h` documents it, and its rules are the safety contract of every function here.
//!
//! A pointer to one object arrives as an `Option` of a reference or a box, which has the same ABI and makes null a
//! value to handle. Only strings and arrays are raw pointers.
#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "the header has the contract")]

mod arguments;
mod builder;
mod context;
mod dla;
mod engine;
mod error;
mod network;
mod streams;
mod tensor;
#[cfg(test)]
mod tests;
mod workers;

use std::ffi::{CString, c_char};

#[unsafe(no_mangle)]
pub extern "C" fn tenon_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_string_free(text: *mut c_char) {
    if !text.is_null() {
        // SAFETY: it came from `create_json`, and is freed once.
        drop(unsafe { CString::from_raw(text) });
    }
}
