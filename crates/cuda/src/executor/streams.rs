//! Runs on an application's own memory and stream.
#![allow(unsafe_code)]

use std::ffi::c_void;

use tenon_ir::Result;
use tenon_runtime::{Binding, StreamExecutor};

use super::{CudaExecutor, IS_CAPTURED};
use crate::driver::Transfer;

impl StreamExecutor for CudaExecutor {
    unsafe fn enqueue(&mut self, inputs: &[Binding], outputs: &[Binding], stream: *mut c_void) -> Result<()> {
        let (arena, plan) = (&self.arena, self.plan());
        let graph = self.graphs[self.selected].as_ref().expect(IS_CAPTURED);
        let uploads = inputs.iter().flat_map(|&Binding { port, address, bytes }| {
            let room = plan.byte_range(&plan.inputs[port]);
            let copy =
                move |start| Transfer { from: address, to: arena.address(start), bytes: bytes.min(room.end - start) };
            room.step_by(bytes.max(1)).map(copy)
        });
        let downloads = outputs.iter().map(|&Binding { port, address, bytes }| Transfer {
            from: arena.address(plan.address(&plan.outputs[port])),
            to: address,
            bytes,
        });
        // SAFETY: the caller answers for its stream and addresses, and the arena outlives the work on its own stream.
        unsafe { self.stream.lend(stream, &self.handover, uploads, graph, downloads) }
    }

    fn wait(&mut self, outputs: &[usize]) -> Result<()> {
        let plan = &self.program.plans[self.selected].0;
        let wanted =
            plan.outputs.iter().zip(&mut self.outputs).enumerate().filter(|(index, _)| outputs.contains(index));
        let downloads = wanted.map(|(_, (view, host))| {
            (self.arena.address(plan.address(view)), &mut host.bytes_mut()[..plan.byte_range(view).len()])
        });
        self.stream.transfer([], || Ok(()), downloads)
    }
}

impl Drop for CudaExecutor {
    /// A run may still be using the arena.
    fn drop(&mut self) {
        _ = self.wait(&[]);
    }
}
