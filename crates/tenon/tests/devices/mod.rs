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

/// The GPU's architecture, or `None` after saying that `what` is skipped.
pub fn gpu(what: &str) -> Option<String> {
    tenon_cuda::device_arch().inspect_err(|cause| skip("gpu", what, cause)).ok()
}

/// One for each device and precision.
pub fn builders() -> Vec<Builder> {
    let gpu = gpu("the GPU part of a test").map(|_| Device::Cuda);
    let both =
        |device| [Precision::Fp32, Precision::Fp16].map(|precision| Builder::new().device(device).precision(precision));
    [Device::Cpu].into_iter().chain(gpu).flat_map(both).chain([Builder::new().device(Device::Reference)]).collect()
}
