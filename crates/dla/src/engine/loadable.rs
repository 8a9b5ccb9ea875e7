//! A run of layers that was compiled, with the simulator that runs it on ordinary tensors.

use std::sync::Arc;
use std::time::Duration;

use half::f16;
use tenon_ir::limits::{self, Limit};
use tenon_ir::{DType, Error, Graph, Result, Tensor, TensorType, ValueId};
use tenon_nvdla::Binding;
use tenon_nvdla_sim::{Element, Machine, Port, Settings, Simulator};
use tenon_runtime::dla::{LoadableInfo, LoadablePort, StoredLoadable};
use tenon_runtime::{Precision, StepInfo};
use xxhash_rust::xxh3::xxh3_64;

use super::{Compiler, Values};
use crate::fit::cost::multiply_adds;

/// Clones share everything.
#[derive(Clone)]
pub struct Loadable(Arc<Shared>);

struct Shared {
    stored: StoredLoadable,
    simulator: Simulator,
    precision: Precision,
    memory_bytes: usize,
    output_types: Vec<TensorType>,
    steps: Vec<StepInfo>,
    /// For each hardware operation, a position in `steps`.
    step_of: Vec<usize>,
}

/// The memory for one run at a time.
pub struct Session {
    loadable: Loadable,
    machine: Machine,
}

/// The weights and scales are left out, since they come from the same durable part as when it was stored.
fn source_hash(part: &Graph, compiler: &Compiler) -> u64 {
    let inputs = (&part.inputs, part.types(&part.inputs));
    xxh3_64(format!("{:?}", (compiler.config, compiler.precision, inputs, &part.nodes, &part.outputs)).as_bytes())
}

fn dtype(port: &Port) -> DType {
    match port.element {
        Element::I8 => DType::I8,
        Element::I16 => DType::I16,
        Element::F16 => DType::F16,
    }
}

impl Loadable {
    pub fn compile(part: &Graph, compiler: &Compiler) -> Result<Self> {
        let compiled = compiler.inner.compile(part)?;
        let bind = |bindings: &[Binding]| bindings.iter().map(|binding| (binding.value, binding.step)).collect();
        let stored = StoredLoadable {
            source_hash: source_hash(part, compiler),
            inputs: bind(&compiled.inputs),
            outputs: bind(&compiled.outputs),
            bytes: compiled.loadable,
            operations: compiled.operations,
            notices: compiled.notices,
        };
        Self::open(stored, part, compiler).map_err(|faults| {
            let error = match faults.diagnostics()[0].code == Limit::MEMORY.code {
                true => faults,
                false => Error::internal(format!("the simulator refuses the loadable that starts here:\n  {faults}")),
            };
            error.layer(part.layer_name(&part.nodes[0]))
        })
    }

    /// The one of `stored` that was compiled from this part, if it is sound.
    pub fn reuse(part: &Graph, compiler: &Compiler, stored: &[StoredLoadable]) -> Option<Self> {
        let hash = source_hash(part, compiler);
        Self::open(stored.iter().find(|stored| stored.source_hash == hash)?.clone(), part, compiler).ok()
    }

    /// Checks all that later code indexes by, since it may come from a file.
    fn open(stored: StoredLoadable, part: &Graph, compiler: &Compiler) -> Result<Self> {
        let simulator = Simulator::new(&stored.bytes, compiler.config)?;
        Error::all(simulator.complaints().iter().cloned())?;
        let precision = compiler.precision;
        let element = if precision == Precision::Int8 { DType::I8 } else { DType::F16 };
        let outputs: Vec<_> = part.outputs.iter().map(|output| output.value).collect();
        let suits = |bindings: &[(ValueId, f32)], ports: &[Port], values: &[ValueId]| {
            let is_bound = |(&(id, step), port): (&(ValueId, f32), &Port)| {
                values.contains(&id)
                    && step.is_normal()
                    && (dtype(port), port.shape.iter().product()) == (element, part[id].ty.elements())
            };
            bindings.len() == ports.len() && bindings.iter().zip(ports).all(is_bound)
        };
        let is_sound = suits(&stored.inputs, simulator.inputs(), &part.inputs)
            && suits(&stored.outputs, simulator.outputs(), &outputs)
            && outputs.iter().all(|id| stored.outputs.iter().any(|bound| bound.0 == *id))
            && stored.operations.iter().flatten().all(|layer| layer.0 < part.source.layers.len());
        if !is_sound {
            return Err(Error::internal("its inputs and outputs are not those of its layers"));
        }
        let output_types = stored.outputs.iter().map(|&(id, _)| part[id].ty.clone()).collect();
        let memory = tenon_loadable::Loadable::read(&stored.bytes)?.memory;
        let sizes = memory.iter().filter(|entry| entry.contents.is_empty()).map(|entry| entry.size as usize);
        let memory_bytes = sizes.fold(0, usize::saturating_add);
        limits::check_memory(memory_bytes, "the loadable")?;
        let (steps, step_of) = steps(&stored, part, precision);
        Ok(Self(Arc::new(Shared { stored, simulator, precision, memory_bytes, output_types, steps, step_of })))
    }

