//! Running an engine on host memory.

use std::ffi::{CString, c_char, c_int, c_void};
use std::time::Duration;

use serde_json::json;
use tenon::{Context, Device, Engine, Result, StepTime};

use crate::arguments::{Out, Text, array, bad_argument, c_string, create, create_json, offer, required, room};
use crate::error::{Status, free, guard};
use crate::tensor::{self, Port, Shape};
use crate::workers::with_workers;

/// A context, with the names that its ports lend to C.
pub struct NamedContext {
    pub inner: Context,
    pub engine: Engine,
    input_names: Vec<CString>,
    output_names: Vec<CString>,
}

impl NamedContext {
    fn new(engine: &Engine) -> Result<Self> {
        let [input_names, output_names] = [&engine.info().inputs, &engine.info().outputs]
            .map(|ports| ports.iter().map(|port| c_string(&port.name)).collect());
        Ok(Self { inner: with_workers(|| engine.context())?, engine: engine.clone(), input_names, output_names })
    }

    /// A run on the CPU or the GPU has all its threads already, and must not pay for more.
    fn compute<T: Send>(&mut self, work: impl FnOnce(&mut Context) -> Result<T> + Send) -> Result<T> {
        match self.engine.info().device {
            Device::Cpu | Device::Cuda => work(&mut self.inner),
            _ => with_workers(|| work(&mut self.inner)),
        }
    }

    /// An engine for a DLA packs a shape's weights when that shape is first used.
    fn reshape(&mut self, work: impl FnOnce(&mut Context) -> Result<()> + Send) -> Result<()> {
        if self.engine.info().shapes.len() > 1 { self.compute(work) } else { work(&mut self.inner) }
    }
}

fn port_at(index: usize, role: &str, ports: &[tenon::Port], names: &[CString]) -> Result<Port> {
    let missing = || bad_argument(format!("there is no {role} {index}: they count from 0, and number {}", ports.len()));
    Port::new(ports.get(index).ok_or_else(missing)?, &names[index])
}

fn milliseconds_of(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_new(engine: Option<&Engine>, context: Out<Option<Box<NamedContext>>>) -> Status {
    guard(|| create(context, "context", || NamedContext::new(required(engine, "engine")?)))
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_free(context: Option<Box<NamedContext>>) {
    free(context);
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_counts(
    context: Option<&NamedContext>,
    inputs: Out<usize>,
    outputs: Out<usize>,
) -> Status {
    guard(|| {
        let context = required(context, "context")?;
        offer(inputs, context.input_names.len());
        offer(outputs, context.output_names.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_input(context: Option<&NamedContext>, index: usize, port: Out<Port>) -> Status {
    guard(|| {
        let context = required(context, "context")?;
        required(port, "port")?.write(port_at(index, "input", &context.inner.shapes().inputs, &context.input_names)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_output(context: Option<&NamedContext>, index: usize, port: Out<Port>) -> Status {
    guard(|| {
        let context = required(context, "context")?;
        required(port, "port")?.write(port_at(
            index,
            "output",
            &context.inner.shapes().outputs,
            &context.output_names,
        )?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_set_shapes(
    context: Option<&mut NamedContext>,
    shapes: *const Shape,
    count: usize,
) -> Status {
    guard(|| {
        let context = required(context, "context")?;
        // SAFETY: the header asks for that many shapes.
        let shapes = unsafe { array(shapes, count, "shapes") }?.iter().map(Shape::get).collect::<Result<Vec<_>>>()?;
        context.reshape(|context| context.set_shapes(&shapes))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_set_input(
    context: Option<&mut NamedContext>,
    name: Text,
    dtype: c_int,
    shape: Option<&Shape>,
    data: *const c_void,
    bytes: usize,
) -> Status {
    guard(|| {
        let (context, name, dtype) = (required(context, "context")?, name.get("name")?, tensor::dtype(dtype)?);
        // With a name that no input has, the shape does not matter.
        let in_use = context.inner.shapes().inputs.iter().find(|port| port.name == name);
        let shape = shape.copied().unwrap_or_else(|| Shape::new(in_use.map_or(&[], |port| &port.shape)));
        // SAFETY: the header asks for that many bytes, outside the context's own memory.
        let (shape, data) = (shape.get()?, unsafe { array(data.cast(), bytes, "data") }?);
        context.reshape(|context| context.set_input_bytes(name, dtype, shape, data))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_input_memory(
    context: Option<&mut NamedContext>,
    name: Text,
    data: Out<*mut c_void>,
    bytes: Out<usize>,
) -> Status {
    guard(|| {
        let (context, data) = (required(context, "context")?, required(data, "data")?);
        let memory = context.inner.input_bytes_mut(name.get("name")?)?;
        offer(bytes, memory.len());
        data.write(memory.as_mut_ptr().cast());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_run(context: Option<&mut NamedContext>, milliseconds: Out<f64>) -> Status {
    guard(|| {
        offer(milliseconds, milliseconds_of(required(context, "context")?.compute(Context::run)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_context_read_output(
    context: Option<&NamedContext>,
    name: Text,
    data: *mut c_void,
    capacity: usize,
    shape: Out<Shape>,
) -> Status {
    guard(|| {
        let (context, name) = (&required(context, "context")?.inner, name.get("name")?);
        let extents = context.output_shape(name)?;
        let is_whole = context.shapes().outputs.iter().any(|port| port.name == name && port.shape == extents);
        let trimmed = (!is_whole).then(|| context.output(name)).transpose()?;
        let bytes = trimmed.as_ref().map_or_else(|| context.output_bytes(name), |tensor| Ok(tensor.bytes()))?;
        if bytes.len() > capacity {
            let message = format!("the output `{name}` has {} bytes, but there is room for {capacity}", bytes.len());
            return Err(bad_argument(message));
        }
        // SAFETY: the header asks for room for `capacity` bytes, outside the context's own memory.
        unsafe { room(data.cast::<u8>(), bytes.len(), "data") }?.write_copy_of_slice(bytes);
        offer(shape, Shape::new(&extents));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_output_memory(
    context: Option<&NamedContext>,
    name: Text,
    data: Out<*const c_void>,
    bytes: Out<usize>,
) -> Status {
    guard(|| {
        let (context, data) = (required(context, "context")?, required(data, "data")?);
        let memory = context.inner.output_bytes(name.get("name")?)?;
        offer(bytes, memory.len());
        data.write(memory.as_ptr().cast());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn tenon_context_profile(
    context: Option<&mut NamedContext>,
    runs: u32,
    json: Out<*mut c_char>,
) -> Status {
    let step = |StepTime { step, least, median, mean, .. }| {
        let [least, median, mean] = [least, median, mean].map(milliseconds_of);
        json!({"layers": step.layers, "kernel": step.kernel, "least_ms": least, "median_ms": median, "mean_ms": mean})
    };
    guard(|| {
        create_json(json, || {
            let times = required(context, "context")?.compute(|context| context.profile_steps(runs))?;
            Ok(json!({"steps": Vec::from_iter(times.into_iter().map(step))}))
        })
    })
}
