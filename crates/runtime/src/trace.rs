//! Runs a plan as it is, step by step, and copies out every tensor that exists between steps.

use std::collections::HashMap;

use tenon_ir::{DType, Graph, Result, Tensor, ValueId};

use crate::{Checkpoint, Executor, Plan, View};

/// The tensors are row-major and of the graph's types. Those that a pass added are left out unless `graph` has them.
pub fn run(
    graph: &Graph,
    plan: &Plan,
    executor: &mut dyn Executor,
    inputs: &[Tensor],
) -> Result<HashMap<ValueId, Tensor>> {
    plan.inputs
        .iter()
        .zip(inputs)
        .try_for_each(|(view, input)| executor.write_arena(plan.address(view), input.bytes()))?;
    let (mut values, mut steps_done) = (HashMap::new(), 0);
    for point in plan.checkpoints.iter().filter(|point| point.value.0 < graph.values.len()) {
        (steps_done..point.steps_done).try_for_each(|step| executor.run_step(step))?;
        steps_done = point.steps_done;
        values.insert(point.value, read(plan, executor, point)?.cast(graph[point.value].ty.dtype));
    }
    Ok(values)
}

fn read(plan: &Plan, executor: &mut dyn Executor, Checkpoint { view, shift, .. }: &Checkpoint) -> Result<Tensor> {
    let span = view.span();
    let stored = Tensor::from_bytes(view.dtype, &[span.len()], executor.read_arena(plan.byte_range(view))?)?;
    if view.grid.is_none() && !matches!(view.dtype, DType::F32 | DType::F16) {
        let ty = tenon_ir::TensorType::new(view.dtype, view.shape.clone());
        return Ok(Tensor::from_fn(ty, |index| stored.get(view.locate(index) - span.start)));
    }
    let mut values = in_row_major_order(view, &stored.to_f32());
    let (zero, scale) = (view.zero() as f32, view.grid.map_or(2f32.powi((*shift).into()), |grid| grid.step));
    if (zero, scale) != (0.0, 1.0) {
        values.iter_mut().for_each(|value| *value = (*value - zero) * scale);
    }
    Tensor::new(&view.shape, values)
}

/// `stored` is the view's span.
fn in_row_major_order(view: &View, stored: &[f32]) -> Vec<f32> {
    let (length, stride) = (*view.shape.last().unwrap_or(&1), *view.strides.last().unwrap_or(&0));
    let (mut values, first) = (vec![0.0; view.elements()], view.span().start);
    for (row, values) in values.chunks_mut(length.max(1)).enumerate() {
        let mut position = view.locate(row * length) - first;
        for value in values {
            (*value, position) = (stored[position], position.wrapping_add_signed(stride));
        }
    }
    values
}
