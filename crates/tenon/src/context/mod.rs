//! Runs an engine.

mod enqueue;
mod profile;
mod shapes;

use std::time::{Duration, Instant};

use tenon_ir::{DType, Error, Graph, Result, Tensor, count, format_shape, results};
use tenon_runtime::{Executor, StepInfo};

pub use profile::StepTime;

use crate::dla::DlaInfo;
use crate::parts::PartsRunner;
use crate::{Engine, EngineInfo, Port, ShapeSet};

enum Runner {
    Planned(Box<dyn Executor>),
    /// From whole tensors to whole tensors: by the parts of a DLA engine, or else by the reference.
    Tensors {
        inputs: Vec<Vec<u8>>,
        outputs: Vec<Tensor>,
        parts: Option<PartsRunner>,
    },
}

impl Runner {
    fn of_tensors(engine: &Engine, variant: usize) -> Result<Self> {
        let graph = engine.graph(variant);
        let inputs = graph.inputs.iter().map(|&id| vec![0; graph[id].ty.bytes()]).collect();
        Ok(Self::Tensors { inputs, outputs: Vec::new(), parts: PartsRunner::new(engine, variant)? })
    }
}

/// The memory for one run at a time. Inputs keep their values from run to run.
pub struct Context {
    engine: Engine,
    runner: Runner,
    /// A position in [`crate::EngineInfo::shapes`].
    current: usize,
    /// The inputs that have a value, the one set last coming first.
    inputs_set: Vec<usize>,
    has_outputs: bool,
    /// Whether the last run was on an application's stream.
    is_enqueued: bool,
}

impl Context {
    pub(crate) fn new(engine: Engine, executor: Option<Box<dyn Executor>>) -> Result<Self> {
        let runner = executor.map(Runner::Planned).map_or_else(|| Runner::of_tensors(&engine, 0), Ok)?;
        let inputs_set = Vec::with_capacity(engine.info().inputs.len());
        Ok(Self { engine, runner, current: 0, inputs_set, has_outputs: false, is_enqueued: false })
    }

    /// The shapes that the next run takes and gives. They follow the tensors given to [`Self::set_input`].
    pub fn shapes(&self) -> &ShapeSet {
        &self.engine.info().shapes[self.current]
    }

    /// The steps that run for [`Self::shapes`].
    pub fn steps(&self) -> &[StepInfo] {
        self.engine.steps(self.shapes().variant)
    }

    /// The placement and the estimates for [`Self::shapes`], if the engine is for a DLA.
    pub fn dla(&self) -> Option<&DlaInfo> {
        self.engine.chains().get(self.shapes().variant).map(|chain| &chain.info)
    }

    /// Copies a tensor in. Its type must be the input's, and its shape one that the engine holds.
    ///
    /// A change of shape may allocate. It unsets the other inputs whose shapes no longer suit.
    pub fn set_input(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.set_input_bytes(name, tensor.dtype(), tensor.shape(), tensor.bytes())
    }

