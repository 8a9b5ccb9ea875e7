//! Running an engine on the application's own CUDA memory and stream.

use std::ffi::c_void;

use tenon::Error;

use crate::arguments::{array, bad_argument, required, room};
use crate::context::NamedContext;
use crate::error::{Status, guard};
use crate::tensor::Shape;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_enqueue(
    context: Option<&mut NamedContext>,
    inputs: *const *const c_void,
    input_count: usize,
    outputs: *const *mut c_void,
    output_count: usize,
    stream: *mut c_void,
) -> Status {
    guard(|| {
        let NamedContext { inner, engine, .. } = required(context, "context")?;
        // SAFETY: the header asks for that many pointers in each.
        let (inputs, outputs) =
            unsafe { (array(inputs, input_count, "inputs")?, array(outputs, output_count, "outputs")?) };
        let inputs = Vec::from_iter(inputs.iter().map(|pointer| pointer.addr() as u64));
        let outputs = Vec::from_iter(outputs.iter().map(|pointer| pointer.addr() as u64));
        // The engine's own copy can be lent while the context changes.
        let shapes = engine.info().shapes.iter().find(|&set| set == inner.shapes());
        let shapes = shapes.ok_or_else(|| Error::internal("the context's shapes are not its engine's"))?;
        // SAFETY: the header asks for the same promises about the stream and the memory.
        unsafe { inner.enqueue(shapes, &inputs, &outputs, stream) }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_wait(
    context: Option<&mut NamedContext>,
    shapes: *mut Shape,
    count: usize,
) -> Status {
    guard(|| {
        let context = &mut required(context, "context")?.inner;
        let outputs = context.shapes().outputs.len();
        if ![0, outputs].contains(&count) {
            return Err(bad_argument(format!("there is room for {count} shapes, but the outputs number {outputs}")));
        }
        // SAFETY: the header asks for room for that many shapes.
        let places = unsafe { room(shapes, count, "shapes") }?;
        for (place, extents) in places.iter_mut().zip(context.wait()?) {
            place.write(Shape::new(&extents));
        }
        Ok(())
    })
}
