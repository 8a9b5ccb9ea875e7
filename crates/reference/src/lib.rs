//! The obvious interpreter. It defines each operator, folds constants and judges every back end.
//!
//! Each operator is a formula for one element of its result, summed in `f64`. So a check can evaluate a few
//! elements of a large network without the rest. Nothing here is shared with a kernel.

mod arithmetic;
mod element;
mod integer;
mod line;
mod operands;
mod window;

use rayon::prelude::*;
use tenon_ir::{Custom, Error, Graph, Node, Op, Result, Scalar, Tensor, TensorType, results};

pub use element::element;
pub use line::axis as line_axis;
pub use operands::Operands;

struct Tensors<'a>(&'a [&'a Tensor]);

impl Operands for Tensors<'_> {
    fn shape(&self, operand: usize) -> &[usize] {
        self.0[operand].shape()
    }

    #[inline(always)]
    fn get(&self, operand: usize, index: usize) -> Scalar {
        self.0[operand].get(index)
    }
}

/// The whole line through row-major position `index`, for an operator such as softmax that works on lines.
pub fn line_through(op: &Op, inputs: &impl Operands, shape: &[usize], index: usize) -> Vec<Scalar> {
    line::evaluate(op, inputs, &operands::coordinates(shape, index))
}

/// Computes a node's whole result, of type `ty`, from one tensor per input.
pub fn evaluate(node: &Node, inputs: &[&Tensor], ty: &TensorType) -> Result<Tensor> {
    if let Op::Reshape { .. } = node.op {
        return inputs[0].reshaped(&ty.shape);
    }
    if let Op::Custom(custom) = &node.op {
        return run_custom(custom, inputs, ty);
    }
    if let Some(axis) = line::axis(&node.op).filter(|_| ty.elements() > 0) {
        let starts = operands::with(&ty.shape, axis, 1);
        let line = |index| line::evaluate(&node.op, &Tensors(inputs), &operands::coordinates(&starts, index));
        let lines: Vec<_> = (0..starts.iter().product()).into_par_iter().map(line).collect();
        let (extent, inner) = (ty.shape[axis], ty.shape[axis + 1..].iter().product::<usize>());
        return Ok(Tensor::from_fn(ty.clone(), |i| lines[i / inner / extent * inner + i % inner][i / inner % extent]));
    }
    const ELEMENTS_PER_TASK: usize = 4096;
    let mut data = vec![0; ty.bytes()];
    let fill = |(task, chunk): (usize, &mut [u8])| {
        for offset in 0..chunk.len() / ty.dtype.size() {
            element(node, &Tensors(inputs), ty, task * ELEMENTS_PER_TASK + offset).write(ty.dtype, chunk, offset);
        }
    };
    match ty.elements() <= ELEMENTS_PER_TASK {
        true => fill((0, &mut data)),
        false => data.par_chunks_mut(ELEMENTS_PER_TASK * ty.dtype.size()).enumerate().for_each(fill),
    }
    Tensor::from_bytes(ty.dtype, &ty.shape, data)
}

fn run_custom(custom: &Custom, inputs: &[&Tensor], ty: &TensorType) -> Result<Tensor> {
    let aligned = |bytes: usize| vec![0u64; bytes.div_ceil(size_of::<u64>())];
    let (mut packed, mut result) = (aligned(Custom::packed(custom.inputs()).bytes()), aligned(ty.bytes()));
    let (packed, result): (&mut [u8], &mut [u8]) =
        (bytemuck::cast_slice_mut(&mut packed), bytemuck::cast_slice_mut(&mut result));
    Custom::places(custom.inputs()).zip(inputs).for_each(|(place, input)| packed[place].copy_from_slice(input.bytes()));
    custom.run(packed, result)?;
    Tensor::from_bytes(ty.dtype, &ty.shape, result[..ty.bytes()].to_vec())
}

/// Fails if an index of a gather lies outside an axis of this extent.
pub fn check_indices(indices: &Tensor, extent: usize) -> Result<()> {
    match indices.scalars().map(Scalar::int).find(|index| !(-(extent as i128)..extent as i128).contains(index)) {
        Some(index) => Err(Error::input("gather.index", format!("index {index} is outside an axis of {extent}"))),
        None => Ok(()),
    }
}

/// Runs a verified graph on one tensor per input, and returns one per result, as the user sees it.
pub fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let outputs = run_raw(graph, inputs)?;
    let bytes = |index: usize| outputs[index].bytes();
    results::check(graph, bytes)?;
    Ok(graph.results().map(|(index, _)| results::trimmed(graph, index, bytes)).collect())
}

/// Returns every output at its full size, counts and checks included.
pub fn run_raw(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let given: Vec<_> = inputs.iter().map(Tensor::ty).collect();
    if given != graph.types(&graph.inputs) {
        return Err(Error::input("input.shape", "the inputs do not have the types that the network declares"));
    }
    let mut known: Vec<Option<Tensor>> = graph.values.iter().map(|value| value.constant.clone()).collect();
    graph.inputs.iter().zip(inputs).for_each(|(id, tensor)| known[id.0] = Some(tensor.clone()));
    let mut uses_left = graph.use_counts();
    for node in &graph.nodes {
        let operands: Vec<_> = node.inputs.iter().filter_map(|id| known[id.0].as_ref()).collect();
        let result = evaluate(node, &operands, &graph[node.output].ty);
        known[node.output.0] = Some(result.map_err(|error| error.layer(graph.layer_name(node)))?);
        for id in &node.inputs {
            uses_left[id.0] -= 1;
            known[id.0].take_if(|_| uses_left[id.0] == 0);
        }
    }
    Ok(graph.outputs.iter().filter_map(|output| known[output.value.0].clone()).collect())
}

/// `|actual - expected| / |expected|` in the L2 norm. NaN in either, or a different shape, gives infinity.
pub fn relative_error(actual: &Tensor, expected: &Tensor) -> f64 {
    let mut distance = Distance::default();
    distance.add(actual, expected);
    if actual.shape() == expected.shape() { distance.relative() } else { f64::INFINITY }
}

/// A relative L2 error over any number of tensors.
#[derive(Clone, Default)]
pub struct Distance {
    error: f64,
    norm: f64,
}

impl Distance {
    /// Where sizes depend on the data, the elements that one tensor lacks count as zeros.
    pub fn add(&mut self, actual: &Tensor, expected: &Tensor) {
        let count = actual.ty().elements().max(expected.ty().elements());
        let [actual, expected] =
            [actual, expected].map(|tensor| tensor.scalars().map(Scalar::float).chain(std::iter::repeat(0.0)));
        for (actual, expected) in actual.zip(expected).take(count) {
            self.error += if actual == expected { 0.0 } else { (actual - expected).powi(2) };
            self.norm += if expected.is_finite() { expected.powi(2) } else { 0.0 };
        }
    }

    pub fn relative(&self) -> f64 {
        match self.error {
            error if error.is_nan() => f64::INFINITY,
            0.0 => 0.0,
            error => (error / self.norm).sqrt(),
        }
    }
}
