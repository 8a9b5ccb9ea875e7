//! Decides where each node of a network runs.

use std::collections::HashSet;
use std::sync::Arc;

use tenon_ir::{DType, Error, Graph, Node, Op, Result};
use tenon_runtime::dla::Settings;
use tenon_runtime::engine_file::Durable;
use tenon_runtime::{Device, Precision};

use super::Compiler;
use super::prepare::Prepared;
use super::runs::{self, Run};
use super::wishes::{Wish, Wishes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Dla(Precision),
    /// On a board's DLA, but beyond the open one: the CPU computes it, and rounds as the DLA would.
    Emulated(Precision),
    Host(Device),
}

/// Why a node is not compiled for the DLA.
#[derive(Clone)]
pub(super) enum Cause {
    Pinned(Device),
    /// A board's rules refuse one of its layers.
    Rules,
    Compiler(Error),
    /// The compiler refuses another node of its layer.
    Sibling,
    /// It only moves data, between layers that run elsewhere.
    Stranded,
    /// It changes the type or layout of an input or output.
    Conversion,
    /// It is a reshape or a cast beside the host's layers, or a board folds it.
    Folded,
}

impl Cause {
    /// Whether the node needs no fallback, and counts as no layer's work.
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Conversion | Self::Folded)
    }
}

/// A network, divided into runs.
pub struct Placed<'a> {
    /// After the passes that suit the DLA.
    pub graph: Graph,
    /// In running order.
    pub runs: Vec<Run>,
    compilers: Vec<Arc<Compiler>>,
    pub(super) wishes: Wishes<'a>,
    /// For each node.
    pub(super) causes: Vec<Option<Cause>>,
    /// As [`Prepared::unscaled`].
    pub(super) unscaled: Vec<usize>,
}

impl<'a> Placed<'a> {
    /// Layers that need a fallback are placed as if there were one; [`Self::explain`] then refuses them.
    pub fn new(original: &Graph, durable: &Durable, settings: &'a Settings) -> Result<Self> {
        let wishes = Wishes::new(original, durable, settings);
        let Prepared { graph, compilers, precisions, refusals, unscaled } = Prepared::new(original, durable, &wishes)?;
        let cause = |(position, node): (usize, &Node)| match (wishes.of(&graph, node), refusals[position].as_ref()) {
            (Some(Wish::Cpu), _) => Some(Cause::Pinned(Device::Cpu)),
            (Some(Wish::Cuda), _) => Some(Cause::Pinned(Device::Cuda)),
            (_, Some(refusal)) if precisions[position] == Precision::Fp32 => Some(Cause::Compiler(refusal.clone())),
            (Some(Wish::Refused), _) => Some(Cause::Rules),
            (None, Some(_)) => Some(Cause::Folded),
            (_, refusal) => refusal.cloned().map(Cause::Compiler),
        };
        let causes = graph.nodes.iter().enumerate().map(cause).collect();

        let mut placed = Self { graph, runs: Vec::new(), compilers, wishes, causes, unscaled };
        placed.free_conversions();
        placed.free_reshapes();
        placed.keep_layers_whole();
        placed.free_reshapes();
        placed.group(&precisions);
        if placed.drop_stranded_runs() {
            placed.group(&precisions);
        }
        Ok(placed)
    }

    /// For a run on the DLA, or one that is emulated.
    pub fn compiler(&self, precision: Precision) -> &Arc<Compiler> {
        self.compilers.iter().find(|own| own.precision == precision).expect("a node with no compiler is refused")
    }

    /// Whether a run only reshapes and converts.
    pub fn is_free(&self, run: &Run) -> bool {
        run.nodes.iter().all(|&position| self.causes[position].as_ref().is_some_and(Cause::is_free))
    }

