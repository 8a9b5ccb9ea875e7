//! The inputs and outputs of a network, at each shape that it takes.

use serde::Serialize;
use tenon_ir::{DType, Graph, Output, TensorType, format_shape};
use tenon_runtime::Variant;

/// An input or output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    #[serde(skip)]
    counted_axis: Option<usize>,
}

impl Port {
    pub(crate) fn new(name: &str, ty: &TensorType) -> Self {
        Self { name: name.into(), dtype: ty.dtype, shape: ty.shape.clone(), counted_axis: None }
    }

    pub(crate) fn inputs(graph: &Graph) -> Vec<Self> {
        graph.inputs.iter().map(|&id| Self::new(&graph[id].name, &graph[id].ty)).collect()
    }

    pub(crate) fn outputs(graph: &Graph) -> Vec<Self> {
        let counted = graph.counted_axes();
        let port = |(_, output): (_, &Output)| Self {
            counted_axis: counted.get(output.name.as_str()).copied(),
            ..Self::new(&output.name, &graph[output.value].ty)
        };
        graph.results().map(port).collect()
    }

    /// The axis of an output whose size depends on the data.
    #[doc(hidden)]
    pub fn counted_axis(&self) -> Option<usize> {
        self.counted_axis
    }

    /// The size of its elements together.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }
}

/// Shapes that the inputs can have together, and the outputs that they give.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShapeSet {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The larger batch whose plan, and so whose time, these shapes take, if they have no plan of their own.
    pub padded_to: Option<usize>,
    pub(crate) variant: usize,
}

impl ShapeSet {
    /// The first is the first variant's own.
    pub(crate) fn all(variants: &[Variant]) -> Vec<Self> {
        let mut sets = Vec::new();
        for (variant, Variant { graph, padding, .. }) in variants.iter().enumerate() {
            let own = Self { inputs: Port::inputs(graph), outputs: Port::outputs(graph), padded_to: None, variant };
            sets.push(own.clone());
            let Some(padding) = padding else { continue };
            sets.extend((padding.smallest..padding.batch).map(|batch| {
                let mut set = Self { padded_to: Some(padding.batch), ..own.clone() };
                let ports =
                    set.inputs.iter_mut().zip(&padding.inputs).chain(set.outputs.iter_mut().zip(&padding.results));
                ports
                    .filter(|(_, batched)| **batched)
                    .for_each(|(port, _)| port.shape[0] = port.shape[0] / padding.batch * batch);
                set
            }));
        }
        sets
    }

    /// The shapes of one input in words, such as `1..8x3x64x64 or 1x3x96x96`.
    #[doc(hidden)]
    pub fn describe(sets: &[Self], input: usize) -> String {
        let mut shapes: Vec<&[usize]> = sets.iter().map(|set| &set.inputs[input].shape[..]).collect();
        shapes.sort_by_key(|shape| (shape.get(1..), shape.first()));
        shapes.dedup();
        let follows =
            |a: &&[usize], b: &&[usize]| !a.is_empty() && !b.is_empty() && a[1..] == b[1..] && a[0] + 1 == b[0];
        let run = |run: &[&[usize]]| match run {
            [first, .., last] => format!("{}..{}", first[0], format_shape(last)),
            _ => format_shape(run[0]),
        };
        shapes.chunk_by(follows).map(run).collect::<Vec<_>>().join(" or ")
    }
}
