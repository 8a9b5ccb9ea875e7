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

/// The result at position `index`, cut down to its counts.
pub fn trimmed<'a>(graph: &Graph, index: usize, bytes: impl Fn(usize) -> &'a [u8]) -> Tensor {
    let result = &graph.outputs[index];
    let TensorType { dtype, mut shape } = graph[result.value].ty.clone();
    let mut data = bytes(index).to_vec();
    for (position, output) in graph.outputs.iter().enumerate().filter(|(_, output)| output.name == result.name) {
        let OutputRole::Count { axis } = output.role else { continue };
        let count =
            Scalar::read(graph[output.value].ty.dtype, bytes(position), 0).int().clamp(0, shape[axis] as i128) as usize;
        let slice = shape[axis + 1..].iter().product::<usize>() * dtype.size();
        data = data.chunks((shape[axis] * slice).max(1)).flat_map(|whole| &whole[..count * slice]).copied().collect();
        shape[axis] = count;
    }
    Tensor::from_bytes(dtype, &shape, data).expect("the data was cut as the shape was")
}