    /// As [`Self::set_input`], from row-major memory that is only borrowed, and need not be aligned.
    pub fn set_input_bytes(&mut self, name: &str, dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<()> {
        let index = position(&self.shapes().inputs, "input", name)?;
        let port = &self.shapes().inputs[index];
        let set = if shape == port.shape { self.current } else { self.closest_set(index, shape)? };
        if dtype != port.dtype {
            let message = format!("the input `{name}` takes {} elements, but was given {dtype}", port.dtype);
            return Err(Error::input("input.type", message).help(format!("convert the data to {}", port.dtype)));
        }
        let needed = self.engine.info().shapes[set].inputs[index].bytes();
        if bytes.len() != needed {
            let message = format!("the input `{name}` takes {needed} bytes, but was given {}", bytes.len());
            return Err(Error::input("tensor.size", message).help("give every element, with no gaps between them"));
        }
        if set != self.current {
            self.change_shapes(set)?;
        }
        self.mark_set(index);
        match &mut self.runner {
            Runner::Planned(executor) => executor.write_input(index, bytes),
            Runner::Tensors { inputs, .. } => inputs[index][..bytes.len()].copy_from_slice(bytes),
        }
        Ok(())
    }

    /// Of the sets that give an input this shape, the one that keeps the inputs that were set last.
    fn closest_set(&self, input: usize, shape: &[usize]) -> Result<usize> {
        let (sets, now) = (&self.engine.info().shapes, &self.shapes().inputs);
        let lost = |&set: &usize| self.inputs_set.iter().map(|&i| sets[set].inputs[i] != now[i]).collect::<Vec<_>>();
        (0..sets.len()).filter(|&set| sets[set].inputs[input].shape == shape).min_by_key(lost).ok_or_else(|| {
            let (name, given) = (&now[input].name, format_shape(shape));
            let wanted = self.engine.info().describe_shapes(input);
            Error::input("input.shape", format!("the input `{name}` takes {wanted}, but was given {given}"))
                .help(format!("give it data of such a shape, or build from the model with --shape {name}={given}"))
        })
    }

    fn change_shapes(&mut self, set: usize) -> Result<()> {
        let engine = self.engine.clone();
        let [old, new] = [self.current, set].map(|set| &engine.info().shapes[set]);
        self.inputs_set.retain(|&index| old.inputs[index] == new.inputs[index]);
        (self.has_outputs, self.is_enqueued) = (false, false);
        if old.variant != new.variant {
            // Until they are back in their new places, a failure leaves the inputs unset.
            let kept: Vec<_> = self.inputs_set.drain(..).collect();
            let values: Vec<_> = kept.iter().map(|&index| self.raw_input(index).to_vec()).collect();
            match &mut self.runner {
                Runner::Planned(executor) => executor.select(new.variant)?,
                runner @ Runner::Tensors { .. } => *runner = Runner::of_tensors(&engine, new.variant)?,
            }
            for (&index, value) in kept.iter().zip(values) {
                let bytes = new.inputs[index].bytes();
                self.raw_input(index)[..bytes].copy_from_slice(&value[..bytes]);
            }
            self.inputs_set.extend(kept);
        }
        self.current = set;
        Ok(())
    }

    /// The input's own memory at its present shape, row-major, to be filled with no copy. It is pinned if the engine
    /// runs on a GPU.
    pub fn input_bytes_mut(&mut self, name: &str) -> Result<&mut [u8]> {
        let index = position(&self.shapes().inputs, "input", name)?;
        self.mark_set(index);
        let bytes = self.shapes().inputs[index].bytes();
        Ok(&mut self.raw_input(index)[..bytes])
    }

    /// Computes the outputs, and returns the time spent on the device, which leaves out transfers.
    /// On the CPU and the GPU, this allocates nothing. For a DLA, the time is that of the simulation.
    pub fn run(&mut self) -> Result<Duration> {
        for index in 0..self.shapes().inputs.len() {
            let port @ Port { name, dtype, shape, .. } = &self.shapes().inputs[index];
            if !self.inputs_set.contains(&index) {
                return Err(Error::input("input.missing", format!("the input `{name}` has not been set"))
                    .help(format!("it takes {dtype} {}", format_shape(shape))));
            }
            // A batch that is smaller than its plan's is filled up with its own samples.
            let given = port.bytes();
            let (samples, padding) = self.raw_input(index).split_at_mut(given);
            padding.chunks_mut(given.max(1)).for_each(|part| part.copy_from_slice(&samples[..part.len()]));
        }
        (self.has_outputs, self.is_enqueued) = (false, false);
        let graph = self.engine.graph(self.shapes().variant);
        let time = match &mut self.runner {
            Runner::Planned(executor) => executor.run()?,
            Runner::Tensors { inputs, outputs, parts } => {
                let tensor =
                    |(port, bytes): (Port, &Vec<u8>)| Tensor::from_bytes(port.dtype, &port.shape, bytes.clone());
                let inputs = Port::inputs(graph).into_iter().zip(&*inputs).map(tensor).collect::<Result<Vec<_>>>()?;
                let start = Instant::now();
                *outputs = match parts {
                    Some(parts) => parts.run(inputs)?,
                    None => tenon_reference::run_raw(graph, &inputs)?,
                };
                start.elapsed()
            }
        };
        results::check(graph, |index| self.raw_output(index))?;
        self.has_outputs = true;
        Ok(time)
    }

    /// Sets one tensor for each of the inputs, in their order, runs, and returns a copy of every output.
    pub fn infer(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let engine = self.engine.clone();
        let EngineInfo { inputs: ports, outputs, .. } = engine.info();
        if inputs.len() != ports.len() {
            let message = format!("the engine has {}, but was given {}", count(ports.len(), "input"), inputs.len());
            return Err(Error::input("input.missing", message).help("give one for each input, in their order"));
        }
        ports.iter().zip(inputs).try_for_each(|(port, tensor)| self.set_input(&port.name, tensor))?;
        self.run()?;
        outputs.iter().map(|port| self.output(&port.name)).collect()
    }

    /// Runs, and then runs again to time each of [`Self::steps`] by itself.
    #[doc(hidden)]
    pub fn profile(&mut self) -> Result<Vec<Duration>> {
        self.run()?;
        match &mut self.runner {
            Runner::Planned(executor) => executor.profile(),
            Runner::Tensors { parts, .. } => parts.as_mut().map_or(Ok(Vec::new()), PartsRunner::profile),
        }
    }

    /// A copy of an output of the last run. If its size depends on the data, as that of a list of detections does,
    /// it is trimmed, and the shape in [`Self::shapes`] is only a bound.
    pub fn output(&self, name: &str) -> Result<Tensor> {
        let (port, index) = self.find_output(name)?;
        match self.shapes().padded_to {
            Some(_) => Tensor::from_bytes(port.dtype, &port.shape, self.output_bytes(name)?.to_vec()),
            None => Ok(results::trimmed(self.graph(), index, |index| self.raw_output(index))),
        }
    }

    /// An output of the last run at its shape in [`Self::shapes`], row-major, with no copy.
    pub fn output_bytes(&self, name: &str) -> Result<&[u8]> {
        self.find_output(name).map(|(port, index)| &self.raw_output(index)[..port.bytes()])
    }

    /// With its position among all the outputs of the graph.
    fn find_output(&self, name: &str) -> Result<(&Port, usize)> {
        let position = position(&self.shapes().outputs, "output", name)?;
        let found = self.graph().results().nth(position).filter(|_| self.has_outputs);
        found
            .map(|(index, _)| (&self.shapes().outputs[position], index))
            .ok_or_else(|| Error::input("output.missing", "there are no outputs until a run has succeeded"))
    }

    fn graph(&self) -> &Graph {
        self.engine.graph(self.shapes().variant)
    }

    fn mark_set(&mut self, input: usize) {
        self.inputs_set.retain(|&other| other != input);
        self.inputs_set.insert(0, input);
    }

    fn raw_input(&mut self, index: usize) -> &mut [u8] {
        match &mut self.runner {
            Runner::Planned(executor) => executor.input_mut(index),
            Runner::Tensors { inputs, .. } => &mut inputs[index],
        }
    }

    fn raw_output(&self, index: usize) -> &[u8] {
        match &self.runner {
            Runner::Planned(executor) => executor.output(index),
            Runner::Tensors { outputs, .. } => outputs[index].bytes(),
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
