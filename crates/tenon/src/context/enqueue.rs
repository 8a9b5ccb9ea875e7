//! Runs a GPU engine on an application's own CUDA memory and stream.
#![allow(unsafe_code)]

use std::ffi::c_void;

use tenon_ir::{Error, OutputRole, Result, count, results};
use tenon_runtime::{Binding, StreamExecutor};

use super::{Context, Runner};
use crate::{Port, ShapeSet};

impl Context {
    /// Puts a run on a CUDA stream, and returns without waiting. No tensor passes through the context's host memory.
    ///
    /// `shapes` is one of [`crate::EngineInfo::shapes`]. `inputs` and `outputs` have an address for each of its ports,
    /// in their order: row-major memory on the GPU, or pinned on the host. `stream` is a `CUstream` or `cudaStream_t`.
    /// Kernels use a tensor where it lies if that is on the GPU, aligned to 16 bytes, and its batch is not padded.
    /// Otherwise it is copied on the stream, as is an output that overlaps an input.
    ///
    /// A context's runs take turns even on different streams, so use several contexts to overlap them.
    ///
    /// Afterwards the context's own inputs are unset, and it has no outputs. A stream in a capture is refused.
    ///
    /// # Safety
    /// `stream` must be null, or a live stream of the device's primary context. Each address must have room for its
    /// port, and until the stream has passed the run, nothing else may write to an input, or use or free an output, or
    /// free an input.
    pub unsafe fn enqueue(
        &mut self,
        shapes: &ShapeSet,
        inputs: &[u64],
        outputs: &[u64],
        stream: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller makes the same promise.
        if unsafe { self.stream_executor()?.is_capturing(stream) }? {
            return Err(Error::input("cuda.stream", "the stream is being captured")
                .help("enqueue outside the capture; a run is one CUDA graph already"));
        }
        let engine = self.engine.clone();
        let set = engine.info().shapes.iter().position(|own| own == shapes).ok_or_else(|| {
            Error::input("input.shape", "the engine does not hold these shapes")
                .help("give one of `EngineInfo::shapes`")
        })?;
        let results = engine.graph(shapes.variant).results().map(|(index, _)| index);
        let (inputs, outputs) =
            (bind("input", &shapes.inputs, 0.., inputs)?, bind("output", &shapes.outputs, results, outputs)?);
        self.inputs_set.clear();
        self.change_shapes(set)?;
        // SAFETY: the caller makes the same promises, and each binding has its port's size.
        unsafe { self.stream_executor()?.enqueue(&inputs, &outputs, stream) }?;
        self.is_enqueued = true;
        Ok(())
    }

    /// Waits for the last [`Self::enqueue`], and returns the shape of each output, which is below its bound if it depends
    /// on the data. Only this tells of inputs that the network forbids, such as an index out of range.
    pub fn wait(&mut self) -> Result<Vec<Vec<usize>>> {
        if !self.is_enqueued {
            return Err(Error::input("output.missing", "the last run was not enqueued").help("call `enqueue` first"));
        }
        let engine = self.engine.clone();
        let graph = engine.graph(self.shapes().variant);
        let hidden: Vec<_> =
            (0..graph.outputs.len()).filter(|&i| graph.outputs[i].role != OutputRole::Result).collect();
        self.stream_executor()?.wait(&hidden)?;
        results::check(graph, |index| self.raw_output(index))?;
        let shape = |(port, (index, _)): (&Port, _)| match self.shapes().padded_to {
            Some(_) => port.shape.clone(),
            None => results::counted_shape(graph, index, |index| self.raw_output(index)),
        };
        Ok(self.shapes().outputs.iter().zip(graph.results()).map(shape).collect())
    }

    fn stream_executor(&mut self) -> Result<&mut dyn StreamExecutor> {
        let executor = if let Runner::Planned(executor) = &mut self.runner { executor.streams() } else { None };
        executor.ok_or_else(|| {
            let message = format!("an engine for the {} device cannot run on a CUDA stream", self.engine.info().device);
            Error::input("option", message).help("use `run`, or build the engine for the GPU")
        })
    }
}

/// `positions` has each port's place in the plan.
fn bind(role: &str, ports: &[Port], positions: impl Iterator<Item = usize>, addresses: &[u64]) -> Result<Vec<Binding>> {
    let refuse =
        |message| Error::input("address", message).help(format!("give an address for each {role}, in their order"));
    if addresses.len() != ports.len() {
        return Err(refuse(format!("the engine has {}, but was given {}", count(ports.len(), role), addresses.len())));
    }
    let binding = |((own, port), &address): ((&Port, usize), &u64)| match own.bytes() {
        1.. if address == 0 => Err(refuse(format!("the address of the {role} `{}` is null", own.name))),
        bytes => Ok(Binding { port, address, bytes }),
    };
    ports.iter().zip(positions).zip(addresses).map(binding).collect()
}