    pub fn stored(&self) -> &StoredLoadable {
        &self.0.stored
    }

    pub fn precision(&self) -> Precision {
        self.0.precision
    }

    pub fn steps(&self) -> &[StepInfo] {
        &self.0.steps
    }

    /// Of each step, on the hardware.
    pub fn estimate(&self) -> Vec<Duration> {
        self.by_step(self.0.simulator.estimate())
    }

    /// What each session needs; they share the weights.
    pub fn memory_bytes(&self) -> usize {
        self.0.memory_bytes
    }

    pub fn info(&self, part: &Graph) -> LoadableInfo {
        let Shared { stored, simulator, precision, .. } = &*self.0;
        let describe = |(&(id, step), port): (&(ValueId, f32), &Port)| {
            let name =
                part.outputs.iter().find(|output| output.value == id).map_or(&part[id].name, |output| &output.name);
            let [element, row, block, picture] = port.strides;
            let strides = [picture, block, row, element * port.atom_channels];
            LoadablePort::new(name, dtype(port), port.shape, step, port.raw_size, strides)
        };
        let mut info = LoadableInfo::default();
        (info.precision, info.bytes, info.operations) = (*precision, stored.bytes.len(), stored.operations.len());
        info.inputs = stored.inputs.iter().zip(simulator.inputs()).map(describe).collect();
        info.outputs = stored.outputs.iter().zip(simulator.outputs()).map(describe).collect();
        info
    }

    pub fn session(&self, exact: bool, threads: usize) -> Session {
        Session { loadable: self.clone(), machine: self.0.simulator.machine(Settings { exact, threads }) }
    }

    fn by_step(&self, operations: Vec<Duration>) -> Vec<Duration> {
        let mut times = vec![Duration::ZERO; self.0.steps.len()];
        self.0.step_of.iter().zip(operations).for_each(|(&step, time)| times[step] += time);
        times
    }
}

/// A step has all the operations that start with one layer. Returns each operation's step too.
fn steps(stored: &StoredLoadable, part: &Graph, precision: Precision) -> (Vec<StepInfo>, Vec<usize>) {
    let (mut steps, mut step_of) = (Vec::<StepInfo>::new(), Vec::new());
    for layers in &stored.operations {
        let names: Vec<_> = layers.iter().map(|layer| part.source.layers[layer.0].name.clone()).collect();
        let first = names.first().unwrap_or(&part.outputs[0].name);
        let position = steps.iter().rposition(|step| step.layers[0] == *first).unwrap_or_else(|| {
            steps.push(StepInfo::new(vec![first.clone()], format!("dla.{precision}"), 0));
            steps.len() - 1
        });
        let known = &mut steps[position].layers;
        known.extend(Vec::from_iter(names.into_iter().filter(|name| !known.contains(name))));
        step_of.push(position);
    }
    for node in &part.nodes {
        let name = part.layer_name(node);
        if let Some(step) = steps.iter_mut().find(|step| step.layers.contains(&name)) {
            step.multiply_adds += multiply_adds(part, node) as usize;
        }
    }
    (steps, step_of)
}

impl Session {
    /// Rounds the inputs that it needs from `values`, and returns the outputs as real numbers.
    pub fn run(&mut self, values: &Values) -> Result<Values> {
        let Shared { stored, simulator, precision, output_types, .. } = &*self.loadable.0;
        for (index, (&(id, step), port)) in stored.inputs.iter().zip(simulator.inputs()).enumerate() {
            let (real, inverse) = (values[&id].to_f32(), 1.0 / step);
            let elements: Vec<u8> = match precision {
                // The cast saturates.
                Precision::Int8 => real.iter().map(|x| (x * inverse).round_ties_even() as i8 as u8).collect(),
                _ => real.iter().flat_map(|x| f16::from_f32(x * inverse).to_le_bytes()).collect(),
            };
            port.pack(&elements, self.machine.input_mut(index));
        }
        self.machine.run()?;
        let output = |(index, &(id, step)): (usize, &(ValueId, f32))| {
            let (port, ty) = (&simulator.outputs()[index], &output_types[index]);
            let mut elements = vec![0; port.plain_size()];
            port.unpack(self.machine.output(index), &mut elements);
            let real: Vec<f32> = match precision {
                Precision::Int8 => elements.iter().map(|&byte| f32::from(byte as i8) * step).collect(),
                _ => elements.as_chunks().0.iter().map(|&pair| f16::from_le_bytes(pair).to_f32() * step).collect(),
            };
            Ok((id, Tensor::new(&ty.shape, real)?.cast(ty.dtype)))
        };
        stored.outputs.iter().enumerate().map(output).collect()
    }

    /// The time that each step takes to simulate, on the inputs of the last run.
    pub fn profile(&mut self) -> Result<Vec<Duration>> {
        Ok(self.loadable.by_step(self.machine.profile()?))
    }
}
