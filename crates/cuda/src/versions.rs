//! What the driver and the compiler on this machine say of themselves.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;

use cudarc::driver::sys::{self, CUresult};
use tenon_ir::Result;

use crate::arch::Arch;
use crate::driver::Gpu;
use crate::nvrtc::Nvrtc;

/// The newest CUDA that the driver supports, such as `12.4`. `None` if there is no driver.
pub fn driver_version() -> Option<String> {
    let mut version = 0;
    // SAFETY: the library is checked to be present, this call needs no `cuInit`, and the pointer is to a local.
    let found = unsafe { sys::is_culib_present() && sys::cuDriverGetVersion(&mut version) == CUresult::CUDA_SUCCESS };
    found.then(|| format!("{}.{}", version / 1000, version % 1000 / 10))
}

/// The name of the GPU that engines run on.
pub fn device_name() -> Option<String> {
    Gpu::get().ok()?;
    let (mut device, mut name) = (0, [0u8; 256]);
    // SAFETY: the driver has been started, and the buffer has the length that is given.
    unsafe {
        sys::cuDeviceGet(&mut device, 0).result().ok()?;
        sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device).result().ok()?;
    }
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

/// The release of the NVRTC that a build for `arch` would use. It is read from the head of a compiled kernel, which
/// also shows that the installation is whole.
pub fn nvrtc_version(arch: &str, given: Option<&Path>) -> Result<String> {
    let identity = Nvrtc::find(given, Arch::parse(arch)?)?.identity()?;
    let release = identity.split_once(", release ").and_then(|(_, rest)| rest.split([',', '\n']).next());
    Ok(release.unwrap_or("unknown").into())
}
