//! From what C passes to what Rust takes, and results back.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::null_mut;

use serde_json::Value;
use tenon::{Error, Result};

/// Where a result goes. C need not have initialised it.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn bad_argument(message: String) -> Error {
    Error::input("c.argument", message).help("see the function's comment in tenon.h")
}

pub fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| bad_argument(format!("the argument `{name}` is null")))
}

/// For a result that the caller may not want.
pub fn offer<T>(out: Out<'_, T>, value: T) {
    if let Some(out) = out {
        out.write(value);
    }
}

/// Hands the caller what `make` gives, or null if it fails.
pub fn create<T>(out: Out<'_, Option<Box<T>>>, name: &str, make: impl FnOnce() -> Result<T>) -> Result<()> {
    let slot = required(out, name)?.write(None);
    *slot = Some(Box::new(make()?));
    Ok(())
}

/// As [`create`], for a text that `tenon_string_free` takes back.
pub fn create_json(out: Out<'_, *mut c_char>, make: impl FnOnce() -> Result<Value>) -> Result<()> {
    let slot = required(out, "json")?.write(null_mut());
    *slot = c_string(&make()?.to_string()).into_raw();
    Ok(())
}

/// A name in a model can hold a zero byte, which would cut C's string short.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// A `const char *` that is null or, by the header's rules, a string that lasts for the call. Only C can make one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: see the type.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub fn optional(self, name: &str) -> Result<Option<&'a str>> {
        let decoded = self.bytes().map(str::from_utf8).transpose();
        decoded.map_err(|_| bad_argument(format!("the argument `{name}` is not UTF-8")))
    }

    pub fn get(self, name: &str) -> Result<&'a str> {
        required(self.optional(name)?, name)
    }

    pub fn optional_path(self, name: &str) -> Result<Option<&'a Path>> {
        if self.bytes().is_some_and(<[u8]>::is_empty) {
            return Err(bad_argument(format!("the path `{name}` is empty")));
        }
        #[cfg(unix)]
        let path = self.bytes().map(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes);
        #[cfg(not(unix))]
        let path = self.optional(name)?;
        Ok(path.map(Path::new))
    }

    pub fn path(self, name: &str) -> Result<&'a Path> {
        required(self.optional_path(name)?, name)
    }
}

#[cfg(test)]
impl<'a> Text<'a> {
    pub const NULL: Self = Self(std::ptr::null(), PhantomData);

    pub fn of(text: &'a CStr) -> Self {
        Self(text.as_ptr(), PhantomData)
    }
}

/// # Safety
/// `start` is null, or has `count` elements that nothing changes meanwhile.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    check_array(start, count, name)?;
    // SAFETY: the caller's promise, and the check.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } })
}

/// # Safety
/// `start` is null, or has room for `count` elements that nothing else uses meanwhile.
pub unsafe fn room<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [MaybeUninit<T>]> {
    check_array(start, count, name)?;
    // SAFETY: the caller's promise, and the check.
    Ok(if count == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start.cast(), count) } })
}

/// An empty array may be null, as an empty `std::vector` gives it.
fn check_array<T>(start: *const T, count: usize, name: &str) -> Result<()> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(bad_argument(format!("the size of `{name}`, {count}, is more than memory can hold")));
    }
    required((count == 0 || !start.is_null()).then_some(()), name)
}

/// Fails where `to_vec` would end the process.
pub fn copied(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len())
        .map_err(|_| bad_argument(format!("there is no memory for a copy of {} bytes", bytes.len())))?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}
