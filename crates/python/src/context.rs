//! Runs an engine, on the host's memory or the GPU's.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice, PyTuple};
use tenon::{Device, Engine, Error, ErrorKind, Port, Result, ShapeSet};

use crate::arrays;
use crate::borrowed::{Borrowed, Place};
use crate::error::{Outcome, detached, with_workers};
use crate::loans::Loans;
use crate::tensors::{self, Role};

/// On which a run that waits is put.
const DEFAULT_STREAM: usize = 0;

struct State {
    /// It comes first, since dropping it waits for the runs that use the loans.
    inner: tenon::Context,
    loans: Loans,
}

impl State {
    /// Gives each output's shape, and its bytes if there is no place for them.
    fn run(&mut self, shapes: &ShapeSet, inputs: &[Borrowed], out: &[Borrowed]) -> Result<Vec<(Vec<usize>, Vec<u8>)>> {
        let context = &mut self.inner;
        context.set_shapes(&Vec::from_iter(inputs.iter().map(|input| &input.shape[..])))?;
        for (port, input) in shapes.inputs.iter().zip(inputs) {
            context.set_input_bytes(&port.name, input.dtype, &input.shape, input.bytes())?;
        }
        context.run()?;
        let take = |(index, Port { name, shape: bound, .. }): (usize, &Port)| {
            let (shape, whole) = (context.output_shape(name)?, context.output_bytes(name)?);
            let bytes = match out.get(index) {
                Some(place) => {
                    place.fill(whole);
                    Vec::new()
                }
                None if shape == *bound => whole.to_vec(),
                None => context.output(name)?.bytes().to_vec(),
            };
            Ok((shape, bytes))
        };
        shapes.outputs.iter().enumerate().map(take).collect()
    }

    /// `tensors` has the inputs and then the outputs. Afterwards it has those that need not be kept.
    fn enqueue(&mut self, shapes: &ShapeSet, tensors: &mut Vec<Borrowed>, stream: usize) -> Result<()> {
        let (addresses, mut ended) = (Vec::from_iter(tensors.iter().map(|it| it.address as u64)), Vec::new());
        if !self.loans.have_room_for(tensors) {
            // Faults in the data of a run that nobody waits for are not reported.
            self.wait(&mut ended).err().filter(|error| error.kind() != ErrorKind::Input).map_or(Ok(()), Err)?;
        }
        let (inputs, outputs) = addresses.split_at(shapes.inputs.len());
        // SAFETY: each tensor has its port's size, its producer has ordered `stream` after its own work, and the loans
        // keep it alive. The caller answers for the stream's handle, as with every CUDA library for Python.
        let queued = unsafe { self.inner.enqueue(shapes, inputs, outputs, ptr::with_exposed_provenance_mut(stream)) };
        // A failure may leave a part of the work on the stream.
        self.loans.keep(tensors);
        tensors.append(&mut ended);
        queued
    }

    fn wait(&mut self, ended: &mut Vec<Borrowed>) -> Result<Vec<Vec<usize>>> {
        let shapes = self.inner.wait();
        let is_about_data =
            |error: &Error| error.kind() == ErrorKind::Input && error.diagnostics()[0].code != "output.missing";
        if shapes.as_ref().err().is_none_or(is_about_data) {
            self.loans.end(ended);
        }
        shapes
    }
}

#[pyclass(frozen, module = "tenon._native")]
pub struct Context {
    engine: Engine,
    /// Locked only without the GIL, and never while waiting for it.
    state: Mutex<State>,
}

