//! Smaller networks with fewer channels, rows or columns. Inputs and weights are cropped, and keep their values.

mod links;
mod shapes;

use std::collections::HashMap;

use tenon_ir::{Epilogue, Graph, Node, Op, Result, SliceRange, Tensor, TensorType, ValueId};

use crate::Case;
use shapes::Resized;

/// One axis of one value.
type Axis = (ValueId, usize);

/// The axes that must shrink together, of inputs and of the results of layers with weights. All others follow.
pub(crate) struct Dimension {
    axes: Vec<Axis>,
    pub is_channels: bool,
}

/// The end of an axis that is kept.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    First,
    Last,
}

impl Dimension {
    /// Channels come first.
    pub fn all(graph: &Graph) -> Vec<Self> {
        let inputs = graph.inputs.iter().flat_map(|&id| (0..graph.shape(id).len()).map(move |axis| (id, axis)));
        let filters = graph.nodes.iter().filter_map(|node| shapes::filter_axis(graph, node));
        let is_channels = |&(id, axis): &Axis| axis == 1 || !graph.inputs.contains(&id);
        let groups = links::group(graph, inputs.chain(filters)).into_iter();
        let mut all: Vec<_> = groups.map(|axes| Self { is_channels: axes.iter().any(is_channels), axes }).collect();
        all.sort_by_key(|dimension| !dimension.is_channels);
        all
    }

    /// That of its shortest axis.
    pub fn size(&self, graph: &Graph) -> usize {
        self.axes.iter().map(|&(id, axis)| graph.shape(id)[axis]).min().unwrap_or(0)
    }

    /// Those below its own by a multiple of `step` at which every layer still has a shape, rising.
    pub fn smaller_sizes(&self, graph: &Graph, step: usize) -> Vec<usize> {
        let own = self.size(graph);
        (1..own).filter(|&size| (own - size).is_multiple_of(step) && self.resize(graph, size).is_some()).collect()
    }

    /// Longer axes keep their ratio to the shortest, as across a stride, or else their excess, as across a crop.
    fn resize(&self, graph: &Graph, size: usize) -> Option<Resized> {
        let before = self.size(graph);
        let attempt = |shrink: &dyn Fn(usize) -> usize| {
            let extents: HashMap<_, _> = self.axes.iter().map(|&it| (it, shrink(graph.shape(it.0)[it.1]))).collect();
            Resized::new(graph, &extents)
        };
        let by_excess = || attempt(&|extent| extent + size - before);
        let are_alike = self.axes.iter().all(|&(id, axis)| graph.shape(id)[axis] == before);
        if are_alike { by_excess() } else { attempt(&|extent| (extent * size).div_ceil(before)).or_else(by_excess) }
    }
}

impl Case {
    pub(crate) fn shrunk(&self, dimension: &Dimension, size: usize, end: End) -> Result<Option<Self>> {
        let Some(Resized { types, nodes }) = dimension.resize(&self.graph, size) else { return Ok(None) };
        let mut graph = self.graph.clone();
        let inputs = graph.inputs.iter().zip(&self.inputs).map(|(id, tensor)| crop(tensor, &types[id], end));
        let inputs = inputs.collect::<Result<_>>()?;
        types.into_iter().for_each(|(id, ty)| graph.values[id.0].ty = ty);
        for (position, (op, operands)) in nodes.into_iter().enumerate() {
            graph.nodes[position].op = op;
            for (slot, (ty, &id)) in operands.iter().zip(&self.graph.nodes[position].inputs).enumerate() {
                // Other layers may share the constant, and need another part of it.
                if let Some(whole) = self.graph.constant(id).filter(|whole| whole.ty() != ty) {
                    graph.nodes[position].inputs[slot] =
                        graph.add_constant(&self.graph[id].name, crop(whole, ty, end)?);
                }
            }
        }
        Ok(Some(Self { graph, inputs }.pruned()))
    }
}

fn crop(tensor: &Tensor, ty: &TensorType, end: End) -> Result<Tensor> {
    if tensor.ty() == ty {
        return Ok(tensor.clone());
    }
    let range = |(&whole, &len): (&usize, &usize)| SliceRange::new(if end == End::Last { whole - len } else { 0 }, len);
    let op = Op::Slice { ranges: tensor.shape().iter().zip(&ty.shape).map(range).collect() };
    let slice =
        Node { op, inputs: vec![ValueId(0)], output: ValueId(1), epilogue: Epilogue::default(), layers: vec![] };
    tenon_reference::evaluate(&slice, &[tensor], ty)
}
