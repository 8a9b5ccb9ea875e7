//! The devices that a test can use here. `TENON_TEST_REQUIRE` may list `nvrtc`, `gpu` and `hopper`, whose absence is
//! then a failure instead of a skip.
#![allow(dead_code, reason = "each test program uses a part")]

use std::io::Write;

use tenon::{Builder, Device, Error, Precision};

#[expect(clippy::explicit_write, reason = "the test harness hides what `eprintln` prints")]
pub fn skip(need: &str, what: &str, cause: &Error) {
    assert!(!std::env::var("TENON_TEST_REQUIRE").is_ok_and(|required| required.contains(need)), "{cause}");
    // Past the test runner's capture, so that it is seen.
    writeln!(std::io::stderr(), "SKIPPED {what}: {}", cause.diagnostics()[0].message).unwrap();
}

/// One for each device and precision.
pub fn builders() -> Vec<Builder> {
    let mut devices = vec![Device::Cpu];
    match tenon_cuda::device_arch() {
        Ok(_) => devices.push(Device::Cuda),
        Err(cause) => skip("gpu", "the GPU part of a test", &cause),
    }
    let both =
        |device| [Precision::Fp32, Precision::Fp16].map(|precision| Builder::new().device(device).precision(precision));
    devices.into_iter().flat_map(both).chain([Builder::new().device(Device::Reference)]).collect()
}
