//! The functions, called as C calls them.
#![allow(clippy::undocumented_unsafe_blocks, reason = "each pointer is null or to a local, with its length")]

mod header;
mod misuse;
mod work;

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::path::Path;

use serde_json::Value;
use tenon::{Engine, LoadOptions, Network};

use crate::arguments::{Out, Text};
use crate::builder::*;
use crate::context::*;
use crate::engine::*;
use crate::error::*;
use crate::network::*;
use crate::tensor::Shape;

const ROAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/road/road.onnx");
const PICTURE: [usize; 4] = [1, 3, 32, 64];
const F32: c_int = 1;

fn text(text: &CStr) -> Text<'_> {
    Text::of(text)
}

fn path(path: impl AsRef<Path>) -> CString {
    CString::new(path.as_ref().as_os_str().as_encoded_bytes()).unwrap()
}

fn read(text: *const c_char) -> Option<String> {
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().unwrap().into())
}

fn message(status: &Status) -> String {
    read(tenon_error_message(status.as_deref())).unwrap()
}

#[track_caller]
fn ok(status: Status) {
    assert_eq!((tenon_error_kind(status.as_deref()), message(&status)), (OK, String::new()));
}

#[track_caller]
fn refused(status: Status, words: &str) {
    assert!(
        tenon_error_kind(status.as_deref()) == ERROR_INPUT && message(&status).contains(words),
        "{}",
        message(&status)
    );
}

/// What a call that succeeds writes to its last parameter.
#[track_caller]
fn result<T>(call: impl FnOnce(Out<T>) -> Status) -> T {
    let mut slot = MaybeUninit::uninit();
    ok(call(Some(&mut slot)));
    unsafe { slot.assume_init() }
}

#[track_caller]
fn made<T>(call: impl FnOnce(Out<Option<Box<T>>>) -> Status) -> T {
    *result(call).unwrap()
}

#[track_caller]
fn json(call: impl FnOnce(Out<*mut c_char>) -> Status) -> Value {
    let document = result(call);
    let parsed = read(document).unwrap().parse().unwrap();
    unsafe { crate::tenon_string_free(document) };
    parsed
}

fn options() -> LoadOptions {
    let mut options = made(|out| tenon_options_new(out));
    ok(tenon_options_shape(Some(&mut options), Text::NULL, Some(&Shape::new(&PICTURE))));
    options
}

fn road(options: &LoadOptions) -> Network {
    made(|out| tenon_network_load(text(&path(ROAD)), Some(options), out))
}

fn builder(settings: &[(&CStr, &CStr)]) -> Builder {
    let mut builder = made(|out| tenon_builder_new(out));
    settings.iter().for_each(|(name, value)| ok(tenon_builder_set(Some(&mut builder), text(name), text(value))));
    builder
}

fn build(builder: &Builder, network: &Network) -> Engine {
    made(|out| tenon_engine_build(Some(builder), Some(network), out))
}

fn context(engine: &Engine) -> NamedContext {
    made(|out| tenon_context_new(Some(engine), out))
}
