//! Runs on an application's own memory and stream.
#![allow(unsafe_code)]

use std::ffi::c_void;

use tenon_ir::Result;
use tenon_runtime::{Binding, StreamExecutor, View};

use super::{CudaExecutor, IS_RECORDED};
use crate::driver::{Graph, Transfer};

/// The widest load or store of any kernel, in bytes.
const ALIGNMENT: u64 = 16;

/// A plan's graph, whose kernels can be pointed at other memory.
pub(super) struct BoundGraph {
    graph: Graph,
    /// Where they find each buffer now.
    places: Vec<u64>,
}

fn overlap(a: &Binding, b: &Binding) -> bool {
    if a.address < b.address { b.address - a.address < a.bytes as u64 } else { a.address - b.address < b.bytes as u64 }
}

impl CudaExecutor {
    /// Whether kernels can use the memory as it lies. They would read the host's many times over a slow bus.
    fn can_use(&self, binding: &Binding, port: &View) -> bool {
        binding.bytes == self.plan().byte_range(port).len()
            && binding.address.is_multiple_of(ALIGNMENT)
            && self.program.gpu.holds(binding.address)
    }

    /// Where each of the plan's buffers starts in the arena.
    fn own_places(&self) -> Vec<u64> {
        self.plan().buffers.iter().map(|buffer| self.arena.address(buffer.start)).collect()
    }

    /// Changes only the launches whose buffers have moved, which is far quicker than recording them all again.
    fn moved_to(&self, bound: Option<BoundGraph>, places: Vec<u64>) -> Result<BoundGraph> {
        let recorded = self.graphs[self.selected].as_ref().expect(IS_RECORDED);
        let bound = match bound {
            Some(bound) => bound,
            None => BoundGraph { graph: recorded.template.instantiate()?, places: self.own_places() },
        };
        for &(step, node) in &recorded.port_nodes {
            if self.plan().steps[step].views().any(|view| places[view.buffer] != bound.places[view.buffer]) {
                let (loaded, arguments) = self.program.call(self.selected, step, |buffer| places[buffer], false);
                // SAFETY: the node is this step's in the graph's template, which `recorded` keeps.
                unsafe { bound.graph.change(node, &loaded.kernel, loaded.size, arguments) }?;
            }
        }
        Ok(BoundGraph { places, ..bound })
    }
}

impl StreamExecutor for CudaExecutor {
    unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        // SAFETY: the caller makes the same promise.
        unsafe { self.program.gpu.is_capturing(stream) }
    }

    unsafe fn enqueue(&mut self, inputs: &[Binding], outputs: &[Binding], stream: *mut c_void) -> Result<()> {
        let _bound = self.program.gpu.bind()?;
        let (arena, plan, mut places) = (&self.arena, self.plan(), self.own_places());
        let (mut uploads, mut downloads) = (Vec::new(), Vec::new());
        for binding @ &Binding { port, address, bytes } in inputs {
            let (view, room) = (&plan.inputs[port], plan.byte_range(&plan.inputs[port]));
            if self.can_use(binding, view) {
                places[view.buffer] = address;
            } else {
                let copy =
                    |start| Transfer { from: address, to: arena.address(start), bytes: bytes.min(room.end - start) };
                uploads.extend(room.clone().step_by(bytes.max(1)).map(copy));
            }
        }
        for binding @ &Binding { port, address, bytes } in outputs {
            let view = &plan.outputs[port];
            // An output may take the place of an input, which must last until its last reader has run.
            if self.can_use(binding, view) && !inputs.iter().any(|input| overlap(input, binding)) {
                places[view.buffer] = address;
            } else {
                downloads.push(Transfer { from: arena.address(plan.address(view)), to: address, bytes });
            }
        }
        // A graph that a failure leaves half changed is dropped.
        let bound = self.graphs[self.selected].as_mut().expect(IS_RECORDED).bound.take();
        let bound = self.moved_to(bound, places)?;
        let graph = &self.graphs[self.selected].as_mut().expect(IS_RECORDED).bound.insert(bound).graph;
        // SAFETY: the caller answers for its stream and addresses, and the arena outlives the work on its own stream.
        unsafe { self.stream.lend(stream, &self.handover, uploads.into_iter(), graph, downloads.into_iter()) }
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