    /// A program that feeds a DLA has to pack its tensors anyway, and can change their type and layout meanwhile.
    fn free_conversions(&mut self) {
        let (graph, producers, readers) = (&self.graph, runs::producers(&self.graph), runs::readers(&self.graph));
        let forward = Vec::from_iter(0..graph.nodes.len());
        let backward = forward.iter().rev().copied().collect();
        for (positions, outward, order_at_edge) in
            [(forward, producers, [0, 3, 1, 2]), (backward, readers, [0, 2, 3, 1])]
        {
            let mut is_at_edge = vec![false; graph.nodes.len()];
            for position in positions {
                let converts = match &graph.nodes[position].op {
                    Op::Reshape { .. } => true,
                    Op::Transpose { order } => *order == order_at_edge,
                    Op::Cast(to) => to.is_float(),
                    _ => false,
                };
                is_at_edge[position] = converts && outward[position].iter().all(|&other| is_at_edge[other]);
                if is_at_edge[position] && matches!(self.causes[position], Some(Cause::Compiler(_))) {
                    self.causes[position] = Some(Cause::Conversion);
                }
            }
        }
    }

    /// A reshape or a cast costs the host little, and is not worth a rounding or a loadable.
    fn free_reshapes(&mut self) {
        let (producers, readers) = (runs::producers(&self.graph), runs::readers(&self.graph));
        let positions = 0..self.causes.len();
        let forward = positions.clone().map(|position| (position, &producers[position]));
        for (position, neighbours) in forward.chain(positions.rev().map(|position| (position, &readers[position]))) {
            if matches!(self.graph.nodes[position].op, Op::Reshape { .. } | Op::Cast(DType::F16 | DType::F32))
                && matches!(self.causes[position], None | Some(Cause::Compiler(_)))
                && !neighbours.is_empty()
                && neighbours.iter().all(|&other| self.causes[other].is_some())
            {
                self.causes[position] = Some(Cause::Folded);
            }
        }
    }

    /// A layer such as a box decoder is lowered to many nodes, whose coordinates and counts must not be rounded.
    fn keep_layers_whole(&mut self) {
        let refused =
            self.graph.nodes.iter().zip(&self.causes).filter(|(_, cause)| matches!(cause, Some(Cause::Compiler(_))));
        let refused: HashSet<_> = refused.filter_map(|(node, _)| node.layers.first()).collect();
        for (node, cause) in self.graph.nodes.iter().zip(&mut self.causes) {
            if !node.is_weighted() && node.layers.first().is_some_and(|layer| refused.contains(layer)) {
                cause.get_or_insert(Cause::Sibling);
            }
        }
    }

    fn group(&mut self, precisions: &[Precision]) {
        let Settings { target, fallback, .. } = self.wishes.settings;
        let site = |(cause, &precision): (&Option<Cause>, &Precision)| match cause {
            None => Site::Dla(precision),
            Some(Cause::Pinned(device)) => Site::Host(*device),
            Some(Cause::Compiler(_) | Cause::Sibling) if target.board().is_some() && precision != Precision::Fp32 => {
                Site::Emulated(precision)
            }
            Some(_) => Site::Host(fallback.unwrap_or(Device::Cpu)),
        };
        let mut runs = runs::group(&self.graph, &Vec::from_iter(self.causes.iter().zip(precisions).map(site)));
        runs.iter_mut().filter(|run| self.is_free(run)).for_each(|run| run.site = Site::Host(Device::Cpu));
        self.runs = runs;
    }

    /// Returns whether there were any. A board's rules make no such exception.
    fn drop_stranded_runs(&mut self) -> bool {
        let Settings { target, fallback, layer_devices, .. } = self.wishes.settings;
        let is_whole = self.runs.iter().all(|run| matches!(run.site, Site::Dla(_)) || self.is_free(run));
        if is_whole || fallback.is_none() || target.board().is_some() {
            return false;
        }
        let only_moves = |&position: &usize| {
            let node = &self.graph.nodes[position];
            (node.rearranges() || matches!(node.op, Op::Concat { .. }))
                && !self.graph.layer_names(node).iter().any(|layer| layer_devices.contains_key(layer))
        };
        let stranded =
            self.runs.iter().filter(|run| matches!(run.site, Site::Dla(_)) && run.nodes.iter().all(only_moves));
        let positions: Vec<_> = stranded.flat_map(|run| run.nodes.iter().copied()).collect();
        positions.iter().for_each(|&position| self.causes[position] = Some(Cause::Stranded));
        !positions.is_empty()
    }
}
