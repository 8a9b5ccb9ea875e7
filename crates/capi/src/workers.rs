//! Threads for long work, which end with the call.

use rayon::{ThreadBuilder, ThreadPoolBuilder};
use tenon::{Error, Result};

/// That of a usual main thread, on which the same work is tested.
const STACK_BYTES: usize = 8 << 20;

/// Rayon's global threads would outlive every object, and so break a program that forks or unloads the library.
pub fn with_workers<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).thread_name(|index| format!("tenon-work-{index}"));
    pool.build_scoped(ThreadBuilder::run, |pool| pool.install(work))
        .map_err(|cause| Error::device("cpu.threads", format!("threads cannot be started: {cause}")))?
}
