//! What a device provides to run on an application's own memory and stream.
#![allow(unsafe_code)]

use std::ffi::c_void;

use tenon_ir::Result;

/// An application's memory for a port of the selected plan. It is smaller than the port if the batch is padded.
#[derive(Clone, Copy)]
pub struct Binding {
    pub port: usize,
    pub address: u64,
    pub bytes: usize,
}

pub trait StreamExecutor {
    /// Whether a capture of the application's keeps this stream from taking a run.
    ///
    /// # Safety
    /// The stream must be null or live.
    unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool>;

    /// Puts the run on `stream`, after the executor's earlier work and before its later work. Memory that kernels cannot
    /// use as it lies is copied to or from the arena, and a smaller input is repeated to fill its port.
    ///
    /// # Safety
    /// The stream and the memory must be valid, and the memory left alone, until the stream has passed the run.
    unsafe fn enqueue(&mut self, inputs: &[Binding], outputs: &[Binding], stream: *mut c_void) -> Result<()>;

    /// Waits for that run, and fetches these outputs for [`crate::Executor::output`].
    fn wait(&mut self, outputs: &[usize]) -> Result<()>;
}
