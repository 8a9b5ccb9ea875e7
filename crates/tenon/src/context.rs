//! Runs an engine.

use std::time::{Duration, Instant};

use tenon_ir::{Error, Result, Tensor, format_shape};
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
                *outputs = tenon_reference::run(self.engine.graph(), &inputs)?;
                start.elapsed()
            }
        };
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

    /// A copy of an output of the last run.
    pub fn output(&self, name: &str) -> Result<Tensor> {
        let ports = &self.engine.info().outputs;
        let port = &ports[position(ports, "output", name)?];
        Tensor::from_bytes(port.dtype, &port.shape, self.output_bytes(name)?.to_vec())
    }

    /// An output of the last run, row-major, with no copy.
    pub fn output_bytes(&self, name: &str) -> Result<&[u8]> {
        let index = position(&self.engine.info().outputs, "output", name)?;
        if !self.has_outputs {
            return Err(Error::input("output.missing", "there are no outputs until a run has succeeded"));
        }
        Ok(match &self.runner {
            Runner::Planned(executor) => executor.output(index),
            Runner::Reference { outputs, .. } => outputs[index].bytes(),
        })
    }
}

fn position(ports: &[Port], role: &str, name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let names: Vec<_> = ports.iter().map(|port| format!("`{}`", port.name)).collect();
        Error::input("name", format!("there is no {role} named `{name}`"))
            .help(format!("the {role}s are: {}", names.join(", ")))
    })
}
