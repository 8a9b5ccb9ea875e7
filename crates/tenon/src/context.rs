//! Runs an engine.

use std::time::{Duration, Instant};

use tenon_ir::{Error, Result, Tensor, format_shape, results};
use tenon_runtime::Executor;

use crate::{Engine, Port};

enum Runner {
    Planned(Box<dyn Executor>),
    Reference { inputs: Vec<Vec<u8>>, outputs: Vec<Tensor> },
}

/// The memory for one run at a time. Inputs keep their values from run to run.
pub struct Context {
    engine: Engine,
    runner: Runner,
    inputs_set: Vec<bool>,
    has_outputs: bool,
}

impl Context {
    pub(crate) fn new(engine: Engine, executor: Option<Box<dyn Executor>>) -> Self {
        let ports = &engine.info().inputs;
        let runner = executor.map_or_else(
            || Runner::Reference {
                inputs: ports.iter().map(|port| vec![0; port.ty().bytes()]).collect(),
                outputs: Vec::new(),
            },
            Runner::Planned,
        );
        Self { inputs_set: vec![false; ports.len()], engine, runner, has_outputs: false }
    }

    /// Copies a tensor in. Its type and shape must be exactly the input's.
    pub fn set_input(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        let ports = &self.engine.info().inputs;
        let port = &ports[position(ports, "input", name)?];
        if tensor.shape() != port.shape {
            let (wanted, given) = (format_shape(&port.shape), format_shape(tensor.shape()));
            return Err(Error::input(
                "input.shape",
                format!("the input `{name}` takes {wanted}, but was given {given}"),
            )
            .help(format!("give it data of that shape, or build from the model with --shape {name}={given}")));
        }
        if tensor.dtype() != port.dtype {
            let message = format!("the input `{name}` takes {} elements, but was given {}", port.dtype, tensor.dtype());
            return Err(Error::input("input.type", message).help(format!("convert the data to {}", port.dtype)));
        }
        self.input_bytes_mut(name)?.copy_from_slice(tensor.bytes());
        Ok(())
    }

    /// The input's own memory, row-major, to be filled with no copy. It is pinned if the engine runs on a GPU.
    pub fn input_bytes_mut(&mut self, name: &str) -> Result<&mut [u8]> {
        let index = position(&self.engine.info().inputs, "input", name)?;
        self.inputs_set[index] = true;
        Ok(match &mut self.runner {
            Runner::Planned(executor) => executor.input_mut(index),
            Runner::Reference { inputs, .. } => &mut inputs[index],
        })
    }

    /// Computes the outputs, and returns the time spent on the device, which leaves out transfers.
    /// On the CPU and the GPU, this allocates nothing.
    pub fn run(&mut self) -> Result<Duration> {
        let ports = &self.engine.info().inputs;
        if let Some(unset) = self.inputs_set.iter().position(|set| !set) {
            let Port { name, dtype, shape } = &ports[unset];
            return Err(Error::input("input.missing", format!("the input `{name}` has not been set"))
                .help(format!("it takes {dtype} {}", format_shape(shape))));
        }
        self.has_outputs = false;
        let time = match &mut self.runner {
            Runner::Planned(executor) => executor.run()?,
            Runner::Reference { inputs, outputs } => {
                let tensor =
                    |(port, bytes): (&Port, &Vec<u8>)| Tensor::from_bytes(port.dtype, &port.shape, bytes.clone());
                let (inputs, start) =
                    (ports.iter().zip(&*inputs).map(tensor).collect::<Result<Vec<_>>>()?, Instant::now());
                *outputs = tenon_reference::run_raw(self.engine.graph(), &inputs)?;
                start.elapsed()
            }
        };
        results::check(self.engine.graph(), |index| self.raw_output(index))?;
        self.has_outputs = true;
        Ok(time)
    }

    /// Runs, and then runs again to time each of [`crate::EngineInfo::steps`] by itself.
    pub fn profile(&mut self) -> Result<Vec<Duration>> {
        self.run()?;
        match &mut self.runner {
            Runner::Planned(executor) => executor.profile(),
            Runner::Reference { .. } => Ok(Vec::new()),
        }
    }

    /// A copy of an output of the last run. If its size depends on the data, as that of a list of detections does,
    /// it is trimmed, and the shape in [`crate::EngineInfo::outputs`] is only a bound.
    pub fn output(&self, name: &str) -> Result<Tensor> {
        Ok(results::trimmed(self.engine.graph(), self.output_index(name)?, |index| self.raw_output(index)))
    }

    /// An output of the last run, row-major, with no copy and so never trimmed.
    pub fn output_bytes(&self, name: &str) -> Result<&[u8]> {
        Ok(self.raw_output(self.output_index(name)?))
    }

    fn output_index(&self, name: &str) -> Result<usize> {
        let position = position(&self.engine.info().outputs, "output", name)?;
        let index = self.engine.graph().results().nth(position).filter(|_| self.has_outputs).map(|(index, _)| index);
        index.ok_or_else(|| Error::input("output.missing", "there are no outputs until a run has succeeded"))
    }

    fn raw_output(&self, index: usize) -> &[u8] {
        match &self.runner {
            Runner::Planned(executor) => executor.output(index),
            Runner::Reference { outputs, .. } => outputs[index].bytes(),
        }
    }
}

fn position(ports: &[Port], role: &str, name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
        Error::input("name", format!("there is no {role} named `{name}`"))
            .help(format!("the {role}s are: {}", names.join(", ")))
    })
}