impl Context {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self {
            engine: engine.clone(),
            state: Mutex::new(State { inner: engine.context()?, loans: Loans::default() }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The inputs and then any outputs, with the shapes that they choose.
    fn borrow(
        &self,
        inputs: &Bound<'_, PyAny>,
        outputs: &[Bound<'_, PyAny>],
        stream: usize,
    ) -> Outcome<(&ShapeSet, Vec<Borrowed>)> {
        let info = self.engine.info();
        let inputs = tensors::in_order(inputs, &info.inputs, Role::Input)?;
        let mut borrowed = tensors::borrow(&inputs, &info.inputs, Role::Input, stream)?;
        let shapes = tensors::shapes_for(&info.shapes, &borrowed)?;
        let outputs = tensors::borrow(outputs, &info.outputs, Role::Output, stream)?;
        tensors::check_outputs(shapes, &outputs)?;
        borrowed.extend(outputs);
        Ok((shapes, borrowed))
    }

    fn check_for_stream(&self, shapes: &ShapeSet, tensors: &[Borrowed]) -> Result<()> {
        let refuse = |message: String, help| Err(Error::input("tensor.device", message).help(help));
        let (device, mut ports) = (self.engine.info().device, shapes.inputs.iter().chain(&shapes.outputs).zip(tensors));
        if device != Device::Cuda {
            let message = format!("an engine for the {device} device takes neither a stream nor tensors on the GPU");
            refuse(message, "use `run` with tensors on the host, or build with `device=\"cuda\"`")
        } else if let Some((port, _)) = ports.find(|(_, tensor)| tensor.place == Place::Host) {
            let message = format!("`{}` is in the host's ordinary memory, which a stream cannot use", port.name);
            refuse(message, "put all the tensors on the GPU or in pinned memory, or use `run` with all on the host")
        } else if tensors.len() < shapes.inputs.len() + shapes.outputs.len() {
            refuse("the inputs are on the GPU, but there is no place for the outputs".into(), "give tensors as `out`")
        } else {
            Ok(())
        }
    }
}

#[pymethods]
impl Context {
    fn run<'py>(&self, inputs: &Bound<'py, PyAny>, out: Option<&Bound<'py, PyAny>>) -> Outcome<Bound<'py, PyDict>> {
        let (py, info) = (inputs.py(), self.engine.info());
        let places =
            out.map(|out| tensors::in_order(out, &info.outputs, Role::Output)).transpose()?.unwrap_or_default();
        let (shapes, mut tensors) = self.borrow(inputs, &places, DEFAULT_STREAM)?;
        let results = if tensors.iter().any(|tensor| tensor.place == Place::Gpu) {
            self.check_for_stream(shapes, &tensors)?;
            detached(py, || {
                let mut state = self.state();
                state.enqueue(shapes, &mut tensors, DEFAULT_STREAM)?;
                Ok(state.wait(&mut tensors)?.into_iter().map(|shape| (shape, Vec::new())).collect())
            })?
        } else {
            detached(py, || {
                let (mut state, (inputs, out)) = (self.state(), tensors.split_at(shapes.inputs.len()));
                let state = &mut *state;
                // The interpreter and the simulator have no threads of their own.
                let results = match info.device {
                    Device::Cpu | Device::Cuda => state.run(shapes, inputs, out),
                    _ => with_workers(|| state.run(shapes, inputs, out)),
                }?;
                // That run followed any that were enqueued.
                state.loans.end(&mut tensors);
                Ok(results)
            })?
        };
        let named = PyDict::new(py);
        for (index, (port, (shape, bytes))) in shapes.outputs.iter().zip(results).enumerate() {
            let tensor = match places.get(index) {
                None => arrays::own(py, port.dtype, &shape, bytes)?,
                Some(place) if shape == port.shape => place.clone(),
                Some(place) => {
                    place.get_item(PyTuple::new(py, shape.iter().map(|&end| PySlice::new(py, 0, end as isize, 1)))?)?
                }
            };
            named.set_item(&port.name, tensor)?;
        }
        Ok(named)
    }

    fn enqueue(&self, inputs: &Bound<'_, PyAny>, out: &Bound<'_, PyAny>, stream: usize) -> Outcome<()> {
        let places = tensors::in_order(out, &self.engine.info().outputs, Role::Output)?;
        let (shapes, mut tensors) = self.borrow(inputs, &places, stream)?;
        self.check_for_stream(shapes, &tensors)?;
        detached(inputs.py(), || self.state().enqueue(shapes, &mut tensors, stream))
    }

    fn wait(&self, py: Python<'_>) -> Outcome<Vec<Vec<usize>>> {
        let mut ended = Vec::new();
        detached(py, || self.state().wait(&mut ended))
    }
}
