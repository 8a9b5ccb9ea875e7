//! A loadable in the simulator, with the memory for one run at a time.

use std::time::Duration;

use tenon_dla::engine::config;
use tenon_dla_rules::Hardware;
use tenon_ir::{Diagnostic, Error, Result, Tensor, count, format_shape};
use tenon_nvdla_sim::{Assumptions, Machine, Settings, Simulator};

use super::{Binding, Loadable};
use crate::{Builder, Port};

/// Inputs and outputs are numbered in bind order, as in the [`Listing`](super::Listing). Like the hardware's memory, they
/// keep their contents from run to run.
pub struct Simulation {
    target: Hardware,
    simulator: Simulator,
    machine: Machine,
    inputs: Vec<Binding>,
    outputs: Vec<Binding>,
}

/// What one run found. The outputs are computed even if there are complaints.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The hardware's rules that the loadable or its inputs break.
    pub complaints: Vec<Diagnostic>,
    /// What simulating each operation took. Of operations that are linked directly, the first is charged.
    pub times: Vec<Duration>,
}

/// The best case on the hardware, worked out from the descriptors. It has not been compared with any chip.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Estimate {
    pub clock_hz: f64,
    pub dram_bytes_per_second: f64,
    /// Each way.
    pub sram_bytes_per_second: f64,
    /// Charged as in [`Outcome::times`]. Operations on the CPU count as nothing.
    pub times: Vec<Duration>,
}

impl Builder {
    /// Checks a loadable and readies it to run. Of the settings, only [`dla_target`](Self::dla_target), which is
    /// needed, [`exact`](Self::exact) and [`threads`](Self::threads) apply.
    pub fn simulate(&self, loadable: &Loadable) -> Result<Simulation> {
        self.check()?;
        let (target, simulator) = loadable.simulator(self.dla.target).map_err(|error| error.file(&loadable.path))?;
        let machine = simulator.machine(Settings { exact: self.dla.exact, threads: self.thread_count() });
        let (inputs, outputs) = (loadable.listing.inputs.clone(), loadable.listing.outputs.clone());
        Ok(Simulation { target, simulator, machine, inputs, outputs })
    }
}

fn port<'a>(bindings: &'a [Binding], index: usize, role: &str) -> Result<&'a Port> {
    bindings.get(index).map(|binding| &binding.port).ok_or_else(|| {
        let message = format!("there is no {role} {index}; the loadable has {}", count(bindings.len(), role));
        Error::input("loadable.binding", message)
    })
}

impl Simulation {
    pub fn target(&self) -> Hardware {
        self.target
    }

    /// Takes elements of the input's own type, in N, C, H, W order. Extents of 1 may be left out or added.
    pub fn set_input(&mut self, index: usize, tensor: &Tensor) -> Result<()> {
        let Port { name, dtype, shape, .. } = port(&self.inputs, index, "input")?;
        if tensor.dtype() != *dtype {
            let message = format!("the input `{name}` takes {dtype} elements, but was given {}", tensor.dtype());
            return Err(Error::input("input.type", message).help(match dtype.is_float() {
                true => format!("convert the data to {dtype}"),
                false => format!("a loadable records no scales: divide by the input's step, and round to {dtype}"),
            }));
        }
        let squeezed = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&extent| extent != 1));
        if squeezed(tensor.shape()) != squeezed(shape) {
            let [wanted, given] = [&shape[..], tensor.shape()].map(format_shape);
            let message = format!("the input `{name}` takes {wanted}, but was given {given}");
            return Err(Error::input("input.shape", message).help("give it data of that shape, in N, C, H, W order"));
        }
        self.simulator.inputs()[index].pack(tensor.bytes(), self.machine.input_mut(index));
        Ok(())
    }

    /// Takes the whole buffer in the hardware's layout.
    pub fn set_raw_input(&mut self, index: usize, bytes: &[u8]) -> Result<()> {
        let Port { name, dtype, shape, .. } = port(&self.inputs, index, "input")?;
        let buffer = self.machine.input_mut(index);
        if bytes.len() != buffer.len() {
            let (given, wanted, shape) = (bytes.len(), buffer.len(), format_shape(shape));
            let message = format!("has {given} bytes, but the input `{name}` takes {wanted} in the hardware's layout");
            return Err(Error::input("raw.size", message)
                .help(format!("give the whole buffer with its padding, or a .npy file of {dtype} {shape}")));
        }
        buffer.copy_from_slice(bytes);
        Ok(())
    }

    pub fn run(&mut self) -> Outcome {
        let (times, complaints) = self.machine.profile_leniently();
        Outcome { complaints: complaints.iter().flat_map(Error::diagnostics).cloned().collect(), times }
    }

    /// In the output's own element type, in N, C, H, W order.
    pub fn output(&self, index: usize) -> Result<Tensor> {
        let Port { dtype, shape, .. } = port(&self.outputs, index, "output")?;
        let layout = &self.simulator.outputs()[index];
        let mut plain = vec![0; layout.plain_size()];
        layout.unpack(self.machine.output(index), &mut plain);
        Tensor::from_bytes(*dtype, shape, plain)
    }

    /// The whole buffer in the hardware's layout.
    pub fn raw_output(&self, index: usize) -> Result<&[u8]> {
        port(&self.outputs, index, "output").map(|_| self.machine.output(index))
    }

    pub fn estimate(&self) -> Estimate {
        let Assumptions { clock_hz, dram_bytes_per_second, sram_bytes_per_second } =
            Assumptions::of(config(self.target));
        Estimate { clock_hz, dram_bytes_per_second, sram_bytes_per_second, times: self.simulator.estimate() }
    }
}
