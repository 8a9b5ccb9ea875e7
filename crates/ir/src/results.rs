//! From a run's raw outputs to what the user sees. `bytes` gives the data of the output at a position.

use crate::{Error, Graph, OutputRole, Result, Scalar, Tensor, TensorType};

/// Fails if the run met data that the network forbids, such as an index out of range.
pub fn check<'a>(graph: &Graph, bytes: impl Fn(usize) -> &'a [u8]) -> Result<()> {
    for (index, output) in graph.outputs.iter().enumerate() {
        if let OutputRole::Check { message } = &output.role
            && bytes(index) == [0]
        {
            return Err(Error::input("run.check", message).layer(&output.name).help("check the values of the inputs"));
        }
    }
    Ok(())
}

/// The shape of the result at position `index`, cut down to its counts.
pub fn counted_shape<'a>(graph: &Graph, index: usize, bytes: impl Fn(usize) -> &'a [u8]) -> Vec<usize> {
    let result = &graph.outputs[index];
    let mut shape = graph.shape(result.value).to_vec();
    for (position, output) in graph.outputs.iter().enumerate().filter(|(_, output)| output.name == result.name) {
        let OutputRole::Count { axis } = output.role else { continue };
        let count = Scalar::read(graph[output.value].ty.dtype, bytes(position), 0).int();
        shape[axis] = count.clamp(0, shape[axis] as i128) as usize;
    }
    shape
}

/// The result at position `index`, cut down to its counts.
pub fn trimmed<'a>(graph: &Graph, index: usize, bytes: impl Fn(usize) -> &'a [u8]) -> Tensor {
    let TensorType { dtype, shape: bounds } = &graph[graph.outputs[index].value].ty;
    let (mut data, shape) = (bytes(index).to_vec(), counted_shape(graph, index, bytes));
    for axis in (0..shape.len()).filter(|&axis| shape[axis] < bounds[axis]) {
        let slice = bounds[axis + 1..].iter().product::<usize>() * dtype.size();
        data = data
            .chunks((bounds[axis] * slice).max(1))
            .flat_map(|whole| &whole[..shape[axis] * slice])
            .copied()
            .collect();
    }
    Tensor::from_bytes(*dtype, &shape, data).expect("the data was cut as the shape was")
}
