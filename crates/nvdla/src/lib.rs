//! The compiler for the open NVDLA: a graph in, a loadable out.
//!
//! `form` reads each node as work that the hardware can do, or refuses it. `lower` turns the forms into jobs that fit
//! the registers and the buffer, for one picture. `schedule` repeats those for the batch, places their memory and links
//! them, and `emit` writes the file.

mod axis;
mod cube;
mod emit;
mod form;
mod hardware;
mod lower;
mod pass;
mod program;
mod schedule;
mod steps;
mod tables;

use std::collections::BTreeMap;

use tenon_ir::{Error, Graph, LayerId, Op, Result, ValueId};
use tenon_loadable::{Config, Precision};

use form::Reader;
use hardware::Hardware;
use steps::Steps;

#[derive(Clone, Debug)]
pub struct Options {
    pub config: Config,
    /// For INT8, the step of each source tensor on the signed grid. `None` is FP16.
    pub scales: Option<BTreeMap<String, f32>>,
    /// Keeps every tensor on its signed grid. Otherwise, those inside a loadable that cannot be negative get all 256 values.
    pub symmetric: bool,
}

impl Options {
    pub fn check(&self) -> Result<()> {
        match self.scales.is_some() || self.config.supports(Precision::Fp16) {
            true => Ok(()),
            false => Err(Error::input("nvdla.precision", format!("{} computes only in INT8", self.config))
                .help("add --precision int8 --calibration CACHE, or use nvdla-full")),
        }
    }
}

/// An input or output of a loadable. Its pictures hold the value's elements in the same row-major order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Binding {
    pub value: ValueId,
    /// The real number that an element of 1 stands for.
    pub step: f32,
}

#[derive(Clone, Debug)]
pub struct Compiled {
    pub loadable: Vec<u8>,
    /// In the order of the graph's inputs, which is the order of binding.
    pub inputs: Vec<Binding>,
    pub outputs: Vec<Binding>,
    /// The source layers that each hardware operation serves.
    pub operations: Vec<Vec<LayerId>>,
    pub notices: Vec<String>,
}

/// One network, prepared for one configuration and precision.
pub struct Compiler {
    graph: Graph,
    hardware: Hardware,
    steps: Option<Steps>,
}

/// The compiler fuses by what SDP can do, and needs the tensors in between for their scales.
const SKIPPED_PASSES: [&str; 2] = ["spread-activation", "fuse-epilogue"];

impl Compiler {
    /// `original` is the network before any pass.
    pub fn new(original: &Graph, options: &Options) -> Result<Self> {
        options.check()?;
        let mut graph = original.clone();
        let mut passes = tenon_opt::PASSES.iter().filter(|pass| !SKIPPED_PASSES.contains(&pass.name));
        passes.try_for_each(|pass| pass.run(&mut graph))?;
        equalise_ranks(&mut graph)?;
        let steps = options.scales.as_ref().map(|scales| Steps::new(&graph, original, scales, options.symmetric));
        Ok(Self { graph, hardware: Hardware::new(options.config, steps.is_some()), steps })
    }

    /// The optimised network. Values keep their numbers, and nodes their source layers.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// A tensor's INT8 step, if the network is compiled in INT8 and the tensor has one.
    pub fn step(&self, value: ValueId) -> Option<f32> {
        self.steps.as_ref()?.get(value)
    }

    /// Each node of [`Self::graph`] that cannot be compiled, by position.
    pub fn refusals(&self) -> Vec<(usize, Error)> {
        let reader = Reader::new(&self.graph, self.hardware, self.steps.as_ref());
        self.graph.nodes.iter().enumerate().filter_map(|(at, node)| Some((at, reader.form(node).err()?))).collect()
    }

    /// `part` is [`Self::graph`], or a copy with fewer nodes and the inputs and outputs that those need.
    ///
    /// If no node of it was refused, this fails only where the whole exceeds what a loadable can hold.
    pub fn compile(&self, part: &Graph) -> Result<Compiled> {
        let reader = Reader::new(part, self.hardware, self.steps.as_ref());
        let forms: Vec<_> = part.nodes.iter().map(|node| reader.form(node)).collect();
        let ports = part.inputs.iter().copied().chain(part.outputs.iter().map(|output| output.value));
        Error::all(forms.iter().filter_map(|form| form.as_ref().err().cloned()))?;
        Error::all(ports.filter_map(|id| reader.check_tensor(id).err()))?;
        let forms: Vec<_> = forms.into_iter().flatten().collect();
        emit::write(lower::lower(part, &forms, self.hardware, self.steps.as_ref()))
    }
}

/// A tensor's place in memory depends on its number of axes, so one that is broadcast to more gets them first.
fn equalise_ranks(graph: &mut Graph) -> Result<()> {
    for mut node in std::mem::take(&mut graph.nodes) {
        let rank = graph.shape(node.output).len();
        for id in node.inputs.iter_mut().filter(|_| matches!(node.op, Op::Binary(_))) {
            if graph.constant(*id).is_none() && graph.shape(*id).len() < rank {
                let shape = [vec![1; rank - graph.shape(*id).len()], graph.shape(*id).into()].concat();
                *id = graph.add_node(graph[*id].name.clone(), Op::Reshape { shape }, &[*id], &node.layers)?;
            }
        }
        graph.nodes.push(node);
    }
    Ok(())
}
